"""The result of `segments`, and what it says."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fairverify._analyses.segments.findings import Count, Finding, Overall, Scope
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name
from fairverify._report.cells import BLANK, Cell, Dot, count_cell, exact_cell, number_cell
from fairverify._report.document import Document, Facts, Headline, Row, Shown, Table, Text
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import (
    confidence_words,
    counted,
    decimal,
    in_words,
    limit_text,
    percent,
)

SCHEMA = 1
_MOST_SENTENCES, _LARGEST_DRAWN = 3, 2.0


@dataclass(frozen=True, repr=False)
class SegmentReport(SubjectResult, Gating):
    """The worst `segments`, of the number `searched`. Each has `where`, a condition for `given`."""

    verdict: Literal["violated", "none-found", "undecided"]
    segments: tuple[Finding, ...]
    searched: int
    confidence: float
    scope: Scope
    overall: tuple[Overall, ...]
    _subject: Subject

    @property
    def exit_code(self) -> int:
        return {"none-found": 0, "violated": 1, "undecided": 3}[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "confidence": self.confidence,
            "searched": self.searched,
            **asdict(self.scope),
            "columns": list(self.scope.columns),
            "overall": [whole.to_dict() for whole in self.overall],
            "segments": [segment.to_dict() for segment in self.segments],
            **self._subject.to_dict(),
        }

    def __repr__(self) -> str:
        return f"<SegmentReport {self.verdict}, {counted(self.searched, 'segment')} searched>"

    def _document(self) -> Document:
        subject, scope = self._subject, self.scope
        basis = "" if self.verdict == "undecided" else confidence_words(self.confidence)
        searched = (
            f"{'All' if scope.complete else 'Only some of the'} {counted(self.searched, 'segment')}"
            f" of up to {counted(scope.depth, 'condition')}, with numbers in {scope.bins} bins"
        )
        facts = [("Searched", searched), ("Columns", ", ".join(scope.columns))]
        sentences = [*map(self._sentence, self.segments)]
        return Document(
            Headline(self.verdict, basis, "", [*self._reasons()]),
            [
                Facts([*subject.facts(), *facts]),
                self._table(),
                Text([*self._meaning()]),
                Text(sentences, title="Each segment in words", shown=Shown.PAGE),
                *subject.closing(),
            ],
            title=f"Segments of {subject.about()}",
        )

    def _reasons(self) -> Iterator[str]:
        subject, least = self._subject, self.scope.min_group_size
        if self.verdict == "undecided" and subject.doubts:
            yield from subject.doubt_reasons()
        for whole in self.overall:
            if whole.limit is not None and whole.verdict != "holds":
                figure = decimal(Bound.exactly(whole.value), apart_from=whole.limit)
                ratio = f"its least ratio by {in_words(whole.attributes)} is {figure}"
                if whole.verdict == "violated":
                    yield f"The whole table fails: {ratio}. Segments are listed where it is worse."
                elif len(whole.attributes) == 1:
                    yield f"The whole table is not shown to meet the limit either: {ratio}."
        clear = [segment for segment in self.segments if segment.significant]
        yield from map(self._sentence, clear[:_MOST_SENTENCES])
        if not self.scope.complete:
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
        def share(count: Count) -> str:
            return f"{percent(Bound.exactly(count.rate))} of {count.people:,}"

        start, figure = f"Where {segment.where}, {share(segment.counted)}", segment.figure
        chance = "" if segment.significant else " That could be chance."
        if segment.reference is None:
            overall = percent(Bound.exactly(self.overall[0].value))
            return f"{start} decisions are wrong, against {overall} in the whole table.{chance}"
        ends = f" ({figure.low:.2f} to {figure.high:.2f})" if self.confidence else ""
        return (
            f"{start} with {group_name(segment.group)} are selected, against "
            f"{share(segment.reference)} with {group_name(segment.reference.group)}: a ratio of "
            f"{decimal(Bound.exactly(figure.value), apart_from=segment.bar)}{ends}.{chance}"
        )

    def _table(self) -> Table:
        rows, has_groups = [], bool(self._subject.sensitive)
        for segment in self.segments:
            figure, verdict = segment.figure, "violated" if segment.significant else "undecided"
            value, low, high = (float(min(x, _LARGEST_DRAWN)) for x in vars(figure).values())
            dot = Dot(value, low, high, float(segment.bar), has_groups, verdict)
            groups = [segment.counted, segment.reference] if segment.reference else []
            cells = [
                segment.where,
                count_cell(segment.rows),
                *([group_name(count.group) for count in groups] or [BLANK, BLANK]),
                exact_cell(figure.value, segment.bar),
                *map(number_cell, (figure.low, figure.high)),
                Cell("yes" if segment.significant else "no", verdict=verdict),
                Cell(drawing=dot),
            ]
            rows.append(Row(cells, is_idle=not segment.significant))
        measure = "Ratio" if has_groups else "Error rate"
        headers = ["Where", "Rows", "Group", "Reference", measure, "Low", "High", "Significant", ""]
        limits = {limit_text(whole.limit) for whole in self.overall if whole.limit is not None}
        limit = f"the limit, {''.join(limits)}, or the whole table's ratio where that fails"
        legend = {
            "dot": "a group's selection rate over its reference's" if has_groups else "error rate",
            "reach": "where the true value lies, allowing for all the segments that were tried",
            "limit": limit if has_groups else "the whole table's error rate, plus any --max-gap",
        }
        return Table(headers, rows, legend=legend, most=len(rows), is_main=True)

    def _meaning(self) -> Iterator[str]:
        if self.segments and self.confidence:
            yield (
                f"Low and High allow for all {counted(self.scope.comparisons, 'comparison')} with "
                f"at least {self.scope.min_group_size:,} people. Near copies are folded together."
            )
        if self.segments and self._subject.sensitive:
            yield (
                "A gap in a segment can come from other columns in which the groups differ. To "
                "look closer, pass its condition to `audit` or `proxies` as --given."
            )
