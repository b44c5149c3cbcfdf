"""One run of `exact`, and the same again under each other reading, for its verdict and its gate."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

from fairverify._analyses.exact import declared
from fairverify._analyses.exact.findings import Findings, Populations
from fairverify._analyses.exact.gate import Baseline
from fairverify._analyses.exact.tables import gap_paths
from fairverify._assumptions import (
    FOR_POOLED_RATES,
    FOR_RATES,
    Alternative,
    Answer,
    Assumption,
    earn,
)
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.groups import refuse_measures, signs_in_rows
from fairverify._binding.people import people_of
from fairverify._engines.paths import list_paths
from fairverify._engines.probabilities import Rates, require_per_split, slice_rates, with_likely
from fairverify._engines.query import Favoured, after_search
from fairverify._errors import InputError
from fairverify._metrics.assess import Assessor, is_within_noise
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.readings import about_cut_off, about_left_out, about_rows, either_way_up
from fairverify._metrics.results import PopulationResult
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._populations import POPULATIONS
from fairverify._populations.base import BoxPopulation, Observed, TablePopulation
from fairverify._populations.tally import Tally
from fairverify._report.document import Table
from fairverify._report.subject import Subject
from fairverify._report.text import decimal
from fairverify._verdict import overall

DEFAULT_POPULATIONS = ("independent", "observed")


def chosen_populations(
    dataset: Dataset, tally: Tally, options: Options, default: Sequence[str]
) -> list[TablePopulation]:
    refuse_measures(dataset.problem.attributes, options.reading.as_is)
    names = options.population.population or tuple(default)
    pooled = options.population.pooled
    if pooled and names == (Observed.name,):
        raise InputError("--pooled does not apply to observed. Add --population independent.")
    if DECLARED in names:
        raise InputError("--population declared needs a population file in place of the table.")
    if "per-split" in names:
        require_per_split(dataset.problem.model)
    return [POPULATIONS[name](tally, pooled=pooled and name != Observed.name) for name in names]


class Analysis:
    """With `record`, an ensemble's `rates` hold the partitions that a certificate needs."""

    def __init__(self, dataset: Dataset, options: Options, *, record: bool = False) -> None:
        self.dataset, self.options, self.record = dataset, options, record
        self.tally, self.event = Tally(dataset.problem), Favoured(dataset.problem.model)
        # A population file is the one population, and has no rows to count.
        self.declared = declared.population_of(dataset) if dataset.declared else None
        self.populations: list[TablePopulation] = []
        if self.declared:
            self.assessor = Assessor.of(self.declared.slices, options.asking(min_group_size=None))
        else:
            default = (Observed.name,) if dataset.called else DEFAULT_POPULATIONS
            self.populations = chosen_populations(dataset, self.tally, options, default)
            self.assessor = Assessor.of(self.tally.slices, options)

    @cached_property
    def rates(self) -> dict[str, Rates]:
        """By population. They share the time limit and the risk equally."""
        budget, steer, found = self.options.analysis_budget, self.assessor.unsettled, {}
        if self.declared:
            from fairverify._engines.declared import declared_rates

            return {DECLARED: declared_rates(self.declared, budget, steer, record=self.record)}
        searches = sum(isinstance(one, BoxPopulation) for one in self.populations) or 1
        time_limit, risk = budget.time_limit / searches, budget.risk / searches
        for population in self.populations:
            budget = replace(budget, time_limit=time_limit, risk=risk)
            rates = slice_rates(self.event, population, budget, steer, record=self.record)
            if isinstance(population, BoxPopulation):
                rates = with_likely(rates, self.event, population, budget)
            if population.problem.model.kind == "tree":
                rates = replace(rates, feasibility=self.event.paths.feasibility(population.problem))
            if "interrupted" in (rates.stop, rates.draws_stop):
                # One Ctrl-C ends the searches of the other populations too.
                time_limit = 0
            found[population.name] = rates
        return found

    @cached_property
    def results(self) -> Populations:
        return {name: self.assessor.result(rates) for name, rates in self.rates.items()}

    def findings(self) -> Findings:
        """Gather what was found, on the reading that was stated or guessed."""
        policy, outputs = self.assessor.policy, self.options.outputs
        pooled = any(population.pooled for population in self.populations)
        subject = Subject.of(self.dataset, pooled=pooled)
        feasibility = next(iter(self.rates.values())).feasibility
        found = Findings(self.results, subject, policy, pooled, feasibility)
        if self.declared:
            warnings = (
                *subject.warnings,
                *declared.warnings(self.declared, self.dataset, self.options),
            )
            paths = declared.paths(self.declared, self.dataset) if outputs.paths else None
            return replace(found, subject=replace(subject, warnings=warnings), paths=paths)
        violated = [result for result in self.results.values() if result.verdict == "violated"]
        return replace(
            found,
            alone=self._alone(),
            # Pooled groups share their frequencies, so chance in the rows does not set them apart.
            is_noise=bool(violated)
            and not pooled
            and is_within_noise(violated, self.tally, policy),
            paths=list_paths(self.event.paths, self.populations) if outputs.paths else None,
            gap_paths=self._gap_paths(subject) if outputs.html or outputs.xlsx else None,
        )

    @property
    def has_open_bounds(self) -> bool:
        bounds = (bound for rates in self.rates.values() for bound in rates.bounds)
        return any(bound and not bound.is_exact for bound in bounds)

    def _observed(self, tally: Tally) -> PopulationResult:
        """Judge the rows as they are, however `tally` groups them."""
        rates = slice_rates(self.event, Observed(tally, pooled=False), self.options.budget)
        return Assessor(tally.slices, self.assessor.policy).result(rates)

    def _gap_paths(self, subject: Subject) -> Table | None:
        groups = enumerate(self._observed(self.tally).shareable().groups)
        rates = {i: rate.lower for i, g in groups if g.compared and (rate := g.rates["positive"])}
        return gap_paths(self.dataset.problem, rates, subject.positive or "")

    def _alone(self) -> Populations:
        problem = self.dataset.problem
        return {
            attribute.name: self._observed(Tally(replace(problem, attributes=(attribute,))))
            for attribute in (problem.attributes if problem.attributes[1:] else ())
        }


def earned_findings(analysis: Analysis, baseline: Baseline | None) -> Findings:
    """Give the findings, with whatever doubts the other readings raise."""
    started = time.monotonic()
    found = analysis.findings()
    gate = baseline.gate(found) if baseline else None
    assumptions = analysis.dataset.findings.about(FOR_POOLED_RATES if found.pooled else FOR_RATES)
    if "holds" in (found.computed, gate and gate.verdict):
        assumptions += _about_the_rows(analysis)
    tried: dict[str, Populations] = {}

    def under(other: Alternative) -> Populations:
        if other.when not in tried:
            tried[other.when] = _turned(analysis, other) or _again(analysis, other, started)
        return tried[other.when]

    def ask(other: Alternative) -> Answer | None:
        # A search that has run out of time would only do so again.
        is_spent = found.computed == "undecided" and analysis.has_open_bounds
        return None if is_spent else _answer(under(other))

    def ask_gate(other: Alternative) -> Answer | None:
        if not (baseline and gate) or gate.is_unchanged:
            return None
        # The baseline's metrics are those of one class, so the other must meet the limits.
        if "positive" in other.changes:
            return ask(other)
        return Answer(overall(c.gate for c in baseline.changes(under(other), found.policy)))

    subject = found.subject.after(earn(found.computed, assumptions, ask))
    if gate and gate.has_same_inputs:
        assumptions = [assumption for assumption in assumptions if assumption.doubt]
    earned = replace(gate, earned=earn(gate.verdict, assumptions, ask_gate)) if gate else None
    return replace(found, subject=subject, gate=earned)


def _turned(analysis: Analysis, other: Alternative) -> Populations | None:
    """Give the results for the other class, if the rates that are known already settle them."""
    if other.changes.keys() != {"positive"} or analysis.options.question.label_positive:
        return None
    turned = {
        name: replace(result, metrics=analysis.assessor.reversed(analysis.rates[name].narrowest))
        for name, result in analysis.results.items()
    }
    is_open = _answer(turned).verdict == "undecided" and analysis.has_open_bounds
    return None if is_open else turned


def _again(analysis: Analysis, other: Alternative, started: float) -> Populations:
    options = analysis.options.stating(other.changes)
    options = replace(options, budget=after_search(options.budget, started))
    return Analysis(analysis.dataset.again(options), options).results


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
    signs = signs_in_rows(dataset, options, [_overall_rate(analysis)])
    # Pooled groups share their frequencies, so it does not matter whose rows are missing.
    has_blanks = signs.has_blanks and not options.population.pooled
    may_repeat, is_lopsided = signs.may_repeat and "observed" in analysis.rates, signs.is_lopsided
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


def _overall_rate(analysis: Analysis) -> float:
    """Give the share selected in the last population or, within open bounds, that nearest 1/2."""
    *_, rates = analysis.rates.values()
    pairs = zip(analysis.assessor.slices, rates.narrowest, strict=True)
    known = [(part.weight, rate) for part, rate in pairs if rate and part.rate == "positive"]
    total = sum(weight for weight, _ in known) or 1
    least = sum(weight * rate.lower for weight, rate in known) / total
    most = sum(weight * rate.upper for weight, rate in known) / total
    return min(max(float(least), 0.5), float(most))
