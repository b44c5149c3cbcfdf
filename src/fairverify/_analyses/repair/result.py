"""The record of a repair: what is measured for it, its JSON and its document."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from fairverify._analyses.repair.forest import Candidate, ScoredNodes
from fairverify._analyses.repair.goal import ROUNDING, Goal
from fairverify._binding.cuts import Scores
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.variables import group_values
from fairverify._json import fields_of, present
from fairverify._metrics.definitions import RATIOS
from fairverify._metrics.performance import Difference, Panel, Performance, Trial
from fairverify._metrics.results import is_one_person
from fairverify._report import charts
from fairverify._report.cells import Shows, exact_cell, number_cell, percent_cell
from fairverify._report.document import RECHECKING, Document, Facts, Headline, Shown, Table, Text
from fairverify._report.panels import Groups
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, counted, in_words, level, limit_text, percent
from fairverify._verdict import Verdict

# Figures under their keys in the JSON.
Record = dict[str, Any]
_CUTOFFS, _CUTS_AT_ONCE = 50, 2_000
_ROWS, _MOST_NAMED = 3_000, 5
_FRONTIER = "The frontier"
_FLATTERED = "The whole table flatters a repair, since its rows helped to shape it."
_LEANING = (
    "A repair works through columns that go with the attribute, so it can be a form of indirect "
    "use. A column's influence is its share of how far splits move people's scores."
)
# A loss of accuracy, or a drift in the mean chance, of this much gets a warning.
_LARGE_LOSS, _LARGE_DRIFT = 0.05, 0.05


@dataclass(frozen=True)
class Point(Performance):
    """What one model does on the whole table."""

    # The mean predicted chance of the second class, if the model gives chances.
    mean_chance: float | None = None
    held_out: "Point | None" = None
    # For a moved cut-off, its `--threshold`.
    threshold: float | None = None

    def __json__(self) -> Record:
        optional = present(held_out=self.held_out, threshold=self.threshold)
        return {**fields_of(self, without="metrics held_out threshold"), **self.metrics, **optional}


class Recorder:
    def __init__(self, forest: ScoredNodes, goal: Goal) -> None:
        self.forest = forest
        self.goal = goal
        self.whole = goal.whole
        self.original = goal.whole.people.favoured, forest.original.margins
        self.before = self.point(*self.original)

    def point(self, favoured: Bools, margins: Floats | None) -> Point:
        """Measure a model. Without margins it has the original's scores, and so its ranking."""

        def on(panel: Panel, like: Point | None) -> Point:
            trial = self._trial(panel, favoured, margins)
            if like:
                figures = replace(trial.performance, auc=like.auc)
                return Point(**vars(figures), mean_chance=like.mean_chance)
            chances = trial.scores and self.forest.chances(trial.scores.values)
            mean = float(panel.weights @ chances[0]) if chances else None
            return Point(**vars(trial.performance), mean_chance=mean)

        like = self.before if margins is None else None
        held_out = on(self.goal.testing, like and like.held_out) if self.goal.confidence else None
        return replace(on(self.whole, like), held_out=held_out)

    def difference(self, favoured: Bools, margins: Floats) -> Difference:
        panel, confidence = self.goal.testing, self.goal.confidence
        old = self._trial(panel, *self.original)
        new = self._trial(panel, favoured, margins)
        return new.against(old, (1 - confidence) / 2 if confidence else 0)

    def frontier(self, candidates: Sequence[Candidate], shown: Candidate) -> list[Point]:
        """Measure distinct candidates from the least fair to the fairest, and none past parity."""
        listed = [each for each in candidates if each.is_listed]
        averages = self.whole.averages
        misses = {each: self.goal.shortfall(averages @ each.favoured) for each in [*listed, shown]}
        last = listed.index(min(listed[::-1], key=misses.__getitem__))
        distinct = {each.favoured.tobytes(): each for each in [*listed[: last + 1], shown]}
        ranked = sorted(distinct.values(), key=lambda candidate: -misses[candidate])
        return [self.point(each.favoured, each.fit().margins) for each in ranked]

    def cutoffs(self) -> Record:
        """Try every cut-off of the original scores, and list some from the strictest on.

        Of those within the limit, the `nearest` approves most nearly the original's share. It is
        also the `best`, unless the share is free.
        """
        (favoured, margins), whole = self.original, self.whole
        negated, ranks = np.unique(-margins, return_inverse=True)
        by_rank = sparse.csr_matrix((np.ones(len(ranks)), (np.arange(len(ranks)), ranks)))
        rates = (whole.averages @ by_rank).toarray().cumsum(axis=1).T
        parts = np.array_split(rates, len(rates) // _CUTS_AT_ONCE + 1)
        meets = np.concatenate([self.goal.shortfall(part) <= ROUNDING for part in parts])
        steps = np.sort(ranks)[np.arange(1, _CUTOFFS + 1) * (len(ranks) - 1) // _CUTOFFS]
        listed = {rank: self.point(ranks <= rank, None) for rank in np.unique(steps)}
        best = nearest = None
        if meets.any():
            moved = np.abs(np.bincount(ranks, whole.weights).cumsum() - whole.weights @ favoured)
            last = int(np.where(meets, moved, np.inf).argmin())
            best = nearest = self.point(ranks <= last, None)
            if not self.goal.keeps_share:
                meeting = [nearest, *(point for rank, point in listed.items() if meets[rank])]
                best = max(meeting, key=lambda point: point.accuracy or 0)
            chances = self.forest.chances(-negated[last : last + 2].mean(keepdims=True))
            if chances and nearest.selected < 1:
                nearest = replace(nearest, threshold=float(chances[0][0]))
        return {"best": best, "nearest": nearest, "frontier": [*listed.values()]}

    def changes(self, favoured: Bools) -> list[Record]:
        """Count how many of each group's people win and lose the favourable decision."""
        # The codes are for those who are refused twice, who win, who lose, and the rest.
        codes = 2 * self.original[0] + favoured
        grouping = self.whole.grouping
        found: list[Record] = []
        by_group = grouping.counts(codes, 4)[:, 0], grouping.members(np.arange(len(codes)))
        for group, weights, (rows, parts) in zip(grouping.names, *by_group, strict=True):
            if total := sum(weights):
                heads = grouping.heads[rows] * parts / grouping.weights[rows].clip(1e-300)
                _, won, lost, _ = (round(count) for count in np.bincount(codes[rows], heads, 4))
                before, after = (Fraction(weights[code] + weights[3], total) for code in (2, 1))
                people = {"group": group, "rows": round(heads.sum()), "won": won, "lost": lost}
                found.append(people | {"rate_before": before, "rate_after": after})
        largest = max(change["rows"] for change in found)
        return [change for change in found if not is_one_person(change["rows"], largest)]

    def influences(self, scores: Floats) -> list[Record]:
        """Name the columns whose credit changed most, over rows spread through the table."""
        whole, forest = self.whole, self.forest
        rows = np.random.default_rng(0).permutation(np.flatnonzero(whole.weights))[:_ROWS]
        shares = whole.weights[rows]
        members = whole.averages[: len(whole.compared)][:, rows]
        before, after = (forest.credits(rows, shares, each) for each in (forest.scores, scores))
        sizes = [shares @ np.abs(credit) for credit in (before, after, after - before)]
        old, new, change = (size / (size.sum() or 1) for size in sizes)
        raised = members @ (after - before) / (members @ np.ones((len(rows), 1))).clip(1e-300)
        return [
            {
                "column": forest.model.variables[forest.model.tested[column]].name,
                "before": float(old[column]),
                "after": float(new[column]),
                "share_of_change": float(change[column]),
                "raises": whole.grouping.names[whole.compared[int(raised[:, column].argmax())]],
            }
            for column in np.argsort(-change, kind="stable")[:_MOST_NAMED].tolist()
            if change[column] > 0
        ]

    def _trial(self, panel: Panel, favoured: Bools, margins: Floats | None) -> Trial:
        rows = self.goal.places(panel)
        return Trial(panel, favoured[rows], None if margins is None else Scores(margins[rows]))


@dataclass(frozen=True, eq=False, repr=False)
class Repair(SubjectResult, Gating):
    """A repaired `model`, or None if the `verdict` is undecided, and the record of the search.

    The other fields are as in the JSON.
    """

    verdict: Verdict
    model: Any
    # The places, from 0, of the rows that had no part in shaping the candidates.
    held_out_rows: Ints
    confidence: float
    limits: Mapping[str, Fraction]
    keep_selected: Fraction
    written: Record | None
    before: Point
    gap: Fraction | None
    confirmation: Record
    rows_needed: int | None
    frontier: Sequence[Point]
    cutoff: Record
    changed: Sequence[Record]
    influence: Sequence[Record]
    monotone: Sequence[str]
    # The candidate that was chosen or came nearest, and how it differs from the original.
    _shown: Point
    _difference: Difference
    _ran_out_of_time: bool
    # Whether `monotone` was read off the scores, so that `--no-monotone` would free it.
    _can_be_freed: bool
    _groups: Groups
    _subject: Subject

    @property
    def after(self) -> Point | None:
        return self._shown if self.verdict == "holds" else None

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no other classes for a single tree's leaves do better."""
        return self.verdict == "holds" and self.gap == 0

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*(self._drawbacks() if self.after else ()), *self._subject.warnings)

    def __json__(self) -> Record:
        return {
            **fields_of(self, "after", "optimal", without="model held_out_rows"),
            **fields_of(self._difference),
            "reasons": self._reasons(),
            "nearest": None if self.after else self._shown,
            "not_compared": [{"group": g, "rate": rate} for g, rate in self._groups.left_out],
        }

    @property
    def _named(self) -> dict[str, Point]:
        return {"original": self.before, "repaired" if self.after else "nearest": self._shown}

    def _document(self) -> Document:
        named = self._named
        moved = self.cutoff["nearest"]
        written = self.written
        models = {**named, "cut-off moved": moved}
        models |= {f"{name}, held-out rows": point.held_out for name, point in named.items()}
        compared = ({"Model": name, **self._cells(p)} for name, p in models.items() if p)
        frontier = (
            {"Candidate": next((n for n in named if named[n] == p), ""), **self._cells(p)}
            for p in self.frontier
        )
        changes = (
            {
                in_words(self._subject.sensitive): group_values(change["group"]),
                **{key.title(): change[key] for key in ("rows", "won", "lost")},
                "Approved": percent_cell(change["rate_before"]),
                "After": percent_cell(change["rate_after"]),
            }
            for change in self.changed
        )
        influences = (
            {
                "Column": influence["column"],
                "Share of the change": influence["share_of_change"],
                "Influence": influence["before"],
                "After": influence["after"],
                "Raises most": group_values(influence["raises"]),
            }
            for influence in self.influence
        )
        figures = "bad_rate" if self.keep_selected < 1 else "accuracy", "auc"
        place = Shown.FILES if self.after else Shown.EVERYWHERE
        digest = written and written["name"] and f"{written['name']}, SHA-256 {written['sha256']}"
        found = "a repair meets the limit" if self.after else "no repair was confirmed"
        basis = confidence_words(self.confidence)
        return self._subject.document(
            "Repair of",
            Headline(self.verdict, basis, reasons=self._reasons(), gloss=found),
            Table.of(compared, title="Before and after", note=_FLATTERED),
            Text([_cutoff_sentence(moved)]),
            *(self._plot(metric, figure) for metric in self.limits for figure in figures),
            Table.of(frontier, title=_FRONTIER, note=_FLATTERED, shown=place),
            Table.of(changes, title="Who gains and loses a decision"),
            Table.of(influences, title="What the repair leans on", note=_LEANING),
            Facts([("Repaired", digest)] if digest else [], title=RECHECKING, shown=Shown.FILES),
        )

    def _reasons(self) -> list[str]:
        reasons = [*(self._success() if self.after else self._failure())]
        if self._ran_out_of_time and not self.optimal:
            reasons.append("Time cut the search short. Raise --time-limit to go on.")
        return [*reasons, *self._groups.reasons(self._subject), self._subject.outcome()]

    def _success(self) -> Iterator[str]:
        is_moved = any(change["won"] or change["lost"] for change in self.changed)
        if not is_moved and self._shown.selected == self.before.selected:
            yield "No decision had to change."
        yield from self._evidence()
        if saved := self.written:
            checker = "its own library" if saved["is_checked_by_library"] else "FairVerify's reader"
            what = f"Wrote {saved['name']}" if saved["name"] else "Saved the repair in memory"
            yield f"{what}, loaded it with {checker}, and verified it."
        if self.gap is not None:
            aim = "this one's target on the choosing rows" if self.confidence else "the limit"
            merit = "bad rate" if self.keep_selected < 1 else "accuracy"
            yield (
                f"{'Not proved' if self.gap else 'Proved'} optimal: no other classes for the "
                f"leaves that meet {aim}, and keep what must be kept, improve the {merit}"
                + (f" by over {float(self.gap):.2g}." if self.gap else ".")
            )

    def _failure(self) -> Iterator[str]:
        if self._subject.doubts:
            yield from ("Nothing was written.", *self._subject.doubt_reasons())
            return
        state = "was confirmed" if self.confidence else "met the limit"
        yield f"No candidate {state}, and nothing was written."
        if self._can_be_freed:
            yield (
                f"The search kept the order that the model has in {listing(self.monotone)}. "
                "If that is no constraint, pass --no-monotone."
            )
        yield f"With the nearest candidate, {' '.join(self._evidence())}"
        if self.rows_needed:
            yield f"Confirming the best of many would take about {self.rows_needed:,} rows or more."
        yield (
            f"Try {'a wider --keep-selected, ' * (self.keep_selected < 1)}a looser limit, fewer or "
            "larger groups, or a model trained on other columns."
        )

    def _evidence(self) -> Iterator[str]:
        old, new = (point.held_out or point for point in (self.before, self._shown))
        for name, limit in self.limits.items():
            was, now = (exact_cell(point.metrics[name], limit).text or "-" for point in (old, new))
            where = "this table, which says nothing of new rows"
            if self.confidence:
                # Rounded so as to claim no more than the interval does.
                ends, is_ratio = self.confirmation["metrics"][name], name in RATIOS
                end = round(1000 * ends["low" if is_ratio else "high"], 6)
                side, end = ("least", math.floor(end)) if is_ratio else ("most", math.ceil(end))
                where = (
                    f"{counted(self.confirmation['held_out_rows'], 'held-out row')}, and is at "
                    f"{side} {end / 1000:.3f} with {level(self.confidence)} confidence"
                )
            yield f"{name} goes from {was} to {now} on {where}. The limit is {limit_text(limit)}."
        yield (
            f"On those rows the share approved goes from {percent(old.selected)} to "
            f"{percent(new.selected)}, and the bad rate among them from "
            f"{percent(old.bad_rate, 2)} to {percent(new.bad_rate, 2)}."
        )

    def _drawbacks(self) -> Iterator[str]:
        """Say why a repair that meets the limit may still be of no use."""
        old, new = (point.held_out or point for point in (self.before, self._shown))
        if (old.accuracy or 0) - (new.accuracy or 0) > _LARGE_LOSS:
            yield (
                f"The repair is much less accurate: {percent(new.accuracy)} where the original "
                f"had {percent(old.accuracy)}."
            )
        if old.auc and new.auc and old.auc > 0.5 and new.auc - 0.5 < (old.auc - 0.5) / 2:
            yield f"The repair hardly ranks people: its AUC falls to {new.auc:.3f}."
        was, now = self.before.selected, self._shown.selected
        if now == 1 or not max(was / 2, 2 * was - 1) <= now <= min(2 * was, (1 + was) / 2):
            yield f"The repair approves {percent(now)} where the original approved {percent(was)}."
        mean, moved = old.mean_chance or 0, new.mean_chance or 0
        if self.keep_selected < 1 and abs(moved - mean) > _LARGE_DRIFT * mean:
            yield f"The mean predicted chance moves from {mean:.3g} to {moved:.3g}."

    def _cells(self, point: Point) -> dict[str, Shows]:
        return {
            **{name: exact_cell(point.metrics[name], limit) for name, limit in self.limits.items()},
            "Approved": percent_cell(point.selected),
            "Bad rate": percent_cell(point.bad_rate, 2),
            "Accuracy": percent_cell(point.accuracy, 2),
            "AUC": number_cell(point.auc, 4),
            "Mean chance": number_cell(point.mean_chance, 4),
        }

    def _plot(self, metric: str, figure: str) -> charts.Plot:
        def drawn(points: Sequence[Point], label: str = "") -> list[charts.Point]:
            pairs = ((point.metrics[metric], getattr(point, figure)) for point in points)
            known = ((x, y) for x, y in pairs if x is not None and y is not None)
            return [charts.Point(float(x), float(y), label) for x, y in known]

        ends = [dot for name, point in self._named.items() for dot in drawn([point], name)]
        series = [
            charts.Series("new scores", drawn(self.frontier)),
            charts.Series("only the cut-off moved", drawn(self.cutoff["frontier"]), "backdrop"),
            charts.Series(in_words(self._named), ends, "points"),
        ]
        limit = float(self.limits[metric])
        guide = charts.Guide("the limit", "x", limit, "above" if metric in RATIOS else "below")
        label = "AUC" if figure == "auc" else figure.replace("_", " ")
        return charts.Plot(metric, label, series, guides=[guide], is_narrow=True, title=_FRONTIER)


def _cutoff_sentence(nearest: Point | None) -> str:
    if nearest is None:
        return "On this table no cut-off of the original scores meets the limit."
    aside = "" if nearest.threshold is None else f", about {nearest.threshold:.4g},"
    return (
        f"On this table, the nearest cut-off of the original scores that meets the limit{aside} "
        f"approves {percent(nearest.selected)}, with a bad rate of {percent(nearest.bad_rate, 2)}."
    )
