"""Iterative walks over a model's trees: symbolically into boxes, and concretely for rows."""

from collections.abc import Iterator

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.cells import Box, cell_flags
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.variables import all_cells

_MANY_NODES, _FEW_TESTS = 1_000, 64


def leaf_boxes(model: Model, tree: Tree) -> Iterator[tuple[int, Box]]:
    """Each leaf with the box of its path, left first. Contradictory tests leave an empty set."""
    left, right, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    whole = [all_cells(variable) for variable in model.variables]
    pending: list[tuple[int, dict[int, int]]] = [(0, {})]
    while pending:
        node, box = pending.pop()
        if splits[node] == LEAF:
            yield node, box
            continue
        split = model.splits[splits[node]]
        cells = box.get(split.variable, whole[split.variable])
        pending.append((right[node], {**box, split.variable: cells & ~split.left}))
        pending.append((left[node], {**box, split.variable: cells & split.left}))


def leaves_reached(model: Model, tree: Tree, cells: CellColumns) -> Ints:
    """The leaf at which each row ends."""

    def goes_left(number: int, rows: Ints) -> Bools:
        split = model.splits[number]
        flags = cell_flags(split.left, model.variables[split.variable].size)
        return flags.take(cells[split.variable].take(rows))

    reached = np.zeros(len(cells[0]), np.int32)
    if len(tree.split) > _MANY_NODES and len(np.unique(tree.split[:_MANY_NODES])) < _FEW_TESTS:
        # A linear term has far more nodes than tests, so its rows descend a level at a time.
        while len(rows := np.flatnonzero((tests := tree.split[reached]) != LEAF)):
            for number in np.flatnonzero(np.bincount(tests[rows])).tolist():
                asked = np.flatnonzero(tests == number)
                nodes, left = reached[asked], goes_left(number, asked)
                reached[asked] = np.where(left, tree.left[nodes], tree.right[nodes])
        return reached
    pending = [(0, np.arange(len(reached)))]
    while pending:
        node, rows = pending.pop()
        if tree.split[node] == LEAF:
            reached[rows] = node
        elif len(rows):
            left = goes_left(tree.split[node], rows)
            pending.append((tree.left[node], rows.compress(left)))
            pending.append((tree.right[node], rows.compress(~left)))
    return reached


def favoured_rows(model: Model, cells: CellColumns) -> Bools:
    """Whether each row gets the favourable class. Plain numpy, and the reference for kernels."""
    return model.favours(tree.value[leaves_reached(model, tree, cells)] for tree in model.trees)
