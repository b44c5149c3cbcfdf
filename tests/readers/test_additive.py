"""Linear models, EBMs and scorecards, read as ensembles and compared with their libraries."""

import itertools
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_reads

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = ["age", "debt", "job"]


def applicants(rows=400):
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], rows)
    table = pd.DataFrame(
        {
            "sex": sex,
            "age": rng.integers(2, 8, rows) * 10 + 5 * (sex == "M"),
            "debt": rng.choice([-9, 0.5, 1.25, 3.1, 7.7, np.nan], rows),
            "job": rng.choice(["clerk", "nurse", "welder"], rows).astype(object),
        }
    )
    score = table.age / 20 - table.debt.fillna(9).abs() / 4 + (table.job == "nurse")
    return table.assign(y=(score + rng.normal(0, 0.7, rows) > 1.4).astype(int))


PEOPLE = applicants()
X, Y = PEOPLE[INPUTS], PEOPLE["y"]


def behind_steps(classifier, numbers=None):
    scaled = make_pipeline(SimpleImputer(add_indicator=True), numbers or StandardScaler())
    steps = make_column_transformer((scaled, ["age", "debt"]), (OneHotEncoder(), ["job"]))
    return make_pipeline(steps, classifier).fit(X, Y)


def ebm(inputs=X, **settings):
    glassbox = pytest.importorskip("interpret.glassbox")
    quick = {"outer_bags": 1, "max_rounds": 30, "n_jobs": 1, "learning_rate": 0.3}
    return glassbox.ExplainableBoostingClassifier(**quick, **settings).fit(inputs, Y)


def binning(**settings):
    return pytest.importorskip("optbinning").BinningProcess(INPUTS, **settings)


def scorecard(**settings):
    card = pytest.importorskip("optbinning").Scorecard(binning(**settings), LogisticRegression())
    return card.fit(X, Y, metric_special="empirical", metric_missing="empirical")


def brute_force(decide, table, inputs):
    """Each sex's rate where its columns are independent."""
    rates = []
    for _, group in table.groupby("sex"):
        counts = [group[name].value_counts(dropna=False) for name in inputs]
        rows = pd.DataFrame(itertools.product(*(each.index for each in counts)), columns=inputs)
        weights = np.prod([*itertools.product(*counts)], axis=1)
        rates.append(Fraction(int(weights @ decide(rows)), int(weights.sum())))
    return rates


def assert_proved(model, table=PEOPLE, inputs=INPUTS, decide=None, width=1e-3, **options):
    decide = decide or model.predict
    options = {"population": ["independent", "observed"], "tolerance": 1e-3, **options}
    options["as_is"] = "debt" if "debt" in table else None
    report = fairverify.exact(model, table, sensitive="sex", positive=1, **options).to_dict()
    assert report["model"]["access"] != "called", report["model"]
    assert not report["doubts"]
    decided = pd.Series(decide(table[inputs])).groupby(table["sex"])
    expected = {
        "observed": [Fraction(int(group.sum()), len(group)) for _, group in decided],
        "independent": brute_force(decide, table, inputs),
    }
    for name, rates in expected.items():
        for group, rate in zip(report["populations"][name]["groups"], rates, strict=True):
            low, high = (Fraction(group["rates"]["positive"][end]) for end in ("lower", "upper"))
            assert low <= rate <= high <= low + width


MODELS = {
    "logistic": lambda: behind_steps(LogisticRegression()),
    "binned": lambda: behind_steps(LogisticRegression(), KBinsDiscretizer(3, strategy="uniform")),
    "ridge": lambda: behind_steps(linear_model.RidgeClassifier()),
    "sparse weights": lambda: behind_steps(linear_model.SGDClassifier(penalty="l1", alpha=0.05)),
    "svm": lambda: behind_steps(LinearSVC()),
    "discriminant": lambda: behind_steps(LinearDiscriminantAnalysis()),
    "ebm": lambda: ebm(interactions=2),
    "scorecard": lambda: scorecard(special_codes=[-9]),
}


@pytest.mark.parametrize("name", MODELS)
def test_rates_hold_brute_force(name):
    assert_proved(MODELS[name]())


@pytest.mark.parametrize("name", ["logistic", "svm", "ebm", "scorecard"])
def test_threshold(name):
    model = MODELS[name]()

    def decide(rows):
        is_margin = name == "svm"
        scores = model.decision_function(rows) if is_margin else model.predict_proba(rows)[:, 1]
        return scores >= 0.7

    assert_proved(model, decide=decide, threshold=0.7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ebm(interactions=[(0, 1), (1, 2), (0, 1, 2)]),
        lambda: scorecard(special_codes={"no file": [-9], "zero": 0}),
        lambda: scorecard(selection_criteria={"iv": {"strategy": "highest", "top": 2}}),
        lambda: make_pipeline(binning(), DecisionTreeClassifier(max_depth=3)).fit(X, Y),
    ],
)
def test_bins_at_every_cut(make):
    assert_reads(make(), X)


@pytest.mark.parametrize("name", ["logistic", "ebm", "scorecard"])
def test_certificates_exports_and_proxies(name, tmp_path):
    model, options = MODELS[name](), {"sensitive": "sex", "positive": 1, "as_is": "debt"}
    fairverify.exact(model, PEOPLE, certificate=tmp_path / "proof.json", **options)
    assert fairverify.check(tmp_path / "proof.json", model, PEOPLE).exit_code == 0
    fairverify.export(model, PEOPLE, format="pcsp", out=tmp_path / "pat", **options)
    assert len([*(tmp_path / "pat").glob("*.pcsp")]) == 2
    assert "age" in str(fairverify.proxies(model, PEOPLE, **options))


def test_ebm_of_numbered_categories_and_of_an_array():
    table = PEOPLE.assign(job=pd.factorize(PEOPLE["job"])[0])
    kinds = ["continuous", "continuous", "nominal"]
    assert_proved(ebm(table[INPUTS], interactions=0, feature_types=kinds), table)
    unnamed = ebm(table[INPUTS].to_numpy(), interactions=0)
    assert_proved(unnamed, table, decide=lambda x: unnamed.predict(x.to_numpy()), features=INPUTS)


def test_bins_of_an_array():
    names, rows = ["age", "debt"], X[["age", "debt"]].to_numpy()
    process = pytest.importorskip("optbinning").BinningProcess(["first", "second"])
    model = make_pipeline(process, LogisticRegression()).fit(rows, Y)
    assert_proved(model, PEOPLE, names, lambda x: model.predict(x.to_numpy()), features=names)


def by_hand(weights, intercept):
    """On all rows of 0, 1 and 2, so that many scores lie on the cut-off."""
    inputs = list("abcde"[: len(weights)])
    rows = pd.DataFrame(itertools.product(range(3), repeat=len(inputs)), columns=inputs)
    model = LogisticRegression().fit(rows, rows["a"] > 0)
    model.classes_ = np.array([0, 1])
    model.coef_, model.intercept_ = np.array([weights], float), np.array([intercept], float)
    return model, rows.assign(sex=np.where(rows.index % 4, "F", "M")), inputs


def test_exact_ties_are_settled():
    assert_proved(*by_hand([1, -2, 0.5, 3], -2), width=0, tolerance=0)


@pytest.mark.parametrize("weights", [[0.1, 0.2, -0.3], [0.1, 0.7, -0.3, -0.2, 0.4]])
def test_near_ties_fall_as_in_the_library(weights):
    model, table, inputs = by_hand(weights, -0.3)
    options = {"population": ["observed", "independent"], "time_limit": 1, "positive": 1}
    report = fairverify.exact(model, table, sensitive="sex", **options)
    decided = pd.Series(model.predict(table[inputs])).groupby(table["sex"])
    observed = [group.rates["positive"].lower for group in report.populations["observed"].groups]
    assert observed == [Fraction(int(group.sum()), len(group)) for _, group in decided]
    truths = brute_force(model.predict, table, inputs)
    for group, rate in zip(report.populations["independent"].groups, truths, strict=True):
        assert group.rates["positive"].lower <= rate <= group.rates["positive"].upper


def test_many_values_make_few_splits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3_000, 2)), columns=["a", "b"])
    model = LogisticRegression().fit(table, table.a + table.b > 0)
    table["sex"] = np.where(table.index % 2, "F", "M")
    report = fairverify.exact(model, table, sensitive="sex", positive=True, tolerance=1e-2)
    (a, b), intercept = model.coef_[0], model.intercept_
    groups = report.populations["independent"].groups
    for group, (_, rows) in zip(groups, table.groupby("sex"), strict=True):
        wins = np.add.outer(a * rows.a.to_numpy(), b * rows.b.to_numpy()) + intercept > 0
        rate = Fraction(int(wins.sum()), wins.size)
        assert group.rates["positive"].lower <= rate <= group.rates["positive"].upper
        assert group.rates["positive"].upper - group.rates["positive"].lower <= 1e-2


def test_a_linear_term_needs_listed_values():
    with pytest.raises(fairverify.InputError, match="linear in 'age', 'debt'"):
        read_model(MODELS["logistic"](), ReadOptions())


def test_no_proof_beyond_the_tables_values():
    """No income in the table is near enough to the cut-off for sex to matter, but others are."""
    table = pd.DataFrame({"income": [10.0, 20, 80, 90] * 10, "male": [0] * 20 + [1] * 20})
    model = LogisticRegression().fit(table, table.income > 50)
    model.coef_, model.intercept_ = np.array([[1.0, 5.0]]), np.array([-50.0])
    assert fairverify.individual(model, table, sensitive="male").verdict != "holds"


def test_a_model_of_rescaled_columns_does_not_pass():
    raw = PEOPLE[["age"]] * 1_000.0
    model = LogisticRegression().fit((raw - raw.mean()) / raw.std(), Y)
    report = fairverify.exact(model, raw.assign(sex=PEOPLE.sex), sensitive="sex", positive=1)
    assert report.verdict == "undecided"


def test_the_libraries_are_imported_only_for_their_models(tmp_path):
    skops.io.dump(MODELS["logistic"](), tmp_path / "model.skops")
    PEOPLE.to_csv(tmp_path / "people.csv")
    script = (
        "import sys, fairverify\n"
        "fairverify.exact('model.skops', 'people.csv', sensitive='sex', population='observed')\n"
        "assert not {'interpret', 'optbinning'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
