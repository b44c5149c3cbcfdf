"""Hands out tasks and takes in their outcomes, in an order that timing cannot change."""

import math
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from fairverify._engines.search.descent import ONE
from fairverify._engines.search.executors import Awaited, Submit, executor
from fairverify._engines.search.forest import NONE, flatten
from fairverify._engines.search.measure import as_network
from fairverify._engines.search.stopping import Clock, Goal, describe
from fairverify._engines.search.survey import Survey
from fairverify._engines.search_options import Searched, SearchOptions, Steer, Stop
from fairverify._ir.bound import Bound
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import Model
from fairverify._progress import Advance, progress

# Grids add scores as int32.
_SCORE_BITS = 30
# In units of work, of which a core does about 10**8 a second.
_PATIENCE, _SMALLEST_TASK, _LARGEST_TASK = 2 * 10**8, 2 * 10**6, 2 * 10**7
_MOST_IN_FLIGHT = 256
_POLL_SECONDS = 0.1


def bound_rates(
    model: Model,
    distributions: Sequence[Product | Network],
    options: SearchOptions,
    steer: Steer | None = None,
) -> Searched:
    """Bound the probability of the favourable class under each distribution."""
    return search(model, distributions, options, steer, NONE)


def search(
    model: Model,
    distributions: Sequence[Product | Network],
    options: SearchOptions,
    steer: Steer | None,
    varied: int,
) -> Searched:
    if not distributions:
        return Searched((), (), "closed")
    networks = [as_network(distribution) for distribution in distributions]
    cells = sum(variable.size for variable in model.variables)
    sample_cost = 4 * len(model.trees) * (1 if varied == NONE else model.variables[varied].size)
    surveys = [Survey(at, each, sample_cost + cells // 4) for at, each in enumerate(networks)]
    driver = _Driver(surveys, Goal(options, steer, patience=_PATIENCE), options.seed)
    limit = options.time_limit
    try:
        with progress("Searching", limit if math.isfinite(limit) else None) as advance:
            advance(0, "preparing; the first run also compiles")
            forest = flatten(model, bits=_SCORE_BITS, varied=varied)
            with executor(forest, networks, options) as submit:
                stop = driver.run(submit, Clock(limit), advance)
    except KeyboardInterrupt:
        stop = "interrupted"
    bounds = tuple(survey.bound for survey in surveys)
    return Searched(bounds, tuple(survey.estimate() for survey in surveys), stop)


class _Driver:
    def __init__(self, surveys: list[Survey], goal: Goal, seed: int) -> None:
        self._surveys, self._goal, self._seed = surveys, goal, seed
        self._in_flight: deque[tuple[Survey, Awaited]] = deque()
        self._issued = self._work = 0

    def run(self, submit: Submit, clock: Clock, advance: Advance) -> Stop:
        shown = 0.0
        while clock.left > 0:
            self._issue(submit)
            survey, awaited = self._in_flight[0]
            outcome = awaited(max(min(clock.left, _POLL_SECONDS), 0.0))
            if outcome is not None:
                self._in_flight.popleft()
                survey.record(outcome)
                self._work += outcome.work
            widest = max(self._surveys, key=lambda each: each.width)
            width = Fraction(widest.width, ONE)
            if clock.spent > shown + _POLL_SECONDS:
                shown, bound = clock.spent, widest.bound
                ends = f"{float(bound.lower):.6f} to {float(bound.upper):.6f}"
                advance(shown, f"{describe(width)} (the widest: {ends})")
            if stop := self._goal.reached(self._work, width, self._bounds):
                return stop
        return "time-limit"

    def _bounds(self) -> list[Bound]:
        return [survey.bound for survey in self._surveys]

    def _issue(self, submit: Submit) -> None:
        """Tasks grow in number and size as the search goes on, so that many cores stay busy."""
        room = min(4 + self._work // (8 * _SMALLEST_TASK), _MOST_IN_FLIGHT)
        budget = min(max(self._work // 2048, _SMALLEST_TASK), _LARGEST_TASK)
        while len(self._in_flight) < room and (survey := self._most_deserving()):
            seed = zlib.crc32(f"{self._seed} {self._issued}".encode())
            task = replace(survey.waiting.popleft(), budget=budget, seed=seed)
            self._in_flight.append((survey, submit(task)))
            self._issued += 1

    def _most_deserving(self) -> Survey | None:
        """The widest rate that can change the verdict; but now and then the least worked on."""
        ready = [(at, survey) for at, survey in enumerate(self._surveys) if survey.waiting]
        if not ready:
            return None
        if self._issued % 8 == 7:
            return min((survey for _, survey in ready), key=lambda survey: survey.work)
        decisive = self._goal.decisive or ()
        if self._issued % 8 == 3:
            decisive = ()
        return max(ready, key=lambda pair: (pair[0] in decisive, pair[1].width))[1]
