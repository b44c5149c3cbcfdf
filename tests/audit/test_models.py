"""A model of any access gives the audit of its own predictions."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

import fairverify
from fairverify import InputError, audit
from tests.support.data import JUSTICIA
from tests.support.people import counted, groups

INPUTS = ["score", "income"]
COMMON = {"sensitive": "sex", "label": "repaid"}


def views(report):
    return report.to_dict()["views"]


@pytest.mark.parametrize(
    ("model", "access"),
    [
        (RandomForestClassifier(5, max_depth=4, random_state=0), "read"),
        (LogisticRegression(), "called"),
    ],
)
def test_a_classifier(loans, model, access):
    model.fit(loans[INPUTS], loans["repaid"])
    own = audit(loans, model=model, **COMMON)
    assert own.to_dict()["model"]["access"] == access
    expected = groups(audit(loans, decisions=model.predict(loans[INPUTS]), **COMMON))
    assert groups(own)["Female"]["ratio"] == expected["Female"]["ratio"]
    scores = model.predict_proba(loans[INPUTS])[:, 1]
    low = {"threshold": repr(float(np.sort(scores)[900])), "lower_is_better": True}
    for options in ({"top": 0.2, "sweep": True}, {"threshold": 0.4}, {**low, "label_positive": 0}):
        expected = audit(loans, scores=scores, **options, **COMMON)
        assert views(audit(loans, model=model, **options, **COMMON)) == views(expected)


def test_low_scores_are_called_better_where_the_first_class_is_favourable(loans):
    model = LogisticRegression().fit(loans[INPUTS], 1 - loans["repaid"])
    report = audit(loans, model=model, features=INPUTS, positive=0, top=0.2, sensitive="sex")
    scores = np.sort(model.predict_proba(loans[INPUTS])[:, 1])
    assert f"is a score of at most {scores[599]}." in " ".join(str(report).split())


@pytest.mark.parametrize("model", [GradientBoostingRegressor(n_estimators=5), LinearRegression()])
@pytest.mark.parametrize("options", [{"top": 0.3}, {"sweep": True}, {"threshold": 50}])
def test_a_regressor(loans, model, options):
    scores = model.fit(loans[INPUTS], loans["score"] * 100).predict(loans[INPUTS])
    report = audit(loans, model=model, **options, **COMMON)
    assert views(report) == views(audit(loans, scores=scores, **options, **COMMON))
    assert report.warnings == tuple(report.to_dict()["doubts"])


def test_a_model_without_scores_has_no_cut_offs():
    tree, table = JUSTICIA / "trees/german_d3.json", JUSTICIA / "tables/german.csv.gz"
    observed = fairverify.exact(tree, table, sensitive="sex", population="observed")
    expected = [group.rates["positive"] for group in observed.populations["observed"].groups]
    (view,) = audit(table, model=tree, sensitive="sex").views
    assert [group.rates["positive"] for group in view.groups] == expected
    with pytest.raises(InputError, match="use --scores"):
        audit(table, model=tree, sensitive="sex", top=0.5)


@pytest.mark.parametrize(("size", "is_noise"), [(40, True), (1000, False)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_exact_says_when_a_violation_is_within_noise(size, is_noise, weight):
    table = counted(("a", size * 3 // 10, size), ("b", size // 2, size)).assign(w=1000)
    tree = RandomForestClassifier(1, bootstrap=False).fit(table[["d"]], table["d"])
    report = fairverify.exact(tree, table, sensitive="g", weight=weight)
    assert report.verdict == "violated"
    for text in (str(report), report.to_json()):
        assert ("within sampling noise" in text, "fairverify audit" in text) == (is_noise,) * 2
