"""Symbolic generation, after Agarwal et al. (arXiv 1809.03260).

A *surrogate* is a decision tree that imitates the model around one input. New inputs negate the
tests on that input's path through it. One queue holds them, smallest rank first. With r the mean
confidence of the tests, directed inputs rank 1 + r, seeds 5 and undirected inputs 10 - r.

Two things are added. A surrogate costs many model calls, so fitting it waits in the same queue,
behind the inputs of the kind that it would add to, and often never happens. And a directed step of
a kind that has mostly failed is postponed to 3 + r, behind the surrogates of other finds.
"""

import heapq
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier

from fairverify._analyses.probe.trials import Points, Space, Trials, uniform_points
from fairverify._ir.arrays import Ints

_DIRECTED, _EXPLAIN_HIT, _POSTPONED, _SEED, _UNDIRECTED, _EXPLAIN_MISS = 1, 2.5, 3, 5, 10, 11
_LEAST_CONFIDENCE = 0.3
# Seeds outrank undirected inputs, which would never get a turn if all rows were queued at once.
_SEED_SHARE = 0.1
# A kind of step is poor below this share of the best rate among kinds that were tried often enough.
_POOR, _OFTEN_ENOUGH = 0.65, 8
_CLUSTERS, _LEAST_CLUSTERED, _LEVELS_COMPARED = 4, 2000, 20
# Inputs are tested in about this many calls, and a surrogate gives about so many inputs.
_ROUNDS, _INPUTS_PER_PATH = 15, 3
# How many variables of a neighbour differ from the input on average, and at most what share.
_CHANGED, _MOST_CHANGED = 8, 2 / 3
# The share of a neighbour's new values that come from the whole range, where no row may be.
_UNIFORM_SHARE = 0.25
# LIME's kernel width, per square root of the number of variables.
_KERNEL_WIDTH = 0.75
# Sums of weights round, which would let a surrogate split nodes that hold one class.
_NOISE = 1e-12


class Step(NamedTuple):
    """A test on an input's path through its surrogate."""

    # Axes past the last stand for sensitive attributes.
    axis: int
    # The shortest move along the axis that negates the test. For categories, one to any other.
    move: int
    # The share of the node's neighbours that go the same way as the input.
    confidence: float


class _Task(NamedTuple):
    """A point to test or, with the rank of `_EXPLAIN_HIT` or `_EXPLAIN_MISS`, to explain."""

    rank: float
    arrival: int
    point: Ints
    origin: str | None
    # Of a directed step: its axis, and the order of magnitude of its move.
    kind: tuple[int, int] | None


class SymbolicSearch:
    def __init__(self, trials: Trials, chance: Generator) -> None:
        self._trials, self._settings, self._chance = trials, trials.settings, chance
        self._space, self._surrogates = trials.space, Surrogates(trials.space, chance)
        self._queue: list[_Task] = []
        self._arrivals = count()
        # By kind of directed step.
        self._tried, self._found = Counter[object](), Counter[object]()
        self._batch = min(max(self._settings.budget // _ROUNDS, 8), trials.batch_size, 256)

    def run(self) -> None:
        """Search from the table's rows, and then from uniform inputs, until the budget is spent."""
        budget = self._settings.budget
        at_once = max(int(budget * _SEED_SHARE), 4)
        rows = clustered_rows(self._space, budget, self._chance)
        for start in range(0, len(rows), at_once):
            self._search_from(rows[start : start + at_once], "seed")
        uniform = uniform_points(self._space, budget, at_once, self._chance)
        while self._settings.undirected and self._trials.remaining:
            if (seeds := next(uniform, None)) is None:
                return
            self._search_from(seeds, "random")

    def _search_from(self, seeds: Points, origin: str) -> None:
        for seed in seeds:
            self._push(_SEED, seed, origin)
        while self._queue and self._trials.remaining:
            if self._queue[0].origin:
                self._test_next()
            else:
                self._explain_next()

    def _push(
        self, rank: float, point: Ints, origin: str | None, kind: tuple[int, int] | None = None
    ) -> None:
        heapq.heappush(self._queue, _Task(rank, next(self._arrivals), point, origin, kind))

    def _test_next(self) -> None:
        queue, tasks, poor = self._queue, list[_Task](), self._poor_kinds()
        while queue and queue[0].origin and self._trials.remaining and len(tasks) < self._batch:
            task = heapq.heappop(queue)
            if task.rank < _EXPLAIN_HIT and task.kind in poor:
                self._push(task.rank - _DIRECTED + _POSTPONED, task.point, task.origin, task.kind)
            elif self._trials.claim(task.point):
                tasks.append(task)
        if not tasks:
            return
        points = np.array([task.point for task in tasks])
        _, hits = self._trials.test(points, [str(task.origin) for task in tasks])
        for task, is_hit in zip(tasks, hits.tolist(), strict=True):
            if task.kind:
                self._tried[task.kind] += 1
                self._found[task.kind] += is_hit
            if is_hit and self._settings.directed:
                self._push(_EXPLAIN_HIT, task.point, None)
            elif self._settings.undirected:
                self._push(_EXPLAIN_MISS, task.point, None)

    def _poor_kinds(self) -> set[object]:
        """Find those well below the best. A free success gives a new kind the benefit of doubt."""
        settled = (self._found[kind] / n for kind, n in self._tried.items() if n >= _OFTEN_ENOUGH)
        least = _POOR * max(settled, default=0)
        return {k for k, n in self._tried.items() if (self._found[k] + 1) / (n + 1) < least}

    def _explain_next(self) -> None:
        rank = self._queue[0].rank
        points: list[Ints] = []
        samples = self._settings.samples
        wanted = min(self._batch, self._trials.remaining) // _INPUTS_PER_PATH
        most = max(min(wanted, self._trials.batch_rows // samples), 1)
        while self._queue and self._queue[0].rank == rank and len(points) < most:
            points.append(heapq.heappop(self._queue).point)
        around = [self._surrogates.neighbours(point, samples) for point in points]
        decisions = self._trials.decide(np.concatenate(around)).reshape(len(points), -1)
        for point, neighbours, decided in zip(points, around, decisions, strict=True):
            path = self._surrogates.path(neighbours, decided)
            if rank == _EXPLAIN_HIT:
                self._queue_directed(point, path)
            if self._settings.undirected:
                for confidence, step in undirected(path, len(self._space.axes)):
                    self._push(_UNDIRECTED - confidence, _moved(point, step), "undirected")

    def _queue_directed(self, point: Ints, path: Sequence[Step]) -> None:
        axes = self._space.axes
        for confidence, step in directed(path, len(axes)):
            distance = abs(step.move) - (step.move > 0) if axes[step.axis].ordered else 0
            kind = step.axis, (distance.bit_length() + 1) // 2
            self._push(_DIRECTED + confidence, _moved(point, step), "directed", kind)


def _moved(point: Ints, step: Step) -> Ints:
    moved = point.copy()
    moved[step.axis] += step.move
    return moved


def directed(path: Sequence[Step], axes: int) -> Iterator[tuple[float, Step]]:
    """Give each non-sensitive test that can be negated while all the others hold."""
    for depth, step in enumerate(path):
        # A later test that bounds the axis on the same side is the tighter one.
        later = (other.move for other in path[depth + 1 :] if other.axis == step.axis)
        if step.axis < axes and all(move * step.move < 0 for move in later):
            yield _mean_confidence(path, step), step


def undirected(path: Sequence[Step], axes: int) -> Iterator[tuple[float, Step]]:
    """Give each non-sensitive test, to negate while those before it hold, while it is confident."""
    free = [step for step in path if step.axis < axes]
    for depth, step in enumerate(free):
        if step.confidence < _LEAST_CONFIDENCE:
            return
        yield _mean_confidence(free[: depth + 1], step), step


def _mean_confidence(steps: Sequence[Step], negated: Step) -> float:
    return (sum(step.confidence for step in steps) + 1 - 2 * negated.confidence) / len(steps)


class Surrogates:
    def __init__(self, space: Space, chance: Generator) -> None:
        self._space, self._chance = space, chance
        self._ordered = np.array([*(axis.ordered for axis in space.axes), False])
        self._spread = np.maximum(space.rows.std(axis=0), 1)

    def neighbours(self, point: Ints, count: int) -> Points:
        """Give the point, then copies with a few variables moved part of the way to other rows."""
        chance, rows, shape = self._chance, self._space.rows, (count, len(point))
        drawn = rows[chance.integers(len(rows), size=shape), np.arange(len(point))]
        anywhere = chance.integers(self._space.sizes, size=shape)
        drawn = np.where(chance.random(shape) < _UNIFORM_SHARE, anywhere, drawn)
        way = (drawn - point) * np.where(self._ordered, chance.random(shape), 1)
        moves = (np.sign(way) * np.ceil(np.abs(way))).astype(np.int64)
        changed = chance.random(shape) < min(_CHANGED / len(point), _MOST_CHANGED)
        moved: Points = point + moves * changed
        moved[:, -1] = anywhere[:, -1]
        moved[0] = point
        return moved

    def path(self, neighbours: Points, decisions: Ints) -> list[Step]:
        """List the tests on the way to the first neighbour's leaf in an unpruned tree."""
        if (decisions == decisions[0]).all():
            return []
        # Features are differences from the input, which is 0 in all. A category is the same or not.
        point = neighbours[0]
        sensitive = self._space.settings[neighbours[:, -1]]
        moves = np.where(self._ordered, neighbours - point, neighbours != point)
        features = np.column_stack([moves[:, :-1], sensitive - sensitive[0]]).astype(np.float32)
        distances = np.minimum(np.abs(moves) / np.where(self._ordered, self._spread, 1), 1)
        weights = np.exp(-(distances[:, :-1] ** 2).sum(axis=1) / (_KERNEL_WIDTH**2 * len(point)))
        seed = int(self._chance.integers(2**31))
        learner = DecisionTreeClassifier(min_impurity_decrease=_NOISE, random_state=seed)
        with config_context(skip_parameter_validation=True):
            tree = learner.fit(features, decisions, weights, check_input=False).tree_

        node, steps, reaching = 0, [], tree.weighted_n_node_samples
        while tree.children_left[node] >= 0:
            axis, threshold = int(tree.feature[node]), float(tree.threshold[node])
            child = (tree.children_left if threshold >= 0 else tree.children_right)[node]
            move = math.floor(threshold) + (threshold >= 0)
            if axis < len(point) - 1 and not self._ordered[axis]:
                code, size = int(point[axis]), self._space.sizes[axis]
                move = (code + int(self._chance.integers(1, size))) % size - code
            steps.append(Step(axis, move, float(reaching[child] / reaching[node])))
            node = child
        return steps


def clustered_rows(space: Space, budget: int, chance: Generator) -> Points:
    """List distinct rows of the table, taken from each k-means cluster in turn."""
    rows = space.rows[chance.permutation(len(space.rows))]
    if not space.axes:
        return rows[:1]
    first = np.unique(rows[:, :-1], axis=0, return_index=True)[1]
    rows = rows[np.sort(first)[: max(budget, _LEAST_CLUSTERED)]]
    # Numbers count in standard deviations, and each common category as a 0/1 column.
    coordinates = [
        (codes - codes.mean()) / (codes.std() or 1)
        if axis.ordered
        else codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_LEVELS_COMPARED]
        for axis, codes in zip(space.axes, rows.T, strict=False)
    ]
    means = KMeans(min(_CLUSTERS, len(rows)), n_init=1, random_state=int(chance.integers(2**31)))
    # It warns where rows differ only in rare categories, which is harmless.
    with warnings.catch_warnings(action="ignore"):
        clusters = means.fit_predict(np.column_stack(coordinates).astype(np.float64))
    turn = np.zeros(len(rows), np.int64)
    for cluster in range(_CLUSTERS):
        turn[clusters == cluster] = np.arange(np.count_nonzero(clusters == cluster))
    return rows[np.lexsort((clusters, turn))]
