"""The fields of a model file: typed access, and Universal Binary JSON."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Floats, Ints
from fairverify._limits import MAX_NESTING, MAX_NODES
from fairverify._models.readers.trees import check_size

# Lists with an entry for each node, or for each leaf: a JSON tree's, XGBoost's and CatBoost's.
_NODES_PER_ENTRY = {b"children_left": 1, b"left_children": 1, b"leaf_values": 2}
# Keys that stand once at each split of a nested tree: LightGBM's and CatBoost's.
_SPLIT_KEYS = (b'"left_child"', b'"left"')
_INTEGERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8"}
_NUMBERS = {key: np.dtype(kind) for key, kind in {**_INTEGERS, b"d": ">f4", b"D": ">f8"}.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def described(error: BaseException) -> str:
    """Another library's error, on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def check_json_size(content: bytes) -> None:
    """Count nodes in the text, since parsed they take many times its size."""
    if len(content) < MAX_NODES:
        return
    # Without its zero bytes, the JSON syntax of UTF-16 and UTF-32 is that of UTF-8.
    text = content.replace(b"\0", b"")
    counts = [2 * sum(text.count(key) for key in _SPLIT_KEYS)]
    for key, nodes_each in _NODES_PER_ENTRY.items():
        starts = (found.end() for found in re.finditer(rb'"%b"\s*:\s*\[' % key, text))
        entries = sum(text.count(b",", start, text.find(b"]", start)) + 1 for start in starts)
        counts.append(entries * nodes_each)
    try:
        check_size(text.count(b'"signature"'), max(counts))
    except Unreadable as error:
        # Loading it in order to call it would fill the memory just the same.
        raise InputError(str(error)) from None


def whole_numbers(fields: Any, key: str) -> Ints:
    return _array(fields, key, "biu", "whole numbers").astype(np.int64)


def numbers(fields: Any, key: str) -> Floats:
    return _array(fields, key, "iuf", "numbers").astype(np.float64)


def _array(fields: Any, key: str, kinds: str, expected: str) -> NDArray[Any]:
    array = np.asarray(fields.get(key))
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise InputError(f"The model is malformed: {key!r} must list {expected}. Export it again.")
    return array


def decode_ubjson(content: bytes) -> Any:
    """The document, with numpy arrays for typed arrays of numbers."""
    decoder = _Decoder(content)
    document = decoder.value(0)
    if decoder.position != len(content):
        decoder.fail("has data after its end")
    return document


@dataclass
class _Decoder:
    content: bytes
    position: int = 0

    def value(self, depth: int) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._numbers(marker, 1).item()
        if marker == b"S":
            return self._text()
        if depth > MAX_NESTING:
            self.fail(f"is nested more deeply than the limit of {MAX_NESTING} levels")
        if marker == b"{":
            return {self._text(): self.value(depth + 1) for _ in self._entries(b"}")}
        if marker != b"[":
            return _CONSTANTS[marker]
        if not self._skips(b"$"):
            return [self.value(depth + 1) for _ in self._entries(b"]")]
        if (marker := self._take(1)) not in _NUMBERS or not self._skips(b"#"):
            self.fail("has a typed array that is not of numbers")
        return self._numbers(marker, self._length())

    def fail(self, reason: str) -> NoReturn:
        raise InputError(f"Its UBJSON {reason}, at byte {self.position:,}. Export it again.")

    def _entries(self, end: bytes) -> Iterable[object]:
        """Once for each entry of a container, which has either a count or an end."""
        return range(self._length()) if self._skips(b"#") else iter(lambda: self._skips(end), True)

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        return int.from_bytes(self._take(int(_INTEGERS[self._take(1)][-1])))

    def _numbers(self, marker: bytes, count: int) -> Any:
        return np.frombuffer(self._take(count * _NUMBERS[marker].itemsize), _NUMBERS[marker])

    def _skips(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def _take(self, size: int) -> bytes:
        if size > len(self.content) - self.position:
            self.fail("is cut short")
        self.position += size
        return self.content[self.position - size : self.position]
