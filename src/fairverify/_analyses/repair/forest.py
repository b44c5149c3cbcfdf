"""All of a model's nodes in one row, with scores that count towards the favourable class."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import Model, Sum
from fairverify._ir.walk import Nodes, leaves_reached
from fairverify._models.writers.writer import Writer


class Fit(NamedTuple):
    # For each node.
    scores: Floats
    # For each row of the whole table, how far its leaves add up to more than the cut-off.
    margins: Floats


@dataclass(frozen=True, eq=False)
class Candidate:
    # For each row of the whole table.
    favoured: Bools
    # Most candidates are never shown, so their scores are worked out on demand.
    fit: Callable[[], Fit]
    # For a tree: the most by which other classes for its leaves could do better, if that is known.
    gap: Callable[[], Fraction | None] = lambda: None
    # Whether the record of the search lists it.
    is_listed: bool = True


class ScoredNodes(Nodes):
    """A row is favoured when its leaves add up to more than `cutoff`, but for rounding and ties."""

    def __init__(self, model: Model, writer: Writer, cells: CellColumns) -> None:
        super().__init__(model.trees)
        self.model = model
        self.editable = writer.editable
        self.sign = 1 if model.favourable else -1
        self.scores = self.sign * self.editable.scores
        self.cutoff = self.sign * writer.cutoff
        self.low, self.high = sorted(self.sign * limit for limit in self.editable.limits)
        # For each node, the variable that it tests. A leaf has -1.
        self.variable = np.array([*(split.variable for split in model.splits), -1])[self.split]
        leaves = np.empty((len(cells[0]), len(self.roots)), np.int32)
        for index, tree in enumerate(model.trees):
            leaves[:, index] = leaves_reached(model, tree, cells) + self.roots[index]
        starts = np.arange(len(leaves) + 1, dtype=np.int32) * len(self.roots)
        ones = np.ones(leaves.size, np.float32)
        # A 1 for each row and each leaf at which it ends.
        self.reached = csr_matrix((ones, leaves.ravel(), starts), (len(leaves), self.size))
        self.original = self.exact_fit(self.scores)

    def exact_fit(self, scores: Floats) -> Fit:
        # By blocks, since the product makes a float64 copy of the matrix.
        blocks = range(0, self.reached.shape[0], 10_000)
        totals = np.concatenate([self.reached[at : at + 10_000] @ scores for at in blocks])
        return Fit(scores, totals - self.cutoff)

    def fit(self, scores: Floats) -> Fit:
        """Add up only the changes, in float32, which is quicker."""
        change = self.reached @ (scores - self.scores).astype(np.float32)
        return Fit(scores, self.original.margins + change)

    def chances(self, margins: Floats) -> tuple[Floats, Floats] | None:
        """Give the chances of the second class, if any, and their slopes on the margins."""
        editable = self.editable
        scoring = self.model.scoring
        trees = len(self.roots)
        totals = self.sign * (margins + self.cutoff)
        if editable.holds_shares:
            return totals / trees, np.full(len(totals), self.sign / trees)
        if not editable.log_odds or not isinstance(scoring, Sum):
            return None
        chances = expit(editable.log_odds * (totals + scoring.base + editable.intercept))
        return chances, self.sign * editable.log_odds * chances * (1 - chances)

    def credits(self, rows: Ints, shares: Floats, scores: Floats) -> Floats:
        """Add up, by row and tested column, the steps between mean scores at its splits."""
        leaves = self.reached[rows]
        width = len(self.model.tested)
        columns = np.searchsorted(self.model.tested, self.variable)
        steps = self.steps(leaves.T @ shares, scores)
        credit = np.zeros(len(rows) * width)
        nodes = leaves.indices
        firsts = np.repeat(np.arange(len(rows)) * width, len(self.roots))
        while (moving := self.parent[nodes] != nodes).any():
            nodes, firsts = nodes[moving], firsts[moving]
            credit += np.bincount(firsts + columns[self.parent[nodes]], steps[nodes], len(credit))
            nodes = self.parent[nodes]
        return credit.reshape(len(rows), -1)
