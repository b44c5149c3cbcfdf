"""Verdicts at a confidence: what a sample of people shows about those it was drawn from.

Every metric compares pairs of groups. Each pair gets an interval, and the chance of error is
shared equally among the pairs of the whole run, so that the intervals hold together. Where the
highest group is the reference, every pair counts, since any group may truly be the highest.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Protocol

import numpy as np
from sympy import Rational, S

from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.bound import (
    Bound,
    as_mpq,
    complement,
    gap,
    larger,
    mean,
    quotient,
    rational,
    smallest_over_largest,
    weighted_sum,
)
from fairverify._metrics.definitions import CONTRASTS, RATIOS, Contrast, Policy
from fairverify._metrics.proportions import (
    Evidence,
    IntervalBand,
    Sample,
    least_difference,
    least_ratio,
)
from fairverify._verdict import Verdict, against_limit, overall

_ONE = Bound.exactly(S.One)
_MOST_GROWTH = 2.0**20


class Asked(Protocol):
    """One metric on one set of groups, to be answered at any chance of error."""

    limit: Rational
    # Whether the value must be at least the limit, rather than at most.
    is_floor: bool
    pairs: int

    def finding(self, tail: float | None, growth: float = 1, *, by_group: bool = True) -> "Finding":
        """With no `tail`, the sample's own values are judged."""


class Askable(Protocol):
    def questions(self, name: str, policy: Policy) -> Sequence[Asked]:
        """Pose one metric, once for each way in which the groups were estimated."""


@dataclass(frozen=True)
class View:
    """Groups that are compared with each other. Those under `min_group_size` decide nothing."""

    groups: Sequence[Sample]
    # For `reference_ratio`. None stands for whichever group truly has the highest rate.
    reference: int | None = None

    def questions(self, name: str, policy: Policy) -> Sequence[Asked]:
        return [MetricQuestion(name, self.groups, self.reference, policy)]


@dataclass(frozen=True)
class Finding:
    """A metric's value in the sample, and an interval for its true value. `high` may be inf."""

    value: Bound | None
    low: float
    high: float
    verdict: Verdict
    # For a ratio, each compared group's own, by its index in the view.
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


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    # For each view, by metric.
    findings: Sequence[Mapping[str, Finding]]
    _deciding: "_Family"

    @cached_property
    def growth(self) -> float | None:
        """If undecided: about how many times the rows would decide at the same rates, if any."""
        return self._deciding.growth() if self.verdict == "undecided" else None


class Compared:
    """The groups that have enough rows for one contrast."""

    def __init__(self, groups: Sequence[Sample], contrast: Contrast, least_rows: int) -> None:
        self.scale = float(contrast.scale)
        self.members = [
            at
            for at, own in enumerate(groups)
            if all(name in own and own[name].rows >= least_rows for name in contrast.measures)
        ]
        parts = [[groups[at][name] for at in self.members] for name in contrast.measures]
        if contrast.is_complement:
            parts = [[proportion.complement() for proportion in parts[0]]]
        self._evidence = [Evidence(each) for each in parts]
        self.values = [each.value for each in parts[0]]
        for others in parts[1:]:
            self.values = [
                total
                for own, other in zip(self.values, others, strict=True)
                if (total := weighted_sum([(S.One, own), (S.One, complement(other.value))]))
            ]

    def band(self, tail: float, growth: float = 1) -> IntervalBand:
        first, *others = (each.band(tail, growth) for each in self._evidence)
        return reduce(IntervalBand.plus, map(IntervalBand.complement, others), first)


class MetricQuestion:
    """One metric on one set of groups."""

    def __init__(
        self, name: str, groups: Sequence[Sample], reference: int | None, policy: Policy
    ) -> None:
        self.limit, self.is_floor = policy.limit(name), name in RATIOS
        # Of two contrasts, a metric takes the larger gap or the mean.
        self._contrasts, self.takes_mean = CONTRASTS[name], name == "average_odds"
        self.sides = [Compared(groups, each, policy.min_group_size) for each in self._contrasts]
        self.reference = reference if name == "reference_ratio" else None
        sizes = [len(side.members) for side in self.sides]
        self.pairs = sum(
            math.comb(size, 2) if self.reference is None else max(size - 1, 0) for size in sizes
        )
        self._ratios = self._exact_ratios() if self.is_floor else {}
        self.value = self._least_ratio() if self.is_floor else self._gap()

    def finding(self, tail: float | None, growth: float = 1, *, by_group: bool = True) -> Finding:
        """With no `tail`, the sample's own values are judged, exactly."""
        if self.value is None:
            return self._judged(None, None)
        if tail is None:
            groups = {at: self._judged(value, None) for at, value in self._ratios.items()}
            return replace(self._judged(self.value, None), groups=groups)
        if not self.is_floor:
            return self._judged(self.value, self._gap_ends(tail, growth))
        lows, highs = self._ratio_ends(tail, growth)
        others = np.array(self.sides[0].members) != self.reference
        whole = self._judged(self.value, (lows[others].min(), highs[others].min()))
        if not by_group:
            return whole
        ends = zip(self._ratios.items(), zip(lows, highs, strict=True), strict=True)
        return replace(whole, groups={at: self._judged(value, own) for (at, value), own in ends})

    def _judged(self, value: Bound | None, ends: tuple[float, float] | None) -> Finding:
        if value is None:
            return Finding(None, 0, math.inf, "undecided")
        low, high = (value.lower, value.upper) if ends is None else map(float, ends)
        limit = self.limit if ends is None else float(self.limit)
        verdict = against_limit(low, high, limit, is_floor=self.is_floor)
        return Finding(value, float(low), float(high), verdict)

    def _exact_ratios(self) -> dict[int, Bound | None]:
        (side,) = self.sides
        values = dict(zip(side.members, side.values, strict=True))
        if len(values) < 2:
            return {}
        if self.reference is not None:
            base = values.get(self.reference)
            ratios = {at: quotient(value, base) for at, value in values.items()}
            return ratios | {self.reference: _ONE} if base and base.lower else {}
        # A group is compared with the highest of the others, so two leaders are enough.
        leaders = {
            group
            for end in ("lower", "upper")
            for group in sorted(values, key=lambda g: as_mpq(getattr(values[g], end)))[-2:]
        }
        if not any(values[at].lower for at in leaders):
            return {}
        return {
            at: _to_highest(own, [values[other] for other in leaders if other != at])
            for at, own in values.items()
        }

    def _least_ratio(self) -> Bound | None:
        if self.reference is None:
            return smallest_over_largest(self.sides[0].values)
        others = [value for at, value in self._ratios.items() if value and at != self.reference]
        if not others:
            return None
        return Bound(min(each.lower for each in others), min(each.upper for each in others))

    def _gap(self) -> Bound | None:
        gaps = [
            weighted_sum([(contrast.scale, gap(side.values))])
            for contrast, side in zip(self._contrasts, self.sides, strict=True)
        ]
        return mean(gaps) if self.takes_mean else reduce(larger, gaps)

    def _ratio_ends(self, tail: float, growth: float) -> tuple[Floats, Floats]:
        (side,) = self.sides
        band = side.band(tail, growth)
        if self.reference is None:
            lows, inverses = (np.minimum(_least(least_ratio, band), 1), _most(least_ratio, band))
            return lows, 1 / np.maximum(inverses, 1)
        own = side.members.index(self.reference)
        base = band.take([own])
        with np.errstate(divide="ignore", over="ignore"):
            lows, highs = least_ratio(band, base), 1 / least_ratio(base, band)
        lows[own] = highs[own] = 1
        return lows, highs

    def _gap_ends(self, tail: float, growth: float) -> tuple[float, float]:
        lows, highs = [], []
        for side in self.sides:
            band = side.band(tail, growth)
            lows.append(max(_most(least_difference, band).max(), 0) * side.scale)
            highs.append(-_least(least_difference, band).min() * side.scale)
        combine = np.mean if self.takes_mean else np.max
        return float(combine(lows)), float(combine(highs))


def _to_highest(rate: Bound, others: Sequence[Bound]) -> Bound:
    low, high = as_mpq(rate.lower), as_mpq(rate.upper)
    surely, maybe = max(as_mpq(o.lower) for o in others), max(as_mpq(o.upper) for o in others)
    pairs = (low, maybe), (high, surely)
    return Bound(*(rational(top / bottom) if top < bottom else S.One for top, bottom in pairs))


Floor = Callable[[IntervalBand, IntervalBand], Floats]


def _least(floor: Floor, band: IntervalBand) -> Floats:
    """For each group, the least low end of its comparisons with the others."""
    rivals = _leaders(band.most, band.high)
    ends = floor(band.take(np.s_[:, None]), band.take(rivals))
    ends[rivals, np.arange(len(rivals))] = np.inf
    least: Floats = ends.min(axis=1)
    return least


def _most(floor: Floor, band: IntervalBand) -> Floats:
    """For each group, the greatest low end of the others' comparisons with it."""
    rivals = _leaders(band.least, band.low)
    ends = floor(band.take(rivals), band.take(np.s_[:, None]))
    ends[rivals, np.arange(len(rivals))] = -np.inf
    most: Floats = ends.max(axis=1)
    return most


def _leaders(values: Floats, ends: Floats) -> Ints:
    """The groups that two others do not match in both. No other can give an extreme comparison."""
    kept, best = [], [-math.inf, -math.inf]
    for at in np.lexsort((-ends, -values)).tolist():
        if ends[at] > best[0]:
            kept.append(at)
            best = sorted([best[1], ends[at]])
    return np.array(kept)


def judge(views: Sequence[Askable], policy: Policy, confidence: float) -> Judgement:
    """Every metric that the policy reports, in every view. A confidence of 0 judges the values.

    The deciding metrics share one chance of error. Each other metric has its own.
    """
    findings: list[dict[str, Finding]] = [{} for _ in views]
    others = [(name,) for name in policy.reported if name not in policy.deciding]
    families = [_Family(names, views, policy, confidence) for names in (policy.deciding, *others)]
    for family in families:
        for (at, name), finding in family.findings.items():
            findings[at][name] = finding
    verdict = overall(own[name].verdict for own in findings for name in policy.deciding)
    return Judgement(verdict, findings, families[0])


class _Family:
    """Questions whose answers are right together, at the confidence."""

    def __init__(
        self, names: Sequence[str], views: Sequence[Askable], policy: Policy, confidence: float
    ) -> None:
        self._asked = {
            (index, name): view.questions(name, policy)
            for index, view in enumerate(views)
            for name in names
        }
        pairs = sum(max(question.pairs for question in ways) for ways in self._asked.values())
        self._alone = (1 - confidence) / 2 if confidence else None
        self._shared = self._alone and self._alone / max(pairs, 1)

    @cached_property
    def findings(self) -> dict[tuple[int, str], Finding]:
        all_pass = self._all_pass(1)

        def answer(question: Asked) -> Finding:
            finding = question.finding(self._shared)
            return _within_limit(finding, question) if all_pass else finding

        return {key: _agreed([*map(answer, ways)]) for key, ways in self._asked.items()}

    def _all_pass(self, growth: float) -> bool:
        """That all pairs pass is wrong only if the truly worst one passes, so it shares no risk."""
        every = (question for ways in self._asked.values() for question in ways)
        return self._alone is not None and _all_are("holds", every, self._alone, growth)

    def growth(self) -> float | None:
        def fails(growth: float, asked: Iterable[Sequence[Asked]]) -> Iterator[Sequence[Asked]]:
            return (ways for ways in asked if _all_are("violated", ways, self._shared, growth))

        if any(finding.is_disputed for finding in self.findings.values()):
            return None
        if not (failing := [*fails(_MOST_GROWTH, self._asked.values())]):
            return least_growth(self._all_pass, _MOST_GROWTH, 1.005)
        return least_growth(lambda growth: any(fails(growth, failing)), _MOST_GROWTH, 1.005)


def _all_are(verdict: Verdict, asked: Iterable[Asked], tail: float | None, growth: float) -> bool:
    return all(each.finding(tail, growth, by_group=False).verdict == verdict for each in asked)


def least_growth(suffices: Callable[[float], bool], most: float, within: float) -> float | None:
    """How many times the rows would suffice, to `within` a factor. None if `most` would not."""
    if not suffices(most):
        return None
    few, enough = 1.0, most
    while enough > few * within:
        middle = math.sqrt(few * enough)
        few, enough = (few, middle) if suffices(middle) else (middle, enough)
    return enough


def _within_limit(finding: Finding, question: Asked) -> Finding:
    limit = float(question.limit)
    groups = {at: _within_limit(each, question) for at, each in finding.groups.items()}
    if question.is_floor:
        return replace(finding, low=max(finding.low, limit), verdict="holds", groups=groups)
    return replace(finding, high=min(finding.high, limit), verdict="holds")


def _agreed(estimates: Sequence[Finding]) -> Finding:
    """The first one's value, with an interval and a verdict that stand under all."""
    first, *others = estimates
    if not others:
        return first
    unknown = Finding(None, 0, math.inf, "undecided")
    return Finding(
        first.value,
        min(each.low for each in estimates),
        max(each.high for each in estimates),
        first.verdict if all(each.verdict == first.verdict for each in others) else "undecided",
        {at: _agreed([each.groups.get(at, unknown) for each in estimates]) for at in first.groups},
        tuple(estimates),
    )


def more_rows(rows: int, growth: float) -> int:
    """The rows to add, rounded up to two digits since it is a rough figure."""
    needed = max(math.ceil(rows * (growth - 1)), 1)
    step = int(10 ** max(len(str(needed)) - 2, 0))
    return -(-needed // step) * step
