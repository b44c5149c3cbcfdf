"""A rate as a sample shows it: its exact value, and how much evidence lies behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.shares import CERTAIN
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import Bound, as_mpq, ratio, rational
from fairverify._populations.tally import Tally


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
        squares = [min(square, own**2) for square, own in zip(squares, weights, strict=True)]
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


def samples(tally: Tally, favoured: Bools) -> list[Sample]:
    """Each group's proportions, given each row's decision."""
    return [own for (own,) in samples_by_stratum(tally, favoured, None, 1)]


def samples_by_stratum(
    tally: Tally, favoured: Bools, strata: Ints | None, size: int, belonging: Ints | None = None
) -> list[list[Sample]]:
    """By group and then by stratum. Rows that weigh nothing are no evidence, and do not count.

    With `belonging`, each row counts for so many parts of `CERTAIN`, as `tally` must weigh it too.
    """
    codes = favoured.view(np.uint8) if strata is None else strata.astype(np.int32) * 2 + favoured
    problem = tally.problem
    shape = (len(problem.groups), -1, size, 2)

    def weighed(weights: Any) -> Tally:
        return Tally(replace(problem, weights=weights))

    rows = totals = squares = tally.count(codes, 2 * size)
    heaviest = np.ones_like(totals)
    if problem.weights is not None:
        people: Any = (problem.weights > 0).astype(np.int64)
        apiece = problem.weights
        if problem.is_counted:
            apiece = people if belonging is None else people * belonging
            people = problem.weights.astype(object) // np.maximum(apiece, 1)
        rows = weighed(people if belonging is None else people * belonging).count(codes, 2 * size)
        # Squares only set the width of intervals, so weights are rounded up to keep them short.
        shift = max(int(apiece.max()).bit_length() - 31, 0)
        short = (-(-apiece >> shift)).astype(np.int64)
        squares = weighed(people * short * short).count(codes, 2 * size) << 2 * shift
        heaviest = weighed(short).heaviest(codes, 2 * size) << shift
    sums = [_by_measure(counts.reshape(shape)) for counts in (rows, totals, squares)]
    most = _by_measure(heaviest.reshape(shape), np.maximum)
    unit = 1 if belonging is None else CERTAIN
    found: list[list[dict[str, Proportion]]] = [[{} for _ in range(size)] for _ in problem.groups]
    for name in sums[0]:
        rows, totals, squares = (by_measure[name] for by_measure in sums)
        for group, stratum in np.argwhere(totals.sum(axis=2) > 0).tolist():
            at = group, stratum
            found[group][stratum][name] = Proportion.weighted(
                round(sum(rows[at]) / unit),
                totals[at].tolist(),
                squares[at].tolist(),
                max(most[name][at]),
            )
    return [list(own) for own in found]


def _by_measure(counts: BigInts, join: np.ufunc = np.add) -> dict[str, BigInts]:
    """From sums by group, rate, stratum and decision, to each measure's misses and hits."""
    if counts.shape[1] == 1:
        return {"positive": counts[:, 0]}
    everyone, good, bad = counts[:, 0], counts[:, 1], counts[:, 2]
    precision = np.stack([bad[..., 1], good[..., 1]], axis=-1)
    accuracy = join(good, bad[..., ::-1])
    return dict(zip(MEASURES, (everyone, good, bad, accuracy, precision), strict=True))


def standardised(parts: Sequence[Proportion | None], mix: Sequence[Rational]) -> Proportion | None:
    """The mean of the strata's rates under another mix. A stratum without rows leaves it open.

    The variance counts the spread between strata too, which allows for the mix being a sample's.
    """
    seen = [(as_mpq(share), part) for share, part in zip(mix, parts, strict=True) if part and share]
    if not seen:
        return None
    covered = sum((share for share, _ in seen), mpq(0))
    known = sum((share * as_mpq(part.value.lower) for share, part in seen), mpq(0))
    mean = float(known / covered)
    spread = variance = 0.0
    for share, part in seen:
        square = float(share / covered) ** 2
        spread += square / part.size
        variance += square * (part.variance + (float(part.value) - mean) ** 2 / part.size)
    value = Bound(rational(known), rational(known + 1 - covered))
    rows = sum(part.rows for _, part in seen)
    heaviest = max(float(share / covered) * part.heaviest for share, part in seen)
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
        return IntervalBand(*(each[index] for each in self))

    def complement(self) -> "IntervalBand":
        return IntervalBand(*(1 - each for each in reversed(self)))

    def plus(self, other: "IntervalBand") -> "IntervalBand":
        """For independent rates, whose margins add in squares."""
        least, most = self.least + other.least, self.most + other.most
        below = np.hypot(self.least - self.low, other.least - other.low)
        above = np.hypot(self.high - self.most, other.high - other.most)
        return IntervalBand(least - below, least, most, most + above)


class Evidence:
    """Several groups' proportions, from which intervals are taken at any level."""

    def __init__(self, proportions: Sequence[Proportion]) -> None:
        table = [
            (as_mpq(p.value.lower), as_mpq(p.value.upper), p.size, p.variance, p.is_regressed)
            for p in proportions
        ]
        columns = np.array(table, np.float64).reshape(-1, 5).T
        self._least, self._most, self._size, self._variance, regressed = columns
        self._regressed = regressed > 0
        self._heaviest = np.array([each.heaviest for each in proportions])

    def band(self, tail: float, growth: float = 1) -> IntervalBand:
        """Clopper and Pearson's intervals, each end wrong with a chance of at most `tail`.

        Weighted rows count as the lesser of Kish's size and Korn and Graubard's. Each end is as if
        one more row had gone against it, and as in Fay and Feuer's interval that is the heaviest.
        `growth` asks what so many times the rows would give at the same rates.
        """
        from scipy.special import betaincinv, ndtri

        unseen = self._most - self._least
        covered = np.maximum(1 - unseen, np.finfo(float).tiny)
        rate = np.clip(self._least / covered, 0, 1)
        binomial = rate * (1 - rate)
        is_wider = (self._variance * self._size > binomial) & (binomial > 0) & ~self._regressed
        size = np.divide(binomial, self._variance, out=self._size.copy(), where=is_wider) * growth
        unseen_row = np.maximum(self._heaviest * size / growth, 1)
        error = np.sqrt(self._variance / growth) * self._regressed

        def floor(share: Floats, chance: float) -> Floats:
            exact = np.nan_to_num(betaincinv(share * size, (1 - share) * size + unseen_row, chance))
            lowest: Floats = np.clip(np.minimum(exact, share + ndtri(chance) * error), 0, share)
            return covered * lowest

        low, high = floor(rate, tail), 1 - floor(1 - rate, tail)
        # Margins that cannot be added in squares start at the ends, and so add in full.
        least = np.where(self._regressed, low, floor(rate, 0.5))
        most = np.where(self._regressed, high, 1 - floor(1 - rate, 0.5))
        return IntervalBand(low, least, most, high)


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
