"""Parquet files and lazy polars frames, streamed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import polars as pl

from fairverify._errors import InputError
from fairverify._progress import progress
from fairverify._tables.columns import ColumnBatch
from fairverify._tables.memory import digest_of_values
from fairverify._tables.names import ColumnNames, no_rows
from fairverify._tables.source import Source, damaged
from fairverify._tables.table import BATCH_ROWS, Batch, Table

# A wide table gets fewer rows to a batch.
_BATCH_CELLS = 1 << 24


class LazyTable(Table):
    """The result of a query, which runs once for the head and again for a longer table."""

    name = "the table"

    def __init__(self, query: pl.LazyFrame) -> None:
        self._query = query
        with self._reading():
            schema = query.collect_schema()
        self._written = schema.names()
        self._names = ColumnNames(self._written, self.name)
        self.columns, self.unnamed = self._names.names, self._names.unnamed
        self.float32_columns = frozenset(
            name
            for name, dtype in zip(self.columns, schema.dtypes(), strict=True)
            if dtype == pl.Float32
        )
        self._batch_rows = min(BATCH_ROWS, _BATCH_CELLS // len(self.columns))
        if not self._first.height:
            raise no_rows(self.name)

    def head(self) -> Batch:
        return self._batch(0, self.columns, self._first)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self._first.height < self._batch_rows:
            yield self.head()
            return
        names = list(dict.fromkeys(columns)) or self.columns[:1]
        # By position, since polars reads some names as patterns.
        query = self._query.select(pl.nth([self._names.position[name] for name in names]))
        start = 0
        with progress("Reading the table", self._rows()) as advance:
            for frame in self._frames(query):
                yield self._batch(start, names, frame)
                start += frame.height
                advance(start, f"{start:,} rows")

    def sha256(self) -> str:
        return digest_of_values(self.columns, self.batches(self.columns))

    def original(self, rows: int) -> object | None:
        if rows <= self._first.height or self._first.height < self._batch_rows:
            return self._first.head(rows)
        with self._reading():
            return self._query.head(rows).collect()

    @cached_property
    def _first(self) -> pl.DataFrame:
        with self._reading():
            return self._query.head(self._batch_rows).collect()

    def _frames(self, query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with self._reading():
            yield from filter(len, query.collect_batches(chunk_size=self._batch_rows))

    def _batch(self, start: int, names: Sequence[str], frame: pl.DataFrame) -> Batch:
        columns = dict(zip(names, frame.get_columns(), strict=True))
        return ColumnBatch(self, start, frame.height, columns)

    def _rows(self) -> int | None:
        """The number of rows, if it is known without reading them."""
        return None

    def _failure(self, error: BaseException) -> InputError:
        reason = str(error).partition("\n")[0]
        return InputError(f"The lazy frame cannot be collected: {reason}. Correct its query.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self._failure(error) from error


class ParquetTable(LazyTable):
    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        with self._reading():
            query = pl.scan_parquet(source.content, glob=False, hive_partitioning=False)
        super().__init__(query)

    def sha256(self) -> str:
        return self._source.sha256()

    def original(self, rows: int) -> None:
        return None

    def _rows(self) -> int:
        with self._reading():
            return int(self._query.select(pl.len()).collect().item())

    def _failure(self, error: BaseException) -> InputError:
        return damaged(self.name, error)
