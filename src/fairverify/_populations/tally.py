"""Exact weighted counts of a table's rows, slice by slice."""

from functools import cached_property

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.problem import Problem

# Sums of limbs this wide stay whole in float64 for any table of under 2**33 rows.
_LIMB_BITS = 20
_CHUNK_ROWS = 1 << 20
_MAX_COUNTS = 100_000_000


class Tally:
    """Rows of unknown group are in no slice, and unlabelled rows only in the positive rate's."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def count(self, codes: Ints | None = None, size: int = 1, *, weighted: bool = True) -> BigInts:
        """For each slice and each code below `size`, the weight of its rows that have that code."""
        groups = len(self.problem.groups)
        if (groups + 1) * 3 * size > _MAX_COUNTS:
            raise InputError(
                f"{groups:,} groups by {size:,} cells of one variable pass the limit of "
                f"{_MAX_COUNTS:,} counts. Use fewer groups."
            )
        limbs = self._limbs if weighted else [None]
        bins = (groups + 1) * 3 * size
        sums = np.zeros((len(limbs), bins), np.int64)
        for start in range(0, self.problem.size, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            index = np.multiply(self._strata[rows], size, dtype=np.intp)
            if codes is not None:
                index += codes[rows]
            for total, limb in zip(sums, limbs, strict=True):
                total += np.bincount(index, None if limb is None else limb[rows], bins).astype(int)

        by_label = sums.reshape(len(limbs), groups + 1, 3, size)[:, 1:]
        by_rate = np.stack([by_label.sum(axis=2), by_label[:, :, 2], by_label[:, :, 1]], axis=2)
        by_slice = by_rate[:, :, : len(self.problem.rates)].reshape(len(limbs), -1, size)
        counts: BigInts = by_slice[0].astype(object)
        for place in range(1, len(limbs)):
            counts += by_slice[place].astype(object) << place * _LIMB_BITS
        return counts

    @cached_property
    def weight(self) -> BigInts:
        """Each slice's total weight."""
        return self.count()[:, 0]

    @cached_property
    def rows(self) -> BigInts:
        """Each slice's number of rows."""
        return self.weight if self.problem.weights is None else self.count(weighted=False)[:, 0]

    @cached_property
    def cells(self) -> list[BigInts]:
        """For each variable, the weight of each cell in each slice."""
        pairs = zip(self.problem.cells, self.problem.model.variables, strict=True)
        return [self.count(cells, variable.size) for cells, variable in pairs]

    @cached_property
    def _strata(self) -> Ints:
        """Each row's group and label in one number, both shifted up so that unknown is 0."""
        strata = (self.problem.row_groups.astype(np.int32) + 1) * 3
        if self.problem.labels is not None:
            strata += self.problem.labels + 1
        return strata

    @cached_property
    def _limbs(self) -> list[Floats | None]:
        weights = self.problem.weights
        if weights is None:
            return [None]
        places = range(0, max(int(weights.max()).bit_length(), 1), _LIMB_BITS)
        return [((weights >> place) % (1 << _LIMB_BITS)).astype(np.float64) for place in places]
