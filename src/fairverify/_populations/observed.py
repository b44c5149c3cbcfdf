"""The `observed` population: the slice's rows as they are."""

import numpy as np
from sympy import Rational

from fairverify._ir.arrays import Bools
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box, cell_flags
from fairverify._populations.base import Population


class Observed(Population):
    name = "observed"
    meaning = "the rows as they are"

    def share(self, chosen: Bools) -> list[Rational | None]:
        """For each slice, the share of its weight on the chosen rows."""
        counts = self.tally.count(chosen.view(np.uint8), 2)
        return [ratio(yes, no + yes) if no + yes else None for no, yes in counts]

    def rows_in(self, box: Box) -> Bools:
        inside = np.ones(self.problem.size, np.bool_)
        for variable, cells in box.items():
            flags = cell_flags(cells, self.problem.model.variables[variable].size)
            inside &= flags.take(self.problem.cells[variable])
        return inside
