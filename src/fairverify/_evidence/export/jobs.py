"""What an export holds: a job for each group and rate, with the weights of its tests' branches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import compress

import gmpy2
import numpy as np
from gmpy2 import mpq

from fairverify._analyses.envelope.pool import Coins, SensitiveTest
from fairverify._analyses.envelope.spans import FreeChoice
from fairverify._engines.diagram import Diagram, as_diagram
from fairverify._engines.one_tree import as_one_tree
from fairverify._engines.paths import Paths, given_the_path
from fairverify._engines.probabilities import Favoured, slice_rates
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import Bound, as_mpq, ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Marginals
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import Problem, Slice
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._options import Budget
from fairverify._populations.base import Independent, Observed, PerSplit, TablePopulation
from fairverify._populations.network import ChowLiuNetwork
from fairverify_encoders.process import Branch, Process, branch_of


@dataclass(frozen=True)
class Job:
    # The group's index and values. None for an envelope.
    index: int | None
    group: Mapping[str, str] | None
    box: Box
    rate: str
    # From the engine of `exact` or `envelope`, and from the weights only if that stays open.
    value: Bound | None
    # Built when its file is written, so that only one is in memory.
    process: Callable[[], Process] | None

    @classmethod
    def of(cls, own: Slice, value: Bound | None, process: Callable[[], Process] | None) -> "Job":
        return cls(own.group_index, own.group.values, own.group.box, own.rate, value, process)


@dataclass(frozen=True)
class Plan:
    # As it was read, even where the processes are made from its partition or diagram.
    model: Model
    jobs: list[Job]


def group_plan(population: TablePopulation, options: Budget, *, weighted: bool) -> Plan:
    """Unless the format is `weighted`, an ensemble need not close, and its rates may be bounds."""
    problem = population.problem
    make: Callable[[], Callable[[int], Process]]
    if not weighted or problem.model.kind == "tree" or isinstance(population, PerSplit):
        make = partial(_processes, problem.model, population)
    elif isinstance(population, Independent) and (diagram := as_diagram(problem, options)):
        make = partial(_diagram_processes, diagram, population.marginals)
    else:
        problem = replace(problem, model=as_one_tree(problem, options))
        make = partial(_processes, problem.model, population)
    if weighted or options.tolerance is None:
        options = replace(options, tolerance=Fraction(0))
    values = _values(problem, population, options)
    lazy = cache(make)

    def process(index: int) -> Process:
        return lazy()(index)

    for at, value in enumerate(values):
        if weighted and value is not None and not value.is_exact:
            values[at] = _closed(value, process(at))
    jobs = [
        Job.of(each, value, partial(process, at))
        for at, (each, value) in enumerate(zip(population.tally.slices, values, strict=True))
    ]
    return Plan(population.problem.model, jobs)


def _values(problem: Problem, population: TablePopulation, options: Budget) -> list[Bound | None]:
    rates = slice_rates(Favoured(problem.model), population, replace(options, risk=Fraction(0)))
    if rates.stop == "interrupted":
        raise KeyboardInterrupt
    return list(rates.bounds)


def _closed(bound: Bound, process: Process) -> Bound:
    """A diagram can close where the search does not. Its value must lie in the search's bounds."""
    (tree,), (branches,) = process.model.trees, process.branches
    values = [*map(mpq, process.model.favours([tree.value]).tolist())]
    for node in sorted(branches, reverse=True):
        branch = branches[node]
        assert branch is not None
        left, right = values[tree.left[node]], values[tree.right[node]]
        values[node] = (branch[0] * left + branch[1] * right) / sum(branch)
    value = ratio(values[0].numerator, values[0].denominator)
    if not bound.lower <= value <= bound.upper:
        raise RuntimeError("The decision diagram contradicts the search's certified bounds.")
    return Bound.exactly(value)


def envelope_plan(free: FreeChoice) -> Plan:
    model, jobs = free.problem.model, []
    for rate, pool in free.pools.items():
        if pool is None:
            jobs.append(Job(None, None, {}, rate, None, None))
        else:
            coins = free.coins(pool)
            process = partial(_with_choices, model, coins)
            jobs.append(Job(None, None, {}, rate, free.outer(pool, coins), process))
    return Plan(free.original, jobs)


def _processes(model: Model, population: TablePopulation) -> Callable[[int], Process]:
    """The process of each defined slice. Except under per-split, `model` is a single tree."""
    if isinstance(population, PerSplit):
        return _fresh_coins(model, population)
    if isinstance(population, ChowLiuNetwork):
        return _slice_by_slice(model, population)
    masses = _leaf_masses(model, population)
    return lambda index: Process(model, [given_path(model, masses[:, index].tolist())])


def _diagram_processes(diagram: Diagram, marginals: Marginals) -> Callable[[int], Process]:
    """Under `independent`, all paths to a node of the diagram give its test one probability."""
    model, count = diagram.model, cache(marginals.count)
    (tree,) = model.trees
    left, right, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()

    def process(index: int) -> Process:
        branches: dict[int, Branch] = {}
        reached = {0}
        for node, among in enumerate(diagram.among):
            if node in reached:
                split = model.splits[splits[node]]
                weights = (count(split.variable, cells)[index] for cells in (split.left, among))
                branch = branches[node] = branch_of(*weights)
                reached.update(compress((left[node], right[node]), branch))
        return Process(model, [branches])

    return process


def _with_choices(model: Model, coins: Sequence[Coins]) -> Process:
    """The paper's Algorithm 4: sensitive tests are left open."""

    def branch(coin: "gmpy2.mpq | SensitiveTest") -> Branch:
        return (
            None if isinstance(coin, SensitiveTest) else branch_of(coin.numerator, coin.denominator)
        )

    return Process(model, [{node: branch(coin) for node, coin in own.items()} for own in coins])


def _fresh_coins(model: Model, population: PerSplit) -> Callable[[int], Process]:
    """The paper's Algorithms 1 and 2, which write every node, whether or not a slice reaches it."""
    counts = [population.left_count(split) for split in model.splits]
    tests = [
        {node: split for node, split in enumerate(tree.split.tolist()) if split != LEAF}
        for tree in model.trees
    ]

    def process(index: int) -> Process:
        coins = [branch_of(count[index], population.total[index]) for count in counts]
        return Process(model, [{node: coins[at] for node, at in own.items()} for own in tests])

    return process


def _slice_by_slice(model: Model, population: ChowLiuNetwork) -> Callable[[int], Process]:
    """As `_leaf_masses` would give, but one slice's leaves share their network's messages."""
    (tree,) = model.trees
    boxes = dict(leaf_boxes(model, tree))

    def process(index: int) -> Process:
        network = population.distribution(index)
        masses = [0] * len(tree.split)
        for leaf, box in boxes.items():
            masses[leaf] = as_mpq(network.mass(box))
        return Process(model, [given_path(model, masses)])

    return process


def _leaf_masses(model: Model, population: TablePopulation) -> BigInts:
    """By node and slice: a leaf's probability, up to a factor per slice, and 0 at inner nodes."""
    (tree,) = model.trees
    if isinstance(population, Observed):
        reached = leaves_reached(model, tree, population.problem.cells)
        return population.tally.count(reached, len(tree.split)).T
    masses = np.zeros((len(tree.split), len(population.defined)), object)
    paths, branching = Paths(model), given_the_path(population.marginals)
    wanted = np.tile(population.defined, (len(paths.leaves), 1))
    for path, slices, chances in paths.chances(branching, wanted):
        masses[paths.leaves[path], slices] = [*map(as_mpq, chances)]
    return masses


def given_path(model: Model, masses: list[gmpy2.mpq]) -> dict[int, Branch]:
    """Each branch's share of its node's probability. A node that has none is left out."""
    (tree,) = model.trees
    left, right = tree.left.tolist(), tree.right.tolist()
    inner = np.flatnonzero(tree.split != LEAF).tolist()
    for node in reversed(inner):
        masses[node] = masses[left[node]] + masses[right[node]]
    shares = {node: gmpy2.mpq(masses[left[node]]) / masses[node] for node in inner if masses[node]}
    return {node: branch_of(share.numerator, share.denominator) for node, share in shares.items()}
