"""Every kind of model, with witnesses replayed through its own `predict`."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import fairverify
from fairverify import InputError
from tests.support.models import NUMBERS, TEXTS, people

FRAME, _ = people()
LABELS = np.where(FRAME.hours + 10 * (FRAME.sex == "M") > 45, "yes", "no")


def pipeline(classifier):
    encoder = make_column_transformer((OneHotEncoder(), TEXTS), (StandardScaler(), NUMBERS))
    return make_pipeline(encoder, classifier)


def assert_replays(result, predict, sensitive=("sex",)):
    assert result.witnesses
    first, second = (pd.DataFrame([getattr(w, side) for w in result.witnesses]) for side in "ab")
    decisions = list(zip(predict(first.copy()), predict(second.copy()), strict=True))
    assert decisions == [w.decisions for w in result.witnesses]
    assert all(a != b for a, b in decisions)
    rest = first.drop(columns=list(sensitive))
    assert rest.equals(second.drop(columns=list(sensitive)))
    assert not rest.duplicated().any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        pipeline(MLPClassifier((8,), max_iter=30, learning_rate_init=0.05, random_state=0)),
        pipeline(SVC()),
        pipeline(KNeighborsClassifier()),
        GridSearchCV(pipeline(LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
    ],
    ids=["network", "svm", "neighbours", "search"],
)
def test_pipelines(model):
    model.fit(FRAME, LABELS)
    shuffled = FRAME[FRAME.columns[::-1]].assign(spare=1)
    assert_replays(fairverify.probe(model, shuffled, sensitive="sex", budget=60), model.predict)


def test_a_model_on_dummies_takes_the_raw_table():
    model = LogisticRegression(max_iter=1000).fit(pd.get_dummies(FRAME), LABELS)
    result = fairverify.probe(model, FRAME, sensitive="sex", budget=60)
    assert_replays(result, model.predict, ["sex_F", "sex_M"])
    assert all(sum(w.b[f"job_{job}"] for job in "abcdef") == 1 for w in result.witnesses)


def test_a_model_on_an_array():
    rows = np.column_stack([FRAME.hours, FRAME.sex == "M"])
    model = LogisticRegression().fit(rows, LABELS)
    result = fairverify.probe(model, rows, columns=["hours", "sex"], sensitive="sex", budget=60)
    assert_replays(result, lambda frame: model.predict(frame.to_numpy()))


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_native_categories_from_a_file_without_types(library, tmp_path):
    types = {name: pd.CategoricalDtype(sorted(set(FRAME[name]))) for name in TEXTS}
    if library == "sklearn":
        model = HistGradientBoostingClassifier(
            max_iter=8, learning_rate=0.5, categorical_features="from_dtype"
        )
    elif library == "xgboost":
        model = pytest.importorskip(library).XGBClassifier(
            n_estimators=8, enable_categorical=True, n_jobs=1
        )
    else:
        model = pytest.importorskip(library).LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1)
    model.fit(FRAME.astype(types), (LABELS == "yes").astype(int))
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    result = fairverify.probe(model, tmp_path / "table.csv", sensitive="sex", budget=60)
    assert_replays(result, lambda rows: model.predict(rows.astype(types)))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("wrapper", ["pipeline", "columns", "search"])
def test_native_categories_inside_a_wrapper_from_a_file(library, wrapper, tmp_path):
    frame = FRAME.assign(zone=np.resize([30, 10, 20], len(FRAME)))
    # Not in the order in which a file's values would be sorted, so that wrong codes would show.
    types = {n: pd.CategoricalDtype(sorted(set(frame[n]))[::-1]) for n in [*TEXTS, "zone"]}
    module, size = pytest.importorskip(library), {"n_estimators": 8, "n_jobs": 1}
    if library == "xgboost":
        model = module.XGBClassifier(enable_categorical=True, **size)
    else:
        model = module.LGBMClassifier(verbose=-1, **size)
    scaler = make_column_transformer((StandardScaler(), NUMBERS), remainder="passthrough")
    model = {
        "pipeline": make_pipeline(model),
        "columns": make_pipeline(scaler.set_output(transform="pandas"), model),
        "search": GridSearchCV(model, {}, cv=2),
    }[wrapper].fit(frame.astype(types), (LABELS == "yes").astype(int))
    frame.to_csv(tmp_path / "table.csv", index=False)
    result = fairverify.probe(model, tmp_path / "table.csv", sensitive="sex", budget=60)
    assert_replays(result, lambda rows: model.predict(rows.astype(types)))
    assert {witness.a["zone"] for witness in result.witnesses} <= {10, 20, 30}


def test_a_threshold_applies_to_probabilities():
    model = pipeline(LogisticRegression()).fit(FRAME, LABELS)
    options = {"sensitive": "sex", "budget": 60, "threshold": 0.9}
    assert_replays(
        fairverify.probe(model, FRAME, **options),
        lambda rows: np.where(model.predict_proba(rows)[:, 1] >= 0.9, "yes", "no"),
    )
    assert_replays(
        fairverify.probe(model.predict_proba, FRAME, **options),
        lambda rows: model.predict_proba(rows)[:, 1] >= 0.9,
    )


def test_a_model_without_the_attribute_is_undecided_and_says_why():
    model = LogisticRegression().fit(FRAME[NUMBERS], LABELS)
    for method in ("symbolic", "random"):
        result = fairverify.probe(model, FRAME, sensitive="sex", budget=20, method=method)
        assert (result.verdict, result.exit_code, result.witnesses) == ("undecided", 3, ())
        assert "does not take 'sex'" in result.warnings[0]


def test_a_function_may_change_its_frame():
    def model(rows):
        rows["hours"] += 10 * (rows.pop("sex") == "M")
        return rows.hours > 45

    assert_replays(fairverify.probe(model, FRAME, sensitive="sex", budget=60), model)


class Unfitted(BaseEstimator):
    def predict(self, rows):
        return self.coef_


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda rows: 1 / 0, {}, "fails when called .ZeroDivisionError"),
        (lambda rows: None, {}, "returned NoneType"),
        (lambda rows: [1, 0], {}, r"returned the shape \(2,\)"),
        (lambda rows: np.full((len(rows), 2), 0.5), {}, "several columns. Give --threshold"),
        (lambda rows: rows.hours / 100, {}, "returns scores"),
        (lambda rows: rows.age.astype(int), {}, "returns scores"),
        (lambda rows: rows.sex, {"threshold": 0.5}, "in place of a score"),
        (lambda rows: rows.sex.map({"M": 1}), {}, "returned a missing value"),
        (lambda rows: (rows.sex == "M").astype("boolean").mask(rows.age > 30), {}, "missing value"),
        (lambda rows: pd.Series([[1]] * len(rows)), {}, "nested values"),
        (lambda rows: np.random.default_rng().random(len(rows)) < 0.5, {}, "is random"),
        (lambda rows: rows.hours > rows.hours.median(), {}, "other rows of a batch"),
        (lambda rows: rows.sex == "M", {"positive": "yes"}, "not one of the model's classes"),
        (lambda rows: rows.sex == "M", {"categorical": "jobs"}, "Did you mean 'job'"),
        (LogisticRegression(), {}, "not fitted"),
        (pipeline(SVC()), {}, "not fitted"),
        (Unfitted(), {}, "fails when called"),
        (LogisticRegression, {}, "is not a model"),
        (42, {}, "is not a model"),
        (pipeline(LinearRegression()).fit(FRAME, FRAME.gain), {}, "returns scores"),
        (pipeline(KNeighborsClassifier()).fit(FRAME, LABELS), {"threshold": 2}, "from 0 to 1"),
    ],
)
def test_a_model_that_cannot_be_tested_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        fairverify.probe(model, FRAME, sensitive="sex", budget=20, **options)


def test_a_pair_that_does_not_replay_is_dropped():
    def model(rows):
        return (rows.sex == "M") & (len(rows) == 500)

    result = fairverify.probe(model, FRAME, sensitive="sex", method="random", budget=250)
    assert result.verdict == "undecided"
    assert "decided 250 pairs otherwise" in result.warnings[0]


def test_a_model_may_print_and_squeeze_its_output(capsys):
    def model(rows):
        print("deciding")
        return (rows[["sex"]] == "M").to_numpy().squeeze()

    result = fairverify.probe(model, FRAME[:2].assign(sex=["F", "M"]), sensitive="sex", budget=5)
    assert result.discriminatory == 5
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("named", [True, False])
def test_a_catboost_file_with_categories_is_called(tmp_path, named):
    frame = pd.DataFrame({"sex": ["F", "M"] * 50, "age": range(100)})
    model = CatBoostClassifier(5, cat_features=[0], verbose=0, allow_writing_files=False)
    rows = frame if named else frame.to_numpy()
    model.fit(rows, (frame.sex == "M").astype(int)).save_model(tmp_path / "model.cbm")
    result = fairverify.probe(tmp_path / "model.cbm", frame, sensitive="sex", budget=20)
    pair = result.to_dict()["witnesses"][0]
    assert model.predict([[*pair[side].values()] for side in "ab"]).tolist() == [0, 1]
