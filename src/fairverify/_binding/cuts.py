"""Scores, and the cut-off that turns them into decisions."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import count
from typing import Literal

import numpy as np

from fairverify._ir.arrays import BigInts, Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Scores:
    # Negated where lower is better, so that higher is always more favourable. A float32 column
    # keeps its type, since each score stands for the decimal that it prints as.
    values: Floats
    lower_is_better: bool = False

    @property
    def sign(self) -> int:
        """The factor that turns `values` back into the scores as written."""
        return -1 if self.lower_is_better else 1

    def turned(self) -> "Scores":
        """The same scores, with the other end as the good one."""
        return Scores(-self.values, not self.lower_is_better)

    @cached_property
    def order(self) -> Ints:
        return np.argsort(self.values)

    @cached_property
    def ordered(self) -> Floats:
        return self.values[self.order]

    def steps(self, most: int) -> Floats:
        """Every distinct score in order, or so many quantiles if there are more."""
        ordered = self.ordered
        is_new = np.pad(ordered[1:] != ordered[:-1], (1, 0), constant_values=True)
        if np.count_nonzero(is_new) <= most:
            distinct: Floats = ordered[is_new]
            return distinct
        return np.unique(ordered[np.arange(most) * len(ordered) // most])

    def bins(self, steps: Floats) -> Ints:
        """For each row, the last of the steps that its score reaches."""
        sizes = np.diff(np.searchsorted(self.ordered, steps), append=len(self.values))
        bins = np.empty(len(self.values), np.int16)
        bins[self.order] = np.repeat(np.arange(len(steps), dtype=np.int16), sizes)
        return bins

    def as_written(self, value: float) -> str:
        score = self.values.dtype.type(self.sign * value)
        return np.format_float_positional(score, trim="-") if score else "0"

    def rounded(self, score: float, way: int) -> str:
        """Hide a score behind the shortest number short of the next one, up (1) or down (-1)."""
        ordered = self.ordered
        place = ordered.searchsorted(score, "right") if way > 0 else ordered.searchsorted(score) - 1
        if 0 <= place < len(ordered):
            return self.as_written(shortest(score, ordered[place]))
        return self.as_written(shortest(score, score + way * (ordered[-1] - ordered[0]) / 100))

    def running(self, weights: BigInts | None) -> Ints | BigInts:
        """Add up the weight to each of the ordered scores."""
        if weights is None:
            return np.arange(1, len(self.values) + 1)
        return np.cumsum(weights[self.order].astype(object))


@dataclass(frozen=True, eq=False)
class Cut:
    rule: Literal["threshold", "top", "median"]
    # In the scores' own units.
    at: str
    favoured: Bools
    # What was asked for. With neither, the cut-off is the median.
    threshold: Fraction | None = None
    top: Fraction | None = None
    # Under `top`: the rows at the cut-off, if they take the selection past that share.
    tied: Bools | None = None


def cut_by(
    scores: Scores, threshold: Fraction | None, top: Fraction | None, weights: BigInts | None
) -> Cut:
    if top is not None:
        return at_top(scores, top, weights)
    return at_median(scores, weights) if threshold is None else _at_threshold(scores, threshold)


def shortest(start: float, stop: float) -> float:
    """Find the number with the fewest digits that lies from `start` to just short of `stop`."""
    first, last = Decimal(str(start)), Decimal(str(stop))
    units = (Decimal(10) ** power for power in count(first.adjusted() + 1, -1))
    rounded = ((math.floor if last < first else math.ceil)(first / unit) * unit for unit in units)
    return float(next(n for n in rounded if n == first or abs(n - first) < abs(last - first)))


def _at_threshold(scores: Scores, threshold: Fraction) -> Cut:
    least, kind = scores.sign * threshold, scores.values.dtype.type
    with np.errstate(over="ignore"):
        nearest = kind(float(least))
    falls_short = np.isfinite(nearest) and Fraction(str(nearest)) < least
    favoured = scores.values > nearest if falls_short else scores.values >= nearest
    written = np.format_float_positional(float(threshold), trim="-")
    return Cut("threshold", written, favoured, threshold)


def at_top(scores: Scores, share: Fraction, weights: BigInts | None) -> Cut:
    """The fewest best scores that make up the share. Equal scores get equal decisions."""
    running = scores.running(weights)
    total = int(running[-1])
    first = int(np.searchsorted(running, total - math.ceil(share * total), "right"))
    cut = scores.ordered[first]
    favoured = scores.values >= cut
    tied = scores.values == cut if first and scores.ordered[first - 1] == cut else None
    return Cut("top", scores.as_written(cut), favoured, None, share, tied)


def at_median(scores: Scores, weights: BigInts | None) -> Cut:
    """Who is strictly on the favourable side of the median of all rows."""
    running = scores.running(weights)
    total = int(running[-1])
    low, high = scores.ordered[np.searchsorted(running, [(total + 1) // 2, total // 2 + 1])]
    middle = (Fraction(scores.as_written(low)) + Fraction(scores.as_written(high))) / 2
    # No weight lies between the middle two, so the lower one stands in for their mean.
    return Cut("median", np.format_float_positional(float(middle), trim="-"), scores.values > low)
