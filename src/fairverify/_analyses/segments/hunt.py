"""One question put to every segment: the search in each view, and the test of what it finds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fairverify._analyses.segments.columns import condition
from fairverify._analyses.segments.report import Count, Finding
from fairverify._binding.bins import Binned, head_counts
from fairverify._engines.segments.axes import Segment, rows_inside, segment_count
from fairverify._engines.segments.cubes import gap_score
from fairverify._engines.segments.search import Search, Space, Target
from fairverify._ir.arrays import Bools, Floats
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.proportions import Evidence, Interval, Proportion, least_ratio

# A segment is a near copy of a worse one that holds this share of its rows.
_NEAR_COPY = 0.5
# Of the segments' chance of error. The shorter ones are far fewer, so the rest goes a long way.
_FOR_LONGEST = 0.85
# Up to this limit, a pair that is on it one way round is well clear of it the other way.
_ONE_WAY = Fraction(9, 10)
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


def views_of(whole: Comparisons, least: int) -> Iterator[View]:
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
                kept = folded([*kept, *self._tested(view, segment)])
                if len(kept) - listed >= most:
                    break
            # A short segment can be significant where a longer one with a higher score is not.
            if not any(finding.significant for finding, _ in kept):
                shorter = [found for short in search.leaders for found in self._tested(view, short)]
                kept = folded([*kept, *(found for found in shorter if found[0].significant)])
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


def folded(found: Sequence[Placed]) -> list[Placed]:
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
