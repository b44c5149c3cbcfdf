"""What every writer offers: a model's leaves, and a way to put other values in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._models.readers.trees import RawTree, all_checked

# Changes a model in place, given the values of each tree's nodes.
Store = Callable[[Any, Sequence[Floats]], None]


def bare_tree(left: Ints, right: Ints, value: Floats) -> RawTree:
    """Make a tree whose tests do not matter here."""
    return RawTree(left, right, np.full(len(left), LEAF), np.zeros(len(left)), left < LEAF, value)


class LinearTerm(NamedTuple):
    # By node and coefficient, what that multiplies.
    design: Floats
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class Editable:
    """Scores count towards the second class, and run through the IR's nodes tree by tree."""

    # In the library's own order of nodes. The last column of their values is the second class's.
    trees: Sequence[RawTree]
    store: Store
    # For each input of the classifier: 1 if the score must rise with it, -1 if fall, or 0. None
    # where the library does not save that.
    monotone: Sequence[int] | None = ()
    # Whether the leaves are the second class's shares, which are averaged.
    holds_shares: bool = False
    # What the library multiplies the leaves by before it adds them: one number, or one a tree.
    scale: Any = 1.0
    # What turns a total into the log odds of the second class. 0 if it gives no probability.
    log_odds: float = 0
    # What the library adds to a total, if the reading has folded that into its cut-off.
    intercept: float = 0
    # For each term of bins: the leaves that a rising number passes through, if it reads one.
    runs: Sequence[Ints] = ()
    # For each term of a linear model, whose leaves cannot be set one by one.
    linear: Sequence[LinearTerm] = ()

    @property
    def limits(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.holds_shares else (-math.inf, math.inf)

    @cached_property
    def scores(self) -> Floats:
        return (self._values * self._scales)[self._places]

    @property
    def features(self) -> Ints:
        """The classifier's input that each node compares with a number, if it is no leaf."""
        features = [tree.feature.copy() for tree in self.trees]
        for tree, compared in zip(self.trees, features, strict=True):
            compared[[*tree.sets]] = LEAF
        return np.concatenate(features)[self._places]

    def values(self, scores: Floats) -> list[Floats]:
        """Give each tree's values for these scores. Those that are the same keep every bit."""
        values = self._values
        moved = scores != self.scores
        places = self._places[moved]
        values[places] = scores[moved].clip(*self.limits) / self._scales[places]
        return np.split(values, np.cumsum([len(tree.left) for tree in self.trees[:-1]]))

    @property
    def _values(self) -> Floats:
        return np.concatenate([tree.value[:, -1] for tree in self.trees], dtype=np.float64)

    @property
    def _scales(self) -> Floats:
        return np.repeat(np.ones(len(self.trees)) * self.scale, [len(t.left) for t in self.trees])

    @cached_property
    def _places(self) -> Ints:
        """For each node of the IR, its place among all the stored nodes."""
        numbered = []
        first = 0
        for tree in self.trees:
            places = np.arange(first, first + len(tree.left), dtype=np.float64)
            numbered.append(replace(tree, feature=0 * tree.left, threshold=places, value=places))
            first += len(places)
        return np.concatenate([tree.value for tree in all_checked(numbered, 1)]).astype(np.int64)
