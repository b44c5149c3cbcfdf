"""Draws the members of one slice, however rare they are, without rejecting any draw."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from fairverify._ir.arrays import CellColumns, Floats, Ints, narrow, rows_by_code
from fairverify._ir.cells import members
from fairverify._ir.declared import Axis, Bins, Extreme, Normal, Points
from fairverify._populations.declared.circuit import DrawStep
from fairverify._populations.declared.masses import PRECISION
from fairverify._populations.declared.population import DeclaredPopulation


class _Choices(NamedTuple):
    """From one state. Each choice is a cell, followed by the state of each child."""

    case: int
    running_shares: Floats
    outcomes: Ints


class Draws:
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
