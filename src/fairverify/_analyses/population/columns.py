"""A table's columns as the variables of a population file, with no model to go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairverify._binding.blocks import Block
from fairverify._binding.columns import Column
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Value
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


def is_measure(table: Table, name: str) -> bool:
    """Whether a column starts with so many different numbers that it is best read as floats."""
    _, first = encode(table.head().stored(name)[:_ROWS_TRIED], name)
    return 4 * len(first) > _ROWS_TRIED and not _are_codes(first, table)


def _are_codes(values: Sequence[Value | None], table: Table) -> bool:
    texts = (value for value in values if isinstance(value, str))
    return any(not table.spelling.untyped or LEADING_ZERO.match(text) for text in texts)


def of_measure(column: Column, table: Table) -> Listed:
    numbers, codes = np.unique(column.values, return_inverse=True)
    return Listed(column.name, _written(column.name, numbers[~np.isnan(numbers)], table), codes)


def of_column(
    name: str, coded: Coded, table: Table, groups: Sequence[str], notes: ReadingNotes
) -> Listed:
    """`groups` are values even if they look like missing ones."""
    spelling = table.spelling
    present = {
        code: value
        for code, value in enumerate(coded.values)
        if value is not None and (spelling.is_answer(value) or value in groups)
    }
    numbers = {code: spelling.number(value) for code, value in present.items()}
    read: dict[int, Value]
    if None in numbers.values() or _are_codes([*present.values()], table):
        read = {code: value_text(value) for code, value in present.items()}
        strays = [present[code] for code, number in numbers.items() if number is None]
        if 0 < 2 * len(strays) < len(present):
            notes.warnings.append(
                f"{name!r} is written as text, since it holds {listing(strays, 3)} among its "
                "numbers. Correct that, or name it with --na if it means missing."
            )
    elif all(str(value).strip().lower() in ("true", "false") for value in present.values()):
        read = {code: bool(number) for code, number in numbers.items()}
    else:
        written = zip(numbers, _written(name, np.array([*numbers.values()]), table), strict=True)
        read = {c: present[c] if isinstance(present[c], int) else n for c, n in written if n == n}
    places = {value: at for at, value in enumerate(sorted(set(read.values())))}
    recoded = [places[read[c]] if c in read else len(places) for c in range(len(coded.values))]
    return Listed(name, list(places), np.array(recoded, np.int32).take(coded.codes))


def _written(name: str, numbers: Floats, table: Table) -> list[float]:
    """A float32 is written as it prints. The file records the type, which restores it."""
    if np.isinf(numbers).any():
        raise InputError(
            f"{name!r} holds an infinite value, which a population file cannot. Replace it, or "
            "list the other columns with --features."
        )
    if name in table.float32_columns:
        numbers = numbers.astype(np.float32).astype(str).astype(np.float64)
    written: list[float] = numbers.tolist()
    return written


def of_block(block: Block, taken: Sequence[str]) -> Listed:
    name, levels = free_name(block.name, taken, "level"), block.levels
    dummies = dict(zip(block.columns, levels, strict=False))
    if all(c in [name + mark + level for mark in SEPARATORS] for c, level in dummies.items()):
        dummies = {}
    return Listed(name, levels, np.where(block.codes == UNKNOWN, len(levels), block.codes), dummies)


def of_bands(bands: Attribute, column: Listed, taken: Sequence[str]) -> Listed:
    codes = np.where(bands.codes == UNKNOWN, len(bands.values), bands.codes)
    return Listed(free_name(column.name, taken, "band"), bands.values, codes)


def free_name(name: str, taken: Sequence[str], suffix: str) -> str:
    while name in taken:
        name += f"_{suffix}"
    return name
