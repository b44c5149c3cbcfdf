"""Runs the local search and the branch and bound in rounds, so that timing changes no result."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.pairs.boxes import Stack, whole_space
from fairverify._engines.pairs.branching import branch, new_ballot
from fairverify._engines.pairs.climbing import climb, new_climber
from fairverify._engines.pairs.layout import FORBIDDEN, Layout, lay_out
from fairverify._engines.pairs.leaf_pairs import list_pairs
from fairverify._engines.pairs.problem import SIDES, PairProblem
from fairverify._ir.arrays import Ints
from fairverify._jit import Array
from fairverify._models.prediction.rows import cores, favoured

# A round's work for each worker. Each takes some milliseconds.
_WALKS, _BRANCHING_WORK = 50_000, 4_000_000
# These take about as long as listing the pairs, which they often make needless.
_FIRST_CLIMBS = 5
_MOST_BYTES = 2**30


def find_pair(problem: PairProblem, seed: int, jobs: int | None, clock: Clock) -> Ints | None:
    """The cells of a witness by side and variable, or None, which proves that there is none."""
    if (layout := lay_out(problem)) is None:
        return None
    new_worker = partial(_Worker, problem, layout, np.random.SeedSequence(seed))
    point = _search(new_worker, jobs or cores(), clock)
    return None if point is None else layout.cells[point[layout.axes]]


def _search(new_worker: Callable[[], "_Worker"], jobs: int, clock: Clock) -> Array | None:
    first = new_worker()
    with clock.paused():
        # With no budget this only loads the kernel, or compiles it after an install.
        first.climb(0)
    for _ in range(_FIRST_CLIMBS):
        clock.check()
        if (point := first.climb(_WALKS + len(first.layout.forest.nodes))) is not None:
            return point
    pairs, starts = list_pairs(first.layout, clock)
    if not np.diff(starts).all():
        return None
    first.take(whole_space(first.layout.forest, pairs, starts))
    with clock.paused():
        first.branch(0)
    workers, jobs = [first], min(jobs, max(_MOST_BYTES // pairs.nbytes, 1))
    with ThreadPoolExecutor(jobs) as pool:
        while any(worker.depth for worker in workers):
            clock.check()
            for idle in (worker for worker in workers if not worker.depth):
                max(workers, key=lambda worker: worker.depth).share_with(idle)
            for point in pool.map(_Worker.run, workers):
                if point is not None:
                    return point
            # Each needs a copy of the pairs, so more join only as the question proves hard.
            workers += [new_worker() for _ in workers[: jobs - len(workers)]]
    return None


class _Worker:
    def __init__(self, problem: PairProblem, layout: Layout, seeds: np.random.SeedSequence) -> None:
        self._models, self.layout, forest = problem.models, layout, layout.forest
        self._climber, self._ballot = new_climber(forest, seeds.spawn(1)[0]), new_ballot(forest)
        scores = np.abs(forest.payloads["accepted"])
        self._noise = float(scores[scores != FORBIDDEN].sum() / max(np.count_nonzero(scores), 1))
        self.depth = 0

    def take(self, stack: Stack) -> None:
        self._stack, self.depth = stack, 1

    def share_with(self, idle: "_Worker") -> None:
        """Give away the largest box, which is at the bottom."""
        if self.depth > 1:
            pairs, starts, *rows = self._stack
            idle.take(Stack(pairs.copy(), starts, *(each[:1].copy() for each in rows)))
            self._stack, self.depth = Stack(pairs, starts, *(r[1:] for r in rows)), self.depth - 1

    def run(self) -> Array | None:
        point = self.branch(_BRANCHING_WORK) if self.depth else None
        return self.climb(_WALKS) if point is None and self.depth else point

    def climb(self, walks: int) -> Array | None:
        is_found = climb(self.layout.forest, self._climber, self._noise, walks)
        return self._climber.point if is_found else None

    def branch(self, work: int) -> Array | None:
        pairs, starts, *rows = self._stack
        if len(self._stack.slacks) < self.depth + 16:
            grown = (np.resize(each, (self.depth * 5 // 4 + 32, *each.shape[1:])) for each in rows)
            self._stack = Stack(pairs, starts, *grown)
        forest, ballot = self.layout.forest, self._ballot
        self.depth, listed = branch(forest, self._stack, ballot, self.depth, work)
        if not listed:
            return None
        cells = self.layout.cells[ballot.points[:listed].T[self.layout.axes]]
        refused, accepted = (favoured(self._models[side], [*cells[side]], 1) for side in SIDES)
        flips = accepted & ~refused
        return ballot.points[flips.argmax()] if flips.any() else None
