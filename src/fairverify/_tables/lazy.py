"""Tables that arrive as a stream of polars frames."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from fairverify._errors import InputError
from fairverify._progress import progress
from fairverify._tables.columns import ColumnBatch, short_types
from fairverify._tables.memory import digest_of_values
from fairverify._tables.names import ColumnNames, no_rows
from fairverify._tables.table import BATCH_ROWS, Batch, Table

# A wide table gets fewer rows to a batch.
BATCH_CELLS = 1 << 24


class FrameStream(Table):
    """`rows` is None where the table may be longer than its first frame by an unknown amount."""

    def __init__(self, first: pl.DataFrame, rows: int | None) -> None:
        self._first, self._rows = first, rows
        self._names = ColumnNames(first.columns, self.name)
        self.columns, self.unnamed = self._names.names, self._names.unnamed
        types = zip(self.columns, first.dtypes, strict=True)
        self.float32_columns = frozenset(name for name, dtype in types if dtype == pl.Float32)
        self.short_types = short_types(dict(zip(self.columns, first.get_columns(), strict=True)))
        if not first.height:
            raise no_rows(self.name)

    def head(self) -> Batch:
        return self._batch(0, self.columns, self._first)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self._first.height == self._rows:
            yield self.head()
            return
        names = list(dict.fromkeys(columns)) or self.columns[:1]
        start = 0
        with progress("Reading the table", self._rows) as advance:
            for frame in filter(len, self._frames([self._names.position[name] for name in names])):
                yield self._batch(start, names, frame)
                start += frame.height
                advance(start, f"{start:,} rows")

    @abstractmethod
    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        """All rows of some columns, which go by position as polars reads some names as patterns."""

    def _batch(self, start: int, names: Sequence[str], frame: pl.DataFrame) -> Batch:
        columns = dict(zip(names, frame.get_columns(), strict=True))
        return ColumnBatch(self, start, frame.height, columns)


class LazyTable(FrameStream):
    """The result of a query, which runs once for the head and again for a longer table."""

    name = "the table"

    def __init__(self, query: pl.LazyFrame) -> None:
        self._query = query
        with _collecting():
            size = min(BATCH_ROWS, BATCH_CELLS // max(len(query.collect_schema()), 1))
            first = query.head(size).collect()
        super().__init__(first, first.height if first.height < size else None)

    def sha256(self) -> str:
        return digest_of_values(self.columns, self.batches(self.columns))

    def original(self, rows: int) -> object:
        if rows <= self._first.height or self._rows:
            return self._first.head(rows)
        with _collecting():
            return self._query.head(rows).collect()

    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        with _collecting():
            query = self._query.select(pl.nth(positions))
            yield from query.collect_batches(chunk_size=self._first.height)


@contextmanager
def _collecting() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The lazy frame cannot be collected: {reason}. Correct its query."
        ) from error
