"""One run of `audit`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairverify._analyses.audit.comparison import ViewComparison
from fairverify._analyses.audit.figures import ScoreReader
from fairverify._analyses.audit.findings import ViewFindings
from fairverify._analyses.audit.grouping import Grouping, mix_of
from fairverify._analyses.audit.outcome import RATIO, Selection
from fairverify._analyses.audit.people import People
from fairverify._analyses.audit.references import named_references
from fairverify._analyses.audit.report import AuditReport
from fairverify._analyses.audit.sweep import Sweep
from fairverify._binding.guess import as_is, is_among
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Ints
from fairverify._limits import MAX_GROUPS
from fairverify._metrics.confidence import FORMS, Finding, Judgement, judge, more_rows
from fairverify._metrics.definitions import Policy
from fairverify._options import Options, flag
from fairverify._populations.tally import Tally
from fairverify._report.subject import Subject
from fairverify._report.text import counted
from fairverify._verdict import Verdict


class Audit:
    def __init__(self, people: People, options: Options) -> None:
        self.people, self.options = people, options
        problem, own = people.problem, options.question
        self.confidence = float(options.question.confidence)
        self.policy = _policy(options, labelled=problem.labels is not None)
        self.groupings = _groupings(people)
        values = {each.name: _present(each.values, each.codes) for each in problem.attributes}
        values |= {each.name: list(each.values) for each in people.shares}
        self.references = named_references(own.reference, values)
        self.least_rows = max(self.policy.min_group_size, math.ceil(own.min_share * problem.size))

    def report(self) -> AuditReport:
        people, scores = self.people, self.people.scores
        comparisons = self._comparisons(people.favoured)
        judgement = self._judged(comparisons, self.policy)
        raw = self._comparisons(people.favoured, within=False) if people.strata else []
        raw_found = self._judged(raw, replace(self.policy, reported=(RATIO,), deciding=(RATIO,)))
        reader = ScoreReader(scores, people.problem.labels) if scores else None
        sweep = None
        if scores and self.options.audit.sweep:
            sweep = Sweep(people.problem, scores, people.strata)
        views = [
            self._view(
                own, found, (raw[at], raw_found.findings[at][RATIO]) if raw else None, reader, sweep
            )
            for at, (own, found) in enumerate(zip(comparisons, judgement.findings, strict=True))
        ]
        return AuditReport(
            tuple(views),
            self.confidence,
            more_rows(people.problem.size, judgement.growth) if judgement.growth else None,
            self._selection(),
            self._subject(judgement.verdict),
            self.policy,
            self.options.question.min_share,
            people.strata.columns if people.strata else (),
            tuple(each.name for each in people.shares),
        )

    def _comparisons(self, favoured: Bools, *, within: bool = True) -> list[ViewComparison]:
        strata = self.people.strata if within else None
        mix = mix_of(self.people.problem, favoured, strata) if strata else None
        return [
            ViewComparison(each, favoured, self.references, self.least_rows, strata, mix)
            for each in self.groupings
        ]

    def _judged(self, comparisons: Sequence[ViewComparison], policy: Policy) -> Judgement:
        return judge([each.view for each in comparisons], policy, self.confidence)

    @property
    def _may_be_a_risk(self) -> bool:
        """Whether there is a column of scores, and nobody said which end of it is good."""
        options, column = self.options, self.people.problem.model.variables[:1]
        if options.decisions.scores is None or options.question.lower_is_better:
            return False
        is_settled = is_among(column[0].name, options.reading.as_is)
        return not options.question.label_positive and not is_settled

    def _holds_with(self, favoured: Bools) -> bool:
        policy = replace(self.policy, reported=self.policy.deciding)
        return self._judged(self._comparisons(favoured), policy).verdict == "holds"

    def _ties_matter(self, tied: Bools) -> bool:
        """Where the best score alone overshoots, a draw among its holders keeps the ratios."""
        above = self.people.favoured & ~tied
        return not self._holds_with(above) if above.any() else bool(tied.all())

    def _view(
        self,
        own: ViewComparison,
        found: Mapping[str, Finding],
        raw: tuple[ViewComparison, Finding] | None,
        reader: ScoreReader | None,
        sweep: Sweep | None,
    ) -> ViewFindings:
        grouping = own.grouping
        figures = reader.by_group(grouping) if reader else [None] * len(grouping.names)
        groups = [
            own.group(at, found[RATIO], raw[0].estimate(at, raw[1]) if raw else None, figures)
            for at in range(len(grouping.names))
        ]
        law = {}
        # The rule is about people whose category is known.
        if not grouping.shares:
            if not (self.people.cut and self.people.cut.rule == "median"):
                law["selection"] = own.law_table(self.people.favoured)
            if median := self.people.median:
                law["scoring"] = own.law_table(median.favoured)
        return ViewFindings(
            grouping.attributes,
            grouping.unknown,
            own.reference_name,
            tuple(groups),
            own.named is not None,
            raw[0].reference_name if raw else None,
            found,
            self.policy,
            sweep.of(grouping, own.compared, own.named, own.mix) if sweep else None,
            law,
        )

    def _selection(self) -> Selection:
        people, cut, scores = self.people, self.people.cut, self.people.scores
        (selected,) = Tally(replace(people.problem, attributes=(), labels=None)).shares(
            people.favoured
        )
        return Selection(
            cut.rule if cut else "decisions" if self.options.decisions.model is None else "model",
            selected,
            scores.lower_is_better if scores else self.options.question.lower_is_better,
            cut.at if cut else None,
            cut.share if cut else None,
            int(cut.tied.sum()) if cut and cut.tied is not None else 0,
            people.median.at if people.median else None,
        )

    def _subject(self, verdict: Verdict) -> Subject:
        people, cut = self.people, self.people.cut
        subject = Subject.of(people.dataset)
        unknown = np.zeros(people.problem.size, np.bool_)
        for grouping in self.groupings:
            unknown |= grouping.is_unknown
        doubts, warnings = [], []
        tied = cut.tied if cut and verdict == "holds" else None
        if tied is not None and self._ties_matter(tied):
            doubts.append(
                f"The limits are met with the {counted(int(tied.sum()), 'row')} tied at "
                "the cut-off selected, but not clearly without them. Give the cut-off that is "
                "really used, with --threshold."
            )
        if people.problem.weights is not None and (idle := np.sum(people.problem.weights == 0)):
            warnings.append(f"A weight of 0 leaves out {counted(int(idle), 'row')}.")
        if people.favoured.all():
            warnings.append("Every row is selected, so no group can fall short. Check the cut-off.")
        elif not people.favoured.any():
            warnings.append("No row is selected, so no group can do better. Check the cut-off.")
        used = {FORMS[name].is_ratio for name in self.policy.deciding}
        for limit, is_ratio in (("max_gap", False), ("min_ratio", True)):
            if limit in self.options.given and is_ratio not in used:
                warnings.append(f"{flag(limit)} decides nothing. Add a --metric that it limits.")
        is_chosen = people.dataset.schema.is_outcome_chosen
        if verdict == "holds" and not is_chosen and not self._holds_with(~people.favoured):
            warnings.append(subject.direction_warning(["the limits"]))
        if verdict == "holds" and self._may_be_a_risk and not self._holds_with(~people.favoured):
            column = people.dataset.problem.model.variables[0].name
            warnings.append(
                f"A high {column!r} was taken as good. If it is a risk, the limits cannot be said "
                f"to hold: pass --lower-is-better. If not, {as_is([column])} says so."
            )
        return replace(
            subject,
            table=replace(subject.table, unknown_group_rows=int(unknown.sum())),
            sensitive=(*subject.sensitive, *(each.name for each in people.shares)),
            doubts=(*subject.doubts, *doubts),
            warnings=(*doubts, *warnings, *subject.warnings),
        )


def _policy(options: Options, *, labelled: bool) -> Policy:
    """Each view has a reference of its own, and the ratio to it is always reported."""
    chosen = options.question.metric or (RATIO,)
    asked = options.asking(metric=(*chosen, RATIO))
    policy = Policy.of(asked, labelled=labelled, reference={})
    deciding = tuple(name for name in policy.deciding if name in chosen)
    reported = (*deciding, *(name for name in policy.reported if name not in deciding))
    size = 30 if options.question.min_group_size is None else options.question.min_group_size
    return replace(policy, reported=reported, deciding=deciding, min_group_size=size)


def _groupings(people: People) -> list[Grouping]:
    """Each attribute alone, and then all together. Two sets of probabilities are never crossed,
    since nothing says how they go together.
    """
    problem, attributes = people.problem, people.problem.attributes
    sizes = [len(each.values) for each in attributes]
    if (size := math.prod(sizes) * max([1, *(len(s.values) for s in people.shares)])) > MAX_GROUPS:
        raise InputError(
            f"The attributes make {size:,} groups together, and the limit is {MAX_GROUPS:,}. Band "
            "numbers, as in --sensitive age:25,62, or use fewer attributes."
        )
    groupings = [Grouping(replace(problem, attributes=(each,))) for each in attributes]
    groupings += [Grouping(replace(problem, attributes=()), each) for each in people.shares]
    if attributes and people.shares:
        return groupings + [Grouping(problem, each) for each in people.shares]
    return [*groupings, Grouping(problem)] if len(attributes) > 1 else groupings


def _present(values: Sequence[str], codes: Ints) -> list[str]:
    rows = np.bincount(codes[codes >= 0], minlength=len(values))
    return [value for value, count in zip(values, rows, strict=True) if count]
