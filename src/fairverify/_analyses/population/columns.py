"""A table's columns as the variables of a population file, with no model to go by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairverify._binding.blocks import Block
from fairverify._binding.groups import SensitiveSpec, band_names
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._sources.names import SEPARATORS
from fairverify._sources.tables.table import Coded, Table
from fairverify._sources.tables.values import LEADING_ZERO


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
        return any(isinstance(value, str) for value in self.values)


def of_column(name: str, coded: Coded, table: Table, notes: ReadingNotes) -> Listed:
    spelling = table.spelling
    present = {
        code: value
        for code, value in enumerate(coded.values)
        if value is not None and spelling.is_answer(value)
    }
    numbers = {code: spelling.number(value) for code, value in present.items()}
    texts = [value for value in present.values() if isinstance(value, str)]
    read: dict[int, Value]
    if None in numbers.values() or any(
        not spelling.untyped or LEADING_ZERO.match(t) for t in texts
    ):
        read = {code: value_text(value) for code, value in present.items()}
        strays = [present[code] for code, number in numbers.items() if number is None]
        if 0 < 2 * len(strays) < len(present):
            notes.warnings.append(
                f"{name!r} is written as text, since it holds {listing(strays, 3)} among its "
                "numbers. Correct that, or name it with --na if it means missing."
            )
    elif all(str(value).strip().lower() in ("true", "false") for value in present.values()):
        read = {code: bool(number) for code, number in numbers.items()}
    elif any(math.isinf(number or 0) for number in numbers.values()):
        raise InputError(
            f"{name!r} holds an infinite value, which a population file cannot. Replace it, or "
            "list the other columns with --features."
        )
    else:
        read = {
            code: value if isinstance(value := present[code], int) else number
            for code, number in numbers.items()
            if number is not None and not math.isnan(number)
        }
    places = {value: at for at, value in enumerate(sorted(set(read.values())))}
    recoded = [places[read[c]] if c in read else len(places) for c in range(len(coded.values))]
    return Listed(name, list(places), np.array(recoded, np.int32).take(coded.codes))


def of_block(block: Block, taken: Sequence[str]) -> Listed:
    name, levels = free_name(block.name, taken, "level"), block.levels
    dummies = dict(zip(block.columns, levels, strict=False))
    if all(c in [name + mark + level for mark in SEPARATORS] for c, level in dummies.items()):
        dummies = {}
    return Listed(name, levels, np.where(block.codes == UNKNOWN, len(levels), block.codes), dummies)


def of_bands(request: SensitiveSpec, column: Listed, taken: Sequence[str]) -> Listed:
    if column.is_text:
        raise InputError(f"{column.name!r} holds text, so it cannot be banded. Leave out the ':'.")
    bands = request.bands.cells_of(np.array([*column.values, math.nan], np.float64))
    name = free_name(column.name, taken, "band")
    return Listed(name, band_names(request.edges), bands.take(column.codes))


def on_edges(request: SensitiveSpec, column: Listed) -> Listed:
    """The float32 that prints as an edge lies on it. In a file, only the edge itself does."""
    edges: dict[Value, Value]
    edges = {float(np.float32(edge)): edge for edge in request.edges if request.is_float32}
    return replace(column, values=[edges.get(value, value) for value in column.values])


def free_name(name: str, taken: Sequence[str], suffix: str) -> str:
    while name in taken:
        name += f"_{suffix}"
    return name


def merged(column: Listed, most: int, bands: Listed | None) -> Listed:
    """Runs of about equally many rows, each at its median. No run crosses the edge of a band."""
    count = len(column.values)
    if column.is_text or count <= most:
        return column
    rows = np.bincount(column.codes, minlength=count + 1)[:count]
    below, band = np.cumsum(rows), np.zeros(count + 1, np.intp)
    band[column.codes] = 0 if bands is None else bands.codes
    keys = (below - rows) * most // below[-1] + band[:count]
    _, first, run = np.unique(keys, return_index=True, return_inverse=True)
    middles = (below - rows)[first] + np.add.reduceat(rows, first) / 2
    values = [column.values[at] for at in below.searchsorted(middles).tolist()]
    return replace(column, values=values, codes=np.append(run, len(values)).take(column.codes))
