"""The table's rows as a called model gets them: the user's own values, in their own types."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairverify._binding.schema import ColumnRef
from fairverify._errors import InputError
from fairverify._ir.arrays import Ints
from fairverify._ir.variables import Value
from fairverify._models.readers.called import OpaqueModel
from fairverify._sources.tables.columns import Column, ColumnBatch, as_column, is_a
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


class InputFrames:
    """Each frame has a column for each source. Text files get the types that pandas would read."""

    def __init__(
        self,
        model: OpaqueModel,
        table: Table,
        sources: Mapping[str, ColumnRef],
        dummies: Mapping[str, tuple[Ints, int]],
    ) -> None:
        """A dummy that the table lacks is 1 in the rows whose cell is its own."""
        self.table, self.sources, self._dummies = table, sources, dummies
        self._known, self._typed = model.categories, model.typed
        is_frame = isinstance(table.original(0), pd.DataFrame)
        self._original: Any = table.original(sys.maxsize) if is_frame else None

    def label(self, name: str) -> Any:
        """What the user's own frame calls a column, which need not be text."""
        labels = () if self._original is None else self._original.columns
        return dict(zip(self.table.columns, labels, strict=False)).get(name, name)

    @property
    def columns(self) -> list[str]:
        return [own.column for own in self.sources.values() if own.level is None]

    def of(self, batch: Batch, coded: Mapping[str, Coded]) -> Any:
        """`coded` has those of the batch's columns that are at hand as such."""
        rows = slice(batch.start, batch.start + batch.size)
        index = (range(rows.stop) if self._original is None else self._original.index)[rows]
        return frame_of({name: self._column(name, batch, coded) for name in self.sources}, index)

    def batches(self) -> Iterator[Any]:
        return (self.of(batch, {}) for batch in self.table.batches(self.columns))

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

    def unmatched_texts(self) -> list[str]:
        """In a file without types, the inputs of text whose categories the model does not list."""
        return [name for name, dtype in self._number_types.items() if dtype is None]

    def spelt_as_numbers(self) -> list[str]:
        """In a file without types, the inputs of numbers whose categories the model omits."""
        types = self._number_types
        return [name for name in types if types[name] and not self._known.get(name)]

    def keep_as_text(self, name: str) -> None:
        self._number_types[name] = None

    def texts(self, name: str, batch: Batch) -> Column:
        return self._texts(name, batch.coded(self.sources[name].column))

    def without_order(self) -> list[str]:
        """The inputs of categories that polars holds, or read, without their order."""
        head = self.table.head()
        return [
            name
            for name, own in self.sources.items()
            if own.level is None and name not in self._known
            if str(head.stored(own.column).dtype).startswith("Categorical")
        ]

    def sample(self, most: int) -> Batch:
        """Rows from all over the first batch."""
        head = self.table.head()
        rows = np.linspace(0, head.size - 1, min(most, head.size)).astype(int)
        columns = {column: head.stored(column)[rows] for column in self.columns}
        return ColumnBatch(self.table, 0, len(rows), columns)

    def misfit(self) -> str | None:
        """Where a stray value makes text of a column that is mostly numbers, if it does."""
        head, spelling = self.table.head(), self.table.spelling
        for column in (self.sources[name].column for name in self.unmatched_texts()):
            first = head.stored(column).drop_nulls().head(_VALUES_TRIED).to_list()
            if 2 * sum(spelling.number(text) is not None for text in first) > len(first):
                try:
                    head.numbers(column)
                except InputError as error:
                    return str(error)
        return None

    def _column(self, name: str, batch: Batch, coded: Mapping[str, Coded]) -> Column:
        if name in self._dummies:
            cells, own = self._dummies[name]
            return (cells[batch.start : batch.start + batch.size] == own).astype(np.int64)
        column = self.sources[name].column
        values = batch.stored(column)
        if is_a(values, "polars", "Series"):
            values = self._from_polars(name, values, batch, coded.get(column))
        return self._categorical(name, values) if name in self._typed.categories else values

    def _from_polars(self, name: str, series: Any, batch: Batch, coded: Coded | None) -> Column:
        column, kind = self.sources[name].column, str(series.dtype)
        if kind.startswith(("Categorical", "Enum")):
            texts = self._texts(name, coded or batch.coded(column))
            if kind.startswith("Enum") and not self._known.get(name):
                return pd.Categorical(texts, series.dtype.categories.to_list(), ordered=True)
            return self._categorical(name, texts)
        if kind == "Date":
            return series.to_numpy().astype("datetime64[ms]")
        if zone := getattr(series.dtype, "time_zone", None):
            return pd.array(series.to_numpy()).tz_localize("UTC").tz_convert(zone)
        if kind != "String":
            return series.to_numpy()
        dtype = self._number_types.get(name)
        if dtype is None:
            return self._texts(name, coded or batch.coded(column))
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
    def _number_types(self) -> dict[str, type | None]:
        """For a file without types, from its first batch."""
        if not self.table.spelling.untyped:
            return {}
        head = self.table.head()
        return {
            name: _number_type(head, own.column)
            for name, own in self.sources.items()
            if own.level is None and is_a(head.stored(own.column), "polars", "Series")
            if not any(isinstance(category, str) for category in self._known.get(name, ()))
        }

    def _texts(self, name: str, coded: Coded) -> Column:
        """A text that spells one of the model's categories becomes that category."""
        spelling = self.table.spelling
        values: list[Any] = [
            math.nan
            if value is None or (spelling.untyped and spelling.is_missing(value))
            else value
            for value in coded.values
        ]
        if known := listed_categories(self._known.get(name, ())):
            trained = list(known.values())
            matched = zip(values, spelling.match(coded.values, list(known)), strict=True)
            values = [value if at is None else trained[at] for value, at in matched]
        # An encoder would turn pandas' own text type into objects, at a cost.
        return as_column(pd.Series(values, dtype=object if known else None), name).take(coded.codes)

    def _categorical(self, name: str, values: Column) -> Column:
        """The model's categories keep their codes, and any others follow them."""
        if isinstance(values, pd.Categorical):
            return values
        if name not in self._typed.categories:
            return pd.Categorical(values)
        present = pd.Series(values).dropna().unique().tolist()
        levels = list(dict.fromkeys([*self._typed.categories[name], *present]))
        return pd.Categorical(values, pd.Index(levels, self._typed.index_types.get(name)))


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
