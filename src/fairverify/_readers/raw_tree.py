"""A tree as its library stores it, checked before anything walks it."""

from dataclasses import dataclass, fields
from typing import NoReturn

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._limits import MAX_DEPTH, MAX_NODES, MAX_TREES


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
        raise InputError(f"The model has {trees:,} trees; the limit is {MAX_TREES:,}.")
    if nodes > MAX_NODES:
        raise InputError(f"The model has {nodes:,} nodes; the limit is {MAX_NODES:,}.")


def checked(tree: RawTree, feature_count: int) -> RawTree:
    """The nodes that the root reaches, parents first, or an error if they do not form a tree."""
    size = len(tree.left)
    if size == 0 or any(len(getattr(tree, field.name)) != size for field in fields(tree)):
        malformed("its arrays are empty or differ in length")
    inner = (tree.left != LEAF) | (tree.right != LEAF)
    for name, indices, count in (
        ("left child", tree.left, size),
        ("right child", tree.right, size),
        ("feature", tree.feature, feature_count),
    ):
        if (wrong := np.flatnonzero(inner & ((indices < 0) | (indices >= count)))).size:
            malformed(f"node {wrong[0]} has {name} {indices[wrong[0]]}, outside 0 to {count - 1}")

    order = _parents_first(tree, inner)
    inner = inner[order]
    if np.isnan(tree.threshold[order][inner]).any():
        malformed("a threshold is not a number")
    if not np.isfinite(tree.value[order][~inner]).all():
        malformed("a leaf value is not a finite number")
    position = np.zeros(size, np.int32)
    position[order] = np.arange(len(order))
    left, right = (np.where(inner, position[side[order]], LEAF) for side in (tree.left, tree.right))
    feature = np.where(inner, tree.feature[order], LEAF)
    return RawTree(
        left, right, feature, tree.threshold[order], tree.missing_left[order], tree.value[order]
    )


def _parents_first(tree: RawTree, inner: Bools) -> Ints:
    visits = np.zeros(len(inner), np.int64)
    levels: list[Ints] = []
    level: Ints = np.zeros(1, np.int64)
    while level.size:
        np.add.at(visits, level, 1)
        if (again := level[visits[level] > 1]).size:
            malformed(f"node {again[0]} is reached twice, by a cycle or from two parents")
        if len(levels) > MAX_DEPTH:
            raise InputError(f"A tree is deeper than the limit of {MAX_DEPTH:,} levels.")
        levels.append(level)
        parents = level[inner[level]]
        level = np.concatenate([tree.left[parents], tree.right[parents]])
    # Keeping the library's numbering lets users find a reported leaf in their own model.
    stored = np.flatnonzero(visits)
    parents = stored[inner[stored]]
    if (np.minimum(tree.left[parents], tree.right[parents]) > parents).all():
        return stored
    return np.concatenate(levels)


def malformed(reason: str) -> NoReturn:
    raise InputError(f"The tree is malformed: {reason}. Export the model again.")
