"""Comparing a report with an earlier one, so that a gate fails only on what got worse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from fairverify._assumptions import Earned
from fairverify._errors import InputError, listing
from fairverify._files import StrPath, parse_json, read_bytes
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.describe import group_name
from fairverify._metrics.definitions import METRICS
from fairverify._metrics.results import MetricResult, PopulationResult, bound_dict
from fairverify._report.cells import Cell, exact_cell
from fairverify._report.document import Headline, Row, Table
from fairverify._report.summary import NOISE
from fairverify._report.text import basis_words
from fairverify._verdict import Basis, Verdict, overall, overall_basis

Trend = Literal["better", "same", "worse", "new", "unclear"]
_READABLE_SCHEMAS = (1,)
_MALFORMED = (ValueError, OverflowError, TypeError, LookupError, AttributeError, RecursionError)
GATE_WORDS: dict[Verdict, str] = {"holds": "passes", "violated": "fails", "undecided": "undecided"}
# With or without one of these, the metrics that two runs share mean the same.
_MAY_BE_ABSENT = ("label", "label-positive", "reference")


@dataclass(frozen=True)
class MetricChange:
    population: str
    metric: str
    before: Bound | None
    before_sampled: Bound | None
    now: MetricResult
    trend: Trend
    # Whether it took sampled bounds to find the trend.
    trend_basis: Basis
    # That of this run, and of the baseline's if its sampled bound was needed.
    risk: float

    @property
    def label(self) -> str:
        return f"{self.population} (sampled)" if self.basis == "sampled" else self.population

    @property
    def earlier(self) -> Bound | None:
        return (self.basis == "sampled" and self.before_sampled) or self.before

    @property
    def after(self) -> Bound | None:
        return (self.basis == "sampled" and self.now.sampled) or self.now.value

    @property
    def basis(self) -> Basis:
        reasons = [self.now.basis, self.trend_basis]
        if self.gate != "holds":
            return "sampled" if "sampled" in reasons else "proved"
        # Either reason is enough to pass.
        apply = self.now.verdict == "holds", self.trend in ("better", "same")
        return "proved" if "proved" in compress(reasons, apply) else "sampled"

    @property
    def gate(self) -> Verdict:
        if self.now.verdict == "holds" or self.trend in ("better", "same"):
            return "holds"
        if self.now.verdict == "violated" and self.trend in ("worse", "new"):
            return "violated"
        return "undecided"

    def bounds(self) -> dict[str, Any]:
        proved = {"before": bound_dict(self.before), "now": bound_dict(self.now.value)}
        sampled = {"before": bound_dict(self.before_sampled), "now": bound_dict(self.now.sampled)}
        return {**proved, "sampled": sampled} if any(sampled.values()) else proved


@dataclass(frozen=True)
class BaselineComparison:
    name: str
    changes: tuple[MetricChange, ...]
    # Groups that the baseline compared and this run does not. Losing one can narrow a gap.
    lost_groups: tuple[str, ...] = ()
    # Whether each group's rates are the baseline's, so that nothing got worse on any reading.
    is_unchanged: bool = False
    # What the other readings left of the gate's verdict.
    earned: Earned | None = None

    @property
    def doubts(self) -> tuple[str, ...]:
        lost = (lost_text(self.lost_groups),) if self.lost_groups else ()
        return lost + (self.earned.doubts if self.earned else ())

    @property
    def verdict(self) -> Verdict:
        gate = self.earned.verdict if self.earned else overall(c.gate for c in self.changes)
        return "undecided" if gate == "holds" and self.lost_groups else gate

    @property
    def basis(self) -> Basis:
        return overall_basis((change.gate, change.basis) for change in self.changes)

    @property
    def risk(self) -> float:
        return max((change.risk for change in self.changes), default=0.0)

    def to_dict(self) -> dict[str, Any]:
        changes = [
            {
                "population": change.population,
                "metric": change.metric,
                **change.bounds(),
                "trend": change.trend,
                "gate": GATE_WORDS[change.gate],
                "basis": change.basis,
            }
            for change in self.changes
        ]
        return {
            "name": self.name,
            "gate": GATE_WORDS[self.verdict],
            "basis": self.basis,
            "risk": self.risk,
            "changes": changes,
            "lost_groups": list(self.lost_groups),
            "doubts": list(self.doubts),
        }

    def headline(self) -> Headline:
        why = {
            "holds": "no metric is both over its limit and worse than",
            "violated": "a metric is over its limit and worse than",
            "undecided": "a metric is undefined, or its bounds overlap those",
        }[self.verdict]
        if reasons := self.doubts if self.verdict == "undecided" else ():
            why = "something is in doubt, so the figures cannot be compared with those"
        basis = basis_words(self.verdict, self.basis, self.risk)
        return Headline(GATE_WORDS[self.verdict], basis, f"{why} in {self.name}.", reasons)

    def table(self) -> Table:
        rows = []
        for change in self.changes:
            values = (exact_cell(v, change.now.limit, 4) for v in (change.earlier, change.after))
            trend = Cell(change.trend, verdict=change.gate)
            rows.append(Row([change.metric, change.label, *values, trend, change.now.verdict]))
        headers = ["Metric", "Population", "Before", "Now", "Change", "Limit"]
        return Table(headers, rows, title="Since the baseline")


@dataclass(frozen=True)
class Baseline:
    """What a gate needs of a report: what it was asked, and what it found."""

    name: str
    # Reports that differ in one of these measure different things.
    settings: Mapping[str, object]
    # Equal where two reports bound the very same numbers. None if that cannot be known.
    inputs: object | None
    # By population: the names of the compared groups, and every group's rates.
    compared: Mapping[str, Sequence[str]]
    rates: Mapping[str, object]
    # By population and metric: the proved bound, and the sampled one.
    metrics: Mapping[tuple[str, str], tuple[Bound | None, Bound | None]]
    risk: float

    @classmethod
    def read(cls, path: StrPath) -> "Baseline":
        with stored_report(path, "a report", "exact") as document:
            return cls.of(Path(path).name, document)

    @classmethod
    def of(cls, name: str, report: Mapping[str, Any]) -> "Baseline":
        """Read a report's JSON form. A malformed one raises what the failing look-up raises."""
        attributes, table = sorted(report["sensitive"]), report["table"]
        compared, rates, metrics = {}, {}, {}
        for population, result in report["populations"].items():
            groups = result["groups"]
            names = ({n: g["group"][n] for n in attributes} for g in groups if g["compared"])
            compared[population] = [*map(group_name, names)]
            rates[population] = [(group["group"], group["rates"]) for group in groups]
            for metric, entry in result["metrics"].items():
                metrics[population, metric] = _bound(entry), _bound(entry.get("sampled"))
        groups, *_ = (result["groups"] for result in report["populations"].values())
        settings = {
            "sensitive": attributes,
            **{f"bands of {attribute}": _bands(attribute, groups) for attribute in attributes},
            "positive": report["positive"],
            "pooled": report["pooled"],
            "given": sorted(text.strip() for text in report.get("given", ())),
            "weight": table["weight"],
            "min-group-size": report["policy"]["min_group_size"],
            "label": table["label"],
            "label-positive": table.get("label_positive"),
            "reference": report["policy"].get("reference"),
        }
        inputs = [report[key] for key in ("model", "table", "one_hot", "warnings")]
        inputs += [(group["group"], group["slice_rows"]) for group in groups]
        inputs += [note for note in report["notes"] if note != NOISE]
        is_hashed = report["model"]["sha256"] and table["sha256"]
        risk = float(report["risk"]) if any(sampled for _, sampled in metrics.values()) else 0.0
        if not 0 <= risk < 1:
            raise ValueError("the risk is no probability")
        return cls(name, settings, inputs if is_hashed else None, compared, rates, metrics, risk)

    def compare(
        self, populations: Mapping[str, PopulationResult], document: Mapping[str, Any]
    ) -> BaselineComparison:
        """`document` is the new report's JSON form."""
        now = Baseline.of("", document)
        require_alike(self.name, self.settings, now.settings, _MAY_BE_ABSENT)
        unchanged = now.inputs is not None and now.inputs == self.inputs
        changes = self.changes(populations, document["risk"], unchanged=unchanged)
        is_same = unchanged or (now.rates == self.rates and all(c.trend == "same" for c in changes))
        kept = {name: set(groups) for name, groups in now.compared.items()}
        lost = (g for name in kept for g in self.compared.get(name, ()) if g not in kept[name])
        return BaselineComparison(self.name, changes, tuple(dict.fromkeys(lost)), is_same)

    def changes(
        self, populations: Mapping[str, PopulationResult], risk: float, *, unchanged: bool = False
    ) -> tuple[MetricChange, ...]:
        return tuple(
            self._change(population, name, now, risk, unchanged=unchanged)
            for population, result in populations.items()
            for name, now in result.metrics.items()
            if now.decides
        )

    def _change(
        self, population: str, name: str, now: MetricResult, risk: float, *, unchanged: bool
    ) -> MetricChange:
        before, sampled = self.metrics.get((population, name), (None, None))
        trend = _trend(name, before, now.value, unchanged=unchanged)
        is_open = trend == "unclear" or (trend == "new" and sampled)
        if not is_open or not (sampled or now.sampled):
            return MetricChange(population, name, before, sampled, now, trend, "proved", risk)
        trend = _trend(name, sampled or before, now.sampled or now.value, unchanged=unchanged)
        risk += self.risk if sampled else 0
        return MetricChange(population, name, before, sampled, now, trend, "sampled", risk)


@contextmanager
def stored_report(path: StrPath, what: str, command: str) -> Iterator[Any]:
    """Open a baseline's JSON. Any failure in taking it apart shows that it is not `what`."""
    content, name = read_bytes(path, "baseline"), Path(path).name
    try:
        document: Any = parse_json(content)
        # A certificate holds its report.
        document = document.get("report", document)
        if (schema := document["schema"]) not in _READABLE_SCHEMAS:
            raise InputError(f"The baseline {name!r} has schema {schema!r}. Upgrade FairVerify.")
        yield document
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"The baseline {name!r} is not {what}. Make one with `fairverify {command} --json`."
        ) from error


def require_alike(
    name: str, before: Mapping[str, object], now: Mapping[str, object], optional: Sequence[str]
) -> None:
    """Refuse a baseline of another question. Either run may lack an `optional` setting."""
    for setting, was in before.items():
        if was != (has := now.get(setting)) and not (setting in optional and None in (was, has)):
            raise InputError(
                f"The baseline {name!r} has {setting} = {was!r}, but this run has {has!r}. "
                "Make a new baseline with the same options."
            )


def gate_headline(name: str, verdict: Verdict, basis: str, reasons: Sequence[str]) -> Headline:
    """Say how a result stands against the baseline of this name."""
    found = {
        "holds": f"Nothing is both over its limit and clearly worse than in {name}.",
        "violated": f"The result is clearly worse than in {name}.",
        "undecided": f"The result cannot be held against {name}.",
    }
    return Headline(GATE_WORDS[verdict], basis, reasons=[found[verdict], *reasons])


def lost_text(groups: Sequence[str]) -> str:
    return (
        f"The baseline compared {listing(groups)}, and this run does not. A metric may look better "
        "for that reason alone. Restore those rows, or make a new baseline."
    )


def _bands(attribute: str, groups: Sequence[Mapping[str, Any]]) -> list[str] | None:
    """Plain values may come and go with the table, but bands are the user's choice."""
    values = list(dict.fromkeys(group["group"][attribute] for group in groups))
    first, *others = values
    is_banded = first.startswith("<") and others
    return values if is_banded and values[-1] == f">={values[-2].rpartition('<')[2]}" else None


def _bound(entry: Mapping[str, Any] | None) -> Bound | None:
    if entry is None or entry["lower"] is None:
        return None
    bound = Bound(parse_fraction(entry["lower"]), parse_fraction(entry["upper"]))
    if bound.lower > bound.upper:
        raise ValueError("the ends are the wrong way round")
    return bound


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
