"""The candidates: a path of models from the original, through parity, and a little beyond."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from fairverify._analyses.repair.confirm import places
from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._analyses.repair.goal import Demands, Goal
from fairverify._analyses.repair.monotone import Order
from fairverify._analyses.repair.refit import Refit
from fairverify._analyses.repair.relabel import Relabelling
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Floats
from fairverify._metrics.performance import Panel, Trial
from fairverify._progress import progress

# As in `Goal.along_path`, in hundredths. Only a confirmation needs those beyond parity.
_REFITS = (30, 55, 75, 90, 100, 120, 150, 200)
_RELABELLINGS = (20, 40, 55, 70, 78, 84, 90, 95, 100, 110, 120, 130, 145, 160, 180, 200)
# Candidates from one refit to the next. They cost nothing, since scores are linear in the leaves.
_BETWEEN, _LISTED = 10, (3, 7, 10)
# A refit is repeated while it misses a demand by more than this share of the rate.
_NEAR_ENOUGH, _MOST_TRIES, _MOST_LAST_TRIES = 1 / 8, 3, 12


@dataclass(frozen=True, eq=False)
class Fit:
    # For each node, and for each row of the whole table.
    scores: Floats
    margins: Floats


@dataclass(frozen=True, eq=False)
class Candidate:
    """A mix of two fits, with this `share` of the second, and with its cut-off at `centre`."""

    first: Fit
    second: Fit
    share: float
    # For each row of the whole table.
    favoured: Bools
    centre: float = 0
    # Whether the record of the search lists it.
    is_listed: bool = True
    # For a relabelled tree: its classes, as in `Optimum`, and the demands that they were found for.
    classes: Bools | None = None
    gap: Fraction | None = None
    demands: Demands | None = None


class RepairPath:
    """Only the people of `choosing` shape it. If they are the whole table, it ends at parity.

    A share that is kept is the whole table's, which looks at no held-out group or label.
    """

    def __init__(
        self, forest: ScoredNodes, order: Order, goal: Goal, reached: Any, choosing: Panel
    ) -> None:
        self.forest, self.order, self.goal, self.reached = forest, order, goal, reached
        self.whole, self.choosing, self.is_exact = goal.whole, choosing, choosing is goal.whole
        start = Fit(forest.scores, forest.margins(reached, forest.scores))
        self.original = Candidate(start, start, 0, goal.whole.people.favoured)
        is_tree = forest.model.kind == "tree"
        self._tree = Relabelling(forest, order, goal, choosing, reached) if is_tree else None

    def candidates(self, clock: Clock) -> list[Candidate]:
        if self._tree:
            return [self.original, *self._relabelled(self._tree, clock)]
        fits = pairwise([self.original.first, *self._refitted(clock)])
        steps = range(1, _BETWEEN + 1)
        mixes = [self._mixed(*pair, step) for pair in fits for step in steps]
        meeting = (mix for mix in mixes if self.is_exact and self.goal.is_met(mix.favoured))
        # Going past the limit costs bad loans, so the step that crosses it is divided again.
        if crossed := next(meeting, None):
            finer = (crossed.share * _BETWEEN - step / _BETWEEN for step in steps[:-1])
            mixes += [self._mixed(crossed.first, crossed.second, step) for step in finer]
        return [self.original, *mixes]

    def fit_of(self, candidate: Candidate) -> Fit:
        """Work out its scores. Stretching them about the cut-off changes no decision or rank."""
        forest, first, second = self.forest, candidate.first, candidate.second
        if first is second:
            return first
        factor, amount = forest.recentring(candidate.centre)
        scores = factor * (first.scores + candidate.share * (second.scores - first.scores)) + amount
        margins = first.margins + candidate.share * (second.margins - first.margins)
        margins, pivot = factor * (margins - candidate.centre), forest.cutoff / len(forest.roots)
        stretch = forest.stretch(margins, self.whole.weights, self.original.first.margins)
        stretch = stretch if self.goal.keeps_share else 1
        return Fit(pivot + stretch * (scores - pivot), stretch * margins)

    def best_first(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that meet the limit on the table. An ensemble that already does comes first."""

        def merit(candidate: Candidate) -> Fraction:
            if candidate is self.original and not self._tree:
                return Fraction(2)
            found = Trial(self.whole, candidate.favoured).performance
            return Fraction(
                -(found.bad_rate or 0) if self.goal.keeps_share else found.accuracy or 0
            )

        meeting = [each for each in candidates if self.goal.is_met(each.favoured)]
        merits = {candidate: merit(candidate) for candidate in meeting}
        # The search at the limits was for the best of all, so what it left open bounds them all.
        ceiling = next((merits[each] + each.gap for each in meeting if each.gap is not None), None)
        return [
            replace(candidate, gap=None if ceiling is None else ceiling - merits[candidate])
            for candidate in sorted(meeting, key=merits.__getitem__, reverse=True)
        ]

    def gap_of(self, candidate: Candidate, clock: Clock) -> Fraction | None:
        """For a tree, narrowed as far as time allows, though its classes can no longer change."""
        tree, classes, demands = self._tree, candidate.classes, candidate.demands
        if self.is_exact or candidate.gap == 0 or not (tree and demands) or classes is None:
            return candidate.gap
        best = tree.best(demands, clock, start=classes)
        if best is None or best.gap is None:
            return candidate.gap
        return tree.merit(best.favoured) + best.gap - tree.merit(classes)

    def _positions(self, hundredths: Sequence[int]) -> Iterator[tuple[Demands, int]]:
        """The demands at each, and how many positions are left."""
        wanted = [position for position in hundredths if position <= 100 or not self.is_exact]
        with progress("Searching for a repair", len(wanted)) as advance:
            for done, position in enumerate(wanted):
                advance(done)
                yield self.goal.along_path(self.choosing, position / 100), len(wanted) - done

    def _fit(self, scores: Floats) -> Fit:
        change = self.reached @ (scores - self.forest.scores).astype(np.float32)
        return Fit(scores, self.original.first.margins + change)

    def _mixed(self, first: Fit, second: Fit, step: float = _BETWEEN) -> Candidate:
        margins, centre = first.margins + step / _BETWEEN * (second.margins - first.margins), 0.0
        weights = self.whole.weights
        before, now = weights @ self.original.favoured, weights @ (margins > 0)
        wanted = np.clip(now, before - float(self.goal.room), before + float(self.goal.room))
        if wanted != now and self.goal.keeps_share:
            # Scores that only rounding parts must not fall on two sides of the cut-off.
            order = np.argsort(-margins)
            ordered = margins[order]
            cuts = np.flatnonzero(-np.diff(ordered) > 1e-6 * (1 + np.abs(ordered[1:])))
            if cuts.size:
                cut = cuts[np.abs(weights[order].cumsum()[cuts] - wanted).argmin()]
                centre = float(ordered[cut] + ordered[cut + 1]) / 2
        return Candidate(first, second, step / _BETWEEN, margins > centre, centre, step in _LISTED)

    def _refitted(self, clock: Clock) -> Iterator[Fit]:
        goal, panel, is_met = self.goal, self.choosing, not self.is_exact
        rows, shares = places(panel, self.whole), goal.shares(panel, self.goal.room)
        reached = self.reached if self.is_exact else self.reached[rows]
        refit = Refit(self.forest, self.order, panel, reached, goal)

        def towards(demands: Demands) -> tuple[Fit, Bools]:
            fit = self._fit(refit.towards(demands.with_share(*shares), clock))
            return fit, self._mixed(fit, fit).favoured[rows]

        for demands, _ in self._positions(_REFITS):
            if not clock.left:
                clock.note_time_out()
                return
            fit, favoured = towards(demands)
            for _ in range(_MOST_TRIES - 1):
                if self._is_near(favoured, demands) or not clock.left:
                    break
                refit.press()
                fit, favoured = towards(demands)
            is_met = is_met or goal.is_met(favoured)
            yield fit
        # The table itself must meet the limit, however closely the leaves have to fit it.
        for _ in range(_MOST_LAST_TRIES):
            if is_met or not clock.left:
                return
            refit.press()
            fit, favoured = towards(goal.within_limits())
            is_met = goal.is_met(favoured)
            yield fit

    def _is_near(self, favoured: Bools, demands: Demands) -> bool:
        averages, heads = self.choosing.averages, self.choosing.grouping.heads
        rates, inverse_sizes = averages @ favoured, averages.power(2) @ (1 / heads)
        level, fewest = rates[demands.other].clip(0), inverse_sizes[[demands.own, demands.other]]
        # Chasing a small slice's noise would only ruin the model for new rows.
        noise = 0 if self.is_exact else 2 * np.sqrt(level * fewest.max(axis=0))
        return bool((-demands.excess(rates) <= np.maximum(level * _NEAR_ENOUGH, noise)).all())

    def _relabelled(self, search: Relabelling, clock: Clock) -> list[Candidate]:
        shares = self.goal.shares(search.sharing, self.goal.within)

        def solved(demands: Demands, part: Clock, effort: float) -> list[Candidate]:
            if not (best := search.best(demands, part, effort)):
                return []
            fit, favoured = (
                self._fit(search.scores(best.favoured)),
                best.favoured[self.reached.indices],
            )
            return [Candidate(fit, fit, 0, favoured, 0, True, best.favoured, best.gap, demands)]

        found = []
        if self.is_exact:
            shares = shares if self.goal.keeps_share else (Fraction(0), Fraction(1))
            found = solved(self.goal.comparisons.with_share(*shares), clock.part(3 / 4), math.inf)
        for demands, left in self._positions(_RELABELLINGS):
            along = solved(demands.with_share(*shares), clock.part(min(2 / left, 1)), 1)
            found += [replace(each, gap=None) for each in along] if self.is_exact else along
        return found
