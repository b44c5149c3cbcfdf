"""Comparing what a certificate claims with what was recomputed."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

# A lower and an upper end. A `Span` is None where the value is undefined.
Ends = tuple[Fraction, Fraction]
Span = Ends | None


class Refuted(Exception):
    """The certificate claims something that does not follow from the model and the table."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Refuted(problem)


def text(value: Fraction) -> str:
    # Decimal has no limit on digits, where str(int) has.
    numerator, denominator = (str(Decimal(part)) for part in value.as_integer_ratio())
    return numerator if denominator == "1" else f"{numerator}/{denominator}"


def bound(span: Span) -> dict[str, str] | None:
    return span and {"lower": text(span[0]), "upper": text(span[1])}


def read_ends(entry: Any) -> Ends:
    ends = (f"{entry[end]}/1".split("/") for end in ("lower", "upper"))
    lower, upper = (Fraction(_whole(parts[0]), _whole(parts[1])) for parts in ends)
    return lower, upper


def _whole(digits: str) -> int:
    require(digits.isdecimal(), "a bound is not a fraction")
    return int(Decimal(digits))


def compare(claimed: Any, true: Any, place: str) -> None:
    """Require the claim to hold every recomputed value. Objects may carry further keys."""
    if isinstance(true, dict) and isinstance(claimed, dict):
        for key, value in true.items():
            require(key in claimed, f"{place}.{key} is absent")
            compare(claimed[key], value, f"{place}.{key}")
    elif isinstance(true, list) and isinstance(claimed, list):
        require(len(claimed) == len(true), f"{place} has {len(claimed)} entries, not {len(true)}")
        for index, value in enumerate(true):
            compare(claimed[index], value, f"{place}[{index}]")
    elif type(claimed) is not type(true) or claimed != true:
        raise Refuted(f"{place} is {claimed!r:.60}, but recomputing gives {true!r:.60}")
