"""CSV, TSV and their like, streamed. Text is split into rows, and misshapen ones are refused."""

import csv
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Ints
from fairverify._options.shared import TableReading
from fairverify._sources.tables.columns import Column, unmarked
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.layout import TextLayout
from fairverify._sources.tables.table import Table, no_rows
from fairverify._sources.tables.values import Spelling, decimal_mark, excerpt

MAX_ROW_BYTES = 1 << 26
_BITS_OF_BYTE = np.array([byte.bit_count() for byte in range(256)], np.uint8)
Mask = NDArray[np.uint64]
# Bytes compared at a time, so that the comparisons stay in the cache.
_STRIDE = 1 << 18
_LF, _CR, _QUOTE, _SPACE = b'\n\r" '
_MOST_FOOTER_LINES = 30
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|gesamtergebnis|somme"
    r"|suma|total général|итого|合计|合計):?",
    re.I,
)
_REMARK = re.compile(r"#\s|```|(sources?|notes?):|\(\d+ rows?( affected)?\)", re.I)
_EMPTY, _REPEATS = "Empty rows skipped", "Repeats of the header skipped"
_SPANNING = "Rows that span lines"
_read_csv = partial(pl.read_csv, has_header=False, skip_lines=1, infer_schema=False)


class Shape(NamedTuple):
    """One entry for each complete row."""

    # The offset after the row's line end, and how many lines lie before that offset.
    stops: Ints
    lines: Ints
    fields: Ints
    blank: Bools


class Records(NamedTuple):
    """Some rows: the wanted columns, and the line on which each row starts."""

    columns: list[pl.Series]
    lines: Ints
    is_last: bool


class TextTable(Table):
    """Every cell is text, until a column is asked for as numbers."""

    def __init__(self, file: TableFile, options: TableReading, expected: Sequence[str]) -> None:
        if options.decimal not in (None, ".", ","):
            raise InputError(f"{options.decimal!r} cannot be the decimal mark. Give . or , for it.")
        self._text, self._options = file, options
        notes: list[str] = []
        blocks = file.text(options.encoding, notes)
        top = next(blocks, b"")
        self._layout = layout = TextLayout(top, file.name, options, expected)
        reader = RecordReader(layout, file.name, range(len(layout.names)), options.na)
        first = next(reader.read(chain([top], blocks)), None)
        if first is None:
            raise no_rows(file.name)
        super().__init__(layout.names, first.columns, None if first.is_last else self._pass, file)
        self._first_lines = first.lines
        self.note(*notes, *layout.notes)
        # With commas between fields, only a quoted number can hold one.
        may_vary = layout.separator != "," or b'"' in top[layout.offset :]
        decimal = options.decimal or (
            decimal_mark(first.columns, layout.separator) if may_vary else "."
        )
        if decimal == "," and not options.decimal:
            self.note(f"Numbers in {self.name} were read with a decimal comma.")
        self.spelling = Spelling(untyped=True, decimal=decimal, padded=layout.padded)
        if first.is_last:
            self.note(*reader.notes)

    def place(self, row: int) -> str:
        if row < len(self._first_lines):
            return self._place_of_line(int(self._first_lines[row]))
        # Only a message needs a row's line, so it is looked for again and not remembered.
        for records in self._records([0], []):
            if row < len(records.lines):
                break
            row -= len(records.lines)
        return self._place_of_line(int(records.lines[row]))

    def _place_of_line(self, line: int) -> str:
        return f"Line {line:,} of {self.name}"

    def _records(self, positions: list[int], notes: list[str]) -> Iterator[Records]:
        reader = RecordReader(self._layout, self.name, positions, self._options.na)
        yield from reader.read(self._text.text(self._options.encoding, notes))
        notes += reader.notes

    def _pass(self, positions: list[int]) -> Iterator[list[pl.Series]]:
        """Parses the next block while the caller works on this one."""
        # Kept apart until the end, so that the order of notes does not depend on threads.
        notes: list[str] = []
        records = self._records(positions, notes)
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(lambda: next(records, None))
            while (current := coming.result()) is not None:
                coming = pool.submit(lambda: next(records, None))
                yield current.columns
        self.note(*notes)


class RecordReader:
    """One pass over a file, for the columns at some positions."""

    def __init__(
        self, layout: TextLayout, name: str, wanted: Sequence[int], markers: Sequence[str]
    ) -> None:
        self._layout, self._name, self._wanted, self._markers = layout, name, [*wanted], markers
        # The text that is still to be split, and the number of its first line.
        self._text, self._line = b"", layout.line
        # For each kind of odd row: how many there were, and the line of the first.
        self._odd: dict[str, tuple[int, int]] = {}
        self._footer: list[str] = []

    def read(self, blocks: Iterator[bytes]) -> Iterator[Records]:
        """`blocks` is all of the file's text, cut anywhere after the header."""
        layout = self._layout
        for block, following in pairwise(chain([next(blocks)[layout.offset :]], blocks, [b""])):
            self._text += block
            if 0 < 4 * len(following) < len(block):
                # A short last block joins the one before it, so that a footer is seen whole.
                continue
            if is_last := not following:
                text, self._footer = _split_footer(self._text.removesuffix(b"\x1a"), layout)
                self._text = text + b"\n" if text and not text.endswith(b"\n") else text
            columns, lines = self._rows_at_once(is_last) or self._rows_one_by_one(is_last)
            if len(self._text) > MAX_ROW_BYTES:
                raise InputError(
                    f"Line {self._line:,} of {self._name} starts a row of more than "
                    f"{MAX_ROW_BYTES >> 20} MB, which is the limit. Look for an open quote."
                )
            if len(lines):
                yield Records([*map(self._cleaned, self._wanted, columns)], lines, is_last)

    @property
    def notes(self) -> list[str]:
        """What the pass has skipped."""
        notes = [
            f"{kind} in {self._name}: {count:,}, from line {line:,}."
            for kind, (count, line) in self._odd.items()
        ]
        skipped = f"A total or remark at the end of {self._name} was skipped"
        return notes + [f"{skipped}: {excerpt(line)}." for line in self._footer]

    def _cleaned(self, position: int, column: pl.Series) -> Column:
        column = column.str.strip_chars_start(" ") if self._layout.padded else column
        return unmarked(column, self._layout.names[position], self._markers)

    def _rows_at_once(self, is_last: bool) -> tuple[list[pl.Series], Ints] | None:
        """Takes the complete rows off the text, if they are all in good form."""
        layout, text = self._layout, self._text
        shape = None if layout.aligned else scan(text, layout.separator)
        may_repeat_header = text.startswith(layout.header) or b"\n" + layout.header in text
        if (
            shape is None
            or shape.blank.all()
            or (is_last and shape.stops[-1] < len(text))
            or ((shape.fields != len(layout.names)) & ~shape.blank).any()
            or (layout.header and may_repeat_header)
        ):
            return None
        changes = np.flatnonzero(np.diff(~shape.blank, prepend=False, append=False))
        runs = np.append(0, shape.stops)[changes].reshape(-1, 2).tolist()
        # A line to skip keeps polars from taking the first bytes for a compressed file.
        rows = b"".join([b"\n", *(memoryview(text)[start:stop] for start, stop in runs)])
        frame = _read_csv(rows, separator=layout.separator, columns=self._wanted)
        if frame.height != np.count_nonzero(~shape.blank):
            raise RuntimeError(f"polars and the scan disagree on the rows of {self._name}")
        lines = self._line + np.append(0, shape.lines[:-1])
        self._count(_EMPTY, lines[shape.blank])
        self._count(_SPANNING, lines[np.diff(shape.lines, prepend=0) > 1])
        self._text, self._line = text[shape.stops[-1] :], self._line + int(shape.lines[-1])
        return frame.get_columns(), lines[~shape.blank]

    def _rows_one_by_one(self, is_last: bool) -> tuple[list[pl.Series], Ints]:
        """The slow way, for text that is faulty or that bends the rules."""
        raw = self._text.splitlines(keepends=True)
        is_cut = not is_last and not self._text.endswith(b"\n")
        reader = self._layout.reader(map(bytes.decode, raw[:-1] if is_cut else raw))
        rows, lines, done = [], [], 0
        try:
            for cells in reader:
                if self._is_data(cells, raw[done], self._line + done, reader.line_num - done):
                    rows.append([cells[position] or None for position in self._wanted])
                    lines.append(self._line + done)
                done = reader.line_num
        except csv.Error as error:
            if is_last or "end of data" not in str(error):
                fault = "a quote that is not closed at the end of its cell"
                advice = "Close it, and double any quote inside a value."
                if b'"' not in raw[done]:
                    fault = f"a cell of more than {csv.field_size_limit():,} characters"
                    advice = "Shorten it, or name the file's --separator."
                raise self._refusal(self._line + done, raw[done], fault, advice) from error
        self._text, self._line = b"".join(raw[done:]), self._line + done
        columns = [pl.Series(column, dtype=pl.String) for column in zip(*rows, strict=True)]
        return columns, np.array(lines, np.int64)

    def _is_data(self, cells: list[str], raw: bytes, line: int, span: int) -> bool:
        layout, width = self._layout, len(self._layout.names)
        is_empty = not "".join(cells).strip(' \t\r\n"')
        if is_empty or raw.rstrip(b"\r\n") == layout.header:
            self._count(_EMPTY if is_empty else _REPEATS, [line])
            return False
        if span > 1:
            self._count(_SPANNING, [line])
        if len(cells) == width:
            return True
        if span > 1:
            advice = "Look for a quote that is not closed on that line."
        elif not layout.header:
            advice = "Give one name per field, or name the file's --separator."
        elif len(cells) < width:
            advice = "Complete or remove the row; the file may have been cut short."
        else:
            advice = f"Put quotes around values that hold {layout.separator!r}."
        named = f"{'the header has' if layout.header else '--columns names'} {width:,}"
        fault = f"{len(cells):,} field{'s' * (len(cells) != 1)}, but {named}"
        raise self._refusal(line, raw, fault, advice)

    def _refusal(self, line: int, raw: bytes, fault: str, advice: str) -> InputError:
        start = excerpt(raw.decode().rstrip())
        return InputError(f"Line {line:,} of {self._name} has {fault}: {start}. {advice}")

    def _count(self, kind: str, lines: Ints | list[int]) -> None:
        if len(lines):
            count, first = self._odd.get(kind, (0, int(lines[0])))
            self._odd[kind] = count + len(lines), first


def _split_footer(text: bytes, layout: TextLayout) -> tuple[bytes, list[str]]:
    """The end of a file without its footer, and the lines of that footer that hold something."""
    tail = text[-200_000:].splitlines(keepends=True)[len(text) > 200_000 :][-_MOST_FOOTER_LINES:]
    rows = [_filled_cells(line, layout.separator) for line in tail]
    cut, footer = len(tail), list[str]()
    while rows and (cells := rows.pop()) is not None:
        if not cells:
            continue
        # A lone sentence is a remark if an empty row parts it from the last row of several cells.
        above = next((row for row in reversed(rows) if row is None or len(row) != 1), None)
        is_set_apart = len(cells) == 1 and " " in cells[0] and above == []
        is_remark = 2 * len(cells) <= len(layout.names) and (
            is_set_apart or _REMARK.match(cells[0])
        )
        if not (is_remark or _is_total(cells, text)):
            break
        cut = len(rows)
        footer.insert(0, " ".join(cells))
    return (text[: -sum(map(len, tail[cut:]))] if footer else text), footer


def _filled_cells(line: bytes, separator: str) -> list[str] | None:
    """None if the line is not a row by itself."""
    try:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=separator))
    except csv.Error:
        return None
    return None if line.count(b'"') % 2 else [cell.strip() for cell in cells if cell.strip()]


def _is_total(cells: list[str], text: bytes) -> bool:
    """A word such as "Total" that no other row has, followed by nothing but numbers."""
    label, *rest = cells
    either = Spelling(decimal="")
    is_labelled = bool(_TOTAL.fullmatch(label)) and text.count(label.encode()) == 1
    return is_labelled and all(either.is_ambiguous(c) or either.number(c) is not None for c in rest)


def scan(text: bytes, separator: str) -> Shape | None:
    """Measures the rows. None if a quote or a carriage return is where RFC 4180 has none.

    polars pads short rows and is lenient about quotes, so it gets only text that passes here. Each
    kind of byte becomes a bit mask, 64 bytes to a word, and rows are measured by counting bits.
    """
    data = np.frombuffer(text, np.uint8)
    feeds, separators = _mask(data, _LF), _mask(data, ord(separator))
    content = _mask(data, _SPACE, np.greater) & ~separators
    returns = _mask(data, _CR) if b"\r" in text else np.zeros_like(feeds)
    ends = feeds
    if b'"' in text:
        quotes = _mask(data, _QUOTE)
        inside = _odd_so_far(quotes)
        borders = feeds | returns | separators | quotes
        may_open = _one_later(borders)
        may_open[0] |= np.uint64(1)
        if (quotes & inside & ~may_open).any() or (_one_later(quotes & ~inside) & ~borders).any():
            return None
        ends, separators, returns = feeds & ~inside, separators & ~inside, returns & ~inside
        content &= ~quotes
    if (_one_later(returns) & ~feeds).any():
        return None
    flags = np.unpackbits(ends.view(np.uint8), bitorder="little").view(np.bool_)
    stops = np.flatnonzero(flags) + 1
    return Shape(
        stops=stops,
        lines=np.arange(1, len(stops) + 1) if ends is feeds else _count_before(feeds, stops),
        fields=np.diff(_count_before(separators, stops), prepend=0) + 1,
        blank=np.diff(_count_before(content, stops), prepend=0) == 0,
    )


def _mask(data: NDArray[np.uint8], byte: int, compare: np.ufunc = np.equal) -> Mask:
    mask = np.zeros(len(data) // 64 + 1, "<u8")
    for start in range(0, len(data), _STRIDE):
        bits = np.packbits(compare(data[start : start + _STRIDE], byte), bitorder="little")
        mask.view(np.uint8)[start // 8 : start // 8 + len(bits)] = bits
    return mask


def _one_later(mask: Mask) -> Mask:
    moved = mask << np.uint64(1)
    moved[1:] |= mask[:-1] >> np.uint64(63)
    return moved


def _odd_so_far(mask: Mask) -> Mask:
    """Where the number of marks up to and including this byte is odd."""
    odd = mask.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << np.uint64(shift)
    carried = np.bitwise_xor.accumulate(odd >> np.uint64(63))
    odd[1:] ^= -carried[:-1]
    return odd


def _bit_count(words: Mask) -> NDArray[np.uint8]:
    if hasattr(np, "bitwise_count"):  # From numpy 2.0.
        return np.bitwise_count(words)
    # The product adds up a word's eight bytes in its highest one.
    sums = _BITS_OF_BYTE.take(words.view(np.uint8)).view(np.uint64) * np.uint64(0x0101010101010101)
    return (sums >> np.uint64(56)).astype(np.uint8)


def _count_before(mask: Mask, offsets: Ints) -> Ints:
    words = offsets >> 6
    later = _bit_count(mask[words] >> (offsets & 63).astype(np.uint64))
    counts: Ints = np.cumsum(_bit_count(mask), dtype=np.int64)[words] - later
    return counts
