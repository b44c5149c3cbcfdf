"""z3 must give each exported query the answer written beside it."""

import math
import re

import pandas as pd
import pytest
import z3

from tests.support.exports import adult_case, exported, random_rules, rule_list
from tests.support.trees import json_tree, random_pipeline, random_table


def answers(entry):
    text = entry["path"].read_text(encoding="utf-8")
    expected = re.findall(r"^\(set-info :status (\w+)\)$", text, re.MULTILINE)
    context = z3.Context()
    assert z3.Z3_eval_smtlib2_string(context.ref(), text).split() == expected
    return expected


def test_contradictions_whole_numbers_and_the_group(tmp_path):
    between = ("x", 1.2, 0, ("x", 1.7, 1, 0))
    model = json_tree(tmp_path, ("sex", 0.5, ("x", 3, ("x", 5, 1, 0), 0), between))
    table = pd.DataFrame({"sex": [0, 0, 1, 1], "x": [1, 2, 4, 6]})
    first, second = exported(tmp_path, model, table, "smtlib", sensitive="sex")
    assert answers(first) == ["sat", "unsat", "sat", "unsat", "unsat", "unsat"]
    assert answers(second) == ["unsat", "unsat", "unsat", "sat", "unsat", "sat"]
    (anyone,) = exported(tmp_path, model, table, "smtlib", sensitive="sex", envelope=True)
    assert answers(anyone) == ["sat", "unsat", "sat", "sat", "unsat", "sat"]


@pytest.mark.parametrize("seed", range(6))
def test_random_models(tmp_path, seed):
    model = random_rules(seed) if seed > 3 else random_pipeline(seed, missing=True)
    table = random_table(seed, missing=seed <= 3)
    for entry in exported(tmp_path, model, table, "smtlib", sensitive=["job", "age:30"]):
        assert "sat" in answers(entry)


def test_adult(tmp_path):
    model, table, _ = adult_case("d8_sex")
    for entry in exported(tmp_path, model, table, "smtlib", sensitive="sex"):
        assert set(answers(entry)) == {"sat", "unsat"}


def test_minus_infinity_is_below_every_number(tmp_path):
    conditions = [{"column": "x", "at_most": "-inf"}, {"column": "x", "above": 0}]
    model = rule_list([(1, conditions)], [{"name": "x", "takes_infinite": True}])
    table = pd.DataFrame({"x": [-math.inf, 0.5], "g": "a"})
    (entry,) = exported(tmp_path, model, table, "smtlib", sensitive="g")
    assert answers(entry) == ["unsat", "sat", "sat"]


def test_names_stay_comments(tmp_path):
    name = "a|\n(assert false)\r(exit)"
    columns = [{"name": name, "categories": [name, "é"]}]
    model = rule_list([(1, [{"column": name, "in": [name]}])], columns)
    entries = exported(tmp_path, model, pd.DataFrame({name: [name, "é"]}), "smtlib", sensitive=name)
    assert [answers(entry) for entry in entries] == [["sat", "unsat"], ["unsat", "sat"]]
