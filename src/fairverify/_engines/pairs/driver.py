"""Finds a pair by local search, taking turns with the branch and bound.

A climb starts from a random point, and moves one axis at a time to its best slot. The turns are
rounds of counted work, so that timing changes no result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.pairs import SIDES, PairProblem
from fairverify._engines.pairs.branching import Stack, branch, new_ballot, whole_space
from fairverify._engines.pairs.layout import (
    FORBIDDEN,
    MASK_BITS,
    NONE,
    Forest,
    Layout,
    holds_at,
    lay_out,
    leaf_of,
    list_pairs,
    next_edge,
)
from fairverify._ir.arrays import Ints
from fairverify._jit import Array, entry_point, inlined, kernel
from fairverify._models.prediction.rows import cores, favoured

# A round's work for each worker. Each takes some milliseconds.
_WALKS, _BRANCHING_WORK = 50_000, 4_000_000
# These take about as long as listing the pairs, which they often make needless.
_FIRST_CLIMBS = 5
_MOST_BYTES = 2**30
_SWEEPS = 12
# The most noise in a first sweep, in typical leaves. It fades to none by the last two.
_HOTTEST = 20


def find_pair(problem: PairProblem, seed: int, jobs: int | None, clock: Clock) -> Ints | None:
    """Give a witness's cells by side and variable, or None, which proves that there is none."""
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
        tallest = np.diff(forest.roots, append=len(forest.nodes)).max()
        self._climber = Climber(
            point=np.zeros(len(forest.has_missing), np.int64),
            leaves=np.zeros(len(forest.roots), np.int64),
            steps=np.zeros((forest.first_slot[-1], 2), np.int64),
            pending=np.zeros((tallest, 3), np.int64),
            chance=seeds.spawn(1)[0].generate_state(1, np.uint64),
        )
        self._ballot = new_ballot(forest)
        scores = np.abs(forest.payloads["accepted"])
        self._noise = float(scores[scores != FORBIDDEN].sum() / max(np.count_nonzero(scores), 1))
        self.depth = 0

    def take(self, stack: Stack) -> None:
        self._stack, self.depth = stack, 1

    def share_with(self, idle: "_Worker") -> None:
        """Give away the largest box, which is at the bottom."""
        if self.depth > 1:
            pairs, starts, *rows = self._stack
            idle.take(Stack(pairs.copy(), starts, *(row[:1].copy() for row in rows)))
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
            grown = (np.resize(row, (self.depth * 5 // 4 + 32, *row.shape[1:])) for row in rows)
            self._stack = Stack(pairs, starts, *grown)
        forest, ballot = self.layout.forest, self._ballot
        self.depth, listed = branch(forest, self._stack, ballot, self.depth, work)
        if not listed:
            return None
        cells = self.layout.cells[ballot.points[:listed].T[self.layout.axes]]
        refused, accepted = (favoured(self._models[side], [*cells[side]], 1) for side in SIDES)
        flips = accepted & ~refused
        return ballot.points[flips.argmax()] if flips.any() else None


class Climber(NamedTuple):
    point: Array
    # By tree: the point's leaf.
    leaves: Array
    # By slot and side: how the score changes from the slot before.
    steps: Array
    # Nodes still to be walked, each with the slots that reach it.
    pending: Array
    # The state of the random numbers.
    chance: Array


@entry_point
def climb(forest: Forest, climber: Climber, noise: float, budget: int) -> bool:
    """Restart until the budget of tree walks is spent. Returns whether the point is a witness."""
    point, first_slot = climber.point, forest.first_slot
    while budget > 0:
        for axis in range(len(point)):
            size = first_slot[axis + 1] - 1 - first_slot[axis]
            point[axis] = first_slot[axis] + int(_uniform(climber.chance) * size)
        refused = accepted = 0
        for tree in range(len(forest.roots)):
            leaf = leaf_of(forest.nodes, forest.holes, point, forest.roots[tree])
            climber.leaves[tree] = leaf
            refused += forest.payloads[leaf].refused
            accepted += forest.payloads[leaf].accepted
        budget -= len(forest.roots)
        heat = noise * _HOTTEST * _uniform(climber.chance)
        for sweep in range(_SWEEPS):
            pull = min(sweep / (_SWEEPS - 2), 1.0)
            for axis in range(len(point)):
                if first_slot[axis + 1] - first_slot[axis] > 2:
                    refused, accepted, walks = _move(
                        forest, climber, axis, refused, accepted, pull, heat * (1 - pull)
                    )
                    budget -= walks
                if refused <= forest.surely_refused and accepted >= forest.surely_accepted:
                    return True
    return False


@inlined
def _move(
    forest: Forest,
    climber: Climber,
    axis: int,
    refused: int,
    accepted: int,
    pull: float,
    heat: float,
) -> tuple[int, int, int]:
    """Score every slot of an axis, and take the best. Returns both scores and the work done.

    The best has the widest gap between the scores, less `pull` times their distance from
    straddling the cut-off.
    """
    start, stop = forest.first_slot[axis], forest.first_slot[axis + 1] - 1
    steps, leaves, payloads = climber.steps, climber.leaves, forest.payloads
    bit, walks = 1 << axis % MASK_BITS, 1 + (stop - start + len(leaves)) // 16
    for slot in range(start, stop + 1):
        steps[slot, 0] = steps[slot, 1] = 0
    for tree in range(len(leaves)):
        if payloads[leaves[tree]].mask & bit:
            refused -= payloads[leaves[tree]].refused
            accepted -= payloads[leaves[tree]].accepted
            _add_steps(forest, climber, forest.roots[tree], axis)
            walks += 2
    best, chosen = -np.inf, (start, refused, accepted)
    for slot in range(start, stop):
        refused, accepted = refused + steps[slot, 0], accepted + steps[slot, 1]
        below, above = forest.surely_refused - refused, accepted - forest.surely_accepted
        merit = below + above - pull * abs(below - above) + heat * _uniform(climber.chance)
        merit += FORBIDDEN * (min(below, above) >= 0)
        if merit > best:
            best, chosen = merit, (slot, refused, accepted)
    if chosen[0] != climber.point[axis]:
        climber.point[axis] = chosen[0]
        for tree in range(len(leaves)):
            if payloads[leaves[tree]].mask & bit:
                leaves[tree] = leaf_of(
                    forest.nodes, forest.holes, climber.point, forest.roots[tree]
                )
    return chosen[1], chosen[2], walks


@inlined
def _add_steps(forest: Forest, climber: Climber, node: int, axis: int) -> None:
    """Add a tree's scores for every slot of one axis, with the point's slots on the others."""
    nodes, pending, steps = forest.nodes, climber.pending, climber.steps
    start, stop, waiting = forest.first_slot[axis], forest.first_slot[axis + 1] - 1, 0
    while True:
        while nodes[node].left != NONE:
            test = nodes[nodes[node].left]
            slot = climber.point[test.axis]
            if test.axis == axis:
                slot, edge = start, next_edge(test, forest.holes, start, stop)
                if edge < stop:
                    pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = node, edge, stop
                    waiting, stop = waiting + 1, edge
            node = nodes[node].left if holds_at(test, forest.holes, slot) else nodes[node].right
        leaf = forest.payloads[node]
        steps[start, 0] += leaf.refused
        steps[start, 1] += leaf.accepted
        steps[stop, 0] -= leaf.refused
        steps[stop, 1] -= leaf.accepted
        if not waiting:
            return
        waiting -= 1
        node, start, stop = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]


@kernel
def _uniform(chance: Array) -> float:
    """From 0 to below 1, by Knuth's linear congruential generator."""
    chance[0] = chance[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(chance[0] >> np.uint64(11)) / 2.0**53
