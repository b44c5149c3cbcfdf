"""Reads a live estimator: the steps before the classifier, and then the classifier."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fairverify._errors import Unreadable
from fairverify._models.readers import catboost, ebm, lightgbm, linear, scikit_trees, xgboost
from fairverify._models.readers.called import library_call, require_model
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.parts import first_step
from fairverify._models.readers.pipelines import (
    check_fitted,
    known_type,
    step_type,
    transformed,
    unwrapped,
)
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.trees import two_classes

_LINEAR = (
    "sklearn.LogisticRegression sklearn.LogisticRegressionCV sklearn.SGDClassifier "
    "sklearn.RidgeClassifier sklearn.RidgeClassifierCV sklearn.LinearSVC sklearn.Perceptron "
    "sklearn.PassiveAggressiveClassifier sklearn.LinearDiscriminantAnalysis"
)
# A name with `*` stands for the classifier and for the regressor.
_FAMILIES: dict[str, Callable[[Any, Draft], Reading]] = {
    "sklearn.DecisionTree* sklearn.ExtraTree*": scikit_trees.read_single_tree,
    "sklearn.RandomForest* sklearn.ExtraTrees*": scikit_trees.read_forest,
    "imblearn.BalancedRandomForestClassifier": scikit_trees.read_forest,
    "sklearn.Bagging*": scikit_trees.read_bagging,
    "sklearn.GradientBoosting*": scikit_trees.read_gradient_boosting,
    "sklearn.HistGradientBoosting*": scikit_trees.read_histogram_boosting,
    "sklearn.AdaBoostClassifier imblearn.RUSBoostClassifier": scikit_trees.read_adaboost,
    "xgboost.XGB* xgboost.XGBRF* xgboost.XGBRanker xgboost.Booster": xgboost.read_object,
    "lightgbm.LGBM* lightgbm.LGBMRanker lightgbm.Booster": lightgbm.read_object,
    "catboost.CatBoost* catboost.CatBoostRanker": catboost.read_object,
    "interpret.ExplainableBoosting* interpret.DPExplainableBoosting*": ebm.read_ebm,
    _LINEAR: linear.read_linear,
}
_READERS = {
    name.replace("*", task): reader
    for names, reader in _FAMILIES.items()
    for name in names.split()
    for task in ("Classifier", "Regressor")
}


def read_estimator(estimator: Any, options: ReadOptions) -> Reading:
    """Read a fitted object, and keep the way to call it for the check against `predict`."""
    name = _family(unwrapped(estimator).classifier, options)
    if unwrapped(estimator).transformers:
        # An unknown step need not show that it is fitted, nor on what.
        step_type(first_step(estimator))
        check_fitted(first_step(estimator))
    live = library_call(estimator, options)
    if live.inputs is None:
        raise Unreadable("The model does not say which inputs it takes.")
    parts = unwrapped(live.source)
    classifier, is_lightgbm = parts.classifier, name.startswith("lightgbm")
    if is_lightgbm:
        options = lightgbm.with_whole_types(lightgbm.dump(classifier, 1), options)
    matrix = options.matrix(live.inputs, frame=not live.takes_array)
    draft = Draft(options, live.inputs, transformed(parts.transformers, matrix))
    check_fitted(classifier, len(draft.matrix.features))

    draft.stores_classes = not name.endswith(("Regressor", "Ranker", "Booster"))
    classes = list(classifier.classes_) if draft.stores_classes else live.classes
    draft.classes = two_classes(classes or (0, 1))
    # With an objective of the user's, even LightGBM's classifier predicts raw scores.
    gives_scores = not classes or (is_lightgbm and callable(getattr(classifier, "objective_", "")))
    if options.threshold is None or gives_scores or live.probabilities:
        draft.threshold = Threshold.asked(options, on_score=gives_scores) or parts.threshold
    else:
        draft.threshold = Threshold(options.threshold, response="decision_function")
    with warnings.catch_warnings(action="ignore"):
        reading = _READERS[name](classifier, draft)

    live.classes = classes
    live.takes_array = options.is_sparse or (live.takes_array and not reading.category_typed)
    reading.live = live
    reading.guesses += [guess for guess in live.guesses if guess not in reading.guesses]
    if parts.transformers or options.minds_whole_types:
        reading.short_types = {
            key: kind for key in live.inputs if (kind := options.short_type(key))
        }
    if parts.transformers:
        reading.forgot_missing = reading.spaces_as_underscores = False
    if hasattr(estimator, "binning_process_"):
        reading.model = replace(reading.model, description="optbinning scorecard")
    elif gives_scores and name.startswith("sklearn"):
        reading.model = replace(reading.model, description=f"{reading.model.description} regressor")
    return reading


def _family(classifier: Any, options: ReadOptions) -> str:
    """The class as which a classifier is read, if it is."""
    if (name := known_type(classifier, _READERS)) is None:
        require_model(classifier)
        what = type(classifier).__name__ if hasattr(classifier, "predict") else "A function"
        raise Unreadable(f"{what} is not a supported tree or additive model.")
    check_fitted(classifier)
    if not options.reads_additive and _READERS[name] in (linear.read_linear, ebm.read_ebm):
        raise Unreadable("Only its decisions on the table's rows are needed.")
    if getattr(classifier, "n_outputs_", 1) != 1:
        raise Unreadable(f"The model predicts {classifier.n_outputs_} outputs.")
    return name
