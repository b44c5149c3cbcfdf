"""The residual of a box: the tests that it leaves undecided, and the scores that they can give."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.jit import Array, kernel

_SUMMARY = np.dtype([(name, np.float64) for name in ("mean", "variance", "low", "high")])
# In units of score, more than floats can lose from a mean or a spread of 30-bit scores.
_BLUR = 4.0


class Scratch(NamedTuple):
    """One entry per reference."""

    reached: Array
    renamed: Array
    summary: Array
    # The probability of arriving at the node, within the box.
    reach: Array


def new_scratch(forest: Forest) -> Scratch:
    leaves = len(forest.scores)
    references = leaves + len(forest.nodes)
    summary = np.zeros(references, _SUMMARY)
    summary["mean"][:leaves] = summary["low"][:leaves] = summary["high"][:leaves] = forest.scores
    renamed = np.arange(references, dtype=np.uint32)
    return Scratch(np.zeros(references, np.bool_), renamed, summary, np.zeros(references))


@kernel
def _weight(first_run: Array, runs: Array, before: Array, cell_set: int) -> float:
    weight = 0.0
    for run in range(first_run[cell_set], first_run[cell_set + 1]):
        weight += before[runs[run, 1]] - before[runs[run, 0]]
    return weight


@kernel
def restrict(
    forest: Forest, before: Array, scratch: Scratch, source: Array, changed: int, target: Array
) -> tuple[int, float]:
    """Copy the nodes that the box still reaches on both sides, from those of a box around it.

    The boxes differ in the variable `changed`, or in any if that is NONE. Returns how many nodes
    are left, and the summed score of the trees that have just come down to one leaf.
    """
    leaves, reached, renamed = len(forest.scores), scratch.reached, scratch.renamed
    for position in range(len(source) - 1, -1, -1):
        node, copy = source[np.uint64(position)], target[np.uint64(position)]
        live = reached[np.uint64(leaves + position)] | node.is_root
        left, right = node.left_weight * live, node.right_weight * live
        if live & ((node.variable == changed) | (changed == NONE)):
            left = _weight(forest.first_run, forest.runs, before, node.left_set)
            right = _weight(forest.first_run, forest.runs, before, node.right_set)
        copy.left_weight, copy.right_weight = left, right
        reached[node.left], reached[node.right] = left > 0, right > 0

    count, settled = 0, 0.0
    for position in range(len(source)):
        node, copy = source[np.uint64(position)], target[np.uint64(count)]
        left = target[np.uint64(position)].left_weight
        right = target[np.uint64(position)].right_weight
        first, second = renamed[node.left], renamed[node.right]
        copy.left, copy.right, copy.left_weight, copy.right_weight = first, second, left, right
        copy.test, copy.variable, copy.is_root = node.test, node.variable, False
        copy.left_set, copy.right_set = node.left_set, node.right_set
        kept = (left > 0) & (right > 0)
        passed = first if left > 0 else second
        name = np.uint32(leaves + count) if kept else passed
        renamed[np.uint64(leaves + position)] = name
        count += kept
        if node.is_root:
            if name < leaves:
                settled += forest.scores[name]
            else:
                target[np.uint64(name - leaves)].is_root = True
    return count, settled


@kernel
def summarise(nodes: Array, leaves: int, summary: Array) -> tuple[float, float, float, float]:
    """The trees' least, greatest and mean total, and a bound on its standard deviation."""
    low = high = mean = spread = 0.0
    for position in range(len(nodes)):
        node, own = nodes[np.uint64(position)], summary[np.uint64(leaves + position)]
        left, right = summary[node.left], summary[node.right]
        scale = 1 / (node.left_weight + node.right_weight)
        p, q, gap = node.left_weight * scale, node.right_weight * scale, left.mean - right.mean
        own.mean = p * left.mean + q * right.mean
        own.variance = p * left.variance + q * right.variance + p * q * gap * gap
        own.low, own.high = min(left.low, right.low), max(left.high, right.high)
        root = np.float64(node.is_root)
        low, high, mean = low + root * own.low, high + root * own.high, mean + root * own.mean
        spread += root * np.sqrt(own.variance)
    return low, high, mean, spread


@kernel
def share_beyond(lead: float, most: float, spread: float) -> float:
    """A lower bound on P(X > 0), where X has mean `lead` and is at most `most`.

    It is the better of Cantelli's inequality and Markov's.
    """
    lead, spread = lead - _BLUR, spread + _BLUR
    if lead <= 0:
        return 0.0
    return max(lead * lead / (lead * lead + spread * spread), lead / most)
