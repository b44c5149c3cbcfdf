"""JSON and pages are handed to others, so they show a real row only on request."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import fairverify

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"sex": RNG.integers(2, size=600)})
TABLE[["income", "debt"]] = RNG.uniform(10_000, 90_000, (600, 2)).round(2)
LABEL = TABLE.income - TABLE.debt + 20_000 * TABLE.sex > 10_000
MODELS = [
    DecisionTreeClassifier(max_depth=6, random_state=0),
    RandomForestClassifier(5, max_depth=5, random_state=0),
    LogisticRegression(max_iter=500),
    GaussianNB(),
]


def people_in(text):
    return [row for row in TABLE.itertuples() if f"{row.income}" in text and f"{row.debt}" in text]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("command", [fairverify.individual, fairverify.probe])
@pytest.mark.parametrize("model", MODELS)
def test_files_hold_a_witness_that_is_nobody(command, model, tmp_path):
    options = {"sensitive": "sex"} | ({"budget": 60} if command is fairverify.probe else {})
    result = command(model.fit(TABLE, LABEL), TABLE, html=tmp_path / "page.html", **options)
    assert people_in(str(result))
    for text in (result.to_json(), (tmp_path / "page.html").read_text()):
        assert not people_in(text)
    witness = result.to_dict()["witnesses"][0]
    assert sorted(model.predict(pd.DataFrame([witness["a"], witness["b"]]))) == [False, True]
    if command is fairverify.individual:
        # The page shows `columns`, so those must be the inputs that were replayed.
        assert witness["columns"] == {"a": witness["a"], "b": witness["b"]}
    request = tmp_path / "pairs.csv" if command is fairverify.probe else 2
    assert people_in(command(model, TABLE, witnesses=request, **options).to_json())


def test_a_called_models_made_up_witness_is_the_pair_that_it_decided():
    def model(rows):
        return rows.income + 5 * rows.sex > 35.25

    # A value between 30 and 30.3 shares the cell of 30.3, and is nearer to the median.
    frame = pd.DataFrame({"sex": [0, 1] * 4, "income": [1, 2, 3, 4, 5, 30, 30.3, 50]})
    (witness,) = fairverify.individual(model, frame, sensitive="sex").to_dict()["witnesses"]
    assert model(pd.DataFrame(witness["columns"].values())).tolist() == [False, True]
