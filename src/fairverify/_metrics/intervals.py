"""Arithmetic on bounds. A result holds every value that its arguments allow; None is undefined."""

from collections.abc import Iterable, Iterator, Sequence

from sympy import QQ, Rational, S
from sympy.external.gmpy import MPQ

from fairverify._ir.bound import Bound, ratio


def complement(value: Bound | None) -> Bound | None:
    return value and _bound(1 - _ground(value.upper), 1 - _ground(value.lower))


def weighted_sum(terms: Iterable[tuple[Rational, Bound | None]]) -> Bound | None:
    """With weights that are not negative. A term of weight 0 may be undefined."""
    lower = upper = QQ.zero
    for weight, value in terms:
        if not weight:
            continue
        if value is None:
            return None
        lower += _ground(weight) * _ground(value.lower)
        upper += _ground(weight) * _ground(value.upper)
    return _bound(lower, upper)


def mean(values: Sequence[Bound | None]) -> Bound | None:
    return weighted_sum((Rational(1, len(values)), value) for value in values) if values else None


def larger(first: Bound | None, second: Bound | None) -> Bound | None:
    if first is None or second is None:
        return None
    return Bound(max(first.lower, second.lower), max(first.upper, second.upper))


def quotient(top: Bound | None, bottom: Bound | None) -> Bound | None:
    """Undefined unless the divisor is certainly above 0."""
    if top is None or bottom is None or not bottom.lower:
        return None
    return Bound(top.lower / bottom.upper, top.upper / bottom.lower)


def share(part: Bound | None, rest: Bound | None) -> Bound | None:
    """`part / (part + rest)`."""
    if part is None or rest is None or not (part.upper or rest.upper):
        return None
    if not (part.lower or rest.lower):
        # It may be 0/0, and so left out. Only the widest bound commits to neither case.
        return Bound(S.Zero, S.One)
    (low, rest_low), (high, rest_high) = _ends([part, rest])
    return _bound(low / (low + rest_high), high / (high + rest_low))


def gap(values: Sequence[Bound]) -> Bound | None:
    """The largest value minus the smallest."""
    if len(values) < 2:
        return None
    lows, highs = _ends(values)
    most = max(high - low for low, high in _farthest(lows, highs))
    return _bound(max(max(lows) - min(highs), QQ.zero), most)


def smallest_over_largest(values: Sequence[Bound]) -> Bound | None:
    """Undefined while every value may be 0."""
    lows, highs = _ends(values)
    if len(values) < 2 or not any(lows):
        return None
    least = min(low / high for low, high in _farthest(lows, highs) if high)
    return _bound(least, min(min(highs) / max(lows), QQ.one))


def certain_extreme(values: Sequence[Bound], *, largest: bool) -> int | None:
    """The index of a value that is certainly level with or beyond all the others."""
    near, far = _ends(values)
    if not largest:
        near, far = [-end for end in far], [-end for end in near]
    best = near.index(max(near))
    return best if all(end <= near[best] for end in far[:best] + far[best + 1 :]) else None


def _ground(value: Rational) -> MPQ:
    """In sympy's ground type, which computes and compares many times faster than `Rational`."""
    return MPQ(value.p, value.q)


def _ends(values: Sequence[Bound]) -> tuple[list[MPQ], list[MPQ]]:
    lows = [_ground(value.lower) for value in values]
    exact = all(value.lower is value.upper for value in values)
    return lows, lows if exact else [_ground(value.upper) for value in values]


def _bound(lower: MPQ, upper: MPQ) -> Bound:
    low = ratio(lower.numerator, lower.denominator)
    return Bound(low, low if lower == upper else ratio(upper.numerator, upper.denominator))


def _farthest(lows: list[MPQ], highs: list[MPQ]) -> Iterator[tuple[MPQ, MPQ]]:
    """Candidates for one value's lower end and another's upper end that lie farthest apart."""
    lowest, highest = lows.index(min(lows)), highs.index(max(highs))
    if lowest != highest:
        yield lows[lowest], highs[highest]
        return
    yield lows[lowest], max(highs[:lowest] + highs[lowest + 1 :])
    yield min(lows[:lowest] + lows[lowest + 1 :]), highs[highest]
