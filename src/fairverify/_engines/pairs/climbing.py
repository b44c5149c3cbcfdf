"""Local search: from a random point, move one axis at a time to its best slot."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.pairs.layout import (
    FORBIDDEN,
    MASK_BITS,
    NONE,
    Forest,
    holds_at,
    leaf_of,
    next_edge,
)
from fairverify._jit import Array, entry_point, inlined, kernel

_SWEEPS = 12
# The most noise in a first sweep, in typical leaves. It fades to none by the last two.
_HOTTEST = 20


class Climber(NamedTuple):
    point: Array
    # By tree: the point's leaf.
    leaves: Array
    # By slot and side: how the score changes from the slot before.
    steps: Array
    # Nodes still to be walked, each with the slots that reach it.
    pending: Array
    # The state of the random numbers.
    chance: Array


def new_climber(forest: Forest, seed: np.random.SeedSequence) -> Climber:
    tallest = np.diff(forest.roots, append=len(forest.nodes)).max()
    return Climber(
        np.zeros(len(forest.has_missing), np.int64),
        np.zeros(len(forest.roots), np.int64),
        np.zeros((forest.first_slot[-1], 2), np.int64),
        np.zeros((tallest, 3), np.int64),
        seed.generate_state(1, np.uint64),
    )


@entry_point
def climb(forest: Forest, climber: Climber, noise: float, budget: int) -> bool:
    """Restart until the budget of tree walks is spent. Returns whether the point is a witness."""
    point, first_slot = climber.point, forest.first_slot
    while budget > 0:
        for axis in range(len(point)):
            size = first_slot[axis + 1] - 1 - first_slot[axis]
            point[axis] = first_slot[axis] + int(_uniform(climber.chance) * size)
        refused = accepted = 0
        for tree in range(len(forest.roots)):
            leaf = leaf_of(forest.nodes, forest.holes, point, forest.roots[tree])
            climber.leaves[tree] = leaf
            refused += forest.payloads[leaf].refused
            accepted += forest.payloads[leaf].accepted
        budget -= len(forest.roots)
        heat = noise * _HOTTEST * _uniform(climber.chance)
        for sweep in range(_SWEEPS):
            pull = min(sweep / (_SWEEPS - 2), 1.0)
            for axis in range(len(point)):
                if first_slot[axis + 1] - first_slot[axis] > 2:
                    refused, accepted, walks = _move(
                        forest, climber, axis, refused, accepted, pull, heat * (1 - pull)
                    )
                    budget -= walks
                if refused <= forest.surely_refused and accepted >= forest.surely_accepted:
                    return True
    return False


@inlined
def _move(
    forest: Forest,
    climber: Climber,
    axis: int,
    refused: int,
    accepted: int,
    pull: float,
    heat: float,
) -> tuple[int, int, int]:
    """Score every slot of an axis, and take the best. Returns both scores and the work done.

    The best has the widest gap between the scores, less `pull` times their distance from
    straddling the cut-off.
    """
    start, stop = forest.first_slot[axis], forest.first_slot[axis + 1] - 1
    steps, leaves, payloads = climber.steps, climber.leaves, forest.payloads
    bit, walks = 1 << axis % MASK_BITS, 1 + (stop - start + len(leaves)) // 16
    for slot in range(start, stop + 1):
        steps[slot, 0] = steps[slot, 1] = 0
    for tree in range(len(leaves)):
        if payloads[leaves[tree]].mask & bit:
            refused -= payloads[leaves[tree]].refused
            accepted -= payloads[leaves[tree]].accepted
            _add_steps(forest, climber, forest.roots[tree], axis)
            walks += 2
    best, chosen = -np.inf, (start, refused, accepted)
    for slot in range(start, stop):
        refused, accepted = refused + steps[slot, 0], accepted + steps[slot, 1]
        below, above = forest.surely_refused - refused, accepted - forest.surely_accepted
        merit = below + above - pull * abs(below - above) + heat * _uniform(climber.chance)
        merit += FORBIDDEN * (min(below, above) >= 0)
        if merit > best:
            best, chosen = merit, (slot, refused, accepted)
    if chosen[0] != climber.point[axis]:
        climber.point[axis] = chosen[0]
        for tree in range(len(leaves)):
            if payloads[leaves[tree]].mask & bit:
                leaves[tree] = leaf_of(
                    forest.nodes, forest.holes, climber.point, forest.roots[tree]
                )
    return chosen[1], chosen[2], walks


@inlined
def _add_steps(forest: Forest, climber: Climber, node: int, axis: int) -> None:
    """Add a tree's scores for every slot of one axis, with the point's slots on the others."""
    nodes, pending, steps = forest.nodes, climber.pending, climber.steps
    start, stop, waiting = forest.first_slot[axis], forest.first_slot[axis + 1] - 1, 0
    while True:
        while nodes[node].left != NONE:
            test = nodes[nodes[node].left]
            slot = climber.point[test.axis]
            if test.axis == axis:
                slot, edge = start, next_edge(test, forest.holes, start, stop)
                if edge < stop:
                    pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = node, edge, stop
                    waiting, stop = waiting + 1, edge
            node = nodes[node].left if holds_at(test, forest.holes, slot) else nodes[node].right
        leaf = forest.payloads[node]
        steps[start, 0] += leaf.refused
        steps[start, 1] += leaf.accepted
        steps[stop, 0] -= leaf.refused
        steps[stop, 1] -= leaf.accepted
        if not waiting:
            return
        waiting -= 1
        node, start, stop = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]


@kernel
def _uniform(chance: Array) -> float:
    """From 0 to below 1, by Knuth's linear congruential generator."""
    chance[0] = chance[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(chance[0] >> np.uint64(11)) / 2.0**53
