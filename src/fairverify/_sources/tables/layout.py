"""Finds a text table's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, islice
from typing import Any

from fairverify._errors import InputError
from fairverify._options.shared import TableReading
from fairverify._sources.tables.table import check_width, no_rows
from fairverify._sources.tables.values import Spelling, excerpt

SAMPLE_LINES = 120
_SEPARATORS = "\t;,|"
_MOST_DESCRIPTIONS = 3
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_DECLARATION = re.compile(r'"?sep=(.)"?[\r\n,;\t]*', re.I)


@dataclass(frozen=True)
class _Row:
    # The lines from `start` to before `stop`, counted from 0.
    start: int
    stop: int
    cells: list[str]

    @cached_property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @cached_property
    def numbers(self) -> int:
        return sum(map(_is_number, self.cells))

    def __str__(self) -> str:
        return excerpt(" ".join(self.cells).strip())


class _Attempt:
    """The first lines as one separator splits them, and the likeliest header among them."""

    def __init__(self, rows: list[_Row], expected: Sequence[str]) -> None:
        width = _usual_width(rows)
        fullest = min(width, max(row.filled for row in rows))
        # A title fills few cells. The empty name of a saved index does not count against a header.
        wide = [row for row in rows if 2 * row.filled + (not row.cells[0]) > fullest]
        self.header = _likely_header(wide, width)
        hits = hits_among(self.header.cells, expected)
        # A name in many rows, or beside numbers, is a value that the user took for a column.
        naming = [row for row in wide[:20] if hits_among(row.cells, expected) > hits]
        if len(naming) == 1 and not naming[0].numbers:
            self.header = naming[0]
        self.rows, self.hits = rows, hits_among(self.header.cells, expected)
        self.below = rows[rows.index(self.header) + 1 :]

    def merit(self) -> tuple[bool, int, float, int]:
        width, widths = len(self.header.cells), [len(row.cells) for row in self.below]
        agreeing = 1 + sum(other > 1 and abs(other - width) <= 1 for other in widths)
        share = (agreeing + widths.count(width)) / len(self.rows)
        return width > 1 or self.hits > 0, self.hits, share, width


class TextLayout:
    """How a text file is laid out, with `notes` on what is skipped above its rows."""

    separator: str
    # Whether any run of spaces is one separator.
    aligned: bool
    # Whether a space follows every separator.
    padded = False

    def __init__(
        self, text: bytes, name: str, options: TableReading, expected: Sequence[str]
    ) -> None:
        """`expected` are names that the header should have, which tell it from a title."""
        raw = _first_lines(text)
        self._lines = [line.decode(errors="replace") for line in raw]
        self._name = name
        self.notes: list[str] = []
        given = options.columns
        best = self._best_attempt(options.separator, [*expected, *given])
        words = [cell for cell in best.header.cells if not _is_number(cell)]
        if given and 2 * hits_among(words, given) <= len(given):
            names, rows = list(given), _without_titles(best.rows)
            first = stop = rows[0].start
        else:
            _refuse_headerless(best, name, expected)
            names, rows = [cell.strip() for cell in best.header.cells], best.below
            first, stop = best.header.start, best.header.stop
        if best.rows[0].start < first:
            self.notes.append(
                f"The table in {name} starts on line {first + 1}. What stands above it was "
                f"skipped, starting with {best.rows[0]}."
            )
        # Empty for a file without one.
        self.header = b"".join(raw[first:stop]).rstrip(b"\r\n")
        # One name for each field of a row.
        self.names = self._fitted(names, rows) if rows else names
        check_width(self.names, name)
        for row in _descriptions(rows, options.na):
            rows, stop = rows[1:], row.stop
            self.notes.append(
                f"Line {row.start + 1} of {name} was skipped, as it fits none of the values under "
                f"it and seems to describe the columns: {row}."
            )
        if rows and self._is_padded(rows):
            self.padded = True
            self.notes.append(f"Spaces after the separators in {name} were ignored.")
        # Where the rows begin, as a byte offset and as a line number from 1.
        self.offset, self.line = sum(map(len, raw[:stop])), stop + 1

    def reader(self, lines: Iterable[str]) -> Any:
        """Splits the lines under the header, and is strict about quotes."""
        skips = self.padded or self.aligned
        lines = _without_end_spaces(lines) if self.aligned else lines
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=skips, strict=True)

    def _best_attempt(self, stated: str | None, expected: Sequence[str]) -> _Attempt:
        """Settles the separator."""
        lines = self._lines
        if lines and (declared := _DECLARATION.fullmatch(lines[0])):
            stated, lines[0] = stated or declared[1], "\n"
        marks = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
        marks = marks if stated is None else [_separator(stated)]
        ways = {(mark, False): _split(lines, mark, aligned=False) for mark in marks or ","}
        spaced = _split(lines, " ", aligned=True)
        widths = {len(row.cells) for row in spaced}
        # Spaces are in much text, so unasked they part columns only where every line agrees.
        if marks == [" "] or (not marks and len(widths) == 1 and min(widths) > 2):
            ways = {(" ", True): spaced, **ways}
        attempts = {way: _Attempt(rows, expected) for way, rows in ways.items() if rows}
        if not attempts and any('"' in line for line in lines):
            raise InputError(f"A quote at the top of {self._name} is never closed. Close it.")
        if not attempts:
            raise no_rows(self._name)
        self.separator, self.aligned = max(attempts, key=lambda way: attempts[way].merit())
        return attempts[self.separator, self.aligned]

    def _fitted(self, names: list[str], rows: list[_Row]) -> list[str]:
        """Fits the names to rows that all have empty fields more or fewer, or a number in front."""
        width = _usual_width(rows)
        if width < len(names) and not any(names[width:]):
            return names[:width]
        usual = [row for row in rows if len(row.cells) == width]
        if width <= len(names) or any(len(row.cells) == len(names) for row in rows):
            return names
        if not any(any(row.cells[len(names) :]) for row in usual):
            return names + [""] * (width - len(names))
        # R's write.table starts each row with its quoted name, and gives that column no header.
        named = {row.cells[0] for row in usual if re.match(r'"\d+"', self._lines[row.start])}
        if self.header and width == len(names) + 1 and len(named) == len(usual):
            self.notes.append(f"The first field in each row of {self._name} is a row number.")
            return ["", *names]
        return names

    def _is_padded(self, rows: list[_Row]) -> bool:
        text = re.sub(r'"[^"]*"', "", "".join(self._lines[rows[0].start : rows[-1].stop]))
        mark = re.escape(self.separator)
        is_bare = re.search(rf"{mark}[^ \r\n{mark}]", text)
        return self.separator != " " and f"{self.separator} " in text and not is_bare


def _separator(given: str) -> str:
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            f"{given!r} cannot be the separator. Give one character such as , or ; or the word tab."
        )
    return separator


def _first_lines(text: bytes) -> list[bytes]:
    """Enough lines to judge by, however many empty ones come first."""
    blank = len(text[:100_000]) - len(text[:100_000].lstrip(b" \t\r\n,;"))
    count = SAMPLE_LINES + len(text[:blank].splitlines())
    return [match[0] for match in islice(_LINE.finditer(text), count)]


def _without_end_spaces(lines: Iterable[str]) -> Iterator[str]:
    return (line.rstrip(" \r\n") + "\n" for line in lines)


def _split(lines: Iterable[str], separator: str, *, aligned: bool) -> list[_Row]:
    """The rows that hold something, up to the first that cannot be split."""
    lines = _without_end_spaces(lines) if aligned else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=aligned or separator != " ")
    rows, start = [], 0
    with suppress(csv.Error):
        for cells in reader:
            if any(cells):
                rows.append(_Row(start, reader.line_num, cells))
            start = reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] * min(width, 4), width))


def hits_among(names: Sequence[str], expected: Sequence[str]) -> int:
    """How many of the expected names are there, as columns or as one-hot prefixes."""
    cells = "\0" + "\0".join(cell.strip() for cell in names).casefold() + "\0"
    folded = (name.strip().casefold() for name in expected)
    return sum(f"\0{name}\0" in cells or f"\0{name}_" in cells for name in folded)


def _likely_header(wide: list[_Row], width: int) -> _Row:
    """The first row of the usual width, unless numbers come before or in it."""
    for row in wide:
        if row is not wide[0] and row.numbers:
            break
        if len(row.cells) == width and not row.cells[0].startswith("# "):
            return row
    return wide[0]


def _is_number(cell: str) -> bool:
    return bool(cell) and Spelling(decimal="").number(cell) is not None


def _columns_under(top: _Row, rows: list[_Row]) -> Iterator[tuple[str, list[str], bool]]:
    """Each filled cell of a row, the values under it, and whether most of those are numbers."""
    is_missing = Spelling(untyped=True).is_missing
    as_wide = (row.cells for row in rows if len(row.cells) == len(top.cells))
    for cell, *cells in zip(top.cells, *filter(top.cells.__ne__, as_wide), strict=True):
        if not is_missing(cell):
            values = [value for value in cells if not is_missing(value)]
            # Most distinct values, so that a marker such as "Exempt" counts once.
            yield cell, values, 2 * sum(map(_is_number, set(values))) > len(set(values))


def _refuse_headerless(attempt: _Attempt, name: str, expected: Sequence[str]) -> None:
    header = attempt.header
    # pandas numbers the columns of a frame that has no names.
    if attempt.hits or [*filter(None, header.cells)] == [*map(str, range(header.filled))]:
        return
    words = [each for each in _columns_under(header, attempt.below) if not _is_number(each[0])]
    recurring = sum(cell in values for cell, values, _ in words)
    naming = sum(numeric and cell not in values for cell, values, numeric in words)
    # Years make good names, so some numbers tell only where the wanted names are absent too.
    has_stray_numbers = expected and header.numbers and not naming
    if header.numbers == header.filled or has_stray_numbers or recurring > naming:
        raise InputError(
            f"Line {header.start + 1} of {name} holds values, where the column names should be: "
            f"{header}. If the file has no header, name its {len(header.cells):,} columns "
            "with --columns A,B,... Otherwise check the names that you gave, and --separator."
        )


def _without_titles(rows: list[_Row]) -> list[_Row]:
    """The rows of a file without a header, from the first that fills more than a few cells."""
    width = _usual_width(rows)

    def is_title(row: _Row) -> bool:
        if len(row.cells) != width:
            return 2 * row.filled <= width or row.cells[0].startswith("#")
        # A spreadsheet pads a title to the width of the rows.
        return width > 2 and row.filled == 1 and bool(row.cells[0]) and not row.numbers

    return list(dropwhile(is_title, rows)) or rows


def _descriptions(rows: list[_Row], markers: Sequence[str]) -> Iterator[_Row]:
    """The first rows, as long as nothing in them could be a case's value."""
    for place, row in enumerate(rows[:_MOST_DESCRIPTIONS]):
        if row.numbers or any(cell.strip() in markers for cell in row.cells):
            return
        columns = list(_columns_under(row, rows[place + 1 :]))
        words = [cell for cell, _, numeric in columns if numeric]
        over_categories = {
            cell
            for cell, values, numeric in columns
            if not numeric and cell not in values and 2 * len(set(values)) < len(values)
        }
        # A case may hold one marker in all its columns of numbers, but hardly several words.
        is_telling = len(set(words)) > 1 or len(over_categories) > 2
        if len(words) == 1 and over_categories:
            is_telling |= any(map(str.isalpha, words[0]))
        recurs = any(cell in values and len(set(values)) > 1 for cell, values, _ in columns)
        if recurs or not is_telling or any(each.cells == row.cells for each in rows[place + 1 :]):
            return
        yield row
