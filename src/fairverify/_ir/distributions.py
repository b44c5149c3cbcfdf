"""Distributions over cells, in whole numbers: what a population makes of one slice."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from sympy import QQ, Rational

from fairverify._ir.arrays import BigInts, CellColumns, Floats, Ints, narrow
from fairverify._ir.bound import rational
from fairverify._ir.cells import Box, CellSet, members, runs

# One whole-number weight per cell of a variable.
Counts = tuple[int, ...]
# Identifies a message: its variable, the cells allowed there (None for all), and its children's.
_Key = tuple[int, CellSet | None, tuple[int, ...]]
_MOST_REMEMBERED = 100_000
# Divides arrays of whole numbers, into sympy's `QQ`.
quotients = np.frompyfunc(QQ.dtype, 2, 1)


class Distribution(Protocol):
    """`Product`, `Network`, or a population file's `Draws`."""

    @property
    def error(self) -> Fraction:
        """How far an event's chance can move because 53-bit numbers pick the cells."""

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        """`n` independent draws."""


@dataclass(frozen=True)
class RunningCount:
    """The running total of one variable's weights, which weighs any set of cells run by run."""

    # From 0 up to the whole weight. An entry is a whole number, or an array with one per slice.
    below: Sequence[Any]
    # The cells that have weight, if the others are left out of `below`.
    held: tuple[int, ...] | None = None

    @classmethod
    def of(cls, weights: Iterable[int]) -> "RunningCount":
        return cls((0, *accumulate(weights)))

    @classmethod
    def sparse(cls, weights: Iterable[tuple[int, int]]) -> "RunningCount":
        """From pairs of a cell and its weight."""
        held = sorted((cell, weight) for cell, weight in weights if weight)
        return cls((0, *accumulate(w for _, w in held)), tuple(cell for cell, _ in held))

    def count(self, cells: CellSet) -> Any:
        below, held, count = self.below, self.held, self.below[0]
        for start, stop in runs(cells):
            if held is not None:
                start, stop = bisect_left(held, start), bisect_left(held, stop)
            count = count + (below[stop] - below[start])
        return count

    def chance(self, cells: CellSet) -> Any:
        """Gives the cells' share of the weight, in sympy's `QQ`."""
        return QQ.dtype(self.count(cells), self.below[-1])

    def counts(self, size: int) -> Counts:
        """The weight of each of the variable's `size` cells."""
        counts = [0] * size
        for place, cell in enumerate(range(size) if self.held is None else self.held):
            counts[cell] = self.below[place + 1] - self.below[place]
        return tuple(counts)


def running_shares(counts: Sequence[int]) -> Floats:
    """For each cell, its share and that of those before it, rounded to the nearest float."""
    tops = np.array(counts, object).cumsum()
    shares: Floats = (tops / tops[-1]).astype(np.float64)
    return shares


def cells_at(counts: Sequence[int], uniform: Floats) -> Ints:
    """Turns numbers in [0, 1) into cells. A cell without weight is never given."""
    return narrow(running_shares(counts).searchsorted(uniform, side="right"), len(counts))


@dataclass(frozen=True)
class Product:
    """Each variable is drawn on its own: cell `c` of `v` with `counts[v][c] / sum(counts[v])`."""

    counts: tuple[Counts, ...]

    @cached_property
    def running(self) -> list[RunningCount]:
        return [RunningCount.of(counts) for counts in self.counts]

    @property
    def error(self) -> Fraction:
        return self.as_network().error

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        return [cells_at(counts, rng.random(n)) for counts in self.counts]

    def changed(self, variable: int, counts: Counts) -> "Product":
        return Product((*self.counts[:variable], counts, *self.counts[variable + 1 :]))

    def as_network(self) -> "Network":
        count = len(self.counts)
        return Network((None,) * count, ((),) * count, tuple((row,) for row in self.counts))


@dataclass(frozen=True)
class Network:
    """A forest-shaped Bayesian network: each variable is drawn given at most one other.

    Where its parent is in cell `p`, variable `v` is drawn from `tables[v][states[v][p]]`, so parent
    cells can share a row. A root has parent None, no states and one row. Every row has a positive
    sum, by which it is divided.
    """

    parents: tuple[int | None, ...]
    states: tuple[tuple[int, ...], ...]
    tables: tuple[tuple[Counts, ...], ...]

    @property
    def error(self) -> Fraction:
        return Fraction(sum(len(table[0]) for table in self.tables), 2**51)

    def parents_first(self) -> list[int]:
        children: dict[int | None, list[int]] = {}
        for variable, parent in enumerate(self.parents):
            children.setdefault(parent, []).append(variable)
        order = children.get(None, [])
        for variable in order:
            order.extend(children.get(variable, ()))
        return order

    def mass(self, box: Box) -> Rational:
        return rational(self._inference.chance(box))

    def total(self, boxes: Iterable[Box]) -> Rational:
        """Adds up the boxes' probabilities. Unlike `mass`, it keeps no messages afterwards."""
        return rational(sum(map(_Inference(self).chance, boxes), QQ.zero))

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        columns = [narrow(np.zeros(n, np.uint8), len(table[0])) for table in self.tables]
        for variable in self.parents_first():
            parent, uniform = self.parents[variable], rng.random(n)
            states = 0 if parent is None else np.take(self.states[variable], columns[parent])
            for state, counts in enumerate(self.tables[variable]):
                rows = np.broadcast_to(states == state, n)
                columns[variable][rows] = cells_at(counts, uniform[rows])
        return columns

    def as_network(self) -> "Network":
        return self

    @cached_property
    def _inference(self) -> "_Inference":
        return _Inference(self)


class Marginals:
    """Many products side by side, so that one pass over some boxes serves them all.

    In product `p`, some cells have probability `count(variable, cells)[p] / total[p]`. The total is
    0 where some variable has no weight.
    """

    def __init__(self, products: Sequence[Product]) -> None:
        by_variable = zip(*(product.counts for product in products), strict=True)
        below = [
            np.array([(0, *sums) for sums in counts], object).T.cumsum(axis=0)
            for counts in by_variable
        ]
        totals = [table[-1] for table in below]
        self.total: BigInts = np.array([*map(math.lcm, *totals)], object)
        for table, sums in zip(below, totals, strict=True):
            if (sums != self.total).any():
                table *= self.total // np.maximum(sums, 1)
        self._running = [RunningCount(list(table)) for table in below]

    def count(self, variable: int, cells: CellSet) -> BigInts:
        count: BigInts = self._running[variable].count(cells)
        return count


class _Inference:
    """A message holds, for each row of a variable's table, the chance of all conditions below it.

    A tree's paths share most of their conditions, so messages are remembered. All children of one
    variable must have the same states.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._states = dict(zip(network.parents, network.states, strict=True))
        self._lines: dict[int, list[int]] = {}
        self._shares: dict[tuple[int, CellSet | None], BigInts] = {}
        self._numbers: dict[_Key, int] = {}
        self._messages: list[BigInts] = []

    def chance(self, box: Box) -> Any:
        """Gives the box's probability, in sympy's `QQ`."""
        if len(self._messages) > _MOST_REMEMBERED:
            self._numbers.clear()
            self._messages.clear()
        involved = {above for variable in box for above in self._line(variable)}
        inbox: dict[int | None, list[int]] = {}
        for variable in sorted(involved, key=lambda index: (-len(self._line(index)), index)):
            key = (variable, box.get(variable), tuple(inbox.get(variable, ())))
            if key not in self._numbers:
                self._numbers[key] = len(self._messages)
                self._messages.append(self._message(*key))
            inbox.setdefault(self._network.parents[variable], []).append(self._numbers[key])
        return math.prod((self._messages[root][0] for root in inbox.get(None, ())), start=QQ.one)

    def _message(self, variable: int, cells: CellSet | None, children: tuple[int, ...]) -> BigInts:
        shares = self._by_state(variable, cells)
        below = np.multiply.reduce([self._messages[number] for number in children])
        message: BigInts = shares.dot(below) if children else shares.sum(axis=1)
        return message

    def _by_state(self, variable: int, cells: CellSet | None) -> BigInts:
        """Adds up the shares of the table's allowed cells, by the state that they give children."""
        if (variable, cells) not in self._shares:
            table = np.array(self._network.tables[variable], object)
            states = self._states.get(variable, (0,) * table.shape[1])
            counts = np.zeros((len(table), max(states) + 1), object)
            for cell in range(table.shape[1]) if cells is None else members(cells):
                counts[:, states[cell]] += table[:, cell]
            self._shares[variable, cells] = quotients(counts, table.sum(axis=1, keepdims=True))
        return self._shares[variable, cells]

    def _line(self, variable: int) -> list[int]:
        """Lists a variable and its ancestors."""
        if variable not in self._lines:
            parent = self._network.parents[variable]
            self._lines[variable] = [variable, *([] if parent is None else self._line(parent))]
        return self._lines[variable]
