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

_INPUTS = ("model", "table", "one_hot", "warnings")


@dataclass(frozen=True)
class BaselineKey:
    """What a report was asked, so that a baseline is only compared with its like."""

    # Reports that differ in one of these measure different things.
    settings: Mapping[str, object]
    # Adding or dropping the label or the reference only adds or drops metrics, so None matches
    # anything.
    labelling: Mapping[str, object]
    # By population, the names of the compared groups.
    compared: Mapping[str, Sequence[str]]
    # Equal where two reports bound the very same numbers. None if that cannot be known.
    inputs: object | None
    # By population, each group and its rates.
    rates: Mapping[str, object]

    @classmethod
    def of(cls, report: Mapping[str, Any]) -> "BaselineKey":
        """From a report's JSON form. A malformed one raises what the failing look-up raises."""
        by_population = {name: each["groups"] for name, each in report["populations"].items()}
        groups, *_ = by_population.values()
        attributes = sorted(report["sensitive"])
        settings = {
            "sensitive": attributes,
            **{f"bands of {name}": _bands(name, groups) for name in attributes},
            "positive": report["positive"],
            "pooled": report["pooled"],
            "given": sorted(text.strip() for text in report.get("given", ())),
            "weight": report["table"]["weight"],
            "min-group-size": report["policy"]["min_group_size"],
        }
        compared = {
            name: [group_name({n: g["group"][n] for n in attributes}) for g in own if g["compared"]]
            for name, own in by_population.items()
        }
        slices = [(group["group"], group["slice_rows"]) for group in groups]
        hashed = report["model"]["sha256"] and report["table"]["sha256"]
        notes = [note for note in report["notes"] if note != NOISE]
        inputs = [slices, notes, *(report[key] for key in _INPUTS)] if hashed else None
        table = report["table"]
        labelling = {"label": table["label"], "label-positive": table.get("label_positive")}
        labelling["reference"] = report["policy"].get("reference")
        rates = {
            name: [(g["group"], g["rates"]) for g in own] for name, own in by_population.items()
        }
        return cls(settings, labelling, compared, inputs, rates)

    def differences(self, other: "BaselineKey") -> list[tuple[str, object, object]]:
        """Each setting that differs, with this report's value and the other's."""
        pairs = [(key, value, other.settings.get(key)) for key, value in self.settings.items()]
        labels = [(key, value, other.labelling[key]) for key, value in self.labelling.items()]
        pairs += [pair for pair in labels if None not in pair]
        return [pair for pair in pairs if pair[1] != pair[2]]

    def groups_lost_in(self, other: "BaselineKey") -> tuple[str, ...]:
        kept = {name: set(groups) for name, groups in other.compared.items()}
        lost = (g for name in kept for g in self.compared.get(name, ()) if g not in kept[name])
        return tuple(dict.fromkeys(lost))


def _bands(attribute: str, groups: Sequence[Mapping[str, Any]]) -> list[str] | None:
    """Plain values may come and go with the table, but bands are the user's choice."""
    values = list(dict.fromkeys(group["group"][attribute] for group in groups))
    return values if values[0].startswith("<") and values[-1] == f">={_top(values)}" else None


def _top(values: Sequence[str]) -> str:
    """The upper edge of the last band but one."""
    return values[-2].rpartition("<")[2] if len(values) > 1 else ""


Trend = Literal["better", "same", "worse", "new", "unclear"]
_READABLE_SCHEMAS = (1,)
_MALFORMED = (ValueError, OverflowError, TypeError, LookupError, AttributeError, RecursionError)
_GATE_WORDS: dict[Verdict, str] = {"holds": "passes", "violated": "fails", "undecided": "undecided"}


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
        lost = (
            f"The baseline compared {listing(self.lost_groups)}, and this run does not. A metric "
            "may look better for that reason alone. Restore those rows, or make a new baseline.",
        )
        return (lost if self.lost_groups else ()) + (self.earned.doubts if self.earned else ())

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
                "gate": _GATE_WORDS[change.gate],
                "basis": change.basis,
            }
            for change in self.changes
        ]
        return {
            "name": self.name,
            "gate": _GATE_WORDS[self.verdict],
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
        reasons = self.doubts if self.verdict == "undecided" else ()
        why = (
            "something is in doubt, so the figures cannot be compared with those"
            if reasons
            else why
        )
        basis = basis_words(self.verdict, self.basis, self.risk)
        return Headline(_GATE_WORDS[self.verdict], basis, f"{why} in {self.name}.", reasons)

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
    name: str
    key: BaselineKey
    # By population and metric: the proved bound, and the sampled one.
    metrics: Mapping[tuple[str, str], tuple[Bound | None, Bound | None]]
    risk: float

    @classmethod
    def read(cls, path: StrPath) -> "Baseline":
        with refusing_malformed(path, "a report", "exact") as document:
            # A certificate holds its report.
            return cls.of(Path(path).name, document.get("report", document))

    @classmethod
    def of(cls, name: str, document: Mapping[str, Any]) -> "Baseline":
        require_schema(name, document, _READABLE_SCHEMAS)
        key = BaselineKey.of(document)
        metrics = {
            (population, metric): (_bound(entry), _bound(entry.get("sampled")))
            for population, result in document["populations"].items()
            for metric, entry in result["metrics"].items()
        }
        is_sampled = any(sampled for _, sampled in metrics.values())
        risk = float(document["risk"]) if is_sampled else 0.0
        if not 0 <= risk < 1:
            raise ValueError("the risk is no probability")
        return cls(name, key, metrics, risk)

    def compare(
        self, populations: Mapping[str, PopulationResult], document: Mapping[str, Any]
    ) -> BaselineComparison:
        """`document` is the new report's JSON form."""
        key = BaselineKey.of(document)
        if differences := self.key.differences(key):
            raise other_setting(self.name, *differences[0])
        unchanged = key.inputs is not None and key.inputs == self.key.inputs
        changes = self.changes(populations, document["risk"], unchanged=unchanged)
        is_same = unchanged or (
            key.rates == self.key.rates and all(c.trend == "same" for c in changes)
        )
        return BaselineComparison(self.name, changes, self.key.groups_lost_in(key), is_same)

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
def refusing_malformed(path: StrPath, what: str, command: str) -> Iterator[Any]:
    """A baseline's JSON. Whatever goes wrong in taking it apart shows that it is not `what`."""
    content = read_bytes(path, "baseline")
    try:
        yield parse_json(content)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"The baseline {Path(path).name!r} is not {what}. "
            f"Make one with `fairverify {command} --json`."
        ) from error


def require_schema(name: str, document: Mapping[str, Any], readable: Sequence[int]) -> None:
    if (schema := document["schema"]) not in readable:
        raise InputError(f"The baseline {name!r} has schema {schema!r}. Upgrade FairVerify.")


def other_setting(name: str, setting: str, was: object, has: object) -> InputError:
    return InputError(
        f"The baseline {name!r} has {setting} = {was!r}, but this run has {has!r}. "
        "Make a new baseline with the same options."
    )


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
