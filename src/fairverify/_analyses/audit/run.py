"""One run of `audit`: compare the groups, try the other readings, and apply the gate."""

from dataclasses import replace

import numpy as np

from fairverify._analyses.audit.findings import Selection, Sources
from fairverify._analyses.audit.gate import Gate, StoredAudit, gate, stored_views
from fairverify._analyses.audit.report import AuditReport
from fairverify._assumptions import FOR_RATES, Alternative, Answer, earn
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, load_decided, people_of
from fairverify._binding.roles import require_sensitive
from fairverify._errors import InputError
from fairverify._json import as_json
from fairverify._metrics import readings
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import more_rows
from fairverify._options import Options
from fairverify._report.baseline import require_alike
from fairverify._report.panels import sample_subject

# One of the two audits may have no label, or have scores where the other has decisions.
_MAY_BE_ABSENT = ("label-positive", "positive", "lower-is-better")


def run(data: object, options: Options) -> AuditReport:
    if not options.question.group_shares:
        require_sensitive(options)
    baseline = StoredAudit.read(path) if (path := options.outputs.baseline) else None
    return analyse(load_decided(data, options), options, baseline)


def analyse(dataset: Dataset, options: Options, baseline: StoredAudit | None = None) -> AuditReport:
    people = people_of(dataset, options)
    if people.has_amounts and people.scores and not np.ptp(people.scores.values):
        raise InputError("The amount is the same in every row. Check the column, and --given.")
    found = Comparisons(people, options)
    # An intersection's sparse groups may follow from the controls by chance.
    for view in found.views:
        if isinstance(view, AmountView) and not view.grouping.attributes[1:]:
            view.refuse_unsound(options.reading.as_is)

    def ask(other: Alternative) -> Answer:
        return found.again(readings.under(other, people, options)).answer

    judgement, sources = found.judgement, Sources(found)
    earned = earn(judgement.verdict, readings.assumptions(found), ask)
    report = AuditReport(
        tuple(sources.views()),
        more_rows(people.size, judgement.growth) if judgement.growth else None,
        judgement.is_disputed,
        Selection(sources),
        people.strata.columns if people.strata else (),
        found.policy,
        options,
        sample_subject(people, found.groupings).after(earned),
    )
    if baseline is None:
        return report
    now = StoredAudit.of("", report.to_dict())
    require_alike(baseline.name, baseline.settings, now.settings, _MAY_BE_ABSENT)
    return replace(report, gate=_earned_gate(found, baseline, now))


def _earned_gate(found: Comparisons, before: StoredAudit, now: StoredAudit) -> Gate:
    people, options, confidence = found.people, found.options, found.confidence
    result = gate(before.name, before.views, now.views, found.policy, confidence)

    def has_worsened(other: People) -> Answer | None:
        """The groups that a reading leaves out are not lost."""
        again = Comparisons(other, options)
        views = stored_views(as_json(Sources(again).views()), options.question.estimate)
        worse = gate(before.name, before.views, views, again.policy, confidence).worse
        return Answer("violated") if worse else None

    def ask(other: Alternative) -> Answer | None:
        sides = readings.turns(other, options)
        if not any(sides.values()):
            return has_worsened(readings.under(other, people, options))
        # A baseline does not say who was in the same share at the other end of its scores.
        if people.cut and people.cut.rule != "threshold" and sides["decisions"]:
            return found.again(readings.under(other, people, options)).answer
        old, new = ({key: v.turned(**sides) for key, v in a.views.items()} for a in (before, now))
        return Answer(gate(before.name, old, new, found.policy, confidence).verdict)

    if result.verdict != "holds":
        return result
    assumptions = [
        *people.dataset.findings.about(FOR_RATES),
        *readings.about_rows(found, has_worsened),
        *readings.either_way_up(found, readings.about_controls),
        *readings.either_way_up(found, readings.about_cut_off),
        *readings.either_way_up(found, readings.about_left_out),
    ]
    return replace(result, doubts=earn("holds", assumptions, ask).doubts)
