"""An audit in plain sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sympy import Rational

from fairverify._analyses.audit.findings import Comparison, GroupFindings, Selection, ViewFindings
from fairverify._analyses.audit.gate import Gate
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name
from fairverify._metrics.comparisons import RATIO
from fairverify._metrics.definitions import MEANINGS, RATIOS, Policy, measures_of
from fairverify._options import Options
from fairverify._report.baseline import GATE_WORDS, lost_text
from fairverify._report.document import Headline
from fairverify._report.subject import Subject
from fairverify._report.terms import RATE_NAMES, definitions, limit_phrase
from fairverify._report.text import (
    confidence_words,
    counted,
    decimal,
    in_words,
    level,
    limit_text,
    percent,
    spoken,
)
from fairverify._verdict import Verdict, overall

_MOST_FINDINGS, _MOST_STRATA = 3, 5
_AGAINST_LIMIT = {"holds": "meets", "violated": "breaks", "undecided": "may not meet"}


@dataclass(frozen=True)
class Audit:
    """All that an audit found."""

    views: Sequence[ViewFindings]
    selection: Selection
    subject: Subject
    policy: Policy
    options: Options
    # The columns of `--within`.
    strata: Sequence[str]
    # If undecided: about how many more people would settle it, and whether two estimates disagree.
    more_rows: int | None
    is_disputed: bool
    gate: Gate | None = None

    @property
    def measured(self) -> Verdict:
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

    def rated(self) -> Iterator[tuple[ViewFindings, GroupFindings]]:
        """List the groups that have rates. Those of amounts have none."""
        return ((view, g) for view in self.views for g in view.groups if not self.has_amounts)

    def against(self, group: Any) -> Comparison | None:
        """Give a group's comparison with the reference that counts most."""
        if not self.has_amounts:
            return group.ratio  # type: ignore[no-any-return]
        return group.amount and (group.amount.adjusted or group.amount.difference)  # type: ignore[no-any-return]

    @property
    def places(self) -> int:
        """The decimals to show: for amounts, enough for three digits of the limit."""
        limit = float(self.policy.max_gap) if self.has_amounts else 0
        return min(max(2 - math.floor(math.log10(limit)), 0), 12) if limit else 3

    def ends(self, low: float, high: float) -> tuple[str, str]:
        """Round an interval outwards."""
        scale, form = 10**self.places, f",.{self.places}f"
        first = format(math.floor(low * scale + 1e-9) / scale, form) if low > -1e99 else "any"
        is_open = high > (1e99 if self.has_amounts else 1e9)
        return first, "any" if is_open else format(math.ceil(high * scale - 1e-9) / scale, form)

    def figure(self, value: Rational | float | None, limit: Rational) -> str:
        if value is None:
            return "undefined"
        if self.has_amounts:
            return f"{float(value):,.{self.places}f}"
        return decimal(Bound.exactly(value), apart_from=limit)


def tested(audit: Audit) -> str:
    subject, table, question = audit.subject, audit.subject.table, audit.options.question
    source = subject.model.description
    if subject.model.access != "column":
        source = f"the decisions of {subject.model.name or 'the model'} ({source})"
    rows = counted(table.rows - subject.excluded_rows, "row")
    place = f" of {table.name}" if table.name else ""
    crossed = ", alone and together" if len(audit.views) > len(subject.sensitive) else ""
    grounds = in_words(question.within or audit.options.audit.control)
    weighed = "Each row stands for {} people." if question.weight is None else "Rows weigh {}."
    sentences = [
        f"{source[0].upper()}{source[1:]}, for {rows}{place}, compared by "
        f"{in_words(subject.sensitive)}{crossed}.",
        subject.given and f"Only rows with {subject.condition()}, count.",
        table.weight and weighed.format(repr(table.weight)),
        grounds and f"Like is compared with like in {grounds}.",
        question.group_shares
        and f"Only probabilities are known for {in_words(question.group_shares)}.",
        *(_requirement(audit, name) for name in audit.policy.deciding),
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)


def _requirement(audit: Audit, name: str) -> str:
    limit = audit.policy.limit(name)
    if name != RATIO:
        is_usual = audit.has_amounts and "max_gap" not in audit.options.given
        usual = ", which is 0.3 of the standard deviation" if is_usual else ""
        return f"The {MEANINGS[name]} must be {limit_phrase(name, limit)}{usual}."
    is_named = any(view.reference_named for view in audit.views)
    base = "its reference group" if is_named else "the group that gets it most often"
    times = limit_text(limit)
    return f"Each group must get the good outcome at least {times} times as often as {base}."


def good_outcome(audit: Audit) -> str:
    cut, subject = audit.selection, audit.subject
    if cut.selected is None:
        return f"A {'lower' if cut.lower_is_better else 'higher'} amount is better for the person."
    reaching, past = ("at most", "below") if cut.lower_is_better else ("at least", "above")
    top = level(float(cut.top or 0))
    what = {
        "threshold": f"A score of {reaching} {cut.threshold}",
        "top": f"A place in the best {top}, which takes a score of {reaching} {cut.threshold},",
        "median": f"No cut-off was given, so a score {past} the median, {cut.threshold},",
    }.get(cut.rule, f"The decision {subject.positive}")
    share = percent(Bound.exactly(cut.selected))
    sentences = [f"{what} is the good outcome. {share} get it, and are called selected."]
    if (threshold := subject.model.threshold) is not None:
        second = subject.model.classes[1]
        sentences.append(f"The model decides {second} from a score of {threshold:g} up.")
    if cut.tied_rows:
        tied = counted(cut.tied_rows, "row")
        sentences.append(f"{tied} are tied at the cut-off, and selecting all makes over {top}.")
    if (label := subject.table.label) and not audit.has_amounts:
        good = subject.table.label_positive
        sentences.append(f"The true outcome is good where {label!r} is {good}.")
    return " ".join([*sentences, *definitions(audit.policy.deciding)])


def reasons(audit: Audit) -> list[str]:
    """Give the findings behind the verdict, how sure it is, and whom it leaves out."""
    if audit.verdict != audit.measured:
        return [*audit.subject.doubt_reasons(), *_left_out(audit)]
    hints = audit.subject.doubts if audit.verdict == "undecided" else ()
    beside = [*_usual_rule(audit), *_lowest_raw(audit), *hints]
    return [*_findings(audit), *beside, _how_sure(audit), *_left_out(audit)]


def _findings(audit: Audit) -> list[str]:
    """Single attributes come first, and then the worst."""
    verdict = audit.measured
    ranked = sorted(
        (place, len(view.attributes), rank, sentence)
        for place, name in enumerate(audit.policy.deciding)
        for view in audit.views
        if view.metrics[name].verdict == verdict
        for rank, sentence in _sentences(audit, view, name)
    )
    if verdict == "holds":
        nearest = {place: text for place, _, _, text in sorted(ranked, key=lambda r: -r[2])}
        return ["Every group that is compared is within the limits.", *nearest.values()]
    sentences = [sentence for *_, sentence in ranked]
    if len(rest := sentences[_MOST_FINDINGS:]) > 1:
        more = "break a limit" if verdict == "violated" else "are not settled"
        rest = [f"{len(rest):,} more comparisons {more}."]
    return sentences[:_MOST_FINDINGS] + rest


def _sentences(audit: Audit, view: ViewFindings, name: str) -> list[tuple[float, str]]:
    """Each comes with its rank, which is lower for what is worse."""
    metric = view.metrics[name]
    sign = -1 if audit.has_amounts and audit.selection.lower_is_better else 1
    found = [
        (sign * float(against.value), _group_sentence(audit, view, group, against))
        for group in view.groups
        if metric.lower is not None and (name == RATIO or audit.has_amounts)
        if (against := audit.against(group)) and against.value is not None
        if against.verdict == metric.verdict and group.group != view.reference
    ]
    rank = float(metric.lower or 0) * (1 if name in RATIOS else -1)
    return found or [(rank, metric_sentence(audit, view, name))]


def _group_sentence(audit: Audit, view: ViewFindings, group: Any, against: Comparison) -> str:
    base = next(other for other in view.groups if other.group == view.reference)
    start, reference = f"By {view.title}, {spoken(group.group)}", spoken(base.group)
    limit = audit.policy.max_gap if audit.has_amounts else audit.policy.min_ratio
    if audit.has_amounts:
        raw, kind = group.amount.difference.value, "difference"
        size = f"{audit.figure(abs(raw), limit)} {'above' if raw > 0 else 'below'}"
        sentence = f"{start} averages {audit.figure(group.amount.mean, limit)}, {size} {reference}"
        if group.amount.adjusted:
            sentence += f". With controls the difference is {audit.figure(against.value, limit)}"
        second = group.amount.estimates.get("regression")
    else:
        rates, kind = [percent(each.rates["positive"]) for each in (group, base)], "ratio"
        sentence = (
            f"{start} is selected {audit.figure(against.value, limit)} times as often as "
            f"{reference} ({rates[0]} against {rates[1]})"
        )
        second = group.estimates and group.estimates["regression"].ratio
    if second:
        sentence += f" by weighting, and it is {audit.figure(second.value, limit)} by regression"
    if not audit.confidence:
        return f"{sentence}."
    low, high = audit.ends(against.low, against.high)
    reach = f"at least {low}" if high == "any" else f"from {low} to {high}"
    ruling = f"{_AGAINST_LIMIT[against.verdict]} the limit of {limit_text(limit)}"
    return f"{sentence}. The true {kind} is {reach}, which {ruling}."


def metric_sentence(audit: Audit, view: ViewFindings, name: str) -> str:
    metric = view.metrics[name]
    if metric.lower is None:
        return f"By {view.title}, {_why_undefined(view, name)}."
    value = audit.figure(metric.lower, metric.limit)
    if metric.value is None:
        value = decimal(Bound(metric.lower, metric.upper), apart_from=metric.limit)
    reach = " ({} to {})".format(*audit.ends(metric.low, metric.high)) if audit.confidence else ""
    return (
        f"By {view.title}, the {'least ratio' if name == RATIO else MEANINGS[name]} is "
        f"{value}{reach}; it must be {limit_phrase(name, metric.limit)}."
    ) + "".join(_extremes(audit, view, each) for each in measures_of([name]) if name != RATIO)


def _extremes(audit: Audit, view: ViewFindings, measure: str) -> str:
    """Say who is at each end of a gap."""
    rates = [
        ((group.rates | group.derived)[measure], spoken(group.group))
        for group in view.groups
        if group.compared and group.slice_rows.get(measure, -1) >= audit.policy.min_group_size
    ]
    ranked = sorted(rates, key=lambda pair: pair[0].lower)
    low, high = (f"{percent(rate)} for {name}" for rate, name in (ranked[0], ranked[-1]))
    return f" The {RATE_NAMES[measure]} runs from {low} to {high}."


def _why_undefined(view: ViewFindings, name: str) -> str:
    compared = [group.group for group in view.groups if group.compared]
    if len(compared) < 2:
        return "fewer than two groups are large enough to compare"
    reference = f"the reference, {group_name(view.reference or {})}"
    if view.reference not in compared:
        return f"{reference}, has too few rows to compare with"
    if measures_of([name]) != ["positive"]:
        return f"too few groups have the rows that the {MEANINGS[name]} needs"
    who = f"{reference}," if name == RATIO and view.reference_named else "the groups compared"
    return f"nobody in {who} is selected, so there is no ratio"


def _usual_rule(audit: Audit) -> list[str]:
    """Reviewers flag less than our verdict needs, so they are told where."""
    names = [spoken(group.group) for _, group in audit.rated() if group.usual_rule]
    if rest := names[_MOST_FINDINGS:]:
        names[_MOST_FINDINGS:] = [counted(len(rest), "more group")]
    limit = limit_text(audit.policy.min_ratio)
    rule = f"The usual rule, a ratio under {limit} and significantly under 1,"
    return [f"{rule} flags {in_words(names)}."] if names else []


def _lowest_raw(audit: Audit) -> list[str]:
    """Standardising can hide a gap, so the reader sees the raw one too."""
    ratios = [
        (raw.value, spoken(group.group), spoken(view.raw_reference))
        for view, group in audit.rated()
        if view.raw_reference and group.group != view.raw_reference
        if group.raw and (raw := group.raw.ratio) and raw.value is not None
    ]
    return [
        f"Before like is compared with like, the lowest ratio is "
        f"{audit.figure(value, audit.policy.min_ratio)}, for {name} against {reference}."
        for value, name, reference in sorted(ratios)[:1]
    ]


def _how_sure(audit: Audit) -> str:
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
    elif any(group.compared and group.absent_from for _, group in audit.rated()):
        more = "Some groups are absent from some strata, which widens their intervals."
    return f"At {level(audit.confidence)} confidence, the rows do not tell either way. {more}"


def _left_out(audit: Audit) -> list[str]:
    parts, needed = [], measures_of(audit.policy.deciding)
    if small := sum(bool(g.rows) and not g.compared for view in audit.views for g in view.groups):
        parts.append(counted(small, "small group"))
    least = max(audit.policy.min_group_size, 1)
    slices = (
        [g.slice_rows.get(name, 0) for name in needed] for _, g in audit.rated() if g.compared
    )
    if thin := sum(min(rows) < least for rows in slices):
        parts.append(f"the error rates of {counted(thin, 'group')} with few such rows")
    alone = (view for view in audit.views if view.unknown and not view.attributes[1:])
    parts += [f"{counted(view.unknown, 'row')} of unknown {view.title}" for view in alone]
    return [f"That leaves out {in_words(parts)}."] if parts else []


def strata_text(strata: Sequence[Mapping[str, str]]) -> str:
    more = [f"{len(rest):,} more"] if (rest := strata[_MOST_STRATA:]) else []
    return "; ".join([*map(group_name, strata[:_MOST_STRATA]), *more])


def gate_headline(audit: Audit, gate: Gate) -> Headline:
    beyond = " by more than chance explains" if audit.confidence else ""
    summary = {
        "holds": f"nothing is worse than in {gate.name}{beyond}.",
        "violated": f"the result is worse than in {gate.name}{beyond}.",
        "undecided": f"the result cannot be held against {gate.name}.",
    }[gate.verdict]
    why = list(gate.doubts)
    for pair in gate.worse:
        before = "was not compared" if pair.before is None else f"was {pair.before:.3f}"
        kind = "ratio" if pair.metric in RATIOS else "difference"
        whom = f"{pair.group} against {pair.against}"
        why.append(f"The {kind} ({pair.metric}) of {whom} {before}, and is now {pair.now:.3f}.")
    if gate.empty_views:
        why.append(f"Nothing can be compared by {in_words(gate.empty_views)}.")
    if gate.lost_groups:
        why.append(lost_text(gate.lost_groups))
    return Headline(GATE_WORDS[gate.verdict], confidence_words(audit.confidence), summary, why)
