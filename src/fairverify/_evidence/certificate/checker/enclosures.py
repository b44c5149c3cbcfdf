"""The probability of some cells under one law: a fraction, or two floats of MPFR around it.

MPFR rounds every operation in the direction asked for. The prover uses another library.
"""

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

from gmpy2 import RoundDown, RoundUp, context, mpfr, mpq

from fairverify._ir.declared import Axis, Bins, Normal, Points
from fairverify._ir.variables import runs

_BITS, _MOST_BITS = 256, 8192
_DOWN, _UP = context(precision=_BITS, round=RoundDown), context(precision=_BITS, round=RoundUp)
# An `mpq`, or `Between`.
Number = Any


@dataclass(frozen=True)
class Between:
    """A number above 0."""

    low: Any
    high: Any

    def __add__(self, other: Number) -> "Between":
        low, high = _floats(other)
        return Between(_DOWN.add(self.low, low), _UP.add(self.high, high))

    def __mul__(self, other: Number) -> Number:
        low, high = _floats(other)
        return Between(_DOWN.mul(self.low, low), _UP.mul(self.high, high)) if other else other

    __radd__, __rmul__ = __add__, __mul__


def ends(number: Number) -> tuple[Any, Any]:
    return (number.low, number.high) if isinstance(number, Between) else (number, number)


def share(part: Number, whole: Number) -> Number:
    if not part or not (isinstance(part, Between) or isinstance(whole, Between)):
        return part and part / whole
    (low, high), (least, most) = _floats(part), _floats(whole)
    return Between(_DOWN.div(low, most), min(_UP.div(high, least), mpfr(1)))


def _floats(number: Number, down: Any = _DOWN, up: Any = _UP) -> tuple[Any, Any]:
    low, high = ends(number)
    return mpfr(low, 0, down), mpfr(high, 0, up)


def cell_masses(axis: Axis, law: Points | Bins) -> dict[int, Number]:
    """Give the probability of each cell that has any."""
    masses: dict[int, Number] = {}
    if isinstance(law, Points):
        for point, weight in zip(law.points, law.weights, strict=True):
            cell = axis.cell_of(point)
            masses[cell] = masses.get(cell, 0) + mpq(weight)
    else:
        for (low, high), weight in zip(pairwise(law.edges), law.weights, strict=True):
            first, last = axis.cell_of(low), axis.cell_of(high)
            inside = [low, *(number for number, _ in axis.cuts[first:last]), high]
            for cell, (start, stop) in enumerate(pairwise(inside), first):
                masses[cell] = masses.get(cell, 0) + mpq(weight * (stop - start) / (high - low))
    return {cell: mass for cell, mass in masses.items() if mass}


def normal_mass(axis: Axis, law: Normal, cells: int) -> Number:
    edges = [None, *(number for number, _ in axis.cuts), None]
    # Cells without probability may join their neighbours, so that no needless end is rounded.
    for cell, (high, _) in enumerate(axis.cuts):
        cells |= (high == edges[cell] or (law.is_log and high <= 0)) << cell
    spans = runs(cells & axis.whole >> 1)
    return sum((_between(law, edges[start], edges[stop]) for start, stop in spans), mpq(0))


def _between(law: Normal, low: Fraction | None, high: Fraction | None) -> Number:
    """Enclose the probability between two numbers. None is no end."""
    if law.is_log and low is not None and low <= 0:
        low = None
    if high is not None and (high == low or (law.is_log and high <= 0)):
        return mpq(0)
    median = (1 if law.mean == 0 else None) if law.is_log else law.mean
    if all(end is None or end == median for end in (low, high)):
        return mpq(1) if low is high else mpq(1, 2)
    bits = _BITS
    while True:
        down, up = (context(precision=bits, round=way) for way in (RoundDown, RoundUp))
        start = (mpfr("-inf"),) * 2 if low is None else _scaled(law, low, down, up)
        stop = (mpfr("inf"),) * 2 if high is None else _scaled(law, high, down, up)
        if stop[1] < 0:
            # By symmetry, so that the difference is one of two small numbers.
            start, stop = ((down.minus(own[1]), up.minus(own[0])) for own in (stop, start))
        least = max(down.div(down.sub(down.erfc(start[1]), up.erfc(stop[0])), 2), mpfr(0))
        most = up.div(up.sub(up.erfc(start[0]), down.erfc(stop[1])), 2)
        if up.sub(most, least) <= down.div(least, 2**128) or (bits := 2 * bits) > _MOST_BITS:
            return Between(least, most)


def _scaled(law: Normal, number: Fraction, down: Any, up: Any) -> tuple[Any, Any]:
    """Its distance from the mean, in the units of erfc."""
    low, high = _floats(mpq(number), down, up)
    low, high = (down.log(low), up.log(high)) if law.is_log else (low, high)
    least, most = _floats(mpq(law.mean), down, up)
    low, high = down.sub(low, most), up.sub(high, least)
    least, most = _floats(mpq(2 * law.variance), down, up)
    units = down.sqrt(least), up.sqrt(most)
    return min(down.div(low, unit) for unit in units), max(up.div(high, unit) for unit in units)
