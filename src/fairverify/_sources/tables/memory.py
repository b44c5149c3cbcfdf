"""Tables that the user holds in memory: frames, arrays, mappings, and arrays beside a table."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._sources.tables.columns import Column, as_column, is_a, narrow_types, unmarked
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.table import BATCH_ROWS, Batch, Table


def memory_table(
    source: Any,
    names: Sequence[str] | None = None,
    markers: Sequence[str] = (),
    file: TableFile | None = None,
) -> Table:
    """Wraps a frame, a mapping or an array, which may have been read from a `file`.

    `names` are those of a plain array's columns.
    """
    written, arrays = [], []
    for label, values in _named_columns(source, names):
        name = str(label)
        written.append(name)
        arrays.append(unmarked(as_column(values, name), name, markers, retype=not file))
        _check_length(name, arrays[-1], repr(written[0]), len(arrays[0]))
    _indexes(_parts(source))

    def read(positions: list[int]) -> Iterator[list[Column]]:
        for start in range(0, len(arrays[0]), BATCH_ROWS):
            yield [arrays[place][start : start + BATCH_ROWS] for place in positions]

    first = [array[:BATCH_ROWS] for array in arrays]
    table = Table(written, first, read if arrays and len(arrays[0]) > BATCH_ROWS else None, file)
    table.types = narrow_types(dict(zip(table.columns, arrays, strict=True)))
    if is_a(source, "pandas", "DataFrame") and not source.columns.is_unique:
        # A model that is given the frame asks for one column under each name.
        source = source.set_axis(list(table.columns), axis=1)
    if not file:
        table.original = source.tocsr() if _is_sparse(source) else source
    return table


def _is_sparse(source: object) -> bool:
    return is_a(source, "scipy.sparse", "spmatrix", "sparray")


def _named_columns(source: Any, names: Sequence[str] | None) -> list[tuple[object, Any]]:
    if isinstance(source, Mapping) or is_a(source, "pandas", "DataFrame"):
        return list(source.items())
    if is_a(source, "polars", "DataFrame"):
        return list(source.to_dict().items())
    array = source.toarray() if _is_sparse(source) else source
    if not isinstance(array, np.ndarray):
        raise InputError(
            "A table is a path, a pandas or polars frame, a numpy array, a sparse matrix or a "
            f"mapping of names to columns, but this is of type {type(source).__name__}."
        )
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if array.ndim != 2 or (names and len(names) != array.shape[1]):
        raise InputError(
            f"The array has the shape {array.shape}. Give one with a row for each case, and with "
            "as many columns as any --columns names."
        )
    names = names or [f"x{place}" for place in range(array.shape[1])]
    return [(name, array[:, place]) for place, name in enumerate(names)]


def _check_length(name: str, values: Column, other: str, rows: int) -> None:
    if len(values) != rows:
        raise InputError(
            f"{name!r} has {len(values):,} values, but {other} has {rows:,} rows. "
            "Give one value per row."
        )


class ExtendedTable(Table):
    """Extra columns are matched to rows by position, and hide columns of the same name."""

    def __init__(self, base: Table, extra: Mapping[str, object]) -> None:
        self._base = base
        self._extra = {}
        for name, values in extra.items():
            self._extra[name] = unmarked(as_column(values, name), name, base.markers, retype=True)
        self.name, self.spelling, self.unnamed = base.name, base.spelling, base.unnamed
        self.original = base.original
        # One list for both, since the base adds to it while it is read.
        self.notes = base.notes
        self.columns = tuple(dict.fromkeys([*base.columns, *extra]))
        kept = {name: kind for name, kind in base.types.items() if name not in extra}
        self.types = kept | narrow_types(self._extra)
        self._check_order(extra)

    def head(self) -> Batch:
        if (head := self._extended(self._base.head())) is None:
            # A whole pass counts the rows, and so ends in the error.
            *_, head = self.batches([])
        return head

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self._base.batches([name for name in columns if name not in self._extra]):
            if extended := self._extended(batch):
                yield extended
        for name, values in self._extra.items():
            _check_length(name, values, self.name, batch.start + batch.size)

    def sha256(self) -> str:
        both = self._base.sha256() + memory_table(self._extra).sha256()
        return hashlib.sha256(both.encode()).hexdigest()

    def place(self, row: int) -> str:
        return self._base.place(row)

    def _extended(self, batch: Batch) -> Batch | None:
        """None where the extra columns have run out."""
        stop = batch.start + batch.size
        if any(len(values) < stop for values in self._extra.values()):
            return None
        extra = {name: values[batch.start : stop] for name, values in self._extra.items()}
        return Batch(self, batch.start, batch.size, batch.columns | extra)

    def _check_order(self, extra: Mapping[str, object]) -> None:
        """A file or an array has no index, but pandas would number its rows from 0."""
        indexes = _indexes([*_parts(self.original), *_parts(extra)])
        if _indexes(_parts(self.original)):
            return
        for name, index in indexes:
            numbered = sys.modules["pandas"].RangeIndex(len(index))
            if _index_conflict(index, numbered):
                cause = f"The index of {name} has the row numbers of {self.name} in another order."
                advice = f"Pass {name} with .sort_index() to go by the index"
                if self.original is None:
                    raise InputError(f"{cause} {advice}, or with .to_numpy() to go by position.")
                # An array is most often cut from the same shuffled frame.
                self.note(f"{cause} Its values were taken by position. {advice}.")


def _parts(source: Any) -> list[tuple[str, Any]]:
    """What may have an index of its own, each under its name for a message."""
    if isinstance(source, Mapping):
        return [(repr(name), values) for name, values in source.items()]
    return [(Table.name, source)]


def _indexes(parts: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Lists the parts' distinct pandas indexes, and refuses one that pairs the rows otherwise."""
    found: list[tuple[str, Any]] = []
    for name, part in parts:
        is_pandas = is_a(part, "pandas", "Series", "DataFrame")
        if not is_pandas or any(part.index.equals(index) for _, index in found):
            continue
        for other, index in found:
            if conflict := _index_conflict(part.index, index):
                raise InputError(
                    f"The index of {name} and that of {other} {conflict}, so position and index "
                    f"pair their rows differently. Pass {name} with .loc[table.index] to go by "
                    "the index, or with .to_numpy() to go by position."
                )
        found.append((name, part.index))
    return found


def _index_conflict(first: Any, second: Any) -> str | None:
    """How two indexes contradict each other, if they do."""
    if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return None
    shared = first.isin(second)
    if shared.all() and second.isin(first).all():
        return "hold the same labels in another order"
    # 0, 1, 2 and so on is what is left where labels were dropped, as by `reset_index`.
    default = sys.modules["pandas"].RangeIndex(len(first))
    if first.equals(default) or second.equals(default) or not shared.any():
        return None
    return "share only some of their labels"
