"""Encoded tables, raw tables and dummies all describe the same variables."""

from fractions import Fraction

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify import InputError
from tests.support.trees import INPUTS, frequencies, json_tree, over_grid, random_table, rates_of

BOTH = ("a_x", 0.5, 0, ("a_y", 0.5, 0, 1))


class OnRawRows:
    def __init__(self, model):
        self.model = model

    def predict(self, rows):
        return self.model.predict(
            pd.get_dummies(rows).reindex(columns=self.model.feature_names_in_, fill_value=0)
        )


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_dummies_model_reads_the_raw_table_and_the_encoded_one(drop_first, encoded, pooled):
    table = random_table(3, 80)
    dummies = pd.get_dummies(table[INPUTS], drop_first=drop_first)
    model = DecisionTreeClassifier(random_state=0).fit(dummies, table["y"])
    report = fairverify.exact(model, dummies if encoded else table, sensitive="sex", pooled=pooled)
    expected = {}
    for sex, rows in table.groupby("sex"):
        marginals = {name: frequencies(table if pooled else rows, name) for name in INPUTS}
        name = "(other)" if drop_first and encoded and sex == "F" else sex
        expected[name] = over_grid(OnRawRows(model), {**marginals, "sex": {sex: Fraction(1)}})
    assert rates_of(report, "independent") == expected
    found = {block["name"]: block["dropped_level"] for block in report.to_dict()["one_hot"]}
    assert found == ({"sex": drop_first, "job": drop_first} if encoded else {})


def test_blocks_are_found_under_the_right_prefix(tmp_path):
    table = pd.DataFrame(
        {
            "g": list("aabb"),
            "day_of_week_mon": [1, 0, 1, 0],
            "day_of_week_tue": [0, 1, 0, 1],
            "loan_type_car": [1, 0, 0, 0],
            "loan_type_new_home": [0, 1, 0, 0],
            "loan_paid_yes": [1, 1, 0, 0],
            "loan_paid_no": [0, 0, 1, 1],
            "loan_amount": [1, 0, 2, 0],
            "has_car": [1, 1, 0, 0],
            "has_home": [1, 0, 1, 0],
        }
    )
    report = fairverify.exact(json_tree(tmp_path, 1, table.columns[1:]), table, sensitive="g")
    found = {block["name"]: block["dropped_level"] for block in report.to_dict()["one_hot"]}
    assert found == {"day_of_week": False, "loan_type": True, "loan_paid": False}


def test_the_user_can_split_a_block_or_name_one(tmp_path):
    table = pd.DataFrame({"g": list("aabb"), "a_x": [1, 0, 1, 0], "a_y": [0, 1, 0, 1]})

    def rate(tree, table, **options):
        return rates_of(fairverify.exact(tree, table, sensitive="g", **options), "independent")["a"]

    tree = json_tree(tmp_path, BOTH)
    assert [rate(tree, table, no_one_hot=apart) for apart in (None, "a", "*")] == [0, 0.25, 0.25]
    tree = json_tree(tmp_path, ("red", 0.5, 0, ("blue", 0.5, 0, 1)))
    table = table.rename(columns={"a_x": "red", "a_y": "blue"})
    named = (None, "colour=red,blue", {"colour": ["red", "blue"]})
    assert [rate(tree, table, one_hot=block) for block in named] == [0.25, 0, 0]


@pytest.mark.parametrize(
    ("columns", "sensitive", "expected"),
    [
        (["sex_F", "sex_M"], "sex", {"F": 0, "M": 1}),
        (["sex", "sex_M"], "sex", {"F": 0, "M": 1}),
        (["sex", "sex_F", "sex_M"], "sex", {"F": 0, "M": 1}),
        (["sex_F", "sex_M"], "sex_F", {"0": 1, "1": 0}),
        (["sex_M"], "sex_M", {"0": 0, "1": 1}),
    ],
)
def test_pooling_never_hides_direct_use_through_a_dummy(tmp_path, columns, sensitive, expected):
    table = pd.DataFrame({"sex": list("FFMM"), "sex_F": [1, 1, 0, 0], "sex_M": [0, 0, 1, 1]})[
        columns
    ]
    tree = json_tree(tmp_path, ("sex_M", 0.5, 0, 1), names=["sex_M"])
    report = fairverify.exact(
        tree, table, sensitive=sensitive, population="independent", pooled=True
    )
    assert rates_of(report, "independent") == expected


def test_a_sensitive_block_that_is_not_exclusive_is_refused(tmp_path):
    table = pd.DataFrame({"a_x": [1, 0, 1], "a_y": [0, 1, 1]})
    with pytest.raises(InputError, match=r"Row 3 .* set together"):
        fairverify.exact(json_tree(tmp_path, BOTH), table, sensitive="a")


def test_band_dummies_are_not_guessed_from_raw_numbers(tmp_path):
    tree = json_tree(tmp_path, ("age_0", 0.5, 0, ("age_1", 0.5, 0, 1)))
    with pytest.raises(InputError, match="none of its values"):
        fairverify.exact(tree, pd.DataFrame({"g": list("ab"), "age": [30, 50]}), sensitive="g")


def test_dummies_of_numbers_and_of_missing_values(tmp_path):
    table = pd.DataFrame({"g": list("aabb"), "n": [1, 2, None, 2], "y": [1, 0, 1, 0]})
    dummies = pd.get_dummies(table[["n"]], columns=["n"], dummy_na=True)
    model = DecisionTreeClassifier().fit(dummies, table["y"])
    (tmp_path / "t.csv").write_text("g,n\na,1\na,2\nb,\nb,2\n")
    for data in (table, tmp_path / "t.csv"):
        assert rates_of(fairverify.exact(model, data, sensitive="g")) == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("mark", ".:-")
def test_blocks_with_rarer_separators(tmp_path, mark):
    x, y = f"a{mark}x", f"a{mark}y"
    tree = json_tree(tmp_path, (x, 0.5, 0, (y, 0.5, 0, 1)))
    table = {"g": list("aabb"), x: [1, 0, 1, 0], y: [0, 1, 0, 1]}
    assert rates_of(fairverify.exact(tree, table, sensitive="g"), "independent") == {"a": 0, "b": 0}
    assert rates_of(fairverify.exact(tree, table, sensitive="a")) == {"x": 0, "y": 0}


@pytest.mark.parametrize("level", ["nan", "null", "<NA>"])
def test_a_level_that_only_looks_missing_keeps_its_dummy(level):
    table = pd.DataFrame({"g": list("aabb"), "job": [level, level, "u", "v"]})
    model = DecisionTreeClassifier().fit(pd.get_dummies(table[["job"]]), [1, 1, 0, 0])
    assert rates_of(fairverify.exact(model, table, sensitive="g")) == {"a": 1, "b": 0}


def test_an_absent_number_is_not_taken_for_a_dummy(tmp_path):
    tree = json_tree(tmp_path, ("age", 90, ("age_2", 900.5, 1, 0), 0))
    with pytest.raises(InputError, match="needs the feature 'age_2'"):
        fairverify.exact(tree, {"g": list("aabb"), "age": [2, 10, 40, 50]}, sensitive="g")


@pytest.mark.parametrize(
    ("read", "sensitive"),
    [("sex_code", "sex"), ("cat__Sex_Male", "sex"), ("sex", "sex_code"), ("sex", "sex group")],
)
def test_pooling_never_hides_direct_use_through_a_recoding(tmp_path, read, sensitive):
    table = {read: [0, 0, 1, 1], sensitive: list("FFMM")}
    tree = json_tree(tmp_path, (read, 0.5, 0, 1))
    report = fairverify.exact(tree, table, sensitive=sensitive, pooled=True)
    assert rates_of(report, "independent") == {"F": 0, "M": 1}


@pytest.mark.parametrize(
    "read",
    [
        "onehotencoder__sex_Male",
        "le_sex",
        "SexCode",
        "sexMale",
        "C(sex)[T.Male]",
        "x7_Male",
        "male",
    ],
)
def test_names_that_encoders_and_people_give_to_a_recoding(tmp_path, read):
    tree = json_tree(tmp_path, (read, 0.5, 0, 1))
    table = {read: [0, 0, 1, 1], "sex": ["Female", "Female", "Male", "Male"]}
    assert fairverify.individual(tree, table, sensitive="sex").rows_flipped == 4


@pytest.mark.parametrize(("read", "values"), [("male", [0, 0, 1, 1]), ("sex_ed", [0, 1, 0, 1])])
def test_a_column_that_the_rows_do_not_show_to_be_a_copy_is_pooled(tmp_path, read, values):
    tree, table = json_tree(tmp_path, (read, 0.5, 0, 1)), {read: values, "sex": list("FFMM")}
    report = fairverify.exact(tree, table, sensitive="sex", pooled=True)
    assert rates_of(report, "independent") == {"F": 0.5, "M": 0.5}
    assert "never tests 'sex'" in str(report)


def test_a_copy_in_a_table_too_small_to_tie_it_is_a_doubt(tmp_path):
    tree, table = json_tree(tmp_path, ("v7", 0.5, 0, 1)), {"v7": [0, 1] * 4, "sex": ["F", "M"] * 4}
    report = fairverify.exact(tree, table, sensitive="sex", pooled=True, population="independent")
    assert "--same-as v7=sex" in " ".join(report.to_dict()["doubts"])


def test_a_column_that_only_shares_a_word_with_the_attribute_stays_apart(tmp_path):
    table = {"age": [20, 30, 60, 70], "car_age": [12, 15, 1, 2]}
    reads_age = json_tree(tmp_path, ("car_age", 9.5, 1, ("age", 50, 1, 0)))
    assert fairverify.individual(reads_age, table, sensitive="age").verdict == "violated"
    reads_the_car = json_tree(tmp_path, ("car_age", 9.5, 1, 0))
    assert fairverify.individual(reads_the_car, table, sensitive="age").verdict == "holds"


@pytest.mark.parametrize("rows", [4, 12, 400])
def test_a_miscoded_dummy_beside_its_attribute_is_still_direct_use(tmp_path, rows):
    table = {"sex": ["F", "M"] * (rows // 2), "sex_M": [1, 1, *[0, 1] * (rows // 2 - 1)]}
    tree = json_tree(tmp_path, ("sex_M", 0.5, 0, 1))
    assert fairverify.individual(tree, table, sensitive="sex", positive=1).exit_code == 1


def test_a_few_rows_do_not_clear_an_input_named_after_the_attribute(tmp_path):
    table = {"sex": ["F", "M", "F", "M"], "sex_code": [0, 1, 1, 1]}
    tree = json_tree(tmp_path, ("sex_code", 0.5, 0, 1))
    assert fairverify.individual(tree, table, sensitive="sex").exit_code == 3
    assert fairverify.individual(tree, table, sensitive="sex", unrelated="sex_code").exit_code == 0
