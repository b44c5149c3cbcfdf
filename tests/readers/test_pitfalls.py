"""Small models that other tools misread, each with the answer that the library gives."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fairverify._errors import InputError
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_reads, assert_same, second_class
from tests.support.models import FAMILIES, NUMBERS, fitted_bare, people

FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]


def trained(estimator, values, labels):
    return estimator.fit(pd.DataFrame({"x0": values * 50}), labels * 50)


def classes(source, values, **options):
    model = read_model(source, ReadOptions(**options)).model
    return second_class(model, pd.DataFrame({"x0": values})).astype(int).tolist()


def document_of(estimator):
    return json.loads(estimator.get_booster().save_raw("json"))


def test_float64_input_meets_a_float32_split():
    estimator = trained(FAMILIES["xgboost"](), [0.5, 0.671], [0, 1])
    assert classes(estimator, [0.5, 0.671]) == [0, 1]
    assert classes(document_of(estimator), [0.5, 0.671]) == [0, 1]


@pytest.mark.parametrize("spelling", ["[4.0466666E-1]", "4.0466666E-1"])
def test_both_spellings_of_the_base_score(spelling):
    document = document_of(fitted_bare("xgboost"))
    document["learner"]["learner_model_param"]["base_score"] = spelling
    base = read_model(document, ReadOptions()).model.scoring.base
    assert base == pytest.approx(np.log(0.40466666 / 0.59533334), abs=1e-6)


@pytest.mark.parametrize("per_round", [1, 2])
def test_early_stopping_uses_the_best_round(per_round):
    estimator = xgboost.XGBClassifier(n_estimators=99, early_stopping_rounds=20, n_jobs=1)
    estimator.set_params(num_parallel_tree=per_round)
    estimator.fit(ROWS[:200], LABEL[:200], eval_set=[(ROWS[200:], LABEL[200:])], verbose=False)
    booster = estimator.get_booster()
    assert ((booster.inplace_predict(ROWS) > 0.5) != estimator.predict(ROWS)).any()
    saved, older = document_of(estimator), document_of(estimator)
    del older["learner"]["gradient_booster"]["model"]["iteration_indptr"]
    for document in (saved, older):
        document["learner"]["attributes"]["scikit_learn"] = '{"_estimator_type": "classifier"}'
    for source in (estimator, saved, older):
        reading = assert_reads(estimator, ROWS, source)
        assert len(reading.model.trees) == (estimator.best_iteration + 1) * per_round
        assert f"its best {estimator.best_iteration + 1} rounds" in reading.guesses[0].what
    whole = read_model(booster, ReadOptions()).model
    assert_same(whole, ROWS, lambda rows: booster.inplace_predict(rows) > 0.5)


def test_dart_weights_are_found_wherever_they_are_stored():
    estimator = FAMILIES["xgboost"]().set_params(booster="dart", rate_drop=0.3, n_estimators=20)
    document = document_of(estimator.fit(ROWS, LABEL))
    assert "weight_drop" in json.dumps(document)
    assert_reads(estimator, ROWS, document)


def test_sparse_zeros_are_missing():
    estimator = FAMILIES["xgboost"]().fit(csr_matrix([[0.0], [1.0]] * 50), [0, 1] * 50)
    dense = estimator.predict([[0.0]]).tolist()
    assert classes(document_of(estimator), [0.0]) == dense
    assert classes(document_of(estimator), [0.0, 1.0], missing=0.0) == [0, 1]
    pipeline = make_pipeline(OneHotEncoder(drop="first"), FAMILIES["xgboost"]())
    assert classes(trained(pipeline, [0, 1], [0, 1]), [0, 1]) == [0, 1]


def test_category_names_that_are_not_ascii():
    names = sorted(["é", "Zoë", "b", "日本"])
    frame = pd.DataFrame({"x0": pd.Categorical(names * 50)})
    estimator = FAMILIES["xgboost"]().set_params(enable_categorical=True)
    estimator.fit(frame, [1, 0, 0, 1] * 50)
    if document_of(estimator)["version"] < [3, 4]:
        with pytest.raises(InputError, match="--categories"):
            classes(estimator, names)
        with pytest.raises(InputError, match="do not match"):
            classes(estimator, names, categories={"x0": names[::-1]})
    else:
        assert classes(estimator, names) == [1, 0, 0, 1]
    assert classes(estimator, names, categories={"x0": names}) == [1, 0, 0, 1]
    assert_reads(estimator, frame, categories={"x0": names})


@pytest.mark.parametrize("label", [0, 1])
def test_the_learned_side_for_missing_values(label):
    estimator = trained(DecisionTreeClassifier(), [0, 1, np.nan], [0, 1, label])
    assert classes(estimator, [0, 1, np.nan]) == [0, 1, label]


def test_lightgbm_reads_nan_as_zero_when_it_saw_none():
    estimator = trained(LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), [-5, -1], [0, 1])
    assert classes(estimator, [-5, np.nan]) == [0, 1]


def test_histogram_boosting_moves_categories_to_the_front():
    frame = pd.DataFrame({"flat": 1.0, "kind": pd.Categorical(["a", "b", "c"] * 50)})
    estimator = HistGradientBoostingClassifier(max_iter=20, categorical_features="from_dtype")
    estimator.fit(frame, [1, 0, 1] * 50)
    model = read_model(estimator, ReadOptions()).model
    assert second_class(model, frame[:3]).tolist() == [True, False, True]
