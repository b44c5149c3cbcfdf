"""What an export holds: a job for each group and rate, with the coins of its tests."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._analyses.envelope.pool import Frequencies, tree_coins
from fairverify._analyses.envelope.run import FreeChoice
from fairverify._engines.declared import declared_rates
from fairverify._engines.one_tree import as_diagram, as_one_tree, closed_tree
from fairverify._engines.probabilities import slice_rates
from fairverify._engines.query import Favoured
from fairverify._ir.bound import ANY_RATE, Bound, as_mpq, rational
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import Slice
from fairverify._ir.variables import Box
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._options import Budget
from fairverify._populations.base import Independent, Observed, PerSplit, TablePopulation
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify._populations.network import ChowLiuNetwork
from fairverify_encoders.process import Process

# From the index of a slice to its process.
Processes = Callable[[int], Process]


@dataclass(frozen=True)
class Job:
    # The group's number from 1, its values and its cells. An envelope, for all groups, has none.
    number: int
    group: Mapping[str, str] | None
    box: Box
    rate: str
    # From the engine of `exact` or `envelope`, and from the coins only if that stays open.
    value: Bound | None
    # Built when its file is written, so that only one is in memory.
    process: Callable[[], Process] | None


def table_jobs(population: TablePopulation, budget: Budget, *, weighted: bool) -> list[Job]:
    """Unless the format is `weighted`, an ensemble need not close, and its rates may be bounds."""
    problem = population.problem
    diagram = None
    model = problem.model
    if weighted and model.kind != "tree" and not isinstance(population, PerSplit):
        diagram = as_diagram(problem, budget) if isinstance(population, Independent) else None
        model = model if diagram else as_one_tree(problem, budget)
    tolerance = Fraction(0) if weighted else budget.tolerance or Fraction(0)
    budget = replace(budget, tolerance=tolerance, risk=Fraction(0))
    rates = slice_rates(Favoured(model), population, budget)
    if rates.stop == "interrupted":
        raise KeyboardInterrupt
    process = _processes(diagram or model, population) if weighted else None
    return _jobs(population.tally.slices, rates.bounds, process)


def declared_jobs(population: DeclaredPopulation, budget: Budget, *, weighted: bool) -> list[Job]:
    model = population.problem.model
    budget = replace(budget, risk=Fraction(0))
    if not weighted:
        return _jobs(population.slices, declared_rates(population, budget).bounds, None)
    tree = closed_tree(model, population.support, budget)
    process = _by_boxes(tree, partial(population.exact_masses, asker="This format"))
    unknown = [ANY_RATE if has_people else None for has_people in population.defined]
    return _jobs(population.slices, unknown, cache(process))


def envelope_jobs(free: FreeChoice) -> list[Job]:
    """Follow the paper's Algorithm 4, which leaves the sensitive tests open."""
    jobs = []
    for rate, pool in free.pools.items():
        coins = free.coins(pool) if pool else []
        process = partial(Process, free.problem.model, coins, is_envelope=True)
        jobs.append(Job(0, None, {}, rate, free.outer(pool, coins) if pool else None, process))
    return jobs


def _jobs(
    slices: Sequence[Slice], values: Sequence[Bound | None], process: Processes | None
) -> list[Job]:
    jobs = []
    for index, (part, value) in enumerate(zip(slices, values, strict=True)):
        make = partial(process, index) if process else None
        closed = _closed(value, make()) if make and value and not value.is_exact else value
        group = part.group
        jobs.append(Job(part.group_index + 1, group.values, group.box, part.rate, closed, make))
    return jobs


def _closed(bound: Bound, process: Process) -> Bound:
    """Sum a process where the search has left bounds open. The sum must lie within them."""
    rates = defaultdict(mpq, {leaf: mpq(is_yes) for leaf, is_yes in process.outcomes().items()})
    for node, left, right, coin, _ in reversed([*process.steps(0)]):
        rates[node] = coin * rates[left] + (1 - coin) * rates[right]
    if not bound.lower <= (value := rational(rates[0])) <= bound.upper:
        raise RuntimeError("The decision diagram contradicts the search's certified bounds.")
    return Bound.exactly(value)


def _processes(model: Model, population: TablePopulation) -> Processes:
    """Make the process of any defined slice. Except under per-split, `model` has one tree."""
    if isinstance(population, ChowLiuNetwork):
        network = population.distribution
        return _by_boxes(model, lambda index, boxes: map(network(index).mass, boxes))
    if isinstance(population, Observed):
        reached = leaves_reached(model, model.trees[0], population.problem.cells)
        weights = population.tally.count(reached, len(model.trees[0].split))
        return lambda index: _by_masses(model, weights[index].tolist())
    given_path = isinstance(population, Independent)

    def process(index: int) -> Process:
        frequencies: Frequencies = dict(enumerate(population.products[index].running))
        coins = partial(tree_coins, model, frequencies=frequencies, given_path=given_path)
        return Process(model, [*map(coins, model.trees)])

    return process


def _by_boxes(model: Model, weigh: Callable[[int, list[Box]], Iterable[Rational]]) -> Processes:
    """Make each slice's process from the probabilities that it gives the tree's paths."""
    boxes = dict(leaf_boxes(model, model.trees[0]))

    def process(index: int) -> Process:
        masses = np.zeros(len(model.trees[0].split), object)
        masses[[*boxes]] = [*map(as_mpq, weigh(index, [*boxes.values()]))]
        return _by_masses(model, masses.tolist())

    return process


def _by_masses(model: Model, masses: list[mpq]) -> Process:
    """Give each branch its share of its node's mass. A node that has none is left out."""
    (tree,) = model.trees
    left, right = tree.left.tolist(), tree.right.tolist()
    inner = np.flatnonzero(tree.split != LEAF).tolist()
    for node in reversed(inner):
        masses[node] = masses[left[node]] + masses[right[node]]
    return Process(model, [{n: mpq(masses[left[n]]) / masses[n] for n in inner if masses[n]}])
