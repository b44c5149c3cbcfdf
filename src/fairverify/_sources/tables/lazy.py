"""Tables that arrive as a stream of polars frames: lazy frames and Parquet files."""

import json
import os
import subprocess
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import polars as pl

from fairverify._errors import InputError
from fairverify._progress import progress
from fairverify._sources.tables.columns import ColumnBatch, narrow_types
from fairverify._sources.tables.file import TableFile, damaged
from fairverify._sources.tables.markers import unmarked, unmarked_frame
from fairverify._sources.tables.table import BATCH_ROWS, Batch, Table, no_rows

# A wide table gets fewer rows to a batch.
BATCH_CELLS = 1 << 24
_WORKER = Path(__file__).with_name("parquet_worker.py")


class FrameStream(Table):
    """`rows` is None where the table may be longer than its first frame by an unknown amount."""

    def __init__(self, first: pl.DataFrame, rows: int | None) -> None:
        self._first, self._rows = first, rows
        self._name_columns(first.columns)
        self.types = narrow_types(dict(zip(self.columns, first, strict=True)))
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
            for frame in filter(len, self._frames([self._position[name] for name in names])):
                yield self._batch(start, names, frame)
                start += frame.height
                advance(start, f"{start:,} rows")

    @abstractmethod
    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        """All rows of some columns, which go by position as polars reads some names as patterns."""

    def _batch(self, start: int, names: Sequence[str], frame: pl.DataFrame) -> Batch:
        columns = (unmarked(each, each.name, self.markers, retype=False) for each in frame)
        return ColumnBatch(self, start, frame.height, dict(zip(names, columns, strict=True)))


class LazyTable(FrameStream):
    """The result of a query, which runs once for the head and again for a longer table."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self._query = query
        with _collecting():
            size = min(BATCH_ROWS, BATCH_CELLS // max(len(query.collect_schema()), 1))
            first = query.head(size).collect()
        super().__init__(first, first.height if first.height < size else None)

    def original(self, rows: int) -> object:
        if rows <= self._first.height or self._rows:
            return unmarked_frame(self._first.head(rows), self.markers)
        with _collecting():
            return unmarked_frame(self._query.head(rows).collect(), self.markers)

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


class ParquetTable(FrameStream):
    """Decoded in a child process, because some damage makes polars abort."""

    def __init__(self, source: TableFile) -> None:
        self.name, self.file, self._path = source.name, source, str(source.content)
        first, count = self._ask(rows=BATCH_ROWS, cells=BATCH_CELLS)
        super().__init__(first, count.item())

    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        return self._ask(rows=self._first.height, positions=positions)

    def _ask(self, **request: object) -> Iterator[pl.DataFrame]:
        # The child imports polars from where this process can, except the current folder.
        paths = os.pathsep.join(path for path in sys.path if Path(path).resolve() != Path.cwd())
        environment = {**os.environ, "PYTHONPATH": paths, "RUST_BACKTRACE": "0"}
        with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as errors:
            asked.write(json.dumps({"path": self._path, **request}).encode())
            asked.seek(0)
            with subprocess.Popen(
                [sys.executable, "-P", _WORKER],
                stdin=asked,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
            ) as child:
                try:
                    yield from _received(cast(IO[bytes], child.stdout))
                except BaseException:
                    child.kill()
                    raise
            if child.returncode:
                errors.seek(0)
                lines = errors.read().decode(errors="replace").splitlines()
                reasons = [line for line in lines if line and not line.startswith("note:")]
                raise damaged(self.name, reasons[-1] if reasons else "its reader was stopped")


def _received(pipe: IO[bytes]) -> Iterator[pl.DataFrame]:
    while size := int.from_bytes(pipe.read(8)):
        data = pipe.read(size)
        if len(data) == size:
            yield pl.read_ipc_stream(data)
