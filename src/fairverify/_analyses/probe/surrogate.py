"""A decision tree that imitates the model around one input, and that input's path through it."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn import config_context
from sklearn.tree import DecisionTreeClassifier

from fairverify._analyses.probe.space import Points, Space
from fairverify._ir.arrays import Floats, Ints

# How many variables of a neighbour differ from the input on average, and at most what share.
_CHANGED, _MOST_CHANGED = 8, 2 / 3
# The share of new values that come from the whole range, where the table may have no row.
_UNIFORM_SHARE = 0.25
# LIME's kernel width, per square root of the number of variables.
_KERNEL_WIDTH = 0.75
# Sums of weights round, which would let the tree split nodes that hold one class.
_NOISE = 1e-12


class Condition(NamedTuple):
    """`code <= value` on an ordered axis and `code == value` on another, or the negation."""

    # The index of an axis. Those past the last stand for sensitive attributes.
    axis: int
    relation: Literal["<=", "=="]
    value: int
    holds: bool

    def admits(self, code: int) -> bool:
        return (code <= self.value if self.relation == "<=" else code == self.value) == self.holds

    def negated(self) -> "Condition":
        return self._replace(holds=not self.holds)


class PathStep(NamedTuple):
    condition: Condition
    # The share of the node's neighbours that go the same way as the input.
    confidence: float


class Surrogates:
    def __init__(self, space: Space, chance: Generator) -> None:
        self._space, self._chance = space, chance
        self._sizes = np.array(space.sizes)
        self._ordered = np.array([*(axis.ordered for axis in space.axes), False])
        self._spread = np.maximum(space.rows.std(axis=0), 1)

    def neighbours(self, point: Ints, count: int) -> Points:
        """The point, then copies with a few variables moved part of the way to other rows."""
        chance, rows, shape = self._chance, self._space.rows, (count, len(point))
        drawn = rows[chance.integers(len(rows), size=shape), np.arange(len(point))]
        anywhere = chance.integers(self._sizes, size=shape)
        drawn = np.where(chance.random(shape) < _UNIFORM_SHARE, anywhere, drawn)
        way = (drawn - point) * np.where(self._ordered, chance.random(shape), 1)
        moves = (np.sign(way) * np.ceil(np.abs(way))).astype(np.int64)
        changed = chance.random(shape) < min(_CHANGED / len(point), _MOST_CHANGED)
        moved: Points = point + moves * changed
        moved[:, -1] = anywhere[:, -1]
        moved[0] = point
        return moved

    def path(self, neighbours: Points, decisions: Ints) -> list[PathStep]:
        """The tests on the way to the first neighbour's leaf in an unpruned tree."""
        if (decisions == decisions[0]).all():
            return []
        point, features = neighbours[0], self._features(neighbours)
        learner = DecisionTreeClassifier(
            min_impurity_decrease=_NOISE, random_state=int(self._chance.integers(2**31))
        )
        with config_context(skip_parameter_validation=True):
            learner.fit(features, decisions, self._weights(neighbours), check_input=False)
        tree, node, steps = learner.tree_, 0, []
        while tree.children_left[node] >= 0:
            axis, threshold = int(tree.feature[node]), float(tree.threshold[node])
            goes_left = threshold >= 0
            child = (tree.children_left if goes_left else tree.children_right)[node]
            if axis >= len(point) - 1:
                condition = Condition(axis, "==", 0, goes_left)
            elif self._ordered[axis]:
                condition = Condition(
                    axis, "<=", int(point[axis]) + math.floor(threshold), goes_left
                )
            else:
                condition = Condition(axis, "==", int(point[axis]), True)
            weights = tree.weighted_n_node_samples
            steps.append(PathStep(condition, float(weights[child] / weights[node])))
            node = child
        return steps

    def _features(self, neighbours: Points) -> Floats:
        """Differences from the input, which is 0 everywhere. A category is the same or not."""
        moves = neighbours - neighbours[0]
        free = np.where(self._ordered, moves, moves != 0)[:, :-1]
        sensitive = self._space.settings[neighbours[:, -1]]
        return np.column_stack([free, sensitive - sensitive[0]]).astype(np.float32)

    def _weights(self, neighbours: Points) -> Floats:
        moves = neighbours - neighbours[0]
        distances = np.where(self._ordered, np.minimum(np.abs(moves) / self._spread, 1), moves != 0)
        squared = (distances[:, :-1] ** 2).sum(axis=1)
        weights: Floats = np.exp(-squared / (_KERNEL_WIDTH**2 * neighbours.shape[1]))
        return weights


def solve(size: int, conditions: Sequence[Condition], preferred: int) -> int | None:
    """The code below `size` that meets conditions on one axis, and is nearest to the preferred one.

    The codes that fit form stretches, each of which ends at or next to a value that is named.
    """
    named = (0, size - 1, preferred, *(each.value for each in conditions))
    codes = sorted({value + step for value in named for step in (-1, 0, 1)})
    fitting = [c for c in codes if 0 <= c < size and all(each.admits(c) for each in conditions)]
    return min(fitting, key=lambda code: abs(code - preferred), default=None)
