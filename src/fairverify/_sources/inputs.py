"""Stand-in rows for a model that is given no table, from all that it accepts."""

from collections.abc import Iterable, Sequence

import numpy as np

from fairverify._ir.variables import Numeric, Variable
from fairverify._sources.tables.columns import Column
from fairverify._sources.tables.table import Table


class AnyInputs(Table):
    """Every cell of every input occurs, and a number is not held to whole ones."""

    name, noun, has_rows = "the model", "input", False

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._numbers = {variable.name for variable in variables if isinstance(variable, Numeric)}
        values = [*map(_values, variables)]
        size = max(len(variables) + 1, *map(len, values))
        super().__init__([v.name for v in variables], [np.resize(v, size) for v in values])
        self.original = self.head().columns

    def is_continuous(self, column: str) -> bool:
        return column in self._numbers

    def make_one_hot(self, columns: Iterable[str]) -> None:
        """Sets each of these inputs alone in some rows, and none of them in others."""
        places = np.arange(self.head().size) % (len(names := list(columns)) + 1)
        self.original |= {name: 1.0 * (places == place) for place, name in enumerate(names)}


def _values(variable: Variable) -> Column:
    """A value in each cell, and a whole one where there is one."""
    if not isinstance(variable, Numeric):
        return np.array(variable.categories, object)
    tops = np.array([cut for cut in variable.cuts if abs(cut) < 1e30] or [0.0])
    wholes = np.floor(tops)
    is_in_cell = wholes > np.append(-np.inf, tops[:-1])
    return np.append(np.where(is_in_cell, wholes, tops), wholes[-1] + 1)
