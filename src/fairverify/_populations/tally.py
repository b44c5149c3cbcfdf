"""Exact weighted counts of a table's rows, slice by slice or pooled across groups."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Rational

from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints, rows_by_code
from fairverify._ir.bound import ratio
from fairverify._ir.distributions import Counts, Product, RunningCount
from fairverify._ir.problem import UNKNOWN, Attribute, Problem, Rate, Slice
from fairverify._ir.variables import Box, members

# Sums of limbs this wide stay whole in float64 for any table of under 2**33 rows.
_LIMB_BITS = 20
# Counted at a time, so that they stay in the cache.
_CHUNK_ROWS = 1 << 17
_MAX_COUNTS = 100_000_000
_NO_ROWS = np.zeros(0, np.intp)


class Tally:
    """Rows of unknown group are in no slice, and unlabelled rows only in the positive rate's."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def count(self, codes: Ints | None = None, size: int = 1, *, weighted: bool = True) -> BigInts:
        """For each slice and each code below `size`, the weight of its rows that have that code."""
        return self.by_group(codes, size, weighted=weighted).reshape(-1, size)

    def by_group(self, codes: Ints | None, size: int, *, weighted: bool = True) -> BigInts:
        """As `count`, by group, rate and code."""
        groups = len(self.problem.groups)
        bins = (groups + 1) * 3 * size
        if bins > _MAX_COUNTS:
            raise InputError(
                f"{groups:,} groups by {size:,} cells of one variable pass the limit of "
                f"{_MAX_COUNTS:,} counts. Use fewer groups."
            )
        limbs = self._limbs if weighted or self.problem.is_counted else [None]
        sums, step = np.zeros((len(limbs), bins), np.int64), max(_CHUNK_ROWS, bins)
        for start in range(0, self.problem.size, step):
            rows = slice(start, start + step)
            index = np.multiply(self._strata[rows], size, dtype=np.intp)
            if codes is not None:
                index += codes[rows]
            for total, limb in zip(sums, limbs, strict=True):
                total += np.bincount(index, None if limb is None else limb[rows], bins).astype(int)
        counts = self._by_rate(sums[0], size, np.add)
        for place in range(1, len(limbs)):
            counts += self._by_rate(sums[place], size, np.add) << place * _LIMB_BITS
        return counts

    def heaviest(self, codes: Ints, size: int) -> BigInts:
        """Like `by_group`, the greatest weight of one row. Weights must be machine integers."""
        assert self.problem.weights is not None
        most = np.zeros((len(self.problem.groups) + 1) * 3 * size, np.int64)
        index = np.multiply(self._strata, size, dtype=np.intp) + codes
        np.maximum.at(most, index, self.problem.weights)
        return self._by_rate(most, size, np.maximum)

    def _by_rate(self, by_stratum: Ints, size: int, join: np.ufunc) -> BigInts:
        by_label = by_stratum.reshape(-1, 3, size)[1:]
        rates = [join.reduce(by_label, axis=1), by_label[:, 2], by_label[:, 1]]
        return np.stack(rates[: len(self.problem.rates)], axis=1).astype(object)

    def shares(self, chosen: Bools | Floats) -> list[Rational | None]:
        """For each slice, the share of its weight on the chosen rows, or each row's part of it."""
        codes: Ints
        if chosen.dtype == np.bool_:
            parts, codes, scale = [0, 1], chosen.view(np.uint8), 1
        else:
            distinct, codes = np.unique(chosen, return_inverse=True)
            exact = [part.as_integer_ratio() for part in distinct.tolist()]
            # The denominators are powers of two.
            scale = max(below for _, below in exact)
            parts = [above * (scale // below) for above, below in exact]
        counts = self.count(codes, len(parts))
        sums = zip(counts.dot(np.array(parts, object)), counts.sum(axis=1), strict=True)
        return [ratio(part, whole * scale) if whole else None for part, whole in sums]

    def members(self, rate: Rate, group: int | None = None) -> Ints:
        """The rows of some weight in a slice that has any, or in that rate's of all groups."""
        by_group = self._rows_by_group
        rows = np.concatenate([_NO_ROWS, *by_group.values()]) if group is None else by_group[group]
        if self.problem.labels is not None and rate != "positive":
            rows = rows[self.problem.labels[rows] == (rate == "true_positive")]
        return rows

    @cached_property
    def slices(self) -> tuple[Slice, ...]:
        pairs = itertools.product(enumerate(self.problem.groups), self.problem.rates)
        sizes = zip(pairs, self.weight.tolist(), self.rows.tolist(), strict=True)
        return tuple(
            Slice(group, rate, weight, rows, None, index)
            for ((index, group), rate), weight, rows in sizes
        )

    @cached_property
    def weight(self) -> BigInts:
        """Each slice's total weight."""
        return self.count()[:, 0]

    @cached_property
    def rows(self) -> BigInts:
        """Each slice's number of rows or, where weights are counts, of people."""
        return self.weight if self.problem.weights is None else self.count(weighted=False)[:, 0]

    @cached_property
    def cells(self) -> list[BigInts]:
        """For each variable, the weight of each cell in each slice."""
        pairs = zip(self.problem.cells, self.problem.model.variables, strict=True)
        return [self.count(cells, variable.size) for cells, variable in pairs]

    @cached_property
    def _rows_by_group(self) -> dict[int, Ints]:
        groups = self.problem.row_groups
        if self.problem.weights is not None:
            groups = np.where(self.problem.weights > 0, groups, UNKNOWN)
        return {group: rows for group, rows in rows_by_code(groups) if group != UNKNOWN}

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
        return [((weights >> place) & (2**_LIMB_BITS - 1)).astype(np.float64) for place in places]


def weigh(codes: Ints, size: int, weights: BigInts | Ints | None, rows: Ints) -> NDArray[Any]:
    """The weight of each code below `size`, given the codes of these rows."""
    if weights is None:
        return np.bincount(codes, minlength=size)
    sums = np.zeros(size, weights.dtype)
    np.add.at(sums, codes, weights[rows])
    return sums


# One value of each of some attributes.
_Codes = tuple[int, ...]


class Pooling:
    """Counts the frequencies of `--pooled` without listing the groups, of which there may be many.

    A variable is counted on all rows that agree on the attributes that the model reads in it.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._count = cache(self._counted)
        self._rows = cache(self._rows_by_value)
        known = np.ones(problem.size, np.bool_)
        # By variable, the positions of the attributes that it holds.
        self._readers: list[list[int]] = [[] for _ in problem.model.variables]
        for position, attribute in enumerate(problem.attributes):
            known &= attribute.codes != UNKNOWN
            for variable in attribute.variables:
                self._readers[variable].append(position)
        everyone = Attribute("everyone", ("",), ({},), np.where(known, 0, UNKNOWN).astype(np.int8))
        # Its slices are the rates.
        self.tally = Tally(replace(problem, attributes=(everyone,)))

    def frequencies(self, variable: int, codes: Mapping[int, int], box: Box) -> list[RunningCount]:
        """By rate, for people with these codes, by attribute, and the cells that those allow."""
        if variable in box and box[variable].bit_count() <= 1:
            # The group fixes the cell, or is impossible, so it needs no rows.
            fixed = RunningCount.sparse((cell, 1) for cell in members(box[variable]))
            return [fixed] * len(self.problem.rates)
        return self._count(variable, tuple(codes[reader] for reader in self._readers[variable]))

    def products(self) -> list[Product]:
        """One for each of the problem's slices."""
        columns = []
        for index, variable in enumerate(self.problem.model.variables):
            alike: dict[_Codes, list[Counts]] = {}
            column = []
            for group in self.problem.groups:
                codes = tuple(group.codes[reader] for reader in self._readers[index])
                if codes not in alike:
                    found = self.frequencies(index, dict(enumerate(group.codes)), group.box)
                    alike[codes] = [by_rate.counts(variable.size) for by_rate in found]
                column += alike[codes]
            columns.append(column)
        return [Product(counts) for counts in zip(*columns, strict=True)]

    def _counted(self, variable: int, codes: _Codes) -> list[RunningCount]:
        cells, size = self.problem.cells[variable], self.problem.model.variables[variable].size
        readers = self._readers[variable]
        if not readers:
            return [RunningCount.of(row) for row in self.tally.count(cells, size).tolist()]
        counts = []
        for rate in self.problem.rates:
            rows = self._rows(readers[0], rate).get(codes[0], _NO_ROWS)
            for reader, code in zip(readers, codes, strict=True):
                rows = rows[self.problem.attributes[reader].codes[rows] == code]
            held, places = np.unique(cells[rows], return_inverse=True)
            weights = weigh(places, len(held), self.problem.weights, rows)
            counts.append(RunningCount.sparse(zip(held.tolist(), weights.tolist(), strict=True)))
        return counts

    def _rows_by_value(self, attribute: int, rate: Rate) -> dict[int, Ints]:
        """Sorts a rate's rows once, so that each band then costs only its own."""
        rows = self.tally.members(rate)
        codes = self.problem.attributes[attribute].codes[rows]
        return {code: rows[places] for code, places in rows_by_code(codes)}
