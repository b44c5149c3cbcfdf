"""A slice's population as a forest of variables: the weight of a box, and draws."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from fairverify._evidence.certificate.checker.claims import require
from fairverify._evidence.certificate.checker.model import Box, as_bytes, flags
from fairverify._ir.arrays import BigInts, Ints


class Network:
    """Each variable is drawn from one row of its table, which its parent's cell chooses.

    For a variable that has a parent, `states` names that row for each of the parent's cells.
    """

    def __init__(
        self, tables: Sequence[BigInts], parents: Sequence[int | None], states: Mapping[int, Ints]
    ) -> None:
        self._tables, self._parents, self._states = tables, parents, states
        self._children: dict[int | None, list[int]] = defaultdict(list)
        for variable, parent in enumerate(parents):
            self._children[parent].append(variable)
        self._order = list(self._children[None])
        for variable in self._order:
            self._order += self._children[variable]
        require(len(self._order) == len(parents), "a network has a cycle")
        self._sent = list[BigInts]()
        self._message = cache(self._send)

    @property
    def total(self) -> int:
        return self.weight(tuple((1 << table.shape[1]) - 1 for table in self._tables))

    def weight(self, box: Box) -> int:
        places: dict[int, int] = {}
        for variable in reversed(self._order):
            received = map(places.get, self._children[variable])
            places[variable] = self._message(variable, as_bytes(box[variable]), *received)
        return int(math.prod(self._sent[places[root]][0] for root in self._children[None]))

    def draw(self, count: int, rng: np.random.Generator) -> list[Ints]:
        cells = [np.zeros(count, np.min_scalar_type(table.shape[1])) for table in self._tables]
        for variable in self._order:
            table, parent = self._tables[variable], self._parents[variable]
            if parent is None:
                cells[variable][:] = _cells(table[0], count, rng)
                continue
            states = self._states[variable].take(cells[parent])
            for state, weights in enumerate(table):
                rows = np.flatnonzero(states == state)
                cells[variable][rows] = _cells(weights, len(rows), rng)
        return cells

    @cached_property
    def _levelled(self) -> list[BigInts]:
        """The tables, each scaled so that its rows have one sum."""
        totals = (table.sum(axis=1, keepdims=True) for table in self._tables)
        return [t * (math.lcm(*by.flat) // by) for t, by in zip(self._tables, totals, strict=True)]

    def _send(self, variable: int, cells: bytes, *received: int) -> int:
        """Store the box's weight from this variable down, for each state, and give its place."""
        table = self._levelled[variable]
        inside = flags(cells, table.shape[1]).nonzero()[0]
        below = np.ones(len(inside), object)
        for child, place in zip(self._children[variable], received, strict=True):
            below *= self._sent[place][self._states[child][inside]]
        self._sent.append(table[:, inside].dot(below))
        return len(self._sent) - 1


def _cells(weights: BigInts, count: int, rng: np.random.Generator) -> Ints:
    """Each cell owns a stretch of the 62-bit numbers, in proportion to its weight."""
    ends = ((weights.cumsum() << 62) // weights.sum()).astype(np.int64)
    # The first bits settle most numbers' cells, which spares drawing the others and the search.
    rest = 62 - min(count.bit_length(), 16)
    firsts = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count] >> rest - 46
    numbered = np.arange(len(ends) + 1, dtype=np.min_scalar_type(len(ends)))
    table = numbered.repeat(np.diff(ends >> rest, prepend=0, append=2 ** (62 - rest) + 1))
    table[ends >> rest] = len(ends)
    cells: Ints = table.take(firsts)
    unsettled = np.flatnonzero(cells == len(ends))
    lasts = rng.integers(2**rest, size=len(unsettled))
    numbers = firsts[unsettled].astype(np.int64) << rest | lasts
    cells[unsettled] = ends.searchsorted(numbers, "right")
    return cells
