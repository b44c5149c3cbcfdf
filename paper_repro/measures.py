"""The paper's four metrics as floats for tables and plots. NaN is undefined."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import pandas as pd

import fairverify
from paper_repro.datasets import LABEL

TITLES = {"sp": "SP", "di": "DI", "eopp": "E.Opp", "eodds": "E.Odds"}
METRICS = tuple(TITLES)
_NAMES = ("statistical_parity", "disparate_impact", "equal_opportunity", "average_odds")

Metrics = dict[str, float]


def measure(
    model: object,
    test: pd.DataFrame,
    sensitive: Sequence[str],
    population: str = "per-split",
) -> Metrics:
    report = fairverify.exact(model, test, sensitive=sensitive, label=LABEL, population=population)
    groups = report.populations[population].groups
    favoured = sum(each.rows * _number(each.rates["positive"]) for each in groups if each.rows)
    return metrics_of(report, population) | {"positive_rate": favoured / len(test)}


def pooled_parity(model: object, test: pd.DataFrame, sensitive: Sequence[str]) -> float:
    """SP when every group's coins are alike, so that only direct use of the attribute counts."""
    report = fairverify.exact(model, test, sensitive=sensitive, population="per-split", pooled=True)
    return _number(report.populations["per-split"].metrics["statistical_parity"].value)


def metrics_of(report: fairverify.Report, population: str) -> Metrics:
    found = report.populations[population].metrics
    values = {key: _number(found[name].value) for key, name in zip(METRICS, _NAMES, strict=True)}
    # The paper prints one minus the ratio, so that 0 is fair on every metric.
    return values | {"di": 1 - values["di"]}


def from_extremes(extremes: Sequence[tuple[float, float]]) -> Metrics:
    """From the lowest and highest positive, true positive and false positive rate."""
    (low, high), *_ = extremes
    parity, opportunity, false_gap = (top - bottom for bottom, top in extremes)
    impact = 1 - low / high if high else math.nan
    return {"sp": parity, "di": impact, "eopp": opportunity, "eodds": (opportunity + false_gap) / 2}


def fidelity(rules: object, forest: Any, test: pd.DataFrame, attribute: str) -> Metrics:
    """The share of rows on which the rules decide as the forest's own `predict` does.

    With those decisions as labels, it follows from the true and false positive rates.
    """
    decisions = forest.predict(test.drop(columns=LABEL))
    report = fairverify.exact(
        rules, test, sensitive=attribute, label=decisions, population="observed"
    )
    agreeing = Fraction(int((decisions == 0).sum()))
    for group in report.to_dict()["populations"]["observed"]["groups"]:
        for rate, sign in (("true_positive", 1), ("false_positive", -1)):
            if bound := group["rates"][rate]:
                agreeing += sign * Fraction(bound["lower"]) * group["slice_rows"][rate]
    share = float(decisions.mean())
    return {"fidelity": float(agreeing / len(test)), "majority_baseline": max(share, 1 - share)}


def prefixed(prefix: str, values: Mapping[str, float] | Sequence[float]) -> Metrics:
    """Named values, or the four metrics in order, as columns such as `paper_sp`."""
    named = values.items() if isinstance(values, Mapping) else zip(METRICS, values, strict=True)
    return {f"{prefix}_{key}": value for key, value in named}


def _number(bound: fairverify.Bound | None) -> float:
    return math.nan if bound is None else float(bound.lower)
