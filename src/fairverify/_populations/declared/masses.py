"""The probability that one case of a variable gives to a set of cells."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import accumulate, starmap
from math import prod
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq
from sympy import Rational, S

from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.declared import Axis, Bins, Normal, Points
from fairverify._ir.variables import CellSet, cell_set, runs

# flint's `fmpq`, or its `arb` ball once a normal's mass has entered. A ball's value is above 0.
Mass = Any
NOTHING, ALL = fmpq(0), fmpq(1)
# In bits: of the arithmetic, of each normal mass at least, and of the bounds that are reported.
PRECISION, _ACCURACY, _REPORTED = 192, 128, 64
_PRECISIONS = [PRECISION << doublings for doublings in range(6)]
# A probability below 2 to this power, about 1e-100000, is reported as 0 to that.
_LEAST_EXPONENT = -332_200


class CellMasses:
    """A distribution over one axis's cells."""

    def __init__(self, axis: Axis, law: Points | Bins | Normal | int) -> None:
        """A number in place of a law is the one cell that has all of the mass."""
        self.support = 1 << law if isinstance(law, int) else support(axis, law)
        self._masses: dict[CellSet, Mass] = {0: NOTHING, self.support: ALL}
        self._between: Callable[[int, int], Mass]
        if isinstance(law, Normal):
            self._between = partial(_of_normal, axis, cache(partial(_below_normal, law)))
        elif not isinstance(law, int):
            below = _below_points(axis, law) if isinstance(law, Points) else _below_bins(axis, law)
            self._between = lambda start, stop: _exact(below(stop) - below(start))

    def mass(self, cells: CellSet) -> Mass:
        cells &= self.support
        if cells not in self._masses:
            self._masses[cells] = sum(starmap(self._between, runs(cells)), NOTHING)
        return self._masses[cells]


def is_zero(mass: Mass) -> bool:
    return isinstance(mass, fmpq) and not mass


def product(masses: Sequence[Mass]) -> Mass:
    """To flint, 0 times a ball is a ball, which would count as a mass above 0."""
    return NOTHING if any(map(is_zero, masses)) else prod(masses, start=ALL)


def as_bound(mass: Mass) -> Bound:
    """A ball is rounded outwards, far enough that any other sound enclosure fits inside."""
    if isinstance(mass, fmpq):
        return Bound.exactly(ratio(int(mass.p), int(mass.q)))
    if not mass.is_finite():
        return ANY_RATE
    least = arb(2) ** _LEAST_EXPONENT
    if mass < least:
        return Bound(S.Zero, _rounded(least, 1))
    lower = _rounded(mass.lower(), -1) if mass > least else S.Zero
    return Bound(lower, min(_rounded(mass.upper(), 1), S.One) if mass < 1 else S.One)


def widened(bound: Bound, error: Fraction) -> Bound:
    """By the error, and then rounded outwards by far more than the width of any ball behind it.

    Rounding makes nothing possible or impossible, so a rate of exactly 0 or 1 stays.
    """
    if not error or bound.upper == 0 or bound.lower == 1:
        return bound
    with ctx.workprec(PRECISION):
        low, high = _exact(bound.lower) - _exact(error), _exact(bound.upper) + _exact(error)
        return Bound(as_bound(arb(low)).lower, as_bound(arb(high)).upper)


def _rounded(end: Mass, side: int) -> Rational:
    mantissa, exponent = map(int, end.man_exp())
    shift = mantissa.bit_length() - _REPORTED
    kept = (mantissa >> shift if shift >= 0 else mantissa << -shift) + 2 * side
    return ratio(kept, 1 << -exponent - shift)


def _exact(number: Fraction) -> Mass:
    return fmpq(int(number.numerator), int(number.denominator))


def support(axis: Axis, law: Points | Bins | Normal) -> CellSet:
    """The cells to which a law gives any probability."""
    if isinstance(law, Points):
        return sum(1 << cell for cell in set(map(axis.cell_of, law.possible)))
    cuts, cells = axis.cuts, 0
    if isinstance(law, Normal):
        cells = axis.whole >> 1 & ~(axis.below((Fraction(), True)) if law.is_log else 0)
    else:
        for start, stop in runs(cell_set(np.array(law.weights) > 0)):
            first = bisect_right(cuts, (law.edges[start], True))
            cells |= (2 << bisect_left(cuts, (law.edges[stop], False))) - (1 << first)
    return cells & ~axis.single


def _below_points(axis: Axis, law: Points) -> Callable[[int], Fraction]:
    """Gives the probability of all the cells below one."""
    held = sorted(zip(map(axis.cell_of, law.points), law.weights, strict=True))
    sums = [Fraction(), *accumulate(weight for _, weight in held)]
    return lambda cell: sums[bisect_left(held, (cell,))]


def _below_bins(axis: Axis, law: Bins) -> Callable[[int], Fraction]:
    edges, sums = law.edges, [Fraction(), *accumulate(law.weights)]

    @cache
    def below(cell: int) -> Fraction:
        if not 0 < cell <= len(axis.cuts):
            return sums[-1 if cell else 0]
        number = axis.cuts[cell - 1][0]
        if not 0 < (upper := bisect_right(edges, number)) < len(edges):
            return sums[-1 if upper else 0]
        low, high = edges[upper - 1 : upper + 1]
        return sums[upper - 1] + law.weights[upper - 1] * (number - low) / (high - low)

    return below


# A probability as 0 plus the lower tail, or as 1 plus the negated upper one, whichever is nearer.
_Tailed = tuple[int, Mass]


def _below_normal(law: Normal, number: Fraction, precision: int) -> _Tailed:
    """`precision` is that of the arithmetic, and here only keeps the remembered results apart."""
    if law.is_log and number <= 0:
        return 0, NOTHING
    point = _exact(number)
    if law.is_log:
        point = NOTHING if number == 1 else arb(point).log()
    if is_zero(distance := point - _exact(law.mean)):
        return 0, fmpq(1, 2)
    scaled = distance / arb(2 * _exact(law.variance)).sqrt()
    return (1, -scaled.erfc() / 2) if distance > 0 else (0, (-scaled).erfc() / 2)


def _of_normal(axis: Axis, below: Callable[..., _Tailed], start: int, stop: int) -> Mass:
    """The mass of a run of cells, with more bits where its two ends nearly cancel."""
    cuts = axis.cuts
    for bits in _PRECISIONS:
        with ctx.workprec(bits):
            low = below(cuts[start - 1][0], bits) if start else (0, NOTHING)
            high = below(cuts[stop - 1][0], bits) if stop <= len(cuts) else (1, NOTHING)
            mass = high[0] - low[0] + (high[1] - low[1])
        if isinstance(mass, fmpq) or mass.rel_accuracy_bits() >= _ACCURACY:
            break
    # Many billions of deviations out, flint gives only a ball around 0.
    return mass
