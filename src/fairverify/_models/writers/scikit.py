"""scikit-learn's trees, forests and boosters, and the JSON form of its tree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairverify._files import MARK
from fairverify._ir.arrays import Floats
from fairverify._models.readers.scikit_trees import histogram_tree, stored_tree
from fairverify._models.writers.editable import Editable, bare_tree


def edit_trees(classifier: Any) -> Editable:
    """`classifier` is a single tree, a forest or a `GradientBoostingClassifier`."""

    def members(model: Any) -> list[Any]:
        return [member.tree_ for member in np.ravel(getattr(model, "estimators_", [model]))]

    def store(model: Any, values: Sequence[Floats]) -> None:
        for tree, new in zip(members(model), values, strict=True):
            moved = new != tree.value[:, 0, -1]
            # A classifier's tree has the first class's share too.
            tree.value[moved, 0, 0] = 1 - new[moved]
            tree.value[moved, 0, -1] = new[moved]

    trees = [stored_tree(tree)[0] for tree in members(classifier)]
    monotone = _monotone(classifier)
    if not hasattr(classifier, "learning_rate"):
        return Editable(trees, store, monotone, holds_shares=True)
    log_odds = 2 if classifier.loss == "exponential" else 1
    return Editable(trees, store, monotone, scale=classifier.learning_rate, log_odds=log_odds)


def edit_histogram_boosting(booster: Any) -> Editable:
    def store(model: Any, values: Sequence[Floats]) -> None:
        for (predictor,), value in zip(model._predictors, values, strict=True):
            predictor.nodes["value"] = value

    trees = [histogram_tree(predictor) for (predictor,) in booster._predictors]
    monotone = _monotone(booster)
    if monotone and booster.is_categorical_ is not None:
        # The booster moves its categorical columns to the front.
        monotone = [monotone[at] for at in np.argsort(~booster.is_categorical_, kind="stable")]
    return Editable(trees, store, monotone, log_odds=1)


def edit_json_tree(document: dict[str, Any]) -> Editable:
    stored = np.array(document["value"], np.float64)
    weights = stored.reshape(-1, 2)
    totals = np.where(weights.any(axis=1), weights.sum(axis=1), 1.0)[:, None]

    def store(copy: dict[str, Any], values: Sequence[Floats]) -> None:
        new = values[0][:, None]
        value = np.where(new != tree.value[:, 1:], np.hstack([1 - new, new]) * totals, weights)
        copy |= {"value": value.reshape(stored.shape).tolist(), "note": MARK}

    left, right = (np.array(document[key]) for key in ("children_left", "children_right"))
    tree = bare_tree(left, right, weights / totals)
    return Editable([tree], store, holds_shares=True)


def _monotone(estimator: Any) -> list[int]:
    declared = getattr(estimator, "monotonic_cst", None)
    if isinstance(declared, Mapping):
        return [int(declared.get(name, 0)) for name in estimator.feature_names_in_]
    return [] if declared is None else [int(direction) for direction in declared]
