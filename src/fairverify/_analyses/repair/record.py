"""Measures what the record of a search shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from fairverify._analyses.repair.forest import Candidate, ScoredNodes
from fairverify._analyses.repair.goal import ROUNDING, Goal
from fairverify._binding.cuts import Scores
from fairverify._ir.arrays import Bools, Floats
from fairverify._json import fields_of, present
from fairverify._metrics.performance import Difference, Panel, Performance, Trial

# Figures under their keys in the JSON.
Record = dict[str, Any]
_CUTOFFS, _CUTS_AT_ONCE = 50, 2_000
_ROWS, _MOST_NAMED = 3_000, 5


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
        grouping, codes, found = self.whole.grouping, 2 * self.original[0] + favoured, []
        by_group = grouping.counts(codes, 4)[:, 0], grouping.members(np.arange(len(codes)))
        for group, weights, (rows, parts) in zip(grouping.names, *by_group, strict=True):
            if total := sum(weights):
                heads = grouping.heads[rows] * parts / grouping.weights[rows].clip(1e-300)
                _, won, lost, _ = (round(count) for count in np.bincount(codes[rows], heads, 4))
                before, after = (Fraction(weights[code] + weights[3], total) for code in (2, 1))
                people = {"group": group, "rows": round(heads.sum()), "won": won, "lost": lost}
                found.append(people | {"rate_before": before, "rate_after": after})
        return found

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
