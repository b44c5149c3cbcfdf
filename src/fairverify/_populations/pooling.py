"""The frequencies of `--pooled`, counted without listing the groups, of which there may be many."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairverify._ir.cells import Box
from fairverify._ir.distributions import Counts, Product, RunningCount
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._populations.tally import Tally

# One value of each of some attributes.
Codes = tuple[int, ...]
_MOST_KINDS = 1 << 16


class Pooling:
    """A variable is counted on all rows that agree on the attributes that the model reads in it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        known = np.ones(problem.size, np.bool_)
        self._readers: dict[int, list[int]] = {}
        for position, attribute in enumerate(problem.attributes):
            known &= attribute.codes != UNKNOWN
            for variable in attribute.variables:
                self._readers.setdefault(variable, []).append(position)
        everyone = Attribute("everyone", ("",), ({},), np.where(known, 0, UNKNOWN).astype(np.int8))
        # Its slices are the rates.
        self.tally = Tally(replace(problem, attributes=(everyone,)))
        self._counted: dict[int, dict[Codes, list[RunningCount]]] = {}

    def frequencies(self, variable: int, codes: Mapping[int, int], box: Box) -> list[RunningCount]:
        """By rate, for people with these codes, by attribute, and the cells that those allow."""
        rates = len(self.problem.rates)
        if box.get(variable, 0).bit_count() == 1:
            # The group fixes the cell, so it needs no rows.
            return [RunningCount.sparse([(box[variable].bit_length() - 1, 1)])] * rates
        if variable not in self._counted:
            self._counted[variable] = self._count(variable)
        reader_codes = tuple(codes[position] for position in self._readers.get(variable, ()))
        return self._counted[variable].get(reader_codes) or [RunningCount.sparse([])] * rates

    def products(self) -> list[Product]:
        """One for each of the problem's slices."""
        groups, columns = self.problem.groups, []
        for index, variable in enumerate(self.problem.model.variables):
            readers = self._readers.get(index, ())
            alike: dict[Codes, list[Counts]] = {}
            column = []
            for group in groups:
                if (codes := tuple(group.codes[position] for position in readers)) not in alike:
                    found = self.frequencies(index, dict(enumerate(group.codes)), group.box)
                    alike[codes] = [each.counts(variable.size) for each in found]
                column += alike[codes]
            columns.append(column)
        return [Product(counts) for counts in zip(*columns, strict=True)]

    def _count(self, variable: int) -> dict[Codes, list[RunningCount]]:
        """For those values of the variable's readers that occur together."""
        cells, size = self.problem.cells[variable], self.problem.model.variables[variable].size
        readers = [self.problem.attributes[at] for at in self._readers.get(variable, ())]
        if not readers:
            return {(): [RunningCount.of(row) for row in self.tally.count(cells, size).tolist()]}
        kinds = cells.astype(np.int64)
        for attribute in readers:
            base = len(attribute.values) + 1
            kinds, size = kinds * base + attribute.codes + 1, size * base
            if size > _MOST_KINDS:
                distinct, kinds = np.unique(kinds, return_inverse=True)
                size = len(distinct)
        examples = np.zeros(size, np.intp)
        examples[kinds] = np.arange(len(kinds))
        weights, alike = self.tally.count(kinds, size), defaultdict(list)
        for kind in np.flatnonzero(weights[0]).tolist():
            alike[tuple(int(each.codes[examples[kind]]) for each in readers)].append(kind)
        cell_of = cells[examples].tolist()
        return {
            codes: [RunningCount.sparse((cell_of[k], row[k]) for k in own) for row in weights]
            for codes, own in alike.items()
        }
