"""Asks z3 many small questions in one script. Building the terms in Python costs ten times more."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import compress
from threading import Lock

import numpy as np
import z3

from fairverify._ir import smt
from fairverify._ir.arrays import Bools
from fairverify._ir.variables import Box, CellSet, Variable, members

# A context serves one thread at a time.
_LOCK = Lock()


def may_hold(given: str, terms: Sequence[str], *, effort: int = 0) -> list[bool]:
    """Tells of each term whether it can be true after the `given` commands.

    An `effort` above 0 limits z3's work, and what that leaves undecided may be true.
    """
    if not terms:
        return []
    checks = "".join(f"(push)(assert {term})(check-sat)(pop)\n" for term in terms)
    with _LOCK:
        context = _context(effort).ref()
        answers = z3.Z3_eval_smtlib2_string(context, f"(push){given}{checks}(pop)").split()
    if len(answers) != len(terms) or ("unknown" in answers and not effort):
        raise RuntimeError(f"z3 did not answer every question: {answers[:5]}")
    return [answer != "unsat" for answer in answers]


@cache
def _context(effort: int) -> z3.Context:
    """A new one costs more than a small problem does."""
    context = z3.Context()
    z3.Z3_update_param_value(context.ref(), "rlimit", str(effort))
    return context


def reachable(variables: Sequence[Variable], paths: Sequence[Box], groups: Sequence[Box]) -> Bools:
    """Tells for each path and group whether some valid input lies in both.

    A box constrains each variable apart from the others, so z3 is asked at most once per
    distinct constraint on one variable, instead of once per path and group.
    """
    # By variable and cells, the paths that ask for them. The variables of groups count for all.
    asking: dict[int, dict[CellSet, list[int]]] = defaultdict(lambda: defaultdict(list))
    free = {index: variables[index].domain for group in groups for index in group}
    for number, path in enumerate(paths):
        for index, cells in {**free, **path}.items():
            asking[index][cells].append(number)
    reach = np.ones((len(paths), len(groups)), np.bool_)
    for index, by_cells in asking.items():
        allowed = [group.get(index, -1) for group in groups]
        options = set(allowed)
        asked = {cells & option for cells in by_cells for option in options}
        barred = asked - _satisfiable(index, variables[index], asked)
        for cells, numbers in by_cells.items():
            if any(cells & option in barred for option in options):
                reach[numbers] &= [cells & option not in barred for option in allowed]
    return reach


def _satisfiable(index: int, variable: Variable, constraints: set[CellSet]) -> set[CellSet]:
    """One possible cell settles every constraint that allows it, so a few cells are tried first."""
    probes = 0
    for cells in sorted(constraints, key=lambda cells: -(cells & -cells)):
        probes |= 0 if cells & probes else cells & -cells
    possible = sum(_solve(index, variable, [1 << cell for cell in members(probes)]))
    settled = {cells for cells in constraints if cells & possible}
    return settled | _solve(index, variable, constraints - settled)


def _solve(index: int, variable: Variable, constraints: Collection[CellSet]) -> set[CellSet]:
    terms = [smt.within(index, variable, cells) for cells in constraints]
    return set(compress(constraints, may_hold(smt.declaration(index, variable), terms)))
