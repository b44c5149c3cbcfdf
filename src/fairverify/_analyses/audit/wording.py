"""An audit in plain sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fairverify._analyses.audit.findings import ViewFindings
from fairverify._analyses.audit.tables import end_cells, level_cell, value_cell
from fairverify._ir.bound import Bound
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import MEANINGS, RATIOS, measures_of
from fairverify._report.terms import RATE_NAMES, definitions, limit_phrase
from fairverify._report.text import (
    counted,
    decimal,
    in_words,
    left_out,
    level,
    limit_text,
    percent,
    spoken,
)

if TYPE_CHECKING:
    from fairverify._analyses.audit.report import AuditReport

_MOST_FINDINGS = 3
_AGAINST_LIMIT = {"holds": "meets", "violated": "breaks", "undecided": "may not meet"}
_SAMPLE = (
    "The rows are taken as an independent sample of those who are decided on, and the groups, "
    "limits and cut-off as chosen before looking at the result. The chance of error is shared "
    "equally among all pairs of groups that may be compared (Bonferroni)."
)
_RATES = (
    "Each rate is an exact fraction, with an exact binomial (Clopper-Pearson) interval. Two such "
    "intervals give one for a ratio or a difference (MOVER). A weighted or standardised rate rests "
    "on an effective number of rows, with no allowance for far heavier people than were seen."
)
_AMOUNTS = (
    "Differences in means are fitted by least squares, with errors that allow each row its own "
    "variance. Each interval is widened for skew, and for extreme rows that a small group may "
    "have missed. A missing value of a control has a level of its own."
)
_ESTIMATES = (
    "For groups known as probabilities, weighting each row by its probability is right if outcomes "
    "follow only what the probabilities were made from, and otherwise tends to shrink a gap. "
    "Regression on them is right if outcomes follow only the true group, and otherwise can "
    "overstate one. Both assume calibrated probabilities. The main figures are the weighted ones."
)


def tested(audit: "AuditReport") -> str:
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


def good_outcome(audit: "AuditReport") -> str:
    cut, table = audit.selection, audit.subject.table
    if cut.selected is None:
        return f"A {'lower' if cut.lower_is_better else 'higher'} amount is better for the person."
    reaching, past = ("at most", "below") if cut.lower_is_better else ("at least", "above")
    what = f"A score of {reaching} {cut.threshold}"
    if cut.rule == "median":
        what = f"No cut-off was given, so a score {past} the median, {cut.threshold},"
    elif cut.threshold is None:
        what = f"The decision {audit.subject.positive}"
    sentences = [f"{what} is the good outcome. {percent(cut.selected)} get it, and are selected."]
    if cut.tied_rows:
        sentences.append(f"That is over --top, since {cut.tied_rows:,} are tied at the cut-off.")
    if table.label:
        sentences.append(f"The true outcome is good at {table.label} = {table.label_positive}.")
    return " ".join([*sentences, *definitions(audit.policy.deciding)])


def method(audit: "AuditReport") -> list[str]:
    question = audit.options.question
    share = f" or {level(float(question.min_share))} of all" if question.min_share else ""
    least = counted(max(audit.policy.min_group_size, 1), "row")
    return [
        f"Groups of under {least}{share} are listed, and not compared.",
        *([_SAMPLE, _AMOUNTS if audit.has_amounts else _RATES] if audit.confidence else []),
        *([_ESTIMATES] if question.group_shares else []),
        "A difference between groups does not show its cause.",
    ]


def reasons(audit: "AuditReport") -> list[str]:
    """Give the findings behind the verdict, how sure it is, and whom it leaves out."""
    if audit.verdict != audit.measured:
        return [*audit.subject.doubt_reasons(), *_left_out(audit)]
    hints = audit.subject.doubts if audit.verdict == "undecided" else ()
    return [*_findings(audit), *_beside(audit), *hints, _how_sure(audit), *_left_out(audit)]


def _findings(audit: "AuditReport") -> list[str]:
    """Single attributes come first, and then the worst. A pass shows only what is nearest."""
    verdict, sentences = audit.measured, list[str]()
    for name in audit.policy.deciding:
        views = [view for view in audit.views if view.metrics[name].verdict == verdict]
        ranked = sorted(
            (0 if verdict == "holds" else len(view.attributes), rank, sentence)
            for view in views
            for rank, sentence in _sentences(audit, view, name)
        )
        sentences += [sentence for *_, sentence in ranked[: 1 if verdict == "holds" else None]]
    if verdict == "holds":
        return ["Every group that is compared is within the limits.", *sentences]
    if len(rest := sentences[_MOST_FINDINGS:]) > 1:
        rest = [f"{len(rest):,} more comparisons are {verdict}."]
    return sentences[:_MOST_FINDINGS] + rest


def _sentences(audit: "AuditReport", view: ViewFindings, name: str) -> list[tuple[float, str]]:
    """Speak of single groups where the metric does. Each rank is lower for what is worse."""
    metric, sentences = view.metrics[name], []
    sign = -1 if audit.has_amounts and audit.selection.lower_is_better else 1
    base = next((group for group in view.groups if group.group == view.reference), None)
    for group in view.groups if name == RATIO or audit.has_amounts else ():
        found = group.against
        if found and found.value is not None and found.verdict == metric.verdict and group != base:
            sentence = f"By {view.title}, {_group_sentence(audit, group, base)}"
            sentences.append((sign * float(found.value), sentence))
    rank = float(metric.lower or 0) * (1 if name in RATIOS else -1)
    return sentences or [(rank, metric_sentence(audit, view, name))]


def _group_sentence(audit: "AuditReport", group: Any, base: Any) -> str:
    found, limit = group.against, audit.policy.min_ratio
    value = value_cell(audit, found).text
    levels = " against ".join(level_cell(audit, side).text for side in (group, base))
    kind, claim = "ratio", f"is selected {value} times as often as"
    if audit.has_amounts:
        kind, limit = "difference", audit.policy.max_gap
        adjusted = ", with controls," if group.amount.adjusted else ""
        levels += " without" if adjusted else ""
        claim = f"averages{adjusted} {value.lstrip('-')} {'above' if found.value > 0 else 'below'}"
    sentence = f"{spoken(group.group)} {claim} {spoken(base.group)} ({levels})."
    if not audit.confidence:
        return sentence
    low, high = (cell.text for cell in end_cells(audit, found))
    reach = f"at least {low}" if high == "any" else f"from {low} to {high}"
    ruling = f"{_AGAINST_LIMIT[found.verdict]} the limit of {limit_text(limit)}"
    return f"{sentence} The true {kind} is {reach}, which {ruling}."


def metric_sentence(audit: "AuditReport", view: ViewFindings, name: str) -> str:
    metric = view.metrics[name]
    if metric.lower is None:
        return f"By {view.title}, {_why_undefined(view, name)}."
    value = decimal(Bound(metric.lower, metric.upper), apart_from=metric.limit)
    if audit.confidence:
        value += f" ({' to '.join(cell.text for cell in end_cells(audit, metric))})"
    limit = limit_phrase(name, metric.limit)
    sentences = [f"By {view.title}, the {MEANINGS[name]} is {value}; it must be {limit}."]
    for measure in measures_of([name]):
        rates = [
            ((group.rates | group.derived)[measure], spoken(group.group))
            for group in view.groups
            if group.compared and group.slice_rows.get(measure, -1) >= audit.policy.min_group_size
        ]
        rates.sort(key=lambda pair: pair[0].lower)
        low, high = (f"{percent(rate)} for {who}" for rate, who in (rates[0], rates[-1]))
        sentences.append(f"The {RATE_NAMES[measure]} runs from {low} to {high}.")
    return " ".join(sentences)


def _why_undefined(view: ViewFindings, name: str) -> str:
    compared = [group.group for group in view.groups if group.compared]
    if len(compared) > 1 and view.reference not in compared:
        return "the reference has too few rows to compare with"
    if len(compared) < 2 or measures_of([name]) != ["positive"]:
        return f"fewer than two groups have the rows that {name} needs"
    who = "the reference" if name == RATIO and view.reference_named else "the groups compared"
    return f"nobody in {who} is selected, so there is no ratio"


def _beside(audit: "AuditReport") -> Iterator[str]:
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


def _how_sure(audit: "AuditReport") -> str:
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


def _left_out(audit: "AuditReport") -> list[str]:
    groups = [group for view in audit.views for group in view.groups]
    least, needed = max(audit.policy.min_group_size, 1), measures_of(audit.policy.deciding)
    thin = sum(g.compared and any(g.slice_rows.get(m, 0) < least for m in needed) for g in groups)
    alone = (view for view in audit.views if view.unknown and not view.attributes[1:])
    return left_out(
        sum(bool(group.rows) and not group.compared for group in groups),
        thin and f"the error rates of {counted(thin, 'group')} with few such rows",
        *(f"{counted(view.unknown, 'row')} of unknown {view.title}" for view in alone),
    )
