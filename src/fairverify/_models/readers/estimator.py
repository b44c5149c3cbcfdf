"""Reads a live estimator: the steps before the classifier, and then the classifier."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Bools
from fairverify._models.readers import (
    catboost,
    ebm,
    lightgbm,
    linear,
    optbinning,
    scikit_trees,
    xgboost,
)
from fairverify._models.readers.cuts import Threshold, last_column
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.pipelines import (
    check_fitted,
    first_step,
    known_type,
    step_type,
    transformed,
    unwrapped,
)
from fairverify._models.readers.reading import Matrix, Reading, ReadOptions, are_real
from fairverify._models.readers.stated import as_stated
from fairverify._models.readers.trees import two_classes

_XGBOOSTS = "xgboost.XGB* xgboost.XGBRF* xgboost.XGBRanker"
_EBMS = "interpret.ExplainableBoosting* interpret.DPExplainableBoosting*"
_LINEAR = (
    "sklearn.LogisticRegression sklearn.LogisticRegressionCV sklearn.SGDClassifier "
    "sklearn.RidgeClassifier sklearn.RidgeClassifierCV sklearn.LinearSVC sklearn.Perceptron "
    "sklearn.PassiveAggressiveClassifier sklearn.LinearDiscriminantAnalysis"
)


def _readers(options: ReadOptions) -> dict[str, Callable[[Any, Matrix, Threshold | None], Draft]]:
    """By class. A name with `*` stands for the classifier and for the regressor."""
    families: dict[str, Callable[[Any, Matrix, Threshold | None], Draft]] = {
        "sklearn.DecisionTree* sklearn.ExtraTree*": scikit_trees.read_single_tree,
        "sklearn.RandomForest* sklearn.ExtraTrees*": scikit_trees.read_forest,
        "imblearn.BalancedRandomForestClassifier": scikit_trees.read_forest,
        "sklearn.Bagging*": scikit_trees.read_bagging,
        "sklearn.GradientBoosting*": scikit_trees.read_gradient_boosting,
        "sklearn.HistGradientBoosting*": scikit_trees.read_histogram_boosting,
        "sklearn.AdaBoostClassifier imblearn.RUSBoostClassifier": scikit_trees.read_adaboost,
        _XGBOOSTS: partial(xgboost.read_estimator, options=options),
        "lightgbm.LGBM* lightgbm.LGBMRanker": partial(lightgbm.read_estimator, options=options),
        "catboost.CatBoost* catboost.CatBoostRanker": catboost.read_estimator,
        _EBMS: ebm.read_ebm,
        _LINEAR: partial(linear.read_linear, options=options),
    }
    return {
        name.replace("*", task): reader
        for names, reader in families.items()
        for name in names.split()
        for task in ("Classifier", "Regressor")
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
    # Whether no transformer comes before the classifier.
    is_first: bool


def final_stage(estimator: Any, options: ReadOptions) -> FinalStage:
    parts = unwrapped(estimator)
    steps = [step for step in map(first_step, parts.transformers) if step is not None]
    first = steps[0] if steps else parts.classifier
    if steps:
        # An unknown step need not show that it is fitted, nor on what.
        step_type(first)
    check_fitted(first)
    stored, count = optbinning.stored_inputs(first, options) or _stored_inputs(first)
    inputs = options.input_names(stored, count)
    labels = inputs if stored and are_real(stored) else None
    if (known_type(first, _readers(options)) or "").startswith("lightgbm"):
        labels = lightgbm.frame_labels(stored or (), inputs, options)
    elif hasattr(first, "feature_names_in_"):
        labels = stored
    matrix = Matrix.of_inputs(inputs, options, frame=labels is not None)
    for transformer in parts.transformers:
        matrix = transformed(transformer, matrix)
    check_fitted(parts.classifier, len(matrix.features))
    return FinalStage(parts.classifier, matrix, inputs, labels, not steps)


def _stored_inputs(step: Any) -> tuple[tuple[str, ...] | None, int]:
    """The names of the columns that a step was fitted on, if it has any, and their number."""
    names = getattr(step, "feature_names_in_", getattr(step, "feature_names_", None))
    if names is not None:
        return tuple(map(str, names)), len(names)
    if not hasattr(step, "n_features_in_"):
        raise Unreadable(f"The {type(step).__name__} does not say which inputs it takes.")
    return None, int(step.n_features_in_)


def read_estimator(estimator: Any, options: ReadOptions) -> Reading:
    if known_type(estimator, ["xgboost.Booster"]):
        return xgboost.read_booster(estimator, options)
    estimator, assumed = as_stated(estimator, options)
    is_booster = known_type(estimator, ["lightgbm.Booster"])
    reading = (lightgbm.read_booster if is_booster else _read_classifier)(estimator, options)
    return replace(reading, guesses=(*reading.guesses, *assumed))


def _read_classifier(estimator: Any, options: ReadOptions) -> Reading:
    readers, parts = _readers(options), unwrapped(estimator)
    classifier = parts.classifier
    name = known_type(classifier, readers) or _refuse(classifier)
    check_fitted(classifier)
    if not options.reads_additive and (name in _LINEAR.split() or name.startswith("interpret.")):
        raise Unreadable("Only its decisions on the table's rows are needed.")
    if getattr(classifier, "n_outputs_", 1) != 1:
        raise Unreadable(f"The model predicts {classifier.n_outputs_} outputs.")
    library, classifies = name.partition(".")[0], not name.endswith(("Regressor", "Ranker"))
    classes = two_classes(classifier.classes_) if classifies else (0, 1)
    # With an objective of the user's, even LightGBM's classifier predicts raw scores.
    gives_scores = not classifies or (library == "lightgbm" and callable(classifier.objective_))
    if options.threshold is None or gives_scores or hasattr(classifier, "predict_proba"):
        asked = Threshold.asked(options, on_score=gives_scores)
    else:
        asked = Threshold(options.threshold, response="decision_function")
    if library == "lightgbm":
        options = lightgbm.with_whole_types(classifier.booster_.model_to_string(1), options)
    stage = final_stage(estimator, options)
    with warnings.catch_warnings(action="ignore"):
        draft = readers[name](classifier, stage.matrix, asked or parts.threshold)

    def decide(rows: Any) -> Bools:
        if asked is None:
            return np.asarray(last_column(estimator.predict(rows)) == classes[1])
        return asked.second_wins(last_column(np.asarray(getattr(estimator, asked.response)(rows))))

    draft = replace(draft, classes=classes, stores_classes=classifies)
    if not stage.is_first:
        draft = replace(draft, forgot_missing=False, spaces_as_underscores=False)
    if library == "sklearn" and gives_scores:
        draft = replace(draft, description=f"{draft.description} regressor")
    if hasattr(estimator, "binning_process_"):
        draft = replace(draft, description="optbinning scorecard")
    typed = stage.inputs if options.minds_whole_types or not stage.is_first else ()
    return draft.live_reading(
        stage.inputs, stage.labels, estimator, decide, options, stage.matrix.unused, typed
    )


def _refuse(classifier: Any) -> NoReturn:
    name = type(classifier).__name__
    if not (hasattr(classifier, "predict") or callable(classifier)) or isinstance(classifier, type):
        raise InputError(f"A {name} is not a model. Give a fitted classifier or a model file.")
    what = name if hasattr(classifier, "predict") else "A function"
    raise Unreadable(f"{what} is not a supported tree or additive model.")
