"""What one population gives: each group's rates, and the metrics over them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sympy import Rational

from fairverify._ir.bound import Bound, clopper_pearson
from fairverify._json import fields_of, present
from fairverify._verdict import Basis, Verdict, overall, overall_basis

SMALL_GROUP = 30
_DECIMALS = 10**6


@dataclass(frozen=True)
class Interval:
    """A statistical interval, in floats. It is not certified."""

    lower: float
    upper: float
    confidence: float
    # "binomial" for the table's own sampling error; "sampling" for a sampled bound.
    method: str

    def __str__(self) -> str:
        places = 3 if self.upper - self.lower > 0.003 else 5
        return f"{self.lower:.{places}f} to {self.upper:.{places}f}"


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
    slice_rows: Mapping[str, int | None] = field(repr=False)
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

    def hidden(self) -> "GroupResult":
        """Keep only its name and size. Even the sizes of its slices would tell a label."""
        rates, derived = dict.fromkeys(self.rates), dict.fromkeys(self.derived)
        sizes = dict.fromkeys(self.slice_rows)
        return GroupResult(self.group, self.rows, rates, self.compared, sizes, derived, {}, None)

    def __json__(self) -> dict[str, Any]:
        optional = "shares sampled thin_slices impossible"
        entries = {name: getattr(self, name) for name in optional.split()}
        return fields_of(self, "small", without=optional) | present(**entries)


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

    def __json__(self) -> dict[str, Any]:
        ends = fields_of(self.value) if self.value else {"lower": None, "upper": None}
        return ends | present(sampled=self.sampled) | fields_of(self, without="value sampled")


@dataclass(frozen=True)
class GroupRatio:
    group: Mapping[str, str]
    ratio: Bound | None


@dataclass(frozen=True)
class ReferenceResult:
    """Positive rates divided by the reference group's."""

    group: Mapping[str, str]
    ratios: tuple[GroupRatio, ...]
    mean: Bound | None
    others_pooled: Bound | None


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

    def shareable(self) -> "PopulationResult":
        """Hide the figures of a group of one person, which are that person's outcome and label."""
        largest = max((group.rows for group in self.groups), default=0)
        lone = {tuple(g.group.values()) for g in self.groups if is_one_person(g.rows, largest)}
        if not lone:
            return self

        def is_lone(group: Mapping[str, str] | None) -> bool:
            return group is not None and tuple(group.values()) in lone

        if reference := self.reference:
            ratios = tuple(one for one in reference.ratios if not is_lone(one.group))
            reference = None if is_lone(reference.group) else replace(reference, ratios=ratios)
        return replace(
            self,
            groups=tuple(g.hidden() if is_lone(g.group) else g for g in self.groups),
            most_favoured=None if is_lone(self.most_favoured) else self.most_favoured,
            least_favoured=None if is_lone(self.least_favoured) else self.least_favoured,
            reference=reference,
            sampled=self.sampled and self.sampled.shareable(),
        )

    def __json__(self) -> dict[str, Any]:
        always: dict[str, Any] = {"verdict": self.verdict, "basis": self.basis, "draws": self.draws}
        always |= {"groups": self.groups, "metrics": self.metrics, **self._comparisons()}
        stops = present(draws_stop=self.draws_stop, search_stop=self.search_stop)
        return always | present(sampled=self.sampled and self.sampled._comparisons()) | stops

    def _comparisons(self) -> dict[str, Any]:
        extremes = {"most_favoured": self.most_favoured, "least_favoured": self.least_favoured}
        return extremes | present(reference=self.reference)


def is_one_person(rows: int, largest: int) -> bool:
    """Whether to hide a group's figures. Where every group is small, a few are the question."""
    return rows == 1 and largest >= SMALL_GROUP


def binomial_interval(hits: int, trials: int, confidence: float = 0.95) -> Interval:
    """Rounded outwards, which also keeps the last digits of a float out of reports."""
    lower, upper = clopper_pearson(hits, trials, confidence)
    return Interval(
        math.floor(lower * _DECIMALS) / _DECIMALS,
        math.ceil(upper * _DECIMALS) / _DECIMALS,
        confidence,
        "binomial",
    )
