"""Judging one population's rates, and whether chance in the rows could explain a violation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import zip_longest

import numpy as np
from sympy import Rational, S

from fairverify._binding.groups import find_reference
from fairverify._engines.probabilities import LIKELY, Rates
from fairverify._ir.bound import (
    Bound,
    as_mpq,
    certain_extreme,
    loosened,
    mean,
    quotient,
    ratio,
    weighted_sum,
)
from fairverify._ir.problem import RATES, Slice, by_group
from fairverify._metrics.confidence import Proportion, Sample, View, judge
from fairverify._metrics.definitions import METRICS, GroupRates, Policy
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.results import (
    GroupRatio,
    GroupResult,
    Interval,
    MetricResult,
    PopulationResult,
    ReferenceResult,
    binomial_interval,
)
from fairverify._options import Options
from fairverify._populations.tally import Tally
from fairverify._verdict import overall


class Assessor:
    """Applies a policy to bounds given slice by slice. A group's slices follow each other."""

    def __init__(
        self, slices: Sequence[Slice], policy: Policy, reference: int | None = None
    ) -> None:
        self.slices, self.policy, self.reference = slices, policy, reference
        self._by_group = partial(by_group, rates=list(dict.fromkeys(one.rate for one in slices)))
        self._slices = self._by_group(slices)
        # What the slices alone tell of each group, before any rate is known.
        self._outlines = [_outline(group, policy) for group in self._slices]

    @classmethod
    def of(cls, slices: Sequence[Slice], options: Options) -> "Assessor":
        groups = [each.group.values for each in slices if each.rate == "positive"]
        named = options.question.reference
        reference = find_reference(named, groups) if named else None
        values = None if reference is None else groups[reference]
        policy = Policy.of(options, labelled=len(slices) > len(groups), reference=values)
        return cls(slices, policy, reference)

    def result(self, rates: Rates) -> PopulationResult:
        """A metric's verdict is the proved one if there is one, and else that of the draws."""
        proved = self._result(rates)
        if not rates.draws:
            return proved
        drawn = self._result(replace(rates, bounds=rates.narrowest))
        metrics = {name: _joined(one, drawn.metrics[name]) for name, one in proved.metrics.items()}
        groups = []
        for group, bounds in zip(proved.groups, self._by_group(rates.sampled), strict=True):
            sampled = {rate: bound for rate, bound in bounds.items() if bound}
            intervals = {r: _in_floats(bound, 1 - self.policy.risk) for r, bound in sampled.items()}
            groups.append(replace(group, sampled=sampled, statistical=intervals))
        narrowed = {name: replace(metric, value=metric.sampled) for name, metric in metrics.items()}
        drawn = replace(drawn, metrics=narrowed)
        return replace(proved, groups=tuple(groups), metrics=metrics, sampled=drawn)

    def _result(self, rates: Rates) -> PopulationResult:
        everyone = self._group_rates(rates.bounds)
        compared = _compared(everyone)
        intervals = self._by_group([*self._intervals(rates)])
        impossible = self._by_group(rates.impossible) if rates.impossible else None
        groups = tuple(
            GroupResult(
                slices["positive"].group.values,
                slices["positive"].rows or 0,
                {rate: getattr(known, rate) for rate in RATES},
                index in compared,
                {rate: part.rows or 0 for rate, part in slices.items()},
                {"accuracy": known.accuracy, "precision": known.precision},
                {rate: interval for rate, interval in intervals[index].items() if interval},
                impossible[index] if impossible else None,
                known.thin if index in compared else (),
                shares={rate: part.share for rate, part in slices.items() if part.share},
            )
            for index, (slices, known) in enumerate(zip(self._slices, everyone, strict=True))
        )
        return PopulationResult(
            groups,
            {name: self._metric(name, compared) for name in self.policy.reported},
            _extreme(groups, largest=True),
            _extreme(groups, largest=False),
            None if self.reference is None else self._against(self.reference, groups),
            rates.stop,
            rates.draws,
            rates.draws_stop if rates.draws else None,
        )

    def unsettled(self, bounds: Sequence[Bound | None]) -> list[int]:
        """List the slices whose narrowing can still change this population's verdict."""
        compared = _compared(self._group_rates(bounds))
        verdicts = {name: self._metric(name, compared).verdict for name in self.policy.deciding}
        # No narrowing can decide without two groups to compare.
        if overall(verdicts.values()) != "undecided" or len(compared) < 2:
            return []
        places, wanted = self._by_group(range(len(bounds))), set[int]()
        has_thin = any(group.thin for group in compared.values())
        for metric in (METRICS[name] for name in verdicts if verdicts[name] == "undecided"):
            by_extremes = metric.measures == metric.rates and not metric.is_to_reference
            for rate in metric.rates:
                slices = (places[group][rate] for group in compared)
                known = {index: bound for index in slices if (bound := bounds[index])}
                among = _maybe_extreme(known) if by_extremes and not has_thin else known
                wanted.update(index for index in among if not known[index].is_exact)
        return sorted(wanted)

    def reversed(self, bounds: Sequence[Bound | None]) -> dict[str, MetricResult]:
        """Judge the deciding metrics as if the other class and label were the good ones."""
        compared = _compared(self._group_rates(bounds))
        turned = {index: rates.reversed() for index, rates in compared.items()}
        return {name: self._metric(name, turned) for name in self.policy.deciding}

    def _metric(self, name: str, compared: Mapping[int, GroupRates]) -> MetricResult:
        metric, groups = METRICS[name], list(compared.values())
        value = metric.formula(groups)
        verdict = self.policy.judge(name, value)
        if not metric.weighs_slices and any(group.thin for group in groups):
            # A verdict must stand with the thin slices and without them.
            solid = metric.formula([g.without_thin if g.thin else g for g in groups])
            verdict = verdict if self.policy.judge(name, solid) == verdict else "undecided"
        return MetricResult(value, verdict, self.policy.limit(name), name in self.policy.deciding)

    def _group_rates(self, bounds: Sequence[Bound | None]) -> list[GroupRates]:
        groups = []
        for outline, rates in zip(self._outlines, self._by_group(bounds), strict=True):
            thin = tuple(rate for rate in outline.thin if rates[rate])
            true, false = rates.get("true_positive"), rates.get("false_positive")
            known = outline.base_rate, thin, outline.is_reference, outline.slack
            groups.append(GroupRates(rates["positive"], true, false, *known))
        return groups

    def _intervals(self, rates: Rates) -> Iterator[Interval | None]:
        for rate, likely, part in zip_longest(rates.bounds, rates.likely, self.slices):
            if rates.are_counts and rate and part.rows:
                yield binomial_interval(int(rate.lower * part.rows), part.rows)
            else:
                yield _in_floats(likely, LIKELY) if likely else None

    def _against(self, reference: int, groups: Sequence[GroupResult]) -> ReferenceResult:
        """The mean and the pool are over the other compared groups. The pool weighs by size."""
        wholes = [slices["positive"] for slices in self._slices]
        base = groups[reference].rates["positive"]
        ratios = {i: quotient(group.rates["positive"], base) for i, group in enumerate(groups)}
        del ratios[reference]
        compared = [index for index in ratios if groups[index].compared]
        total = sum(wholes[index].weight for index in compared)
        shares = [(ratio(wholes[i].weight, total), ratios[i]) for i in compared if total]
        return ReferenceResult(
            groups[reference].group,
            tuple(GroupRatio(groups[index].group, value) for index, value in ratios.items()),
            mean([ratios[index] for index in compared]),
            loosened(weighted_sum(shares), _slack(wholes)) if total else None,
        )


def _outline(slices: Mapping[str, Slice], policy: Policy) -> GroupRates:
    labelled = [part for part in slices.values() if part.rate != "positive"]
    total, least = sum(part.weight for part in labelled), policy.min_group_size
    return GroupRates(
        None,
        base_rate=ratio(slices["true_positive"].weight, total) if total else None,
        thin=tuple(p.rate for p in slices.values() if p.rows is not None and p.rows < least),
        is_reference=policy.is_reference(slices["positive"].group.values),
        slack=_slack(labelled),
    )


def _compared(groups: Sequence[GroupRates]) -> dict[int, GroupRates]:
    """Choose the groups that the metrics see: those with a rate, and with enough rows."""
    return {i: g for i, g in enumerate(groups) if g.positive and "positive" not in g.thin}


def _in_floats(bound: Bound, confidence: Fraction) -> Interval:
    return Interval(float(bound.lower), float(bound.upper), float(confidence), "sampling")


def _maybe_extreme(bounds: Mapping[int, Bound]) -> list[int]:
    """Those that can be the highest or the lowest."""
    ends = {index: (as_mpq(bound.lower), as_mpq(bound.upper)) for index, bound in bounds.items()}
    top = max((lower for lower, _ in ends.values()), default=0)
    bottom = min((upper for _, upper in ends.values()), default=1)
    return [index for index, (lower, upper) in ends.items() if upper >= top or lower <= bottom]


def _joined(proved: MetricResult, drawn: MetricResult) -> MetricResult:
    if proved.verdict != "undecided" or (proved.value and proved.value.is_exact):
        return replace(proved, sampled=drawn.value)
    return replace(proved, verdict=drawn.verdict, sampled=drawn.value, basis="sampled")


def _slack(slices: Iterable[Slice]) -> Rational:
    """The most by which any of their weights is too small, as a factor."""
    shares = (each.share for each in slices if each.share and not each.share.is_exact)
    return max((share.upper / share.lower for share in shares), default=S.One)


def _extreme(groups: Sequence[GroupResult], *, largest: bool) -> Mapping[str, str] | None:
    """Name the compared group with the most extreme positive rate, if the bounds single one out."""
    ranked = [(rate, g.group) for g in groups if g.compared and (rate := g.rates["positive"])]
    best = certain_extreme([rate for rate, _ in ranked], largest=largest) if ranked[1:] else None
    return None if best is None else ranked[best][1]


_NOISE_CONFIDENCE = 0.95


def is_within_noise(violated: Sequence[PopulationResult], tally: Tally, policy: Policy) -> bool:
    """Whether each population's rates, had they been counted on these rows, would show nothing."""
    everyone = np.ones(tally.problem.size, np.bool_)
    sizes = [sample for (sample,) in Grouping(tally.problem).samples(everyone)]
    deciding = replace(policy, reported=policy.deciding)
    # The observed rates come last, and usually differ the most.
    for result in reversed(violated):
        groups = (result.sampled or result).groups
        reference = next((i for i, g in enumerate(groups) if policy.is_reference(g.group)), None)
        view = View([_sample(*each) for each in zip(groups, sizes, strict=True)], reference)
        if judge([view], deciding, _NOISE_CONFIDENCE).verdict == "violated":
            return False
    return True


def _sample(group: GroupResult, sizes: Sample) -> Sample:
    values = {
        name: bound.lower if bound.is_exact else (bound.lower + bound.upper) / 2
        for name, bound in {**group.rates, **group.derived}.items()
        if bound and name in sizes
    }
    # Precision is about only those who are selected.
    shares = {name: float(values["positive"]) if name == "precision" else 1 for name in values}
    return {
        name: Proportion(Bound.exactly(value), sizes[name].rows, sizes[name].size * shares[name], 0)
        for name, value in values.items()
        if shares[name]
    }
