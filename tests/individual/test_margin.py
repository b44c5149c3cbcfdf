"""`--margin`, against each library's own raw scores on every input that its trees tell apart."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from fairverify import InputError, individual
from tests.individual.small import booster
from tests.support.models import FAMILIES, preprocessing

VALUES = {"age": [0, 1, 2, 3], "hours": [0, 1, 2, math.nan], "gain": [0, 1], "job": [*"abc"]}
GRID = pd.DataFrame(itertools.product(*VALUES.values()), columns=[*VALUES])
TABLE = pd.concat([GRID.assign(sex=sex) for sex in "FM"], ignore_index=True)
WITHIN = ["0 <= age <= 3", "0 <= hours <= 2 or hours is missing", "gain in (0, 1)"]
RAW = {"xgboost": {"output_margin": True}, "lightgbm": {"raw_score": True}}
RAW["catboost"] = {"prediction_type": "RawFormulaVal"}


def raw_scores(family, model, rows):
    if family in RAW:
        return model.predict(rows, **RAW[family])
    if hasattr(model, "decision_function"):
        return model.decision_function(rows)
    return model.predict_proba(rows)[:, 1] - 0.5


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.endswith("tree")])
def test_margins_just_inside_and_just_outside_the_widest_flip(family, either_engine):
    rows = pd.concat([TABLE] * 3)
    score = rows.age + rows.hours.fillna(3) + 3 * (rows.sex == "M") + 2 * (rows.job == "b")
    label = score + np.random.default_rng(0).normal(size=len(rows)) > 5
    model = make_pipeline(preprocessing(), FAMILIES[family]()).fit(rows, label.astype(int))
    women, men = raw_scores(family, model, TABLE).reshape(2, -1)
    widths = np.minimum(np.maximum(women, men), -np.minimum(women, men))
    # The imputer's median is a whole number, so the grid holds every valid input.
    options = {"sensitive": "sex", "assume": WITHIN, "no_row_search": True, "as_is": "*"}
    inside = individual(model, TABLE, margin=widths.max() * 0.9999, **options)
    assert inside.rows_flipped == 2 * (widths > widths.max() * 0.9999).sum() > 0
    pair = pd.DataFrame([inside.witnesses[0].a, inside.witnesses[0].b]).astype({"hours": float})
    assert (raw_scores(family, model, pair) * [-1, 1] > widths.max() * 0.9999).all()
    assert individual(model, TABLE, margin=widths.max() * 1.0001, **options).verdict == "holds"


@pytest.mark.parametrize(
    ("low", "high", "positive", "verdict"),
    [
        (-0.25, 0.5, 1, "violated"),
        (-0.5, 0.25, 1, "holds"),
        (-0.25, 0.5, 0, "holds"),
        (-0.5, 0.25, 0, "violated"),
    ],
)
def test_a_score_on_the_margin_is_refused_but_not_accepted(low, high, positive, verdict):
    model = booster([("sex", 0.5, low, high), ("x", 1, 0, 8)], ["sex", "x"])
    table = pd.DataFrame({"sex": [0, 1], "x": [5, 5]})
    assert (
        individual(model, table, sensitive="sex", margin=0.25, positive=positive).verdict == verdict
    )


def test_a_forest_with_a_threshold_has_its_margin_in_shares():
    model = FAMILIES["forest"]().fit(TABLE[["gain"]], TABLE.gain)
    options = {"sensitive": "gain", "threshold": 0.3}
    assert individual(model, TABLE, margin=0.29, **options).verdict == "violated"
    assert individual(model, TABLE, margin=0.31, **options).verdict == "holds"


@pytest.mark.parametrize("margin", [-1, "wide", math.nan, math.inf, 0.5])
def test_a_bad_margin_or_one_on_a_single_tree_is_refused(ask, margin):
    with pytest.raises(InputError, match="--margin"):
        ask(("sex", 0.5, 0, 1), {"sex": [0, 1]}, margin=margin)
