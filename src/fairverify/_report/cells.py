"""The cells of a table: text for people, a number for frames and workbooks, and a drawing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from sympy import Rational

    from fairverify._ir.bound import Bound

Exact: TypeAlias = "Bound | Rational | Fraction | None"


@dataclass(frozen=True)
class Bar:
    """A bar from zero. A table's bars share one scale, and a negative one is drawn grey."""

    length: float
    # The upper end of open bounds, up to which the bar is pale.
    upper: float | None = None
    # A statistical interval, drawn as a thin line.
    interval: tuple[float, float] | None = None
    # Upright lines by kind: "ratio" is solid and "gap" is dotted.
    limits: Mapping[str, float] = field(default_factory=dict)
    falls_short: bool = False

    @property
    def reach(self) -> float:
        return max(abs(self.length), self.upper or 0, *self.interval or ())


@dataclass(frozen=True)
class Dot:
    """A value with its interval, against a limit. A table's dots share one axis."""

    # None where only the ends are known.
    value: float | None
    low: float
    high: float
    limit: float | None = None
    # Whether the value must be at least the limit. The side that breaks it is shaded.
    is_floor: bool = True
    verdict: str | None = None


@dataclass(frozen=True)
class Cell:
    text: str = ""
    # What a frame or a workbook holds, and the format in which a workbook shows it.
    number: float | None = None
    form: str = "General"
    # Open bounds, in place of a number. They get two columns of their own there.
    ends: tuple[float, float] | None = None
    # Colours the text, or the remark if there is one.
    verdict: str | None = None
    # Small print after the text.
    remark: str = ""
    drawing: Bar | Dot | None = None

    @property
    def is_number(self) -> bool:
        return self.number is not None or self.ends is not None


BLANK = Cell()
# What a table takes for a cell.
Shows: TypeAlias = "Cell | Bar | Dot | str | int | float | Exact"


def as_cell(value: Shows) -> Cell:
    """Show text as it is, a count with commas, and any other number with three places."""
    if isinstance(value, Cell):
        return value
    if isinstance(value, Bar | Dot):
        return Cell(drawing=value)
    if isinstance(value, str):
        return Cell(value)
    if isinstance(value, int):
        return Cell(f"{value:,}", value, "#,##0")
    return number_cell(value) if isinstance(value, float) else exact_cell(value)


def number_cell(number: float | None, places: int = 3) -> Cell:
    form = f"0.{'0' * places}".rstrip(".")
    return BLANK if number is None else Cell(f"{number:z.{places}f}", number, form)


def exact_cell(
    value: Exact,
    limit: "Rational | Fraction | None" = None,
    places: int = 3,
    *,
    in_percent: bool = False,
) -> Cell:
    """Show a rational or bounds, with the digits that tell it from 0, 1 and `limit`."""
    # Imported here so that `check`, which shows no numbers, starts without sympy.
    from fairverify._report.text import as_bound, decimal, is_narrow, percent

    if value is None:
        return BLANK
    ends = as_bound(value)
    text = percent(ends, places) if in_percent else decimal(ends, apart_from=limit, places=places)
    form, low = f"0.{'0' * places}{'%' * in_percent}", float(ends.lower)
    if is_narrow(ends):
        return Cell(text, low, form)
    return Cell(text, None, form, ends=(low, float(ends.upper)))


def percent_cell(share: Exact, places: int = 1) -> Cell:
    return exact_cell(share, places=places, in_percent=True)


def verdict_cell(verdict: str) -> Cell:
    return Cell(verdict, verdict=verdict)
