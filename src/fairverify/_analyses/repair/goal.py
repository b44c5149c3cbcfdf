"""What a repair must achieve, as inequalities between rates, and how held-out rows confirm it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from statistics import NormalDist
from typing import Any

import numpy as np

from fairverify._binding.people import People
from fairverify._clock import progress
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.bound import Bound, rational
from fairverify._limits import MAX_REPAIRED_GROUPS
from fairverify._metrics.comparisons import RATIO, sample_policy
from fairverify._metrics.confidence import (
    Evidence,
    Proportion,
    least_difference,
    least_growth,
    least_ratio,
)
from fairverify._metrics.definitions import RATIOS
from fairverify._metrics.performance import Panel
from fairverify._options import Options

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
_MOST_GROWTH = 2.0**16
# As a share of the most that the path improves any comparison.
_LEAST_TREND = 1 / 3
# The share of a walk's chance that is spread over all candidates.
_SPREAD = 0.2


class Demands:
    """Each row asks that `rates[one] + slack >= factor * rates[other]`, in exact fractions."""

    def __init__(self, rows: Any) -> None:
        self.rows = np.array(rows, object)
        one, other, is_ratio, factor, slack = self.rows.T
        self.one = one.astype(int)
        self.other = other.astype(int)
        self.is_ratio = is_ratio > 0
        self.factor, self.slack = factor.astype(np.float64), slack.astype(np.float64)

    def with_terms(self, factor: Any, slack: Any) -> "Demands":
        return Demands(np.column_stack([self.rows[:, :3], factor, slack]))

    def with_share(self, least: Fraction, most: Fraction) -> "Demands":
        """Add that the share approved is within these ends."""
        share = (EVERYONE, NOBODY, False, 1, -least), (NOBODY, EVERYONE, False, 1, most)
        return Demands([*self.rows, *share])

    def tightened(self, share: float) -> "Demands":
        """Keep only this share of the room that each gives."""
        return self.with_terms(1 - (1 - self.factor) * share, self.slack * share)

    def excess(self, rates: Floats) -> Floats:
        """By how much each is met. Here and below, `rates` may have a row for each model."""
        excess: Floats = rates[..., self.one] + self.slack - self.factor * rates[..., self.other]
        return excess

    def misses(self, rates: Floats) -> Floats:
        """How far each is from being met, in the units of its metric."""
        divisor = np.where(self.is_ratio, np.maximum(rates[..., self.other], ROUNDING), 1)
        misses: Floats = -self.excess(rates) / divisor
        return misses


def panel_of(people: People, options: Options) -> Panel:
    question = options.question
    policy = sample_policy(people, options)
    # With no group named, the ratio to the highest is the disparate impact.
    renamed = {} if people.references or RATIO in question.metric else {RATIO: "disparate_impact"}
    names = tuple(renamed.get(name, name) for name in policy.deciding)
    is_free = question.min_group_size is None and not question.confidence
    size = 1 if is_free else policy.min_group_size
    policy = replace(policy, reported=names, deciding=names, min_group_size=size)
    return Panel.of(people, options, policy, MAX_REPAIRED_GROUPS)


class Goal:
    """The limits for people who have the original model's decisions.

    The `choosing` people shape the candidates, and the `testing` ones confirm them. At confidence
    0 both are the `whole` table.
    """

    def __init__(self, people: People, options: Options) -> None:
        self.whole = self.choosing = self.testing = whole = panel_of(people, options)
        self.confidence = float(options.question.confidence)
        policy = whole.policy
        if self.confidence:
            chosen, self.held = _split(whole, float(options.repair.held_out), options.budget.seed)
            self.choosing = part_of(whole, chosen)
            self.testing = part_of(whole, self.held)
        if not all((part.labels >= 0) @ part.weights for part in (self.choosing, self.testing)):
            raise InputError("Too few rows have a label to choose and confirm by. Give more.")
        self.within = options.repair.keep_selected
        self.room = max(self.within - _SPARE_SHARE, Fraction(0))
        self.keeps_share = self.within < 1
        self.limits = {name: Fraction(str(policy.limit(name))) for name in policy.deciding}
        rows, metrics = [], []
        for index, (name, limit) in enumerate(self.limits.items()):
            for one, other in whole.pairs(name).T.tolist():
                terms = (limit, 0) if name in RATIOS else (1, limit)
                rows.append((one, other, name in RATIOS, *terms))
                metrics.append(index)
        self.comparisons = Demands(rows)
        self._metrics = np.array(metrics)
        self._is_selection = np.array([rate == "positive" for _, rate, _ in whole.slices])
        self._before = _share_of(whole, people.favoured)

    def places(self, part: Panel) -> Ints:
        """Find a part's rows in the whole table."""
        return self.whole.people.rows.searchsorted(part.people.rows)

    def rates(self, part: Panel, favoured: Bools) -> Floats:
        """Give a part's rates under decisions for the whole table."""
        rates: Floats = part.averages @ favoured[self.places(part)]
        return rates

    def shortfall(self, rates: Floats) -> Floats:
        """How far the worst metric is from its limit. Refusing everyone is the worst of all."""
        worst = self.comparisons.misses(rates).max(axis=-1)
        return np.where(rates[..., self._is_selection].any(axis=-1), worst, 1)

    def is_met(self, favoured: Bools) -> bool:
        is_within = bool(self.shortfall(self.whole.averages @ favoured) <= ROUNDING)
        return is_within and self.allows(favoured)

    def allows(self, favoured: Bools) -> bool:
        """Whether someone is approved, and the share approved is as near as was asked."""
        is_kept = abs(_share_of(self.whole, favoured) - self._before) <= self.within
        return is_kept and bool((self.whole.averages @ favoured)[self._is_selection].any())

    def shares(self, panel: Panel, within: Fraction) -> tuple[Fraction, Fraction]:
        """The least and the most that a path should approve of a panel."""
        before = _share_of(panel, panel.people.favoured)
        if self.keeps_share:
            return before - within, before + within
        least = max(before * _LEAST_KEPT, Fraction(self._confirmable_share(panel)))
        return min(least, before), Fraction(1)

    def _along_path(self, position: float) -> Demands:
        """Comparisons that tighten from the original model, at 0, to parity, at 1.

        Beyond 1 the groups change places. Fitted rows flatter a repair, so new rows may need that.
        """
        limits = self.comparisons
        panel = self.choosing
        worst = np.zeros(len(self.limits))
        rates = panel.averages @ panel.people.favoured
        allowed = 1 - limits.factor + limits.slack
        np.maximum.at(worst, self._metrics, limits.misses(rates))
        room = np.maximum((allowed + worst[self._metrics]) * (1 - position), allowed * _LEAST_ROOM)
        one, other = rates[limits.one], rates[limits.other]
        lead = (other - one) * max(position - 1, 0)
        tilt = (1 + np.abs(lead) / np.maximum(one, other).clip(ROUNDING)) ** np.sign(lead)
        factor = _rounded(np.where(limits.is_ratio, (1 - room) * tilt, 1))
        slack = _rounded(np.where(limits.is_ratio, 0, room - lead))
        has_rows = panel.averages @ np.ones(len(panel.weights)) > 1 / 2
        is_kept = has_rows[limits.one] & has_rows[limits.other]
        return Demands(limits.with_terms(factor, slack).rows[is_kept])

    def positions(self, hundredths: Sequence[int]) -> Iterator[tuple[Demands, int]]:
        """Give the demands along the path, each with how many are left.

        Only a confirmation needs those beyond parity.
        """
        wanted = [position for position in hundredths if position <= 100 or self.confidence]
        with progress("Searching for a repair", len(wanted)) as advance:
            for done, position in enumerate(wanted):
                advance(done)
                yield self._along_path(position / 100), len(wanted) - done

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


def _share_of(panel: Panel, favoured: Bools) -> Fraction:
    refused, approved = panel.everyone.count(favoured.view(np.uint8), 2)[0]
    return Fraction(approved, refused + approved)


def _rounded(values: Floats) -> list[Fraction]:
    return [Fraction(round(value * 2000), 2000) for value in values.tolist()]


def _split(whole: Panel, held_out: float, seed: int) -> tuple[Ints, Ints]:
    """Count for each row of the table how many of its people choose, and how many confirm.

    Both parts get their share of every group and label.
    """
    people = whole.people
    chance = np.random.default_rng(seed)
    problem = people.problem
    parts = np.zeros((2, people.dataset.problem.size), np.int64)
    if problem.is_counted and problem.weights is not None:
        held = chance.binomial(counts := problem.weights.astype(np.int64), held_out)
        parts[:, people.rows] = counts - held, held
    else:
        shuffled = chance.permutation(problem.size)
        weighs = whole.weights > 0
        kinds = np.stack([whole.labels * weighs, problem.row_groups * weighs, weighs])
        is_held = np.diff(np.floor(np.arange(problem.size + 1) * held_out)) > 0
        parts[:, people.rows[shuffled[np.lexsort(kinds[:, shuffled])]]] = ~is_held, is_held
    return parts[0], parts[1]


def part_of(panel: Panel, counts: Ints) -> Panel:
    """Keep so many of each row's people."""
    kept = panel.people.only(np.flatnonzero(counts[panel.people.rows]))
    if kept.dataset.problem.is_counted:
        weights = counts[kept.rows].astype(object)
        kept = replace(kept, problem=replace(kept.problem, weights=weights))
    return replace(panel, people=kept)


class Walks:
    """Confirms a `path` of decisions on held-out rows, and gives no candidate a second chance.

    Before those rows are seen, the comparisons of groups are sorted into those that the path
    improves and the rest. The first kind are tested from the path's far end backwards, and the
    second forwards from the first candidate that meets the limit on the choosing rows. What both
    walks pass is confirmed. Each has half of the chance of error, like an interval's end.

    A walk spends most of its chance on its first test, and a little on every candidate. A test that
    passes hands its chance on, and one that fails loses it (Wiens's fallback procedure). So a walk
    that noise has stopped starts again at a candidate that is far inside the limit.
    """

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
