"""Regressors, rankers and custom objectives, which a threshold turns into classifiers."""

import json

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import ensemble, tree
from sklearn.pipeline import make_pipeline

import fairverify
from fairverify._binding.comparison import prove_reading
from fairverify._errors import InputError, Unreadable
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_same, inputs_of, second_class
from tests.support.models import NUMBERS, people, preprocessing

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]
AMOUNT = 300 * LABEL + 5 * ROWS.age
QUERIES = np.arange(len(ROWS)) // 20
SMALL = {"n_estimators": 5, "max_depth": 3, "random_state": 0}
LIGHT = {**SMALL, "n_jobs": 1, "verbose": -1}
QUIET = {**SMALL, "verbose": False, "allow_writing_files": False, "thread_count": 1}


def squared_error(labels, scores):
    return scores - labels, np.ones(len(scores))


def files_of(estimator, folder):
    path = folder / "model"
    if isinstance(estimator, catboost.CatBoost):
        estimator.save_model(str(path), format="json")
        return [path]
    if isinstance(estimator, xgboost.XGBModel):
        estimator.save_model(path := folder / "model.ubj")
        return [path, estimator.get_booster()]
    if isinstance(estimator, lightgbm.LGBMModel):
        estimator.booster_.save_model(path)
        return [path, estimator.booster_, estimator.booster_.dump_model()]
    return []


def assert_cuts_at_ties(estimator, folder, frame=ROWS):
    """A score that occurs is favourable at that threshold, and not at the next float."""
    scores = np.unique(estimator.predict(frame))
    tie = scores[len(scores) // 2]
    for source in (estimator, *files_of(estimator, folder)):
        with pytest.raises(InputError, match="--threshold"):
            read_model(source, ReadOptions())
        for threshold in map(float, (tie, np.nextafter(tie, scores[-1]))):
            reading = read_model(source, ReadOptions(threshold=threshold))
            model = reading.model
            assert_same(model, frame, lambda r, t=threshold: estimator.predict(r) >= t, repeats=1)
            if reading.live:
                second = second_class(model, frame)
                assert prove_reading(reading, inputs_of(model, frame), second).probes


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeRegressor(max_depth=4),
        ensemble.RandomForestRegressor(**SMALL),
        ensemble.ExtraTreesRegressor(**SMALL),
        ensemble.BaggingRegressor(tree.ExtraTreeRegressor(max_depth=3), 3, max_features=2),
        ensemble.GradientBoostingRegressor(**SMALL),
        ensemble.GradientBoostingRegressor(loss="huber", **SMALL),
        ensemble.HistGradientBoostingRegressor(max_iter=5),
        ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
        xgboost.XGBRFRegressor(**SMALL),
        *(
            xgboost.XGBRegressor(objective=objective, **SMALL)
            for objective in ("reg:absoluteerror", "reg:tweedie", "survival:cox", squared_error)
        ),
        *(
            lightgbm.LGBMRegressor(objective=objective, **LIGHT)
            for objective in ("quantile", "gamma", squared_error)
        ),
        lightgbm.LGBMRegressor(reg_sqrt=True, **LIGHT),
        lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.7, subsample_freq=1, **LIGHT),
        catboost.CatBoostRegressor(**QUIET),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors(estimator, tmp_path):
    assert_cuts_at_ties(estimator.fit(ROWS, AMOUNT), tmp_path)


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (xgboost.XGBRanker(**SMALL), {"qid": QUERIES}),
        (lightgbm.LGBMRanker(**LIGHT), {"group": np.bincount(QUERIES)}),
        (catboost.CatBoostRanker(**QUIET), {"group_id": QUERIES}),
        (lightgbm.LGBMClassifier(objective=squared_error, **LIGHT), {}),
    ],
    ids=["xgboost", "lightgbm", "catboost", "custom"],
)
def test_rankers_and_raw_scores(estimator, settings, tmp_path):
    assert_cuts_at_ties(estimator.fit(ROWS, LABEL, **settings), tmp_path)


def test_a_regressor_in_a_pipeline_gets_a_proof(tmp_path):
    estimator = make_pipeline(preprocessing(), xgboost.XGBRegressor(**SMALL)).fit(FRAME, -AMOUNT)
    assert_cuts_at_ties(estimator, tmp_path, FRAME)
    report = fairverify.exact(estimator, FRAME, sensitive="sex", threshold=-350.5)
    favoured = (estimator.predict(FRAME) >= -350.5)[FRAME.sex == "F"]
    assert (
        float(report.populations["observed"].groups[0].rates["positive"].lower) == favoured.mean()
    )
    assert len(report.populations) > 1


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_xgboost_base_margins_are_rounded_as_in_the_library(objective):
    """About one float32 logarithm in a hundred differs from the rounded float64 one."""
    rows = xgboost.DMatrix(np.zeros((2, 1)), [0, 1])
    document = json.loads(
        xgboost.train({"objective": objective, "eta": 0}, rows, 1).save_raw("json")
    )
    for score in np.random.default_rng(0).uniform(0.4, 0.8, 150).astype(np.float32):
        document["learner"]["learner_model_param"]["base_score"] = str(score)
        booster = xgboost.Booster(model_file=bytearray(json.dumps(document), "ascii"))
        base = read_model(document, ReadOptions(threshold=0.5)).model.scoring.base
        assert base == booster.predict(rows, output_margin=True)[0]


def test_a_probability_is_cut_between_0_and_1():
    with pytest.raises(InputError, match="probability from 0 to 1"):
        read_model(tree.DecisionTreeClassifier().fit(ROWS, LABEL), ReadOptions(threshold=600))


@pytest.mark.parametrize(
    ("estimator", "target", "reason"),
    [
        (ensemble.AdaBoostRegressor(n_estimators=2), AMOUNT, "AdaBoostRegressor"),
        (catboost.CatBoostRegressor(loss_function="Poisson", **QUIET), LABEL, "Poisson"),
        (
            catboost.CatBoostRegressor(loss_function="RMSEWithUncertainty", **QUIET),
            LABEL,
            "outputs",
        ),
        (xgboost.XGBRegressor(**SMALL), np.c_[AMOUNT, LABEL], "outputs"),
        (tree.DecisionTreeRegressor(), np.c_[AMOUNT, LABEL], "outputs"),
    ],
)
def test_other_scores_are_left_to_be_called(estimator, target, reason):
    with pytest.raises(Unreadable, match=reason):
        read_model(estimator.fit(ROWS, target), ReadOptions(threshold=0.5))
