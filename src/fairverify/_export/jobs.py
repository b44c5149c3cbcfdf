"""What an export holds: one job for each group and rate, or for each rate of an envelope."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from fairverify._engines.one_tree import as_one_tree
from fairverify._engines.rates import Engine
from fairverify._engines.search_options import SearchOptions
from fairverify._envelope.spans import FreeChoice
from fairverify._export.branches import processes, with_choices
from fairverify._ir.bound import Bound
from fairverify._ir.cells import Box
from fairverify._ir.model import Model
from fairverify._populations.base import Population
from fairverify._populations.per_split import PerSplit
from fairverify_encoders.process import Process


@dataclass(frozen=True)
class Job:
    # The group's index and values. None for an envelope.
    index: int | None
    group: Mapping[str, str] | None
    box: Box
    rate: str
    # From the engine of `exact` or `envelope`, not from the weights that are written.
    value: Bound | None
    # Built when its file is written, so that only one is in memory.
    process: Callable[[], Process] | None


@dataclass(frozen=True)
class Plan:
    # As it was read, even where the processes are made from its partition.
    model: Model
    jobs: list[Job]


def group_plan(population: Population, options: SearchOptions) -> Plan:
    problem = population.problem
    if not isinstance(population, PerSplit):
        problem = replace(problem, model=as_one_tree(problem, options))
    values = Engine(problem, options).rates(population).bounds
    # SMT-LIB needs no weights.
    lazy = cache(lambda: processes(problem.model, population))

    def process(index: int) -> Process:
        return lazy()(index)

    jobs = [
        Job(at // len(problem.rates), group.values, group.box, rate, value, partial(process, at))
        for at, ((group, rate), value) in enumerate(zip(problem.slices, values, strict=True))
    ]
    return Plan(population.problem.model, jobs)


def envelope_plan(free: FreeChoice) -> Plan:
    model, jobs = free.problem.model, []
    for rate, pool in free.pools.items():
        if pool is None:
            jobs.append(Job(None, None, {}, rate, None, None))
        else:
            coins = free.coins(pool)
            process = partial(with_choices, model, coins)
            jobs.append(Job(None, None, {}, rate, free.outer(pool, coins), process))
    return Plan(free.original, jobs)
