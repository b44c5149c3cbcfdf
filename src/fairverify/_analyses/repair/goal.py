"""What a repair must achieve, as linear inequalities between the rates of a panel's slices."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._metrics.definitions import RATIOS
from fairverify._metrics.performance import Panel

# A search adds these two after a panel's slices, for its demands on the share approved.
EVERYONE, NOBODY = -2, -1
# Floats only steer the search. Whatever is written has been judged exactly.
ROUNDING = 1e-12
# Exact parity is seldom possible, so the path keeps this share of the room that the limit gives.
_LEAST_ROOM = 0.1
# Approving few is often the most accurate way to equal rates, but helps nobody. A path that is
# free to do so aims to keep this much of the original's share.
_LEAST_KEPT = Fraction(3, 5)
# An ensemble leaves this much of --keep-selected unused, for ties and for new rows.
_SPARE_SHARE = Fraction(1, 200)
# How much wider than a bare interval the room within the limit should be.
_SPARE = 1.4


@dataclass(frozen=True, eq=False)
class Demands:
    """For each one, `rates[own] + slack >= factor * rates[other]`. The terms are fractions."""

    own: Ints
    other: Ints
    factor: BigInts
    slack: BigInts
    is_ratio: Bools

    @cached_property
    def terms(self) -> tuple[Floats, Floats]:
        return self.factor.astype(np.float64), self.slack.astype(np.float64)

    def take(self, kept: Bools | Ints) -> "Demands":
        return Demands(*(column[kept] for column in self._columns))

    def with_share(self, least: Fraction, most: Fraction) -> "Demands":
        """Add that the share approved is within these ends."""
        share: list[Any] = [
            [EVERYONE, NOBODY],
            [NOBODY, EVERYONE],
            [1, 1],
            [-least, most],
            [False, False],
        ]
        return Demands(*(np.append(*pair) for pair in zip(self._columns, share, strict=True)))

    def excess(self, rates: Floats) -> Floats:
        """By how much each is met. Here and below, `rates` may have a row for each model."""
        factor, slack = self.terms
        excess: Floats = rates[..., self.own] + slack - factor * rates[..., self.other]
        return excess

    def misses(self, rates: Floats) -> Floats:
        """How far each is from being met, in the units of its metric."""
        divisor = np.where(self.is_ratio, np.maximum(rates[..., self.other], ROUNDING), 1)
        misses: Floats = -self.excess(rates) / divisor
        return misses

    @property
    def _columns(self) -> tuple[Any, ...]:
        return self.own, self.other, self.factor, self.slack, self.is_ratio


class Goal:
    """The limits for a whole table, whose people have the original model's decisions."""

    def __init__(self, whole: Panel) -> None:
        question, policy = whole.options.question, whole.policy
        self.whole, self.within = whole, whole.options.repair.keep_selected
        self.room = max(self.within - _SPARE_SHARE, Fraction(0))
        self.keeps_share = self.within < 1
        self.limits = {name: Fraction(str(policy.limit(name))) for name in policy.deciding}
        self.confidence = float(question.confidence)
        rows = [
            (own, other, *((limit, 0) if name in RATIOS else (1, limit)), name in RATIOS, index)
            for index, (name, limit) in enumerate(self.limits.items())
            for own, other in whole.pairs(name).T.tolist()
        ]
        own, other, factor, slack, is_ratio, self._metrics = np.array(rows, object).T
        self.comparisons = Demands(own.astype(int), other.astype(int), factor, slack, is_ratio > 0)
        self._is_selection = np.array([rate == "positive" for _, rate, _ in whole.slices])
        self._before = share_of(whole, whole.people.favoured)

    def shortfall(self, rates: Floats) -> Floats:
        """How far the worst metric is from its limit. Refusing everyone is the worst of all."""
        worst = self.comparisons.misses(rates).max(axis=-1)
        return np.where(rates[..., self._is_selection].any(axis=-1), worst, 1)

    def is_met(self, favoured: Bools) -> bool:
        is_within = bool(self.shortfall(self.whole.averages @ favoured) <= ROUNDING)
        return is_within and self.allows(favoured)

    def allows(self, favoured: Bools) -> bool:
        """Whether someone is approved, and the share approved is as near as was asked."""
        is_kept = abs(share_of(self.whole, favoured) - self._before) <= self.within
        return is_kept and bool((self.whole.averages @ favoured)[self._is_selection].any())

    def shares(self, panel: Panel, within: Fraction) -> tuple[Fraction, Fraction]:
        """The least and the most that a path should approve of a panel."""
        before = share_of(panel, panel.people.favoured)
        if self.keeps_share:
            return before - within, before + within
        least = max(before * _LEAST_KEPT, Fraction(self._confirmable_share(panel)))
        return min(least, before), Fraction(1)

    def within_limits(self) -> Demands:
        """Demands a little stricter than the limits, for a search that only comes near them."""
        limits = self.comparisons
        return replace(limits, factor=(3 * limits.factor + 1) / 4, slack=limits.slack * 3 / 4)

    def along_path(self, panel: Panel, position: float) -> Demands:
        """Comparisons that tighten from the original model, at 0, to parity, at 1.

        Beyond 1 the groups change places. Fitted rows flatter a repair, so new rows may need that.
        """
        limits, rates = self.comparisons, panel.averages @ panel.people.favoured
        allowed, misses = 1 - limits.terms[0] + limits.terms[1], limits.misses(rates)
        worst = np.array(
            [misses[self._metrics == index].max() for index in range(len(self.limits))]
        )
        distance = allowed + worst[self._metrics.astype(int)].clip(0)
        room = np.maximum(distance * (1 - position), allowed * _LEAST_ROOM)
        own, other = rates[limits.own], rates[limits.other]
        lead = (other - own) * max(position - 1, 0)
        tilt = (1 + np.abs(lead) / np.maximum(own, other).clip(ROUNDING)) ** np.sign(lead)
        factor = _rounded(np.where(limits.is_ratio, (1 - room) * tilt, 1))
        slack = _rounded(np.where(limits.is_ratio, 0, room - lead))
        has_rows = panel.averages @ np.ones(len(panel.weights)) > 1 / 2
        demands = replace(limits, factor=factor, slack=slack)
        return demands.take(has_rows[limits.own] & has_rows[limits.other])

    def _confirmable_share(self, panel: Panel) -> float:
        """About the least share approved at which the two smallest groups can confirm a ratio."""
        limit = float(max((self.limits[name] for name in RATIOS & self.limits.keys()), default=0))
        if not self.confidence or not limit:
            return 0
        # The variance of a ratio's logarithm is this, times the odds against approval.
        inverse_sizes = panel.averages.power(2) @ (1 / panel.grouping.heads)
        spread = float(np.sort(inverse_sizes[self._is_selection])[-2:].sum())
        error = math.log(limit) / (_SPARE * NormalDist().inv_cdf((1 + self.confidence) / 2))
        return spread / (spread + error**2)


def share_of(panel: Panel, favoured: Bools) -> Fraction:
    refused, approved = panel.everyone.count(favoured.view(np.uint8), 2)[0]
    return Fraction(approved, refused + approved)


def _rounded(values: Floats) -> BigInts:
    return np.array([Fraction(round(value * 2000), 2000) for value in values.tolist()], object)
