"""Rules as chains of splits, and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._ir.model import LEAF, Model, Sum, Tree


@dataclass(frozen=True)
class Chain:
    """A rule fires when every one of its splits goes left, and then adds `votes` to the total."""

    splits: tuple[int, ...]
    # Those for the second class minus those for the first.
    votes: int


def chain_tree(splits: Sequence[int], votes: int) -> Tree:
    """Node `i` tests condition `i`; then come the leaf that fires and the leaves that do not."""
    count = len(splits)
    left, right, split = np.full((3, 2 * count + 1), LEAF, np.int32)
    left[:count] = np.arange(1, count + 1)
    right[:count] = left[:count] + count
    split[:count] = splits
    value = np.zeros((2 * count + 1, 1))
    value[count] = votes
    return Tree(left, right, split, value)


def chains(model: Model) -> list[Chain]:
    found = []
    for tree in model.trees:
        node, splits = 0, []
        while tree.split[node] != LEAF:
            splits.append(int(tree.split[node]))
            node = int(tree.left[node])
        found.append(Chain(tuple(splits), int(tree.value[node, 0])))
    return found


def winning_total(model: Model) -> int:
    """The least total at which the second class wins: 0 if it takes ties, else 1."""
    assert isinstance(model.scoring, Sum)
    return math.ceil(model.scoring.cutoff - model.scoring.base)
