"""One question put to every segment: the search in each view, and the test of what it finds."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

import numpy as np

from fairverify._analyses.segments.columns import condition
from fairverify._analyses.segments.findings import Count, Finding, Interval, Overall
from fairverify._assumptions import Answer
from fairverify._binding.bins import Binned, head_counts
from fairverify._clock import Clock
from fairverify._engines.segments.axes import Segment, rows_inside, seconds_needed, segment_count
from fairverify._engines.segments.cubes import gap_score
from fairverify._engines.segments.search import Search, Space, Target
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import rational
from fairverify._ir.describe import group_name
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.proportions import Evidence, Proportion, least_ratio
from fairverify._models.prediction.rows import cores

# Two segments are near copies if this share of the rows in either are in both.
_NEAR_COPY = 0.5
# A few people never show anything without an allowance for chance.
USUAL_CONFIDENCE = 0.95


@dataclass(frozen=True, eq=False)
class View:
    """One way to divide people into groups, or everyone as one group for error rates."""

    names: Sequence[Mapping[str, str]]
    target: Target

    def counts(self, rows: Bools | slice = slice(None)) -> list[Count]:
        target = self.target
        classes = 2 * (target.groups[rows].astype(np.intp) + 1) + target.hits[rows]
        people = None if target.people is None else target.people[rows]
        table = np.bincount(classes, people, 2 * len(self.names) + 2).astype(int).reshape(-1, 2)
        named = zip(self.names, table[1:].tolist(), strict=True)
        return [Count(name, misses + hits, hits) for name, (misses, hits) in named]


def views_of(whole: Comparisons, least: int) -> Iterator[View]:
    """Where a group fails in the whole table, its own ratio there replaces the limit."""
    people, question, heads = whole.people, whole.options.question, head_counts(whole.people)
    if not people.problem.attributes:
        labels = people.problem.labels
        assert labels is not None
        view = View(
            [{}], Target(np.minimum(labels, 0), labels != people.favoured, {}, least, heads)
        )
        (everyone,) = view.counts()
        if everyone.people:
            allowed = question.max_gap if "max_gap" in whole.options.given else 0
            view.target.bars[0, 0] = Fraction(everyone.hits, everyone.people) + allowed
        yield view
        return
    for compared, findings in zip(whole.views, whole.judgement.findings, strict=True):
        groups = compared.grouping.problem.row_groups
        view = View(compared.grouping.names, Target(groups, people.favoured, {}, least, heads))
        rates = [Fraction(count.hits, count.people or 1) for count in view.counts()]
        failing = {g for g, found in findings[RATIO].groups.items() if found.verdict == "violated"}
        for group, base in itertools.permutations(compared.compared, 2):
            if compared.named in (None, base):
                overall = rates[group] / rates[base] if group in failing and rates[base] else 1
                view.target.bars[group, base] = min(question.min_ratio, Fraction(overall))
        yield view


def refuse_if_too_large(
    views: Sequence[View], columns: Sequence[Binned], depth: int, seconds: float, jobs: int
) -> None:
    shapes = [(len({*itertools.chain(*v.target.bars)}), len(v.target.bars)) for v in views]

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


class Hunt:
    """Half the chance of error goes to the whole table, and half is shared by all comparisons."""

    def __init__(
        self,
        whole: Comparisons,
        columns: Sequence[Binned],
        space: Space,
        views: Sequence[View],
        clock: Clock,
    ) -> None:
        self.whole, self.columns = whole, columns
        jobs = whole.options.budget.jobs or cores()
        self.searches = {v: Search(space, v.target, jobs, clock) for v in views if v.target.bars}
        self.tested = sum(search.tested for search in self.searches.values())
        self.is_complete = all(search.is_complete for search in self.searches.values())
        # After a search that was cut short, the chance is shared by all that it could have tested.
        most = segment_count(columns, len(space.combinations)) * sum(
            len(v.target.bars) for v in views
        )
        chance = 1 - (whole.confidence or USUAL_CONFIDENCE)
        self.tail = chance / 2 / max(self.tested if self.is_complete else most, 1)
        alone = views[: len(whole.people.problem.attributes)]
        self.is_empty = not self.tested or not all(view.target.bars for view in alone)

    @property
    def hides_much(self) -> bool:
        """Whether a segment that was left out for its few people scores enough to be tested."""
        hidden = max((search.hidden for search in self.searches.values()), default=0)
        return hidden > NormalDist().inv_cdf(self.tail) ** 2

    def findings(self, most: int) -> list[Finding]:
        """Find the worst segments of each view, and fold the near copies together."""
        kept: list[tuple[Finding, Bools]] = []
        for view, search in self.searches.items():
            listed = len(kept)
            for segment in itertools.islice(search.worst(), 2 * most):
                rows = rows_inside(self.columns, segment)
                kept = _folded(
                    [*kept, *((found, rows) for found in self._tested(view, segment, rows))]
                )
                if len(kept) - listed >= most:
                    break
        return [finding for finding, _ in kept]

    def overall(self) -> tuple[Overall, ...]:
        """Give the whole table's error rate, or each view's least ratio as an audit judges it."""
        if not self.whole.groupings:
            return tuple(Overall((), view.counts()[0].rate, None, None) for view in self.searches)
        limit, views = rational(self.whole.options.question.min_ratio), self.whole.views
        found = [findings[RATIO] for findings in self.whole.judgement.findings]
        return tuple(
            Overall(view.grouping.attributes, ratio.value.lower, limit, ratio.verdict)
            for view, ratio in zip(views, found, strict=True)
            if ratio.value
        )

    def answer(self, findings: Sequence[Finding]) -> Answer:
        """Give the verdict, with `holds` for `none-found`."""
        if self.whole.groupings and self.whole.judgement.verdict == "violated":
            return self.whole.answer
        for finding in (finding for finding in findings if finding.significant):
            who = f"for {group_name(finding.group)} " if finding.group else ""
            return Answer("violated", f"{who}where {finding.where}")
        if self.is_complete and not self.is_empty:
            return Answer("holds")
        return Answer("undecided", "nothing can be compared" if self.is_complete else "out of time")

    def _tested(self, view: View, segment: Segment, rows: Bools) -> list[Finding]:
        """Give the group that does worst in a segment, and any other that clearly falls short."""
        where = " and ".join(condition(self.columns[at], span) for at, span in segment.items())
        counts, target, found = view.counts(rows), view.target, []
        size = int(rows.sum() if target.people is None else target.people[rows].sum())
        for (group, reference), bar in target.bars.items():
            count, base = counts[group], None if group == reference else counts[reference]
            if min(count.people, counts[reference].people) < target.least:
                continue
            if base is None and (excess := Fraction(count.hits, count.people) - bar) > 0:
                share = count.people / view.counts()[0].people
                found.append((math.sqrt(share) * excess, bar, count, base))
            elif base and count.hits * base.people < bar * base.hits * count.people:
                score = gap_score(count.hits, count.people, base.hits, base.people, float(bar))
                found.append((score, bar, count, base))
        worst: dict[str, Finding] = {}
        for score, bar, count, base in sorted(found, key=lambda scored: -scored[0]):
            if (name := group_name(count.group)) not in worst:
                figure = self._figure(count, base)
                is_beyond = figure.high < bar if base else figure.low > bar
                is_clear = is_beyond or not self.whole.confidence
                worst[name] = Finding(
                    where, size, score, is_clear, rational(bar), figure, count, base
                )
        return [f for place, f in enumerate(worst.values()) if f.significant or not place]

    def _figure(self, count: Count, base: Count | None) -> Interval:
        value = count.rate / base.rate if base else count.rate
        if not self.whole.confidence:
            return Interval(value, float(value), float(value))
        group, reference = (
            Evidence([Proportion.counted(side.hits, side.people)]).band(self.tail)
            for side in (count, base or count)
        )
        if base is None:
            return Interval(value, group.low.item(), group.high.item())
        inverse = least_ratio(reference, group).item()
        return Interval(value, least_ratio(group, reference).item(), 1 / max(inverse, 1e-9))


def _folded(found: Sequence[tuple[Finding, Bools]]) -> list[tuple[Finding, Bools]]:
    """Order findings, and keep the first of any about much the same rows and the same people."""
    kept: list[tuple[Finding, Bools]] = []
    for finding, rows in sorted(found, key=lambda pair: (not pair[0].significant, -pair[0].score)):
        group = finding.group.items()
        alike = (
            inside
            for other, inside in kept
            if group <= other.group.items() or other.group.items() <= group
        )
        if all(np.count_nonzero(rows & o) < _NEAR_COPY * np.count_nonzero(rows | o) for o in alike):
            kept.append((finding, rows))
    return kept
