"""`exact` against `predict` on value grids that are too large for one box or one pass."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import fairverify
from tests.search.random_problems import ends

SIZES = {"a": 150, "b": 70, "c": 5, "d": 3}
ESTIMATORS = {
    "tied votes": lambda: ExtraTreesClassifier(4, random_state=0),
    "AdaBoost": lambda: AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=5), n_estimators=12, random_state=0
    ),
    # Most of these leaves vanish when float32 turns their sum into a probability.
    "tiny leaves": lambda: XGBClassifier(
        n_estimators=20, learning_rate=2e-8, base_score=0.5, n_jobs=1
    ),
    "huge leaves": lambda: GradientBoostingClassifier(
        n_estimators=12, learning_rate=50, random_state=0
    ),
    "one-leaf trees": lambda: RandomForestClassifier(3, min_samples_split=10**6, random_state=0),
}


@cache
def table():
    rng, rows = np.random.default_rng(0), 1200
    frame = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in SIZES.items()})
    signal = sum(np.sin(5 * frame[name] / size) for name, size in SIZES.items())
    return frame.assign(
        label=(signal + rng.normal(size=rows) > 0.5).astype(int),
        half=rng.integers(2, size=rows),
        # The last of these groups have one row, and so an empty slice.
        many=rng.geometric(0.15, rows),
        weight=10.0 ** rng.integers(22, size=rows),
    )


@cache
def fitted(name):
    """The estimator, and every combination of the columns' values."""
    points = pd.MultiIndex.from_product(map(range, SIZES.values()), names=SIZES).to_frame(False)
    return ESTIMATORS[name]().fit(table()[list(SIZES)], table().label), points


def enumerated(favoured, rows, weighted=False):
    if rows.empty:
        return None
    weights = np.array([int(weight) if weighted else 1 for weight in rows.weight], object)
    mass = favoured.astype(object)
    for name, size in SIZES.items():
        counts = np.zeros(size, object)
        np.add.at(counts, rows[name].to_numpy(), weights)
        mass = counts[counts > 0].dot(mass.reshape(size, -1)[counts > 0])
    return Fraction(mass[0], weights.sum() ** len(SIZES))


def searched(estimator, **options):
    options = {"sensitive": "half", "tolerance": 0, "time_limit": math.inf, "jobs": 1, **options}
    report = fairverify.exact(estimator, table(), population="independent", **options)
    return report.populations["independent"]


def assert_holds(estimator, favoured, **options):
    halves = [rows for _, rows in table().groupby("half")]
    rates = [enumerated(favoured, rows, "weight" in options) for rows in halves]
    gap = abs(rates[0] - rates[1])
    for tolerance in (Fraction(1, 5), Fraction(1, 100), 0):
        result = searched(estimator, tolerance=tolerance, **options)
        for group, rate in zip(result.groups, rates, strict=True):
            lower, upper = ends(group.rates["positive"])
            assert lower <= rate <= upper <= lower + tolerance
        parity = result.metrics["statistical_parity"]
        lower, upper = ends(parity.value)
        assert lower <= gap <= upper
        assert parity.verdict != ("violated" if gap <= Fraction(1, 10) else "holds")


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_either_class_at_every_tolerance(name, positive):
    estimator, points = fitted(name)
    assert_holds(estimator, estimator.predict(points) == positive, positive=positive)


@pytest.mark.parametrize("threshold", [0, 0.25, 1 / 3, 1])
def test_thresholds_that_votes_meet_exactly(threshold):
    estimator, points = fitted("tied votes")
    assert_holds(estimator, estimator.predict_proba(points)[:, 1] >= threshold, threshold=threshold)


def test_weights_beyond_64_bits():
    estimator, points = fitted("AdaBoost")
    assert_holds(estimator, estimator.predict(points) == 1, weight="weight")


def test_many_groups_with_empty_and_one_row_slices():
    estimator, points = fitted("AdaBoost")
    favoured, sizes = estimator.predict(points) == 1, set()
    for group in searched(estimator, sensitive="many", label="label").groups[-12:]:
        own = table()[table().many == int(group.group["many"])]
        for rate, label in (("true_positive", 1), ("false_positive", 0)):
            rows, found = own[own.label == label], group.rates[rate]
            expected = enumerated(favoured, rows)
            assert found is None if expected is None else ends(found) == (expected, expected)
            sizes.add(len(rows))
    assert {0, 1} <= sizes


def test_pooling_leaves_only_the_sensitive_column_to_the_group():
    estimator, points = fitted("tied votes")
    favoured = estimator.predict(points) == 1
    for value, group in enumerate(searched(estimator, sensitive="d", pooled=True).groups):
        expected = enumerated(favoured, table().assign(d=value))
        assert ends(group.rates["positive"]) == (expected, expected)
