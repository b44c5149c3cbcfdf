"""The model over the table's variables: one-hot blocks found, dummies merged, bands cut in."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._assumptions import is_among
from fairverify._binding.scan import Numbers, Scan, first_numbers, refuse_missing
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints, narrow
from fairverify._ir.model import Model, Split
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import (
    Categorical,
    Numeric,
    Value,
    Variable,
    cell_flags,
    cell_set,
    value_text,
)
from fairverify._sources.names import folded, grouped, prefixes, skeleton
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

DROPPED_LEVEL = "(other)"
# By column: each row's 0 or 1, or UNKNOWN.
Flags = Mapping[str, Ints | Bools]
# What pandas and polars append to the dummy for missing values.
_MISSING_LEVELS = ("nan", "null", "<NA>")


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    columns: tuple[str, ...]
    # One per column, and then DROPPED_LEVEL if some rows have no 1.
    levels: tuple[str, ...]
    # Each row's index in `levels`, or UNKNOWN where the block's columns are empty.
    codes: Ints

    @property
    def has_dropped_level(self) -> bool:
        return len(self.levels) > len(self.columns)


def dummies_under(prefix: str, table: Table, reserved: Collection[str] = ()) -> dict[str, str]:
    """Give the level of each 0/1 column under a prefix. Others, such as `age_years`, stay out."""
    return {
        column: level
        for column, level in table.under(prefix).items()
        if column not in reserved
        and (numbers := first_numbers(table, column)) is not None
        and ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all()
    }


def named_blocks(levels: Mapping[str, Mapping[str, str]], scan: Scan) -> dict[str, Block]:
    return {name: named_block(name, levels[name], scan) for name in levels}


def named_block(name: str, levels: Mapping[str, str], scan: Scan) -> Block:
    """Make the block that the user asked for, given each column's level, or say why it is none."""
    advice = f"List the block's columns with --one-hot {name}=COLUMN,COLUMN"
    flags = {column: found for column in levels if (found := scan.flags(column)) is not None}
    if misfits := [column for column in levels if column not in flags]:
        raise InputError(
            f"Column {misfits[0]!r} does not hold only 0 and 1, so it cannot be part of the block "
            f"{name!r}. Correct it or fill its gaps. {advice} if it does not belong."
        )
    if (row := _first_clash(levels, flags)) is not None:
        raise InputError(
            f"{scan.table.place(row)}: {listing(c for c in flags if flags[c][row] == 1)} are set "
            f"together, so {name!r} is not one-hot. {advice}, or give each its own --sensitive."
        )
    return _block(name, levels, flags)


def find_blocks(flags: Flags, kept_apart: Sequence[str]) -> list[Block]:
    """Find blocks that nobody named: columns with a common prefix, the shortest that is exclusive.

    `kept_apart` names columns and prefixes that form none.
    """
    splits = {column: prefixes(column) for column in flags}
    free = [c for c in flags if not any(is_among(n, kept_apart) for n in (c, *dict(splits[c])))]
    blocks, pending = [], [(0, free)]
    while pending:
        depth, columns = pending.pop()
        alike: dict[str, dict[str, str]] = defaultdict(dict)
        for column in (column for column in columns if depth < len(splits[column])):
            prefix, level = splits[column][depth]
            alike[prefix][column] = level
        for prefix, levels in alike.items():
            # A longer prefix that all of them share is the better name.
            longer = {splits[c][depth + 1][0] if depth + 1 < len(splits[c]) else c for c in levels}
            if len(longer) > 1 and _first_clash(levels, flags) is None:
                blocks.append(_block(prefix, levels, flags))
            elif len(levels) > 1:
                pending.append((depth + 1, list(levels)))
    return blocks


def _first_clash(columns: Collection[str], flags: Flags) -> int | None:
    """Find a row that sets two of these columns."""
    settings = (flags[column] == 1 for column in columns)
    taken = next(settings)
    for ones in settings:
        if (both := taken & ones).any():
            return int(both.argmax())
        taken |= ones
    return None


def _block(name: str, levels: Mapping[str, str], flags: Flags) -> Block:
    count = len(levels)
    codes = np.full(len(flags[next(iter(levels))]), count, np.min_scalar_type(-count - 2))
    for code, column in enumerate(levels):
        codes[flags[column] == 1] = code
        codes[(flags[column] == UNKNOWN) & (codes == count)] = UNKNOWN
    dropped = (DROPPED_LEVEL,) if (codes == count).any() else ()
    return Block(name, tuple(levels), (*levels.values(), *dropped), codes)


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
    bound = of_values(variable, of_value, column, scan)
    if variable.missing in of_value and not variable.takes_missing and scan.table.has_rows:
        raise refuse_missing(scan.table, int((bound.cells == variable.missing).argmax()), column)
    return bound


def of_values(variable: Variable, of_value: list[int], column: str, scan: Scan) -> BoundVariable:
    """Bind a column of categories, given the cell of each of its distinct values."""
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


def value_cells(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[int]:
    """Give the cell of each distinct value. A known category stays one even if it looks missing."""
    cells = []
    for value, cell in zip(values, spelling.match(values, variable.categories), strict=True):
        if cell is None:
            cell = variable.missing if spelling.is_missing(value) else variable.unseen
        cells.append(cell)
    return cells


def as_categories(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[Any]:
    """Give each value as the model gets it: its category, NaN if missing, or else itself."""
    has_numbers = not any(isinstance(category, str) for category in variable.categories)
    unseen = [
        number if has_numbers and (number := spelling.number(value)) is not None else value
        for value in values
    ]
    known = dict(enumerate(variable.categories)) | {variable.missing: math.nan}
    return list(map(known.get, value_cells(variable, values, spelling), unseen))


def dummy_variable(
    column: str, levels: Mapping[str, str], scan: Scan, *, underscored: bool
) -> tuple[Categorical, list[int]]:
    """Make one variable of a raw column, and give the cell of each of its distinct values.

    `levels` has the model's input for each level. Values that have none become further categories.
    """
    values, spelling = scan.coded[column].values, scan.table.spelling
    texts = [None if v is None or spelling.is_missing(v) else value_text(v) for v in values]
    # The text "nan", as `astype(str)` leaves it, is a level like any other.
    gap = next((level for level in _MISSING_LEVELS if level in levels and level not in texts), None)
    known = [level for level in levels if level != gap]
    matched = _matched_levels(values, known, spelling, underscored=underscored)
    spare = {texts[code]: str(values[code]) for code, level in enumerate(matched) if level is None}
    spare.pop(None, None)
    if restored := _restored_levels(set(known).difference(matched), set(spare.values())):
        levels = {restored.get(level, level): name for level, name in levels.items()}
        return dummy_variable(column, levels, scan, underscored=underscored)

    categories = tuple(dict.fromkeys([*known, *filter(None, spare)]))
    cell_of = {category: cell for cell, category in enumerate(categories)}
    names = [text if level is None else level for text, level in zip(texts, matched, strict=True)]
    indicators = (*map(levels.get, categories), None, gap and levels[gap])
    variable = Categorical(column, categories, bool(gap) or None in names, False, indicators)
    return variable, [variable.missing if name is None else cell_of[name] for name in names]


def _matched_levels(
    values: Sequence[Value | None], levels: list[str], spelling: Spelling, *, underscored: bool
) -> list[str | None]:
    """Give each value's level. In a name, a number is text and a space may have been replaced."""
    numbers = [Spelling().number(level) for level in levels]
    as_numbers = [level if n is None else n for level, n in zip(levels, numbers, strict=True)]
    attempts = [spelling.match(values, levels)]
    if len(set(as_numbers)) == len(levels):
        attempts.append(spelling.match(values, as_numbers))
    if underscored:
        joined = [value.replace(" ", "_") if isinstance(value, str) else value for value in values]
        attempts.append(spelling.match(joined, levels))
    return [
        next((levels[place] for place in places if place is not None), None)
        for places in zip(*attempts, strict=True)
    ]


def _restored_levels(unset: set[str], spare: set[str]) -> dict[str, str]:
    """Give the value for each level whose name was cleaned, as boosters refuse `<` and `[`.

    `unset` are the levels that match no value, and `spare` the values left over.
    """
    restored: dict[str, str] = {}
    for key in (_blanked, _letters):
        levels = grouped(key, unset - restored.keys())
        for shared, texts in grouped(key, spare.difference(restored.values())).items():
            is_clear = shared and len(texts) == len(levels[shared]) == 1
            if is_clear and _may_give(texts[0], levels[shared][0]):
                restored[levels[shared][0]] = texts[0]
    return restored


def _blanked(text: str) -> str:
    """Replace each mark by one underscore, which keeps `<=50K` and `>50K` apart."""
    return re.sub(r"\W", "_", folded(text))


def _letters(text: str) -> str:
    """Drop all marks. A number gives nothing, since -1 is not 1, and 1.5 is not 15."""
    return "" if re.fullmatch(r"-?[\d.]+", text) else skeleton(text)


def _may_give(text: str, level: str) -> bool:
    """Whether cleaning, which takes marks away and may lower the case, can give this level."""
    is_same_case = re.sub(r"[\W_]", "", text) == re.sub(r"[\W_]", "", level)
    return marks(level) <= marks(text) and (is_same_case or level.islower())


def marks(text: str) -> set[str]:
    return set(re.findall(r"[^\w\s]", text))
