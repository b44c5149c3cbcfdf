"""What can be proved under `independent`: which two groups to compare, and their figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sympy import Rational, S

from fairverify._analyses.proxies.swaps import Change, Figure, Study
from fairverify._engines.paths import LinearRate
from fairverify._engines.probabilities import proved_bounds
from fairverify._engines.query import Favoured, Query, Stop
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import ANY_RATE, Bound, ratio, rational
from fairverify._ir.distributions import Product
from fairverify._options import Budget

# The search's time goes to the changes that matter most. Others keep the bound that needs none.
_MOST_SEARCHED = 12
# Two rates each for the gap, for direct use and for the largest part.
_LEADING, _NARROW = 6, Rational(1, 200)
_DRAWS_IN_ALL, _FEWEST_DRAWS = 40_000, 200


class Pairing(NamedTuple):
    """The two groups whose gap is explained."""

    high: int
    low: int
    # The groups whose bounds leave either choice in doubt.
    rivals: Sequence[int]


def pairing_of(
    bounds: Mapping[int, Bound], guesses: Mapping[int, float], references: Sequence[int]
) -> Pairing:
    """Set the best of the references against the worst of the others, or if none is worse,
    against the best. Guesses count only within the bounds, and of equals the earlier is taken.
    """
    rates = {
        group: min(max(Rational(guesses.get(group, 0)), bound.lower), bound.upper)
        for group, bound in bounds.items()
    }
    leaders = references or [*rates]
    high = max(leaders, key=rates.__getitem__)
    others = [group for group in rates if group != high and group not in references]
    low = min(others, key=rates.__getitem__)
    if rates[low] > rates[high]:
        leaders = others
        others = [high]
        high, low = max(leaders, key=rates.__getitem__), high
    rivals = [g for g in leaders if g != high and bounds[g].upper > bounds[high].lower]
    rivals += [g for g in others if g != low and bounds[g].lower < bounds[low].upper]
    return Pairing(high, low, rivals)


def find_pairing(
    event: Favoured, products: Mapping[int, Product], references: Sequence[int], budget: Budget
) -> Pairing:
    guesses: dict[int, float] = {}

    def pairing(bounds: Sequence[Bound]) -> Pairing:
        return pairing_of(dict(zip(products, bounds, strict=True)), guesses, references)

    def in_doubt(bounds: Sequence[Bound]) -> list[int]:
        now = pairing(bounds)
        wanted = {now.high, now.low, *now.rivals} if now.rivals else set()
        return [place for place, group in enumerate(products) if group in wanted]

    if event.model.kind != "tree":
        draws = max(_DRAWS_IN_ALL // len(products), _FEWEST_DRAWS)
        random = np.random.default_rng(budget.seed)
        tables = [product.sample(draws, random) for product in products.values()]
        cells = [np.concatenate(columns) for columns in zip(*tables, strict=True)]
        rates = event.happens(cells, budget.jobs).reshape(-1, draws).mean(axis=1)
        guesses.update(zip(products, rates.tolist(), strict=True))
        if not budget.time_limit:
            return pairing([ANY_RATE] * len(products))
    brief = replace(budget, precision=None)
    return pairing(proved_bounds(Query(event, [*products.values()], brief, in_doubt)).bounds)


def proved_figures(
    event: Favoured, study: Study, changes: Sequence[Change], budget: Budget
) -> tuple[dict[Figure, Bound], Stop | None]:
    """Bound every figure, and for a tree exactly.

    Two rates differ by no more than their frequencies do, which bounds what is not searched.
    """
    given = [cohort.product for cohort in (*study.pair, *study.pooled)]
    afters = {change: study.changed(change) for change in changes}
    # For each change, the two groups' rates after it.
    changed, stop = {change: [ANY_RATE] * 2 for change in changes}, None
    if event.model.kind == "tree":
        linear = [LinearRate(event.paths, product) for product in given]
        rates = [Bound.exactly(rational(each.rate)) for each in linear]
        for change, counts in afters.items():
            for side in (0, 1):
                shift = linear[side].shift(change.variable, tuple(counts[side]))
                changed[change][side] = Bound.exactly(rational(linear[side].rate + shift))
    elif budget.time_limit:
        searched = {
            change: [given[s].changed(change.variable, tuple(afters[change][s])) for s in (0, 1)]
            for change in sorted(changes, key=lambda change: -abs(change.guess))[:_MOST_SEARCHED]
        }
        products = [*dict.fromkeys([*given, *(p for pair in searched.values() for p in pair)])]
        found = proved_bounds(Query(event, products, budget, _leading))
        known = dict(zip(products, found.bounds, strict=True))
        stop = found.stop
        rates = [known[product] for product in given]
        changed |= {change: [known[p] for p in pair] for change, pair in searched.items()}
    else:
        rates = [ANY_RATE] * 4
        stop = "time-limit"

    figures: dict[Figure, Bound] = {"high": rates[0], "low": rates[1]}
    for name, cohorts, (high, low) in (
        ("total", study.pair, rates[:2]),
        ("direct", study.pooled, rates[2:]),
    ):
        pairs = ((cohorts[0].counts[v], cohorts[1].counts[v]) for v in event.model.tested)
        figures[name] = (high - low) & _within(pairs)
    for change, (high, low) in changed.items():
        befores = [cohort.counts[change.variable] for cohort in study.pair]
        distance = _within(zip(befores, afters[change], strict=True))
        figures[change] = (figures["total"] - (high - low)) & distance
    return figures, stop


def _within(pairs: Iterable[tuple[BigInts, BigInts]]) -> Bound:
    """Add up the total variation distances, in either direction."""
    most = S.Zero
    for first, second in pairs:
        sizes = first.sum(), second.sum()
        most += ratio(abs(first * sizes[1] - second * sizes[0]).sum(), 2 * sizes[0] * sizes[1])
    return Bound(-most, most)


def _leading(bounds: Sequence[Bound]) -> list[int]:
    """Choose the rates to narrow first. Spread evenly, a short search would say nothing of any."""
    return [at for at, bound in enumerate(bounds[:_LEADING]) if bound.upper - bound.lower > _NARROW]
