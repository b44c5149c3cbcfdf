"""One run of `audit`: compare the groups, try the other readings, and apply the gate."""

from dataclasses import replace
from pathlib import Path

from fairverify._analyses.audit.findings import Selection, Sources
from fairverify._analyses.audit.gate import Gate, StoredAudit, stored_views
from fairverify._analyses.audit.report import AuditReport
from fairverify._assumptions import FOR_RATES, Alternative, Answer, earn
from fairverify._binding.dataset import Dataset
from fairverify._binding.pairing import require_sensitive
from fairverify._binding.people import People, load_decided, people_of
from fairverify._errors import InputError
from fairverify._json import as_json
from fairverify._metrics import readings
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import more_rows
from fairverify._options import Options
from fairverify._report.baseline import require_alike, stored_report
from fairverify._report.panels import sample_subject

# One of the two audits may have no label, or have scores where the other has decisions.
_MAY_BE_ABSENT = ("label-positive", "positive", "lower-is-better")


def run(data: object, options: Options) -> AuditReport:
    if not options.question.group_shares:
        require_sensitive(options)
    if (path := options.outputs.baseline) is None:
        return analyse(load_decided(data, options), options)
    with stored_report(path, "an audit", "audit") as document:
        baseline = StoredAudit(Path(path).name, document)
    return analyse(load_decided(data, options), options, baseline)


def analyse(dataset: Dataset, options: Options, baseline: StoredAudit | None = None) -> AuditReport:
    people = people_of(dataset, options)
    found = Comparisons(people, options)
    # Only the question as asked is refused. Another reading must still give its answer.
    for view in found.views:
        if isinstance(view, AmountView) and view.flaw:
            raise InputError(view.flaw)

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
    now = StoredAudit("", report.to_dict())
    require_alike(baseline.name, baseline.settings, now.settings, _MAY_BE_ABSENT)
    return replace(report, gate=_earned_gate(found, baseline, now))


def _earned_gate(found: Comparisons, before: StoredAudit, now: StoredAudit) -> Gate:
    people, options = found.people, found.options
    gate = Gate(before.name, before.views, now.views, found)

    def has_worsened(other: People) -> Answer | None:
        """The groups that a reading leaves out are not lost."""
        again = Comparisons(other, options)
        views = stored_views(as_json(Sources(again).views()), options.question.estimate)
        return Answer("violated") if Gate(before.name, before.views, views, again).worse else None

    def ask(other: Alternative) -> Answer | None:
        sides = readings.turns(other, options)
        if not any(sides.values()):
            return has_worsened(readings.under(other, people, options))
        # A baseline does not say who was in the same share at the other end of its scores.
        if people.cut and people.cut.rule != "threshold" and sides["decisions"]:
            return found.again(readings.under(other, people, options)).answer
        old, new = ({key: v.turned(**sides) for key, v in a.views.items()} for a in (before, now))
        return Answer(Gate(before.name, old, new, found).verdict)

    if gate.verdict == "holds":
        assumptions = [*people.dataset.findings.about(FOR_RATES)]
        assumptions += readings.about_rows(found, has_worsened)
        for about in (readings.about_controls, readings.about_cut_off, readings.about_left_out):
            assumptions += readings.either_way_up(found, about)
        gate.doubts += earn("holds", assumptions, ask).doubts
    return gate
