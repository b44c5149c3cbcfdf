"""z3 decides which of a population's cases, and which paths with them, anyone can take.

Axis `i` is the constant `ai`, its cell, and `ci` is the case that applies. Whatever is left out of
the encoding or undecided counts as feasible, so no probability depends on it.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice, starmap

import numpy as np

from fairverify._engines.solver import may_hold
from fairverify._ir.arrays import Bools
from fairverify._ir.cells import Box, CellSet, runs
from fairverify._ir.declared import Axis, Extreme, Junction, Law, Test, Total, Within, leaves
from fairverify._populations.declared.masses import support
from fairverify._populations.declared.population import DeclaredPopulation

# Past these, weighing a path costs less than asking about it.
# Work is questions times cases. Sums of variables are not asked about at all.
_MOST_RUNS, _MOST_WORK, _EFFORT = 16, 10_000, 200_000


def dead_cases(population: DeclaredPopulation) -> dict[int, list[int]]:
    """By axis, the cases that never apply, even without the problem's condition."""
    axes, states = population.problem.axes, population.states
    seen = {(index, state.case) for index, own in enumerate(states) for state in own.values()}
    cases = [
        (index, number) for index, axis in enumerate(axes) for number in range(len(axis.cases))
    ]
    doubtful = [case for case in cases if case not in seen]
    answers = _possible(axes, True, (f"(= c{index} {number})" for index, number in doubtful))
    dead: dict[int, list[int]] = {}
    for (index, number), is_possible in zip(doubtful, answers, strict=False):
        if not is_possible:
            dead.setdefault(index, []).append(number)
    return dead


def feasible(population: DeclaredPopulation, paths: Sequence[Box], groups: Sequence[Box]) -> Bools:
    """Tells for each path and group whether a member who meets the condition can take it."""
    problem, states = population.problem, population.states
    reach = np.ones((len(paths), len(groups)), np.bool_)
    if problem.unlabelled is not problem.axes:
        # The rates then draw from different cases.
        return reach

    @cache
    def is_always_open(axis: int, cells: CellSet) -> bool:
        return all(any(edge.cells & cells for edge in s.edges) for s in states[axis].values())

    def is_doubtful(path: Box, group: Box) -> bool:
        """Most paths are open whatever case applies, which leaves nothing to decide."""
        return not all(is_always_open(a, cells & group.get(a, cells)) for a, cells in path.items())

    def term(path: Box, group: Box) -> str:
        return _term(Junction(True, tuple(starmap(Within, (*path.items(), *group.items())))))

    pairs = ((p, g) for p, g in np.ndindex(reach.shape) if is_doubtful(paths[p], groups[g]))
    asked = list(islice(pairs, _MOST_WORK))
    terms = (term(paths[path], groups[group]) for path, group in asked)
    for pair, is_open in zip(asked, _possible(problem.axes, problem.given, terms), strict=False):
        reach[pair] = is_open
    return reach


def _possible(axes: Sequence[Axis], given: Test, terms: Iterable[str]) -> list[bool]:
    """For as many of the terms as are worth asking about."""
    cases = sum(len(axis.cases) for axis in axes)
    asked = list(islice(terms, _MOST_WORK // cases))
    tests = (given, *(test for axis in axes for test, _ in axis.cases))
    if not asked or any(isinstance(leaf, Total) for test in tests for leaf in leaves(test)):
        return []
    known = [*(_drawing(axes, at) for at in range(len(axes))), f"(assert {_term(given)})"]
    return may_hold("".join(known), asked, effort=_EFFORT)


def _drawing(axes: Sequence[Axis], index: int) -> str:
    *cases, last = (
        (_term(test), f"(and (= c{index} {number}) {_drawn(axes, index, law)})")
        for number, (test, law) in enumerate(axes[index].cases)
    )
    chain = "".join(f"(ite {test} {drawn} " for test, drawn in cases) + last[1] + ")" * len(cases)
    return f"(declare-const a{index} Int)(declare-const c{index} Int)(assert {chain})"


def _drawn(axes: Sequence[Axis], index: int, law: Law) -> str:
    axis = axes[index]
    if not isinstance(law, Extreme):
        cells = support(axis, law)
        is_short = len([*islice(runs(cells), _MOST_RUNS + 1)]) <= _MOST_RUNS
        return _within(index, cells if is_short else axis.whole)
    missing = " ".join(f"(= a{each} {axes[each].missing})" for each in law.operands)
    below = []
    for cell, cut in enumerate(axis.cuts[:_MOST_RUNS]):
        parts = [_within(each, axes[each].below(cut)) for each in law.operands]
        parts += [] if law.number is None else [_term(axis.cell_of(law.number) <= cell)]
        below.append(
            f"(= (<= a{index} {cell}) ({'and' if law.is_max else 'or'} {' '.join(parts)}))"
        )
    present = f"(and (<= 0 a{index} {axis.missing - 1}) {' '.join(below)})"
    return f"(ite (or {missing}) (= a{index} {axis.missing}) {present})"


def _term(test: Test) -> str:
    if isinstance(test, bool):
        return "true" if test else "false"
    if isinstance(test, Within):
        return _within(*test)
    assert isinstance(test, Junction)
    return f"({'and true' if test.is_all else 'or false'} {' '.join(map(_term, test.parts))})"


def _within(axis: int, cells: CellSet) -> str:
    return f"(or false {' '.join(f'(<= {a} a{axis} {b - 1})' for a, b in runs(cells))})"
