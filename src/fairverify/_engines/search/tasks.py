"""Stretches of a pass as small values that any thread or machine can work on."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairverify._engines.search.descent import FINISHED, LEDGER, descend
from fairverify._engines.search.forest import Forest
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
    open_mass: float
    largest_open: float
    residues: tuple[int, ...]
    rest: tuple[Task, ...]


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
        self._descend(Task(0, threshold=0.0, previous=0.0), np.ones(1, np.bool_))

    def abandon(self) -> None:
        """Make running tasks return at once."""
        self._stop[0] = True

    def run(self, task: Task) -> Outcome:
        outcome = self._descend(task, self._stop)
        if self._stop[0]:
            raise InterruptedError("The search was abandoned.")
        return outcome

    def _descend(self, task: Task, stop: np.ndarray) -> Outcome:
        if not hasattr(self._threads, "space"):
            self._threads.space = new_workspace(self._forest)
        space, measure = self._threads.space, self._measure(task)
        space.path[: len(task.path)] = np.frombuffer(task.path, np.uint8)
        ledgers, residues = np.zeros(1, LEDGER), np.zeros(len(measure.moduli))
        ledger = ledgers[0]
        ledger["depth"], ledger["slack"] = len(task.path), self._slack
        for name in ("floor", "budget", "seed", "threshold", "previous", "sample_rate"):
            ledger[name] = getattr(task, name)
        descend(self._forest, measure, space, ledgers, residues, stop)
        depth = int(ledger["depth"])
        results = (
            "yes",
            "no",
            "closed_yes",
            "work",
            "samples",
            "hits",
            "open_mass",
            "largest_open",
        )
        return Outcome(
            **{name: ledger[name].item() for name in results},
            residues=tuple(int(residue) for residue in residues[1:]),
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
