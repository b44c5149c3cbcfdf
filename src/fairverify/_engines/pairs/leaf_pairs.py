"""The leaves of each tree that the two inputs can reach together."""

import numpy as np

from fairverify._clock import Clock
from fairverify._engines.pairs.layout import (
    FORBIDDEN,
    NONE,
    VARIES,
    Forest,
    Layout,
    holds_at,
    next_edge,
)
from fairverify._jit import Array, Record, as_int, entry_point, kernel

# `rise` is the accepted input's score, and `fall` is minus the refused one's.
PAIR = np.dtype(
    [(name, np.int64) for name in ("rise", "fall", "mask")]
    + [(name, np.int32) for name in ("first", "second")]
)
# In a mask: the accepted input's leaf may be the better one.
GAINS = 2 * VARIES
# A tree with more than its share of these is bounded for each input apart, which is looser.
_MOST_PAIRS = 8_000_000


def list_pairs(layout: Layout, clock: Clock) -> tuple[Array, Array]:
    """All pairs, and the start of each *factor*: a run of pairs of which a point has just one."""
    forest, blank = layout.forest, len(layout.forest.nodes) - 1
    pairs, starts = np.empty(_MOST_PAIRS + 2 * blank, PAIR), [0]
    room = _MOST_PAIRS // max(forest.first_rule - layout.roots.shape[1], 1)
    pending = np.empty((2, blank + 1), np.int64)

    def add(first: int, second: int, most: int) -> bool:
        place = pairs[starts[-1] : starts[-1] + most]
        if (count := _pair_up(forest, layout.merits, first, second, pending, place)) != NONE:
            starts.append(starts[-1] + count)
        return count != NONE

    with clock.paused():
        # With no room this only loads the kernel.
        add(blank, blank, 0)
    for first, second in layout.roots.T.tolist():
        clock.check()
        if first == second:
            add(blank, first, blank)
        elif not add(first, second, room):
            add(blank, first, blank)
            add(blank, second, blank)
            pairs["mask"][starts[-2] : starts[-1]] |= GAINS
    for root in forest.roots[forest.first_rule :].tolist():
        add(blank, root, blank)
    return pairs[: starts[-1]], np.array(starts)


@entry_point
def _pair_up(
    forest: Forest, merits: Array, first_root: int, second_root: int, pending: Array, pairs: Array
) -> int:
    """Write each leaf of one tree with the leaves of another that go with it. NONE if too many."""
    nodes, payloads, blank = forest.nodes, forest.payloads, len(forest.nodes) - 1
    count, firsts = 0, 1
    pending[0, 0] = first_root
    while firsts:
        firsts -= 1
        first = pending[0, firsts]
        if nodes[first].left != NONE:
            firsts = _push_children(forest, first, blank, pending[0], firsts)
            continue
        pending[1, 0], seconds = second_root, 1
        while seconds:
            seconds -= 1
            second = pending[1, seconds]
            if nodes[second].left != NONE:
                seconds = _push_children(forest, second, first, pending[1], seconds)
            elif payloads[second].accepted != -FORBIDDEN:
                if count == len(pairs):
                    return NONE
                pair, count = pairs[count], count + 1
                pair.rise = payloads[first].accepted + payloads[second].accepted
                pair.fall = -payloads[first].refused - payloads[second].refused
                pair.mask = payloads[first].mask | payloads[second].mask
                pair.first, pair.second = first, second
                twin = second - second_root + first_root
                if twin == first and not pair.mask & VARIES:
                    pair.first = blank
                elif first != blank and (
                    merits[twin, 0] > merits[first, 0] or merits[twin, 1] > merits[first, 1]
                ):
                    pair.mask |= GAINS
    return count


@kernel
def _push_children(forest: Forest, node: int, partner: int, pending: Array, count: int) -> int:
    """Add the children that no condition on the path to a partner rules out."""
    nodes = forest.nodes
    for child in (nodes[node].right, nodes[node].left):
        fits, above = nodes[child].start < nodes[child].stop, partner
        while fits and nodes[above].parent != NONE:
            if nodes[above].axis == nodes[child].axis:
                fits = _overlap(nodes[above], nodes[child], forest.holes)
            above = nodes[above].parent
        pending[count] = child
        count += fits
    return count


@kernel
def _overlap(first: Record, second: Record, holes: Array) -> bool:
    slot, stop = as_int(max(first.start, second.start)), as_int(min(first.stop, second.stop))
    while slot < stop:
        if holds_at(first, holes, slot) and holds_at(second, holes, slot):
            return True
        slot = next_edge(first, holes, slot, next_edge(second, holes, slot, stop))
    return False
