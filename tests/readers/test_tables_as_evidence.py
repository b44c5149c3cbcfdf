"""Readings that depend on the table's types, names or values, from the file to each decision."""

import json

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
import xgboost
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._ir.walk import favoured_rows
from fairverify._options import Options
from tests.support.models import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 70, 400),
        "kids": RANDOM.integers(0, 3, 400),
        "grade": RANDOM.integers(1, 4, 400),
        "flag": RANDOM.integers(0, 2, 400),
        "job": RANDOM.choice(["clerk", "nurse", "smith"], 400),
        "sex": RANDOM.choice(["F", "M"], 400),
    }
)
LABEL = (ROWS.age // 4 + ROWS.kids + (ROWS.grade == 2) + (ROWS.job == "nurse") > 12).astype(int)


def assert_decides(model, table, expected, **options):
    loaded = load(model, table, Options.of({"sensitive": "sex", **options}))
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(
        favoured_rows(loaded.problem.model, loaded.problem.cells), expected
    )
    return loaded


def booster(**settings):
    return xgboost.XGBClassifier(n_estimators=8, n_jobs=1, **settings)


@pytest.mark.parametrize(
    "types",
    [
        ("float32", "int8"),
        ("float32", "bool"),
        ("int16", "uint8"),
        ("int8", "float16"),
        ("float32", "int32"),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [SimpleImputer(), MinMaxScaler()],
        [FunctionTransformer(np.log1p), RobustScaler()],
        [KBinsDiscretizer(7, encode="ordinal", strategy="uniform")],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_steps_compute_in_the_type_that_numpy_promotes_to(types, steps, tmp_path):
    frame = ROWS.astype(dict(zip(["age", "flag"], types, strict=True)))
    columns = make_column_transformer((make_pipeline(*steps), ["age", "flag"]))
    estimator = make_pipeline(columns, booster()).fit(frame, ROWS.age % 2)
    # With a file, the live check has no frame of the user's to show it the types.
    frame.to_parquet(tmp_path / "rows.parquet")
    loaded = assert_decides(estimator, tmp_path / "rows.parquet", estimator.predict(frame))
    assert loaded.reading_check.probes > 0


def saved_lightgbm(frame, folder, **settings):
    estimator = lightgbm.LGBMClassifier(
        n_estimators=15, n_jobs=1, verbose=-1, min_child_samples=5, min_data_per_group=5
    ).fit(frame, LABEL, **settings)
    estimator.booster_.save_model(folder / "model.txt")
    frame.assign(sex=ROWS.sex).to_csv(folder / "rows.csv", index=False)
    return folder / "model.txt", folder / "rows.csv", estimator.predict(frame)


def test_ordered_lightgbm_categories_among_flags(tmp_path):
    frame = ROWS[["kids", "job", "flag", "sex", "age"]].astype({"sex": "category"})
    frame["job"] = pd.Categorical(frame.job, ["smith", "clerk", "nurse"], ordered=True)
    loaded = assert_decides(*saved_lightgbm(frame, tmp_path))
    assert "taken to be 'job', 'sex'" in loaded.reading.guesses[0].what


def test_a_lightgbm_category_column_that_is_no_categorical_feature(tmp_path):
    frame = ROWS[["age", "kids", "grade"]].astype({"grade": "category"})
    files = saved_lightgbm(frame, tmp_path, categorical_feature=["kids"])
    assert_decides(*files)
    assert not assert_decides(*files, categories={"grade": ["1", "2", "3"]}).reading.guesses


def test_whole_number_lightgbm_categories_beside_a_count(tmp_path):
    frame = ROWS[["age", "kids", "grade"]].astype({"grade": "category"})
    assert_decides(*saved_lightgbm(frame, tmp_path))


def test_lightgbm_lists_go_to_their_columns_or_are_asked_for(tmp_path):
    rng, read = np.random.default_rng(0), 0
    for _ in range(24):
        frame = ROWS[["age"]].copy()
        for name in "abc":
            levels = rng.integers(2) + np.arange(rng.integers(2, 5))
            frame[name] = levels[(ROWS.age // 4 + ROWS.kids * rng.integers(4)) % len(levels)]
            if rng.random() < 0.5:
                listed = [*levels, *range(levels[-1] + 1, levels[-1] + rng.integers(1, 3))]
                listed = rng.permutation(listed) if rng.random() < 0.3 else listed
                frame[name] = pd.Categorical(frame[name], listed, ordered=rng.random() < 0.5)
        stated = [name for name in "abc" if rng.random() < 0.5] if rng.random() < 0.6 else "auto"
        model, table, expected = saved_lightgbm(frame, tmp_path, categorical_feature=stated)
        assert_decides(model, frame.assign(sex=ROWS.sex), expected)
        try:
            assert_decides(model, table, expected)
            read += 1
        except InputError as error:
            asked = str(error)
            assert "--categories" in asked
    assert read > 14


@pytest.mark.parametrize("source", ["file", "booster", "classifier", "pipeline"])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("held", ["int32", "int64", "float64", "frame", "csv"])
def test_lightgbm_rounds_only_arrays_of_whole_numbers(source, named, held, tmp_path):
    frame = pd.DataFrame({"day": 20_240_100 + ROWS.age % 8, "kids": ROWS.kids})
    estimator = lightgbm.LGBMClassifier(n_estimators=8, learning_rate=0.5, n_jobs=1, verbose=-1)
    if source == "pipeline":
        estimator = make_pipeline(make_column_transformer(("passthrough", [0, 1])), estimator)
    trained_on = frame if named else frame.to_numpy()
    estimator.fit(trained_on, frame.day >= 20_240_103)
    model = estimator if source in ("classifier", "pipeline") else estimator.booster_
    if source == "file":
        model.save_model(model := tmp_path / "model.txt")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    options = {"sensitive": {"sex": ROWS.sex}}
    if held in ("frame", "csv"):
        table, served = (frame if held == "frame" else tmp_path / "rows.csv"), trained_on
    else:
        table = served = frame.to_numpy(held)
        options["columns"] = list(frame)
    assert_decides(model, table, estimator.predict(served), **options)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_xgboost_reads_the_gaps_of_a_sparse_table_as_missing(saved, layout, tmp_path):
    rows = ROWS[["age", "kids"]].assign(age=ROWS.age.where(ROWS.age < 55, 0)).to_numpy(float)
    estimator = booster().fit(sparse.csr_matrix(rows), LABEL)
    expected = estimator.predict(sparse.csr_matrix(rows))
    assert (expected != estimator.predict(rows)).any()
    estimator.save_model(tmp_path / "model.json")
    model, table = tmp_path / "model.json" if saved else estimator, layout(rows)
    loaded = assert_decides(model, table, expected, sensitive={"sex": ROWS.sex})
    assert not loaded.reading.forgot_missing
    table.data[0] = 0
    with pytest.raises(InputError, match="stores some zeros"):
        assert_decides(model, table, expected, sensitive={"sex": ROWS.sex})


@pytest.mark.parametrize("family", ["forest", "lightgbm", "catboost", "xgboost"])
def test_a_sparse_table_through_a_scaler(family):
    rows = sparse.csr_matrix(ROWS[["age", "kids", "flag"]].to_numpy(float))
    estimator = make_pipeline(MaxAbsScaler(), FAMILIES[family]()).fit(rows, LABEL)
    loaded = assert_decides(estimator, rows, estimator.predict(rows), sensitive={"sex": ROWS.sex})
    assert loaded.reading_check.objection is None


@pytest.mark.parametrize("levels", [[1, 2, 3], [-1, 0, 1], [10, 20, 30], [3, 1, 2], [0, 1, 3]])
@pytest.mark.parametrize("live", [False, True])
def test_whole_number_categories_whose_names_xgboost_lost(levels, live, tmp_path):
    frame = ROWS[["age"]].assign(grade=pd.Categorical.from_codes(ROWS.grade - 1, levels))
    estimator = booster(enable_categorical=True).fit(frame, ROWS.grade == 2)
    # As releases before 3.1 save it.
    saved = json.loads(estimator.get_booster().save_raw("json"))
    saved["learner"]["gradient_booster"]["model"].pop("cats", None)
    model, expected = tmp_path / "model.json", estimator.predict(frame)
    model.write_text(json.dumps(saved))
    if live:
        model = xgboost.Booster(model_file=model)
    frame.assign(sex=ROWS.sex).to_csv(tmp_path / "rows.csv", index=False)
    assert assert_decides(model, frame.assign(sex=ROWS.sex), expected).reading.guesses
    for table in (tmp_path / "rows.csv", pd.read_csv(tmp_path / "rows.csv")):
        with pytest.raises(InputError, match="--categories grade="):
            assert_decides(model, table, expected)
        loaded = assert_decides(model, table, expected, categories={"grade": [*map(str, levels)]})
        assert not loaded.reading.guesses
        assert loaded.reading_check is None or loaded.reading_check.objection is None


def test_a_frame_supplies_the_names_that_xgboost_cut_short(tmp_path):
    frame = ROWS[["age"]].assign(
        town=pd.Categorical.from_codes(ROWS.kids, ["Köln", "Nîmes", "Oslo"])
    )
    estimator = booster(enable_categorical=True).fit(frame, ROWS.kids == 1)
    estimator.save_model(tmp_path / "model.ubj")
    for model in (estimator, tmp_path / "model.ubj"):
        assert_decides(model, frame.assign(sex=ROWS.sex), estimator.predict(frame))


def test_predict_gets_empty_text_and_truths_with_gaps_from_a_typed_file(tmp_path):
    flag = ROWS.flag.astype("boolean").mask(ROWS.kids == 0)
    frame = pd.DataFrame({"job": ROWS.job.replace("nurse", ""), "flag": flag})
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["job"]), remainder="passthrough"
    )
    estimator = make_pipeline(columns.set_output(transform="pandas"), booster())
    estimator.fit(frame, (frame.job == "") ^ flag.fillna(False).astype(bool))
    frame.assign(sex=ROWS.sex).to_parquet(tmp_path / "rows.parquet")
    loaded = assert_decides(estimator, tmp_path / "rows.parquet", estimator.predict(frame))
    assert loaded.reading_check.objection is None


def test_the_marker_and_classes_that_xgboost_1_saved():
    frame = ROWS[["age", "kids"]].assign(age=ROWS.age.mask(ROWS.flag == 1, -1))
    estimator = booster(missing=-1).fit(frame, (ROWS.age > 50) | (ROWS.flag == 1))
    document = json.loads(estimator.get_booster().save_raw("json"))
    settings = {"missing": -1, "classes_": [1, 2], "_estimator_type": "classifier"}
    document["learner"]["attributes"]["scikit_learn"] = json.dumps(settings)
    table = frame.assign(sex=ROWS.sex)
    loaded = assert_decides(document, table, estimator.predict(frame), positive=2)
    assert loaded.problem.model.classes == (1, 2)


def test_text_where_an_xgboost_file_has_only_codes():
    frame = ROWS[["age", "job"]].astype({"job": "category"})
    estimator = booster(enable_categorical=True).fit(frame, LABEL)
    document = json.loads(estimator.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    expected = estimator.predict(frame)
    with pytest.raises(InputError, match=r"no category names for 'job'.*--categories job="):
        assert_decides(document, ROWS, expected)
    assert_decides(document, ROWS, expected, categories={"job": ["clerk", "nurse", "smith"]})


@pytest.mark.parametrize("style", ["text", "json"])
def test_an_xgboost_dump_is_refused_by_name(style, tmp_path):
    booster().fit(ROWS[["age"]], LABEL).get_booster().dump_model(tmp_path / "d", dump_format=style)
    with pytest.raises(InputError, match=r"XGBoost's `dump_model`.*`save_model`"):
        load(tmp_path / "d", ROWS, Options.of({"sensitive": "sex"}))


def test_onnx_inputs_that_the_converter_renamed(tmp_path):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    names = {"age": "age-in years", "kids": "2nd.count", "job": "job-title"}
    frame = ROWS[[*names, "sex"]].astype({"age": "float32", "kids": "float32"})
    frame = frame.astype({"job": object, "sex": object}).rename(columns=names)
    columns = make_column_transformer((OneHotEncoder(), [2, 3]), (StandardScaler(), [0, 1]))
    estimator = make_pipeline(columns, RandomForestClassifier(5, random_state=0)).fit(frame, LABEL)
    path = tmp_path / "model.onnx"
    path.write_bytes(skl2onnx.to_onnx(estimator, frame[:1]).SerializeToString())
    session = onnxruntime.InferenceSession(path)
    pairs = zip(session.get_inputs(), frame, strict=True)
    labels, _ = session.run(None, {item.name: frame[[name]].to_numpy() for item, name in pairs})
    assert_decides(path, frame, labels)


def test_onnx_runtime_numbers_the_classes_of_two_scores(tmp_path):
    frame, path = ROWS[["age", "kids"]], tmp_path / "model.onnx"
    estimator = catboost.CatBoostClassifier(
        10, verbose=0, thread_count=1, allow_writing_files=False
    )
    estimator.fit(frame, LABEL + 1).save_model(str(path), format="onnx")
    labels, _ = onnxruntime.InferenceSession(path).run(
        None, {"features": frame.to_numpy("float32")}
    )
    assert_decides(path, frame.assign(sex=ROWS.sex), labels == 1, positive=1)


def test_skops_files_with_everyday_settings(tmp_path):
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include=np.number)),
        (OneHotEncoder(), make_column_selector(dtype_include=object)),
    )
    frame = ROWS.astype({"job": object, "sex": object})
    stopping = booster(callbacks=[xgboost.callback.EarlyStopping(2)])
    stopping.fit(ROWS[["age"]], LABEL, eval_set=[(ROWS[["age"]], LABEL)], verbose=False)
    grid = {"xgbclassifier__max_depth": range(2, 4)}
    search = GridSearchCV(make_pipeline(columns, booster()), grid, cv=2).fit(frame, LABEL)
    for estimator, rows in ((search, frame), (stopping, ROWS[["age"]])):
        skops.io.dump(estimator, tmp_path / "model.skops")
        assert_decides(tmp_path / "model.skops", frame, estimator.predict(rows))
