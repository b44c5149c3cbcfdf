"""The result of `exact`, and its document: the verdict, with its reasons and caveats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from fairverify._analyses.exact import tables
from fairverify._analyses.exact.findings import NOISE, Findings, where
from fairverify._engines.paths import Feasibility
from fairverify._errors import listing
from fairverify._ir.problem import RATES
from fairverify._ir.variables import group_name
from fairverify._metrics.definitions import METRICS, measures_of
from fairverify._metrics.results import PopulationResult
from fairverify._populations import MEANINGS
from fairverify._report import text
from fairverify._report.document import (
    ASSUMED,
    Case,
    Deferred,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
)
from fairverify._report.panels import definitions, limit_phrase
from fairverify._report.result import Gating
from fairverify._report.text import counted, decimal, in_words
from fairverify._verdict import EXIT_CODES, Basis, Verdict


@dataclass(frozen=True, repr=False)
class Report(Gating):
    """Each population's rates and metrics. The verdict holds only if it holds in all of them."""

    verdict: Verdict
    # Whether the verdict is proved or rests on draws, and the most chance that any of those errs.
    basis: Basis
    risk: float
    populations: Mapping[str, PopulationResult]
    feasibility: Feasibility | None
    _found: Findings

    @classmethod
    def of(cls, found: Findings) -> "Report":
        verdict = found.verdict, found.basis, found.risk
        return cls(*verdict, found.populations, found.feasibility, found.shareable)

    @property
    def warnings(self) -> tuple[str, ...]:
        gate = self._found.gate
        return tuple(dict.fromkeys((*self._found.subject.warnings, *(gate.doubts if gate else ()))))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, only what got worse counts."""
        return EXIT_CODES[(self._found.gate or self).verdict]

    def __json__(self) -> dict[str, Any]:
        return self._found.__json__()

    def _document(self) -> Document:
        found, subject, gate = self._found, self._found.subject, self._found.gate
        deciding = {rate for name in found.policy.deciding for rate in METRICS[name].rates}
        rates = RATES[: 3 if subject.table.label else 1]
        return subject.document(
            "Fairness of",
            _headline(found),
            Facts(_for_committee(found), shown=Shown.FILES),
            Deferred(partial(tables.ratios, found), shown=Shown.PAGE),
            gate.table() if gate else None,
            tables.metrics(found),
            *(tables.rate_chart(found, rate) for rate in rates if rate in {"positive", *deciding}),
            tables.reference_ratios(found),
            None if found.paths is None else tables.listed_paths(found.paths, found.populations),
            found.gap_paths,
            tables.all_metrics(found),
            tables.attributes_alone(found.alone),
            Deferred(partial(tables.all_groups, found, rates), shown=Shown.BACK),
            Notes([*_open_ends(found)], title=ASSUMED),
            facts=_facts(found),
            cases=gate.cases() if gate else self._cases(),
            gate=gate.headline() if gate else None,
        )

    def _cases(self) -> Iterator[Case]:
        deciding = self._found.policy.deciding
        for (population, result), name in product(self.populations.items(), deciding):
            metric = result.metrics[name]
            value = decimal(metric.judged, apart_from=metric.limit)
            message = f"{name} is {value}; it must be {limit_phrase(name, metric.limit)}"
            if metric.basis == "sampled":
                message += f" ({text.basis_words(metric.verdict, metric.basis, self.risk)})"
            yield Case(population, name, message, metric.verdict, metric.basis)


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


def _headline(found: Findings) -> Headline:
    """Name the populations that a violation comes from, unless it comes from all."""
    failing = [name for name, result in found.populations.items() if result.verdict == "violated"]
    others = [f"{r.verdict} under {n}" for n, r in found.populations.items() if n not in failing]
    is_partial = found.verdict == "violated" and others
    scope = f"under {in_words(failing)}; {in_words(others)}" if is_partial else ""
    reasons = [*_findings(found), *_left_out(found), found.subject.outcome()]
    if found.certified:
        reasons.append(f"This is uncertified: the certificate only says {found.certified}.")
    if found.is_noise:
        reasons.append(NOISE)
    basis = text.basis_words(found.verdict, found.basis, found.risk)
    return Headline(found.verdict, basis, scope, reasons)


def _findings(found: Findings) -> Iterator[str]:
    deciding = found.policy.deciding
    if found.verdict != found.computed:
        yield from found.subject.doubt_reasons()
    elif found.verdict == "holds":
        under = in_words(found.populations)
        yield f"Every deciding metric ({', '.join(deciding)}) is within its limit under {under}."
    else:
        yield from _plainly(found)
        for name in sorted(deciding, key=lambda name: not METRICS[name].is_ratio):
            yield from _behind(found, name)
        yield from found.subject.doubts if found.verdict == "undecided" else ()


def _plainly(found: Findings) -> list[str]:
    """Say who is selected too rarely, on the table's own rows if the ratio fails there."""
    for population in sorted(found.populations, key=lambda name: name != "observed"):
        result = found.populations[population]
        metric, shown = result.metrics["disparate_impact"], result.sampled or result
        least, most = shown.least_favoured, shown.most_favoured
        if metric.decides and metric.verdict == "violated" and least and most:
            often = (
                f"{text.span(metric.judged, metric.limit)} times as often as {text.spoken(most)}"
            )
            return [f"{where(population)}, {text.spoken(least)} is selected {often}."]
    return []


def _behind(found: Findings, name: str) -> Iterator[str]:
    """Give a metric's value in each population where it has the verdict of the whole."""
    limit, values = found.policy.limit(name), []
    undefined: dict[str, list[str]] = {}
    for population, result in found.populations.items():
        metric = result.metrics[name]
        if metric.verdict == found.verdict and metric.judged:
            drawn = " (sampled)" if metric.basis == "sampled" else ""
            values.append(f"{decimal(metric.judged, apart_from=limit)} under {population}{drawn}")
        elif metric.verdict == found.verdict:
            undefined.setdefault(_why_undefined(name, result), []).append(population)
    for why, populations in undefined.items():
        yield f"{name} is undefined under {in_words(populations)}: {why}."
    if values:
        meaning = "ratio of positive rates" if METRICS[name].is_ratio else METRICS[name].meaning
        must = limit_phrase(name, limit)
        yield f"{name} is {in_words(values)}; this {meaning} must be {must}."


def _why_undefined(name: str, result: PopulationResult) -> str:
    compared = [group for group in result.groups if group.compared]
    if len(compared) < 2:
        return "there are fewer than two groups to compare"
    if name == "reference_ratio":
        return "the reference group is not compared, or its rate may be 0"
    if METRICS[name].is_ratio:
        nobody = not any(rate and rate.upper for rate in (g.rates["positive"] for g in compared))
        return "nobody gets the favourable class" if nobody else "every rate may still be 0"
    return "fewer than two groups have the labelled people that it needs"


def _left_out(found: Findings) -> Iterator[str]:
    """Say whom the verdict does not cover, and what rests on very few people."""
    subject, table, policy = found.subject, found.subject.table, found.policy
    *_, groups = (result.groups for result in found.populations.values())
    shown = [group for group in groups if group.compared and group.rates["positive"]]
    errors = {*measures_of(policy.deciding)} & {"true_positive", "false_positive"}
    lacking = sum(not all(group.rates[rate] for rate in errors) for group in shown)
    unknown, unlabelled = table.unknown_group_rows, errors and table.unlabelled_rows
    yield from text.left_out(
        sum(bool(group.rows) and not group.compared for group in groups),
        unknown and f"{counted(unknown, 'row')} of unknown group",
        f"the error rates of {counted(unlabelled, 'row')} with no label" if unlabelled else "",
        lacking and f"an error rate of {counted(lacking, 'group')} with no such label",
        "all who do not meet --given" if subject.given else "",
    )
    thin = [f"{rate} of {group_name(g.group)}" for g in groups for rate in g.thin_slices]
    if thin and found.verdict == "undecided":
        least = policy.min_group_size
        yield f"Under --min-group-size {least}, no verdict may rest on {listing(thin, 3)}."
    if lone := sum(group.compared for group in groups) - len(shown):
        yield (
            f"The metrics count {counted(lone, 'group')} of one person, whose rates are not shown. "
            "--min-group-size 2 leaves such groups out."
        )


def _facts(found: Findings) -> dict[str, str]:
    by_group = list(zip(*(result.groups for result in found.populations.values()), strict=True))
    # Pooling compares a group that has no rows.
    compared = sum(any(group.compared for group in groups) for groups in by_group)
    some = f", of which {compared:,} compared" if compared < len(by_group) else ""
    under = "; ".join(f"{name} ({MEANINGS[name]})" for name in found.populations)
    return {
        "Groups": f"{len(by_group):,} by {in_words(found.subject.sensitive)}{some}",
        "Under": under + ("; all but observed are pooled across groups" if found.pooled else ""),
    }


def _for_committee(found: Findings) -> list[tuple[str, str]]:
    who = f"Those who get class {found.subject.positive}"
    selected = f"{who} are called selected, and their share is the positive rate."
    sure = "The verdict is proved, by exact arithmetic on this model and these populations."
    if found.basis == "sampled":
        sure = (
            "The verdict is sampled: it rests on random draws, and the chance that any bound from "
            f"them is wrong is under {text.risk_text(found.risk)}."
        )
    elif found.verdict == "undecided":
        sure = "The figures below are proved, but they do not settle the verdict."
    if found.subject.table.rows:
        sure += " It makes no allowance for the table being a sample of people."
    return [
        ("The good outcome", " ".join([selected, *definitions(found.policy.deciding)])),
        ("How sure this is", f"{sure} It says nothing of other data or attributes."),
    ]


def _open_ends(found: Findings) -> Iterator[str]:
    """Say why bounds were left open, and how much probability falls on impossible paths."""
    for population, result in found.populations.items():
        if result.draws_stop:
            yield (
                f"Under {population}, [a, b] are sampled bounds from {result.draws:,} draws. The "
                f"chance that any is wrong is under {text.risk_text(found.risk)}. "
                f"{_DRAWS_STOPS[result.draws_stop]}. --json also has the proved bounds."
            )
        elif why := _STOPS.get(result.search_stop or ""):
            yield f"Under {population}, [a, b] are certified bounds, left open because {why}."
        if masses := [m for g in result.groups for m in (g.impossible or {}).values() if m]:
            most = max(masses, key=lambda mass: mass.upper)
            share = f"up to {decimal(most)} of a slice's" if most.upper else "no"
            yield f"Under {population}, {share} probability falls on impossible paths."
