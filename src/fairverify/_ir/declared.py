"""A population that is written down, cut into the cells that one question tells apart.

Every variable lies on the real line. A text is its place in the variable's list of values.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.conditions import Sign
from fairverify._ir.model import Model
from fairverify._ir.problem import Group, Rate
from fairverify._ir.variables import Box, CellSet

# The numbers below this one, and with True the number itself. Cuts sort as they lie on the line.
Cut = tuple[Fraction, bool]


@dataclass(frozen=True, eq=False)
class Points:
    """None is a missing value."""

    points: tuple[Fraction | None, ...]
    weights: tuple[Fraction, ...]
    operands = ()

    @property
    def possible(self) -> Iterator[Fraction | None]:
        return compress(self.points, self.weights)


@dataclass(frozen=True, eq=False)
class Bins:
    """A bin by its weight, then uniformly within it."""

    edges: tuple[Fraction, ...]
    weights: tuple[Fraction, ...]
    operands = ()


@dataclass(frozen=True, eq=False)
class Normal:
    mean: Fraction
    variance: Fraction
    # Whether it is the variable's logarithm that is normal.
    is_log: bool = False
    operands = ()


@dataclass(frozen=True, eq=False)
class Extreme:
    """The largest or smallest of some earlier variables and a number. Missing if any of them is."""

    is_max: bool
    operands: tuple[int, ...]
    number: Fraction | None

    def of(self, operands: Sequence[Floats]) -> Floats:
        number = [] if self.number is None else [np.full_like(operands[0], float(self.number))]
        return np.asarray((np.max if self.is_max else np.min)([*operands, *number], axis=0))


Law = Points | Bins | Normal | Extreme


class Within(NamedTuple):
    axis: int
    cells: CellSet


class Total(NamedTuple):
    """Whether `sum sign bound` has the truth `wanted`. It is false if a term is None."""

    # For each axis, what each of its cells adds to the sum.
    terms: tuple[tuple[int, tuple[Fraction | None, ...]], ...]
    sign: Sign
    bound: Fraction
    wanted: bool


class Junction(NamedTuple):
    """All of the parts, or any of them."""

    is_all: bool
    parts: tuple["Test", ...]


Test = bool | Within | Total | Junction


@dataclass(frozen=True, eq=False)
class Axis:
    """Cell `i` lies between `cuts[i - 1]` and `cuts[i]`. The last cell is a missing value.

    A variable that takes only listed values is cut just after each, so each is a cell. The
    operands of an `Extreme` are cut at least where the result is.
    """

    name: str
    cuts: tuple[Cut, ...]
    # The first case whose test holds applies. The last test is True.
    cases: tuple[tuple[Test, Law], ...]

    @property
    def missing(self) -> int:
        return len(self.cuts) + 1

    @property
    def whole(self) -> CellSet:
        return (2 << self.missing) - 1

    @cached_property
    def single(self) -> CellSet:
        """The cells that lie between two cuts at one number."""
        return sum(2 << cell for cell, (a, b) in enumerate(pairwise(self.cuts)) if a[0] == b[0])

    def cell_of(self, point: Fraction | None) -> int:
        return self.missing if point is None else bisect_left(self.cuts, (point, True))

    def below(self, cut: Cut) -> CellSet:
        return (1 << bisect_right(self.cuts, cut)) - 1

    def cells_among(self, cuts: Sequence[Cut]) -> tuple[int, ...]:
        """For each cell, the one in which it lies under coarser cuts."""
        return (*(bisect_left(cuts, cut) for cut in self.cuts), len(cuts), len(cuts) + 1)


@dataclass(frozen=True, eq=False)
class DeclaredSlice:
    group: Group
    rate: Rate
    # The group and the label, as cells of axes.
    box: Box


@dataclass(frozen=True, eq=False)
class DeclaredProblem:
    """A model bound to a population file. Every axis comes after those that it depends on."""

    model: Model
    axes: tuple[Axis, ...]
    # The axes for positive rates. They differ where the file hides its label from those.
    unlabelled: tuple[Axis, ...]
    given: Test
    # For each of the model's variables: its axis, and its own cell for each cell of that axis.
    # A called model has none for a continuous axis: there the bits of each float are a cell.
    inputs: tuple[tuple[int, tuple[int, ...]], ...]
    # A group's slices follow each other.
    slices: tuple[DeclaredSlice, ...]
    # Cells on which the model fails, each with the message in case anyone is there.
    refused: tuple[tuple[Box, str], ...] = ()

    def axes_of(self, rate: Rate) -> tuple[Axis, ...]:
        return self.unlabelled if rate == "positive" else self.axes


def leaves(test: Test) -> Iterator[Within | Total]:
    if isinstance(test, Junction):
        for part in test.parts:
            yield from leaves(part)
    elif not isinstance(test, bool):
        yield test


def tested_axes(test: Test) -> set[int]:
    found = set()
    for leaf in leaves(test):
        found |= {leaf.axis} if isinstance(leaf, Within) else {axis for axis, _ in leaf.terms}
    return found


def joined(parts: Sequence[Test], *, is_all: bool) -> Test:
    """A flat junction without constants, or the constant or single part that it comes to."""
    kept: list[Test] = []
    for part in parts:
        if isinstance(part, bool):
            if part != is_all:
                return part
        elif isinstance(part, Junction) and part.is_all == is_all:
            kept += part.parts
        else:
            kept.append(part)
    if len(kept) > 1:
        return Junction(is_all, tuple(kept))
    return kept[0] if kept else is_all
