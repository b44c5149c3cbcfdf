"""Asks z3 many small questions in one script. Building the terms in Python costs ten times more."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from threading import Lock

import numpy as np
import z3

from fairverify._ir import smt
from fairverify._ir.arrays import Bools
from fairverify._ir.cells import Box, CellSet
from fairverify._ir.variables import Variable

# A context serves one thread at a time.
_LOCK = Lock()


def scope(given: Iterable[str], terms: Iterable[str]) -> list[str]:
    """Commands that ask of each term whether it can be true after the `given` commands."""
    checks = (f"(push)(assert {term})(check-sat)(pop)" for term in terms)
    return ["(push)", *given, *checks, "(pop)"]


def answers(script: Iterable[str], count: int, *, effort: int = 0) -> list[str]:
    """`sat` or `unsat` for each question of the scopes, or `unknown` past an `effort` above 0."""
    with _LOCK:
        found: list[str] = z3.Z3_eval_smtlib2_string(
            _context(effort).ref(), "\n".join(script)
        ).split()
    if len(found) != count:
        raise RuntimeError(f"z3 did not answer every question: {found[:5]}")
    return found


@cache
def _context(effort: int) -> z3.Context:
    """A new one costs more than a small problem does."""
    context = z3.Context()
    z3.Z3_update_param_value(context.ref(), "rlimit", str(effort))
    return context


def reachable(variables: Sequence[Variable], paths: Sequence[Box], groups: Sequence[Box]) -> Bools:
    """For each path and group, whether some valid input lies in both.

    A box constrains each variable apart from the others, so z3 is asked at most once per
    distinct constraint on one variable, instead of once per path and group.
    """
    allowed = {
        index: [group.get(index, -1) for group in groups]
        for index in {index for box in (*paths, *groups) for index in box}
    }
    options = {index: set(cells) for index, cells in allowed.items()}
    constraints = {constraint for path in paths for constraint in path.items()}
    constraints |= {(index, variables[index].domain) for index in allowed}
    possible = _satisfiable(
        variables,
        {(index, cells & option) for index, cells in constraints for option in options[index]},
    )

    # Most constraints bar nobody, so only the others are kept.
    barring = {
        (index, cells): np.array([(index, cells & option) in possible for option in allowed[index]])
        for index, cells in constraints
        if not all((index, cells & option) in possible for option in options[index])
    }
    reach = np.ones((len(paths), len(groups)), np.bool_)
    for index in allowed:
        reach &= barring.get((index, variables[index].domain), True)
    for row, path in zip(reach, paths, strict=True):
        for constraint in barring.keys() & path.items():
            row &= barring[constraint]
    return reach


def _satisfiable(
    variables: Sequence[Variable], constraints: set[tuple[int, CellSet]]
) -> set[tuple[int, CellSet]]:
    """Constraints share cells, and one possible cell settles every constraint that allows it."""
    probes = {(index, cells): (index, cells & -cells) for index, cells in constraints}
    possible_cells = _solve(variables, set(probes.values()))
    settled = {constraint for constraint, probe in probes.items() if probe in possible_cells}
    return settled | _solve(variables, constraints - settled - set(probes.values()))


def _solve(
    variables: Sequence[Variable], constraints: set[tuple[int, CellSet]]
) -> set[tuple[int, CellSet]]:
    asked = sorted(constraints)
    if not asked:
        return set()
    script = []
    # Each variable has its own scope, or every check would solve the others' domains again.
    for index, alike in groupby(asked, key=itemgetter(0)):
        terms = (smt.within(index, variables[index], cells) for _, cells in alike)
        script += scope([smt.declaration(index, variables[index])], terms)
    found = answers(script, len(asked))
    if not set(found) <= {"sat", "unsat"}:
        raise RuntimeError(f"z3 did not decide every path constraint: {sorted(set(found))[:5]}")
    return {constraint for constraint, is_sat in zip(asked, found, strict=True) if is_sat == "sat"}
