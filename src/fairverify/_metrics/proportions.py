"""A rate as a sample shows it: its exact value, and how much evidence lies behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import Bound, as_mpq, ratio, rational


@dataclass(frozen=True)
class Interval:
    """A value in the sample, exact if it is a fraction, and where the true one lies."""

    value: Any
    low: float
    high: float


@dataclass(frozen=True)
class Proportion:
    # Open where a part of the population has no rows, and so may have any rate.
    value: Bound
    rows: int
    # Kish's effective number of rows. It is `rows` where all weigh the same.
    size: float
    # The variance of the value. For weighted rows it can exceed what `size` implies.
    variance: float
    # A regression's estimates move against each other, and their errors do not vanish at 0 or 1.
    is_regressed: bool = False
    # The greatest share of the weight that one row has, if that is known.
    heaviest: float = 0

    @classmethod
    def counted(cls, hits: int, rows: int) -> "Proportion":
        return cls.weighted(rows, (rows - hits, hits), (rows - hits, hits), 1)

    @classmethod
    def weighted(
        cls, rows: int, weights: Sequence[int], squares: Sequence[int], heaviest: int
    ) -> "Proportion":
        """From the sums of the weights, and of their squares, over the misses and the hits."""
        (misses, hits), total = weights, sum(weights)
        # Sums of squares may have been rounded up, but none exceeds the square of its sum.
        squares = [min(square, part**2) for square, part in zip(squares, weights, strict=True)]
        variance = (squares[0] * hits**2 + squares[1] * misses**2) / total**4
        value, size = Bound.exactly(ratio(hits, total)), total**2 / sum(squares)
        return cls(value, rows, size, variance, heaviest=min(heaviest, total) / total)

    def complement(self) -> "Proportion":
        return replace(self, value=Bound(1 - self.value.upper, 1 - self.value.lower))


# One group's proportions, under the names in `MEASURES`. An undefined one is left out.
Sample = Mapping[str, Proportion]
MEASURES = ("positive", "true_positive", "false_positive", "accuracy", "precision")


def outcomes(favoured: Bools, labels: Ints | None) -> Iterator[tuple[str, Bools, Bools]]:
    """List each measure, with the rows that it is about and those that are hits."""
    yield "positive", np.ones_like(favoured), favoured
    if labels is not None:
        good, labelled = labels == 1, labels >= 0
        yield "true_positive", good, favoured
        yield "false_positive", labels == 0, favoured
        yield "accuracy", labelled, good == favoured
        yield "precision", labelled & favoured, good


def standardised(parts: Sequence[Proportion | None], mix: BigInts) -> Proportion | None:
    """Average the strata's rates by other weights. A stratum without rows leaves the mean open.

    The variance counts the spread between strata too, which allows for the mix being a sample's.
    """
    seen = [(weight, part) for weight, part in zip(mix, parts, strict=True) if part and weight]
    if not seen:
        return None
    covered, total = sum(weight for weight, _ in seen), sum(mix)
    known: Any = sum(weight * as_mpq(part.value.lower) for weight, part in seen)
    spread = variance = heaviest = 0.0
    for weight, part in seen:
        share, distance = weight / covered, float(part.value) - float(known / covered)
        spread += share**2 / part.size
        variance += share**2 * (part.variance + distance**2 / part.size)
        heaviest = max(heaviest, share * part.heaviest)
    value = Bound(rational(known / total), rational((known + total - covered) / total))
    rows = sum(part.rows for _, part in seen)
    return Proportion(value, rows, 1 / spread, variance, seen[0][1].is_regressed, heaviest)


class IntervalBand(NamedTuple):
    """Each group's interval from `low` to `high`, and where the margins to those ends start.

    They start from the ends at a chance of one half, not from the value. That allows for counts
    being whole, and keeps the error rate where nearly all or none of a small group are hits.
    """

    low: Floats
    least: Floats
    most: Floats
    high: Floats

    def take(self, index: Any) -> "IntervalBand":
        return IntervalBand(*(ends[index] for ends in self))

    def plus(self, other: "IntervalBand") -> "IntervalBand":
        """For independent rates, whose margins add in squares."""
        least, most = self.least + other.least, self.most + other.most
        below = np.hypot(self.least - self.low, other.least - other.low)
        above = np.hypot(self.high - self.most, other.high - other.most)
        return IntervalBand(least - below, least, most, most + above)


class Evidence:
    """Several groups' proportions, from which intervals are taken at any level."""

    def __init__(self, proportions: Sequence[Proportion], *, of_misses: bool = False) -> None:
        values = [(as_mpq(p.value.lower), as_mpq(p.value.upper)) for p in proportions]
        ends = np.array(values, object).reshape(-1, 2).T
        # The lower ends of the values, and the upper ones.
        self.exact = 1 - ends[::-1] if of_misses else ends
        self._floats: Floats = self.exact.astype(np.float64)
        table = [(p.size, p.variance, p.heaviest) for p in proportions]
        self._size, self._variance, self._heaviest = np.array(table, np.float64).reshape(-1, 3).T
        self._regressed = np.array([p.is_regressed for p in proportions], np.bool_)

    def band(self, tail: float, growth: float = 1) -> IntervalBand:
        """Clopper and Pearson's intervals, each end wrong with a chance of at most `tail`.

        Weighted rows count as the lesser of Kish's size and Korn and Graubard's. Each end is as if
        one more row had gone against it, and as in Fay and Feuer's interval that is the heaviest.
        `growth` asks what so many times the rows would give at the same rates.
        """
        from scipy.special import betaincinv, ndtri

        lower, upper = self._floats
        covered: Floats = np.maximum(1 - (upper - lower), np.finfo(float).tiny)
        rate = np.clip(lower / covered, 0, 1)
        binomial = rate * (1 - rate)
        is_wider = (self._variance * self._size > binomial) & (binomial > 0) & ~self._regressed
        size = np.divide(binomial, self._variance, out=self._size.copy(), where=is_wider) * growth
        unseen_row = np.maximum(self._heaviest * size / growth, 1)
        error = np.sqrt(self._variance / growth) * self._regressed

        # The floors of the hits and of the misses, at the tail and at a chance of one half.
        share, chance = np.array([rate, 1 - rate]), np.reshape([tail, 0.5], (2, 1, 1))
        exact = np.nan_to_num(betaincinv(share * size, (1 - share) * size + unseen_row, chance))
        ends, halves = covered * np.minimum(exact, share + ndtri(chance) * error).clip(0, share)
        # Margins that cannot be added in squares start at the ends, and so add in full.
        starts = np.where(self._regressed, ends, halves)
        return IntervalBand(ends[0], starts[0], 1 - starts[1], 1 - ends[1])


def least_difference(first: IntervalBand, second: IntervalBand) -> Floats:
    """The low end for `first - second`, by recovering variances from the ends (Newcombe)."""
    margin = np.hypot(first.least - first.low, second.high - second.most)
    difference: Floats = first.least - second.most - margin
    return difference


def least_ratio(first: IntervalBand, second: IntervalBand) -> Floats:
    """The `r` at which the low end for `first - r * second` is 0 (Donner and Zou)."""
    top, below = first.least, first.least - first.low
    bottom, above = second.most, second.high - second.most
    constant = first.low * (top + below)
    divisor = top * bottom + np.sqrt(constant * above**2 + (bottom * below) ** 2)
    least: Floats = np.divide(constant, divisor, out=np.zeros_like(divisor), where=divisor > 0)
    return least
