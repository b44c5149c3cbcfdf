"""Which columns a repair leans on.

On its way down a tree, a row moves from the mean score of one node to that of the next. Each such
step is credited to the column that the split tests.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._ir.arrays import Floats
from fairverify._metrics.performance import Panel

_ROWS, _MOST_NAMED = 3_000, 5


@dataclass(frozen=True)
class Influence:
    column: str
    # Its share of all columns' mean absolute credit in each model, and in their difference.
    before: float
    after: float
    share_of_change: float
    # The compared group whose scores its change raises the most.
    raises: dict[str, str]


def influences(forest: ScoredNodes, whole: Panel, reached: Any, scores: Floats) -> list[Influence]:
    """The columns whose credit changed most, over rows spread through the table."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(whole.weights))[:_ROWS]
    shares, tested = whole.weights[rows], forest.model.tested
    before, after = (_credits(forest, reached[rows], shares, s) for s in (forest.scores, scores))
    sizes = [shares @ np.abs(credit) for credit in (before, after, after - before)]
    old, new, change = (size / (size.sum() or 1) for size in sizes)

    members = whole.averages[: len(whole.compared)][:, rows]
    raised = members @ (after - before) / (members @ np.ones((len(rows), 1))).clip(1e-300)
    return [
        Influence(
            forest.model.variables[tested[column]].name,
            float(old[column]),
            float(new[column]),
            float(change[column]),
            whole.grouping.names[whole.compared[int(raised[:, column].argmax())]],
        )
        for column in np.argsort(-change, kind="stable")[:_MOST_NAMED].tolist()
        if change[column] > 0
    ]


def _credits(forest: ScoredNodes, leaves: Any, shares: Floats, scores: Floats) -> Floats:
    """By row and tested column."""
    tested, steps = forest.model.tested, forest.steps(leaves.T @ shares, scores)
    column_of_split = np.searchsorted(tested, [split.variable for split in forest.model.splits])
    credit = np.zeros(len(shares) * len(tested))
    nodes, rows = leaves.indices, np.repeat(np.arange(len(shares)), len(forest.roots))
    while (moving := forest.parent[nodes] != nodes).any():
        nodes, rows = nodes[moving], rows[moving]
        places = rows * len(tested) + column_of_split[forest.split[forest.parent[nodes]]]
        credit += np.bincount(places, steps[nodes], len(credit))
        nodes = forest.parent[nodes]
    return credit.reshape(len(shares), -1)
