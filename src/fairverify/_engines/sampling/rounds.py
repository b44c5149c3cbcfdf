"""Draws in growing rounds, each spent on the probabilities that are still in question.

A task's draws depend only on the seed and on its place, and outcomes are counted in order. So the
bounds are the same on any number of cores or workers.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._clock import Clock
from fairverify._engines.events import Event
from fairverify._engines.sampling.chance import chance_bound
from fairverify._engines.search_options import DrawsStop, Steer
from fairverify._ir.arrays import CellColumns
from fairverify._ir.bound import ANY_RATE, Bound, as_mpq
from fairverify._ir.distributions import Counts, Distribution, Network, Product, rounding_slack
from fairverify._ir.model import CalledModel
from fairverify._models.prediction.packed import BLOCK_ROWS
from fairverify._models.prediction.rows import cores, nanoseconds_a_row, pack
from fairverify._options import Budget
from fairverify._progress import Advance, progress

# Waits up to this many seconds for a task's hits.
_Awaited = Callable[[float], int | None]

_FIRST_DRAWS, _GROWTH, _NEAR_WIDEST = 1_024, 0.5, mpq(2, 3)
# In nanoseconds of one core, as counted and not as timed.
_PER_VARIABLE, _PER_CALLED_ROW, _LARGEST_TASK = 5, 50_000, 3 * 10**7
_MANY_VARIANTS = 100
# A bound this narrow is past what draws can improve on.
_NARROWEST = mpq(1, 10**8)
_MOST_IN_FLIGHT, _MOST_DRAWERS, _POLL_SECONDS = 256, 256, 0.1


@dataclass(frozen=True)
class Sampled:
    # Each lies within its proved bound. None where no draw was made.
    bounds: Sequence[Bound | None]
    # Each distribution's hits and draws.
    counts: Sequence[tuple[int, int]]
    stop: DrawsStop

    @property
    def draws(self) -> int:
        return sum(draws for _, draws in self.counts)

    @property
    def shares(self) -> list[float]:
        """The share of hits, or 0 where no draw was made."""
        return [hits / max(draws, 1) for hits, draws in self.counts]


@dataclass(frozen=True)
class Aim:
    """Without a precision, bounds that decide nothing are still narrowed, for people to read."""

    width: Fraction = Fraction(1, 50)
    # Of one core, as counted and not as timed.
    seconds: float = 3
    # What each distribution's width is multiplied by, before it meets this one or the precision.
    scales: Sequence[Fraction] = ()
    # Whether the seconds end the draws for an open verdict too.
    gives_up: bool = False


class _Task(NamedTuple):
    distribution: int
    first: int
    draws: int


def sample_bounds(
    event: Event,
    distributions: Sequence[Distribution],
    budget: Budget,
    steer: Steer | None = None,
    *,
    proved: Sequence[Bound] | None = None,
    slack: Fraction = Fraction(0),
    aim: Aim | None = None,
    earlier: Sampled | None = None,
) -> Sampled:
    """The chance that any bound is wrong, now or at any look that `steer` took, is `budget.risk`.

    `slack` is how far, in total variation, a distribution's `sample` can be from the true one.
    Going on from `earlier` draws, under the same budget, adds nothing to their risk.
    """
    model, known = event.model, proved or [ANY_RATE] * len(distributions)
    is_called = isinstance(model, CalledModel)
    cost = _PER_CALLED_ROW if is_called else nanoseconds_a_row(model)
    cost = cost * event.evaluations + _PER_VARIABLE * len(model.variables)
    slack += rounding_slack(sum(variable.size for variable in model.variables))
    rounds = _Rounds(known, budget, steer, aim or Aim(), cost, slack)
    rounds.counts[:] = earlier.counts if earlier else rounds.counts
    limit, stop = budget.time_limit, rounds.nothing_to_do()
    if stop:
        return rounds.result(stop)
    # Imported here since it loads numba.
    from fairverify._engines.executors import executor

    # A copy of the event holds none of the table's rows. A called model may not be thread-safe.
    runner = partial(_Runner, replace(event), distributions, budget.seed)
    where = (1, None) if is_called else (budget.jobs or cores(), budget.scheduler)
    stop = "interrupted"
    with (
        suppress(KeyboardInterrupt),
        progress("Drawing", limit if math.isfinite(limit) else None) as advance,
    ):
        advance(0, "preparing; the first run also compiles")
        with executor(runner, *where) as submit:
            stop = rounds.run(submit, Clock(limit), advance)
    return rounds.result(stop)


class _Rounds:
    def __init__(
        self,
        proved: Sequence[Bound],
        budget: Budget,
        steer: Steer | None,
        aim: Aim,
        cost: float,
        slack: Fraction,
    ) -> None:
        self._proved, self._budget, self._steer = proved, budget, steer
        self._aim, self._cost, self._slack = aim, cost, slack
        self._scales = [*map(mpq, aim.scales)] or [mpq(1)] * len(proved)
        # Hits and draws in one tuple, so that Ctrl-C cannot part them.
        self.counts = [(0, 0)] * len(proved)
        self._bound = lru_cache(2 * len(proved))(self._find_bound)

    def nothing_to_do(self) -> DrawsStop | None:
        if not self._budget.risk or not self._wanted():
            return "decided"
        return None if self._budget.time_limit else "time-limit"

    def run(self, submit: Callable[[_Task], _Awaited], clock: Clock, advance: Advance) -> DrawsStop:
        while wanted := self._wanted():
            if self._aim.gives_up and self._is_spent():
                return "tolerance"
            tasks, in_flight = self._tasks(wanted), deque[tuple[_Task, _Awaited]]()
            detail = f"{self._draws():,} draws; {len(wanted):,} rates to narrow"
            while True:
                while len(in_flight) < _MOST_IN_FLIGHT and (task := next(tasks, None)):
                    in_flight.append((task, submit(task)))
                if not in_flight:
                    break
                if not clock.left:
                    return "time-limit"
                task, awaited = in_flight[0]
                if (found := awaited(min(clock.left, _POLL_SECONDS))) is not None:
                    hits, draws = self.counts[task.distribution]
                    self.counts[task.distribution] = hits + found, draws + task.draws
                    in_flight.popleft()
                advance(clock.spent, detail)
        return "decided"

    def result(self, stop: DrawsStop) -> Sampled:
        bounds = [self._bound(at, *own) if own[1] else None for at, own in enumerate(self.counts)]
        return Sampled(bounds, self.counts, stop)

    def _draws(self) -> int:
        return sum(draws for _, draws in self.counts)

    def _is_spent(self) -> bool:
        return self._draws() * self._cost > self._aim.seconds * 10**9

    def _find_bound(self, index: int, hits: int, draws: int) -> Bound:
        proved = self._proved[index]
        if not draws:
            return proved
        risk = self._budget.risk / len(self._proved)
        return chance_bound(hits, draws, risk, self._slack).within(proved)

    def _wanted(self) -> list[int]:
        """Those that can still change the verdict, and the widest of the others."""
        bounds = [self._bound(index, *own) for index, own in enumerate(self.counts)]
        widths = [
            (as_mpq(bound.upper) - as_mpq(bound.lower)) * scale
            for bound, scale in zip(bounds, self._scales, strict=True)
        ]
        steered = self._steer(bounds) if self._steer else ()
        wanted = {index for index in steered if widths[index] > _NARROWEST}
        enough = self._budget.precision
        if enough is None:
            if self._is_spent():
                return sorted(wanted)
            enough = max(self._aim.width, self._budget.tolerance or Fraction())
        wide = {index: width for index, width in enumerate(widths) if width > mpq(enough)}
        least = max(wide.values(), default=0) * _NEAR_WIDEST
        wanted.update(index for index in wide if wide[index] >= least or not self.counts[index][1])
        return sorted(wanted)

    def _tasks(self, wanted: Sequence[int]) -> Iterator[_Task]:
        """The distributions take turns, so that a round that is cut short has served them all."""
        firsts = {index: self.counts[index][1] for index in wanted}
        more = {index: max(int(first * _GROWTH), _FIRST_DRAWS) for index, first in firsts.items()}
        # Enough tasks to keep many workers busy, but none under a block.
        size = min(_LARGEST_TASK / self._cost, sum(more.values()) / 32)
        step = max(int(size) // BLOCK_ROWS, 1) * BLOCK_ROWS
        for done in range(0, max(more.values()), step):
            for index in wanted:
                if done < more[index]:
                    yield _Task(index, firsts[index] + done, min(step, more[index] - done))


class _Runner:
    def __init__(self, event: Event, distributions: Sequence[Distribution], seed: int) -> None:
        self._event, self._distributions, self._seed = event, distributions, seed
        self._sampler = lru_cache(_MOST_DRAWERS)(self._new_sampler)
        self._lookups: dict[tuple[Counts, ...], Any] = {}
        # An event that tries many variants takes fewer rows at once, so that it can be abandoned.
        self._block = BLOCK_ROWS if event.evaluations < _MANY_VARIANTS else BLOCK_ROWS // 15
        self._abandoned = False

    def compile(self) -> None:
        if not isinstance(self._event.model, CalledModel):
            pack(self._event.model)
            self.run(_Task(0, 0, 1))

    def abandon(self) -> None:
        self._abandoned = True

    def run(self, task: _Task) -> int:
        place = np.random.SeedSequence(self._seed, spawn_key=(task.distribution, task.first))
        # Twice as quick as numpy's default, which took a quarter of the time.
        rng = np.random.Generator(np.random.SFC64(place))
        sample, hits = self._sampler(task.distribution), 0
        for done in range(0, task.draws, self._block):
            if self._abandoned:
                raise InterruptedError("The draws were abandoned.")
            cells = sample(min(self._block, task.draws - done), rng)
            hits += int(np.count_nonzero(self._event.happens(cells, 1)))
        return hits

    def _new_sampler(self, index: int) -> Callable[[int, np.random.Generator], CellColumns]:
        distribution, model = self._distributions[index], self._event.model
        if isinstance(model, CalledModel) or not isinstance(distribution, Product | Network):
            return distribution.sample
        from fairverify._engines.sampling.drawing import Drawer

        return Drawer(distribution, self._event.reads, self._lookups).sample
