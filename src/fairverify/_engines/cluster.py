"""Gives tasks to a Dask cluster, and to this machine whatever the cluster cannot do.

A task holds no state, so Dask can run it again when its worker is lost. Each outcome is counted
once, by the client. The runner reaches workers as a plugin, which those that join later get too.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from fairverify._engines.workers import Outcome, Runner, Task, Workers
from fairverify._errors import InputError
from fairverify._jit import source_digest
from fairverify._options import Budget
from fairverify._progress import Advance

try:
    distributed: Any = import_module("distributed")
except ImportError:
    raise InputError(
        "--scheduler needs Dask. Install it with `pip install 'fairverify[cluster]'`."
    ) from None

_CONNECT_SECONDS, _FETCH_SECONDS, _INSTALL_ATTEMPTS = 10, 2, 4
_PACKAGE = Path(__file__).parents[1]
# A run connects once for each of its stages. Losing a cluster between two must not end it.
_served: set[str | None] = set()


class Cluster(Workers[Task, Outcome]):
    def __init__(
        self, new_runner: Callable[[], Runner[Task, Outcome]], budget: Budget, advance: Advance
    ) -> None:
        super().__init__(new_runner(), budget, advance)
        self._address, self._plugin = budget.scheduler, _Plugin(new_runner)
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
                    self._client.unregister_worker_plugin(self._plugin.name)

    def _connect(self, seconds: float) -> str | None:
        """Hands the runner to the workers, or says why it cannot."""
        cluster = f"The Dask cluster at {self._address!r}"
        try:
            self._client = distributed.Client(self._address, timeout=seconds, set_as_default=False)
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
                self._client.register_plugin(self._plugin)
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
        return self._client.submit(_work, self._plugin.name, task, pure=False, retries=2)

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


class _Plugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """Holds a worker's runner, for as long as one run lasts."""

    def __init__(self, new_runner: Callable[[], Runner[Any, Any]]) -> None:
        self.name = f"fairverify-{uuid.uuid4().hex}"
        self._new_runner, self._expected = new_runner, source_digest(_PACKAGE)

    async def setup(self, worker: Any) -> None:
        # Outcomes add up only if every machine runs the very same code.
        if source_digest(_PACKAGE) != self._expected:
            raise RuntimeError("it has another version of FairVerify")
        self.runner = self._new_runner()
        await asyncio.to_thread(self.runner.compile)

    def teardown(self, worker: Any) -> None:
        if hasattr(self, "runner"):
            self.runner.abandoned[0] = True


def _work(plugin: str, task: Any) -> Any:
    return distributed.get_worker().plugins[plugin].runner.run(task)
