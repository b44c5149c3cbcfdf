"""Draws in growing rounds, each spent on the probabilities that are still in question.

A task's draws depend only on the seed and on its place, and outcomes are counted in order. So the
bounds are the same on any number of cores or workers.

After n draws with k hits, take the likelihood of a uniformly random probability over that of the
true one, p. That is 1 / ((n + 1) C(n, k) p^k (1 - p)^(n - k)), a martingale that starts at 1. By
Ville's inequality, the chance that it ever reaches 1 / risk is at most the risk. The bound holds
every p at which it has not, however often one looks (Robbins, 1970).
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._engines.query import Event, Probabilities, Query, Stop
from fairverify._engines.workers import Runner, Workers, run_tasks
from fairverify._ir.arrays import CellColumns
from fairverify._ir.bound import Bound, as_mpq, ratio
from fairverify._ir.distributions import Distribution, Network
from fairverify._ir.model import CalledModel
from fairverify._models.prediction.packed import BLOCK_ROWS
from fairverify._models.prediction.rows import nanoseconds_a_row, pack

_FIRST_DRAWS, _GROWTH, _NEAR_WIDEST = 1_024, 0.5, mpq(2, 3)
# In nanoseconds of one core, as counted and not as timed.
_PER_VARIABLE, _PER_CALLED_ROW, _LARGEST_TASK = 5, 50_000, 3 * 10**7
_MANY_VARIANTS, _MOST_DRAWERS = 100, 256
# Draws cannot improve on a bound this narrow, or within this factor of the share in doubt.
_NARROWEST, _NEAR_DOUBT = mpq(1, 10**8), mpq(21, 20)
_STEPS = 10**9
# Of the logarithms' sizes. It is a thousand times what rounding can lose in them.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Aim:
    """Without a precision, bounds that decide nothing are still narrowed, for people to read."""

    width: Fraction = Fraction(1, 50)
    # Of one core, as counted and not as timed.
    seconds: float = 3
    # Whether the seconds end the draws for an open verdict too.
    gives_up: bool = False


class _Task(NamedTuple):
    distribution: int
    first: int
    draws: int


def sample_bounds(
    query: Query, proved: Probabilities[Bound] | None = None, aim: Aim | None = None
) -> Probabilities[Bound]:
    """Adds sampled bounds to the proved ones. Going on from their counts adds no risk.

    The chance that any is wrong, now or at any look that `steer` took, is at most the budget's.
    """
    event = query.event
    budget = query.budget
    proved = proved or query.unanswered()
    rounds = _Rounds(query, proved, aim or Aim())
    stop: Stop = "time-limit" if budget.risk and rounds.wanted() else "decided"
    if stop != "decided" and budget.time_limit:
        if isinstance(event.model, CalledModel):
            # It may not be thread-safe.
            budget = replace(budget, jobs=1, scheduler=None)
        # A copy of the event holds none of the table's rows.
        runner = partial(_Runner, replace(event), query.distributions, budget.seed)
        stop = run_tasks("Drawing", rounds.run, runner, budget)
    pairs = zip(rounds.bounds(), rounds.counts, strict=True)
    sampled = [bound if draws else None for bound, (_, _, draws) in pairs] if rounds.draws else ()
    return replace(proved, sampled=sampled, counts=rounds.counts, draws_stop=stop)


def chance_bound(hits: int, misses: int, draws: int, risk: Fraction, error: Fraction) -> Bound:
    """Bounds a probability, which may be `error` away from the chance of a hit.

    Draws that are neither hits nor misses count against each end, which only widens the bound.
    """
    steps = math.ceil(error * _STEPS)
    lower, upper = (max(_least(count, draws, risk) - steps, 0) for count in (hits, misses))
    return Bound(ratio(lower, _STEPS), ratio(_STEPS - upper, _STEPS))


def _least(hits: int, draws: int, risk: Fraction) -> int:
    """In steps, the largest probability below the share of hits that is ruled out, or 0."""
    if not hits:
        return 0
    misses, whole = draws - hits, math.lgamma(draws + 2)
    surprise = math.log(risk.denominator) - math.log(risk.numerator)
    floor = math.lgamma(hits + 1) + math.lgamma(misses + 1) - whole - surprise
    floor -= _ROUNDING * (whole + surprise + draws)

    def is_plausible(step: int) -> bool:
        return hits * math.log(step / _STEPS) + misses * math.log(1 - step / _STEPS) > floor

    return bisect_left(range(1, hits * _STEPS // draws), True, key=is_plausible)


class _Rounds:
    def __init__(self, query: Query, proved: Probabilities[Bound], aim: Aim) -> None:
        self._query, self._proved, self._aim = query, proved.bounds, aim
        model = query.event.model
        a_row = _PER_CALLED_ROW if isinstance(model, CalledModel) else nanoseconds_a_row(model)
        self._cost = a_row * len(query.event.variants) + _PER_VARIABLE * len(model.variables)
        # Each distribution's are one tuple, so that Ctrl-C cannot part them.
        self.counts = list(proved.counts) or [(0, 0, 0)] * len(proved.bounds)
        self._bound = lru_cache(2 * len(self.counts))(self._find_bound)

    @property
    def draws(self) -> int:
        return sum(draws for _, _, draws in self.counts)

    def run(self, workers: Workers[_Task, tuple[int, int]]) -> Stop:
        while wanted := self.wanted():
            if self._aim.gives_up and self._is_spent():
                return "tolerance"
            workers.status = f"{self.draws:,} draws; {len(wanted):,} rates to narrow"
            for (index, _, size), (new_hits, new_doubts) in workers.map(self._tasks(wanted)):
                hits, doubts, draws = self.counts[index]
                self.counts[index] = hits + new_hits, doubts + new_doubts, draws + size
        return "decided"

    def bounds(self) -> list[Bound]:
        return [self._bound(index, *counts) for index, counts in enumerate(self.counts)]

    def wanted(self) -> list[int]:
        """Lists those that can still change the verdict, and the widest of the others."""
        bounds, budget, widths = self.bounds(), self._query.budget, {}
        for index, (_, doubts, draws) in enumerate(self.counts):
            width = as_mpq(bounds[index].upper) - as_mpq(bounds[index].lower)
            if width > _NARROWEST + _NEAR_DOUBT * doubts / max(draws, 1):
                widths[index] = width
        wanted = self._query.decisive(bounds) & widths.keys()
        if budget.precision is None and not self._is_spent():
            enough = mpq(max(self._aim.width, budget.tolerance or Fraction()))
            least = max(widths.values(), default=0) * _NEAR_WIDEST
            wide = (index for index, width in widths.items() if width > enough)
            wanted.update(i for i in wide if widths[i] >= least or not any(self.counts[i]))
        return sorted(wanted)

    def _is_spent(self) -> bool:
        return self.draws * self._cost > self._aim.seconds * 10**9

    def _find_bound(self, index: int, hits: int, doubts: int, draws: int) -> Bound:
        if not draws:
            return self._proved[index]
        risk = self._query.budget.risk / len(self._proved)
        error = self._query.distributions[index].error
        drawn = chance_bound(hits, draws - hits - doubts, draws, risk, error)
        return drawn.within(self._proved[index])

    def _tasks(self, wanted: Sequence[int]) -> Iterator[_Task]:
        """The distributions take turns, so that a round that is cut short has served them all."""
        firsts = {index: self.counts[index][-1] for index in wanted}
        more = {index: max(int(first * _GROWTH), _FIRST_DRAWS) for index, first in firsts.items()}
        # Enough tasks to keep many workers busy, but none under a block.
        size = min(_LARGEST_TASK / self._cost, sum(more.values()) / 32)
        step = max(int(size) // BLOCK_ROWS, 1) * BLOCK_ROWS
        for done in range(0, max(more.values()), step):
            for index in wanted:
                if done < more[index]:
                    yield _Task(index, firsts[index] + done, min(step, more[index] - done))


class _Runner(Runner[_Task, tuple[int, int]]):
    """Counts a task's sure hits, and its draws that are in doubt."""

    def __init__(self, event: Event, distributions: Sequence[Distribution], seed: int) -> None:
        super().__init__()
        self._event, self._distributions, self._seed = event, distributions, seed
        self._sampler = lru_cache(_MOST_DRAWERS)(self._new_sampler)
        # An event that tries many variants takes fewer rows at once, so that it can be abandoned.
        self._block = BLOCK_ROWS if len(event.variants) < _MANY_VARIANTS else BLOCK_ROWS // 15

    def compile(self) -> None:
        if not isinstance(self._event.model, CalledModel):
            pack(self._event.model)
            self.run(_Task(0, 0, 1))

    def run(self, task: _Task) -> tuple[int, int] | None:
        place = np.random.SeedSequence(self._seed, spawn_key=(task.distribution, task.first))
        # Twice as quick as numpy's default, which took a quarter of the time.
        rng = np.random.Generator(np.random.SFC64(place))
        sample, hits, doubts = self._sampler(task.distribution), 0, 0
        for done in range(0, task.draws, self._block):
            if self.abandoned[0]:
                return None
            cells = sample(min(self._block, task.draws - done), rng)
            in_doubt = self._event.in_doubt(cells)
            hits += int(np.count_nonzero(self._event.happens(cells, 1) & ~in_doubt))
            doubts += int(np.count_nonzero(in_doubt))
        return hits, doubts

    def _new_sampler(self, index: int) -> Callable[[int, np.random.Generator], CellColumns]:
        distribution, model = self._distributions[index], self._event.model
        if isinstance(model, CalledModel) or not isinstance(distribution, Network):
            return distribution.sample
        # Imported here since it loads numba.
        from fairverify._engines.sampling.drawing import Drawer

        return Drawer(distribution, self._event.reads).sample
