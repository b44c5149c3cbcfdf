"""The child process that decodes Parquet: a JSON request in, Arrow frames with their sizes out."""

import json
import sys
from collections.abc import Iterator

import polars as pl


def frames(
    path: str, rows: int, cells: int = 0, positions: list[int] | None = None
) -> Iterator[pl.DataFrame]:
    """All rows of the columns at some positions. Without any, the first rows and the row count."""
    query = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    if positions:
        yield from query.select(pl.nth(positions)).collect_batches(chunk_size=rows)
    else:
        yield query.head(min(rows, cells // max(len(query.collect_schema()), 1))).collect()
        yield query.select(pl.len()).collect()


def main() -> None:
    try:
        for frame in frames(**json.load(sys.stdin)):
            data = frame.write_ipc_stream(None).getbuffer()
            sys.stdout.buffer.writelines([len(data).to_bytes(8), data])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        sys.exit(str(error).strip().partition("\n")[0])


if __name__ == "__main__":
    main()
