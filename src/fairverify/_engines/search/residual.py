"""The residual of a box: the tests that it leaves undecided, and the scores that they can give.

These loops take most of the search's time. They avoid branches, which the processor would often
mispredict, and index with unsigned numbers, which spares numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.forest import NONE, Forest, zeros
from fairverify._engines.search.simd import select
from fairverify._jit import Array, kernel

# In units of score, more than floats can lose from any sum of means or deviations of 30-bit scores.
_BLUR = 4.0
_ROUNDS = 2
_SUMMARY = np.dtype([(name, np.float64) for name in ("mean", "variance", "low", "high")])


class Scratch(NamedTuple):
    reached: Array = zeros(np.bool_, "references")
    renamed: Array = zeros(np.uint32, "references")
    summary: Array = zeros(_SUMMARY, "references")
    influence: Array = zeros(np.float64, "references")
    # Positions of the nodes to weigh again, and references to the roots.
    stale: Array = zeros(np.uint32, "nodes")
    roots: Array = zeros(np.uint32, "trees")
    # Per root, for `share_short_of`.
    spreads: Array = zeros(np.float64, "trees", 3)


@kernel
def restrict(
    forest: Forest, before: Array, scratch: Scratch, source: Array, changed: int, target: Array
) -> tuple[int, float]:
    """Copy the nodes that the box still reaches on both sides, from those of a box around it.

    The boxes differ in the variable `changed`, or in any if that is NONE. Returns how many nodes
    are left, and the summed score of the trees that have just come down to one leaf.
    """
    stale = 0
    for position in range(np.uint64(len(source))):
        node, copy = source[position], target[position]
        copy.left_weight, copy.right_weight = node.left_weight, node.right_weight
        scratch.stale[np.uint64(stale)] = position
        stale += (node.variable == changed) | (changed == NONE)
    for position in scratch.stale[:stale]:
        node, copy = source[position], target[position]
        copy.left_weight = _weight(forest.first_run, forest.runs, before, node.left_set)
        copy.right_weight = _weight(forest.first_run, forest.runs, before, node.right_set)

    leaves, reached = len(forest.scores), scratch.reached
    for back in range(len(source) - 1, -1, -1):
        node, copy = source[np.uint64(back)], target[np.uint64(back)]
        live = reached[np.uint64(leaves + back)] | node.is_root
        reached[node.left] = live & (copy.left_weight > 0)
        reached[node.right] = live & (copy.right_weight > 0)
    return _compact(forest.scores, reached, scratch.renamed, source, target)


@kernel
def _weight(first_run: Array, runs: Array, before: Array, cell_set: int) -> float:
    weight = 0.0
    for run in range(first_run[cell_set], first_run[np.uint64(cell_set + 1)]):
        weight += before[runs[run, 1]] - before[runs[run, 0]]
    return weight


@kernel
def _compact(
    scores: Array, reached: Array, renamed: Array, source: Array, target: Array
) -> tuple[int, float]:
    """A node that is reached on one side only takes the name of the child on that side."""
    leaves, count, settled = len(scores), 0, 0
    for position in range(len(source)):
        node, weighed = source[np.uint64(position)], target[np.uint64(position)]
        left, right = renamed[node.left], renamed[node.right]
        goes_left, goes_right, is_root = reached[node.left], reached[node.right], node.is_root
        copy = target[np.uint64(count)]
        copy.left_weight, copy.right_weight = weighed.left_weight, weighed.right_weight
        copy.left_set, copy.right_set, copy.test = node.left_set, node.right_set, node.test
        copy.left, copy.right, copy.variable, copy.is_root = left, right, node.variable, False
        kept = goes_left & goes_right
        name = select(kept, leaves + count, select(goes_left, left, right))
        renamed[np.uint64(leaves + position)] = name
        count += kept
        is_leaf = name < leaves
        settled += int(scores[np.uint64(select(is_leaf, name, 0))]) & -int(is_root & is_leaf)
        # What is left of a tree ends with its root.
        target[np.uint64(count - (count > 0))].is_root |= is_root & ~is_leaf
    return count, float(settled)


@kernel
def summarise(nodes: Array, leaves: int, scratch: Scratch) -> tuple[Array, float, float, float]:
    """The trees' roots, and their least, greatest and mean total."""
    summary, trees = scratch.summary, 0
    for position in range(len(nodes)):
        node, subtree = nodes[np.uint64(position)], summary[np.uint64(leaves + position)]
        left, right = summary[node.left], summary[node.right]
        scale = 1 / (node.left_weight + node.right_weight)
        p, q, gap = node.left_weight * scale, node.right_weight * scale, left.mean - right.mean
        subtree.mean = p * left.mean + q * right.mean
        subtree.variance = p * left.variance + q * right.variance + p * q * gap * gap
        subtree.low, subtree.high = min(left.low, right.low), max(left.high, right.high)
        scratch.roots[np.uint64(trees)] = leaves + position
        trees += node.is_root
    low = high = mean = 0.0
    for root in scratch.roots[:trees]:
        subtree = summary[root]
        low, high, mean = low + subtree.low, high + subtree.high, mean + subtree.mean
    return scratch.roots[:trees], low, high, mean


@kernel
def share_short_of(
    gap: float, upwards: bool, roots: Array, summary: Array, spreads: Array
) -> float:
    """At least this share of the box has a total less than `gap` that way from the mean.

    The mean of the top share r of a sum is at most the sum of the same for its terms, however they
    depend on each other. With r = 1 / (1 + k**2), a tree's top share exceeds its mean by at most

    - `up`, the distance from its mean to its highest leaf;
    - `k * deviation`, by Cantelli's inequality;
    - `k**2 * down`, by Markov's, where `down` is the distance to its lowest leaf.

    If the least of these, added over the trees, stays short of the cut-off, at most r of the box
    reaches it.
    """
    gap -= _BLUR
    if gap <= 0:
        return 0.0
    linear = square = _BLUR
    for tree in range(len(roots)):
        whole = summary[roots[tree]]
        above, below = whole.high - whole.mean, whole.mean - whole.low
        deviation = np.sqrt(whole.variance)
        up, down = (above, below) if upwards else (below, above)
        spreads[tree, 0], spreads[tree, 1], spreads[tree, 2] = up, deviation, down
        linear, square = linear + deviation, square + down
    k = max(gap / linear, np.sqrt(gap / square))
    # Each round takes every tree's best bound at the present k, and solves for a larger one.
    for _ in range(_ROUNDS):
        room, linear, square = gap, _BLUR, _BLUR
        for tree in range(len(roots)):
            up, deviation, down = spreads[tree, 0], spreads[tree, 1], spreads[tree, 2]
            by_range = up < k * min(deviation, k * down)
            by_markov = (k * down < deviation) & (not by_range)
            room -= up * by_range
            linear += deviation * (1 - by_range - by_markov)
            square += down * by_markov
        if room > 0:
            k = 2 * room / (linear + np.sqrt(linear * linear + 4 * square * room))
    return float(k * k / (1 + k * k))
