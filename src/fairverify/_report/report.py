"""The result of `exact`, as JSON and in a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from sympy import S

from fairverify._engines.paths import Feasibility, ListedPath
from fairverify._engines.probabilities import Rates
from fairverify._ir.describe import group_name, group_values
from fairverify._metrics.assess import Assessor
from fairverify._metrics.results import GroupResult, PopulationResult
from fairverify._populations import MEANINGS
from fairverify._report import summary
from fairverify._report.baseline import BaselineComparison
from fairverify._report.paths import paths_dict, render_paths
from fairverify._report.result import Gating
from fairverify._report.subject import Subject
from fairverify._report.terms import limit_phrase
from fairverify._report.text import (
    VERDICT_STYLES,
    bar,
    basis_text,
    counted,
    decimal,
    grid,
    labelled,
    plain,
    verdict_lines,
)
from fairverify._verdict import EXIT_CODES, Verdict

SCHEMA = 1
_MOST_GROUPS_SHOWN = 50
_MOST_GROUPS_WITH_ERROR_RATES = 12
_GAP = Text()


@dataclass(frozen=True, repr=False)
class Report(summary.Assessment, Gating):
    """Each population's rates and metrics. The verdict holds only if it holds in all of them."""

    _pooled: bool
    # With compound groups: the observed result for each attribute on its own.
    _alone: Mapping[str, PopulationResult] = field(default_factory=dict)
    _paths: tuple[ListedPath, ...] | None = None
    _baseline: BaselineComparison | None = None
    # Where a certificate was asked for and supports less than this report: its verdict.
    _certified: Verdict | None = None
    # Whether the verdict is a violation that chance in the table's rows could explain.
    _is_noise: bool = False
    # For a single tree.
    feasibility: Feasibility | None = None

    @classmethod
    def judged(
        cls, assessor: Assessor, rates: Mapping[str, Rates], subject: Subject, *, is_chosen: bool
    ) -> "Report":
        """Unless the favourable class `is_chosen`, it warns if only that class makes it hold.

        A model of default gives class 1 to those whom it turns down.
        """
        results = {name: assessor.result(own) for name, own in rates.items()}
        if not is_chosen and all(result.verdict == "holds" for result in results.values()):
            unmet = (assessor.unmet_if_reversed(own.narrowest) for own in rates.values())
            if names := list(dict.fromkeys(name for each in unmet for name in each)):
                warnings = (subject.direction_warning(names), *subject.warnings)
                subject = replace(subject, warnings=warnings)
        feasibility = next(iter(rates.values())).feasibility
        return cls(results, subject, assessor.policy, _pooled=False, feasibility=feasibility)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._subject.warnings + (self._baseline.warnings if self._baseline else ())

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, only what got worse counts."""
        verdict = self._baseline.verdict if self._baseline else self.verdict
        return EXIT_CODES[verdict]

    def to_dict(self) -> dict[str, Any]:
        document = {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "basis": self.basis,
            "risk": self.risk,
            "populations": {name: result.to_dict() for name, result in self.populations.items()},
            "pooled": self._pooled,
            "policy": {
                **self._policy.to_dict(),
                "min_slice_size": self._policy.min_group_size,
                **({"reference": dict(self._policy.reference)} if self._policy.reference else {}),
            },
            **self._subject.to_dict(),
        }
        if self._is_noise:
            document["notes"].append(summary.NOISE)
        if self.feasibility:
            document["feasibility"] = self.feasibility._asdict()
        if self._alone:
            document["attributes"] = {name: each.to_dict() for name, each in self._alone.items()}
        if self._paths is not None:
            document["paths"] = paths_dict(self._paths, self.populations)
        if self._baseline is not None:
            document["baseline"] = self._baseline.to_dict()
        if self._certified:
            document["certified_verdict"] = self._certified
        return document

    def _render(self) -> list[RenderableType]:
        return _rendered(self)

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {', '.join(self._shown)}>"


def _rendered(report: Report) -> list[RenderableType]:
    """The verdict first, then the numbers behind it."""
    populations, subject = report._shown, report._subject
    parts: list[RenderableType] = []
    if report._baseline:
        parts += [*report._baseline.render(), _GAP]
    basis = basis_text(report.verdict, report.basis, report.risk)
    parts += verdict_lines(report.verdict, [*summary.reasons(report), subject.outcome()], basis)
    if report._certified:
        less = f"This is uncertified: on wider bounds, the certificate says {report._certified}."
        parts += [plain(f"  {less}", "yellow")]
    if report._is_noise:
        parts.append(plain(f"  {summary.NOISE}"))
    parts += [_GAP, *subject.heading()]
    parts += [labelled("Favoured", sentence) for sentence in summary.extremes(report)]
    parts += [_GAP, _metrics(report), _GAP, *_rates(populations, "positive")]

    group_count = len(next(iter(populations.values())).groups)
    if subject.table.label is not None and group_count <= _MOST_GROUPS_WITH_ERROR_RATES:
        parts += [_GAP, *_rates(populations, "true_positive")]
        parts += [_GAP, *_rates(populations, "false_positive")]
    if report._alone:
        parts += [_GAP, plain("Each attribute alone (observed; not part of the verdict)", "bold")]
        parts += [_alone(report._alone)]
    parts += _reference(populations)
    if report._paths is not None:
        parts += [_GAP, *render_paths(report._paths, report.populations)]

    parts.append(_GAP)
    for name in report.populations:
        is_pooled = report._pooled and name != "observed"
        pooling = "; frequencies pooled across groups" if is_pooled else ""
        parts.append(plain(f"{name}: {MEANINGS[name]}{pooling}", "dim"))
    return [
        *parts,
        *(labelled("Note", text) for text in summary.caveats(report)),
        *subject.footer(),
    ]


def _metrics(report: Report) -> Table:
    shown = report._shown
    table = grid("Metric", "limit", *shown)
    for name in report._policy.deciding:
        metrics = [result.metrics[name] for result in shown.values()]
        cells = [
            Text.assemble(
                f"{decimal(metric.value, apart_from=metric.limit)} ",
                (summary.verdict_word(result, metric), VERDICT_STYLES[metric.verdict]),
            )
            for result, metric in zip(shown.values(), metrics, strict=True)
        ]
        table.add_row(name, limit_phrase(name, metrics[0].limit), *cells)
    return table


def _rates(populations: Mapping[str, PopulationResult], rate: str) -> list[RenderableType]:
    by_group = list(zip(*(result.groups for result in populations.values()), strict=True))
    shown = _shown(by_group)
    bounds = [bound for row in shown for group in row if (bound := group.rates[rate])]
    largest = max((bound.upper for bound in bounds), default=S.Zero)
    intervals = {
        column: next(filter(None, (row[column]._statistical.get(rate) for row in shown)), None)
        for column in range(len(populations))
    }
    headers = [", ".join(shown[0][0].group), "share" if shown[0][0]._shares else "rows"]
    for name, interval in zip(populations, intervals.values(), strict=True):
        headers += [name, f"{interval.confidence:.0%} statistical"] if interval else [name]
    table = grid(*headers, right=(1,))
    for row in shown:
        first = row[0]
        compared = any(group.compared for group in row)
        size = decimal(first._shares[rate]) if first._shares else f"{first._slice_rows[rate]:,}"
        mark = "*" if compared and first._is_small else " "
        cells = [plain(group_values(first.group)), Text(size + mark)]
        for column, group in enumerate(row):
            bound = group.rates[rate]
            drawn = bar(bound, largest, 8) if group.compared else "not compared"
            cells.append(Text.assemble(f"{decimal(bound)} ", (drawn, "cyan")))
            if intervals[column]:
                cells.append(_interval(group, rate))
        table.add_row(*cells, style="" if compared else "dim")
    title = f"{rate.replace('_', ' ').capitalize()} rate"
    if len(shown) < len(by_group):
        title += f": the extremes of {counted(len(by_group), 'group')}; --json lists them all"
    return [plain(title, "bold"), table]


def _shown(by_group: Sequence[tuple[GroupResult, ...]]) -> Sequence[tuple[GroupResult, ...]]:
    """Every group, or where there are too many, each population's lowest and highest."""
    if len(by_group) <= _MOST_GROUPS_SHOWN:
        return by_group
    chosen: set[int] = set()
    for column in zip(*by_group, strict=True):
        rates = {at: r for at, g in enumerate(column) if g.compared and (r := g.rates["positive"])}
        ranked = [at for at, _ in sorted(rates.items(), key=lambda item: item[1].lower)]
        chosen.update(ranked[:8], ranked[-8:])
    return [by_group[at] for at in sorted(chosen)] or by_group[:_MOST_GROUPS_SHOWN]


def _interval(group: GroupResult, rate: str) -> Text:
    interval = group._statistical.get(rate)
    return Text(f"({summary.interval_text(interval)})" if interval else "", "dim")


def _alone(alone: Mapping[str, PopulationResult]) -> Table:
    table = grid("attribute", "gap", "ratio", "lowest positive rate", "highest")
    for name, result in alone.items():
        metrics = [result.metrics[each] for each in ("statistical_parity", "disparate_impact")]
        ends = [
            f"{decimal(group.rates['positive'])} {group.group[name]}"
            for end in (result.least_favoured, result.most_favoured)
            for group in result.groups
            if group.group == end
        ]
        table.add_row(
            plain(name), *(decimal(metric.value) for metric in metrics), *map(plain, ends)
        )
    return table


def _reference(populations: Mapping[str, PopulationResult]) -> list[RenderableType]:
    results = [result._reference for result in populations.values() if result._reference]
    if not results:
        return []
    table = grid("group", *populations)
    ratios = list(zip(*(result.ratios for result in results), strict=True))
    for row in ratios if len(ratios) <= _MOST_GROUPS_SHOWN else []:
        table.add_row(plain(", ".join(row[0][0].values())), *(decimal(ratio) for _, ratio in row))
    table.add_row("mean of the ratios", *(decimal(result.mean) for result in results))
    table.add_row("all others pooled", *(decimal(result.others_pooled) for result in results))
    return [_GAP, plain(f"Ratio to {group_name(results[0].group)}", "bold"), table]
