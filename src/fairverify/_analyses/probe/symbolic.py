"""Symbolic generation, after Agarwal et al. (arXiv 1809.03260).

One queue holds the inputs to test, smallest rank first. With r the mean confidence of a list of
conditions, directed inputs rank 1 + r, seeds 5 and undirected inputs 10 - r.

Two things are added. A surrogate costs many model calls, so fitting it waits in the same queue,
behind the inputs of the kind that it would add to, and often never happens. And a directed step of
a kind that has mostly failed is postponed to 3 + r, behind the surrogates of other finds.
"""

import heapq
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans

from fairverify._analyses.probe.space import Points, Space
from fairverify._analyses.probe.surrogate import Condition, PathStep, Surrogates, solve
from fairverify._analyses.probe.trials import Origin, Trials, uniform_points
from fairverify._ir.arrays import Floats, Ints
from fairverify._options import ProbeSettings

_DIRECTED, _EXPLAIN_HIT, _POSTPONED, _SEED, _UNDIRECTED, _EXPLAIN_MISS = 1, 2.5, 3, 5, 10, 11
_LEAST_CONFIDENCE = 0.3
# Seeds outrank undirected inputs, which would never get a turn if all rows were queued at once.
_SEED_SHARE = 0.1
# An axis, and the order of magnitude of the step along it.
Kind = tuple[int, int]
# A kind is poor below this share of the best rate among kinds that were tried often enough.
_POOR, _OFTEN_ENOUGH = 0.65, 8
_CLUSTERS = 4
_LEAST_CLUSTERED = 2000
_LEVELS_COMPARED = 20
# Inputs are tested in about this many calls, and a surrogate gives about so many inputs.
_ROUNDS, _INPUTS_PER_PATH = 15, 3


@dataclass(frozen=True, eq=False)
class _Test:
    """A point to test, once one of its variables is solved for. The first condition is negated."""

    point: Ints
    origin: Origin
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True, eq=False)
class _Explain:
    point: Ints
    is_hit: bool


class SymbolicSearch:
    def __init__(self, trials: Trials, settings: ProbeSettings, chance: Generator) -> None:
        self._trials, self._settings, self._chance = trials, settings, chance
        self._space = trials.space
        self._surrogates = Surrogates(trials.space, chance)
        self._queue: list[tuple[float, int, _Test | _Explain]] = []
        self._arrivals = count()
        self._solved: set[tuple[Condition, ...]] = set()
        self._record = TrackRecord()
        self._batch = min(max(settings.budget // _ROUNDS, 8), trials.batch_size, 256)

    def run(self) -> None:
        """Search until the budget is spent, or the queue and the seeds are."""
        seeds = self._seeds()
        while self._trials.remaining:
            if not self._queue:
                if not (fresh := next(seeds, None)):
                    return
                for seed in fresh:
                    self._push(_SEED, seed)
            elif isinstance(self._queue[0][2], _Test):
                self._test_next()
            else:
                self._explain_next()

    def _seeds(self) -> Iterator[list[_Test]]:
        """The table's rows, and then uniform inputs, so that a small table is no limit."""
        budget = self._settings.budget
        at_once = max(int(budget * _SEED_SHARE), 4)
        rows = clustered_rows(self._space, budget, self._chance)
        for start in range(0, len(rows), at_once):
            yield [_Test(row, "seed") for row in rows[start : start + at_once]]
        if self._settings.undirected:
            for points in uniform_points(self._space, budget, at_once, self._chance):
                yield [_Test(point, "random") for point in points]

    def _push(self, rank: float, task: _Test | _Explain) -> None:
        heapq.heappush(self._queue, (rank, next(self._arrivals), task))

    def _test_next(self) -> None:
        tasks, points = self._next_batch()
        if not points:
            return
        _, hits = self._trials.test(np.array(points), [task.origin for task in tasks])
        for task, point, is_hit in zip(tasks, points, hits.tolist(), strict=True):
            if task.origin == "directed":
                self._record.add(kind_of(task.point, task.conditions[0]), is_hit)
            if is_hit and self._settings.directed:
                self._push(_EXPLAIN_HIT, _Explain(point, is_hit=True))
            elif self._settings.undirected:
                self._push(_EXPLAIN_MISS, _Explain(point, is_hit=False))

    def _next_batch(self) -> tuple[list[_Test], list[Ints]]:
        tasks: list[_Test] = []
        points: list[Ints] = []
        poor = self._record.poor_kinds()
        while self._queue and self._trials.remaining and len(points) < self._batch:
            rank, _, task = self._queue[0]
            if not isinstance(task, _Test):
                break
            heapq.heappop(self._queue)
            if rank < _EXPLAIN_HIT and kind_of(task.point, task.conditions[0]) in poor:
                self._push(rank - _DIRECTED + _POSTPONED, task)
            elif (point := self._solve(task)) is not None and self._trials.claim(point):
                tasks.append(task)
                points.append(point)
        return tasks, points

    def _solve(self, task: _Test) -> Ints | None:
        if not task.conditions:
            return task.point
        axis, relation, value, holds = task.conditions[0]
        size = self._space.axes[axis].size
        if relation == "<=":
            preferred = value + (not holds)
        else:
            preferred = (value + int(self._chance.integers(1, size))) % size
        if (code := solve(size, task.conditions, preferred)) is None:
            return None
        point = task.point.copy()
        point[axis] = code
        return point

    def _explain_next(self) -> None:
        rank = self._queue[0][0]
        tasks: list[_Explain] = []
        wanted = min(self._batch, self._trials.remaining) // _INPUTS_PER_PATH
        most = max(min(wanted, self._trials.batch_rows // self._settings.samples), 1)
        while self._queue and self._queue[0][0] == rank and len(tasks) < most:
            task = heapq.heappop(self._queue)[2]
            assert isinstance(task, _Explain)
            tasks.append(task)
        samples = [self._surrogates.neighbours(t.point, self._settings.samples) for t in tasks]
        decisions = self._trials.decide(np.concatenate(samples)).reshape(len(tasks), -1)
        for task, neighbours, decided in zip(tasks, samples, decisions, strict=True):
            path = self._surrogates.path(neighbours, decided)
            if task.is_hit:
                for confidence, conditions in directed(path, len(self._space.axes)):
                    self._push(_DIRECTED + confidence, _Test(task.point, "directed", conditions))
            if self._settings.undirected:
                self._queue_undirected(task.point, path)

    def _queue_undirected(self, point: Ints, path: Sequence[PathStep]) -> None:
        for confidence, conditions in undirected(path, len(self._space.axes)):
            if conditions not in self._solved:
                self._solved.add(conditions)
                on_axis = tuple(each for each in conditions if each.axis == conditions[0].axis)
                self._push(_UNDIRECTED - confidence, _Test(point, "undirected", on_axis))


def directed(path: Sequence[PathStep], axes: int) -> Iterator[tuple[float, tuple[Condition, ...]]]:
    """Each non-sensitive test negated, with the path's other tests on its variable."""
    for depth, (condition, _) in enumerate(path):
        if condition.axis < axes:
            others = [*path[:depth], *path[depth + 1 :]]
            on_axis = [step.condition for step in others if step.condition.axis == condition.axis]
            yield _mean_confidence(path[depth], others), (condition.negated(), *on_axis)


def undirected(
    path: Sequence[PathStep], axes: int
) -> Iterator[tuple[float, tuple[Condition, ...]]]:
    """Each non-sensitive test negated, with those before it, for as long as they are confident."""
    free = [step for step in path if step.condition.axis < axes]
    for depth, (condition, confidence) in enumerate(free):
        if confidence < _LEAST_CONFIDENCE:
            return
        earlier = [step.condition for step in free[:depth]]
        yield _mean_confidence(free[depth], free[:depth]), (condition.negated(), *earlier)


def _mean_confidence(negated: PathStep, kept: Sequence[PathStep]) -> float:
    return (1 - negated.confidence + sum(step.confidence for step in kept)) / (len(kept) + 1)


def kind_of(point: Ints, negated: Condition) -> Kind:
    return negated.axis, (abs(negated.value - int(point[negated.axis])).bit_length() + 1) // 2


class TrackRecord:
    """Which kinds of step away from a find have led to another so far."""

    def __init__(self) -> None:
        self._tried: Counter[Kind] = Counter()
        self._found: Counter[Kind] = Counter()

    def add(self, kind: Kind, is_hit: bool) -> None:
        self._tried[kind] += 1
        self._found[kind] += is_hit

    def poor_kinds(self) -> set[Kind]:
        """Those well below the best. One free success gives a new kind the benefit of the doubt."""
        settled = (self._found[kind] / n for kind, n in self._tried.items() if n >= _OFTEN_ENOUGH)
        least = _POOR * max(settled, default=0)
        return {k for k, n in self._tried.items() if (self._found[k] + 1) / (n + 1) < least}


def clustered_rows(space: Space, budget: int, chance: Generator) -> Points:
    """Distinct rows of the table, taken from each k-means cluster in turn."""
    rows = space.rows[chance.permutation(len(space.rows))]
    if not space.axes:
        return rows[:1]
    first = np.unique(rows[:, :-1], axis=0, return_index=True)[1]
    rows = rows[np.sort(first)[: max(budget, _LEAST_CLUSTERED)]]
    means = KMeans(min(_CLUSTERS, len(rows)), n_init=1, random_state=int(chance.integers(2**31)))
    # It warns where rows differ only in rare categories, which is harmless.
    with warnings.catch_warnings(action="ignore"):
        clusters = means.fit_predict(_coordinates(space, rows))
    turn = np.zeros(len(rows), np.int64)
    for cluster in range(_CLUSTERS):
        turn[clusters == cluster] = np.arange(np.count_nonzero(clusters == cluster))
    return rows[np.lexsort((clusters, turn))]


def _coordinates(space: Space, rows: Points) -> Floats:
    """Numbers in standard deviations, and a 0/1 column for each common category."""
    parts = []
    for axis, codes in zip(space.axes, rows.T, strict=False):
        if axis.ordered:
            parts.append((codes - codes.mean()) / (codes.std() or 1))
        else:
            common = np.argsort(-np.bincount(codes), kind="stable")[:_LEVELS_COMPARED]
            parts.append(codes[:, None] == common)
    return np.column_stack(parts).astype(np.float64)
