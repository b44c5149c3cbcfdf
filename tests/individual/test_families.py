"""Every model family, behind a pipeline, against its own `predict`."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from fairverify import individual
from fairverify._analyses.individual import flips
from tests.support.models import FAMILIES, fitted_pipeline, people


def pair_of(witness, like):
    pair = pd.DataFrame([witness.a, witness.b]).fillna(np.nan)
    return pair.astype({name: like[name].dtype for name in pair})


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_and_the_solver_agree_with_predict(family, either_engine):
    model, (frame, _) = fitted_pipeline(family, missing=True), people(missing=True)
    options = {"sensitive": "job", "tolerance": 1, "no_row_search": True, "time_limit": 600}
    result = individual(model, frame, **options)
    jobs = [
        model.predict(frame.assign(job=pd.Series(job, frame.index, "str")))
        for job in frame.job.unique()
    ]
    assert result.rows_flipped == (np.array(jobs) != model.predict(frame)).any(axis=0).sum() > 0
    pair = pair_of(result.witnesses[0], frame)
    assert list(model.predict(pair)) == [0, 1]
    assert list(pair.columns[pair.nunique(dropna=False) > 1]) == ["job"]


def test_native_categories(either_engine):
    frame, label = people()
    frame = frame.astype({"sex": "category", "job": "category"})
    model = LGBMClassifier(n_estimators=8, min_data_per_group=5, n_jobs=1, verbose=-1)
    options = {"sensitive": "sex", "tolerance": 1, "similar": "job=any", "no_row_search": True}
    result = individual(model.fit(frame, label), frame, assume="hours + gain > 70.5", **options)
    pair = pair_of(result.witnesses[0], frame)
    assert list(model.predict(pair)) == [0, 1]
    assert (pair.hours + pair.gain > 70.5).all()


def test_bands_apply_to_numbers_that_the_model_takes_as_categories():
    frame = pd.DataFrame({"age": [20, 30, 40, 70]})
    model = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier()).fit(frame, [0, 0, 1, 0])
    table = frame[frame.age != 40]
    assert (
        individual(model, table, sensitive="age:35,62", accepted="age<35", positive=1).verdict
        == "holds"
    )
    assert individual(model, table, sensitive="age:45", accepted="age<45").rows_flipped == 1


def test_infinity_in_the_table_is_a_valid_input():
    frame = pd.DataFrame({"sex": [0, 1] * 40, "x": [1, 1, 9, 9] * 20})
    model = LGBMClassifier(
        n_estimators=9, learning_rate=0.5, min_child_samples=1, n_jobs=1, verbose=-1
    )
    model.fit(frame, [0, 0, 0, 1] * 20)
    table = frame.replace({"x": {9: np.inf}})
    result = individual(model, table, sensitive="sex", assume="x + sex > 5", tolerance=1)
    assert (result.rows_flipped, result.to_dict()["witnesses"][0]["a"]["x"]) == (40, "inf")


def test_keeping_every_cell_apart_gives_the_same_answer(monkeypatch):
    model, (frame, _) = fitted_pipeline("tree"), people()
    full = individual(model, frame, sensitive="hours:35")
    monkeypatch.setattr(flips, "_MOST_COMPARISONS", 0)
    quick = individual(model, frame, sensitive="hours:35")
    assert (quick.rows_flipped, quick.share) == (full.rows_flipped, full.share)


@pytest.mark.parametrize("kept", [[0, 1, 2], [0, 1]])
def test_integer_categories_are_those_of_training(kept):
    frame = pd.DataFrame({"race": [0, 1, 2] * 60, "x": np.repeat([0, 1, 2], 60)})
    model = LGBMClassifier(n_estimators=9, learning_rate=0.5, min_data_per_group=1, verbose=-1)
    model.fit(frame, frame.race + frame.x >= 2, categorical_feature=["race"])
    table = frame[frame.race.isin(kept)]
    moved = np.array([model.predict(table.assign(race=code)) for code in range(3)])
    result = individual(model, table, sensitive="race", tolerance=1)
    assert result.rows_flipped == (moved != model.predict(table)).any(axis=0).sum()
    assert result.to_dict()["scope"]["groups"] == {"race": ["0", "1", "2"]}


def test_a_proof_covers_the_codes_that_lightgbm_does_not_list():
    frame = pd.DataFrame({"race": [0, 1] * 2975 + [2] * 50})
    model = LGBMClassifier(verbose=-1).fit(frame, frame.race < 2, categorical_feature=["race"])
    assert list(model.predict(pd.DataFrame({"race": [0, 1, 2]}))) == [True, True, False]
    result = individual(model, frame.head(100), sensitive="race", tolerance=1)
    assert (result.verdict, result.rows_flipped) == ("violated", 100)
