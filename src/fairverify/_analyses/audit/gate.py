"""`--baseline`: a gate that fails only on a worsening that chance does not explain."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from fairverify._files import StrPath
from fairverify._ir.arrays import Floats
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.describe import group_name
from fairverify._metrics.confidence import Compared, MetricQuestion
from fairverify._metrics.definitions import CONTRASTS, RATIOS, Policy, measures_of
from fairverify._metrics.proportions import (
    IntervalBand,
    Proportion,
    Sample,
    least_difference,
    least_ratio,
)
from fairverify._report.baseline import require_alike, stored_report
from fairverify._verdict import Verdict

_ROUNDING = 1e-12
# One of the two audits may have no label, or have scores where the other has decisions.
_MAY_BE_ABSENT = ("label-positive", "positive", "lower-is-better")


@dataclass(frozen=True)
class StoredGroup:
    is_compared: bool
    # By measure. Amounts have only "positive", for all the group's people.
    rows: Mapping[str, int]
    sample: Sample
    # For amounts: its difference from the reference with higher as better, and the error of that.
    amount: tuple[float, float] | None = None

    def turned(self, *, decisions: bool, labels: bool) -> "StoredGroup":
        """The figures if the other decision, or the other label, or both, were the good one."""
        sample = dict(self.sample)
        if labels:
            swaps = {"true_positive": "false_positive", "false_positive": "true_positive"}
            sample = {swaps.get(name, name): proportion for name, proportion in sample.items()}
        # Precision is about the selected, and nothing is stored about the others.
        if decisions:
            sample.pop("precision", None)
        flips = {"accuracy": decisions != labels, "precision": labels}
        sample = {n: p.complement() if flips.get(n, decisions) else p for n, p in sample.items()}
        amount = self.amount and (-self.amount[0] if decisions else self.amount[0], self.amount[1])
        rows = {name: proportion.rows for name, proportion in sample.items()} or self.rows
        return StoredGroup(self.is_compared, rows, sample, amount)


@dataclass(frozen=True)
class StoredView:
    groups: Mapping[str, StoredGroup]
    reference: str | None = None


@dataclass(frozen=True)
class StoredAudit:
    name: str
    # Audits that differ in one of these measure different things.
    settings: Mapping[str, object]
    views: Mapping[frozenset[str], StoredView]

    @classmethod
    def read(cls, path: StrPath) -> "StoredAudit":
        with stored_report(path, "an audit", "audit") as document:
            return cls.of(Path(path).name, document)

    @classmethod
    def of(cls, name: str, document: Mapping[str, Any]) -> "StoredAudit":
        selection, estimate = document["selection"], document.get("estimate")
        views = stored_views(document["views"], estimate)
        has_amounts = selection["rule"] == "amounts"
        named = (view.reference for key, view in views.items() if len(key) == 1)
        settings = {
            "attributes": sorted(frozenset().union(*views)),
            "reference": sorted(filter(None, named)),
            "amounts": has_amounts,
            "control": sorted(document.get("controls", ())),
            "estimate": estimate,
            "within": sorted(document["within"]),
            "given": document["given"],
            "weight": document["table"]["weight"],
            "label-positive": document["table"]["label_positive"],
            "positive": document["positive"] if selection["threshold"] is None else None,
            "lower-is-better": (has_amounts or selection["median"])
            and selection["lower_is_better"],
        }
        return cls(name, settings, views)

    def turned(self, **sides: bool) -> "StoredAudit":
        views = {
            key: replace(view, groups={n: g.turned(**sides) for n, g in view.groups.items()})
            for key, view in self.views.items()
        }
        return replace(self, views=views)


def stored_views(views: Sequence[Any], estimate: str | None) -> dict[frozenset[str], StoredView]:
    return {
        frozenset(view["attributes"]): StoredView(
            {_name(entry["group"]): _group(entry, estimate) for entry in view["groups"]},
            _name(view["reference"]) if view["reference_named"] else None,
        )
        for view in views
    }


def _name(group: Mapping[str, str]) -> str:
    return group_name(dict(sorted(group.items())))


def _group(entry: Mapping[str, Any], estimate: str | None) -> StoredGroup:
    if "amount" in entry:
        evidence = entry["amount"] and entry["amount"]["evidence"]
        amount = evidence and (float(evidence["value"]), float(evidence["error"]))
        if amount and not (math.isfinite(sum(amount)) and amount[1] >= 0):
            raise ValueError("no sample gives these figures")
        return StoredGroup(entry["compared"], {"positive": int(entry["rows"])}, {}, amount)
    sample, is_regressed = {}, estimate == "regression"
    for measure, evidence in entry["evidence"].items():
        ends = (entry["rates"] | entry["derived"])[measure]
        value = Bound(parse_fraction(ends["lower"]), parse_fraction(ends["upper"]))
        size, variance = float(evidence["size"]), float(evidence["variance"])
        heaviest = float(evidence.get("heaviest", 0))
        shares = value.lower, value.upper - value.lower, value.upper, heaviest
        is_sound = 0 < size < math.inf and 0 <= variance <= (math.inf if is_regressed else 1)
        if not (is_sound and all(0 <= share <= 1 for share in shares)):
            raise ValueError("no sample gives these figures")
        rows = int(entry["slice_rows"][measure])
        sample[measure] = Proportion(value, rows, size, variance, is_regressed, heaviest)
    return StoredGroup(entry["compared"], {name: p.rows for name, p in sample.items()}, sample)


_NOBODY = StoredGroup(False, {}, {})


@dataclass(frozen=True)
class Worsening:
    """One group against another, as a ratio or as a difference."""

    metric: str
    group: str
    against: str
    # None if the baseline did not compare the two.
    before: float | None
    now: float


@dataclass(frozen=True)
class Change:
    """A deciding metric of one view. It is None where too few people can be compared."""

    attributes: Sequence[str]
    metric: str
    before: float | None
    now: float | None


@dataclass(frozen=True)
class Gate:
    name: str
    changes: Sequence[Change]
    # For each view and metric that got worse, the pair that is now furthest apart.
    worse: Sequence[Worsening]
    # Compared in the baseline, and now gone or down to under half its share of the people.
    lost_groups: Sequence[str]
    # Compared now, and too small for it in the baseline.
    grown_groups: Sequence[str]
    # What another reading would change.
    doubts: Sequence[str] = ()

    @property
    def empty_views(self) -> list[str]:
        """The attributes by which nothing is compared. An intersection may just be too sparse."""
        alone = (change for change in self.changes if not change.attributes[1:])
        return list(dict.fromkeys(change.attributes[0] for change in alone if change.now is None))

    @property
    def verdict(self) -> Verdict:
        if self.worse:
            return "violated"
        return "undecided" if self.lost_groups or self.empty_views or self.doubts else "holds"


def gate(before: StoredAudit, now: StoredAudit, policy: Policy, confidence: float) -> Gate:
    require_alike(before.name, before.settings, now.settings, _MAY_BE_ABSENT)
    empty = StoredView({})
    changes = [
        _Change(name, sorted(key), before.views.get(key, empty), view, policy)
        for key, view in now.views.items()
        # An intersection that the baseline lacks is covered by a finer one that it has.
        if key in before.views or not any(key < finer for finer in before.views)
        for name in policy.deciding
    ]
    tail = (1 - confidence) / 2 / max(sum(change.now.pairs for change in changes), 1)
    failures = [[*change.worse(tail if confidence else None)] for change in changes]
    worse = [min(pairs, key=lambda pair: pair.now) for pairs in failures if pairs]
    views = [(view, now.views.get(key, empty)) for key, view in before.views.items()]
    lost = dict.fromkeys(name for pair in views for name in _lost(*pair, policy, confidence))
    grown = [
        name
        for old, new in views
        for name, group in old.groups.items()
        if group.rows and not group.is_compared and new.groups.get(name, _NOBODY).is_compared
    ]
    return Gate(before.name, [change.summary for change in changes], worse, [*lost], grown)


def _lost(old: StoredView, new: StoredView, policy: Policy, confidence: float) -> Iterator[str]:
    """Chance or a smaller table takes a group under the least size. Its rows are still tested."""
    least = max(policy.min_group_size, 1)
    for measure in measures_of(policy.deciding) or ["positive"]:
        was, now = (sum(g.rows.get(measure, 0) for g in v.groups.values()) for v in (old, new))
        for name, before in old.groups.items():
            after = new.groups.get(name, _NOBODY)
            had, has = before.rows.get(measure, 0), after.rows.get(measure, 0)
            if before.is_compared and had >= least and not (after.is_compared and has >= least):
                expected = had * now / was
                if has <= min(expected / 2, expected - 3 * math.sqrt(expected)) or not confidence:
                    yield name


@dataclass(frozen=True)
class _Side:
    """What some groups are compared on. With no tail, `band` has their own values."""

    members: Sequence[int]
    band: Callable[[float | None], Sequence[Floats]]
    scale: float = 1


class _Figures:
    """One metric in one audit. Its `worst` pair has the least ratio, or the least difference."""

    def __init__(
        self, metric: str, groups: Sequence[StoredGroup], reference: int | None, policy: Policy
    ) -> None:
        self.worst: float | None = None
        if metric in CONTRASTS:
            question = MetricQuestion(metric, [g.sample for g in groups], reference, policy)
            self.sides = [_of_rates(side) for side in question.sides]
            self.reference, self.pairs = question.reference, question.pairs
            if question.value:
                self.worst = float(question.value.lower) * (1 if metric in RATIOS else -1)
            return
        known = {index: group.amount for index, group in enumerate(groups) if group.amount}
        values, errors = np.reshape([*known.values()], (-1, 2)).T

        def band(tail: float | None) -> Sequence[Floats]:
            margins = errors * (0 if tail is None else -NormalDist().inv_cdf(tail))
            return values - margins, values, values, values + margins

        self.sides, self.reference = [_Side([*known], band)], reference
        self.pairs = (len(known) - 1) * (len(known) if reference is None else 2) // 2
        if len(known) > 1 and reference in (None, *known):
            others = values[[index != reference for index in known]]
            self.worst = float(
                others.min() - (values.max() if reference is None else known[reference][0])
            )


def _of_rates(side: Compared) -> _Side:
    ends = [[float(value.lower)] * 2 + [float(value.upper)] * 2 for value in side.values]
    points = list(np.reshape(ends, (-1, 4)).T)
    return _Side(side.members, lambda tail: points if tail is None else side.band(tail), side.scale)


class _Change:
    """One metric in one view. Each ordered pair has a ratio or a difference, and less is worse."""

    def __init__(
        self, metric: str, attributes: list[str], old: StoredView, new: StoredView, policy: Policy
    ) -> None:
        compared = (n for view in (new, old) for n, g in view.groups.items() if g.is_compared)
        self.metric, self.names = metric, list(dict.fromkeys(compared))
        reference = next((i for i, name in enumerate(self.names) if name == new.reference), None)
        if new.reference is not None and reference is None:
            self.names = []

        def figures(view: StoredView, *, in_full: bool) -> _Figures:
            groups = [view.groups.get(name, _NOBODY) for name in self.names]
            if in_full:
                return _Figures(metric, groups, reference, replace(policy, min_group_size=0))
            return _Figures(
                metric, [g if g.is_compared else _NOBODY for g in groups], reference, policy
            )

        self.before, self.now = figures(old, in_full=False), figures(new, in_full=False)
        # Chance alone takes a group over or under the least size, so its few rows must count.
        self.in_full = figures(old, in_full=True), figures(new, in_full=True)
        self.is_ratio = metric in RATIOS
        sign = 1 if self.is_ratio else -1
        self.limit = sign * float(policy.limit(metric))
        values = (each.worst and sign * each.worst for each in (self.before, self.now))
        self.summary = Change(attributes, metric, *values)

    def worse(self, tail: float | None) -> Iterator[Worsening]:
        """A pair must have fallen, and to below the limit or the baseline's worst pair."""
        worst = self.limit if self.before.worst is None else self.before.worst
        if self.metric == "average_odds" and (self.now.worst is None or self.now.worst >= worst):
            return
        bar = max(self.limit, min(worst, 1 if self.is_ratio else 0))
        earlier, later = (self.before, self.now) if tail is None else self.in_full
        for judged, old, new in zip(self.before.sides, earlier.sides, later.sides, strict=True):
            members = np.isin(range(len(self.names)), judged.members)
            bands = [self._spread(side, tail) for side in (old, new)]
            points = [self._spread(side, None) for side in (old, new)]
            for other in new.members if later.reference is None else [later.reference]:
                (floor, before, _, _), (_, _, now, ceiling) = (
                    self._against(band, other, new.scale) for band in bands
                )
                then, point = (self._against(values, other, new.scale)[1] for values in points)
                with np.errstate(invalid="ignore"):
                    fell = before - now > np.hypot(before - floor, ceiling - now) + _ROUNDING
                # A pair that is new, or had no ratio, fails if it breaks the limit.
                is_past, breaks = now < bar - _ROUNDING, ceiling < self.limit - _ROUNDING
                was_small = np.isfinite(before) & ~(members & members[other])
                fails = np.where(np.isfinite(then) | was_small, fell & is_past, breaks)
                fails[other] = False
                if fails.any():
                    group = int(np.where(fails, now, np.inf).argmin())
                    was = float(then[group]) if np.isfinite(then[group]) else None
                    names = self.names[group], self.names[other]
                    yield Worsening(self.metric, *names, was, float(point[group]))

    def _spread(self, side: _Side, tail: float | None) -> IntervalBand:
        """Over all groups, with NaN for those that it lacks."""
        spread = np.full((4, len(self.names)), np.nan)
        spread[:, side.members] = side.band(tail)
        return IntervalBand(*spread)

    def _against(self, band: IntervalBand, other: int, scale: float) -> Sequence[Floats]:
        """The ends, as in an `IntervalBand`, of each group's comparison with one other."""
        base = band.take([other])
        if not self.is_ratio:
            middle = band.least - base.most, band.most - base.least
            ends = least_difference(band, base), *middle, -least_difference(base, band)
            return [scale * end for end in ends]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            middle = band.least / base.most, band.most / base.least
            return least_ratio(band, base), *middle, 1 / least_ratio(base, band)
