"""One run of `segments`: the search in each view, the test of its findings, and other readings."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import chain
from statistics import NormalDist

import numpy as np

from fairverify._analyses.segments.report import Count, Finding, SegmentReport
from fairverify._assumptions import Alternative, Answer, Assumption, as_is, earn, is_among
from fairverify._binding.bins import Binned, condition, head_counts, searched_columns
from fairverify._binding.dataset import Dataset
from fairverify._binding.people import People, load_decided, people_of
from fairverify._clock import Clock
from fairverify._engines.segments.axes import Segment, rows_inside, seconds_needed, segment_count
from fairverify._engines.segments.search import Search, Space, Target, gap_score
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.variables import group_name
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.confidence import Evidence, Interval, Proportion, least_ratio
from fairverify._metrics.readings import assumptions, either_way_up, under
from fairverify._models.prediction.rows import cores
from fairverify._options import Options, flag
from fairverify._report.panels import sample_subject

# A segment is a near copy of a worse one that holds this share of its rows.
_NEAR_COPY = 0.5
# Of the segments' chance of error. The shorter ones are far fewer, so the rest goes a long way.
_FOR_LONGEST = 0.85
# Up to this limit, a pair that is on it one way round is well clear of it the other way.
_ONE_WAY = Fraction(9, 10)
_SECONDS = 60
# So many segments are tested however few are shown, so that `--show` cannot change the verdict.
_FEWEST_TESTED = 10
# A few people never show anything without an allowance for chance.
_USUAL_CONFIDENCE = 0.95
# Of the segments' chance of error: for conjunctions, and for single values.
_SHARES = 0.97, 0.03
# A finding, and the rows of its segment.
Placed = tuple[Finding, Bools]


@dataclass(frozen=True, eq=False)
class View:
    """One way to divide people into groups, or everyone as one group for error rates."""

    names: Sequence[Mapping[str, str]]
    target: Target

    @cached_property
    def totals(self) -> list[Count]:
        return self.counts(slice(None))

    @property
    def share_of_pairs(self) -> float:
        """As in an audit, two groups that are compared both ways round count as one pair."""
        bars = self.target.bars
        return len({*map(frozenset, bars)}) / len(bars) if max(bars.values()) <= _ONE_WAY else 1

    def counts(self, rows: Bools | slice) -> list[Count]:
        target = self.target
        classes = 2 * (target.groups[rows].astype(np.intp) + 1) + target.hits[rows]
        people = None if target.people is None else target.people[rows]
        table = np.bincount(classes, people, 2 * len(self.names) + 2).astype(int).reshape(-1, 2)
        named = zip(self.names, table[1:].tolist(), strict=True)
        return [Count(name, misses + hits, hits) for name, (misses, hits) in named]

    def score(self, counts: Sequence[Count], group: int, reference: int) -> float:
        """Score a pair in a segment. It is -1 with too few people, or within the bar."""
        count, base, bar = counts[group], counts[reference], self.target.bars[group, reference]
        is_beyond = count.rate > bar if group == reference else count.rate < bar * base.rate
        if not is_beyond or min(count.people, base.people) < self.target.least:
            return -1
        if group == reference:
            return math.sqrt(count.people / self.totals[0].people) * (count.rate - bar)
        return gap_score(count.hits, count.people, base.hits, base.people, float(bar))


def _views_of(whole: Comparisons, least: int) -> Iterator[View]:
    """Where a group fails in the whole table, its own ratio there replaces the limit."""
    people, question, heads = whole.people, whole.options.question, head_counts(whole.people)
    if not people.problem.attributes:
        labels = people.problem.labels
        assert labels is not None
        view = View(
            [{}], Target(np.minimum(labels, 0), labels != people.favoured, {}, least, heads)
        )
        (everyone,) = view.totals
        if everyone.people:
            allowed = question.max_gap if "max_gap" in whole.options.given else 0
            view.target.bars[0, 0] = everyone.rate + allowed
        yield view
        return
    (metric, *others), limit = whole.policy.deciding, question.min_ratio
    for compared, findings in zip(whole.views, whole.judgement.findings, strict=True):
        groups = compared.grouping.problem.row_groups
        view = View(compared.grouping.names, Target(groups, people.favoured, {}, least, heads))
        rates = [count.rate for count in view.totals]
        failing = {g for g, found in findings[metric].groups.items() if found.verdict == "violated"}
        named = compared.named if metric == RATIO and not others else None
        for group, base in itertools.permutations(compared.compared, 2):
            if named in (None, base):
                is_lowered = group in failing and rates[base]
                bar = min(limit, rates[group] / rates[base]) if is_lowered else limit
                view.target.bars[group, base] = bar
        yield view


@dataclass(frozen=True, eq=False)
class Hunt:
    """Searches one space in some views, and divides a `chance` of error among the comparisons.

    With a chance of 0, figures are taken at face value.
    """

    space: Space[Binned]
    searches: Mapping[View, Search]
    chance: float
    is_complete: bool

    @cached_property
    def tested(self) -> int:
        return int(sum(search.tested.sum() for search in self.searches.values()))

    @cached_property
    def tails(self) -> Floats:
        """By number of conditions, the chance that each end of an interval is wrong."""
        comparisons = np.zeros(depth := len(self.space.combinations))
        for view, search in self.searches.items():
            # After a search that was cut short, all that it could have tested count.
            most = segment_count(self.space.axes, depth) * len(view.target.bars)
            comparisons += search.tested * view.share_of_pairs if self.is_complete else most
        shares = np.full(depth, (1 - _FOR_LONGEST) / max(depth - 1, 1))
        shares[-1] = 1 - shares[:-1].sum()
        return np.minimum.accumulate(self.chance * shares / np.maximum(comparisons, 1))

    def hides_much(self) -> bool:
        """Whether a segment that was left out for its few people scores enough to be tested."""
        needed = [NormalDist().inv_cdf(tail) ** 2 if tail else 0 for tail in self.tails]
        return any((search.hidden > needed).any() for search in self.searches.values())

    def findings(self, most: int) -> list[Placed]:
        """Find the worst segments of each view, and fold the near copies together."""
        kept: list[Placed] = []
        for view, search in self.searches.items():
            listed = len(kept)
            for segment in itertools.islice(search.worst(), 2 * most):
                kept = _folded([*kept, *self._tested(view, segment)])
                if len(kept) - listed >= most:
                    break
            # A short segment can be significant where a longer one with a higher score is not.
            if not any(finding.significant for finding, _ in kept):
                shorter = [found for short in search.leaders for found in self._tested(view, short)]
                kept = _folded([*kept, *(found for found in shorter if found[0].significant)])
        return kept

    def _tested(self, view: View, segment: Segment) -> list[Placed]:
        """Give the group that does worst in a segment, and any other that clearly falls short."""
        columns, target = self.space.axes, view.target
        where = " and ".join(condition(columns[column], span) for column, span in segment.items())
        counts = view.counts(rows := rows_inside(columns, segment))
        size = int(rows.sum() if target.people is None else target.people[rows].sum())
        scores = {pair: view.score(counts, *pair) for pair in target.bars}
        worst: dict[int, Finding] = {}
        for (group, reference), score in sorted(scores.items(), key=lambda item: -item[1]):
            if score >= 0 and group not in worst:
                count, base = counts[group], None if group == reference else counts[reference]
                bar = target.bars[group, reference]
                figure = _figure(count, base, self.tails[len(segment) - 1])
                is_clear = not self.chance or (figure.high < bar if base else figure.low > bar)
                worst[group] = Finding(where, size, score, is_clear, bar, figure, count, base)
        return [(f, rows) for place, f in enumerate(worst.values()) if f.significant or not place]


def _figure(count: Count, base: Count | None, tail: float) -> Interval:
    value = count.rate / base.rate if base else count.rate
    if not tail:
        return Interval(value, float(value), float(value))
    sides = [Proportion.counted(side.hits, side.people) for side in (count, base) if side]
    band = Evidence(sides).band(tail)
    if base is None:
        return Interval(value, band.low.item(), band.high.item())
    low, inverse = least_ratio(band, band.take([1, 0])).tolist()
    return Interval(value, low, 1 / max(inverse, 1e-9))


def _folded(found: Sequence[Placed]) -> list[Placed]:
    """Order findings, and keep the first of any about much the same rows and the same people."""

    def is_copy(new: Placed, old: Placed) -> bool:
        fewer, more = sorted((new[0].group.items(), old[0].group.items()), key=len)
        shared, rows = map(np.count_nonzero, (new[1] & old[1], new[1]))
        return fewer <= more and bool(shared >= _NEAR_COPY * rows)

    kept: list[Placed] = []
    for new in sorted(found, key=lambda placed: (not placed[0].significant, -placed[0].score)):
        if not any(is_copy(new, old) for old in kept):
            kept.append(new)
    return kept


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
    return [finding for finding, _ in _folded(found)]


class _Run:
    def __init__(self, people: People, options: Options) -> None:
        self.people, self.options, self.notes = people, options, list[str]()
        self.whole = Comparisons(people, options).again(people)
        self.least, self.depth = self.whole.least_rows, options.segments.depth
        self.columns, singles = searched_columns(people, options, self.least, self.notes)
        self.views = [*_views_of(self.whole, self.least)]
        seconds = options.budget.time_limit if "time_limit" in options.given else _SECONDS
        self.jobs = min(options.budget.jobs or cores(), cores())
        _refuse_if_too_large(self.views, self.columns, self.depth, seconds, self.jobs)
        self.clock = Clock(seconds)
        self.spaces = self._spaces(self.columns, singles)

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
        hunts = self._hunts(whole, spaces, [*_views_of(whole, self.least)], whole.confidence)
        return self._answer(whole, hunts, _worst(hunts, 1))

    def _about_left_out(self, hunts: Sequence[Hunt], whole: Comparisons) -> Iterator[Assumption]:
        """Question leaving out, in a segment, a group's few people and those of unknown group."""
        people, question = whole.people, self.options.question

        def failure(views: list[View]) -> Answer | None:
            confidence = whole.confidence or _USUAL_CONFIDENCE
            return self._failure(_worst(self._hunts(whole, self.spaces, views, confidence), 1))

        def among_few() -> Answer | None:
            is_ruled_out = whole is self.whole and not any(hunt.hides_much() for hunt in hunts)
            return None if is_ruled_out else failure([*_views_of(whole, 1)])

        if whole.groupings and question.min_group_size is None and not question.min_share:
            what = f"A group is left out of a segment where it has under {self.least} people."
            other = Alternative("each is judged on its few rows", answer=among_few)
            yield Assumption("groups", what, "--min-group-size", alternatives=(other,))
        views = _views_of(whole, self.least)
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
