"""A model's rates under a declared population: a tree's by its paths, any other's by the search
where the population fits networks, and by draws."""

import time
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import compress

import numpy as np

from fairverify._engines.feasible import feasible
from fairverify._engines.paths import Feasibility, Paths
from fairverify._engines.probabilities import Rates, SliceSteer, rates_under
from fairverify._engines.query import Favoured, Query, after_search
from fairverify._ir.bound import Bound
from fairverify._ir.model import CalledModel
from fairverify._options import Budget
from fairverify._populations.declared.draws import Draws
from fairverify._populations.declared.masses import widened
from fairverify._populations.declared.networks import as_networks
from fairverify._populations.declared.population import DeclaredPopulation

# Rounding gets finer, in these steps, until each rate is this many times its error.
_ROUNDED_TO_BITS, _SHARPNESS = (80, 320, 1280, 5120), 10**16


def declared_rates(
    population: DeclaredPopulation,
    budget: Budget,
    steer: SliceSteer | None = None,
    *,
    record: bool = False,
) -> Rates:
    model, defined = population.problem.model, np.array(population.defined)
    if model.is_tree:
        return _of_tree(population)
    started, kept = time.monotonic(), None
    for bits in () if isinstance(model, CalledModel) else _ROUNDED_TO_BITS:
        if not (networks := as_networks(population, 2**bits)):
            break
        tables, error = [*filter(None, networks.distributions)], networks.error
        query = Query(Favoured(networks.model), tables, budget, record=record)
        found = rates_under(query, defined, steer)
        bounds = list(filter(None, found.bounds))
        is_closed = all(each.is_exact for each in bounds)
        if is_closed or not kept:
            sampled = _widened(found.sampled, error)
            kept = replace(found, bounds=_widened(found.bounds, error), sampled=sampled)
        if not is_closed or not any(0 < each.upper < error * _SHARPNESS for each in bounds):
            break
        # The search has closed on a tiny rate, so it runs again with finer rounding.
        budget, steer = replace(after_search(budget, started), tolerance=Fraction(0)), None
    if kept:
        return kept
    draws = [Draws(population, index) for index in np.flatnonzero(defined).tolist()]
    return rates_under(Query(Favoured(model), draws, budget), defined, steer)


def _of_tree(population: DeclaredPopulation) -> Rates:
    problem, paths = population.problem, Paths(population.problem.model)
    boxes, others = (list(compress(paths.boxes, f)) for f in (paths.favourable, ~paths.favourable))
    groups = [each.box for each in problem.slices if each.rate == "positive"]
    reach = feasible(population, [*map(population.on_axes, boxes)], groups)
    by_slice = np.repeat(reach.T, len(problem.slices) // len(groups), axis=0)
    bounds = [
        population.rate(index, [*compress(boxes, by_slice[index])], others) if has else None
        for index, has in enumerate(population.defined)
    ]
    return Rates(bounds, feasibility=Feasibility.of(reach))


def _widened(bounds: Sequence[Bound | None], error: Fraction) -> list[Bound | None]:
    return [each and widened(each, error) for each in bounds]
