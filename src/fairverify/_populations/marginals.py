"""Each variable's frequencies in each slice, from the slice's own rows or pooled across groups."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from fairverify._ir.arrays import BigInts
from fairverify._ir.cells import CellSet, runs
from fairverify._ir.distributions import Product
from fairverify._ir.problem import Problem
from fairverify._populations.tally import Tally


class Marginals:
    """Cell `c` of variable `v` has probability `counts[v][s, c] / total[s]` in slice `s`."""

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        self.total: BigInts
        if not pooled:
            self.counts, self.total = tally.cells, tally.weight
            return
        counts = [_pooled(tally.problem, index, own) for index, own in enumerate(tally.cells)]
        sums = [table.sum(axis=1) for table in counts]
        # Sensitive variables are counted on fewer rows, so all are put over one denominator.
        self.total = np.array([math.lcm(*own) for own in zip(*sums, strict=True)], object)
        self.counts = [
            table * (self.total // np.maximum(own, 1))[:, None]
            for table, own in zip(counts, sums, strict=True)
        ]

    def count(self, variable: int, cells: CellSet) -> BigInts:
        """The numerator of the probability of these cells, in each slice."""
        below = self._below[variable]
        count: BigInts = below[0]
        for start, stop in runs(cells):
            count = count + (below[stop] - below[start])
        return count

    def product(self, slice_index: int) -> Product:
        return Product(tuple(tuple(table[slice_index].tolist()) for table in self.counts))

    @cached_property
    def _below(self) -> list[BigInts]:
        return [np.cumulative_sum(table.T, axis=0, include_initial=True) for table in self.counts]


def _pooled(problem: Problem, variable: int, own: BigInts) -> BigInts:
    """Add up the groups that agree on every attribute that the model reads in the variable."""
    read = [at for at, attribute in enumerate(problem.attributes) if variable in attribute.boxes[0]]
    alike = defaultdict(list)
    for index, group in enumerate(problem.groups):
        alike[tuple(group.codes[at] for at in read)].append(index)

    by_group = own.reshape(len(problem.groups), len(problem.rates), -1)
    pooled = np.empty_like(by_group)
    for groups in alike.values():
        counts = by_group[groups].sum(axis=0)
        cells = problem.groups[groups[0]].box.get(variable, 0)
        if cells.bit_count() == 1:
            # The group fixes the cell, so it needs no rows.
            counts[:, cells.bit_length() - 1] = 1
        pooled[groups] = counts
    return pooled.reshape(own.shape)
