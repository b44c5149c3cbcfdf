"""The probability that one case of a variable gives to a set of cells."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import accumulate
from math import lcm, prod
from typing import Any

from flint import arb, ctx, fmpq
from sympy import Rational, S

from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.cells import CellSet, runs
from fairverify._ir.declared import Axis, Bins, Normal, Points
from fairverify._ir.distributions import RunningCount

# flint's `fmpq`, or its `arb` ball once a normal's mass has entered. A ball's value is above 0.
Mass = Any
NOTHING, ALL = fmpq(0), fmpq(1)
# In bits: of the arithmetic, of each normal mass at least, and of the bounds that are reported.
PRECISION, _ACCURACY, _REPORTED = 192, 128, 64
_MOST_PRECISION = 4096
# A probability below 2 to this power, about 1e-100000, is reported as 0 to that.
_LEAST_EXPONENT = -332_200


class CellMasses:
    """A distribution over one axis's cells."""

    def __init__(self, support: CellSet, between: Callable[[int, int], Mass]) -> None:
        """From the cells that have any probability, and the mass of each run of them."""
        self.support, self._between = support, between
        self._masses: dict[CellSet, Mass] = {0: NOTHING, support: ALL}

    @classmethod
    def of(cls, axis: Axis, law: Points | Bins | Normal) -> "CellMasses":
        if isinstance(law, Normal):
            return cls(support(axis, law), partial(_of_normal, axis, cache(partial(_tail, law))))
        between = _of_points(axis, law) if isinstance(law, Points) else _of_bins(axis, law)
        return cls(support(axis, law), between)

    def mass(self, cells: CellSet) -> Mass:
        cells &= self.support
        if cells not in self._masses:
            self._masses[cells] = sum((self._between(*run) for run in runs(cells)), NOTHING)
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
        low, high = (
            arb(_exact(bound.lower) - _exact(error)),
            arb(_exact(bound.upper) + _exact(error)),
        )
        return Bound(as_bound(low).lower, as_bound(high).upper)


def _rounded(end: Mass, side: int) -> Rational:
    mantissa, exponent = map(int, end.man_exp())
    shift = mantissa.bit_length() - _REPORTED
    kept = (mantissa >> shift if shift >= 0 else mantissa << -shift) + 2 * side
    return ratio(kept, 1 << -exponent - shift)


def _exact(number: Fraction) -> Mass:
    return fmpq(int(number.numerator), int(number.denominator))


def support(axis: Axis, law: Points | Bins | Normal) -> CellSet:
    if isinstance(law, Points):
        pairs = zip(law.points, law.weights, strict=True)
        return sum(1 << cell for cell in {axis.cell_of(point) for point, w in pairs if w})
    cuts, cells = axis.cuts, 0
    if isinstance(law, Normal):
        cells = axis.whole >> 1 & ~(axis.below((Fraction(), True)) if law.is_log else 0)
    else:
        for start, stop in runs(sum(1 << at for at, weight in enumerate(law.weights) if weight)):
            first = bisect_right(cuts, (law.edges[start], True))
            cells |= (2 << bisect_left(cuts, (law.edges[stop], False))) - (1 << first)
    return cells & ~axis.single


def _of_points(axis: Axis, law: Points) -> Callable[[int, int], Mass]:
    scale = lcm(*{weight.denominator for weight in law.weights})
    counts = (weight.numerator * (scale // weight.denominator) for weight in law.weights)
    running = RunningCount.sparse(zip(map(axis.cell_of, law.points), counts, strict=True))
    return lambda start, stop: fmpq(running.count((1 << stop) - (1 << start)), scale)


def _of_bins(axis: Axis, law: Bins) -> Callable[[int, int], Mass]:
    edges, sums = law.edges, [NOTHING, *accumulate(map(_exact, law.weights))]

    @cache
    def below(cell: int) -> Mass:
        if not 0 < cell <= len(axis.cuts):
            return ALL if cell else NOTHING
        number = axis.cuts[cell - 1][0]
        if not 0 < (upper := bisect_right(edges, number)) < len(edges):
            return ALL if upper else NOTHING
        low, high = _exact(edges[upper - 1]), _exact(edges[upper])
        return sums[upper - 1] + (sums[upper] - sums[upper - 1]) * (_exact(number) - low) / (
            high - low
        )

    return lambda start, stop: below(stop) - below(start)


# Whether a point is above the median, and the probability beyond it on that side.
_Tail = tuple[bool, Mass]


def _tail(law: Normal, number: Fraction, precision: int) -> _Tail:
    """`precision` is that of the arithmetic, and here only keeps the remembered results apart."""
    if law.is_log and number <= 0:
        return False, NOTHING
    is_rational = not law.is_log or number == 1
    point = (
        (NOTHING if law.is_log else _exact(number)) if is_rational else arb(_exact(number)).log()
    )
    distance = point - _exact(law.mean)
    if is_zero(distance):
        return False, fmpq(1, 2)
    is_above = bool(distance > 0)
    scaled = distance / arb(2 * _exact(law.variance)).sqrt()
    return is_above, (scaled if is_above else -scaled).erfc() / 2


def _of_normal(axis: Axis, tail: Callable[[Fraction, int], _Tail], start: int, stop: int) -> Mass:
    """From the nearer tail, and with more bits where the two ends nearly cancel."""
    precision = PRECISION
    while True:
        with ctx.workprec(precision):
            is_above, low = tail(axis.cuts[start - 1][0], precision) if start else (False, NOTHING)
            is_last = stop > len(axis.cuts)
            ends_above, high = (
                (True, NOTHING) if is_last else tail(axis.cuts[stop - 1][0], precision)
            )
            if is_above:
                mass = low - (high if ends_above else 1 - high)
            else:
                mass = (1 - high if ends_above else high) - low
        if isinstance(mass, fmpq) or mass.rel_accuracy_bits() >= _ACCURACY:
            return mass
        if precision > _MOST_PRECISION:
            # Many billions of deviations out, flint gives only a ball around 0.
            return mass
        precision *= 2
