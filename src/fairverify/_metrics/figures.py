"""Figures beside a ratio: Fisher's test, and what scores show by group and by cut-off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.cuts import Scores
from fairverify._binding.people import People
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import ratio, rational
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.views import GroupView, RateView
from fairverify._populations.tally import Tally

_CALIBRATION_BANDS = 10
# A mean of fewer rows than this says too much about each of them.
LEAST_SHOWN = 10
_MOST_STEPS, _FEWEST_STEPS = 200, 10
# Two steps of a sweep that differ by one row would show that person's group and label.
_ROWS_A_STEP = 5
# In a sweep: those of a step, a stratum and a group.
_MOST_RATES = 2_000_000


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
    """One group's scores, with higher as more favourable. The rows are in order of score."""

    def __init__(self, values: Floats, weights: Floats, heads: Floats) -> None:
        total = weights.sum()
        self.mean = float(values @ weights / total)
        spread = np.square(values - np.float64(self.mean), dtype=np.float64) @ weights / total
        # Rounding in the mean must not make equal scores look spread.
        self.variance = float(spread) if values[0] != values[-1] else 0.0
        self.size = float(total**2 / (weights @ (weights / heads)))
        self.auc: float | None = None
        self.calibration: list[CalibrationBand] = []

    def smd(self, base: "ScoreFigures | None") -> float | None:
        """Give the difference in mean score over the two groups' pooled standard deviation."""
        if base is None or (freedom := self.size + base.size - 2) <= 0:
            return None
        squares = self.variance * self.size + base.variance * base.size
        return (self.mean - base.mean) / math.sqrt(squares / freedom) if squares else None


def score_figures(people: People, views: Sequence[Grouping]) -> list[dict[int, ScoreFigures]]:
    """Describe the scores by view and group. For speed, coarser intersections are left out."""
    if people.scores is None or people.has_amounts:
        return [{} for _ in views]
    reader = _ScoreReader(people.scores, people.problem.labels)
    sizes = 1, max(len(view.attributes) for view in views)
    return [reader.by_group(view) if len(view.attributes) in sizes else {} for view in views]


class _ScoreReader:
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
            if columns[2].sum() >= LEAST_SHOWN:
                found[group] = self._of(*columns)
        return found

    def _of(self, places: Ints, weights: Floats, heads: Floats) -> ScoreFigures:
        values = self.scores.ordered[places]
        figures = ScoreFigures(values, weights, heads)
        if self.labels is not None and ((labels := self.labels[places]) >= 0).any():
            values, weights, heads, labels = _where(labels >= 0, values, weights, heads, labels)
            good = weights * labels
            figures.auc = auc(values, good, weights - good)
            figures.calibration = self._calibration(values, weights, good, heads)
        return figures

    def _calibration(
        self, values: Floats, weights: Floats, good: Floats, heads: Floats
    ) -> list[CalibrationBand]:
        """A tenth with too few of the group's people is joined to the next."""
        sign, bands = self.scores.sign, []
        stops = [*np.searchsorted(values, self._starts[1:]).tolist(), len(values)]
        first, start, left = 0, 0, round(heads.sum())
        for last, stop in enumerate(stops):
            rows = slice(start, stop)
            people = round(heads[rows].sum())
            if people >= LEAST_SHOWN and not 0 < left - people < LEAST_SHOWN:
                low, high = (self._lows[first], self._highs[last])[::sign]
                total = weights[rows].sum()
                mean = sign * float(values[rows] @ weights[rows] / total)
                share = float(good[rows].sum() / total)
                bands.append(CalibrationBand(low, high, people, mean, share))
                first, start, left = last + 1, stop, left - people
        return bands[::sign]


def _where(kept: Bools, *columns: Any) -> Sequence[Any]:
    return columns if kept.all() else [column[kept] for column in columns]


def auc(values: Floats, good: Floats, bad: Floats) -> float | None:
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
        paired = view.pairing(chosen[..., 0] > 0)
        shares, steps = mpq(1) / np.maximum(chosen[..., 0], 1), []
        for index, step in enumerate(self._steps):
            pairs = paired(chosen[..., index] * shares)
            rates, bases = pairs.rates[view.is_compared], pairs.bases[view.is_compared]
            is_defined = len(bases) > 1 and all(bases)
            steps.append(replace(step, ratio=rational(min(rates / bases))) if is_defined else step)
        return steps[:: self._rising]


def _reaching(counts: BigInts) -> BigInts:
    """Turn the weight in each bin into that in it or a higher one."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]
