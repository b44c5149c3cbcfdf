"""A stack of boxes to search, and the pruning of the pairs of leaves in each.

A box is stored as running counts: for each slot, how many of its axis's earlier slots are inside.
A factor keeps the pairs that are left in the top box at the front of its run. Boxes further down
only have longer fronts, so going back costs nothing.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.pairs.layout import MASK_BITS, NONE, Forest, holds_at
from fairverify._engines.pairs.leaf_pairs import GAINS
from fairverify._jit import Array, Record, inlined, kernel

_LARGE = 2**62
# Over the pairs that a factor has left: the greatest rise, fall and gap, which is their sum; how
# far the least of each lies below; and the union of their masks.
FACTOR = np.dtype(
    [(name, np.int64) for name in ("count", "mask", "rise", "fall", "gap")]
    + [(f"{name}_range", np.int64) for name in ("rise", "fall", "gap")]
)
# By how much the factors' greatest values exceed what a witness needs, and the axes that have been
# narrowed since the last pruning.
SLACK = np.dtype([(name, np.int64) for name in ("rise", "fall", "gap", "narrowed")])


class Stack(NamedTuple):
    pairs: Array
    starts: Array
    # One row for each box.
    counts: Array
    factors: Array
    slacks: Array


def whole_space(forest: Forest, pairs: Array, starts: Array) -> Stack:
    """A stack of one box. No factor may be empty."""
    factors, slacks = np.zeros((1, len(starts) - 1), FACTOR), np.zeros(1, SLACK)
    factors["count"], factors["mask"], slacks["narrowed"] = np.diff(starts), -1, GAINS - 1
    rise, fall = pairs["rise"], pairs["fall"]
    least, most = forest.least_accepted, forest.most_refused
    needs = (("rise", rise, least), ("fall", fall, -most), ("gap", rise + fall, least - most))
    for name, values, needed in needs:
        factors[name] = np.maximum.reduceat(values, starts[:-1])
        slacks[name] = factors[name].sum() - needed
    first = np.repeat(forest.first_slot[:-1], np.diff(forest.first_slot))
    counts = (np.arange(len(first)) - first).astype(np.int32)
    return Stack(pairs, starts, counts[None], factors, slacks)


@kernel
def prune(forest: Forest, stack: Stack, level: int) -> tuple[bool, int]:
    """Drop the pairs that no witness in a box has. Returns whether one may exist, and the work."""
    factors, slack, counts = stack.factors[level], stack.slacks[level], stack.counts[level]
    work, has_changed = 0, True
    while has_changed:
        narrowed, slack.narrowed, has_changed, masks = slack.narrowed, 0, False, 0
        work += len(factors)
        for index in range(len(factors)):
            factor = factors[index]
            if (
                (factor.mask & narrowed != 0)
                | (factor.rise_range > slack.rise)
                | (factor.fall_range > slack.fall)
                | (factor.gap_range > slack.gap)
            ):
                before = slack.rise + slack.fall + slack.gap
                pairs = stack.pairs[stack.starts[index] :]
                work += 4 * factor.count
                _filter(forest, pairs, factor, slack, counts, narrowed)
                if not factor.count or min(slack.rise, slack.fall, slack.gap) < 0:
                    return False, work
                if factor.count == 1:
                    factor.mask &= GAINS
                    if not _impose(forest, pairs[0], slack, counts):
                        return False, work
                has_changed |= slack.rise + slack.fall + slack.gap != before
            masks |= factor.mask
        # Rounded addition is monotone, so a better decision needs a better leaf in some tree.
        if not masks & GAINS:
            return False, work
        has_changed |= slack.narrowed != 0
    return True, work


@inlined
def _filter(
    forest: Forest, pairs: Array, factor: Record, slack: Record, counts: Array, narrowed: int
) -> None:
    """Keep a factor's pairs that meet the box and cost no more than the slack."""
    needed = factor.rise - slack.rise, factor.fall - slack.fall, factor.gap - slack.gap
    top_rise = top_fall = top_gap = -_LARGE
    low_rise = low_fall = low_gap = _LARGE
    place, count, masks = 0, factor.count, 0
    while place < count:
        pair = pairs[place]
        rise, fall, gap, mask = pair.rise, pair.fall, pair.rise + pair.fall, pair.mask
        first, second = pair.first, pair.second
        stays = (rise >= needed[0]) & (fall >= needed[1]) & (gap >= needed[2])
        if stays and mask & narrowed:
            stays = _meets(forest, first, counts) and _meets(forest, second, counts)
        if stays:
            top_rise, low_rise = max(top_rise, rise), min(low_rise, rise)
            top_fall, low_fall = max(top_fall, fall), min(low_fall, fall)
            top_gap, low_gap = max(top_gap, gap), min(low_gap, gap)
            place, masks = place + 1, masks | mask
        else:
            count -= 1
            pairs[place], last = pairs[count], pairs[count]
            last.rise, last.fall, last.mask = rise, fall, mask
            last.first, last.second = first, second
    slack.rise, slack.fall = top_rise - needed[0], top_fall - needed[1]
    slack.gap = top_gap - needed[2]
    factor.count, factor.mask = count, masks
    factor.rise, factor.rise_range = top_rise, top_rise - low_rise
    factor.fall, factor.fall_range = top_fall, top_fall - low_fall
    factor.gap, factor.gap_range = top_gap, top_gap - low_gap


@inlined
def _meets(forest: Forest, node: int, counts: Array) -> bool:
    meets = True
    while forest.nodes[node].parent != NONE:
        meets &= slots_inside(forest.nodes[node], forest.holes, counts) > 0
        node = forest.nodes[node].parent
    return meets


@inlined
def _impose(forest: Forest, pair: Record, slack: Record, counts: Array) -> bool:
    """Narrow the box to a factor's only pair. Returns whether anything is left of it."""
    for node in (pair.first, pair.second):
        while forest.nodes[node].parent != NONE:
            condition = forest.nodes[node]
            inside = slots_inside(condition, forest.holes, counts)
            if not inside:
                return False
            if not is_settled(condition, forest.holes, forest.first_slot, counts):
                narrow(forest, condition, inside > 0, slack, counts)
            node = condition.parent
    return True


@kernel
def slots_inside(condition: Record, holes: Array, counts: Array) -> int:
    """How many slots of the box meet a condition."""
    inside: int = counts[condition.stop] - counts[condition.start]
    for hole in range(condition.first_hole, condition.end_hole):
        inside -= counts[holes[hole, 1]] - counts[holes[hole, 0]]
    return inside


@kernel
def is_settled(condition: Record, holes: Array, first_slot: Array, counts: Array) -> bool:
    """Whether every slot of the box meets a condition."""
    width = counts[first_slot[condition.axis + 1] - 1]
    return bool(slots_inside(condition, holes, counts) == width)


@kernel
def narrow(forest: Forest, condition: Record, truth: bool, slack: Record, counts: Array) -> None:
    """Keep the slots at which a condition has this truth value."""
    before = kept = 0
    for slot in range(forest.first_slot[condition.axis], forest.first_slot[condition.axis + 1] - 1):
        kept += (counts[slot + 1] > before) & (holds_at(condition, forest.holes, slot) == truth)
        before, counts[slot + 1] = counts[slot + 1], kept
    slack.narrowed |= 1 << condition.axis % MASK_BITS
