"""Opens whatever a user gives as a table. A file's format is told by its content, not its name."""

import hashlib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from fairverify._errors import InputError
from fairverify._files import StrPath, is_population_file
from fairverify._ir.variables import Numeric, Variable
from fairverify._options.shared import TableReading
from fairverify._sources.tables.columns import Column, as_column, is_a, narrow_types, unmarked
from fairverify._sources.tables.file import TableFile, local_file, optional_reader
from fairverify._sources.tables.table import BATCH_ROWS, Batch, Table
from fairverify._sources.tables.values import Spelling

_WORKBOOK, _PARQUET = rb"PK\x03\x04|\xd0\xcf\x11\xe0", rb"PAR1[^ -~]"
# By how a file starts: the library, its function, and the keywords that read a labelled value as
# its label. pandas would read the zeros of SAS XPORT as 5e-79.
_STATISTICS: dict[bytes, tuple[str, str, dict[str, bool]]] = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": ("pandas", "read_stata", {}),
    rb"\0{12}\xc2\xea\x81`": ("pyreadstat", "read_sas7bdat", {}),
    rb"HEADER RECORD\*{7}LIB": ("pyreadstat", "read_xport", {}),
    rb"\$FL[23]@": ("pyreadstat", "read_sav", {"apply_value_formats": True}),
}
_ARFF = re.compile(rb"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.I)
# What byte order marks and UTF-16 put between the letters of that start.
_NOT_LETTERS = b"\0\xef\xbb\xbf\xfe\xff"
# liac-arff cuts the decimals off an `integer` and knows no `date`, so all are read as text.
_ARFF_TYPED = re.compile(
    r"""^\s*?@attribute\s+('.*?'|".*?"|[^\s'"]\S*)[ \t]+(numeric|real|integer|date)\b.*""", re.I
)


def open_table(source: Any, options: TableReading, expected: Sequence[str] = ()) -> Table:
    """Opens a local file, "-" for standard input, a frame, an array or a mapping of columns.

    `expected` are names that the table should have, which help to find its sheet and its header.
    """
    if isinstance(source, Table):
        return source
    if is_population_file(source):
        raise InputError(
            f"{os.fspath(source)!r} is a population file, which only exact, individual, check and "
            "export take. Give a table."
        )
    # polars is imported only for the tables that need it.
    if isinstance(source, str | os.PathLike):
        return _file_table(local_file(source), options, expected)
    if is_a(source, "polars", "LazyFrame"):
        from fairverify._sources.tables.lazy import streamed_table

        return streamed_table(source, options.na)
    return memory_table(source, options.columns, options.na)


def reusable(data: object) -> object:
    """The same data, in a form that can be opened again even if it comes through a pipe."""
    is_table_file = isinstance(data, str | os.PathLike) and not is_population_file(data)
    return local_file(cast(StrPath, data)) if is_table_file else data


def _file_table(file: TableFile, options: TableReading, expected: Sequence[str]) -> Table:
    from fairverify._sources.tables import excel, lazy, text

    if re.match(_WORKBOOK, file.start):
        return excel.SheetTable(file, options, expected)
    if options.sheet is not None:
        raise InputError(f"The table {file.name} is not a workbook. Leave out --sheet.")
    if re.match(_PARQUET, file.start):
        return lazy.streamed_table(file, options.na)
    for start, (module, function, keywords) in _STATISTICS.items():
        if re.match(start, file.start):
            with optional_reader(module, "stats", file.name) as library:
                read = getattr(library, function)(str(file.content), **keywords)
            return memory_table(read if module == "pandas" else read[0], None, options.na, file)
    if _ARFF.match(next(file.blocks(1 << 18), b"").translate(None, _NOT_LETTERS)):
        return _arff_table(file, options)
    return text.TextTable(file, options, expected)


def _arff_table(file: TableFile, options: TableReading) -> Table:
    # SciPy's reader takes neither text columns nor sparse rows.
    import arff
    import polars as pl

    notes: list[str] = []
    lines = io.TextIOWrapper(io.BytesIO(b"".join(file.text(options.encoding, notes))), "utf-8")
    try:
        content = arff.load(_ARFF_TYPED.sub(r"@attribute \1 string", line) for line in lines)
    except (arff.ArffException, ValueError, IndexError) as error:
        reason = str(error).rstrip(".")
        raise InputError(
            f"The table {file.name} is not valid ARFF. {reason}. Correct it, or save it as CSV."
        ) from error
    schema = {column: pl.String for column, _ in content["attributes"]}
    frame = pl.DataFrame(content["data"], schema, orient="row")
    table = memory_table(frame, None, options.na, file)
    table.spelling = Spelling(untyped=True)
    table.note(*notes)
    return table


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

    def __init__(self, base: Table, extra: Mapping[str, object], markers: Sequence[str]) -> None:
        self._base = base
        self._extra = {}
        for name, values in extra.items():
            self._extra[name] = unmarked(as_column(values, name), name, markers, retype=True)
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


class AnyInputs(Table):
    """Stand-in rows for a model that is given no table. Every cell of every input occurs."""

    name, noun, has_rows = "the model", "input", False

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._numbers = {variable.name for variable in variables if isinstance(variable, Numeric)}
        values = [*map(_values, variables)]
        size = max(len(variables) + 1, *map(len, values))
        super().__init__([v.name for v in variables], [np.resize(v, size) for v in values])
        self.original = self.head().columns

    def is_continuous(self, column: str) -> bool:
        return column in self._numbers

    def make_one_hot(self, columns: Iterable[str]) -> None:
        """Sets each of these inputs alone in some rows, and none of them in others."""
        places = np.arange(self.head().size) % (len(names := list(columns)) + 1)
        self.original |= {name: 1.0 * (places == place) for place, name in enumerate(names)}


def _values(variable: Variable) -> Column:
    """A value in each cell, and a whole one where there is one."""
    if not isinstance(variable, Numeric):
        return np.array(variable.categories, object)
    tops = np.array([cut for cut in variable.cuts if abs(cut) < 1e30] or [0.0])
    wholes = np.floor(tops)
    is_in_cell = wholes > np.append(-np.inf, tops[:-1])
    return np.append(np.where(is_in_cell, wholes, tops), wholes[-1] + 1)
