"""Models as they are deployed: boosters that stopped early, MLflow folders and PMML."""

import pickle
from fractions import Fraction

import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from catboost import CatBoostClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(600, 2)), columns=["a", "b"])
Y = (X.a + RNG.normal(size=600) > 0).astype(int)
PEOPLE = X.assign(sex=np.where(X.b > 0, "F", "M"))
FIT, WATCH = (X[:150], Y[:150]), (X[150:300], Y[150:300])


def run(model, **options):
    options = {
        "sensitive": "sex",
        "positive": 1,
        "unrelated": "b",
        "population": "observed",
        **options,
    }
    return fairverify.exact(model, PEOPLE, **options)


def rates(report):
    return [group.rates["positive"].lower for group in report.populations["observed"].groups]


def shares(decisions):
    groups = pd.Series(np.asarray(decisions) > 0.5).groupby(PEOPLE["sex"])
    return [Fraction(int(group.sum()), len(group)) for _, group in groups]


def native_xgboost(folder, save=False):
    train, watch = xgboost.DMatrix(*FIT), [(xgboost.DMatrix(*WATCH), "watch")]
    settings = {"objective": "binary:logistic", "eta": 0.9, "nthread": 1}
    stop = {"evals": watch, "early_stopping_rounds": 20, "verbose_eval": False}
    booster, rows = xgboost.train(settings, train, 50, **stop), xgboost.DMatrix(X)
    booster.save_model(path := folder / "model.json")
    best = booster.predict(rows, iteration_range=(0, booster.best_iteration + 1))
    return path if save else booster, best, booster.predict(rows), "all"


def xgboost_classifier(folder, step=None, save=False):
    model = xgboost.XGBClassifier(learning_rate=0.9, early_stopping_rounds=20, n_jobs=1)
    rows = X if step is None else step.fit_transform(X)
    model.fit(rows[:150], FIT[1], eval_set=[(rows[150:300], WATCH[1])], verbose=False)
    model.save_model(path := folder / "model.json")
    given = path if save else model if step is None else make_pipeline(step, model)
    return given, model.predict(rows), model.get_booster().inplace_predict(rows), "best"


def kept_lightgbm(folder):
    train = lightgbm.Dataset(*FIT)
    settings = {"objective": "binary", "learning_rate": 0.9, "verbose": -1, "num_threads": 1}
    stop = {"valid_sets": [lightgbm.Dataset(*WATCH)], "callbacks": [lightgbm.early_stopping(20)]}
    booster = lightgbm.train(settings, train, keep_training_booster=True, **stop)
    return booster, booster.predict(X), booster.predict(X, num_iteration=-1), "best"


def kept_catboost(folder, save=False):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = CatBoostClassifier(30, learning_rate=0.9, depth=4, use_best_model=False, **quiet)
    model.fit(*FIT, eval_set=WATCH).save_model(str(path := folder / "model.json"), format="json")
    best = model.predict(X, ntree_end=model.get_best_iteration() + 1)
    return path if save else model, best, model.predict(X), "all"


STOPPED = {
    "Booster": native_xgboost,
    "Booster's file": lambda folder: native_xgboost(folder, save=True),
    "XGBClassifier": xgboost_classifier,
    "XGBClassifier's file": lambda folder: xgboost_classifier(folder, save=True),
    "pipeline": lambda folder: xgboost_classifier(folder, StandardScaler()),
    "called pipeline": lambda folder: xgboost_classifier(folder, PolynomialFeatures()),
    "LightGBM": kept_lightgbm,
    "CatBoost": kept_catboost,
    "CatBoost's file": lambda folder: kept_catboost(folder, save=True),
}


@pytest.mark.parametrize("name", STOPPED)
def test_rounds_of_a_booster_that_stopped_early(name, tmp_path):
    model, best, every, usual = STOPPED[name](tmp_path)
    expected = {"best": shares(best), "all": shares(every)}
    assert expected["best"] != expected["all"]
    for rounds, wanted in expected.items():
        assert rates(run(model, rounds=rounds, strict=True)) == wanted
    assert rates(run(model)) == expected[usual]
    with pytest.raises(InputError, match="--rounds best or --rounds all"):
        run(model, strict=True)


@pytest.mark.parametrize("name", ["Booster's file", "XGBClassifier's file"])
def test_a_pass_must_hold_with_either_rounds(name, tmp_path):
    model, *decisions, _ = STOPPED[name](tmp_path)
    gaps = [abs(women - men) for women, men in map(shares, decisions)]
    limits = {"min_ratio": 0, "max_gap": sum(gaps) / 2}
    assert run(model, **limits).exit_code != 0
    assert run(model, **limits, rounds="best" if gaps[0] < gaps[1] else "all").exit_code == 0
    assert run(model, min_ratio=0, max_gap=max(gaps)).exit_code == 0


def logged(folder, flavours):
    (folder / "MLmodel").write_text(f"artifact_path: model\nflavors:\n  {flavours}\n")
    return folder


def test_mlflow_folders_keep_the_rules_of_trust(tmp_path):
    tree = DecisionTreeClassifier(max_depth=3).fit(X, Y)
    skops.io.dump(tree, tmp_path / "model.skops")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(tree))
    expected = shares(tree.predict(X))
    assert rates(run(logged(tmp_path, "sklearn: {pickled_model: model.skops}"))) == expected
    with pytest.raises(InputError, match="--trust-pickle"):
        run(logged(tmp_path, "sklearn: {pickled_model: model.pkl}"))
    assert rates(run(tmp_path, trust_pickle=True)) == expected
    _, _, every, _ = native_xgboost(tmp_path)
    assert rates(run(logged(tmp_path, "xgboost: {data: model.json}"))) == shares(every)


@pytest.mark.parametrize(
    ("flavours", "message"),
    [
        ("python_function: {python_model: python_model.pkl}", "mlflow.pyfunc.load_model"),
        ("pytorch: {model_data: data}", "none of the flavours"),
        ("xgboost: {data: ../model.json}", "outside its folder"),
        ("xgboost: {data: [1]}", "damaged"),
        ("sklearn: !!python/name:os.getcwd", "damaged"),
    ],
)
def test_mlflow_folders_that_cannot_be_used(flavours, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(logged(tmp_path, flavours), trust_pickle=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["<PMML>", '<?xml version="1.0"?>\n<!-- x -->\n<ns:PMML a="1">'])
def test_pmml_is_named(text, encoding, tmp_path):
    (path := tmp_path / "model").write_text(text, encoding)
    with pytest.raises(InputError, match=r"PMML file.*audit --scores"):
        run(path)
