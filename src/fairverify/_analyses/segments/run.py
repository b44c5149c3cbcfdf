"""One run of `segments`: the search, and the other readings that a pass must survive."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain

import numpy as np

from fairverify._analyses.segments.columns import searched_columns
from fairverify._analyses.segments.hunt import USUAL_CONFIDENCE, Hunt, View, views_of
from fairverify._analyses.segments.report import SegmentReport
from fairverify._assumptions import Alternative, Answer, Assumption, earn
from fairverify._binding.bins import Binned
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, people_of
from fairverify._clock import Clock
from fairverify._engines.segments.axes import seconds_needed, segment_count
from fairverify._engines.segments.search import Space
from fairverify._errors import InputError, listing
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.readings import assumptions, under
from fairverify._models.prediction.rows import cores
from fairverify._options import Options, flag
from fairverify._report.subject import Subject

_SECONDS = 60
# So many segments are tested however few are shown, so that `--show` cannot change the verdict.
_FEWEST_TESTED = 10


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


class _Run:
    def __init__(self, people: People, options: Options) -> None:
        self.people, self.options, self.notes = people, options, list[str]()
        self.whole = Comparisons(people, options).again(people)
        self.least, self.depth = self.whole.least_rows, options.segments.depth
        self.columns = searched_columns(people, options, self.least, self.notes)
        self.views = [*views_of(self.whole, self.least)]
        seconds = options.budget.time_limit if "time_limit" in options.given else _SECONDS
        jobs = min(options.budget.jobs or cores(), cores())
        _refuse_if_too_large(self.views, self.columns, self.depth, seconds, jobs)
        self.clock, self.space = Clock(seconds), Space(self.columns, self.depth)
        self.hunt = Hunt(self.whole, self.space, self.views, self.clock)

    def report(self) -> SegmentReport:
        hunt, show = self.hunt, self.options.segments.show
        findings = hunt.findings(max(show, _FEWEST_TESTED))
        self.answer = hunt.answer(findings)
        unstated = [*assumptions(self.whole, self._ask), *self._about_few()]
        earned = earn(
            self.answer.verdict,
            unstated,
            lambda other: self._ask(under(other, self.people, self.options)),
            passing="none-found",
        )
        subject = Subject.of(self.people.dataset)
        subject = replace(subject, notes=(*self.notes, *subject.notes)).after(earned)
        return SegmentReport(
            "none-found" if earned.verdict == "holds" else earned.verdict,
            tuple(findings[:show]),
            segment_count(self.columns, self.depth),
            self.whole.confidence,
            tuple(column.name for column in self.columns),
            min(self.depth, len(self.columns)),
            self.least,
            int(hunt.tested.sum()),
            hunt.is_complete,
            self.whole.answer if self.whole.groupings else self.views[0].totals[0],
            subject,
        )

    def _ask(self, people: People) -> Answer:
        whole, space = self.whole.again(people), self.space
        views = [*views_of(whole, self.least)]
        if whole.groupings and whole.judgement.verdict == "violated":
            return whole.answer
        if people.rows is not self.people.rows:
            space = Space(searched_columns(people, self.options, self.least, []), self.depth)
        elif not whole.groupings and np.array_equal(
            views[0].target.hits, self.views[0].target.hits
        ):
            return self.answer
        hunt = Hunt(whole, space, views, self.clock)
        return hunt.answer(hunt.findings(1))

    def _about_few(self) -> list[Assumption]:
        """Question leaving out a group's few people in a segment, where they seem to fare badly."""
        question = self.options.question
        is_stated = question.min_group_size is not None or question.min_share
        if is_stated or self.answer.verdict != "holds" or not self.hunt.hides_much:
            return []

        def answer() -> Answer | None:
            confidence = question.confidence or Fraction(str(USUAL_CONFIDENCE))
            whole = Comparisons(self.people, self.options.asking(confidence=confidence))
            hunt = Hunt(whole, self.space, [*views_of(whole, 1)], self.clock)
            found = hunt.answer(hunt.findings(1))
            return None if found.verdict == "holds" else found

        what = f"A group is left out of a segment where it has under {self.least} people."
        other = Alternative("each is judged on its few rows", answer=answer)
        return [Assumption("groups", what, "--min-group-size", alternatives=(other,))]
