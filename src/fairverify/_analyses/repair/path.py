"""An ensemble's candidates: refits from the original through parity, and mixes between them."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from fairverify._analyses.repair.forest import Candidate, Fit, ScoredNodes
from fairverify._analyses.repair.goal import Demands, Goal
from fairverify._analyses.repair.monotone import Order
from fairverify._analyses.repair.refit import Refit
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Floats

# Positions on the path, in hundredths of the way to parity.
_REFITS = (30, 55, 75, 90, 100, 120, 150, 200)
# Candidates from one refit to the next. They cost nothing, since scores are linear in the leaves.
_BETWEEN, _LISTED = 10, (3, 7, 10)
# A refit is repeated while it misses a demand by more than this share of the rate.
_NEAR_ENOUGH, _MOST_TRIES, _MOST_LAST_TRIES = 1 / 8, 3, 12


class RefittedPath:
    """A share that is kept is the whole table's, which looks at no held-out group or label."""

    def __init__(self, forest: ScoredNodes, order: Order, goal: Goal) -> None:
        self.forest = forest
        self.goal = goal
        self._refit = Refit(forest, order, goal)

    def candidates(self, clock: Clock) -> list[Candidate]:
        """Give the original, and then the path."""
        goal = self.goal
        steps = range(1, _BETWEEN + 1)
        original = Candidate(goal.whole.people.favoured, lambda: self.forest.original)
        pairs = pairwise([self.forest.original, *self._refitted(clock)])
        mixes = {self._mixed(*pair, step): (pair, step) for pair in pairs for step in steps}
        meeting = (mix for mix in mixes if not goal.confidence and goal.is_met(mix.favoured))
        # Going past the limit costs bad loans, so the step that crosses it is divided again.
        if crossed := next(meeting, None):
            pair, step = mixes[crossed]
            finer = [self._mixed(*pair, step - back / _BETWEEN) for back in steps[:-1]]
            return [original, *mixes, *finer]
        return [original, *mixes]

    def _refitted(self, clock: Clock) -> Iterator[Fit]:
        goal = self.goal
        refit = self._refit
        is_met = bool(self.goal.confidence)
        shares = goal.shares(goal.choosing, goal.room)

        def towards(demands: Demands) -> tuple[Fit, Bools]:
            fit = self.forest.fit(refit.towards(demands.with_share(*shares), clock))
            return fit, fit.margins > self._centre(fit.margins)

        for demands, _ in goal.positions(_REFITS):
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
            fit, favoured = towards(goal.comparisons.tightened(3 / 4))
            is_met = goal.is_met(favoured)
            yield fit

    def _is_near(self, favoured: Bools, demands: Demands) -> bool:
        panel = self.goal.choosing
        rates = self.goal.rates(panel, favoured)
        inverse_sizes = panel.averages.power(2) @ (1 / panel.grouping.heads)
        level = rates[demands.other].clip(0)
        fewest = inverse_sizes[[demands.one, demands.other]]
        # Chasing a small slice's noise would only ruin the model for new rows.
        noise = 2 * np.sqrt(level * fewest.max(axis=0)) if self.goal.confidence else 0
        return bool((-demands.excess(rates) <= np.maximum(level * _NEAR_ENOUGH, noise)).all())

    def _mixed(self, first: Fit, second: Fit, step: float) -> Candidate:
        margins = first.margins + step / _BETWEEN * (second.margins - first.margins)
        centre = self._centre(margins)
        fit = partial(self._fit, first, second, step / _BETWEEN, centre)
        return Candidate(margins > centre, fit, is_listed=step in _LISTED)

    def _centre(self, margins: Floats) -> float:
        """Find the margin at which a cut-off keeps the share approved."""
        weights = self.goal.whole.weights
        room = float(self.goal.room)
        before = weights @ self.goal.whole.people.favoured
        now = weights @ (margins > 0)
        wanted = np.clip(now, before - room, before + room)
        if wanted == now or not self.goal.keeps_share:
            return 0
        # Scores that only rounding parts must not fall on two sides of the cut-off.
        order = np.argsort(-margins)
        ordered = margins[order]
        cuts = np.flatnonzero(-np.diff(ordered) > 1e-6 * (1 + np.abs(ordered[1:])))
        if not cuts.size:
            return 0
        cut = cuts[np.abs(weights[order].cumsum()[cuts] - wanted).argmin()]
        return float(ordered[cut] + ordered[cut + 1]) / 2

    def _fit(self, first: Fit, second: Fit, share: float, centre: float) -> Fit:
        """Mix two fits, and bring the margin `centre` to the cut-off."""
        forest = self.forest
        trees = len(self.forest.roots)
        margins = first.margins + share * (second.margins - first.margins) - centre
        # Each leaf's distance from its tree's part of the cut-off.
        leaves = first.scores + share * (second.scores - first.scores)
        leaves -= (forest.cutoff + centre) / trees
        factor = 1.0
        if forest.editable.holds_shares and centre:
            # Shares shrink towards 0 or 1, so that they stay shares.
            reach = trees * (forest.high if centre < 0 else forest.low) - forest.cutoff
            factor = reach / (reach - centre)
        factor *= self._stretch(factor * margins) if self.goal.keeps_share else 1
        return Fit(forest.cutoff / trees + factor * leaves, factor * margins)

    def _stretch(self, margins: Floats) -> float:
        """Find a factor that restores the mean chance. It changes no decision or rank."""
        forest = self.forest
        weights = self.goal.whole.weights
        factor = 1.0
        wanted = forest.chances(forest.original.margins)
        for _ in range(3):
            if not (wanted and (found := forest.chances(factor * margins))):
                break
            # Damped, since the mean of two like classes hardly depends on the factor.
            slope, missed = weights @ (found[1] * margins), weights @ (wanted[0] - found[0])
            factor += float(missed * slope / (slope**2 + 1e-4))
            factor = min(max(factor, 3 / 4), 1 if forest.editable.holds_shares else 4 / 3)
        return factor
