"""The exact mass of a box in several distributions at once, in Python's integers."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairverify._engines.search.measure import parents_first, whole_tables
from fairverify._ir.arrays import BigInts
from fairverify._ir.cells import CellSet, members
from fairverify._ir.distributions import Network


class BoxWeights:
    """A box's weight in a distribution, over that one's entry in `whole`, is its mass."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = networks
        tables, totals = zip(*map(whole_tables, networks), strict=True)
        self.whole: BigInts = np.array(totals, object)
        self._tables = [[np.array(rows, object) for rows in own] for own in tables]
        self._independent = all(parent is None for each in networks for parent in each.parents)
        self._orders = [parents_first(network)[::-1] for network in networks]
        self._sums = lru_cache(2**12)(self._sum_cells)

    def narrowed(
        self, box: Sequence[CellSet], weights: BigInts, variable: int, cells: CellSet
    ) -> BigInts:
        """The weights of the part of `box` in which the variable takes only these cells."""
        if self._independent:
            before = np.maximum(self._sums(variable, box[variable]), 1)
            return np.asarray(weights // before * self._sums(variable, cells), object)
        inside = [members(cells if at == variable else own) for at, own in enumerate(box)]
        found = [self._sum_out(at, inside) if own else 0 for at, own in enumerate(weights)]
        return np.array(found, object)

    def _sum_cells(self, variable: int, cells: CellSet) -> BigInts:
        chosen = members(cells)
        return np.array([own[variable][0, chosen].sum() for own in self._tables], object)

    def _sum_out(self, index: int, inside: list[list[int]]) -> int:
        network, weight = self._networks[index], 1
        below = [np.ones(len(cells), object) for cells in inside]
        for variable in self._orders[index]:
            by_state = self._tables[index][variable][:, inside[variable]].dot(below[variable])
            parent = network.parents[variable]
            if parent is None:
                weight *= by_state[0]
            else:
                below[parent] *= by_state[[network.states[variable][at] for at in inside[parent]]]
        return weight
