"""Iterative walks over a model's trees: symbolically into boxes, and concretely for rows."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.cells import Box, cell_flags
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.variables import all_cells

# So few rows are quicker one at a time.
_FEW_ROWS = 16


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
    """The leaf at which each row ends. All rows descend together, a level at a time."""
    if len(cells[0]) <= _FEW_ROWS:
        return np.array(
            [_leaf_of(model, tree, cells, row) for row in range(len(cells[0]))], np.int32
        )
    reached = np.zeros(len(cells[0]), np.int32)
    moving = np.flatnonzero(tree.split[reached] != LEAF)
    while len(moving):
        moving = moving[tree.split[reached[moving]].argsort(kind="stable")]
        nodes = reached[moving]
        tests, goes_left = tree.split[nodes], np.empty(len(moving), np.bool_)
        ends = np.flatnonzero(np.diff(tests, prepend=LEAF, append=LEAF)).tolist()
        for start, stop in pairwise(ends):
            split = model.splits[tests[start]]
            flags = cell_flags(split.left, model.variables[split.variable].size)
            goes_left[start:stop] = flags.take(cells[split.variable].take(moving[start:stop]))
        reached[moving] = nodes = np.where(goes_left, tree.left[nodes], tree.right[nodes])
        moving = moving[tree.split[nodes] != LEAF]
    return reached


def _leaf_of(model: Model, tree: Tree, cells: CellColumns, row: int) -> int:
    node = 0
    while (number := tree.split[node]) != LEAF:
        split = model.splits[number]
        node = (tree.left if split.left >> int(cells[split.variable][row]) & 1 else tree.right)[
            node
        ]
    return node


def favoured_rows(model: Model, cells: CellColumns) -> Bools:
    """Whether each row gets the favourable class. Plain numpy, and the reference for kernels."""
    return model.favours(tree.value[leaves_reached(model, tree, cells)] for tree in model.trees)
