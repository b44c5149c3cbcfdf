"""Variables: columns as the user thinks of them, cut into the cells that the model tells apart."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._ir.arrays import Floats, Ints, narrow
from fairverify._ir.cells import CellSet

Value = str | int | float | bool


class IntervalText(str):
    """A category from `pandas.cut`, as text that keeps the interval itself."""

    def __init__(self, interval: object) -> None:
        self.interval = interval

    @property
    def spellings(self) -> tuple[str, str]:
        """pandas writes whole ends as floats where the column has a gap."""
        whole = re.sub(r"\.0\b", "", self)
        return whole, re.sub(r"([(\[ ]-?\d+)(?=[,)\]])", r"\1.0", whole)


@dataclass(frozen=True)
class Numeric:
    """A number in raw units.

    Cell `i` holds `cuts[i - 1] < x <= cuts[i]`. One more cell holds everything above the last
    cut, and the last cell is a missing value.
    """

    name: str
    cuts: tuple[float, ...]
    takes_missing: bool = False
    takes_infinite: bool = False
    # Whether the table holds only whole numbers here.
    whole: bool = False
    # Whether the model varies within a cell, as a linear term does. Its trees are then right only
    # at the cuts that it was read with, which are all the values that the source holds.
    pointwise: bool = False

    @property
    def size(self) -> int:
        return len(self.cuts) + 2

    @property
    def missing(self) -> int:
        return self.size - 1

    @property
    def domain(self) -> CellSet:
        """The cells that the model accepts."""
        return (1 << self.missing + self.takes_missing) - 1

    def interval(self, start: int, stop: int) -> tuple[float, float]:
        """The `(above, up to)` ends of the cells from `start` to before `stop`."""
        low = self.cuts[start - 1] if start else -math.inf
        high = self.cuts[stop - 1] if stop <= len(self.cuts) else math.inf
        return low, high

    def cells_of(self, values: Floats) -> Ints:
        # NaN sorts after infinity, so it lands in the last cell.
        return narrow(np.searchsorted(self._tops, values), self.size)

    def representatives(self) -> Floats:
        """One value from each cell."""
        above = math.nextafter(self.cuts[-1], math.inf) if self.cuts else 0.0
        return np.array([*self.cuts, above, math.nan])

    @cached_property
    def _tops(self) -> Floats:
        return np.array([*self.cuts, math.inf])


@dataclass(frozen=True)
class Categorical:
    """One cell per category, then one for values that the model never saw, then missing."""

    name: str
    categories: tuple[Value, ...]
    takes_missing: bool = False
    takes_unseen: bool = False
    # Where the model reads this variable as 0/1 columns: for each cell, the input that is 1 there,
    # or None where all are 0.
    indicators: tuple[str | None, ...] = ()

    @property
    def size(self) -> int:
        return len(self.categories) + 2

    @property
    def unseen(self) -> int:
        return self.size - 2

    @property
    def missing(self) -> int:
        return self.size - 1

    @property
    def domain(self) -> CellSet:
        """The cells that the model accepts."""
        known = (1 << self.unseen) - 1
        return known | self.takes_unseen << self.unseen | self.takes_missing << self.missing


Variable = Numeric | Categorical


def all_cells(variable: Variable) -> CellSet:
    return (1 << variable.size) - 1
