"""The settings of a sensitive attribute over all valid inputs, in the cells of a space."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._binding.columns import Column
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.space import InputSpace
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.cells import cell_flags
from fairverify._ir.describe import describe, value_text
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical, Numeric
from fairverify._sources.tables.opening import AnyInputs
from fairverify._sources.tables.values import Spelling

UNKNOWN_GROUP = "(unknown)"
# The group of a setting that no pair enters or leaves: a missing value that only the model allows.
KEPT = -1
_MOST_CODES = 10


@dataclass(frozen=True, eq=False)
class CellSettings:
    """What a sensitive attribute can be set to: one cell of each column that holds it."""

    name: str
    # The attribute's own column, and then any that restate it.
    columns: tuple[int, ...]
    # The names of its groups. A band is one group of several settings.
    names: tuple[str, ...]
    # By setting: an index into `names`, or KEPT.
    groups: Ints
    # By setting and column: the cell, and a value in it.
    cells: Ints
    values: Floats
    # Whether the attribute is a number that stands for categories.
    is_coded: bool
    is_banded: bool

    def box(self, chosen: Bools | slice = slice(None)) -> dict[int, int]:
        """Collect the cells that some of the settings, or all of them, take in each column."""
        taken = zip(self.columns, self.cells[chosen].T.tolist(), strict=True)
        return {index: sum(1 << cell for cell in set(cells)) for index, cells in taken}

    def settings_of(self, cells: CellColumns) -> Ints:
        """Find each row's setting, or -1 if its cells form none."""
        return first_match(list(self.cells.T), [cells[index] for index in self.columns])


def distinct_rows(columns: CellColumns) -> tuple[Ints, Ints]:
    """Number the combinations of codes in order. Gives the first row of each, and each row's."""
    numbers = np.zeros(len(columns[0]), np.int64)
    # Rows are renumbered after each column, so that no number of columns overflows.
    for column in columns:
        joined = numbers * (int(column.max()) - int(column.min()) + 1) + column
        _, first, numbers = np.unique(joined, return_index=True, return_inverse=True)
    return first, numbers


def first_match(known: CellColumns, wanted: CellColumns) -> Ints:
    """Find for each wanted row the first known row with the same codes, or -1."""
    first, numbers = distinct_rows([*map(np.append, known, wanted)])
    return np.where(first < len(known[0]), first, -1)[numbers[len(known[0]) :]]


def own_column(attribute: Attribute, request: SensitiveSpec, space: InputSpace) -> int:
    """Find the column that is the attribute itself, or add it if the model lacks it."""
    dataset, cells = space.dataset, space.dataset.problem.cells
    for index in attribute.variables:
        variable = dataset.problem.model.variables[index]
        inputs = variable.indicators if isinstance(variable, Categorical) else ()
        sources = [dataset.sources[name] for name in inputs or [variable.name] if name]
        is_block = isinstance(variable, Categorical) and variable.categories == attribute.values
        if request.column is None and is_block and np.array_equal(cells[index], attribute.codes):
            return index
        if all(s.column == request.column and (s.level is None) != bool(inputs) for s in sources):
            return index
    if request.column is not None:
        return space.index(request.column)
    unknown = attribute.codes == UNKNOWN
    variable = Categorical(attribute.name, attribute.values, bool(unknown.any()))
    return space.add(Column(variable, np.where(unknown, math.nan, attribute.codes)))


def _is_coded(column: Column, request: SensitiveSpec) -> bool:
    """Whether a number is a code for a category, as 0 and 1 are, and as -1 then is not."""
    held = column.held
    is_short = column.whole and not request.edges and 0 < len(held) <= _MOST_CODES
    return is_short and held[0] in (0, 1) and bool(held[-1] - held[0] < len(held))


def group_cuts(column: Column, request: SensitiveSpec, *, is_linked: bool) -> list[float]:
    """List cuts that keep bands apart, and the table's values wherever those matter."""
    is_exact = is_linked and not request.edges and not column.is_continuous
    if is_exact or _is_coded(column, request):
        return [*column.held.tolist(), *np.nextafter(column.held, -math.inf).tolist()]
    held = column.held[:-1]
    if column.is_continuous:
        # Its groups are the ranges that the model tells apart, and there must be two.
        is_cut = column.is_stand_in and column.variable.size > 2
        held = held[:0] if is_cut else held[len(held) // 2 :][:1]
    return [*request.bands.cuts, *(held.tolist() if is_linked or not request.edges else ())]


def cell_settings(
    attribute: Attribute, request: SensitiveSpec, main: int, space: InputSpace, model: Model
) -> CellSettings:
    """List each valid cell of the `main` column, with the cells that go with it in the others."""
    column = space.columns[main]
    others = [index for index in attribute.variables if index != main]
    codes = np.full(column.variable.size, UNKNOWN)
    np.maximum.at(codes, column.cells, attribute.codes)
    named: dict[tuple[int, ...], str | None] = {}
    coded = isinstance(column.variable, Numeric) and _is_coded(column, request)
    for cell in np.flatnonzero(_code_cells(main, space) if coded else column.is_valid).tolist():
        is_kept = cell == column.variable.missing and not _knows_missing(column, main, model)
        name = None if is_kept else _group_name(attribute, request, column, cell, int(codes[cell]))
        code = attribute.values.index(name) if others and name in attribute.values else None
        options = [_allowed(attribute, code, index, space) for index in others]
        for cells in itertools.product(*(np.flatnonzero(flags).tolist() for flags in options)):
            named[cell, *cells] = name
    indices = (main, *others)
    columns = [space.columns[index] for index in indices]
    if others:
        _add_strays(named, columns)
    present = dict.fromkeys(name for name in named.values() if name is not None)
    ordered = present if isinstance(column.variable, Numeric) else (*attribute.values, *present)
    position = {n: code for code, n in enumerate(dict.fromkeys(n for n in ordered if n in present))}
    return CellSettings(
        attribute.name,
        indices,
        tuple(position),
        np.array([KEPT if name is None else position[name] for name in named.values()]),
        np.array(list(named)),
        np.array([[*map(Column.tidy, columns, cells)] for cells in named]),
        is_coded=coded,
        is_banded=bool(request.edges),
    )


def _code_cells(index: int, space: InputSpace) -> Bools:
    """Mark the cells of the table's codes, and of numbers that the model treats unlike those."""
    column = space.columns[index]
    held, coarse = column.cells_of(column.held), np.zeros(column.variable.size, np.intp)
    if index < len(space.dataset.problem.model.variables):
        coarse[:] = space.model_cells(index)
    wanted = ~np.isin(coarse, coarse[held])
    if (codes := space.dataset.reading.known_codes.get(column.name)) is not None:
        # Any other number takes the model's route for rare and unseen categories.
        trained = coarse[column.cells_of(np.array(codes, np.float64))]
        wanted &= np.isin(coarse, trained)
    wanted[held] = wanted[-1] = True
    return wanted & column.is_valid


def _group_name(
    attribute: Attribute, request: SensitiveSpec, column: Column, cell: int, code: int
) -> str:
    value = column.shown(column.tidy(cell))
    if request.edges:
        number = Spelling().number(value)
        if number is None or math.isnan(number):
            return UNKNOWN_GROUP if code == UNKNOWN else attribute.values[code]
        return attribute.values[bisect_left(request.bands.cuts, number)]
    if column.is_continuous and value is not None:
        return describe(column.variable, 1 << cell)
    if code != UNKNOWN:
        return attribute.values[code]
    return UNKNOWN_GROUP if value is None else value_text(value)


def _knows_missing(column: Column, index: int, model: Model) -> bool:
    """Whether the table holds a missing value here, or the model tests for one."""
    missing = 1 << column.variable.missing
    return column.has_gaps or any(
        split.left & column.valid in (missing, column.valid ^ missing)
        for split in model.splits
        if split.variable == index
    )


def _allowed(attribute: Attribute, code: int | None, index: int, space: InputSpace) -> Bools:
    """Mark the cells that go with a group in a column that restates the attribute."""
    valid = space.columns[index].is_valid.copy()
    # With no table the rows are made up, and do not show which values go together.
    if code is None or isinstance(space.table, AnyInputs):
        valid[-1] = False
        return valid
    size = space.dataset.problem.model.variables[index].size
    return valid & cell_flags(attribute.boxes[code][index], size)[space.model_cells(index)]


def _add_strays(named: dict[tuple[int, ...], str | None], columns: Sequence[Column]) -> None:
    """Add what rows of unknown group hold, and restated values that go with no group."""
    for row in distinct_rows([column.cells for column in columns])[0]:
        named.setdefault(tuple(int(column.cells[row]) for column in columns), UNKNOWN_GROUP)
    for place, column in enumerate(columns[1:], 1):
        taken = {cells[place] for cells, name in named.items() if name is not None}
        for cell in sorted(set(np.flatnonzero(column.is_valid[:-1]).tolist()) - taken):
            name = value_text(column.shown(column.tidy(cell)) or 0)
            for cells in list(named):
                named.setdefault((*cells[:place], cell, *cells[place + 1 :]), name)
