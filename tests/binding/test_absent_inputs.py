"""Inputs that the table lacks are not made up, however much their names look like dummies."""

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
        ("job_Self_emp", ["clerk", "nurse", "Self-emp", "clerk"], "'Self-emp'"),
        ("job_selfemp", ["clerk", "nurse", "Self emp", "clerk"], "'Self emp'"),
        ("job_Other", ["clerk", "nurse", "judge", "pilot"], "'judge'.*'pilot'"),
        ("job_clerk_married", ["clerk", "nurse", "clerk", "nurse"], "combine 'clerk'"),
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


def test_an_id_column_does_not_shift_an_unnamed_models_inputs():
    table = pd.DataFrame({"id": range(4), "age": [30, 40, 50, 60], "sex": [0, 1, 0, 1]})
    model = DecisionTreeClassifier().fit([[30, 0], [30, 1]], [0, 1])
    with pytest.raises(InputError, match="all of 'age' lies on one side"):
        fairverify.exact(model, table, sensitive="sex")
    report = fairverify.exact(model, table, sensitive="sex", features=["age", "sex"])
    assert rates_of(report) == {"0": 0, "1": 1}
