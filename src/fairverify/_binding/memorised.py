"""Notices a model's own training rows, on which it may decide as it will for nobody else."""

from collections.abc import Callable

import numpy as np

from fairverify._assumptions import Alternative, Answer, Assumption
from fairverify._binding.people import People
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF
from fairverify._ir.nodes import Nodes
from fairverify._ir.problem import Problem
from fairverify._ir.walk import leaves_reached

# With more rows than this for each leaf, no model can learn them by heart.
_MOST_ROWS_A_LEAF = 20
# A split counts for half where this many rows take it.
_ROWS_OF_A_PATTERN = 40
_ROWS_A_BUCKET, _CHANCE = 8, 1e-3


def training_rows(people: People, judge: Callable[[People], Answer]) -> list[Assumption]:
    """Question a verdict at a confidence, if the table holds the rows that trained the model.

    The other reading approves as many, but by scores without the model's finest splits.
    """
    problem, trained = people.dataset.problem, people.dataset.reading.trained_weights
    leaves = sum(int((tree.split == LEAF).sum()) for tree in problem.model.trees)
    if trained is None or problem.size > _MOST_ROWS_A_LEAF * leaves or not _fits(problem, trained):
        return []

    def answer() -> Answer:
        scores = _smoothed(problem, _ROWS_OF_A_PATTERN * max(leaves / problem.size, 1))[people.rows]
        least = np.append(np.sort(scores), np.inf)[np.count_nonzero(~people.favoured)]
        return judge(people.deciding(scores >= least))

    what = "The rows are taken as new to the model, though it seems to have been trained on them."
    when = "what it learnt of single rows is taken out"
    settle_with = "rows that the model has not seen, or --confidence 0"
    other = Alternative(when, answer=answer, needs_violation=True)
    return [Assumption("inputs", what, settle_with, alternatives=(other,))]


def _fits(problem: Problem, trained: Floats) -> bool:
    """Whether the rows fill the first tree's leaves more as in training than other rows could."""
    from scipy.special import chdtr

    tree = problem.model.trees[0]
    reached = np.bincount(leaves_reached(problem.model, tree, problem.cells), None, len(trained))
    stored, found = trained[tree.split == LEAF], reached[tree.split == LEAF]
    if (stored < 0).any() or not stored.any():
        return False
    # Stored counts are a sample too. Of other weights it is not known how large a one.
    is_counted = np.allclose(stored, stored.round(), 1e-4, 0.05)
    scale = problem.size / stored.sum()
    _, buckets = np.unique(stored.cumsum() * min(scale, 1) // _ROWS_A_BUCKET, return_inverse=True)
    expected, found = np.bincount(buckets, stored * scale), np.bincount(buckets, found)
    variance = np.maximum(expected, 1) * (1 + scale * is_counted)
    misfit = (((found - expected) ** 2 + 1 / 4) / variance).sum()
    return bool(chdtr(len(found) - 1, misfit) < _CHANCE)


def _smoothed(problem: Problem, rows_for_half: float) -> Floats:
    """Score each row with every step down a tree shrunk, the more the fewer rows take it."""
    model, scores = problem.model, np.zeros(problem.size)
    for tree in model.trees:
        nodes = Nodes([tree])
        leaves = leaves_reached(model, tree, problem.cells)
        at_leaves = np.bincount(leaves, minlength=nodes.size).astype(np.float64)
        values = tree.value[:, -1] - tree.value[:, :-1].sum(axis=1)
        rows = nodes.up(at_leaves)
        scores += nodes.down(nodes.steps(at_leaves, values) * rows / (rows + rows_for_half))[leaves]
    return scores if model.favourable else -scores
