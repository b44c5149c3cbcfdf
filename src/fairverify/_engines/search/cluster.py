"""Runs tasks on a Dask cluster.

A task holds no state, so Dask can run it again when its worker is lost. Each outcome is counted
once, by the client. The model reaches workers as a plugin, which those that join later get too.
"""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fairverify._engines.search.executors import Awaited, Submit
from fairverify._engines.search.forest import Forest
from fairverify._engines.search.tasks import Outcome, Runner, Task
from fairverify._errors import InputError
from fairverify._ir.distributions import Network
from fairverify._jit import source_digest

try:
    import distributed
except ImportError:
    raise InputError(
        "--scheduler needs Dask. Install it with `pip install 'fairverify[cluster]'`."
    ) from None

_CONNECT_SECONDS, _FETCH_SECONDS = 10, 2


class _Search(distributed.WorkerPlugin):
    def __init__(self, forest: Forest, networks: list[Network]) -> None:
        self._problem, self._expected = (forest, networks), source_digest(__file__)

    async def setup(self, worker: Any) -> None:
        # Passes add up only if every machine builds the very same tree of boxes.
        if source_digest(__file__) != self._expected:
            raise RuntimeError("it has another version of FairVerify")
        self.runner = Runner(*self._problem)
        await asyncio.to_thread(self.runner.compile)

    def teardown(self, worker: Any) -> None:
        if hasattr(self, "runner"):
            self.runner.abandon()


def _work(plugin: str, task: Task) -> Outcome | None:
    search: Any = distributed.get_worker().plugins[plugin]
    try:
        outcome: Outcome = search.runner.run(task)
    except InterruptedError:
        return None
    return outcome


@contextmanager
def cluster(forest: Forest, networks: list[Network], address: str) -> Iterator[Submit]:
    name, local = f"fairverify-{uuid.uuid4().hex}", Runner(forest, networks)
    with _connect(address) as client:

        def submit(task: Task) -> Awaited:
            future = None
            if client.status == "running":
                future = client.submit(_work, name, task, pure=False, retries=2)

            def awaited(seconds: float) -> Outcome | None:
                try:
                    # Fetching a finished outcome may take longer than a poll on a slow network.
                    patience = _FETCH_SECONDS if future and future.done() else max(seconds, 1e-3)
                    outcome = future.result(patience) if future else None
                except TimeoutError:
                    return None
                except Exception:
                    # The cluster gave up on it. If the fault is ours, it will show here as well.
                    outcome = None
                return outcome or local.run(task)

            return awaited

        try:
            _install(client, _Search(forest, networks), name, address)
            yield submit
        finally:
            if client.status == "running":
                with suppress(Exception):  # Workers that are gone have nothing to release.
                    client.unregister_worker_plugin(name)


def _connect(address: str) -> Any:
    connect: Any = distributed.Client
    try:
        return connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). "
            "Check the address, or leave out --scheduler to search on this machine."
        ) from None


def _install(client: Any, search: _Search, name: str, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        raise InputError(
            f"The Dask cluster at {address!r} has no workers. Start one with `dask worker`."
        ) from None
    try:
        client.register_plugin(search, name=name)
    except Exception as error:
        raise InputError(
            f"The Dask cluster at {address!r} cannot run the search ({error}). "
            "Install this same version of FairVerify on the scheduler and every worker."
        ) from None
