"""Runs the local search and the branch and bound in rounds, so that timing changes no result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.pairs.boxes import Stack, whole_space
from fairverify._engines.pairs.branching import branch, new_ballot
from fairverify._engines.pairs.climbing import climb, new_climber
from fairverify._engines.pairs.layout import FORBIDDEN, Layout, lay_out
from fairverify._engines.pairs.leaf_pairs import list_pairs
from fairverify._engines.pairs.problem import ACCEPTED, REFUSED, SIDES, PairProblem
from fairverify._ir.arrays import Ints
from fairverify._jit import Array
from fairverify._models.prediction.rows import cores

# A round's work for each worker. Each takes some milliseconds.
_WALKS, _BRANCHING_WORK = 50_000, 4_000_000
_ROUNDS_ALONE = 2
_MOST_BYTES = 2**30


def find_pair(problem: PairProblem, seed: int, jobs: int | None, clock: Clock) -> Ints | None:
    """The cells of a witness by side and variable, or None, which proves that there is none."""
    if (layout := lay_out(problem)) is None:
        return None
    seeds = np.random.SeedSequence(seed)
    workers = [_Worker(problem, layout, seeds.spawn(1)[0])]
    with clock.paused():
        # With no budget this only loads the kernel, or compiles it after an install.
        workers[0].climb(0)
    # Listing the pairs takes about as long as this.
    if (point := workers[0].climb(_WALKS + 10 * len(layout.forest.nodes))) is None:
        pairs, starts = list_pairs(layout, clock)
        if not np.diff(starts).all():
            return None
        workers[0].take(whole_space(layout.forest, pairs, starts))
        with clock.paused():
            workers[0].branch(0)
        jobs = min(jobs or cores(), max(_MOST_BYTES // pairs.nbytes, 1))
        with ThreadPoolExecutor(jobs) as pool:
            rounds = 0
            while point is None and any(worker.depth for worker in workers):
                clock.check()
                if (rounds := rounds + 1) > _ROUNDS_ALONE:
                    workers += [
                        _Worker(problem, layout, s) for s in seeds.spawn(jobs - len(workers))
                    ]
                for idle in (worker for worker in workers if not worker.depth):
                    max(workers, key=lambda worker: worker.depth).share_with(idle)
                found = list(pool.map(_Worker.run, workers))
                point = next((each for each in found if each is not None), None)
    return None if point is None else layout.cells[point[layout.axes]]


class _Worker:
    def __init__(self, problem: PairProblem, layout: Layout, seed: np.random.SeedSequence) -> None:
        self._models, self._layout, forest = problem.models, layout, layout.forest
        self._climber, self._ballot = new_climber(forest, seed), new_ballot(forest)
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
        is_found = climb(self._layout.forest, self._climber, self._noise, walks)
        return self._climber.point if is_found else None

    def branch(self, work: int) -> Array | None:
        pairs, starts, *rows = self._stack
        if len(self._stack.slacks) < self.depth + 16:
            grown = (np.resize(each, (2 * self.depth + 32, *each.shape[1:])) for each in rows)
            self._stack = Stack(pairs, starts, *grown)
        forest, ballot = self._layout.forest, self._ballot
        self.depth, listed = branch(forest, self._stack, ballot, self.depth, work)
        if not listed:
            return None
        accepted = [self._accepts(side, ballot.leaves[:listed]) for side in SIDES]
        flips = accepted[ACCEPTED] & ~accepted[REFUSED]
        return ballot.points[flips.argmax()] if flips.any() else None

    def _accepts(self, side: int, leaves: Array) -> Array:
        model, roots = self._models[side], self._layout.roots[side]
        own = leaves[:, self._layout.forest.roots.searchsorted(roots)] - roots
        return model.favours(tree.value[at] for tree, at in zip(model.trees, own.T, strict=True))
