"""XGBoost, LightGBM and CatBoost: their files, their estimators and their own predict."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairverify._binding.comparison import cells_of, prove_reading
from fairverify._errors import InputError, Unreadable
from fairverify._ir.walk import leaves_reached
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import (
    assert_reads,
    assert_reads_at_ties,
    assert_same,
    inputs_of,
    second_class,
)
from tests.support.models import FAMILIES, NUMBERS, TEXTS, fitted_bare, people

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, LABEL = people(missing=True)
ROWS = FRAME[NUMBERS]
TYPED = FRAME.astype(dict.fromkeys(TEXTS, "category"))
CODED = ROWS.assign(job=TYPED.job.cat.codes.astype(float).replace(-1, np.nan))


def made(family, **settings):
    return FAMILIES[family]().set_params(**settings)


def saved(estimator, folder, suffix=".json"):
    path = folder / f"model{suffix}"
    if isinstance(estimator, catboost.CatBoost):
        estimator.save_model(str(path), format=suffix[1:])
    else:
        getattr(estimator, "booster_", estimator).save_model(path)
    return path


def assert_same_sums(estimator, frame, model):
    """The running sum equals the library's raw score bit for bit."""
    inputs = inputs_of(model, frame)
    cells = [cells_of(variable, inputs[variable.name]) for variable in model.variables]
    total = np.full(len(frame), model.scoring.base, model.scoring.precision)
    for tree in model.trees:
        total += tree.value[leaves_reached(model, tree, cells), 0].astype(total.dtype)
    if isinstance(estimator, catboost.CatBoost):
        scale, bias = estimator.get_scale_and_bias()
        total, raw = scale * total + bias, estimator.predict(frame, "RawFormulaVal")
    else:
        option = "output_margin" if model.description == "XGBoost" else "raw_score"
        raw = estimator.predict(frame, **{option: True})
    np.testing.assert_array_equal(total, raw)


def assert_reads_live_and_saved(estimator, frame, folder, ties=True):
    assert_same_sums(estimator, frame, assert_reads(estimator, frame).model)
    path = saved(estimator, folder)
    if isinstance(estimator, lightgbm.LGBMModel):
        dumped = assert_reads(estimator, frame, estimator.booster_.dump_model())
        assert_same_sums(estimator, frame, dumped.model)
    if ties:
        assert_reads_at_ties(estimator, frame, path)
    return assert_reads(estimator, frame, path)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_score": 0.37},
        {"base_score": 1e-8, "learning_rate": 1, "n_estimators": 30, "min_child_weight": 0},
        {"booster": "dart", "rate_drop": 0.3},
        {"tree_method": "exact", "gamma": 6, "max_depth": 5},
        {"num_parallel_tree": 3, "subsample": 0.7},
        {"objective": "binary:logitraw"},
        {"objective": "binary:hinge"},
    ],
    ids=str,
)
def test_xgboost_settings(settings, tmp_path):
    estimator = made("xgboost", **settings).fit(ROWS, LABEL)
    assert_reads_live_and_saved(estimator, ROWS, tmp_path, ties="objective" not in settings)


def test_xgboost_random_forest_as_ubjson(tmp_path):
    forest = xgboost.XGBRFClassifier(n_estimators=5, max_depth=3, n_jobs=1).fit(ROWS, LABEL)
    assert_reads(forest, ROWS)
    assert_reads(forest, ROWS, saved(forest, tmp_path, ".ubj"))


@pytest.mark.parametrize("one_hot_up_to", [1, 10])
def test_xgboost_categories(one_hot_up_to, tmp_path):
    frame = TYPED.assign(sex=pd.Categorical(FRAME.sex.map({"F": 7, "M": 3})))
    estimator = made("xgboost", enable_categorical=True, max_cat_to_onehot=one_hot_up_to)
    reading = assert_reads_live_and_saved(estimator.fit(frame, LABEL), frame, tmp_path)
    assert reading.model.variables[1].categories == (3, 7)
    assert not reading.model.variables[3].takes_unseen


def test_xgboost_category_codes_without_names():
    estimator = made("xgboost", enable_categorical=True, feature_types=["q", "q", "q", "c"])
    reading = assert_reads(estimator.fit(CODED.to_numpy(), LABEL), CODED, array=True)
    assert "category codes" in reading.model.notes[0]


@pytest.mark.parametrize("marker", [0.0, -1.0])
def test_xgboost_missing_marker(marker, tmp_path):
    rows = ROWS.fillna(marker)
    estimator = made("xgboost", missing=marker).fit(rows, LABEL)
    assert_reads(estimator, rows)
    path = saved(estimator, tmp_path)
    assert_reads(estimator, rows, path, missing=marker)
    assert "--missing" in read_model(path, ReadOptions()).model.notes[0]
    reloaded = xgboost.XGBClassifier()
    reloaded.load_model(path)
    assert_reads(estimator, rows, reloaded, missing=marker)
    assert np.isnan(reloaded.missing)
    with pytest.raises(InputError, match="--missing"):
        read_model(fitted_bare("lightgbm"), ReadOptions(missing=marker))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("lightgbm", {"zero_as_missing": True}),
        ("lightgbm", {"use_missing": False}),
        ("lightgbm", {"sigmoid": 0.7}),
        ("lightgbm", {"objective": "cross_entropy"}),
        ("lightgbm", {"boosting_type": "dart", "drop_rate": 0.5}),
        ("lightgbm", {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}),
        ("catboost", {"nan_mode": "Max", "boost_from_average": True}),
        ("catboost", {"iterations": 60, "depth": 2}),
        (
            "catboost",
            {"loss_function": "Focal:focal_alpha=0.5;focal_gamma=2", "learning_rate": 0.5},
        ),
        ("catboost", {"grow_policy": "Lossguide"}),
        ("catboost", {"loss_function": "CrossEntropy"}),
    ],
    ids=str,
)
def test_other_settings(family, settings, tmp_path):
    assert_reads_live_and_saved(made(family, **settings).fit(ROWS, LABEL), ROWS, tmp_path)


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbm_categories(ordered, tmp_path):
    frame = TYPED.assign(job=TYPED.job.cat.as_ordered()) if ordered else TYPED
    estimator = made("lightgbm", min_data_per_group=5, cat_smooth=1).fit(frame, LABEL)
    reading = assert_reads_live_and_saved(estimator, frame, tmp_path)
    assert reading.model.variables[3].categories == tuple("abcdef")


def test_lightgbm_category_codes(tmp_path):
    estimator = made("lightgbm", min_data_per_group=5, cat_smooth=1)
    estimator.fit(CODED, 1 - LABEL, categorical_feature=["job"])
    assert_reads_live_and_saved(estimator, CODED, tmp_path)


def test_lightgbm_names_with_spaces_and_text_classes():
    rows = ROWS.rename(columns={"hours": "hours per week"})
    reading = read_model(made("lightgbm").fit(rows, np.array(["no", "yes"])[LABEL]), ReadOptions())
    assert reading.inputs == ("age", "hours_per_week", "gain")
    assert reading.spaces_as_underscores
    assert reading.model.classes == ("no", "yes")


def test_lightgbm_tree_of_one_leaf(tmp_path):
    estimator = made("lightgbm", min_child_samples=1000).fit(ROWS, LABEL)
    for source in (saved(estimator, tmp_path), estimator.booster_.dump_model()):
        model = read_model(source, ReadOptions()).model
        np.testing.assert_array_equal(second_class(model, ROWS), estimator.predict(ROWS))


def test_lightgbm_early_stopping(tmp_path):
    estimator = made("lightgbm", n_estimators=100, early_stopping_round=5)
    estimator.fit(ROWS[:200], LABEL[:200], eval_set=[(ROWS[200:], LABEL[200:])])
    reading = assert_reads_live_and_saved(estimator, ROWS, tmp_path)
    assert len(reading.model.trees) == estimator.best_iteration_ < 100


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_booster_object(library):
    if library == "xgboost":
        booster = made(library, enable_categorical=True).fit(TYPED, LABEL).get_booster()
        predict = booster.inplace_predict
    else:
        booster = made(library).fit(TYPED, LABEL).booster_
        predict = booster.predict
    reading = read_model(booster, ReadOptions())
    model = reading.model
    assert_same(model, TYPED, lambda rows: predict(rows) > 0.5)
    assert prove_reading(reading, inputs_of(model, TYPED), second_class(model, TYPED)).probes


def test_catboost_threshold_scale_and_binary_file(tmp_path):
    estimator = made("catboost").fit(ROWS, np.array(["no", "yes"])[LABEL])
    estimator.set_scale_and_bias(1.7, -0.2)
    estimator.set_probability_threshold(0.4)
    assert assert_reads_live_and_saved(estimator, ROWS, tmp_path).model.classes == ("no", "yes")
    path = saved(estimator, tmp_path, ".cbm")
    assert_reads(estimator, ROWS, path)
    assert_reads(catboost.CatBoostClassifier().load_model(str(path)), ROWS)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read_model(path, ReadOptions())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (xgboost.XGBClassifier(booster="gblinear", n_estimators=2), "gblinear"),
        (made("lightgbm", linear_tree=True), "linear_tree"),
        (made("catboost", cat_features=["age"]), "categorical"),
    ],
)
def test_refusals_by_name(estimator, message, tmp_path):
    estimator.fit(ROWS.astype({"age": int}), LABEL)
    if hasattr(estimator, "booster_"):
        with pytest.raises(InputError, match=f"{message}.*save_model"):
            read_model(estimator.booster_.dump_model(), ReadOptions())
    for source in (estimator, saved(estimator, tmp_path)):
        with pytest.raises(Unreadable, match=message):
            read_model(source, ReadOptions())


def test_unknown_versions_and_split_kinds_are_refused(tmp_path):
    path = saved(fitted_bare("xgboost"), tmp_path)
    document = json.loads(path.read_text())
    with pytest.raises(InputError, match=r"version 9\.0\.0"):
        read_model({**document, "version": [9, 0, 0]}, ReadOptions())
    document["learner"]["gradient_booster"]["model"]["trees"][0]["split_type"][0] = 2
    with pytest.raises(InputError, match="kind 2"):
        read_model(document, ReadOptions())
    path.write_text(fitted_bare("lightgbm").booster_.model_to_string().replace("=v4", "=v5"))
    with pytest.raises(InputError, match="'v5'"):
        read_model(path, ReadOptions())


def test_names_for_an_xgboost_file_that_stores_none():
    estimator = made("xgboost", enable_categorical=True).fit(TYPED, LABEL)
    document = json.loads(estimator.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    assert_reads(estimator, TYPED, document, categories={"sex": ["F", "M"], "job": [*"abcdef"]})


@pytest.mark.parametrize("family", ["xgboost", "lightgbm", "histogram_boosting"])
def test_category_columns_passed_through_a_pipeline(family):
    columns = make_column_transformer((StandardScaler(), ["hours"]), remainder="passthrough")
    classifier = made(family, **({"enable_categorical": True} if family == "xgboost" else {}))
    pipeline = make_pipeline(columns.set_output(transform="pandas"), classifier)
    assert_reads(pipeline.fit(TYPED, LABEL), TYPED)


@pytest.mark.parametrize("family", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_whole_number_categories_of_any_width(family, dtype):
    frame = ROWS.assign(
        job=(CODED.job.fillna(9) * (25 if dtype == "uint8" else 3)).astype(dtype).astype("category")
    )
    estimator = made(family, **({"enable_categorical": True} if family == "xgboost" else {}))
    reading = read_model(estimator.fit(frame, LABEL), ReadOptions())
    second = estimator.predict(frame) == 1
    np.testing.assert_array_equal(second_class(reading.model, frame), second)
    assert prove_reading(reading, inputs_of(reading.model, frame), second).probes
