"""A threshold cuts the second class's score, though the good class may be the first."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.tree import DecisionTreeClassifier

import fairverify

ASKED = {"sensitive": "sex", "positive": "approved"}


def loans(sure_women):
    """The chance of `approved` is 0.95 where x is 1, and 0.7 where it is 0. 800 men have a 1."""
    x = np.concatenate([np.arange(1000) < sure for sure in (sure_women, 800)]).astype(int)
    outcome = np.where(np.arange(2000) % 20 < np.where(x, 19, 14), "approved", "denied")
    table = pd.DataFrame({"x": x, "sex": ["F"] * 1000 + ["M"] * 1000})
    return DecisionTreeClassifier().fit(table[["x"]], outcome), table, outcome


def ask(command, model, table, **options):
    if command == "audit":
        return fairverify.audit(table, model=model, **ASKED, **options)
    return getattr(fairverify, command)(model, table, **ASKED, **options)


@pytest.mark.parametrize("command", ["exact", "audit", "review"])
@pytest.mark.parametrize("is_called", [False, True])
def test_a_high_threshold_is_also_tried_on_the_good_class(command, is_called):
    model, table, outcome = loans(400)
    if is_called:
        model = CalibratedClassifierCV(model, ensemble=False).fit(table[["x"]], outcome)
    selected = (model.predict_proba(table[["x"]])[:, 0] >= 0.85).reshape(2, -1).mean(axis=1)
    assert selected.tolist() == [0.4, 0.8]
    found = ask(command, model, table, threshold=0.85)
    assert found.verdict == "undecided"
    assert "--threshold 0.15 for that, or else --as-is threshold" in str(found)
    assert ask(command, model, table, threshold=0.15).verdict == "violated"
    settled = ask(command, model, table, threshold=0.85, as_is="threshold")
    assert "--as-is threshold" not in str(settled)
    if not (is_called and command == "review"):
        assert settled.verdict == "holds"


@pytest.mark.parametrize("command", ["exact", "audit"])
def test_a_model_that_is_fair_on_both_sides_holds(command):
    assert ask(command, *loans(800)[:2], threshold=0.85, strict=True).verdict == "holds"


def test_a_proof_about_individuals_is_tried_on_the_good_class_without_a_table():
    _, table, outcome = loans(400)
    model = DecisionTreeClassifier().fit(pd.DataFrame({"sex": table["x"]}), outcome)
    asked = {**ASKED, "threshold": 0.85}
    assert fairverify.individual(model, **asked).verdict == "undecided"
    assert fairverify.individual(model, **asked, as_is="threshold").verdict == "holds"


def test_a_mistyped_column_is_refused_beside_a_star():
    with pytest.raises(fairverify.InputError, match="sxe"):
        ask("exact", *loans(800)[:2], as_is=["*", "sxe"])


def test_a_certificate_keeps_the_doubt_or_its_settlement(tmp_path):
    model, table, _ = loans(400)
    for as_is, verdict in ((None, "undecided"), ("threshold", "holds")):
        path = tmp_path / f"{verdict}.json"
        ask("exact", model, table, threshold=0.85, as_is=as_is, certificate=path)
        assert f"The verdict '{verdict}'" in str(fairverify.check(path, model, table))
