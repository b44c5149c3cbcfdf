"""scikit-learn's node arrays, as raw trees."""

from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._readers.category_sets import SET_THRESHOLD, CategorySets, bitset_members
from fairverify._readers.features import Feature
from fairverify._readers.matrix import Matrix
from fairverify._readers.raw_tree import RawTree, malformed
from fairverify._readers.scikit.encoders import read_ordinal

_BITSET, _HASH = 1, 2
_KNOWN_FIELDS = {
    *("left_child", "right_child", "feature", "threshold", "missing_go_to_left"),
    *("impurity", "n_node_samples", "weighted_n_node_samples", "left_cat_bitset", "split_kind"),
}


def stored_nodes(tree: Any) -> tuple[Any, Floats]:
    """The node records and values of a `Tree`."""
    # The count comes from the file, and the library makes its arrays that long.
    if not 0 < tree.node_count <= tree.capacity:
        malformed("its node count does not match its arrays")
    state = tree.__getstate__()
    if unknown := set(state["nodes"].dtype.names) - _KNOWN_FIELDS:
        raise InputError(
            f"This scikit-learn stores {min(unknown)!r} in its trees, which is not supported yet."
        )
    return state["nodes"], state["values"][:, 0, :]


def plain_tree(nodes: Any, value: Floats) -> RawTree:
    """The tree with every split read as a threshold."""
    arrays = (nodes[key].copy() for key in ("left_child", "right_child", "feature", "threshold"))
    left, right, feature, threshold = arrays
    return RawTree(left, right, feature, threshold, nodes["missing_go_to_left"] != 0, value)


def read_tree(estimator: Any, sets: CategorySets, columns: Ints | None = None) -> RawTree:
    """One fitted tree with its stored values. `columns` are the features that it was given."""
    nodes, value = stored_nodes(estimator.tree_)
    tree = plain_tree(nodes, value)
    inner = tree.left != LEAF
    if columns is not None:
        if not ((tree.feature[inner] >= 0) & (tree.feature[inner] < len(columns))).all():
            malformed("a node's feature is out of range")
        tree.feature[inner] = columns[tree.feature[inner]]
    sets.check_own(tree.feature[inner])
    if "split_kind" in nodes.dtype.names:
        for node in np.flatnonzero(inner & (nodes["split_kind"] != 0)).tolist():
            members = _left_codes(estimator, nodes[node])
            tree.feature[node] = sets.feature_for(int(tree.feature[node]), members)
            tree.threshold[node] = SET_THRESHOLD
    return tree


def _left_codes(estimator: Any, node: Any) -> list[int]:
    if node["split_kind"] == _BITSET:
        return bitset_members(node["left_cat_bitset"])
    if node["split_kind"] != _HASH:
        raise InputError(
            f"A tree has a split of kind {node['split_kind']}, which is not supported."
        )
    count = estimator._categorical_counts[node["feature"]]
    # The lowbias32 hash of the seed and the code, whose lowest bit is the side.
    mixed = np.arange(count, dtype=np.uint32) ^ node["left_cat_bitset"][0]
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x7FEB352D)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x846CA68B)
    members: list[int] = np.flatnonzero((mixed ^ mixed >> 16) & 1).tolist()
    return members


def with_native_codes(estimator: Any, matrix: Matrix) -> list[Feature]:
    """The features after the estimator's own encoding of its categorical columns."""
    features = list(matrix.features)
    if getattr(estimator, "is_categorical_", None) is not None:
        categorical = np.flatnonzero(estimator.is_categorical_).tolist()
        encoder = estimator._preprocessor.transformers_[0][1]
        coded = read_ordinal(encoder, matrix.take(categorical)).features
        for index, feature in zip(categorical, coded, strict=True):
            features[index] = feature
    return features


def plain_histogram_tree(nodes: Any) -> RawTree:
    """A histogram booster's tree with every split read as a threshold."""
    is_leaf = nodes["is_leaf"] != 0
    left, right = (
        np.where(is_leaf, LEAF, nodes[key].astype(np.int64)) for key in ("left", "right")
    )
    feature, threshold = nodes["feature_idx"].astype(np.int64), nodes["num_threshold"].copy()
    missing_left = nodes["missing_go_to_left"] != 0
    return RawTree(left, right, feature, threshold, missing_left, nodes["value"][:, None])


def read_histogram_tree(predictor: Any, sets: CategorySets) -> RawTree:
    nodes = predictor.nodes
    tree = plain_histogram_tree(nodes)
    sets.check_own(tree.feature[tree.left != LEAF])
    for node in np.flatnonzero((tree.left != LEAF) & (nodes["is_categorical"] != 0)).tolist():
        members = bitset_members(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        tree.feature[node] = sets.feature_for(int(tree.feature[node]), members)
        tree.threshold[node] = SET_THRESHOLD
    return tree
