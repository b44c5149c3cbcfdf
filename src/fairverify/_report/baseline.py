"""Comparing a report with an earlier one, so that a gate fails only on what got worse."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rich.console import RenderableType

from fairverify._errors import InputError
from fairverify._files import StrPath, read_bytes
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._metrics.definitions import METRICS
from fairverify._metrics.results import MetricResult, PopulationResult, bound_dict
from fairverify._report.text import VERDICT_STYLES, decimal, grid, plain
from fairverify._verdict import Verdict, overall

Trend = Literal["better", "same", "worse", "new", "unclear"]
_READABLE_SCHEMAS = (1,)
_GATE_WORDS: dict[Verdict, str] = {"holds": "passes", "violated": "fails", "undecided": "undecided"}
# Results that differ in these answer different questions.
_SAME_QUESTION = ("sensitive", "positive", "pooled")


@dataclass(frozen=True)
class Change:
    population: str
    metric: str
    before: Bound | None
    now: MetricResult
    trend: Trend

    @property
    def gate(self) -> Verdict:
        if self.now.verdict == "holds" or self.trend in ("better", "same"):
            return "holds"
        if self.now.verdict == "violated" and self.trend in ("worse", "new"):
            return "violated"
        return "undecided"


@dataclass(frozen=True)
class Comparison:
    name: str
    changes: tuple[Change, ...]

    @property
    def verdict(self) -> Verdict:
        return overall(change.gate for change in self.changes)

    def to_dict(self) -> dict[str, Any]:
        changes = [
            {
                "population": change.population,
                "metric": change.metric,
                "before": bound_dict(change.before),
                "now": bound_dict(change.now.value),
                "trend": change.trend,
                "gate": _GATE_WORDS[change.gate],
            }
            for change in self.changes
        ]
        return {"name": self.name, "gate": _GATE_WORDS[self.verdict], "changes": changes}

    def render(self) -> list[RenderableType]:
        why = {
            "holds": "no metric is both over its limit and worse than",
            "violated": "a metric is over its limit and worse than",
            "undecided": "a metric is undefined, or its bounds overlap those",
        }[self.verdict]
        headline = f"GATE {_GATE_WORDS[self.verdict].upper()}: {why} in {self.name}."
        table = grid("Metric", "population", "before", "now", "change", "limit")
        for change in self.changes:
            table.add_row(
                change.metric,
                change.population,
                decimal(change.before, places=4),
                decimal(change.now.value, places=4, apart_from=change.now.limit),
                plain(change.trend, VERDICT_STYLES[change.gate]),
                change.now.verdict,
            )
        return [plain(headline, f"bold {VERDICT_STYLES[self.verdict]}"), table]


@dataclass(frozen=True)
class Baseline:
    name: str
    document: Mapping[str, Any]
    metrics: Mapping[tuple[str, str], Bound | None]

    @classmethod
    def read(cls, path: StrPath) -> "Baseline":
        content, name = read_bytes(path, "baseline"), Path(path).name
        try:
            document = json.loads(content)
            # A certificate holds its report.
            document = document.get("report", document)
            schema = document["schema"]
            metrics = {
                (population, metric): _bound(entry)
                for population, result in document["populations"].items()
                for metric, entry in result["metrics"].items()
            }
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(
                f"The baseline {name!r} is not a report. Make one with `fairverify exact --json`."
            ) from error
        if schema not in _READABLE_SCHEMAS:
            raise InputError(f"The baseline {name!r} has schema {schema!r}. Upgrade FairVerify.")
        return cls(name, document, metrics)

    def compare(
        self, populations: Mapping[str, PopulationResult], document: Mapping[str, Any]
    ) -> Comparison:
        """`document` is the new report's JSON form."""
        for key in _SAME_QUESTION:
            before, now = self.document.get(key), document[key]
            if _unordered(before) != _unordered(now):
                raise InputError(
                    f"The baseline {self.name!r} has {key} = {before!r}, but this run has {now!r}. "
                    "Make a new baseline with the same options."
                )
        unchanged = _same_inputs(self.document, document)
        changes = []
        for population, result in populations.items():
            for name, now in result.metrics.items():
                if now.decides:
                    before = self.metrics.get((population, name))
                    trend = _trend(name, before, now.value, unchanged=unchanged)
                    changes.append(Change(population, name, before, now, trend))
        return Comparison(self.name, tuple(changes))


def _unordered(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, list) else value


def _bound(entry: Mapping[str, Any]) -> Bound | None:
    if entry["lower"] is None:
        return None
    bound = Bound(parse_fraction(entry["lower"]), parse_fraction(entry["upper"]))
    if bound.lower > bound.upper:
        raise ValueError("the ends are the wrong way round")
    return bound


def _same_inputs(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether both reports bound the very same numbers, however far their searches got."""

    def slices(document: Mapping[str, Any]) -> list[Any]:
        groups: list[Any] = next(
            (each.get("groups", []) for each in document["populations"].values()), []
        )
        return [[g.get(key) for key in ("group", "slice_rows", "compared")] for g in groups]

    keys = ("model", "table", "one_hot", "notes", "warnings")
    hashed = now["model"]["sha256"] and now["table"]["sha256"]
    return (
        bool(hashed)
        and all(before.get(k) == now[k] for k in keys)
        and slices(before) == slices(now)
    )


def _trend(metric: str, before: Bound | None, now: Bound | None, *, unchanged: bool) -> Trend:
    if now is None:
        return "unclear"
    if before is None:
        return "new"
    if now.is_exact and now == before:
        return "same"
    # Turned so that larger is worse.
    if METRICS[metric].is_ratio:
        before, now = (Bound(-bound.upper, -bound.lower) for bound in (before, now))
    if now.lower > before.upper:
        return "worse"
    if now.upper <= before.lower:
        return "better"
    return "same" if unchanged else "unclear"
