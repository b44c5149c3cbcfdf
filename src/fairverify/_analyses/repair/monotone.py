"""Monotone constraints, as pairs of nodes whose scores must stay in order.

Two inputs that differ in one feature part at a split on it. So a tree is monotone in the feature
if, at each such split, no leaf on the low side scores above a leaf on the high side.
"""

from dataclasses import dataclass

import numpy as np

from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Box
from fairverify._ir.walk import leaf_boxes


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
    """`infers` takes a feature whose splits are all in order as constrained, if none are stored."""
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
