"""What one population gives: each group's rates, and the metrics over them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sympy import Rational

from fairverify._ir.bound import Bound, clopper_pearson, fraction_text
from fairverify._verdict import Basis, Verdict, overall, overall_basis

SMALL_GROUP = 30
_DECIMALS = 10**6


def bound_dict(bound: Bound | None) -> dict[str, str] | None:
    return None if bound is None else bound.to_dict()


@dataclass(frozen=True)
class Interval:
    """A statistical interval, in floats. It is not certified."""

    lower: float
    upper: float
    confidence: float
    # "binomial" for the table's own sampling error; "sampling" for a sampled bound.
    method: str


@dataclass(frozen=True)
class GroupResult:
    """`rates` holds `positive`, `true_positive` and `false_positive`, each None if undefined.

    Those are proved. `sampled` holds narrower bounds for the rates that were drawn for.
    """

    group: Mapping[str, str]
    rows: int
    rates: Mapping[str, Bound | None]
    # False for a group with no rate, or with fewer rows than `min_group_size`.
    compared: bool
    slice_rows: Mapping[str, int] = field(repr=False)
    derived: Mapping[str, Bound | None] = field(repr=False)
    statistical: Mapping[str, Interval] = field(repr=False)
    impossible: Mapping[str, Bound | None] | None = field(repr=False)
    # In a compared group, the rates that decide nothing since they rest on too few rows.
    thin_slices: tuple[str, ...] = field(default=(), repr=False)
    sampled: Mapping[str, Bound] = field(default_factory=dict)
    # In a declared population, which has no rows: the probability of each rate's slice.
    shares: Mapping[str, Bound] = field(default_factory=dict, repr=False)

    @property
    def small(self) -> bool:
        return not self.shares and self.rows < SMALL_GROUP

    def to_dict(self) -> dict[str, Any]:
        entry = {
            "group": dict(self.group),
            "rows": self.rows,
            "rates": {name: bound_dict(rate) for name, rate in self.rates.items()},
            "compared": self.compared,
            "small": self.small,
            "slice_rows": dict(self.slice_rows),
            "derived": {name: bound_dict(rate) for name, rate in self.derived.items()},
            "statistical": {name: dict(vars(each)) for name, each in self.statistical.items()},
        }
        if self.shares:
            entry["shares"] = {name: share.to_dict() for name, share in self.shares.items()}
        if self.sampled:
            entry["sampled"] = {name: rate.to_dict() for name, rate in self.sampled.items()}
        if self.thin_slices:
            entry["thin_slices"] = list(self.thin_slices)
        if self.impossible is not None:
            entry["impossible"] = {name: bound_dict(at) for name, at in self.impossible.items()}
        return entry


@dataclass(frozen=True)
class MetricResult:
    """`value` is None if undefined. Only metrics that `decide` count towards the verdict.

    `value` is proved. Where draws were made, `sampled` is narrower, and holds at the run's risk.
    """

    value: Bound | None
    verdict: Verdict
    limit: Rational
    decides: bool
    sampled: Bound | None = None
    basis: Basis = "proved"

    @property
    def judged(self) -> Bound | None:
        """The bound that the verdict rests on."""
        return self.sampled if self.basis == "sampled" else self.value

    def to_dict(self) -> dict[str, Any]:
        return {
            **(bound_dict(self.value) or {"lower": None, "upper": None}),
            **({"sampled": self.sampled.to_dict()} if self.sampled else {}),
            "verdict": self.verdict,
            "basis": self.basis,
            "limit": fraction_text(self.limit),
            "decides": self.decides,
        }


@dataclass(frozen=True)
class ReferenceResult:
    """Positive rates divided by the reference group's."""

    group: Mapping[str, str]
    ratios: tuple[tuple[Mapping[str, str], Bound | None], ...]
    mean: Bound | None
    others_pooled: Bound | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "group": dict(self.group),
            "ratios": [{"group": dict(g), "ratio": bound_dict(ratio)} for g, ratio in self.ratios],
            "mean": bound_dict(self.mean),
            "others_pooled": bound_dict(self.others_pooled),
        }


@dataclass(frozen=True)
class PopulationResult:
    """The most and least favoured are the first in order of those tied on the positive rate.

    Each is None with fewer than two groups to compare, or while open bounds leave it in doubt.
    """

    groups: tuple[GroupResult, ...]
    metrics: Mapping[str, MetricResult]
    most_favoured: Mapping[str, str] | None
    least_favoured: Mapping[str, str] | None
    reference: ReferenceResult | None = field(repr=False)
    # Why the ensemble search stopped, if there was one.
    search_stop: str | None = field(repr=False)
    draws: int = 0
    draws_stop: str | None = field(default=None, repr=False)
    # Where draws were made: the same, with sampled bounds in place of all proved ones.
    sampled: "PopulationResult | None" = field(default=None, repr=False)

    @property
    def verdict(self) -> Verdict:
        return overall(metric.verdict for metric in self.metrics.values() if metric.decides)

    @property
    def basis(self) -> Basis:
        return overall_basis((m.verdict, m.basis) for m in self.metrics.values() if m.decides)

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "verdict": self.verdict,
            "basis": self.basis,
            "draws": self.draws,
            "groups": [group.to_dict() for group in self.groups],
            "metrics": {name: metric.to_dict() for name, metric in self.metrics.items()},
            **self._comparisons(),
        }
        if self.sampled is not None:
            entry |= {"sampled": self.sampled._comparisons(), "draws_stop": self.draws_stop}
        if self.search_stop is not None:
            entry["search_stop"] = self.search_stop
        return entry

    def _comparisons(self) -> dict[str, Any]:
        return {
            "most_favoured": self.most_favoured and dict(self.most_favoured),
            "least_favoured": self.least_favoured and dict(self.least_favoured),
            **({"reference": self.reference.to_dict()} if self.reference else {}),
        }


def binomial_interval(hits: int, trials: int, confidence: float = 0.95) -> Interval:
    """Rounded outwards, which also keeps the last digits of a float out of reports."""
    lower, upper = clopper_pearson(hits, trials, confidence)
    return Interval(
        math.floor(lower * _DECIMALS) / _DECIMALS,
        math.ceil(upper * _DECIMALS) / _DECIMALS,
        confidence,
        "binomial",
    )
