"""What a pass of `exact` assumes about the table's rows and the model's cut-off."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from fairverify._analyses.exact.run import Analysis
from fairverify._assumptions import Assumption
from fairverify._binding.guess.rows import possible_identifiers
from fairverify._binding.guess.signs import NEARLY_EVERYONE
from fairverify._binding.people import people_of
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.readings import about_cut_off, about_left_out, about_rows


def about_the_rows(analysis: Analysis) -> Iterator[Assumption]:
    """Deciding every row again takes time, so each kind is raised only on a sign of it.

    For a population file, the rows are draws from it.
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
    yield from about_cut_off(found) if is_lopsided else ()
    yield from about_left_out(found) if has_blanks else ()
    # Like the verdict itself, this makes no allowance for chance.
    as_counted = Comparisons(people, asked.asking(confidence=Fraction(0)), found.policy)
    for assumption in about_rows(as_counted) if may_repeat else ():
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
