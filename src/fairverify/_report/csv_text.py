"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

from fairverify._ir.variables import Value

# Some spreadsheets skip spaces first, and some take the full-width signs as well.
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def csv_text(rows: Iterable[Iterable[Value | None]]) -> str:
    """Rows as CSV. None is an empty cell, and text that could start a formula gets a `'` first."""
    text = io.StringIO()
    # Quoting all text also protects it where a spreadsheet splits on `;` or tabs.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_defused(cell) for cell in row] for row in rows)
    return text.getvalue()


def _defused(cell: Value | None) -> Value | None:
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if _FORMULA_START.match(text) else text
