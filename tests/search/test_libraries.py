"""`exact` against every combination of the columns' values, through each library's `predict`."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline

import fairverify
from tests.search.random_problems import ends
from tests.support.models import FAMILIES, people, preprocessing

ENSEMBLES = [family for family in FAMILIES if family not in ("tree", "extra_tree")]


def coarse_people(seed, missing):
    frame, label = people(240, seed, missing)
    for name, step in (("age", 8), ("hours", 8), ("gain", 3)):
        frame[name] = (frame[name] / step).round() * step + 0.0
    return frame, label


def enumerated(estimator, rows):
    counts = [rows[name].value_counts(dropna=False) for name in rows]
    points = pd.DataFrame(itertools.product(*(each.index for each in counts)), columns=rows.columns)
    weights = np.array([math.prod(each) for each in itertools.product(*counts)], object)
    favoured = np.ravel(estimator.predict(points.astype(rows.dtypes))) == 1
    return Fraction(weights[favoured].sum(), len(rows) ** len(counts))


def assert_matches(estimator, frame):
    rates = {sex: enumerated(estimator, frame[frame.sex == sex]) for sex in "FM"}
    assert 0 < max(rates.values()) < 1
    for tolerance in (0, 0.2):
        report = fairverify.exact(
            estimator, frame, sensitive="sex", population="independent", tolerance=tolerance
        )
        for group in report.populations["independent"].groups:
            lower, upper = ends(group.rates["positive"])
            assert lower <= rates[group.group["sex"]] <= upper <= lower + Fraction(tolerance)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", ENSEMBLES)
def test_pipelines(family, seed):
    frame, label = coarse_people(seed, missing=seed == 1)
    assert_matches(make_pipeline(preprocessing(), FAMILIES[family]()).fit(frame, label), frame)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", ["histogram_boosting", "xgboost", "lightgbm"])
def test_native_categories_and_missing_values(family, seed):
    frame, label = coarse_people(seed, missing=True)
    frame = frame.astype({"sex": "category", "job": "category"})
    estimator = FAMILIES[family]()
    if family == "xgboost":
        estimator.set_params(enable_categorical=True, max_cat_to_onehot=1)
    elif not isinstance(estimator, HistGradientBoostingClassifier):
        estimator.set_params(min_data_per_group=5, cat_smooth=1, min_child_samples=5)
    assert_matches(estimator.fit(frame, label), frame)


def test_tied_votes_of_full_depth_trees():
    frame, label = coarse_people(3, missing=False)
    forest = make_pipeline(preprocessing(), RandomForestClassifier(4, random_state=0))
    assert (forest.fit(frame, label).predict_proba(frame)[:, 1] == 0.5).any()
    assert_matches(forest, frame)
