"""The one way into the engines: the probability of an event under each of some distributions."""

import operator
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from typing import TypeVar

import numpy as np
from sympy import Rational

from fairverify._engines.additive.refining import additive_bounds
from fairverify._engines.additive.spectrum import can_sum_out
from fairverify._engines.events import Disagrees, Event, Favoured
from fairverify._engines.paths import Feasibility
from fairverify._engines.sampling.rounds import Aim, sample_bounds
from fairverify._engines.search_options import (
    BRIEF_SECONDS,
    CLOSES,
    CLOSES_ON_RECORD,
    MAY_CLOSE,
    Probabilities,
    Steer,
    bits_of_inputs,
    has_prospect,
    is_searchable,
)
from fairverify._engines.votes import vote_rates
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.bound import ANY_RATE, Bound
from fairverify._ir.distributions import Distribution, Network, Product
from fairverify._ir.model import CalledModel, Model, Sum
from fairverify._ir.problem import Problem
from fairverify._options import Budget
from fairverify._populations.base import (
    BoxPopulation,
    PerSplit,
    TablePopulation,
)

__all__ = ["Aim", "Disagrees", "Favoured", "sample_bounds"]

T = TypeVar("T")
# Like Steer, over every slice, including those with no rate.
SliceSteer = Callable[[Sequence[Bound | None]], Collection[int]]
# Sizes that the checker, in plain Python, gets through in well under a minute.
_MOST_PARTS, _MOST_NETWORK_PARTS = 200_000, 20_000
# Of the time limit. It is theirs even if the search had to be compiled first.
_LEAST_FOR_DRAWS = 0.25
# The confidence of the intervals that decide nothing, and the work that they are worth.
LIKELY, _BRIEFLY = Fraction(99, 100), Aim(Fraction(1, 1000), seconds=BRIEF_SECONDS)


def probabilities(
    event: Event,
    distributions: Sequence[Distribution],
    budget: Budget,
    steer: Steer | None = None,
    *,
    record: bool = False,
) -> Probabilities[Bound]:
    """Proves what it can, and lets draws settle what that leaves open.

    `steer` names the bounds that still matter. With `record`, a search keeps to steps that a
    checker can follow, so its bounds narrow more slowly.
    """
    started = time.monotonic()
    found = proved_bounds(event, distributions, budget, steer, record=record)
    if found.stop == "interrupted" or all(bound.is_exact for bound in found.bounds):
        return found
    if found.stop == "stalled" and _may_break_ties_either_way(event.model, distributions):
        return found
    # A run that has met its tolerance must end, even with no time limit and a value on its limit.
    has_met_tolerance = found.stop == "tolerance" and budget.precision is None
    tables = [each for each in distributions if isinstance(each, Product | Network)]
    may_search = found.stop == "skipped" and has_prospect(event.model, tables)
    draw = partial(sample_bounds, event, distributions, steer=steer)
    aim = Aim(gives_up=has_met_tolerance or may_search)
    drawn = draw(after_search(budget, started), proved=found.bounds, aim=aim)
    if may_search and drawn.stop == "tolerance":
        # Brief draws have left the verdict open, so the search is worth compiling after all.
        rest = after_search(budget, started)
        found = _searched(event, tables, rest, steer, is_wanted=True, record=record)
        if found.stop == "interrupted" or all(bound.is_exact for bound in found.bounds):
            return found
        drawn = draw(after_search(budget, started), proved=found.bounds, earlier=drawn)
    sampled = drawn.bounds if drawn.draws else ()
    return replace(found, sampled=sampled, draws=drawn.draws, draws_stop=drawn.stop)


def _may_break_ties_either_way(model: Model, distributions: Sequence[Distribution]) -> bool:
    """What a convolution then leaves open lies on the cut-off, and draws would just pick a side."""
    has_slack = isinstance(model.scoring, Sum) and model.scoring.slack > 0
    return has_slack and all(isinstance(each, Product) for each in distributions)


def after_search(budget: Budget, started: float) -> Budget:
    """What is left for draws."""
    left = budget.time_limit - (time.monotonic() - started)
    return replace(budget, time_limit=max(left, budget.time_limit * _LEAST_FOR_DRAWS))


def proved_bounds(
    event: Event,
    distributions: Sequence[Distribution],
    budget: Budget,
    steer: Steer | None = None,
    *,
    record: bool = False,
) -> Probabilities[Bound]:
    """Counts rows, sums a tree's paths, convolves an additive model, or searches.

    Under a risk the last two give way to draws after about a second, unless a proof is near.
    """
    tables = [each for each in distributions if isinstance(each, Product | Network)]
    if isinstance(event.model, CalledModel) or len(tables) < len(distributions):
        return Probabilities([ANY_RATE] * len(distributions))
    if isinstance(event, Favoured) and event.model.kind == "tree":
        rates = event.paths.rates(tables, event.paths.reach(None))
        return Probabilities([*map(Bound.exactly, rates)])
    return _of_ensemble(event, tables, budget, _to_precision(steer, budget), record=record)


def _of_ensemble(
    event: Event,
    distributions: Sequence[Product | Network],
    budget: Budget,
    steer: Steer | None,
    *,
    record: bool,
) -> Probabilities[Bound]:
    started, wants_exact = time.monotonic(), budget.tolerance == 0
    bits = bits_of_inputs(event.model, distributions)
    near = bits <= (MAY_CLOSE if wants_exact else CLOSES)
    terms = event.terms if isinstance(event, Favoured) else None
    products = [each for each in distributions if isinstance(each, Product)]
    if terms and terms.pairs and (near or record or not can_sum_out(terms)):
        terms = None
    if record and (bits <= CLOSES_ON_RECORD or not isinstance(event.model.scoring, Sum)):
        terms = None
    if not terms or len(products) < len(distributions):
        # Whether the kernels happen to be cached must not change a result.
        is_wanted = near or not budget.risk or budget.tolerance is not None
        return _searched(event, distributions, budget, steer, is_wanted=is_wanted, record=record)

    # Only the search can close where the sums are many, or lie on the cut-off.
    brief = replace(budget, tolerance=None) if near and wants_exact else budget
    found = additive_bounds(terms, products, brief, steer, record=record)
    if not near or found.stop not in ("stalled", "decided" if wants_exact else None):
        return found
    rest = replace(budget, time_limit=max(budget.time_limit - time.monotonic() + started, 0))
    searched = _searched(event, products, rest, steer, is_wanted=True, record=record)
    if record:
        return min(found, searched, key=lambda p: sum(b.upper - b.lower for b in p.bounds))
    return replace(searched, bounds=[*map(operator.and_, found.bounds, searched.bounds)])


def _to_precision(steer: Steer | None, budget: Budget) -> Steer | None:
    """A bound that is wider than the precision still matters."""
    if (precision := budget.precision) is None:
        return steer

    def also_wide(bounds: Sequence[Bound]) -> set[int]:
        wide = {at for at, bound in enumerate(bounds) if bound.upper - bound.lower > precision}
        return wide.union(steer(bounds) if steer else ())

    return also_wide


def _on_rows(event: Event, problem: Problem, budget: Budget) -> Bools | Floats:
    if isinstance(event, Favoured) and problem.chances is not None:
        return problem.chances
    return event.happens(problem.cells, budget.jobs)


def _searched(
    event: Event,
    distributions: Sequence[Product | Network],
    budget: Budget,
    steer: Steer | None,
    *,
    is_wanted: bool,
    record: bool,
) -> Probabilities[Bound]:
    """Nobody waits for the compiler unless the search is wanted."""
    model, first = event.model, distributions[0]
    if not is_wanted or not is_searchable(model):
        return Probabilities([ANY_RATE] * len(distributions), "skipped")
    # Imported here so that a single tree does not pay for numba.
    from fairverify._engines import search

    if isinstance(event, Disagrees):
        if record or len(distributions) > 1 or not isinstance(first, Product):
            raise TypeError("The search for disagreement takes one product, and keeps no record.")
        return search.bound_disagreement(model, event.variants, first, budget)
    if record:
        most = _MOST_NETWORK_PARTS if isinstance(first, Network) else _MOST_PARTS
        return search.partition_space(model, distributions, budget, steer, max_parts=most)
    return search.bound_rates(model, distributions, budget, steer)


@dataclass(frozen=True)
class Rates(Probabilities[Bound | None]):
    """The probability of the favourable class, slice by slice. None where a slice has no rate."""

    # Whether the rates are shares of unweighted rows, which makes them a binomial sample.
    are_counts: bool = False
    # Under `per-split`: the probability on paths that no input can take.
    impossible: Sequence[Bound | None] = ()
    # See `with_likely`.
    likely: Sequence[Bound | None] = ()
    # For a single tree.
    feasibility: Feasibility | None = None

    @property
    def narrowest(self) -> list[Bound | None]:
        """Sampled where there is such a bound, and else proved."""
        return [drawn or proved for proved, drawn in zip_longest(self.bounds, self.sampled)]


def slice_rates(
    event: Favoured,
    population: TablePopulation,
    budget: Budget,
    steer: SliceSteer | None = None,
    *,
    record: bool = False,
) -> Rates:
    """Runs `probabilities` for those of a population's slices that have anyone to draw."""
    if isinstance(population, PerSplit):
        return _per_split(event, population)
    if not isinstance(population, BoxPopulation):
        shares = population.tally.shares(_on_rows(event, population.problem, budget))
        bounds = [None if share is None else Bound.exactly(share) for share in shares]
        return Rates(bounds, are_counts=population.problem.counts_rows)
    if event.model.kind == "tree":
        drawn = [*map(population.distribution, np.flatnonzero(population.defined).tolist())]
        reach = event.paths.slice_reach(population.problem)[:, population.defined]
        found = map(Bound.exactly, event.paths.rates(drawn, reach))
        return Rates([next(found) if has else None for has in population.defined])
    slices = enumerate(population.defined)
    distributions = [population.distribution(index) if has else None for index, has in slices]
    return rates_under(event, distributions, budget, steer, record=record)


def rates_under(
    event: Favoured,
    distributions: Sequence[Distribution | None],
    budget: Budget,
    steer: SliceSteer | None = None,
    *,
    record: bool = False,
) -> Rates:
    """There is a distribution for each slice, or None for one with nobody to draw."""
    defined = {index: each for index, each in enumerate(distributions) if each is not None}

    def by_slice(values: Sequence[T]) -> list[T | None]:
        found = dict(zip(defined, values, strict=False))
        return [found.get(index) for index in range(len(distributions))]

    def steer_defined(bounds: Sequence[Bound]) -> list[int]:
        wanted = set(steer(by_slice(bounds)) if steer else ())
        return [position for position, index in enumerate(defined) if index in wanted]

    drawn = list(defined.values())
    found = probabilities(event, drawn, budget, steer and steer_defined, record=record)
    return replace(
        Rates(**vars(found)),
        bounds=by_slice(found.bounds),
        grids=by_slice(found.grids) if found.grids else (),
        sampled=by_slice(found.sampled) if found.sampled else (),
    )


def with_likely(rates: Rates, event: Favoured, population: BoxPopulation, budget: Budget) -> Rates:
    """Where only proofs may decide, open bounds still get an interval for people to read."""
    if budget.risk or rates.stop in (None, "interrupted"):
        return rates
    wide = {at: bound for at, bound in enumerate(rates.bounds) if bound and not bound.is_exact}
    distributions = [*map(population.distribution, wide)]
    limit = min(budget.time_limit * _LEAST_FOR_DRAWS, BRIEF_SECONDS)
    brief = replace(budget, risk=1 - LIKELY, time_limit=limit, precision=None, tolerance=None)
    drawn = sample_bounds(event, distributions, brief, proved=[*wide.values()], aim=_BRIEFLY)
    found = {at: bound or wide[at] for at, bound in zip(wide, drawn.bounds, strict=True)}
    stop = "interrupted" if drawn.stop == "interrupted" else rates.stop
    return replace(rates, stop=stop, likely=[*map(found.get, range(len(rates.bounds)))])


def _per_split(event: Favoured, population: PerSplit) -> Rates:
    require_per_split(event.model)
    if event.model.kind == "rules":
        return Rates(_exact_bounds(vote_rates(population.problem, population)))
    rates, impossible = map(_exact_bounds, event.paths.per_split_rates(population))
    return Rates(rates, impossible=impossible)


def require_per_split(model: Model) -> None:
    if model.kind in ("ensemble", "called"):
        raise InputError(
            f"The per-split population is defined for single trees and rule lists, not for this "
            f"{model.description}. Use --population independent, or `fairverify explain` first."
        )


def _exact_bounds(values: Sequence[Rational | None]) -> list[Bound | None]:
    return [None if value is None else Bound.exactly(value) for value in values]
