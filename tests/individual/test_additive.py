"""Scorecards, EBMs and linear models, against their own `predict`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import KBinsDiscretizer

from fairverify import individual
from tests.readers.test_additive import PEOPLE, X, behind_steps, ebm, scorecard

pytestmark = pytest.mark.filterwarnings("ignore")
BINNED = {
    "ebm": lambda: ebm(interactions=0),
    "ebm with a pair": lambda: ebm(interactions=[(0, 2)]),
    "scorecard": scorecard,
    "binned logistic": lambda: behind_steps(LogisticRegression(), KBinsDiscretizer(3)),
}
INCOMES = pd.DataFrame({"income": [10.5, 20, 80, 90] * 10, "male": [0] * 20 + [1] * 20})


def linear(table, weights, intercept):
    model = LogisticRegression().fit(table, np.arange(len(table)) % 2)
    model.coef_, model.intercept_ = np.array([weights], float), np.array([intercept], float)
    return model


@pytest.mark.parametrize("name", BINNED)
def test_a_binned_model_is_decided_as_predict_decides_every_input(name):
    model, verdicts = BINNED[name](), set()
    for low, debt in itertools.product((20, 45, 70), (0.5, 7.7)):
        points = itertools.product(range(low, low + 6), [debt], X.job.unique())
        decisions = model.predict(pd.DataFrame(points, columns=[*X])).reshape(6, -1)
        assume = [f"{low} <= age <= {low + 5}", f"debt == {debt}", "job is not missing"]
        options = {"assume": assume, "no_row_search": True, "tolerance": 1}
        result = individual(model, PEOPLE, sensitive="job", **options)
        assert result.verdict == ("violated" if np.ptp(decisions, axis=1).any() else "holds")
        verdicts.add(result.verdict)
    assert verdicts == {"holds", "violated"}


def test_a_linear_model_flips_the_rows_that_predict_flips():
    model = behind_steps(LogisticRegression())
    moved = np.array([model.predict(X.assign(job=job)) for job in X.job.unique()])
    result = individual(model, PEOPLE, sensitive="job")
    assert result.rows_flipped == (moved != model.predict(X)).any(axis=0).sum() > 0
    assert result.to_dict()["model"]["access"] == "read"


def test_a_linear_model_is_searched_over_combinations_of_the_tables_values():
    table = INCOMES.assign(debt=[0.5, 1, 33, 2] * 10).replace({"income": {80: 95}})
    model = linear(table, [1, 5, -1], -60)
    result = individual(model, table, sensitive="male")
    assert (result.rows_flipped, result.witnesses[0].a) == (
        0,
        {"income": 90, "male": 0, "debt": 33},
    )


def test_what_lies_between_the_tables_values_is_not_claimed():
    result = individual(linear(INCOMES, [1, 5], -50), INCOMES, sensitive="male")
    assert (result.verdict, result.to_dict()["basis"]) == ("undecided", "linear")


@pytest.mark.parametrize(
    ("weight", "options", "verdict"),
    [
        (0, {}, "holds"),
        (5, {"refused": "male=1", "positive": 1}, "holds"),
        (5, {"refused": "male=0", "positive": 1}, "undecided"),
        (5, {"margin": 2.501}, "holds"),
        (5, {"margin": 2.499}, "undecided"),
        (0, {"similar": "income=1"}, "undecided"),
        (5, {"assume": "income == 47"}, "undecided"),
    ],
)
def test_a_linear_proof_needs_only_the_attributes_own_weight(weight, options, verdict):
    model = linear(INCOMES, [1, weight], -50)
    assert individual(model, INCOMES, sensitive="male", **options).verdict == verdict
