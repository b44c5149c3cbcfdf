"""scikit-learn's trees, forests and boosters, and the JSON form of its tree."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF
from fairverify._models.readers.scikit_trees import histogram_tree
from fairverify._models.writers.editable import Editable, NativeTree
from fairverify._outputs import MARK


def edit_shares(classifier: Any) -> Editable:
    """A single tree or a forest."""

    def members(model: Any) -> list[Any]:
        return [member.tree_ for member in getattr(model, "estimators_", [model])]

    def with_values(values: Sequence[Floats]) -> Any:
        copy = deepcopy(classifier)
        for tree, shares in zip(members(copy), values, strict=True):
            moved = shares != tree.value[:, 0, 1]
            tree.value[moved, 0] = np.column_stack([1 - shares, shares])[moved]
        return copy

    trees = [_native(tree, column=1) for tree in members(classifier)]
    return Editable(trees, with_values, _monotone(classifier), holds_shares=True)


def edit_gradient_boosting(booster: Any) -> Editable:
    def with_values(values: Sequence[Floats]) -> Any:
        copy = deepcopy(booster)
        for (member,), value in zip(copy.estimators_, values, strict=True):
            member.tree_.value[:, 0, 0] = value
        return copy

    trees = [_native(member.tree_, 0, booster.learning_rate) for (member,) in booster.estimators_]
    log_odds = 2 if booster.loss == "exponential" else 1
    return Editable(trees, with_values, _monotone(booster), log_odds=log_odds)


def edit_histogram_boosting(booster: Any) -> Editable:
    def with_values(values: Sequence[Floats]) -> Any:
        copy = deepcopy(booster)
        for (predictor,), value in zip(copy._predictors, values, strict=True):
            predictor.nodes["value"] = value
        return copy

    plain = [histogram_tree(predictor) for (predictor,) in booster._predictors]
    trees = [NativeTree(tree.left, tree.right, tree.feature, tree.value[:, 0]) for tree in plain]
    monotone = _monotone(booster)
    if monotone and booster.is_categorical_ is not None:
        # The booster moves its categorical columns to the front.
        monotone = [monotone[at] for at in np.argsort(~booster.is_categorical_, kind="stable")]
    return Editable(trees, with_values, monotone, log_odds=1)


def edit_json_tree(document: dict[str, Any]) -> Editable:
    stored = np.array(document["value"], np.float64)
    weights = stored.reshape(-1, 2)
    totals = np.where(weights.any(axis=1), weights.sum(axis=1), 1.0)
    shares = weights[:, 1] / totals

    def with_values(values: Sequence[Floats]) -> dict[str, Any]:
        (new,) = values
        scaled = np.column_stack([1 - new, new]) * totals[:, None]
        value = np.where((new != shares)[:, None], scaled, weights)
        return document | {"value": value.reshape(stored.shape).tolist(), "note": MARK}

    left, right = (np.array(document[key]) for key in ("children_left", "children_right"))
    tree = NativeTree(left, right, np.full(len(left), LEAF), shares)
    return Editable([tree], with_values, holds_shares=True)


def _native(tree: Any, column: int, scale: float = 1.0) -> NativeTree:
    value = tree.value[:, 0, column]
    return NativeTree(tree.children_left, tree.children_right, tree.feature, value, scale)


def _monotone(estimator: Any) -> list[int]:
    declared = getattr(estimator, "monotonic_cst", None)
    if isinstance(declared, Mapping):
        return [int(declared.get(name, 0)) for name in estimator.feature_names_in_]
    return [] if declared is None else [int(direction) for direction in declared]
