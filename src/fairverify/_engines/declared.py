"""A model's rates under a declared population: a tree's by its paths, any other's by the search
where the population fits networks, and by draws."""

import time
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import compress

import numpy as np

from fairverify._engines.events import Favoured
from fairverify._engines.feasible import feasible
from fairverify._engines.paths import Feasibility
from fairverify._engines.probabilities import Rates, SliceSteer, after_search, rates_under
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
    model = population.problem.model
    if model.kind == "tree":
        return _of_tree(population)
    if not isinstance(model, CalledModel) and (
        found := _searched(population, budget, steer, record=record)
    ):
        return found
    draws = [Draws(population, at) if has else None for at, has in enumerate(population.defined)]
    found = rates_under(Favoured(model), draws, budget, steer)
    return replace(
        found, sampled=_widened(found.sampled, max(each.error for each in draws if each))
    )


def _searched(
    population: DeclaredPopulation, budget: Budget, steer: SliceSteer | None, *, record: bool
) -> Rates | None:
    """A search that closes on a tiny rate runs again, with probabilities rounded more finely."""
    started, kept = time.monotonic(), None
    for bits in _ROUNDED_TO_BITS:
        if not (networks := as_networks(population, 2**bits)):
            break
        event, error = Favoured(networks.model), networks.error
        found = rates_under(event, networks.distributions, budget, steer, record=record)
        bounds = list(filter(None, found.bounds))
        is_closed = all(each.is_exact for each in bounds)
        if is_closed or not kept:
            sampled = _widened(found.sampled, error)
            kept = replace(found, bounds=_widened(found.bounds, error), sampled=sampled)
        if not is_closed or not any(0 < each.upper < error * _SHARPNESS for each in bounds):
            break
        budget, steer = replace(after_search(budget, started), tolerance=Fraction(0)), None
    return kept


def _of_tree(population: DeclaredPopulation) -> Rates:
    problem, paths = population.problem, Favoured(population.problem.model).paths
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
