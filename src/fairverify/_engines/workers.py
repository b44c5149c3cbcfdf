"""Runs an engine's tasks on this machine's cores, or on a Dask cluster.

Outcomes are taken in the order of their tasks, so no result depends on timing.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, Generic, TypeVar

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.query import Stop
from fairverify._models.prediction.rows import cores
from fairverify._options import Budget
from fairverify._progress import Advance, progress

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
MOST_IN_FLIGHT, _POLL_SECONDS = 256, 0.1


class Runner(ABC, Generic[Task, Outcome]):
    """Works on tasks, from any number of threads at once. Each machine makes its own."""

    def __init__(self) -> None:
        # Once its one entry is set, running tasks return at once. Kernels can read an array.
        self.abandoned = np.zeros(1, np.bool_)

    @abstractmethod
    def compile(self) -> None:
        """Loads the kernels, or builds them if they are not cached."""

    @abstractmethod
    def run(self, task: Task) -> Outcome | None:
        """Gives None once abandoned."""


class _OutOfTimeError(Exception):
    pass


class Workers(Generic[Task, Outcome]):
    def __init__(self, runner: Runner[Task, Outcome], budget: Budget, advance: Advance) -> None:
        self._runner, self._advance = runner, advance
        self._pool = ThreadPoolExecutor(budget.jobs or cores(), "fairverify-search")
        self.clock = Clock(budget.time_limit)
        # Each task with its future.
        self.in_flight: deque[tuple[Task, Any]] = deque()
        # What the progress bar says.
        self.status = ""

    def submit(self, task: Task) -> None:
        self.in_flight.append((task, self._start(task)))

    def take(self) -> tuple[Task, Outcome]:
        """Waits for the oldest task. If time runs out first, `run_tasks` ends."""
        while self.clock.left:
            self._advance(self.clock.spent, self.status)
            if (outcome := self._poll(min(self.clock.left, _POLL_SECONDS))) is not None:
                return self.in_flight.popleft()[0], outcome
        raise _OutOfTimeError

    def map(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        for task in tasks:
            self.submit(task)
            if len(self.in_flight) == MOST_IN_FLIGHT:
                yield self.take()
        while self.in_flight:
            yield self.take()

    def prepare(self) -> None:
        self._runner.compile()

    def close(self) -> None:
        self._runner.abandoned[0] = True
        self._pool.shutdown(cancel_futures=True)

    def _start(self, task: Task) -> Any:
        return self._pool.submit(self._runner.run, task)

    def _poll(self, seconds: float) -> Any:
        _, future = self.in_flight[0]
        return future.result() if wait([future], seconds).done else None


def run_tasks(
    title: str,
    drive: Callable[[Workers[Task, Outcome]], Stop],
    new_runner: Callable[[], Runner[Task, Outcome]],
    budget: Budget,
) -> Stop:
    """Lets `drive` use the workers until it returns, time runs out or Ctrl-C is pressed.

    Compiling is not timed, and no task outlives the call. A cluster must pickle `new_runner`.
    """
    try:
        with progress(
            title, budget.time_limit if budget.time_limit < math.inf else None
        ) as advance:
            advance(0, "preparing; the first run also compiles")
            if budget.scheduler is None:
                workers = Workers(new_runner(), budget, advance)
            else:
                from fairverify._engines.cluster import Cluster

                workers = Cluster(new_runner, budget, advance)
            with closing(workers):
                workers.prepare()
                workers.clock = Clock(budget.time_limit)
                return drive(workers)
    except KeyboardInterrupt:
        return "interrupted"
    except _OutOfTimeError:
        return "time-limit"
