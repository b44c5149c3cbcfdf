"""What the explanation model needs of a forest: gains, leaves and each tree's accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import entr

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.walk import leaves_reached
from fairverify._models.readers.pipelines import known_type, unwrapped
from fairverify._models.readers.reading import Reading

_FORESTS = (
    "sklearn.RandomForestClassifier",
    "sklearn.ExtraTreesClassifier",
    "sklearn.BaggingClassifier",
)
_MOST_REPEATS = 10
# A split's index in the model, and whether the path goes left there.
Test = tuple[int, bool]
Basis = Literal["out-of-bag", "table", "agreement"]


def live_forest(reading: Reading) -> Any:
    """The forest at the end of any pipeline, or an error that names what is there instead."""
    classifier = None if reading.estimator is None else unwrapped(reading.estimator).classifier
    if classifier is None or known_type(classifier, _FORESTS) is None:
        raise InputError(
            f"The explanation model is defined for scikit-learn's random forests, extra trees and "
            f"bagged trees, not for this {reading.model.description}. `fairverify exact` verifies "
            "it directly."
        )
    return classifier


def class_shares(member: Any) -> Floats:
    """Each node's share of either class. A bagged tree may have met only one of them."""
    shares = np.zeros((member.tree_.node_count, 2))
    stored = member.tree_.value[:, 0, :]
    shares[:, slice(None) if stored.shape[1] == 2 else member.classes_.astype(np.intp)] = stored
    return shares


@dataclass(frozen=True, eq=False)
class NodePaths:
    """One tree's nodes, each with the way back to the root."""

    tree: Tree
    parent: Ints
    # The information gain of each inner node's test, in bits.
    gain: Floats

    def tests(self, leaf: int, theta: float) -> Iterator[Test]:
        """The tests on the way to a leaf that gain at least theta, deepest first."""
        node = leaf
        while node:
            above = int(self.parent[node])
            if self.gain[above] >= theta:
                yield int(self.tree.split[above]), bool(self.tree.left[above] == node)
            node = above


@dataclass(frozen=True, eq=False)
class Leaves:
    """Every leaf, heaviest first; equal weights keep the order of trees, and left before right."""

    paths: Sequence[NodePaths]
    tree: Ints
    node: Ints
    weight: Ints
    shares: Floats
    # One minus the leaf's entropy, times its tree's accuracy.
    quality: Floats
    # The largest gain on the leaf's path; -1 for a tree without tests.
    best_gain: Floats


def read_leaves(model: Model, members: Sequence[Any], accuracies: Sequence[float]) -> Leaves:
    paths, columns = [], []
    for index, (tree, member) in enumerate(zip(model.trees, members, strict=True)):
        shares, weight = class_shares(member), _weights(member)
        if len(shares) != len(tree.left):
            raise InputError("A tree of the forest has nodes that its root does not reach.")
        # Forests are usually grown by Gini impurity, so the stored impurity will not do.
        entropy = entr(shares).sum(axis=1) / np.log(2)
        paths.append(_paths(tree, entropy, weight))
        leaves, best_gain = _left_to_right(paths[-1])
        quality = np.maximum(1 - entropy[leaves], 0) * accuracies[index]
        whole = np.maximum(np.rint(weight[leaves]), 1).astype(np.int64)
        columns.append(
            (np.full(len(leaves), index), leaves, whole, shares[leaves], quality, best_gain)
        )
    joined = [np.concatenate(parts) for parts in zip(*columns, strict=True)]
    order = np.argsort(-joined[2], kind="stable")
    return Leaves(paths, *(column[order] for column in joined))


def _weights(member: Any) -> Floats:
    """Each node's rows, counting bootstrap repeats and the weights used in training."""
    weight: Floats = member.tree_.weighted_n_node_samples
    if not (np.isfinite(weight) & (weight > 0)).all():
        raise InputError("A node of the forest has no positive weight. Export the model again.")
    rows = member.tree_.n_node_samples[0]
    if (weight == np.rint(weight)).all() and weight[0] <= _MOST_REPEATS * rows:
        return weight
    # Other weights have no natural unit. Small ones would vanish in rounding, and large ones make
    # the votes costly to convolve.
    scaled: Floats = weight * (rows / weight[0])
    return scaled


def _paths(tree: Tree, entropy: Floats, weight: Floats) -> NodePaths:
    inner = np.flatnonzero(tree.split != LEAF)
    left, right = tree.left[inner], tree.right[inner]
    parent, gain = np.zeros(len(weight), np.int32), np.zeros(len(weight))
    parent[left] = parent[right] = inner
    after = (weight[left] * entropy[left] + weight[right] * entropy[right]) / weight[inner]
    gain[inner] = np.maximum(entropy[inner] - after, 0)
    return NodePaths(tree, parent, gain)


def _left_to_right(paths: NodePaths) -> tuple[Ints, Floats]:
    """The leaves depth first, and the largest gain above each."""
    left, right, gain = paths.tree.left.tolist(), paths.tree.right.tolist(), paths.gain.tolist()
    found, pending = [], [(0, -1.0)]
    while pending:
        node, best = pending.pop()
        if left[node] == LEAF:
            found.append((node, best))
        else:
            best = max(best, gain[node])
            pending += (right[node], best), (left[node], best)
    leaves, best_gains = zip(*found, strict=True)
    return np.array(leaves), np.array(best_gains)


def tree_accuracies(
    forest: Any, model: Model, cells: CellColumns, truth: Ints, searched: Bools, *, labelled: bool
) -> tuple[list[float], Basis]:
    """`truth` holds each row's class index or UNKNOWN: its label, or else the forest's decision.

    Rows held out from the search count only out of bag, where they are part of the forest's making.
    """
    known = truth != UNKNOWN
    on_table, out_of_bag = [], []
    bags = forest.estimators_samples_ if labelled and _could_be_training(forest, truth) else None
    for index, (tree, member) in enumerate(zip(model.trees, forest.estimators_, strict=True)):
        reached = leaves_reached(model, tree, cells)
        right = class_shares(member).argmax(axis=1)[reached] == truth
        on_table.append(_share(right, searched & known))
        if bags is not None:
            in_bag = np.bincount(bags[index], minlength=len(truth)) > 0
            # The tree recorded how many distinct rows of its sample ended in each leaf. Another
            # table, or the same one in another order, does not give those counts.
            counts = np.bincount(reached[in_bag], minlength=len(tree.left))
            matches = (counts == member.tree_.n_node_samples)[tree.split == LEAF].all()
            if matches and (~in_bag & known).any():
                out_of_bag.append(_share(right, ~in_bag & known))
            else:
                bags = None
    if bags is not None:
        return out_of_bag, "out-of-bag"
    return on_table, "table" if labelled else "agreement"


def _could_be_training(forest: Any, truth: Ints) -> bool:
    return getattr(forest, "_n_samples", None) == len(truth)


def _share(right: Bools, rows: Bools) -> float:
    return int((right & rows).sum()) / max(int(rows.sum()), 1)
