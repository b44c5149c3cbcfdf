"""Scores, and the cut-off that turns them into decisions."""

import math
from collections.abc import Iterator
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

    @classmethod
    def of(cls, written: Floats, *, lower_is_better: bool) -> "Scores":
        values = written if written.dtype.kind == "f" else written.astype(np.float64)
        return cls(-values if lower_is_better else values, lower_is_better)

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

    def round_thresholds(self, steps: Floats) -> Iterator[str]:
        """For each step, the shortest number that selects the same rows, and so hides its score."""
        for step, place in zip(steps, np.searchsorted(self.ordered, steps), strict=True):
            score = Decimal(str(step))
            # Nothing lies under the first step, so it gets as much room as lies above it.
            room = Decimal(str(steps[min(1, len(steps) - 1)])) - score or 1
            below = Decimal(str(self.ordered[place - 1])) if place else score - room
            units = (Decimal(10) ** power for power in count(score.adjusted() + 1, -1))
            floors = (math.floor(score / unit) * unit for unit in units)
            yield self.as_written(float(next(n for n in floors if n > below or n == score)))

    def ranked(self, weights: BigInts | None) -> tuple[Ints | BigInts, int]:
        """The weight up to each of the ordered scores, and the whole."""
        running = (
            np.arange(1, len(self.values) + 1)
            if weights is None
            else np.cumsum(weights[self.order].astype(object))
        )
        return running, int(running[-1])


@dataclass(frozen=True, eq=False)
class Cut:
    rule: Literal["threshold", "top", "median"]
    # In the scores' own units.
    at: str
    favoured: Bools
    # The threshold or the share that was asked for.
    asked: Fraction = Fraction(1, 2)
    # Under `top`: the rows at the cut-off, if they take the selection past that share.
    tied: Bools | None = None

    def again(self, scores: Scores, weights: BigInts | None) -> "Cut":
        """Apply the same rule to other scores."""
        if self.rule == "threshold":
            return at_threshold(scores, self.asked)
        if self.rule == "top":
            return at_top(scores, self.asked, weights)
        return at_median(scores, weights)


def at_threshold(scores: Scores, threshold: Fraction) -> Cut:
    least, kind = scores.sign * threshold, scores.values.dtype.type
    with np.errstate(over="ignore"):
        nearest = kind(float(least))
    falls_short = np.isfinite(nearest) and Fraction(str(nearest)) < least
    favoured = scores.values > nearest if falls_short else scores.values >= nearest
    written = np.format_float_positional(float(threshold), trim="-")
    return Cut("threshold", written, favoured, threshold)


def at_top(scores: Scores, share: Fraction, weights: BigInts | None) -> Cut:
    """The fewest best scores that make up the share. Equal scores get equal decisions."""
    running, total = scores.ranked(weights)
    first = int(np.searchsorted(running, total - math.ceil(share * total), "right"))
    cut = scores.ordered[first]
    favoured = scores.values >= cut
    tied = scores.values == cut if first and scores.ordered[first - 1] == cut else None
    return Cut("top", scores.as_written(cut), favoured, share, tied)


def at_median(scores: Scores, weights: BigInts | None) -> Cut:
    """Who is strictly on the favourable side of the median of all rows."""
    running, total = scores.ranked(weights)
    low, high = scores.ordered[np.searchsorted(running, [(total + 1) // 2, total // 2 + 1])]
    middle = (Fraction(scores.as_written(low)) + Fraction(scores.as_written(high))) / 2
    # No weight lies between the middle two, so the lower one stands in for their mean.
    return Cut("median", np.format_float_positional(float(middle), trim="-"), scores.values > low)
