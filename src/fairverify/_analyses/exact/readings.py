"""Asks the question of `exact` again under each other reading, for its verdict and its gate."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from fairverify._analyses.exact.run import Analysis
from fairverify._assumptions import (
    FOR_POOLED_RATES,
    FOR_RATES,
    Alternative,
    Answer,
    Assumption,
    earn,
)
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.rows import possible_identifiers
from fairverify._binding.guess.signs import NEARLY_EVERYONE
from fairverify._binding.people import people_of
from fairverify._engines.probabilities import after_search
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.readings import about_cut_off, about_left_out, about_rows, either_way_up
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
    gate = baseline.compare(report.populations, report.to_dict()) if baseline else None
    if "holds" in (readings.stated.verdict, gate and gate.verdict):
        assumptions += _about_the_rows(analysis)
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


def _about_the_rows(analysis: Analysis) -> Iterator[Assumption]:
    """List what a pass assumes about the rows, or a population file's draws, and the cut-off.

    Deciding every row again takes time, so each kind is raised only on a sign of it.
    """
    dataset, options, policy = analysis.dataset, analysis.options, analysis.assessor.policy
    settled = options.reading.as_is
    is_lopsided = options.question.threshold is None and _is_lopsided(analysis)
    # Pooled groups share their frequencies, so it does not matter whose rows are missing.
    blanks = dataset.findings.blanks.values()
    has_blanks = not options.population.pooled and any(rows.any() for rows in blanks)
    may_repeat = "observed" in analysis.rates and possible_identifiers(dataset, settled)
    if not (is_lopsided or has_blanks or may_repeat):
        return
    # `exact` compares groups of any size, and has a reference only where that decides.
    asked = options.asking(min_group_size=policy.min_group_size, reference=policy.reference or ())
    people = people_of(dataset, asked, scored=is_lopsided)
    found = Comparisons(people, asked, replace(policy, reported=policy.deciding))
    yield from either_way_up(found, about_cut_off) if is_lopsided else ()
    yield from either_way_up(found, about_left_out) if has_blanks else ()
    # Like the verdict itself, this makes no allowance for chance.
    as_counted = Comparisons(people, asked.asking(confidence=Fraction(0)), found.policy)
    for assumption in either_way_up(as_counted, about_rows) if may_repeat else ():
        others = (replace(other, needs_violation=True) for other in assumption.alternatives)
        yield replace(assumption, alternatives=tuple(others))


def _is_lopsided(analysis: Analysis) -> bool:
    """Whether nearly everyone gets one outcome in the last population, which is `observed`."""
    *_, rates = analysis.rates.values()
    pairs = zip(analysis.assessor.slices, rates.narrowest, strict=True)
    known = [(part.weight, rate) for part, rate in pairs if rate and part.rate == "positive"]
    total = sum(weight for weight, _ in known) or 1
    least = sum(weight * rate.lower for weight, rate in known) / total
    most = sum(weight * rate.upper for weight, rate in known) / total
    return bool(max(least, 1 - most) >= NEARLY_EVERYONE)
