"""Variables: columns as the user thinks of them, cut into the cells that the model tells apart.

A set of cells is the bits of an integer. `describe` puts one in words, in raw columns and units.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairverify._ir.arrays import Bools, Floats, Ints, narrow

CellSet = int
# The cells allowed for each variable, by its index. A variable that is absent is free.
Box = Mapping[int, CellSet]


def cell_set(flags: Bools) -> CellSet:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def cell_flags(cells: CellSet, size: int) -> Bools:
    packed = np.frombuffer(cells.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def overlap(first: Box, second: Box) -> dict[int, CellSet]:
    return {**first, **{index: first.get(index, cells) & cells for index, cells in second.items()}}


def runs(cells: CellSet) -> Iterator[tuple[int, int]]:
    """Each stretch of adjacent cells, as its first cell and the one after its last."""
    while cells:
        lowest = cells & -cells
        carried = cells + lowest
        yield lowest.bit_length() - 1, (carried & -carried).bit_length() - 1
        cells &= carried


def members(cells: CellSet) -> list[int]:
    return [cell for start, stop in runs(cells) for cell in range(start, stop)]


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


def value_text(value: Value) -> str:
    """A value as reports write it: `1.0` is `1`."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


def cell_text(value: Value | None) -> str:
    return "(missing)" if value is None else value_text(value)


def group_name(group: Mapping[str, str]) -> str:
    """`sex=Female, age>=62`: a band brings its own sign."""
    signs = ("<", ">")
    return ", ".join(n + ("" if v.startswith(signs) else "=") + v for n, v in group.items())


def group_values(group: Mapping[str, str]) -> str:
    """`Female, >=62`, for where a heading names the attributes."""
    return ", ".join(group.values())


def describe_box(variables: tuple[Variable, ...], box: Box) -> list[str]:
    """One condition for each variable that the box narrows."""
    return [
        describe(variables[index], cells)
        for index, cells in box.items()
        if variables[index].domain & ~cells
    ]


def describe(variable: Variable, cells: CellSet) -> str:
    """A condition such as `25 <= age <= 61` or `race not in {Black, White}`."""
    cells &= variable.domain
    if not cells:
        return f"{variable.name} has no possible value"
    if cells == variable.domain:
        return f"{variable.name} is anything"
    if isinstance(variable, Categorical):
        return _categories(variable, cells)
    present = cells & ~(1 << variable.missing)
    options = [_interval(variable, start, stop) for start, stop in runs(present)]
    if present != cells:
        options.append(f"{variable.name} is missing")
    return options[0] if len(options) == 1 else f"({' or '.join(options)})"


def _categories(variable: Categorical, cells: CellSet) -> str:
    excluded = variable.domain & ~cells
    negated = bool(cells >> variable.unseen & 1) or (
        not variable.takes_unseen and excluded.bit_count() < cells.bit_count()
    )
    names = [*map(value_text, variable.categories), "(unseen)", "(missing)"]
    listed = [names[cell] for cell in members(excluded if negated else cells)]
    if len(listed) == 1:
        return f"{variable.name} {'!=' if negated else '='} {listed[0]}"
    return f"{variable.name} {'not in' if negated else 'in'} {{{', '.join(listed)}}}"


def _interval(variable: Numeric, start: int, stop: int) -> str:
    low, high = variable.interval(start, stop)
    name = variable.name
    if start == 0 and stop == variable.missing:
        return f"{name} is not missing"
    if variable.whole and all(math.isinf(end) or abs(end) < 2**53 for end in (low, high)):
        if math.isinf(low):
            return f"{name} <= {math.floor(high)}"
        least = math.floor(low) + 1
        if math.isinf(high):
            return f"{name} >= {least}"
        most = math.floor(high)
        return f"{name} = {most}" if least == most else f"{least} <= {name} <= {most}"
    (below, is_strict_below), (above, is_strict_above) = _shortest(low), _shortest(high)
    upper = f"{name} {'<' if is_strict_above else '<='} {above}"
    if start == 0:
        return upper
    if stop == variable.missing:
        return f"{name} {'>=' if is_strict_below else '>'} {below}"
    return f"{below} {'<=' if is_strict_below else '<'} {upper}"


def _shortest(cut: float) -> tuple[str, bool]:
    """The cut or, where that is shorter to write, the next float, and whether it is the latter."""
    text, following = value_text(cut), value_text(math.nextafter(cut, math.inf))
    return (following, True) if len(following) + 3 < len(text) else (text, False)
