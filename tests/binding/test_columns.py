"""Groups, labels, weights and categories, in every container."""

import io
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify import InputError
from fairverify._binding.load import load
from fairverify._options import Options
from tests.support.trees import json_tree, rates_of


@pytest.fixture
def tree(tmp_path):
    return json_tree(tmp_path, ("x", 0.5, 0, 1))


def csv(folder, text):
    (folder / "t.csv").write_text(text)
    return folder / "t.csv"


def test_a_missing_group_is_one_unknown_in_every_container(tree, tmp_path):
    x, groups = [1, 0, 1, 0], ["a", "a", "b", None]
    containers = [
        pd.DataFrame({"g": groups, "x": x}),
        pd.DataFrame({"g": pd.Categorical(groups), "x": x}),
        pd.DataFrame({"g": np.array(["a", "a", "b", np.nan], object), "x": x}),
        pl.DataFrame({"g": groups, "x": x}),
        {"g": groups, "x": x},
        *[f"g,x\na,1\na,0\nb,1\n{marker},0\n" for marker in ("", "NaN", "N/A")],
    ]
    for data in containers:
        report = fairverify.exact(
            tree, csv(tmp_path, data) if isinstance(data, str) else data, sensitive="g"
        )
        assert rates_of(report) == {"a": 0.5, "b": 1}
        assert report.to_dict()["table"]["unknown_group_rows"] == 1
        assert "'g' is unknown in 1 row" in str(report)


@pytest.mark.parametrize(
    ("values", "groups"),
    [
        ("1 1.0 True 0", ["0", "1"]),
        ("TRUE false true False", ["False", "True"]),
        ("10 9 2.5 9", ["2.5", "9", "10"]),
        ("01 1 001 1", ["001", "01", "1"]),
        ("None ? None b", ["?", "None", "b"]),
    ],
)
def test_how_group_values_are_spelt(tree, tmp_path, values, groups):
    table = csv(tmp_path, "g,x\n" + "".join(f"{value},1\n" for value in values.split()))
    assert list(rates_of(fairverify.exact(tree, table, sensitive="g"))) == groups


def test_an_edge_belongs_to_the_band_above(tree):
    table = {"age": [24.999999, 25, 61.9, 62, np.nan], "x": [1, 0, 1, 0, 1]}
    report = fairverify.exact(tree, table, sensitive="age:25,62,90")
    assert rates_of(report) == {"<25": 1, "25 to <62": 0.5, "62 to <90": 0, ">=90": None}


def test_weights_are_exact_decimals_of_any_size(tree):
    table = {"g": list("aaabb"), "x": [1, 1, 0, 1, 0], "w": [0.1, 0.2, 0.3, 1e-30, 1e30]}
    report = fairverify.exact(tree, table, sensitive="g", weight="w")
    expected = {"a": Fraction(1, 2), "b": Fraction(1, 10**60 + 1)}
    assert rates_of(report) == rates_of(report, "independent") == expected


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, "heavy"])
def test_a_bad_weight_is_an_error(tree, weight):
    with pytest.raises(InputError, match=r"Row 2 .*weight column 'w'"):
        fairverify.exact(
            tree,
            pd.DataFrame({"g": list("ab"), "x": [1, 0], "w": [1, weight]}),
            sensitive="g",
            weight="w",
        )


def test_labels_that_are_not_the_classes(tree):
    table = pd.DataFrame({"g": list("aaabb"), "x": [1, 0, 0, 1, 1], "y": [1, 2, None, 2, 1]})
    with pytest.raises(InputError, match="--label-positive"):
        fairverify.exact(tree, table, sensitive="g", label="y")
    report = fairverify.exact(tree, table, sensitive="g", label="y", label_positive="2")
    assert rates_of(report, rate="true_positive") == {"a": 0, "b": 1}
    assert rates_of(report) == {"a": Fraction(1, 3), "b": 1}
    assert "label is missing in 1 row" in str(report)


def test_columns_match_in_any_order_and_case(tree):
    report = fairverify.exact(tree, {"X": [1, 0], "other": [0, 0], "G": ["a", "b"]}, sensitive="g")
    assert rates_of(report) == {"a": 1, "b": 0}


def test_numpy_data_and_a_model_without_names():
    data = np.array([[0, 5.0], [0, 1.0], [1, 6.0], [1, 7.0]])
    model = DecisionTreeClassifier().fit(data, [1, 0, 1, 1])
    expected = {"0": 0.5, "1": 1}
    assert rates_of(fairverify.exact(model, data, sensitive="x0")) == expected
    assert (
        rates_of(fairverify.exact(model, data, columns=["sex", "pay"], sensitive="sex")) == expected
    )
    beside = fairverify.exact(model, data, sensitive={"sex": data[:, 0]}, label=[1, 0, 0, 1])
    assert rates_of(beside, rate="false_positive") == {"0": 0, "1": 1}
    table = {"pay": data[:, 1], "id": [1, 2, 3, 4], "other": [0] * 4, "sex": data[:, 0]}
    with pytest.raises(InputError, match="--features"):
        fairverify.exact(model, table, sensitive="sex")
    assert (
        rates_of(fairverify.exact(model, table, sensitive="sex", features=["sex", "pay"]))
        == expected
    )


def by_country(handle_unknown):
    table = pd.DataFrame({"country": ["NA", "None", "?", "Peru"]})
    steps = make_column_transformer((OneHotEncoder(handle_unknown=handle_unknown), ["country"]))
    return make_pipeline(steps, DecisionTreeClassifier()).fit(table, [1, 1, 0, 0])


def test_a_known_category_stays_one_however_missing_it_looks(tmp_path):
    table = csv(tmp_path, "country,n\nNA,1\nNone,2\n?,3\nPeru,4\n")
    report = fairverify.exact(by_country("error"), table, sensitive="country")
    assert rates_of(report) == {"?": 0, "NA": 1, "None": 1, "Peru": 0}
    assert report.warnings == ()


def test_an_unseen_value_of_one_person_is_counted_but_not_named():
    table = pd.DataFrame({"g": list("aabb"), "country": ["Peru", "Peru", "ann@x.org", "bo@x.org"]})
    report = fairverify.exact(by_country("ignore"), table, sensitive="g")
    assert any("never seen, in 2 rows" in warning for warning in report.warnings)
    assert "x.org" not in report.to_json() + report._repr_html_()


def test_unseen_values_are_reported_with_their_likely_twin():
    table = pd.DataFrame({"g": list("aabb"), "country": ["Chile", "Chile", "peru ", "NA"]})
    report = fairverify.exact(by_country("ignore"), table, sensitive="g")
    assert report.to_dict()["unseen"] == [
        {"column": "country", "value": "peru ", "rows": 1, "resembles": "Peru"},
        {"column": "country", "value": "Chile", "rows": 2, "resembles": None},
    ]
    with pytest.raises(InputError, match="never seen and refuses"):
        fairverify.exact(by_country("error"), table, sensitive="g")


@pytest.mark.parametrize(("side", "rate"), [(0, 0), (1, 1)])
def test_the_learned_side_for_missing_values_is_followed(side, rate):
    model = DecisionTreeClassifier().fit(
        pd.DataFrame({"x": [0, 1, np.nan] * 50}), [0, 1, side] * 50
    )
    report = fairverify.exact(model, {"g": ["a", "b"], "x": [np.nan, 1]}, sensitive="g")
    assert rates_of(report) == rates_of(report, "independent") == {"a": rate, "b": 1}


def test_an_array_never_changes_what_the_model_reads(tree, tmp_path):
    table = csv(tmp_path, "x\n0\n0.7\n0.7\n2\n")
    with pytest.raises(InputError, match="array 'x' differs"):
        fairverify.exact(tree, table, sensitive={"x": [0, 0, 0, 1]})
    report = fairverify.exact(tree, table, sensitive={"x:1": [0, 0.7, 0.7, 2]})
    assert rates_of(report) == {"<1": Fraction(2, 3), ">=1": 1}


def test_an_array_of_an_unnamed_models_input_keeps_its_position():
    table = pd.DataFrame({"sex": [0, 0, 1, 1], "pay": [5, 1, 6, 7]})
    model = DecisionTreeClassifier().fit(table.to_numpy(), [1, 0, 1, 1])
    report = fairverify.exact(model, table, sensitive={"sex": table["sex"]})
    assert rates_of(report) == {"0": 0.5, "1": 1}


def test_float32_edges_and_weights_are_what_they_print_as(tree):
    table = pd.DataFrame(
        {"x": [1, 0, 1], "s": np.float32([0.7, 0.7, 0.1]), "w": np.float32([0.1, 0.3, 1])}
    )
    assert (table["s"] >= 0.7).tolist() == [True, True, False]
    report = fairverify.exact(tree, table, sensitive="s:0.7", weight="w")
    assert rates_of(report) == {"<0.7": 1, ">=0.7": Fraction(1, 4)}


def test_text_codes_that_spell_one_number_stay_apart(tree):
    report = fairverify.exact(tree, {"g": ["1.1", "1.10"], "x": [1, 0]}, sensitive="g")
    assert rates_of(report) == {"1.1": 1, "1.10": 0}


def test_a_pooled_band_between_whole_numbers_gets_the_models_answer(tree):
    report = fairverify.exact(tree, {"x": [0, 1]}, sensitive="x:0.6,0.9", pooled=True)
    assert rates_of(report, "independent") == {"<0.6": 0, "0.6 to <0.9": 1, ">=0.9": 1}


def test_a_class_may_be_a_numpy_scalar():
    table = pd.DataFrame({"g": [0, 1]})
    model = DecisionTreeClassifier().fit(table, [False, True])
    report = fairverify.exact(model, table, sensitive="g", positive=model.classes_[0])
    assert rates_of(report) == {"0": 1, "1": 0}


@pytest.mark.parametrize(("positive", "warnings"), [(1, 1), (0, 0)])
def test_a_favourable_label_that_is_the_other_class_is_pointed_out(tree, positive, warnings):
    table = {"g": list("aabb") * 5, "x": [1, 0] * 10, "y": [1, 0] * 10}
    options = {"sensitive": "g", "label": "y", "label_positive": 0, "positive": positive}
    assert len(fairverify.exact(tree, table, **options).warnings) == warnings


def test_a_label_that_leans_against_its_class_has_the_other_class_tried(tree):
    """7 of 8 against all get class 1, which holds. 1 of 8 against none get class 0."""
    table = {"g": list("ab") * 8, "x": [0] + [1] * 15, "y": [1, 1] + [0, 0, 1, 1] * 3 + [0, 0]}
    options = {"sensitive": "g", "label": "y", "label_positive": 1, "metric": "disparate_impact"}
    assert fairverify.exact(tree, table, positive=1, **options).verdict == "holds"
    (doubt,) = fairverify.exact(tree, table, **options).to_dict()["doubts"]
    assert "If 0 is the good outcome, it is 'violated'" in doubt


def test_an_unnamed_label_does_not_shift_an_unnamed_models_inputs():
    table = pd.DataFrame({"sex": [0, 0, 1, 1], "age": [30, 50, 30, 50], "y": [0, 0, 1, 1]})
    model = DecisionTreeClassifier().fit(table[["sex", "age"]].to_numpy(), table["y"])
    with pytest.raises(InputError, match="'y', which looks like the label"):
        fairverify.exact(model, table, sensitive="sex")
    assert rates_of(fairverify.exact(model, table, sensitive="sex", label="y")) == {"0": 0, "1": 1}


NAMIBIA = "g,x\n" + "DE,1\nDE,0\nFR,1\nFR,0\nNA,0\nNA,0\n"


def test_na_among_words_is_a_group(tmp_path):
    tree, table = json_tree(tmp_path, ("x", 0.5, 0, 1)), csv(tmp_path, NAMIBIA)

    def rates(**options):
        return rates_of(fairverify.exact(tree, table, sensitive="g", **options))

    assert rates() == {"DE": 0.5, "FR": 0.5, "NA": 0}
    assert rates(unknown="NA") == rates(na="NA") == {"DE": 0.5, "FR": 0.5}
    report = fairverify.exact(tree, table, sensitive="x", given="g == 'NA' or g == 'DE'")
    assert report.to_dict()["excluded_rows"] == 2
    table = csv(tmp_path, NAMIBIA.replace("DE", "1").replace("FR", "2"))
    assert rates() == {"1": 0.5, "2": 0.5}


def test_standard_input_is_loaded_again_under_other_options(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NAMIBIA.encode())))
    dataset = load(json_tree(tmp_path, ("x", 0.5, 0, 1)), "-", Options.of({"sensitive": "g"}))
    other = dataset.again(Options.of({"sensitive": "g", "na": "DE"}))
    assert (other.table_name, other.problem.attributes[0].values) == ("-", ("FR", "NA"))
