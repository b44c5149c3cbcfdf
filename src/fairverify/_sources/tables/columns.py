"""One column of numpy, pandas or polars: as codes, as floats, and without markers for missing.

Neither pandas nor polars is imported unasked: an object of theirs means that they are loaded.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Value
from fairverify._sources.names import markers_of
from fairverify._sources.tables.values import EXACT_WHOLE, LEADING_ZERO, Spelling, as_value

# A one-dimensional numpy array, a pandas extension array or a polars series.
Column = Any
# Each row's index among the distinct values, and those values. None is an empty cell.
_Encoded = tuple[Ints, list[Value | None]]
# Whole numbers that span no more than this are coded by counting, with no sort.
_COUNTABLE_SPAN = 1 << 16
# Truth values are promoted as `uint8` is.
_SHORT_TYPES = {
    **{name: name for name in ("int8", "uint8", "int16", "uint16", "float16")},
    **dict.fromkeys(("bool", "boolean"), "uint8"),
}


def is_a(value: object, library: str, *types: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in types))


def is_text(values: Column) -> bool:
    """Whether a column is text that polars holds, as every column of a text file is."""
    return is_a(values, "polars", "Series") and values.dtype == sys.modules["polars"].String


def as_column(values: Any, name: str) -> Column:
    """Accepts anything like an array. A list keeps the type of each of its items."""
    if is_a(values, "pandas", "DataFrame") or is_a(values, "polars", "DataFrame"):
        values = values[values.columns[0]] if values.shape[1] == 1 else values
    if is_a(values, "polars", "Series") or is_a(values, "pandas.api.extensions", "ExtensionArray"):
        return values
    if is_a(values, "pandas", "Series", "Index"):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    elif isinstance(values, list | tuple):
        values = np.fromiter(values, object, len(values))
    array = np.asarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name!r} must hold one value per row, but has the shape {array.shape}.")
    return array.reshape(-1)


def narrow_types(columns: Mapping[str, Column]) -> dict[str, str]:
    """As `Source.types`. Whole numbers with gaps reach a model as wider floats."""
    types = {}
    for column, values in columns.items():
        name = str(values.dtype).lower()
        if name.startswith(("float32", "float[pyarrow]", "sparse[float32")):
            types[column] = "float32"
        elif name in _SHORT_TYPES and (isinstance(values, np.ndarray) or _fits_numpy(values)):
            types[column] = _SHORT_TYPES[name]
    return types


def encode(values: Column, name: str) -> _Encoded:
    """Gives each row's code, and the distinct values that the codes stand for."""
    try:
        if is_a(values, "polars", "Series"):
            return _encode_polars(values)
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return _encode_numbers(values)
        return _encode_objects(values)
    except TypeError as error:
        raise InputError(
            f"Column {name!r} holds lists or other nested values. Give it one value per row."
        ) from error


def _encode_polars(series: Column) -> _Encoded:
    pl = sys.modules["polars"]
    if series.dtype not in (pl.String, pl.Categorical, pl.Enum):
        if _fits_numpy(series):
            return _encode_numbers(series.to_numpy())
        return _encode_objects(np.fromiter(series.to_list(), object, len(series)))
    texts = series.cast(pl.String)
    distinct = sorted(texts.drop_nulls().unique().to_list())
    codes = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(distinct))
    return codes.to_numpy(writable=True), [*distinct, *[None] * texts.has_nulls()]


def _encode_numbers(values: Column) -> _Encoded:
    low, high = values.min().item(), values.max().item()
    if abs(low) < EXACT_WHOLE and high - low < _COUNTABLE_SPAN:
        whole = values.astype(np.intp)
        if values.dtype.kind != "f" or np.array_equal(whole, values):
            whole -= int(low)
            occurs = np.bincount(whole) > 0
            distinct = (np.flatnonzero(occurs) + int(low)).astype(values.dtype)
            return (np.cumsum(occurs) - 1).take(whole), distinct.tolist()
    distinct = np.unique(values)
    listed = distinct.astype(np.float64).tolist() if values.dtype.kind == "f" else distinct.tolist()
    return np.searchsorted(distinct, np.asarray(values)), [*listed[:-1], as_value(listed[-1])]


def _encode_objects(values: Column) -> _Encoded:
    if "pandas" in sys.modules:
        codes, distinct = sys.modules["pandas"].factorize(values)
        # Missing values have the code -1.
        return _tidy(codes + 1, [None, *distinct])
    cells = list(values) if values.dtype.kind in "Mm" else values.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return _tidy(np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells)), code_of)


def _tidy(codes: Ints, cells: Iterable[object]) -> _Encoded:
    """Keeps the values that occur, as plain values, with one entry for all kinds of missing."""
    listed = list(cells)
    code_of: dict[Value | None, int] = {}
    recoded = np.zeros(len(listed), np.intp)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        recoded[code] = code_of.setdefault(as_value(listed[code]), len(code_of))
    return recoded.take(codes), list(code_of)


def _is_numeric(values: Column) -> bool:
    """Whether a column is a polars series of numbers for which numpy has a type."""
    name = str(values.dtype) if is_a(values, "polars", "Series") else ""
    return name.startswith(("Int", "UInt", "Float", "Boolean")) and "128" not in name


def _fits_numpy(values: Column) -> bool:
    """Whether it also keeps that type in numpy, where only floats can be missing."""
    return _is_numeric(values) and (values.dtype.is_float() or not values.has_nulls())


def as_floats(values: Column) -> Floats | None:
    """The column as floats, if that takes no look at single values."""
    if is_a(values, "polars", "Series"):
        return np.asarray(values.cast(float).to_numpy()) if _is_numeric(values) else None
    if values.dtype.kind in "biuf":
        if isinstance(values, np.ndarray):
            return values.astype(np.float64, copy=False)
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
    if isinstance(values, np.ndarray) and values.dtype.kind == "O":
        kinds = set(map(type, values))
        if all(issubclass(kind, int | float | np.floating | np.integer | None) for kind in kinds):
            with suppress(OverflowError):
                return values.astype(np.float64)
    return None


def unmarked(values: Column, name: str, markers: Sequence[str], *, retype: bool = False) -> Column:
    """Empties the cells that hold one of the user's markers for missing, as `read_csv` would have.

    With `retype`, text that only the markers kept from being numbers is cast.
    """
    if not markers:
        return values
    texts = markers_of(name, markers)
    # The marker -999 stands for -999.0 too.
    numbers = [number for number in map(Spelling().number, texts) if number is not None]
    unmark = _unmarked_polars if is_a(values, "polars", "Series") else _unmarked_pandas
    return as_column(unmark(values, texts, numbers, retype), name)


def _unmarked_polars(series: Column, texts: list[str], numbers: list[float], retype: bool) -> Any:
    pl = sys.modules["polars"]
    if series.dtype.is_numeric():
        marked = pl.any_horizontal(False, *(pl.lit(series) == number for number in numbers))
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = pl.lit(series).cast(pl.String).str.strip_chars()
        as_number = text.cast(pl.Float64, strict=False)
        marked = text.is_in(texts) | as_number.is_in(numbers) if numbers else text.is_in(texts)
    else:
        return series
    kept = pl.select(pl.when(marked).then(None).otherwise(series).alias(series.name)).to_series()
    is_changed_text = is_text(kept) and kept.null_count() > series.null_count()
    if retype and is_changed_text and not kept.str.contains(LEADING_ZERO.pattern).any():
        with suppress(pl.exceptions.InvalidOperationError):
            return kept.cast(pl.Float64)
    return kept


def _unmarked_pandas(values: Column, texts: list[str], numbers: list[float], retype: bool) -> Any:
    import pandas as pd

    series = pd.Series(values, dtype=values.dtype)
    if series.dtype.kind in "iuf":
        # Each comparison is made in the column's own precision.
        hits = [(series == number).to_numpy(bool, na_value=False) for number in numbers]
        return series.mask(np.any(hits, axis=0)) if np.any(hits) else values
    if series.dtype.kind not in "OSU":
        return values
    text = series.astype(str).str.strip()
    marked = text.isin(texts)
    if numbers:
        marked |= pd.to_numeric(text, errors="coerce").isin(numbers)
    if not marked.any():
        return values
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_categories(list(series[marked].dropna().unique()))
    if retype and not text[~marked].str.contains(LEADING_ZERO.pattern).any():
        with suppress(ValueError, TypeError):
            return series.mask(marked).astype(float)
    return series.mask(marked)
