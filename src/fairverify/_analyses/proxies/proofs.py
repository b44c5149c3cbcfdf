"""What can be proved under `independent`: which two groups to compare, and their figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import Rational, S

from fairverify._analyses.proxies.swaps import Change, Study
from fairverify._engines.paths import LinearRate
from fairverify._engines.probabilities import Favoured, Query, proved_bounds
from fairverify._engines.query import Stop
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import ANY_RATE, Bound, ratio, rational
from fairverify._ir.distributions import Product
from fairverify._options import Budget

# The search's time goes to the changes that matter most. Others keep the bound that needs none.
_MOST_SEARCHED = 12
# Two rates each for the gap, for direct use and for the largest part.
_LEADING, _NARROW = 6, Rational(1, 200)
_DRAWS_IN_ALL, _FEWEST_DRAWS = 40_000, 200


@dataclass(frozen=True)
class Pairing:
    """The two groups whose gap is explained."""

    high: int
    low: int
    # The groups whose bounds leave either choice in doubt.
    rivals: Sequence[int]

    @classmethod
    def of(
        cls, bounds: Mapping[int, Bound], guesses: Mapping[int, float], references: Sequence[int]
    ) -> "Pairing":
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
            leaders, others = others, [high]
            high, low = max(leaders, key=rates.__getitem__), high
        rivals = [g for g in leaders if g != high and bounds[g].upper > bounds[high].lower]
        rivals += [g for g in others if g != low and bounds[g].lower < bounds[low].upper]
        return cls(high, low, rivals)


def find_pairing(
    event: Favoured, products: Mapping[int, Product], references: Sequence[int], budget: Budget
) -> Pairing:
    guesses: dict[int, float] = {}
    if event.model.kind != "tree":
        draws = max(_DRAWS_IN_ALL // len(products), _FEWEST_DRAWS)
        random = np.random.default_rng(budget.seed)
        tables = [product.sample(draws, random) for product in products.values()]
        cells = [np.concatenate(columns) for columns in zip(*tables, strict=True)]
        rates = event.happens(cells, budget.jobs).reshape(-1, draws).mean(axis=1)
        guesses = dict(zip(products, rates.tolist(), strict=True))
        # The order of two groups is settled by their gap itself.
        if len(products) == 2 or not budget.time_limit:
            return Pairing.of(dict.fromkeys(products, ANY_RATE), guesses, references)

    def pairing(bounds: Sequence[Bound]) -> Pairing:
        return Pairing.of(dict(zip(products, bounds, strict=True)), guesses, references)

    def in_doubt(bounds: Sequence[Bound]) -> list[int]:
        now = pairing(bounds)
        wanted = {now.high, now.low, *now.rivals} if now.rivals else set()
        return [place for place, group in enumerate(products) if group in wanted]

    brief = replace(budget, precision=None)
    return pairing(proved_bounds(Query(event, [*products.values()], brief, in_doubt)).bounds)


def tree_figures(event: Favoured, study: Study, changes: Sequence[Change]) -> list[Bound]:
    """Give the two rates, their gap, direct use and each change's part, exactly."""
    cohorts = (*study.pair, *study.pooled)
    high, low, pooled_high, pooled_low = (LinearRate(event.paths, c.product) for c in cohorts)
    figures = [high.rate, low.rate, high.rate - low.rate, pooled_high.rate - pooled_low.rate]
    for change in changes:
        first, second = (tuple(counts.tolist()) for counts in _changed(study, change))
        figures.append(low.shift(change.variable, second) - high.shift(change.variable, first))
    return [Bound.exactly(rational(figure)) for figure in figures]


def searched_figures(
    event: Favoured, study: Study, changes: Mapping[Change, float], budget: Budget
) -> tuple[list[Bound], Stop | None]:
    """Bound the same figures for any other model. Each change comes with a guess at its part.

    Two rates differ by no more than their frequencies do, which bounds what is not searched.
    """
    counts = {change: _changed(study, change) for change in changes}
    changed = {
        change: [
            cohort.product.changed(change.variable, tuple(after.tolist()))
            for cohort, after in zip(study.pair, counts[change], strict=True)
        ]
        for change in sorted(changes, key=lambda change: -abs(changes[change]))[:_MOST_SEARCHED]
    }
    given = [cohort.product for cohort in (*study.pair, *study.pooled)]
    products = [*dict.fromkeys([*given, *(p for pair in changed.values() for p in pair)])]
    rates = dict.fromkeys(products, ANY_RATE)
    stop: Stop | None = "time-limit"
    if budget.time_limit:
        found = proved_bounds(Query(event, products, budget, _leading))
        rates, stop = dict(zip(products, found.bounds, strict=True)), found.stop
    high, low, pooled_high, pooled_low = map(rates.__getitem__, given)
    total, direct = (
        gap & _within((first.counts[v], second.counts[v]) for v in event.model.tested)
        for gap, (first, second) in (
            (high - low, study.pair),
            (pooled_high - pooled_low, study.pooled),
        )
    )
    figures = [high, low, total, direct]
    for change, afters in counts.items():
        befores = [cohort.counts[change.variable] for cohort in study.pair]
        first, second = (
            map(rates.__getitem__, changed[change]) if change in changed else [ANY_RATE] * 2
        )
        figures.append((total - (first - second)) & _within(zip(befores, afters, strict=True)))
    return figures, stop


def _changed(study: Study, change: Change) -> list[BigInts]:
    pooled = study.pooled[0].counts[change.variable]
    return [change.applied(cohort.counts[change.variable], pooled) for cohort in study.pair]


def _within(pairs: Iterable[tuple[BigInts, BigInts]]) -> Bound:
    """Add up the total variation distances, in either direction."""
    most = S.Zero
    for first, second in pairs:
        if first is not second:
            sizes = first.sum(), second.sum()
            most += ratio(abs(first * sizes[1] - second * sizes[0]).sum(), 2 * sizes[0] * sizes[1])
    return Bound(-most, most)


def _leading(bounds: Sequence[Bound]) -> list[int]:
    """Choose the rates to narrow first. Spread evenly, a short search would say nothing of any."""
    return [at for at, bound in enumerate(bounds[:_LEADING]) if bound.upper - bound.lower > _NARROW]
