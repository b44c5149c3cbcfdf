"""Whatever the model is given is a valid input, in the types that it expects."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import fairverify

pytestmark = pytest.mark.parametrize("method", ["symbolic", "random"])


def given(data, method, decide, sensitive="sex", **options):
    """The result, and the frames that the model was called with."""
    frames = []

    def model(rows):
        frames.append(rows)
        return decide(rows)

    result = fairverify.probe(model, data, sensitive=sensitive, method=method, budget=80, **options)
    return result, frames


def varied(rows=200):
    chance = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "sex": chance.choice(["F", "M"], rows),
            "whole": chance.integers(-5, 60, rows),
            "cents": chance.uniform(0, 900, rows).round(2),
            "real": chance.normal(0, 1e-3, rows),
            "gaps": np.where(chance.random(rows) < 0.3, np.nan, chance.integers(0, 5, rows)),
            "flag": chance.random(rows) < 0.5,
            "text": chance.choice(["a", "b", "c"], rows),
            "constant": 7,
        }
    )
    return frame.assign(text=frame.text.mask(chance.random(rows) < 0.2))


def by_whole(rows):
    return rows.whole + 9 * (rows.sex == "M") > 30


def test_a_frames_own_types_ranges_and_categories_are_kept(method):
    frame, chance = varied(), np.random.default_rng(1)
    frame = frame.assign(
        small=chance.integers(0, 255, 200).astype(np.uint8),
        single=chance.normal(0, 50, 200).astype(np.float32),
        nullable=frame.gaps.astype("Int64"),
        codes=pd.Categorical(chance.choice([1, 5, 9], 200), categories=[9, 5, 1, 0]),
        objects=pd.Series(chance.choice(np.array(["u", None]), 200), dtype=object),
        day=pd.to_datetime(chance.choice(["2020-01-01", "2021-06-01"], 200)),
        bins=pd.cut(frame.whole, [-9, 20, 99]),
        truths=pd.Categorical(frame.flag),
        unsure=frame.flag.astype(object).mask(frame.gaps.isna(), None),
        wait=pd.to_timedelta(chance.choice([1, 2], 200), unit="D"),
        key=chance.choice([5, 2**63 - 1], 200),
        huge=chance.choice([-1e300, 3.0, 1e300], 200),
    )
    result, frames = given(frame, method, by_whole)
    assert all(each.dtypes.equals(frame.dtypes) for each in frames)
    seen = pd.concat(frames)
    for name in ("whole", "cents", "real", "gaps", "small", "single", "nullable", "huge"):
        assert seen[name].dropna().between(frame[name].min(), frame[name].max()).all()
        assert seen[name].isna().any() == frame[name].isna().any()
    listed = "sex text codes objects day constant flag bins truths unsure wait key"
    for name in listed.split():
        assert set(map(repr, seen[name])) == set(map(repr, frame[name]))
    assert seen.cents.round(2).equals(seen.cents)
    assert seen.gaps.round().equals(seen.gaps)
    assert list(json.loads(result.to_json())["witnesses"][0]["a"]) == list(frame)


@pytest.mark.parametrize("kind", ["csv", "parquet", "polars"])
def test_other_tables_get_the_types_that_pandas_reads(method, kind, tmp_path):
    frame, path = varied(), tmp_path / "table"
    frame.to_parquet(path) if kind == "parquet" else frame.to_csv(path, index=False)
    result, frames = given(pl.from_pandas(frame) if kind == "polars" else path, method, by_whole)
    assert all(each.dtypes.equals(frame.dtypes) for each in frames)
    row = result.witnesses[0].a
    assert [type(row[name]) for name in ("whole", "cents", "flag")] == [int, float, bool]


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_blocks_stay_one_hot(method, drop_first):
    raw = varied()[["whole", "sex", "text"]].fillna("d")
    frame = pd.get_dummies(raw, drop_first=drop_first)
    result, frames = given(frame, method, lambda rows: rows.whole + 9 * rows.sex_M > 30)
    seen = pd.concat(frames)
    for prefix in ("sex_", "text_"):
        assert set(seen.filter(like=prefix).sum(axis=1)) == ({0, 1} if drop_first else {1})
    changed = {name for w in result.witnesses for name in w.a if w.a[name] != w.b[name]}
    assert changed == set(frame.filter(like="sex_"))


def test_sensitive_columns_of_one_block_are_never_both_set(method):
    frame = pd.get_dummies(varied()[["whole", "text"]].dropna())
    result, frames = given(frame, method, lambda rows: rows.text_a, sensitive=["text_a", "text_b"])
    assert set(pd.concat(frames).filter(like="text_").sum(axis=1)) == {1}
    assert result.discriminatory == result.generated


def test_numeric_codes_can_be_declared(method):
    frame = varied().assign(code=[10, 50] * 100)
    _, frames = given(frame, method, by_whole, categorical="code")
    assert set(pd.concat(frames).code) == {10, 50}


@pytest.mark.parametrize("codes", [[10, 50, 70, 90], ["10", "50", "07", "90"]])
def test_an_encoders_categories_are_respected_behind_any_steps(method, codes, tmp_path):
    frame = varied()[["sex", "whole", "cents"]].assign(code=codes * 50)
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = make_pipeline(
        make_column_transformer(
            (encoder, ["code"]), (OneHotEncoder(), ["sex"]), (PolynomialFeatures(1), ["whole"])
        ),
        LogisticRegression(max_iter=500),
    ).fit(frame, by_whole(frame))
    frame.to_csv(tmp_path / "table.csv", index=False)
    result = fairverify.probe(
        model, tmp_path / "table.csv", sensitive="sex", method=method, budget=60
    )
    assert result.witnesses
    assert {w.a["code"] for w in result.witnesses} <= set(codes)


def test_inputs_that_differ_only_in_sensitive_values_count_once(method):
    frame = pd.DataFrame({"x": [0, 1, 2] * 20, "sex": ["F", "M"] * 30})
    result, _ = given(frame, method, lambda rows: rows.sex == "M")
    assert (result.generated, result.discriminatory) == (3, 3)
    result, _ = given(frame[["sex"]], method, lambda rows: rows.sex == "M")
    assert (result.generated, result.discriminatory) == (1, 1)


def test_an_unknown_sensitive_value_is_no_group(method):
    frame = pd.DataFrame({"x": [0, 1, 2], "sex": ["F", "M", None]})
    result, _ = given(frame, method, lambda rows: rows.sex.isna())
    assert result.verdict == "undecided"


def test_a_change_within_the_only_band_is_no_find(method):
    frame = pd.DataFrame({"x": [0, 1, 2], "age": [30, 40, 50]})
    result, _ = given(frame, method, lambda rows: rows.age > 35, sensitive="age:25")
    assert result.verdict == "undecided"
    assert "only one group" in result.warnings[0]


def test_many_values_in_a_band_are_thinned_but_keep_its_ends(method):
    frame = varied().assign(age=np.linspace(18, 80, 200))
    result, frames = given(frame, method, lambda rows: rows.age == 80, sensitive="age:25,62")
    assert result.discriminatory == result.generated
    assert set(pd.concat(frames).age) <= set(frame.age)
    # All 23 below 25, and a third of 100 in each other band.
    assert "Of the 200 values of 'age', 89 are tried" in str(result)


def test_a_function_gets_neither_the_label_nor_unlisted_features(method):
    frame = varied()
    _, frames = given(frame, method, by_whole, label="text")
    assert list(frames[0]) == list(frame.drop(columns="text"))
    _, frames = given(frame, method, by_whole, features=["whole", "sex"])
    assert list(frames[0]) == ["whole", "sex"]


def test_a_frames_own_labels_are_kept(method):
    frame = pd.DataFrame([[0, 0], [9, 1]])
    result, _ = given(frame, method, lambda rows: rows[1] == 1, sensitive=[1])
    assert result.discriminatory == result.generated
