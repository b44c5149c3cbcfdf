"""Stand-in rows for a model that is given no table, from all that it accepts."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from fairverify._ir.variables import Numeric, Value, Variable
from fairverify._sources.tables.table import Table


class AnyInputs(Table):
    """Every cell of every input occurs, and a number is not held to whole ones."""

    name, noun, has_rows = "the model", "input", False

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._numbers = {each.name for each in variables if isinstance(each, Numeric)}
        values = [
            np.array(_values(each), float if isinstance(each, Numeric) else object)
            for each in variables
        ]
        size = max(len(variables) + 1, *map(len, values))
        super().__init__([each.name for each in variables], [np.resize(v, size) for v in values])
        self.original = self.head().columns

    def is_continuous(self, column: str) -> bool:
        return column in self._numbers

    def make_one_hot(self, columns: Iterable[str]) -> None:
        """Sets each of these inputs alone in some rows, and none of them in others."""
        places = np.arange(self.head().size) % (len(names := list(columns)) + 1)
        self.original |= {name: 1.0 * (places == place) for place, name in enumerate(names)}


def _values(variable: Variable) -> Sequence[Value]:
    """A value in each cell, and a whole one where there is one."""
    if not isinstance(variable, Numeric):
        return variable.categories
    cuts = [cut for cut in variable.cuts if abs(cut) < 1e30] or [0.0]
    pairs = zip([-math.inf, *cuts], cuts, strict=False)
    return [math.floor(top) if math.floor(top) > low else top for low, top in pairs] + [
        math.floor(cuts[-1]) + 1
    ]
