"""The one way into the engines: which of them answers a query, and a population's rates."""

import math
import operator
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress
from typing import TypeVar

import numpy as np
from sympy import Rational

from fairverify._engines.additive import additive_bounds, can_sum_out
from fairverify._engines.paths import Feasibility
from fairverify._engines.query import (
    BRIEF_SECONDS,
    CLOSES,
    CLOSES_ON_RECORD,
    FOR_PROOFS,
    MAY_CLOSE,
    Disagrees,
    Favoured,
    Probabilities,
    Query,
    after_search,
)
from fairverify._engines.sampling.rounds import Aim, sample_bounds
from fairverify._engines.votes import vote_rates
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import Bound
from fairverify._ir.distributions import Counts, Product
from fairverify._ir.model import Model, Sum
from fairverify._ir.variables import Numeric
from fairverify._models.prediction.rows import node_count
from fairverify._options import Budget
from fairverify._populations.base import BoxPopulation, PerSplit, TablePopulation

T = TypeVar("T")
# Like Steer, over every slice, including those with no rate.
SliceSteer = Callable[[Sequence[Bound | None]], Collection[int]]
# The confidence of the intervals that decide nothing, and the work that they are worth.
LIKELY, _BRIEFLY = Fraction(99, 100), Aim(Fraction(1, 1000), seconds=BRIEF_SECONDS)
# A model this small costs little to try, whatever it reads.
_FEW_NODES = 3_000
# Fitted to boosters and forests of 10**3 to 10**6 nodes: a search decides little in seconds once
# the bits of a typical input, plus this weight times the bits of the number of nodes, pass this.
_NODE_WEIGHT, _MOST_BITS = 3, 80
_MOST_VALUES = 2_048


def probabilities(query: Query) -> Probabilities[Bound]:
    """Proves what it can, and lets draws settle what that leaves open."""
    started = time.monotonic()

    def rest() -> Query:
        return replace(query, budget=after_search(query.budget, started))

    found = proved_bounds(query)
    if _is_final(found):
        return found
    # A run that has met its tolerance must end, even with no time limit and a value on its limit.
    has_met_tolerance = found.stop == "tolerance" and query.budget.precision is None
    may_search = found.stop == "skipped" and has_prospect(query)
    drawn = sample_bounds(rest(), found, Aim(gives_up=has_met_tolerance or may_search))
    if not may_search or drawn.draws_stop != "tolerance":
        return drawn
    # Brief draws have left the verdict open, so the search is worth compiling after all.
    found = _searched(rest())
    return found if _is_final(found) else sample_bounds(rest(), replace(found, counts=drawn.counts))


def _is_final(found: Probabilities[Bound]) -> bool:
    return found.stop == "interrupted" or all(bound.is_exact for bound in found.bounds)


def proved_bounds(query: Query) -> Probabilities[Bound]:
    """Sums a tree's paths, convolves an additive model, or searches.

    Under a risk the last two give way to draws after about a second, unless a proof is near.
    """
    event, budget, started = query.event, query.budget, time.monotonic()
    if not query.tables:
        return query.unanswered()
    if isinstance(event, Favoured) and event.model.is_tree:
        rates = event.paths.rates(query.tables, event.paths.reach(None))
        return Probabilities([*map(Bound.exactly, rates)])
    wants_exact = budget.tolerance == 0
    is_near = query.bits <= (MAY_CLOSE if wants_exact else CLOSES)
    if not _suits_convolution(query, is_near=is_near):
        # Nobody waits for the compiler unasked, whether or not the kernels happen to be cached.
        is_wanted = is_near or not budget.risk or budget.tolerance is not None
        return _searched(query) if is_wanted else query.unanswered("skipped")

    # Only the search can close where the sums are many, or lie on the cut-off.
    brief = replace(budget, tolerance=None) if is_near and wants_exact else budget
    found = additive_bounds(replace(query, budget=brief))
    if not is_near or found.stop not in ("stalled", "decided" if wants_exact else None):
        return found
    searched = _searched(query.within(budget.time_limit - (time.monotonic() - started)))
    if query.record:
        return min(found, searched, key=lambda p: sum(b.upper - b.lower for b in p.bounds))
    return replace(searched, bounds=[*map(operator.and_, found.bounds, searched.bounds)])


def _suits_convolution(query: Query, *, is_near: bool) -> bool:
    event = query.event
    is_independent = all(isinstance(each, Product) for each in query.tables)
    if not (isinstance(event, Favoured) and is_independent and (terms := event.terms)):
        return False
    if query.record:
        is_sum = isinstance(event.model.scoring, Sum)
        return is_sum and not terms.pairs and query.bits > CLOSES_ON_RECORD
    return not terms.pairs or (not is_near and can_sum_out(terms))


def _searched(query: Query) -> Probabilities[Bound]:
    if not is_searchable(query.event.model):
        return query.unanswered("skipped")
    # Imported here so that a single tree does not pay for numba.
    from fairverify._engines import search

    if isinstance(query.event, Disagrees):
        return search.bound_disagreement(query)
    return search.partition_space(query) if query.record else search.bound_rates(query)


def is_searchable(model: Model) -> bool:
    """Tells whether no linear term has so many values that even preparing a search takes long."""
    return not any(
        isinstance(v, Numeric) and v.pointwise and v.size > _MOST_VALUES for v in model.variables
    )


def has_prospect(query: Query) -> bool:
    """Tells whether a second's search may decide a verdict."""

    def entropy(counts: Counts) -> float:
        total = sum(counts)
        return sum(n / total * (math.log2(total) - math.log2(n)) for n in counts if n)

    model, nodes = query.event.model, node_count(query.event.model)
    bits = max(
        sum(float(np.mean([*map(entropy, network.tables[v])])) for v in model.tested)
        for network in query.examples
    )
    is_small = nodes <= _FEW_NODES or bits + _NODE_WEIGHT * math.log2(nodes) <= _MOST_BITS
    return is_small and is_searchable(model)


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


def slice_rates(
    event: Favoured,
    population: TablePopulation,
    budget: Budget,
    steer: SliceSteer | None = None,
    *,
    record: bool = False,
) -> Rates:
    """Gives the rates of a table's slices under one of its populations."""
    problem = population.problem
    if isinstance(population, PerSplit):
        require_per_split(event.model)
        if not event.model.is_tree:
            return Rates(_exact_bounds(vote_rates(population)))
        rates, impossible = map(_exact_bounds, event.paths.per_split_rates(population))
        return Rates(rates, impossible=impossible)
    if not isinstance(population, BoxPopulation):
        chances = problem.chances
        by_row = event.happens(problem.cells, budget.jobs) if chances is None else chances
        return Rates(_exact_bounds(population.tally.shares(by_row)), are_counts=problem.counts_rows)
    defined = population.defined
    drawn = [*map(population.distribution, np.flatnonzero(defined).tolist())]
    if event.model.is_tree:
        sums = event.paths.rates(drawn, event.paths.slice_reach(problem)[:, defined])
        return Rates(_exact_bounds(_by_slice(sums, defined)))
    return rates_under(Query(event, drawn, budget, record=record), defined, steer)


def rates_under(query: Query, defined: Bools, steer: SliceSteer | None) -> Rates:
    """Answers a query that has a distribution for each slice with anyone to draw."""

    def steer_defined(bounds: Sequence[Bound]) -> list[int]:
        wanted = set(steer(_by_slice(bounds, defined)) if steer else ())
        return [position for position, index in enumerate(slices) if index in wanted]

    slices = np.flatnonzero(defined).tolist()
    found = probabilities(replace(query, steer=steer_defined))
    return replace(
        Rates(**vars(found)),
        bounds=_by_slice(found.bounds, defined),
        grids=found.grids and _by_slice(found.grids, defined),
        sampled=found.sampled and _by_slice(found.sampled, defined),
    )


def with_likely(rates: Rates, event: Favoured, population: BoxPopulation, budget: Budget) -> Rates:
    """Where only proofs may decide, open bounds still get an interval for people to read."""
    if budget.risk or rates.stop in (None, "interrupted"):
        return rates
    is_open = np.array([bool(bound and not bound.is_exact) for bound in rates.bounds])
    distributions = [*map(population.distribution, np.flatnonzero(is_open).tolist())]
    proved = Probabilities([bound for bound in compress(rates.bounds, is_open) if bound])
    limit = min(budget.time_limit * (1 - FOR_PROOFS), BRIEF_SECONDS)
    brief = replace(budget, risk=1 - LIKELY, time_limit=limit, precision=None, tolerance=None)
    drawn = sample_bounds(Query(event, distributions, brief), proved, _BRIEFLY)
    stop = "interrupted" if drawn.draws_stop == "interrupted" else rates.stop
    return replace(rates, stop=stop, likely=_by_slice(drawn.narrowest, is_open))


def require_per_split(model: Model) -> None:
    if model.kind in ("ensemble", "called"):
        raise InputError(
            f"The per-split population is defined for single trees and rule lists, not for this "
            f"{model.description}. Use --population independent, or `fairverify explain` first."
        )


def _by_slice(values: Iterable[T], has_value: Bools) -> list[T | None]:
    remaining = iter(values)
    return [next(remaining) if has else None for has in has_value]


def _exact_bounds(values: Iterable[Rational | None]) -> list[Bound | None]:
    return [None if value is None else Bound.exactly(value) for value in values]
