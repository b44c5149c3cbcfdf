"""Storm and the strict PCSP# reader must get our fractions from the exported text."""

import re
from fractions import Fraction

import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import fairverify
from fairverify import InputError
from tests.support.exports import (
    adult_case,
    exact_rates,
    exported,
    loan,
    random_rules,
    rule_list,
)
from tests.support.pcsp import evaluate, pcsp_range
from tests.support.storm import storm_faults, storm_range
from tests.support.trees import (
    INPUTS,
    frequencies,
    json_tree,
    over_grid,
    random_pipeline,
    random_table,
    slice_of,
)

POPULATIONS = ["per-split", "independent", "observed", "network"]
SENSITIVE = [["sex"], ["sex", "age:30,65"], ["region", "job"]]


def refereed(folder, model, table, **options):
    """Each file's range, by group values and rate, once both referees have confirmed it."""
    prism = exported(folder, model, table, "prism", **options)
    pcsp = exported(folder, model, table, "pcsp", **options)
    for first, second in zip(prism, pcsp, strict=True):
        assert storm_range(first["path"]) == first["range"] == second["range"]
        allowed = Fraction(1, 10**7) if second["rescaled"] else 0
        for got, expected in zip(pcsp_range(second["path"]), second["range"], strict=True):
            assert abs(got - expected) <= allowed
    assert storm_faults(prism[0]["path"]) == []
    for each in prism:
        assert updates_out_of_range(each["path"].read_text()) == []
    return {(tuple((each["group"] or {}).values()), each["rate"]): each["range"] for each in prism}


def updates_out_of_range(text):
    """PRISM tries each update on a variable's whole range. Ours are monotone: the ends suffice."""
    code = re.sub("//.*", "", text)
    declared = re.findall(r"(\w) : \[(-?\d+)\.\.(-?\d+)\]", code)
    ranges = {name: (int(low), int(high)) for name, low, high in declared}
    updates = re.findall(r"\((\w)'=(\S+?)\)(?=[&; ])", code)
    assert len(updates) == code.count("'")
    return [
        (name, update)
        for name, update in set(updates)
        for end in ranges[name]
        if not ranges[name][0] <= eval(update, {name: end}) <= ranges[name][1]
    ]


def test_an_update_out_of_range_would_be_noticed():
    text = "s : [0..1] init 0; d : [-1..2] init 0; [] s=0 -> (s'=1)&(d'=d+2);"
    assert updates_out_of_range(text) == [("d", "d+2")]


def as_ranges(rates):
    return {key: (rate, rate) for key, rate in rates.items()}


def test_the_papers_loan_example(tmp_path):
    low, high = Fraction(229, 500), Fraction(633, 1000)
    found = refereed(tmp_path, *loan(tmp_path), sensitive="sex")
    assert found == as_ranges({(("0",), "positive"): low, (("1",), "positive"): high})
    text = (tmp_path / "pcsp" / "group2_positive.pcsp").read_text()
    assert "pcase { 633 : Yes()  367 : No() };  // edu" in text

    (entry,) = exported(tmp_path, *loan(tmp_path), "pcsp", sensitive="sex", envelope=True)
    answers = evaluate(entry["path"].read_text())
    assert list(answers.values()) == [(low, high), (low, low), (high, high)]
    assert answers[entry["assertion"]] == entry["range"]


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("seed", range(6))
def test_random_trees(tmp_path, population, seed):
    model, table = random_pipeline(seed, seed == 5), random_table(seed, missing=seed == 5)
    options = {
        "sensitive": SENSITIVE[seed % 3],
        "label": "y",
        "positive": seed // 2 % 2,
        "weight": "weight" if seed % 2 else None,
        "pooled": seed > 3 and population != "observed",
    }
    found = refereed(tmp_path, model, table, population=population, **options)
    assert found == as_ranges(exact_rates(model, table, population, **options))


@pytest.mark.parametrize("population", POPULATIONS[:2])
@pytest.mark.parametrize("seed", range(6))
def test_envelopes_of_random_trees_and_rules(tmp_path, population, seed):
    model, table = random_rules(seed) if seed % 2 else random_pipeline(seed), random_table(seed)
    options = {"sensitive": SENSITIVE[seed % 3], "label": "y", "population": population}
    found = refereed(tmp_path, model, table, envelope=True, **options)
    spans = fairverify.envelope(model, table, **options).rates
    assert found == {((), rate): (s.outer.lower, s.outer.upper) for rate, s in spans.items()}


@pytest.mark.parametrize(
    ("case", "population", "envelope"),
    [
        ("d3_race+sex", "per-split", False),
        ("d8_sex", "per-split", False),
        ("d8_sex", "independent", False),
        ("d8_sex", "observed", False),
        ("d8_sex", "network", False),
        ("d12_race+sex+age", "per-split", True),
        ("d8_race+sex+age", "independent", True),
    ],
)
def test_adult(tmp_path, case, population, envelope):
    model, table, options = adult_case(case)
    found = refereed(tmp_path, model, table, population=population, envelope=envelope, **options)
    if envelope:
        assert [low < high for low, high in found.values()] == [True] * 3
    else:
        assert found == as_ranges(exact_rates(model, table, population, **options))


@pytest.mark.parametrize("seed", range(12))
def test_rule_lists(tmp_path, seed):
    population = "per-split" if seed < 9 else POPULATIONS[seed - 8]
    model, table = random_rules(seed), random_table(seed)
    options = {"sensitive": SENSITIVE[seed % 2], "positive": seed // 2 % 2}
    found = refereed(tmp_path, model, table, population=population, **options)
    assert found == as_ranges(exact_rates(model, table, population, **options))


def coin_rules(*votes):
    rules = [(each, [{"column": "x", "at_most": 0}]) for each in votes]
    return rule_list(rules, [{"name": "x"}]), pd.DataFrame({"x": [0, 1], "g": "a"})


def test_votes_that_would_wrap_are_divided_or_refused(tmp_path):
    # Favourable for 1 and 2, 1 and 2 and 3, or one of 1 and 2 alone: four of eight throws.
    found = refereed(tmp_path, *coin_rules(2**31, 2**31, -(2**31)), sensitive="g")
    assert found == {(("a",), "positive"): (Fraction(1, 2), Fraction(1, 2))}
    for format in ("pcsp", "prism"):
        before = {path: path.read_bytes() for path in (tmp_path / format).iterdir()}
        with pytest.raises(InputError, match="32-bit"):
            exported(tmp_path, *coin_rules(2**30, 2**30, -1), format, sensitive="g")
        assert before == {path: path.read_bytes() for path in (tmp_path / format).iterdir()}


def test_a_long_rule_list_is_not_one_deep_sequence(tmp_path):
    (entry,) = exported(tmp_path, *coin_rules(*[0] * 1100, 1), "pcsp", sensitive="g")
    assert pcsp_range(entry["path"]) == (Fraction(1, 2), Fraction(1, 2))


@pytest.mark.parametrize("family", [RandomForestClassifier, GradientBoostingClassifier])
def test_a_closed_ensemble_equals_its_predict(tmp_path, family):
    model = random_pipeline(3, classifier=family(n_estimators=6, max_depth=3, random_state=0))
    table = random_table(3)
    rows = {sex: slice_of(table, {"sex": sex}, "positive") for sex in "FM"}
    drawn = {
        ((sex,), "positive"): over_grid(model, {name: frequencies(own, name) for name in INPUTS})
        for sex, own in rows.items()
    }
    assert refereed(tmp_path, model, table, sensitive="sex") == as_ranges(drawn)
    counted = {
        ((sex,), "positive"): Fraction(int(model.predict(own[INPUTS]).sum()), len(own))
        for sex, own in rows.items()
    }
    found = refereed(tmp_path, model, table, sensitive="sex", population="observed")
    assert found == as_ranges(counted)


def test_an_ensemble_that_does_not_close_is_refused(tmp_path, monkeypatch):
    model = random_pipeline(3, classifier=RandomForestClassifier(6, random_state=0))
    with pytest.raises(InputError, match="per-split population is defined for single trees"):
        exported(tmp_path, model, random_table(3), "pcsp", sensitive="sex", population="per-split")
    monkeypatch.setattr("fairverify._engines.one_tree.MAX_LEAVES", 8)
    monkeypatch.setattr("fairverify._engines.one_tree.MAX_WORK", 8)
    with pytest.raises(InputError, match="does not close into one tree within 8 leaves"):
        exported(tmp_path, model, random_table(3), "pcsp", sensitive="sex")
    assert not (tmp_path / "pcsp").exists()
    # SMT-LIB is about the model's own trees, so nothing has to close.
    entries = exported(tmp_path, model, random_table(3), "smtlib", sensitive="sex", jobs=1)
    rates = exact_rates(model, random_table(3), "independent", sensitive="sex")
    assert [each["range"] for each in entries] == [*as_ranges(rates).values()]


def test_heavy_weights_are_rescaled_for_pat_and_exact_for_storm(tmp_path):
    model = json_tree(tmp_path, ("x", 0.5, 1, 0))
    table = pd.DataFrame({"x": [0, 1], "g": "a", "w": [1e-30, 3.0]})
    rate = Fraction(1, 3 * 10**30 + 1)
    found = refereed(tmp_path, model, table, sensitive="g", weight="w")
    assert found == {(("a",), "positive"): (rate, rate)}
    (entry,) = exported(tmp_path, model, table, "pcsp", sensitive="g", weight="w")
    assert entry["rescaled"]
    assert "{ 1 : Yes()  999999999 : No() };  // rescaled: x" in entry["path"].read_text()


def test_rescaled_weights_are_reduced(tmp_path):
    table = pd.DataFrame({"x": [0, 0, 1], "g": "a", "w": [1e-30, 1.0, 3.0]})
    model = json_tree(tmp_path, ("x", 0.5, 1, 0))
    (entry,) = exported(tmp_path, model, table, "pcsp", sensitive="g", weight="w")
    assert "{ 1 : Yes()  3 : No() };  // rescaled: x" in entry["path"].read_text()


def test_a_long_run_of_certain_tests_is_not_one_chain_of_calls(tmp_path):
    spec = ("y", 0.5, 1, 0)
    for cut in range(1100, 0, -1):
        spec = ("x", cut, 0, spec)
    table = pd.DataFrame({"x": 2000, "y": [0, 1, 1], "g": "a"})
    (entry,) = exported(tmp_path, json_tree(tmp_path, spec), table, "pcsp", sensitive="g")
    assert pcsp_range(entry["path"]) == (Fraction(1, 3), Fraction(1, 3))


@pytest.mark.parametrize("envelope", [False, True])
@pytest.mark.parametrize("leaf", [0, 1])
def test_a_tree_that_is_one_leaf(tmp_path, leaf, envelope):
    model, table = json_tree(tmp_path, leaf, ["x"]), pd.DataFrame({"x": [0, 1], "g": "a"})
    found = refereed(tmp_path, model, table, sensitive="g", envelope=envelope)
    assert list(found.values()) == [(leaf, leaf)]


@pytest.mark.parametrize(
    "name", ["a\nvar x = 1;", "b\r*/ #assert", "性别 é\u2028\x85\x00|\\", "/* q"]
)
def test_names_stay_comments(tmp_path, name):
    model = json_tree(tmp_path, (f"{name}x", 0.5, 1, 0), classes=("no", name))
    table = pd.DataFrame({f"{name}x": [0, 1, 1], f"{name}g": name})
    found = refereed(tmp_path, model, table, sensitive=f"{name}g")
    assert found == {((name,), "positive"): (Fraction(1, 3), Fraction(1, 3))}
    assert [path.name for path in tmp_path.glob("*/*.pcsp")] == ["group1_positive.pcsp"]
