"""The fairness metrics, each as a formula over the compared groups' rates."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from heapq import nlargest
from typing import Any

from sympy import Rational, S

from fairverify._errors import Inapplicable, InputError
from fairverify._ir.bound import (
    Bound,
    complement,
    gap,
    larger,
    loosened,
    mean,
    quotient,
    share,
    smallest_over_largest,
    weighted_sum,
)
from fairverify._ir.problem import RATES, Rate
from fairverify._json import fields_of
from fairverify._options import Options
from fairverify._verdict import Verdict, against_limit


@dataclass(frozen=True)
class GroupRates:
    """One group's three rates, and those that follow from them."""

    positive: Bound | None
    true_positive: Bound | None = None
    false_positive: Bound | None = None
    # The share of the group's labelled weight that has the favourable label.
    base_rate: Rational | None = None
    # The rates that rest on too few rows to decide anything.
    thin: tuple[Rate, ...] = ()
    is_reference: bool = False
    # The most by which the weights behind the base rate are too small, as a factor.
    slack: Rational = S.One

    @cached_property
    def without_thin(self) -> "GroupRates":
        true = None if "true_positive" in self.thin else self.true_positive
        false = None if "false_positive" in self.thin else self.false_positive
        return replace(self, true_positive=true, false_positive=false)

    def reversed(self) -> "GroupRates":
        """The rates if the other class, and the other label, were the favourable ones."""
        rates = map(complement, (self.positive, self.false_positive, self.true_positive))
        positive, true, false = rates
        base = None if self.base_rate is None else 1 - self.base_rate
        thin = tuple(new for old, new in zip(_BOTH, _BOTH[::-1], strict=True) if old in self.thin)
        return GroupRates(positive, true, false, base, thin, self.is_reference, self.slack)

    @cached_property
    def true_negative(self) -> Bound | None:
        return complement(self.false_positive)

    @cached_property
    def balanced_accuracy(self) -> Bound | None:
        """(TPR + TNR) / 2."""
        return mean([self.true_positive, self.true_negative])

    @cached_property
    def accuracy(self) -> Bound | None:
        """b TPR + (1 - b) TNR, for base rate b."""
        if (base := self.base_rate) is None:
            return None
        value = weighted_sum([(base, self.true_positive), (1 - base, self.true_negative)])
        return loosened(value, self.slack, S.One)

    @cached_property
    def precision(self) -> Bound | None:
        """b TPR / (b TPR + (1 - b) FPR), for base rate b."""
        if (base := self.base_rate) is None:
            return None
        right = weighted_sum([(base, self.true_positive)])
        wrong = weighted_sum([(1 - base, self.false_positive)])
        return loosened(share(right, wrong), self.slack, S.One)


_BOTH: tuple[Rate, ...] = ("true_positive", "false_positive")
Values = Sequence[Bound | None]


@dataclass(frozen=True)
class Metric:
    meaning: str
    # The attributes of `GroupRates` that it compares, and how their gaps make one value.
    measures: tuple[str, ...]
    combine: Callable[[Values], Bound | None] = mean
    # A ratio must be at least `min_ratio`; a gap, at most `max_gap`.
    is_ratio: bool = False
    is_to_reference: bool = False

    @property
    def rates(self) -> tuple[Rate, ...]:
        """The rates that it depends on."""
        return tuple(rate for rate in RATES if rate in self.measures) or _BOTH

    @property
    def weighs_slices(self) -> bool:
        """Whether each slice counts by its size, so that a thin one can do little harm."""
        return self.measures in (("accuracy",), ("precision",))

    def limits_gap_in(self, rate: Rate) -> bool:
        """Whether the whole of `max_gap` applies to this one rate's gap."""
        is_whole = self.combine is _largest or self.measures == (rate,)
        return rate in self.measures and is_whole and not self.is_ratio

    def formula(self, groups: Sequence[GroupRates]) -> Bound | None:
        if self.is_to_reference:
            # The reference is not compared with itself, so this is above 1 if all others do better.
            base = next((group.positive for group in groups if group.is_reference), None)
            others = [g.positive for g in groups if g.positive and not g.is_reference]
            lows, highs = [rate.lower for rate in others], [rate.upper for rate in others]
            return quotient(Bound(min(lows), min(highs)), base) if others else None
        spread = smallest_over_largest if self.is_ratio else gap
        columns = ([getattr(group, measure) for group in groups] for measure in self.measures)
        return self.combine([spread([*filter(None, values)]) for values in columns])

    def standings(
        self, groups: Sequence[Mapping[str, Bound | None]], is_reference: Sequence[bool]
    ) -> Values:
        """Give each group's own part in the metric: its measures against the highest other's."""
        columns = []
        for measure in self.measures:
            values = [group[measure] for group in groups]
            chosen = zip(values, is_reference, strict=False)
            bases = [v if is_base or not self.is_to_reference else None for v, is_base in chosen]
            pairs = zip(values, _highest_other(bases), strict=True)
            columns.append([(quotient if self.is_ratio else _shortfall)(*pair) for pair in pairs])
        return [self.combine(parts) for parts in zip(*columns, strict=True)]


def _largest(gaps: Values) -> Bound | None:
    return larger(*gaps)


def _shortfall(value: Bound | None, highest: Bound | None) -> Bound | None:
    return value and highest and larger(highest - value, Bound.exactly(S.Zero))


def _highest_other(values: Values) -> Iterator[Bound | None]:
    """For each value, bound the highest of the others."""
    lows = nlargest(2, ((value.lower, index) for index, value in enumerate(values) if value))
    highs = nlargest(2, ((value.upper, index) for index, value in enumerate(values) if value))
    for index in range(len(values)):
        low, high = ([end for end, owner in ends if owner != index] for ends in (lows, highs))
        yield Bound(low[0], high[0]) if low else None


METRICS = {
    "statistical_parity": Metric("gap in positive rate", ("positive",)),
    "disparate_impact": Metric("smallest / largest positive rate", ("positive",), is_ratio=True),
    "equal_opportunity": Metric("gap in true positive rate", ("true_positive",)),
    "average_odds": Metric("mean of the true and false positive rate gaps", _BOTH),
    "equalized_odds": Metric("larger of the true and false positive rate gaps", _BOTH, _largest),
    "accuracy_parity": Metric("gap in accuracy", ("accuracy",)),
    "true_negative_parity": Metric("gap in true negative rate", ("false_positive",)),
    "balanced_accuracy_parity": Metric("gap in balanced accuracy", ("balanced_accuracy",)),
    # That sum is 2 - 2 x balanced accuracy.
    "mistreatment": Metric(
        "gap in false positive rate + false negative rate",
        ("balanced_accuracy",),
        lambda gaps: weighted_sum([(Rational(2), gaps[0])]),
    ),
    "predictive_parity": Metric("gap in precision", ("precision",)),
    "reference_ratio": Metric(
        "smallest positive rate of the other groups / that of the reference",
        ("positive",),
        is_ratio=True,
        is_to_reference=True,
    ),
}


@dataclass(frozen=True)
class Contrast:
    """What a sample's groups are compared on: a proportion, or one plus another's complement."""

    measures: tuple[str, ...]
    scale: Rational = S.One
    # Whether it is the share of the misses, in place of the hits.
    is_complement: bool = False


def _on(*measures: str) -> tuple[Contrast, ...]:
    return tuple(Contrast((measure,)) for measure in measures)


# Each is the smallest rate over the largest. They are judged only on a sample, by `audit`.
ERROR_RATIOS = {
    "true_positive_ratio": _on("true_positive"),
    "false_negative_ratio": (Contrast(("true_positive",), is_complement=True),),
    "false_positive_ratio": _on("false_positive"),
    "true_negative_ratio": (Contrast(("false_positive",), is_complement=True),),
}
CONTRASTS = {
    **{name: _on(*metric.measures) for name, metric in METRICS.items()},
    "balanced_accuracy_parity": (Contrast(_BOTH, S.Half),),
    "mistreatment": (Contrast(_BOTH),),
    **ERROR_RATIOS,
}
AMOUNT_GAP, ADJUSTED_GAP = "amount_gap", "adjusted_gap"
MEANINGS = {
    **{name: metric.meaning for name, metric in METRICS.items()},
    **{name: f"smallest / largest {name[:-5].replace('_', ' ')}rate" for name in ERROR_RATIOS},
    AMOUNT_GAP: "widest gap in the mean against a group",
    ADJUSTED_GAP: "widest adjusted gap in the mean against a group",
}
# The metrics that must be at least `min_ratio`. The others must be at most `max_gap`.
RATIOS = {*ERROR_RATIOS, *(name for name, metric in METRICS.items() if metric.is_ratio)}


def measures_of(metrics: Iterable[str]) -> list[str]:
    """List the proportions that the metrics compare. Those of amounts compare none."""
    contrasts = (contrast for name in metrics for contrast in CONTRASTS.get(name, ()))
    return list(dict.fromkeys(name for contrast in contrasts for name in contrast.measures))


def usable_metrics(labelled: bool) -> list[str]:
    return [name for name in METRICS if labelled or METRICS[name].measures == ("positive",)]


def chosen_metrics(options: Options, default: Sequence[str], *, labelled: bool) -> tuple[str, ...]:
    """List the metrics that decide. A limit that is given always does, by its usual metric."""
    chosen = {*(options.question.metric or default)}
    if "max_gap" in options.given and chosen <= RATIOS:
        chosen.add("statistical_parity")
    if "min_ratio" in options.given and chosen.isdisjoint(RATIOS):
        chosen |= RATIOS & {*default}
    if not labelled and (unusable := sorted(chosen - {*usable_metrics(labelled)})):
        raise InputError(f"The metric {unusable[0]!r} needs true outcomes. Add --label COLUMN.")
    return tuple(name for name in (*METRICS, *ERROR_RATIOS) if name in chosen)


@dataclass(frozen=True)
class Policy:
    # Every metric that the table allows, and those of them that decide.
    reported: tuple[str, ...]
    deciding: tuple[str, ...]
    max_gap: Rational
    min_ratio: Rational
    min_group_size: int
    # The reference group's value of each attribute, if `reference_ratio` decides.
    reference: Mapping[str, str] | None = None
    # The most chance that any sampled bound of the run is wrong.
    risk: Fraction = Fraction(0)

    @classmethod
    def of(
        cls, options: Options, *, labelled: bool, reference: Mapping[str, str] | None = None
    ) -> "Policy":
        usable = usable_metrics(labelled)
        chosen = chosen_metrics(options, usable[: 4 if labelled else 2], labelled=labelled)
        for name in (name for name in chosen if name in ERROR_RATIOS):
            raise Inapplicable(f"The metric {name!r} is only for `fairverify audit`.")
        if "reference_ratio" not in chosen:
            usable.remove("reference_ratio")
            reference = None
        elif reference is None:
            raise InputError("The metric 'reference_ratio' needs a group, as --reference sex=Male.")
        return cls(
            tuple(usable),
            chosen,
            Rational(options.question.max_gap),
            Rational(options.question.min_ratio),
            options.question.min_group_size or 0,
            reference,
            options.budget.risk,
        )

    def to_dict(self) -> dict[str, Any]:
        limits = fields_of(self, without="reported deciding reference risk")
        return {"metrics": self.deciding, **limits}

    def is_reference(self, group: Mapping[str, str]) -> bool:
        """Among groups of fewer attributes, the reference is the one that holds its members."""
        return self.reference is not None and group.items() <= self.reference.items()

    def limit(self, metric: str) -> Rational:
        return self.min_ratio if metric in RATIOS else self.max_gap

    def judge(self, metric: str, value: Bound | None) -> Verdict:
        if value is None:
            return "undecided"
        is_floor = METRICS[metric].is_ratio
        return against_limit(value.lower, value.upper, self.limit(metric), is_floor=is_floor)
