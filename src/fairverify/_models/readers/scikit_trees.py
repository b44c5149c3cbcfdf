"""scikit-learn's trees, forests and boosters, and the JSON tree, which holds a tree's arrays."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.conditions import as_decimal, float_at_most
from fairverify._ir.model import LEAF, ONE_TREE, SoftVote, Sum
from fairverify._models.readers.draft import Draft, Scores, Threshold, least_passing, sigmoid
from fairverify._models.readers.features import (
    ONLY_FINITE,
    REFUSE_INFINITE,
    REFUSE_MISSING,
    TO_FLOAT32,
    TO_FLOAT64,
    Feature,
    Matrix,
)
from fairverify._models.readers.pipelines import allows_nan, descends, known_type
from fairverify._models.readers.reading import Reading, ReadOptions, checked_inputs
from fairverify._models.readers.transformers import read_ordinal
from fairverify._models.readers.trees import (
    RawTree,
    bitset_members,
    check_kinds,
    check_size,
    malformed,
    numbers,
    two_classes,
    whole_numbers,
)

_TREES = [
    f"sklearn.{kind}Tree{task}"
    for kind in ("Decision", "Extra")
    for task in ("Classifier", "Regressor")
]
_NUMBER, _BITSET, _HASH = range(3)
_ARRAYS = ("left_child", "right_child", "feature", "threshold")
_KNOWN_FIELDS = {
    *(*_ARRAYS, "missing_go_to_left", "impurity", "n_node_samples", "weighted_n_node_samples"),
    *("left_cat_bitset", "split_kind"),
}
# What a booster makes of the raw score, by the link of its loss.
_OUTPUTS: dict[str, Callable[[Floats], Scores]] = {
    "LogitLink": sigmoid,
    "HalfLogitLink": lambda raw: sigmoid(2 * raw),
    "IdentityLink": lambda raw: raw,
    "LogLink": np.exp,
}
# What a JSON tree must hold.
_INDICES = ("children_left", "children_right", "feature")
_KEYS = ("feature_names", "classes", *_INDICES, "threshold", "value")
_MOST_DIGITS = 400
_CASTS = {"float32": (TO_FLOAT32,), "exact": ()}


def read_single_tree(estimator: Any, draft: Draft) -> Reading:
    tree, threshold = _fitted_tree(estimator), draft.threshold
    scores = _scores(tree, threshold)
    second = threshold.second_wins(scores) if threshold else scores[:, 1:] > scores[:, :1]
    tree.value, draft.kind = second.astype(np.float64), "tree"
    features = _compared(estimator, estimator, draft.matrix)
    return draft.of_trees("scikit-learn decision tree", features, [tree], ONE_TREE)


def read_forest(forest: Any, draft: Draft) -> Reading:
    trees = _member_trees(forest, forest.estimators_)
    name = "extra trees" if "Extra" in type(forest.estimators_[0]).__name__ else "random forest"
    return _averaged(name, forest, trees, draft)


def read_bagging(bagging: Any, draft: Draft) -> Reading:
    members = bagging.estimators_
    trees = _member_trees(bagging, members)
    if len(members) != bagging.n_estimators:
        raise Unreadable("The bagging model's `n_estimators` changed after it was fitted.")
    for member, tree, columns in zip(members, trees, bagging.estimators_features_, strict=True):
        inner = tree.left != LEAF
        if ((tree.feature < 0) | (tree.feature >= len(columns)))[inner].any():
            malformed("a node's feature is out of range")
        tree.feature[inner] = np.take(columns, tree.feature[inner])
        if hasattr(member, "classes_"):
            # A tree whose sample held one class has one column of shares.
            tree.value = tree.value @ np.eye(2)[member.classes_.astype(np.intp)]
    return _averaged("bagged trees", bagging, trees, draft)


def _averaged(name: str, ensemble: Any, trees: list[RawTree], draft: Draft) -> Reading:
    """The reading of an ensemble that decides by the mean of its trees."""
    threshold, count = draft.threshold, len(trees)
    # Negating the first class's shares is exact, and makes the second class win on high sums.
    sign = -1 if threshold and not threshold.positive else 1
    for tree in trees:
        tree.value = sign * _scores(tree, threshold)
    scoring: Sum | SoftVote = SoftVote()
    if threshold:
        cutoff = least_passing(lambda total: threshold.second_wins(sign * total / count))
        scoring = Sum(0.0, cutoff, unit=count)
    if ensemble.n_jobs not in (None, 1):
        draft.notes.append(
            f"The trees are added in order, as with n_jobs=1. With this model's n_jobs="
            f"{ensemble.n_jobs}, scikit-learn may use another order and round a tie differently."
        )
    features = _compared(ensemble, ensemble.estimators_[0], draft.matrix)
    return draft.of_trees(f"scikit-learn {name}", features, trees, scoring)


def _scores(tree: RawTree, threshold: Threshold | None) -> Floats:
    """The leaf values that decide: those that a threshold is about, or both classes' shares."""
    if threshold and threshold.response == "predict":
        return tree.value
    if tree.value.shape[1] != 2 or not np.isfinite(tree.value).all():
        malformed("a node does not have two finite class shares")
    if tree.value.max() > 1 + 1e-9:
        raise InputError(
            "The trees hold class counts, as before scikit-learn 1.4, which the installed version "
            "misreads. Train the model again with this version."
        )
    return tree.value[:, [threshold.positive]] if threshold else tree.value


def read_gradient_boosting(booster: Any, draft: Draft) -> Reading:
    cutoff, start = _cutoff(booster, draft, 0.0), booster.init_
    is_dummy = known_type(start, ["sklearn.DummyClassifier", "sklearn.DummyRegressor"])
    if start != "zero" and (not is_dummy or start.strategy == "stratified"):
        raise Unreadable(f"Gradient boosting from init={type(start).__name__} is not supported.")
    # This runs the constant first guess alone, and no tree.
    base = booster._raw_predict_init(np.zeros((1, booster.n_features_in_))).item()
    trees = _member_trees(booster, *booster.estimators_.T)
    for tree in trees:
        tree.value = booster.learning_rate * tree.value
    features = _compared(booster, booster, draft.matrix)
    return draft.of_trees("scikit-learn gradient boosting", features, trees, Sum(base, cutoff))


def read_histogram_boosting(booster: Any, draft: Draft) -> Reading:
    scoring = Sum(booster._baseline_prediction.item(), _cutoff(booster, draft, math.ulp(0.0)))
    check_size(len(booster._predictors))
    features = [feature.then(TO_FLOAT64) for feature in _encoded(booster, draft.matrix)]
    if booster.is_categorical_ is not None:
        # The booster moves its categorical columns to the front.
        features = [features[at] for at in np.argsort(~booster.is_categorical_, kind="stable")]
    trees = [histogram_tree(predictor) for (predictor,) in booster._predictors]
    draft.takes_infinite = True
    return draft.of_trees("scikit-learn histogram gradient boosting", features, trees, scoring)


def _cutoff(booster: Any, draft: Draft, usual: float) -> float:
    loss = type(booster._loss)
    output = _OUTPUTS.get(type(booster._loss.link).__name__)
    if output is None or not loss.__module__.startswith("sklearn."):
        raise Unreadable(f"The loss {loss.__name__} is not supported.")
    return draft.cutoff(output) if draft.threshold else usual


def refuse_dropped_algorithm(estimator: Any) -> None:
    """From 1.6 on, scikit-learn loads a SAMME.R model and then predicts as if it were SAMME."""
    if vars(estimator).get("algorithm") == "SAMME.R" and not hasattr(estimator, "_boost_real"):
        raise InputError(
            "The AdaBoost model was trained with SAMME.R, which the installed scikit-learn no "
            "longer has, and would predict wrongly. Install the version that trained the model."
        )


def read_adaboost(booster: Any, draft: Draft) -> Reading:
    refuse_dropped_algorithm(booster)
    if getattr(booster, "algorithm", None) == "SAMME.R":
        raise Unreadable("AdaBoost with the algorithm SAMME.R is not supported.")
    members = booster.estimators_
    weights = booster.estimator_weights_
    threshold = draft.threshold
    trees = _member_trees(booster, members)
    for member, tree, weight in zip(members, trees, weights, strict=False):
        votes_second = member.classes_[tree.value.argmax(axis=1)] == booster.classes_[1]
        tree.value = np.where(votes_second, weight, -weight)[:, None]
        tree.counts = None

    def second_wins(total: Floats) -> Any:
        # Beyond 2 no margin occurs, and the softmax of an infinite one is NaN.
        margin = np.clip(total / weights.sum() * 2, -4, 4)
        if threshold is None:
            return margin > 0
        if threshold.response == "decision_function":
            return threshold.second_wins(margin if threshold.positive else -margin)
        shares = booster._compute_proba_from_decision(margin, 2)
        return threshold.second_wins(shares[:, threshold.positive])

    scoring = Sum(0.0, least_passing(second_wins), unit=weights.sum() / 2)
    features = draft.matrix.then(TO_FLOAT32, ONLY_FINITE).features
    return draft.of_trees("scikit-learn AdaBoost", features, trees, scoring)


def _compared(estimator: Any, tree: Any, matrix: Matrix) -> list[Feature]:
    """The features as trees compare them. `tree` knows whether missing values are taken."""
    # A tree's tags do not show that older releases refuse NaN beside monotonic constraints.
    supports = getattr(tree, "_support_missing_values", lambda _: allows_nan(tree))
    check = REFUSE_INFINITE if not matrix.sparse and supports(np.empty((0, 0))) else ONLY_FINITE
    return [feature.then(TO_FLOAT32, check) for feature in _encoded(estimator, matrix)]


def _encoded(estimator: Any, matrix: Matrix) -> list[Feature]:
    """The features after the estimator's own encoding of its categorical columns."""
    features = dict(enumerate(matrix.features))
    if _has_categories(estimator):
        categorical = np.flatnonzero(estimator.is_categorical_).tolist()
        coded = read_ordinal(estimator._preprocessor.transformers_[0][1], matrix.take(categorical))
        features.update(zip(categorical, coded.features, strict=True))
    return list(features.values())


def _has_categories(estimator: Any) -> bool:
    return getattr(estimator, "is_categorical_", None) is not None


def _member_trees(ensemble: Any, members: Any) -> list[RawTree]:
    """The trees of an ensemble, if all its members are plain trees."""
    name = type(ensemble).__name__
    check_size(len(members))
    for member in members:
        if known_type(member, _TREES) is None:
            raise Unreadable(f"The {name} is made of {type(member).__name__}, not of trees.")
        # Only a forest encodes the categories for all its trees.
        if _has_categories(member) and not descends(ensemble, "sklearn.BaseForest"):
            raise Unreadable(f"Trees with `categorical_features` inside {name} are not supported.")
    check_size(len(members), sum(member.tree_.node_count for member in members))
    return [_fitted_tree(member) for member in members]


def stored_tree(stored: Any) -> tuple[RawTree, Any]:
    """A `Tree` with every split read as a threshold, and its node records."""
    # The count comes from the file, and the library makes its arrays that long.
    if not 0 < stored.node_count <= stored.capacity:
        malformed("its node count does not match its arrays")
    state = stored.__getstate__()
    nodes = state["nodes"]
    if unknown := set(nodes.dtype.names) - _KNOWN_FIELDS:
        raise Unreadable(f"This scikit-learn's trees hold {min(unknown)!r}, not supported yet.")
    left, right, feature, threshold = (nodes[key].copy() for key in _ARRAYS)
    missing_left = nodes["missing_go_to_left"] != 0
    value = state["values"][:, 0, :]
    counts = nodes["n_node_samples"]
    return RawTree(left, right, feature, threshold, missing_left, value, counts=counts), nodes


def _fitted_tree(estimator: Any) -> RawTree:
    tree, nodes = stored_tree(estimator.tree_)
    if "split_kind" in nodes.dtype.names:
        with_sets = np.flatnonzero((tree.left != LEAF) & (nodes["split_kind"] != _NUMBER))
        check_kinds(nodes["split_kind"][with_sets].tolist(), (_BITSET, _HASH))
        tree.sets = {node: _left_codes(estimator, nodes[node]) for node in with_sets.tolist()}
    return tree


def _left_codes(estimator: Any, node: Any) -> list[int]:
    if node["split_kind"] == _BITSET:
        return bitset_members(node["left_cat_bitset"])
    count = estimator._categorical_counts[node["feature"]]
    # The lowbias32 hash of the seed and the code, whose lowest bit is the side.
    mixed = np.arange(count, dtype=np.uint32) ^ node["left_cat_bitset"][0]
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x7FEB352D)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x846CA68B)
    return [*np.flatnonzero((mixed ^ mixed >> 16) & 1).tolist()]


def histogram_tree(predictor: Any) -> RawTree:
    """One tree of a histogram booster."""
    nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    inner = nodes["is_leaf"] == 0
    left, right = (np.where(inner, nodes[key].astype(np.int64), LEAF) for key in ("left", "right"))
    with_sets = np.flatnonzero(inner & (nodes["is_categorical"] != 0)).tolist()
    return RawTree(
        left,
        right,
        feature=nodes["feature_idx"].astype(np.int64),
        threshold=nodes["num_threshold"].copy(),
        missing_left=nodes["missing_go_to_left"] != 0,
        value=nodes["value"][:, None],
        sets={node: bitset_members(bitsets[nodes["bitset_idx"][node]]) for node in with_sets},
        counts=nodes["count"],
    )


def read_json_tree(document: dict[str, Any], options: ReadOptions) -> Reading:
    if absent := [key for key in _KEYS if not isinstance(document.get(key), list)]:
        raise InputError(f"A JSON tree needs a list under {listing(absent)}.")
    inputs = checked_inputs(document["feature_names"])
    precision = str(document.get("precision", "float32"))
    if precision not in _CASTS:
        raise InputError(f"The tree's 'precision' is {precision!r:.40}. Use {listing(_CASTS)}.")
    left, right, feature = (whole_numbers(document, key) for key in _INDICES)
    # Without the learned side for missing values, any answer for them would be a guess.
    is_routed = "missing_go_to_left" in document
    missing_left = whole_numbers(document, "missing_go_to_left") if is_routed else left * 0
    steps = _CASTS[precision] if is_routed else (REFUSE_MISSING, *_CASTS[precision])
    written = document["threshold"]
    long = {}
    floats = [float(number) if isinstance(number, Decimal) else number for number in written]
    for node, number in enumerate(written):
        if precision == "exact" and _is_long(number):
            long[node] = Fraction(number)
            floats[node] = float_at_most(long[node])
    thresholds = numbers({"threshold": floats}, "threshold")
    value = _leaf_classes(document["value"], left == LEAF, Threshold.asked(options))
    tree = RawTree(left, right, feature, thresholds, missing_left != 0, value)
    draft = Draft(options, inputs, classes=two_classes(document["classes"]), kind="tree")
    reading = draft.of_trees("decision tree", [Feature(n, steps) for n in inputs], [tree], ONE_TREE)
    if len(reading.model.trees[0].left) < len(left):
        malformed("the root does not reach every node")
    reading.decimals = _decimals(tree, inputs, long) if precision == "exact" else None
    return reading


def _is_long(threshold: object) -> bool:
    """Whether it is written with more digits than its float prints."""
    if not isinstance(threshold, int | Decimal):
        return False
    number = Decimal(threshold)
    if number and not (abs(number.adjusted()) < 308 and len(str(number)) < _MOST_DIGITS):
        raise InputError(
            f"The threshold {number:.3e} has too many digits. Keep to the range of floats, and "
            f"to fewer than {_MOST_DIGITS} digits."
        )
    return Decimal(repr(float(number))) != number


def _decimals(
    tree: RawTree, names: tuple[str, ...], long: dict[int, Fraction]
) -> dict[tuple[str, float], Fraction]:
    """The number as written for each input and cut. No two may come to the same float."""
    found: dict[tuple[str, float], Fraction] = {}
    for node in np.flatnonzero(tree.left != LEAF).tolist() if long else ():
        name, cut = names[tree.feature[node]], float(tree.threshold[node])
        number = long.get(node, as_decimal(cut))
        if found.setdefault((name, cut), number) != number:
            raise InputError(
                f"Two thresholds of {name!r} near {cut} differ only past a float's digits. Make "
                "them one, or shift the input so that they lie near 0."
            )
    return found


def _leaf_classes(stored: list[Any], is_leaf: Bools, threshold: Threshold | None) -> Floats:
    """Each node's class. Without a threshold, a tie goes to the first."""
    value = np.array(stored, object)
    if value.shape not in ((len(is_leaf), 2), (len(is_leaf), 1, 2)):
        malformed("'value' needs two class weights for each node")
    weights = numbers({"value": value.ravel().tolist()}, "value").reshape(-1, 2)
    if not (np.isfinite(weights) & (weights >= 0))[is_leaf].all():
        malformed("a leaf has a negative or non-finite class weight")
    if threshold is None:
        return (weights[:, 1:] > weights[:, :1]).astype(np.float64)
    totals = weights.sum(axis=1, keepdims=True)
    # Shares are used as stored, since dividing by their rounded sum could move them.
    shares = weights[:, 1:] / np.where((totals == 0) | (abs(totals - 1) < 1e-12), 1, totals)
    return threshold.second_wins(shares).astype(np.float64)
