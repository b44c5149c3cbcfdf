"""The result of `compare`, as JSON and as a document."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.performance import Difference, Interval, Performance
from fairverify._report.cells import Cell, exact_cell, number_cell, percent_cell
from fairverify._report.charts import Guide, Plot, Point, Series
from fairverify._report.document import Case, Document, Facts, Headline, Row, Table
from fairverify._report.panels import Groups
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, level
from fairverify._verdict import Verdict

_WORDS = {"violated": "yes", "holds": "no", "undecided": "not settled"}


@dataclass(frozen=True)
class Entry:
    """One model. The champion has no difference and no verdict."""

    name: str
    sha256: str | None
    performance: Performance
    difference: Difference | None = None
    # `violated` for an alternative, and `holds` for a challenger that is shown to be none.
    verdict: Verdict | None = None
    # Whether tied scores make it approve more than the champion.
    is_tied: bool = False

    @property
    def ratio(self) -> Fraction | None:
        return self.performance.metrics[RATIO]

    @property
    def is_alternative(self) -> bool:
        return self.verdict == "violated"

    def to_dict(self) -> dict[str, Any]:
        figures = self.performance.to_dict()
        figures = {"name": self.name, "sha256": self.sha256, "ratio": figures.pop(RATIO), **figures}
        if self.difference:
            figures |= asdict(self.difference)
            figures |= {"is_alternative": self.is_alternative, "verdict": self.verdict}
        return figures


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SubjectResult, Gating):
    """The `models`, champion first. The `verdict` is `violated` if one is an alternative."""

    verdict: Verdict
    models: Sequence[Entry]
    confidence: float
    max_loss: Fraction
    _groups: Groups
    _subject: Subject

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "confidence": self.confidence,
            "max_loss": str(self.max_loss),
            "reasons": self._reasons(),
            "reference": self._groups.reference,
            "models": [entry.to_dict() for entry in self.models],
            "not_compared": [group for group, _ in self._groups.left_out],
            **self._subject.to_dict(),
        }

    def _document(self) -> Document:
        subject, (champion, *challengers) = self._subject, self.models
        summary = {
            "violated": f"there is a less discriminatory alternative to {champion.name}",
            "holds": f"no challenger is a less discriminatory alternative to {champion.name}",
            "undecided": f"there may be a less discriminatory alternative to {champion.name}",
        }[self.verdict]
        headline = Headline(
            self.verdict, confidence_words(self.confidence), summary, self._reasons()
        )
        blocks = [Facts(subject.facts()), self._table(), self._plot(), *subject.closing()]
        cases = [Case("", e.name, self._sentence(e), e.verdict) for e in challengers if e.verdict]
        return Document(headline, blocks, title=f"Alternatives to {subject.about()}", cases=cases)

    def _reasons(self) -> list[str]:
        subject = self._subject
        reasons = subject.doubt_reasons() if subject.withheld else []
        shown = "violated" if any(entry.is_alternative for entry in self.models) else "undecided"
        reasons += [self._sentence(entry) for entry in self.models if entry.verdict == shown]
        reasons.append(
            "An alternative approves the same share, has a higher least ratio between groups, and "
            f"has a bad rate at most {level(float(self.max_loss))} above the champion's. The good "
            f"outcome is {subject.table.label} = {subject.table.label_positive}."
        )
        return [*reasons, *self._groups.reasons(subject)]

    def _sentence(self, entry: Entry) -> str:
        both = self.models[0], entry
        ratios = " to ".join(exact_cell(each.ratio).text or "-" for each in both)
        rates = " to ".join(percent_cell(each.performance.bad_rate, 2).text or "-" for each in both)
        tied = " Its tied scores make it approve more than the champion." * entry.is_tied
        return (
            f"With {entry.name} the ratio goes from {ratios}, and the bad rate from {rates}.{tied}"
        )

    def _table(self) -> Table:
        headers = ["Model", "Approved", "Ratio", "Change in ratio"]
        headers += ["Bad rate", "Change in bad rate", "AUC", "Change in AUC", "Alternative"]
        rows = []
        for entry in self.models:
            found, change = entry.performance, entry.difference or Difference(None, None, None)
            cells = [Cell(entry.name), percent_cell(found.selected), exact_cell(entry.ratio)]
            cells += [_change(change.ratio_change, "+.3f"), percent_cell(found.bad_rate, 2)]
            cells += [_change(change.bad_rate_change, "+.2%"), number_cell(found.auc)]
            cells += [_change(change.auc_change, "+.3f")]
            word = _WORDS[entry.verdict] if entry.verdict else "champion"
            rows.append(Row([*cells, Cell(word, verdict=entry.verdict)], is_bold=not entry.verdict))
        note = "Changes are from the champion. Each figure's intervals hold for all challengers."
        return Table(headers, rows, note=note)

    def _plot(self) -> Plot:
        champion, points = self.models[0], []
        ratio, rate = float(champion.ratio or 0), float(champion.performance.bad_rate or 0)
        for entry in self.models:
            change = entry.difference or Difference(None, None, None)
            pairs = (rate, change.bad_rate_change), (ratio, change.ratio_change)
            ends = ((base + c.low, base + c.high) if c else None for base, c in pairs)
            if entry.ratio is not None and (bad_rate := entry.performance.bad_rate) is not None:
                points.append(Point(float(bad_rate), float(entry.ratio), entry.name, *ends))
        guides = [
            Guide("the highest comparable bad rate", "x", rate * float(1 + self.max_loss), "below"),
            Guide("the champion's ratio", "y", ratio),
        ]
        return Plot(
            "bad rate among the approved",
            "least ratio",
            [Series("models, with the intervals of their changes", points, "points")],
            guides=guides,
            x_format="{:.2%}",
            title="Ratio against bad rate",
        )


def _change(interval: Interval | None, form: str) -> Cell:
    if interval is None:
        return Cell()
    value, low, high = (format(number, form) for number in vars(interval).values())
    return Cell(value, interval.value, "0.0000", remark=f"{low} to {high}" if low != high else "")
