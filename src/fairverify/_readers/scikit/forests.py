"""Single trees, and the ensembles that average their class shares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.model import ONE_TREE, Scoring, SoftVote, Sum
from fairverify._ir.variables import Value
from fairverify._readers.category_sets import CategorySets
from fairverify._readers.cutoff import Threshold
from fairverify._readers.draft import Draft
from fairverify._readers.features import REFUSE_INFINITE, REFUSE_MISSING, TO_FLOAT32
from fairverify._readers.floats import least_passing
from fairverify._readers.known_types import known_type
from fairverify._readers.matrix import Matrix
from fairverify._readers.raw_tree import RawTree, check_size, malformed
from fairverify._readers.scikit.nodes import read_tree, with_native_codes
from fairverify._readers.single_tree import leaf_classes, two_classes

_TREES = ("sklearn.DecisionTreeClassifier", "sklearn.ExtraTreeClassifier")


def read_single_tree(estimator: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes = classes_of(estimator)
    sets = tree_inputs(estimator, matrix, takes_missing(estimator, matrix))
    tree = read_tree(estimator, sets)
    _check_shares(tree)
    if threshold is None:
        value = leaf_classes(tree.value, None)
    else:
        value = threshold.second_wins(tree.value[:, [threshold.positive]]).astype(np.float64)
    trees = [replace(tree, value=value)]
    return Draft(sets.features(), trees, ONE_TREE, "scikit-learn decision tree", classes, "tree")


def read_forest(forest: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes, members = classes_of(forest), member_trees(forest)
    sets = tree_inputs(forest, matrix, takes_missing(members[0], matrix))
    trees, scoring = _averaged([read_tree(member, sets) for member in members], threshold)
    name = "extra trees" if "Extra" in type(members[0]).__name__ else "random forest"
    notes = _order_notes(forest)
    return Draft(sets.features(), trees, scoring, f"scikit-learn {name}", classes, notes=notes)


def read_bagging(bagging: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes, members = classes_of(bagging), member_trees(bagging)
    refuse_own_encoding(bagging, members)
    if len(members) != bagging.n_estimators:
        raise InputError("The BaggingClassifier's `n_estimators` changed after it was fitted.")
    sets = tree_inputs(None, matrix, takes_missing(members[0], matrix))
    trees = []
    for member, columns in zip(members, bagging.estimators_features_, strict=True):
        tree = read_tree(member, sets, np.asarray(columns))
        # A tree whose sample held one class has one column of shares.
        shares = np.zeros((len(tree.value), 2))
        shares[:, member.classes_.astype(np.intp)] = tree.value
        trees.append(replace(tree, value=shares))
    trees, scoring = _averaged(trees, threshold)
    notes = _order_notes(bagging)
    return Draft(sets.features(), trees, scoring, "scikit-learn bagged trees", classes, notes=notes)


def classes_of(estimator: Any) -> tuple[Value, Value]:
    if getattr(estimator, "n_outputs_", 1) != 1:
        raise InputError(
            f"The model predicts {estimator.n_outputs_} outputs; only one binary output can be "
            "verified. Train a model for each output."
        )
    return two_classes(estimator.classes_)


def member_trees(ensemble: Any) -> list[Any]:
    members = list(ensemble.estimators_)
    check_size(len(members))
    for member in members:
        if known_type(member, _TREES) is None:
            raise InputError(
                f"The {type(ensemble).__name__} is made of {type(member).__name__}, and only "
                "decision trees are supported there. Test it with `fairverify probe`."
            )
    check_size(len(members), sum(member.tree_.node_count for member in members))
    return members


def refuse_own_encoding(ensemble: Any, members: Sequence[Any]) -> None:
    if any(getattr(member, "is_categorical_", None) is not None for member in members):
        raise InputError(
            f"Trees with `categorical_features` inside {type(ensemble).__name__} are not "
            "supported. Encode the categories in a pipeline step instead."
        )


def takes_missing(estimator: Any, matrix: Matrix) -> bool:
    return not matrix.sparse and bool(estimator.__sklearn_tags__().input_tags.allow_nan)


def tree_inputs(encoding: Any, matrix: Matrix, allows_missing: bool) -> CategorySets:
    """The features as scikit-learn's trees compare them, after any codes that `encoding` gives."""
    steps = (TO_FLOAT32, REFUSE_INFINITE, *(() if allows_missing else (REFUSE_MISSING,)))
    return CategorySets([feature.then(*steps) for feature in with_native_codes(encoding, matrix)])


def _check_shares(tree: RawTree) -> None:
    if tree.value.shape[1] != 2 or not np.isfinite(tree.value).all():
        malformed("a node does not have two finite class shares")
    if tree.value.max() > 1 + 1e-9:
        raise InputError(
            "The trees hold class counts, as before scikit-learn 1.4, which the installed version "
            "misreads. Train the model again with this version."
        )


def _averaged(trees: list[RawTree], threshold: Threshold | None) -> tuple[list[RawTree], Scoring]:
    for tree in trees:
        _check_shares(tree)
    if threshold is None:
        return trees, SoftVote()
    # Negating the first class's shares is exact, and makes the second class win on high sums.
    sign, count = (1 if threshold.positive else -1), len(trees)
    cutoff = least_passing(lambda total: threshold.second_wins(sign * total / count))
    summed = [replace(tree, value=sign * tree.value[:, [threshold.positive]]) for tree in trees]
    return summed, Sum(0.0, cutoff)


def _order_notes(ensemble: Any) -> list[str]:
    if ensemble.n_jobs in (None, 1):
        return []
    return [
        f"The trees are added in order, as with n_jobs=1. With this model's n_jobs="
        f"{ensemble.n_jobs}, scikit-learn may use another order and round a tie differently."
    ]
