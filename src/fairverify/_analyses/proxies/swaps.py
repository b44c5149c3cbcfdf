"""Measures a column's part by drawing people, swapping their value, and asking the model again.

This serves every model, and both populations. Only those whose value changes are asked about twice.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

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
    inside: Bools | None = None

    def applied(self, group: NDArray[Any], pooled: NDArray[Any]) -> Any:
        """Keep the group's proportions on each side or, where it has nobody, the pooled ones."""
        if self.inside is None:
            return pooled
        sides = [(group * flags, pooled * flags) for flags in (self.inside, ~self.inside)]
        among, outside = (mine if mine.any() else theirs for mine, theirs in sides)
        share, rest = (theirs.sum() for _, theirs in sides)
        return among * share * outside.sum() + outside * rest * among.sum()


@dataclass(frozen=True, eq=False)
class Study:
    model: Model
    cells: CellColumns
    # The more favoured group and the less.
    pair: Sequence[Cohort]
    # For each of them, everybody, but with that group's frequencies in the `direct` variables.
    pooled: Sequence[Cohort]
    # Those through which the model tests the attribute itself.
    direct: Sequence[int]


@dataclass(frozen=True, eq=False)
class Survey:
    """For one group and variable: two pooled values for each person, and what each swap loses."""

    cells: Ints
    losses: Ints

    def variance(self, people: float) -> float:
        """Estimate how the group's mean loss varies between tables of so many people.

        What two swaps of one person share is due to the person, and not to the values drawn.
        """
        shared = np.mean(self.losses[0] * self.losses[1]) - self.losses.mean() ** 2
        return (max(float(shared), 0) + 1 / min(people, self.losses.size)) / people


class Swaps:
    def __init__(self, study: Study, budget: Budget) -> None:
        self.study, self.budget, self.draws = study, budget, 0
        if len(study.model.trees) > 1:
            pack(study.model)
        self._random, self._seconds = np.random.default_rng([budget.seed, *b"swaps"]), 0.0

    def survey(self, variables: Sequence[int], clock: Clock) -> dict[int, list[Survey]]:
        """Swap each variable in a few people of each group, which shows where to look closer."""
        found: dict[int, list[list[Any]]] = {variable: [[], []] for variable in variables}
        for size in self._rounds(clock, _SECONDS / 3, _SURVEYED):
            for side, cohort in enumerate(self.study.pair):
                rows, pooled = self._rows(cohort, size), self.study.pooled[side].shares
                swaps = [(v, self._pick(pooled[v], size)) for v in variables for _ in range(2)]
                for (variable, cells), loss in zip(
                    swaps, self._losses(rows, swaps)[1], strict=True
                ):
                    found[variable][side].append((cells, loss))

        def survey(parts: list[Any]) -> Survey:
            return Survey(*np.stack([np.hstack(parts[::2]), np.hstack(parts[1::2])], axis=1))

        return {variable: [*map(survey, sides)] for variable, sides in found.items()}

    def amounts(
        self, changes: Sequence[Change], proved: Sequence[Bound], clock: Clock
    ) -> list[Amount]:
        """Narrow the bounds on the two rates, their gap, direct use, and each change's part."""
        spans = [1, 1, 2, 2, *[4] * len(changes)]
        means = {at: _Mean(bound, spans[at]) for at, bound in enumerate(proved)}
        wanted = [at for at, bound in enumerate(proved) if not bound.is_exact]
        precision, risk = self.budget.precision, self.budget.risk / max(len(wanted), 1)
        # The part through proxies is as wide as the gap and direct use together.
        widths = [
            (precision or _READABLE) / (2 if precision and span == 2 else 1) for span in spans
        ]
        seconds = _SECONDS if precision is None else math.inf
        for look, size in enumerate(self._rounds(clock, seconds, math.inf) if wanted else (), 1):
            try:
                outcomes = self._outcomes(size, {at: changes[at - 4] for at in wanted if at >= 4})
            except KeyboardInterrupt:
                if look == 1:
                    raise
                break
            self.draws += 2 * size
            for at in wanted:
                means[at].add(outcomes[at], risk / (look * (look + 1)) or _READABLE)
            if not (wanted := [at for at in wanted if means[at].width > widths[at]]):
                break
        return [mean.amount(is_sampled=bool(risk)) for mean in means.values()]

    def _rounds(self, clock: Clock, seconds: float, most: float) -> Iterator[int]:
        """Yield growing sizes while one more round fits. There is always a first."""
        size, drawn, self._seconds = _FIRST_DRAWS, 0, 0.0
        while True:
            started = clock.spent
            yield size
            drawn, took = drawn + size, (clock.spent - started) / size
            size = int(min(3 * drawn, _LARGEST_ROUND, most - drawn))
            if not size or self._seconds > seconds or clock.left < took * size:
                return

    def _outcomes(self, size: int, changes: dict[int, Change]) -> dict[int, Ints]:
        """Draw people of each group, and give each figure's value for each two of them."""
        study, rates, losses = self.study, [], []
        for group, pooled in zip(study.pair, study.pooled, strict=True):
            rows = self._rows(group, size)
            swaps = [(c.variable, self._swapped(rows, group, pooled, c)) for c in changes.values()]
            rate, lost = self._losses(rows, swaps)
            rates.append(rate)
            losses.append(lost)
        outcomes = {0: rates[0], 1: rates[1], 2: rates[0] - rates[1]}
        if study.direct:
            rows = self._rows(study.pooled[0], size)
            high, low = (
                self._decide(
                    [
                        [
                            self._pick(side.shares[v], size) if v in study.direct else cells
                            for v, cells in enumerate(rows)
                        ]
                    ]
                )
                for side in study.pooled
            )
            outcomes[3] = next(high) - next(low)
        return outcomes | {at: high - low for at, high, low in zip(changes, *losses, strict=True)}

    def _swapped(self, rows: CellColumns, group: Cohort, pooled: Cohort, change: Change) -> Ints:
        cells, before = rows[change.variable], group.shares[change.variable]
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
        return [cells.take(rows) for cells in self.study.cells]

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
        model, remaining = self.study.model, iter(tables)
        cost = _PER_CALLED_ROW if isinstance(model, CalledModel) else nanoseconds_a_row(model)
        for first in remaining:
            batch, rows = [first], len(first[0])
            while rows * len(first) < _CELLS_AT_ONCE and (table := next(remaining, None)):
                batch.append(table)
                rows += len(table[0])
            self._seconds += rows * (cost + _PER_CELL * len(first)) / 10**9
            cells = [np.concatenate(columns) for columns in zip(*batch, strict=True)]
            decisions = favoured(model, cells, self.budget.jobs).astype(np.int8)
            yield from np.split(decisions, np.cumsum([len(table[0]) for table in batch[:-1]]))


class _Mean:
    """The mean of draws that lie within `span` of each other, by Maurer and Pontil's bound."""

    def __init__(self, proved: Bound, span: int) -> None:
        self.proved = self.bound = proved
        self.span, self.draws, self.total, self.squares = span, 0, 0, 0

    def add(self, outcomes: Ints, risk: Fraction) -> None:
        self.draws += len(outcomes)
        self.total += int(outcomes.sum())
        self.squares += int((outcomes * outcomes).sum())
        surprise = math.log(4 * risk.denominator) - math.log(risk.numerator)
        margin = self.error * math.sqrt(2 * surprise) + 7 * self.span * surprise / 3 / (
            self.draws - 1
        )
        # One more millionth allows for rounding, here and in the frequencies.
        middle, steps = self.total / self.draws * 10**6, margin * 10**6 + 1
        ends = math.floor(middle - steps), math.ceil(middle + steps)
        self.bound = Bound(*(ratio(end, 10**6) for end in ends)).within(self.proved)

    @property
    def error(self) -> float:
        return (
            math.sqrt((self.squares * self.draws - self.total**2) / (self.draws - 1)) / self.draws
        )

    @property
    def width(self) -> float:
        return float(self.bound.upper - self.bound.lower)

    def amount(self, *, is_sampled: bool) -> Amount:
        if not self.draws:
            return Amount(self.proved)
        mean = min(max(self.total / self.draws, float(self.bound.lower)), float(self.bound.upper))
        error = min(self.error, self.width / 2)
        # Adding 0.0 turns -0.0 into 0.0.
        return Amount(self.proved, round(mean, 6) + 0.0, self.bound if is_sampled else None, error)
