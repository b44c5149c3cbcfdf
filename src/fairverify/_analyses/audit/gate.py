"""`--baseline`: a gate that fails only on a worsening that chance does not explain."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.bound import Bound, parse_fraction, rational
from fairverify._ir.variables import group_name
from fairverify._metrics.amounts import Levels
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import Figure, MetricQuestion, Proportion, Sample, View
from fairverify._metrics.definitions import CONTRASTS, RATIOS, Policy, measures_of
from fairverify._report.baseline import GATE_WORDS, gate_headline, lost_text
from fairverify._report.document import Headline
from fairverify._verdict import Verdict

_ROUNDING = 1e-12


@dataclass(frozen=True)
class StoredView:
    """A view as its JSON has it, with groups by name."""

    # An amount's difference from the reference, with higher as better, stands in for "positive".
    samples: Mapping[str, Sample]
    compared: Sequence[str] = ()
    reference: str | None = None

    @classmethod
    def of(cls, view: Mapping[str, Any], estimate: str | None) -> "StoredView":
        def name(group: Mapping[str, str]) -> str:
            return group_name(dict(sorted(group.items())))

        return cls(
            {name(entry["group"]): _sample(entry, estimate) for entry in view["groups"]},
            [name(entry["group"]) for entry in view["groups"] if entry["compared"]],
            name(view["reference"]) if view["reference_named"] else None,
        )

    def rows(self, measure: str) -> dict[str, int]:
        """Give each group's rows behind a measure."""
        return {name: s[measure].rows for name, s in self.samples.items() if measure in s}

    def turned(self, *, decisions: bool, labels: bool) -> "StoredView":
        """Take the other decision, or the other label, or both, as the good one."""
        swaps = {"true_positive": "false_positive", "false_positive": "true_positive"}
        flips = {"accuracy": decisions != labels, "precision": labels}

        def turn(sample: Sample) -> Iterator[tuple[str, Proportion]]:
            for name, proportion in sample.items():
                # Precision is about the selected, and nothing is stored about the others.
                if not (decisions and name == "precision"):
                    new = proportion.complement() if flips.get(name, decisions) else proportion
                    yield swaps.get(name, name) if labels else name, new

        return replace(self, samples={name: dict(turn(s)) for name, s in self.samples.items()})

    def question(
        self, metric: str, names: Sequence[str], policy: Policy, *, in_full: bool = False
    ) -> MetricQuestion:
        """Pose a metric on these groups. `in_full` counts those with too few rows as well."""
        kept = self.samples.keys() if in_full else set(self.compared)
        groups = [self.samples[name] if name in kept else {} for name in names]
        reference = names.index(self.reference) if self.reference in names else None
        if metric in CONTRASTS:
            sizes = replace(policy, min_group_size=0) if in_full else policy
            return View(groups, reference).questions(metric, sizes)[0]
        levels = Levels.independent([sample.get("positive") for sample in groups])
        return MetricQuestion(metric, [levels.figure(range(len(names)))], reference, policy.max_gap)


def _sample(entry: Mapping[str, Any], estimate: str | None) -> Sample:
    if "amount" in entry:
        if not (evidence := entry["amount"] and entry["amount"]["evidence"]):
            return {}
        value = Bound.exactly(rational(Fraction(evidence["value"])))
        variance = float(Fraction(evidence["error"]) ** 2)
        return {"positive": Proportion(value, int(entry["rows"]), 1, variance)}
    sample, is_regressed = {}, estimate == "regression"
    for measure, evidence in entry["evidence"].items():
        ends = (entry["rates"] | entry["derived"])[measure]
        value = Bound(parse_fraction(ends["lower"]), parse_fraction(ends["upper"]))
        size = float(evidence["size"])
        variance = float(evidence["variance"])
        heaviest = float(evidence.get("heaviest", 0))
        shares = value.lower, value.upper - value.lower, value.upper, heaviest
        is_sound = 0 < size < math.inf and 0 <= variance <= (math.inf if is_regressed else 1)
        if not (is_sound and all(0 <= share <= 1 for share in shares)):
            raise ValueError("no sample gives these figures")
        rows = int(entry["slice_rows"][measure])
        sample[measure] = Proportion(value, rows, size, variance, is_regressed, heaviest)
    return sample


Views = Mapping[frozenset[str], StoredView]


def stored_views(views: Sequence[Any], estimate: str | None) -> Views:
    return {frozenset(view["attributes"]): StoredView.of(view, estimate) for view in views}


class StoredAudit:
    """What a gate needs of an audit's JSON. A malformed one raises what the look-up raises."""

    def __init__(self, name: str, document: Mapping[str, Any]) -> None:
        selection = document["selection"]
        estimate = document.get("estimate")
        self.name = name
        self.views = stored_views(document["views"], estimate)
        has_amounts = selection["rule"] == "amounts"
        is_lower = selection["lower_is_better"]
        named = (view.reference for key, view in self.views.items() if len(key) == 1)
        # Audits that differ in one of these measure different things.
        self.settings = {
            "attributes": sorted(frozenset().union(*self.views)),
            "reference": sorted(filter(None, named)),
            "amounts": has_amounts,
            "control": sorted(document.get("controls", ())),
            "estimate": estimate,
            "within": sorted(document["within"]),
            "given": document["given"],
            "weight": document["table"]["weight"],
            "label-positive": document["table"]["label_positive"],
            "positive": document["positive"] if selection["threshold"] is None else None,
            "lower-is-better": is_lower if has_amounts or selection["median"] else None,
        }


@dataclass(frozen=True)
class Worsening:
    """One group against another, as a ratio or a difference. `before` is None for a new pair."""

    metric: str
    group: str
    against: str
    before: float | None
    now: float

    def __str__(self) -> str:
        kind = "ratio" if self.metric in RATIOS else "difference"
        was = "not compared" if self.before is None else f"{self.before:.3f}"
        pair = f"{self.group} against {self.against}"
        return f"The {kind} ({self.metric}) of {pair} was {was}, and is now {self.now:.3f}."


class Change:
    """One metric in one view. Each ordered pair has a ratio or a difference, and less is worse."""

    def __init__(
        self, attributes: list[str], metric: str, old: StoredView, new: StoredView, policy: Policy
    ) -> None:
        self.attributes = attributes
        self.metric = metric
        self.sign = 1 if metric in RATIOS else -1
        names = filter(None, (*new.compared, *old.compared, new.reference))
        self.names = list(dict.fromkeys(names))
        self.judged = [view.question(metric, self.names, policy) for view in (old, new)]
        # Chance alone takes a group over or under the least size, so its few rows must count.
        self.in_full = [v.question(metric, self.names, policy, in_full=True) for v in (old, new)]
        values = (question.finding(None).value for question in self.judged)
        # The metric itself. It is None where too few people can be compared.
        self.before, self.now = (float(value.lower) if value else None for value in values)

    def __json__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("attributes", "metric", "before", "now")}

    def worse(self, tail: float | None) -> Iterator[Worsening]:
        """List the pairs that fell, and to below the limit or the baseline's worst."""
        earlier, later = self.judged if tail is None else self.in_full
        limit = self.sign * float(later.limit)
        worst = limit if self.before is None else self.sign * self.before
        if self.metric == "average_odds" and (self.now is None or -self.now >= worst):
            return
        bar = max(limit, min(worst, 1 if self.metric in RATIOS else 0))
        figures = self.judged[0].figures, earlier.figures, later.figures
        for judged, old, new in zip(*(map(Figure.in_floats, f) for f in figures), strict=True):
            is_small = ~np.isin(range(len(self.names)), judged.members)
            for other in new.members if later.reference is None else [later.reference]:
                floor, before, then, _, _ = self._ends(old, other, tail)
                _, _, value, now, ceiling = self._ends(new, other, tail)
                with np.errstate(invalid="ignore"):
                    fell = before - now > np.hypot(before - floor, ceiling - now) + _ROUNDING
                # A pair that is new, or had no ratio, fails if it breaks the limit.
                is_past = now < bar - _ROUNDING
                breaks = ceiling < limit - _ROUNDING
                was_small = np.isfinite(before) & (is_small | is_small[other])
                fails = np.where(np.isfinite(then) | was_small, fell & is_past, breaks)
                if fails.any():
                    group = int(np.where(fails, now, np.inf).argmin())
                    names = self.names[group], self.names[other]
                    was = float(then[group]) if np.isfinite(then[group]) else None
                    yield Worsening(self.metric, *names, was, float(value[group]))

    def _ends(self, figure: Figure, other: int, tail: float | None) -> Floats:
        """Compare every group with one other. What cannot be compared gives NaN.

        In rising order: the low end, where its margin starts, the value, and the same two above.
        """
        ends = np.full((5, len(self.names)), np.nan)
        if other in figure.members:
            ends[[[0], [4]], figure.members] = figure.against(other, tail)
            ends[[[1], [3]], figure.members] = figure.against(other, tail and 0.5)
            if figure.can_be_reference(other):
                ends[2, figure.members] = figure.against(other, None)[0]
        return ends


class Gate:
    """An audit's views against those of a baseline."""

    def __init__(self, name: str, before: Views, now: Views, found: Comparisons) -> None:
        self.name = name
        policy = found.policy
        confidence = found.confidence
        empty = StoredView({})
        # An intersection that the baseline lacks is covered by a finer one that it has.
        tested = [key for key in now if key in before or not any(key < finer for finer in before)]
        self.changes = [
            Change(sorted(key), metric, before.get(key, empty), now[key], policy)
            for key, metric in product(tested, policy.deciding)
        ]
        tail = (1 - confidence) / 2 / max(sum(change.judged[1].pairs for change in self.changes), 1)
        failures = [[*change.worse(tail if confidence else None)] for change in self.changes]
        # For each view and metric that got worse, the pair that is now furthest apart.
        self.worse = [min(pairs, key=lambda pair: pair.now) for pairs in failures if pairs]
        # Those that are gone or down to under half their share, and those that were too small.
        self.lost_groups, self.grown_groups = list[str](), list[str]()
        for key, old in before.items():
            new, kept = now.get(key, empty), set(old.compared)
            self.lost_groups += dict.fromkeys(_lost(old, new, policy, confidence))
            self.grown_groups += [g for g in new.compared if old.samples.get(g) and g not in kept]
        # An intersection may just be too sparse to compare anything.
        alone = (c.attributes[0] for c in self.changes if c.now is None and not c.attributes[1:])
        self.doubts = [f"Nothing can be compared by {title}." for title in dict.fromkeys(alone)]
        self.doubts += [lost_text(self.lost_groups)] if self.lost_groups else []

    @property
    def verdict(self) -> Verdict:
        if self.worse:
            return "violated"
        return "undecided" if self.doubts else "holds"

    def headline(self, basis: str) -> Headline:
        return gate_headline(self.name, self.verdict, basis, [*map(str, self.worse), *self.doubts])

    def __json__(self) -> dict[str, Any]:
        return {"gate": GATE_WORDS[self.verdict], **vars(self)}


def _lost(old: StoredView, new: StoredView, policy: Policy, confidence: float) -> Iterator[str]:
    """Chance or a smaller table takes a group under the least size. Its rows are still tested."""
    least, kept = max(policy.min_group_size, 1), set(new.compared)
    for measure in measures_of(policy.deciding) or ["positive"]:
        before, after = old.rows(measure), new.rows(measure)
        shrinking = sum(after.values()) / max(sum(before.values()), 1)
        for name in old.compared:
            had, has = before.get(name, 0), after.get(name, 0)
            if had >= least and not (name in kept and has >= least):
                expected = had * shrinking
                if has <= min(expected / 2, expected - 3 * math.sqrt(expected)) or not confidence:
                    yield name
