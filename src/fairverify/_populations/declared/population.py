"""Each slice of a declared population as the engines take it: masses of boxes, draws, networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from math import lcm
from typing import NamedTuple

import numpy as np
from flint import arb, ctx, fmpq
from sympy import Rational, S

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import CellColumns, Floats, Ints, narrow, rows_by_code
from fairverify._ir.bound import Bound
from fairverify._ir.declared import Axis, Bins, DeclaredProblem, Extreme, Normal, Points
from fairverify._ir.distributions import Counts, Network, Product
from fairverify._ir.model import Model
from fairverify._ir.problem import Slice
from fairverify._ir.variables import (
    Box,
    Categorical,
    CellSet,
    cell_flags,
    cell_set,
    group_name,
    members,
)
from fairverify._populations.declared.circuit import Circuit, CircuitBuilder, DrawStep
from fairverify._populations.declared.masses import (
    NOTHING,
    PRECISION,
    CellMasses,
    Mass,
    as_bound,
    is_zero,
)

_MOST_ENTRIES, _MOST_STEPS = 2_000_000, 2_000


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


class _Choices(NamedTuple):
    """From one state. Each choice is a cell, followed by the state of each child."""

    case: int
    running_shares: Floats
    outcomes: Ints


class Draws:
    """Draws the members of one slice, however rare they are, without rejecting any draw."""

    def __init__(self, population: DeclaredPopulation, index: int) -> None:
        self._circuit, self._inputs = population.circuit(index), population.problem.inputs
        with ctx.workprec(PRECISION):
            self._choices = {
                axis: {state: _choices(steps) for state, steps in by_state.items()}
                for axis, by_state in self._circuit.steps(dict(self._inputs)).items()
            }
        sizes = ([len(c.outcomes) for c in states.values()] for states in self._choices.values())
        # The most by which the floats of `running_shares` change any probability.
        self.error = Fraction(sum(map(max, sizes)), 2**51)

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        states, cells, numbers = dict[int, Ints](), dict[int, Ints](), dict[int, Floats]()
        wants_numbers = not all(parts for _, parts in self._inputs)
        for axis, by_state in self._choices.items():
            children = self._circuit.children[axis]
            outcomes, cases = np.zeros((n, 1 + len(children)), np.intp), np.zeros(n, np.intp)
            for state, rows in rows_by_code(states.pop(axis, np.zeros(n, np.intp))):
                cases[rows], shares, options = by_state[state]
                outcomes[rows] = options[shares.searchsorted(rng.random(len(rows)), "right")]
            cells[axis] = outcomes[:, 0]
            states.update(zip(children, outcomes.T[1:], strict=True))
            if wants_numbers:
                numbers[axis] = _numbers(self._circuit.axes[axis], cases, cells[axis], numbers, rng)
        return [
            narrow(np.array(parts), max(parts) + 1)[cells[axis]]
            if parts
            else numbers[axis].view(np.int64)
            for axis, parts in self._inputs
        ]


def _choices(steps: Sequence[DrawStep]) -> _Choices:
    listed = [(step, cell) for step in steps for cell in members(step.cells)]
    running = accumulate((step.chance(1 << cell) for step, cell in listed), initial=arb(0))
    outcomes = np.array([(cell, *step.onward) for step, cell in listed])
    return _Choices(steps[0].case, np.append([*map(float, running)][1:-1], 1.0), outcomes)


def _numbers(
    axis: Axis, cases: Ints, cells: Ints, earlier: dict[int, Floats], rng: np.random.Generator
) -> Floats:
    """A number from each row's cell, by the law of its case."""
    ends = np.array([-math.inf, *(float(number) for number, _ in axis.cuts), math.inf, math.inf])
    numbers = np.zeros(len(cells))
    for case, rows in rows_by_code(cases):
        law, uniform = axis.cases[case][1], rng.random(len(rows))
        low, high = ends[cells[rows]], ends[cells[rows] + 1]
        if isinstance(law, Extreme):
            numbers[rows] = law.of([earlier[operand][rows] for operand in law.operands])
        elif isinstance(law, Points):
            numbers[rows] = _among_points(axis, law, cells[rows], uniform)
        elif isinstance(law, Bins):
            numbers[rows] = _between_bins(law, low, high, uniform).clip(low, high)
        else:
            numbers[rows] = _between_normal(law, low, high, uniform).clip(low, high)
    return numbers


def _among_points(axis: Axis, law: Points, cells: Ints, uniform: Floats) -> Floats:
    held = [(axis.cell_of(p), p, w) for p, w in zip(law.points, law.weights, strict=True) if w]
    held.sort(key=lambda entry: entry[0])
    places, points, weights = np.array(held, np.float64).T
    first, stop = places.searchsorted(cells), places.searchsorted(cells, "right")
    below = np.cumsum([0, *weights])
    drawn = below.searchsorted(below[first] + uniform * (below[stop] - below[first]), "right") - 1
    return np.asarray(points[np.clip(drawn, first, stop - 1)])


def _between_bins(law: Bins, low: Floats, high: Floats, uniform: Floats) -> Floats:
    edges, below = np.array(law.edges, np.float64), np.cumsum([0, *map(float, law.weights)])
    start, stop = np.interp(low, edges, below), np.interp(high, edges, below)
    return np.asarray(np.interp(start + uniform * (stop - start), below, edges))


def _between_normal(law: Normal, low: Floats, high: Floats, uniform: Floats) -> Floats:
    from scipy.stats import truncnorm

    mean, spread = float(law.mean), math.sqrt(law.variance)
    with np.errstate(all="ignore"):
        if law.is_log:
            low, high = np.log(np.maximum(low, 0)), np.log(high)
        scores = truncnorm.ppf(uniform + 2.0**-55, (low - mean) / spread, (high - mean) / spread)
        # Ends that are one float leave nothing to draw.
        numbers: Floats = np.where(np.isnan(scores), low, mean + spread * scores)
        return np.exp(numbers) if law.is_log else numbers


class Networks(NamedTuple):
    """The slices as networks over the model's cells, which the search takes.

    Where an axis decides what follows, a hidden variable that the model never tests picks the step.
    The axis and all that follows then depend on that one variable.
    """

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
    model, builder = population.problem.model, _NetworkBuilder(population, parts)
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


class _NetworkBuilder:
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
