"""The best classes for a single tree's leaves under linear demands."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._analyses.repair.confirm import places
from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._analyses.repair.goal import ROUNDING, Demands, Goal
from fairverify._analyses.repair.monotone import Order
from fairverify._analyses.repair.program import BranchAndBound, Program
from fairverify._clock import Clock
from fairverify._ir.arrays import BigInts, Bools, Floats
from fairverify._ir.problem import RATES
from fairverify._metrics.performance import Panel

# A relabelled leaf's share ends at most this far beyond the cut-off.
_JUST_BEYOND = 0.01
_TIED = 1e-9
# The search starts with at most so many demands, and takes on as many more while any are broken.
_DEMANDS_AT_ONCE = 40
# A regression's rates are no counts, so they are rounded to so many parts.
_PARTS = 2**30


@dataclass(frozen=True, eq=False)
class Optimum:
    favoured: Bools
    # The most merit that other classes can add, if that is known. At 0 none is better.
    gap: Fraction | None


class Relabelling:
    """Works on a flag for each node: whether it is favourable."""

    def __init__(
        self, forest: ScoredNodes, order: Order, goal: Goal, panel: Panel, reached: Any
    ) -> None:
        self.forest, self.order, self.goal = forest, order, goal
        model, rows = forest.model, places(panel, goal.whole)
        self.before = model.favours([model.trees[0].value]) & forest.is_leaf
        # A kept share is that of the whole table, so it counts the leaves of held-out rows too.
        sharing, leaves = (goal.whole, reached) if goal.keeps_share else (panel, reached[rows])
        self.nodes = np.union1d(leaves.indices, np.concatenate([order.below, order.above]))
        codes, size = self.nodes.searchsorted(reached.indices[rows]), len(self.nodes)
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
        self.sharing, self._is_compared = sharing, counts[panel.compared, 0].any(axis=0)
        self._rates = (self.weights / self.totals[:, None]).astype(np.float64)
        self._is_counted = all(estimate != "regression" for estimate, *_ in panel.slices)

    def merit(self, favoured: Bools) -> Fraction:
        """The accuracy or, where the share approved is kept, the share of good outcomes in it."""
        good, bad = (int(counts[favoured[self.nodes]].sum()) for counts in (self.good, self.bad))
        if self.goal.keeps_share:
            return Fraction(good, good + bad or 1)
        return Fraction(good + self.bad.sum() - bad, self.good.sum() + self.bad.sum())

    def best(
        self, demands: Demands, clock: Clock, effort: float = math.inf, start: Bools | None = None
    ) -> Optimum | None:
        """None if no classes that meet the demands were found. Any `start` must meet them.

        A share of good outcomes is no sum over leaves. So each round asks for classes that beat
        the best share yet, until none do (Dinkelbach's method).
        """
        best, excess = start, demands.excess(self._rates @ self.before[self.nodes])
        taken = np.argsort(excess, kind="stable")[:_DEMANDS_AT_ONCE]
        while True:
            merit = self.merit(self.before if best is None else best)
            program = self._program(demands.take(np.sort(taken)), merit)
            starts = [self.before, np.ones_like(self.before), *([] if best is None else [best])]
            search = BranchAndBound(program, [flags[self.nodes] for flags in starts])
            search.run(clock, effort)
            if search.best is None:
                return None
            found = self._tidied(program, search.best)
            excess = demands.excess(self._rates @ found[self.nodes])
            broken = np.argsort(excess)[: min((excess < -ROUNDING).sum(), _DEMANDS_AT_ONCE)]
            taken, best = np.union1d(taken, broken), best if broken.size else found
            if not broken.size and not self.goal.keeps_share:
                gap = Fraction(search.ceiling - search.gain, self.good.sum() + self.bad.sum())
                return Optimum(found, gap if self._is_counted else None)
            if not broken.size and self.merit(found) == merit:
                is_proved = self._is_counted and not search.ceiling
                return Optimum(found, Fraction(0) if is_proved else None)
            if not clock.left:
                return None if best is None else Optimum(best, None)

    def scores(self, favoured: Bools) -> Floats:
        """Each changed leaf goes just past the cut-off, and they keep their order there."""
        forest = self.forest
        scores, cutoff = forest.scores.copy(), forest.cutoff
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
        forest, shares = self.forest, self._rates[-2]
        surplus, margins = shares @ (scores - forest.scores)[self.nodes], scores - forest.cutoff
        is_heavy = (margins * surplus > 0) & forest.is_leaf
        drawn = min(surplus / (shares @ (margins * is_heavy)[self.nodes] or math.inf), 1 / 2)
        kept: Floats = scores - drawn * margins * is_heavy
        return kept

    def _program(self, demands: Demands, merit: Fraction) -> Program:
        gains = self.good - self.bad
        if self.goal.keeps_share:
            gains = self.good * merit.denominator - (self.good + self.bad) * merit.numerator
        terms = zip(demands.own, demands.other, demands.factor, demands.slack, strict=True)
        rows = [self._inequality(*demand) for demand in terms]
        # Refusing everyone meets any limit, and is no repair.
        rows.append((-self._is_compared.astype(int).astype(object), -1))
        matrix, bounds = zip(*rows, strict=True)
        below, above = map(self.nodes.searchsorted, (self.order.below, self.order.above))
        return Program(gains, np.array(matrix), np.array(bounds, object), below, above)

    def _inequality(
        self, own: int, other: int, factor: Fraction, slack: Fraction
    ) -> tuple[BigInts, int]:
        """Whole coefficients for the nodes, and the most that the favourable ones may add to."""
        gives, takes = Fraction(1, self.totals[own]), Fraction(factor) / self.totals[other]
        scale = math.lcm(gives.denominator, takes.denominator)
        row = self.weights[other] * int(takes * scale) - self.weights[own] * int(gives * scale)
        return row, math.floor(slack * scale)

    def _tidied(self, program: Program, found: Bools) -> Bools:
        """Flag all nodes, with every change undone that brings nothing."""
        found, before = found.copy(), self.before[self.nodes]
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
