"""The frequencies of `--pooled`, counted without listing the groups, of which there may be many."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from fairverify._ir.cells import Box, members
from fairverify._ir.distributions import Counts, Product, RunningCount
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._populations.tally import Tally

# One value of each of some attributes.
_Codes = tuple[int, ...]


class Pooling:
    """A variable is counted on all rows that agree on the attributes that the model reads in it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._count = cache(self._counted)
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
        for reader, code in zip(self._readers[variable], codes, strict=True):
            # Other people are counted in one more cell, which is then dropped.
            cells = np.where(self.problem.attributes[reader].codes == code, cells, [size])
        return [RunningCount.of(row[:-1]) for row in self.tally.count(cells, size + 1).tolist()]
