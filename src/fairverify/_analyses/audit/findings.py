"""What an audit found for each view and group. The fields are the keys of the JSON form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from sympy import Rational

from fairverify._analyses.audit.sweep import SweepStep
from fairverify._ir.bound import Bound, fraction_text
from fairverify._metrics.figures import CalibrationBand
from fairverify._verdict import Verdict

Name = Mapping[str, str]


@dataclass(frozen=True)
class Comparison:
    """A group's ratio to the reference or its difference from it, and where the true one lies."""

    value: Rational | float | None
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class Estimate:
    """A group's selection rate and ratio, reckoned in one way."""

    rates: Mapping[str, Bound | None]
    ratio: Comparison | None


@dataclass(frozen=True)
class GroupFindings:
    """A group that is not compared has no ratio, nor any other figure against the reference."""

    group: Name
    # For a group known only as probabilities, their sum.
    rows: int
    compared: bool
    rates: Mapping[str, Bound | None]
    derived: Mapping[str, Bound | None]
    slice_rows: Mapping[str, int]
    ratio: Comparison | None
    # Whether the ratio is under the limit, and significantly under 1.
    usual_rule: bool
    # The rate minus the reference's, and the people whom the reference's rate would add.
    difference: Rational | None
    shortfall: int | None
    p_value: float | None
    smd: float | None
    auc: float | None
    calibration: Sequence[CalibrationBand]
    # What a gate needs to know of each proportion.
    evidence: Mapping[str, Mapping[str, float]]
    # Under `--within`: the figures before standardising, and the strata without this group.
    raw: Estimate | None
    absent_from: Sequence[Name]
    # Under `--group-shares`: "weighted" and "regression".
    estimates: Mapping[str, Estimate]


@dataclass(frozen=True)
class Amount:
    mean: float
    # The mean minus the reference's: raw, and with controls.
    difference: Comparison | None
    adjusted: Comparison | None
    # Under `--group-shares`: the deciding difference by "weighted" and "regression".
    estimates: Mapping[str, Comparison | None]
    # For a gate: that difference with higher as better, and its standard error.
    evidence: Mapping[str, float] | None


@dataclass(frozen=True)
class AmountFindings:
    group: Name
    rows: int
    compared: bool
    # None for a few people who are not compared.
    amount: Amount | None


@dataclass(frozen=True)
class MetricFindings:
    # `value` is None where only `lower` and `upper` are known. `low` and `high` are statistical.
    value: Rational | None
    lower: Rational | None
    upper: Rational | None
    low: float
    high: float
    verdict: Verdict
    limit: Rational
    decides: bool


@dataclass(frozen=True)
class Category:
    """A line of the table that New York's Local Law 144 asks for."""

    group: Name
    applicants: int
    hits: int | None
    rate: Rational | None
    impact_ratio: Rational | None
    excluded: bool


@dataclass(frozen=True)
class ViewFindings:
    """The groups of one attribute, or of an intersection."""

    attributes: tuple[str, ...]
    verdict: Verdict
    # The people who are in none of the groups.
    unknown: int
    reference: Name | None
    reference_named: bool
    groups: Sequence[Any]
    metrics: Mapping[str, MetricFindings]
    # The tables of "selection" and "scoring" rates.
    local_law_144: Mapping[str, Sequence[Category]]
    # Under `--within`, another group may lead before standardising.
    raw_reference: Name | None = None
    sweep: Sequence[SweepStep] | None = None

    @property
    def title(self) -> str:
        return " and ".join(self.attributes)


@dataclass(frozen=True)
class Selection:
    """How the rows were decided."""

    # "model", "decisions", "amounts", or a cut of the scores: "threshold", "top" or "median".
    rule: str
    # The weighted share of all rows with the favourable outcome.
    selected: Rational | None
    lower_is_better: bool
    threshold: str | None
    top: Fraction | None
    # Under `top`, the rows at the threshold, if they take the selection past that share.
    tied_rows: int
    # Of the scores, if there are any: by weight, and by head count.
    median: str | None
    head_median: str | None


def as_json(value: Any) -> Any:
    """Write fractions as text, and the open end of an interval as null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    if hasattr(value, "denominator"):
        return fraction_text(value)
    items = value.items() if isinstance(value, dict) else vars(value).items()
    return {key: as_json(item) for key, item in items}
