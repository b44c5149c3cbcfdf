"""Which inputs a proof covers, and that the report says which it does not."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fairverify import InputError, individual
from fairverify._analyses.individual import run
from tests.individual.small import booster

PEOPLE = pd.DataFrame(itertools.product("ABC", "FM"), columns=["race", "sex"])


def dropping_a(accepted):
    dummies = pd.get_dummies(PEOPLE, dtype=int, drop_first=True)
    return DecisionTreeClassifier(random_state=0).fit(dummies, accepted), dummies


@pytest.mark.parametrize("layout", ["raw", "dummies"])
def test_a_dropped_level_that_the_table_lacks_is_never_passed_in_silence(ask, layout):
    dummies = pd.get_dummies(PEOPLE, dtype=int, drop_first=True)
    table = (PEOPLE if layout == "raw" else dummies)[PEOPLE.race != "A"]
    root = ("race_B", 0.5, ("race_C", 0.5, ("sex_M", 0.5, 0, 1), 1), 1)
    result = ask(root, table)
    assert result.verdict == "undecided"
    assert all(text in result.warnings[0] for text in ("'violated'", "--as-is race", "--dropped"))

    result = ask(root, table, as_is="race")
    assert (result.verdict, result.warnings) == ("holds", ())
    assert result.to_dict()["scope"]["zeros_not_covered"] == ["race"]
    assert "Not covered: inputs with no dummy set in race" in str(result)
    assert ask(root, table, assume="race in ('B', 'C')").verdict == "holds"

    result = ask(root, table, dropped_level="race")
    assert (result.verdict, result.rows_flipped) == ("violated", 0)
    assert result.witnesses[0].a == {"race_B": 0, "race_C": 0, "sex_M": 0}
    assert result.witnesses[0].b == {"race_B": 0, "race_C": 0, "sex_M": 1}


@pytest.mark.parametrize("layout", ["raw", "dummies"])
def test_a_dropped_level_can_be_the_group_that_is_refused(layout):
    model, dummies = dropping_a(PEOPLE.race != "A")
    table = (PEOPLE if layout == "raw" else dummies)[PEOPLE.race != "A"]
    assert individual(model, table, sensitive="race").verdict == "undecided"
    result = individual(model, table, sensitive="race", dropped_level="race")
    (witness, *_) = result.witnesses
    assert (result.rows_flipped, witness.groups[0]) == (4, {"race": "(other)"})
    assert list(model.predict(pd.DataFrame([witness.a, witness.b]))) == [False, True]


def test_a_known_encoder_leaves_no_doubt_about_a_dropped_level():
    people = pd.DataFrame(itertools.product("ABCD", "FM"), columns=["race", "sex"])
    accepted = (people.race != "A") | (people.sex == "M")
    for drop in (None, "first"):
        tree = DecisionTreeClassifier(random_state=0)
        model = make_pipeline(OneHotEncoder(drop=drop), tree).fit(people, accepted)
        table = people[people.race != "A"]
        assert individual(model, table, sensitive="sex").verdict == "violated"
        assert individual(model, table, sensitive="sex", assume="race != 'A'").verdict == "holds"


def test_a_proof_that_extends_to_all_zeros_needs_no_warning(ask):
    table = pd.get_dummies(PEOPLE, dtype=int)
    result = ask(("sex_F", 0.5, ("sex_M", 0.5, 1, 1), 1), table)
    assert (result.verdict, result.warnings) == ("holds", ())
    assert result.to_dict()["scope"]["zeros_not_covered"] == []
    with pytest.raises(InputError, match="'sx' is not a one-hot block"):
        ask(("sex_F", 0.5, 0, 1), table, dropped_level="sx")


def test_the_verdict_says_that_a_move_within_a_band_does_not_count(ask):
    # At 20 and at 22 the decisions differ, and the assumption keeps those people in their band.
    root = ("student", 0.5, 1, ("age", 21, 0, 1))
    table = {"age": [20, 22, 40], "student": [1, 1, 0]}
    options = {"assume": "student <= 0 or age < 25"}
    assert ask(root, table, sensitive="age", **options).verdict == "violated"
    result = ask(root, table, sensitive="age:25", **options)
    assert (result.verdict, result.to_dict()["scope"]["banded"]) == ("holds", ["age"])
    assert "changing the band of age alone" in str(result)
    assert "within one band does not count" in str(result)


def test_ctrl_c_just_after_the_solver_finds_a_witness_is_no_proof(ask, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "approach", interrupt)
    result = ask(("x", 9, 1, ("sex", 0.5, 0, 1)), {"sex": [0, 1], "x": [0, 1]})
    assert result.verdict == "violated"
    assert result.witnesses[0].a["x"] > 9


@pytest.mark.parametrize("assume", ["not (a == True and b == True)", "a == False or b != 1"])
def test_a_truth_value_is_never_2(ask, assume):
    root = ("a", 0.5, 1, ("b", 0.5, 1, ("sex", 0.5, 0, 1)))
    table = pd.DataFrame({"sex": [0, 1], "a": [True, False], "b": [False, True]})
    assert ask(root, table, assume=assume).verdict == "holds"
    assert ask(root, table.astype(int), assume=assume).verdict == "violated"


def test_a_dummy_that_restates_the_attribute_is_0_or_1(ask):
    root = ("husband", 0.5, 1, ("sex_M", 0.5, 0, 1))
    table = {"sex": ["F", "M", "M"], "sex_M": [0, 1, 1], "husband": [0, 0, 1]}
    result = ask(root, table, assume="not (husband >= 1 and sex_M == 0)")
    assert (result.verdict, result.rows_flipped) == ("holds", 0)
    assert "restating sex" in str(result)


@pytest.mark.parametrize("text", ["x <= 0.1", "x == 0.7", "x >= 0.7", "u == 0.1", "x + u == 0.8"])
def test_float32_values_are_the_decimals_that_they_print_as(ask, text):
    table = pd.DataFrame({"sex": [0, 1, 0], "x": [0.1, 0.7, 0.4], "u": [0.7, 0.1, 0.9]})
    narrow = table.astype({"x": np.float32, "u": np.float32})
    result = ask(("x", 5, ("sex", 0.5, 0, 1), 0), narrow, assume=text)
    assert result.rows_flipped == (2 if "+" in text else 1)


def test_a_category_keeps_its_spaces_though_lightgbm_rewrites_them():
    lightgbm = pytest.importorskip("lightgbm")
    frame = pd.concat([PEOPLE.replace({"B": "B b"})] * 5, ignore_index=True)
    model = lightgbm.LGBMClassifier(
        n_estimators=1, learning_rate=1, min_child_samples=1, verbose=-1
    )
    model.fit(pd.get_dummies(frame), (frame.race != "B b") | (frame.sex == "M"))
    assert individual(model, frame, sensitive="sex", assume='race != "B b"').verdict == "holds"


def test_a_recoding_keeps_a_code_that_only_the_model_knows(ask):
    root = ("race_code", 0.5, 0, ("race_code", 1.5, 0, 1))
    result = ask(root, {"race": ["A", "B"], "race_code": [0, 1]}, sensitive="race")
    assert result.witnesses[0].b == {"race_code": 2}


@pytest.mark.parametrize(
    ("table", "verdict"),
    [
        ({"sex": ["F", "F"], "sex_M": [0, 0]}, "undecided"),
        ({"sex": ["F"] * 50, "gender": [0] * 50}, "undecided"),
        ({"sex": ["F"] * 50 + ["M"] * 2, "gender": [0] * 50 + [1] * 2}, "undecided"),
        ({"age": range(20, 50), "age_over_60": [0] * 30}, "undecided"),
        ({"age": [20, 30] * 10, "car_age": [0, 0, 1, 1] * 5}, "holds"),
        ({"sex": ["F", "M"] * 10, "owner": [0] * 20}, "holds"),
    ],
)
def test_no_pass_where_the_table_cannot_show_that_an_input_is_no_copy(ask, table, verdict):
    sensitive, name = table
    result = ask((name, 0.5, 0, 1), table, sensitive=sensitive)
    assert (result.verdict, bool(result.warnings)) == (verdict, verdict != "holds")
    assert ask((name, 0.5, 0, 1), table, sensitive=sensitive, unrelated=name).verdict == "holds"


@pytest.mark.parametrize(
    ("sensitive", "name", "verdict"),
    [
        ("age", "age_over_60", "undecided"),
        ("age", "age_band", "undecided"),
        ("sex_Male", "sex_Female", "undecided"),
        ("sex", "is_male", "undecided"),
        ("is_female", "Gender", "undecided"),
        ("race", "hispanic", "undecided"),
        ("age", "SeniorCitizen", "undecided"),
        ("sex", "married", "holds"),
        ("is_male", "is_owner", "holds"),
        ("pixel_0", "pixel_1", "holds"),
    ],
)
def test_with_no_table_an_input_named_like_the_attribute_is_a_doubt(sensitive, name, verdict):
    model = booster([(name, 0.5, -1, 1), (sensitive, 0.5, 0, 0.1)], [sensitive, name])
    assert individual(model, sensitive=sensitive).verdict == verdict
    assert individual(model, sensitive=sensitive, unrelated=name).verdict == "holds"


@pytest.mark.parametrize(
    ("name", "verdict"), [("year_of_birth", "undecided"), ("old_balance", "holds")]
)
def test_with_no_table_a_measure_must_be_named_for_the_ground_alone(name, verdict):
    model = booster([(name, 1970, -1, 1), ("age", 40, 0, 0.1)], ["age", name])
    assert individual(model, sensitive="age").verdict == verdict


@pytest.mark.parametrize(("name", "code"), [("is_male", 3), ("x7", 0)])
def test_with_no_table_a_pass_says_that_it_holds_other_inputs_fixed(name, code):
    model = booster([(name, 0.5, -1, 1)], ["sex", name])
    result = individual(model, sensitive="sex")
    assert result.exit_code == code
    assert ("Not covered: another input that restates sex" in str(result)) == (code == 0)
    assert individual(model, sensitive=["sex", name]).verdict == "violated"
    assert individual(model, sensitive="sex", same_as={name: "sex"}).verdict == "violated"


@pytest.mark.parametrize(("repeats", "verdict"), [(10, "violated"), (4, "undecided")])
def test_a_copy_under_another_name_is_never_held_fixed(ask, repeats, verdict):
    table = {"sex": ["F", "M"] * repeats, "gender": [0, 1] * repeats}
    assert ask(("gender", 0.5, 0, 1), table).verdict == verdict


def test_an_assumption_that_would_not_bind_the_dummy_read_is_refused(ask):
    root = ("husband", 0.5, 1, ("sex_M", 0.5, 0, 1))
    table = {"sex": ["F", "M", "M"], "sex_M": [0, 1, 1], "husband": [0, 0, 1]}
    assume = 'not (husband >= 1 and sex == "F")'
    assert ask(root, table, assume=assume).verdict == "holds"
    with pytest.raises(InputError, match="reads its dummy instead"):
        ask(root, table, sensitive="sex_M", assume=assume)


def test_a_column_that_matches_the_attribute_by_chance_gives_no_silent_proof(ask):
    # With a new car, 30 is accepted and 60 refused. In these few rows only the old have new cars.
    root = ("car_age", 9.5, ("age", 50, 1, 0), 0)
    result = ask(root, {"age": [20, 30, 60, 70], "car_age": [12, 15, 1, 2]}, sensitive="age:50")
    assert result.verdict != "holds"


@pytest.mark.parametrize("pairs", [1, 2, 3])
def test_a_few_rows_do_not_clear_an_input_that_is_named_as_a_copy(ask, pairs):
    table, stump = {"sex": ["F", "M"] * pairs, "gender": [0, 1] * pairs}, ("gender", 0.5, 0, 1)
    assert ask(stump, table).verdict == "undecided"
    assert ask(stump, table, unrelated="gender").verdict == "holds"
