"""Trees, category sets and classes as a library stores them, checked before any use."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Value
from fairverify._limits import MAX_DEPTH, MAX_NODES, MAX_TREES
from fairverify._models.readers.features import Feature, Step

_NODES_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class RawTree:
    """A row goes left when its feature is at most the threshold; NaN follows `missing_left`.

    Node 0 is the root and a leaf has both children `LEAF`. Write `x < t` with the float before `t`,
    and a set of categories with `CategorySets`.
    """

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Bools
    # One row per node, as in the IR.
    value: Floats


def check_size(trees: int, nodes: int = 0) -> None:
    if trees > MAX_TREES:
        raise Unreadable(f"The model has {trees:,} trees; the limit is {MAX_TREES:,}.")
    if nodes > MAX_NODES:
        raise Unreadable(f"The model has {nodes:,} nodes; the limit is {MAX_NODES:,}.")


def checked(tree: RawTree, feature_count: int) -> RawTree:
    """The nodes that the root reaches, parents first, or an error if they do not form a tree."""
    return _checked_together([tree], feature_count)[0]


def in_node_order(tree: RawTree, stored: Any) -> Floats:
    """Put a number that is stored for each node in the order of the checked tree."""
    return checked(replace(tree, value=np.asarray(stored, np.float64)), MAX_NODES).value


def all_checked(trees: Sequence[RawTree], feature_count: int) -> list[RawTree]:
    """`checked` for each. Small trees go in lots, since each call of numpy has a fixed cost."""
    step = len(trees) * _NODES_AT_ONCE // (sum(len(tree.left) for tree in trees) + 1) + 1
    lots = (trees[first : first + step] for first in range(0, len(trees), step))
    return [tree for lot in lots for tree in _checked_together(lot, feature_count)]


def parted(joined: RawTree, sizes: Iterable[int]) -> list[RawTree]:
    """The trees of these sizes, whose arrays stand end to end."""
    arrays, ends = vars(joined).values(), pairwise(accumulate(sizes, initial=0))
    return [RawTree(*[array[start:stop] for array in arrays]) for start, stop in ends]


def _checked_together(trees: Sequence[RawTree], feature_count: int) -> list[RawTree]:
    by_field = list(zip(*(vars(tree).values() for tree in trees), strict=True))
    sizes = [len(tree.left) for tree in trees]
    if 0 in sizes or any([*map(len, arrays)] != sizes for arrays in by_field):
        malformed("its arrays are empty or differ in length")
    nodes = RawTree(*map(np.concatenate, by_field))
    roots = np.cumsum([0, *sizes[:-1]])
    root, size = np.repeat(roots, sizes), np.repeat(sizes, sizes)
    inner = (nodes.left != LEAF) | (nodes.right != LEAF)
    for name, indices, count in (
        ("left child", nodes.left, size),
        ("right child", nodes.right, size),
        ("feature", nodes.feature, np.full_like(size, feature_count)),
    ):
        if (wrong := np.flatnonzero(inner & ((indices < 0) | (indices >= count)))).size:
            node, index, last = wrong[0] - root[wrong[0]], indices[wrong[0]], count[wrong[0]] - 1
            malformed(f"node {node} has {name} {index}, outside 0 to {last}")

    children = np.array([nodes.left, nodes.right], np.int64) + root
    order = _parents_first(children, inner, roots, root)
    inner, threshold, value = inner[order], nodes.threshold[order], nodes.value[order]
    if np.isnan(threshold[inner]).any():
        malformed("a threshold is not a number")
    if not np.isfinite(value[~inner]).all():
        malformed("a leaf value is not a finite number")
    kept = np.diff([*root[order].searchsorted(roots).tolist(), len(order)])
    position = np.zeros(len(root), np.int32)
    position[order] = np.arange(len(order)) - np.repeat(kept.cumsum() - kept, kept)
    left, right = (np.where(inner, position[side[order]], LEAF) for side in children)
    feature = np.where(inner, nodes.feature[order], LEAF)
    reached = RawTree(left, right, feature, threshold, nodes.missing_left[order], value)
    return parted(reached, kept.tolist())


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
    started = (replace(t, value=bases + t.value.astype(bases.dtype)) for t in placed[:1])
    return [*started, *placed[1:]]


def malformed(reason: str) -> NoReturn:
    raise InputError(f"The tree is malformed: {reason}. Export the model again.")


# Members are at most this, and other codes are above it.
SET_THRESHOLD = 0.5


class CategorySets:
    """Numbers each distinct set as a feature that comes after the model's own."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._own = list(features)
        self._sets: dict[tuple[int, tuple[int, ...]], int] = {}

    def feature_for(self, feature: int, members: Iterable[int]) -> int:
        if not 0 <= feature < len(self._own):
            malformed(f"a node has feature {feature}, outside 0 to {len(self._own) - 1}")
        key = (feature, tuple(members))
        return self._sets.setdefault(key, len(self._own) + len(self._sets))

    def check_own(self, features: Ints) -> None:
        """Stop a stored index from pointing past the model's own features, at a set."""
        if features.size and features.max() >= len(self._own):
            malformed(f"a node has feature {features.max()}, outside 0 to {len(self._own) - 1}")

    def features(self, *, members_left: bool = True) -> list[Feature]:
        """The model's own features and then the sets. A code is its value rounded towards zero."""
        codes: dict[int, set[int]] = defaultdict(set)
        for feature, members in self._sets:
            codes[feature].update(members)
        whole = {at: self._own[at].then(_truncation(used)) for at, used in codes.items()}
        sets = (whole[at].then(_membership(members, members_left)) for at, members in self._sets)
        return [*self._own, *sets]


def bitset_members(words: Ints) -> list[int]:
    """The positions of the set bits in 32-bit words, lowest first."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    members: list[int] = np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()
    return members


def _truncation(codes: set[int]) -> Step:
    ends = {math.nextafter(code + side, -math.inf) for code in codes for side in (0, 1)}
    return Step(np.trunc, breaks=(-1.0, *ends))


def _membership(members: tuple[int, ...], members_left: bool) -> Step:
    # The closing infinity gives every value, NaN too, a place to be compared at.
    ordered = np.array([*sorted(members), math.inf, math.nan])

    def side(codes: Floats) -> Floats:
        is_member = (ordered[ordered.searchsorted(codes)] == codes) & (codes != math.inf)
        return np.where(np.isnan(codes), math.nan, is_member != members_left)

    return Step(side)


def two_classes(classes: Iterable[object]) -> tuple[Value, Value]:
    found = [label.item() if isinstance(label, np.generic) else label for label in classes]
    if len(found) > 2:
        raise Unreadable(f"The model is multiclass ({listing(found)}).")
    labels = [label for label in found if isinstance(label, Value) and label == label]
    if len(set(labels)) != 2:
        raise InputError(f"The model needs two distinct classes, but has [{listing(found)}].")
    return labels[0], labels[1]


def leaf_classes(shares: Floats, threshold: float | None) -> Floats:
    """Each node's class as an IR leaf value. Without a threshold, a tie goes to the first class."""
    second = shares[:, 1] > shares[:, 0] if threshold is None else shares[:, 1] >= threshold
    return second.astype(np.float64)[:, None]
