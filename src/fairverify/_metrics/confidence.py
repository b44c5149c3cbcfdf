"""Intervals and verdicts at a confidence: what a sample shows about those it was drawn from.

Every metric compares pairs of groups, by a ratio or a difference. Each pair gets an interval, and
the chance of error is shared equally among the pairs of the whole run, so that the intervals hold
together. Where the best group is the reference, every pair counts, since any may truly be the best.

A `tail` is the chance that one end of an interval is wrong. With none, the sample's own values are
taken, exactly. A `growth` asks what so many times the rows would show at the same rates.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray
from sympy import Rational

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.bound import Bound, as_mpq, ratio, rational
from fairverify._metrics.definitions import CONTRASTS, RATIOS, Contrast, Policy
from fairverify._verdict import Verdict, against_limit, overall

_MOST_GROWTH = 2.0**20
# Floats, or GMP's fractions where no allowance is made for chance.
Numbers = NDArray[Any]
# The low end of some members' comparisons with others. Both are given by their places.
Floor = Callable[[Any, Any], Numbers]


@dataclass(frozen=True)
class Interval:
    """A value in the sample, exact if it is a fraction, and where the true one lies."""

    value: Any
    low: float
    high: float


@dataclass(frozen=True)
class Proportion:
    # Open where a part of the population has no rows, and so may have any rate.
    value: Bound
    rows: int
    # Kish's effective number of rows. It is `rows` where all weigh the same.
    size: float
    # The variance of the value. For weighted rows it can exceed what `size` implies.
    variance: float
    # A regression's estimates move against each other, and their errors do not vanish at 0 or 1.
    is_regressed: bool = False
    # The greatest share of the weight that one row has, if that is known.
    heaviest: float = 0

    @classmethod
    def counted(cls, hits: int, rows: int) -> "Proportion":
        return cls.weighted(rows, (rows - hits, hits), (rows - hits, hits), 1)

    @classmethod
    def weighted(
        cls, rows: int, weights: Sequence[int], squares: Sequence[int], heaviest: int
    ) -> "Proportion":
        """From the sums of the weights, and of their squares, over the misses and the hits."""
        (misses, hits), total = weights, sum(weights)
        # Sums of squares may have been rounded up, but none exceeds the square of its sum.
        squares = [min(square, part**2) for square, part in zip(squares, weights, strict=True)]
        variance = (squares[0] * hits**2 + squares[1] * misses**2) / total**4
        value, size = Bound.exactly(ratio(hits, total)), total**2 / sum(squares)
        return cls(value, rows, size, variance, heaviest=min(heaviest, total) / total)

    def complement(self) -> "Proportion":
        return replace(self, value=Bound(1 - self.value.upper, 1 - self.value.lower))


# One group's proportions, under the names in `MEASURES`. An undefined one is left out.
Sample = Mapping[str, Proportion]
MEASURES = ("positive", "true_positive", "false_positive", "accuracy", "precision")


class IntervalBand(NamedTuple):
    """Each group's interval from `low` to `high`, and where the margins to those ends start.

    They start from the ends at a chance of one half, not from the value. That allows for counts
    being whole, and keeps the error rate where nearly all or none of a small group are hits.
    """

    low: Floats
    least: Floats
    most: Floats
    high: Floats

    def take(self, index: Any) -> "IntervalBand":
        return IntervalBand(*(ends[index] for ends in self))

    def plus(self, other: "IntervalBand") -> "IntervalBand":
        """For independent rates, whose margins add in squares."""
        least, most = self.least + other.least, self.most + other.most
        below = np.hypot(self.least - self.low, other.least - other.low)
        above = np.hypot(self.high - self.most, other.high - other.most)
        return IntervalBand(least - below, least, most, most + above)


class Evidence:
    """Several groups' proportions, from which intervals are taken at any level."""

    def __init__(self, proportions: Sequence[Proportion], *, of_misses: bool = False) -> None:
        values = [(as_mpq(p.value.lower), as_mpq(p.value.upper)) for p in proportions]
        ends = np.array(values, object).reshape(-1, 2).T
        # The lower ends of the values, and the upper ones.
        self.exact = 1 - ends[::-1] if of_misses else ends
        self._floats: Floats = self.exact.astype(np.float64)
        table = [(p.size, p.variance, p.heaviest) for p in proportions]
        self._size, self._variance, self._heaviest = np.array(table, np.float64).reshape(-1, 3).T
        self._regressed = np.array([p.is_regressed for p in proportions], np.bool_)

    def band(self, tail: float, growth: float = 1) -> IntervalBand:
        """Clopper and Pearson's intervals, each end wrong with a chance of at most `tail`.

        Weighted rows count as the lesser of Kish's size and Korn and Graubard's. Each end is as if
        one more row had gone against it, and as in Fay and Feuer's interval that is the heaviest.
        `growth` asks what so many times the rows would give at the same rates.
        """
        from scipy.special import betaincinv, ndtri

        lower, upper = self._floats
        covered: Floats = np.maximum(1 - (upper - lower), np.finfo(float).tiny)
        rate = np.clip(lower / covered, 0, 1)
        binomial = rate * (1 - rate)
        is_wider = (self._variance * self._size > binomial) & (binomial > 0) & ~self._regressed
        size = np.divide(binomial, self._variance, out=self._size.copy(), where=is_wider) * growth
        unseen_row = np.maximum(self._heaviest * size / growth, 1)
        error = np.sqrt(self._variance / growth) * self._regressed

        # The floors of the hits and of the misses, at the tail and at a chance of one half.
        share, chance = np.array([rate, 1 - rate]), np.reshape([tail, 0.5], (2, 1, 1))
        exact = np.nan_to_num(betaincinv(share * size, (1 - share) * size + unseen_row, chance))
        ends, halves = covered * np.minimum(exact, share + ndtri(chance) * error).clip(0, share)
        # Margins that cannot be added in squares start at the ends, and so add in full.
        starts = np.where(self._regressed, ends, halves)
        return IntervalBand(ends[0], starts[0], 1 - starts[1], 1 - ends[1])


def least_difference(first: IntervalBand, second: IntervalBand) -> Floats:
    """The low end for `first - second`, by recovering variances from the ends (Newcombe)."""
    margin = np.hypot(first.least - first.low, second.high - second.most)
    difference: Floats = first.least - second.most - margin
    return difference


def least_ratio(first: IntervalBand, second: IntervalBand) -> Floats:
    """The `r` at which the low end for `first - r * second` is 0 (Donner and Zou)."""
    top, below = first.least, first.least - first.low
    bottom, above = second.most, second.high - second.most
    constant = first.low * (top + below)
    divisor = top * bottom + np.sqrt(constant * above**2 + (bottom * below) ** 2)
    least: Floats = np.divide(constant, divisor, out=np.zeros_like(divisor), where=divisor > 0)
    return least


@dataclass(frozen=True)
class Finding:
    """A metric's value in the sample, and an interval for its true value. `high` may be inf."""

    value: Bound | None = None
    low: float = 0
    high: float = math.inf
    verdict: Verdict = "undecided"
    # For a ratio or an amount, each compared group's own, by its index in the view.
    groups: Mapping[int, "Finding"] = field(default_factory=dict)
    # Where the groups were estimated in two ways: the finding under each.
    estimates: tuple["Finding", ...] = ()

    @property
    def is_disputed(self) -> bool:
        """Whether two estimates disagree by more than chance, and so get different verdicts."""
        if len({estimate.verdict for estimate in self.estimates}) < 2:
            return False
        pairs = zip(self.estimates, reversed(self.estimates), strict=True)
        return all(a.value and not b.low <= a.value.lower <= b.high for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Figure:
    """A rate or a mean of each group that has the rows for it. Higher counts as better."""

    # In rising order.
    members: Ints
    lower: Numbers
    upper: Numbers
    # For a tail and a growth: the floor, and the places of the members that may be the best.
    floors: Callable[[float, float], tuple[Floor, Sequence[int]]]
    is_ratio: bool = False

    def can_be_reference(self, reference: int | None) -> bool:
        """Whether it is among the members and, for a ratio, surely above 0. None is the best."""
        bases = self.lower if reference is None else self.lower[self.members == reference]
        return bool(bases.any() if self.is_ratio else len(bases))

    def in_floats(self) -> "Figure":
        return replace(self, lower=self.lower.astype(float), upper=self.upper.astype(float))

    def against(self, reference: int | None, tail: float | None, growth: float = 1) -> Numbers:
        """Give the low ends of each member's comparison with the reference, and the high ends."""
        floor, rivals = self._exact_floors if tail is None else self.floors(tail, growth)
        if reference is not None:
            rivals = [int(self.members.searchsorted(reference))]
        level, everyone = int(self.is_ratio), np.arange(len(self.members))[:, None]
        trails = np.where(everyone == rivals, level, floor(everyone, rivals)).min(axis=1)
        leads = np.where(everyone == rivals, level, floor(rivals, everyone)).max(axis=1)
        if reference is None:
            trails = np.minimum(trails, level)
            leads = np.maximum(leads, level)
        return np.array([trails, _quotient(np.ones_like(leads), leads) if level else -leads])

    @cached_property
    def _exact_floors(self) -> tuple[Floor, Sequence[int]]:
        """A group is compared with the best of the others, so two by each end are enough."""
        lower, upper, compare = self.lower, self.upper, _quotient if self.is_ratio else np.subtract
        rivals = sorted({*lower.argsort()[-2:], *upper.argsort()[-2:]})
        return lambda one, other: compare(lower[one], upper[other]), rivals


def _quotient(top: Numbers, bottom: Numbers) -> Numbers:
    """Divide, taking two rates of 0 as level."""
    with np.errstate(over="ignore"):
        divided = top / np.where(bottom > 0, bottom, 1)
    return np.where(bottom > 0, divided, np.where(top > 0, math.inf, 1))


def _rates(groups: Sequence[Sample], contrast: Contrast, least_rows: int, is_ratio: bool) -> Figure:
    """Make the figure that a contrast names, for the groups that have enough rows for it."""
    members = [
        index
        for index, sample in enumerate(groups)
        if all(name in sample and sample[name].rows >= least_rows for name in contrast.measures)
    ]
    terms = [
        Evidence([groups[member][name] for member in members], of_misses=of_misses)
        for name, of_misses in zip(contrast.measures, (contrast.is_complement, True), strict=False)
    ]
    compare, scale = least_ratio if is_ratio else least_difference, as_mpq(contrast.scale)

    @lru_cache(maxsize=2)
    def floors(tail: float, growth: float) -> tuple[Floor, Sequence[int]]:
        band = reduce(IntervalBand.plus, (term.band(tail, growth) for term in terms))
        rivals = sorted({*_leaders(band.most, band.high), *_leaders(band.least, band.low)})
        return lambda one, other: float(scale) * compare(band.take(one), band.take(other)), rivals

    lower, upper = np.sum([term.exact for term in terms], axis=0) * scale
    return Figure(np.array(members, int), lower, upper, floors, is_ratio)


def _leaders(values: Floats, ends: Floats) -> list[int]:
    """List the groups that two others do not match in both. No other gives an extreme pair."""
    kept, best = [], [-math.inf, -math.inf]
    for place in np.lexsort((-ends, -values)).tolist():
        if ends[place] > best[0]:
            kept.append(place)
            best = sorted([best[1], ends[place]])
    return kept


@dataclass(frozen=True, eq=False)
class MetricQuestion:
    """One metric on one set of groups: the least ratio, or the widest gap, against a limit."""

    name: str
    figures: Sequence[Figure]
    # None stands for whichever group is truly the best.
    reference: int | None
    limit: Rational

    @property
    def pairs(self) -> int:
        sizes = (len(figure.members) for figure in self.figures)
        return sum(math.comb(n, 2) if self.reference is None else max(n - 1, 0) for n in sizes)

    @cached_property
    def is_defined(self) -> bool:
        return all(len(f.members) > 1 and f.can_be_reference(self.reference) for f in self.figures)

    def verdict(self, tail: float | None, growth: float) -> Verdict:
        return self._judged(*self._ends(tail, growth)[:, 0]) if self.is_defined else "undecided"

    def finding(self, tail: float | None, *, is_known_to_hold: bool = False) -> Finding:
        """Answer the question. Where it is known to hold, intervals are cut off at the limit."""
        if not self.is_defined:
            return Finding()
        values = self._ends(None)
        ends = values if tail is None else self._ends(tail)
        if is_known_to_hold:
            ends = (np.maximum if self.name in RATIOS else np.minimum)(ends, float(self.limit))

        def found(column: int, groups: Mapping[int, Finding]) -> Finding:
            value, (low, high) = (rational(mpq(end)) for end in values[:, column]), ends[:, column]
            return Finding(Bound(*value), float(low), float(high), self._judged(low, high), groups)

        is_by_group = self.name in RATIOS or self.name not in CONTRASTS
        members = enumerate(self.figures[0].members.tolist() if is_by_group else (), 1)
        return found(0, {group: found(column, {}) for column, group in members})

    def _ends(self, tail: float | None, growth: float = 1) -> Numbers:
        """Give the low and the high ends: the metric's, and then each group's on one figure."""
        by_figure = [figure.against(self.reference, tail, growth) for figure in self.figures]
        worst = [
            ends[:, figure.members != self.reference].min(axis=1)
            for figure, ends in zip(self.figures, by_figure, strict=True)
        ]
        whole = np.sum(worst, axis=0) / 2 if self.name == "average_odds" else np.min(worst, axis=0)
        table = np.column_stack([whole, by_figure[0]])
        # A gap is a difference turned round.
        return table if self.name in RATIOS else 0 - table[::-1]

    def _judged(self, low: Any, high: Any) -> Verdict:
        limit = float(self.limit) if isinstance(low, np.floating) else as_mpq(self.limit)
        return against_limit(low, high, limit, is_floor=self.name in RATIOS)


class Askable(Protocol):
    @abstractmethod
    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        """Pose one metric, once for each way in which the groups were estimated."""


@dataclass(frozen=True)
class View:
    """Groups whose rates are compared. Those under `min_group_size` decide nothing."""

    groups: Sequence[Sample]
    # It counts only for `reference_ratio`.
    reference: int | None = None

    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        least = policy.min_group_size
        reference = self.reference if name == "reference_ratio" else None
        figures = [_rates(self.groups, kind, least, name in RATIOS) for kind in CONTRASTS[name]]
        return [MetricQuestion(name, figures, reference, policy.limit(name))]


class Judgement:
    """Some metrics in every view, whose findings are right together at the confidence."""

    def __init__(
        self, names: Sequence[str], views: Sequence[Askable], policy: Policy, confidence: float
    ) -> None:
        by_view = [{name: view.questions(name, policy) for name in names} for view in views]
        self._asked = [ways for by_name in by_view for ways in by_name.values()]
        pairs = sum(max(question.pairs for question in ways) for ways in self._asked)
        self._alone = (1 - confidence) / 2 if confidence else None
        self._shared = self._alone and self._alone / max(pairs, 1)
        all_pass = self._all_pass(1)

        def answer(ways: Sequence[MetricQuestion]) -> Finding:
            return _agreed([way.finding(self._shared, is_known_to_hold=all_pass) for way in ways])

        # For each view, by metric.
        self.findings = [{name: answer(asked[name]) for name in names} for asked in by_view]
        everywhere = [finding for by_name in self.findings for finding in by_name.values()]
        self.verdict = overall(finding.verdict for finding in everywhere)
        self.is_disputed = any(finding.is_disputed for finding in everywhere)

    @cached_property
    def growth(self) -> float | None:
        """If undecided: about how many times the rows would decide at the same rates, if any."""
        if self.verdict != "undecided" or self.is_disputed:
            return None
        shared = self._shared
        failing = [ways for ways in self._asked if _all_are("violated", ways, shared, _MOST_GROWTH)]

        def any_fails(growth: float) -> bool:
            return any(_all_are("violated", ways, shared, growth) for ways in failing)

        return least_growth(any_fails if failing else self._all_pass, _MOST_GROWTH, 1.005)

    def _all_pass(self, growth: float) -> bool:
        """That all pairs pass is wrong only if the truly worst one passes, so it shares no risk."""
        every = (question for ways in self._asked for question in ways)
        return self._alone is not None and _all_are("holds", every, self._alone, growth)


def judge(views: Sequence[Askable], policy: Policy, confidence: float) -> Judgement:
    """Judge the deciding metrics, which share one chance of error, and add the policy's others."""
    judgement = Judgement(policy.deciding, views, policy, confidence)
    for name in (name for name in policy.reported if name not in policy.deciding):
        alone = Judgement([name], views, policy, confidence)
        for findings, more in zip(judgement.findings, alone.findings, strict=True):
            findings.update(more)
    return judgement


def _all_are(
    verdict: Verdict, asked: Iterable[MetricQuestion], tail: float | None, growth: float
) -> bool:
    return all(question.verdict(tail, growth) == verdict for question in asked)


def _agreed(estimates: Sequence[Finding]) -> Finding:
    """Take the first one's value, with an interval and a verdict that stand under all."""
    first, *others = estimates
    if not others:
        return first
    return Finding(
        first.value,
        min(found.low for found in estimates),
        max(found.high for found in estimates),
        first.verdict if all(found.verdict == first.verdict for found in others) else "undecided",
        {g: _agreed([found.groups.get(g, Finding()) for found in estimates]) for g in first.groups},
        tuple(estimates),
    )


def least_growth(suffices: Callable[[float], bool], most: float, within: float) -> float | None:
    """Find how many times the rows would suffice, to `within` a factor. None if `most` won't."""
    if not suffices(most):
        return None
    few, enough = 1.0, most
    while enough > few * within:
        middle = math.sqrt(few * enough)
        few, enough = (few, middle) if suffices(middle) else (middle, enough)
    return enough


def more_rows(rows: int, growth: float) -> int:
    """Count the rows to add, rounded up to two digits since it is a rough figure."""
    needed = max(math.ceil(rows * (growth - 1)), 1)
    step = int(10 ** max(len(str(needed)) - 2, 0))
    return -(-needed // step) * step
