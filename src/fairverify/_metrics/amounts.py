"""Differences between groups in a mean amount, raw and with controls, by least squares.

The errors allow each row its own variance. Without controls they are Welch's. Amounts are often
skewed, so each interval is widened on the side of the longer tail (Johnson's correction), and for
extreme rows that a small group may have missed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gmpy2 import mpq

from fairverify._assumptions import is_among
from fairverify._binding.people import Control, People
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.variables import group_name
from fairverify._limits import MAX_REGRESSORS
from fairverify._metrics.confidence import Figure, Floor, MetricQuestion, Proportion
from fairverify._metrics.definitions import ADJUSTED_GAP, AMOUNT_GAP, Policy
from fairverify._metrics.grouping import Grouping, GroupView
from fairverify._options import Options

# An eigenvalue of the scaled normal equations that counts as 0.
_SINGULAR = 1e-10
# The factor by which controls may multiply the variance of a difference: an R squared of 0.9.
_MOST_INFLATION = 10
# A control may be the amount itself if so many bins of it leave less than this of its variance.
_BINS, _LEAST_UNEXPLAINED = 20, 0.2
# Controls add up to the amount if they leave this share of its variance, with slopes that are
# within this share of 1, or of a change between per cent and basis points.
_NEARLY_EXACT, _UNITS = 0.02, (1, 100, 0.01)
_SAMPLED_ROWS, _RUN, _MANY = 50_000, 8192, 1e9
# An extreme row is one in 400. A normal one is so many mean deviations out, and needs no allowance.
_RARE, _NORMAL_TAIL = 1 / 400, 3.5


@dataclass(frozen=True, eq=False)
class Levels:
    """Each group's mean, with higher as better and the controls held level."""

    means: Floats
    covariance: Floats
    # The third cumulant of each mean, and the effective number of rows behind it.
    skews: Floats
    sizes: Floats
    # How far two more rows from the table's long tail would raise or lower each mean.
    rises: Floats
    falls: Floats

    @classmethod
    def independent(cls, means: Sequence[Proportion | None]) -> "Levels":
        """Take means whose variances allow for skew and long tails already."""
        table = [(float(m.value), m.variance, _MANY) if m else (0, 0, 0) for m in means]
        values, variances, sizes = np.reshape(table, (-1, 3)).T
        return cls(values, np.diag(variances), 0 * sizes, sizes, 0 * sizes, 0 * sizes)

    def reach(self, first: Any, second: Any, tail: float, growth: float = 1) -> Floats:
        """How far the true `first - second` may exceed its estimate. Both index the groups."""
        from scipy.special import stdtrit

        parts = [self.covariance[side, side] / growth + 1e-150 for side in (first, second)]
        sizes = [np.maximum(self.sizes[side] * growth - 1, 0.5) for side in (first, second)]
        share = parts[0] / sum(parts)
        freedom = 1 / (share**2 / sizes[0] + (1 - share) ** 2 / sizes[1])
        unseen = (self.rises[first] ** 2 + self.falls[second] ** 2) / growth**2
        variance = np.maximum(sum(parts) - 2 * self.covariance[first, second] / growth, 1e-150)
        skew = np.maximum(self.skews[first] - self.skews[second], 0) / growth**2 / variance
        errors = -stdtrit(freedom, tail)
        reach: Floats = errors * np.sqrt(variance + unseen) + skew * (2 * errors**2 + 1) / 6
        return reach

    def figure(self, groups: Sequence[int]) -> Figure:
        # A single row says nothing about its group's spread.
        members = np.array([group for group in groups if self.sizes[group] > 1.01], int)
        # Twelve digits keep the rounding of the fit from taking a gap on the limit over it.
        places = 11 - math.floor(math.log10(np.abs(self.means[members]).max(initial=0) or 1))
        means = np.array([round(mpq(mean), places) for mean in self.means[members]], object)

        def floors(tail: float, growth: float) -> tuple[Floor, Sequence[int]]:
            def floor(first: Any, second: Any) -> Floats:
                one, other = members[first], members[second]
                gaps: Floats = np.round(self.means[one] - self.means[other], places)
                return gaps - self.reach(other, one, tail, growth)

            return floor, [*range(len(members))]

        return Figure(members, means, means, floors)


@dataclass(frozen=True, eq=False)
class AmountView(GroupView):
    # By metric and estimate. The last metric decides, and the first estimate is the main one.
    levels: Mapping[str, Mapping[str, Levels]]
    # Turns a level back into the column's units: -1 where lower is better.
    sign: int
    # Why the fit cannot show a group's difference, and the controls that add up to the amount.
    flaw: str | None
    summands: Sequence[str]

    @classmethod
    def of(cls, grouping: Grouping, people: People, options: Options, least: int) -> "AmountView":
        """Fit, with no group compared yet. Those with `least` people must be told apart."""
        assert people.scores
        amounts, chosen = people.scores.values, options.question.estimate
        if not np.ptp(amounts):
            raise InputError("The amount is the same in every row. Check the column, and --given.")
        design = _Design(grouping, (), amounts)
        levels = {AMOUNT_GAP: design.levels(chosen)}
        if people.controls:
            design = _Design(grouping, people.controls, amounts)
            levels[ADJUSTED_GAP] = design.levels(chosen)
        rows = np.rint(design.groups.T @ (grouping.heads * (design.weights > 0))).astype(int)
        # An intersection's sparse groups may follow from the controls by chance.
        is_single = len(grouping.attributes) == 1
        flaw = design.flaw(rows >= least, options.reading.as_is) if is_single else None
        sign = people.scores.sign
        return cls(grouping, rows.tolist(), (), None, levels, sign, flaw, design.summands())

    def main(self, name: str) -> Levels:
        return next(iter(self.levels[name].values()))

    @property
    def deciding(self) -> str:
        return [*self.levels][-1]

    def evidence(self, group: int) -> dict[str, float] | None:
        """Give a gate the deciding difference, with higher as better, and its standard error."""
        levels, reference = self.main(self.deciding), self.reference
        if reference is None or self.rows[group] < 2:
            return None
        reach = levels.reach([group, reference], [reference, group], 0.025).max()
        value = levels.means[group] - levels.means[reference]
        return {"value": float(value), "error": float(reach / 1.96 * (group != reference))}

    @cached_property
    def reference(self) -> int | None:
        means = self.main(self.deciding).means
        best = max(self.compared, key=lambda group: means[group], default=None)
        return best if self.named is None else self.named

    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        reference = self.named if name == self.deciding else self.reference
        figures = (levels.figure(self.compared) for levels in self.levels[name].values())
        return [MetricQuestion(name, [figure], reference, policy.max_gap) for figure in figures]


def restates(control: Control, amounts: Floats) -> bool:
    """Whether a control's levels, or bins of its numbers, all but fix the order of the amounts."""
    rows = np.arange(0, len(amounts), len(amounts) // _SAMPLED_ROWS + 1)
    codes = np.zeros(len(rows), int) if control.codes is None else control.codes[rows]
    if control.numbers is not None:
        rows = rows[codes == 0]
        codes = _ranks(control.numbers[rows]) * _BINS // max(len(rows), 1)
    ranks, sizes = _ranks(amounts[rows]), np.bincount(codes)
    left = ranks - (np.bincount(codes, ranks) / np.maximum(sizes, 1))[codes]
    freedom = len(rows) - np.count_nonzero(sizes)
    return bool(freedom > 0 and left @ left / freedom < _LEAST_UNEXPLAINED * ranks.var())


def _ranks(values: Floats) -> Ints:
    return np.sort(values).searchsorted(values)


class _Design:
    """A fit on a sparse column for each group and each level, and dense ones for numbers."""

    def __init__(self, grouping: Grouping, controls: Sequence[Control], amounts: Floats) -> None:
        from scipy import sparse

        self.grouping, self.size = grouping, len(grouping.names)
        self.weights = np.where(grouping.is_unknown, 0, grouping.weights)
        rows, shares = len(self.weights), grouping.shares
        coded = {c.name: c.codes for c in controls if c.codes is not None}
        numbers = {c.name: c.numbers for c in controls if c.numbers is not None}
        # The control behind each column after those of the groups.
        leveled = [name for name, codes in coded.items() for _ in range(codes.max())]
        self.owners = np.array([*leveled, *numbers], object)
        if self.size + len(self.owners) > MAX_REGRESSORS:
            raise InputError(
                f"{self.size:,} groups and {len(self.owners):,} numbers and levels of controls "
                f"pass the limit of {MAX_REGRESSORS:,}. A control that holds any text gets a level "
                "for each value. Use fewer, or bands as in --control income:30000,60000."
            )

        def columns(codes: Any, values: Any, count: int) -> Any:
            starts = np.arange(0, values.size + 1, values.size // rows)
            return sparse.csr_array((values.ravel(), codes.ravel(), starts), (rows, count))

        chances = shares.parts.T / shares.parts.sum(0).clip(1)[:, None] if shares else np.ones(rows)
        width = len(shares.values) if shares else 1
        first = np.maximum(grouping.problem.row_groups, 0).astype(int) * width
        self.groups = columns(first[:, None] + np.arange(width), chances, self.size)
        levels = [columns(c, np.ones(rows), c.max() + 1)[:, 1:] for c in coded.values()]
        self.sparse = sparse.hstack([self.groups, *levels], "csr") if levels else self.groups
        self.dense = np.array([*numbers.values()]).reshape(-1, rows)
        self.dense -= (self.dense @ self.weights / (self.weights.sum() or 1))[:, None]
        self._transposed = self.sparse.T.tocsr()
        self.gram = self._products(self.weights)

        self.inverse, _ = self._inverse(np.ones(len(self.owners), np.bool_))
        self.centre = amounts @ self.weights / (self.weights.sum() or 1)
        self.centred = amounts - self.centre
        weighted = self.centred * self.weights
        self.slopes = self.inverse @ np.append(self.sparse.T @ weighted, self.dense @ weighted)
        of_levels, of_numbers = np.split(self.slopes, [self.sparse.shape[1]])
        self.residuals = self.centred - self.sparse @ of_levels - of_numbers @ self.dense

    def summands(self) -> list[str]:
        """Name the numbers that add up to the amount, as a base rate and a markup do.

        A formula for a price fits as well, but its slopes are not those of a sum.
        """
        total = self.centred**2 @ self.weights
        left = max(self.residuals**2 @ self.weights, _SINGULAR * total)
        is_part = self.slopes**2 * self.gram.diagonal() > left
        is_part[: self.sparse.shape[1]] = False
        is_unit = np.isclose(np.abs(self.slopes[is_part, None]), _UNITS, _NEARLY_EXACT)
        is_sum = left < _NEARLY_EXACT * total and is_unit.any(axis=1).all() and is_unit[:, 0].any()
        return [*self.owners[is_part[self.size :]]] if is_sum else []

    def levels(self, chosen: str) -> dict[str, Levels]:
        weights, heads, size = self.weights, self.grouping.heads, self.size
        totals = np.maximum(self.groups.T @ weights, 1e-100)
        sizes = totals**2 / np.maximum(self.groups.power(2).T @ (weights**2 / heads), 1e-200)
        spare = max(float(heads @ (weights > 0) - np.count_nonzero(totals > 1e-100)), 1)
        # A fit lies closer to its rows than the truth does, by a row for each of its terms.
        unbiased = self.groups @ (sizes / np.maximum(sizes - 1, 0.5))
        unbiased *= spare / max(spare - len(self.owners), 0.5)
        pulls = weights * self.residuals
        squares = self._products(pulls * pulls * unbiased / heads)
        covariance = self.inverse[:size] @ squares @ self.inverse[:, :size]
        skews = self.groups.power(3).T @ (pulls * pulls * pulls / heads**2) / totals**3
        spreads = self.groups.T @ np.abs(pulls) / totals
        usual = spreads @ totals / totals.sum()
        seen = self.residuals[weights > 0][:: len(weights) // _SAMPLED_ROWS + 1]
        tails = np.abs(np.quantile(seen if len(seen) else [0], [1 - _RARE, _RARE]))
        excess = np.maximum(tails - _NORMAL_TAIL * usual, 0)
        rises, falls = 2 * excess[:, None] * np.maximum(spreads / (usual or 1), 1) / sizes

        # Weighting each row by its probabilities blends the regression's levels.
        blends = {"weighted": self.gram[:size, :size] / totals[:, None], "regression": np.eye(size)}
        kept = chosen if self.grouping.shares else "weighted"
        means, rest = self.centre + self.slopes[:size], (skews, sizes, rises, falls)
        return {
            name: Levels(blend @ means, blend @ covariance @ blend.T, *rest)
            for name, blend in blends.items()
            if kept in (name, "")
        }

    def flaw(self, is_compared: Bools, as_is: Sequence[str]) -> str | None:
        """Say why no rows show a group's difference, or which controls add nothing."""
        owners, every = self.owners, np.ones(len(self.owners), np.bool_)
        names, raw = list(dict.fromkeys(owners.tolist())), self._spread(~every)
        is_lost = np.isinf(raw) | (self._spread(every) > _MOST_INFLATION * raw.clip(1e-100))
        lost = np.flatnonzero(is_lost & is_compared)
        alone = {name: self._spread(owners == name) for name in names if len(lost)}
        for group in lost:
            who = group_name(self.grouping.names[group])
            if np.isinf(raw[group]):
                return f"The probabilities vary too little to tell {who} apart."
            if not is_among(control := max(names, key=lambda name: alone[name][group]), as_is):
                return (
                    f"The control {control!r} restates {self.grouping.title}: the controls all but "
                    f"tell who is {who}, so they would hide any gap. Leave it out, or pass "
                    f"--as-is {control}."
                )

        def rank(used: Bools) -> int:
            return int(used.sum() - self._inverse(used)[1].shape[1])

        whole = rank(every)
        is_full = whole == rank(~every) + len(owners)
        idle = [name for name in names if not is_full and rank(owners != name) == whole]
        advice = "each is constant, or collinear with other controls, and so adds nothing"
        return f"--control {listing(idle)}: {advice}. Leave one out." if idle else None

    def _spread(self, used: Bools) -> Floats:
        """The variance of each group's difference from the largest, with some of the controls."""
        inverse, unsettled = self._inverse(used)
        largest = self.gram.diagonal()[: self.size].argmax()
        spread = inverse.diagonal() + inverse[largest, largest] - 2 * inverse[largest]
        is_loose = np.abs(unsettled - unsettled[largest]).sum(axis=1) > 1e-6
        return np.where(is_loose, np.inf, spread)[: self.size]

    def _products(self, weights: Floats) -> Floats:
        """The weighted sum of products of each pair of columns."""
        weighted, dense = self._transposed.copy(), self.dense
        weighted.data *= weights[weighted.indices]
        mixed = np.array([weighted @ column for column in dense]).reshape(-1, weighted.shape[0])
        # In runs that stay in the cache.
        runs = (slice(start, start + _RUN) for start in range(0, len(weights), _RUN))
        corner = sum(dense[:, rows] * weights[rows] @ dense[:, rows].T for rows in runs)
        return np.block([[(weighted @ self.sparse).toarray(), mixed.T], [mixed, corner]])

    def _inverse(self, used: Bools) -> tuple[Floats, Floats]:
        """A generalised inverse, and as columns the changes to the fit that no row would show."""
        kept = np.concatenate([np.ones(self.size, np.bool_), used])
        gram = self.gram[kept][:, kept]
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
        vectors, is_null = vectors / scale[:, None], values < _SINGULAR
        unsettled = vectors[:, is_null] / np.abs(vectors[:, is_null]).max(axis=0)
        return vectors[:, ~is_null] / values[~is_null] @ vectors[:, ~is_null].T, unsettled
