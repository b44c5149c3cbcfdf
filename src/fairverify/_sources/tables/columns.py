"""One column of numpy, pandas or polars, as codes or as floats.

Neither pandas nor polars is imported here: an object of theirs means that they are loaded already.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Value
from fairverify._sources.tables.table import Batch, Coded, Table
from fairverify._sources.tables.values import EXACT_WHOLE, as_value, dressed_floats, plain_floats

# A one-dimensional numpy array, a pandas extension array or a polars series.
Column = Any
# Whole numbers that span no more than this are coded by counting, with no sort.
_COUNTABLE_SPAN = 1 << 16
_FEW_VALUES = 100
# Truth values are promoted as `uint8` is.
_SHORT_TYPES = {
    **{name: name for name in ("int8", "uint8", "int16", "uint16", "float16")},
    **dict.fromkeys(("bool", "boolean"), "uint8"),
}


def is_a(value: object, library: str, *types: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in types))


def as_column(values: Any, name: str) -> Column:
    """Accept anything like an array. A list keeps the type of each of its items."""
    if is_a(values, "pandas", "DataFrame") or is_a(values, "polars", "DataFrame"):
        values = values[values.columns[0]] if values.shape[1] == 1 else values
    if is_a(values, "polars", "Series"):
        return values
    if is_a(values, "pandas", "Series", "Index"):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if is_a(values, "pandas.api.extensions", "ExtensionArray"):
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    elif isinstance(values, list | tuple):
        values = np.fromiter(values, object, len(values))
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} must hold one value per row, but has the shape {array.shape}.")
    return array


def narrow_types(columns: Mapping[str, Column]) -> dict[str, str]:
    """As `Source.types`. Whole numbers with gaps reach a model as wider floats."""
    types = {}
    for column, values in columns.items():
        name = str(values.dtype).lower()
        is_plain = isinstance(values, np.ndarray) or (
            is_a(values, "polars", "Series") and (values.dtype.is_float() or not values.has_nulls())
        )
        if name.startswith(("float32", "float[pyarrow]", "sparse[float32")):
            types[column] = "float32"
        elif is_plain and name in _SHORT_TYPES:
            types[column] = _SHORT_TYPES[name]
    return types


class ColumnBatch(Batch):
    """Rows held as one array per column."""

    def __init__(self, table: Table, start: int, size: int, columns: Mapping[str, Column]) -> None:
        super().__init__(table, start, size)
        self.columns = columns

    def stored(self, column: str) -> Column:
        return self.columns[column]

    def coded(self, column: str) -> Coded:
        try:
            return encode(self.stored(column))
        except TypeError as error:
            raise InputError(
                f"Column {column!r} of {self.table.name} holds lists or other nested values. "
                "Give it one number or text per row."
            ) from error

    def numbers(self, column: str) -> Floats:
        values = self.stored(column)
        if _is_text(values):
            return self._parsed(column, values)
        floats = _floats(values)
        if floats is None:
            return super().numbers(column)
        if "float" not in str(values.dtype).lower():
            self._note_rounding(column, floats)
        return floats

    def _parsed(self, column: str, texts: Column) -> Floats:
        """Let polars read the plain numbers, and look at what is left one value at a time."""
        spelling = self.table.spelling
        floats = plain_floats(texts, spelling.decimal)
        if floats.min() > -EXACT_WHOLE and floats.max() < EXACT_WHOLE:
            return floats
        floats, rows = floats.copy(), np.flatnonzero(np.isnan(floats))
        if len(rows) - texts.null_count() > _FEW_VALUES:
            floats[rows] = dressed_floats(texts.gather(rows), spelling.decimal)
            sample = rows[~np.isnan(floats[rows])][:_FEW_VALUES]
            self.note_conversions(column, texts.gather(sample).to_list())
            rows = rows[np.isnan(floats[rows])]
        if len(rows):
            floats[rows] = self.decoded(column, encode(texts.gather(rows)), rows)
        self._note_rounding(column, floats)
        return floats

    def _note_rounding(self, column: str, floats: Floats) -> None:
        if np.fmax.reduce(floats) >= EXACT_WHOLE or np.fmin.reduce(floats) <= -EXACT_WHOLE:
            rows = np.flatnonzero(np.abs(floats) >= EXACT_WHOLE)[:_FEW_VALUES]
            self.note_conversions(column, encode(self.stored(column)[rows]).values)


def encode(values: Column) -> Coded:
    """The distinct values and their codes. Nested values raise `TypeError`."""
    if is_a(values, "polars", "Series"):
        return _encode_polars(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return _encode_numbers(values)
    if "pandas" in sys.modules:
        codes, distinct = sys.modules["pandas"].factorize(values)
        # Missing values have the code -1.
        return _tidy(codes + 1, [None, *distinct])
    cells = list(values) if values.dtype.kind in "Mm" else values.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return _tidy(np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells)), code_of)


def _encode_numbers(values: Column) -> Coded:
    low, high = values.min().item(), values.max().item()
    if abs(low) < EXACT_WHOLE and high - low < _COUNTABLE_SPAN:
        whole = values.astype(np.intp)
        if values.dtype.kind != "f" or np.array_equal(whole, values):
            whole -= int(low)
            occurs = np.bincount(whole) > 0
            distinct = (np.flatnonzero(occurs) + int(low)).astype(values.dtype)
            code_of = np.cumsum(occurs) - 1
            return Coded(code_of.take(whole), distinct.tolist())
    distinct = np.unique(values)
    codes = np.searchsorted(distinct, np.asarray(values))
    listed = distinct.astype(np.float64).tolist() if values.dtype.kind == "f" else distinct.tolist()
    return Coded(codes, [*listed[:-1], as_value(listed[-1])])


def _encode_polars(series: Column) -> Coded:
    pl = sys.modules["polars"]
    if series.dtype.is_nested():
        raise TypeError(series.dtype)
    if series.dtype in (pl.Categorical, pl.Enum):
        series = series.cast(pl.String)
    if series.dtype == pl.String:
        return _encode_text(series)
    plain = _is_numeric(series) and not series.has_nulls()
    if plain or series.dtype.is_float():
        return _encode_numbers(series.to_numpy())
    return encode(np.fromiter(series.to_list(), object, len(series)))


def _encode_text(series: Column) -> Coded:
    pl = sys.modules["polars"]
    distinct = sorted(set(series.unique().to_list()) - {None})
    codes = series.cast(pl.Enum(distinct)).to_physical()
    if not series.has_nulls():
        return Coded(codes.to_numpy().astype(np.intp), distinct)
    codes = codes.cast(pl.Int64).fill_null(len(distinct))
    return Coded(codes.to_numpy(writable=True), [*distinct, None])


def _tidy(codes: Ints, cells: Iterable[object]) -> Coded:
    """Keep the values that occur, as plain values, with one entry for all kinds of missing."""
    listed = list(cells)
    code_of: dict[Value | None, int] = {}
    recoded = np.zeros(len(listed), np.intp)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        recoded[code] = code_of.setdefault(as_value(listed[code]), len(code_of))
    return Coded(recoded.take(codes), list(code_of))


def _is_text(values: Column) -> bool:
    return is_a(values, "polars", "Series") and values.dtype == sys.modules["polars"].String


def _is_numeric(series: Column) -> bool:
    """Whether numpy has a type for this polars series."""
    name = str(series.dtype)
    return name.startswith(("Int", "UInt", "Float", "Boolean")) and "128" not in name


def _floats(values: Column) -> Floats | None:
    """The column as floats, if that takes no look at single values."""
    if is_a(values, "polars", "Series"):
        if not _is_numeric(values):
            return None
        return np.asarray(values.cast(sys.modules["polars"].Float64).to_numpy())
    if values.dtype.kind in "biuf":
        if isinstance(values, np.ndarray):
            return values.astype(np.float64, copy=False)
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        kinds = set(map(type, values))
        if all(issubclass(kind, int | float | np.floating | np.integer | None) for kind in kinds):
            try:
                return values.astype(np.float64)
            except OverflowError:
                return None
    return None
