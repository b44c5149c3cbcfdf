"""What an audit found for each view and group. A record's attributes are the keys of its JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.cuts import Scores, at_median
from fairverify._binding.people import People
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import ratio, rational
from fairverify._ir.problem import RATES
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.confidence import MEASURES, Finding, Interval
from fairverify._metrics.definitions import ADJUSTED_GAP, AMOUNT_GAP, Policy
from fairverify._metrics.grouping import Grouping, GroupView, RateView
from fairverify._populations.tally import Tally
from fairverify._verdict import Verdict, overall

_CALIBRATION_BANDS = 10
# A mean of fewer rows than this says too much about each of them.
_LEAST_SHOWN = 10
_MOST_STEPS, _FEWEST_STEPS = 200, 10
# Two steps of a sweep that differ by one row would show that person's group and label.
_ROWS_A_STEP = 5
# In a sweep: those of a step, a stratum and a group.
_MOST_RATES, _RATES_AT_ONCE = 2_000_000, 100_000
# The rule lets an auditor leave a category out of the ratios only below this share of the data.
_LAW_LEAST_SHARE = Fraction(2, 100)
_SIGNIFICANT = 0.05
# By these, a group is shown in the same way for rates and for amounts: its own figure, the
# comparison that decides, and the same two when reckoned in other ways.
_ONLY_SHOWN = ("level", "against", "other_ways")
# Each group's hits, and all its people.
Heads = list[tuple[int, int]]


def fisher(hits: int, rows: int, other_hits: int, other_rows: int) -> float:
    """Two-sided: the chance of a table no likelier than this one, given its margins.

    scipy's takes longer to import than a million rows take to audit.
    """
    total = hits + other_hits
    # By Hoeffding's bound, the tables further from the mean than this add less than a float holds.
    centre = total * rows / (rows + other_rows)
    reach = 20 * math.sqrt(min(total, rows, other_rows)) + 1
    first = max(0, total - other_rows, math.floor(centre - reach))
    last = min(rows, total, math.ceil(centre + reach))
    if not first <= hits <= last:
        return 0.0
    k = np.arange(first, last, dtype=np.float64)
    steps = np.log((rows - k) * (total - k) / ((k + 1) * (other_rows - total + k + 1)))
    logs = np.cumsum(np.pad(steps, (1, 0)))
    chances = np.exp(logs - logs.max())
    return min(float(chances[logs <= logs[hits - first] + 1e-7].sum() / chances.sum()), 1.0)


@dataclass(frozen=True)
class CalibrationBand:
    """One group's labelled rows in one band of all scores. Its edges are round numbers."""

    lowest: str
    highest: str
    rows: int
    mean_score: float
    # The share with the favourable label.
    favourable: float


class ScoreFigures:
    """One group's scores, with higher as more favourable. `places` are among the ordered scores."""

    def __init__(self, reader: "ScoreReader", places: Ints, weights: Floats, heads: Floats) -> None:
        values, total = reader.scores.ordered[places], weights.sum()
        self.mean = float(values @ weights / total)
        spread = np.square(values - np.float64(self.mean), dtype=np.float64) @ weights / total
        # Rounding in the mean must not make equal scores look spread.
        self.variance = float(spread) if values[0] != values[-1] else 0.0
        self.size = float(total**2 / (weights @ (weights / heads)))
        self.auc, self.calibration = None, []
        if reader.labels is not None and ((labels := reader.labels[places]) >= 0).any():
            values, weights, heads, labels = _where(labels >= 0, values, weights, heads, labels)
            good = weights * labels
            self.auc = _auc(values, good, weights - good)
            self.calibration = reader.calibration(values, weights, good, heads)

    def smd(self, base: "ScoreFigures | None") -> float | None:
        """Give the difference in mean score over the two groups' pooled standard deviation."""
        if base is None or (freedom := self.size + base.size - 2) <= 0:
            return None
        squares = self.variance * self.size + base.variance * base.size
        return (self.mean - base.mean) / math.sqrt(squares / freedom) if squares else None


class ScoreReader:
    """Puts the scores in order and in tenths once, for all views."""

    def __init__(self, scores: Scores, labels: Ints | None) -> None:
        self.scores, self.labels = scores, None if labels is None else labels[scores.order]
        self._starts = scores.steps(_CALIBRATION_BANDS)
        ends = scores.ordered[np.roll(scores.ordered.searchsorted(self._starts) - 1, -1)]
        self._lows = [scores.rounded(start, -1) for start in self._starts]
        self._highs = [scores.rounded(end, 1) for end in ends]

    def by_group(self, grouping: Grouping) -> dict[int, ScoreFigures]:
        """Leave out the groups of too few people."""
        order, is_counted, found = self.scores.order, grouping.problem.is_counted, {}
        for group, (places, weights) in enumerate(grouping.members(order)):
            heads = grouping.heads[order[places] if is_counted else slice(len(places))]
            columns = _where(weights > 0, places, weights, heads)
            if columns[2].sum() >= _LEAST_SHOWN:
                found[group] = ScoreFigures(self, *columns)
        return found

    def calibration(
        self, values: Floats, weights: Floats, good: Floats, heads: Floats
    ) -> list[CalibrationBand]:
        """A tenth with too few of the group's people is joined to the next."""
        sign, bands = self.scores.sign, []
        stops = [*np.searchsorted(values, self._starts[1:]).tolist(), len(values)]
        first, start, left = 0, 0, round(heads.sum())
        for last, stop in enumerate(stops):
            rows = slice(start, stop)
            people = round(heads[rows].sum())
            if people >= _LEAST_SHOWN and not 0 < left - people < _LEAST_SHOWN:
                low, high = (self._lows[first], self._highs[last])[::sign]
                total = weights[rows].sum()
                mean = sign * float(values[rows] @ weights[rows] / total)
                share = float(good[rows].sum() / total)
                bands.append(CalibrationBand(low, high, people, mean, share))
                first, start, left = last + 1, stop, left - people
        return bands[::sign]


def _where(kept: Bools, *columns: Any) -> Sequence[Any]:
    return columns if kept.all() else [column[kept] for column in columns]


def _auc(values: Floats, good: Floats, bad: Floats) -> float | None:
    """Take scores that are already in order, which scikit-learn would sort for every group."""
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]), len(values) - 1)
    goods, bads = np.cumsum(good)[ends], np.cumsum(bad)[ends]
    area = goods[0] * bads[0] + np.diff(goods) @ (bads[1:] + bads[:-1])
    return float(area / 2 / pairs) if (pairs := goods[-1] * bads[-1]) else None


@dataclass(frozen=True)
class SweepStep:
    threshold: str
    # Of all rows, those of unknown group too.
    selected: Rational
    accuracy: Rational | None
    ratio: Rational | None = None


class Sweep:
    def __init__(self, people: People, most_groups: int) -> None:
        problem, scores, strata = people.problem, people.scores, people.strata
        assert scores
        self._strata = len(strata.names) if strata else 1
        room = min(problem.size // _ROWS_A_STEP, _MOST_RATES // (most_groups * self._strata))
        cuts = scores.steps(min(max(room, _FEWEST_STEPS), _MOST_STEPS))
        bins, self._rising = scores.bins(cuts), scores.sign
        self._codes = strata.codes * len(cuts) + bins if strata else bins
        chosen, *by_label = _reaching(Tally(replace(problem, attributes=())).count(bins, len(cuts)))
        accuracies: list[Rational | None] = [None] * len(cuts)
        if by_label and (labelled := by_label[0][0] + by_label[1][0]):
            good, bad = by_label
            accuracies = [ratio(right, labelled) for right in good + bad[0] - bad]
        steps = zip((scores.rounded(cut, -1) for cut in cuts), chosen, accuracies, strict=True)
        self._steps = [SweepStep(cut, ratio(part, chosen[0]), right) for cut, part, right in steps]

    def of(self, view: GroupView) -> list[SweepStep]:
        """List the steps with this view's ratios, in rising order of threshold."""
        assert isinstance(view, RateView)
        counts = view.grouping.counts(self._codes, self._strata * len(self._steps))[:, 0]
        chosen = _reaching(counts.reshape(len(counts), self._strata, -1))
        chosen, steps = np.moveaxis(chosen, 2, 0), []
        shares = mpq(1) / np.maximum(chosen[0], 1)
        batches = np.array_split(chosen, chosen.size // _RATES_AT_ONCE + 1)
        paired = (pairs for part in batches for pairs in view.paired(part * shares, chosen[0] > 0))
        for step, pairs in zip(self._steps, paired, strict=True):
            rates, bases = pairs.rates[view.is_compared], pairs.bases[view.is_compared]
            is_defined = len(bases) > 1 and all(bases)
            steps.append(replace(step, ratio=rational(min(rates / bases))) if is_defined else step)
        return steps[:: self._rising]


def _reaching(counts: BigInts) -> BigInts:
    """Turn the weight in each bin into that in it or a higher one."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


class Sources:
    """The counts and scores that the findings are made from. Each list is by view."""

    def __init__(self, found: Comparisons) -> None:
        self.found, people = found, found.people
        problem = people.problem
        scores = None if people.has_amounts else people.scores
        most_groups = max(len(grouping.names) for grouping in found.groupings)
        self.sweep = Sweep(people, most_groups) if found.options.audit.sweep else None
        reader = scores and ScoreReader(scores, problem.labels)
        self.scores = [reader.by_group(grouping) if reader else {} for grouping in found.groupings]
        # By head count, as Local Law 144 has it.
        self.median = scores and at_median(scores, problem.weights if problem.is_counted else None)
        self.heads = [_heads(grouping, people.favoured) for grouping in found.groupings]
        policy = replace(found.policy, reported=(RATIO,), deciding=(RATIO,))
        raw = Comparisons(replace(people, strata=None), found.options, policy, found.groupings)
        self.raw = raw if people.strata else None

    def views(self) -> list["ViewFindings"]:
        return [ViewFindings(self, index) for index in range(len(self.found.views))]


class _Record:
    """Findings that work themselves out from the counts, and keep none of the rows."""

    def __json__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _ONLY_SHOWN}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


@dataclass(frozen=True)
class Comparison(Interval):
    """A group's ratio to the reference, or its difference from it. The value may be None."""

    verdict: Verdict


class Estimate(_Record):
    """A group's selection rate and its ratio, reckoned in one way."""

    def __init__(self, view: GroupView, group: int, finding: Finding, way: str = "") -> None:
        assert isinstance(view, RateView)
        sample = view.samples[way or view.main][group]
        pairs = view.pairs[way or view.main]
        self.rates = {"positive": sample["positive"].value if sample else None}
        self.ratio = Comparison(None, 0, np.inf, "undecided") if view.is_compared[group] else None
        if (found := finding.groups.get(group)) and pairs.bases[group]:
            value = rational(pairs.rates[group] / pairs.bases[group])
            # Where strata are lacking, the value covers fewer of them than the interval does.
            low = min(found.low, float(value))
            high = max(found.high, float(value))
            self.ratio = Comparison(value, low, high, found.verdict)


class GroupRates(_Record):
    """A group that is not compared has no ratio, nor any other figure against the reference."""

    def __init__(self, sources: Sources, index: int, view: RateView, group: int) -> None:
        found, raw = sources.found, sources.raw
        finding = found.judgement.findings[index][RATIO]
        strata = found.people.strata
        self.group = view.grouping.names[group]
        self.rows = view.rows[group]
        self.compared = bool(view.is_compared[group])
        # The rates of one person are that person's decision and label.
        sample = view.samples[view.main][group] if self.rows > 1 or self.compared else {}
        values = {name: sample[name].value if name in sample else None for name in MEASURES}
        self.rates = {name: values[name] for name in RATES}
        self.derived = {name: values[name] for name in MEASURES if name not in RATES}
        self.slice_rows = {name: proportion.rows for name, proportion in sample.items()}
        self.ratio = Estimate(view, group, finding).ratio
        scores = sources.scores[index].get(group)
        self.auc, self.calibration = (scores.auc, scores.calibration) if scores else (None, [])

        self.difference = self.shortfall = self.p_value = self.smd = None
        if (pairs := view.pairs[view.main]).exist[group] and len(view.compared) > 1:
            self.difference = rational(pairs.rates[group] - pairs.bases[group])
            # The people whom the reference's rate would add.
            self.shortfall = max(round(-float(self.difference) * self.rows), 0)
            self.smd = scores and scores.smd(sources.scores[index].get(pairs.reference))
            if (heads := sources.heads[index]) and view.grouping.counts_each_once:
                self.p_value = fisher(*heads[group], *heads[pairs.reference])
        self.usual_rule = self._meets_usual_rule(found)

        # Under `--within`: the figures before standardising, and the strata without this group.
        self.raw, self.absent_from = None, []
        if raw and strata and sample:
            self.raw = Estimate(raw.views[index], group, raw.judgement.findings[index][RATIO])
            cells = zip(strata.names, view.cells[view.main][group], view.mix, strict=True)
            self.absent_from = [name for name, cell, weight in cells if weight and not cell]
        # Under `--group-shares`: "weighted" and "regression".
        ways = zip(view.samples, finding.estimates if sample else (), strict=False)
        self.estimates = {way: Estimate(view, group, estimate, way) for way, estimate in ways}
        # What a gate needs to know of each proportion.
        self.evidence = {
            name: {"size": p.size, "variance": p.variance, "heaviest": p.heaviest}
            for name, p in sample.items()
        }
        self.level, self.against = self.rates["positive"], self.ratio
        others = ({"raw": self.raw} | self.estimates).items()
        self.other_ways = {way: (e.rates["positive"], e.ratio) for way, e in others if e}

    def _meets_usual_rule(self, found: Comparisons) -> bool:
        """Whether the ratio is under the limit, and significantly under 1."""
        if not self.ratio or self.ratio.value is None or self.ratio.value >= found.policy.min_ratio:
            return False
        if self.p_value is None or found.people.strata:
            return bool(found.confidence and self.ratio.high < 1)
        return self.p_value < _SIGNIFICANT


class GroupAmount(_Record):
    """A group in an audit of amounts. A few people who are not compared get no `amount`."""

    def __init__(self, sources: Sources, index: int, view: AmountView, group: int) -> None:
        self.group = view.grouping.names[group]
        self.rows = view.rows[group]
        self.compared = bool(view.is_compared[group])
        self.amount = self.level = self.against = None
        self.other_ways = {}
        if self.rows >= _LEAST_SHOWN or self.compared:
            self.amount = amount = Amount(view, group, sources.found.judgement.findings[index])
            self.level = amount.mean
            self.against = amount.adjusted or amount.difference
            ways = {"raw": amount.adjusted and amount.difference} | amount.estimates
            self.other_ways = {way: (None, found) for way, found in ways.items() if found}


class Amount(_Record):
    """A group's mean and its differences, in the column's own units."""

    def __init__(self, view: AmountView, group: int, findings: Mapping[str, Finding]) -> None:
        def difference(finding: Finding) -> Comparison | None:
            gap = finding.groups.get(group)
            if gap is None or gap.value is None:
                return None
            value, *ends = (0 - view.sign * end for end in (float(gap.value), gap.low, gap.high))
            return Comparison(value, min(ends), max(ends), gap.verdict)

        self.mean = float(view.sign * view.main(AMOUNT_GAP).means[group])
        # The mean minus the reference's: raw, and with controls.
        self.difference = difference(findings[AMOUNT_GAP])
        self.adjusted = difference(findings.get(ADJUSTED_GAP, Finding()))
        # Under `--group-shares`: the deciding difference by "weighted" and "regression".
        ways = zip(view.levels[view.deciding], findings[view.deciding].estimates, strict=False)
        self.estimates = {way: difference(estimate) for way, estimate in ways}
        self.evidence = view.evidence(group)


class MetricFindings(_Record):
    """`value` is None where only `lower` and `upper` are known."""

    def __init__(self, name: str, found: Finding, policy: Policy) -> None:
        self.lower = found.value and found.value.lower
        self.upper = found.value and found.value.upper
        self.value = self.lower if self.lower == self.upper else None
        self.low = found.low
        self.high = found.high
        self.verdict = found.verdict
        self.limit = policy.limit(name)
        self.decides = name in policy.deciding


class Category(_Record):
    """A line of the table that New York's Local Law 144 asks for."""

    def __init__(self, view: GroupView, group: int, heads: Heads, people: int) -> None:
        (hits, rows) = heads[group]
        is_compared = view.is_compared[group]
        self.group, self.applicants = view.grouping.names[group], rows
        self.hits = None if rows == 1 and not is_compared else hits
        self.rate = ratio(hits, rows) if rows > 1 or is_compared else None
        self.impact_ratio: Rational | None = None
        self.excluded = not is_compared and rows < _LAW_LEAST_SHARE * people


class ViewFindings(_Record):
    """The groups of one attribute, or of an intersection."""

    def __init__(self, sources: Sources, index: int) -> None:
        policy, people = sources.found.policy, sources.found.people
        view = sources.found.views[index]
        findings = sources.found.judgement.findings[index]
        self.attributes = view.grouping.attributes
        self.verdict = overall(findings[name].verdict for name in policy.deciding)
        # The people who are in none of the groups.
        self.unknown = people.problem.heads(view.grouping.is_unknown)
        self.reference = view.reference_name
        self.reference_named = view.named is not None
        # Under `--within`, another group may lead before standardising.
        self.raw_reference = sources.raw.views[index].reference_name if sources.raw else None
        kind: Any = GroupAmount if people.has_amounts else GroupRates
        self.groups = [kind(sources, index, view, group) for group in range(len(view.rows))]
        self.metrics = {name: MetricFindings(name, findings[name], policy) for name in findings}
        self.local_law_144: dict[str, list[Category]] = {}
        heads = [] if people.has_amounts else sources.heads[index]
        if heads and not (people.cut and people.cut.rule == "median"):
            self.local_law_144["selection"] = _law_table(view, heads, people.size)
        if heads and sources.median:
            above = _heads(view.grouping, sources.median.favoured)
            self.local_law_144["scoring"] = _law_table(view, above, people.size)
        self.sweep = sources.sweep.of(view) if sources.sweep else None

    @property
    def title(self) -> str:
        return " and ".join(self.attributes)


class Selection(_Record):
    """How the rows were decided."""

    def __init__(self, sources: Sources) -> None:
        people = sources.found.people
        given = vars(sources.found.options.decisions)
        problem = people.problem
        cut = people.cut
        scores = people.scores
        median = sources.median
        # "model", "decisions", "amounts", or a cut of the scores: "threshold", "top" or "median".
        self.rule = cut.rule if cut else next((k for k in given if given[k] is not None), "model")
        (selected,) = Tally(replace(problem, attributes=(), labels=None)).shares(people.favoured)
        # The weighted share of all rows with the favourable outcome.
        self.selected = None if people.has_amounts else selected
        self.outcome = people.outcome
        self.lower_is_better = bool(scores and scores.lower_is_better)
        self.threshold = cut.at if cut else None
        self.top = cut.top if cut else None
        # Under `top`, the rows at the threshold, if they take the selection past that share.
        self.tied_rows = problem.heads(cut.tied) if cut and cut.tied is not None else 0
        # Of the scores, if there are any: by weight, and by head count.
        self.median = self.head_median = median.at if median else None
        if median and scores and problem.weights is not None:
            self.median = at_median(scores, problem.weights).at


def _heads(grouping: Grouping, hits: Bools) -> Heads:
    """Count people. There are no counts of groups that are known only as probabilities."""
    if grouping.shares:
        return []
    counts = grouping.counts(hits.view(np.uint8), 2, weighted=False)[:, 0].tolist()
    return [(selected, refused + selected) for refused, selected in counts]


def _law_table(view: GroupView, heads: Heads, people: int) -> list[Category]:
    """Divide each rate by the highest, whatever reference was asked for."""
    lines = [Category(view, group, heads, people) for group in range(len(heads))]
    rated = [(line, line.rate) for line in lines if line.rate is not None and not line.excluded]
    if best := max((rate for _, rate in rated), default=0):
        for line, rate in rated:
            line.impact_ratio = rate / best
    return lines
