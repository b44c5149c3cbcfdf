"""Numbers and names for people to read."""

from collections.abc import Iterable, Mapping

from rich.table import Table
from rich.text import Text
from sympy import Rational, S

from fairverify._errors import printable
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name
from fairverify._verdict import Basis, Verdict

VERDICT_STYLES: dict[Verdict, str] = {"holds": "green", "violated": "red", "undecided": "yellow"}
_MOST_DECIMALS = 12


def plain(text: str, style: str = "") -> Text:
    """Text that the terminal shows as it is: no markup, no emoji codes, no control characters."""
    return Text(printable(text), style=style)


def labelled(label: str, text: str, style: str = "dim") -> Text:
    return Text.assemble((f"{label:<8} ", style), plain(text))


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


def basis_text(verdict: Verdict, basis: Basis, risk: float) -> str:
    """What follows a verdict's word."""
    if basis == "sampled":
        return f" (sampled; chance of error under {risk_text(risk)})"
    return "" if verdict == "undecided" else " (proved)"


def confidence_text(confidence: float) -> str:
    """What follows the word of a verdict that was reached from a table's rows."""
    return f" (at {level(confidence)} confidence)" if confidence else " (on these rows)"


def verdict_lines(verdict: Verdict, reasons: Iterable[str], basis: str = "") -> list[Text]:
    headline = plain(verdict.upper() + basis, f"bold {VERDICT_STYLES[verdict]}")
    return [headline, *(plain(f"  {reason}") for reason in reasons)]


def grid(*headers: str, right: tuple[int, ...] = ()) -> Table:
    """A table without borders. `right` lists the columns to align right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        table.add_column(
            plain(header), justify="right" if index in right else "left", overflow="fold"
        )
    return table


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


def is_narrow(bound: Bound) -> bool:
    """The enclosure of an irrational value is far narrower than anything that is shown."""
    return bound.is_exact or bool((bound.upper - bound.lower) * 10**15 < 1)


def decimal(bound: Bound | None, *, apart_from: Rational | None = None, places: int = 3) -> str:
    """An exact value rounded to nearest, or open bounds rounded outwards.

    More places are shown where the value would look like 0, 1 or `apart_from` without being it.
    """
    if bound is None:
        return "-"
    marks = [S.Zero, S.One] if apart_from is None else [S.Zero, S.One, apart_from]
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


def percent(rate: Bound | None, places: int = 1) -> str:
    if rate is None:
        return "-"
    return span(Bound(rate.lower * 100, rate.upper * 100), Rational(100), places) + "%"


def limit_text(limit: Rational) -> str:
    """A limit as the user would write it: 0.8, or 1/3."""
    if (limit * 10**_MOST_DECIMALS).denominator != 1:
        return str(limit)
    return _fixed(int(limit * 10**_MOST_DECIMALS), _MOST_DECIMALS).rstrip("0").rstrip(".")


def bar(bound: Bound | None, largest: Rational, width: int = 10) -> str:
    """Solid up to the lower end, and light up to the upper."""
    if bound is None or not largest:
        return ""
    solid = _floor(bound.lower / largest * width + S.Half)
    return "█" * solid + "░" * (_floor(bound.upper / largest * width + S.Half) - solid)


def _floor(value: Rational) -> int:
    return int(value.numerator) // int(value.denominator)


def _fixed(scaled: int, digits: int) -> str:
    whole, part = divmod(abs(scaled), 10**digits)
    return f"{'-' if scaled < 0 else ''}{whole}.{part:0{digits}}"
