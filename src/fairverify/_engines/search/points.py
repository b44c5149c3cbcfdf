"""The outcome at a single point, in the library's own arithmetic."""

import numpy as np

from fairverify._engines.search.box import holds
from fairverify._engines.search.forest import NONE, SOFT_VOTE, SUM_32, Forest
from fairverify._jit import Array, kernel


@kernel
def favours(forest: Forest, point: Array) -> bool:
    """`Model.favours` for one slot per variable."""
    leaves = len(forest.scores)
    first, second, single = forest.base, 0.0, np.float32(forest.base)
    for root in forest.roots:
        reference = root
        while reference >= leaves:
            node = forest.nodes[reference - leaves]
            goes_left = holds(forest.first_run, forest.runs, node.test, point[node.variable])
            reference = node.left if goes_left else node.right
        first += forest.values[reference, 0]
        second += forest.values[reference, -1]
        single += np.float32(forest.values[reference, 0])
    if forest.arithmetic == SOFT_VOTE:
        second_wins = second / len(forest.roots) > first / len(forest.roots)
    elif forest.arithmetic == SUM_32:
        second_wins = float(np.float64(single)) >= forest.cutoff
    else:
        second_wins = first >= forest.cutoff
    return second_wins == forest.favourable


@kernel
def happens(forest: Forest, point: Array) -> bool:
    """Whether the event that the search measures happens at a point."""
    outcome = favours(forest, point)
    if forest.varied == NONE:
        return outcome
    for slot in range(forest.first_slot[forest.varied], forest.first_slot[forest.varied + 1] - 1):
        point[forest.varied] = slot
        if favours(forest, point) != outcome:
            return True
    return False


@kernel
def residual_score(forest: Forest, nodes: Array, roots: Array, point: Array) -> float:
    """The whole-number score that a residual's trees give a point of its box."""
    leaves, score = len(forest.scores), 0.0
    for root in roots:
        reference = root
        while reference >= leaves:
            node = nodes[reference - leaves]
            goes_left = holds(forest.first_run, forest.runs, node.test, point[node.variable])
            reference = node.left if goes_left else node.right
        score += forest.scores[reference]
    return score
