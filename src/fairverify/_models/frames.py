"""A table's rows as a live model gets them: the user's own values, in their own types."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairverify._errors import InputError
from fairverify._ir.variables import Value
from fairverify._sources.tables.columns import Column, as_column, is_a
from fairverify._sources.tables.table import Batch, Coded, Table
from fairverify._sources.tables.values import as_value

Row = dict[str, Value | None]
_VALUES_TRIED = 200


def frame_of(columns: Mapping[str, Column], index: Any = None) -> Any:
    """A frame that keeps each array's type, where pandas would make text of objects."""
    series = {name: pd.Series(own, index, own.dtype, copy=False) for name, own in columns.items()}
    return pd.DataFrame(series, copy=False)


def columns_of(frame: Any) -> dict[str, Column]:
    return {name: as_column(series, name) for name, series in frame.items()}


def plain_rows(frame: Any) -> list[Row]:
    """In values that JSON can hold."""

    def plain(cell: object) -> Value | None:
        value = None if pd.isna(cell) is True else as_value(cell)
        return str(value) if isinstance(value, float) and math.isinf(value) else value

    columns = [[*map(plain, series.tolist())] for _, series in frame.items()]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def as_array(frame: Any, sparse: bool) -> Any:
    """For a model that was fitted on an array or a sparse matrix."""
    kinds = set(frame.dtypes)
    if not all(kind.kind in "biuf" for kind in kinds):
        array = np.array(frame, object)
    elif all(isinstance(kind, np.dtype) for kind in kinds):
        array = np.array(frame.to_numpy(np.result_type(*kinds)), order="C")
    else:
        array = np.array(frame.to_numpy(np.float64, na_value=np.nan))
    if not sparse:
        return array
    from scipy.sparse import csr_matrix

    return csr_matrix(array, dtype=np.float32 if array.dtype == np.float32 else np.float64)


def as_categories(values: Column, known: Sequence[Any], index_type: str | None) -> Column:
    """The pandas `category` type, in which the known keep their codes and others follow them."""
    if values.dtype == "category":
        return values
    levels = list(dict.fromkeys([*known, *pd.Series(values).dropna().unique().tolist()]))
    return pd.Categorical(values, pd.Index(levels, index_type))


@dataclass(eq=False)
class InputFrames:
    """Makes a frame of inputs from any batch. Text files get the types that pandas would read."""

    table: Table
    # The column of each input.
    columns: Mapping[str, str]
    # For each dummy that the table lacks, the values of its column at which it is 1.
    dummies: Mapping[str, Collection[Value | None]] = field(default_factory=dict)
    # The categories that the model lists, by input.
    known: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # The inputs that it takes with the `category` type, each with its categories' type or None.
    category_typed: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def plain(self) -> dict[str, str]:
        """The inputs that are columns as they stand."""
        return {name: column for name, column in self.columns.items() if name not in self.dummies}

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(self.columns.values()))

    def of(self, batch: Batch, coded: Mapping[str, Coded] = {}) -> Any:
        """`coded` has those of the batch's columns that are at hand as such."""
        original, stop = self.table.original, batch.start + batch.size
        index = original.index if isinstance(original, pd.DataFrame) else range(stop)
        codes = cache(lambda column: coded.get(column) or batch.coded(column))
        columns = {name: self._column(name, batch, codes) for name in self.columns}
        return frame_of(columns, index[batch.start : stop])

    def batches(self) -> Iterator[Any]:
        return map(self.of, self.table.batches(self.needed))

    @cached_property
    def whole(self) -> Any:
        first, *others = self.batches()
        if not others:
            return first
        frame = pd.concat([first, *others])
        # Batches that list different categories lose their type when they are joined.
        for name in first.select_dtypes("category"):
            frame[name] = self._categorical(name, as_column(frame[name], name))
        return frame

    def sample(self, most: int) -> Batch:
        """Rows from all over the first batch."""
        head = self.table.head()
        rows = np.linspace(0, head.size - 1, min(most, head.size)).astype(int)
        columns = {column: head.stored(column)[rows] for column in self.needed}
        return Batch(self.table, 0, len(rows), columns)

    def misfit(self) -> str | None:
        """Where a stray value makes text of a column that is mostly numbers, if it does."""
        head, spelling = self.table.head(), self.table.spelling
        for column in (self.columns[name] for name, kind in self.number_types.items() if not kind):
            first = head.stored(column).drop_nulls().head(_VALUES_TRIED).to_list()
            if 2 * sum(spelling.number(text) is not None for text in first) > len(first):
                try:
                    head.numbers(column)
                except InputError as error:
                    return str(error)
        return None

    def _column(self, name: str, batch: Batch, coded: Callable[[str], Coded]) -> Column:
        column = self.columns[name]
        if name in self.dummies:
            values = (None if value != value else value for value in coded(column).values)
            ones = np.array([value in self.dummies[name] for value in values], np.int64)
            return ones.take(coded(column).codes)
        stored = batch.stored(column)
        if is_a(stored, "polars", "Series"):
            stored = self._from_polars(name, stored, batch, coded)
        elif self.known.get(name) and not self.table.has_rows:
            stored = self.texts(name, coded(column))
        return self._categorical(name, stored) if name in self.category_typed else stored

    def _from_polars(
        self, name: str, series: Any, batch: Batch, coded: Callable[[str], Coded]
    ) -> Column:
        column, kind = self.columns[name], str(series.dtype)
        if kind.startswith(("Categorical", "Enum")):
            texts = self.texts(name, coded(column))
            if kind.startswith("Enum") and not self.known.get(name):
                return pd.Categorical(texts, series.dtype.categories.to_list(), ordered=True)
            return self._categorical(name, texts)
        if kind == "Date":
            return series.to_numpy().astype("datetime64[ms]")
        if zone := getattr(series.dtype, "time_zone", None):
            return pd.array(series.to_numpy()).tz_localize("UTC").tz_convert(zone)
        if kind != "String":
            return series.to_numpy()
        dtype = self.number_types.get(name)
        if dtype is None:
            return self.texts(name, coded(column))
        if dtype is int and not (whole := series.cast(int, strict=False)).has_nulls():
            return whole.to_numpy()
        numbers = batch.numbers(column)
        if dtype is not bool:
            return numbers
        gaps = np.isnan(numbers)
        return (
            np.where(gaps, math.nan, (numbers == 1).astype(object)) if gaps.any() else numbers == 1
        )

    @cached_property
    def number_types(self) -> dict[str, type | None]:
        """For a file without types: what pandas would read in its first batch, None for text.

        Inputs of which the model lists the texts are left out.
        """
        if not self.table.spelling.untyped:
            return {}
        head = self.table.head()
        return {
            name: _number_type(head, column)
            for name, column in self.plain.items()
            if is_a(head.stored(column), "polars", "Series")
            if not any(isinstance(category, str) for category in self.known.get(name, ()))
        }

    def texts(self, name: str, coded: Coded) -> Column:
        """A text that spells one of the model's categories becomes that category."""
        spelling = self.table.spelling
        values: list[Any] = [
            math.nan
            if value is None or (spelling.untyped and spelling.is_missing(value))
            else value
            for value in coded.values
        ]
        if known := listed_categories(self.known.get(name, ())):
            trained = list(known.values())
            matched = zip(values, spelling.match(coded.values, list(known)), strict=True)
            values = [value if at is None else trained[at] for value, at in matched]
        # An encoder would turn pandas' own text type into objects, at a cost.
        return as_column(pd.Series(values, dtype=object if known else None), name).take(coded.codes)

    def _categorical(self, name: str, values: Column) -> Column:
        if name in self.category_typed:
            return as_categories(values, self.known[name], self.category_typed[name])
        return pd.Categorical(values)


def own_columns(table: Table, columns: Mapping[str, str]) -> Any:
    """A frame of the first rows, with `category` columns only where the user's pandas has them."""
    frame = InputFrames(table, columns).of(table.head()).reset_index(drop=True)
    if isinstance(table.original, pd.DataFrame):
        return frame
    truths = [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "boolean"]
    gapped = dict.fromkeys(frame[truths].select_dtypes(exclude="bool"), "boolean")
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object) | gapped)


def listed_categories(categories: Sequence[Any]) -> dict[Value, Any]:
    """An encoder's categories but the missing one, each under the value that a table shows."""
    present = (each for each in categories if pd.isna(each) is not True)
    return {value: each for each in present if (value := as_value(each)) is not None}


def _number_type(head: Batch, column: str) -> type | None:
    texts, spelling = head.stored(column), head.table.spelling
    first = [str(text) for text in texts.drop_nulls().head(_VALUES_TRIED).to_list()]

    def is_text(value: Value | None) -> bool:
        return spelling.number(value) is None and not spelling.is_ambiguous(value)

    if any(map(is_text, first)):
        return None
    if not texts.cast(int, strict=False).has_nulls():
        return int
    try:
        head.numbers(column)
    except InputError:
        if any(map(is_text, head.coded(column).values)):
            return None
        raise
    written = {text.strip().lower() for text in first if not spelling.is_missing(text)}
    return bool if written and written <= {"true", "false"} else float
