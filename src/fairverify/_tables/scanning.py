"""Checking the shape of CSV text at memory speed.

polars pads short rows and is lenient about quotes, so it gets only text that passes here. Each kind
of byte becomes a bit mask, 64 bytes to a word, and rows are measured by counting bits.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairverify._ir.arrays import Bools, Ints

Mask = NDArray[np.uint64]
# Bytes compared at a time, so that the comparisons stay in the cache.
_STRIDE = 1 << 18
_LF, _CR, _QUOTE, _SPACE = b'\n\r" '


@dataclass(frozen=True, eq=False)
class Shape:
    """One entry for each complete row."""

    # The offset after the row's line end, and how many lines lie before that offset.
    stops: Ints
    lines: Ints
    fields: Ints
    blank: Bools


def scan(text: bytes, separator: str) -> Shape | None:
    """Measure the rows. None if a quote or a carriage return is where RFC 4180 allows none."""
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


def _count_before(mask: Mask, offsets: Ints) -> Ints:
    words = offsets >> 6
    later = np.bitwise_count(mask[words] >> (offsets & 63).astype(np.uint64))
    counts: Ints = np.cumsum(np.bitwise_count(mask), dtype=np.int64)[words] - later
    return counts
