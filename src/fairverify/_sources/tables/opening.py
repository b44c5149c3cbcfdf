"""Opening whatever a user gives as a table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from fairverify._errors import InputError
from fairverify._files import StrPath, is_population_file
from fairverify._sources.tables.columns import is_a
from fairverify._sources.tables.file import TableFile, check_encoding, local_file
from fairverify._sources.tables.layout import TextOptions, checked_separator
from fairverify._sources.tables.memory import ExtendedTable, memory_table
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.whole import whole_table

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    expected: Sequence[str] = (),
    na: Sequence[str] = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a local file, "-" for standard input, a frame, an array or a mapping of columns.

    `columns` names those of a plain array, or of a file without a header. `expected` holds names
    that the header should have, which helps to find it under titles. `na` holds texts that mean
    missing. A file's format is told by its content, not its name.
    """
    table: Table
    if isinstance(source, Table):
        return source
    if is_population_file(source):
        raise InputError(
            f"{os.fspath(source)!r} is a population file, which only exact, individual, check and "
            "export take. Give a table."
        )
    # polars is imported only for the tables that need it.
    if isinstance(source, str | os.PathLike):
        options = TextOptions(expected, columns or (), na, separator, decimal, encoding)
        table = _file_table(local_file(source), sheet, _checked(options))
    elif is_a(source, "polars", "LazyFrame"):
        from fairverify._sources.tables.lazy import LazyTable

        table = LazyTable(source)
    else:
        table = memory_table(source, columns, na)
    table.markers = na
    return table


def reusable(data: object) -> object:
    """The same data, in a form that can be opened again even if it comes through a pipe."""
    is_table_file = isinstance(data, str | os.PathLike) and not is_population_file(data)
    return local_file(cast(StrPath, data)) if is_table_file else data


def with_columns(table: Table, extra: Mapping[str, object]) -> Table:
    """The table with more columns, each of which must hold one value per row."""
    return ExtendedTable(table, extra) if extra else table


def _checked(options: TextOptions) -> TextOptions:
    if options.decimal not in (None, ".", ","):
        raise InputError(
            f"{options.decimal!r} cannot be the decimal mark. Give a point or a comma."
        )
    if options.encoding is not None:
        check_encoding(options.encoding)
    if options.separator is None:
        return options
    return replace(options, separator=checked_separator(options.separator))


def _file_table(source: TableFile, sheet: str | int | None, options: TextOptions) -> Table:
    from fairverify._sources.tables import excel, lazy, text

    if source.start.startswith(_WORKBOOK_STARTS):
        return excel.SheetTable(source, sheet, options)
    if sheet is not None:
        raise InputError(f"The table {source.name} is not a workbook. Leave out --sheet.")
    if source.start.startswith(b"PAR1") and not source.start[4:5].decode("latin-1").isprintable():
        return lazy.ParquetTable(source)
    return whole_table(source, options) or text.TextTable(source, options)
