"""Table 3: the traversal and fast algorithms, beside Justicia's numbers for the same trees."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import fairverify
from paper_repro import published
from paper_repro.datasets import LABEL, Dataset
from paper_repro.measures import Metrics, from_extremes, metrics_of, prefixed

_RECORDS = Path(__file__).parent / "justicia"
# Justicia's name for the rows behind each rate.
_SLICES = {"positive": "all", "true_positive": "y1", "false_positive": "y0"}


def table3(data: Dataset) -> pd.DataFrame:
    return pd.DataFrame(_rows(data))


def _rows(data: Dataset) -> Iterator[dict[str, Any]]:
    tree = _RECORDS / f"{data.name.lower()}_d8.json"
    for (name, attributes, algorithm), paper in published.TABLE3.items():
        if name == data.name:
            record = json.loads(tree.with_stem(f"{tree.stem}_{attributes}").read_bytes())
            run = _traversal if algorithm == "traversal" else _fast
            yield {
                "dataset": name,
                "sensitive": attributes,
                "algorithm": algorithm,
                **run(tree, data.test, attributes.split("+"), record["justicia"]),
                **prefixed("paper", paper[:4]),
                **prefixed("paper_justicia", paper[4:]),
            }


def _traversal(
    tree: Path, test: pd.DataFrame, sensitive: list[str], recorded: Mapping[str, Any]
) -> Metrics:
    """Algorithm 3, with each group's own frequencies."""
    report = fairverify.exact(tree, test, sensitive=sensitive, label=LABEL, population="per-split")
    theirs = {rate: recorded[rows]["Enum-correlation"]["groups"] for rate, rows in _SLICES.items()}
    differences, empty = [], 0
    for group in report.populations["per-split"].groups:
        key = "&".join(sorted(f"{name}_{value}" for name, value in group.group.items()))
        for rate, bound in group.rates.items():
            if bound is None:
                empty += 1
            else:
                differences.append(abs(float(bound.lower) - theirs[rate][key]))
    extremes = [(min(rates.values()), max(rates.values())) for rates in theirs.values()]
    return {
        **metrics_of(report, "per-split"),
        **prefixed("justicia", from_extremes(extremes)),
        "largest_rate_difference": max(differences),
        "empty_slices": empty,
    }


def _fast(
    tree: Path, test: pd.DataFrame, sensitive: list[str], recorded: Mapping[str, Any]
) -> Metrics:
    """Algorithm 4's outer bounds, and the extremes that groups attain, which Justicia finds."""
    rates = fairverify.envelope(tree, test, sensitive=sensitive, label=LABEL).rates
    spans = [span for rate in _SLICES if (span := rates[rate])]
    outer = [(float(span.outer.lower), float(span.outer.upper)) for span in spans]
    attained = [(float(span.min.rate), float(span.max.rate)) for span in spans]
    learnt = (recorded[rows]["Learn"] for rows in _SLICES.values())
    theirs = [(found["min"], found["max"]) for found in learnt]
    return {
        **from_extremes(outer),
        **prefixed("justicia", from_extremes(theirs)),
        **prefixed("attained", from_extremes(attained)),
        "largest_rate_difference": max(
            abs(ours - other)
            for ends in zip(attained, theirs, strict=True)
            for ours, other in zip(*ends, strict=True)
        ),
    }
