"""Formats that are read whole, each by one call: ARFF, Stata, SAS and SPSS."""

import io
import re
from collections.abc import Callable
from typing import Any

from fairverify._errors import InputError
from fairverify._sources.tables.columns import as_column
from fairverify._sources.tables.file import TableFile, optional_reader, utf8_blocks
from fairverify._sources.tables.layout import TextOptions
from fairverify._sources.tables.markers import unmarked
from fairverify._sources.tables.memory import MemoryTable
from fairverify._sources.tables.values import Spelling

# By how a file starts: the library, and its call. pandas reads the zeros of SAS XPORT as 5e-79.
# A value that has a label is read as that label.
_STATISTICS: dict[bytes, tuple[str, Callable[[Any, str], Any]]] = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": ("pandas", lambda pandas, path: pandas.read_stata(path)),
    rb"\0{12}\xc2\xea\x81`": ("pyreadstat", lambda stat, path: stat.read_sas7bdat(path)[0]),
    rb"HEADER RECORD\*{7}LIB": ("pyreadstat", lambda stat, path: stat.read_xport(path)[0]),
    rb"\$FL[23]@": (
        "pyreadstat",
        lambda stat, path: stat.read_sav(path, apply_value_formats=True)[0],
    ),
}
_ARFF_START = re.compile(rb"(?:\s*+%[^\r\n]*+)*+\s*+@relation\s", re.I)
# What byte order marks and UTF-16 put between the letters of that start.
_NOT_LETTERS = b"\0\xef\xbb\xbf\xfe\xff"
# liac-arff cuts the decimals off an `integer` and knows no `date`, so all are read as text.
_TYPED = re.compile(
    r"""^\s*?@attribute\s+('.*?'|".*?"|[^\s'"]\S*)[ \t]+(numeric|real|integer|date)\b.*""", re.I
)


def whole_table(file: TableFile, options: TextOptions) -> MemoryTable | None:
    """None if the file is in none of these formats."""
    notes: list[str] = []
    reader = next(
        (each for start, each in _STATISTICS.items() if re.match(start, file.start)), None
    )
    if reader:
        with optional_reader(reader[0], "stats", file.name) as library:
            columns = dict(reader[1](library, str(file.content)).items())
    elif _ARFF_START.match(next(file.blocks(1 << 18), b"").translate(None, _NOT_LETTERS)):
        text = utf8_blocks(file.blocks(1 << 24), options.encoding, file.name, notes.append)
        columns = _arff_columns(b"".join(text), file.name)
    else:
        return None
    arrays = [as_column(unmarked(columns[n], n, options.markers, retype=False), n) for n in columns]
    table = MemoryTable(list(columns), arrays, lambda rows: None, file)
    table.spelling, table.notes = Spelling(untyped=not reader), tuple(notes)
    return table


def _arff_columns(text: bytes, name: str) -> dict[str, Any]:
    # SciPy's reader takes neither text columns nor sparse rows.
    import arff
    import polars as pl

    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8")
    try:
        content = arff.load(_TYPED.sub(r"@attribute \1 string", line) for line in lines)
    except (arff.ArffException, ValueError, IndexError) as error:
        reason = str(error).rstrip(".")
        raise InputError(
            f"The table {name} is not valid ARFF. {reason}. Correct it, or save it as CSV."
        ) from error
    schema = {column: pl.String for column, _ in content["attributes"]}
    return pl.DataFrame(content["data"], schema, orient="row").to_dict()
