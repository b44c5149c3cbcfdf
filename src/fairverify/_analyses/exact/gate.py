"""`--baseline`: a gate that fails only on what is both over its limit and worse than before."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fairverify._analyses.exact.findings import NOISE, Findings, Populations
from fairverify._assumptions import Earned
from fairverify._files import StrPath
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.variables import group_name
from fairverify._json import as_json, present
from fairverify._metrics.definitions import METRICS, RATIOS, GroupRates, Policy
from fairverify._metrics.results import is_one_person
from fairverify._report import baseline
from fairverify._report.cells import Cell, exact_cell
from fairverify._report.document import Case, Headline, Table
from fairverify._report.panels import limit_phrase
from fairverify._report.text import basis_words, decimal
from fairverify._verdict import Basis, Verdict, overall, overall_basis

Json = Mapping[str, Any]
Trend = Literal["better", "same", "worse", "new", "unclear"]
# A value's proved bound, and the sampled one.
Figure = tuple[Bound | None, Bound | None]
_ABSENT: Figure = None, None
# With or without one of these, the metrics that two runs share mean the same.
_MAY_BE_ABSENT = ("label", "label-positive", "reference")


@dataclass(frozen=True)
class Change:
    """A deciding metric of a population or, with a `group`, that group's part in it."""

    population: str
    metric: str
    group: str | None
    before: Figure
    now: Figure
    trend: Trend
    # Against the limit, which is what decides without a baseline.
    verdict: Verdict
    basis: Basis

    @property
    def gate(self) -> Verdict:
        if self.verdict == "holds" or self.trend in ("better", "same"):
            return "holds"
        return self.verdict if self.trend in ("worse", "new") else "undecided"

    @property
    def name(self) -> str:
        return f"{self.metric} of {self.group}" if self.group else self.metric

    @property
    def values(self) -> list[Bound | None]:
        """Before and now, as the gate took them."""
        return [_taken(figure, self.basis) for figure in (self.before, self.now)]

    def __json__(self) -> dict[str, Any]:
        proved, drawn = ({"before": self.before[side], "now": self.now[side]} for side in (0, 1))
        place = present(population=self.population, metric=self.metric, group=self.group)
        outcome = {"trend": self.trend, "gate": baseline.GATE_WORDS[self.gate], "basis": self.basis}
        return place | proved | ({"sampled": drawn} if any(drawn.values()) else {}) | outcome


@dataclass(frozen=True)
class Gate:
    name: str
    changes: Sequence[Change]
    policy: Policy
    # That of this run, and of the baseline's if its draws were needed.
    risk: float
    # Groups that the baseline compared and this run does not. Losing one can narrow a gap.
    lost_groups: Sequence[str]
    # Whether each group's rates are the baseline's, so that nothing got worse on any reading.
    is_unchanged: bool
    # Whether the files are the baseline's too, so that those who are left out fare as they did.
    has_same_inputs: bool
    # What the other readings left of the gate's verdict.
    earned: Earned | None = None

    @property
    def doubts(self) -> tuple[str, ...]:
        lost = (baseline.lost_text(self.lost_groups),) if self.lost_groups else ()
        return lost + (self.earned.doubts if self.earned else ())

    @property
    def verdict(self) -> Verdict:
        gate = self.earned.verdict if self.earned else overall(c.gate for c in self.changes)
        return "undecided" if gate == "holds" and self.lost_groups else gate

    @property
    def basis(self) -> Basis:
        return overall_basis((change.gate, change.basis) for change in self.changes)

    def __json__(self) -> dict[str, Any]:
        keys = ("name", "basis", "risk", "changes", "lost_groups", "doubts")
        return {"gate": baseline.GATE_WORDS[self.verdict], **{k: getattr(self, k) for k in keys}}

    def headline(self) -> Headline:
        failing = [self._sentence(change) for change in self.changes if change.gate != "holds"]
        reasons = [*self.doubts] if self.verdict == "undecided" else []
        basis = basis_words(self.verdict, self.basis, self.risk)
        return baseline.gate_headline(self.name, self.verdict, basis, reasons + failing[:3])

    def cases(self) -> Iterator[Case]:
        for change in self.changes:
            message = self._sentence(change)
            yield Case(change.population, change.name, message, change.gate, change.basis)

    def _sentence(self, change: Change) -> str:
        limit = self.policy.limit(change.metric)
        before, now = (decimal(value, apart_from=limit) for value in change.values)
        drawn = f" ({basis_words(change.gate, change.basis, self.risk)})"
        return (
            f"{change.name} is {now} under {change.population}, and must be "
            f"{limit_phrase(change.metric, limit)}; the baseline has {before} ({change.trend})"
            f"{drawn if change.basis == 'sampled' else ''}."
        )

    def table(self) -> Table:
        rows = []
        for change in self.changes:
            place = change.population + (" (sampled)" if change.basis == "sampled" else "")
            values = (exact_cell(v, self.policy.limit(change.metric), 4) for v in change.values)
            trend = Cell(change.trend, verdict=change.gate)
            rows.append([change.name, place, *values, trend, change.verdict])
        headers = ["Metric", "Population", "Before", "Now", "Change", "Limit"]
        return Table(headers, rows, title="Since the baseline")


class _Stored:
    """What a gate needs of one population's JSON."""

    def __init__(self, result: Json) -> None:
        entries = result["metrics"].items()
        self.metrics = {name: (_bound(m), _bound(m.get("sampled"))) for name, m in entries}
        compared = [group for group in result["groups"] if group["compared"]]
        self.groups = {group_name(dict(sorted(g["group"].items()))): g for g in compared}
        self._proved = [_measures(group, {}) for group in compared]
        is_drawn = any(sampled for _, sampled in self.metrics.values())
        self._drawn = [_measures(group, group.get("sampled", {})) for group in compared if is_drawn]

    def standings(self, metric: str, policy: Policy) -> dict[str, Figure]:
        """Give each group's own part in a metric."""
        is_reference = [policy.is_reference(group["group"]) for group in self.groups.values()]
        proved = METRICS[metric].standings(self._proved, is_reference)
        drawn = METRICS[metric].standings(self._drawn, is_reference) or [None] * len(proved)
        return dict(zip(self.groups, zip(proved, drawn, strict=True), strict=True))


class Baseline:
    """A report's JSON, taken apart. A malformed one raises what the failing look-up raises."""

    def __init__(self, name: str, report: Json) -> None:
        attributes, table = sorted(report["sensitive"]), report["table"]
        groups, *_ = (result["groups"] for result in report["populations"].values())
        self.name = name
        self.populations = {key: _Stored(result) for key, result in report["populations"].items()}
        self.rates = [_shown(p["groups"], "rates") for p in report["populations"].values()]
        # Reports that differ in one of these measure different things.
        self.settings = {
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
        inputs += _shown(groups, "slice_rows")
        inputs += [note for note in report["notes"] if note != NOISE]
        # Equal where two reports bound the very same numbers. None if that cannot be known.
        self.inputs = inputs if report["model"]["sha256"] and table["sha256"] else None
        figures = (figure for p in self.populations.values() for figure in p.metrics.values())
        self.risk = float(report["risk"]) if any(sampled for _, sampled in figures) else 0.0
        if not 0 <= self.risk < 1:
            raise ValueError("the risk is no probability")

    @classmethod
    def read(cls, path: StrPath) -> "Baseline":
        with baseline.stored_report(path, "a report", "exact") as document:
            return cls(Path(path).name, document)

    def gate(self, found: Findings) -> Gate:
        now = Baseline("", as_json(found.shareable))
        baseline.require_alike(self.name, self.settings, now.settings, _MAY_BE_ABSENT)
        is_same = now.inputs is not None and now.inputs == self.inputs
        changes = [*self.changes(found.populations, found.policy, is_same=is_same)]
        is_level = now.rates == self.rates and all(change.trend == "same" for change in changes)
        lost = dict.fromkeys(
            group
            for name, kept in now.populations.items()
            for group in (self.populations[name].groups if name in self.populations else ())
            if group not in kept.groups
        )
        drawn = (c.before[1] for c in changes if c.basis == "sampled" and c.verdict != "holds")
        risk = found.risk + (self.risk if any(drawn) else 0)
        return Gate(self.name, changes, found.policy, risk, [*lost], is_level, is_same)

    def changes(
        self, populations: Populations, policy: Policy, *, is_same: bool = False
    ) -> Iterator[Change]:
        """Compare each deciding metric, and list the groups that it would let through unseen.

        A metric follows only the worst group, behind which another can fall past the limit.
        """
        for population, result in populations.items():
            old, behind = self.populations.get(population), []
            for name in policy.deciding:
                metric, before = result.metrics[name], old.metrics.get(name) if old else None
                proved = metric.verdict if metric.basis == "proved" else "undecided"
                figures = before or _ABSENT, (metric.value, metric.sampled)
                change = _change(population, name, None, figures, (proved, metric.verdict), is_same)
                yield change
                if change.gate == "holds" and change.verdict != "holds" and not is_same:
                    behind.append(name)
            if old and behind:
                new = _Stored(as_json(result.shareable()))
                for name in behind:
                    yield from _fallen(population, name, old, new, policy)


def _fallen(
    population: str, metric: str, old: _Stored, new: _Stored, policy: Policy
) -> Iterator[Change]:
    before = old.standings(metric, policy)
    for group, now in new.standings(metric, policy).items():
        # A report does not tell how a group of one person fared.
        is_hidden = group in old.groups and old.groups[group]["rates"]["positive"] is None
        if any(now) and not is_hidden:
            verdicts = policy.judge(metric, now[0]), policy.judge(metric, _taken(now, "sampled"))
            change = _change(population, metric, group, (before.get(group, _ABSENT), now), verdicts)
            if change.gate != "holds" or change.basis == "sampled":
                yield change


def _change(
    population: str,
    metric: str,
    group: str | None,
    figures: tuple[Figure, Figure],
    verdicts: tuple[Verdict, Verdict],
    is_same: bool = False,
) -> Change:
    """Judge by the proved bounds and verdict, and by the sampled ones if that settles nothing."""

    def by(basis: Basis, verdict: Verdict) -> Change:
        before, now = (_taken(figure, basis) for figure in figures)
        is_new = now is not None and figures[0] == _ABSENT
        trend = "new" if is_new else _trend(metric, before, now, is_same)
        return Change(population, metric, group, *figures, trend, verdict, basis)

    proved = by("proved", verdicts[0])
    is_open = proved.gate == "undecided" and any(sampled for _, sampled in figures)
    return by("sampled", verdicts[1]) if is_open else proved


def _taken(figure: Figure, basis: Basis) -> Bound | None:
    proved, sampled = figure
    return sampled if sampled and basis == "sampled" else proved


def _trend(metric: str, before: Bound | None, now: Bound | None, is_same: bool) -> Trend:
    if before is None or now is None:
        return "unclear"
    if now.is_exact and now == before:
        return "same"
    rise = before - now if metric in RATIOS else now - before
    if rise.lower > 0:
        return "worse"
    if rise.upper <= 0:
        return "better"
    return "same" if is_same else "unclear"


def _shown(groups: Sequence[Json], key: str) -> list[object]:
    """List an entry of each group, less a lone person's, which only some baselines hold."""
    largest = max(group["rows"] for group in groups)
    return [(g["group"], None if is_one_person(g["rows"], largest) else g[key]) for g in groups]


def _bands(attribute: str, groups: Sequence[Json]) -> list[str] | None:
    """Plain values may come and go with the table, but bands are the user's choice."""
    values = list(dict.fromkeys(group["group"][attribute] for group in groups))
    first, *others = values
    is_banded = first.startswith("<") and others
    return values if is_banded and values[-1] == f">={values[-2].rpartition('<')[2]}" else None


def _measures(group: Json, sampled: Json) -> dict[str, Bound | None]:
    """Read what a group is compared on, leaving out the rates that rest on too few rows."""
    entries = {**group["rates"], **sampled, **dict.fromkeys(group.get("thin_slices", ()))}
    rates = {name: _bound(entry) for name, entry in entries.items()}
    derived = {name: _bound(entry) for name, entry in group["derived"].items()}
    balanced = GroupRates(rates["positive"], rates["true_positive"], rates["false_positive"])
    return {**rates, **derived, "balanced_accuracy": balanced.balanced_accuracy}


def _bound(entry: Json | None) -> Bound | None:
    if entry is None or entry["lower"] is None:
        return None
    bound = Bound(parse_fraction(entry["lower"]), parse_fraction(entry["upper"]))
    if bound.lower > bound.upper:
        raise ValueError("the ends are the wrong way round")
    return bound
