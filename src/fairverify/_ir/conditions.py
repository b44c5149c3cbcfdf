"""Conditions on one input, and their exact truth on rows. A missing value fails every test."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from fairverify._ir.arrays import Bools, Floats

# One array per column, or a matrix with a row per column.
Rows = Sequence[Floats] | Floats
Sign = Literal["<", "<=", "="]


def as_decimal(value: float) -> Fraction:
    """The decimal that a float prints as, so that 0.1 + 0.2 is 0.3. Infinity tops every float."""
    if math.isinf(value):
        return Fraction(2**1024 if value > 0 else -(2**1024))
    return Fraction(repr(float(value)))


def float_at_most(number: Fraction) -> float:
    """The largest float whose decimal is at most this number."""
    if abs(number) > as_decimal(sys.float_info.max):
        return sys.float_info.max if number > 0 else -math.inf
    nearest = float(number)
    return nearest if as_decimal(nearest) <= number else math.nextafter(nearest, -math.inf)


@dataclass(frozen=True)
class Among:
    """One column lies in one of these closed ranges."""

    column: int
    ranges: tuple[tuple[float, float], ...]
    or_missing: bool = False

    @property
    def cuts(self) -> list[float]:
        return [end for low, high in self.ranges for end in (math.nextafter(low, -math.inf), high)]

    def holds(self, values: Floats) -> Bools:
        inside: Bools = np.isnan(values) & self.or_missing
        for low, high in self.ranges:
            inside |= (low <= values) & (values <= high)
        return inside


@dataclass(frozen=True)
class Term:
    """A numeric column, or a number for each cell of a categorical one. None is no number."""

    column: int
    by_cell: tuple[Fraction | None, ...] | None = None

    def floats(self, values: Floats) -> Floats:
        if self.by_cell is None:
            return values
        numbers = np.array([math.nan if n is None else float(n) for n in self.by_cell])
        return numbers[np.nan_to_num(values, nan=-1).astype(np.intp)]


@dataclass(frozen=True)
class Linear:
    """A weighted sum over several columns, compared with a number."""

    terms: tuple[tuple[Term, Fraction], ...]
    sign: Sign
    bound: Fraction

    def holds(self, rows: Rows) -> Bools:
        values = np.array([term.floats(rows[term.column]) for term, _ in self.terms])
        weights = np.array([float(weight) for _, weight in self.terms])
        with np.errstate(all="ignore"):
            excess = weights @ values - float(self.bound)
            doubt = (np.abs(weights) @ np.abs(values) + abs(float(self.bound))) * 1e-9 + 1e-200
            result: Bools = (excess < 0) & (self.sign != "=")
            # Floats settle only the rows that are far from the bound.
            close = ~(np.abs(excess) > doubt) & ~np.isnan(values).any(axis=0)
        if close.any():
            distinct, back = np.unique(values[:, close], axis=1, return_inverse=True)
            result[close] = np.array([*map(self._exactly, distinct.T.tolist())])[back]
        return result

    def _exactly(self, values: list[float]) -> bool:
        pairs = zip(self.terms, values, strict=True)
        total = sum((weight * as_decimal(value) for (_, weight), value in pairs), Fraction())
        return compares(total, self.sign, self.bound)


@dataclass(frozen=True)
class Not:
    part: "Formula"


@dataclass(frozen=True)
class All:
    parts: tuple["Formula", ...]


Formula = Among | Linear | Not | All
TRUE = All(())


def any_of(parts: Sequence[Formula]) -> Formula:
    return Not(All(tuple(map(Not, parts))))


def compares(left: Fraction, sign: Sign, right: Fraction) -> bool:
    return left == right if sign == "=" else left < right or (sign == "<=" and left == right)


def atoms(formula: Formula) -> Iterator[Among | Linear]:
    if isinstance(formula, Among | Linear):
        yield formula
    else:
        for part in formula.parts if isinstance(formula, All) else (formula.part,):
            yield from atoms(part)


def linked_columns(formula: Formula) -> set[int]:
    """The columns in sums, whose cells do not settle the formula."""
    sums = [atom for atom in atoms(formula) if isinstance(atom, Linear)]
    return {term.column for atom in sums for term, _ in atom.terms}


def named_columns(formula: Formula) -> set[int]:
    alone = {atom.column for atom in atoms(formula) if isinstance(atom, Among)}
    return alone | linked_columns(formula)


def holds(formula: Formula, rows: Rows) -> Bools:
    """Whether each row meets the formula."""
    if isinstance(formula, Among):
        return formula.holds(rows[formula.column])
    if isinstance(formula, Linear):
        return formula.holds(rows)
    if isinstance(formula, Not):
        return ~holds(formula.part, rows)
    result = np.ones(len(rows[0]), np.bool_)
    for part in formula.parts:
        result &= holds(part, rows)
    return result
