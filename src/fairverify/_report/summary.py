"""A verdict, and its reasons and caveats in sentences, for the terminal and for pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairverify._ir.describe import group_name
from fairverify._metrics.definitions import METRICS, Policy
from fairverify._metrics.results import GroupResult, PopulationResult
from fairverify._options.shared import DECLARED
from fairverify._report.subject import Subject
from fairverify._report.terms import limit_phrase
from fairverify._report.text import counted, decimal, in_words, risk_text, span, spoken
from fairverify._verdict import Basis, Verdict, overall, overall_basis

NOISE = (
    "This violation is within sampling noise: with groups of this size, chance could explain it. "
    "`fairverify audit` gives a verdict that allows for that."
)
_STOPS = {
    "time-limit": "the search reached --time-limit",
    "interrupted": "the search was interrupted",
    "size-limit": "the recorded partition reached its size limit",
    "tolerance": "they are within --tolerance",
    "skipped": "no proof was near, and there was no time for draws",
    "stalled": "the proof was kept brief; --tolerance asks for narrower ones",
    "decided": "the verdict was decided; --tolerance 0 asks for exact values",
}
_DRAWS_STOPS = {
    "tolerance": "The draws were kept short, since --tolerance was met",
    "decided": "--precision asks for narrower ones",
    "time-limit": "The draws reached --time-limit",
    "interrupted": "The draws were interrupted",
}


@dataclass(frozen=True, repr=False)
class Assessment:
    """Each population's rates and metrics, what they are about, and the limits that they face."""

    populations: Mapping[str, PopulationResult]
    subject: Subject
    policy: Policy

    @property
    def verdict(self) -> Verdict:
        return self.settled(self.computed)

    def settled(self, verdict: Verdict) -> Verdict:
        return self.subject.settled(verdict)

    @property
    def computed(self) -> Verdict:
        """The verdict if every guess is right."""
        return overall(population.verdict for population in self.populations.values())

    @property
    def basis(self) -> Basis:
        """Whether the verdict is proved, or rests on draws and so has a `risk`."""
        return overall_basis((each.verdict, each.basis) for each in self.populations.values())

    @property
    def risk(self) -> float:
        """The most chance that any sampled bound is wrong."""
        return float(self.policy.risk)

    @property
    def narrowest(self) -> dict[str, PopulationResult]:
        """Each population's narrowest bounds, under a name that says if they are sampled."""
        return {
            f"{name} (sampled)" if result.sampled else name: result.sampled or result
            for name, result in self.populations.items()
        }


def where(population: str) -> str:
    """Say which people a population is, to open a sentence."""
    known = {"observed": "On the table's own rows", DECLARED: "In the declared population"}
    return known.get(population, f"In a modelled population ({population})")


def scope(found: Assessment) -> str:
    """Name the populations that a violation comes from, unless it comes from all."""
    failing = [name for name, result in found.populations.items() if result.verdict == "violated"]
    if found.verdict != "violated" or len(failing) == len(found.populations):
        return ""
    others = [f"{r.verdict} under {n}" for n, r in found.populations.items() if n not in failing]
    return f"under {in_words(failing)}; {in_words(others)}"


def reasons(found: Assessment) -> list[str]:
    """Why the verdict is what it is: one sentence for each metric behind it."""
    deciding, populations = found.policy.deciding, found.populations
    if found.verdict != found.computed:
        return found.subject.doubt_reasons()
    if found.verdict == "holds":
        return [
            f"Every deciding metric ({', '.join(deciding)}) is within its limit under "
            f"{in_words(populations)}.",
            *not_covered(found),
        ]
    sentences = _plainly(found)
    for name in sorted(deciding, key=lambda name: not METRICS[name].is_ratio):
        behind = {
            population: result.metrics[name]
            for population, result in populations.items()
            if result.metrics[name].verdict == found.verdict
        }
        if not behind:
            continue
        if undefined := [population for population in behind if behind[population].judged is None]:
            under = f" under {in_words(undefined)}" if len(undefined) < len(populations) else ""
            why = _why_undefined(name, populations[undefined[0]])
            sentences.append(f"{name} is undefined{under}: {why}.")
        if values := in_words(
            f"{decimal(metric.judged, apart_from=metric.limit)} under {population}"
            + (" (sampled)" if metric.basis == "sampled" else "")
            for population, metric in behind.items()
            if metric.judged
        ):
            limit = limit_phrase(name, found.policy.limit(name))
            meaning = "ratio of positive rates" if METRICS[name].is_ratio else METRICS[name].meaning
            sentences.append(f"{name} is {values}; this {meaning} must be {limit}.")
    if found.verdict == "undecided":
        sentences += found.subject.doubts
        sentences += _thin_slices(next(iter(populations.values())).groups, found)
    return sentences


def _plainly(found: Assessment) -> list[str]:
    """Say who is selected too rarely, on the table's own rows if the ratio fails there."""
    for population in sorted(found.populations, key=lambda name: name != "observed"):
        result = found.populations[population]
        metric, shown = result.metrics["disparate_impact"], result.sampled or result
        least, most = shown.least_favoured, shown.most_favoured
        if metric.decides and metric.verdict == "violated" and least and most:
            often = f"{span(metric.judged, metric.limit)} times as often as {spoken(most)}"
            return [f"{where(population)}, {spoken(least)} is selected {often}."]
    return []


def how_sure(found: Assessment) -> str:
    if found.basis == "sampled":
        sentence = (
            "The verdict is sampled: it rests on random draws, and the chance that any bound from "
            f"them is wrong is under {risk_text(found.risk)}."
        )
    elif found.verdict == "undecided":
        sentence = "The figures below are proved, but they do not settle the verdict."
    else:
        sentence = "The verdict is proved, by exact arithmetic on this model and these populations."
    if found.subject.table.rows:
        sentence += " It makes no allowance for the table being a sample of people."
    return f"{sentence} It says nothing of other data or attributes."


def people(found: Assessment) -> str:
    """Count the groups, and whoever is left out of some rate."""
    by_group = list(zip(*(result.groups for result in found.populations.values()), strict=True))
    # Pooling compares a group that has no rows.
    compared = sum(any(group.compared for group in groups) for groups in by_group)
    table = found.subject.table
    parts = [f"{len(by_group):,} by {in_words(found.subject.sensitive)}"]
    if compared < len(by_group):
        parts[0] += f", of which {compared:,} compared"
    if table.unknown_group_rows:
        parts.append(f"{counted(table.unknown_group_rows, 'row')} of unknown group")
    if table.unlabelled_rows:
        parts.append(f"{counted(table.unlabelled_rows, 'row')} with no true outcome")
    return "; ".join(parts)


def _thin_slices(groups: Sequence[GroupResult], found: Assessment) -> list[str]:
    thin = [
        f"the {rate.replace('_', ' ')} rate of {group_name(group.group)} "
        f"({counted(group.slice_rows[rate], 'row')})"
        for group in groups
        for rate in group.thin_slices
    ]
    if not thin:
        return []
    named = in_words([*thin[:3], *([f"{len(thin) - 3:,} more"] if len(thin) > 3 else [])])
    least = found.policy.min_group_size
    return [f"Under --min-group-size {least}, no verdict may rest on {named}."]


def not_covered(found: Assessment) -> list[str]:
    """Beside a verdict that holds, the people it says nothing about."""
    groups = next(iter(found.populations.values())).groups
    parts = []
    if small := [g.rows for g in groups if 0 < g.rows < found.policy.min_group_size]:
        parts.append(
            f"{counted(sum(small), 'row')} in {counted(len(small), 'group')} under --min-group-size"
        )
    if unknown := found.subject.table.unknown_group_rows:
        parts.append(f"{counted(unknown, 'row')} of unknown group")
    if found.subject.given:
        parts.append("all who do not meet --given")
    return [f"That leaves out {' and '.join(parts)}."] if parts else []


def _why_undefined(name: str, result: PopulationResult) -> str:
    compared = [group for group in result.groups if group.compared]
    if len(compared) < 2:
        return "there are fewer than two groups to compare"
    if name == "reference_ratio":
        return "the reference group is not compared, or its rate may be 0"
    if METRICS[name].is_ratio:
        nobody = all(rate and not rate.upper for rate in (g.rates["positive"] for g in compared))
        return "nobody gets the favourable class" if nobody else "every rate may still be 0"
    if name == "predictive_parity":
        return "fewer than two groups have labelled members who get the favourable class"
    return "fewer than two groups have rows with the label that it needs"


def caveats(found: Assessment) -> list[str]:
    """What a reader must know before relying on the numbers."""
    return [*_exclusions(found), *_open_ends(found)]


def _exclusions(found: Assessment) -> list[str]:
    """Pooling gives a rate to a group without rows, so the populations can differ in these."""
    names: dict[str, list[str]] = {}
    for name, result in found.populations.items():
        for sentence in _exclusions_among(result.groups, found):
            names.setdefault(sentence, []).append(name)
    return [
        sentence if len(own) == len(found.populations) else f"{sentence} ({', '.join(own)})"
        for sentence, own in names.items()
    ]


def _exclusions_among(groups: Sequence[GroupResult], found: Assessment) -> list[str]:
    sentences = []
    if left_out := [group for group in groups if not group.compared]:
        rows = sum(group.rows for group in left_out)
        why = f"under --min-group-size {found.policy.min_group_size} or no rate"
        size = "probability 0" if groups[0].shares else counted(rows, "row")
        sentences.append(
            f"Not compared: {counted(len(left_out), 'group')} with {size} "
            f"({why if found.policy.min_group_size else 'no rate'})."
        )
    for rate, label in (("true_positive", "favourable"), ("false_positive", "unfavourable")):
        lacking = sum(group.compared and group.rates[rate] is None for group in groups)
        if lacking and found.subject.table.label is not None:
            sentences.append(
                f"Left out of {rate.replace('_', ' ')} rate gaps: {counted(lacking, 'group')} with "
                f"no {label} label."
            )
    return sentences


def _open_ends(found: Assessment) -> list[str]:
    sentences = []
    for population, result in found.populations.items():
        if result.draws_stop:
            sentences.append(
                f"Under {population}, [a, b] are sampled bounds from {result.draws:,} draws. The "
                f"chance that any is wrong is under {risk_text(found.risk)}. "
                f"{_DRAWS_STOPS[result.draws_stop]}. --json also has the proved bounds."
            )
        elif result.search_stop in _STOPS:
            sentences.append(
                f"Under {population}, [a, b] are certified bounds, left open because "
                f"{_STOPS[result.search_stop]}."
            )
        masses = [m for g in result.groups for m in (g.impossible or {}).values() if m]
        if masses:
            most = max(masses, key=lambda mass: mass.upper)
            share = f"up to {decimal(most)} of a slice's" if most.upper else "no"
            sentences.append(f"Under {population}, {share} probability falls on impossible paths.")
    return sentences
