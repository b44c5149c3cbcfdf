"""Each written file loads in its library, has the same splits, and predicts what was reported."""

import json
import re
from functools import cache

import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.lending import INPUTS, applicants, assert_reports, figures, population
from tests.support.models import FAMILIES
from tests.support.releases import FixedThresholdClassifier

TABLE, TRAINING = applicants(1500), applicants(1500, seed=1)
ROWS = TABLE[INPUTS]
OPTIONS = {"sensitive": "sex", "label": "repaid", "positive": 1, "confidence": 0}
WRITTEN = "tree extra_tree forest extra_trees gradient_boosting histogram_boosting xgboost lightgbm"


def fit(model, **settings):
    return model.fit(TRAINING[INPUTS], TRAINING.repaid, **settings)


@cache
def bare(family):
    return fit(FAMILIES[family]())


def assert_as_reported(result, scores, cutoff=0.5):
    report, approved = result.to_dict(), (scores > cutoff).astype(int)
    assert_reports(report["after"], figures(approved, TABLE.sex, TABLE.repaid))
    assert report["after"]["auc"] == pytest.approx(roc_auc_score(TABLE.repaid, scores), abs=1e-3)
    assert (
        result.before.metrics["disparate_impact"] < 0.8 <= result.after.metrics["disparate_impact"]
    )


def splits(model):
    """Everything about the trees but their values."""
    if isinstance(model, xgboost.XGBModel | xgboost.Booster):
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        return re.sub(r"leaf=\S+", "", "".join(booster.get_dump()))
    if isinstance(model, lightgbm.LGBMModel | lightgbm.Booster):
        trees = getattr(model, "booster_", model).dump_model()["tree_info"]
        return re.sub(r'"leaf_value": [^,}]+', "", json.dumps(trees))
    if hasattr(model, "_predictors"):
        keys = ["feature_idx", "num_threshold", "left", "right"]
        return [tree.nodes[keys].tolist() for (tree,) in model._predictors]
    members = np.ravel(getattr(model, "estimators_", [model]))
    return [(each.tree_.feature.tolist(), each.tree_.threshold.tolist()) for each in members]


@pytest.mark.parametrize("family", WRITTEN.split())
def test_a_pipeline(family, tmp_path):
    steps = [("trade", OneHotEncoder(), ["trade"]), ("rest", StandardScaler(), ["income", "debt"])]
    model = fit(make_pipeline(ColumnTransformer(steps, sparse_threshold=0), FAMILIES[family]()))
    before, out = model.predict_proba(ROWS), tmp_path / "new.skops"
    result = fairverify.repair(model, TABLE, out=out, **OPTIONS)
    loaded = skops.io.load(out, trusted=skops.io.get_untrusted_types(file=out))
    assert_as_reported(result, loaded.predict_proba(ROWS)[:, 1])
    assert splits(loaded[-1]) == splits(model[-1])
    assert (result.model.predict_proba(ROWS) == loaded.predict_proba(ROWS)).all()
    assert (model.predict_proba(ROWS) == before).all()


def loaded_xgboost(path):
    model = xgboost.XGBClassifier()
    model.load_model(path)
    return model


@pytest.mark.parametrize("new", ["json", "ubj"])
@pytest.mark.parametrize("old", ["json", "ubj", "live"])
def test_xgboost_files_with_categories_and_early_stopping(old, new, tmp_path):
    def named(table):
        return table.assign(trade=("trade " + table.trade.astype(str)).astype("category"))

    settings = {"enable_categorical": True, "early_stopping_rounds": 2, "learning_rate": 0.7}
    model = xgboost.XGBClassifier(n_estimators=40, max_depth=3, n_jobs=1, **settings)
    rows, training = named(ROWS), named(TRAINING[INPUTS])
    model.fit(training, TRAINING.repaid, eval_set=[(rows, TABLE.repaid)], verbose=False)
    source = model
    if old != "live":
        model.save_model(source := tmp_path / f"old.{old}")
    result = fairverify.repair(source, named(TABLE), out=tmp_path / f"new.{new}", **OPTIONS)
    loaded = loaded_xgboost(tmp_path / f"new.{new}").set_params(enable_categorical=True)
    assert_as_reported(result, loaded.predict_proba(rows)[:, 1])
    assert splits(loaded) == splits(model.get_booster()[: model.best_iteration + 1])
    assert loaded.best_iteration == model.best_iteration < 39


@pytest.mark.parametrize("settings", [{}, {"num_parallel_tree": 2}, {"booster": "dart"}])
@pytest.mark.parametrize("old", ["json", "live"])
def test_every_loader_gets_the_same_rounds_after_early_stopping(old, settings, tmp_path):
    training, table = (xgboost.DMatrix(t[INPUTS], t.repaid) for t in (TRAINING[:300], TABLE))
    settings |= {"objective": "binary:logistic", "eta": 0.8, "max_depth": 4, "nthread": 1}
    watch = {"evals": [(table, "table")], "early_stopping_rounds": 6, "verbose_eval": False}
    source = model = xgboost.train(settings, training, 40, **watch)
    assert model.best_iteration + 1 < model.num_boosted_rounds()
    if old == "json":
        model.save_model(source := tmp_path / "old.json")
    result = fairverify.repair(source, TABLE, out=(out := tmp_path / "new.json"), **OPTIONS)
    assert_as_reported(result, xgboost.Booster(model_file=out).inplace_predict(ROWS))
    assert_as_reported(result, loaded_xgboost(out).predict_proba(ROWS)[:, 1])
    booster = json.loads(out.read_text())["learner"]["gradient_booster"]
    for tree in booster.get("gbtree", booster)["model"]["trees"]:
        values = zip(
            tree["left_children"], tree["base_weights"], tree["split_conditions"], strict=True
        )
        assert all(stored == used for left, stored, used in values if left == -1)


def test_xgboost_dart_as_a_booster(tmp_path):
    settings = {"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.3, "nthread": 1}
    model = xgboost.train(settings, xgboost.DMatrix(TRAINING[INPUTS], TRAINING.repaid), 8)
    result = fairverify.repair(model, TABLE, out=tmp_path / "new.json", **OPTIONS)
    for each in (result.model, xgboost.Booster(model_file=tmp_path / "new.json")):
        assert_as_reported(result, each.inplace_predict(ROWS))


@pytest.mark.parametrize(
    "settings", [{}, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}]
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_lightgbm_file(settings, line_end, tmp_path):
    model, source = fit(FAMILIES["lightgbm"]().set_params(**settings)), tmp_path / "old.txt"
    source.write_bytes(
        content := model.booster_.model_to_string().encode().replace(b"\n", line_end)
    )
    result = fairverify.repair(source, TABLE, out=tmp_path / "new.model", **OPTIONS)
    loaded = lightgbm.Booster(model_file=tmp_path / "new.model")
    assert_as_reported(result, loaded.predict(ROWS))
    assert splits(loaded) == splits(model)
    assert source.read_bytes() == content


def test_without_the_library_our_reader_checks_the_file(tmp_path, monkeypatch):
    bare("xgboost").save_model(tmp_path / "old.ubj")
    monkeypatch.setattr("fairverify._models.writers.writer.find_spec", lambda name: None)
    result = fairverify.repair(tmp_path / "old.ubj", TABLE, out=tmp_path / "new.ubj", **OPTIONS)
    assert "FairVerify's reader" in str(result)
    assert_as_reported(result, loaded_xgboost(tmp_path / "new.ubj").predict_proba(ROWS)[:, 1])


def test_a_pickled_search_stays_a_pickle(tmp_path):
    search = fit(GridSearchCV(FAMILIES["forest"](), {"max_depth": [4]}, cv=2))
    joblib.dump(search, tmp_path / "old.sav")
    options = {"out": tmp_path / "new.sav", "trust_pickle": True, **OPTIONS}
    result = fairverify.repair(tmp_path / "old.sav", TABLE, **options)
    assert_as_reported(result, joblib.load(tmp_path / "new.sav").predict_proba(ROWS)[:, 1])


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        ("tree", "skops"),
        ("tree", "pkl"),
        ("xgboost", "json"),
        ("xgboost", "ubj"),
        ("lightgbm", "txt"),
    ],
)
def test_a_repair_replaces_an_earlier_one_but_no_other_file(family, ending, tmp_path):
    out = tmp_path / f"new.{ending}"
    for _ in range(2):
        assert fairverify.repair(bare(family), TABLE, out=out, **OPTIONS).verdict == "holds"
    joblib.dump(bare(family), out)
    with pytest.raises(fairverify.InputError, match="--force"):
        fairverify.repair(bare(family), TABLE, out=out, **OPTIONS)


def test_a_json_tree(tmp_path):
    tree = bare("tree").tree_
    arrays = ("children_left", "children_right", "feature", "threshold")
    document = {key: getattr(tree, key).tolist() for key in arrays}
    document |= {"feature_names": INPUTS, "classes": [0, 1]}
    counts = tree.value * tree.n_node_samples[:, None, None]
    out = tmp_path / "new.json"
    result = fairverify.repair(document | {"value": counts.tolist()}, TABLE, out=out, **OPTIONS)
    written = json.loads(out.read_text())
    value = np.array(written.pop("value"))[bare("tree").apply(ROWS), 0]
    assert written == document | {"note": "Written by FairVerify"}
    assert_as_reported(result, value[:, 1] / value.sum(axis=1))


@pytest.mark.parametrize("family", ["tree", "forest", "histogram_boosting", "xgboost"])
@pytest.mark.parametrize("given", ["option", "wrapper", "wrapper of the first class"])
def test_a_threshold(family, given):
    model, options = bare(family), {"threshold": 0.7} if given == "option" else {}
    if given != "option":
        cut = {"threshold": 0.7} if given == "wrapper" else {"threshold": 0.3, "pos_label": 0}
        model = fit(FixedThresholdClassifier(clone(model), response_method="predict_proba", **cut))
    result = fairverify.repair(model, TABLE, **options, **OPTIONS)
    assert_as_reported(result, result.model.predict_proba(ROWS)[:, 1], cutoff=0.7)


@pytest.mark.parametrize("family", ["tree", "forest", "lightgbm"])
def test_the_first_class_can_be_the_favourable_one(family):
    words = np.array(["refused", "approved"])
    model = FAMILIES[family]().fit(TRAINING[INPUTS], words[TRAINING.repaid])
    table = TABLE.assign(repaid=words[TABLE.repaid])
    result = fairverify.repair(model, table, **OPTIONS | {"positive": "approved"})
    approved = (result.model.predict(ROWS) == "approved").astype(int)
    assert_reports(result.to_dict()["after"], figures(approved, TABLE.sex, TABLE.repaid))
    assert result.after.metrics["disparate_impact"] >= 0.8


SIGNS = [1, 1, -1]
MONOTONE = {
    "tree": lambda: DecisionTreeClassifier(max_depth=7, monotonic_cst=SIGNS),
    "forest": lambda: FAMILIES["forest"]().set_params(monotonic_cst=SIGNS),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(
        max_iter=15, monotonic_cst=dict(zip(INPUTS, SIGNS, strict=True))
    ),
    "xgboost": lambda: FAMILIES["xgboost"]().set_params(monotone_constraints=tuple(SIGNS)),
    "lightgbm": lambda: FAMILIES["lightgbm"]().set_params(
        num_leaves=20, monotone_constraints=SIGNS, monotone_constraints_method="advanced"
    ),
}


def is_monotone(model):
    grid = population().query("sex == 'F'")[INPUTS].astype(float)
    scores = model.predict_proba(grid)[:, 1].reshape(8, 8, 8)
    return all((sign * np.diff(scores, axis=at) >= 0).all() for at, sign in enumerate(SIGNS))


@pytest.mark.parametrize("family", MONOTONE)
def test_monotone_constraints_are_kept(family):
    model = fit(MONOTONE[family]())
    # No other classes for a monotone tree's leaves would approve the same share.
    kept = 1 if family == "tree" else None
    result = fairverify.repair(model, TABLE, min_ratio=0.7, keep_selected=kept, **OPTIONS)
    assert is_monotone(model)
    assert result.before.metrics["disparate_impact"] < 0.7
    assert is_monotone(result.model)
    assert result.to_dict()["monotone"] == INPUTS


def test_an_xgboost_file_keeps_constraints_that_it_does_not_store(tmp_path):
    fit(MONOTONE["xgboost"]()).save_model(source := tmp_path / "old.json")
    for frees in (False, True):
        out = tmp_path / "new.json"
        fairverify.repair(source, TABLE, out=out, min_ratio=0.7, no_monotone=frees, **OPTIONS)
        assert is_monotone(loaded_xgboost(out)) != frees


def test_a_format_that_would_lose_the_missing_marker_is_refused(tmp_path):
    model = fit(FAMILIES["xgboost"]().set_params(missing=3.0))
    with pytest.raises(fairverify.InputError, match="does not keep all"):
        fairverify.repair(model, TABLE, out=tmp_path / "new.json", **OPTIONS)
    assert not list(tmp_path.iterdir())
