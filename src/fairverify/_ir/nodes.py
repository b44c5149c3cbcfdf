"""The nodes of several trees in one row, for sums along their paths and over their subtrees."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF, Tree

_Values = TypeVar("_Values", Floats, Bools)


class Nodes:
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
