"""What `repair` checks before it starts: its options, its size, and use of the attribute."""

from dataclasses import replace

from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People
from fairverify._errors import InputError, listing
from fairverify._limits import MAX_REPAIRED_GROUPS, MAX_REPAIRED_ROWS_TIMES_TREES
from fairverify._metrics.comparisons import RATIO, sample_policy
from fairverify._metrics.performance import Panel
from fairverify._options import Options

# The metrics that are met when every pair of groups is near enough in each of their rates.
_REPAIRABLE = (
    *("disparate_impact", RATIO),
    *("statistical_parity", "equal_opportunity", "equalized_odds"),
)


def vet_options(options: Options) -> None:
    if options.question.label is None:
        raise InputError("A repair needs true outcomes to count bad ones. Add --label COLUMN.")
    if others := [name for name in options.question.metric if name not in _REPAIRABLE]:
        raise InputError(
            f"Cannot repair for {listing(others)}. Choose from {listing(_REPAIRABLE)}."
        )
    if not 0 < options.repair.held_out < 1:
        raise InputError(
            "--held-out must be between 0 and 1. To hold none out, pass --confidence 0."
        )


def panel_of(people: People, options: Options) -> Panel:
    question, policy = options.question, sample_policy(people, options)
    # With no group named, the ratio to the highest is the disparate impact.
    renamed = {} if people.references or RATIO in question.metric else {RATIO: "disparate_impact"}
    names = tuple(renamed.get(name, name) for name in policy.deciding)
    is_free = question.min_group_size is None and not question.confidence
    size = 1 if is_free else policy.min_group_size
    policy = replace(policy, reported=names, deciding=names, min_group_size=size)
    if (
        work := people.problem.size * len(people.problem.model.trees)
    ) > MAX_REPAIRED_ROWS_TIMES_TREES:
        raise InputError(
            f"Rows times trees come to {work:,}, and the limit for a repair is "
            f"{MAX_REPAIRED_ROWS_TIMES_TREES:,}. Give a random sample of the table."
        )
    return Panel.of(people, options, policy, MAX_REPAIRED_GROUPS)


def attribute_warnings(dataset: Dataset, options: Options) -> list[str]:
    """Refuse a model that reads an attribute or may do so, unless the user has allowed that."""
    model = dataset.problem.model
    tested = set(model.tested)
    uses = [
        f"{attribute.name!r}{'' if names == [attribute.name] else f' through {listing(names)}'}"
        for attribute in dataset.problem.attributes
        if (names := [model.variables[at].name for at in attribute.variables if at in tested])
    ]
    read = {dataset.schema.sources[v.name].column for v in dataset.reading.model.variables}
    uses += [
        f"the probabilities of {name!r}"
        for name, columns in options.question.group_shares.items()
        if read.intersection(map(dataset.table.find, columns))
    ]
    doubts = dataset.findings.doubts(["ties"])
    if not uses and not doubts:
        return []
    found = f"The model reads {' and '.join(uses)}." if uses else " ".join(doubts)
    if not options.repair.allow_disparate_treatment:
        raise InputError(
            f"{found} Repairing a model that reads the attribute sets people's scores by their "
            "group, which is disparate treatment, and unlawful for many decisions. Train the model "
            "without it and repair that or, where such treatment is allowed, pass "
            "--allow-disparate-treatment."
        )
    return [f"{found} The repair may treat people differently by their group alone."]
