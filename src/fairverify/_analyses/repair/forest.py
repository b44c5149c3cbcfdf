"""A model's nodes in one row: their scores for the favourable class, and the order these keep."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit

from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import Model, Sum
from fairverify._ir.variables import Box
from fairverify._ir.walk import Nodes, leaf_boxes, leaves_reached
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


@dataclass(frozen=True, eq=False)
class Order:
    """`scores[below] <= scores[above]`. An inner node's score lies between its two sides."""

    below: Ints
    above: Ints
    # The forest's scores, with such a value at each constrained split.
    scores: Floats
    # The variables that the constrained splits test.
    variables: list[int]

    def sources(self, scores: Floats) -> Ints:
        """For each node, the highest node that must stay under it, and the lowest over it.

        Either may be the node itself. The means of these two nodes' scores are in order.
        """
        by_score = np.argsort(scores, kind="stable")
        raised = np.argsort(by_score)
        lowered = raised.copy()
        while (wrong := raised[self.below] > raised[self.above]).any():
            np.maximum.at(raised, self.above[wrong], raised[self.below[wrong]])
        while (wrong := lowered[self.below] > lowered[self.above]).any():
            np.minimum.at(lowered, self.below[wrong], lowered[self.above[wrong]])
        return by_score[[raised, lowered]]


def monotone_order(forest: ScoredNodes, *, infers: bool) -> Order:
    """`infers` takes a feature whose splits are all in order as constrained, if none are stored.

    Two inputs that differ in one feature part at a split on it. So a tree is monotone in the
    feature if, at each such split, no leaf on the low side scores above a leaf on the high side.
    """
    most = forest.up(np.where(forest.is_leaf, forest.scores, -np.inf), np.maximum)
    least = forest.up(np.where(forest.is_leaf, forest.scores, np.inf), np.minimum)
    features = forest.editable.features
    splits = np.flatnonzero(~forest.is_leaf & (features >= 0))
    left = forest.left[splits]
    right = forest.right[splits]
    features = features[splits]
    rising = np.zeros(len(splits), np.bool_)
    falling = rising.copy()
    if declared := forest.editable.monotone:
        # XGBoost takes a list that stops short.
        direction = forest.sign * np.append(declared, 0).take(features, mode="clip")
        rising = direction > 0
        falling = direction < 0
    elif declared is None and infers:
        rising = ~np.isin(features, features[most[left] > least[right]])
        falling = ~np.isin(features, features[most[right] > least[left]])
    splits = np.concatenate([splits[rising], splits[falling]])
    low = np.concatenate([left[rising], right[falling]])
    high = np.concatenate([right[rising], left[falling]])

    scores = forest.scores.copy()
    is_parted = most[low] <= least[high]
    scores[splits[is_parted]] = (most[low] + least[high])[is_parted] / 2
    below: list[Ints] = [np.zeros(0, np.int64)]
    above = below.copy()
    boxes = {} if is_parted.all() else _boxes(forest)
    for split, parted, *sides in zip(splits, is_parted, low, high, strict=True):
        under, over = (_leaves_under(forest, side) for side in sides)
        if parted:
            below += [under, np.full(len(over), split)]
            above += [np.full(len(under), split), over]
        else:
            # LightGBM's finer methods order only leaves that touch, and miss some of those.
            is_kept, variable = scores[under][:, None] <= scores[over], forest.variable[split]
            for first, second in np.argwhere(~is_kept).tolist():
                is_kept[first, second] = _touch(boxes[under[first]], boxes[over[second]], variable)
            below.append(under[is_kept.nonzero()[0]])
            above.append(over[is_kept.nonzero()[1]])
    for root, run in zip(forest.roots, forest.editable.runs if infers else (), strict=False):
        for leaves in (root + run, root + run[::-1]):
            if len(run) > 1 and (np.diff(scores[leaves]) >= 0).all():
                below.append(leaves[:-1])
                above.append(leaves[1:])
                splits = np.append(splits, root)
    variables = {*forest.variable[splits].tolist()}
    pointwise = {*forest.model.pointwise}
    for root, term in zip(forest.roots, forest.editable.linear if infers else (), strict=False):
        # `Refit` keeps the sign of a number's one coefficient.
        name = forest.model.variables[forest.variable[root]].name
        if len(term.coefficients) == 1 and not forest.is_leaf[root] and name in pointwise:
            variables.add(int(forest.variable[root]))
    return Order(np.concatenate(below), np.concatenate(above), scores, sorted(variables))


def _boxes(forest: ScoredNodes) -> dict[int, Box]:
    trees = zip(forest.roots.tolist(), forest.model.trees, strict=True)
    return {
        root + leaf: box for root, tree in trees for leaf, box in leaf_boxes(forest.model, tree)
    }


def _touch(one: Box, other: Box, variable: int) -> bool:
    """Whether a change in this variable alone can lead from one box to the other."""
    return all(one[shared] & other[shared] for shared in (one.keys() & other.keys()) - {variable})


def _leaves_under(forest: ScoredNodes, top: int) -> Ints:
    nodes = [top]
    for node in nodes:
        nodes += () if forest.is_leaf[node] else (forest.left[node], forest.right[node])
    return np.compress(forest.is_leaf[nodes], nodes)
