"""What `repair` checks before it starts: its options, its groups, and use of the attribute."""

import math
from dataclasses import replace
from fractions import Fraction
from statistics import NormalDist

from fairverify._analyses.repair.goal import Goal
from fairverify._analyses.repair.sample import RowSample
from fairverify._binding.dataset import Dataset
from fairverify._errors import InputError, listing
from fairverify._ir.problem import RATES, Problem
from fairverify._limits import MAX_REPAIRED_GROUPS
from fairverify._metrics.definitions import METRICS, Policy
from fairverify._options import Options
from fairverify._report.subject import Subject

# The metrics that are met when every pair of groups is near enough in each of their rates.
_REPAIRABLE = ("disparate_impact", "statistical_parity", "equal_opportunity", "equalized_odds")
# As in `audit`.
_LEAST_ROWS_AT_A_CONFIDENCE = 30
# How much wider than a bare interval the room within the limit should be.
_SPARE = 1.4


def policy_of(options: Options) -> Policy:
    if options.question.label is None:
        raise InputError("A repair needs true outcomes to measure accuracy by. Add --label COLUMN.")
    if others := [name for name in options.question.metric if name not in _REPAIRABLE]:
        raise InputError(
            f"Cannot repair for {listing(others)}. Choose from {listing(_REPAIRABLE)}."
        )
    if not 0 < options.repair.held_out < 1:
        raise InputError(
            "--held-out must be between 0 and 1. To hold none out, pass --confidence 0."
        )
    names = _metrics(options)
    return replace(Policy.of(options, labelled=True), reported=names, deciding=names)


def _metrics(options: Options) -> tuple[str, ...]:
    return tuple(dict.fromkeys(options.question.metric or _REPAIRABLE[:1]))


def goal_of(problem: Problem, whole: RowSample, options: Options) -> Goal:
    given = options.question
    least = given.min_group_size
    if least is None:
        least = _LEAST_ROWS_AT_A_CONFIDENCE if given.confidence else 1
    compared = {
        rate: [at for at, rows in enumerate(whole.sizes(rate)) if rows >= max(least, 1)]
        for rate in RATES
    }
    if (count := len(compared["positive"])) > MAX_REPAIRED_GROUPS:
        raise InputError(
            f"There are {count:,} groups to compare, and the limit for a repair is "
            f"{MAX_REPAIRED_GROUPS}. Band numbers, use fewer attributes, or raise --min-group-size."
        )
    names = _metrics(options)
    for name in names:
        for rate in METRICS[name].rates:
            if len(compared[rate]) < 2:
                attributes = listing(each.name for each in problem.attributes)
                raise InputError(
                    f"{name} compares the {rate.replace('_', ' ')} rates of groups, but fewer than "
                    f"two groups by {attributes} have {max(least, 1):,} or more rows for it. "
                    "Give a larger table, or lower --min-group-size."
                )
    limits = {name: given.min_ratio if METRICS[name].is_ratio else given.max_gap for name in names}
    sizes = [whole.sizes("positive")[at] for at in compared["positive"]]
    needed = _confirmable_share(sizes, options) if "disparate_impact" in names else 0
    return Goal(limits, compared, options.repair.keep_selected, Fraction(needed))


def _confirmable_share(sizes: list[int], options: Options) -> float:
    """About the least share approved at which groups of these sizes can confirm their ratio."""
    confidence, limit = float(options.question.confidence), float(options.question.min_ratio)
    if not confidence or not limit:
        return 0
    # The variance of a ratio's logarithm is this, times the odds against approval.
    spread = sum(1 / (size * float(options.repair.held_out)) for size in sorted(sizes)[:2])
    error = math.log(limit) / (_SPARE * NormalDist().inv_cdf((1 + confidence) / 2))
    return spread / (spread + error**2)


def vet_attribute_use(dataset: Dataset, subject: Subject, options: Options) -> Subject:
    """Refuse a model that reads an attribute or may do so, unless the user has allowed that."""
    model = dataset.problem.model
    tested = set(model.tested)
    uses = [
        f"{attribute.name!r}{'' if names == [attribute.name] else f' through {listing(names)}'}"
        for attribute in dataset.problem.attributes
        if (names := [model.variables[at].name for at in attribute.variables if at in tested])
    ]
    doubts = dataset.findings.doubts(["ties"])
    if not uses and not doubts:
        return subject
    found = f"The model reads {' and '.join(uses)}." if uses else " ".join(doubts)
    if not options.repair.allow_disparate_treatment:
        raise InputError(
            f"{found} Repairing a model that reads the attribute sets people's scores by their "
            "group, which is disparate treatment, and unlawful for many decisions. Train the model "
            "without it and repair that or, where such treatment is allowed, pass "
            "--allow-disparate-treatment."
        )
    warning = f"{found} The repair may treat people differently by their group alone."
    return replace(subject, warnings=(*subject.warnings, warning))
