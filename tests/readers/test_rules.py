import copy
import json
import math
import random

import pandas as pd
import pytest

import fairverify
from fairverify._binding.load import load
from fairverify._ir.model import chains
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options
from tests.support.data import DATA, adult
from tests.support.rule_lists import decisions, fired, rule_list, votes

SAMPLE = DATA / "formats" / "rules-v1.json"


def second_class(model, frame):
    problem = load(model, frame, Options.of({}), needs_groups=False).problem
    return favoured_rows(problem.model, problem.cells).tolist()


def test_the_stored_sample_decides_as_its_text_says():
    frame = adult().head(2_000)
    frame["age"] = frame["age"].mask(frame.index % 7 == 0)
    expected = decisions(json.loads(SAMPLE.read_text()), frame)
    assert set(expected) == {"<=50K", ">50K"}
    assert second_class(SAMPLE, frame) == [each == ">50K" for each in expected]


def test_figure_3_of_the_paper():
    def low(column):
        return {"column": column, "at_most": 0.5}

    def high(column):
        return {"column": column, "above": 0.5}

    rules = [
        ([low("x1")], (0, 2), 24),
        ([low("x2"), high("x3")], (0, 2), 20),
        ([high("x4")], (2, 0), 11),
        ([high("x5"), high("x6")], (0, 2), 26),
        ([low("x7")], (2, 0), 35),
        ([high("x8")], (2, 0), 18),
    ]
    row = {f"x{number}": float(number in (3, 5)) for number in range(1, 9)}
    document = rule_list(rules, row)
    assert [document["rules"].index(rule) + 1 for rule in fired(document, row)] == [1, 2, 5]
    assert votes(fired(document, row)) == (70, 88)

    problem = load(document, pd.DataFrame([row]), Options.of({}), needs_groups=False).problem
    model = problem.model
    goes_left = [split.left >> int(problem.cells[split.variable][0]) & 1 for split in model.splits]
    added = [rule.votes * all(goes_left[at] for at in rule.splits) for rule in chains(model)]
    assert added == [48, 40, 0, 0, -70, 0]
    assert favoured_rows(model, problem.cells).tolist() == [True]


@pytest.mark.parametrize("otherwise", [0, 1])
def test_ties_and_silence_go_to_the_named_class(otherwise):
    rules = [([{"column": "x", "above": cut}], s, 3) for cut, s in ((0, (2, 0)), (1, (0, 2)))]
    frame = pd.DataFrame({"x": [0, 1, 2]})
    assert second_class(rule_list(rules, "x", otherwise), frame) == [otherwise, 0, otherwise]


def test_both_bounds_are_one_split():
    document = rule_list([([{"column": "x", "above": 1.5, "at_most": 2.5}], (0, 2), 1)], "x")
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "group": "a"})
    report = fairverify.exact(document, frame, sensitive="group", population="per-split")
    assert str(report.populations["per-split"].groups[0].rates["positive"].lower) == "1/4"
    assert "describes the rules" in str(report)


def test_extreme_bounds():
    beyond_floats = 2**53 + 3
    conditions = [{"at_most": "-inf"}, {"above": beyond_floats}]
    document = rule_list([([{"column": "x", **each}], (0, 1), 1) for each in conditions], "x")
    document["columns"][0]["takes_infinite"] = True
    frame = pd.DataFrame({"x": [-math.inf, -1e308, 2.0**53 + 2, 2.0**53 + 4, math.inf]})
    assert second_class(document, frame) == [True, False, False, True, True]


def changed(path, value):
    document = json.loads(SAMPLE.read_text())
    entry = document
    for key in path[:-1]:
        entry = entry[key]
    entry[path[-1]] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 2, "version 2"),
        (["version"], True, "version True"),
        (["classes"], [0, 1, 2], "multiclass"),
        (["otherwise"], "maybe", "'otherwise' must be one of"),
        (["rules"], [], "non-empty list under 'rules'"),
        (["rules", 0, "if"], [], "rule 1 needs a non-empty list"),
        (["rules", 0, "weight"], 1.5, "whole weight"),
        (["rules", 0, "weight"], -1, "whole weight"),
        (["rules", 0, "weight"], 10**30, "votes add up"),
        (["rules", 0, "signature"], [1, 2, 3], "two whole numbers"),
        (["rules", 0, "if", 0, "column"], "wage", "'wage', which is not under"),
        (["rules", 0, "if", 0, "below"], 3, "has the key 'below'"),
        (["rules", 0, "if", 0, "in"], [3], "has the key 'in'"),
        (["rules", 0, "if", 0, "above"], math.nan, "not a finite number"),
        pytest.param(["rules", 0, "if", 0, "above"], 10**400, "not a finite number", id="huge"),
        (["rules", 0, "if", 0, "at_most"], 7, "no number meets"),
        (["rules", 0, "if", 0, "or_missing"], "no", "true or false"),
        (["rules", 1, "if", 1, "in"], ["Uncle"], "'Uncle', not among"),
        (["rules", 2, "if", 0, "in"], ["Wife"], "has the key 'in'"),
        (["columns", 1, "name"], "age", "'age' twice"),
        (["columns", 5, "categories"], ["Male", "Male"], "a category twice"),
    ],
)
def test_malformed_lists_are_refused_with_the_reason(path, value, message):
    with pytest.raises(fairverify.InputError, match=message):
        read_model(changed(path, value), ReadOptions())


def test_a_threshold_is_refused():
    with pytest.raises(fairverify.InputError, match="votes, not probabilities"):
        read_model(SAMPLE, ReadOptions(threshold=0.5))


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from places(child, (*path, key))


def test_any_changed_value_is_refused_or_read_as_written():
    chance, frame = random.Random(0), adult().head(40)
    paths = list(places(json.loads(SAMPLE.read_text())))
    values = [None, True, 0, 3, -1, 40.5, 1e400, 10**400, "", "Wife", [], [[]], {}, {"above": 30}]
    read = 0
    for _ in range(600):
        document = changed(chance.choice(paths), copy.deepcopy(chance.choice(values)))
        try:
            found = second_class(document, frame)
        except fairverify.InputError:
            continue
        read += 1
        assert found == [each == document["classes"][1] for each in decisions(document, frame)]
    assert read > 20
