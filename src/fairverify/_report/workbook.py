"""A document as a workbook: its sentences on the first sheet, and a sheet for each table."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

from xlsxwriter import Workbook

from fairverify._errors import printable
from fairverify._files import MARK
from fairverify._report.document import Document, Facts, Shown, Table, Text

_LONGEST_CELL, _LONGEST_NAME = 32_767, 31


def workbook(document: Document, purpose: str | None, date: str | None) -> bytes:
    """Write text as text, so that none of it can become a formula, a number or a link."""
    head = {"Title": document.title, "Purpose": purpose, "Date": date}
    stated = [(topic, text) for topic, text in head.items() if text]
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"comments": MARK})
        bold = book.add_format({"bold": True, "valign": "top"})
        format_for = cache(lambda form: book.add_format({"num_format": form}))
        summary = book.add_worksheet("Summary")
        summary.set_column(0, 0, 28, bold)
        summary.set_column(1, 1, 110, book.add_format({"text_wrap": True, "valign": "top"}))
        for line, texts in enumerate([*stated, *_sentences(document)]):
            for place, text in enumerate(texts):
                summary.write_string(line, place, _storable(text))
        for title, table in _tables(document):
            sheet = book.add_worksheet(_sheet_name(title, [s.name for s in book.worksheets()]))
            for place, column in enumerate(column for column in table.data() if column.has_text):
                sheet.write_string(0, place, _storable(column.header), bold)
                for line, cell in enumerate(column.cells, 1):
                    if cell.number is not None and math.isfinite(cell.number):
                        sheet.write_number(line, place, cell.number, format_for(cell.form))
                    elif cell.text:
                        sheet.write_string(line, place, _storable(cell.text))
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    return content.getvalue()


def _sentences(document: Document, topic: str = "Verdict") -> Iterator[tuple[str, str]]:
    if gate := document.gate:
        yield from (("Baseline", text) for text in (gate.line("gate "), *gate.reasons))
    yield topic, document.headline.line()
    yield from (("What was found", reason) for reason in document.headline.reasons)
    yield from (("Warning", warning) for warning in document.warnings)
    for block in document.blocks_in(Shown.WORKBOOK):
        match block:
            case Document():
                yield from _sentences(block, block.title)
            case Facts():
                yield from block.items
            case Text():
                yield from ((block.title or "Note", line) for line in block.lines)
            case Table():
                remarks = [f"{block.by} {key}. {s}" for key, s in block.remarks.items() if s]
                yield from ((block.title, text) for text in (block.note, *remarks) if text)


def _tables(document: Document, untitled: str = "Table") -> Iterator[tuple[str, Table]]:
    for block in document.blocks_in(Shown.WORKBOOK):
        if isinstance(block, Document):
            yield from _tables(block, block.title)
        elif isinstance(block, Table):
            yield block.title or untitled, block


def _sheet_name(title: str, taken: Sequence[str]) -> str:
    """Make a name that Excel takes: short, new, and without the marks that it forbids."""
    name = " ".join(re.sub(r"[\[\]:*?/\\']", " ", printable(title)).split())[:_LONGEST_NAME]
    if name and name.casefold() not in map(str.casefold, taken):
        return name
    return f"{name[: _LONGEST_NAME - 6]} ({len(taken)})"


def _storable(text: str) -> str:
    # xlsxwriter passes text in this form through as markup.
    is_markup = text.startswith("<r>") and text.endswith("</r>")
    return (printable(text) + (" " if is_markup else ""))[:_LONGEST_CELL]
