"""The fields of a model file: typed access, and Universal Binary JSON."""

import re
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Floats, Ints
from fairverify._limits import MAX_NESTING, MAX_NODES
from fairverify._models.readers.trees import check_size

# Lists with an entry for each node, or for each leaf: a JSON tree's, XGBoost's and CatBoost's.
_LISTED_BY_NODE = {
    b"children_left": 1,
    b"children_right": 1,
    b"left_children": 1,
    b"leaf_values": 2,
}
# Keys that stand once at each split of a nested tree: LightGBM's and CatBoost's.
_SPLIT_KEYS = (b'"left_child"', b'"left"')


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
    for key, nodes_each in _LISTED_BY_NODE.items():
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
    try:
        array = np.asarray(fields[key])
    except (KeyError, ValueError):
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise InputError(f"The model is malformed: {key!r} must list {expected}. Export it again.")
    return array


_INTEGERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8"}
_NUMBERS = {**_INTEGERS, b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def decode_ubjson(content: bytes) -> Any:
    """The document, with numpy arrays for typed arrays of numbers."""
    decoder = _Decoder(content)
    document = decoder.value(0)
    if decoder.position != len(content):
        decoder.fail("has data after its end")
    return document


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def value(self, depth: int) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker not in (b"[", b"{"):
            self.fail(f"has the unknown marker {marker!r}")
        if depth > MAX_NESTING:
            self.fail(f"is nested more deeply than the limit of {MAX_NESTING} levels")
        return self._list(depth + 1) if marker == b"[" else self._object(depth + 1)

    def fail(self, reason: str) -> NoReturn:
        raise InputError(f"Its UBJSON {reason}, at byte {self.position:,}. Export it again.")

    def _list(self, depth: int) -> Any:
        if self._skip(b"$"):
            marker = self._take(1)
            if marker not in _NUMBERS or not self._skip(b"#"):
                self.fail("has a typed array that is not of numbers")
            return self._numbers(marker, self._length())
        if self._skip(b"#"):
            return [self.value(depth) for _ in range(self._length())]
        items = []
        while not self._skip(b"]"):
            items.append(self.value(depth))
        return items

    def _object(self, depth: int) -> dict[str, Any]:
        if self._skip(b"#"):
            return {self._text(): self.value(depth) for _ in range(self._length())}
        fields = {}
        while not self._skip(b"}"):
            key = self._text()
            fields[key] = self.value(depth)
        return fields

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        marker = self._take(1)
        if marker not in _INTEGERS:
            self.fail("has a length that is not a whole number")
        length = int.from_bytes(self._take(int(_INTEGERS[marker][-1])), signed=marker != b"U")
        if length < 0:
            self.fail("has a negative length")
        return length

    def _numbers(self, marker: bytes, count: int) -> Any:
        dtype = np.dtype(_NUMBERS[marker])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype)

    def _skip(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def _take(self, size: int) -> bytes:
        if size > len(self.content) - self.position:
            self.fail("is cut short")
        self.position += size
        return self.content[self.position - size : self.position]
