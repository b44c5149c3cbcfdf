"""Inputs that the table lacks are not made up, however much their names look like dummies."""

from contextlib import nullcontext

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify import InputError
from tests.support.trees import json_tree, rates_of

GROUPS = list("aabb")


@pytest.mark.parametrize(
    ("dummy", "jobs", "doubt"),
    [
        ("job_Unknown", ["clerk", "nurse", None, "clerk"], "the missing values"),
        ("job_is_missing", ["clerk", "nurse", None, "clerk"], "the missing values"),
        ("job_nan", ["clerk", "nurse", "?", "clerk"], "the missing values"),
        ("job_Self_Emp", ["clerk", "nurse", "Self-emp", "clerk"], "'Self-emp'"),
        ("job_Other", ["clerk", "nurse", "judge", "pilot"], "'judge'.*'pilot'"),
        ("job_clerk_married", ["clerk", "nurse", "clerk", "nurse"], "combine 'clerk'"),
        ("job_ClerkOld", ["clerk", "nurse", "clerk", "nurse"], "combine 'clerk'"),
        ("job_N x old", ["clerk", "nurse", "clerk", "nurse"], "combine 'nurse'"),
        ("job_x_age", ["clerk", "nurse", "clerk", "nurse"], "interaction"),
        ("job_g", ["clerk", "nurse", "clerk", "nurse"], "interaction"),
    ],
)
def test_a_computed_input_is_not_taken_for_a_level_without_rows(tmp_path, dummy, jobs, doubt):
    tree = json_tree(tmp_path, (dummy, 0.5, ("job_clerk", 0.5, ("job_nurse", 0.5, 1, 1), 1), 0))
    table = {"g": GROUPS, "job": jobs}
    with pytest.raises(InputError, match=f"needs the feature '{dummy}'.*{doubt}"):
        fairverify.exact(tree, table, sensitive="g")
    completed = fairverify.exact(tree, {**table, dummy: [0, 0, 1, 0]}, sensitive="g")
    assert rates_of(completed) == {"a": 1, "b": 0.5}


@pytest.mark.parametrize("last", ["nurse", None, "clerk"])
@pytest.mark.parametrize("rare", ["pilot", "other"])
def test_a_rare_level_that_the_table_lacks_is_pointed_out(rare, last):
    trained = pd.DataFrame({"job": ["clerk", "nurse", rare, "judge"]})
    dummies = pd.get_dummies(trained, drop_first=True)
    model = DecisionTreeClassifier(random_state=0).fit(dummies, [0, 1, 1, 0])
    table = pd.DataFrame({"g": GROUPS, "job": ["judge", "nurse", "nurse", last]})
    given = pd.get_dummies(table[["job"]]).reindex(columns=dummies.columns, fill_value=0)
    report = fairverify.exact(model, table, sensitive="g")
    assert rates_of(report) == pd.Series(model.predict(given)).groupby(table.g).mean().to_dict()
    assert [f"tests 'job_{rare}'" in warning for warning in report.warnings] == [True]


@pytest.mark.parametrize(
    ("dropped", "rare"), [("A", "A-"), ("A+", "A-"), ("-1", "1"), ("1.5", "15"), ("$", "$$$$")]
)
def test_levels_that_differ_only_in_signs_are_different(tmp_path, dropped, rare):
    tree = json_tree(tmp_path, (f"grade_{rare}", 0.5, ("grade_B", 0.5, 0, 1), 1))
    table = {"g": GROUPS, "grade": [dropped, "B", "B", "B"]}
    assert rates_of(fairverify.exact(tree, table, sensitive="g")) == {"a": 0.5, "b": 1}


@pytest.mark.parametrize(
    ("extra", "cut", "sign"),
    [
        ({"customerID": range(0, 4000, 100)}, 35.5, "an id"),
        ({"weight": [1.5, 2.5] * 20}, 0.5, "all of 'age' lies on one side"),
    ],
)
def test_a_spare_column_does_not_shift_an_unnamed_models_inputs(extra, cut, sign):
    table = pd.DataFrame({**extra, "age": [30, 40, 50, 60] * 10, "sex": [0, 71] * 20})
    model = DecisionTreeClassifier().fit([[30, 0], [30, 2 * cut]], [0, 1])
    with pytest.raises(InputError, match=sign):
        fairverify.exact(model, table, sensitive="sex")
    report = fairverify.exact(model, table, sensitive="sex", features=["age", "sex"])
    assert rates_of(report) == {"0": 0, "71": 1}


@pytest.mark.parametrize(("cut", "is_refused"), [(3, True), (50, False)])
def test_numbered_rows_are_an_input_only_if_the_cuts_fit_them(cut, is_refused):
    model = DecisionTreeClassifier().fit([[cut - 1], [cut]], [0, 1])
    table = {"n": list(range(100)), "sex": [0] * 50 + [1] * 50}
    with pytest.raises(InputError, match="an id") if is_refused else nullcontext():
        assert rates_of(fairverify.exact(model, table, sensitive="sex")) == {"0": 0, "1": 1}


def test_gaps_do_not_show_that_a_column_has_the_models_levels(tmp_path):
    tree = json_tree(tmp_path, ("job_nan", 0.5, ("job_clerk", 0.5, 1, 0), 1))
    table = {"g": GROUPS, "job": ["1", "2", None, "1"]}
    with pytest.raises(InputError, match="none of its values"):
        fairverify.exact(tree, table, sensitive="g", positive=1)


@pytest.mark.parametrize(
    ("dummy", "jobs"),
    [
        ("job_nan", ["clerk", "nurse", "clerk", "nurse"]),
        ("job_clerk", ["nurse", "nurse", None, "nurse"]),
    ],
)
def test_a_lone_dummy_that_no_row_sets_is_zero(tmp_path, dummy, jobs):
    tree = json_tree(tmp_path, (dummy, 0.5, 1, 0))
    report = fairverify.exact(tree, {"g": GROUPS, "job": jobs}, sensitive="g", positive=1)
    assert rates_of(report) == {"a": 1, "b": 1}
