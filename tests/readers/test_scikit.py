"""scikit-learn's classifiers and wrappers."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fairverify._errors import InputError, Unreadable
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_reads, assert_reads_at_ties, second_class
from tests.support.models import FAMILIES, NUMBERS, TEXTS, fitted_bare, people, preprocessing
from tests.support.releases import (
    RELEASE,
    FixedThresholdClassifier,
    FrozenEstimator,
    TunedThresholdClassifierCV,
)

FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]
HAS_CATEGORIES = "categorical_features" in inspect.signature(DecisionTreeClassifier).parameters


def test_a_forests_ties_go_to_the_first_class():
    forest = ensemble.RandomForestClassifier(4, random_state=0).fit(ROWS[:60], LABEL[:60])
    assert (forest.predict_proba(ROWS)[:, 1] == 0.5).sum() > 10
    assert_reads(forest, ROWS)
    assert_reads(FixedThresholdClassifier(FrozenEstimator(forest)).fit(ROWS, LABEL), ROWS)


def test_adaboost_with_real_votes_is_never_read_as_discrete():
    booster = FAMILIES["adaboost"]().fit(ROWS, LABEL)
    booster.algorithm = "SAMME.R"
    with pytest.raises(InputError, match=r"SAMME\.R") as refusal:
        read_model(booster, ReadOptions())
    # Calling it is right only with a release that still has the algorithm.
    assert isinstance(refusal.value, Unreadable) == (RELEASE < (1, 6))


def test_threads_are_noted():
    forest = FAMILIES["forest"]().set_params(n_jobs=2).fit(ROWS, LABEL)
    assert "n_jobs=2" in assert_reads(forest, ROWS).model.notes[0]


def test_a_bagged_tree_that_saw_one_class():
    bagging = ensemble.BaggingClassifier(n_estimators=15, max_samples=3, random_state=0)
    assert_reads(bagging.fit(ROWS, LABEL), ROWS)


@pytest.mark.parametrize("settings", [{"loss": "exponential"}, {"init": "zero", "subsample": 0.5}])
def test_gradient_boosting_settings(settings):
    booster = FAMILIES["gradient_boosting"]().set_params(**settings).fit(ROWS, LABEL)
    assert_reads(booster, ROWS)
    assert_reads_at_ties(booster, ROWS)


@pytest.mark.parametrize(
    ("family", "second"), [("gradient_boosting", True), ("histogram_boosting", False)]
)
def test_a_raw_score_of_zero(family, second):
    rows, label = pd.DataFrame({"x": [1.0] * 100}), [0, 1] * 50
    booster = FAMILIES[family]().fit(rows, label)
    assert (booster.predict(rows) == second).all()
    assert (second_class(read_model(booster, ReadOptions()).model, rows) == second).all()


@pytest.mark.parametrize(
    "family",
    [
        "histogram_boosting",
        *(
            pytest.param(name, marks=pytest.mark.skipif(not HAS_CATEGORIES, reason="needs 1.10"))
            for name in ("tree", "extra_tree", "forest", "extra_trees")
        ),
    ],
)
def test_native_categories(family):
    frame, label = people(missing=True)
    estimator = FAMILIES[family]().set_params(categorical_features=TEXTS).fit(frame, label)
    model = assert_reads(estimator, frame).model
    job = next(at for at, variable in enumerate(model.variables) if variable.name == "job")
    assert model.variables[job].categories == tuple("abcdef")
    assert job in model.tested


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("positive", [0, 1])
def test_fixed_threshold_at_a_tie(family, positive):
    inner = fitted_bare(family)
    shares = np.unique(inner.predict_proba(ROWS)[:, positive])
    wrapper = FixedThresholdClassifier(
        inner, threshold=shares[len(shares) // 2], pos_label=positive
    )
    assert_reads(wrapper, ROWS)


@pytest.mark.parametrize("family", ["gradient_boosting", "histogram_boosting", "adaboost"])
@pytest.mark.parametrize("positive", [0, 1])
def test_fixed_threshold_on_the_decision_function(family, positive):
    inner = fitted_bare(family)
    value = np.sort(inner.decision_function(ROWS))[150] * (1 if positive else -1)
    settings = {"threshold": value, "pos_label": positive, "response_method": "decision_function"}
    assert_reads(FixedThresholdClassifier(inner, **settings), ROWS)


def test_a_tuned_threshold_around_a_search_of_pipelines():
    pipeline = make_pipeline(preprocessing(), FAMILIES["tree"]())
    search = GridSearchCV(pipeline, {"decisiontreeclassifier__max_depth": [3, 4]}, cv=2)
    tuned = TunedThresholdClassifierCV(search, cv=0.5, random_state=0)
    tuned.fit(FRAME, np.array(["bad", "good"])[LABEL])
    assert assert_reads(tuned, FRAME).model.classes == ("bad", "good")
    assert_reads(tuned, FRAME, threshold=0.9)


class Renamed(DecisionTreeClassifier):
    def describe(self):
        return "only adds a method"


class Flipped(DecisionTreeClassifier):
    def predict(self, rows):
        return 1 - super().predict(rows)


def test_a_subclass_is_read_only_if_it_predicts_as_its_base():
    assert_reads(Renamed(max_depth=3).fit(ROWS, LABEL), ROWS)
    patched = clone(fitted_bare("tree")).fit(ROWS, LABEL)
    patched.predict = lambda rows: np.zeros(len(rows))
    for estimator in (Flipped().fit(ROWS, LABEL), patched):
        with pytest.raises(InputError, match="redefines 'predict'"):
            read_model(estimator, ReadOptions())


@pytest.mark.parametrize("family", FAMILIES)
def test_unfitted_and_multiclass_models_are_refused(family):
    for estimator in (FAMILIES[family](), make_pipeline(preprocessing(), FAMILIES[family]())):
        with pytest.raises(InputError, match="not fitted"):
            read_model(estimator, ReadOptions())
    with pytest.raises(InputError, match="multiclass"):
        read_model(FAMILIES[family]().fit(ROWS, np.arange(len(ROWS)) % 3), ReadOptions())


@pytest.mark.parametrize(
    ("estimator", "label", "message"),
    [
        (DecisionTreeRegressor(), LABEL, "regression"),
        (DecisionTreeClassifier(), np.c_[LABEL, LABEL], "2 outputs"),
        (DecisionTreeClassifier(), LABEL * 0, "two distinct classes"),
        (LogisticRegression(), LABEL, "is linear in"),
        (CalibratedClassifierCV(DecisionTreeClassifier(), cv=2), LABEL, "CalibratedClassifierCV"),
        (ensemble.BaggingClassifier(LogisticRegression(), 2), LABEL, "made of LogisticRegression"),
        (
            ensemble.GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()),
            LABEL,
            "init=",
        ),
        (GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1]}, refit=False), LABEL, "refit"),
    ],
)
def test_other_models_are_refused_by_name(estimator, label, message):
    with pytest.raises(InputError, match=message):
        read_model(estimator.fit(ROWS, label), ReadOptions())
