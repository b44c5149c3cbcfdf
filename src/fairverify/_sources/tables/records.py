"""Splitting UTF-8 text into rows of text cells, and refusing rows of the wrong shape."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Ints
from fairverify._sources.tables.layout import TextLayout, without_end_spaces
from fairverify._sources.tables.markers import unmarked
from fairverify._sources.tables.values import Spelling, excerpt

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


@dataclass(frozen=True, eq=False)
class Shape:
    """One entry for each complete row."""

    # The offset after the row's line end, and how many lines lie before that offset.
    stops: Ints
    lines: Ints
    fields: Ints
    blank: Bools


@dataclass(frozen=True, eq=False)
class Records:
    """Some rows: the wanted columns, and the line on which each row starts."""

    columns: list[pl.Series]
    lines: Ints
    is_last: bool


class RecordReader:
    """One pass over a file. `notes` says what it skipped."""

    def __init__(
        self, layout: TextLayout, name: str, wanted: Sequence[int], markers: Sequence[str]
    ) -> None:
        self._markers = markers
        self._layout, self._name, self._wanted = layout, name, sorted(wanted)
        self._line = layout.line
        self._skipped: Counter[str] = Counter()
        self._first_line: dict[str, int] = {}
        self._footer: list[str] = []

    def read(self, blocks: Iterator[bytes]) -> Iterator[Records]:
        """`blocks` is the text after the header, cut anywhere."""
        text = b""
        for block, is_last in _with_last_marked(blocks):
            text += block
            if is_last:
                text, self._footer = _split_footer(text.removesuffix(b"\x1a"), self._layout)
                text += b"\n" if text and not text.endswith(b"\n") else b""
            columns, lines, used = self._rows(text, is_last)
            text = text[used:]
            if len(text) > MAX_ROW_BYTES:
                raise InputError(
                    f"{self._place(self._line)} starts a row of more than {MAX_ROW_BYTES >> 20} "
                    "MB, which is the limit. Look for a quote that is never closed."
                )
            if self._layout.padded:
                columns = [column.str.strip_chars_start(" ") for column in columns]
            columns = [
                unmarked(column, self._layout.names[at], self._markers, retype=False)
                for at, column in zip(self._wanted, columns, strict=False)
            ]
            if len(lines):
                yield Records(columns, lines, is_last)

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{what} in {self._name}: {count:,}, from line {self._first_line[what]:,}."
            for what, count in self._skipped.items()
        ]
        return notes + [
            f"A total or remark at the end of {self._name} was skipped: {excerpt(line)}."
            for line in self._footer
        ]

    def _rows(self, text: bytes, is_last: bool) -> tuple[list[pl.Series], Ints, int]:
        """The complete rows at the start of the text, their lines, and the bytes that they take."""
        shape = None if self._layout.aligned else scan(text, self._layout.separator)
        if (
            shape is None
            or not len(shape.stops)
            or (is_last and shape.stops[-1] < len(text))
            or ((shape.fields != len(self._layout.names)) & ~shape.blank).any()
            or self._repeats_header(text, shape)
        ):
            return self._rows_one_by_one(text, is_last)
        lines = self._line + np.concatenate([[0], shape.lines[:-1]])
        self._count("Empty rows skipped", lines[shape.blank])
        self._count("Rows that span lines", lines[np.diff(shape.lines, prepend=0) > 1])
        self._line += int(shape.lines[-1])
        return self._parse(text, shape), lines[~shape.blank], int(shape.stops[-1])

    def _repeats_header(self, text: bytes, shape: Shape) -> bool:
        header = self._layout.header
        data = np.frombuffer(text, np.uint8)
        starts = np.concatenate([[0], shape.stops[:-1]])
        starts = starts[shape.stops - starts > len(header)]
        for offset, byte in enumerate(header[:200]):
            starts = starts[data[starts + offset] == byte]
            if not len(starts):
                return False
        return bool(header)

    def _parse(self, text: bytes, shape: Shape) -> list[pl.Series]:
        if not self._wanted or shape.blank.all():
            return []
        separator, view = self._layout.separator, memoryview(text)
        # A header of our own keeps polars from taking the first bytes for a compressed file.
        letter = "d" if separator == "c" else "c"
        header = separator.join(f'"{letter}{at}"' for at in range(len(self._layout.names)))
        bounds = np.concatenate([[0], shape.stops])
        edges = bounds[np.flatnonzero(np.diff(~shape.blank, prepend=False, append=False))]
        pieces = [view[start:stop] for start, stop in edges.reshape(-1, 2).tolist()]
        frame = pl.read_csv(
            b"".join([f"{header}\n".encode(), *pieces]),
            separator=separator,
            columns=self._wanted,
            infer_schema=False,
        )
        if frame.height != np.count_nonzero(~shape.blank):
            raise RuntimeError(f"polars and the scan disagree on the rows of {self._name}")
        return frame.get_columns()

    def _rows_one_by_one(self, text: bytes, is_last: bool) -> tuple[list[pl.Series], Ints, int]:
        """The slow way, for text that is faulty or that bends the rules."""
        raw = text.splitlines(keepends=True)
        if not is_last and raw and not raw[-1].endswith(b"\n"):
            raw.pop()
        layout = self._layout
        decoded = map(bytes.decode, raw)
        reader = csv.reader(
            map(without_end_spaces, decoded) if layout.aligned else decoded,
            delimiter=layout.separator,
            skipinitialspace=layout.padded or layout.aligned,
            strict=True,
        )
        rows, lines, done = [], [], 0
        try:
            for cells in reader:
                if self._is_data(cells, raw[done], self._line + done, reader.line_num - done):
                    rows.append([cells[at] or None for at in self._wanted])
                    lines.append(self._line + done)
                done = reader.line_num
        except csv.Error as error:
            if is_last or "end of data" not in str(error):
                raise self._bad_quote(self._line + done, raw[done]) from error
        self._line += done
        columns = [pl.Series(column, dtype=pl.String) for column in zip(*rows, strict=True)]
        return columns, np.array(lines, np.int64), sum(map(len, raw[:done]))

    def _is_data(self, cells: list[str], raw: bytes, line: int, span: int) -> bool:
        if not "".join(cells).strip(' \t\r\n"'):
            self._count("Empty rows skipped", [line])
            return False
        if raw.rstrip(b"\r\n") == self._layout.header:
            self._count("Repeats of the header skipped", [line])
            return False
        if span > 1:
            self._count("Rows that span lines", [line])
        width = len(self._layout.names)
        if len(cells) != width:
            advice = (
                "Complete or remove the row; the file may have been cut short."
                if len(cells) < width
                else f"Put quotes around values that hold {self._layout.separator!r}."
            )
            raise InputError(
                f"{self._place(line)} has {len(cells):,} field{'s' * (len(cells) != 1)}, but "
                f"{'the header has' if self._layout.header else '--columns names'} {width:,}: "
                f"{excerpt(raw.decode().rstrip())}. "
                + ("Look for a quote that is not closed on that line." if span > 1 else advice)
            )
        return True

    def _bad_quote(self, line: int, raw: bytes) -> InputError:
        if b'"' not in raw:
            return InputError(
                f"{self._place(line)} has a cell of more than {csv.field_size_limit():,} "
                "characters. Shorten it, or name the file's --separator."
            )
        return InputError(
            f"{self._place(line)} has a quote that is not closed at the end of its cell: "
            f"{excerpt(raw.decode().rstrip())}. Close it, and double any quote inside a value."
        )

    def _count(self, what: str, lines: Ints | list[int]) -> None:
        if len(lines):
            self._skipped[what] += len(lines)
            self._first_line.setdefault(what, int(lines[0]))

    def _place(self, line: int) -> str:
        return f"Line {line:,} of {self._name}"


def _with_last_marked(blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """A short last block joins the one before it, so that a footer is seen whole."""
    held, short = next(blocks, b""), b""
    for block in blocks:
        if not short and 4 * len(block) < len(held):
            short = block
            continue
        yield held, False
        held, short = short + block, b""
    yield held + short, True


def _split_footer(text: bytes, layout: TextLayout) -> tuple[bytes, list[str]]:
    """The end of a file without its footer, and the lines of that footer that hold something."""
    tail = text[-200_000:].splitlines(keepends=True)[len(text) > 200_000 :][-_MOST_FOOTER_LINES:]
    cut, footer = len(tail), list[str]()
    for line in reversed(range(len(tail))):
        cells = _cells(tail[line], layout)
        if cells is None:
            break
        if cells:
            set_apart = len(cells) == 1 and _is_set_apart(tail[:line], layout)
            if not (_is_total(cells, text) or _is_remark(cells, set_apart, layout)):
                break
            cut = line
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


def scan(text: bytes, separator: str) -> Shape | None:
    """Measure the rows. None if a quote or a carriage return is where RFC 4180 allows none.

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
