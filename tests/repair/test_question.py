"""Every part of the question is honoured, and a pass is earned."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import fairverify
from tests.repair.test_command import ROLES, TABLE, TRAINING, booster
from tests.support.lending import INPUTS, NOISY_INPUTS, applicants, borrowers, noisy, true_ratio
from tests.support.models import FAMILIES


def rates(model, table, by="sex"):
    return pd.Series(model.predict(table[INPUTS])).groupby(table[by].to_numpy()).mean()


def test_the_limit_and_the_share_are_those_among_the_given_rows():
    result = fairverify.repair(booster(), TABLE, given="debt >= 4", confidence=0, **ROLES)
    among = TABLE[TABLE.debt >= 4]
    found = rates(result.model, among)
    assert pytest.approx(float(result.after.metrics["disparate_impact"])) == found.F / found.M
    assert found.F / found.M >= 0.8
    old, new = (model.predict(among[INPUTS]).mean() for model in (booster(), result.model))
    assert abs(new - old) <= 0.005


def test_a_group_above_the_reference_is_not_cut_down():
    table = TABLE.assign(sex=TABLE.sex.mask((TABLE.income >= 5) & (TABLE.index % 6 == 0), "rich"))
    result = fairverify.repair(booster(), table, reference="M", confidence=0, **ROLES)
    found = rates(result.model, table)
    assert pytest.approx(float(result.after.metrics["reference_ratio"])) == found.F / found.M
    assert found.F / found.M >= 0.8 > found.F / found.rich


def test_a_gap_that_is_given_decides_beside_the_ratio():
    result = fairverify.repair(booster(), TABLE, max_gap=0.02, confidence=0, **ROLES)
    assert np.ptp(rates(result.model, TABLE)) <= 0.02
    assert result.to_dict()["limits"] == {"disparate_impact": "4/5", "statistical_parity": "1/50"}


@pytest.mark.parametrize("family", ["lightgbm", "tree"])
def test_group_shares_are_met_under_both_estimates(family):
    table = applicants(12_000)
    hint = (table.sex == "F") ^ (np.random.default_rng(5).random(len(table)) < 0.15)
    table["F"], table["M"] = np.where(hint, 0.85, 0.15), np.where(hint, 0.15, 0.85)
    model = booster()
    if family == "tree":
        model = FAMILIES["tree"]().set_params(max_depth=7).fit(TRAINING[INPUTS], TRAINING.repaid)
    options = {"group_shares": {"who": ["F", "M"]}, "label": "repaid", "positive": 1}
    result = fairverify.repair(model, table.drop(columns="sex"), **options)
    assert true_ratio(model) < 0.7 < 0.8 <= true_ratio(result.model)
    approved = result.model.predict(table[INPUTS])
    fitted = np.linalg.lstsq(table[["F", "M"]], approved, rcond=None)[0]
    reported = float(result.after.metrics["disparate_impact"])
    assert reported == pytest.approx(fitted.min() / fitted.max(), abs=1e-6)


def test_counted_people_are_held_out_one_by_one():
    counted = applicants(20_000).value_counts().rename("people").reset_index()
    result = fairverify.repair(booster(), counted, count="people", **ROLES)
    assert true_ratio(result.model) >= 0.8
    assert result.to_dict()["confirmation"]["held_out_rows"] == pytest.approx(10_000, abs=300)
    assert sum(change["rows"] for change in result.to_dict()["changed"]) == 20_000
    approved = int(counted.people @ result.model.predict(counted[INPUTS]))
    assert result.after.selected == Fraction(approved, 20_000)


def test_a_model_of_rejection_is_not_repaired_the_wrong_way_round():
    training, table = (each.assign(refused=1 * (each.income < 6)) for each in (TRAINING, TABLE))
    model = FAMILIES["lightgbm"]().fit(training[INPUTS], training.refused | (training.trade < 2))
    result = fairverify.repair(model, table, sensitive="sex", label="refused")
    assert (result.exit_code, result.model) == (3, None)
    assert "--positive" in result.to_dict()["doubts"][0]


def test_a_small_group_that_is_clearly_refused_stops_a_pass():
    is_poor = (TABLE.income == 0) & (TABLE.debt == 7)
    table = TABLE.assign(sex=TABLE.sex.mask(is_poor & (is_poor.cumsum() <= 25), "X"))
    assert (
        "sex=X"
        in fairverify.repair(booster(), table, unrelated=INPUTS, **ROLES).to_dict()["doubts"][0]
    )


def test_rows_that_were_learnt_by_heart_confirm_nothing():
    table = noisy(2000, 1)
    forest = ExtraTreesClassifier(8, random_state=0).fit(table[NOISY_INPUTS], table.y)
    options = {"sensitive": "sex", "label": "y", "positive": 1}
    for result in (
        fairverify.repair(forest, table, **options),
        fairverify.audit(table, model=forest, **options),
    ):
        assert result.exit_code == 3
        assert "trained on them" in result.to_dict()["doubts"][0]
    assert fairverify.audit(table, model=forest, confidence=0, **options).exit_code == 0


def test_a_booster_that_has_learnt_little_by_heart_is_repaired_on_its_training_rows():
    assert true_ratio(fairverify.repair(booster(), TRAINING, **ROLES).model) >= 0.8


def test_a_forest_of_rare_risks_keeps_its_mean_chance():
    training, table = (borrowers(5000, seed) for seed in (1, 2))
    forest = RandomForestClassifier(8, max_depth=5, random_state=0)
    forest.fit(training[["champion", "worse"]], training.bad & (training.income < -0.5))
    asked = {"sensitive": "race", "label": "bad", "positive": 0, "threshold": 0.2}
    result = fairverify.repair(forest, table, min_ratio=0.97, confidence=0, **asked)
    old, new = (m.predict_proba(table[["champion", "worse"]])[:, 1] for m in (forest, result.model))
    assert new.mean() == pytest.approx(old.mean(), rel=0.05)


def test_a_limit_on_the_table_is_not_overshot():
    table = borrowers(6000, 1)
    model = LogisticRegression().fit(table[["worse", "twin"]], table.bad)
    asked = {"sensitive": "race", "label": "bad", "positive": 0, "threshold": 0.3}
    result = fairverify.repair(
        model, table, min_ratio=0.75, confidence=0, no_monotone=True, **asked
    )
    assert result.before.metrics["disparate_impact"] < 0.7
    assert 0.75 <= result.after.metrics["disparate_impact"] < 0.76
