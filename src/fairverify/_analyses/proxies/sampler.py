"""Estimates an ensemble's rates. Estimates order the findings and never enter a bound."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.distributions import Counts, Product, cells_at
from fairverify._ir.model import Model
from fairverify._models.prediction.rows import favoured, nanoseconds_a_row
from fairverify._options import Budget

_FEWEST_DRAWS, _MOST_DRAWS, _TREE_WALKS = 4_000, 50_000, 5_000_000
_FEWEST_SHARED_DRAWS, _FEWEST_HURRIED_DRAWS = 200, 1_000
# All estimates together score about this many tables, and two for each tested variable.
_TABLES, _SHARE_OF_TIME = 10, 0.25
_CELLS_AT_ONCE = 10_000_000


class Sampler:
    """Draws every distribution from the same random numbers, so that noise cancels in a gap."""

    def __init__(self, model: Model, options: Budget, *, shared_by: int = 1) -> None:
        self.model, self.options, self.tested = model, options, model.tested
        draws = min(max(_TREE_WALKS // len(model.trees), _FEWEST_DRAWS), _MOST_DRAWS)
        # A limit of 0 forbids the search, and still asks for estimates.
        seconds = (options.time_limit or Budget().time_limit) * _SHARE_OF_TIME
        cost = nanoseconds_a_row(model) * (_TABLES + 2 * len(self.tested))
        draws = int(min(draws, max(seconds * 10**9 / cost, _FEWEST_HURRIED_DRAWS)))
        self.draws = max(draws // shared_by, _FEWEST_SHARED_DRAWS)

    def rates(self, products: Iterable[Product]) -> list[float]:
        return [float(each.mean()) for each in self._decide(map(self._rows, products))]

    def profiles(self, first: Product, second: Product) -> list[dict[int, Floats]]:
        """For each product and tested variable, how much each cell raises the rate.

        Where one product never draws a cell, the other's figure stands in.
        """
        tables = [self._rows(first), self._rows(second)]
        centred = [each - each.mean() for each in self._decide(tables)]
        profiles: list[dict[int, Floats]] = [{}, {}]
        for variable in self.tested:
            size = len(first.counts[variable])
            drawn = [np.bincount(rows[variable], minlength=size) for rows in tables]
            means = [
                np.bincount(rows[variable], decisions, size) / np.maximum(counts, 1)
                for rows, decisions, counts in zip(tables, centred, drawn, strict=True)
            ]
            for side, profile in enumerate(profiles):
                profile[variable] = np.where(drawn[side], means[side], means[1 - side])
        return profiles

    def shifts(self, product: Product, changes: Sequence[tuple[int, Counts]]) -> list[float]:
        """How much each change raises the rate. Only the rows that it moves are scored again."""
        rows = self._rows(product)
        (before,) = self._decide([rows])
        had: list[int] = []

        def moved_rows(variable: int, counts: Counts) -> CellColumns:
            redrawn = self._cells(variable, counts)
            moved = np.flatnonzero(redrawn != rows[variable])
            had.append(int(before[moved].sum()))
            return [column[moved] for column in (*rows[:variable], redrawn, *rows[variable + 1 :])]

        have = [int(each.sum()) for each in self._decide(moved_rows(*each) for each in changes)]
        return [(new - old) / self.draws for new, old in zip(have, had, strict=True)]

    def _rows(self, product: Product) -> list[Ints]:
        rows: list[Ints] = [np.zeros(self.draws, np.uint8)] * len(product.counts)
        for variable in self.tested:
            rows[variable] = self._cells(variable, product.counts[variable])
        return rows

    def _cells(self, variable: int, counts: Counts) -> Ints:
        numbers = np.random.default_rng([self.options.seed, variable]).random(self.draws)
        return cells_at(counts, numbers)

    def _decide(self, tables: Iterable[CellColumns]) -> Iterator[Bools]:
        """Each table's decisions. Many small tables are scored far faster as one."""
        for batch in _batches(tables):
            cells = [np.concatenate(columns) for columns in zip(*batch, strict=True)]
            decisions = favoured(self.model, cells, self.options.jobs)
            yield from np.split(decisions, np.cumsum([len(table[0]) for table in batch[:-1]]))


def _batches(tables: Iterable[CellColumns]) -> Iterator[list[CellColumns]]:
    batch: list[CellColumns] = []
    size = 0
    for table in tables:
        if size > _CELLS_AT_ONCE:
            yield batch
            batch, size = [], 0
        batch.append(table)
        size += len(table) * len(table[0])
    if batch:
        yield batch
