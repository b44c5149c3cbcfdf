"""One pass over the table that keeps only small codes for each row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import FLOAT32_MAX, Bools, Floats, Ints, narrow
from fairverify._ir.variables import Numeric, Value
from fairverify._sources.tables.table import Batch, Coded, Table

_SAMPLED_FIRST, _SAMPLED_LEAST = 2048, 32


@dataclass(frozen=True, eq=False)
class Numbers:
    """A numeric column, reduced to a variable's cells."""

    cells: Ints
    whole: bool
    missing: int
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
    # Some rows from all over the table, always the same ones, against which guesses are tested.
    sampled: Ints
    size: int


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
) -> Scan:
    """Read some columns into the cells of a variable, and others as they are written."""
    chance, sampled = np.random.default_rng(0), list[Ints]()
    cutters = {key: _Cutter(*key, is_continuous=table.is_continuous(key[0])) for key in numbers}
    coders = {column: _Coder(column) for column in (*coded, *(visitor.coded if visitor else ()))}
    readers: list[_Cutter | _Coder] = [*cutters.values(), *coders.values()]
    columns = [*(reader.column for reader in readers), *(visitor.columns if visitor else ())]
    for batch in table.batches(list(dict.fromkeys(columns))):
        wanted = max(_SAMPLED_FIRST // (len(sampled) + 1), _SAMPLED_LEAST)
        rows = np.sort(chance.choice(batch.size, min(batch.size, wanted), replace=False))
        sampled.append(batch.start + rows)
        for reader in readers:
            reader.add(batch, rows)
        if visitor:
            visitor.visit(batch, {column: coders[column].last() for column in visitor.coded})
    # Popping frees each column's pieces before the next is joined.
    readers.clear()
    return Scan(
        table,
        {request: cutters.pop(request).finish() for request in list(cutters)},
        {column: coders.pop(column).finish() for column in list(coders)},
        np.concatenate(sampled),
        batch.start + batch.size,
    )


def refuse_missing(table: Table, row: int, column: str) -> InputError:
    return InputError(
        f"{table.place(row)}: column {column!r} has no value, and the model does not say what it "
        "predicts for a missing one. Fill it in as the deployed system does, or remove the row."
    )


class _Cutter:
    def __init__(self, column: str, variable: Numeric, *, is_continuous: bool) -> None:
        self.column, self.variable = column, variable
        self.zero, self.one = variable.cells_of(np.array([0.0, 1.0]))
        self.cells: list[Ints] = []
        self.ones: list[Bools] | None = []
        self.whole, self.missing = not is_continuous, 0
        self.sample: list[Floats] = []
        self.ends: list[float] = []

    def add(self, batch: Batch, sampled: Ints) -> None:
        values = batch.numbers(self.column)
        self.sample.append(values[sampled])
        self.ends += [np.fmin.reduce(values), np.fmax.reduce(values)]
        if self.ones is not None:
            ones = values == 1
            if np.count_nonzero(values != 0) == np.count_nonzero(ones):
                self.ones.append(ones)
                self.cells.append(np.where(ones, self.one, self.zero))
                return
            self.ones = None
        least, most = values.min(), values.max()
        # NaN fails both comparisons, so ordinary batches skip the slower checks.
        is_ordinary = least >= -FLOAT32_MAX and most <= FLOAT32_MAX
        present = values if is_ordinary else self._present(batch, values)
        self.whole = self.whole and bool((np.rint(present) == present).all())
        if is_ordinary and self.whole and max(-least, most) < len(values) // 4:
            # Looking up a few whole numbers is quicker than searching the cuts for every row.
            known = self.variable.cells_of(np.arange(least, most + 1))
            self.cells.append(known.take((values - least).astype(np.intp)))
        else:
            self.cells.append(self.variable.cells_of(values))

    def _present(self, batch: Batch, values: Floats) -> Floats:
        missing, huge = np.isnan(values), np.abs(values) > FLOAT32_MAX
        # Whether anyone has a stand-in row's values is found out later.
        if missing.any() and not self.variable.takes_missing and batch.table.has_rows:
            raise refuse_missing(batch.table, batch.start + int(missing.argmax()), self.column)
        if huge.any() and not self.variable.takes_infinite and batch.table.has_rows:
            row = int(huge.argmax())
            raise InputError(
                f"{batch.table.place(batch.start + row)}: column {self.column!r} holds "
                f"{values[row]}, which is too large for the model. Correct or remove the row."
            )
        self.missing += int(missing.sum())
        return values[~missing]

    def finish(self) -> Numbers:
        ones = None if self.ones is None else np.concatenate(self.ones)
        cells, sample = np.concatenate(self.cells), np.concatenate(self.sample)
        return Numbers(cells, self.whole, self.missing, ones, sample, np.array(self.ends))


class _Coder:
    def __init__(self, column: str) -> None:
        self.column = column
        self.index: dict[Value | None, int] = {}
        self.codes: list[Ints] = []

    def add(self, batch: Batch, sampled: Ints) -> None:
        coded = batch.coded(self.column)
        values = [None if value != value else value for value in coded.values]
        codes = np.array([self.index.setdefault(value, len(self.index)) for value in values])
        self.codes.append(narrow(codes, len(self.index)).take(coded.codes))

    def last(self) -> Coded:
        """The latest batch, among the values of all batches so far."""
        return Coded(self.codes[-1], list(self.index))

    def finish(self) -> Coded:
        return Coded(np.concatenate(self.codes), list(self.index))


def read_numbers(table: Table, names: Sequence[str]) -> dict[str, Floats]:
    parts: dict[str, list[Floats]] = {name: [] for name in names}
    for batch in table.batches(list(parts)) if parts else ():
        for name, pieces in parts.items():
            pieces.append(batch.numbers(name))
    return {name: np.concatenate(parts.pop(name)) for name in list(parts)}
