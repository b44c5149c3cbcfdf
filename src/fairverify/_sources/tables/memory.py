"""Tables that the user holds in memory: frames, arrays, mappings, and arrays beside a table."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats
from fairverify._sources.tables.columns import (
    Column,
    ColumnBatch,
    as_column,
    is_a,
    narrow_types,
)
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.markers import unmarked, unmarked_array, unmarked_frame
from fairverify._sources.tables.table import BATCH_ROWS, Batch, Coded, Table, no_rows, unique_names


class MemoryTable(Table):
    """Columns of equal length. `first_rows` cuts the object that they came from."""

    def __init__(
        self,
        names: Sequence[object],
        arrays: Sequence[Column],
        first_rows: Callable[[int], object],
        file: TableFile | None = None,
    ) -> None:
        if file:
            self.name, self.file = file.name, file
        self._name_columns(names)
        self._arrays = dict(zip(self.columns, arrays, strict=True))
        self._first_rows = first_rows
        self._rows = len(arrays[0])
        for name, array in self._arrays.items():
            if len(array) != self._rows:
                raise InputError(
                    f"Column {name!r} has {len(array):,} values, but {self.columns[0]!r} has "
                    f"{self._rows:,}. Give every column one value per row."
                )
        if not self._rows:
            raise no_rows(self.name)
        self.types = narrow_types(self._arrays)

    def head(self) -> Batch:
        return self._batch(0, self.columns)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for start in range(0, self._rows, BATCH_ROWS):
            yield self._checked(self._batch(start, self._with_repeats(columns)), columns)

    def original(self, rows: int) -> object:
        return self._first_rows(rows)

    def _batch(self, start: int, columns: Sequence[str]) -> Batch:
        stop = min(start + BATCH_ROWS, self._rows)
        if stop - start == self._rows:
            return ColumnBatch(self, 0, stop, self._arrays)
        arrays = {name: self._arrays[name][start:stop] for name in columns}
        return ColumnBatch(self, start, stop - start, arrays)


def memory_table(
    source: Any, columns: Sequence[str] | None = None, markers: Sequence[str] = ()
) -> Table:
    """Wrap a frame, a mapping or an array. `columns` names those of a plain array."""
    if is_a(source, "pandas", "DataFrame"):
        frame = unmarked_frame(source, markers)
        if not frame.columns.is_unique:
            # A model that is given the frame asks for one column under each name.
            frame = frame.set_axis(unique_names(frame.columns)[0], axis=1)
        arrays = [as_column(series, str(name)) for name, series in frame.items()]
        # `frame.head` would copy every column each time that one is wanted.
        table = MemoryTable(list(source.columns), arrays, lambda rows: frame.iloc[:rows])
        _match_by_position(table, {table.name: source})
        return table
    if is_a(source, "polars", "DataFrame"):
        frame = unmarked_frame(source, markers)
        return MemoryTable(frame.columns, frame.get_columns(), frame.head)
    if isinstance(source, Mapping):
        named = _named_columns(source, markers)
        table = MemoryTable(
            list(named),
            list(named.values()),
            lambda rows: {name: array[:rows] for name, array in named.items()},
        )
        _match_by_position(table, {repr(name): values for name, values in source.items()})
        return table
    if isinstance(source, np.ndarray):
        array = unmarked_array(source, columns, markers)
        return _array_table(array, columns, array)
    if is_a(source, "scipy.sparse", "spmatrix", "sparray"):
        return _array_table(source.toarray(), columns, source.tocsr())
    raise InputError(
        "A table is a path, a pandas or polars frame, a numpy array, a sparse matrix or a mapping "
        f"of names to columns, but this is of type {type(source).__name__}. Give one of those."
    )


def _named_columns(columns: Mapping[Any, Any], markers: Sequence[str]) -> dict[Any, Column]:
    named = {name: as_column(values, str(name)) for name, values in columns.items()}
    return {n: as_column(unmarked(values, n, markers), str(n)) for n, values in named.items()}


def _array_table(array: Any, columns: Sequence[str] | None, original: Any) -> Table:
    names: Sequence[str]
    if array.dtype.names:
        names = array.dtype.names
        arrays = [as_column(array[name], name) for name in names]
    elif array.ndim == 2:
        names = [f"x{at}" for at in range(array.shape[1])] if columns is None else columns
        if len(names) != array.shape[1]:
            raise InputError(
                f"The array has {array.shape[1]:,} columns, but there are {len(names):,} names "
                "for them. Give one name per column."
            )
        arrays = [as_column(array[:, at], name) for at, name in enumerate(names)]
    else:
        raise InputError(
            f"The array has the shape {array.shape}. Give one with a row per case and a column "
            "per feature."
        )
    return MemoryTable(names, arrays, lambda rows: original[:rows])


class ExtendedTable(Table):
    """Extra columns are matched to rows by position, and hide columns of the same name."""

    def __init__(self, base: Table, extra: Mapping[str, object]) -> None:
        self._base = base
        self._extra = _named_columns(extra, base.markers)
        self.name, self.spelling, self.unnamed = base.name, base.spelling, base.unnamed
        self.markers, self.indexes, self.stand_ins = base.markers, base.indexes, base.stand_ins
        self.columns = tuple(dict.fromkeys([*base.columns, *extra]))
        kept = {name: kind for name, kind in base.types.items() if name not in extra}
        self.types = kept | narrow_types(self._extra)
        self._take_notes()
        _match_by_position(self, {repr(name): values for name, values in extra.items()})
        if not base.indexes:
            _question_shuffled(self)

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
        both = self._base.sha256() + memory_table(self._extra).sha256()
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

    def stored(self, column: str) -> Column:
        return super().stored(column) if column in self.columns else self._base.stored(column)

    def coded(self, column: str) -> Coded:
        return super().coded(column) if column in self.columns else self._base.coded(column)

    def numbers(self, column: str) -> Floats:
        return super().numbers(column) if column in self.columns else self._base.numbers(column)


def _match_by_position(table: Table, parts: Mapping[str, Any]) -> None:
    """Record the parts' pandas indexes, and refuse one that pairs the rows in another way."""
    for name, part in parts.items():
        if not is_a(part, "pandas", "Series", "DataFrame"):
            continue
        if any(part.index.equals(index) for index in table.indexes.values()):
            continue
        for other, index in table.indexes.items():
            if conflict := _index_conflict(part.index, index):
                raise InputError(
                    f"The index of {name} and that of {other} {conflict}, so position and index "
                    f"pair their rows differently. Pass {name} with .loc[table.index] to go by "
                    "the index, or with .to_numpy() to go by position."
                )
        table.indexes = {**table.indexes, name: part.index}


def _question_shuffled(table: Table) -> None:
    """A file or an array has no index, but pandas would number its rows from 0."""
    for name, index in table.indexes.items():
        numbered = sys.modules["pandas"].RangeIndex(len(index))
        if not numbered.equals(index) and _index_conflict(index, numbered):
            cause = f"The index of {name} holds the row numbers of {table.name} in another order."
            advice = f"Pass {name} with .sort_index() to go by the index"
            if table.original(0) is None:
                raise InputError(f"{cause} {advice}, or with .to_numpy() to go by position.")
            # An array is most often cut from the same shuffled frame.
            table.note(f"{cause} Its values were taken by position. {advice}.")


def _index_conflict(first: Any, second: Any) -> str | None:
    """How two unequal indexes contradict each other, if they do."""
    if len(first) != len(second) or first.nlevels != second.nlevels:
        return None
    shared = first.isin(second)
    if shared.all() and second.isin(first).all():
        return "hold the same labels in another order"
    # 0, 1, 2 and so on is what is left where labels were dropped, as by `reset_index`.
    default = sys.modules["pandas"].RangeIndex(len(first))
    if first.equals(default) or second.equals(default) or not shared.any():
        return None
    return "share only some of their labels"
