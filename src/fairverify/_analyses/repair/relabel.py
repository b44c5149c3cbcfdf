"""A single tree's candidates: the best classes for its leaves under linear demands."""

import math
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from fairverify._analyses.repair.forest import Candidate, Order, ScoredNodes
from fairverify._analyses.repair.goal import EVERYONE, ROUNDING, Demands, Goal
from fairverify._analyses.repair.program import BranchAndBound, Program
from fairverify._clock import Clock
from fairverify._ir.arrays import BigInts, Bools, Floats
from fairverify._ir.problem import RATES

# Positions on the path, in hundredths of the way to parity.
_POSITIONS = (20, 40, 55, 70, 78, 84, 90, 95, 100, 110, 120, 130, 145, 160, 180, 200)
# A relabelled leaf's share ends at most this far beyond the cut-off.
_JUST_BEYOND = 0.01
_TIED = 1e-9
# The search starts with at most so many demands, and takes on as many more while any are broken.
_DEMANDS_AT_ONCE = 40
# A regression's rates are no counts, so they are rounded to so many parts.
_PARTS = 2**30


class _Optimum(NamedTuple):
    classes: Bools
    demands: Demands
    # The most merit that any classes within the demands have, if that is known.
    ceiling: Fraction | None


class Relabelling:
    """Works on classes, which are a flag for each node: whether it is favourable."""

    def __init__(self, forest: ScoredNodes, order: Order, goal: Goal) -> None:
        self.forest, self.order, self.goal = forest, order, goal
        panel = goal.choosing
        reached = forest.reached
        rows = goal.places(goal.choosing)
        self.before = forest.model.favours([forest.model.trees[0].value]) & forest.is_leaf
        # A kept share is that of the whole table, so it counts the leaves of held-out rows too.
        sharing, leaves = (goal.whole, reached) if goal.keeps_share else (panel, reached[rows])
        self.nodes = np.union1d(leaves.indices, np.concatenate([order.below, order.above]))
        codes = self.nodes.searchsorted(reached.indices[rows])
        size = len(self.nodes)
        _, self.good, self.bad = panel.everyone.count(codes, size)
        counts = panel.grouping.counts(codes, size)
        regressed = (panel.averages @ reached[rows][:, self.nodes]).toarray() * _PARTS
        weights = [
            rates.round().astype(int) if estimate == "regression" else counts[g, RATES.index(rate)]
            for (estimate, rate, g), rates in zip(panel.slices, regressed, strict=True)
        ]
        everyone = sharing.everyone.count(self.nodes.searchsorted(leaves.indices), size)[0]
        self.weights = np.array([*weights, everyone, 0 * everyone], object)
        self.totals = np.maximum(self.weights.sum(axis=1), 1)
        is_free = not (goal.keeps_share or goal.confidence)
        self._shares = (Fraction(0), Fraction(1)) if is_free else goal.shares(sharing, goal.within)
        self._is_compared = counts[panel.compared, 0].any(axis=0)
        self._rates = (self.weights / self.totals[:, None]).astype(np.float64)
        self._is_exact = all(estimate != "regression" for estimate, *_ in panel.slices)

    def candidates(self, clock: Clock) -> list[Candidate]:
        """Give the original, the best at the limits if no rows are held out, and then the path."""
        goal = self.goal
        forest = self.forest
        at_limits = None
        if not goal.confidence:
            at_limits = self._best(goal.comparisons.with_share(*self._shares), clock.part(3 / 4))
        along = [
            self._best(demands.with_share(*self._shares), clock.part(min(2 / left, 1)), effort=1)
            for demands, left in goal.positions(_POSITIONS)
        ]
        gap = partial(self._gap, self.before, at_limits, clock)
        candidates = [Candidate(goal.whole.people.favoured, lambda: forest.original, gap)]
        for found in filter(None, (at_limits, *along)):
            gap = partial(self._gap, found.classes, found if goal.confidence else at_limits, clock)
            fit = partial(forest.fit, self._scores(found.classes))
            candidates.append(Candidate(found.classes[forest.reached.indices], fit, gap))
        return candidates

    def _gap(self, classes: Bools, target: _Optimum | None, clock: Clock) -> Fraction | None:
        """Bound what other classes could gain under the demands of `target`."""
        ceiling = target.ceiling if target else None
        merit = self._merit(classes)
        if target and self.goal.confidence and ceiling != merit:
            # It is confirmed and can no longer change, but the time that is left narrows the bound.
            best = self._best(target.demands, clock, start=classes)
            ceiling = best.ceiling if best and best.ceiling is not None else ceiling
        return None if ceiling is None else ceiling - merit

    def _merit(self, favoured: Bools) -> Fraction:
        """Give the accuracy or, for a kept share approved, the share of good outcomes in it."""
        good, bad = (int(counts[favoured[self.nodes]].sum()) for counts in (self.good, self.bad))
        if self.goal.keeps_share:
            return Fraction(good, good + bad or 1)
        return Fraction(good + self.bad.sum() - bad, self.good.sum() + self.bad.sum())

    def _best(
        self, demands: Demands, clock: Clock, effort: float = math.inf, start: Bools | None = None
    ) -> _Optimum | None:
        """None if no classes that meet the demands were found. Any `start` must meet them.

        A share of good outcomes is no sum over leaves. So each round asks for classes that beat
        the best share yet, until none do (Dinkelbach's method).
        """
        best = start
        excess = demands.excess(self._rates @ self.before[self.nodes])
        taken = np.argsort(excess, kind="stable")[:_DEMANDS_AT_ONCE]
        while True:
            merit = self._merit(self.before if best is None else best)
            program = self._program(demands.rows[np.sort(taken)], merit)
            starts = [self.before, np.ones_like(self.before), *([] if best is None else [best])]
            search = BranchAndBound(program, [flags[self.nodes] for flags in starts])
            search.run(clock, effort)
            if search.best is None:
                return None
            found = self._tidied(program, search.best)
            excess = demands.excess(self._rates @ found[self.nodes])
            broken = np.argsort(excess)[: min((excess < -ROUNDING).sum(), _DEMANDS_AT_ONCE)]
            taken = np.union1d(taken, broken)
            best = best if broken.size else found
            if not broken.size and not self.goal.keeps_share:
                gap = Fraction(search.ceiling - search.gain, self.good.sum() + self.bad.sum())
                ceiling = self._merit(found) + gap
                return _Optimum(found, demands, ceiling if self._is_exact else None)
            if not broken.size and self._merit(found) == merit:
                is_proved = self._is_exact and not search.ceiling
                return _Optimum(found, demands, merit if is_proved else None)
            if not clock.left:
                return None if best is None else _Optimum(best, demands, None)

    def _scores(self, favoured: Bools) -> Floats:
        """Each changed leaf goes just past the cut-off, and they keep their order there."""
        forest = self.forest
        scores = forest.scores.copy()
        cutoff = forest.cutoff
        for side, is_on_side in ((1, favoured), (-1, ~favoured)):
            moved = is_on_side & (favoured != self.before)
            beyond = side * (forest.scores - cutoff)
            if moved.any() and len(self.order.below):
                # A leaf on the cut-off itself would be overtaken by those that cross it.
                moved |= is_on_side & (beyond <= _TIED)
            moved &= forest.is_leaf
            edge = side * ((forest.high if side > 0 else forest.low) - cutoff)
            kept = beyond[forest.is_leaf & is_on_side & ~moved & (beyond > _TIED)]
            room = kept.min(initial=min(_JUST_BEYOND, edge))
            scores[moved] = cutoff + side * room * (2 + beyond[moved]) / 3
        return self._with_mean_kept(scores) if self.goal.keeps_share else scores

    def _with_mean_kept(self, scores: Floats) -> Floats:
        """Draw the side that has grown heavier towards the cut-off, by at most half."""
        forest = self.forest
        shares = self._rates[EVERYONE]
        surplus = shares @ (scores - forest.scores)[self.nodes]
        margins = scores - forest.cutoff
        is_heavy = (margins * surplus > 0) & forest.is_leaf
        drawn = min(surplus / (shares @ (margins * is_heavy)[self.nodes] or math.inf), 1 / 2)
        kept: Floats = scores - drawn * margins * is_heavy
        return kept

    def _program(self, demands: BigInts, merit: Fraction) -> Program:
        gains = self.good - self.bad
        if self.goal.keeps_share:
            gains = self.good * merit.denominator - (self.good + self.bad) * merit.numerator
        rows = []
        bounds = []
        weights = self.weights
        for one, other, _, factor, slack in demands:
            gives = Fraction(1, self.totals[one])
            takes = Fraction(factor) / self.totals[other]
            scale = math.lcm(gives.denominator, takes.denominator)
            rows.append(int(takes * scale) * weights[other] - int(gives * scale) * weights[one])
            bounds.append(math.floor(slack * scale))
        # Refusing everyone meets any limit, and is no repair.
        matrix = np.array([*rows, (-1 * self._is_compared).tolist()], object)
        below, above = map(self.nodes.searchsorted, (self.order.below, self.order.above))
        return Program(gains, matrix, np.array([*bounds, -1], object), below, above)

    def _tidied(self, program: Program, found: Bools) -> Bools:
        """Flag all nodes, with every change undone that brings nothing."""
        found = found.copy()
        before = self.before[self.nodes]
        room = program.bounds - program.matrix[:, found].sum(axis=1)
        is_ordered = np.isin(np.arange(len(found)), np.concatenate([program.below, program.above]))
        for node in np.flatnonzero((found != before) & ~is_ordered).tolist():
            step = 1 if before[node] else -1
            if step * program.gains[node] >= 0 and (room >= step * program.matrix[:, node]).all():
                found[node], room = before[node], room - step * program.matrix[:, node]
        favoured: Bools = self.before.copy()
        favoured[self.nodes] = found
        favoured &= self.forest.is_leaf
        return favoured
