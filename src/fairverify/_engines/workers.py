"""Runs an engine's tasks on this machine's cores, or on a Dask cluster.

Outcomes are taken in the order of their tasks, so no result depends on timing. A task holds no
state, so Dask can run it again when its worker is lost. The runner reaches Dask's workers as a
plugin, which those that join later get too.
"""

import logging
import math
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from fairverify._clock import Advance, Clock, progress
from fairverify._engines.query import Stop
from fairverify._errors import InputError
from fairverify._models.prediction.rows import cores
from fairverify._options import Budget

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
                workers = Cluster(new_runner, budget, advance)
            with closing(workers):
                workers.prepare()
                workers.clock = Clock(budget.time_limit)
                return drive(workers)
    except KeyboardInterrupt:
        return "interrupted"
    except _OutOfTimeError:
        return "time-limit"


_CONNECT_SECONDS, _FETCH_SECONDS, _INSTALL_ATTEMPTS = 10, 2, 4
# A run connects once for each of its stages. Losing a cluster between two must not end it.
_served: set[str | None] = set()


class Cluster(Workers[Task, Outcome]):
    """Gives tasks to the workers, and to this machine whatever they cannot do."""

    def __init__(
        self, new_runner: Callable[[], Runner[Task, Outcome]], budget: Budget, advance: Advance
    ) -> None:
        super().__init__(new_runner(), budget, advance)
        self._address, self._new_runner = budget.scheduler, new_runner
        self._plugin = f"fairverify-{uuid.uuid4().hex}"
        self._client: Any = None
        self._lost, self._last_heard = False, time.monotonic()

    def prepare(self) -> None:
        has_served = self._address in _served
        if not (fault := self._connect(_FETCH_SECONDS if has_served else _CONNECT_SECONDS)):
            _served.add(self._address)
        elif has_served:
            self._give_up("has no worker left that can serve")
        else:
            raise InputError(fault)

    def close(self) -> None:
        super().close()
        if self._client:
            with suppress(Exception), self._client:  # Lost workers have nothing to release.
                if self._client.status == "running":
                    self._client.unregister_worker_plugin(self._plugin)

    def _connect(self, seconds: float) -> str | None:
        """Hands the runner to the workers, or says why it cannot."""
        try:
            import distributed
        except ImportError:
            return "--scheduler needs Dask. Install it with `pip install 'fairverify[cluster]'`."

        class Plugin(_Resident, distributed.WorkerPlugin):
            pass

        connect: Any = distributed.Client
        cluster = f"The Dask cluster at {self._address!r}"
        try:
            self._client = connect(self._address, timeout=seconds, set_as_default=False)
            self._client.wait_for_workers(1, timeout=seconds)
        except (OSError, ValueError) as error:
            if self._client:
                return f"{cluster} has no workers. Start one with `dask worker`."
            return (
                f"No Dask scheduler answers at {self._address!r} ({error}). "
                "Check the address, or leave out --scheduler to search on this machine."
            )
        for _ in range(_INSTALL_ATTEMPTS):
            try:
                self._client.register_plugin(Plugin(self._new_runner), name=self._plugin)
                return None
            except OSError:
                # A worker was lost meanwhile. The scheduler soon stops listing it.
                time.sleep(_FETCH_SECONDS / _INSTALL_ATTEMPTS)
            except Exception as error:
                return (
                    f"{cluster} cannot run the search ({error}). Install this same version of "
                    "FairVerify on the scheduler and every worker."
                )
        self._give_up("keeps losing workers")
        return None

    def _start(self, task: Task) -> Any:
        if self._is_lost():
            return super()._start(task)
        return self._client.submit(_work, self._plugin, task, pure=False, retries=2)

    def _poll(self, seconds: float) -> Any:
        task, future = self.in_flight[0]
        if isinstance(future, Future):
            return super()._poll(seconds)
        try:
            # Fetching a finished outcome may take longer than a poll on a slow network.
            outcome = future.result(_FETCH_SECONDS if future.done() else max(seconds, 1e-3))
            self._last_heard = time.monotonic()
        except Exception as error:
            if isinstance(error, TimeoutError) and not self._is_lost():
                return None
            outcome = None
        if outcome is None:
            # The cluster gave up on it. If the fault is ours, it will show here as well.
            self.in_flight[0] = task, super()._start(task)
        return outcome

    def _is_lost(self) -> bool:
        if not self._lost and self._client.status != "running":
            self._give_up("no longer answers")
        if not self._lost and time.monotonic() - self._last_heard > _FETCH_SECONDS:
            try:
                if not self._client.nthreads():
                    self._give_up("has lost its last worker")
            except OSError:
                self._give_up("no longer answers")
            self._last_heard = time.monotonic()
        return self._lost

    def _give_up(self, reason: str) -> None:
        self._lost = True
        logging.getLogger("fairverify").warning(
            "The Dask cluster at %r %s. The rest runs on this machine.", self._address, reason
        )


class _Resident:
    """Holds a worker's runner, for as long as one run lasts."""

    def __init__(self, new_runner: Callable[[], Runner[Any, Any]]) -> None:
        self._new_runner, self._expected = new_runner, _version()

    async def setup(self, worker: Any) -> None:
        from asyncio import to_thread

        # Outcomes add up only if every machine runs the very same code.
        if _version() != self._expected:
            raise RuntimeError("it has another version of FairVerify")
        self.runner = self._new_runner()
        await to_thread(self.runner.compile)

    def teardown(self, worker: Any) -> None:
        if hasattr(self, "runner"):
            self.runner.abandoned[0] = True


def _version() -> str:
    # Imported here since it loads numba.
    from fairverify._jit import source_digest

    return source_digest(Path(__file__).parents[1])


def _work(plugin: str, task: Any) -> Any:
    from distributed import get_worker

    resident: Any = get_worker().plugins[plugin]
    return resident.runner.run(task)
