"""Guesses are listed, and one that the table speaks against blocks "holds" in every output."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import fairverify
from fairverify._evidence.certificate.format import digest
from tests.support.trees import json_tree

POOLED = {"sensitive": "sex", "pooled": True, "population": "independent", "positive": 1}


@pytest.fixture
def table():
    """`code` is `sex`, and `nearly` is too but for one row."""
    is_male = np.arange(200) % 2
    columns = {"sex": np.where(is_male, "M", "F"), "code": is_male, "age": np.arange(200) // 4 + 20}
    return pd.DataFrame(columns).assign(nearly=is_male ^ (np.arange(200) == 0))


def test_each_guess_is_listed_with_its_option_and_strict_refuses_it(table):
    inputs = pd.get_dummies(table[["sex", "age"]])
    model = DecisionTreeClassifier().fit(inputs, table["age"] > 40)
    assert fairverify.exact(model, table, sensitive="sex").to_dict()["guesses"] == [
        {"what": "The model reads 'sex' as dummies.", "settle_with": "--one-hot sex"},
        {"what": "The favourable class is True.", "settle_with": "--positive"},
    ]
    for command in (fairverify.exact, fairverify.individual, fairverify.envelope, fairverify.probe):
        with pytest.raises(fairverify.InputError, match="--one-hot sex"):
            command(model, table, sensitive="sex", strict=True)
    settled = {"one_hot": "sex", "positive": True, "strict": True}
    assert fairverify.exact(model, table, sensitive="sex", **settled).to_dict()["guesses"] == []


def test_the_first_lines_name_the_favourable_outcome(table, tmp_path):
    report = fairverify.exact(json_tree(tmp_path, ("age", 40.5, 0, 1)), table, sensitive="sex")
    assert "Class 1 is taken as the favourable outcome" in str(report).split("\n\n")[0]


def test_a_doubt_blocks_the_gate_the_junit_file_and_the_certificate(table, tmp_path):
    tree, proof = json_tree(tmp_path, ("nearly", 0.5, 0, 1)), tmp_path / "proof.json"
    report = fairverify.exact(tree, table, certificate=proof, junit=tmp_path / "j.xml", **POOLED)
    assert (report.verdict, report.exit_code) == ("undecided", 3)
    assert "--same-as nearly=sex" in str(report).split("\n\n")[0]
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == "1"
    assert fairverify.exact(tree, table, baseline=proof, **POOLED).exit_code == 3
    assert fairverify.check(proof, tree, table).certified_verdict == "undecided"

    forged = json.loads(proof.read_text())
    forged["report"] |= {"verdict": "holds", "doubts": []}
    forged["digest"] = digest(forged)
    assert "speaks against a guess" in fairverify.check(forged, tree, table).reason


def test_a_certificate_keeps_its_ties(table, tmp_path):
    tree, proof = json_tree(tmp_path, ("code", 0.5, 0, 1)), tmp_path / "proof.json"
    assert fairverify.exact(tree, table, certificate=proof, **POOLED).verdict == "violated"
    checked = fairverify.check(proof, tree, table)
    assert checked.certified_verdict == "violated"
    assert "--same-as code=sex" in checked.reason


def test_a_near_copy_does_not_touch_a_groups_own_rates(table, tmp_path):
    tree = json_tree(tmp_path, ("nearly", 0.5, ("age", 40.5, 0, 1), ("age", 41.5, 0, 1)))
    assert fairverify.exact(tree, table, sensitive="sex").verdict == "holds"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"same_as": "cod=sex"}, "Did you mean 'code'"),
        ({"same_as": "code=sx"}, "'sx' is not in"),
        ({"unrelated": "cod"}, "Did you mean 'code'"),
        ({"as_is": "cod"}, "Did you mean 'code'"),
        ({"same_as": "code=sex", "unrelated": "code"}, "both name"),
    ],
)
def test_a_mistyped_settlement_is_refused(table, tmp_path, options, message):
    with pytest.raises(fairverify.InputError, match=message):
        fairverify.exact(json_tree(tmp_path, ("code", 0.5, 0, 1)), table, **POOLED, **options)


def test_the_refusal_of_another_scale_names_an_override_that_works(table, tmp_path):
    tree = json_tree(tmp_path, ("age", 0.25, 0, 1))
    for command in (fairverify.exact, fairverify.probe):
        with pytest.raises(fairverify.InputError, match="--as-is age"):
            command(tree, table, sensitive="sex")
    assert (
        fairverify.exact(
            tree, table, sensitive="sex", as_is="age", positive=1, threshold=0.5
        ).verdict
        == "holds"
    )


@pytest.mark.parametrize("rewrite", [str.lower, lambda sex: sex + "ale"])
def test_categories_under_other_names_do_not_hold(table, rewrite):
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    model.fit(table[["sex"]], table["sex"] == "M")
    report = fairverify.exact(model, table.assign(sex=table["sex"].map(rewrite)), sensitive="sex")
    assert report.verdict == "undecided"


@pytest.mark.parametrize("twin", ["Male.", "male", "MALE ", "Mael", "M"])
def test_a_stray_spelling_of_a_group_is_pointed_out(table, tmp_path, twin):
    table["sex"] = np.where(table["code"], "Male", "Female")
    table.loc[1, "sex"] = twin
    report = fairverify.exact(json_tree(tmp_path, ("age", 40.5, 0, 1)), table, sensitive="sex")
    assert re.search(f"'{twin.strip()} ?'", " ".join(report.warnings))


@pytest.mark.parametrize(
    "rules", [("age", 17.5, 0, 1), ("age", 95, ("code", 0.5, 1, ("code", 1.5, 1, 0)), 0)]
)
def test_a_limit_that_nobody_in_the_table_passes_is_no_other_scale(table, tmp_path, rules):
    tree = json_tree(tmp_path, rules)
    assert (
        fairverify.exact(tree, table, sensitive="sex", positive=1, threshold=0.5).verdict == "holds"
    )


def test_a_refusal_lists_the_doubts_that_its_override_would_silence(table, tmp_path):
    table.loc[1, "sex"] = "m"
    with pytest.raises(fairverify.InputError, match=r"--as-is age.*\n.*--as-is sex"):
        fairverify.exact(json_tree(tmp_path, ("age", 0.25, 0, 1)), table, sensitive="sex")


def test_a_measure_in_a_small_table_is_no_set_of_groups(table, tmp_path):
    table = table[::4].assign(pay=np.arange(50) * 730)
    with pytest.raises(fairverify.InputError, match="--sensitive pay:"):
        fairverify.exact(json_tree(tmp_path, ("age", 40.5, 0, 1)), table, sensitive="pay")


def test_the_random_cuts_of_extra_trees_are_no_other_scale(table):
    inputs = table[["code"]].assign(children=np.random.default_rng(0).poisson(1, len(table)))
    for seed in range(12):
        model = ExtraTreeClassifier(max_depth=3, random_state=seed)
        model.fit(inputs, inputs.sum(axis=1) > 1)
        assert not fairverify.exact(model, inputs, sensitive="code").to_dict()["doubts"]
