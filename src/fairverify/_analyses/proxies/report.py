"""The result of `proxies`, and what it says: the answer first, then the rankings."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sympy import Rational

from fairverify._analyses.proxies.findings import (
    Amount,
    Band,
    Disparity,
    ExplainedGap,
    Proxy,
    Use,
    ValueProxy,
)
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name, group_values
from fairverify._report.cells import BLANK, Bar, Cell, exact_cell, number_cell
from fairverify._report.document import Block, Document, Facts, Headline, Row, Table, Text
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal, in_words, level, risk_text

Found = TypeVar("Found", bound=Proxy)

SCHEMA = 1
_USES: dict[Use, str] = {"tested": "", "ignored": "never tested", "absent": "not a model input"}
_MOST_COLUMNS, _MOST_VALUES, _MOST_SCANNED = 10, 6, 20
_REVEALING = Rational(1, 10)
_MEANINGS = (
    "carries: the part of the gap that goes when both groups are given everybody's frequencies "
    "there. Below 0, it narrows the gap. Columns act together, so the parts need not add up.",
    "reveals: 0 if it says nothing about the group, 1 if it gives the group away.",
)


@dataclass(frozen=True, repr=False)
class ProxyReport(SubjectResult):
    """Columns and single values, strongest first. Each has a `variable`, its column's name.

    With a sensitive attribute they have `reveals` and `carries`. Without one, the columns have
    `gap` and `ratio`, and there are no values.
    """

    proxies: tuple[Proxy | Disparity, ...]
    values: tuple[ValueProxy, ...]
    # None without an attribute, or with fewer than two groups to compare.
    gap: ExplainedGap | None
    _subject: Subject

    @property
    def exit_code(self) -> int:
        """0, or 3 where there were not two groups to compare."""
        return 0 if self.gap or (self.proxies and not self._subject.sensitive) else 3

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "gap": self.gap.to_dict() if self.gap else None,
            "proxies": [proxy.to_dict() for proxy in self.proxies],
            "values": [value.to_dict() for value in self.values],
            **self._subject.to_dict(),
        }

    def _document(self) -> Document:
        subject, gap = self._subject, self.gap
        if subject.sensitive:
            columns = [proxy for proxy in self.proxies if isinstance(proxy, Proxy)]
            lines = [*_answer(gap, columns, self.values, in_words(subject.sensitive))]
            body: list[Block] = [
                _column_table(columns, gap),
                _value_table(self.values, gap),
                Text([*_MEANINGS, *(_caveats(gap) if gap else ())]),
            ]
        else:
            lines, body = _scanned(
                [found for found in self.proxies if isinstance(found, Disparity)]
            )
        return Document(
            Headline(None, "", lines[0], [*lines[1:], *subject.doubts]),
            [Facts(subject.facts()), *body, *subject.closing()],
            title=f"Proxies in {subject.about()}",
        )


def _answer(
    gap: ExplainedGap | None, columns: Sequence[Proxy], values: Sequence[ValueProxy], attribute: str
) -> Iterator[str]:
    """State the gap, and then why."""
    if gap is None:
        yield "There are fewer than two groups to compare, so there is no gap to explain."
        return
    high, low = (group_name(side.group) for side in gap.sides)
    is_observed = gap.population == "observed"
    yield (
        f"The gap is {_text(gap.total)} {'on the rows' if is_observed else 'under independent'}: "
        f"a positive rate of {_text(gap.rates[0])} for {high} against {_text(gap.rates[1])} for "
        f"{low}."
        + f" On the rows as they are, it is {decimal(gap.observed_gap)}."
        * (not is_observed)
    )
    if not gap.reference and gap.widest_observed_gap.lower > abs(gap.observed_gap.lower):
        yield (
            f"On the rows, other groups lie further apart: {decimal(gap.widest_observed_gap)} "
            f"between {' and '.join(group_name(side.group) for side in gap.widest)}."
        )
    if not gap.is_pair_certified:
        yield "The most and the least favoured group were chosen by sampling."
    if tested := in_words(gap.tested_attributes):
        yield (
            f"Direct use of {tested} makes {_part(gap.direct, gap)}, and other columns make "
            f"{_part(gap.through_proxies, gap)}."
        )
    else:
        yield f"The model never tests {attribute}: any gap comes through other columns."
    for column, part in [(c, c.part) for c in columns if c.part and c.part.best > 0][:1]:
        examples = (
            f": {value.label} in {_percent(value.among_pair[0])} of {high}, against "
            f"{_percent(value.among_pair[1])} of {low}"
            for value in values
            if value.variable == column.variable
        )
        yield f"{column.variable} carries the most, {_part(part, gap)}{next(examples, '')}."
    for column in [c for c in columns if c.use != "tested" and c.reveals >= _REVEALING][:1]:
        yield (
            f"{column.variable} reveals {attribute} ({decimal(Bound.exactly(column.reveals))}) but "
            "carries none of the gap, since the model does not test it."
        )


def _caveats(gap: ExplainedGap) -> Iterator[str]:
    if gap.confidence:
        yield (
            f"low to high: each column's part at {level(gap.confidence)} confidence, if the rows "
            "are a sample of people. Columns whose ranges overlap could be in either order."
        )
    if gap.draws:
        amounts = gap.total, gap.direct, gap.through_proxies
        total, direct, others = (decimal(amount.sampled or amount.bound) for amount in amounts)
        basis = f"Sampled, with a chance of error under {risk_text(gap.risk)}"
        yield (
            f"≈ marks an estimate from {gap.draws:,} draws, which sets the order. "
            "The bounds beside it are for this table alone. "
            f"{basis if gap.risk else 'Proved'}: the gap is {total}, direct use {direct}, other "
            f"columns {others}. {'--precision' if gap.risk else '--tolerance'} narrows the bounds."
        )
    observed = gap.observed_gap.lower
    if abs(gap.total.best - observed) > max(abs(observed) / 4, Rational(1, 50)):
        yield (
            "The gap split here is far from the observed one, because independent leaves out the "
            "correlations between columns. --population observed keeps them."
        )


def _column_table(columns: Sequence[Proxy], gap: ExplainedGap | None) -> Table:
    rows = []
    for column in _listed(columns, _MOST_COLUMNS):
        ends, remark = [BLANK, BLANK], Cell(_USES[column.use])
        if column.part and column.use == "tested":
            ends = [number_cell(column.low), number_cell(column.high)]
            remark = Cell(drawing=Bar(float(column.part.best)))
        carries, share, *rest = _figures(column, gap)
        rows.append(Row([column.variable, carries, *ends, share, *rest, remark]))
    headers = ["Column", "carries", "low", "high", "of gap", "bounds", "reveals", ""]
    return Table(headers, rows, title="Columns", most=_MOST_COLUMNS + 3, most_on_page=25)


def _value_table(values: Sequence[ValueProxy], gap: ExplainedGap | None) -> Table:
    rows = []
    for value in _listed(values, _MOST_VALUES):
        group, overall = group_values(value.group), _percent(value.overall_share)
        leaning = f"{_percent(value.share)} {group} ({overall} overall)"
        rows.append(Row([value.label, *_figures(value, gap), leaning]))
    headers = ["Value", "carries", "of gap", "bounds", "reveals", "its rows are"]
    return Table(headers, rows, title="Single values", most=_MOST_VALUES + 3, most_on_page=12)


def _listed(ranked: Sequence[Found], most: int) -> list[Found]:
    """After the strongest come the few others that reveal much, so the terminal shows them."""
    others = sorted(ranked[most:], key=lambda proxy: -proxy.reveals)[:3]
    revealing = [proxy for proxy in others if proxy.reveals >= _REVEALING]
    return [*ranked[:most], *revealing, *(p for p in ranked[most:] if p not in revealing)]


def _figures(proxy: Proxy, gap: ExplainedGap | None) -> list[Cell]:
    """Give its part, that as a share of the gap, the bounds on it, and what it reveals."""
    reveals = number_cell(float(proxy.reveals))
    if (part := proxy.part) is None or gap is None:
        return [BLANK, BLANK, BLANK, reveals]
    share = float(part.best / gap.total.best) if gap.total.best > 0 else None
    bounds = "" if part.bound.is_exact else decimal(part.sampled or part.bound)
    carries = Cell(_text(part), float(part.best), "0.000")
    return [carries, Cell(_share(part, gap), share, "0%"), Cell(bounds), reveals]


def _text(amount: Amount) -> str:
    """Write the exact value, or an estimate marked with `≈`."""
    if amount.bound.is_exact:
        return decimal(amount.bound) if amount.best else "0"
    return f"≈{round(float(amount.best), 3) + 0.0:.3f}"


def _share(part: Amount, gap: ExplainedGap) -> str:
    if gap.total.best <= 0:
        return ""
    is_exact = part.bound.is_exact and (gap.total.bound.is_exact or not part.best)
    return f"{'' if is_exact else '≈'}{round(float(part.best / gap.total.best * 100))}%"


def _part(part: Amount, gap: ExplainedGap) -> str:
    return f"{_text(part)} ({_share(part, gap)})".removesuffix(" ()")


def _percent(share: Rational) -> str:
    """Write a share with enough places that nearly all does not read as all."""
    whole, _, places = decimal(Bound.exactly(share), places=2).lstrip("~").partition(".")
    places = places.ljust(2, "0")
    return f"{int(whole + places[:2])}.{places[2:]}".rstrip(".") + "%"


def _scanned(found: Sequence[Disparity]) -> tuple[list[str], list[Block]]:
    if not found:
        return ["No column has two values with enough rows to compare."], []
    first = found[0]
    answer = (
        f"The model treats the values of {first.variable} most unequally: a gap of "
        f"{decimal(first.gap)} in positive rate, on the rows as they are."
        if first.gap.lower
        else "In every column, the values with enough rows have the same positive rate."
    )
    rows = []
    for column in found:
        figures = map(exact_cell, (column.gap, column.ratio))
        bands = map(_band, (column.least_favoured, column.most_favoured))
        rows.append(Row([column.variable, *figures, *bands, _USES[column.use]]))
    headers = ["Column", "gap", "ratio", "least favoured", "most favoured", ""]
    advice = (
        "A model is meant to tell some values apart. Look for the columns where it should not, "
        f"and ask why, as in: --sensitive {shlex.quote(first.sensitive)}"
    )
    return [answer], [Table(headers, rows, most=_MOST_SCANNED), Text([advice])]


def _band(band: Band) -> str:
    return f"{decimal(Bound.exactly(band.rate))} {band.condition} ({counted(band.rows, 'row')})"
