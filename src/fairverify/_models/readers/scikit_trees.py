"""scikit-learn's trees, forests and boosters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF, ONE_TREE, Scoring, SoftVote, Sum
from fairverify._models.readers.cuts import Scores, Threshold, least_passing, sigmoid
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import (
    REFUSE_INFINITE,
    REFUSE_MISSING,
    TO_FLOAT32,
    TO_FLOAT64,
    Feature,
)
from fairverify._models.readers.pipelines import allows_nan, known_type
from fairverify._models.readers.reading import Matrix
from fairverify._models.readers.scikit_steps import read_ordinal
from fairverify._models.readers.trees import (
    SET_THRESHOLD,
    CategorySets,
    RawTree,
    bitset_members,
    check_size,
    in_node_order,
    leaf_classes,
    malformed,
)

_TREES = [
    f"sklearn.{kind}Tree{task}"
    for kind in ("Decision", "Extra")
    for task in ("Classifier", "Regressor")
]


def read_single_tree(estimator: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    sets = tree_inputs(estimator, matrix, takes_missing(estimator, matrix))
    tree = read_tree(estimator, sets)
    if threshold is None:
        value = leaf_classes(_shares(tree), None)
    else:
        value = threshold.second_wins(_scores(tree, threshold)).astype(np.float64)
    trees = [replace(tree, value=value)]
    draft = Draft(sets.features(), trees, ONE_TREE, "scikit-learn decision tree", kind="tree")
    return _counted(draft, estimator.tree_.n_node_samples)


def _counted(draft: Draft, rows: Ints) -> Draft:
    """Add how many training rows reached each node of the first tree."""
    return replace(draft, trained_weights=in_node_order(draft.trees[0], rows))


def read_forest(forest: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    members = member_trees(forest)
    sets = tree_inputs(forest, matrix, takes_missing(members[0], matrix))
    trees, scoring = _averaged([read_tree(member, sets) for member in members], threshold)
    name = "extra trees" if "Extra" in type(members[0]).__name__ else "random forest"
    draft = Draft(sets.features(), trees, scoring, f"scikit-learn {name}")
    return _counted(replace(draft, notes=_order_notes(forest)), members[0].tree_.n_node_samples)


def read_bagging(bagging: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    members = member_trees(bagging)
    refuse_own_encoding(bagging, members)
    if len(members) != bagging.n_estimators:
        raise Unreadable("The bagging model's `n_estimators` changed after it was fitted.")
    sets = tree_inputs(None, matrix, takes_missing(members[0], matrix))
    trees = []
    for member, columns in zip(members, bagging.estimators_features_, strict=True):
        tree = read_tree(member, sets, np.asarray(columns))
        if hasattr(member, "classes_"):
            # A tree whose sample held one class has one column of shares.
            shares = np.zeros((len(tree.value), 2))
            shares[:, member.classes_.astype(np.intp)] = tree.value
            tree = replace(tree, value=shares)
        trees.append(tree)
    trees, scoring = _averaged(trees, threshold)
    draft = Draft(sets.features(), trees, scoring, "scikit-learn bagged trees")
    return _counted(replace(draft, notes=_order_notes(bagging)), members[0].tree_.n_node_samples)


def member_trees(ensemble: Any) -> list[Any]:
    members = list(ensemble.estimators_)
    check_size(len(members))
    for member in members:
        if known_type(member, _TREES) is None:
            raise Unreadable(
                f"The {type(ensemble).__name__} is made of {type(member).__name__}, not of trees."
            )
    check_size(len(members), sum(member.tree_.node_count for member in members))
    return members


def refuse_own_encoding(ensemble: Any, members: Sequence[Any]) -> None:
    if any(getattr(member, "is_categorical_", None) is not None for member in members):
        raise Unreadable(
            f"Trees with `categorical_features` inside {type(ensemble).__name__} are not supported."
        )


def takes_missing(estimator: Any, matrix: Matrix) -> bool:
    # A tree's tags do not show that older releases refuse NaN beside monotonic constraints.
    if hasattr(estimator, "_support_missing_values"):
        return not matrix.sparse and bool(estimator._support_missing_values(np.empty((0, 0))))
    return not matrix.sparse and allows_nan(estimator)


def tree_inputs(encoding: Any, matrix: Matrix, allows_missing: bool) -> CategorySets:
    """The features as scikit-learn's trees compare them, after any codes that `encoding` gives."""
    steps = (TO_FLOAT32, REFUSE_INFINITE, *(() if allows_missing else (REFUSE_MISSING,)))
    return CategorySets([feature.then(*steps) for feature in with_native_codes(encoding, matrix)])


def _shares(tree: RawTree) -> Floats:
    if tree.value.shape[1] != 2 or not np.isfinite(tree.value).all():
        malformed("a node does not have two finite class shares")
    if tree.value.max() > 1 + 1e-9:
        raise InputError(
            "The trees hold class counts, as before scikit-learn 1.4, which the installed version "
            "misreads. Train the model again with this version."
        )
    return tree.value


def _scores(tree: RawTree, threshold: Threshold) -> Floats:
    """The column of leaf values that the threshold is about."""
    return tree.value if threshold.response == "predict" else _shares(tree)[:, [threshold.positive]]


def _averaged(trees: list[RawTree], threshold: Threshold | None) -> tuple[list[RawTree], Scoring]:
    if threshold is None:
        return [replace(tree, value=_shares(tree)) for tree in trees], SoftVote()
    # Negating the first class's shares is exact, and makes the second class win on high sums.
    sign, count = (1 if threshold.positive else -1), len(trees)
    cutoff = least_passing(lambda total: threshold.second_wins(sign * total / count))
    summed = [replace(tree, value=sign * _scores(tree, threshold)) for tree in trees]
    return summed, Sum(0.0, cutoff, unit=count)


def _order_notes(ensemble: Any) -> list[str]:
    if ensemble.n_jobs in (None, 1):
        return []
    return [
        f"The trees are added in order, as with n_jobs=1. With this model's n_jobs="
        f"{ensemble.n_jobs}, scikit-learn may use another order and round a tie differently."
    ]


# What the booster makes of the raw score, by the link of its loss.
_OUTPUTS: dict[str, Callable[[Floats], Scores]] = {
    "LogitLink": sigmoid,
    "HalfLogitLink": lambda raw: sigmoid(2 * raw),
    "IdentityLink": lambda raw: raw,
    "LogLink": np.exp,
}


def read_gradient_boosting(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    output = _output(booster)
    (members,) = booster.estimators_.T
    check_size(len(members))
    refuse_own_encoding(booster, members)
    sets = tree_inputs(booster, matrix, takes_missing(booster, matrix))
    trees = [read_tree(member, sets) for member in members]
    trees = [replace(tree, value=booster.learning_rate * tree.value[:, :1]) for tree in trees]
    cutoff = threshold.cutoff(output) if threshold else 0.0
    scoring = Sum(_initial_score(booster), cutoff)
    draft = Draft(sets.features(), trees, scoring, "scikit-learn gradient boosting")
    return _counted(draft, members[0].tree_.n_node_samples)


def read_histogram_boosting(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    output = _output(booster)
    check_size(len(booster._predictors))
    features = with_native_codes(booster, matrix)
    if booster.is_categorical_ is not None:
        # The booster moves its categorical columns to the front.
        features = [features[at] for at in np.argsort(~booster.is_categorical_, kind="stable")]
    sets = CategorySets([feature.then(TO_FLOAT64) for feature in features])
    trees = [read_histogram_tree(predictor, sets) for (predictor,) in booster._predictors]
    cutoff = threshold.cutoff(output) if threshold else math.ulp(0.0)
    scoring = Sum(float(booster._baseline_prediction.item()), cutoff)
    description = "scikit-learn histogram gradient boosting"
    draft = Draft(sets.features(), trees, scoring, description, takes_infinite=True)
    return _counted(draft, booster._predictors[0][0].nodes["count"])


def refuse_dropped_algorithm(estimator: Any) -> None:
    """From 1.6 on, scikit-learn loads a SAMME.R model and then predicts as if it were SAMME."""
    if vars(estimator).get("algorithm") == "SAMME.R" and not hasattr(estimator, "_boost_real"):
        raise InputError(
            "The AdaBoost model was trained with SAMME.R, which the installed scikit-learn no "
            "longer has, and would predict wrongly. Install the version that trained the model."
        )


def read_adaboost(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    refuse_dropped_algorithm(booster)
    if getattr(booster, "algorithm", None) == "SAMME.R":
        raise Unreadable("AdaBoost with the algorithm SAMME.R is not supported.")
    members = member_trees(booster)
    refuse_own_encoding(booster, members)
    sets = tree_inputs(None, matrix, allows_missing=False)
    trees = []
    for member, weight in zip(members, booster.estimator_weights_, strict=False):
        tree = read_tree(member, sets)
        votes_second = member.classes_[tree.value.argmax(axis=1)] == booster.classes_[1]
        trees.append(replace(tree, value=np.where(votes_second, weight, -weight)[:, None]))
    weights = booster.estimator_weights_.sum()

    def margin(total: Floats) -> Floats:
        decision: Floats = total / weights * 2
        return decision

    def second_wins(total: Floats) -> Any:
        if threshold is None:
            return margin(total) > 0
        # Beyond 2 no margin occurs, and the softmax of an infinite one is NaN.
        decision = np.clip(margin(total), -4, 4)
        if threshold.response == "decision_function":
            return threshold.second_wins(decision if threshold.positive else -decision)
        shares = booster._compute_proba_from_decision(decision, 2)
        return threshold.second_wins(shares[:, threshold.positive])

    scoring = Sum(0.0, least_passing(second_wins), unit=weights / 2)
    return Draft(sets.features(), trees, scoring, "scikit-learn AdaBoost")


def _output(booster: Any) -> Callable[[Floats], Scores]:
    loss = type(booster._loss)
    output = _OUTPUTS.get(type(booster._loss.link).__name__)
    if output is None or not loss.__module__.startswith("sklearn."):
        raise Unreadable(f"The loss {loss.__name__} is not supported.")
    return output


def _initial_score(booster: Any) -> float:
    start = booster.init_
    if isinstance(start, str):
        return 0.0
    is_dummy = known_type(start, ["sklearn.DummyClassifier", "sklearn.DummyRegressor"])
    if not is_dummy or start.strategy == "stratified":
        raise Unreadable(
            f"Gradient boosting that starts from init={type(start).__name__} is not supported."
        )
    # This runs the constant first guess alone, and no tree.
    return float(booster._raw_predict_init(np.zeros((1, booster.n_features_in_))).item())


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
        raise Unreadable(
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
        raise Unreadable(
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
