"""What validators quote beside a ratio: Fisher's test, and what the scores show by group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairverify._binding.cuts import Scores
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._metrics.grouping import Grouping

_CALIBRATION_BANDS = 10
# A mean of fewer rows than this says too much about each of them.
LEAST_SHOWN = 10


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


class ScoreReader:
    def __init__(self, scores: Scores, labels: Ints | None) -> None:
        self.scores, self.labels = scores, None if labels is None else labels[scores.order]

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

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        """Where each tenth starts and ends, in round numbers that give nobody's score away."""
        steps = np.append(self.scores.steps(_CALIBRATION_BANDS), self.scores.ordered[-1])
        gaps = np.diff(np.unique(steps))
        places = 1 - math.floor(math.log10(np.median(gaps))) if len(gaps) else 1
        units = steps.astype(np.float64) * 10.0**places
        starts = np.unique(np.floor(units[:-1] + 1e-3))
        is_coarse = np.allclose(units, np.rint(units), rtol=0, atol=1e-3)
        ends = np.append(starts[1:] - is_coarse, np.ceil(units[-1] - 1e-3))
        first, last = (np.round(edges / 10.0**places, places) for edges in (starts, ends))
        return first.astype(steps.dtype), last.astype(steps.dtype)

    def _calibration(
        self, values: Floats, weights: Floats, good: Floats, heads: Floats
    ) -> list[CalibrationBand]:
        """A tenth with too few of the group's people is joined to the next."""
        (firsts, lasts), scores, bands = self._edges, self.scores, []
        stops = [*np.searchsorted(values, firsts[1:]).tolist(), len(values)]
        first, start, left = 0, 0, round(heads.sum())
        for last, stop in enumerate(stops):
            rows = slice(start, stop)
            people = round(heads[rows].sum())
            if people >= LEAST_SHOWN and not 0 < left - people < LEAST_SHOWN:
                low, high = sorted(map(scores.as_written, (firsts[first], lasts[last])), key=float)
                total = weights[rows].sum()
                mean = scores.sign * float(values[rows] @ weights[rows] / total)
                share = float(good[rows].sum() / total)
                bands.append(CalibrationBand(low, high, people, mean, share))
                first, start, left = last + 1, stop, left - people
        return bands[:: scores.sign]


def _where(kept: Bools, *columns: Any) -> Sequence[Any]:
    return columns if kept.all() else [column[kept] for column in columns]


def auc(values: Floats, good: Floats, bad: Floats) -> float | None:
    """From scores that are already in order, which scikit-learn would sort for every group."""
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]), len(values) - 1)
    goods, bads = np.cumsum(good)[ends], np.cumsum(bad)[ends]
    area = goods[0] * bads[0] + np.diff(goods) @ (bads[1:] + bads[:-1])
    return float(area / 2 / pairs) if (pairs := goods[-1] * bads[-1]) else None
