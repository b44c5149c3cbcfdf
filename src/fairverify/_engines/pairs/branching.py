"""Branch and bound: prune a box, and cut it where the trees' best pairs disagree most.

A box is stored as running counts: for each slot, how many of its axis's earlier slots are inside.
A factor keeps the pairs that are left in the top box at the front of its run. Boxes further down
the stack only have longer fronts, so going back costs nothing.
"""

from typing import NamedTuple

import numpy as np

from fairverify._engines.pairs.layout import (
    FORBIDDEN,
    GAINS,
    MASK_BITS,
    NODE,
    NONE,
    Forest,
    holds_at,
    leaf_of,
)
from fairverify._jit import Array, Record, entry_point, inlined, kernel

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
# By slot: the weight of the wishes whose range starts there, and that ends just before it; and the
# change in the weight of those that leave the slot out.
_VOTES = np.dtype([(name, np.float64) for name in ("starts", "stops", "losses")])
# By axis: the weight of all wishes, and the heaviest one with its node.
_WISHES = np.dtype([("total", np.float64), ("heaviest", np.float64), ("node", np.int64)])
_MOST_POINTS = 256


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


class Ballot(NamedTuple):
    """A *wish* is a condition of a tree's best pair that the box does not yet settle."""

    votes: Array
    wishes: Array
    # By axis: the slot that disappoints the least weight.
    point: Array
    # One condition, by which to cut the box.
    cut: Array
    # Points at which only the library's own arithmetic can tell.
    points: Array


def new_ballot(forest: Forest) -> Ballot:
    axes = len(forest.has_missing)
    return Ballot(
        np.zeros(forest.first_slot[-1], _VOTES),
        np.zeros(axes, _WISHES),
        np.zeros(axes, np.int64),
        np.zeros(1, NODE),
        np.zeros((_MOST_POINTS, axes), np.int64),
    )


@entry_point
def branch(
    forest: Forest, stack: Stack, ballot: Ballot, depth: int, budget: int
) -> tuple[int, int]:
    """Search the boxes until the budget is spent, or the stack or the list of points is full.

    Returns how many boxes are left, and how many points were listed.
    """
    listed, cut = 0, ballot.cut[0]
    while 0 < depth < len(stack.slacks) and budget > 0 and listed < len(ballot.points):
        level = depth - 1
        is_open, work = prune(forest, stack, level)
        budget -= work
        if not is_open:
            depth -= 1
            continue
        budget -= _vote(forest, stack, level, ballot)
        if _choose_cut(forest, stack.counts[level], ballot):
            _copy(stack, level)
            side = holds_at(cut, forest.holes, ballot.point[cut.axis])
            narrow(forest, cut, not side, stack.slacks[level], stack.counts[level])
            narrow(forest, cut, side, stack.slacks[depth], stack.counts[depth])
            depth += 1
            continue
        for axis in range(len(ballot.point)):
            ballot.points[listed, axis] = ballot.point[axis]
        listed, depth = listed + 1, level
    return depth, listed


@inlined
def _copy(stack: Stack, level: int) -> None:
    stack.slacks[level + 1] = stack.slacks[level]
    for slot in range(stack.counts.shape[1]):
        stack.counts[level + 1, slot] = stack.counts[level, slot]
    for index in range(stack.factors.shape[1]):
        stack.factors[level + 1, index] = stack.factors[level, index]


@inlined
def _vote(forest: Forest, stack: Stack, level: int, ballot: Ballot) -> int:
    """Collect the wishes, for the sum that has the least slack for its range. Returns the work."""
    factors, slack, counts = stack.factors[level], stack.slacks[level], stack.counts[level]
    for vote in ballot.votes:
        vote.starts = vote.stops = vote.losses = 0.0
    for wishes in ballot.wishes:
        wishes.total = wishes.heaviest = 0.0
    rises = falls = gaps = 1.0
    for factor in factors:
        rises, falls = rises + factor.rise_range, falls + factor.fall_range
        gaps += factor.gap_range
    rises, falls, gaps = slack.rise / rises, slack.fall / falls, slack.gap / gaps
    of_rise, of_fall = int(min(rises, gaps) <= falls), int(min(falls, gaps) <= rises)
    work = len(ballot.votes) + len(factors)
    for index in range(len(factors) - len(forest.roots) + forest.first_rule):
        count, start = factors[index].count, stack.starts[index]
        if count == 1:
            continue
        best, total, chosen = -FORBIDDEN, 0.0, start
        for place in range(start, start + count):
            value = of_rise * stack.pairs[place].rise + of_fall * stack.pairs[place].fall
            best, chosen = (value, place) if value > best else (best, chosen)
            total += value
        weight, work = 1 + max(best - total / count, 0.0), work + count + 16
        for node in (stack.pairs[chosen].first, stack.pairs[chosen].second):
            while forest.nodes[node].parent != NONE:
                _wish(forest, node, weight, counts, ballot)
                node = forest.nodes[node].parent
    return work


@inlined
def _wish(forest: Forest, node: int, weight: float, counts: Array, ballot: Ballot) -> None:
    condition, holes, votes = forest.nodes[node], forest.holes, ballot.votes
    if is_settled(condition, holes, forest.first_slot, counts):
        return
    wishes = ballot.wishes[condition.axis]
    wishes.total += weight
    if weight > wishes.heaviest:
        wishes.heaviest, wishes.node = weight, node
    votes[condition.start].losses -= weight
    votes[condition.stop].losses += weight
    for hole in range(condition.first_hole, condition.end_hole):
        votes[holes[hole, 0]].losses += weight
        votes[holes[hole, 1]].losses -= weight
    stop = condition.stop
    if forest.has_missing[condition.axis] and condition.end_hole > condition.first_hole:
        stop = holes[condition.end_hole - 1, 0]
    votes[condition.start].starts += weight
    votes[stop].stops += weight


@inlined
def _choose_cut(forest: Forest, counts: Array, ballot: Ballot) -> bool:
    """Set the point and the cut. False if the box settles every leaf and the point is allowed."""
    cut, votes, most = ballot.cut[0], ballot.votes, 0.0
    for axis in range(len(ballot.point)):
        start, stop = forest.first_slot[axis], forest.first_slot[axis + 1] - 1
        wishes = ballot.wishes[axis]
        loss = above = wishes.total
        least, below, balance, edge = np.inf, 0.0, 0.0, NONE
        for slot in range(start, stop):
            loss, below = loss + votes[slot].losses, below + votes[slot].stops
            if counts[slot + 1] > counts[slot]:
                if loss < least:
                    least, ballot.point[axis] = loss, slot
                if counts[slot] and below * above > balance:
                    balance, edge = below * above, slot
            above -= votes[slot].starts
        # Where the wishes all agree, the most wished-for axis is still the one to settle.
        merit = np.sqrt(balance) + wishes.total / 10
        if merit > most:
            most, ballot.cut[0] = merit, forest.nodes[wishes.node]
            if edge != NONE:
                is_mixed = forest.has_missing[axis] and counts[stop] > counts[stop - 1]
                cut.start, cut.stop, cut.end_hole = start, stop - 1 if is_mixed else edge, 0
    # A rule that the point breaks is settled first, unless no tree cares about its axes.
    for root in forest.roots[forest.first_rule :]:
        node = leaf_of(forest.nodes, forest.holes, ballot.point, root)
        is_broken, is_urgent = forest.payloads[node].accepted == -FORBIDDEN, most > 0
        while is_broken and node != root:
            condition = forest.nodes[node]
            is_open = not is_settled(condition, forest.holes, forest.first_slot, counts)
            if is_open and (ballot.wishes[condition.axis].total or not is_urgent):
                ballot.cut[0], most = condition, 1.0
            node = condition.parent
    return most > 0
