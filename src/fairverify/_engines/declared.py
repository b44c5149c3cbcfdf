"""A model's rates under a declared population.

A tree's come from the paths that z3 finds feasible. Any other model is searched where the
population fits networks, and sampled.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import compress

import numpy as np

from fairverify._engines.paths import Feasibility, Paths, may_hold
from fairverify._engines.probabilities import Rates, SliceSteer, rates_under
from fairverify._engines.query import Favoured, Query, after_search
from fairverify._errors import InputError
from fairverify._ir import smt
from fairverify._ir.arrays import Bools
from fairverify._ir.bound import Bound
from fairverify._ir.model import CalledModel
from fairverify._ir.variables import Box, CellSet, overlap
from fairverify._options import Budget
from fairverify._populations.declared.circuit import Circuit, CircuitBuilder
from fairverify._populations.declared.masses import widened
from fairverify._populations.declared.population import DeclaredPopulation, Draws, as_networks

# Rounding gets finer, in these steps, until each rate is this many times its error.
_ROUNDED_TO_BITS, _SHARPNESS = (80, 320, 1280, 5120), 10**16
# Past these, weighing a path costs less than asking z3. Work is questions times characters.
_MOST_WORK, _EFFORT = 10**6, 200_000


def declared_rates(
    population: DeclaredPopulation,
    budget: Budget,
    steer: SliceSteer | None = None,
    *,
    record: bool = False,
) -> Rates:
    model, defined = population.problem.model, np.array(population.defined)
    if model.is_tree:
        return _of_tree(population)
    started, kept = time.monotonic(), None
    for bits in () if isinstance(model, CalledModel) else _ROUNDED_TO_BITS:
        if not (networks := as_networks(population, 2**bits)):
            break
        tables, error = [*filter(None, networks.distributions)], networks.error
        query = Query(Favoured(networks.model), tables, budget, record=record)
        found = rates_under(query, defined, steer)
        bounds = list(filter(None, found.bounds))
        is_closed = all(each.is_exact for each in bounds)
        if is_closed or not kept:
            sampled = _widened(found.sampled, error)
            kept = replace(found, bounds=_widened(found.bounds, error), sampled=sampled)
        if not is_closed or not any(0 < each.upper < error * _SHARPNESS for each in bounds):
            break
        # The search has closed on a tiny rate, so it runs again with finer rounding.
        budget = replace(after_search(budget, started), tolerance=Fraction(0))
        steer = None
    if kept:
        return kept
    draws = [Draws(population, index) for index in np.flatnonzero(defined).tolist()]
    return rates_under(Query(Favoured(model), draws, budget), defined, steer)


def _of_tree(population: DeclaredPopulation) -> Rates:
    problem, paths = population.problem, Paths(population.problem.model)
    boxes, others = (list(compress(paths.boxes, f)) for f in (paths.favourable, ~paths.favourable))
    groups = [each.box for each in problem.slices if each.rate == "positive"]
    reach = _feasible(population, [*map(population.on_axes, boxes)], groups)
    by_slice = np.repeat(reach.T, len(problem.slices) // len(groups), axis=0)
    bounds = [
        population.rate(index, [*compress(boxes, by_slice[index])], others) if has else None
        for index, has in enumerate(population.defined)
    ]
    return Rates(bounds, feasibility=Feasibility.of(reach))


def _feasible(population: DeclaredPopulation, paths: Sequence[Box], groups: Sequence[Box]) -> Bools:
    """Asks z3 whether a member of each group who meets the condition can take each path.

    What is not asked or not decided counts as feasible, so no probability depends on it.
    """
    circuit = population.everyone
    reach = np.ones((len(paths), len(groups)), np.bool_)
    if population.problem.unlabelled is not population.problem.axes:
        # The rates then draw from different cases.
        return reach

    @cache
    def is_always_open(axis: int, cells: CellSet) -> bool:
        """Most paths are open whatever case applies, which leaves nothing to decide."""
        return all(any(e.cells & cells for e in s.edges) for s in circuit.states[axis].values())

    script, asked = _script(circuit), dict[tuple[int, int], str]()
    for path, group in np.ndindex(reach.shape):
        if (len(asked) + 1) * len(script) > _MOST_WORK:
            break
        box = overlap(paths[path], groups[group])
        if not all(is_always_open(axis, box[axis]) for axis in paths[path]):
            asked[path, group] = f"(and {' '.join(map(smt.among, box, box.values()))})"
    answers = may_hold(script, [*asked.values()], effort=_EFFORT)
    for pair, is_open in zip(asked, answers, strict=True):
        reach[pair] = is_open
    return reach


def _script(circuit: Circuit) -> str:
    """Says that each axis `i` takes an edge: from its state `si`, by its cell `xi`."""
    axes = range(len(circuit.axes))
    commands = [f"(declare-const x{axis} Int)(declare-const s{axis} Int)" for axis in axes]
    for axis, children in enumerate(circuit.children):
        steps = []
        for number, state in circuit.states[axis].items():
            for cells, onward in state.edges:
                below = " ".join(map("(= s{} {})".format, children, onward))
                steps.append(f"(and (= s{axis} {number}) {smt.among(axis, cells)} {below})")
        commands.append(f"(assert (or false {' '.join(steps)}))")
    return "".join(commands)


def dead_cases(population: DeclaredPopulation) -> dict[int, list[int]]:
    """Lists by axis the cases that never apply, even without the problem's condition."""

    def unseen(circuit: Circuit) -> dict[int, list[int]]:
        found = {}
        for index, (axis, states) in enumerate(zip(circuit.axes, circuit.states, strict=True)):
            if cases := set(range(len(axis.cases))) - {state.case for state in states.values()}:
                found[index] = sorted(cases)
        return found

    if not (dead := unseen(population.everyone)) or population.problem.given is True:
        return dead
    try:
        return unseen(CircuitBuilder(population.problem.axes, True).circuit())
    except InputError:
        # Without its condition the population is too large to tell.
        return {}


def _widened(bounds: Sequence[Bound | None], error: Fraction) -> list[Bound | None]:
    return [each and widened(each, error) for each in bounds]
