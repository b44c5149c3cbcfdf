"""Telling totals and remarks at the end of a text table from its rows."""

import csv
import re

from fairverify._sources.tables.layout import TextLayout
from fairverify._sources.tables.values import Spelling

_MOST_LINES = 30
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|gesamtergebnis|somme"
    r"|suma|total général|итого|合计|合計):?",
    re.I,
)
_REMARK = re.compile(r"#\s|```|(sources?|notes?):|\(\d+ rows?( affected)?\)", re.I)


def split_footer(text: bytes, layout: TextLayout) -> tuple[bytes, list[str]]:
    """The end of a file without its footer, and the lines of that footer that hold something."""
    tail = text[-200_000:].splitlines(keepends=True)[len(text) > 200_000 :][-_MOST_LINES:]
    cut, footer = len(tail), list[str]()
    for at in reversed(range(len(tail))):
        cells = _cells(tail[at], layout)
        if cells is None:
            break
        if cells:
            set_apart = len(cells) == 1 and _is_set_apart(tail[:at], layout)
            if not (_is_total(cells, text) or _is_remark(cells, set_apart, layout)):
                break
            cut = at
            footer.insert(0, " ".join(cells))
    return (text[: -sum(map(len, tail[cut:]))] if footer else text), footer


def _cells(line: bytes, layout: TextLayout) -> list[str] | None:
    """The line's filled cells, or None if it is not a row by itself."""
    if line.count(b'"') % 2:
        return None
    try:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=layout.separator))
    except csv.Error:
        return None
    return [cell.strip() for cell in cells if cell.strip()]


def _is_set_apart(above: list[bytes], layout: TextLayout) -> bool:
    """Whether an empty row lies between here and the last row with several cells."""
    for line in reversed(above):
        cells = _cells(line, layout)
        if cells is None or len(cells) != 1:
            return cells == []
    return False


def _is_total(cells: list[str], text: bytes) -> bool:
    """A word such as "Total" that no other row has, followed by nothing but numbers."""
    label, *rest = cells
    either = (Spelling(decimal="."), Spelling(decimal=","))
    return (
        bool(_TOTAL.fullmatch(label))
        and all(any(spelling.number(cell) is not None for spelling in either) for cell in rest)
        and text.count(label.encode()) == 1
    )


def _is_remark(cells: list[str], set_apart: bool, layout: TextLayout) -> bool:
    if 2 * len(cells) > len(layout.names):
        return False
    return bool(_REMARK.match(cells[0])) or (set_apart and " " in cells[0])
