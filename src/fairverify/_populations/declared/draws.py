"""Draws the members of one slice, however rare they are, without rejecting any draw."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb, ctx
from sympy import Rational

from fairverify._ir.arrays import CellColumns, Floats, Ints, narrow
from fairverify._ir.cells import Box, members
from fairverify._ir.declared import Axis, Bins, Extreme, Normal, Points
from fairverify._populations.declared.circuit import DrawStep, steps_of
from fairverify._populations.declared.masses import PRECISION
from fairverify._populations.declared.population import DeclaredPopulation


class _Choices(NamedTuple):
    """From one state. Each choice is a cell, followed by the state of each child."""

    case: int
    running_shares: Floats
    outcomes: Ints


@dataclass(frozen=True, eq=False)
class Draws:
    axes: Sequence[Axis]
    children: Sequence[Sequence[int]]
    choices: dict[int, dict[int, _Choices]]
    # As in `DeclaredProblem`.
    inputs: Sequence[tuple[int, Sequence[int]]]

    @classmethod
    def of(cls, population: DeclaredPopulation, index: int) -> "Draws":
        circuit, inputs = population.circuit(index), population.problem.inputs
        with ctx.workprec(PRECISION):
            steps = steps_of(circuit, (axis for axis, _ in inputs))
            choices = {at: {n: _choices(s) for n, s in own.items()} for at, own in steps.items()}
        return cls(circuit.axes, circuit.children, choices, inputs)

    @property
    def error(self) -> Fraction:
        """The most by which the floats of `running_shares` change any probability."""
        sizes = (max(len(each.outcomes) for each in own.values()) for own in self.choices.values())
        return Fraction(sum(sizes), 2**51)

    def mass(self, box: Box) -> Rational:
        raise TypeError("These masses need not be rational. Ask the population for bounds.")

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        states, cells, numbers = dict[int, Ints](), dict[int, Ints](), dict[int, Floats]()
        wants_numbers = not all(own for _, own in self.inputs)
        for axis, by_state in self.choices.items():
            outcomes = np.zeros((n, 1 + len(self.children[axis])), np.intp)
            cases = np.zeros(n, np.intp)
            for state, rows in _alike(states.pop(axis, np.zeros(n, np.intp))):
                case, shares, options = by_state[state]
                outcomes[rows] = options[shares.searchsorted(rng.random(len(rows)), "right")]
                cases[rows] = case
            cells[axis] = outcomes[:, 0]
            states.update(zip(self.children[axis], outcomes.T[1:], strict=True))
            if wants_numbers:
                numbers[axis] = _numbers(self.axes[axis], cases, cells[axis], numbers, rng)
        return [
            narrow(np.array(own), max(own) + 1)[cells[axis]]
            if own
            else numbers[axis].view(np.int64)
            for axis, own in self.inputs
        ]


def _choices(steps: Sequence[DrawStep]) -> _Choices:
    listed = [(step, cell) for step in steps for cell in members(step.cells)]
    running, shares = arb(0), []
    for step, cell in listed:
        running += step.chance(1 << cell)
        shares.append(float(running))
    outcomes = np.array([(cell, *step.onward) for step, cell in listed])
    return _Choices(steps[0].case, np.array([*shares[:-1], 1.0]), outcomes)


def _alike(codes: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def _numbers(
    axis: Axis, cases: Ints, cells: Ints, earlier: dict[int, Floats], rng: np.random.Generator
) -> Floats:
    """A number from each row's cell, by the law of its case."""
    ends = np.array([-math.inf, *(float(number) for number, _ in axis.cuts), math.inf, math.inf])
    numbers = np.zeros(len(cells))
    for case, rows in _alike(cases):
        law, drawn_cells, uniform = axis.cases[case][1], cells[rows], rng.random(len(rows))
        if isinstance(law, Extreme):
            parts = [earlier[each][rows] for each in law.operands]
            parts += [] if law.number is None else [np.full(len(rows), float(law.number))]
            numbers[rows] = (np.max if law.is_max else np.min)(parts, axis=0)
        elif isinstance(law, Points):
            numbers[rows] = _among_points(axis, law, drawn_cells, uniform)
        else:
            low, high = ends[drawn_cells], ends[drawn_cells + 1]
            if isinstance(law, Bins):
                drawn = _between_bins(law, low, high, uniform)
            else:
                drawn = _between_normal(law, low, high, uniform)
            numbers[rows] = np.clip(drawn, low, high)
    return numbers


def _among_points(axis: Axis, law: Points, cells: Ints, uniform: Floats) -> Floats:
    held = [(axis.cell_of(p), p, w) for p, w in zip(law.points, law.weights, strict=True) if w]
    held.sort(key=lambda each: each[0])
    places, points, weights = np.array(held, np.float64).T
    first, stop = places.searchsorted(cells), places.searchsorted(cells, "right")
    below = np.cumsum([0, *weights])
    drawn = below.searchsorted(below[first] + uniform * (below[stop] - below[first]), "right") - 1
    numbers: Floats = points[np.clip(drawn, first, stop - 1)]
    return numbers


def _between_bins(law: Bins, low: Floats, high: Floats, uniform: Floats) -> Floats:
    edges, below = np.array(law.edges, np.float64), np.cumsum([0, *map(float, law.weights)])
    start, stop = np.interp(low, edges, below), np.interp(high, edges, below)
    numbers: Floats = np.interp(start + uniform * (stop - start), below, edges)
    return numbers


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
