"""Confirms candidates on held-out rows, without giving any of them a second chance.

Before those rows are seen, the comparisons of groups are sorted into those that the path improves
and the rest. The first kind are tested from the path's far end backwards, and the second forwards
from the first candidate that meets the limit on the choosing rows. What both walks pass is
confirmed. Each walk has half of the chance of error, as `audit` gives each end of an interval.

A walk spends most of its chance on its first test, and a little on every candidate. A test that
passes hands its chance on, and one that fails loses it (Wiens's fallback procedure). So a walk
that noise has stopped starts again at a candidate that is far inside the limit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from fairverify._analyses.repair.goal import ROUNDING, Goal
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import Bound, rational
from fairverify._metrics.confidence import least_growth
from fairverify._metrics.performance import Panel
from fairverify._metrics.proportions import Evidence, Proportion, least_difference, least_ratio

_MOST_GROWTH = 2.0**16
# As a share of the most that the path improves any comparison.
_LEAST_TREND = 1 / 3
# The share of a walk's chance that is spread over all candidates.
_SPREAD = 0.2


class Walks:
    """`path` has each candidate's decisions for the whole table."""

    def __init__(self, goal: Goal, path: Sequence[Bools]) -> None:
        self.goal = goal
        self.tail = (1 - goal.confidence) / 2
        limits = goal.comparisons
        rates = np.array([goal.rates(goal.choosing, favoured) for favoured in path])
        self.start = int((goal.shortfall(rates) <= ROUNDING).argmax())
        one, other = rates[[0, -1]][:, limits.one], rates[[0, -1]][:, limits.other]
        first, last = np.where(limits.is_ratio, np.arctan2(one, other), one - other)
        # Groups that are alike all along only drift, and the far end would magnify that noise.
        is_easy, gains = limits.tightened(1 / 2).excess(rates[self.start]) >= 0, last - first
        self.is_improved = gains > np.where(is_easy, max(gains.max(), 0) * _LEAST_TREND, 0)
        tested = goal.places(goal.testing)
        self._found = [_proportions(goal.testing, favoured[tested]) for favoured in path]
        self._evidence = [found and Evidence(found) for found in self._found]

    def confirmed(self, growth: float = 1) -> list[int]:
        """List the candidates that both walks pass, if the rows were so many times as many."""

        def walk(order: Sequence[int], tested: Bools) -> set[int]:
            passed = set()
            tail = self.tail * (1 - _SPREAD)
            for place in order:
                tail += self.tail * _SPREAD / len(order)
                evidence = self._evidence[place]
                if evidence and self._within_limits(evidence, tail, growth)[tested].all():
                    passed.add(place)
                else:
                    tail = 0
            return passed

        path = range(len(self._evidence))
        forwards = [*path[self.start :], *path[: self.start]]
        return sorted(walk(path[::-1], self.is_improved) & walk(forwards, ~self.is_improved))

    def growth(self, nearest: int) -> float | None:
        """About how many times the rows would confirm a candidate, if any number would.

        That is either at the same rates or, since more rows also shape better candidates, twice
        what would confirm equal rates at the level of the `nearest`.
        """
        estimates = [_least_growth(lambda growth: bool(self.confirmed(growth)))]
        if found := self._found[nearest]:
            rates = np.array([rate for _, rate, _ in self.goal.whole.slices])
            values, sizes = np.array([(float(each.value), each.size) for each in found]).T
            means = (np.average(values, weights=sizes * (rates == rate)) for rate in rates)
            levels = (Bound.exactly(rational(Fraction(mean))) for mean in means)
            equal = Evidence([replace(p, value=v) for p, v in zip(found, levels, strict=True)])
            estimates.append(
                _least_growth(lambda g: bool(self._within_limits(equal, self.tail, g / 2).all()))
            )
        return min(filter(None, estimates), default=None)

    def _within_limits(self, evidence: Evidence, tail: float, growth: float) -> Bools:
        """For each comparison, whether the whole of its interval is within the limit."""
        band = evidence.band(tail, growth)
        limits = self.goal.comparisons
        ends = band.take(limits.one), band.take(limits.other)
        by_gap = least_difference(*ends) >= -limits.slack
        within: Bools = np.where(limits.is_ratio, least_ratio(*ends) >= limits.factor, by_gap)
        return within


def _proportions(panel: Panel, favoured: Bools) -> list[Proportion] | None:
    """None if a slice that is compared has no rows here."""
    samples = panel.view(favoured).samples
    found = [samples[estimate][group].get(rate) for estimate, rate, group in panel.slices]
    return [proportion for proportion in found if proportion] if all(found) else None


def _least_growth(suffices: Callable[[float], bool]) -> float | None:
    """None if no growth is needed, or none will do."""
    return None if suffices(1) else least_growth(suffices, _MOST_GROWTH, 1.02)
