"""Parquet files, decoded in a child process because some damage makes polars abort."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import polars as pl

from fairverify._tables.lazy import BATCH_CELLS, FrameStream
from fairverify._tables.source import Source, damaged
from fairverify._tables.table import BATCH_ROWS

_WORKER = Path(__file__).with_name("parquet_worker.py")


class ParquetTable(FrameStream):
    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source
        first, count = self._ask(rows=BATCH_ROWS, cells=BATCH_CELLS)
        super().__init__(first, count.item())

    def sha256(self) -> str:
        return self._source.sha256()

    def _frames(self, positions: list[int]) -> Iterator[pl.DataFrame]:
        return self._ask(rows=self._first.height, positions=positions)

    def _ask(self, **request: object) -> Iterator[pl.DataFrame]:
        # The child imports polars from where this process can, except the current folder.
        paths = os.pathsep.join(path for path in sys.path if Path(path).resolve() != Path.cwd())
        environment = {**os.environ, "PYTHONPATH": paths, "RUST_BACKTRACE": "0"}
        with tempfile.TemporaryFile() as asked, tempfile.TemporaryFile() as errors:
            asked.write(json.dumps({"path": str(self._source.content), **request}).encode())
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
