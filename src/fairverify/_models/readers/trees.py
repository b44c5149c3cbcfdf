"""Trees, classes and fields as a model file stores them, checked before any use."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Value
from fairverify._limits import MAX_DEPTH, MAX_NESTING, MAX_NODES, MAX_TREES

_NODES_AT_ONCE = 20_000
_ARRAYS = attrgetter("left", "right", "feature", "threshold", "missing_left", "value")
# Lists with an entry for each node, or for each leaf: a JSON tree's, XGBoost's and CatBoost's.
_NODES_PER_ENTRY = {b"children_left": 1, b"left_children": 1, b"leaf_values": 2}
# Keys that stand once at each split of a nested tree: LightGBM's and CatBoost's.
_SPLIT_KEYS = (b'"left_child"', b'"left"')
_INTEGERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8"}
_NUMBERS = {key: np.dtype(kind) for key, kind in {**_INTEGERS, b"d": ">f4", b"D": ">f8"}.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


@dataclass(eq=False)
class RawTree:
    """A row goes left when its feature is at most the threshold; NaN follows `missing_left`.

    Node 0 is the root and a leaf has both children `LEAF`. Write `x < t` with the float before `t`.
    """

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Bools
    # One row per node, as in the IR.
    value: Floats
    # For nodes that test a set of category codes in place of a threshold: those codes.
    sets: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # How many training rows reached each node, if that is stored.
    counts: Any = None


def check_size(trees: int, nodes: int = 0) -> None:
    if trees > MAX_TREES:
        raise Unreadable(f"The model has {trees:,} trees; the limit is {MAX_TREES:,}.")
    if nodes > MAX_NODES:
        raise Unreadable(f"The model has {nodes:,} nodes; the limit is {MAX_NODES:,}.")


def all_checked(trees: Sequence[RawTree], feature_count: int) -> list[RawTree]:
    """Each tree's nodes that its root reaches, parents first. Stops unless they form a tree."""
    # Small trees go in lots, since each call of numpy has a fixed cost.
    step = len(trees) * _NODES_AT_ONCE // (sum(len(tree.left) for tree in trees) + 1) + 1
    lots = (trees[first : first + step] for first in range(0, len(trees), step))
    return [tree for lot in lots for tree in _checked_together(lot, feature_count)]


def _checked_together(trees: Sequence[RawTree], feature_count: int) -> list[RawTree]:
    by_field = list(zip(*map(_ARRAYS, trees), strict=True))
    sizes = [len(tree.left) for tree in trees]
    if 0 in sizes or any([*map(len, arrays)] != sizes for arrays in by_field):
        malformed("its arrays are empty or differ in length")
    joined: Any = map(np.concatenate, by_field)
    nodes = RawTree(*joined)
    roots = np.cumsum([0, *sizes[:-1]])
    root, size = np.repeat(roots, sizes), np.repeat(sizes, sizes)
    inner = (nodes.left != LEAF) | (nodes.right != LEAF)
    for name, indices, count in (
        ("left child", nodes.left, size),
        ("right child", nodes.right, size),
        ("feature", nodes.feature, np.full_like(size, feature_count)),
    ):
        if (wrong := np.flatnonzero(inner & ((indices < 0) | (indices >= count)))).size:
            node = wrong[0] - root[wrong[0]]
            index = indices[wrong[0]]
            last = count[wrong[0]] - 1
            malformed(f"node {node} has {name} {index}, outside 0 to {last}")

    children = np.array([nodes.left, nodes.right], np.int64) + root
    order = _parents_first(children, inner, roots, root)
    inner = inner[order]
    threshold = nodes.threshold[order]
    value = nodes.value[order]
    if np.isnan(threshold[inner]).any():
        malformed("a threshold is not a number")
    if not np.isfinite(value[~inner]).all():
        malformed("a leaf value is not a finite number")
    starts = [*root[order].searchsorted(roots).tolist(), len(order)]
    position = np.zeros(len(root), np.int32)
    position[order] = np.arange(len(order)) - np.repeat(starts[:-1], np.diff(starts))
    left, right = (np.where(inner, position[side[order]], LEAF) for side in children)
    feature = np.where(inner, nodes.feature[order], LEAF)
    arrays: Any = left, right, feature, threshold, nodes.missing_left[order], value
    return [RawTree(*[array[start:stop] for array in arrays]) for start, stop in pairwise(starts)]


def _parents_first(children: Ints, inner: Bools, roots: Ints, root: Ints) -> Ints:
    """The nodes that are reached, tree by tree. `root` has that of each node."""
    visits = np.zeros(len(inner), np.int64)
    levels: list[Ints] = []
    level = roots
    while level.size:
        np.add.at(visits, level, 1)
        if (again := level[visits[level] > 1]).size:
            node = again[0] - root[again[0]]
            malformed(f"node {node} is reached twice, by a cycle or from two parents")
        if len(levels) > MAX_DEPTH:
            raise InputError(f"A tree is deeper than the limit of {MAX_DEPTH:,} levels.")
        levels.append(level)
        level = children[:, level[inner[level]]].ravel()
    # Keeping the library's numbering lets users find a reported leaf in their own model.
    stored = np.flatnonzero(visits)
    parents = stored[inner[stored]]
    is_late = children[:, parents].min(axis=0) < parents
    if not is_late.any():
        return stored
    by_level = np.concatenate(levels)
    is_renumbered = np.isin(root[by_level], root[parents[is_late]])
    return by_level[np.where(is_renumbered, root[by_level], by_level).argsort(kind="stable")]


def by_class(trees: Sequence[RawTree], owners: Sequence[int], bases: NDArray[Any]) -> list[RawTree]:
    """Trees that each add to one of two classes' scores, which start from `bases`, in its type."""
    if not set(owners) <= {0, 1}:
        malformed("a tree belongs to neither class")
    placed = [
        replace(tree, value=tree.value * np.eye(2)[owner])
        for tree, owner in zip(trees, owners, strict=True)
    ]
    placed[0].value = bases + placed[0].value.astype(bases.dtype)
    return placed


def malformed(reason: str) -> NoReturn:
    raise InputError(f"The tree is malformed: {reason}. Export the model again.")


def check_kinds(kinds: Iterable[object], known: Iterable[object]) -> None:
    """Leave a model to be called if it has a kind of split that its reader does not know."""
    if unknown := set(kinds) - set(known):
        raise Unreadable(f"A tree has a split of kind {listing(unknown)}, which is not supported.")


def bitset_members(words: Ints) -> list[int]:
    """The positions of the set bits in 32-bit words, lowest first."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return [*np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()]


def two_classes(classes: Iterable[object]) -> tuple[Value, Value]:
    """The two classes as plain values. A model with more is left to be called."""
    found = [label.item() if isinstance(label, np.generic) else label for label in classes]
    if len(found) > 2:
        raise Unreadable(f"The model is multiclass ({listing(found)}).")
    labels = [label for label in found if isinstance(label, Value) and label == label]
    if len(set(labels)) != 2:
        raise InputError(f"The model needs two distinct classes, but has [{listing(found)}].")
    return labels[0], labels[1]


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
