"""Tables that arrive as a stream of polars frames: lazy frames and Parquet files."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from fairverify._errors import InputError
from fairverify._sources.tables import parquet_worker
from fairverify._sources.tables.columns import Column, unmarked
from fairverify._sources.tables.file import TableFile, damaged
from fairverify._sources.tables.table import BATCH_ROWS, Table

# A wide table gets fewer rows to a batch.
_BATCH_CELLS = 1 << 24


def streamed_table(source: pl.LazyFrame | TableFile, markers: Sequence[str]) -> Table:
    """The query runs, or the file is decoded, once for the head and again for a longer table."""
    file = source if isinstance(source, TableFile) else None

    def frames(positions: list[int]) -> Iterator[pl.DataFrame]:
        if isinstance(source, TableFile):
            return _decoded(source, positions)
        return _collected(source, positions)

    def columns(frame: pl.DataFrame) -> list[Column]:
        return [unmarked(series, series.name, markers) for series in frame]

    (first,) = frames([])
    is_long = first.height >= min(BATCH_ROWS, _BATCH_CELLS // max(first.width, 1))
    read = (lambda positions: map(columns, frames(positions))) if is_long else None
    table = Table(first.columns, columns(first), read, file)
    table.original = None if file else source
    return table


def _collected(query: pl.LazyFrame, positions: list[int]) -> Iterator[pl.DataFrame]:
    try:
        yield from parquet_worker.frames(query, BATCH_ROWS, _BATCH_CELLS, positions)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The lazy frame cannot be collected: {reason}. Correct its query."
        ) from error


def _decoded(file: TableFile, positions: list[int]) -> Iterator[pl.DataFrame]:
    """Asks a child process, because some damage makes polars abort."""
    # The child imports polars from where this process can, except the current folder.
    paths = os.pathsep.join(path for path in sys.path if Path(path).resolve() != Path.cwd())
    environment = {**os.environ, "PYTHONPATH": paths, "RUST_BACKTRACE": "0"}
    command = [sys.executable, "-P", parquet_worker.__file__, str(file.content)]
    with tempfile.TemporaryFile("w+") as request, tempfile.TemporaryFile() as errors:
        json.dump([BATCH_ROWS, _BATCH_CELLS, positions], request)
        request.seek(0)
        with subprocess.Popen(
            command, stdin=request, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as child:
            try:
                while child.stdout and (size := int.from_bytes(child.stdout.read(8))):
                    if len(data := child.stdout.read(size)) == size:
                        yield pl.read_ipc_stream(data)
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
            reasons = [line for line in lines if line and not line.startswith("note:")]
            raise damaged(file.name, reasons[-1] if reasons else "its reader was stopped")
