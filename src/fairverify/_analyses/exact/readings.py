"""Asks the question of `exact` again under each other reading, for its verdict and its gate."""

import time
from collections.abc import Mapping
from dataclasses import replace

from fairverify._analyses.exact.rows import about_the_rows
from fairverify._analyses.exact.run import Analysis
from fairverify._assumptions import FOR_POOLED_RATES, FOR_RATES, Alternative, Answer, earn
from fairverify._binding.dataset import Dataset
from fairverify._engines.probabilities import after_search
from fairverify._metrics.results import PopulationResult
from fairverify._options import Options
from fairverify._report.baseline import Baseline
from fairverify._report.report import Report
from fairverify._report.text import decimal
from fairverify._verdict import overall

Populations = Mapping[str, PopulationResult]


def analysis_of(dataset: Dataset, options: Options, *, record: bool = False) -> Analysis:
    if not dataset.declared:
        return Analysis(dataset, options, record=record)
    # Imported here so that a table does not pay for flint.
    from fairverify._analyses.exact.declared import FileAnalysis

    return FileAnalysis(dataset, options, record=record)


def earned_report(analysis: Analysis, baseline: Baseline | None) -> Report:
    readings = _Readings(analysis)
    report, is_pooled = analysis.report, analysis.options.population.pooled
    assumptions = analysis.dataset.findings.about(FOR_POOLED_RATES if is_pooled else FOR_RATES)
    gate = baseline and baseline.compare(report.populations, report.to_dict())
    if "holds" in (readings.stated.verdict, gate and gate.verdict):
        assumptions += about_the_rows(analysis)
    report = report.after(earn(readings.stated.verdict, assumptions, readings.ask))
    if baseline is None or gate is None:
        return report

    def ask_gate(other: Alternative) -> Answer | None:
        if gate.is_unchanged:
            return None
        # The baseline's metrics are those of one class, so the other must meet the limits.
        if "positive" in other.changes:
            return readings.ask(other)
        changes = baseline.changes(readings.under(other), report.risk)
        return Answer(overall(change.gate for change in changes))

    return report.gated(replace(gate, earned=earn(gate.verdict, assumptions, ask_gate)))


class _Readings:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._started = analysis, time.monotonic()
        self._found: dict[str, Populations] = {}
        self.stated = _answer(analysis.report.populations)

    def ask(self, other: Alternative) -> Answer | None:
        # A search that has run out of time would only do so again.
        is_spent = self.stated.verdict == "undecided" and self._analysis.has_open_bounds
        return None if is_spent else _answer(self.under(other))

    def under(self, other: Alternative) -> Populations:
        if other.when not in self._found:
            self._found[other.when] = self._turned(other) or self._again(other)
        return self._found[other.when]

    def _turned(self, other: Alternative) -> Populations | None:
        """The results for the other class, if the rates that are known already settle them."""
        analysis = self._analysis
        if other.changes.keys() != {"positive"} or analysis.options.question.label_positive:
            return None
        turned = {
            name: replace(
                result, metrics=analysis.assessor.reversed(analysis.rates[name].narrowest)
            )
            for name, result in analysis.report.populations.items()
        }
        is_open = _answer(turned).verdict == "undecided" and analysis.has_open_bounds
        return None if is_open else turned

    def _again(self, other: Alternative) -> Populations:
        options = self._analysis.options.stating(other.changes)
        options = replace(options, budget=after_search(options.budget, self._started))
        return analysis_of(self._analysis.dataset.again(options), options).report.populations


def _answer(populations: Populations) -> Answer:
    verdict = overall(result.verdict for result in populations.values())
    details = (
        f"{name} is {decimal(metric.judged, apart_from=metric.limit)} under {population}"
        for population, result in populations.items()
        for name, metric in result.metrics.items()
        if metric.decides and metric.verdict == verdict != "holds" and metric.judged
    )
    return Answer(verdict, next(details, ""))
