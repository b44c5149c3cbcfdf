"""Iterative walks over a model's trees: into boxes, for rows, and level by level for sums."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.variables import Box, all_cells, cell_flags

_MANY_NODES, _FEW_TESTS = 1_000, 64
_Values = TypeVar("_Values", Floats, Bools)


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
    lefts, rights, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    pending = [(0, np.arange(len(reached)))]
    while pending:
        node, rows = pending.pop()
        if splits[node] == LEAF:
            reached[rows] = node
        elif len(rows):
            left = goes_left(splits[node], rows)
            pending.append((lefts[node], rows.compress(left)))
            pending.append((rights[node], rows.compress(~left)))
    return reached


def favoured_rows(model: Model, cells: CellColumns) -> Bools:
    """Whether each row gets the favourable class. Plain numpy, and the reference for kernels."""
    return model.favours(tree.value[leaves_reached(model, tree, cells)] for tree in model.trees)


class Nodes:
    """The nodes of several trees in one row, for sums along their paths and over their subtrees."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [len(tree.split) for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        self.size = sum(sizes)
        first = np.repeat(self.roots, sizes)
        self.split = np.concatenate([tree.split for tree in trees])
        self.is_leaf = self.split == LEAF
        self.left = np.concatenate([tree.left for tree in trees]) + first
        self.right = np.concatenate([tree.right for tree in trees]) + first
        # A root is its own parent.
        self.parent = np.arange(self.size)
        # The inner nodes at each depth, with their left and right children.
        self.levels: list[tuple[Ints, Ints, Ints]] = []
        level = self.roots
        while (inner := level[~self.is_leaf[level]]).size:
            left, right = self.left[inner], self.right[inner]
            self.parent[left] = self.parent[right] = inner
            self.levels.append((inner, left, right))
            level = np.concatenate([left, right])

    def down(self, values: Floats) -> Floats:
        """Add to each node's value those of the nodes above it."""
        total = values.copy()
        for inner, left, right in self.levels:
            above = total[inner]
            total[left] += above
            total[right] += above
        return total

    def up(self, values: _Values, join: np.ufunc = np.add) -> _Values:
        """Join each node's value with those of the nodes below it."""
        total = values.copy()
        for inner, left, right in reversed(self.levels):
            total[inner] = join(total[inner], join(total[left], total[right]))
        return total

    def steps(self, weights: Floats, scores: Floats) -> Floats:
        """How far each node's mean score is from its parent's, given the weight at each leaf."""
        means = self.up(weights * scores) / np.maximum(self.up(weights), np.finfo(float).tiny)
        steps: Floats = means - means[self.parent]
        return steps
