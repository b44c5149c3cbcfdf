"""Hands out tasks and takes in their outcomes, in an order that timing cannot change."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.executors import Awaited, Submit, executor
from fairverify._engines.search.forest import NONE, flatten
from fairverify._engines.search.measure import as_networks
from fairverify._engines.search.passes import PassOutcome, PassRunner, RateSearch, Task
from fairverify._engines.search.workspace import ONE
from fairverify._engines.search_options import Searched, Stall, Steer, Stop
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import Model, Split
from fairverify._ir.variables import Categorical
from fairverify._models.prediction.rows import cores
from fairverify._options import Budget
from fairverify._progress import Advance, progress

# Grids add scores as int32.
_SCORE_BITS = 30
# In units of work, of which a core does somewhat under 10**8 a second.
_PATIENCE, _SMALLEST_TASK, _LARGEST_TASK = 2 * 10**8, 2 * 10**6, 2 * 10**7
_MOST_IN_FLIGHT = 256
_POLL_SECONDS = 0.1
# A thread needs about 250 bytes per inner node, so this keeps them all within about 4 GB.
_MOST_NODES_AT_ONCE = 2**24
# Without a tolerance, a search whose verdict is known goes on until its bounds are this close.
_ENOUGH = Fraction(1, 1000)


def bound_rates(
    model: Model,
    distributions: Sequence[Product | Network],
    options: Budget,
    steer: Steer | None = None,
) -> Searched:
    """Bound the probability of the favourable class under each distribution."""
    return _search(model, distributions, options, steer, NONE)


def bound_disagreement(
    model: Model, variants: Sequence[Box], distribution: Product, options: Budget
) -> Searched:
    """Each variant fixes the same variables to one cell each; `distribution` draws the others."""
    sensitive = set(variants[0]) if variants else set()
    tests = [split for split in model.splits if split.variable in sensitive]
    by_answers = {
        tuple(bool(variant[test.variable] & test.left) for test in tests): variant
        for variant in variants
    }
    distinct = list(by_answers.values())
    if len(distinct) < 2:
        return Searched((Bound.exactly(ratio(0, 1)),), "closed")

    # One new variable picks the variant, and answers every test on the sensitive ones. Its cells
    # include the two that every categorical variable has beyond its categories.
    varied = len(model.variables)
    picker = Categorical("variant", tuple(range(len(distinct) - 2)))

    def redirected(split: Split) -> Split:
        if split.variable not in sensitive:
            return split
        sides = (bool(variant[split.variable] & split.left) for variant in distinct)
        return Split(varied, sum(left << cell for cell, left in enumerate(sides)))

    splits = tuple(map(redirected, model.splits))
    joined = replace(model, variables=(*model.variables, picker), splits=splits)
    uniform = Product((*distribution.counts, (1,) * len(distinct)))
    return _search(joined, [uniform], options, None, varied)


def _search(
    model: Model,
    distributions: Sequence[Product | Network],
    options: Budget,
    steer: Steer | None,
    varied: int,
) -> Searched:
    if not distributions:
        return Searched((), "closed")
    networks = as_networks(model, distributions)
    searches = [RateSearch(at, each) for at, each in enumerate(networks)]
    driver = _Driver(searches, StopRule(options, steer, patience=_PATIENCE))
    limit = options.time_limit
    try:
        with progress("Searching", limit if math.isfinite(limit) else None) as advance:
            advance(0, "preparing; the first run also compiles")
            forest = flatten(model, bits=_SCORE_BITS, varied=varied)
            affordable = max(2, _MOST_NODES_AT_ONCE // (len(forest.nodes) + 1))
            jobs = min(options.jobs or cores(), affordable)
            with executor(partial(PassRunner, forest, networks), jobs, options.scheduler) as submit:
                stop = driver.run(submit, Clock(limit), advance)
    except KeyboardInterrupt:
        stop = "interrupted"
    return Searched(tuple(rate.bound for rate in searches), stop)


class StopRule:
    """Judges by counted work alone, so the same input always stops at the same place."""

    def __init__(self, options: Budget, steer: Steer | None, *, patience: int) -> None:
        """Work up to `patience` is spent on trying to close, even if the verdict is known."""
        self._tolerance, self._steer, self._patience = options.tolerance, steer, patience
        self._next_steer = patience // 64
        self._stall = Stall(options, patience) if options.risk else None
        # The rates that can still change the verdict, or None before that has been asked.
        self.decisive: list[int] | None = None if steer else []

    def reached(
        self, work: int, widest: Fraction, bounds: Callable[[], Sequence[Bound]], clock: Clock
    ) -> Stop | None:
        if widest == 0:
            return "closed"
        if self._tolerance is not None and widest <= self._tolerance:
            return "tolerance"
        if self._steer and work >= self._next_steer:
            self.decisive = sorted(set(self._steer(bounds())))
            self._next_steer = work + max(work // 16, self._patience // 64)
        decided = self.decisive is not None and not self.decisive
        if self._tolerance is None and decided and widest <= _ENOUGH and work >= self._patience:
            return "decided"
        # Draws would not get any narrower than this, and a search can still close.
        if self._stall is None or widest <= _ENOUGH:
            return None
        return self._stall.reached(work, bounds, clock, decided=decided)


class _Driver:
    def __init__(self, searches: list[RateSearch], goal: StopRule) -> None:
        self._surveys, self._goal = searches, goal
        self._in_flight: deque[tuple[int, Awaited[PassOutcome]]] = deque()
        self._issued = self._work = 0
        # Per rate, as arrays since there can be thousands.
        self._widths = np.full(len(searches), ONE, np.int64)
        self._worked = np.zeros(len(searches), np.int64)
        self._ready = np.ones(len(searches), np.bool_)

    def run(self, submit: Submit[Task, PassOutcome], clock: Clock, advance: Advance) -> Stop:
        while clock.left > 0:
            self._issue(submit)
            index, awaited = self._in_flight[0]
            outcome = awaited(max(min(clock.left, _POLL_SECONDS), 0.0))
            if outcome is not None:
                self._in_flight.popleft()
                self._record(index, outcome)
            widest = self._surveys[int(self._widths.argmax())]
            advance(clock.spent, describe(widest.lower / ONE, widest.upper / ONE))
            width = Fraction(widest.width, ONE)
            if stop := self._goal.reached(self._work, width, self._bounds, clock):
                return stop
        return "time-limit"

    def _bounds(self) -> list[Bound]:
        return [rate.bound for rate in self._surveys]

    def _record(self, index: int, outcome: PassOutcome) -> None:
        rate = self._surveys[index]
        rate.record(outcome)
        self._widths[index], self._ready[index] = rate.width, bool(rate.waiting)
        self._worked[index] += outcome.work
        self._work += outcome.work

    def _issue(self, submit: Submit[Task, PassOutcome]) -> None:
        """Tasks grow in number and size as the search goes on, so that many cores stay busy."""
        room = min(6 + self._work // (8 * _SMALLEST_TASK), _MOST_IN_FLIGHT)
        budget = min(max(self._work // 2048, _SMALLEST_TASK), _LARGEST_TASK)
        while len(self._in_flight) < room and self._ready.any():
            index = self._most_deserving()
            waiting = self._surveys[index].waiting
            task = replace(waiting.popleft(), budget=budget)
            self._in_flight.append((index, submit(task)))
            self._ready[index] = bool(waiting)
            self._issued += 1

    def _most_deserving(self) -> int:
        """Mostly the widest rate that can change the verdict, yet no rate is starved."""
        ready, turn = np.flatnonzero(self._ready), self._issued % 8
        if turn == 7:
            return int(ready[self._worked[ready].argmin()])
        decisive = np.intersect1d(ready, self._goal.decisive or [], assume_unique=True).astype(int)
        among = decisive if len(decisive) and turn != 3 else ready
        return int(among[self._widths[among].argmax()])


def describe(lower: float, upper: float) -> str:
    return f"widest rate: {lower:.6f} to {upper:.6f} (width {upper - lower:.1e})"
