"""Branch and bound: prune a box, and cut it where the trees' best pairs disagree most."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.pairs.boxes import Stack, is_settled, narrow, prune
from fairverify._engines.pairs.layout import FORBIDDEN, NODE, NONE, Forest, holds_at, leaf_of
from fairverify._jit import Array, entry_point, inlined

# By slot: the weight of the wishes whose range starts there, and that ends just before it; and the
# change in the weight of those that leave the slot out.
_VOTES = np.dtype([(name, np.float64) for name in ("starts", "stops", "losses")])
# By axis: the weight of all wishes, and the heaviest one with its node.
_WISHES = np.dtype([("total", np.float64), ("heaviest", np.float64), ("node", np.int64)])
_MOST_POINTS = 256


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
