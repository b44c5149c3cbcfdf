"""Each slice of a declared population, with its weight and the mass of any box in it."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import lcm

import numpy as np
from flint import ctx, fmpq
from sympy import Rational, S

from fairverify._errors import InputError, listing
from fairverify._ir.bound import Bound
from fairverify._ir.cells import Box, CellSet, cell_flags, cell_set, members
from fairverify._ir.declared import DeclaredProblem, Normal
from fairverify._ir.describe import group_name
from fairverify._ir.distributions import Product
from fairverify._ir.problem import Slice
from fairverify._populations.declared.circuit import Circuit, CircuitBuilder
from fairverify._populations.declared.masses import NOTHING, PRECISION, Mass, as_bound, is_zero


class DeclaredPopulation:
    """Every probability here is among those who meet the problem's condition."""

    def __init__(self, problem: DeclaredProblem) -> None:
        self.problem = problem
        used = {problem.axes, problem.unlabelled}
        self._circuits = {axes: CircuitBuilder(axes, problem.given).circuit() for axes in used}
        # That of all who meet the condition.
        self.everyone = self._circuits[problem.axes]
        self._cells = lru_cache(1 << 14)(self._axis_cells)
        self._maps = [np.array(cells) for _, cells in problem.inputs]
        # Only the latest is kept, with the work that its boxes share.
        self.circuit = lru_cache(1)(self._circuit)
        with ctx.workprec(PRECISION):
            self._totals = [self.circuit(index).mass({}) for index in range(len(problem.slices))]
        # Which slices have anyone to draw.
        self.defined = [not is_zero(total) for total in self._totals]

    def has_anyone(self, box: Box) -> bool:
        """In these cells of axes, whatever their group."""
        with ctx.workprec(PRECISION):
            return not all(is_zero(circuit.mass(box)) for circuit in self._circuits.values())

    @cached_property
    def shares(self) -> list[Bound]:
        """Each slice's probability."""
        with ctx.workprec(PRECISION):
            wholes = {axes: circuit.mass({}) for axes, circuit in self._circuits.items()}
            pairs = zip(self.problem.slices, self._totals, strict=True)
            return [_share(mass, wholes[self.problem.axes_of(part.rate)]) for part, mass in pairs]

    @cached_property
    def slices(self) -> list[Slice]:
        """Weighed by the lower ends of their shares, as whole numbers."""
        scale, slices = lcm(*{int(share.lower.denominator) for share in self.shares}), []
        index = -1
        for part, share in zip(self.problem.slices, self.shares, strict=True):
            index += part.rate == "positive"
            if share.upper and not share.lower:
                raise InputError(
                    f"The group {group_name(part.group.values)} has a probability under 1e-100000, "
                    "which is too small to weigh. Check the bands, the condition and the scales."
                )
            slices.append(
                Slice(part.group, part.rate, int(share.lower * scale), None, share, index)
            )
        return slices

    @cached_property
    def support(self) -> Product:
        """Weight on each of the model's cells in which anyone may be."""
        counts, variables = [], self.problem.model.variables
        for variable, (axis, cells) in zip(variables, self.problem.inputs, strict=True):
            rows = {s.row for c in self._circuits.values() for s in c.states[axis].values()}
            held = {cells[cell] for row in rows for cell in members(row.support)}
            counts.append(tuple(int(cell in held) for cell in range(variable.size)))
        return Product(tuple(counts))

    def exact_masses(self, index: int, boxes: Sequence[Box], asker: str) -> list[Rational]:
        """Of each box over the model's cells, in a defined slice."""
        with ctx.workprec(PRECISION):
            shares = [_share(self._mass(index, box), self._totals[index]) for box in boxes]
        if all(share.is_exact for share in shares):
            return [share.lower for share in shares]
        laws = ((axis.name, law) for axis in self.problem.axes for _, law in axis.cases)
        normal = dict.fromkeys(name for name, law in laws if isinstance(law, Normal))
        raise InputError(
            f"{asker} needs exact fractions, but the normal distribution of {listing(normal)} "
            "makes them irrational. Write it as bins."
        )

    def rate(self, index: int, boxes: Sequence[Box], others: Sequence[Box]) -> Bound:
        """The probability of the boxes, which share out everyone with the others."""
        with ctx.workprec(PRECISION):
            mass = sum((self._mass(index, box) for box in boxes), NOTHING)
            rate = _share(mass, self._totals[index])
            may_be_all = rate.upper == 1 and not isinstance(mass / self._totals[index], fmpq)
            is_all = may_be_all and all(is_zero(self._mass(index, box)) for box in others)
        return Bound.exactly(S.One) if is_all else rate

    def on_axes(self, box: Box) -> Box:
        return {self.problem.inputs[index][0]: self._cells(index, box[index]) for index in box}

    def _mass(self, index: int, box: Box) -> Mass:
        return self.circuit(index).mass(self.on_axes(box))

    def _circuit(self, index: int) -> Circuit:
        part = self.problem.slices[index]
        return self._circuits[self.problem.axes_of(part.rate)].within(part.box)

    def _axis_cells(self, variable: int, cells: CellSet) -> CellSet:
        size = self.problem.model.variables[variable].size
        return cell_set(cell_flags(cells, size)[self._maps[variable]])


def _share(part: Mass, whole: Mass) -> Bound:
    return as_bound(NOTHING if is_zero(part) else part / whole)
