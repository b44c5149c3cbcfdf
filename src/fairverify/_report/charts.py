"""Charts for pages: the plot of ratios against their limit, and plots of lines and points."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from sympy import Rational

from fairverify._ir.bound import Bound
from fairverify._report.cells import Cell, Dot, exact_cell, percent_cell
from fairverify._report.document import Block, Row, Shown, Table
from fairverify._report.text import is_narrow, limit_text

_MOST_MARKS, _LARGEST_RATIO = 16, 2.0


@dataclass(frozen=True)
class Mark:
    """One group's ratio to the reference."""

    name: str
    rows: int | None
    rate: Bound | None
    ratio: Bound
    # None for the reference.
    verdict: str | None
    # A statistical interval, which is drawn in place of the bound's ends.
    ends: tuple[float, float] | None = None


def ratio_plot(
    marks: Mapping[str, Sequence[Mark]], limit: Rational, *, decides: bool = True, line: str = ""
) -> Table:
    """Plot the lowest ratios under each heading. `line` says what a dot's line means, if drawn."""
    sizes = [len(group) for group in marks.values()]
    fitting = (n for n in range(3, 99) if sum(min(n, size) for size in sizes) <= _MOST_MARKS)
    most, rows = max(fitting, default=2), []
    for heading, group in marks.items():
        kept = sorted(group, key=lambda m: (m.verdict is not None, float(m.ratio.lower)))[:most]
        for mark in sorted(kept, key=lambda m: m.verdict is None):
            bound = float(mark.ratio.lower), float(mark.ratio.upper)
            value, low, high = (min(x, _LARGEST_RATIO) for x in (bound[0], *(mark.ends or bound)))
            middle = value if is_narrow(mark.ratio) else None
            dot = Dot(middle, low, high, float(limit), verdict=mark.verdict if decides else None)
            name = Cell(mark.name, remark="" if mark.verdict else "reference")
            figures = percent_cell(mark.rate), exact_cell(mark.ratio, limit)
            rows.append(Row([name, mark.rows or None, *figures, dot], heading))
    colours = "Red is wholly below the limit, amber crosses it, and green is at or above it."
    omitted = sum(sizes) - len(rows)
    legend = {
        "dot": "how often a group is selected, relative to the reference",
        "reach": line,
        "limit": f"the limit, {limit_text(limit)}",
        "colours": colours if decides else "This ratio does not decide the verdict.",
        "omitted": f"Not drawn: {omitted:,} with higher ratios." if omitted else "",
    }
    headers = ["Group", "Rows", "Selected", "Ratio", ""]
    return Table(headers, rows, by="", legend=legend, shown=Shown.PAGE)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    # Written beside it.
    label: str = ""
    # Intervals, drawn as thin lines through it.
    x_ends: tuple[float, float] | None = None
    y_ends: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    # The axes take no account of a "backdrop", which is a dashed grey line cut off at their ends.
    style: Literal["line", "points", "backdrop"] = "line"


@dataclass(frozen=True)
class Guide:
    """A straight line across a plot, such as a limit."""

    name: str
    axis: Literal["x", "y"]
    value: float
    # The side on which values are within the limit, which is shaded.
    allowed: Literal["above", "below"] | None = None


@dataclass(frozen=True)
class Plot(Block):
    """Lines and points over two axes. Only a page shows it."""

    x_label: str
    y_label: str
    series: Sequence[Series]
    _: KW_ONLY
    guides: Sequence[Guide] = ()
    caption: str = ""
    # The format of the level axis, such as "{:.0%}", and values that the upright axis must reach.
    x_format: str = "{:g}"
    y_covers: Sequence[float] = ()
    # Two narrow plots stand side by side.
    is_narrow: bool = False
    shown: Shown = Shown.PAGE

    def __bool__(self) -> bool:
        return any(series.points for series in self.series)

    def axis(self, name: Literal["x", "y"], start: float, stop: float) -> "Axis":
        points = [p for series in self.series if series.style != "backdrop" for p in series.points]
        values = [getattr(point, name) for point in points]
        values += [end for point in points for end in getattr(point, f"{name}_ends") or ()]
        values += [guide.value for guide in self.guides if guide.axis == name]
        return Axis.over([*values, *(self.y_covers if name == "y" else ())], start, stop)


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    # Where the first and the last tick are drawn.
    start: float
    stop: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, stop: float, steps: int = 5) -> "Axis":
        """Choose round ticks that span the finite values, in about so many steps."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        rough = max(high - low, 0.004, abs(high) * 1e-9) / steps
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = [round(index * step, 9) for index in range(first, max(last, first + 1) + 1)]
        return cls(ticks, start, stop)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.stop - self.start), 2)

    def within(self, value: float) -> float:
        """Place a value, or the nearer end of the axis if it lies beyond."""
        return self.place(min(max(value, self.ticks[0]), self.ticks[-1]))
