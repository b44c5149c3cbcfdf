"""Stretches of a pass as small values that any thread or machine can work on."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from fairverify._engines.search.descent import descend
from fairverify._engines.search.forest import Forest
from fairverify._engines.search.ledger import FINISHED, LEDGER
from fairverify._engines.search.measure import Measure, measure_of
from fairverify._engines.search.workspace import new_workspace
from fairverify._ir.distributions import Network
from fairverify._limits import MAX_DEPTH


@dataclass(frozen=True)
class Task:
    """The fields are the orders in `LEDGER`."""

    distribution: int
    threshold: float
    previous: float
    exact: bool = False
    sample_rate: float = 0.0
    path: bytes = b""
    floor: int = 0
    budget: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Outcome:
    """The fields are the results in `LEDGER`, and the tasks that cover what is left."""

    yes: int
    no: int
    closed_yes: int
    work: int
    samples: int
    hits: int
    open_mass: int
    inherited: int
    top_priority: float
    residues: tuple[int, ...]
    rest: tuple[Task, ...]


_ORDERS = [field.name for field in fields(Task) if field.name in (LEDGER.names or ())]
_RESULTS = [field.name for field in fields(Outcome) if field.name in (LEDGER.names or ())]


class Runner:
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

    def run(self, task: Task) -> Outcome:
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
        return Outcome(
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
