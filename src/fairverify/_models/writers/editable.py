"""What every writer offers: a model's leaves, and a copy of it with other values in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats, Ints
from fairverify._models.readers.trees import RawTree, checked


@dataclass(frozen=True, eq=False)
class NativeTree:
    """Arrays in the library's own order of nodes. A leaf has both children `LEAF`."""

    left: Ints
    right: Ints
    # The classifier's input that a node compares with a number. Elsewhere it is negative.
    feature: Ints
    value: Floats
    # What the library multiplies a leaf by before it adds it.
    scale: float = 1.0

    @cached_property
    def order(self) -> Ints:
        """For each node of the IR, its place in these arrays."""
        size = len(self.left)
        places, zeros = np.arange(size, dtype=np.float64)[:, None], np.zeros(size, np.int64)
        numbered = RawTree(self.left, self.right, zeros, places[:, 0], zeros != 0, places)
        return checked(numbered, 1).value[:, 0].astype(np.int64)


@dataclass(frozen=True, eq=False)
class LinearTerm:
    # By node and coefficient, what that multiplies.
    design: Floats
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class Editable:
    """Scores count towards the second class, and run through the IR's nodes tree by tree."""

    trees: Sequence[NativeTree]
    # From each tree's new `value` to the changed copy.
    with_values: Callable[[Sequence[Floats]], Any]
    # For each input of the classifier: 1 if the score must rise with it, -1 if fall, or 0. None
    # where the library does not save that.
    monotone: Sequence[int] | None = ()
    # Whether the leaves are the second class's shares, which are averaged.
    holds_shares: bool = False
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

    @property
    def scores(self) -> Floats:
        return np.concatenate([tree.value[tree.order] * tree.scale for tree in self.trees])

    @property
    def features(self) -> Ints:
        return np.concatenate([tree.feature[tree.order] for tree in self.trees])

    def changed(self, scores: Floats) -> Any:
        """A copy with these scores. Leaves whose score is the same keep their very bits."""
        ends = np.cumsum([len(tree.order) for tree in self.trees])
        values = []
        for tree, new in zip(self.trees, np.split(scores, ends[:-1]), strict=True):
            value = tree.value.astype(np.float64)
            moved = (new != value[tree.order] * tree.scale) & (tree.left[tree.order] < 0)
            value[tree.order[moved]] = new[moved].clip(*self.limits) / tree.scale
            values.append(value)
        return self.with_values(values)
