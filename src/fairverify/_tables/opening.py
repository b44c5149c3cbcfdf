"""Opening whatever a user gives as a table."""

import os
from collections.abc import Mapping, Sequence

from fairverify._tables.columns import is_a
from fairverify._tables.extended import ExtendedTable
from fairverify._tables.memory import memory_table
from fairverify._tables.table import Table
from fairverify._tables.values import Spelling


def open_table(
    source: object,
    *,
    columns: Sequence[str] | None = None,
    expected: Sequence[str] = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a local file, "-" for standard input, a frame, an array or a mapping of columns."""
    if isinstance(source, str | os.PathLike):
        import polars as pl
        from fairverify._files import read_bytes

        table = memory_table(pl.read_csv(read_bytes(source, "table"), infer_schema=False), None)
        table.spelling = Spelling(untyped=True)
        table.original = lambda rows: None
        return table
    if is_a(source, "polars", "LazyFrame"):
        source = source.collect()
    return memory_table(source, columns)


def with_columns(table: Table, extra: Mapping[str, object]) -> Table:
    """The table with more columns, each of which must hold one value per row."""
    return ExtendedTable(table, extra) if extra else table
