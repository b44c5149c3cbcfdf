"""A document in a terminal."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich import table as rich_table
from rich.console import Console
from rich.text import Text as Line

from fairverify._errors import printable
from fairverify._report.cells import Bar, Cell
from fairverify._report.document import (
    TONES,
    Block,
    Code,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
    Table,
    Text,
)

# Wide enough that a table in a log or a pipe does not wrap.
_PLAIN_WIDTH = 200
_BAR_WIDTH = 8
# The entries of a legend that explain the text of cells, and not their drawings.
_IN_TEXT = ("interval", "small")
_COLOURS: dict[str | None, str] = {"holds": "green", "violated": "red", "undecided": "yellow"}
Part = Line | rich_table.Table


def show(document: Document, console: Console) -> None:
    for part in _document(document):
        # The terminal wraps sentences itself, so they can be copied and searched whole.
        console.print(part, soft_wrap=isinstance(part, Line), markup=False, highlight=False)


def plain_text(document: Document) -> str:
    text = io.StringIO()
    show(document, Console(file=text, width=_PLAIN_WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _line(text: str, style: str = "") -> Line:
    """Keep users' text as it is: no markup, no emoji codes, no control characters."""
    return Line(printable(text), style=style)


def _labelled(items: Sequence[tuple[str, str]], style: str = "dim") -> Iterator[Line]:
    width = max([8, *(len(label) for label, _ in items)])
    for label, run in groupby(items, key=lambda item: item[0]):
        for index, (_, text) in enumerate(run):
            yield Line.assemble(_line(f"{'' if index else label:<{width}} ", style), _line(text))


def _headline(headline: Headline, prefix: str = "") -> Iterator[Line]:
    yield _line(headline.line(prefix), f"bold {_COLOURS.get(headline.tone, '')}")
    yield from (_line(f"  {reason}") for reason in headline.reasons)


def _document(document: Document) -> Iterator[Part]:
    if document.gate:
        yield from (*_headline(document.gate, "gate "), Line())
    yield from _headline(document.headline)
    said = document.headline.reasons
    yield from _labelled([("Warning", w) for w in document.warnings if w not in said], "yellow")
    previous: Block | None = None
    for block in document.blocks_in(Shown.TERMINAL):
        if not (isinstance(block, Notes) and isinstance(previous, Notes)):
            yield Line()
        is_headed = not isinstance(block, Notes | Table)
        if is_headed and block.title and (previous is None or block.title != previous.title):
            yield _line(block.title, "bold")
        yield from _block(block)
        previous = block


def _block(block: Block) -> Iterator[Part]:
    match block:
        case Document():
            yield from _document(block)
        case Table():
            yield from _table(block)
        case Facts():
            yield from _labelled(block.items)
        case Notes():
            yield from _labelled([("Note", line) for line in block.lines])
        case Text():
            yield from (_line("  " * isinstance(block, Code) + line) for line in block.lines)


def _table(table: Table) -> Iterator[Part]:
    drawings = [cell.drawing for column in table.columns for cell in column.cells]
    scale = max((bar.reach for bar in drawings if isinstance(bar, Bar)), default=0)
    columns = [column for column in table.columns if column.has_text or column.drawn == "bar"]
    for index, (heading, places) in enumerate(table.sections().items()):
        by = heading and f"{table.by.lower() if table.title else table.by} {heading}"
        if index:
            yield Line()
        if title := f"{table.title} {by}".strip():
            remark = table.remarks.get(heading, "")
            yield Line.assemble(_line(title, "bold"), _line(remark and f"  {remark}"))
        grid = rich_table.Table(box=None, pad_edge=False, header_style="bold")
        for column in columns:
            is_right = column.is_number and not any(c.remark or c.drawing for c in column.cells)
            header = _line(column.header)
            grid.add_column(header, justify="right" if is_right else "left", overflow="fold")
        for place in places[: table.most]:
            row = table.body[place]
            cells = (_cell(column.cells[place], scale) for column in columns)
            grid.add_row(*cells, style="dim" if row.is_idle else "bold" if row.is_bold else "")
        yield grid
        if rest := places[table.most :]:
            yield _line(f"and {len(rest):,} more, which --json lists", "dim")
    yield from (_line(table.legend[kind], "dim") for kind in _IN_TEXT if kind in table.legend)


def _cell(cell: Cell, scale: float) -> Line:
    colour = _COLOURS.get(TONES.get(cell.verdict or ""), "")
    parts = [_line(cell.text, "" if cell.remark else colour)]
    if isinstance(bar := cell.drawing, Bar) and scale:
        solid, whole = (
            int(abs(length) / scale * _BAR_WIDTH + 0.5)
            for length in (bar.length, bar.upper or bar.length)
        )
        blocks = ("█" * solid + "░" * (whole - solid)).ljust(_BAR_WIDTH)
        parts.append(Line(blocks, "dim" if bar.length < 0 else "cyan"))
    parts.append(_line(cell.remark, colour or "dim"))
    return Line(" ").join(part for part in parts if part)
