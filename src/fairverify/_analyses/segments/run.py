"""One run of `segments`: the search, and the other readings that a pass must survive."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fairverify._analyses.segments.columns import searched_columns
from fairverify._analyses.segments.hunt import Hunt, View, folded, views_of
from fairverify._analyses.segments.report import Finding, SegmentReport
from fairverify._assumptions import Alternative, Answer, Assumption, as_is, earn, is_among
from fairverify._binding.bins import Binned
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, load_decided, people_of
from fairverify._clock import Clock
from fairverify._engines.segments.axes import seconds_needed, segment_count
from fairverify._engines.segments.search import Search, Space
from fairverify._errors import InputError, listing
from fairverify._ir.variables import group_name
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.readings import assumptions, either_way_up, under
from fairverify._models.prediction.rows import cores
from fairverify._options import Options, flag
from fairverify._report.panels import sample_subject

_SECONDS = 60
# So many segments are tested however few are shown, so that `--show` cannot change the verdict.
_FEWEST_TESTED = 10
# A few people never show anything without an allowance for chance.
_USUAL_CONFIDENCE = 0.95
# Of the segments' chance of error: for conjunctions, and for single values.
_SHARES = 0.97, 0.03


def run(data: object, options: Options) -> SegmentReport:
    return analyse(load_decided(data, options), options)


def analyse(dataset: Dataset, options: Options) -> SegmentReport:
    _check(dataset, options)
    return _Run(people_of(dataset, options), options).report()


def _check(dataset: Dataset, options: Options) -> None:
    question, has_groups = options.question, bool(dataset.problem.attributes)
    if question.weight is not None or question.group_shares:
        raise InputError(
            "segments counts whole people, so it takes neither --weight nor --group-shares. If the "
            "weights are numbers of people, pass them as --count."
        )
    if not has_groups and dataset.problem.labels is None:
        raise InputError("Give --sensitive to look for a broken limit, or --label for many errors.")
    unmet = {"within", "max_gap"} if has_groups else {"within", "min_ratio", "metric"}
    if set(question.metric) - {RATIO, "disparate_impact"}:
        unmet.add("metric")
    for name in sorted(unmet.intersection(options.given)):
        raise InputError(
            f"segments cannot honour {flag(name)} here. With --sensitive it holds ratios of "
            "selection rates to --min-ratio, and without it error rates to --max-gap."
        )


def _refuse_if_too_large(
    views: Sequence[View], columns: Sequence[Binned], depth: int, seconds: float, jobs: int
) -> None:
    shapes = [(len({*chain(*v.target.bars)}), len(v.target.bars)) for v in views]

    def fits(some: Sequence[Binned], conditions: int) -> bool:
        needed = sum(seconds_needed(some, conditions, *shape) for shape in shapes)
        return needed < seconds * jobs

    if fits(columns, depth):
        return
    simplest = sorted(columns, key=lambda column: (column.size, len(column.spans)))
    count = bisect_left(range(1, len(columns)), True, key=lambda n: not fits(simplest[:n], depth))
    ways = [f"--depth {less}" for less in range(depth - 1, 0, -1) if fits(columns, less)][:1]
    ways += [f"--by for {count:,} columns, as {listing(c.name for c in simplest[:count])}"][:count]
    raise InputError(
        f"A search of {len(columns):,} columns at --depth {depth} is too large for {seconds:g} "
        "seconds, or for memory. "
        + (f"It would fit with {', or with '.join(ways)}. " if ways else "")
        + "Fewer --bins, a --reference, --no-cross or a longer --time-limit can help too."
    )


def _worst(hunts: Sequence[Hunt], most: int) -> list[Finding]:
    """List the worst conjunctions, and the single values that clearly fail."""
    found = hunts[0].findings(most)
    found += [one for hunt in hunts[1:] for one in hunt.findings(most) if one[0].significant]
    return [finding for finding, _ in folded(found)]


class _Run:
    def __init__(self, people: People, options: Options) -> None:
        self.people, self.options, self.notes = people, options, list[str]()
        self.whole = Comparisons(people, options).again(people)
        self.least, self.depth = self.whole.least_rows, options.segments.depth
        self.columns, singles = searched_columns(people, options, self.least, self.notes)
        self.views = [*views_of(self.whole, self.least)]
        seconds = options.budget.time_limit if "time_limit" in options.given else _SECONDS
        self.jobs = min(options.budget.jobs or cores(), cores())
        _refuse_if_too_large(self.views, self.columns, self.depth, seconds, self.jobs)
        self.clock, self.spaces = Clock(seconds), self._spaces(self.columns, singles)

    def report(self) -> SegmentReport:
        whole, show = self.whole, self.options.segments.show
        hunts = self._hunts(whole, self.spaces, self.views, whole.confidence)
        findings = _worst(hunts, max(show, _FEWEST_TESTED))
        answer, is_complete = self._answer(whole, hunts, findings), not self.clock.ran_out
        unstated = assumptions(whole, self._ask)
        if answer.verdict == "holds":
            unstated += either_way_up(whole, partial(self._about_left_out, hunts))
        earned = earn(
            answer.verdict,
            unstated,
            lambda other: self._ask(under(other, self.people, self.options)),
            passing="none-found",
        )
        self.notes.append(f"The good outcome is {self.people.outcome}.")
        return SegmentReport(
            "none-found" if earned.verdict == "holds" else earned.verdict,
            tuple(findings[:show]),
            segment_count(self.columns, self.depth),
            whole.confidence,
            tuple(column.name for column in self.columns),
            min(self.depth, len(self.columns)),
            self.least,
            sum(hunt.tested for hunt in hunts),
            is_complete,
            whole.answer if whole.groupings else self.views[0].totals[0],
            answer.detail if answer.verdict == "undecided" else "",
            sample_subject(self.people, whole.groupings, self.notes).after(earned),
        )

    def _spaces(self, columns: list[Binned], singles: list[Binned]) -> list[Space[Binned]]:
        return [Space(columns, self.depth), *([Space(singles, 1)] if singles else [])]

    def _hunts(
        self, whole: Comparisons, spaces: list[Space[Binned]], views: list[View], confidence: float
    ) -> list[Hunt]:
        """Search the conjunctions and, where chance is allowed for, the single values."""
        chance, hunts = confidence and 1 - confidence, []
        # Half goes to the whole table, unless that is clear of the limit and cannot fail by chance.
        if whole.groupings and not (whole.confidence and whole.judgement.verdict == "holds"):
            chance /= 2
        for space, share in zip(spaces, _SHARES if chance else [1], strict=False):
            searched = (view for view in views if view.target.bars)
            searches = {v: Search(space, v.target, self.jobs, self.clock) for v in searched}
            hunts.append(Hunt(space, searches, chance * share, not self.clock.ran_out))
        return hunts

    def _answer(self, whole: Comparisons, hunts: list[Hunt], findings: list[Finding]) -> Answer:
        """Give the verdict, with `holds` for `none-found`."""
        if whole.judgement.verdict == "violated":
            return whole.answer
        if failure := self._failure(findings):
            return failure
        overall = [(view.grouping, finding) for view, _, finding in whole.deciding()]
        if not hunts[0].tested or any(not (f.value or g.attributes[1:]) for g, f in overall):
            return Answer("undecided", f"nothing can be compared at --min-group-size {self.least}")
        # Chance leaves most small tables undecided, so only a sign of a shortfall withholds a pass.
        for grouping, finding in overall:
            if finding.value and finding.value.upper < whole.policy.min_ratio and finding.high < 1:
                sign = "is under the limit, and significantly under 1"
                return Answer("undecided", f"the whole table's ratio by {grouping.title} {sign}")
        return Answer("holds")

    def _failure(self, findings: Sequence[Finding]) -> Answer | None:
        if findings and (first := findings[0]).significant:
            who = f"for {group_name(first.group)} " if first.group else ""
            return Answer("violated", f"{who}where {first.where}")
        cut_short = Answer("undecided", "the search needs a longer --time-limit or a lower --depth")
        return cut_short if self.clock.ran_out else None

    def _ask(self, people: People) -> Answer:
        whole, spaces = self.whole.again(people), self.spaces
        if whole.judgement.verdict == "violated":
            return whole.answer
        if people.rows is not self.people.rows:
            spaces = self._spaces(*searched_columns(people, self.options, self.least, []))
        hunts = self._hunts(whole, spaces, [*views_of(whole, self.least)], whole.confidence)
        return self._answer(whole, hunts, _worst(hunts, 1))

    def _about_left_out(self, hunts: Sequence[Hunt], whole: Comparisons) -> Iterator[Assumption]:
        """Question leaving out, in a segment, a group's few people and those of unknown group."""
        people, question = whole.people, self.options.question

        def failure(views: list[View]) -> Answer | None:
            confidence = whole.confidence or _USUAL_CONFIDENCE
            return self._failure(_worst(self._hunts(whole, self.spaces, views, confidence), 1))

        def among_few() -> Answer | None:
            is_ruled_out = whole is self.whole and not any(hunt.hides_much() for hunt in hunts)
            return None if is_ruled_out else failure([*views_of(whole, 1)])

        if whole.groupings and question.min_group_size is None and not question.min_share:
            what = f"A group is left out of a segment where it has under {self.least} people."
            other = Alternative("each is judged on its few rows", answer=among_few)
            yield Assumption("groups", what, "--min-group-size", alternatives=(other,))
        views = views_of(whole, self.least)
        for attribute, view in zip(people.problem.attributes, views, strict=False):
            name, added = attribute.name, len(view.names)
            blanks = people.dataset.findings.blanks.get(name)
            if blanks is None or not blanks.any() or is_among(name, self.options.reading.as_is):
                continue
            groups = np.where(blanks[people.rows], added, view.target.groups.astype(np.int32))
            bars = {(added, base): question.min_ratio for _, base in view.target.bars}
            target = replace(view.target, groups=groups, bars=bars)
            answer = partial(failure, [View([*view.names, {name: "(unknown)"}], target)])
            what = f"People whose {name!r} is unknown are left out of each segment."
            other = Alternative("they are a group", answer=answer)
            yield Assumption("groups", what, as_is([name]), alternatives=(other,))
