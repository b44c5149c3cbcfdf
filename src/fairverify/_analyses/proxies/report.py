"""What `proxies` finds, and what it says. The public fields of each record are its JSON."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sympy import Rational

from fairverify._engines.query import Stop
from fairverify._ir.bound import Bound
from fairverify._ir.variables import group_name, group_values
from fairverify._json import fields_of, present
from fairverify._report.cells import Bar, Cell, Shows
from fairverify._report.document import Document, Headline, Table, Text
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal, in_words, level, percent, risk_text

# Whether the model tests a column, takes it as an input but never tests it, or does not take it.
Use = Literal["tested", "ignored", "absent"]
_USES = {"tested": "", "ignored": "never tested", "absent": "not a model input"}
_MOST_COLUMNS, _MOST_VALUES, _MOST_BANDS = 10, 6, 20
_REVEALING = Rational(1, 10)
_MEANINGS = (
    "carries: the part of the gap that goes when both groups are given everybody's frequencies "
    "there. Below 0, it narrows the gap. Columns act together, so the parts need not add up.",
    "reveals: 0 if it says nothing about the group, 1 if it gives the group away.",
)


@dataclass(frozen=True)
class Amount:
    """A rate, or a difference of rates. Where its bound is open, the rest comes from draws."""

    bound: Bound
    estimate: float | None = None
    sampled: Bound | None = None
    # The estimate's standard error.
    error: float = 0.0

    @property
    def best(self) -> Rational:
        """For ranking and for shares; not proved unless the bound is exact."""
        return self.bound.lower if self.estimate is None else Rational(str(self.estimate))

    @property
    def narrowest(self) -> Bound:
        return self.sampled or self.bound

    def less(self, other: "Amount") -> "Amount":
        if (bound := self.bound - other.bound).is_exact:
            return Amount(bound)
        sampled = self.narrowest - other.narrowest if self.sampled or other.sampled else None
        estimate = round(float(self.best - other.best), 6)
        return Amount(bound, estimate, sampled, math.hypot(self.error, other.error))

    def __json__(self) -> dict[str, Any]:
        return {**fields_of(self.bound), "estimate": self.estimate, **present(sampled=self.sampled)}


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """`reveals` runs from 0, for nothing, to 1, for a column that gives the group away."""

    variable: str
    use: Use
    reveals: Rational
    # None without a gap to explain.
    part: Amount | None = None
    # For a column: where its part lies among the people whom the rows are a sample of.
    low: float | None = None
    high: float | None = None

    @property
    def carries(self) -> Bound | None:
        """The part of the gap that goes when its frequencies are pooled. None without a gap."""
        return self.part.bound if self.part else None

    def __json__(self) -> dict[str, Any]:
        carries = self.part and self.part.__json__() | present(low=self.low, high=self.high)
        return {**fields_of(self, without="part low high rates"), "carries": carries}


@dataclass(frozen=True, kw_only=True)
class ValueProxy(Proxy):
    """One value of a column, and the group that is most over-represented among its rows."""

    condition: str
    group: Mapping[str, str]
    share: Rational
    overall_share: Rational
    # The share that has the value, in the more favoured group and in the less.
    rates: tuple[Rational, ...]


@dataclass(frozen=True)
class Side:
    group: Mapping[str, str]
    rows: int
    rate: Amount
    observed: Rational


@dataclass(frozen=True, kw_only=True)
class ExplainedGap:
    """The gap between a more favoured group and a less favoured one."""

    population: str
    most_favoured: Side
    least_favoured: Side
    reference: Mapping[str, str] | None
    # Whether bounds prove that no other groups should have been taken.
    pair_certified: bool
    total: Amount
    direct: Amount
    through_proxies: Amount
    # On the rows as they are: between these two, and between the `widest_groups`.
    observed: Bound
    widest_observed: Bound
    widest_groups: list[Mapping[str, str]]
    tested_attributes: list[str]
    search_stop: Stop | None
    draws: int
    # The most chance that any sampled bound is wrong.
    risk: float
    confidence: float


@dataclass(frozen=True)
class Band:
    """The rows that meet a condition, and the share of them that is favoured."""

    condition: str
    rows: int
    rate: Rational


@dataclass(frozen=True)
class Disparity:
    """How unequally the model treats the values of one column, on the rows as they are."""

    variable: str
    use: Use
    # What `--sensitive` takes to make groups of those values.
    sensitive: str
    gap: Bound
    ratio: Bound | None
    most_favoured: Band
    least_favoured: Band


Found = TypeVar("Found", bound=Proxy)


@dataclass(frozen=True, repr=False)
class ProxyReport(SubjectResult):
    """Columns and single values, strongest first. Each has a `variable`, its column's name.

    With a sensitive attribute they have `reveals` and `carries`. Without one, the columns have
    `gap` and `ratio`, and there are no values.
    """

    # None without an attribute, or with fewer than two groups to compare.
    gap: ExplainedGap | None
    proxies: Sequence[Proxy | Disparity]
    values: Sequence[ValueProxy]
    _subject: Subject

    @property
    def exit_code(self) -> int:
        """0, or 3 where there were not two groups to compare."""
        return 0 if self.gap or (self.proxies and not self._subject.sensitive) else 3

    def _document(self) -> Document:
        subject, gap = self._subject, self.gap
        if not subject.sensitive:
            return _scanned(subject, [each for each in self.proxies if isinstance(each, Disparity)])
        columns = [proxy for proxy in self.proxies if isinstance(proxy, Proxy)]
        summary, *reasons = self._answer(columns)
        by_column = (
            {"Column": column.variable, **self._cells(column), "": _remark(column)}
            for column in _listed(columns, _MOST_COLUMNS)
        )
        by_value = (
            {"Value": value.condition, **self._cells(value), "its rows are": _leaning(value)}
            for value in _listed(self.values, _MOST_VALUES)
        )
        return subject.document(
            "Proxies in",
            Headline(None, "", summary, [*reasons, *subject.doubts]),
            Table.of(by_column, title="Columns", most=_MOST_COLUMNS + 3, most_on_page=25),
            Table.of(by_value, title="Single values", most=_MOST_VALUES + 3, most_on_page=12),
            Text([*_MEANINGS, *(_caveats(gap) if gap else ())]),
        )

    def _answer(self, columns: Sequence[Proxy]) -> Iterator[str]:
        """State the gap, and then why."""
        if (gap := self.gap) is None:
            yield "There are fewer than two groups to compare, so there is no gap to explain."
            return
        sides = gap.most_favoured, gap.least_favoured
        attribute = in_words(self._subject.sensitive)
        high, low = (group_name(side.group) for side in sides)
        rates = f"{_text(sides[0].rate)} for {high} against {_text(sides[1].rate)} for {low}"
        where, aside = "on the rows", ""
        if gap.population != "observed":
            where = "under independent"
            aside = f" On the rows, it is {decimal(gap.observed)}."
        yield f"The gap is {_text(gap.total)} {where}: a positive rate of {rates}.{aside}"
        if not gap.reference and gap.widest_observed.lower > abs(gap.observed.lower):
            yield (
                f"On the rows, other groups lie further apart: {decimal(gap.widest_observed)} "
                f"between {in_words(map(group_name, gap.widest_groups))}."
            )
        if not gap.pair_certified:
            yield "The most and the least favoured group were chosen by sampling."
        if tested := in_words(gap.tested_attributes):
            direct, others = self._part(gap.direct), self._part(gap.through_proxies)
            yield f"Direct use of {tested} makes {direct}, and other columns make {others}."
        else:
            yield f"The model never tests {attribute}: any gap comes through other columns."
        for name, part in [(c.variable, c.part) for c in columns if c.part and c.part.best > 0][:1]:
            examples = (
                f": {value.condition} in {percent(value.rates[0], 0)} of {high}, against "
                f"{percent(value.rates[1], 0)} of {low}"
                for value in self.values
                if value.variable == name
            )
            yield f"{name} carries the most, {self._part(part)}{next(examples, '')}."
        for column in [c for c in columns if c.use != "tested" and c.reveals >= _REVEALING][:1]:
            yield (
                f"{column.variable} reveals {attribute} ({decimal(column.reveals)}) but carries "
                "none of the gap, since the model does not test it."
            )

    def _cells(self, proxy: Proxy) -> dict[str, Shows]:
        part = proxy.part
        is_tested = proxy.use == "tested"
        return {
            "carries": part and Cell(_text(part), float(part.best), "0.000"),
            "low": proxy.low if is_tested else None,
            "high": proxy.high if is_tested else None,
            "of gap": part and self._share(part),
            "bounds": decimal(part.narrowest) if part and not part.bound.is_exact else None,
            "reveals": float(proxy.reveals),
        }

    def _share(self, part: Amount) -> Cell:
        """Show a part as a share of the gap, unless that is lost in the noise of the draws."""
        if not self.gap or (total := self.gap.total).best <= 3 * total.error:
            return Cell()
        is_exact = part.bound.is_exact and (total.bound.is_exact or not part.best)
        share = float(part.best / total.best)
        return Cell(f"{'' if is_exact else '≈'}{round(share * 100)}%", share, "0%")

    def _part(self, part: Amount) -> str:
        return f"{_text(part)} ({self._share(part).text})".removesuffix(" ()")


def _caveats(gap: ExplainedGap) -> Iterator[str]:
    if gap.confidence:
        yield (
            f"low to high: each column's part at {level(gap.confidence)} confidence, if the rows "
            "are a sample of people. Columns whose ranges overlap could be in either order."
        )
    if gap.draws:
        amounts = gap.total, gap.direct, gap.through_proxies
        total, direct, others = (decimal(amount.narrowest) for amount in amounts)
        basis = f"Sampled, with a chance of error under {risk_text(gap.risk)}"
        yield (
            f"≈ marks an estimate from {gap.draws:,} draws, which sets the order. "
            "The bounds beside it are for this table alone. "
            f"{basis if gap.risk else 'Proved'}: the gap is {total}, direct use {direct}, other "
            f"columns {others}. {'--precision' if gap.risk else '--tolerance'} narrows the bounds."
        )
    if abs(gap.total.best - gap.observed.lower) > max(abs(gap.observed.lower) / 4, 1 / 50):
        yield (
            "The gap split here is far from the observed one, because independent leaves out the "
            "correlations between columns. --population observed keeps them."
        )


def ranked(proxies: Iterable[Found]) -> list[Found]:
    """Order by the size of the part, in either direction, and then by what is revealed."""
    revealing = sorted(proxies, key=lambda proxy: (-proxy.reveals, proxy.variable))
    return sorted(revealing, key=lambda proxy: -abs(proxy.part.best) if proxy.part else 0)


def _listed(ordered: Sequence[Found], most: int) -> list[Found]:
    """Put the few others that reveal much after the strongest, so the terminal shows them."""
    others = sorted(ordered[most:], key=lambda proxy: -proxy.reveals)[:3]
    revealing = [proxy for proxy in others if proxy.reveals >= _REVEALING]
    return [*ordered[:most], *revealing, *(p for p in ordered[most:] if p not in revealing)]


def _remark(column: Proxy) -> Cell:
    if column.part and column.use == "tested":
        return Cell(drawing=Bar(float(column.part.best)))
    return Cell(_USES[column.use])


def _leaning(value: ValueProxy) -> str:
    group = group_values(value.group)
    overall = percent(value.overall_share, 0)
    return f"{percent(value.share, 0)} {group} ({overall} overall)"


def _text(amount: Amount) -> str:
    """Write the exact value, or an estimate marked with `≈`."""
    if amount.bound.is_exact:
        return decimal(amount.bound) if amount.best else "0"
    return f"≈{float(amount.best):z.3f}"


def _scanned(subject: Subject, found: Sequence[Disparity]) -> Document:
    summary = "No column has two values with enough rows to compare."
    advice = []
    if found and found[0].gap.lower:
        summary = (
            f"The model treats the values of {found[0].variable} most unequally: a gap of "
            f"{decimal(found[0].gap)} in positive rate, on the rows as they are."
        )
        advice = [
            "A model is meant to tell some values apart. Look for the columns where it should not, "
            f"and ask why, as in: --sensitive {shlex.quote(found[0].sensitive)}"
        ]
    elif found:
        summary = "In every column, the values with enough rows have the same positive rate."
    rows = (
        {
            "Column": column.variable,
            "gap": column.gap,
            "ratio": column.ratio,
            "least favoured": _band(column.least_favoured),
            "most favoured": _band(column.most_favoured),
            "": _USES[column.use],
        }
        for column in found
    )
    headline = Headline(None, "", summary, subject.doubts)
    return subject.document("Proxies in", headline, Table.of(rows, most=_MOST_BANDS), Text(advice))


def _band(band: Band) -> str:
    return f"{decimal(band.rate)} {band.condition} ({counted(band.rows, 'row')})"
