"""What a called model returns: labels or scores, named columns, and rows in another order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB
from xgboost import XGBClassifier

import fairverify
from fairverify import InputError


def chance(rows):
    return (1 / (1 + np.exp((52_000 - rows["income"]) / 6_000))).to_numpy()


def grade(rows):
    return np.array(["decline", "refer", "approve"])[np.digitize(chance(rows), [0.4, 0.7])]


def returning(make, table=pd.DataFrame):
    return lambda rows: table(make(chance(rows)))


@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("threshold", [0.9, 650])
def test_a_threshold_on_labels_is_refused(kind, threshold, people, audit):
    with pytest.raises(InputError, match="look like class labels"):
        audit(lambda rows: (chance(rows) > 0.5).astype(kind), people, threshold=threshold)


def test_a_threshold_on_whole_points(people, assert_rates):
    assert_rates(lambda rows: rows["age"] // 30, people, people["age"] >= 30, threshold=1)


@pytest.mark.parametrize(
    ("model", "positive"),
    [
        (returning(lambda p: {"probability(1)": p, "probability(0)": 1 - p}), 1),
        (returning(lambda p: {"p1": p, "p0": 1 - p}, pl.DataFrame), 1),
        (returning(lambda p: {1: p, 0: 1 - p}), 1),
        (returning(lambda p: {"proba_True": p, "proba_False": 1 - p}, dict), True),
        (returning(lambda p: {"p_approved": p, "p_denied": 1 - p}), "approved"),
        (returning(lambda p: [{"good": x, "bad": 1 - x} for x in p], list), "good"),
        (returning(lambda p: {"p1": p, "predict": (p > 0.5) * 1, "p0": 1 - p}), 1),
        (returning(lambda p: {"score": p, "label": (p > 0.5) * 1}), 1),
        (lambda rows: np.c_[1 - chance(rows), chance(rows)], 1),
    ],
)
def test_columns_go_by_name(model, positive, people, assert_rates):
    assert_rates(model, people, chance(people) >= 0.8, threshold=0.8, positive=positive)


def test_a_decision_beside_other_columns(people, assert_rates):
    def model(rows):
        p = chance(rows)
        decided = np.where(p > 0.6, "yes", "no")
        return rows.assign(prediction_label=decided, prediction_score=np.where(p > 0.6, p, 1 - p))

    assert_rates(model, people, chance(people) > 0.6, positive="yes")
    # That score speaks for whichever class was predicted.
    with pytest.raises(InputError, match="--threshold"):
        assert_rates(model, people, chance(people) > 0.8, positive="yes", threshold=0.8)


def test_columns_that_say_nothing(people, audit):
    with pytest.raises(InputError, match="not clear which one decides"):
        audit(lambda rows: np.c_[chance(rows), chance(rows) > 0.5], people, threshold=0.8)


class Card:
    def predict(self, rows):
        return (chance(rows) > 0.5).astype(int)

    def predict_proba(self, rows):
        return pd.DataFrame({"p1": chance(rows), "p0": 1 - chance(rows)})


def test_scores_of_a_model_that_lists_no_classes(people):
    table = people.assign(score=chance(people))
    called, recorded = (
        fairverify.audit(table, top=0.25, sensitive="sex", higher_is_better=True, **source)
        for source in ({"model": Card()}, {"scores": "score"})
    )
    groups = [report.to_dict()["views"][0]["groups"] for report in (called, recorded)]
    assert [group["rates"] for group in groups[0]] == [group["rates"] for group in groups[1]]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("unwrap", [np.asarray, lambda series: series.reset_index(drop=True)])
def test_rows_in_another_order_are_refused(is_sorted, unwrap, people, audit):
    table = people.sort_values("debt", ignore_index=True) if is_sorted else people
    with pytest.raises(InputError, match="another order"):
        audit(lambda rows: unwrap(rows.sort_values("debt")["income"] > 50_000), table)


def test_several_good_classes(people, x, assert_rates, audit):
    good = ["approve", "refer"]
    people["truth"] = grade(people)
    assert_rates(grade, people, people["truth"] != "decline", positive=good)
    model = GaussianNB().fit(x, people["truth"])
    options = {"positive": good, "label": "truth", "among": people["truth"] != "decline"}
    assert_rates(model, people, model.predict(x) != "decline", **options)
    either = model.predict_proba(x)[:, [0, 2]].sum(axis=1)
    assert_rates(model, people, either >= 0.9, positive=good, threshold=0.9)
    with pytest.raises(InputError, match="every class"):
        audit(model, people, positive=[*good, "decline"])


@pytest.mark.parametrize("marker", [-999, -1, 999_999])
def test_the_missing_marker_of_a_called_file(marker, people, tmp_path, audit, assert_rates):
    truth = np.digitize(people["income"], [45_000, 55_000])
    people.loc[people["income"].between(48_000, 52_000), "income"] = marker
    model = XGBClassifier(n_estimators=4, missing=marker, n_jobs=1).fit(people[["income"]], truth)
    model.save_model(path := tmp_path / "model.json")
    doubts = audit(path, people, positive=1).to_dict()["doubts"]
    assert f"--missing {marker}" in str(doubts)
    assert_rates(path, people, model.predict(people[["income"]]) == 1, positive=1, missing=marker)
