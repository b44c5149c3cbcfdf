"""The result of `segments`, and what it says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from sympy import Rational

from fairverify._assumptions import Answer
from fairverify._ir.bound import Bound, fraction_text, ratio
from fairverify._ir.describe import group_name
from fairverify._report.cells import Cell, Dot, count_cell, exact_cell, number_cell
from fairverify._report.document import Document, Facts, Headline, Row, Shown, Table, Text
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, counted, decimal, percent

SCHEMA = 1
_MOST_SENTENCES, _LARGEST_DRAWN = 3, 2.0


@dataclass(frozen=True)
class Count:
    """Some of a segment's people, and those of them who are selected, or decided wrongly."""

    group: Mapping[str, str]
    people: int
    hits: int

    @property
    def rate(self) -> Fraction:
        return Fraction(self.hits, self.people or 1)

    def __str__(self) -> str:
        return f"{percent(Bound.exactly(ratio(self.hits, self.people)))} of {self.people:,}"


@dataclass(frozen=True)
class Interval:
    """An exact value, and where the true one lies at the confidence."""

    value: Rational
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """A segment. Its `figure` is a group's ratio to its reference there, or else its error rate."""

    where: str
    rows: int
    score: float
    # Whether the whole interval lies beyond `bar`: the limit, or the whole table's own figure.
    significant: bool
    bar: Rational
    figure: Interval
    counted: Count
    reference: Count | None

    @property
    def group(self) -> Mapping[str, str]:
        return self.counted.group

    def to_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("where", "rows", "score", "significant")}
        found["bar"] = fraction_text(self.bar)
        figure = vars(self.figure) | {"value": fraction_text(self.figure.value)}
        if self.reference is None:
            counts = {"labelled": self.counted.people, "errors": self.counted.hits}
            return found | counts | {"error_rate": figure}
        for side, count in (("group", self.counted), ("reference", self.reference)):
            found[side] = dict(count.group)
            found |= {f"{side}_rows": count.people, f"{side}_selected": count.hits}
        return found | {"ratio": figure}


@dataclass(frozen=True, repr=False)
class SegmentReport(SubjectResult, Gating):
    """The worst `segments`, of the number `searched`. Each has `where`, a condition for `given`."""

    verdict: Literal["violated", "none-found", "undecided"]
    segments: tuple[Finding, ...]
    searched: int
    confidence: float
    columns: tuple[str, ...]
    depth: int
    min_group_size: int
    # Those of a group with a reference, in a segment that had enough people of both.
    comparisons: int
    # False where the time limit or Ctrl-C ended the search.
    complete: bool
    # What an audit says of the whole table or, without groups, its errors.
    _overall: Answer | Count
    _subject: Subject

    def to_dict(self) -> dict[str, Any]:
        whole = self._overall
        return {
            "schema": SCHEMA,
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
            "columns": list(self.columns),
            "overall": {"error_rate": str(whole.rate)}
            if isinstance(whole, Count)
            else {"verdict": whole.verdict},
            "segments": [segment.to_dict() for segment in self.segments],
            **self._subject.to_dict(),
        }

    def _document(self) -> Document:
        subject = self._subject
        basis = "" if self.verdict == "undecided" else confidence_words(self.confidence)
        searched = (
            f"{'All' if self.complete else 'Only some of the'} {counted(self.searched, 'segment')}"
            f" of up to {counted(self.depth, 'condition')}"
        )
        facts = [("Searched", searched), ("Columns", ", ".join(self.columns))]
        sentences = [self._sentence(segment) for segment in self.segments if segment.significant]
        return Document(
            Headline(self.verdict, basis, "", [*self._reasons()]),
            [
                Facts([*subject.facts(), *facts]),
                *self._tables(),
                Text([*self._meaning()]),
                Text(sentences[_MOST_SENTENCES:], title="Further findings", shown=Shown.PAGE),
                *subject.closing(),
            ],
            title=f"Segments of {subject.about()}",
        )

    def _reasons(self) -> Iterator[str]:
        subject, least = self._subject, self.min_group_size
        if self.verdict == "undecided" and subject.doubts:
            yield from subject.doubt_reasons()
        whole, clear = self._overall, [segment for segment in self.segments if segment.significant]
        if isinstance(whole, Answer) and whole.verdict == "violated":
            worse = "It is worse in places" if clear else "No segment is clearly worse than that"
            yield f"The whole table fails: {whole.detail}. {worse}."
        yield from map(self._sentence, clear[:_MOST_SENTENCES])
        if isinstance(whole, Answer) and whole.verdict == "undecided":
            yield f"An audit of the whole table is undecided: {whole.detail}."
        if not self.complete:
            yield "The search was cut short. Give it a longer --time-limit, or a lower --depth."
        elif self.verdict == "none-found":
            what = "a group below the limit" if subject.sensitive else "more errors than the table"
            yield f"No segment shows {what}{' beyond chance' if self.confidence else ''}."
            yield (
                "That does not show that every segment is sound: a gap can hide among few people, "
                "in a longer condition or in a column that was not searched."
            )
        elif self.verdict == "undecided" and not subject.doubts:
            who = "two groups of each attribute" if subject.sensitive else "labelled rows"
            yield f"No segment has {who} with {least:,} people. Try a lower --min-group-size."

    def _sentence(self, segment: Finding) -> str:
        start, figure = f"Where {segment.where}, {segment.counted}", segment.figure
        if segment.reference is None:
            return f"{start} decisions are wrong, against {self._overall} in all."
        ends = f" ({figure.low:.2f} to {figure.high:.2f})" if self.confidence else ""
        return (
            f"{start} with {group_name(segment.group)} are selected, against "
            f"{segment.reference} with {group_name(segment.reference.group)}: a ratio of "
            f"{decimal(Bound.exactly(figure.value), apart_from=segment.bar)}{ends}."
        )

    def _tables(self) -> list[Table]:
        """Give the figures for the terminal and the workbook, and their plot for the page."""
        rows, drawn, has_groups = [], [], bool(self._subject.sensitive)
        for segment in self.segments:
            figure, verdict = segment.figure, "violated" if segment.significant else "undecided"
            sides = (segment.counted, segment.reference or segment.counted)
            groups = [group_name(side.group) for side in sides]
            size, value = count_cell(segment.rows), exact_cell(figure.value, segment.bar)
            ends, bar = map(number_cell, (figure.low, figure.high)), exact_cell(segment.bar)
            is_clear = Cell("yes" if segment.significant else "no", verdict=verdict)
            rows.append(Row([segment.where, size, *groups, value, *ends, bar, is_clear]))
            middle, low, high = (float(min(x, _LARGEST_DRAWN)) for x in vars(figure).values())
            dot = Dot(middle, low, high, float(segment.bar), has_groups, verdict)
            where = Cell(segment.where, remark=" against ".join(filter(None, groups)))
            drawn.append(Row([where, size, value, Cell(drawing=dot)]))
        measure = "Ratio" if has_groups else "Error rate"
        headers = ["Where", "Rows", "Group", "Reference", measure, "Low", "High"]
        headers += ["Held to", "Significant"]
        limit = "the limit, or the whole table's ratio where that fails"
        legend = {
            "dot": "a group's selection rate over its reference's" if has_groups else "error rate",
            "reach": "where the true value lies, allowing for all the segments that were tried",
            "limit": limit if has_groups else "the whole table's error rate, plus any --max-gap",
            "colours": "Red is significant, and amber could be chance.",
        }
        return [
            Table(headers, rows, most=len(rows), shown=Shown.TERMINAL | Shown.WORKBOOK),
            Table(["Where", "Rows", measure, ""], drawn, legend=legend, shown=Shown.PAGE),
        ]

    def _meaning(self) -> Iterator[str]:
        if self.segments and self.confidence:
            yield (
                f"The intervals allow for all {counted(self.comparisons, 'comparison')} with "
                f"at least {self.min_group_size:,} people. Near copies are folded together."
            )
        if self.segments and self._subject.sensitive:
            yield (
                "A gap in a segment can come from other columns in which the groups differ. To "
                "look closer, pass its condition to audit or proxies as --given."
            )
