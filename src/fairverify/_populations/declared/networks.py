"""A declared population as networks over the model's cells, which the search takes.

Where an axis decides what follows, a hidden variable that the model never tests picks the step.
The axis and all that follows then depend on that one variable.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from math import lcm
from typing import NamedTuple

from flint import arb, ctx, fmpq

from fairverify._ir.cells import CellSet
from fairverify._ir.distributions import Counts, Network, Product
from fairverify._ir.model import Model
from fairverify._ir.variables import Categorical
from fairverify._populations.declared.circuit import DrawStep
from fairverify._populations.declared.masses import NOTHING, PRECISION, CellMasses, Mass, is_zero
from fairverify._populations.declared.population import DeclaredPopulation

_MOST_ENTRIES, _MOST_STEPS = 2_000_000, 2_000


class Networks(NamedTuple):
    # With the hidden variables after its own.
    model: Model
    # None for a slice with nobody in it.
    distributions: Sequence[Network | None]
    # The most by which rounding changes any probability, beyond the width of its ball. It makes
    # nothing possible or impossible.
    error: Fraction


class _TooLargeError(Exception):
    pass


class _Table(NamedTuple):
    # The number of a hidden variable, and the row for each of its cells.
    parent: int | None
    states: Sequence[int]
    rows: Sequence[Counts]


def as_networks(population: DeclaredPopulation, parts: int) -> Networks | None:
    """Irrational probabilities are rounded to whole numbers of so many parts.

    None if too many pasts must be kept apart.
    """
    model, builder = population.problem.model, _Builder(population, parts)
    try:
        with ctx.workprec(PRECISION):
            built = [builder.tables(i) if has else None for i, has in enumerate(population.defined)]
    except _TooLargeError:
        return None
    count, sizes = len(model.variables), dict[int, int]()
    for tables in filter(None, built):
        for place, table in enumerate(tables[count:]):
            sizes[place] = max(sizes.get(place, 0), len(table.rows[0]))
    hidden = [Categorical(f"(step {place})", tuple(range(size))) for place, size in sizes.items()]
    variables = (*model.variables, *hidden)

    def padded(values: Sequence[int], variable: int) -> Counts:
        return (*values, *(0,) * (variables[variable].size - len(values)))

    def distribution(tables: list[_Table]) -> Network:
        if not hidden:
            return Product(tuple(table.rows[0] for table in tables))
        tables = tables + [_Table(None, (), [(1,)])] * (len(variables) - len(tables))
        return Network(
            tuple(None if t.parent is None else count + t.parent for t in tables),
            tuple(() if t.parent is None else padded(t.states, count + t.parent) for t in tables),
            tuple(tuple(padded(row, place) for row in t.rows) for place, t in enumerate(tables)),
        )

    distributions = [None if tables is None else distribution(tables) for tables in built]
    # Where irrational weights cancel, a checker may still get no more than an enclosure.
    least = Fraction(not all(share.is_exact for share in population.shares), parts)
    return Networks(replace(model, variables=variables), distributions, builder.error + least)


class _Builder:
    def __init__(self, population: DeclaredPopulation, parts: int) -> None:
        self.population, self._parts, self.error = population, parts, Fraction()
        self._variable = {axis: index for index, (axis, _) in enumerate(population.problem.inputs)}
        self._row = cache(self._model_row)
        self._entries = 0

    def tables(self, index: int) -> list[_Table]:
        """Those of the model's variables, and then of the hidden ones."""
        circuit, hidden, by_variable = self.population.circuit(index), list[_Table](), {}
        self._entries = 0
        # By axis: the hidden variable whose cell settles its state, and the state for each cell.
        anchors: dict[int, tuple[int | None, Sequence[int]]] = {}
        for axis, by_state in circuit.steps(self._variable).items():
            parent, states = anchors.get(axis, (None, (0,)))
            listed = [step for steps in by_state.values() for step in steps]
            if len(listed) > len(by_state):
                choices = self._choices(by_state, len(listed))
                hidden.append(self._table(parent, [choices[state] for state in states]))
                parent, taken = len(hidden) - 1, listed
            else:
                taken = [by_state[state][0] for state in states]
            if axis in self._variable:
                rows = [self._row(self._variable[axis], step.row, step.cells) for step in taken]
                by_variable[self._variable[axis]] = self._table(parent, rows)
            for place, child in enumerate(circuit.children[axis]):
                anchors[child] = parent, [step.onward[place] for step in taken]
        return [*(by_variable[place] for place in range(len(by_variable))), *hidden]

    def _choices(self, by_state: dict[int, list[DrawStep]], count: int) -> dict[int, Counts]:
        """For each state, a weight for each step of all states. Only its own steps have any."""
        if count > _MOST_STEPS:
            raise _TooLargeError
        rows, before = {}, 0
        for state, steps in by_state.items():
            after = count - before - len(steps)
            rows[state] = (0,) * before + self._counts([s.chance() for s in steps]) + (0,) * after
            before += len(steps)
        return rows

    def _table(self, parent: int | None, rows: Sequence[Counts]) -> _Table:
        """Keeps each distinct row once. A variable with only one needs no parent."""
        distinct = {row: place for place, row in enumerate(dict.fromkeys(rows))}
        self._entries += len(distinct) * len(rows[0])
        if self._entries > _MOST_ENTRIES:
            raise _TooLargeError
        states = [distinct[row] for row in rows]
        return _Table(parent if len(distinct) > 1 else None, states, [*distinct])

    def _model_row(self, variable: int, row: CellMasses, cells: CellSet) -> Counts:
        size = self.population.problem.model.variables[variable].size
        parts = (self.population.on_axes({variable: 1 << cell}) for cell in range(size))
        return self._counts([row.mass(cells & kept) for part in parts for kept in part.values()])

    def _counts(self, masses: Sequence[Mass]) -> Counts:
        """Whole numbers in proportion to the masses. Rounding adds to `error`."""
        if sum(not is_zero(mass) for mass in masses) == 1:
            return tuple(int(not is_zero(mass)) for mass in masses)
        if all(isinstance(mass, fmpq) for mass in masses):
            scale = lcm(*{int(mass.q) for mass in masses})
            return tuple(int(mass * scale) for mass in masses)
        factor = self._parts / arb(sum(masses, NOTHING))
        counts = [0 if is_zero(mass) else _whole_above(mass * factor) for mass in masses]
        # Rows of one sum keep the search's numbers short.
        counts[counts.index(max(counts))] += self._parts - sum(counts)
        self.error += Fraction(2 * len(counts), self._parts)
        return tuple(counts)


def _whole_above(number: Mass) -> int:
    """The next whole number above the ball's middle, and at least 1."""
    mantissa, exponent = map(int, number.mid().man_exp())
    return max(mantissa << exponent if exponent >= 0 else mantissa >> -exponent, 0) + 1
