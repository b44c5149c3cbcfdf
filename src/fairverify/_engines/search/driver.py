"""Hands out tasks and takes in their outcomes, in an order that timing cannot change."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from gmpy2 import mpq

from fairverify._clock import Clock
from fairverify._engines.executors import Awaited, Submit, executor
from fairverify._engines.search.forest import NONE, flatten
from fairverify._engines.search.measure import as_networks
from fairverify._engines.search.passes import PassOutcome, PassRunner, RateSearch, Task
from fairverify._engines.search.workspace import ONE
from fairverify._engines.search_options import (
    BRIEF_SECONDS,
    CLOSES,
    ENOUGH,
    MOST_TIME,
    Probabilities,
    Steer,
    Stop,
    bits_of_inputs,
)
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import Model, Split, Sum
from fairverify._ir.variables import Categorical
from fairverify._models.prediction.rows import cores
from fairverify._options import Budget
from fairverify._progress import Advance, progress

# Grids add scores as int32.
_SCORE_BITS = 30
# In units of work, of which a core does somewhat under 10**8 a second.
_PATIENCE, _SMALLEST_TASK, _LARGEST_TASK = 6 * 10**7, 2 * 10**6, 2 * 10**7
_MOST_IN_FLIGHT = 256
_POLL_SECONDS = 0.1
# A thread needs about 250 bytes per inner node, so this keeps them all within about 4 GB.
_MOST_NODES_AT_ONCE = 2**24
# Bounds this close await only the exact pass, and those this close are past what draws would give.
_ONLY_ROUNDING, _BEYOND_DRAWS = mpq(1, 10**9), mpq(1, 200)
_LONGER_IF_NEAR = 4


def bound_rates(
    model: Model,
    distributions: Sequence[Product | Network],
    options: Budget,
    steer: Steer | None = None,
) -> Probabilities[Bound]:
    """Bounds the probability of the favourable class under each distribution."""
    if not isinstance(scoring := model.scoring, Sum) or not scoring.slack:
        return _search(model, distributions, options, steer, NONE)
    # Near-ties may go either way, so the rate lies between those at two cut-offs.
    half, found = replace(options, time_limit=options.time_limit / 2), []
    for shift in (-2 * scoring.slack, 2 * scoring.slack):
        cutoff = math.nextafter(scoring.cutoff + shift, shift * math.inf)
        shifted = replace(model, scoring=replace(scoring, cutoff=cutoff, slack=0))
        found.append(_search(shifted, distributions, half, steer, NONE))
        if found[-1].stop == "interrupted":
            return Probabilities((ANY_RATE,) * len(distributions), "interrupted")
    pairs = zip(*(each.bounds for each in found), strict=True)
    bounds = tuple(Bound(min(a.lower, b.lower), max(a.upper, b.upper)) for a, b in pairs)
    stop: Stop | None = next((each.stop for each in found if each.stop != "closed"), "stalled")
    return Probabilities(bounds, "closed" if all(bound.is_exact for bound in bounds) else stop)


def bound_disagreement(
    model: Model, variants: Sequence[Box], distribution: Product, options: Budget
) -> Probabilities[Bound]:
    """Each variant fixes the same variables to one cell each; `distribution` draws the others."""
    if isinstance(model.scoring, Sum) and model.scoring.slack:
        return Probabilities((ANY_RATE,), "skipped")
    sensitive = set(variants[0]) if variants else set()
    tests = [split for split in model.splits if split.variable in sensitive]
    by_answers = {
        tuple(bool(variant[test.variable] & test.left) for test in tests): variant
        for variant in variants
    }
    distinct = list(by_answers.values())
    if len(distinct) < 2:
        return Probabilities((Bound.exactly(ratio(0, 1)),), "closed")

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
) -> Probabilities[Bound]:
    if not distributions:
        return Probabilities((), "closed")
    networks = as_networks(model, distributions)
    searches = [RateSearch(index, network) for index, network in enumerate(networks)]
    near = len(networks) * (bits_of_inputs(model, networks) <= CLOSES)
    driver = _Driver(searches, StopRule(options, steer, patience=_PATIENCE, near=near))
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
    return Probabilities(tuple(rate.bound for rate in searches), stop)


class StopRule:
    """Judges by counted work alone, so the same input always stops at the same place."""

    def __init__(self, options: Budget, steer: Steer | None, *, patience: int, near: int) -> None:
        """`patience` is about a second's work. `near` is how many rates are expected to close."""
        self._options, self._steer, self._patience = options, steer, patience
        self._to_close = patience * max(_LONGER_IF_NEAR * (near > 0), near // 2, 1)
        self._next_steer = patience // 64
        # The rates that can still change the verdict, or None before that has been asked.
        self.decisive: list[int] | None = None if steer else []

    def reached(
        self, work: int, widest: mpq, bounds: Callable[[], Sequence[Bound]], clock: Clock
    ) -> Stop | None:
        tolerance, may_draw = self._options.tolerance, bool(self._options.risk)
        if widest == 0:
            return "closed"
        if tolerance is not None and widest <= tolerance:
            return "tolerance"
        if self._steer and work >= self._next_steer:
            self.decisive = sorted(set(self._steer(bounds())))
            self._next_steer = work + max(work // 16, self._patience // 64)
        decided = self.decisive == []
        needs_draws = may_draw and not (decided and (tolerance is not None or widest <= ENOUGH))
        # Where only proofs decide, a few draws still give people an interval to read.
        is_late = clock.spent > MOST_TIME * clock.limit
        if is_late and (needs_draws or (not may_draw and clock.left < BRIEF_SECONDS)):
            return "time-limit"
        closing = _LONGER_IF_NEAR * self._patience * (widest <= _ONLY_ROUNDING)
        if tolerance is not None or work < max(self._to_close, closing):
            return None
        if decided and widest <= ENOUGH:
            return "decided"
        return "stalled" if may_draw and (decided or widest > _BEYOND_DRAWS) else None


class _Driver:
    def __init__(self, searches: list[RateSearch], goal: StopRule) -> None:
        self._searches, self._goal = searches, goal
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
            widest = self._searches[int(self._widths.argmax())]
            advance(clock.spent, describe(widest.lower / ONE, widest.upper / ONE))
            width = mpq(widest.width, ONE)
            if stop := self._goal.reached(self._work, width, self._bounds, clock):
                return stop
        return "time-limit"

    def _bounds(self) -> list[Bound]:
        return [rate.bound for rate in self._searches]

    def _record(self, index: int, outcome: PassOutcome) -> None:
        rate = self._searches[index]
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
            waiting = self._searches[index].waiting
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
