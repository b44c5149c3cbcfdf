"""Judging one population's rates, and comparing each group with a reference group."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial

from sympy import Rational, S

from fairverify._binding.references import find_reference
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
from fairverify._ir.problem import RATES, Rate, Slice, by_group
from fairverify._metrics.definitions import METRICS, GroupRates, Policy
from fairverify._metrics.results import (
    GroupResult,
    Interval,
    MetricResult,
    PopulationResult,
    ReferenceResult,
    binomial_interval,
)
from fairverify._options import Options
from fairverify._verdict import Verdict, overall

# These depend only on the highest and the lowest of each rate.
_BY_EXTREMES = {
    "statistical_parity",
    "disparate_impact",
    "equal_opportunity",
    "average_odds",
    "equalized_odds",
    "true_negative_parity",
}


class Assessor:
    """Applies a policy to bounds given slice by slice. A group's slices follow each other."""

    def __init__(
        self, slices: Sequence[Slice], policy: Policy, reference: int | None = None
    ) -> None:
        self.slices, self.policy, self.reference = slices, policy, reference
        self._by_group = partial(by_group, rates=list(dict.fromkeys(each.rate for each in slices)))
        # For each group, the index of each rate's slice.
        self._places = self._by_group(range(len(slices)))
        self._slices = self._by_group(slices)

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
        metrics = {name: _joined(own, drawn.metrics[name]) for name, own in proved.metrics.items()}
        groups = map(self._with_sampled, proved.groups, self._by_group(rates.sampled))
        narrowed = {name: replace(own, value=own.sampled) for name, own in metrics.items()}
        return replace(
            proved,
            groups=tuple(groups),
            metrics=metrics,
            draws=rates.draws,
            draws_stop=rates.draws_stop,
            sampled=replace(drawn, metrics=narrowed, draws=rates.draws),
        )

    def _with_sampled(self, group: GroupResult, bounds: Mapping[str, Bound | None]) -> GroupResult:
        sampled = {rate: bound for rate, bound in bounds.items() if bound}
        confidence = 1 - self.policy.risk
        intervals = {rate: _in_floats(bound, confidence) for rate, bound in sampled.items()}
        return replace(group, sampled=sampled, statistical=intervals)

    def _result(self, rates: Rates) -> PopulationResult:
        group_rates = self._group_rates(rates.bounds)
        compared = self._compared(group_rates)
        statistical = self._by_group(self._statistical(rates))
        impossible = self._by_group(rates.impossible) if rates.impossible else None
        groups = tuple(
            GroupResult(
                slices["positive"].group.values,
                slices["positive"].rows or 0,
                {rate: getattr(own, rate) for rate in RATES},
                index in compared,
                {rate: each.rows or 0 for rate, each in slices.items()},
                {"accuracy": own.accuracy, "precision": own.precision},
                {rate: each for rate, each in statistical[index].items() if each},
                impossible[index] if impossible else None,
                compared[index].thin if index in compared else (),
                shares={rate: each.share for rate, each in slices.items() if each.share},
            )
            for index, (slices, own) in enumerate(zip(self._slices, group_rates, strict=True))
        )
        wholes = [slices["positive"] for slices in self._slices]
        return PopulationResult(
            groups,
            {name: self._metric(name, compared) for name in self.policy.reported},
            _extreme(groups, largest=True),
            _extreme(groups, largest=False),
            None if self.reference is None else against_reference(self.reference, groups, wholes),
            rates.stop,
        )

    def unsettled(self, bounds: Sequence[Bound | None]) -> list[int]:
        """The slices whose narrowing can still change this population's verdict."""
        compared = self._compared(self._group_rates(bounds))
        verdicts: dict[str, Verdict] = {
            name: self._metric(name, compared).verdict for name in self.policy.deciding
        }
        # No narrowing can decide without two groups to compare.
        if overall(verdicts.values()) != "undecided" or len(compared) < 2:
            return []
        wanted: set[int] = set()
        for name in (name for name, verdict in verdicts.items() if verdict == "undecided"):
            by_extremes = name in _BY_EXTREMES and not any(each.thin for each in compared.values())
            for rate in METRICS[name].rates:
                places = (self._places[group][rate] for group in compared)
                own = {index: bound for index in places if (bound := bounds[index])}
                among = _maybe_extreme(own) if by_extremes else own
                wanted.update(index for index in among if not own[index].is_exact)
        return sorted(wanted)

    def reversed(self, bounds: Sequence[Bound | None]) -> dict[str, MetricResult]:
        """The deciding metrics if the other class, and the other label, were the good ones."""
        compared = self._compared(self._group_rates(bounds))
        turned = {index: rates.reversed() for index, rates in compared.items()}
        return {name: self._metric(name, turned) for name in self.policy.deciding}

    def _metric(self, name: str, compared: Mapping[int, GroupRates]) -> MetricResult:
        metric, groups = METRICS[name], list(compared.values())
        value = metric.formula(groups)
        verdict = self.policy.judge(name, value)
        if not metric.weighs_slices and any(group.thin for group in groups):
            # A verdict must stand with the thin slices and without them.
            solid = metric.formula(
                [group.without_thin if group.thin else group for group in groups]
            )
            verdict = verdict if self.policy.judge(name, solid) == verdict else "undecided"
        return MetricResult(value, verdict, self.policy.limit(name), name in self.policy.deciding)

    def _group_rates(self, bounds: Sequence[Bound | None]) -> list[GroupRates]:
        return [
            GroupRates(
                own["positive"],
                own.get("true_positive"),
                own.get("false_positive"),
                base,
                is_reference=self.policy.is_reference(slices["positive"].group.values),
                slack=_slack(each for each in slices.values() if each.rate != "positive"),
            )
            for own, base, slices in zip(
                self._by_group(bounds), self._base_rates, self._slices, strict=True
            )
        ]

    def _compared(self, by_group: Sequence[GroupRates]) -> dict[int, GroupRates]:
        """The groups that the metrics see, with the rates that rest on too few rows marked."""
        compared = {}
        for index, (rates, too_small) in enumerate(zip(by_group, self._too_small, strict=True)):
            if rates.positive and "positive" not in too_small:
                thin = tuple(rate for rate in too_small if getattr(rates, rate))
                compared[index] = replace(rates, thin=thin) if thin else rates
        return compared

    @cached_property
    def _too_small(self) -> list[list[Rate]]:
        least = self.policy.min_group_size
        return [
            [each.rate for each in own.values() if each.rows is not None and each.rows < least]
            for own in self._slices
        ]

    @cached_property
    def _base_rates(self) -> list[Rational | None]:
        pairs = [
            (weights.get("true_positive", 0), weights.get("false_positive", 0))
            for weights in self._by_group([each.weight for each in self.slices])
        ]
        return [ratio(yes, yes + no) if yes + no else None for yes, no in pairs]

    def _statistical(self, rates: Rates) -> list[Interval | None]:
        likely = rates.likely or [None] * len(rates.bounds)
        found = [_in_floats(bound, LIKELY) if bound else None for bound in likely]
        if rates.are_counts:
            for index, (rate, each) in enumerate(zip(rates.bounds, self.slices, strict=True)):
                if rate and each.rows:
                    found[index] = binomial_interval(int(rate.lower * each.rows), each.rows)
        return found


def _in_floats(bound: Bound, confidence: Fraction) -> Interval:
    return Interval(float(bound.lower), float(bound.upper), float(confidence), "sampling")


def _maybe_extreme(bounds: Mapping[int, Bound]) -> list[int]:
    """Those that can be the highest or the lowest."""
    ends = {at: (as_mpq(bound.lower), as_mpq(bound.upper)) for at, bound in bounds.items()}
    top = max((lower for lower, _ in ends.values()), default=0)
    bottom = min((upper for _, upper in ends.values()), default=1)
    return [at for at, (lower, upper) in ends.items() if upper >= top or lower <= bottom]


def _joined(proved: MetricResult, drawn: MetricResult) -> MetricResult:
    if proved.verdict != "undecided" or (proved.value and proved.value.is_exact):
        return replace(proved, sampled=drawn.value)
    return replace(proved, verdict=drawn.verdict, sampled=drawn.value, basis="sampled")


def _slack(slices: Iterable[Slice]) -> Rational:
    """The most by which any of their weights is too small, as a factor."""
    shares = (each.share for each in slices if each.share and not each.share.is_exact)
    return max((share.upper / share.lower for share in shares), default=S.One)


def _extreme(groups: Sequence[GroupResult], *, largest: bool) -> Mapping[str, str] | None:
    """The compared group with the most extreme positive rate, if the bounds single one out."""
    ranked = [
        (rate, group.group)
        for group in groups
        if group.compared and (rate := group.rates["positive"])
    ]
    if len(ranked) < 2:
        return None
    best = certain_extreme([rate for rate, _ in ranked], largest=largest)
    return None if best is None else ranked[best][1]


def against_reference(
    reference: int, groups: Sequence[GroupResult], slices: Sequence[Slice]
) -> ReferenceResult:
    """The mean and the pool are over the other compared groups; the pool weighs them by size."""
    base = groups[reference].rates["positive"]
    others = [index for index in range(len(groups)) if index != reference]
    ratios = {index: quotient(groups[index].rates["positive"], base) for index in others}
    compared = [index for index in others if groups[index].compared]
    total = sum(slices[index].weight for index in compared)
    shares = [(ratio(slices[index].weight, total), ratios[index]) for index in compared if total]
    return ReferenceResult(
        groups[reference].group,
        tuple((groups[index].group, ratios[index]) for index in others),
        mean([ratios[index] for index in compared]),
        loosened(weighted_sum(shares), _slack(slices)) if total else None,
    )
