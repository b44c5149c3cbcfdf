"""What every population offers to the engines, and the three that need only frequencies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np
from sympy import Rational

from fairverify._ir.arrays import Bools
from fairverify._ir.bound import ratio
from fairverify._ir.distributions import Network, Product, RunningCount, side_by_side
from fairverify._ir.variables import Box, CellSet
from fairverify._populations.tally import Pooling, Tally

# For each slice, a probability as the factors of a product. None where the slice has no rate.
Factors = list[list[Rational] | None]


class TablePopulation:
    """A way to draw the members of each of a table's slices."""

    name: ClassVar[str]
    # One line for reports.
    meaning: ClassVar[str]

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        self.tally, self.problem, self.pooled = tally, tally.problem, pooled

    @cached_property
    def products(self) -> list[Product]:
        """Each slice's frequencies, from its own rows or pooled across groups."""
        if self.pooled:
            return Pooling(self.problem).products()
        columns = [map(tuple, table.tolist()) for table in self.tally.cells]
        return [Product(counts) for counts in zip(*columns, strict=True)]

    @cached_property
    def marginals(self) -> list[RunningCount]:
        return side_by_side(self.products)

    @cached_property
    def defined(self) -> Bools:
        """Which slices have anyone to draw."""
        if self.pooled:
            return np.array([all(map(any, product.counts)) for product in self.products])
        return self.tally.weight.astype(bool)

    def coins(self, conditions: Iterable[tuple[int, CellSet]]) -> Factors:
        """Give the frequency of each of some sets of a variable's cells."""
        counts = [(self.marginals[v].count(c), self.marginals[v].below[-1]) for v, c in conditions]
        return [
            [ratio(count[index], total[index]) for count, total in counts] if has else None
            for index, has in enumerate(self.defined)
        ]

    def factors(self, box: Box) -> Factors:
        """The box's probability, written out for `--paths`: by default a coin for each variable."""
        return self.coins(box.items())


class BoxPopulation(TablePopulation, ABC):
    """It draws inputs that the table does not hold, so an ensemble needs a search."""

    @abstractmethod
    def distribution(self, slice_index: int) -> Network:
        """That of one defined slice."""


class Independent(BoxPopulation):
    name = "independent"
    meaning = "each column drawn on its own from its frequencies"

    def distribution(self, slice_index: int) -> Product:
        return self.products[slice_index]


class Observed(TablePopulation):
    name = "observed"
    meaning = "the rows as they are"

    def factors(self, box: Box) -> Factors:
        shares = self.tally.shares(self.problem.rows_in(box))
        return [None if share is None else [share] for share in shares]


class PerSplit(TablePopulation):
    """Two tests on one variable are independent here, so no distribution over cells lies behind."""

    name = "per-split"
    meaning = "each test a fresh coin with its frequency, as in the paper"
