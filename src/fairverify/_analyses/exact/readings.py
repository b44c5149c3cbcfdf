"""Asks the question of `exact` again under each other reading, for its verdict and its gate."""

import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from fairverify._analyses.exact.findings import Findings, Populations
from fairverify._analyses.exact.gate import Baseline
from fairverify._analyses.exact.run import Analysis
from fairverify._assumptions import (
    FOR_POOLED_RATES,
    FOR_RATES,
    Alternative,
    Answer,
    Assumption,
    earn,
)
from fairverify._binding.guess.groups import signs_in_rows
from fairverify._binding.people import people_of
from fairverify._engines.query import after_search
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.readings import about_cut_off, about_left_out, about_rows, either_way_up
from fairverify._report.text import decimal
from fairverify._verdict import overall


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
