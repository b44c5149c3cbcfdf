"""All of a model's nodes in one row, with scores that count towards the favourable class."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit

from fairverify._ir.arrays import CellColumns, Floats
from fairverify._ir.model import Model, Sum
from fairverify._ir.nodes import Nodes
from fairverify._ir.walk import leaves_reached
from fairverify._models.writers.editable import Editable


class ScoredNodes(Nodes):
    """A row is favoured when its leaves add up to more than `cutoff`, but for rounding and ties."""

    def __init__(self, model: Model, editable: Editable, cutoff: float) -> None:
        super().__init__(model.trees)
        self.model, self.editable = model, editable
        self.sign = 1 if model.favourable else -1
        self.scores, self.cutoff = self.sign * editable.scores, self.sign * cutoff
        self.low, self.high = sorted(self.sign * limit for limit in editable.limits)

    def reached(self, cells: CellColumns) -> Any:
        """A sparse matrix with a 1 for each row and each leaf at which it ends."""
        rows, trees = len(cells[0]), len(self.roots)
        leaves = np.empty((rows, trees), np.int32)
        for index, tree in enumerate(self.model.trees):
            leaves[:, index] = leaves_reached(self.model, tree, cells) + self.roots[index]
        starts = np.arange(rows + 1, dtype=np.int32) * trees
        ones = np.ones(leaves.size, np.float32)
        return csr_matrix((ones, leaves.ravel(), starts), (rows, self.size))

    def margins(self, reached: Any, scores: Floats) -> Floats:
        """How far each row's leaves add up to more than the cut-off."""
        # By blocks, since the product makes a float64 copy of the matrix.
        blocks = range(0, reached.shape[0], 10_000)
        totals: Floats = np.concatenate([reached[at : at + 10_000] @ scores for at in blocks])
        return totals - self.cutoff

    def chances(self, margins: Floats) -> tuple[Floats, Floats] | None:
        """The predicted chances of the second class, if any, and their slopes on the margins."""
        editable, scoring, trees = self.editable, self.model.scoring, len(self.roots)
        totals = self.sign * (margins + self.cutoff)
        if editable.holds_shares:
            return totals / trees, np.full(len(totals), self.sign / trees)
        if not editable.log_odds or not isinstance(scoring, Sum):
            return None
        chances = expit(editable.log_odds * (totals + scoring.base + editable.intercept))
        return chances, self.sign * editable.log_odds * chances * (1 - chances)

    def stretch(self, margins: Floats, weights: Floats, original: Floats) -> float:
        """A factor for the margins that brings their mean chance nearer to the original's."""
        factor, wanted = 1.0, self.chances(original)
        for _ in range(3):
            if not (wanted and (found := self.chances(factor * margins))):
                break
            # Damped, since the mean of two like classes hardly depends on the factor.
            slope, missed = weights @ (found[1] * margins), weights @ (wanted[0] - found[0])
            factor += float(missed * slope / (slope**2 + 1e-4))
            factor = min(max(factor, 3 / 4), 1 if self.editable.holds_shares else 4 / 3)
        return factor

    def recentring(self, margin: float) -> tuple[float, float]:
        """A factor for all leaves, and then an amount, which bring this margin to the cut-off.

        Shares shrink towards 0 or 1, so that they stay shares.
        """
        edge, trees = self.high if margin < 0 else self.low, len(self.roots)
        if not self.editable.holds_shares or not margin:
            return 1, -margin / trees
        factor = (trees * edge - self.cutoff) / (trees * edge - self.cutoff - margin)
        return factor, (1 - factor) * edge
