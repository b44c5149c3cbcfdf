"""Tables that are described once, and shown in a terminal, on a page and in a workbook."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.console import RenderableType
from rich.text import Text

from fairverify._errors import printable
from fairverify._outputs import MARK
from fairverify._report.text import VERDICT_STYLES, grid, plain
from fairverify._verdict import Verdict

_LONGEST_CELL = 32_767


@dataclass(frozen=True)
class Cell:
    text: str
    # What a workbook holds, and the format in which it shows it.
    number: float | None = None
    form: str = "General"
    verdict: Verdict | None = None


BLANK = Cell("")


def count_cell(count: int | None) -> Cell:
    return BLANK if count is None else Cell(f"{count:,}", count, "#,##0")


def number_cell(number: float | None, places: int = 3) -> Cell:
    return BLANK if number is None else Cell(f"{number:.{places}f}", number, "0." + "0" * places)


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    # Listed, though it decides nothing.
    is_idle: bool = False


@dataclass(frozen=True)
class Section:
    name: str
    remark: str
    rows: Sequence[Row]


@dataclass(frozen=True)
class Sheet:
    # At most 31 characters, since it names a worksheet.
    title: str
    note: str
    headers: Sequence[str]
    sections: Sequence[Section]

    def _cells(self, column: int) -> list[Cell]:
        return [row.cells[column] for section in self.sections for row in section.rows]

    @property
    def shown(self) -> dict[int, bool]:
        """The columns that hold anything, each with whether it holds numbers."""
        columns = {at: self._cells(at) for at in range(len(self.headers))}
        return {
            at: any(cell.number is not None for cell in cells)
            for at, cells in columns.items()
            if any(cell.text for cell in cells)
        }

    def render(self, most_rows: int) -> list[RenderableType]:
        shown = self.shown
        right = tuple(place for place, is_number in enumerate(shown.values()) if is_number)
        parts: list[RenderableType] = []
        for section in self.sections:
            table = grid(*(self.headers[at] for at in shown), right=right)
            for row in section.rows[:most_rows]:
                cells = [row.cells[at] for at in shown]
                texts = [
                    plain(c.text, VERDICT_STYLES[c.verdict] if c.verdict else "") for c in cells
                ]
                table.add_row(*texts, style="dim" if row.is_idle else "")
            heading = plain(f"{self.title} by {section.name}", "bold")
            parts += [Text(), heading.append(plain(f"  {section.remark}", "not bold")), table]
            if rest := section.rows[most_rows:]:
                parts.append(plain(f"and {len(rest):,} more, which --json and --xlsx list", "dim"))
        return parts


def workbook(summary: Mapping[str, Sequence[str]], sheets: Sequence[Sheet]) -> bytes:
    """Text is written as text, so none of it can become a formula, a number or a link."""
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"comments": MARK})
        bold = book.add_format({"bold": True, "valign": "top"})
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        forms = {}
        first = book.add_worksheet("Summary")
        first.set_column(0, 0, 22, bold)
        first.set_column(1, 1, 110, wrapped)
        lines = [(topic, text) for topic, texts in summary.items() for text in texts]
        for sheet in sheets:
            remarks = [f"By {each.name}. {each.remark}" for each in sheet.sections if each.remark]
            lines += [(sheet.title, text) for text in (sheet.note, *remarks)]
        for line, texts in enumerate(lines):
            for column, text in enumerate(texts):
                first.write_string(line, column, _storable(text))
        for sheet in sheets:
            page, shown = book.add_worksheet(sheet.title), sheet.shown
            rows = [
                [Cell(section.name), *(row.cells[at] for at in shown)]
                for section in sheet.sections
                for row in section.rows
            ]
            for column, header in enumerate(["By", *(sheet.headers[at] for at in shown)]):
                page.write_string(0, column, _storable(header), bold)
            for line, cells in enumerate(rows, 1):
                for column, cell in enumerate(cells):
                    if cell.number is not None:
                        if cell.form not in forms:
                            forms[cell.form] = book.add_format({"num_format": cell.form})
                        page.write_number(line, column, cell.number, forms[cell.form])
                    elif cell.text:
                        page.write_string(line, column, _storable(cell.text))
            page.freeze_panes(1, 0)
            page.autofit()
    return content.getvalue()


def _storable(text: str) -> str:
    # xlsxwriter passes text in this form through as markup.
    is_markup = text.startswith("<r>") and text.endswith("</r>")
    return (printable(text) + (" " if is_markup else ""))[:_LONGEST_CELL]
