"""Opens whatever a user gives as a table. A file's format is told by its content, not its name."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from fairverify._errors import InputError
from fairverify._files import StrPath, is_population_file
from fairverify._options.shared import TableReading
from fairverify._sources.tables.columns import is_a
from fairverify._sources.tables.file import TableFile, local_file, optional_reader
from fairverify._sources.tables.memory import ExtendedTable, memory_table
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

_WORKBOOK, _PARQUET = rb"PK\x03\x04|\xd0\xcf\x11\xe0", rb"PAR1[^ -~]"
# By how a file starts: the library, its function, and the keywords that read a labelled value as
# its label. pandas would read the zeros of SAS XPORT as 5e-79.
_STATISTICS: dict[bytes, tuple[str, str, dict[str, bool]]] = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": ("pandas", "read_stata", {}),
    rb"\0{12}\xc2\xea\x81`": ("pyreadstat", "read_sas7bdat", {}),
    rb"HEADER RECORD\*{7}LIB": ("pyreadstat", "read_xport", {}),
    rb"\$FL[23]@": ("pyreadstat", "read_sav", {"apply_value_formats": True}),
}
_ARFF = re.compile(rb"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.I)
# What byte order marks and UTF-16 put between the letters of that start.
_NOT_LETTERS = b"\0\xef\xbb\xbf\xfe\xff"
# liac-arff cuts the decimals off an `integer` and knows no `date`, so all are read as text.
_ARFF_TYPED = re.compile(
    r"""^\s*?@attribute\s+('.*?'|".*?"|[^\s'"]\S*)[ \t]+(numeric|real|integer|date)\b.*""", re.I
)


def open_table(source: Any, options: TableReading, expected: Sequence[str] = ()) -> Table:
    """Opens a local file, "-" for standard input, a frame, an array or a mapping of columns.

    `expected` are names that the table should have, which help to find its sheet and its header.
    """
    if isinstance(source, Table):
        return source
    if is_population_file(source):
        raise InputError(
            f"{os.fspath(source)!r} is a population file, which only exact, individual, check and "
            "export take. Give a table."
        )
    # polars is imported only for the tables that need it.
    if isinstance(source, str | os.PathLike):
        table = _file_table(local_file(source), options, expected)
    elif is_a(source, "polars", "LazyFrame"):
        from fairverify._sources.tables.lazy import streamed_table

        table = streamed_table(source, options.na)
    else:
        table = memory_table(source, options.columns, options.na)
    table.markers = options.na
    return table


def reusable(data: object) -> object:
    """The same data, in a form that can be opened again even if it comes through a pipe."""
    is_table_file = isinstance(data, str | os.PathLike) and not is_population_file(data)
    return local_file(cast(StrPath, data)) if is_table_file else data


def with_columns(table: Table, extra: Mapping[str, object]) -> Table:
    """The table with more columns, each of which must hold one value per row."""
    return ExtendedTable(table, extra) if extra else table


def _file_table(file: TableFile, options: TableReading, expected: Sequence[str]) -> Table:
    from fairverify._sources.tables import excel, lazy, text

    if re.match(_WORKBOOK, file.start):
        return excel.SheetTable(file, options, expected)
    if options.sheet is not None:
        raise InputError(f"The table {file.name} is not a workbook. Leave out --sheet.")
    if re.match(_PARQUET, file.start):
        return lazy.streamed_table(file, options.na)
    for start, (module, function, keywords) in _STATISTICS.items():
        if re.match(start, file.start):
            with optional_reader(module, "stats", file.name) as library:
                read = getattr(library, function)(str(file.content), **keywords)
            return memory_table(read if module == "pandas" else read[0], None, options.na, file)
    if _ARFF.match(next(file.blocks(1 << 18), b"").translate(None, _NOT_LETTERS)):
        return _arff_table(file, options)
    return text.TextTable(file, options, expected)


def _arff_table(file: TableFile, options: TableReading) -> Table:
    # SciPy's reader takes neither text columns nor sparse rows.
    import arff
    import polars as pl

    notes: list[str] = []
    lines = io.TextIOWrapper(io.BytesIO(b"".join(file.text(options.encoding, notes))), "utf-8")
    try:
        content = arff.load(_ARFF_TYPED.sub(r"@attribute \1 string", line) for line in lines)
    except (arff.ArffException, ValueError, IndexError) as error:
        reason = str(error).rstrip(".")
        raise InputError(
            f"The table {file.name} is not valid ARFF. {reason}. Correct it, or save it as CSV."
        ) from error
    schema = {column: pl.String for column, _ in content["attributes"]}
    frame = pl.DataFrame(content["data"], schema, orient="row")
    table = memory_table(frame, None, options.na, file)
    table.spelling, table.notes = Spelling(untyped=True), notes
    return table
