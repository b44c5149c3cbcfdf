"""Reads a live estimator: the steps before the classifier, and then the classifier."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools
from fairverify._readers.assemble import Draft
from fairverify._readers.cutoff import Threshold
from fairverify._readers.features import Feature
from fairverify._readers.known_types import known_type
from fairverify._readers.matrix import Matrix
from fairverify._readers.reading import Live, Reading, ReadOptions, are_real
from fairverify._readers.scikit import boosting, forests
from fairverify._readers.scikit.transformers import check_fitted, transformed
from fairverify._readers.scikit.wrappers import first_step, unwrapped

_CLASSIFIERS: dict[str, Callable[[Any, Matrix, Threshold | None], Draft]] = {
    "sklearn.DecisionTreeClassifier": forests.read_single_tree,
    "sklearn.ExtraTreeClassifier": forests.read_single_tree,
    "sklearn.RandomForestClassifier": forests.read_forest,
    "sklearn.ExtraTreesClassifier": forests.read_forest,
    "sklearn.BaggingClassifier": forests.read_bagging,
    "sklearn.GradientBoostingClassifier": boosting.read_gradient_boosting,
    "sklearn.HistGradientBoostingClassifier": boosting.read_histogram_boosting,
    "sklearn.AdaBoostClassifier": boosting.read_adaboost,
}


@dataclass(frozen=True)
class FinalStage:
    """The classifier at the end of any pipelines and wrappers, and what it is given."""

    classifier: Any
    # Its columns, as features of the raw inputs.
    matrix: Matrix
    inputs: tuple[str, ...]
    # The labels of the frame that the estimator was fitted on, or None for an array.
    labels: tuple[str, ...] | None
    threshold: Threshold | None


def final_stage(estimator: Any, options: ReadOptions) -> FinalStage:
    parts = unwrapped(estimator)
    steps = [step for step in map(first_step, parts.transformers) if step is not None]
    first = steps[0] if steps else parts.classifier
    check_fitted(first)
    stored = getattr(first, "feature_names_in_", None)
    labels = None if stored is None else tuple(map(str, stored))
    if not hasattr(first, "n_features_in_"):
        transformed(first, Matrix((), ()))
        raise InputError(f"The {type(first).__name__} does not know its inputs. Fit it first.")
    inputs = options.input_names(labels, int(first.n_features_in_))
    is_scikit = type(first).__module__.startswith("sklearn")
    labels = labels if labels and (is_scikit or are_real(labels)) else None
    matrix = Matrix.of_inputs(inputs, options, frame=labels is not None)
    for transformer in parts.transformers:
        matrix = transformed(transformer, matrix)
    check_fitted(parts.classifier, len(matrix.features))
    threshold = Threshold.asked(options) or parts.threshold
    return FinalStage(parts.classifier, matrix, inputs, labels, threshold)


def read_estimator(estimator: Any, options: ReadOptions) -> Reading:
    classifier = unwrapped(estimator).classifier
    name = known_type(classifier, _CLASSIFIERS) or _refuse(classifier)
    stage = final_stage(estimator, options)
    with warnings.catch_warnings(action="ignore"):
        draft = _CLASSIFIERS[name](classifier, stage.matrix, stage.threshold)
    model = draft.assembled(stage.matrix.unused)
    features: dict[str, list[Feature]] = defaultdict(list)
    for feature in (*draft.features, *stage.matrix.unused):
        features[feature.column].append(feature)

    def decide(rows: Any) -> Bools:
        if options.threshold is None:
            return np.asarray(estimator.predict(rows)).reshape(-1) == model.classes[1]
        return np.asarray(estimator.predict_proba(rows)[:, 1] >= float(options.threshold))

    return Reading(model, stage.inputs, estimator, live=Live(decide, features, stage.labels))


def _refuse(classifier: Any) -> NoReturn:
    name = type(classifier).__name__
    lineage = {base.__name__ for base in type(classifier).__mro__}
    if "RegressorMixin" in lineage or "Regressor" in name:
        raise InputError(
            f"{name} is a regression model; only binary classifiers can be verified. "
            "Train a classifier on the decision that it supports."
        )
    if not hasattr(classifier, "predict"):
        raise InputError(f"A {name} is not a model. Give a fitted classifier or a model file.")
    raise InputError(
        f"{name} is not a supported tree model. Test it as a black box with `fairverify probe`."
    )
