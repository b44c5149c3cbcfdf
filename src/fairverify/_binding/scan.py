"""One pass over the table that keeps only small codes for each row."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import FLOAT32_MAX, BigInts, Bools, Floats, Ints, narrow
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Numeric, Value
from fairverify._options import Question
from fairverify._sources.tables.table import Batch, Coded, Table

_SAMPLED_FIRST, _SAMPLED_LEAST = 2048, 32


@dataclass(frozen=True, eq=False)
class Numbers:
    """A numeric column, reduced to a variable's cells."""

    cells: Ints
    whole: bool
    # Where the column holds only 0 and 1: which rows hold 1.
    ones: Bools | None
    # The values in `Scan.sampled`, and the least and greatest of each batch.
    sample: Floats
    ends: Floats


@dataclass(frozen=True)
class Scan:
    table: Table
    numbers: Mapping[tuple[str, Numeric], Numbers]
    coded: Mapping[str, Coded]
    # Columns of numbers that were kept whole.
    floats: Mapping[str, Floats]
    # The columns of numbers that hold only 0 and 1, with the rows that hold 1.
    ones: Mapping[str, Bools]
    # Some rows from all over the table, always the same ones, against which guesses are tested.
    sampled: Ints
    size: int

    def flags(self, column: str) -> Ints | None:
        """Give each row's 0 or 1, or UNKNOWN in a coded column's gaps. None if it holds others."""
        if column not in self.coded:
            return self.ones[column].view(np.int8) if column in self.ones else None
        coded = self.coded[column]
        numbers = [self.table.spelling.number(value) for value in coded.values]
        if any(number == number and number not in (0, 1) for number in numbers):
            return None
        return np.array([n if n == n else UNKNOWN for n in numbers], np.int8).take(coded.codes)

    def rows_text(self, count: int) -> str:
        """Put a count of rows in words, unless they only stand in for people."""
        return rows_text(count) if self.table.has_rows else "some cases"


@dataclass(frozen=True)
class Visitor:
    """Other work to be done in the same pass."""

    columns: Sequence[str]
    # Those among them that it wants coded. They are kept in the scan.
    coded: Sequence[str]
    visit: Callable[[Batch, Mapping[str, Coded]], None]


def scan(
    table: Table,
    numbers: Iterable[tuple[str, Numeric]],
    coded: Iterable[str],
    visitor: Visitor | None = None,
    floats: Iterable[str] = (),
) -> Scan:
    """Read some columns into the cells of a variable, others as written, and `floats` as such."""
    visitor = visitor or Visitor((), (), lambda *_: None)
    chance = np.random.default_rng(0)
    sampled = list[Ints]()
    pieces = [(key, list[Numbers]()) for key in dict.fromkeys(numbers)]
    # By column: the code of each value so far, and each batch's codes.
    known = {column: dict[Value | None, int]() for column in (*coded, *visitor.coded)}
    codes = {column: list[Ints]() for column in known}
    kept = {column: list[Floats]() for column in floats}
    columns = [*(column for (column, _), _ in pieces), *known, *kept, *visitor.columns]
    for batch in table.batches(list(dict.fromkeys(columns))):
        wanted = max(_SAMPLED_FIRST // (len(sampled) + 1), _SAMPLED_LEAST)
        rows = np.sort(chance.choice(batch.size, min(batch.size, wanted), replace=False))
        sampled.append(batch.start + rows)
        for (column, variable), parts in pieces:
            parts.append(_cut(batch, column, variable, rows))
        for column, index in known.items():
            codes[column].append(_coded(batch.coded(column), index))
        for column, values in kept.items():
            values.append(batch.numbers(column))
        visitor.visit(batch, {c: Coded(codes[c][-1], list(known[c])) for c in visitor.coded})
    cut = {key: _joined(parts) for key, parts in pieces}
    return Scan(
        table,
        cut,
        {column: Coded(np.concatenate(codes.pop(column)), list(known[column])) for column in known},
        {column: np.concatenate(kept.pop(column)) for column in list(kept)},
        {column: read.ones for (column, _), read in cut.items() if read.ones is not None},
        np.concatenate(sampled),
        batch.start + batch.size,
    )


def _cut(batch: Batch, column: str, variable: Numeric, sampled: Ints) -> Numbers:
    """Reduce one batch of a column to a variable's cells."""
    values, table = batch.numbers(column), batch.table
    is_whole = not table.is_continuous(column)
    least = values.min()
    most = values.max()
    if least >= 0 and most <= 1 and np.array_equal(values, ones := values == 1):
        zero, one = variable.cells_of(np.array([0.0, 1.0]))
        cells = np.where(ones, one, zero)
        return Numbers(cells, is_whole, ones, values[sampled], np.array([least, most]))
    # NaN fails both comparisons, so ordinary batches skip the slower checks.
    is_ordinary = least >= -FLOAT32_MAX and most <= FLOAT32_MAX
    # Whether anyone has a stand-in row's values is found out later.
    if not is_ordinary and table.has_rows:
        _refuse_values(batch, column, variable, values)
    present = values if is_ordinary else values[~np.isnan(values)]
    is_whole = is_whole and np.array_equal(np.rint(present), present)
    if is_ordinary and is_whole and max(-least, most) < len(values) // 4:
        # Looking up a few whole numbers is quicker than searching the cuts for every row.
        cells = variable.cells_of(np.arange(least, most + 1)).take((values - least).astype(np.intp))
    else:
        cells = variable.cells_of(values)
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    return Numbers(cells, is_whole, None, values[sampled], ends)


def _refuse_values(batch: Batch, column: str, variable: Numeric, values: Floats) -> None:
    missing = np.isnan(values)
    huge = np.abs(values) > FLOAT32_MAX
    if missing.any() and not variable.takes_missing:
        raise refuse_missing(batch.table, batch.start + int(missing.argmax()), column)
    if huge.any() and not variable.takes_infinite:
        raise InputError(
            f"{batch.table.place(batch.start + int(huge.argmax()))}: column {column!r} holds "
            f"{values[huge][0]}, which is too large for the model. Correct or remove the row."
        )


def refuse_missing(table: Table, row: int, column: str) -> InputError:
    return InputError(
        f"{table.place(row)}: column {column!r} has no value, and the model does not say what it "
        "predicts for a missing one. Fill it in as the deployed system does, or remove the row."
    )


def _joined(parts: list[Numbers]) -> Numbers:
    """Join a column's batches, and free them before the next column is joined."""
    ones = [part.ones for part in parts if part.ones is not None]
    joined = Numbers(
        np.concatenate([part.cells for part in parts]),
        all(part.whole for part in parts),
        np.concatenate(ones) if len(ones) == len(parts) else None,
        np.concatenate([part.sample for part in parts]),
        np.concatenate([part.ends for part in parts]),
    )
    parts.clear()
    return joined


def _coded(coded: Coded, index: dict[Value | None, int]) -> Ints:
    """Give one batch's codes among the values of all batches, and add its new ones to those."""
    values = [None if value != value else value for value in coded.values]
    codes = np.array([index.setdefault(value, len(index)) for value in values])
    return narrow(codes, len(index)).take(coded.codes)


def read_numbers(table: Table, names: Sequence[str]) -> Mapping[str, Floats]:
    return scan(table, [], [], floats=names).floats if names else {}


def first_numbers(table: Table, column: str) -> Floats | None:
    """Read a column's first rows as numbers. None if they hold text."""
    try:
        return table.head().numbers(column)
    except InputError:
        return None


def read_weights(column: str | None, scan: Scan, question: Question) -> BigInts | None:
    """Read each row's weight as the decimal that it prints as, scaled to a whole number."""
    if column is None:
        return None
    coded = scan.coded[column]
    printed = np.float32 if column in scan.table.float32_columns else float
    ratios = []
    for code, value in enumerate(coded.values):
        number = scan.table.spelling.number(value)
        if number is None or not 0 <= number < math.inf:
            found = "is empty" if value is None else f"holds {value!r}"
            raise InputError(
                f"{scan.table.place(int((coded.codes == code).argmax()))}: the weight column "
                f"{column!r} {found}. Weights must be finite numbers, and not negative."
            )
        ratios.append(Decimal(str(printed(number))).as_integer_ratio())
    if not any(numerator for numerator, _ in ratios):
        raise InputError(f"Every weight in {column!r} is 0, so nobody is left to compare.")
    scale = math.lcm(*{denominator for _, denominator in ratios})
    if scale > 1 and question.count is not None:
        raise InputError(f"--count takes whole numbers, and {column!r} has others. Use --weight.")
    whole = [numerator * (scale // denominator) for numerator, denominator in ratios]
    return np.array(whole, object).take(coded.codes)


def rows_text(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
