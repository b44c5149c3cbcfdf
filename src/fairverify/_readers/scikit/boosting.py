"""Gradient boosting, histogram gradient boosting and AdaBoost."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats
from fairverify._ir.model import Sum
from fairverify._readers.category_sets import CategorySets
from fairverify._readers.cutoff import Threshold, sigmoid
from fairverify._readers.draft import Draft
from fairverify._readers.features import TO_FLOAT64
from fairverify._readers.floats import least_passing
from fairverify._readers.known_types import known_type
from fairverify._readers.matrix import Matrix
from fairverify._readers.raw_tree import check_size
from fairverify._readers.scikit.forests import (
    classes_of,
    member_trees,
    refuse_own_encoding,
    takes_missing,
    tree_inputs,
)
from fairverify._readers.scikit.nodes import read_histogram_tree, read_tree, with_native_codes

# What each loss multiplies the raw score by before the sigmoid.
_SLOPES = {"HalfBinomialLoss": 1.0, "ExponentialLoss": 2.0}


def read_gradient_boosting(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes, slope = classes_of(booster), _slope(booster)
    (members,) = booster.estimators_.T
    check_size(len(members))
    refuse_own_encoding(booster, members)
    sets = tree_inputs(booster, matrix, takes_missing(booster, matrix))
    trees = [read_tree(member, sets) for member in members]
    trees = [replace(tree, value=booster.learning_rate * tree.value[:, :1]) for tree in trees]
    cutoff = threshold.cutoff(lambda raw: sigmoid(slope * raw)) if threshold else 0.0
    scoring = Sum(_initial_score(booster), cutoff)
    return Draft(sets.features(), trees, scoring, "scikit-learn gradient boosting", classes)


def read_histogram_boosting(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes, slope = classes_of(booster), _slope(booster)
    check_size(len(booster._predictors))
    features = with_native_codes(booster, matrix)
    if booster.is_categorical_ is not None:
        # The booster moves its categorical columns to the front.
        features = [features[at] for at in np.argsort(~booster.is_categorical_, kind="stable")]
    sets = CategorySets([feature.then(TO_FLOAT64) for feature in features])
    trees = [read_histogram_tree(predictor, sets) for (predictor,) in booster._predictors]
    cutoff = threshold.cutoff(lambda raw: sigmoid(slope * raw)) if threshold else math.ulp(0.0)
    scoring = Sum(float(booster._baseline_prediction.item()), cutoff)
    description = "scikit-learn histogram gradient boosting"
    return Draft(sets.features(), trees, scoring, description, classes, takes_infinite=True)


def read_adaboost(booster: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    classes, members = classes_of(booster), member_trees(booster)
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

    scoring = Sum(0.0, least_passing(second_wins))
    return Draft(sets.features(), trees, scoring, "scikit-learn AdaBoost", classes)


def _slope(booster: Any) -> float:
    name = type(booster._loss).__name__
    if name not in _SLOPES:
        raise InputError(f"The loss {name} is not supported. Train the model with `log_loss`.")
    return _SLOPES[name]


def _initial_score(booster: Any) -> float:
    start = booster.init_
    if isinstance(start, str):
        return 0.0
    is_dummy = known_type(start, ["sklearn.DummyClassifier"])
    if not is_dummy or start.strategy == "stratified":
        raise InputError(
            f"Gradient boosting that starts from init={type(start).__name__} is not supported. "
            "Train it with the default `init`, or test it with `fairverify probe`."
        )
    # This runs the constant first guess alone, and no tree.
    return float(booster._raw_predict_init(np.zeros((1, booster.n_features_in_))).item())
