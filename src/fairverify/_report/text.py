"""Numbers and names for people to read."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TypeAlias

from sympy import Rational, S

from fairverify._ir.bound import Bound, rational
from fairverify._ir.variables import Value, group_name
from fairverify._verdict import Basis, Verdict

_MOST_DECIMALS = 12
# Some spreadsheets skip spaces first, and some take the full-width signs as well.
FORMULA_START = r"^([\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
Number: TypeAlias = Rational | Fraction


def risk_text(risk: float) -> str:
    """As it is typed: 1e-12, 1e-6, 0.05."""
    return f"{risk:.12g}".replace("e-0", "e-")


def level(confidence: float) -> str:
    """With every digit that was typed: 95%, 99.99%."""
    return f"{confidence * 100:.10g}%"


def basis_words(verdict: Verdict, basis: Basis, risk: float) -> str:
    """Say what a verdict rests on, for a headline."""
    if basis == "sampled":
        return f"sampled; chance of error under {risk_text(risk)}"
    return "" if verdict == "undecided" else "proved"


def confidence_words(confidence: float) -> str:
    """Say what a verdict from a table's rows rests on, for a headline."""
    return f"at {level(confidence)} confidence" if confidence else "on these rows"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def spoken(group: Mapping[str, str]) -> str:
    """A group in a sentence. A value that is no word, such as a code, needs its attribute."""
    return " / ".join(
        value
        if len(value) > 3 and value[0].isalpha() and value not in ("True", "False")
        else group_name({name: value})
        for name, value in group.items()
    )


def in_words(items: Iterable[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    listed = list(items)
    first, last = ", ".join(listed[:-1]), "".join(listed[-1:])
    return f"{first} and {last}" if first and last else first or last


def left_out(small_groups: int, *others: str | int | None) -> list[str]:
    """Say whom a verdict does not cover, if anyone. Those of `others` that are empty are nobody."""
    parts = [small_groups and counted(small_groups, "small group"), *others]
    named = in_words(str(part) for part in parts if part)
    return [f"That leaves out {named}."] if named else []


def as_bound(value: Bound | Number) -> Bound:
    return value if isinstance(value, Bound) else Bound.exactly(rational(value))


def is_narrow(bound: Bound) -> bool:
    """The enclosure of an irrational value is far narrower than anything that is shown."""
    return bound.is_exact or bool((bound.upper - bound.lower) * 10**15 < 1)


def decimal(
    value: Bound | Number | None, *, apart_from: Number | None = None, places: int = 3
) -> str:
    """An exact value rounded to nearest, or open bounds rounded outwards.

    More places are shown where the value would look like 0, 1 or `apart_from` without being it.
    """
    if value is None:
        return "-"
    bound, marks = as_bound(value), [S.Zero, S.One, rational(apart_from or S.Zero)]
    for digits in range(places, _MOST_DECIMALS + 1):
        scale = 10**digits
        if not is_narrow(bound):
            low, high = _floor(bound.lower * scale), -_floor(-bound.upper * scale)
            if high - low > 2 or digits >= 6:
                return f"[{_fixed(low, digits)}, {_fixed(high, digits)}]"
            continue
        nearest = _floor(bound.lower * scale + S.Half)
        if all(bound.lower == mark or nearest != mark * scale for mark in marks):
            return _fixed(nearest, digits)
    return "~" + _fixed(nearest, _MOST_DECIMALS).rstrip("0").rstrip(".")


def span(bound: Bound | None, apart_from: Rational, places: int = 3) -> str:
    """Like `decimal`, with open bounds in words."""
    return decimal(bound, apart_from=apart_from, places=places).strip("[]").replace(", ", " to ")


def percent(share: Bound | Number | None, places: int = 1) -> str:
    if share is None:
        return "-"
    rate = as_bound(share)
    return span(Bound(rate.lower * 100, rate.upper * 100), Rational(100), places) + "%"


def limit_text(limit: Number) -> str:
    """A limit as the user would write it: 0.8, or 1/3."""
    if (limit * 10**_MOST_DECIMALS).denominator != 1:
        return str(limit)
    return _fixed(int(limit * 10**_MOST_DECIMALS), _MOST_DECIMALS).rstrip("0").rstrip(".")


def _floor(value: Rational) -> int:
    return int(value.numerator) // int(value.denominator)


def _fixed(scaled: int, digits: int) -> str:
    whole, part = divmod(abs(scaled), 10**digits)
    return f"{'-' if scaled < 0 else ''}{whole}" + (f".{part:0{digits}}" if digits else "")


def spreadsheet_text(rows: Iterable[Iterable[Value | None]]) -> str:
    """A header and rows for people to open. Text that could start a formula gets a `'` first."""
    text = io.StringIO()
    # Quoting all text also protects it where a spreadsheet splits on `;` or tabs.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def _defused(cell: Value | None) -> Value | None:
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if re.match(FORMULA_START, text) else text
