"""A table's columns as the variables of a population file, with no model to go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairverify._binding.blocks import Block
from fairverify._binding.columns import table_columns
from fairverify._binding.pairing import Pairing
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Numeric, Value
from fairverify._sources.names import SEPARATORS
from fairverify._sources.tables.columns import encode
from fairverify._sources.tables.table import Coded, Table
from fairverify._sources.tables.values import LEADING_ZERO

_ROWS_TRIED = 2_000


@dataclass(frozen=True, eq=False)
class Listed:
    name: str
    # In order.
    values: Sequence[Value]
    # Each row's place among them. A missing value comes after the last.
    codes: Ints
    # 0/1 columns that it settles and that their names do not tie to it, each with its value.
    dummies: Mapping[str, Value] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        return isinstance(next(iter(self.values), None), str)

    def recoded(self, values: Sequence[Value], places: Ints) -> "Listed":
        """With other values, given the place among them of each present one."""
        return replace(self, values=values, codes=np.append(places, len(values)).take(self.codes))


def read_measures(table: Table, names: Sequence[str]) -> dict[str, Listed]:
    """Reads as floats, which is far quicker, the columns that start with many different numbers."""
    starts = {name: encode(table.head().stored(name)[:_ROWS_TRIED], name)[1] for name in names}
    varied = [name for name in names if 4 * len(starts[name]) > _ROWS_TRIED]
    read = table_columns(table, [name for name in varied if not _are_codes(starts[name], table)])
    numeric = (column for column in read if isinstance(column.variable, Numeric))
    return {column.name: _of_numbers(column.name, column.values, table) for column in numeric}


def of_column(name: str, coded: Coded, groups: Sequence[str], pairing: Pairing) -> Listed:
    """Lists any other column. `groups` are values even if they look like missing ones."""
    table, spelling = pairing.roles.table, pairing.roles.table.spelling
    written = [v if spelling.is_answer(v) or v in groups else None for v in coded.values]
    present = [value for value in written if value is not None]
    strays = [value for value in present if spelling.number(value) is None]
    if 0 < 2 * len(strays) < len(present):
        pairing.findings.warnings.append(
            f"{name!r} is written as text, since it holds {listing(strays, 3)} among its "
            "numbers. Correct that, or name it with --na if it means missing."
        )
    if strays or _are_codes(present, table):
        places = {text: place for place, text in enumerate(sorted({*map(value_text, present)}))}
        codes = np.array([len(places) if v is None else places[value_text(v)] for v in written])
        return Listed(name, list(places), codes.astype(np.int32).take(coded.codes))
    numbers = _of_numbers(name, np.array([*map(spelling.number, written)], np.float64), table)
    are_truths = all(str(value).strip().lower() in ("true", "false") for value in present)
    values = [*map(bool, numbers.values)] if are_truths else numbers.values
    return Listed(name, values, numbers.codes.astype(np.int32).take(coded.codes))


def _are_codes(values: Sequence[Value | None], table: Table) -> bool:
    texts = (value for value in values if isinstance(value, str))
    return any(not table.spelling.untyped or LEADING_ZERO.match(text) for text in texts)


def _of_numbers(name: str, numbers: Floats, table: Table) -> Listed:
    """A float32 is listed as it prints. The file records the type, which restores it."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    if np.isinf(distinct).any():
        raise InputError(
            f"{name!r} holds an infinite value, which a population file cannot. Replace it, or "
            "list the other columns with --features."
        )
    if name in table.float32_columns:
        distinct = distinct.astype(np.float32).astype(str).astype(np.float64)
    return Listed(name, distinct[~np.isnan(distinct)].tolist(), codes)


def of_block(block: Block, taken: Sequence[str]) -> Listed:
    listed = _added(block.name, "level", taken, block.levels, block.codes)
    dummies = dict(zip(block.columns, block.levels, strict=False))
    spelt = {listed.name + mark + level: level for mark in SEPARATORS for level in block.levels}
    return listed if dummies.items() <= spelt.items() else replace(listed, dummies=dummies)


def of_bands(bands: Attribute, column: Listed, taken: Sequence[str]) -> Listed:
    """Numbers that `--unknown` names are kept apart from the missing ones too."""
    is_named = (bands.codes == UNKNOWN) & (column.codes < len(column.values))
    codes = np.where(is_named, len(bands.values), bands.codes.astype(np.int32))
    return _added(column.name, "band", taken, (*bands.values, "unknown"), codes)


def _added(
    name: str, suffix: str, taken: Sequence[str], values: Sequence[str], codes: Ints
) -> Listed:
    """A variable that is no column, under a name that none has."""
    while name in taken:
        name += f"_{suffix}"
    return Listed(name, values, np.where(codes == UNKNOWN, len(values), codes))
