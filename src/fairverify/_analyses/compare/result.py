"""The result of `compare`, as JSON and as a document."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from fairverify._json import fields_of
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.performance import Difference, Performance
from fairverify._metrics.proportions import Interval
from fairverify._report.cells import Cell, Shows, percent_cell
from fairverify._report.charts import Guide, Plot, Point, Series
from fairverify._report.document import Case, Document, Headline, Table
from fairverify._report.panels import Groups
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, decimal, level, percent
from fairverify._verdict import Verdict

_WORDS = {"violated": "yes", "holds": "no", "undecided": "not settled", None: "champion"}
_THERE = {"violated": "is a", "holds": "is no", "undecided": "may be a"}


@dataclass(frozen=True)
class Entry:
    """One model. The champion has no changes and no verdict."""

    name: str
    sha256: str | None
    performance: Performance
    difference: Difference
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

    def __json__(self) -> dict[str, Any]:
        found = {"name": self.name, "sha256": self.sha256, "ratio": self.ratio}
        ruling = {"is_alternative": self.is_alternative, "verdict": self.verdict}
        changes = fields_of(self.difference) | ruling if self.verdict else {}
        return found | fields_of(self.performance, without="metrics") | changes

    def row(self) -> dict[str, Shows]:
        return {
            "Model": self.name,
            "Approved": percent_cell(self.performance.selected),
            "Ratio": self.ratio,
            "Change in ratio": _change(self.difference.ratio_change, "+.3f"),
            "Bad rate": percent_cell(self.performance.bad_rate, 2),
            "Change in bad rate": _change(self.difference.bad_rate_change, "+.2%"),
            "AUC": self.performance.auc,
            "Change in AUC": _change(self.difference.auc_change, "+.3f"),
            "Alternative": Cell(_WORDS[self.verdict], verdict=self.verdict),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SubjectResult, Gating):
    """The `models`, champion first. The `verdict` is `violated` if one is an alternative."""

    verdict: Verdict
    models: Sequence[Entry]
    confidence: float
    max_loss: Fraction
    _groups: Groups
    _subject: Subject

    def __json__(self) -> dict[str, Any]:
        small = [group for group, _ in self._groups.left_out]
        return fields_of(self) | {"reference": self._groups.reference, "not_compared": small}

    def _document(self) -> Document:
        subject, (champion, *challengers) = self._subject, self.models
        shown = "violated" if any(entry.is_alternative for entry in challengers) else "undecided"
        found = f"there {_THERE[self.verdict]} less discriminatory alternative"
        reasons = [
            f"{found.capitalize()} to {champion.name}.",
            *(subject.doubt_reasons() if subject.withheld else []),
            *(self._sentence(entry) for entry in challengers if entry.verdict == shown),
            "An alternative approves the same share, has a higher least ratio between groups, and "
            f"has a bad rate at most {level(float(self.max_loss))} above the champion's. The good "
            f"outcome is {subject.table.label} = {subject.table.label_positive}.",
            *self._groups.reasons(subject),
        ]
        note = "Changes are from the champion. Each figure's intervals hold for all challengers."
        return subject.document(
            "Alternatives to",
            Headline(self.verdict, confidence_words(self.confidence), reasons=reasons, gloss=found),
            Table.of((entry.row() for entry in self.models), note=note),
            self._plot(),
            cases=[
                Case("", e.name, self._sentence(e), e.verdict) for e in challengers if e.verdict
            ],
        )

    def _sentence(self, entry: Entry) -> str:
        ratios = " to ".join(decimal(model.ratio) for model in (self.models[0], entry))
        rates = " to ".join(percent(m.performance.bad_rate, 2) for m in (self.models[0], entry))
        tied = " Its tied scores make it approve more than the champion." * entry.is_tied
        return f"With {entry.name} the ratio goes from {ratios}, the bad rate from {rates}.{tied}"

    def _plot(self) -> Plot:
        champion, points = self.models[0], []
        ratio, rate = float(champion.ratio or 0), float(champion.performance.bad_rate or 0)
        for entry in self.models:
            pairs = (rate, entry.difference.bad_rate_change), (ratio, entry.difference.ratio_change)
            ends = ((base + c.low, base + c.high) if c else None for base, c in pairs)
            if entry.ratio is not None and (bad_rate := entry.performance.bad_rate) is not None:
                points.append(Point(float(bad_rate), float(entry.ratio), entry.name, *ends))
        guides = [
            Guide("the highest comparable bad rate", "x", rate * float(1 + self.max_loss), "below"),
            Guide("the champion's ratio", "y", ratio),
        ]
        series = [Series("models, with the intervals of their changes", points, "points")]
        labels, title = ("bad rate among the approved", "least ratio"), "Ratio against bad rate"
        return Plot(*labels, series, guides=guides, x_format="{:.2%}", title=title)


def _change(interval: Interval | None, form: str) -> Cell:
    if interval is None:
        return Cell()
    value, low, high = (format(number, form) for number in vars(interval).values())
    return Cell(value, interval.value, "0.0000", remark=f"{low} to {high}" if low != high else "")
