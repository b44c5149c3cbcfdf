"""The passes that narrow each distribution's rate, in stretches that any machine can work on.

Tasks are handed out and their outcomes taken in, in an order that timing cannot change.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._clock import Clock
from fairverify._engines.query import (
    BRIEF_SECONDS,
    CLOSES,
    ENOUGH,
    FOR_PROOFS,
    Disagrees,
    Favoured,
    Probabilities,
    Query,
    Stop,
)
from fairverify._engines.search.descent import FINISHED, LEDGER, ONE, descend, new_workspace
from fairverify._engines.search.forest import (
    NONE,
    Measure,
    as_networks,
    flatten,
    from_residues,
    measure_of,
    scaling_error,
)
from fairverify._engines.workers import MOST_IN_FLIGHT, Runner, Workers, run_tasks
from fairverify._ir.bound import ZERO, Bound, ratio, rational
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import Model, Split, Sum
from fairverify._ir.variables import Categorical
from fairverify._jit import Array, Record
from fairverify._limits import MAX_DEPTH
from fairverify._models.prediction.rows import cores, node_count

# Grids add scores as int32.
_SCORE_BITS = 30
# Each pass should take about this many times the work of the one before.
_GROWTH = 4.0


class Task(NamedTuple):
    """The orders for a stretch, which `LEDGER` explains. An exact pass has a threshold of 0."""

    distribution: int
    threshold: float
    previous: float = math.inf
    path: bytes = b""
    floor: int = 0
    budget: int = 0


class PassOutcome(NamedTuple):
    ledger: Record
    residues: Array
    # The tasks that cover what is left of the stretch.
    rest: list[Task]


class PassRunner(Runner[Task, PassOutcome]):
    def __init__(self, model: Model, varied: int, networks: Sequence[Network]) -> None:
        super().__init__()
        self._forest = forest = flatten(model, bits=_SCORE_BITS, varied=varied)
        self._networks, self._threads = networks, threading.local()
        self._measures: dict[int, Measure] = {}
        # Thirty-two roundings for every slot, tree and level of a tree.
        steps = int(forest.first_slot[-1]) + len(forest.roots) + min(len(forest.nodes), MAX_DEPTH)
        self._slack = (steps + 1024) * 2.0**-48

    def compile(self) -> None:
        stopped = new_workspace(self._forest)._replace(stop=np.ones(1, np.bool_))
        descend(self._forest, measure_of(self._networks[0], exact=False), stopped)

    def run(self, task: Task) -> PassOutcome | None:
        if not hasattr(self._threads, "space"):
            self._threads.space = new_workspace(self._forest)._replace(stop=self.abandoned)
        measure = self._measures.get(task.distribution)
        if measure is None or (not task.threshold and len(measure.moduli) == 1):
            measure = measure_of(self._networks[task.distribution], exact=not task.threshold)
            self._measures[task.distribution] = measure
        ledgers, residues = np.zeros(1, LEDGER), np.zeros(len(measure.moduli))
        ledgers[["threshold", "previous", "slack"]] = task.threshold, task.previous, self._slack
        ledgers[["depth", "floor", "budget"]] = len(task.path), task.floor, task.budget
        space = self._threads.space._replace(ledgers=ledgers, residues=residues)
        space.path[: len(task.path)] = np.frombuffer(task.path, np.uint8)
        descend(self._forest, measure, space)
        if self.abandoned[0]:
            return None
        depth = int(ledgers[0]["depth"])
        rest = [] if depth == FINISHED else _share_out(task, space.path[:depth].tobytes())
        return PassOutcome(ledgers[0], residues[1:].astype(np.int64), rest)


def _share_out(task: Task, path: bytes) -> list[Task]:
    """Gives what is left of a task, with its largest untouched box as a task of its own."""
    fork = path.find(0, task.floor)
    if fork < 0:
        return [task._replace(path=path, floor=len(path))]
    return [task._replace(path=start, floor=fork + 1) for start in (path, path[:fork] + b"\1")]


class RateSearch:
    """Passes in floats go deeper until no box is open. One more then finds the exact value."""

    def __init__(self, index: int, network: Network) -> None:
        self._network, self._error = network, int(scaling_error(network) * ONE)
        # In units of 1 / ONE. A pass under way can have taken back more than it has credited yet.
        self._yes = self._no = 0
        self._lower, self._upper = 0, ONE
        self._value: mpq | None = None
        # Of the pass under way: the outcomes so far, and how many tasks have none yet.
        self._outcomes: list[PassOutcome] = []
        self._unfinished, self._passes = 1, self._first_tasks(index)
        self.waiting = deque([next(self._passes)])

    @property
    def width(self) -> int:
        """In units of 1 / ONE."""
        return 0 if self._value is not None else self._upper - self._lower

    @property
    def bound(self) -> Bound:
        if self._value is not None:
            return Bound.exactly(rational(self._value))
        return Bound(ratio(self._lower, ONE), ratio(self._upper, ONE))

    def record(self, outcome: PassOutcome) -> None:
        if not len(outcome.residues):
            self._yes += int(outcome.ledger["yes"])
            self._no += int(outcome.ledger["no"])
            self._lower = max(self._lower, self._yes - self._error)
            self._upper = min(self._upper, ONE - self._no + self._error)
        self._outcomes.append(outcome)
        self.waiting.extend(outcome.rest)
        self._unfinished += len(outcome.rest) - 1
        if not self._unfinished and (first := next(self._passes, None)):
            self._outcomes, self._unfinished = [], 1
            self.waiting.append(first)
        value = self._upper if self._value is None else self._value * ONE
        if not self._lower <= value <= self._upper:
            raise AssertionError("The search's bounds contradict each other.")

    def _first_tasks(self, index: int) -> Iterator[Task]:
        """Gives the task that starts each pass, once the pass before it has finished."""
        task, step = Task(index, threshold=0.25), 8.0
        earlier_work = left_open = 0
        while task.threshold:
            yield task
            done = np.array([outcome.ledger for outcome in self._outcomes])
            if done["inherited"].sum() != left_open:
                raise AssertionError("A pass did not meet the boxes that the last one left open.")
            if earlier_work:
                growth = max(done["work"].sum() / earlier_work, 1.5)
                step = min(max(step ** math.log(_GROWTH, growth), 1.5), 64.0)
            earlier_work, left_open = done["work"].sum(), done["open_mass"].sum()
            threshold = min(task.threshold, float(done["top_priority"].max())) / step
            task = Task(index, threshold, previous=task.threshold)
        yield Task(index, threshold=0.0)
        residues = np.sum([outcome.residues for outcome in self._outcomes], axis=0)
        self._value = from_residues(residues.tolist(), self._network)


# In units of work, of which a core does somewhat under 10**8 a second.
_PATIENCE, _SMALLEST_TASK, _LARGEST_TASK = 6 * 10**7, 2 * 10**6, 2 * 10**7
# A thread needs about 125 bytes per node, so this keeps them all within about 4 GB.
_MOST_NODES_AT_ONCE = 2**25
# Bounds this close await only the exact pass, and those this close are past what draws would give.
_ONLY_ROUNDING, _BEYOND_DRAWS = mpq(1, 10**9), mpq(1, 200)
_LONGER_IF_NEAR = 4


def bound_rates(query: Query) -> Probabilities[Bound]:
    """Bounds the probability of the favourable class under each distribution."""
    model = query.event.model
    if not isinstance(scoring := model.scoring, Sum) or not scoring.slack:
        return _search(query)
    # Near-ties may go either way, so the rate lies between those at two cut-offs.
    half, found = query.within(query.budget.time_limit / 2), []
    for shift in (-2 * scoring.slack, 2 * scoring.slack):
        cutoff = math.nextafter(scoring.cutoff + shift, shift * math.inf)
        shifted = replace(model, scoring=replace(scoring, cutoff=cutoff, slack=0))
        found.append(_search(replace(half, event=Favoured(shifted))))
        if found[-1].stop == "interrupted":
            return query.unanswered("interrupted")
    pairs = zip(*(each.bounds for each in found), strict=True)
    bounds = [Bound(min(a.lower, b.lower), max(a.upper, b.upper)) for a, b in pairs]
    stop: Stop | None = next((each.stop for each in found if each.stop != "closed"), "stalled")
    return Probabilities(bounds, "closed" if all(bound.is_exact for bound in bounds) else stop)


def bound_disagreement(query: Query) -> Probabilities[Bound]:
    """Bounds the probability that the variants' classes differ. One product draws the rest."""
    event, model, (product,) = query.event, query.event.model, query.tables
    assert isinstance(event, Disagrees)
    assert isinstance(product, Product)
    if model.scoring.slack:
        return query.unanswered("skipped")
    sensitive = {variable for variant in event.variants for variable in variant}
    tests = [split for split in model.splits if split.variable in sensitive]
    # Variants that every test treats alike are one.
    answers = [tuple(bool(box[t.variable] & t.left) for t in tests) for box in event.variants]
    answers = list(dict.fromkeys(answers))
    if len(answers) < 2:
        return Probabilities([ZERO], "closed")

    # One new variable picks the variant, and answers every test on the sensitive ones. Its cells
    # include the two that every categorical variable has beyond its categories.
    varied, picker = len(model.variables), Categorical("variant", tuple(range(len(answers) - 2)))
    redirected = {
        test: Split(varied, sum(goes_left << cell for cell, goes_left in enumerate(sides)))
        for test, *sides in zip(tests, *answers, strict=True)
    }
    splits = tuple(redirected.get(split, split) for split in model.splits)
    joined = replace(model, variables=(*model.variables, picker), splits=splits)
    uniform = Product((*product.counts, (1,) * len(answers)))
    budget = replace(query.budget, precision=None)
    return _search(Query(Favoured(joined), [uniform], budget), varied)


def _search(query: Query, varied: int = NONE) -> Probabilities[Bound]:
    model, networks = query.event.model, as_networks(query)
    searches = [RateSearch(index, network) for index, network in enumerate(networks)]
    affordable = max(2, _MOST_NODES_AT_ONCE // node_count(model))
    budget = replace(query.budget, jobs=min(query.budget.jobs or cores(), affordable))
    drive = partial(_drive, searches, StopRule(query, _PATIENCE))
    stop = run_tasks("Searching", drive, partial(PassRunner, model, varied, networks), budget)
    return Probabilities([search.bound for search in searches], stop)


class StopRule:
    """Judges by counted work alone, so the same input always stops at the same place."""

    def __init__(self, query: Query, patience: int) -> None:
        """`patience` is about a second's work."""
        self._query, self._patience, count = query, patience, len(query.tables)
        is_near = query.bits <= CLOSES
        self._to_close = patience * (max(_LONGER_IF_NEAR, count // 2) if is_near else 1)
        self._next_steer = patience // 64
        # The rates that can still change the verdict.
        self.decisive = list(range(count))

    def reached(
        self, work: int, widest: mpq, bounds: Callable[[], Sequence[Bound]], clock: Clock
    ) -> Stop | None:
        tolerance, may_draw = self._query.budget.tolerance, bool(self._query.budget.risk)
        if widest == 0:
            return "closed"
        if tolerance is not None and widest <= tolerance:
            return "tolerance"
        if work >= self._next_steer:
            self.decisive = sorted(self._query.decisive(bounds()))
            self._next_steer = work + max(work // 16, self._patience // 64)
        decided = not self.decisive
        needs_draws = may_draw and not (decided and (tolerance is not None or widest <= ENOUGH))
        # Where only proofs decide, a few draws still give people an interval to read.
        is_late = clock.spent > FOR_PROOFS * clock.limit
        if is_late and (needs_draws or (not may_draw and clock.left < BRIEF_SECONDS)):
            return "time-limit"
        closing = _LONGER_IF_NEAR * self._patience * (widest <= _ONLY_ROUNDING)
        if tolerance is not None or work < max(self._to_close, closing):
            return None
        if decided and widest <= ENOUGH:
            return "decided"
        return "stalled" if may_draw and (decided or widest > _BEYOND_DRAWS) else None


def _drive(searches: list[RateSearch], goal: StopRule, workers: Workers[Task, PassOutcome]) -> Stop:
    # Per rate, as arrays since there can be thousands.
    widths, worked = np.full(len(searches), ONE, np.int64), np.zeros(len(searches), np.int64)
    is_ready, issued = np.ones(len(searches), np.bool_), 0

    def most_deserving(turn: int) -> int:
        """Mostly the widest rate that can change the verdict, yet no rate is starved."""
        ready = np.flatnonzero(is_ready)
        if turn == 7:
            return int(ready[worked[ready].argmin()])
        decisive = np.intersect1d(ready, goal.decisive, assume_unique=True).astype(int)
        among = decisive if len(decisive) and turn != 3 else ready
        return int(among[widths[among].argmax()])

    while True:
        # Tasks grow in number and size as the search goes on, so that many cores stay busy.
        room = min(6 + worked.sum() // (8 * _SMALLEST_TASK), MOST_IN_FLIGHT)
        size = min(max(int(worked.sum()) // 2048, _SMALLEST_TASK), _LARGEST_TASK)
        while len(workers.in_flight) < room and is_ready.any():
            index = most_deserving(issued % 8)
            workers.submit(searches[index].waiting.popleft()._replace(budget=size))
            is_ready[index] = bool(searches[index].waiting)
            issued += 1
        task, outcome = workers.take()
        index, search = task.distribution, searches[task.distribution]
        search.record(outcome)
        widths[index], is_ready[index] = search.width, bool(search.waiting)
        worked[index] += outcome.ledger["work"]
        widest, work = mpq(int(widths.max()), ONE), int(worked.sum())
        workers.status = f"widest rate: within {float(widest):.1e}"
        if stop := goal.reached(work, widest, lambda: [s.bound for s in searches], workers.clock):
            return stop
