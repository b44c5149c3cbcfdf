"""What an export holds: a job for each group and rate, with the weights of its tests' branches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import compress

import numpy as np
from gmpy2 import mpq
from sympy import Rational, S

from fairverify._analyses.envelope.pool import Coins, SensitiveTest
from fairverify._analyses.envelope.run import FreeChoice
from fairverify._engines.declared import declared_rates
from fairverify._engines.diagram import Diagram, as_diagram
from fairverify._engines.one_tree import as_one_tree, closed_tree
from fairverify._engines.paths import Paths, given_the_path
from fairverify._engines.probabilities import Favoured, slice_rates
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import Bound, as_mpq, ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Marginals
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import Slice
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._options import Budget
from fairverify._populations.base import Independent, Observed, PerSplit, TablePopulation
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify._populations.network import ChowLiuNetwork
from fairverify_encoders.process import Branch, Process, branch_of

# From the index of a slice to its process.
Processes = Callable[[int], Process]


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


@dataclass(frozen=True)
class Plan:
    # As it was read, even where the processes are made from its partition or diagram.
    model: Model
    jobs: list[Job]


def group_plan(population: TablePopulation, budget: Budget, *, weighted: bool) -> Plan:
    """Unless the format is `weighted`, an ensemble need not close, and its rates may be bounds."""
    problem, process = population.problem, None
    if weighted and problem.model.kind != "tree" and not isinstance(population, PerSplit):
        if isinstance(population, Independent) and (diagram := as_diagram(problem, budget)):
            process = _diagram_processes(diagram, population.marginals)
        else:
            problem = replace(problem, model=as_one_tree(problem, budget))
    tolerance = Fraction(0) if weighted else budget.tolerance or Fraction(0)
    budget = replace(budget, tolerance=tolerance, risk=Fraction(0))
    rates = slice_rates(Favoured(problem.model), population, budget)
    if rates.stop == "interrupted":
        raise KeyboardInterrupt
    if weighted:
        process = process or _processes(problem.model, population)
    return _plan(population.problem.model, population.tally.slices, rates.bounds, process)


def declared_plan(population: DeclaredPopulation, budget: Budget, *, weighted: bool) -> Plan:
    model, budget = population.problem.model, replace(budget, risk=Fraction(0))
    if not weighted:
        return _plan(model, population.slices, declared_rates(population, budget).bounds, None)
    tree = closed_tree(model, population.support, budget)
    process = _weighing(tree, partial(population.exact_masses, asker="This format"))
    unknown = [Bound(S.Zero, S.One) if has_people else None for has_people in population.defined]
    return _plan(model, population.slices, unknown, cache(process))


def _plan(
    model: Model, slices: Sequence[Slice], values: Sequence[Bound | None], process: Processes | None
) -> Plan:
    jobs = []
    for index, (part, value) in enumerate(zip(slices, values, strict=True)):
        make = partial(process, index) if process else None
        closed = _closed(value, make()) if make and value and not value.is_exact else value
        group = part.group
        jobs.append(Job(part.group_index, group.values, group.box, part.rate, closed, make))
    return Plan(model, jobs)


def _closed(bound: Bound, process: Process) -> Bound:
    """Sum a process where the search has left bounds open. The sum must lie within them."""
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


def _processes(model: Model, population: TablePopulation) -> Processes:
    """The process of each defined slice. Except under per-split, `model` is a single tree."""
    if isinstance(population, PerSplit):
        return _fresh_coins(model, population)
    if isinstance(population, ChowLiuNetwork):
        network = population.distribution
        return _weighing(model, lambda index, boxes: map(network(index).mass, boxes))
    masses = _leaf_masses(model, population)
    return lambda index: Process(model, [_given_path(model, masses[:, index].tolist())])


def _diagram_processes(diagram: Diagram, marginals: Marginals) -> Processes:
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

    def branch(coin: "mpq | SensitiveTest") -> Branch:
        return (
            None if isinstance(coin, SensitiveTest) else branch_of(coin.numerator, coin.denominator)
        )

    return Process(model, [{node: branch(coin) for node, coin in own.items()} for own in coins])


def _fresh_coins(model: Model, population: PerSplit) -> Processes:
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


def _weighing(model: Model, weigh: Callable[[int, list[Box]], Iterable[Rational]]) -> Processes:
    """Make each slice's process from the probabilities that it gives the tree's leaves."""
    (tree,) = model.trees
    boxes = dict(leaf_boxes(model, tree))

    def process(index: int) -> Process:
        masses = [mpq()] * len(tree.split)
        for leaf, mass in zip(boxes, weigh(index, list(boxes.values())), strict=True):
            masses[leaf] = as_mpq(mass)
        return Process(model, [_given_path(model, masses)])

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


def _given_path(model: Model, masses: list[mpq]) -> dict[int, Branch]:
    """Each branch's share of its node's probability. A node that has none is left out."""
    (tree,) = model.trees
    left, right = tree.left.tolist(), tree.right.tolist()
    inner = np.flatnonzero(tree.split != LEAF).tolist()
    for node in reversed(inner):
        masses[node] = masses[left[node]] + masses[right[node]]
    shares = {node: mpq(masses[left[node]]) / masses[node] for node in inner if masses[node]}
    return {node: branch_of(share.numerator, share.denominator) for node, share in shares.items()}
