"""The passes that narrow one distribution's rate, in stretches that any machine can work on."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._engines.search.descent import descend
from fairverify._engines.search.forest import flatten
from fairverify._engines.search.measure import Measure, from_residues, measure_of, scaling_error
from fairverify._engines.search.workspace import FINISHED, LEDGER, ONE, new_workspace
from fairverify._engines.workers import Runner
from fairverify._ir.bound import Bound, ratio, rational
from fairverify._ir.distributions import Network
from fairverify._ir.model import Model
from fairverify._jit import Array, Record
from fairverify._limits import MAX_DEPTH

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
        stopped = new_workspace(self._forest, np.ones(1, np.bool_))
        descend(self._forest, measure_of(self._networks[0], exact=False), stopped)

    def run(self, task: Task) -> PassOutcome | None:
        if not hasattr(self._threads, "space"):
            self._threads.space = new_workspace(self._forest, self.abandoned)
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
