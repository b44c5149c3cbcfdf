"""Linear models, EBMs and scorecards come back as the same kind of object."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import fairverify
from tests.support.lending import INPUTS, applicants, assert_reports, figures

pytestmark = pytest.mark.filterwarnings("ignore")


def people(seed):
    table = applicants(2000, seed)
    return table.assign(
        trade=("trade " + table.trade.astype(str)).astype(object),
        debt=table.debt + np.random.default_rng(seed + 7).random(2000),
    )


TABLE, TRAINING = people(0), people(1)
GAPPED, GAPPED_TRAINING = (
    each.assign(debt=each.debt.mask(each.index % 19 == 0).mask(each.index % 23 == 0, -1))
    for each in (TABLE, TRAINING)
)


def repaired(model, table, positive=1, **options):
    """The new model, once it is seen to meet the limit and to do as the record says."""
    before, roles = pickle.dumps(model), {"sensitive": "sex", "label": "repaid"}
    result = fairverify.repair(model, table, positive=positive, confidence=0, **roles, **options)
    old, new = (
        figures(1 * (m.predict(table[INPUTS]) == positive), table.sex, table.repaid == positive)
        for m in (model, result.model)
    )
    assert_reports(result.to_dict()["after"], new)
    assert old["disparate_impact"] < 0.8 <= new["disparate_impact"]
    assert abs(new["selected"] - old["selected"]) <= 0.005
    assert (type(result.model), pickle.dumps(model)) == (type(model), before)
    if hasattr(model, "predict_proba"):
        chances = result.model.predict_proba(table[INPUTS])[:, 1]
        assert result.after.mean_chance == pytest.approx(chances.mean())
    return result.model


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("classifier", [LogisticRegression, LinearSVC])
def test_a_linear_model_gets_new_coefficients_of_the_same_signs(classifier, positive, tmp_path):
    steps = (StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["trade"])
    model = make_pipeline(make_column_transformer(*steps), classifier())
    model.fit(TRAINING[INPUTS], TRAINING.repaid)
    new = repaired(model, TABLE, positive, out=tmp_path / "new.skops")
    assert (np.sign(new[-1].coef_[0, :2]) == [1, -1]).all()


def test_a_sign_is_kept_though_turning_it_would_help():
    """Women have less of `hint`, which has a small positive weight."""
    table = TABLE.assign(hint=(TABLE.sex == "M") + np.random.default_rng(0).normal(size=2000))
    inputs, roles = ["income", "debt", "hint"], {"sensitive": "sex", "label": "repaid"}
    model = LogisticRegression().fit(table[inputs], table.repaid)
    model.coef_[0, 2] = 0.05
    kept, freed = (
        fairverify.repair(model, table, positive=1, confidence=0, no_monotone=frees, **roles)
        for frees in (False, True)
    )
    assert freed.model.coef_[0, 2] < 0
    assert kept.to_dict()["monotone"] == inputs
    assert kept.model is None or (np.sign(kept.model.coef_) == np.sign(model.coef_)).all()


def test_a_repair_that_the_signs_prevent_says_first_how_to_free_them():
    table = TABLE.assign(hint=(TABLE.sex == "M") + np.random.default_rng(0).normal(size=2000) / 2)
    model = LogisticRegression().fit(table[["income", "hint"]], table.repaid)
    model.coef_[0, 1] = 1
    roles = {"sensitive": "sex", "label": "repaid", "positive": 1, "unrelated": "hint"}
    kept = fairverify.repair(model, table, confidence=0, min_ratio=0.95, **roles)
    assert kept.verdict == "undecided"
    assert "--no-monotone" in "".join(str(kept).splitlines()[:3])
    freed = fairverify.repair(model, table, confidence=0, min_ratio=0.95, no_monotone=True, **roles)
    assert freed.verdict == "holds"


def test_an_ebm_gets_new_term_scores_and_keeps_a_monotone_term():
    glassbox = pytest.importorskip("interpret.glassbox")
    quick = {"outer_bags": 1, "max_rounds": 40, "n_jobs": 1, "learning_rate": 0.3}
    model = glassbox.ExplainableBoostingClassifier(interactions=[(1, 2)], **quick)
    model.fit(GAPPED_TRAINING[INPUTS], TRAINING.repaid).monotonize("income")
    new = repaired(model, GAPPED, as_is="debt")
    assert (np.diff(new.term_scores_[0][1:-1]) >= 0).all()
    assert not np.array_equal(new.term_scores_[-1], model.term_scores_[-1])


@pytest.mark.parametrize("special", [0, "empirical"])
@pytest.mark.parametrize("rounding", [False, True])
def test_a_scorecard_gets_new_points_on_the_same_scale(rounding, special, tmp_path):
    optbinning = pytest.importorskip("optbinning")
    scale = {"pdo": 20, "odds": 50, "scorecard_points": 600}
    card = optbinning.Scorecard(
        optbinning.BinningProcess(INPUTS, special_codes=[-1]),
        LogisticRegression(),
        scaling_method="pdo_odds",
        scaling_method_params=scale,
        rounding=rounding,
    ).fit(GAPPED_TRAINING[INPUTS], TRAINING.repaid, metric_special=special, metric_missing=special)
    new = repaired(card, GAPPED, as_is="debt", out=tmp_path / "new.pkl")
    rows = GAPPED[INPUTS]
    assert (pd.read_pickle(tmp_path / "new.pkl").predict(rows) == new.predict(rows)).all()
    assert new.table().Bin.astype(str).tolist() == card.table().Bin.astype(str).tolist()
    points = 600 - 20 / np.log(2) * (np.log(50) + new.decision_function(rows))
    assert new.score(rows) == pytest.approx(points, abs=2.5 if rounding else 1e-6)
    assert (np.diff(new.table().query("Variable == 'income'").Points[:-2]) <= 1e-9).all()


def test_a_scorecard_with_a_variable_of_no_weight_is_repaired_without_a_file():
    optbinning = pytest.importorskip("optbinning")
    # Too rare for a bin of its own, so its coefficient is 0 but for rounding.
    training, table = (each.assign(debt=1.0 * (each.index < 9)) for each in (TRAINING, TABLE))
    process = optbinning.BinningProcess(INPUTS, max_n_prebins=8)
    card = optbinning.Scorecard(process, LogisticRegression()).fit(
        training[INPUTS], training.repaid
    )
    assert abs(card.estimator_.coef_[0, 2]) < 1e-9
    repaired(card, table)
