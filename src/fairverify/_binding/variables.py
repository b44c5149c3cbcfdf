"""The model over the table's variables: dummies merged, bands cut in, whole numbers noted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairverify._binding.blocks import Block, block_cells
from fairverify._binding.categories import (
    category_cells,
    dummy_variable,
    note_missing,
    value_cells,
)
from fairverify._binding.guess.dummies import vet_unset_dummies
from fairverify._binding.scan import Scan
from fairverify._binding.schema import ColumnRef, ReadingNotes
from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.model import Model, Split
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._sources.tables.values import Spelling


@dataclass(frozen=True, eq=False)
class BoundVariable:
    variable: Variable
    cells: Ints
    # The table's column or block that it is read from.
    origin: str | Block
    # A number's values in `Scan.sampled`.
    sample: Floats | None = None


def with_cuts(model: Model, cuts: Mapping[str, Sequence[float]]) -> Model:
    """The same model, with more cuts in some numeric variables."""
    moves = {}
    variables = list(model.variables)
    for index, variable in enumerate(variables):
        if isinstance(variable, Numeric) and cuts.get(variable.name):
            finer = replace(variable, cuts=tuple(sorted({*variable.cuts, *cuts[variable.name]})))
            variables[index] = finer
            moves[index] = (index, variable.cells_of(finer.representatives()))
    return moved(model, variables, moves)


def bind_variables(
    model: Model,
    sources: Mapping[str, ColumnRef],
    blocks: Sequence[Block],
    scan: Scan,
    findings: ReadingNotes,
    *,
    underscored: bool,
) -> tuple[Model, list[BoundVariable]]:
    block_of = {column: block for block in blocks for column in block.columns}
    # Inputs that become one variable share a key.
    members: dict[Block | ColumnRef, list[int]] = defaultdict(list)
    for index, variable in enumerate(model.variables):
        source = sources[variable.name]
        is_dummy = source.level is not None
        key = ColumnRef(source.column, "") if is_dummy else block_of.get(source.column, source)
        members[key].append(index)

    bound: list[BoundVariable] = []
    moves: dict[int, tuple[int, Ints | None]] = {}
    taken = {variable.name for variable in model.variables}
    tested = {model.variables[index].name for index in model.tested}
    for key, indices in members.items():
        names = [model.variables[index].name for index in indices]
        if isinstance(key, ColumnRef) and key.level is None:
            moves[indices[0]] = (len(bound), None)
            bound.append(_plain(model.variables[indices[0]], key.column, scan, findings))
            continue
        origin: str | Block
        if isinstance(key, Block):
            origin, cells = key, block_cells(key, scan)
            merged = _block_variable(key, {sources[name].column: name for name in names})
        else:
            _refuse_numbers([model.variables[index] for index in indices], key.column, scan)
            origin, levels = key.column, {sources[name].level or "": name for name in names}
            merged, cells = dummy_variable(origin, levels, scan, findings, underscored=underscored)
            cells = cells.take(scan.coded[origin].codes)
            vet_unset_dummies(merged, cells, tested, scan.table, findings)
        if merged.name in taken - set(names):
            merged = replace(merged, name=f"{merged.name}_*")
        for index in indices:
            moves[index] = (len(bound), dummy_cells(model.variables[index], merged))
        bound.append(BoundVariable(merged, cells, origin))
    return moved(model, [each.variable for each in bound], moves), bound


def _plain(variable: Variable, column: str, scan: Scan, findings: ReadingNotes) -> BoundVariable:
    if isinstance(variable, Categorical):
        return BoundVariable(variable, category_cells(variable, column, scan, findings), column)
    numbers = scan.numbers[column, variable]
    if numbers.missing:
        note_missing(column, numbers.missing, findings)
    return BoundVariable(
        replace(variable, whole=numbers.whole), numbers.cells, column, numbers.sample
    )


def _refuse_numbers(dummies: Sequence[Variable], column: str, scan: Scan) -> None:
    """An absent `age_2` that the model cuts at 900 is no dummy of `age`, whatever its name."""
    for dummy in dummies:
        # Libraries set missing values apart with cuts a little outside 0 to 1, or near infinity.
        if isinstance(dummy, Numeric) and any(2 < abs(cut - 0.5) < 1e30 for cut in dummy.cuts):
            raise InputError(
                f"The model needs the feature {dummy.name!r}, missing from {scan.table.name}. The "
                f"model reads it as a number, so it is no dummy of {column!r}. Add the column."
            )


def _block_variable(block: Block, input_of: Mapping[str, str]) -> Categorical:
    indicators = [input_of.get(column) for column in block.columns]
    indicators += [None] * (len(block.levels) + 2 - len(indicators))
    return Categorical(block.name, block.levels, indicators=tuple(indicators))


def dummy_cells(dummy: Variable, merged: Categorical) -> Ints:
    """For each cell of the merged variable, the cell in which it puts one of its dummies."""
    values = [float(indicator == dummy.name) for indicator in merged.indicators]
    if isinstance(dummy, Numeric):
        return dummy.cells_of(np.array(values))
    cells = value_cells(dummy, values, Spelling())
    if dummy.unseen in cells:
        raise InputError(
            f"The model's input {dummy.name!r} is not a 0/1 dummy of {merged.name!r}. "
            "Give the table a column of that name, or use --no-one-hot."
        )
    return np.array(cells)


def moved(
    model: Model, variables: Sequence[Variable], moves: Mapping[int, tuple[int, Ints | None]]
) -> Model:
    """Restate the splits, given each old variable's new index and each new cell's old cell."""

    def restated(split: Split) -> Split:
        index, old_cells = moves.get(split.variable, (split.variable, None))
        if old_cells is None:
            return Split(index, split.left)
        flags = cell_flags(split.left, model.variables[split.variable].size)
        return Split(index, cell_set(flags[old_cells]))

    return replace(model, variables=tuple(variables), splits=tuple(map(restated, model.splits)))
