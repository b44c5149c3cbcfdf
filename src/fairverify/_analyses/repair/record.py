"""Measures what the record of a search shows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from fairverify._analyses.repair.confirm import places
from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._analyses.repair.goal import ROUNDING
from fairverify._analyses.repair.path import Candidate, RepairPath
from fairverify._binding.cuts import Scores
from fairverify._ir.arrays import Bools, Floats
from fairverify._metrics.performance import Difference, Panel, Performance, Trial, fraction_text

_CUTOFFS, _CUTS_AT_ONCE = 50, 2_000
_ROWS, _MOST_NAMED = 3_000, 5


@dataclass(frozen=True)
class Point(Performance):
    """What one model does on the whole table."""

    # The mean predicted chance of the second class, if the model gives chances.
    mean_chance: float | None = None
    held_out: "Point | None" = None

    def to_dict(self) -> dict[str, Any]:
        held_out = {"held_out": self.held_out.to_dict()} if self.held_out else {}
        return {**super().to_dict(), "mean_chance": self.mean_chance, **held_out}


@dataclass(frozen=True)
class Change:
    """How many of a group's people win and lose the favourable decision."""

    group: Mapping[str, str]
    rows: int
    won: int
    lost: int
    rate_before: Fraction | None
    rate_after: Fraction | None

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return fields | {key: fraction_text(fields[key]) for key in ("rate_before", "rate_after")}


@dataclass(frozen=True)
class Influence:
    column: str
    # Its share of all columns' mean absolute credit in each model, and in their difference.
    before: float
    after: float
    share_of_change: float
    # The compared group whose scores its change raises the most.
    raises: dict[str, str]


@dataclass(frozen=True)
class Cutoffs:
    """The original scores under other cut-offs."""

    # From the strictest to the most lenient.
    frontier: Sequence[Point]
    # Of those within the limit: the one whose share approved is nearest the original's, with its
    # `--threshold`, and the best. That is the same one, unless the share is free.
    nearest: Point | None
    threshold: float | None
    best: Point | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best and self.best.to_dict(),
            "nearest": self.nearest and {**self.nearest.to_dict(), "threshold": self.threshold},
            "frontier": [point.to_dict() for point in self.frontier],
        }


class Recorder:
    def __init__(self, path: RepairPath, held: Panel | None) -> None:
        self.forest, self.goal, self.whole, self.held = path.forest, path.goal, path.whole, held
        self.path = path
        self.original = path.original.favoured, path.original.first.margins
        self.before = self.point(*self.original)

    def point(self, favoured: Bools, margins: Floats | None) -> Point:
        """Without margins, it has the original's scores."""

        def on(panel: Panel, original: Point | None) -> Point:
            trial = self._trial(panel, favoured, margins)
            if original:
                figures = replace(trial.performance, auc=original.auc)
                return Point(**vars(figures), mean_chance=original.mean_chance)
            chances = trial.scores and self.forest.chances(trial.scores.values)
            mean = float(panel.weights @ chances[0]) if chances else None
            return Point(**vars(trial.performance), mean_chance=mean)

        like = self.before if margins is None else None
        held_out = on(self.held, like and like.held_out) if self.held else None
        return replace(on(self.whole, like), held_out=held_out)

    def difference(self, favoured: Bools, margins: Floats) -> Difference:
        panel, confidence = self.held or self.whole, self.goal.confidence
        old, new = self._trial(panel, *self.original), self._trial(panel, favoured, margins)
        return new.against(old, (1 - confidence) / 2 if confidence else 0)

    def frontier(self, candidates: Sequence[Candidate], shown: Candidate) -> list[Point]:
        """Distinct candidates from the least fair to the fairest, leaving out those past parity."""
        listed = [candidate for candidate in candidates if candidate.is_listed]
        misses = {
            c: self.goal.shortfall(self.whole.averages @ c.favoured) for c in [*listed, shown]
        }
        last = listed.index(min(listed[::-1], key=misses.__getitem__))
        distinct = {each.favoured.tobytes(): each for each in [*listed[: last + 1], shown]}
        ranked = sorted(distinct.values(), key=lambda candidate: -misses[candidate])
        return [self.point(each.favoured, self.path.fit_of(each).margins) for each in ranked]

    def cutoffs(self) -> Cutoffs:
        """Every cut-off is tried, and some at even steps are listed."""
        (favoured, margins), whole = self.original, self.whole
        negated, ranks = np.unique(-margins, return_inverse=True)
        by_rank = sparse.csr_matrix((np.ones(len(ranks)), (np.arange(len(ranks)), ranks)))
        rates = (whole.averages @ by_rank).toarray().cumsum(axis=1).T
        parts = np.array_split(rates, len(rates) // _CUTS_AT_ONCE + 1)
        meets = np.concatenate([self.goal.shortfall(part) <= ROUNDING for part in parts])
        steps = np.arange(1, _CUTOFFS + 1) * (len(ranks) - 1) // _CUTOFFS
        listed = {
            rank: self.point(ranks <= rank, None) for rank in np.unique(np.sort(ranks)[steps])
        }
        if not meets.any():
            return Cutoffs([*listed.values()], None, None, None)
        moved = np.abs(np.bincount(ranks, whole.weights).cumsum() - whole.weights @ favoured)
        last = int(np.where(meets, moved, np.inf).argmin())
        best = nearest = self.point(ranks <= last, None)
        chances = self.forest.chances(-negated[last : last + 2].mean(keepdims=True))
        if not self.goal.keeps_share:
            meeting = [nearest, *(point for rank, point in listed.items() if meets[rank])]
            best = max(meeting, key=lambda point: point.accuracy or 0)
        threshold = float(chances[0][0]) if chances and nearest.selected < 1 else None
        return Cutoffs([*listed.values()], nearest, threshold, best)

    def changes(self, favoured: Bools) -> list[Change]:
        grouping, codes = self.whole.grouping, 2 * self.original[0] + favoured
        weights = grouping.counts(codes, 4)[:, 0].tolist()
        # By group: the people refused twice, who win, who lose, and who are approved twice.
        people = np.zeros((len(weights), 4))
        for group, (rows, parts) in enumerate(grouping.members(np.arange(len(codes)))):
            heads = grouping.heads[rows] * parts / grouping.weights[rows].clip(1e-300)
            people[group] = np.bincount(codes[rows], heads, 4)
        return [
            Change(
                name,
                *(round(count) for count in (heads.sum(), heads[1], heads[2])),
                *(Fraction(weight[moved] + weight[3], sum(weight)) for moved in (2, 1)),
            )
            for name, heads, weight in zip(grouping.names, people, weights, strict=True)
            if any(weight)
        ]

    def _trial(self, panel: Panel, favoured: Bools, margins: Floats | None) -> Trial:
        rows = places(panel, self.whole)
        return Trial(panel, favoured[rows], None if margins is None else Scores(margins[rows]))


def influences(forest: ScoredNodes, whole: Panel, reached: Any, scores: Floats) -> list[Influence]:
    """The columns whose credit changed most, over rows spread through the table."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(whole.weights))[:_ROWS]
    shares, tested = whole.weights[rows], forest.model.tested
    before, after = (_credits(forest, reached[rows], shares, s) for s in (forest.scores, scores))
    sizes = [shares @ np.abs(credit) for credit in (before, after, after - before)]
    old, new, change = (size / (size.sum() or 1) for size in sizes)

    members = whole.averages[: len(whole.compared)][:, rows]
    raised = members @ (after - before) / (members @ np.ones((len(rows), 1))).clip(1e-300)
    return [
        Influence(
            forest.model.variables[tested[column]].name,
            float(old[column]),
            float(new[column]),
            float(change[column]),
            whole.grouping.names[whole.compared[int(raised[:, column].argmax())]],
        )
        for column in np.argsort(-change, kind="stable")[:_MOST_NAMED].tolist()
        if change[column] > 0
    ]


def _credits(forest: ScoredNodes, leaves: Any, shares: Floats, scores: Floats) -> Floats:
    """By row and tested column: the steps between mean scores at that column's splits."""
    tested, steps = forest.model.tested, forest.steps(leaves.T @ shares, scores)
    column_of_split = np.searchsorted(tested, [split.variable for split in forest.model.splits])
    credit = np.zeros(len(shares) * len(tested))
    nodes, rows = leaves.indices, np.repeat(np.arange(len(shares)), len(forest.roots))
    while (moving := forest.parent[nodes] != nodes).any():
        nodes, rows = nodes[moving], rows[moving]
        places = rows * len(tested) + column_of_split[forest.split[forest.parent[nodes]]]
        credit += np.bincount(places, steps[nodes], len(credit))
        nodes = forest.parent[nodes]
    return credit.reshape(len(shares), -1)
