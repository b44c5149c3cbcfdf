"""Comparing every group with one reference group."""

from collections.abc import Mapping, Sequence

from fairverify._errors import InputError, suggestion
from fairverify._ir.bound import ratio
from fairverify._ir.describe import group_name, value_text
from fairverify._ir.problem import Group
from fairverify._ir.variables import Value
from fairverify._metrics import intervals
from fairverify._metrics.results import GroupResult, ReferenceResult


def find_reference(given: str | Mapping[str, Value], groups: Sequence[Group]) -> int:
    """The group named as `Male`, `Male,White`, `sex=Male,race=White`, or by a mapping."""
    if isinstance(given, Mapping):
        text = ",".join(f"{name}={value_text(value)}" for name, value in given.items())
    else:
        text = value_text(given)
    spellings = [
        (
            ",".join(group.values.values()),
            ",".join(f"{n}={v}" for n, v in group.values.items()),
            group_name(group.values),
        )
        for group in groups
    ]
    # The parts may come in any order, but as written first, since two attributes can share values.
    for key in (str, lambda name: sorted(part.strip() for part in name.split(","))):
        found = [at for at, names in enumerate(spellings) if key(text) in map(key, names)]
        if len(found) == 1:
            return found[0]
    known = [
        named if "=" in text or len(groups[0].values) > 1 else bare for bare, _, named in spellings
    ]
    raise InputError(f"--reference {text!r} does not name one group. {suggestion(text, known)}")


def against_reference(
    reference: int, groups: Sequence[GroupResult], weights: Sequence[int]
) -> ReferenceResult:
    """The mean and the pool are over the other compared groups; the pool weighs them by size."""
    base = groups[reference].rates["positive"]
    others = [index for index in range(len(groups)) if index != reference]
    ratios = {index: intervals.quotient(groups[index].rates["positive"], base) for index in others}
    compared = [index for index in others if groups[index].compared]
    total = sum(weights[index] for index in compared)
    shares = [(ratio(weights[index], total), ratios[index]) for index in compared if total]
    return ReferenceResult(
        groups[reference].group,
        tuple((groups[index].group, ratios[index]) for index in others),
        intervals.mean([ratios[index] for index in compared]),
        intervals.weighted_sum(shares) if total else None,
    )
