"""The exact probability of boxes under a network, by passing messages up to its roots."""

import math
from collections.abc import Iterable

import gmpy2
import numpy as np
from sympy import Rational

from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box, CellSet, members
from fairverify._ir.distributions import Network

_MOST_REMEMBERED = 100_000
# Identifies a message: its variable, the cells allowed there (None for all), and its children's.
_Key = tuple[int, CellSet | None, tuple[int, ...]]


class Inference:
    """A message holds, for each row of a variable's table, the chance of all conditions below it.

    It is kept in whole numbers, over the product of the `scale` of every variable that it passed.
    A tree's paths share most of their conditions, so messages are remembered. All children of one
    variable must have the same states.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.states = {p: network.states[v] for v, p in enumerate(network.parents) if p is not None}
        self.lines: dict[int, list[int]] = {}
        self.scales: dict[int, tuple[int, BigInts]] = {}
        self.counts: dict[tuple[int, CellSet | None], BigInts] = {}
        self.numbers: dict[_Key, int] = {}
        self.messages: list[BigInts] = []

    def total(self, boxes: Iterable[Box]) -> Rational:
        """The sum of the boxes' probabilities."""
        sums: dict[tuple[int, ...], int] = {}
        for box in boxes:
            passed, numerator = self._numerator(box)
            sums[passed] = sums.get(passed, 0) + numerator
        whole = self._denominator(set().union(*sums))
        return ratio(sum(n * (whole // self._denominator(at)) for at, n in sums.items()), whole)

    def _numerator(self, box: Box) -> tuple[tuple[int, ...], int]:
        if len(self.messages) > _MOST_REMEMBERED:
            self.numbers.clear()
            self.messages.clear()
        involved = {above for variable in box for above in self._line(variable)}
        passed = tuple(sorted(involved, key=lambda at: (-len(self._line(at)), at)))
        inbox: dict[int | None, list[int]] = {}
        for variable in passed:
            key = (variable, box.get(variable), tuple(inbox.get(variable, ())))
            if key not in self.numbers:
                self.numbers[key] = len(self.messages)
                self.messages.append(self._message(*key))
            inbox.setdefault(self.network.parents[variable], []).append(self.numbers[key])
        return passed, math.prod(self.messages[number][0] for number in inbox.get(None, ()))

    def _message(self, variable: int, cells: CellSet | None, children: tuple[int, ...]) -> BigInts:
        counts = self._counts(variable, cells)
        if children:
            below = np.multiply.reduce([self.messages[number] for number in children])
            message = counts.dot(below)
        else:
            message = counts.sum(axis=1)
        scaled: BigInts = message * self._scale(variable)[1]
        return scaled

    def _counts(self, variable: int, cells: CellSet | None) -> BigInts:
        """The table's allowed cells, added up by the state that they give its children."""
        if (variable, cells) not in self.counts:
            table = np.array(self.network.tables[variable], object)
            states = self.states.get(variable, (0,) * table.shape[1])
            counts = np.zeros((len(table), max(states) + 1), object)
            for cell in range(table.shape[1]) if cells is None else members(cells):
                counts[:, states[cell]] += table[:, cell]
            self.counts[variable, cells] = counts
        return self.counts[variable, cells]

    def _scale(self, variable: int) -> tuple[int, BigInts]:
        """One denominator for all rows of a table, and what brings each row to it."""
        if variable not in self.scales:
            sums = [sum(row) for row in self.network.tables[variable]]
            scale = gmpy2.mpz(math.lcm(*sums))
            self.scales[variable] = scale, np.array([scale // each for each in sums], object)
        return self.scales[variable]

    def _denominator(self, variables: Iterable[int]) -> int:
        return math.prod(self._scale(variable)[0] for variable in variables)

    def _line(self, variable: int) -> list[int]:
        """A variable and its ancestors."""
        if variable not in self.lines:
            parent = self.network.parents[variable]
            self.lines[variable] = [variable, *([] if parent is None else self._line(parent))]
        return self.lines[variable]
