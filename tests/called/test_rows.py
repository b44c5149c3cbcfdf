"""What a called model is given: the table's rows, and rows put together from their values."""

import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fairverify
from fairverify import InputError
from fairverify._binding.load import load
from fairverify._binding.people import people_of
from fairverify._options import Options
from fairverify._sources.tables import opening


def rule(rows):
    return rows["income"] + 6_000 * (rows["sex"] == "Male") + 100 * rows["age"] > 58_000


def recording(frames):
    def model(rows):
        frames.append(rows)
        return rule(rows)

    return model


def test_a_function_gets_the_users_own_frame(people, audit):
    people = people.assign(
        day=pd.Timestamp("2020-01-01"),
        band=pd.cut(people["age"], [0, 30, 99]),
        gaps=people["age"].astype("Int8").mask(people["age"] > 70),
        lists=[[1]] * len(people),
        mass=2,
    ).set_axis(np.arange(len(people))[::-1] * 3)
    audit(recording(frames := []), people, label="approved", weight="mass")
    pd.testing.assert_frame_equal(frames[-1], people.drop(columns=["approved", "mass"]))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_gives_what_pandas_reads(people, audit, kind, tmp_path):
    old, path = people["age"] > 70, tmp_path / "table"
    people = people.assign(
        flag=old,
        gaps=people["age"].mask(old),
        text=people["job"].mask(old),
        key=2**62 + people["age"],
    )
    if kind == "parquet":
        people.assign(
            day=pd.Timestamp("2020-01-01"), kind=people["job"].astype("category")
        ).to_parquet(path)
    else:
        people.assign(code=people["age"].astype(str).mask(old, "?")).to_csv(path, index=False)
    audit(recording(frames := []), path)
    expected = pd.read_parquet(path) if kind == "parquet" else pd.read_csv(path)
    pd.testing.assert_frame_equal(frames[-1].fillna({"text": "-"}), expected.fillna({"text": "-"}))


def test_a_failure_names_the_cell_that_made_text_of_numbers(people, audit, tmp_path):
    ages = people["age"].astype(str).mask(people.index == 3, "?")
    people.assign(age=ages).to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match=r"fails when called.*Line 5 .* column 'age' holds '\?'"):
        audit(rule, path)


def test_rows_are_called_in_batches_unless_the_model_needs_all(people, assert_rates, monkeypatch):
    monkeypatch.setattr(opening, "BATCH_ROWS", 250)
    assert_rates(recording(frames := []), people, rule(people))
    assert [len(frame) for frame in frames[-3:]] == [250, 250, 100]

    def top_third(rows):
        return rows["income"].rank(pct=True) > 2 / 3

    assert_rates(top_third, people, top_third(people))
    assert "whole table at once" in fairverify.exact(top_third, people, sensitive="sex").warnings[0]
    with pytest.raises(InputError, match="other rows of a batch"):
        fairverify.exact(top_third, people, sensitive="sex", population="independent")


def test_dummies_and_arrays(people, y, assert_rates):
    dummies = pd.get_dummies(people[["income", "job", "sex"]], drop_first=True)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(dummies, y)
    assert_rates(model, people, model.predict(dummies))
    rows = people[["age", "income", "debt"]].to_numpy()
    assert_rates(
        model.fit(rows, y), people.drop(columns="job"), model.predict(rows), label="approved"
    )
    with pytest.raises(InputError, match="looks like the label"):
        assert_rates(model, people[["sex", "income", "debt", "approved"]], y)


def test_guesses_that_the_table_speaks_against(people, y, audit, tmp_path):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(
        people[["job"]], people["job"] == "nurse"
    )
    lenient = {"max_gap": 1, "min_ratio": 0}
    assert audit(model, people, **lenient).verdict == "holds"
    assert (
        audit(model, people.assign(job=people["job"].str.title()), **lenient).verdict == "undecided"
    )
    upside_down = audit(lambda rows: 1 - rule(rows), people, label="approved", **lenient)
    assert upside_down.verdict == "undecided"
    (path := tmp_path / "padded.csv").write_text(people.to_csv(index=False).replace(",", ", "))
    assert audit(rule, path, **lenient).verdict == "undecided"
    assert audit(rule, path, as_is="*", **lenient).verdict == "holds"


def test_columns_that_are_not_as_in_training(people, x, y, audit):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    assert not audit(model, people).to_dict()["doubts"]
    thousands = people.assign(income=people["income"] / 1000)
    gap = {"metric": "statistical_parity"}
    report = audit(model, thousands, **gap)
    assert report.verdict == "undecided"
    assert "--as-is income" in report.warnings[0]
    assert audit(model, thousands, as_is="income", **gap).verdict == "holds"
    model.fit(x.to_numpy(), y)
    assert audit(model, people[["sex", "income", "age", "debt"]], **gap).verdict == "undecided"


def test_a_copy_of_the_attribute_is_not_pooled_away(people):
    people["code"] = np.where(people["sex"] == "Male", 7, 3)
    options = {"sensitive": "sex", "population": "independent", "pooled": True, "features": "code"}
    assert fairverify.exact(lambda rows: rows["code"] > 5, people, **options).verdict == "violated"
    people.loc[:9, "code"] = 10 - people["code"]
    assert fairverify.exact(lambda rows: rows["code"] > 5, people, **options).verdict == "undecided"


def test_independent_draws_bound_the_rate_over_all_combinations(people):
    table = people[:40][["sex", "age", "income"]]
    report = fairverify.exact(
        rule, table, sensitive="sex", population="independent", precision=0.04
    )
    assert report.basis == "sampled"
    for group in report.populations["independent"].groups:
        own = table[table["sex"] == group.group["sex"]]
        every = pd.DataFrame(
            itertools.product(own["age"], own["income"]), columns=["age", "income"]
        )
        rate = Fraction(int(rule(every.assign(**group.group)).sum()), len(every))
        sampled, proved = group.sampled["positive"], group.rates["positive"]
        assert (proved.lower, proved.upper) == (0, 1)
        assert sampled.lower <= rate <= sampled.upper <= sampled.lower + 0.04


def test_drawn_rows_keep_their_types_and_one_hot_blocks(people):
    table = pd.get_dummies(people, columns=["job"]).assign(band=pd.cut(people["age"], [0, 30, 99]))
    fairverify.exact(recording(frames := []), table, sensitive="sex", population="network")
    assert frames[-1].dtypes.equals(table.dtypes)
    assert set(frames[-1].filter(like="job_").sum(axis=1)) == {1}
    assert set(frames[-1]["income"]) <= set(table["income"])


def test_individual_flips_the_rows(people):
    result = fairverify.individual(rule, people, sensitive="sex")
    flips = rule(people.assign(sex="Male")) != rule(people.assign(sex="Female"))
    assert (result.verdict, result.rows_flipped) == ("violated", flips.sum())
    for witness in result.witnesses:
        assert rule(pd.DataFrame([witness.a, witness.b])).tolist() == [False, True]
    young = fairverify.individual(rule, people, sensitive="sex", assume="age < 30")
    assert young.rows_flipped == (flips & (people["age"] < 30)).sum()

    own, others = rule(people), np.where(people["age"] < 40, [[40], [74]], [[18], [39]])
    flips = np.any([rule(people.assign(age=ages)) != own for ages in others], axis=0)
    assert fairverify.individual(rule, people, sensitive="age:40").rows_flipped == flips.sum()


@pytest.mark.parametrize("features", [None, ["income"]])
def test_individual_never_holds_for_a_called_model(people, features):
    result = fairverify.individual(
        lambda rows: rows["income"] > 50_000, people, sensitive="sex", features=features
    )
    assert (result.verdict, result.rows_flipped) == ("undecided", 0)


def test_the_page_of_a_called_model(people, tmp_path):
    fairverify.exact(rule, people, sensitive="sex", html=tmp_path / "page.html")
    assert "is not a supported tree or additive model" in (tmp_path / "page.html").read_text()


def test_decisions_and_scores_of_either_access(people, x, y, tree):
    for model in (tree, make_pipeline(StandardScaler(), LogisticRegression())):
        options = Options.of({"sensitive": "sex", "positive": 0})
        found = people_of(load(model.fit(x, y), people, options, may_call=True), options)
        np.testing.assert_array_equal(found.favoured, model.predict(x) == 0)
        np.testing.assert_array_equal(-found.scores.values, model.predict_proba(x)[:, 1])
        assert found.scores.lower_is_better
