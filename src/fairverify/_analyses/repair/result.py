"""The record of a repair, as JSON and as a document."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any

from fairverify._analyses.repair.record import Change, Cutoffs, Influence, Point
from fairverify._ir.arrays import Ints
from fairverify._ir.bound import rational
from fairverify._ir.describe import group_values
from fairverify._metrics.confidence import Finding
from fairverify._metrics.definitions import RATIOS
from fairverify._metrics.performance import Difference, fraction_text
from fairverify._report import charts
from fairverify._report.cells import count_cell, exact_cell, number_cell, percent_cell
from fairverify._report.document import (
    RECHECKING,
    Document,
    Facts,
    Headline,
    Row,
    Shown,
    Table,
    Text,
)
from fairverify._report.panels import Groups
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, counted, in_words, level, limit_text
from fairverify._verdict import Verdict

_LEANING = (
    "A repair works through columns that go with the attribute, so it can be a form of indirect "
    "use. A column's influence is its share of how far splits move people's scores."
)
# A loss of accuracy, or a drift in the mean chance, of this much gets a warning.
_LARGE_LOSS, _LARGE_DRIFT = 0.05, 0.05


@dataclass(frozen=True, eq=False)
class Confirmation:
    confidence: float
    choosing_rows: int
    held_out_rows: int
    # By metric, for the candidate that was chosen or came nearest.
    findings: Mapping[str, Finding]
    candidates: int
    # If nothing was confirmed: about how large a table would do, if any.
    rows_needed: int | None
    ran_out_of_time: bool


@dataclass(frozen=True)
class Saved:
    name: str | None
    sha256: str | None
    is_checked_by_library: bool


@dataclass(frozen=True, eq=False, repr=False)
class Repair(SubjectResult, Gating):
    """A repaired `model`, or None if the `verdict` is undecided, and the record of the search."""

    verdict: Verdict
    model: Any
    before: Point
    frontier: Sequence[Point]
    # The places, from 0, of the rows that had no part in shaping the candidates.
    held_out_rows: Ints
    # The candidate that was chosen or came nearest, and how it differs from the original.
    _shown: Point
    _difference: Difference
    _cutoffs: Cutoffs
    _changes: Sequence[Change]
    _influences: Sequence[Influence]
    # For a tree: the most by which other classes for its leaves could do better.
    _gap: Fraction | None
    _confirmation: Confirmation
    _limits: Mapping[str, Fraction]
    _keep_selected: Fraction
    _groups: Groups
    _monotone: tuple[str, ...]
    _subject: Subject
    _saved: Saved | None

    @property
    def after(self) -> Point | None:
        return self._shown if self.verdict == "holds" else None

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no other classes for a single tree's leaves do better."""
        return self.verdict == "holds" and self._gap == 0

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*(self._drawbacks() if self.after else ()), *self._subject.warnings)

    def to_dict(self) -> dict[str, Any]:
        confirmation, holds = self._confirmation, self.verdict == "holds"
        return {
            "schema": 1,
            "verdict": self.verdict,
            "confidence": confirmation.confidence,
            "reasons": self._reasons(),
            "limits": {name: str(limit) for name, limit in self._limits.items()},
            "keep_selected": str(self._keep_selected),
            "written": self._saved and asdict(self._saved),
            "before": self.before.to_dict(),
            "after": self._shown.to_dict() if holds else None,
            "nearest": None if holds else self._shown.to_dict(),
            **asdict(self._difference),
            "optimal": self.optimal,
            "gap": fraction_text(self._gap),
            "confirmation": {
                "choosing_rows": confirmation.choosing_rows,
                "held_out_rows": confirmation.held_out_rows,
                "candidates": confirmation.candidates,
                "metrics": {
                    name: {"low": found.low, "high": min(found.high, max(found.low, 1))}
                    for name, found in confirmation.findings.items()
                },
            },
            "rows_needed": confirmation.rows_needed,
            "frontier": [point.to_dict() for point in self.frontier],
            "cutoff": self._cutoffs.to_dict(),
            "changed": [change.to_dict() for change in self._changes],
            "influence": [asdict(influence) for influence in self._influences],
            "monotone": list(self._monotone),
            "not_compared": [{"group": g, "rate": rate} for g, rate in self._groups.left_out],
            **self._subject.to_dict(),
            "warnings": list(self.warnings),
        }

    def _document(self) -> Document:
        subject, saved, name = self._subject, self._saved, "repaired" if self.after else "nearest"
        named = [("original", self.before), (name, self._shown)]
        models = [*named, ("cut-off moved", self._cutoffs.nearest)]
        models += [(f"{name}, held-out rows", point.held_out) for name, point in named]
        names = [next((name for name, p in named if p == point), "") for point in self.frontier]
        frontier = self._table(
            "Candidate", [*zip(names, self.frontier, strict=True)], "The frontier"
        )
        blocks = [
            Facts(subject.facts()),
            self._table("Model", models, title="Before and after"),
            Text([self._cutoff_sentence()]),
            *(self._plot(metric, figure) for metric in self._limits for figure in self._plotted),
            replace(frontier, shown=Shown.FILES) if self.after else frontier,
            self._changes_table(),
            self._influence_table(),
            *subject.closing(),
            Facts(
                [("Repaired", f"{saved.name}, SHA-256 {saved.sha256}")]
                if saved and saved.name
                else [],
                title=RECHECKING,
                shown=Shown.FILES,
            ),
        ]
        basis = confidence_words(self._confirmation.confidence)
        found = "no repair was confirmed" if self.exit_code else "a repair meets the limit"
        headline = Headline(self.verdict, basis, reasons=self._reasons(), gloss=found)
        return Document(headline, blocks, title=f"Repair of {subject.about()}")

    def _reasons(self) -> list[str]:
        reasons = self._success() if self.verdict == "holds" else self._failure()
        if self._confirmation.ran_out_of_time and not self.optimal:
            reasons.append("Time cut the search short. Raise --time-limit to go on.")
        return [*reasons, *self._groups.reasons(self._subject), self._subject.outcome()]

    def _success(self) -> list[str]:
        is_same = not any(change.won or change.lost for change in self._changes)
        reasons = [*(["No decision had to change."] if is_same else []), *self._evidence()]
        if saved := self._saved:
            checker = "its own library" if saved.is_checked_by_library else "FairVerify's reader"
            what = f"Wrote {saved.name}" if saved.name else "Saved the repair in memory"
            reasons.append(f"{what}, loaded it with {checker}, and verified it.")
        if self._gap is not None:
            is_kept, is_held = self._keep_selected < 1, self._confirmation.confidence
            aim = "this one's target on the choosing rows" if is_held else "the limit on the table"
            kept = ["the monotone constraints"] * bool(self._monotone)
            kept += ["the share approved"] * is_kept
            aim = f"keep {in_words(kept)} and meet {aim}" if kept else f"meet {aim}"
            better = "a lower bad rate" if is_kept else "more accuracy"
            reasons.append(
                f"Other classes for the leaves may {aim} with {better}, by at most "
                f"{float(self._gap):.2g}."
                if self._gap
                else f"Proved optimal: no other classes for the leaves {aim} with {better}."
            )
        return reasons

    def _failure(self) -> list[str]:
        confirmation = self._confirmation
        if self._subject.doubts:
            return ["Nothing was written.", *self._subject.doubt_reasons()]
        state = "was confirmed" if confirmation.confidence else "met the limit"
        reasons = [
            f"No candidate {state}, and nothing was written. The nearest:",
            *self._evidence(),
        ]
        if all(found.verdict == "holds" for found in confirmation.findings.values()):
            reasons.append("That is too near the limit for the best of many candidates.")
        ways = ["a wider --keep-selected"] * (self._keep_selected < 1)
        ways += ["a looser limit", "fewer or larger groups"]
        if needed := confirmation.rows_needed:
            size = confirmation.choosing_rows + confirmation.held_out_rows
            reasons.append(
                f"A confirmation would take a table of about {needed:,} rows or more; this one has "
                f"{size:,}."
            )
        return [*reasons, f"Try {', '.join(ways)}, or a model trained on other columns."]

    def _evidence(self) -> list[str]:
        confirmation, sentences = self._confirmation, []
        old, new = (point.held_out or point for point in (self.before, self._shown))
        for name, limit in self._limits.items():
            found, is_ratio = confirmation.findings[name], name in RATIOS
            was, now = (exact_cell(p.metrics[name], rational(limit)).text for p in (old, new))
            where = "this table, which says nothing of new rows"
            if confirmation.confidence:
                # Rounded so as to claim no more than the interval does.
                end = round(1000 * (found.low if is_ratio else min(found.high, 1)), 6)
                side, end = ("least", math.floor(end)) if is_ratio else ("most", math.ceil(end))
                where = (
                    f"{counted(confirmation.held_out_rows, 'held-out row')}, and is at {side} "
                    f"{end / 1000:.3f} with {level(confirmation.confidence)} confidence"
                )
            sentences.append(
                f"{name} goes from {was or '-'} to {now or '-'} on {where}. The limit is "
                f"{limit_text(rational(limit))}."
            )
        return [
            *sentences,
            f"On those rows the share approved goes from {_percent(old.selected)} to "
            f"{_percent(new.selected)}, and the bad rate among them from "
            f"{_percent(old.bad_rate, 2)} to {_percent(new.bad_rate, 2)}.",
        ]

    def _drawbacks(self) -> list[str]:
        """Why a repair that meets the limit may still be of no use."""
        old, new = (point.held_out or point for point in (self.before, self._shown))
        found = []
        if (old.accuracy or 0) - (new.accuracy or 0) > _LARGE_LOSS:
            found.append(
                f"The repair is much less accurate: {_percent(new.accuracy)} where the original "
                f"had {_percent(old.accuracy)}."
            )
        if old.auc and new.auc and old.auc > 0.5 and new.auc - 0.5 < (old.auc - 0.5) / 2:
            found.append(f"The repair hardly ranks people: its AUC falls to {new.auc:.3f}.")
        was, now = self.before.selected, self._shown.selected
        if now == 1 or not max(was / 2, 2 * was - 1) <= now <= min(2 * was, (1 + was) / 2):
            found.append(
                f"The repair approves {_percent(now)} where the original approved {_percent(was)}."
            )
        mean, moved = old.mean_chance or 0, new.mean_chance or 0
        if self._keep_selected < 1 and abs(moved - mean) > _LARGE_DRIFT * mean:
            found.append(f"The mean predicted chance moves from {mean:.3g} to {moved:.3g}.")
        return found

    def _cutoff_sentence(self) -> str:
        nearest, threshold = self._cutoffs.nearest, self._cutoffs.threshold
        if nearest is None:
            return "On this table no cut-off of the original scores meets the limit."
        at = "" if threshold is None else f", about {threshold:.4g},"
        return (
            f"On this table, the nearest cut-off of the original scores that meets the limit{at} "
            f"approves {_percent(nearest.selected)}, with a bad rate of "
            f"{_percent(nearest.bad_rate, 2)}."
        )

    def _table(self, first: str, points: Sequence[tuple[str, Point | None]], title: str) -> Table:
        headers = [first, *self._limits, "Approved", "Bad rate", "Accuracy", "AUC", "Mean chance"]
        rows = [
            Row(
                [
                    name,
                    *(exact_cell(point.metrics[m], rational(x)) for m, x in self._limits.items()),
                    percent_cell(point.selected),
                    *(percent_cell(share, 2) for share in (point.bad_rate, point.accuracy)),
                    *(number_cell(figure, 4) for figure in (point.auc, point.mean_chance)),
                ],
                is_bold=point == self._shown,
            )
            for name, point in points
            if point
        ]
        note = "The whole table flatters a repair, since its rows helped to shape it."
        return Table(headers, rows, title=title, note=note)

    @property
    def _plotted(self) -> tuple[str, str]:
        return "bad_rate" if self._keep_selected < 1 else "accuracy", "auc"

    def _plot(self, metric: str, figure: str) -> charts.Plot:
        def drawn(points: Sequence[Point], label: str = "") -> list[charts.Point]:
            pairs = ((point.metrics[metric], getattr(point, figure)) for point in points)
            known = ((x, y) for x, y in pairs if x is not None and y is not None)
            return [charts.Point(float(x), float(y), label) for x, y in known]

        name = "repaired" if self.after else "nearest"
        ends = [*drawn([self.before], "original"), *drawn([self._shown], name)]
        series = [
            charts.Series("new scores", drawn(self.frontier)),
            charts.Series("only the cut-off moved", drawn(self._cutoffs.frontier), "backdrop"),
            charts.Series(f"original and {name}", ends, "points"),
        ]
        limit = float(self._limits[metric])
        guide = charts.Guide("the limit", "x", limit, "above" if metric in RATIOS else "below")
        y_label = "AUC" if figure == "auc" else figure.replace("_", " ")
        return charts.Plot(
            metric, y_label, series, guides=[guide], is_narrow=True, title="The frontier"
        )

    def _changes_table(self) -> Table:
        rows = [
            Row(
                [
                    group_values(change.group),
                    *map(count_cell, (change.rows, change.won, change.lost)),
                    *map(percent_cell, (change.rate_before, change.rate_after)),
                ]
            )
            for change in self._changes
        ]
        headers = [in_words(self._subject.sensitive), "Rows", "Won", "Lost", "Approved", "After"]
        return Table(headers, rows, title="Who gains and loses a decision")

    def _influence_table(self) -> Table:
        rows = [
            Row(
                [
                    each.column,
                    *(number_cell(s, 2) for s in (each.share_of_change, each.before, each.after)),
                    group_values(each.raises),
                ]
            )
            for each in self._influences
        ]
        headers = ["Column", "Share of the change", "Influence", "After", "Raises most"]
        return Table(headers, rows, title="What the repair leans on", note=_LEANING)


def _percent(share: Fraction | None, places: int = 1) -> str:
    return percent_cell(share, places).text or "-"
