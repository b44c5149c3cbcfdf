"""The model over the table's variables: dummies merged, bands cut in, whole numbers noted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairverify._binding.blocks import Block
from fairverify._binding.categories import dummy_variable, value_cells
from fairverify._binding.scan import Numbers, Scan, refuse_missing
from fairverify._errors import InputError
from fairverify._ir.arrays import Ints, narrow
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.model import Model, Split
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._sources.tables.values import Spelling


@dataclass(frozen=True, eq=False)
class BoundVariable:
    """A variable with each row's cell."""

    variable: Variable
    cells: Ints
    # The table's column or block that it is read from.
    origin: str | Block
    # Set for a number.
    numbers: Numbers | None = None
    # For a column of categories: the cell of each of its distinct values.
    value_cells: Sequence[int] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """What the options may call it: its column, or its block and any column of that."""
        origin = self.origin
        return (origin.name, *origin.columns) if isinstance(origin, Block) else (origin,)

    @property
    def dummies(self) -> tuple[str | None, ...]:
        """For each cell, the input that is 1 there. Empty unless it merges dummies."""
        return self.variable.indicators if isinstance(self.variable, Categorical) else ()


def of_column(variable: Variable, column: str, scan: Scan) -> BoundVariable:
    """Bind an input that the model takes as the table has it."""
    if isinstance(variable, Numeric):
        numbers = scan.numbers[column, variable]
        return BoundVariable(replace(variable, whole=numbers.whole), numbers.cells, column, numbers)
    of_value = value_cells(variable, scan.coded[column].values, scan.table.spelling)
    bound = _of_values(variable, of_value, column, scan)
    if variable.missing in of_value and not variable.takes_missing and scan.table.has_rows:
        raise refuse_missing(scan.table, int((bound.cells == variable.missing).argmax()), column)
    return bound


def of_dummies(
    column: str, inputs: Mapping[str, str], scan: Scan, *, underscored: bool
) -> BoundVariable:
    """Bind the dummies that are made from a raw column. `inputs` has that of each level."""
    return _of_values(*dummy_variable(column, inputs, scan, underscored=underscored), column, scan)


def _of_values(variable: Variable, of_value: list[int], column: str, scan: Scan) -> BoundVariable:
    cells = narrow(np.array(of_value), variable.size).take(scan.coded[column].codes)
    return BoundVariable(variable, cells, column, value_cells=of_value)


def of_block(block: Block, inputs: Mapping[str, str], scan: Scan) -> BoundVariable:
    """Bind the dummies that the table holds. `inputs` has that of each column that is read."""
    if (unknown := block.codes == UNKNOWN).any():
        raise InputError(
            f"{scan.table.place(int(unknown.argmax()))}: the block {block.name!r} has empty "
            "cells, and the model reads it. Fill them in as the deployed system does."
        )
    indicators = [inputs.get(column) for column in block.columns]
    indicators += [None] * (len(block.levels) + 2 - len(indicators))
    variable = Categorical(block.name, block.levels, indicators=tuple(indicators))
    return BoundVariable(variable, narrow(block.codes, variable.size), block)


def old_cells(old: Variable, new: Variable) -> Ints | None:
    """For each cell of a bound variable, give the cell of an input. None if they are the same."""
    if isinstance(old, Numeric) and isinstance(new, Numeric):
        return None if old.size == new.size else old.cells_of(new.representatives())
    if isinstance(new, Numeric) or not new.indicators:
        return None
    values = [float(indicator == old.name) for indicator in new.indicators]
    if isinstance(old, Numeric):
        return old.cells_of(np.array(values))
    if old.unseen in (cells := value_cells(old, values, Spelling())):
        raise InputError(
            f"The model's input {old.name!r} is not a 0/1 dummy of {new.name!r}. "
            "Give the table a column of that name, or use --no-one-hot."
        )
    return np.array(cells)


def moved(
    model: Model, variables: Sequence[Variable], moves: Mapping[int, tuple[int, Ints | None]]
) -> Model:
    """Restate the splits, given each old variable's new index and each new cell's old cell."""

    def restated(split: Split) -> Split:
        index, cells = moves.get(split.variable, (split.variable, None))
        if cells is None:
            return Split(index, split.left)
        flags = cell_flags(split.left, model.variables[split.variable].size)
        return Split(index, cell_set(flags[cells]))

    return replace(model, variables=tuple(variables), splits=tuple(map(restated, model.splits)))
