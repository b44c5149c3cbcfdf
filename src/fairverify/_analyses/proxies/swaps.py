"""Measures a column's part by drawing people, swapping their value, and asking the model again.

This serves every model, and both populations. Only those whose value changes are asked about twice.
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

from fairverify._analyses.proxies.findings import Amount
from fairverify._clock import Clock
from fairverify._ir.arrays import BigInts, Bools, CellColumns, Floats, Ints, narrow
from fairverify._ir.bound import Bound, ratio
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
