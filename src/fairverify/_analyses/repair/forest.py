"""All of a model's nodes in one row, with scores that count towards the favourable class."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from fairverify._ir.arrays import CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model
from fairverify._ir.walk import leaves_reached
from fairverify._models.writers.editable import Editable


class ScoredNodes:
    """A row is favoured when its leaves add up to more than `cutoff`, but for rounding and ties."""

    def __init__(self, model: Model, editable: Editable, cutoff: float) -> None:
        self.model, self.editable = model, editable
        self.sign = 1 if model.favourable else -1
        self.scores, self.cutoff = self.sign * editable.scores, self.sign * cutoff
        self.low, self.high = sorted(self.sign * limit for limit in editable.limits)

        sizes = [len(tree.split) for tree in model.trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        self.size = sum(sizes)
        first = np.repeat(self.roots, sizes)
        self.split = np.concatenate([tree.split for tree in model.trees])
        self.is_leaf = self.split == LEAF
        self.left = np.concatenate([tree.left for tree in model.trees]) + first
        self.right = np.concatenate([tree.right for tree in model.trees]) + first
        self.parent = np.full(self.size, LEAF)
        # The inner nodes at each depth, with their left and right children.
        self.levels: list[tuple[Ints, Ints, Ints]] = []
        level = self.roots
        while (inner := level[~self.is_leaf[level]]).size:
            left, right = self.left[inner], self.right[inner]
            self.parent[left] = self.parent[right] = inner
            self.levels.append((inner, left, right))
            level = np.concatenate([left, right])

    def reached(self, cells: CellColumns) -> Any:
        """A sparse matrix with a 1 for each row and each leaf at which it ends."""
        rows, trees = len(cells[0]), len(self.roots)
        leaves = np.empty((rows, trees), np.int32)
        for at, tree in enumerate(self.model.trees):
            leaves[:, at] = leaves_reached(self.model, tree, cells) + self.roots[at]
        starts = np.arange(rows + 1, dtype=np.int32) * trees
        ones = np.ones(leaves.size, np.float32)
        return csr_matrix((ones, leaves.ravel(), starts), (rows, self.size))

    def margins(self, reached: Any, scores: Floats) -> Floats:
        """How far each row's leaves add up to more than the cut-off."""
        # By blocks, since the product makes a float64 copy of the matrix.
        blocks = range(0, reached.shape[0], 10_000)
        totals: Floats = np.concatenate([reached[at : at + 10_000] @ scores for at in blocks])
        return totals - self.cutoff

    def down(self, values: Floats) -> Floats:
        """Each node's value plus those of the nodes above it."""
        total = values.copy()
        for inner, left, right in self.levels:
            above = total[inner]
            total[left] += above
            total[right] += above
        return total

    def up(self, values: Floats, join: np.ufunc = np.add) -> Floats:
        """Each node's value joined with those of the nodes below it."""
        total = values.copy()
        for inner, left, right in reversed(self.levels):
            total[inner] = join(total[inner], join(total[left], total[right]))
        return total
