"""The whole check of a certificate in today's form, from its partitions to its verdict."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from fairverify._evidence.certificate.checker import draws, judgement
from fairverify._evidence.certificate.checker.claims import Ends, Span, compare, read_ends, require
from fairverify._evidence.certificate.checker.declared import PopulationFile
from fairverify._evidence.certificate.checker.model import checked_parts
from fairverify._evidence.certificate.checker.table import Table
from fairverify._evidence.certificate.format import variable_entry

# A certificate cannot make its own check lenient.
_LAXEST_RISK = 1e-6


class Confirmed(NamedTuple):
    parts: int
    # The fresh draws, and the most chance that they confirm a wrong verdict.
    draws: int
    risk: float


def verify(certificate: Any, source: Table | PopulationFile, quick: draws.Quick) -> Confirmed:
    report = certificate["report"]
    model = source.model
    slices = source.slices
    policy, populations = report["policy"], report["populations"]
    require(populations and policy["metrics"], "it asks no question")
    require(populations.keys() == certificate["populations"].keys(), "a population is absent")
    compare(certificate["variables"], [*map(variable_entry, model.variables)], "variables")
    partitions = [checked_parts(partition, model) for partition in certificate["partitions"]]

    entries = {}
    confirmations = []
    for name, claimed in populations.items():
        if "reference" in policy:
            compare(policy["reference"], claimed["reference"]["group"], "policy.reference")
        judge = partial(judgement.population_entry, slices, policy=policy, claimed=claimed)
        proved = source.rates(name, partitions)
        drawn = None
        if sampled := _sampled(claimed, slices, proved):
            drawn = judge([sampled.get(index, span) for index, span in enumerate(proved)])
            fresh = draws.FreshDraws(model, source.drawing(name), quick)
            confirmations.append(partial(draws.confirm, fresh, judge, proved, sampled, claimed))
        entries[name] = judgement.with_draws(judge(proved), drawn)
        require(claimed["metrics"].keys() <= entries[name]["metrics"].keys(), "unknown metric")

    verdict = judgement.overall(entries.values())
    is_withheld = report["doubts"] and (verdict == "holds" or report["withheld"])
    expected = {
        "populations": entries,
        "verdict": "undecided" if is_withheld else verdict,
        "basis": judgement.basis(entries.values()),
        "sensitive": [*slices[0].group],
    }
    compare(report, expected | source.facts(policy), "report")
    parts = sum(len(boxes) for partition in partitions for boxes in partition.values())
    if not confirmations:
        return Confirmed(parts, 0, 0.0)
    require(0 < report["risk"] < 1, "it has sampled bounds, and no risk")
    risk = min(report["risk"], _LAXEST_RISK)
    count = sum(confirm(risk / len(confirmations)) for confirm in confirmations)
    return Confirmed(parts, count, risk)


def _sampled(
    claimed: judgement.Entry, slices: Sequence[judgement.Slice], proved: Sequence[Span]
) -> dict[int, Ends]:
    """Read the sampled bounds that are claimed for a population, by slice."""
    found = {}
    for index, (part, span) in enumerate(zip(slices, proved, strict=True)):
        if entry := claimed["groups"][part.place].get("sampled", {}).get(part.rate):
            low, high = found[index] = read_ends(entry)
            is_inside = span and span[0] <= low <= high <= span[1]
            require(is_inside, "a sampled bound leaves the proved one")
    require(bool(found) == bool(claimed.get("draws")), "its draws and sampled bounds disagree")
    return found
