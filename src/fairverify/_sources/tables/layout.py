"""Finding a text table's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from fairverify._errors import InputError
from fairverify._sources.tables.table import no_rows
from fairverify._sources.tables.values import Spelling, excerpt

_SEPARATORS = "\t;,|"
_SAMPLE_LINES = 120
_MOST_DESCRIPTIONS = 3
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_DECLARATION = re.compile(r'"?sep=(.)"?[\r\n,;\t]*', re.I)


@dataclass(frozen=True)
class TextOptions:
    """What the user said about a file. Whatever is None or empty is found from the file itself."""

    # Names that the header should have, which tell it from a title.
    expected: Sequence[str] = ()
    # Names for a file without a header.
    columns: Sequence[str] = ()
    markers: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class TextLayout:
    separator: str
    # One name for each field of a row.
    names: tuple[str, ...]
    # Empty for a file without one.
    header: bytes
    # Where the rows begin, as a byte offset and as a line number from 1.
    offset: int
    line: int
    # Whether a space follows every separator.
    padded: bool
    # Whether any run of spaces is one separator.
    aligned: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Row:
    # The lines from `start` to before `stop`, counted from 0.
    start: int
    stop: int
    cells: list[str]
    filled: int


@dataclass(frozen=True)
class _Attempt:
    """The first lines as one separator splits them."""

    separator: str
    aligned: bool
    titles: list[_Row]
    header: _Row
    rows: list[_Row]
    hits: int

    def merit(self) -> tuple[bool, int, float, int]:
        width = len(self.header.cells)
        agreeing = 1 + sum(
            len(row.cells) > 1 and abs(len(row.cells) - width) <= 1 for row in self.rows
        )
        exact = sum(len(row.cells) == width for row in self.rows)
        share = (agreeing + exact) / (len(self.titles) + 1 + len(self.rows))
        return width > 1 or self.hits > 0, self.hits, share, width


def find_layout(text: bytes, name: str, options: TextOptions) -> TextLayout:
    raw = _first_lines(text)
    lines = [line.decode(errors="replace") for line in raw]
    separator = options.separator
    if lines and (declared := _DECLARATION.fullmatch(lines[0])):
        separator, lines[0] = separator or checked_separator(declared[1]), "\n"
    best = _best_attempt(lines, separator, options, name)
    notes: list[str] = []
    header = b""
    given = options.columns
    words = [cell for cell in best.header.cells if not _is_number(cell)]
    if given and 2 * hits_among(words, given) <= len(given):
        titles, rows = _without_header([*best.titles, best.header, *best.rows])
        names = _given_names(rows, given, name)
        first = stop = rows[0].start
    else:
        _refuse_headerless(best, name, options.expected)
        titles, rows, names = best.titles, best.rows, _names(best, lines, name, notes)
        first, stop = best.header.start, best.header.stop
        header = b"".join(raw[first:stop]).rstrip(b"\r\n")
    if titles:
        notes.insert(
            0,
            f"The {'header' if header else 'first row'} of {name} is on line {first + 1}. What "
            f"stands above it was skipped, starting with {_quoted(titles[0])}.",
        )
    for row in _descriptions(rows, options.markers):
        rows, stop = rows[1:], row.stop
        notes.append(
            f"Line {row.start + 1} of {name} was skipped, as it fits none of the values under it "
            f"and seems to describe the columns: {_quoted(row)}."
        )
    padded = _is_padded(best.separator, rows, lines)
    if padded:
        notes.append(f"Spaces after the separators in {name} were ignored.")
    return TextLayout(
        separator=best.separator,
        names=tuple(names),
        header=header,
        offset=sum(map(len, raw[:stop])),
        line=stop + 1,
        padded=padded,
        aligned=best.aligned,
        notes=tuple(notes),
    )


def _best_attempt(
    lines: list[str], separator: str | None, options: TextOptions, name: str
) -> _Attempt:
    marks = separator or [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    expected = [*options.expected, *options.columns]
    ways = [(mark, False) for mark in marks or ","]
    widths = {len(row.cells) for row in _split(lines, " ", aligned=True)}
    # Spaces are in much text, so unasked they part columns only where every line agrees.
    if separator == " " or (not marks and len(widths) == 1 and min(widths) > 2):
        ways.insert(0, (" ", True))
    attempts = (_attempt(lines, mark, aligned, expected) for mark, aligned in ways)
    best = max(filter(None, attempts), key=_Attempt.merit, default=None)
    if best is None:
        if any('"' in line for line in lines):
            raise InputError(f"A quote at the top of {name} is never closed. Close or remove it.")
        raise no_rows(name)
    return best


def without_end_spaces(line: str) -> str:
    return line.rstrip(" \r\n") + "\n"


def _quoted(row: _Row) -> str:
    return excerpt(" ".join(row.cells).strip())


def checked_separator(given: str) -> str:
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(
            f"{given!r} cannot be the separator. Give one character such as , or ; or the word tab."
        )
    return separator


def _first_lines(text: bytes) -> list[bytes]:
    """Enough lines to judge by, however many empty ones come first."""
    blank = len(text[:100_000]) - len(text[:100_000].lstrip(b" \t\r\n,;"))
    count = _SAMPLE_LINES + len(text[:blank].splitlines())
    return [match[0] for match in islice(_LINE.finditer(text), count)]


def _attempt(
    lines: list[str], separator: str, aligned: bool, expected: Sequence[str]
) -> _Attempt | None:
    rows = _split(lines, separator, aligned=aligned)
    if not rows:
        return None
    width = _usual_width(rows)
    fullest = min(width, max(row.filled for row in rows))
    # A title fills few cells. The empty name of a saved index does not count against a header.
    wide = [row for row in rows if 2 * row.filled + (not row.cells[0]) > fullest]
    header = _likely_header(wide, width)
    hits = hits_among(header.cells, expected)
    # A name in many rows, or beside numbers, is a value that the user took for a column.
    naming = [row for row in wide[:20] if hits_among(row.cells, expected) > hits]
    if len(naming) == 1 and not _numbers(naming[0]):
        header, hits = naming[0], hits_among(naming[0].cells, expected)
    place = rows.index(header)
    return _Attempt(separator, aligned, rows[:place], header, rows[place + 1 :], hits)


def _split(lines: list[str], separator: str, *, aligned: bool) -> list[_Row]:
    """The rows that hold something, up to the first that cannot be split."""
    reader = csv.reader(
        map(without_end_spaces, lines) if aligned else lines,
        delimiter=separator,
        skipinitialspace=aligned or separator != " ",
    )
    rows, start = [], 0
    try:
        for cells in reader:
            if filled := len(cells) - cells.count(""):
                rows.append(_Row(start, reader.line_num, cells, filled))
            start = reader.line_num
    except csv.Error:
        pass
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
        if row is not wide[0] and _numbers(row):
            break
        if len(row.cells) == width and not row.cells[0].startswith("# "):
            return row
    return wide[0]


def _is_number(cell: str) -> bool:
    return bool(cell) and Spelling(decimal="").number(cell) is not None


def _numbers(row: _Row) -> int:
    return sum(map(_is_number, row.cells))


def _columns_under(top: _Row, rows: list[_Row]) -> Iterator[tuple[str, list[str], bool]]:
    """Each filled cell of a row, the values under it, and whether most of those are numbers."""
    spelling = Spelling(untyped=True)
    under = [
        row.cells for row in rows if len(row.cells) == len(top.cells) and row.cells != top.cells
    ]
    for cell, *cells in zip(top.cells, *under, strict=True):
        if not spelling.is_missing(cell):
            values = [each for each in cells if not spelling.is_missing(each)]
            # Most distinct values, so that a marker such as "Exempt" counts once.
            numeric = sum(map(_is_number, distinct := set(values)))
            yield cell, values, 2 * numeric > len(distinct)


def _refuse_headerless(attempt: _Attempt, name: str, expected: Sequence[str]) -> None:
    header = attempt.header
    written = [cell for cell in header.cells if cell]
    # pandas numbers the columns of a frame that has no names.
    if attempt.hits or written == [str(at) for at in range(len(written))]:
        return
    columns = list(_columns_under(header, attempt.rows))
    words = [(cell, values, numeric) for cell, values, numeric in columns if not _is_number(cell)]
    recurring = sum(cell in values for cell, values, _ in words)
    naming = sum(numeric and cell not in values for cell, values, numeric in words)
    # Years make good names, so some numbers tell only where the wanted names are absent too.
    numbers = _numbers(header) if expected else 0
    if _numbers(header) == header.filled or (not naming and numbers) or recurring > naming:
        raise InputError(
            f"Line {header.start + 1} of {name} holds values, where the column names should be: "
            f"{_quoted(header)}. If the file has no header, name its {len(header.cells):,} columns "
            "with --columns A,B,... Otherwise check the names that you gave, and --separator."
        )


def _without_header(rows: list[_Row]) -> tuple[list[_Row], list[_Row]]:
    """The titles, which fill few cells, and the rows after them."""
    width = _usual_width(rows)

    def is_title(row: _Row) -> bool:
        if len(row.cells) != width:
            return 2 * row.filled <= width or row.cells[0].startswith("#")
        # A spreadsheet pads a title to the width of the rows.
        return width > 2 and row.filled == 1 and bool(row.cells[0]) and not _numbers(row)

    start = next((at for at, row in enumerate(rows) if not is_title(row)), 0)
    return rows[:start], rows[start:]


def _given_names(rows: list[_Row], names: Sequence[str], name: str) -> list[str]:
    """The user's names, and none for the empty fields that a separator after each row makes."""
    width = _usual_width(rows)
    beyond = (row.cells[len(names) :] for row in rows if len(row.cells) == width)
    if width < len(names) or any(map(any, beyond)):
        raise InputError(
            f"--columns gives {len(names):,} names, but the rows of {name} have {width:,} "
            f"field{'s' * (width != 1)}, as in {_quoted(rows[0])}. Give one name per field, or "
            "name the file's --separator."
        )
    return [*names, *[""] * (width - len(names))]


def _descriptions(rows: list[_Row], markers: Sequence[str]) -> Iterator[_Row]:
    """The first rows, as long as nothing in them could be a case's value."""
    for place, row in enumerate(rows[:_MOST_DESCRIPTIONS]):
        if _numbers(row) or any(cell.strip() in markers for cell in row.cells):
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


def _is_padded(separator: str, rows: list[_Row], lines: list[str]) -> bool:
    if separator == " " or not rows:
        return False
    text = re.sub(r'"[^"]*"', "", "".join(lines[rows[0].start : rows[-1].stop]))
    mark = re.escape(separator)
    return f"{separator} " in text and not re.search(rf"{mark}[^ \r\n{mark}]", text)


def _names(attempt: _Attempt, lines: list[str], name: str, notes: list[str]) -> list[str]:
    """The header's names, fitted to rows that all have one field more or fewer."""
    names = [cell.strip() for cell in attempt.header.cells]
    rows = attempt.rows
    width = _usual_width(rows) if rows else len(names)
    if width < len(names) and not any(names[width:]):
        return names[:width]
    usual = [row for row in rows if len(row.cells) == width]
    if width <= len(names) or any(len(row.cells) == len(names) for row in rows):
        return names
    if not any(any(row.cells[len(names) :]) for row in usual):
        return names + [""] * (width - len(names))
    # R's write.table starts each row with its quoted name, and gives that column no header.
    named = {row.cells[0] for row in usual if re.match(r'"\d+"', lines[row.start])}
    if width == len(names) + 1 and len(named) == len(usual):
        notes.append(f"The first field in each row of {name} was taken to be a row number.")
        return ["", *names]
    return names
