"""The search for a refused input and an accepted one that differ only in some variables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fairverify._ir.model import Model
from fairverify._ir.variables import CellSet

REFUSED, ACCEPTED = SIDES = 0, 1


@dataclass(frozen=True, eq=False)
class Test:
    """A rule that goes on to `yes` if one input has a variable in these cells, and else to `no`."""

    side: int
    variable: int
    cells: CellSet
    yes: "Rule" = True
    no: "Rule" = False


# A decision tree that says whether a pair is allowed.
Rule = Test | bool


@dataclass(frozen=True, eq=False)
class PairProblem:
    # By side, the model that must refuse or accept that input. They differ only in their cut-off.
    models: tuple[Model, Model]
    # The valid cells of the model's variables, and then of any that only the rules read.
    domains: Sequence[CellSet]
    # The variables in which the two inputs may differ.
    varying: Collection[int]
    rules: Sequence[Rule]
