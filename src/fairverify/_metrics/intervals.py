"""Arithmetic on bounds. A result holds every value that its arguments allow; None is undefined."""

from collections.abc import Iterable, Iterator, Sequence

from sympy import Rational, S

from fairverify._ir.bound import Bound


def complement(value: Bound | None) -> Bound | None:
    return value and Bound(1 - value.upper, 1 - value.lower)


def weighted_sum(terms: Iterable[tuple[Rational, Bound | None]]) -> Bound | None:
    """With weights that are not negative. A term of weight 0 may be undefined."""
    lower = upper = S.Zero
    for weight, value in terms:
        if not weight:
            continue
        if value is None:
            return None
        was_exact = lower is upper
        lower += weight * value.lower
        upper = lower if was_exact and value.is_exact else upper + weight * value.upper
    return Bound(lower, upper)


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
    return Bound(part.lower / (part.lower + rest.upper), part.upper / (part.upper + rest.lower))


def gap(values: Sequence[Bound]) -> Bound | None:
    """The largest value minus the smallest."""
    if len(values) < 2:
        return None
    least = max(value.lower for value in values) - min(value.upper for value in values)
    return Bound(max(least, S.Zero), max(high - low for low, high in _farthest(values)))


def smallest_over_largest(values: Sequence[Bound]) -> Bound | None:
    """Undefined while every value may be 0."""
    largest = max((value.lower for value in values), default=S.Zero)
    if len(values) < 2 or not largest:
        return None
    most = min(value.upper for value in values) / largest
    return Bound(min(low / high for low, high in _farthest(values) if high), min(most, S.One))


def _farthest(values: Sequence[Bound]) -> Iterator[tuple[Rational, Rational]]:
    """Candidates for one value's lower end and another's upper end that lie farthest apart."""
    indices = range(len(values))
    lowest = min(indices, key=lambda index: values[index].lower)
    highest = max(indices, key=lambda index: values[index].upper)
    if lowest != highest:
        yield values[lowest].lower, values[highest].upper
        return
    others = [value for index, value in enumerate(values) if index != lowest]
    yield values[lowest].lower, max(value.upper for value in others)
    yield min(value.lower for value in others), values[highest].upper
