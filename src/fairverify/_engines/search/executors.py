"""Where tasks run: this machine's cores, or a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager

from fairverify._engines.search.forest import Forest
from fairverify._engines.search.tasks import Outcome, Runner, Task
from fairverify._engines.search_options import SearchOptions
from fairverify._ir.distributions import Network
from fairverify._prediction.rows import cores

# Waits up to this many seconds for a task's outcome.
Awaited = Callable[[float], Outcome | None]
Submit = Callable[[Task], Awaited]
# A thread needs about 250 bytes per inner node, so this keeps them all within about 4 GB.
_MOST_NODES_AT_ONCE = 2**24


def executor(
    forest: Forest, networks: list[Network], options: SearchOptions
) -> AbstractContextManager[Submit]:
    """The kernels are compiled on entry, and no task outlives the block."""
    if options.scheduler is None:
        affordable = max(2, _MOST_NODES_AT_ONCE // (len(forest.nodes) + 1))
        return _threads(Runner(forest, networks), min(options.jobs or cores(), affordable))
    from fairverify._engines.search.cluster import cluster

    return cluster(forest, networks, options.scheduler)


@contextmanager
def _threads(runner: Runner, jobs: int) -> Iterator[Submit]:
    runner.compile()
    pool = ThreadPoolExecutor(jobs, thread_name_prefix="fairverify-search")

    def submit(task: Task) -> Awaited:
        future = pool.submit(runner.run, task)
        return lambda seconds: future.result() if wait([future], seconds).done else None

    try:
        yield submit
    finally:
        runner.abandon()
        pool.shutdown(cancel_futures=True)
