"""One run of `audit`: compare the groups, try the other readings, and apply the gate."""

from dataclasses import replace

import numpy as np

from fairverify._analyses.audit.describe import Describer
from fairverify._analyses.audit.findings import Selection, as_json
from fairverify._analyses.audit.gate import Gate, StoredAudit, gate, stored_views
from fairverify._analyses.audit.report import AuditReport
from fairverify._analyses.audit.wording import Audit
from fairverify._assumptions import FOR_RATES, Alternative, Answer, earn
from fairverify._binding.cuts import at_median
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, load_decided, people_of
from fairverify._binding.roles import require_sensitive
from fairverify._errors import InputError
from fairverify._metrics import readings
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import more_rows
from fairverify._options import Options
from fairverify._populations.tally import Tally
from fairverify._report.subject import Subject
from fairverify._report.text import counted


def run(data: object, options: Options) -> AuditReport:
    if not options.question.group_shares:
        require_sensitive(options)
    baseline = StoredAudit.read(path) if (path := options.outputs.baseline) else None
    return analyse(load_decided(data, options), options, baseline)


def analyse(dataset: Dataset, options: Options, baseline: StoredAudit | None = None) -> AuditReport:
    people = people_of(dataset, options)
    if people.controls is not None and people.scores and not np.ptp(people.scores.values):
        raise InputError("The amount is the same in every row. Check the column, and --given.")
    found = Comparisons(people, options)
    # An intersection's sparse groups may follow from the controls by chance.
    for view in found.views:
        if isinstance(view, AmountView) and not view.grouping.attributes[1:]:
            view.refuse_unsound(options.reading.as_is)

    def ask(other: Alternative) -> Answer:
        return found.again(readings.under(other, people, options)).answer

    earned = earn(found.judgement.verdict, readings.assumptions(found), ask)
    describer, growth = Describer(found), found.judgement.growth
    audit = Audit(
        describer.views(),
        _selection(describer),
        _subject(found).after(earned),
        found.policy,
        options,
        people.strata.columns if people.strata else (),
        more_rows(people.size, growth) if growth else None,
        any(finding.is_disputed for *_, finding in found.deciding()),
    )
    if baseline:
        now = StoredAudit.of("", AuditReport.of(audit).to_dict())
        audit = replace(audit, gate=_earned_gate(found, baseline, now))
    return AuditReport.of(audit)


def _earned_gate(found: Comparisons, before: StoredAudit, now: StoredAudit) -> Gate:
    people, options = found.people, found.options
    result = gate(before, now, found.policy, found.confidence)

    def has_worsened(other: People) -> Answer | None:
        """The groups that a reading leaves out are not lost."""
        again = Comparisons(other, options)
        views = stored_views(as_json(Describer(again).views()), options.question.estimate)
        worse = gate(before, replace(now, views=views), again.policy, found.confidence).worse
        return Answer("violated") if worse else None

    def ask(other: Alternative) -> Answer | None:
        sides = readings.turns(other, options)
        if not any(sides.values()):
            return has_worsened(readings.under(other, people, options))
        # A baseline does not say who was in the same share at the other end of its scores.
        if people.cut and people.cut.rule != "threshold" and sides["decisions"]:
            return found.again(readings.under(other, people, options)).answer
        turned = gate(before.turned(**sides), now.turned(**sides), found.policy, found.confidence)
        return Answer(turned.verdict)

    if result.verdict != "holds":
        return result
    assumptions = [
        *people.dataset.findings.about(FOR_RATES),
        *readings.about_rows(found, has_worsened),
        *readings.either_way_up(found, readings.about_cut_off),
        *readings.either_way_up(found, readings.about_left_out),
    ]
    return replace(result, doubts=earn("holds", assumptions, ask).doubts)


def _selection(describer: Describer) -> Selection:
    people, source = describer.people, describer.found.options.decisions
    problem, cut, scores, median = people.problem, people.cut, people.scores, describer.median
    (selected,) = Tally(replace(problem, attributes=(), labels=None)).shares(people.favoured)
    weighted = median
    if median and scores and problem.weights is not None:
        weighted = at_median(scores, problem.weights)
    given = next((name for name, value in vars(source).items() if value is not None), "model")
    return Selection(
        cut.rule if cut else given,
        selected if people.controls is None else None,
        bool(scores and scores.lower_is_better),
        cut.at if cut else None,
        cut.asked if cut and cut.rule == "top" else None,
        problem.heads(cut.tied) if cut and cut.tied is not None else 0,
        weighted.at if weighted else None,
        median.at if median else None,
    )


def _subject(found: Comparisons) -> Subject:
    people, notes = found.people, []
    subject, weights = Subject.of(people.dataset), people.problem.weights
    unknown = np.any([grouping.is_unknown for grouping in found.groupings], axis=0)
    warnings = list(subject.warnings)
    if weights is not None and not people.problem.is_counted and (idle := np.sum(weights == 0)):
        warnings.append(f"A weight of 0 leaves out {counted(int(idle), 'row')}.")
    if (chances := people.dataset.problem.chances) is not None and chances.dtype != np.bool_:
        notes.append(f"Each decision was drawn, with --seed {found.options.budget.seed}.")
    return replace(
        subject,
        table=replace(subject.table, unknown_group_rows=int(unknown.sum())),
        sensitive=(*subject.sensitive, *(shares.name for shares in people.shares)),
        notes=(*subject.notes, *notes),
        warnings=tuple(warnings),
    )
