"""The result of `audit`, as JSON, as sentences and as a document."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from fairverify._analyses.audit import tables
from fairverify._analyses.audit.findings import Selection, ViewFindings
from fairverify._analyses.audit.gate import Gate
from fairverify._analyses.audit.tables import end_cells, level_cell, value_cell
from fairverify._errors import listing
from fairverify._ir.bound import Bound
from fairverify._json import fields_of, present
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import MEANINGS, Policy, measures_of
from fairverify._options import Options
from fairverify._report.document import Case, Document, Headline, Notes, Shown
from fairverify._report.panels import definitions, limit_phrase
from fairverify._report.result import Gating
from fairverify._report.subject import Subject
from fairverify._report.text import (
    confidence_words,
    counted,
    decimal,
    in_words,
    left_out,
    level,
    limit_text,
    percent,
    spoken,
)
from fairverify._verdict import EXIT_CODES, Verdict, overall

_MOST_FINDINGS = 3
_AGAINST_LIMIT = {"holds": "meets", "violated": "breaks", "undecided": "may not meet"}
_SAMPLE = (
    "The rows are taken as an independent sample, and the question as chosen before looking at "
    "them. The chance of error is shared among all pairs of groups that may be compared."
)
_RATES = (
    "Each rate has an exact binomial (Clopper-Pearson) interval, and two give one for a ratio or a "
    "difference (MOVER). A weighted or standardised rate rests on an effective number of rows."
)
_AMOUNTS = (
    "Differences in means are fitted by least squares, with robust errors. Intervals are widened "
    "for skew, and for extreme rows that a small group may have missed."
)
_ESTIMATES = (
    "Weighting each row by its probabilities gives the main figures, and tends to shrink a gap. "
    "Regression on them can overstate one. Both assume that they are calibrated."
)


@dataclass(frozen=True, repr=False)
class AuditReport(Gating):
    """A `verdict` at a `confidence`, and under `views` each attribute's groups and ratios."""

    views: tuple[ViewFindings, ...]
    # If undecided: about how many more rows would settle it, and whether two estimates disagree.
    more_rows: int | None
    is_disputed: bool
    selection: Selection
    within: Sequence[str]
    policy: Policy
    options: Options
    subject: Subject
    gate: Gate | None = None

    @property
    def measured(self) -> Verdict:
        """The verdict if all that was assumed is right."""
        return overall(view.verdict for view in self.views)

    @property
    def verdict(self) -> Verdict:
        return self.subject.settled(self.measured)

    @property
    def confidence(self) -> float:
        return float(self.options.question.confidence)

    @property
    def has_amounts(self) -> bool:
        return self.selection.rule == "amounts"

    @property
    def places(self) -> int:
        """The decimals to show: for amounts, enough for three digits of the limit."""
        limit = float(self.policy.max_gap) if self.has_amounts else 0
        return min(max(2 - math.floor(math.log10(limit)), 0), 12) if limit else 3

    @property
    def warnings(self) -> tuple[str, ...]:
        gate, warnings = self.gate, self.subject.warnings
        if gate and gate.grown_groups:
            few = listing(gate.grown_groups)
            warnings += (f"The baseline has too few rows of {few} to show much. Renew it.",)
        return tuple(dict.fromkeys((*(gate.doubts if gate else ()), *warnings)))

    @property
    def exit_code(self) -> int:
        """0 holds, 1 violated, 3 undecided. With a baseline, the gate decides."""
        return EXIT_CODES[(self.gate or self).verdict]

    def __json__(self) -> dict[str, Any]:
        question = self.options.question
        found = {
            "verdict": self.verdict,
            "confidence": self.confidence,
            "reasons": _reasons(self),
            **fields_of(self, without="is_disputed options subject gate"),
            "policy": {**self.policy.to_dict(), "min_share": question.min_share},
            "controls": self.options.audit.control,
            "estimate": question.estimate or None,
            "method": _method(self),
            **fields_of(self.subject),
        }
        return found | present(baseline=self.gate)

    def _document(self) -> Document:
        basis, cases = confidence_words(self.confidence), []
        if gate := self.gate.headline(basis) if self.gate else None:
            cases.append(Case("audit", "baseline", " ".join(gate.reasons), gate.tone or "holds"))
        for view, name in product(() if gate else self.views, self.policy.deciding):
            verdict = self.subject.settled(view.metrics[name].verdict)
            cases.append(Case(view.title, name, _sentence(self, view, name), verdict))
        return self.subject.document(
            "Fairness audit of",
            Headline(self.verdict, basis, "", _reasons(self)),
            *tables.blocks(self),
            Notes(_method(self), title="Method", shown=Shown.FILES),
            facts={"Tested": _tested(self), "Outcome": _good_outcome(self)},
            cases=cases,
            gate=gate,
        )


def _tested(audit: AuditReport) -> str:
    subject, question = audit.subject, audit.options.question
    crossed = ", alone and together" if len(audit.views) > len(subject.sensitive) else ""
    sentences = [f"Groups are compared by {in_words(subject.sensitive)}{crossed}."]
    if grounds := in_words(question.within or audit.options.audit.control):
        sentences.append(f"Like is compared with like in {grounds}, whether or not that is fair.")
    if question.group_shares:
        sentences.append(f"Only probabilities are known for {in_words(question.group_shares)}.")
    for name in audit.policy.deciding:
        limit = limit_phrase(name, audit.policy.limit(name))
        if name == RATIO:
            sentences.append(f"Each must be selected {limit} times as often as its reference.")
        else:
            is_usual = audit.has_amounts and "max_gap" not in audit.options.given
            usual = ", which is 0.3 of the standard deviation" if is_usual else ""
            sentences.append(f"The {MEANINGS[name]} must be {limit}{usual}.")
    return " ".join(sentences)


def _good_outcome(audit: AuditReport) -> str:
    cut, table = audit.selection, audit.subject.table
    sentences = [f"The good outcome is {cut.outcome}."]
    if cut.selected is not None:
        sentences.append(f"{percent(cut.selected)} get it, and are called selected.")
    if cut.tied_rows:
        sentences.append(f"That is over --top, since {cut.tied_rows:,} are tied at the cut-off.")
    if table.label:
        sentences.append(f"The true outcome is good at {table.label} = {table.label_positive}.")
    return " ".join([*sentences, *definitions(audit.policy.deciding)])


def _method(audit: AuditReport) -> list[str]:
    question = audit.options.question
    share = f" or {level(float(question.min_share))} of all" if question.min_share else ""
    least = counted(max(audit.policy.min_group_size, 1), "row")
    return [
        f"Groups of under {least}{share} are listed, and not compared.",
        *([_SAMPLE, _AMOUNTS if audit.has_amounts else _RATES] if audit.confidence else []),
        *([_ESTIMATES] if question.group_shares else []),
        "A difference between groups does not show its cause.",
    ]


def _reasons(audit: AuditReport) -> list[str]:
    """Give the findings behind the verdict, how sure it is, and whom it leaves out."""
    if audit.verdict != audit.measured:
        return [*audit.subject.doubt_reasons(), *_left_out(audit)]
    hints = audit.subject.doubts if audit.verdict == "undecided" else ()
    return [*_findings(audit), *_beside(audit), *hints, _how_sure(audit), *_left_out(audit)]


def _findings(audit: AuditReport) -> list[str]:
    """Give a sentence for each metric and view behind the verdict, with single attributes first."""
    sentences = [
        _sentence(audit, view, name)
        for name, view in product(audit.policy.deciding, audit.views)
        if view.metrics[name].verdict == audit.measured
    ]
    if audit.measured == "holds":
        return ["Every group that is compared is within the limits.", *sentences[:_MOST_FINDINGS]]
    if len(rest := sentences[_MOST_FINDINGS:]) > 1:
        rest = [f"{len(rest):,} more comparisons are {audit.measured}."]
    return sentences[:_MOST_FINDINGS] + rest


def _sentence(audit: AuditReport, view: ViewFindings, name: str) -> str:
    """Say how a metric stands: by the group that does worst, if it is about single groups."""
    metric = view.metrics[name]
    if metric.lower is None:
        return f"By {view.title}, {_why_undefined(view, name)}."
    others = (group for group in view.groups if group.group != view.reference and group.against)
    rated = (group for group in others if group.against.value is not None)
    behind = [group for group in rated if group.against.verdict == metric.verdict]
    found: Any = metric
    if behind and (name == RATIO or audit.has_amounts):
        extreme = max if audit.has_amounts and audit.selection.lower_is_better else min
        worst = extreme(behind, key=lambda group: group.against.value)
        base = next(group for group in view.groups if group.group == view.reference)
        found, claim = worst.against, _against(audit, worst, base)
    else:
        value = decimal(Bound(metric.lower, metric.upper), apart_from=metric.limit)
        claim = f"the {MEANINGS[name]} is {value}."
    low, high = (cell.text for cell in end_cells(audit, found))
    reach = f"at least {low}" if high == "any" else f"from {low} to {high}"
    sure = f"The true value is {reach}, which" if audit.confidence else "That"
    ruling = f"{_AGAINST_LIMIT[metric.verdict]} the limit of {limit_text(metric.limit)}"
    return f"By {view.title}, {claim} {sure} {ruling}."


def _against(audit: AuditReport, group: Any, base: Any) -> str:
    value = value_cell(audit, group.against).text
    levels = " against ".join(level_cell(audit, side).text for side in (group, base))
    claim = f"is selected {value} times as often as"
    if audit.has_amounts:
        side = "above" if group.against.value > 0 else "below"
        adjusted = ", with controls," if group.amount.adjusted else ""
        claim = f"averages{adjusted} {value.lstrip('-')} {side}"
        levels += " without" if adjusted else ""
    return f"{spoken(group.group)} {claim} {spoken(base.group)} ({levels})."


def _why_undefined(view: ViewFindings, name: str) -> str:
    compared = [group.group for group in view.groups if group.compared]
    if len(compared) > 1 and view.reference not in compared:
        return "the reference has too few rows to compare with"
    if len(compared) < 2 or measures_of([name]) != ["positive"]:
        return f"fewer than two groups have the rows that {name} needs"
    who = "the reference" if name == RATIO and view.reference_named else "the groups compared"
    return f"nobody in {who} is selected, so there is no ratio"


def _beside(audit: AuditReport) -> Iterator[str]:
    """Say what reviewers would flag on less evidence, and what standardising may have hidden."""
    rated = [(view, g) for view in audit.views for g in view.groups if not audit.has_amounts]
    if names := [spoken(group.group) for _, group in rated if group.usual_rule]:
        if rest := names[_MOST_FINDINGS:]:
            names[_MOST_FINDINGS:] = [counted(len(rest), "more group")]
        rule = f"a ratio under {limit_text(audit.policy.min_ratio)} and significantly under 1"
        yield f"The usual rule, {rule}, flags {in_words(names)}."
    ratios = [
        (raw.value, f"for {spoken(group.group)} against {spoken(view.raw_reference)}")
        for view, group in rated
        if view.raw_reference and group.group != view.raw_reference
        if group.raw and (raw := group.raw.ratio) and raw.value is not None
    ]
    for value, whom in sorted(ratios)[:1]:
        yield f"Before like is compared with like, the lowest ratio is {decimal(value)}, {whom}."


def _how_sure(audit: AuditReport) -> str:
    if not audit.confidence:
        return "The rows are judged as they are, with no allowance for chance."
    if audit.measured != "undecided":
        truth = "a limit were broken" if audit.measured == "holds" else "every limit were met"
        risk = level(round(1 - audit.confidence, 12))
        return f"If {truth}, chance would give this verdict in at most {risk} of such audits."
    more = "More rows at the same rates would not settle it."
    if audit.is_disputed:
        more = "The two estimates disagree. If you know which applies, choose it with --estimate."
    elif audit.more_rows:
        more = f"About {counted(audit.more_rows, 'more row')} at the same rates would settle it."
    elif audit.within:
        more += " Wider bands may, where a group is absent from a stratum."
    return f"At {level(audit.confidence)} confidence, the rows do not tell either way. {more}"


def _left_out(audit: AuditReport) -> list[str]:
    groups = [group for view in audit.views for group in view.groups]
    least, needed = max(audit.policy.min_group_size, 1), measures_of(audit.policy.deciding)
    thin = sum(g.compared and any(g.slice_rows.get(m, 0) < least for m in needed) for g in groups)
    alone = (view for view in audit.views if view.unknown and not view.attributes[1:])
    return left_out(
        sum(bool(group.rows) and not group.compared for group in groups),
        thin and f"the error rates of {counted(thin, 'group')} with few such rows",
        *(f"{counted(view.unknown, 'row')} of unknown {view.title}" for view in alone),
    )
