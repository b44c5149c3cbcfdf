"""Distributions over cells, in whole numbers: what a population makes of one slice."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from sympy import QQ, Rational

from fairverify._ir.arrays import BigInts, CellColumns, Floats, narrow
from fairverify._ir.bound import rational
from fairverify._ir.variables import Box, CellSet, members, runs

# One whole-number weight per cell of a variable.
Counts = tuple[int, ...]
# A variable, and the cells that it may take.
_Condition = tuple[int, CellSet]
_MOST_REMEMBERED = 100_000


class Distribution(Protocol):
    """A `Network`, or a population file's `Draws`."""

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
                rows = slice(None) if parent is None else states == state
                # A cell without weight is never given.
                shares = running_shares(counts)
                columns[variable][rows] = shares.searchsorted(uniform[rows], "right")
        return columns

    @cached_property
    def _inference(self) -> "_Inference":
        return _Inference(self)


class Product(Network):
    """Each variable is drawn on its own: cell `c` of `v` with `counts[v][c] / sum(counts[v])`."""

    def __init__(self, counts: Sequence[Counts]) -> None:
        super().__init__((None,) * len(counts), ((),) * len(counts), tuple(zip(counts)))
        self.counts = tuple(counts)

    @cached_property
    def running(self) -> list[RunningCount]:
        return [RunningCount.of(counts) for counts in self.counts]

    def changed(self, variable: int, counts: Counts) -> "Product":
        return Product((*self.counts[:variable], counts, *self.counts[variable + 1 :]))


def side_by_side(products: Sequence[Product]) -> list[RunningCount]:
    """Gives each variable's weights in all of the products, so that one pass serves them all."""
    by_variable = zip(*(product.counts for product in products), strict=True)
    tables = (np.array([(0, *counts) for counts in rows], object).T for rows in by_variable)
    return [RunningCount(list(table.cumsum(axis=0))) for table in tables]


class _Inference:
    """A message holds, for each row of a variable's table, the chance of all conditions below it.

    A tree's paths share most of their conditions, so messages are remembered. All children of one
    variable must have the same states.
    """

    def __init__(self, network: Network) -> None:
        self._tables = network.tables
        self._states = dict(zip(network.parents, network.states, strict=True))
        # From each variable's root down to itself.
        self._lines: dict[int | None, list[int]] = {None: []}
        for variable in network.parents_first():
            self._lines[variable] = [*self._lines[network.parents[variable]], variable]
        self._message = lru_cache(_MOST_REMEMBERED)(self._new_message)
        self._shares = cache(self._by_state)

    def chance(self, box: Box) -> Any:
        """Gives the box's probability, in sympy's `QQ`."""
        return math.prod((root[0] for root in self._messages(0, sorted(box.items()))), start=QQ.one)

    def _messages(self, depth: int, conditions: Iterable[_Condition]) -> list[BigInts]:
        """Gives those of the variables at a depth that lead to some of the conditions."""
        branches: dict[int, list[_Condition]] = {}
        for condition in conditions:
            if depth < len(line := self._lines[condition[0]]):
                branches.setdefault(line[depth], []).append(condition)
        return [self._message(variable, *below) for variable, below in branches.items()]

    def _new_message(self, variable: int, *conditions: _Condition) -> BigInts:
        shares = self._shares(variable, dict(conditions).get(variable))
        below = self._messages(len(self._lines[variable]), conditions)
        return np.asarray(shares.dot(np.multiply.reduce(below)) if below else shares.sum(axis=1))

    def _by_state(self, variable: int, cells: CellSet | None) -> BigInts:
        """Adds up the shares of the table's allowed cells, by the state that they give children."""
        table = np.array(self._tables[variable], object)
        states = self._states.get(variable, (0,) * table.shape[1])
        counts = np.zeros((len(table), max(states) + 1), object)
        for cell in range(table.shape[1]) if cells is None else members(cells):
            counts[:, states[cell]] += table[:, cell]
        return np.asarray(np.frompyfunc(QQ.dtype, 2, 1)(counts, table.sum(axis=1, keepdims=True)))
