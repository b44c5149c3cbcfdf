"""The doubts that stop `holds` for trees and a table stop it for the other kinds of input too."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairverify

BY_SEX = {"sensitive": "sex", "positive": 1}
RESCALINGS = {
    "standardised": lambda x: (x - x.mean()) / x.std(),
    "thousands": lambda x: x.assign(income=x["income"] / 1000, debt=x["debt"] / 1000),
    "logarithms": lambda x: x.assign(income=np.log(x["income"]), debt=np.log(x["debt"])),
}


def population_of(table, tmp_path, **options):
    fairverify.population(table, sensitive="sex", out=tmp_path / "people.toml", **options)
    return tmp_path / "people.toml"


def assert_in_doubt(result, cause):
    assert (result.verdict, result.exit_code) == ("undecided", 3)
    assert cause in " ".join(result.to_dict()["doubts"])


@pytest.fixture
def late():
    """Being late is bad. 84% against 90% is within the limits; 16% against 10% is not."""
    late = np.r_[np.arange(2000) < 1800, np.arange(2000) < 1680].astype(int)
    return pd.DataFrame({"sex": np.repeat(["F", "M"], 2000), "late": late, "repaid": 1 - late})


@pytest.mark.parametrize("rescale", RESCALINGS.values(), ids=RESCALINGS)
def test_a_called_model_of_rescaled_columns(people, x, y, rescale, tmp_path):
    model = LogisticRegression(max_iter=500).fit(rescale(x), y)
    file = population_of(people[["sex", *x]], tmp_path)
    assert_in_doubt(fairverify.exact(model, file, **BY_SEX), "another scale")
    assert_in_doubt(fairverify.exact(model, people, threshold=0.4, **BY_SEX), "another scale")
    assert_in_doubt(fairverify.exact(model, people, as_is="sex", **BY_SEX), "--as-is")
    # These few get the other outcome.
    people.loc[:3, "income"] = 1
    assert_in_doubt(fairverify.audit(people, model=model, **BY_SEX), "another scale")
    assert fairverify.audit(people, model=model, as_is="*", **BY_SEX).verdict == "holds"


def test_a_population_far_from_a_scaler(people, x, y, tmp_path):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x / 1000, y)
    file = population_of(people[["sex", *x]], tmp_path)
    assert_in_doubt(fairverify.exact(model, file, **BY_SEX), "in training")


@pytest.mark.parametrize("last", [LogisticRegression(), KNeighborsClassifier(3)])
def test_a_rare_outcome_or_flag_is_no_doubt(people, x, last, tmp_path):
    x = x.assign(flag=(x.index < 5).astype(int))
    model = make_pipeline(StandardScaler(), last).fit(x, x["debt"] > 1_500)
    table = x.assign(sex=people["sex"])
    for data in (table, population_of(table, tmp_path)):
        assert not fairverify.exact(model, data, **BY_SEX).to_dict()["doubts"]


@pytest.mark.parametrize("marker", [-1, 0.5])
def test_a_marker_that_a_file_forgot(people, y, xgboost, marker, tmp_path):
    people["income"] = (people["income"] / 1000).clip(lower=25).mask(lambda own: own > 55, marker)
    xgboost.set_params(missing=marker).fit(people[["age", "income", "debt"]], y)
    xgboost.save_model(path := tmp_path / "model.json")
    with pytest.raises(fairverify.InputError, match=f"--missing {marker}"):
        fairverify.exact(path, people, **BY_SEX)
    file = population_of(people[["sex", "age", "income", "debt"]], tmp_path)
    assert_in_doubt(fairverify.exact(path, file, **BY_SEX), f"--missing {marker}")
    assert fairverify.exact(path, file, missing=marker, **BY_SEX).verdict == "violated"


def test_a_population_whose_named_label_runs_against_the_class(late, tree, tmp_path):
    tree.fit(late[["late"]], late["late"])
    file = population_of(late, tmp_path, label="repaid")
    options = {"sensitive": "sex", "metric": "disparate_impact"}
    assert_in_doubt(fairverify.exact(tree, file, label_positive=1, **options), "--positive")


def test_two_spellings_in_a_population(late, tree, tmp_path):
    tree.fit(late[["late"]], late["late"])
    late.loc[::10, "sex"] += "."
    late["pay"] = np.resize([">50K", "<=50K", ">50K."], len(late))
    file = population_of(late, tmp_path)
    assert_in_doubt(fairverify.exact(tree, file, **BY_SEX), "'F.'")
    assert fairverify.exact(tree, file, as_is="sex", **BY_SEX).verdict == "holds"
    file = population_of(late, tmp_path, label="pay", label_positive=">50K")
    with pytest.raises(fairverify.InputError, match=r"'>50K\.'"):
        fairverify.exact(tree, file, label="pay", label_positive=">50K", **BY_SEX)


def test_scores_that_may_be_risks(late):
    options = {"scores": "late", "threshold": 0.5, "sensitive": "sex"}
    (warning,) = fairverify.audit(late, **options).warnings
    assert "--lower-is-better" in warning
    assert not fairverify.audit(late, as_is="late", **options).warnings
    assert fairverify.audit(late, lower_is_better=True, **options).verdict == "violated"
    assert_in_doubt(fairverify.audit(late, label="repaid", **options), "upside down")


def test_an_audit_gate_does_not_pass_in_doubt(late, tmp_path):
    options = {"decisions": "late", "sensitive": "sex"}
    (path := tmp_path / "before.json").write_text(fairverify.audit(late, **options).to_json())
    assert fairverify.audit(late, baseline=path, **options).exit_code == 0
    report = fairverify.audit(late, baseline=path, label="repaid", **options)
    assert_in_doubt(report, "upside down")
    assert str(report).startswith("GATE UNDECIDED")


@pytest.mark.parametrize(("rows", "miscoded"), [(40, 5), (60, 8), (600, 80)])
def test_a_copy_with_an_eighth_miscoded(people, tree, rows, miscoded):
    table = people.iloc[:rows].copy()
    table["c7"] = ((table["sex"] == "Male") ^ (table.index < miscoded)).astype(int)
    tree.fit(table[["c7", "debt"]], table["c7"])
    assert_in_doubt(fairverify.individual(tree, table, sensitive="sex"), "--same-as c7=sex")


def test_a_condition_that_keeps_one_spelling_of_two(late):
    late["site"] = np.resize(["North", "north", "South"], len(late))
    options = {"decisions": "late", **BY_SEX}
    (warning,) = fairverify.audit(late, given="site == 'North'", **options).warnings
    assert "'north'" in warning
    assert not fairverify.audit(late, given="site != 'South'", **options).warnings


def test_a_population_for_a_file_without_category_names(people, xgboost, tmp_path):
    """XGBoost codes the grades 1 to 3 as 0 to 2, and a slice of its trees forgets that."""
    grade = np.where(people["age"] < 45, 1, np.where(people["sex"] == "Male", 2, 3))
    table = people[["sex"]].assign(grade=pd.Categorical(grade))
    xgboost.set_params(enable_categorical=True).fit(table[["grade"]], grade == 2)
    xgboost.get_booster()[:4].save_model(path := tmp_path / "model.json")
    file = population_of(table.assign(grade=grade), tmp_path)
    with pytest.raises(fairverify.InputError, match="--categories grade"):
        fairverify.exact(path, file, **BY_SEX)
    named = fairverify.exact(path, file, categories={"grade": ["1", "2", "3"]}, **BY_SEX)
    assert named.verdict == "violated"


def test_a_population_that_writes_gaps_as_a_number(people, x, y, lightgbm, tmp_path):
    x = x.assign(income=x["income"].where(x["income"] < 55_000))
    lightgbm.fit(x, y)
    file = population_of(x.fillna(-999).assign(sex=people["sex"]), tmp_path)
    assert_in_doubt(fairverify.exact(lightgbm, file, **BY_SEX), "--na income=-999")


def test_the_zero_of_a_standardised_column_is_no_marker(people, xgboost, tmp_path):
    gain = (people["debt"] - 18_000).clip(lower=0) + 5_000 * (people["debt"] > 18_000)
    x = pd.DataFrame({"gain": (gain - gain.mean()) / gain.std()})
    xgboost.fit(x, gain > 6_000).save_model(path := tmp_path / "model.json")
    assert not fairverify.exact(path, x.assign(sex=people["sex"]), **BY_SEX).to_dict()["doubts"]
