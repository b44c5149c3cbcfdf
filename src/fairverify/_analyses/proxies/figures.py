"""Bounds a gap and each column's part in it: by draws for any model, and by proof if it can.

A draw takes people, swaps their value, and asks the model again, under either population. Only
those whose value changes are asked about twice. Proofs need `independent`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Rational, S

from fairverify._analyses.proxies.report import Amount
from fairverify._clock import Clock
from fairverify._engines.paths import LinearRate
from fairverify._engines.probabilities import proved_bounds
from fairverify._engines.query import Favoured, Query, Stop
from fairverify._ir.arrays import BigInts, Bools, CellColumns, Floats, Ints, narrow
from fairverify._ir.bound import ANY_RATE, Bound, ratio, rational
from fairverify._ir.distributions import Product
from fairverify._ir.model import CalledModel, Model
from fairverify._models.prediction.rows import favoured, nanoseconds_a_row, pack
from fairverify._options import Budget

_FIRST_DRAWS, _LARGEST_ROUND, _SURVEYED, _CELLS_AT_ONCE = 256, 1 << 16, 8_000, 10_000_000
# Without a precision, draws narrow every figure this far, or take about so many seconds.
_READABLE, _SECONDS = Fraction(1, 50), 1.0
# In nanoseconds. Work is counted and not timed, so that a run can be repeated.
_PER_CALLED_ROW, _PER_CELL = 1_000, 4
# How far apart two outcomes of a figure can be. For a change's part it is 4.
_SPANS: dict[object, int] = {"high": 1, "low": 1, "total": 2, "direct": 2}
# The search's time goes to the changes that matter most. Others keep the bound that needs none.
_MOST_SEARCHED = 12
# Two rates each for the gap, for direct use and for the largest part.
_LEADING, _NARROW = 6, Rational(1, 200)
_DRAWS_IN_ALL, _FEWEST_DRAWS = 40_000, 200


@dataclass(frozen=True, eq=False)
class Cohort:
    """People to draw: whole rows by their `weights`, or else each variable by its `counts`."""

    counts: Sequence[BigInts]
    weights: Floats | None

    @cached_property
    def shares(self) -> list[Floats]:
        return [(counts / counts.sum()).astype(np.float64) for counts in self.counts]

    @cached_property
    def product(self) -> Product:
        return Product(tuple(tuple(counts.tolist()) for counts in self.counts))


@dataclass(frozen=True, eq=False)
class Change:
    """Gives a variable its pooled frequencies, or only gives the cells `inside` their share."""

    variable: int
    inside: Bools | None
    # About how much of the gap it carries.
    guess: float

    def applied(self, group: NDArray[Any], pooled: NDArray[Any]) -> Any:
        """Keep the group's proportions on each side or, where it has nobody, the pooled ones."""
        if self.inside is None:
            return pooled
        sides = [(group * flags, pooled * flags) for flags in (self.inside, ~self.inside)]
        among, outside = (mine if mine.any() else theirs for mine, theirs in sides)
        share, rest = (theirs.sum() for _, theirs in sides)
        return among * share * outside.sum() + outside * rest * among.sum()


# A change's part, or one of "high" and "low" for the two rates, "total" and "direct".
Figure = Change | str


class Survey(NamedTuple):
    """For one group and variable: two pooled values for each person, and what each swap loses."""

    cells: Ints
    losses: Ints

    def variance(self, people: float) -> float:
        """Estimate how the group's mean loss varies between tables of so many people.

        What two swaps of one person share is due to the person, and not to the values drawn.
        """
        shared = np.mean(self.losses[0] * self.losses[1]) - self.losses.mean() ** 2
        return (max(float(shared), 0) + 1 / min(people, self.losses.size)) / people


class Study:
    """`pair` is the more favoured group and the less. For each, `pooled` is everybody, but with
    that group's frequencies in the `direct` variables, through which the attribute is tested.
    """

    def __init__(self, model: Model, cells: CellColumns, direct: list[int], budget: Budget) -> None:
        self.model, self.cells, self.direct, self.budget = model, cells, direct, budget
        self.pair = list[Cohort]()
        self.pooled = list[Cohort]()
        self.draws = 0
        self.surveys: dict[int, list[Survey]] = {}
        self._random = np.random.default_rng([budget.seed, *b"swaps"])
        self._seconds = 0.0
        if len(model.trees) > 1:
            pack(model)

    def changed(self, change: Change) -> list[BigInts]:
        """Give each group's counts of the variable after a change."""
        pooled = self.pooled[0].counts[change.variable]
        return [change.applied(cohort.counts[change.variable], pooled) for cohort in self.pair]

    def survey(self, variables: Sequence[int], clock: Clock) -> None:
        """Swap each variable in a few people of each group, which shows where to look closer."""

        def swapped(group: Cohort, pooled: Cohort, size: int) -> Any:
            rows = self._rows(group, size)
            swaps = [(v, self._pick(pooled.shares[v], size)) for v in np.repeat(variables, 2)]
            found = [[cells for _, cells in swaps], self._losses(rows, swaps)[1]]
            return np.reshape(found, (2, len(variables), 2, size))

        sizes = self._rounds(clock, _SECONDS / 3, _SURVEYED)
        rounds = [[*map(swapped, self.pair, self.pooled, [size] * 2)] for size in sizes]
        sides = np.concatenate(rounds, axis=-1)
        for place, variable in enumerate(variables):
            self.surveys[variable] = [Survey(*side[:, place]) for side in sides]

    def amounts(self, proved: Mapping[Figure, Bound], clock: Clock) -> dict[Figure, Amount]:
        """Narrow the bounds that are open."""
        found = {figure: Amount(bound) for figure, bound in proved.items()}
        # The number of draws, the sum of their outcomes, and that of their squares.
        sums = {f: np.zeros(3, object) for f, bound in proved.items() if not bound.is_exact}
        precision = self.budget.precision
        risk = self.budget.risk / max(len(sums), 1)
        seconds = _SECONDS if precision is None else math.inf
        for look, size in enumerate(self._rounds(clock, seconds, math.inf) if sums else (), 1):
            try:
                outcomes = self._outcomes(size, [f for f in sums if isinstance(f, Change)])
            except KeyboardInterrupt:
                if look == 1:
                    raise
                break
            self.draws += 2 * size
            for figure in [*sums]:
                span = _SPANS.get(figure, 4)
                drawn = outcomes[figure]
                sums[figure] += size, int(drawn.sum()), int((drawn * drawn).sum())
                allowed = risk / (look * (look + 1)) or _READABLE
                found[figure] = amount = _mean(proved[figure], sums[figure], span, allowed)
                # The part through proxies is as wide as the gap and direct use together.
                wanted = precision / 2 if precision and span == 2 else precision or _READABLE
                if amount.narrowest.upper - amount.narrowest.lower <= wanted:
                    del sums[figure]
            if not sums:
                break
        return found if risk else {f: replace(a, sampled=None) for f, a in found.items()}

    def _rounds(self, clock: Clock, seconds: float, most: float) -> Iterator[int]:
        """Yield growing sizes while one more round fits. There is always a first."""
        size = _FIRST_DRAWS
        drawn = 0
        self._seconds = 0.0
        while True:
            started = clock.spent
            yield size
            drawn = drawn + size
            took = (clock.spent - started) / size
            size = int(min(3 * drawn, _LARGEST_ROUND, most - drawn))
            if not size or self._seconds > seconds or clock.left < took * size:
                return

    def _outcomes(self, size: int, changes: Sequence[Change]) -> dict[Figure, Ints]:
        """Draw people of each group, and give each figure's value for each two of them."""
        sides = []
        for group, pooled in zip(self.pair, self.pooled, strict=True):
            rows = self._rows(group, size)
            swaps = [(c.variable, self._swapped(rows, group, pooled, c)) for c in changes]
            sides.append(self._losses(rows, swaps))
        (high, high_losses), (low, low_losses) = sides
        outcomes: dict[Figure, Ints] = {"high": high, "low": low, "total": high - low}
        outcomes.update(zip(changes, map(np.subtract, high_losses, low_losses), strict=True))
        if self.direct:
            everybody = self._rows(self.pooled[0], size)
            tables = [everybody, list(everybody)]
            for table, pooled in zip(tables, self.pooled, strict=True):
                for variable in self.direct:
                    table[variable] = self._pick(pooled.shares[variable], size)
            outcomes["direct"] = np.subtract(*self._decide(tables))
        return outcomes

    def _swapped(self, rows: CellColumns, group: Cohort, pooled: Cohort, change: Change) -> Ints:
        cells = rows[change.variable]
        before = group.shares[change.variable]
        after = change.applied(before, pooled.shares[change.variable])
        if group.weights is not None and change.inside is None:
            return self._pick(after, len(cells))
        # Move as few people as will give the new frequencies, so that less is left to chance.
        gains, swapped = after / after.sum() - before, cells.copy()
        leaving = np.maximum(-gains, 0) / np.maximum(before, np.finfo(float).tiny)
        moved = np.flatnonzero(self._random.random(len(cells)) < leaving.take(cells))
        if len(moved):
            swapped[moved] = self._pick(np.maximum(gains, 0), len(moved))
        return swapped

    def _rows(self, cohort: Cohort, size: int) -> list[Ints]:
        if cohort.weights is None:
            return [self._pick(shares, size) for shares in cohort.shares]
        rows = self._pick(cohort.weights, size)
        return [cells.take(rows) for cells in self.cells]

    def _pick(self, weights: Floats, size: int) -> Ints:
        held = narrow(np.flatnonzero(weights), len(weights))
        times = self._random.multinomial(size, weights[held] / weights.sum())
        return self._random.permutation(held.repeat(times))

    def _losses(
        self, rows: CellColumns, swaps: Sequence[tuple[int, Ints]]
    ) -> tuple[Ints, list[Ints]]:
        """Give each row's decision as 0 or 1, and by how much each swap lowers it."""
        moved = [np.flatnonzero(cells != rows[variable]) for variable, cells in swaps]
        tables = (
            [column.take(places) for column in (*rows[:variable], cells, *rows[variable + 1 :])]
            for (variable, cells), places in zip(swaps, moved, strict=True)
        )
        before, *afters = self._decide(itertools.chain([rows], tables))
        losses = [np.zeros_like(before) for _ in swaps]
        for loss, places, after in zip(losses, moved, afters, strict=True):
            loss[places] = before.take(places) - after
        return before, losses

    def _decide(self, tables: Iterable[CellColumns]) -> Iterator[Ints]:
        """Give each table's decisions. Many small tables are decided far faster as one."""
        model = self.model
        remaining = iter(tables)
        cost = _PER_CALLED_ROW if isinstance(model, CalledModel) else nanoseconds_a_row(model)
        for first in remaining:
            batch = [first]
            rows = len(first[0])
            while rows * len(first) < _CELLS_AT_ONCE and (table := next(remaining, None)):
                batch.append(table)
                rows += len(table[0])
            self._seconds += rows * (cost + _PER_CELL * len(first)) / 10**9
            cells = [np.concatenate(columns) for columns in zip(*batch, strict=True)]
            decisions = favoured(model, cells, self.budget.jobs).astype(np.int8)
            yield from np.split(decisions, np.cumsum([len(table[0]) for table in batch[:-1]]))


def _mean(proved: Bound, sums: BigInts, span: int, risk: Fraction) -> Amount:
    """Bound the mean of draws that lie within `span` of each other, as Maurer and Pontil do."""
    draws, total, squares = sums
    mean = total / draws
    error = math.sqrt((squares * draws - total**2) / (draws - 1)) / draws
    surprise = math.log(4 * risk.denominator) - math.log(risk.numerator)
    margin = error * math.sqrt(2 * surprise) + 7 * span * surprise / 3 / (draws - 1)
    # One more millionth allows for rounding, here and in the frequencies.
    ends = math.floor((mean - margin) * 10**6 - 1), math.ceil((mean + margin) * 10**6 + 1)
    sampled = Bound(*(ratio(end, 10**6) for end in ends)).within(proved)
    low, high = float(sampled.lower), float(sampled.upper)
    # Adding 0.0 turns -0.0 into 0.0.
    estimate = round(min(max(mean, low), high), 6) + 0.0
    return Amount(proved, estimate, sampled, min(error, (high - low) / 2))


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
