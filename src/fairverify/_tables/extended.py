"""A table with more columns beside it, for labels or groups that come as separate arrays."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats
from fairverify._tables.columns import ColumnBatch, as_column, is_float32, short_types
from fairverify._tables.memory import memory_table
from fairverify._tables.table import Batch, Coded, Table


class ExtendedTable(Table):
    """Extra columns are matched to rows by position, and hide columns of the same name."""

    def __init__(self, base: Table, extra: Mapping[str, object]) -> None:
        self._base = base
        self._extra = {name: as_column(values, name) for name, values in extra.items()}
        self.name, self.spelling, self.unnamed = base.name, base.spelling, base.unnamed
        self.columns = tuple(dict.fromkeys([*base.columns, *extra]))
        self.float32_columns = base.float32_columns.difference(extra).union(
            name for name, array in self._extra.items() if is_float32(array.dtype)
        )
        kept = {name: kind for name, kind in base.short_types.items() if name not in extra}
        self.short_types = kept | short_types(self._extra)
        self._take_notes()

    def head(self) -> Batch:
        batch = self._base.head()
        if self._shortest() < batch.size:
            self._check_lengths(sum(batch.size for batch in self._base_batches([])))
        return self._extend(batch)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        rows = 0
        for batch in self._base_batches(columns):
            rows += batch.size
            if rows <= self._shortest():
                yield self._extend(batch)
        self._check_lengths(rows)
        self._take_notes()

    def sha256(self) -> str:
        both = self._base.sha256() + memory_table(self._extra, None).sha256()
        return hashlib.sha256(both.encode()).hexdigest()

    def place(self, row: int) -> str:
        return self._base.place(row)

    def original(self, rows: int) -> object | None:
        return self._base.original(rows)

    def _base_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return self._base.batches([name for name in columns if name not in self._extra])

    def _shortest(self) -> int:
        return min(len(array) for array in self._extra.values())

    def _check_lengths(self, rows: int) -> None:
        for name, array in self._extra.items():
            if len(array) != rows:
                raise InputError(
                    f"{name!r} has {len(array):,} values, but {self.name} has {rows:,} rows. "
                    "Give one value per row."
                )

    def _take_notes(self) -> None:
        for note in self._base.notes:
            self.note(note)

    def _extend(self, batch: Batch) -> Batch:
        rows = slice(batch.start, batch.start + batch.size)
        return _ExtendedBatch(self, batch, {name: a[rows] for name, a in self._extra.items()})


class _ExtendedBatch(ColumnBatch):
    def __init__(self, table: Table, base: Batch, extra: Mapping[str, object]) -> None:
        super().__init__(table, base.start, base.size, extra)
        self._base = base

    def coded(self, column: str) -> Coded:
        return super().coded(column) if column in self.columns else self._base.coded(column)

    def numbers(self, column: str) -> Floats:
        return super().numbers(column) if column in self.columns else self._base.numbers(column)
