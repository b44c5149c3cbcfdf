"""The passes that narrow one distribution's rate, in stretches that any machine can work on."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from gmpy2 import mpq

from fairverify._engines.search.descent import descend
from fairverify._engines.search.forest import Forest
from fairverify._engines.search.measure import Measure, from_residues, measure_of, scaling_error
from fairverify._engines.search.workspace import FINISHED, LEDGER, ONE, new_workspace
from fairverify._ir.bound import Bound, ratio, rational
from fairverify._ir.distributions import Network
from fairverify._limits import MAX_DEPTH

# Each pass should take about this many times the work of the one before.
_GROWTH = 4.0


@dataclass(frozen=True)
class Task:
    """The fields are the orders in `LEDGER`."""

    distribution: int
    threshold: float
    previous: float
    exact: bool = False
    path: bytes = b""
    floor: int = 0
    budget: int = 0


@dataclass(frozen=True)
class PassOutcome:
    """The fields are the results in `LEDGER`, and the tasks that cover what is left."""

    yes: int
    no: int
    work: int
    open_mass: int
    inherited: int
    top_priority: float
    residues: tuple[int, ...]
    rest: tuple[Task, ...]


_ORDERS = [field.name for field in fields(Task) if field.name in (LEDGER.names or ())]
_RESULTS = [field.name for field in fields(PassOutcome) if field.name in (LEDGER.names or ())]


class PassRunner:
    """Works on tasks, from any number of threads at once."""

    def __init__(self, forest: Forest, networks: Sequence[Network]) -> None:
        self._forest, self._networks = forest, networks
        self._measures: dict[int, Measure] = {}
        self._threads = threading.local()
        self._stop = np.zeros(1, np.bool_)
        # Thirty-two roundings for every slot, tree and level of a tree.
        steps = int(forest.first_slot[-1]) + len(forest.roots) + min(len(forest.nodes), MAX_DEPTH)
        self._slack = (steps + 1024) * 2.0**-48

    def compile(self) -> None:
        """Load the kernels, or build them if they are not cached."""
        stopped = new_workspace(self._forest, np.ones(1, np.bool_))
        descend(self._forest, measure_of(self._networks[0], exact=False), stopped)

    def abandon(self) -> None:
        """Make running tasks return at once."""
        self._stop[0] = True

    def run(self, task: Task) -> PassOutcome:
        if not hasattr(self._threads, "space"):
            self._threads.space = new_workspace(self._forest, self._stop)
        measure, ledgers = self._measure(task), np.zeros(1, LEDGER)
        space = self._threads.space._replace(
            ledgers=ledgers, residues=np.zeros(len(measure.moduli))
        )
        space.path[: len(task.path)] = np.frombuffer(task.path, np.uint8)
        ledger = ledgers[0]
        ledger["depth"], ledger["slack"] = len(task.path), self._slack
        for name in _ORDERS:
            ledger[name] = getattr(task, name)
        descend(self._forest, measure, space)
        if self._stop[0]:
            raise InterruptedError("The search was abandoned.")
        depth = int(ledger["depth"])
        return PassOutcome(
            **{name: ledger[name].item() for name in _RESULTS},
            residues=tuple(int(residue) for residue in space.residues[1:]),
            rest=() if depth == FINISHED else _share_out(task, space.path[:depth].tobytes()),
        )

    def _measure(self, task: Task) -> Measure:
        measure = self._measures.get(task.distribution)
        if measure is None or task.exact != (len(measure.moduli) > 1):
            measure = measure_of(self._networks[task.distribution], exact=task.exact)
            self._measures[task.distribution] = measure
        return measure


def _share_out(task: Task, path: bytes) -> tuple[Task, ...]:
    """What is left of a task, with its largest untouched box as a task of its own."""
    fork = path.find(0, task.floor)
    if fork < 0:
        return (replace(task, path=path, floor=len(path)),)
    return (
        replace(task, path=path, floor=fork + 1),
        replace(task, path=path[:fork] + b"\1", floor=fork + 1),
    )


class _Pass:
    """The totals of one pass."""

    def __init__(self, first: Task) -> None:
        self.first = first
        self.work = self.open_mass = self.inherited = 0
        self.top_priority = 0.0
        self.residues: list[int] = []

    def add(self, outcome: PassOutcome) -> None:
        self.work += outcome.work
        self.open_mass += outcome.open_mass
        self.inherited += outcome.inherited
        self.top_priority = max(self.top_priority, outcome.top_priority)
        before = self.residues or [0] * len(outcome.residues)
        self.residues = [a + b for a, b in zip(before, outcome.residues, strict=True)]


class RateSearch:
    """Passes in floats go deeper until no box is open. One more then finds the exact value."""

    def __init__(self, index: int, network: Network) -> None:
        self._network = network
        self._error = int(scaling_error(network) * ONE)
        self._yes = self._no = self._left_open = self._unfinished = 0
        # In units of 1 / ONE. A pass under way can have taken back more than it has credited yet.
        self.lower, self.upper = 0, ONE
        self._step, self._earlier_work = 8.0, 0
        self.value: mpq | None = None
        self.waiting: deque[Task] = deque()
        self._begin(Task(index, threshold=0.25, previous=math.inf))

    @property
    def width(self) -> int:
        """In units of 1 / ONE."""
        return 0 if self.value is not None else self.upper - self.lower

    @property
    def bound(self) -> Bound:
        if self.value is not None:
            return Bound.exactly(rational(self.value))
        return Bound(ratio(self.lower, ONE), ratio(self.upper, ONE))

    def record(self, outcome: PassOutcome) -> None:
        self._pass.add(outcome)
        if not self._pass.first.exact:
            self._yes += outcome.yes
            self._no += outcome.no
            self.lower = max(self.lower, self._yes - self._error)
            self.upper = min(self.upper, ONE - self._no + self._error)
            self._check(self.lower)
        self.waiting.extend(outcome.rest)
        self._unfinished += len(outcome.rest) - 1
        if not self._unfinished:
            self._finish(self._pass)

    def _begin(self, first: Task) -> None:
        self._pass, self._unfinished = _Pass(first), 1
        self.waiting.append(first)

    def _finish(self, done: _Pass) -> None:
        index = done.first.distribution
        if done.first.exact:
            self.value = from_residues(done.residues, self._network)
            self._check(self.value * ONE)
            return
        if done.inherited != self._left_open:
            raise AssertionError("A pass did not meet the boxes that the last one left open.")
        self._left_open = done.open_mass
        if not done.top_priority:
            self._begin(Task(index, threshold=0.0, previous=math.inf, exact=True))
            return
        self._begin(Task(index, self._next_threshold(done), previous=done.first.threshold))

    def _next_threshold(self, done: _Pass) -> float:
        if self._earlier_work:
            growth = max(done.work / self._earlier_work, 1.5)
            self._step = min(max(self._step ** math.log(_GROWTH, growth), 1.5), 64.0)
        self._earlier_work = done.work
        return min(done.first.threshold, done.top_priority) / self._step

    def _check(self, value: mpq | int) -> None:
        if not self.lower <= value <= self.upper:
            raise AssertionError("The search's bounds contradict each other.")
