"""What a result says, described once for the terminal, the page, the workbook and JUnit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any

from fairverify._report.cells import Cell, Shows, as_cell
from fairverify._verdict import Verdict

# How each verdict's word is coloured, and how JUnit counts it.
TONES: dict[str, Verdict] = {
    **dict.fromkeys(("holds", "valid", "agrees", "passes", "none-found"), "holds"),
    **dict.fromkeys(("violated", "invalid", "disagrees", "fails"), "violated"),
    "undecided": "undecided",
}
# The titles of the last two sections, to which any document may add.
ASSUMED, RECHECKING = "What was assumed", "Re-checking this page"


class Shown(Flag):
    """Where a block appears. One that is only in the terminal may hold a person's values."""

    NOWHERE = 0
    TERMINAL = auto()
    PAGE = auto()
    # At the end of the page.
    APPENDIX = auto()
    WORKBOOK = auto()
    FILES = PAGE | WORKBOOK
    BACK = APPENDIX | WORKBOOK
    EVERYWHERE = TERMINAL | PAGE | WORKBOOK


@dataclass(frozen=True)
class Headline:
    """The first lines. They read `VERDICT (basis): summary`, and then a reason to a line."""

    # A key of `TONES`. None for a command that judges nothing, whose summary stands alone.
    verdict: str | None
    # Such as "proved" or "at 95% confidence".
    basis: str = ""
    summary: str = ""
    reasons: Sequence[str] = ()
    # On a page, what the verdict means where there is no summary. The default speaks of limits.
    gloss: str | None = None

    @property
    def tone(self) -> Verdict | None:
        return TONES[self.verdict] if self.verdict else None

    def line(self, prefix: str = "") -> str:
        word = f"{prefix}{self.verdict or ''}".upper() + (f" ({self.basis})" if self.basis else "")
        return ": ".join(filter(None, (word, self.summary)))


@dataclass(frozen=True)
class Case:
    """A test case of JUnit."""

    # The population, view or part that it is about, if any.
    place: str
    name: str
    message: str
    verdict: Verdict
    basis: str | None = None


@dataclass(frozen=True)
class Block:
    """A part of a document. An empty one is false, and is shown nowhere.

    On a page, a new title starts a section. Blocks before the first title are the first screen.
    """

    _: KW_ONLY
    title: str = ""
    shown: Shown = Shown.EVERYWHERE


@dataclass(frozen=True)
class Text(Block):
    """Paragraphs."""

    lines: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.lines)


@dataclass(frozen=True)
class Notes(Text):
    """A list on a page. The terminal marks each line as a note, and leaves out the title."""


@dataclass(frozen=True)
class Code(Text):
    """Commands to copy."""


@dataclass(frozen=True)
class Facts(Block):
    """Labels, each with its text."""

    items: Sequence[tuple[str, str]]

    def __bool__(self) -> bool:
        return bool(self.items)


@dataclass(frozen=True)
class Row:
    cells: Sequence[Shows]
    # The heading that it stands under, such as an attribute.
    under: str = ""
    # Listed, though it decides nothing.
    is_idle: bool = False
    is_bold: bool = False


@dataclass(frozen=True)
class Column:
    header: str
    cells: Sequence[Cell]

    @cached_property
    def is_number(self) -> bool:
        return any(cell.is_number for cell in self.cells)

    @property
    def drawn(self) -> str:
        """The kind of its drawings, "bar" or "dot", if it has any."""
        return next((type(c.drawing).__name__.lower() for c in self.cells if c.drawing), "")

    @property
    def has_text(self) -> bool:
        return any(cell.text or cell.is_number for cell in self.cells)


@dataclass(frozen=True)
class Table(Block):
    """Rows under headers. A column that holds nothing is shown only in the frame."""

    headers: Sequence[str]
    # A row that is plain may be a list of its cells.
    rows: Sequence[Row | Sequence[Shows]]
    _: KW_ONLY
    # How to read it. The terminal leaves this out.
    note: str = ""
    # The word before each heading of rows, and by heading a remark after it.
    by: str = "By"
    remarks: Mapping[str, str] = field(default_factory=dict)
    # For the page: what each kind of mark means. The kinds are in templates/tables.html.
    legend: Mapping[str, str] = field(default_factory=dict)
    # The most rows under one heading that the terminal lists, and that a page does.
    most: int = 50
    most_on_page: int | None = None
    # Whether `to_frame()` gives this table in place of the first.
    is_main: bool = False

    def __bool__(self) -> bool:
        return bool(self.rows)

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Shows]], **settings: Any) -> "Table":
        """Make a table from rows that give each cell under its header."""
        listed = list(rows)
        return cls([*listed[0]] if listed else [], [[*row.values()] for row in listed], **settings)

    @cached_property
    def body(self) -> list[Row]:
        return [row if isinstance(row, Row) else Row(row) for row in self.rows]

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column(header, [as_cell(row.cells[index]) for row in self.body])
            for index, header in enumerate(self.headers)
        ]

    def sections(self) -> dict[str, list[int]]:
        """Group the places of the rows by their heading."""
        places: dict[str, list[int]] = {}
        for index, row in enumerate(self.body):
            places.setdefault(row.under, []).append(index)
        return places

    def data(self) -> Iterator[Column]:
        """List the columns for a frame or a workbook: headings first, and open bounds apart."""
        if any(row.under for row in self.body):
            yield Column(self.by, [Cell(row.under) for row in self.body])
        for column in self.columns:
            if column.header or column.has_text:
                yield Column(column.header or "Remark", column.cells)
            if any(cell.ends for cell in column.cells):
                for end, name in enumerate(("lower", "upper")):
                    cells = [
                        Cell("", cell.ends[end], cell.form) if cell.ends else cell
                        for cell in column.cells
                    ]
                    yield Column(f"{column.header} {name}", cells)


@dataclass(frozen=True)
class Deferred(Block):
    """A block that takes long to make, and so is made only where this one is `shown`."""

    make: Callable[[], Block]

    def made(self) -> Block:
        return replace(self.make(), shown=self.shown)


@dataclass(frozen=True)
class Document(Block):
    """A headline and blocks. As a block of another document, it is a section there."""

    headline: Headline
    blocks: Sequence[Block] = ()
    _: KW_ONLY
    # A comparison with a baseline. It comes first, since it sets the exit code.
    gate: Headline | None = None
    cases: Sequence[Case] = ()
    # Those of its result, which fills them in.
    warnings: Sequence[str] = ()

    def blocks_in(self, place: Shown | None) -> list[Block]:
        """List the blocks that are shown there and not empty, or with None all of them."""
        blocks = (block for block in self.blocks if place is None or block.shown & place)
        made = (block.made() if isinstance(block, Deferred) else block for block in blocks)
        return [block for block in made if block or place is None]

    def shareable(self) -> "Document":
        """Leave out what only the terminal may show."""
        blocks = [
            block.shareable() if isinstance(block, Document) else block
            for block in self.blocks
            if block.shown & (Shown.FILES | Shown.APPENDIX)
        ]
        return replace(self, blocks=blocks)

    def main_table(self) -> Table:
        """Find the table for `to_frame()`. With none, it is the headline as one row."""
        tables = [block for block in self.blocks_in(None) if isinstance(block, Table)]
        head = self.headline
        cells = [head.verdict or "", head.basis, " ".join([head.summary, *head.reasons]).strip()]
        alone = Table(["Verdict", "Basis", "Reason"], [Row(cells)])
        return max([*tables, alone], key=lambda table: table.is_main)
