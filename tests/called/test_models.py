"""Models that cannot be read get the rates of their own `predict`."""

import pickle
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import all_estimators

import fairverify
from fairverify import InputError
from fairverify._models.readers import scikit_trees
from tests.support.cli import run


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


def rates(report, population="observed"):
    groups = report.populations[population].groups
    return {each.group["sex"]: Fraction(str(each.rates["positive"].lower)) for each in groups}


def test_every_classifier_of_scikit_learn(people, x, y, assert_rates):
    inputs = (x - x.min()) / x.std()
    table, tried = inputs.assign(sex=people["sex"])[:150], []
    for name, kind in all_estimators("classifier"):
        try:
            with warnings.catch_warnings(action="ignore"):
                model = kind().fit(inputs[:150], y[:150])
        except TypeError:
            # It needs another estimator as an argument.
            continue
        assert_rates(model, table, model.predict(inputs[:150]), groups=table["sex"])
        tried.append(name)
    assert len(tried) > 30


class Ratio(TransformerMixin, BaseEstimator):
    def fit(self, rows, labels=None):
        return self

    def transform(self, rows):
        return rows.assign(ratio=rows["debt"] / rows["income"])


class Wrapper:
    def __init__(self, model):
        self.model = model

    def predict(self, rows):
        return np.where(self.model.predict(rows), "yes", "no").tolist()


def test_a_model_that_names_no_inputs_gets_those_of_a_model_inside(people, x, y, tree, audit):
    model = make_pipeline(Ratio(), tree).fit(x, y)
    expected = rates(audit(lambda rows: model.predict(x), people))
    for each in (model, Wrapper(model), model.predict):
        report = audit(each, people)
        assert rates(report) == expected
        assert "--features" in [guess["settle_with"] for guess in report.to_dict()["guesses"]]


def test_the_report_says_that_it_was_called_and_why(people, x, y, tree):
    model = make_pipeline(PowerTransformer(), tree).fit(x, y)
    report = fairverify.exact(model, people, sensitive="sex", label="approved")
    facts = report.to_dict()["model"]
    assert list(report.populations) == ["observed"]
    assert facts["access"] == "called"
    assert "PowerTransformer" in facts["reason"]
    assert "PowerTransformer" in str(report)
    read = fairverify.exact(tree.fit(x, y), people, sensitive="sex")
    assert read.to_dict()["model"]["access"] == "read"


def test_a_reading_that_differs_from_predict_is_said(people, x, y, tree, assert_rates, monkeypatch):
    honest = scikit_trees.stored_tree

    def misread(stored):
        read, nodes = honest(stored)
        read.value = read.value[:, ::-1]
        return read, nodes

    monkeypatch.setattr(scikit_trees, "stored_tree", misread)
    tree.fit(x, y)
    assert_rates(tree, people, tree.predict(x))
    report = fairverify.exact(tree, people, sensitive="sex")
    assert "differs from its own predict" in report.warnings[0]
    assert "DIFFERS" in str(report).partition("Table")[0]
    with pytest.raises(InputError, match="differs from its own predict"):
        fairverify.envelope(tree, people, sensitive="sex")


def test_what_needs_trees_names_the_step(people, x, y, tree, tmp_path):
    model = make_pipeline(PowerTransformer(), tree).fit(x, y)
    with pytest.raises(InputError, match=r"PowerTransformer.*needs its trees"):
        fairverify.envelope(model, people, sensitive="sex")
    with pytest.raises(InputError, match=r"--certificate.*PowerTransformer"):
        fairverify.exact(model, people, sensitive="sex", certificate=tmp_path / "proof.json")
    for options in ({"paths": True}, {"population": "per-split"}):
        with pytest.raises(InputError, match="single tree"):
            fairverify.exact(model, people, sensitive="sex", **options)


def test_a_threshold_cuts_any_score(people, x, y, assert_rates, audit):
    regressor = LinearRegression().fit(x[["age", "debt"]], x["income"])
    scores = regressor.predict(x[["age", "debt"]])
    assert_rates(regressor, people, scores >= 51_000, threshold=51_000)
    assert_rates(regressor, people, scores < 51_000, threshold=51_000, positive=0)
    with pytest.raises(InputError, match="--threshold"):
        audit(regressor, people)
    model = logistic().fit(x, y)
    assert_rates(model, people, model.predict_proba(x)[:, 1] >= 0.9, threshold=0.9)
    model = make_pipeline(StandardScaler(), LinearSVC()).fit(x, y)
    assert_rates(model, people, model.decision_function(x) >= -1, threshold=-1)
    assert_rates(lambda rows: rows["age"], people, people["age"] >= 40, threshold=40)


def test_one_class_against_the_rest(people, x, tree, assert_rates, audit):
    people["grade"] = np.array(["C", "A", "B"])[np.digitize(x["income"], [45_000, 55_000])]
    tree.set_params(max_depth=2).fit(
        x[["age", "debt"]].assign(income=x["income"] // 8000), people["grade"]
    )
    people["income"] //= 8000
    inputs = people[["age", "debt", "income"]]
    for grade in "AC":
        favoured = tree.predict(inputs) == grade
        assert_rates(tree, people, favoured, positive=grade)
        among = people["grade"] == grade
        assert_rates(tree, people, favoured, positive=grade, label="grade", among=among)
    assert_rates(tree, people, tree.predict_proba(inputs)[:, 0] >= 0.1, positive="A", threshold=0.1)
    with pytest.raises(InputError, match=r"'A', 'B', 'C'\. Name the favourable one"):
        audit(tree, people)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["thresholds", "pipeline", "mixture"])
def test_a_random_model_is_judged_by_its_chances(people, x, y, tree, audit, kind):
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    groups = {"sensitive_features": people["sex"]}
    if kind == "mixture":
        final = ExponentiatedGradient(tree, DemographicParity(), max_iter=3)
    else:
        final = ThresholdOptimizer(estimator=tree, predict_method="predict_proba")
    scaler = StandardScaler().fit(x)
    rows = scaler.transform(x) if kind == "pipeline" else x
    final.fit(rows, y, **groups)
    model = make_pipeline(scaler, final) if kind == "pipeline" else final
    chances = final._pmf_predict(rows, **({} if kind == "mixture" else groups)).clip(0, 1)
    assert ((chances > 0) & (chances < 1)).any()
    for positive in (0, 1):
        by_sex = pd.Series(chances[:, positive]).groupby(people["sex"])
        expected = {sex: sum(map(Fraction, own)) / len(own) for sex, own in by_sex}
        assert rates(audit(model, people, positive=positive)) == expected
    with pytest.raises(InputError, match="decides at random"):
        fairverify.individual(model, people, sensitive="sex")
    if kind != "mixture":
        # fairlearn would refuse everyone, and so treat all jobs alike.
        with pytest.raises(InputError, match="--sensitive-features"):
            audit(model, people, "job")
        by_job = audit(model, people, "job", sensitive_features="sex").populations["observed"]
        clerks = chances[people["job"] == "clerk", 1].mean()
        assert float(by_job.groups[0].rates["positive"]) == pytest.approx(clerks)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda rows: [1, 0], r"returned the shape \(2,\)"),
        (lambda rows: np.ones((len(rows), 2)), "columns 0, 1"),
        (lambda rows: rows["age"] / 100, "returns scores"),
        (lambda rows: rows["sex"].map({"Male": 1}), "missing value"),
        (lambda rows: np.random.default_rng().random(len(rows)) < 0.5, "is random"),
        (LogisticRegression(), "not fitted"),
    ],
)
def test_bad_answers_are_refused(people, audit, model, message):
    with pytest.raises(InputError, match=message):
        audit(model, people)


def test_a_series_in_another_order_is_paired_by_its_labels(people, assert_rates):
    def model(rows):
        return rows.sort_values("debt")["income"] > 50_000

    assert_rates(model, people, people["income"] > 50_000)


def test_files_need_the_same_trust_as_before(people, x, y, tree, tmp_path):
    model, table = make_pipeline(Ratio(), tree).fit(x, y), tmp_path / "people.csv"
    people.to_csv(table, index=False)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    skops.io.dump(model, tmp_path / "model.skops")
    name = f"{Ratio.__module__}.Ratio"
    for file, trust in (("model.pkl", ["--trust-pickle"]), ("model.skops", ["--trust-type", name])):
        arguments = ["exact", tmp_path / file, table, "--sensitive", "sex", "--json"]
        refusal = run(*arguments)
        assert refusal.code == 2
        assert " ".join(trust) in " ".join(refusal.err.split())
        assert run(*arguments, *trust).json["model"]["access"] == "called"
    (tmp_path / "gate.toml").write_text(f'trust-type = ["{name}"]')
    assert "cannot be set" in run(*arguments, "--config", tmp_path / "gate.toml").err
