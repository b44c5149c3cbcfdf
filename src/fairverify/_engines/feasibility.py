"""z3 decides which paths each group can take, under the variables' domains."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import z3

from fairverify._ir import smt
from fairverify._ir.arrays import Bools
from fairverify._ir.cells import Box, CellSet
from fairverify._ir.variables import Variable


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
    for index, own in groupby(asked, key=itemgetter(0)):
        terms = (smt.within(index, variables[index], cells) for _, cells in own)
        checks = [f"(push)(assert {term})(check-sat)(pop)" for term in terms]
        script += ["(push)", smt.declaration(index, variables[index]), *checks, "(pop)"]
    # One script in a fresh context: building the same terms through Python costs ten times more.
    context = z3.Context()
    answers = z3.Z3_eval_smtlib2_string(context.ref(), "\n".join(script)).split()
    if len(answers) != len(asked) or not set(answers) <= {"sat", "unsat"}:
        raise RuntimeError(f"z3 did not decide every path constraint: {sorted(set(answers))[:5]}")
    return {
        constraint for constraint, is_sat in zip(asked, answers, strict=True) if is_sat == "sat"
    }
