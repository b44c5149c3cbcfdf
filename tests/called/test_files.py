"""A file that cannot be read is called through its own library."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import fairverify
from fairverify._models.readers.called import opaque_object
from fairverify._models.readers.reading import ReadOptions

CATBOOST = {"iterations": 8, "thread_count": 1, "allow_writing_files": False, "verbose": False}


@pytest.fixture
def table(people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


@pytest.mark.parametrize("library", ["xgboost", "softmax", "lightgbm", "catboost"])
def test_several_classes_and_categories(people, y, table, library, tmp_path, assert_rates):
    # Not in sorted order, so that wrong codes would show.
    jobs = pd.CategoricalDtype(["nurse", "welder", "clerk", "driver"])
    inputs = people[["income", "job", "debt"]].astype({"job": jobs})
    grades, path = y + (people["job"] == "nurse"), tmp_path / "model.json"
    if library == "lightgbm":
        model = LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1).fit(inputs, grades)
        model.booster_.save_model(path)
    elif library == "catboost":
        model = CatBoostClassifier(cat_features=["job"], **CATBOOST).fit(inputs, grades)
        model.save_model(path)
    else:
        objective = "multi:softmax" if library == "softmax" else "multi:softprob"
        model = XGBClassifier(
            objective=objective, n_estimators=4, enable_categorical=True, n_jobs=1
        )
        model.fit(inputs, grades).save_model(path)
    for source in (model, path):
        assert_rates(source, table, np.ravel(model.predict(inputs)) == 1, positive=1)
    favoured = model.predict_proba(inputs)[:, 2] >= 0.25
    assert_rates(path, table, favoured, positive=2, threshold=0.25)


def test_a_missing_marker_reaches_xgboost(people, x, y, assert_rates):
    people.loc[y == 0, "debt"] = -1
    inputs, grades = people[list(x)], y + (people["age"] > 60)
    model = XGBClassifier(n_estimators=3, missing=-1, n_jobs=1).fit(inputs, grades)
    favoured = model.predict(inputs) == 0
    model.missing = np.nan
    assert (favoured != (model.predict(inputs) == 0)).any()
    assert_rates(model, people, favoured, positive=0, missing=-1)


def graded(kind):
    """Only women can lack a bonus, and those who do get the worst of three grades."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": np.repeat(["F", "M"], 400), "age": rng.integers(20, 60, 800)})
    amounts = rng.integers(1, 10, 800) if kind == "amount" else np.ones(800, int)
    table["bonus"] = amounts * ((table["sex"] == "M") | (rng.random(800) < 0.4))
    return table, np.where(table["bonus"] == 0, 0, 1 + (table["age"] > 30))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("kind", ["amount", "flag"])
@pytest.mark.parametrize("is_saved", [True, False])
def test_xgboost_that_was_trained_on_a_sparse_matrix(strategy, kind, is_saved, tmp_path):
    table, grades = graded(kind)
    rows = table[["age", "bonus"]].to_numpy(float)
    question = {"sensitive": "sex", "positive": 2, "features": ["age", "bonus"]}
    for is_sparse in (True, False):
        model = XGBClassifier(n_estimators=4, multi_strategy=strategy, n_jobs=1)
        served = model.fit(trained := csr_matrix(rows) if is_sparse else rows, grades).predict(
            trained
        )
        assert (served == grades).all()
        model.save_model(path := tmp_path / "model.json")
        source = path if is_saved else model
        report = fairverify.exact(source, table, **question)
        assert report.exit_code == (3 if is_sparse else 1)
        assert ("--missing 0" in str(report.to_dict()["doubts"])) == is_sparse
        if is_sparse:
            # Read as numbers, the zeros would pass.
            assert fairverify.exact(source, table, missing=np.nan, **question).exit_code == 0
            assert fairverify.exact(source, table, missing=0, **question).exit_code == 1


def test_a_linear_booster_that_was_trained_with_a_marker(tmp_path):
    table, _ = graded("amount")
    points = table["age"] + 3 * table["bonus"]
    table["bonus"] = table["bonus"].replace(0, -999)
    inputs = table[["age", "bonus"]]
    model = XGBClassifier(booster="gblinear", missing=-999, n_estimators=20, n_jobs=1)
    served = model.fit(inputs, points > points.median()).predict(inputs)
    model.save_model(path := tmp_path / "model.json")
    question = {"sensitive": "sex", "positive": 1, "max_gap": 1, "min_ratio": 0}
    for source in (path, model.get_booster()):
        report = fairverify.exact(source, table, **question)
        assert report.exit_code == 3
        assert "--missing -999" in str(report.to_dict()["doubts"])
    assert fairverify.exact(model, table, **question).exit_code == 0
    report = fairverify.exact(path, table, missing=-999, **question)
    for group in report.populations["observed"].groups:
        expected = served[table["sex"] == group.group["sex"]].mean()
        assert float(group.rates["positive"].lower) == pytest.approx(expected)


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_several_outputs_are_refused(x, y, people, threshold, tmp_path):
    labels = np.c_[y, x.iloc[:, 0] > x.iloc[:, 0].median()]
    booster = XGBClassifier(n_estimators=2, n_jobs=1).fit(x, labels)
    booster.save_model(path := tmp_path / "model.json")
    multilabel = CatBoostClassifier(loss_function="MultiLogloss", **CATBOOST).fit(x, labels)
    for model in (booster, path, multilabel, LinearRegression().fit(x, labels)):
        with pytest.raises(fairverify.InputError, match="not clear which one decides"):
            fairverify.exact(model, people, sensitive="sex", threshold=threshold)


def test_a_boosters_categories_outrank_an_encoders(people, y):
    order = sorted(people["job"].unique(), reverse=True)
    inputs = people[["job"]].astype(pd.CategoricalDtype(order))
    booster = LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)
    members = [("booster", booster), ("line", make_pipeline(OneHotEncoder(), LogisticRegression()))]
    model = VotingClassifier(members).fit(inputs, y)
    assert opaque_object(model, ReadOptions()).categories == {"job": order}


def test_linear_boosters(x, y, people, tmp_path, assert_rates):
    people[list(x)] = inputs = (x - x.mean()) / x.std()
    model = XGBClassifier(booster="gblinear", n_estimators=8, n_jobs=1).fit(inputs, y)
    model.save_model(tmp_path / "model.ubj")
    assert_rates(tmp_path / "model.ubj", people, model.predict(inputs))
    model = LGBMClassifier(n_estimators=8, linear_tree=True, n_jobs=1, verbose=-1).fit(inputs, y)
    model.booster_.save_model(tmp_path / "model.txt")
    assert_rates(tmp_path / "model.txt", people, model.predict(inputs))
    assert_rates(model.booster_, people, model.predict(inputs))


@pytest.mark.parametrize("kind", ["truths", "texts", "regressor"])
def test_catboost_with_categories(people, y, table, kind, tmp_path, assert_rates):
    inputs, path = people[["income", "job"]], tmp_path / "model.cbm"
    if kind == "regressor":
        model = CatBoostRegressor(cat_features=["job"], objective="Poisson", **CATBOOST)
        scores = model.fit(inputs, y).predict(inputs)
        favoured, options = scores >= scores.mean(), {"threshold": scores.mean()}
    else:
        labels = y == 1 if kind == "truths" else y.map({0: "no", 1: "yes"})
        model = CatBoostClassifier(cat_features=["job"], **CATBOOST).fit(inputs, labels)
        favoured, options = model.predict_proba(inputs)[:, 1] > 0.5, {}
    assert 0 < favoured.mean() < 1
    model.save_model(path)
    for source in (model, path):
        assert_rates(source, table, favoured, **options)


def test_an_onnx_graph_without_trees(people, y, table, tmp_path, assert_rates):
    from skl2onnx import to_onnx

    inputs = people[["income", "debt", "job"]].astype({"income": "f4", "debt": "f4", "job": object})
    steps = make_column_transformer(
        (StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["job"])
    )
    model = make_pipeline(steps, LogisticRegression()).fit(inputs, y.map({0: "no", 1: "yes"}))
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(model, inputs[:1]).SerializeToString())
    assert_rates(path, table, model.predict(inputs) == "yes")
    assert_rates(path, table, model.predict_proba(inputs)[:, 1] >= 0.8, threshold=0.8)
