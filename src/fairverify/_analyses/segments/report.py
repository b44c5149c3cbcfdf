"""The result of `segments`, and what it says."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from fairverify._assumptions import Answer
from fairverify._ir.variables import group_name
from fairverify._json import fields_of
from fairverify._metrics.confidence import Interval
from fairverify._report.cells import Cell, Dot, Shows, exact_cell
from fairverify._report.document import Document, Headline, Shown, Table
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, counted, decimal, percent

_MOST_SENTENCES, _LARGEST_DRAWN = 3, 2.0
# On a page, the drawing stands for these columns.
_NOT_DRAWN = ("Low", "High", "Held to", "Significant")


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
        return f"{percent(self.rate)} of {self.people:,}"


@dataclass(frozen=True)
class Finding:
    """A segment. Its `figure` is a group's ratio to its reference there, or else its error rate."""

    where: str
    rows: int
    score: float
    # Whether the whole interval lies beyond `bar`: the limit, or the whole table's own figure.
    significant: bool
    bar: Fraction
    figure: Interval
    counted: Count
    reference: Count | None

    @property
    def group(self) -> Mapping[str, str]:
        return self.counted.group

    def __json__(self) -> dict[str, Any]:
        found, base = fields_of(self, "group", without="figure"), self.reference
        if base is None:
            return found | {"error_rate": self.figure}
        return found | {"reference": base.group, "reference_counted": base, "ratio": self.figure}

    def row(self) -> dict[str, Shows]:
        value, low, high = self.figure.value, self.figure.low, self.figure.high
        verdict = "violated" if self.significant else "undecided"
        dot, left, right = (float(min(end, _LARGEST_DRAWN)) for end in (value, low, high))
        return {
            "Where": self.where,
            "Rows": self.rows,
            "Group": group_name(self.group),
            "Reference": group_name(self.reference.group) if self.reference else None,
            "Ratio" if self.reference else "Error rate": exact_cell(value, self.bar),
            "Low": low,
            "High": high,
            "Held to": self.bar,
            "Significant": Cell("yes" if self.significant else "no", verdict=verdict),
            "": Dot(dot, left, right, float(self.bar), bool(self.reference), verdict),
        }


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
    overall: Answer | Count
    # Why the search itself is undecided, if it is.
    _obstacle: str
    _subject: Subject

    def _document(self) -> Document:
        basis = "" if self.verdict == "undecided" else confidence_words(self.confidence)
        searched = (
            f"{'All' if self.complete else 'Only some of the'} {counted(self.searched, 'segment')} "
            f"of up to {counted(self.depth, 'condition')}. That makes {self.comparisons:,} "
            f"comparisons with at least {self.min_group_size:,} people."
        )
        rows = [segment.row() for segment in self.segments]
        brief = [{key: row[key] for key in row if key not in _NOT_DRAWN} for row in rows]
        legend = {
            "reach": "where the true value lies, allowing for all the segments that were tried",
            "limit": "the limit, or the whole table's own figure",
            "colours": "Red is significant, and amber could be chance.",
        }
        note = (
            "Near copies are folded together. A gap can come from other columns in which the "
            "groups differ. To look closer, pass a condition to audit or proxies as --given."
        )
        return self._subject.document(
            "Segments of",
            Headline(self.verdict, basis, "", [*self._reasons()]),
            Table.of(rows, most=len(rows), shown=Shown.TERMINAL | Shown.WORKBOOK),
            Table.of(brief, note=note, legend=legend, shown=Shown.PAGE),
            facts={"Searched": searched, "Columns": ", ".join(self.columns)},
        )

    def _reasons(self) -> Iterator[str]:
        subject, whole = self._subject, self.overall
        if self.verdict == "undecided" and subject.doubts:
            yield from subject.doubt_reasons()
        clear = [segment for segment in self.segments if segment.significant]
        if isinstance(whole, Answer) and whole.verdict == "violated":
            worse = "It is worse in places" if clear else "No segment is clearly worse than that"
            yield f"The whole table fails: {whole.detail}. {worse}."
        yield from map(self._sentence, clear[:_MOST_SENTENCES])
        if isinstance(whole, Answer) and whole.verdict == "undecided":
            yield f"An audit of the whole table is undecided: {whole.detail}."
        if self._obstacle:
            yield f"There is no pass, since {self._obstacle}."
        elif self.verdict == "none-found":
            what = "a group below the limit" if subject.sensitive else "more errors than the table"
            yield f"No segment shows {what}{' beyond chance' if self.confidence else ''}."
            yield (
                "That does not show that every segment is sound: a gap can hide among few people, "
                "in a longer condition or in a column that was not searched."
            )

    def _sentence(self, segment: Finding) -> str:
        start, figure = f"Where {segment.where}, {segment.counted}", segment.figure
        if segment.reference is None:
            return f"{start} decisions are wrong, against {self.overall} in all."
        ends = f" ({figure.low:.2f} to {figure.high:.2f})" if self.confidence else ""
        return (
            f"{start} with {group_name(segment.group)} are selected, against "
            f"{segment.reference} with {group_name(segment.reference.group)}: a ratio of "
            f"{decimal(figure.value, apart_from=segment.bar)}{ends}."
        )
