"""The child process that decodes Parquet: a JSON request in, Arrow frames with their sizes out."""

import json
import sys
from collections.abc import Iterator

import polars as pl


def frames(
    query: pl.LazyFrame, rows: int, cells: int, positions: list[int]
) -> Iterator[pl.DataFrame]:
    """All rows of some columns, in frames of at most so many. Without any, the first frame of all.

    Columns go by position, as polars reads some names as patterns.
    """
    rows = min(rows, cells // max(len(query.collect_schema()), 1))
    if positions:
        yield from filter(len, query.select(pl.nth(positions)).collect_batches(chunk_size=rows))
    else:
        yield query.head(rows).collect()


def main(path: str) -> None:
    try:
        query = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        for frame in frames(query, *json.load(sys.stdin)):
            data = frame.write_ipc_stream(None).getbuffer()
            sys.stdout.buffer.writelines([len(data).to_bytes(8), data])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        sys.exit(str(error).strip().partition("\n")[0])


if __name__ == "__main__":
    main(sys.argv[1])
