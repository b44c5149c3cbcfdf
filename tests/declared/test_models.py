"""Every kind of model under a population file, against its own `predict`."""

import random
import re
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support import populations as support
from tests.support.populations import exact_tree, population_file, reported
from tests.support.storm import storm_range
from tests.support.trees import exact_value

NAMES = ["g", "a", "b", "c", "d"]
JOBS = {
    "sex": {"values": ["F", "M"], "counts": [1, 1]},
    "job": [
        {"when": "sex == 'F'", "values": ["a", "b", "c"], "counts": [1, 1, 2]},
        {"values": ["a", "b", float("nan")], "counts": [3, 1, 1]},
    ],
}


@pytest.fixture(scope="module")
def forest():
    """Its cuts lie midway between whole numbers, where the cast to float32 moves them by 1e-7."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 5, (300, 5)), columns=NAMES).assign(g=lambda t: t.g % 2)
    labels = rows.a + rows.b - rows.c + rows.g * rows.d + rng.normal(size=300) > 3
    return RandomForestClassifier(5, max_depth=3, random_state=0).fit(rows, labels.astype(int))


def predicted(model, people):
    return model.predict(pd.DataFrame([person for person, _ in people])[NAMES])


def sampled(report):
    groups = report.populations["declared"].groups
    return {(at, rate): b for at, group in enumerate(groups) for rate, b in group.sampled.items()}


@pytest.mark.parametrize("seed", range(5))
def test_the_search_closes_on_a_rational_population(forest, tmp_path, seed):
    variables = support.random_population(random.Random(seed), 4, rational=True)
    people, file = support.everyone(variables), population_file(tmp_path, variables)
    options = {"sensitive": "g", "label": "y", "given": "a > 0.5 or b <= 2"}
    expected = support.slice_rates(people, predicted(forest, people), options["given"])
    found = reported(fairverify.exact(forest, file, tolerance=0, **options))
    for key, (share, _) in expected.items():
        assert found[key] is None if share is None else abs(exact_value(found[key]) - share) < 1e-6
    for entry in fairverify.export(forest, file, format="prism", out=tmp_path, **options).models:
        value = exact_value(found[int(entry.group["g"]), entry.rate])
        assert storm_range(tmp_path / entry.file) == (value, value)


@pytest.mark.parametrize("seed", range(3))
def test_search_draws_and_calls_agree_with_simulation(forest, tmp_path, monkeypatch, seed):
    variables = support.random_population(random.Random(seed + 20), 4, rational=False)
    file = population_file(tmp_path, variables)
    options = {
        "sensitive": "g",
        "label": "y",
        "given": "d > 1 or g == 1",
        "max_gap": 1,
        "min_ratio": 0,
    }
    proved = reported(fairverify.exact(forest, file, tolerance=0, **options))
    people = support.simulated(variables, random.Random(seed), 4000)
    expected = support.slice_rates(people, predicted(forest, people), options["given"])
    assert all(support.near(proved[key], *own) for key, own in expected.items() if own[1])
    assert all(b.upper - b.lower < 1e-18 for b in proved.values() if b)

    called = fairverify.exact(
        lambda rows: forest.predict(rows[NAMES]), file, precision=0.04, **options
    )
    assert called.to_dict()["model"]["access"] == "called"
    monkeypatch.setattr("fairverify._populations.declared.population._MOST_ENTRIES", 0)
    for report in (called, fairverify.exact(forest, file, precision=0.04, **options)):
        assert {(b.lower, b.upper) for b in reported(report).values() if b} == {(0, 1)}
        assert sampled(report).keys() == {key for key in proved if proved[key]}
        for key, bound in sampled(report).items():
            assert bound.lower <= proved[key].lower <= bound.upper <= bound.lower + 0.04


@pytest.mark.parametrize("out", [6, 40])
def test_an_ensemble_keeps_its_digits_in_a_far_tail(tmp_path, out):
    stumps = RandomForestClassifier(2, bootstrap=False).fit(pd.DataFrame({"x": [0, 1]}), [0, 1])
    means = (-out, -out - 0.125)
    x = [{"normal": {"mean": mean, "sd": 1}} for mean in means]
    file = population_file(
        tmp_path, {"sex": JOBS["sex"], "x": [{"when": "sex_F == 1", **x[0]}, x[1]]}
    )
    report = fairverify.exact(stumps, file, sensitive="sex", certificate=tmp_path / "proof.json")
    with mpmath.workdps(50):
        for at, mean in enumerate(means):
            found = reported(report)[at, "positive"]
            lower, upper = (mpmath.mpf(int(e.p)) / int(e.q) for e in (found.lower, found.upper))
            assert lower <= mpmath.ncdf(mean - 0.5 - 2**-25) <= upper < lower * (1 + 1e-15)
    assert fairverify.check(tmp_path / "proof.json", stumps, file).certified_verdict == "violated"


def test_a_called_model_gets_real_numbers_from_a_rare_group(tmp_path):
    x = {"normal": {"mean": 0, "variance": 1}}
    file = population_file(tmp_path, {"x": x, "u": {"uniform": [0, 1]}, **JOBS})

    def model(rows):
        assert list(rows) == ["x", "u", "sex", "job"]
        return np.where((rows.x % 1 < 0.05) & (rows.u < 0.5) & (rows.job == "a"), "yes", "no")

    report = fairverify.exact(model, file, sensitive="x:20", positive="yes", precision=0.02)
    # Beyond 20, the excess is nearly exponential with rate 20.05; job a has 17 in 40.
    assert (
        sampled(report)[1, "positive"].lower
        < 0.633 * 0.5 * 17 / 40
        < sampled(report)[1, "positive"].upper
    )
    assert (report.verdict, report.basis) == ("violated", "sampled")


def test_a_group_is_exported_with_only_its_own_value(tmp_path):
    """The tree tests only g, so each group can take just one of its two paths."""
    file = population_file(tmp_path, {"g": {"values": [0, 1], "counts": [1, 1]}})
    tree, out = exact_tree(tmp_path, ("g", 0.5, 0, 1)), tmp_path / "out"
    fairverify.export(tree, file, sensitive="g", positive=1, format="smtlib", out=out)
    found = [re.findall(r"info :status (\w+)", f.read_text()) for f in sorted(out.glob("*.smt2"))]
    assert found == [["sat", "unsat"], ["unsat", "sat"]]


def test_a_model_without_names_takes_them_from_features(tmp_path):
    tree = DecisionTreeClassifier().fit([[0, 0], [0, 1]], [0, 1])
    numbers = {"x": {"values": [0, 1], "counts": [1, 3]}, "z": {"value": 0}}
    file = population_file(tmp_path, {**numbers, **JOBS})
    found = reported(fairverify.exact(tree, file, sensitive="sex", features=["z", "x"]))
    assert exact_value(found[0, "positive"]) == Fraction(3, 4)
    for features, message in (([], "have no names"), (["x"], "needs 2 distinct names")):
        with pytest.raises(fairverify.InputError, match=message):
            fairverify.exact(tree, file, sensitive="sex", features=features)


def test_categories_reach_dummies_encoders_and_boosters(tmp_path):
    rows = pd.DataFrame(
        {"sex": ["F", "M"] * 80, "job": ["a", "a", "b", "b", "c", "c", None, None] * 20}
    )
    labels, file = rows.job.isin(["b", "c"]).astype(int), population_file(tmp_path, JOBS)
    encoder = make_column_transformer((OneHotEncoder(), ["sex", "job"]))
    dummies = pd.get_dummies(rows, dummy_na=True)
    for model in (
        exact_tree(tmp_path, ("job_b", 0.5, ("job_c", 0.5, 0, 1), 1)),
        DecisionTreeClassifier().fit(dummies, labels),
        make_pipeline(encoder, DecisionTreeClassifier()).fit(rows, labels),
        LGBMClassifier(n_estimators=9, min_child_samples=2, verbose=-1).fit(
            rows.astype("category"), labels
        ),
    ):
        found = reported(fairverify.exact(model, file, sensitive="sex", tolerance=0))
        assert [exact_value(found[at, "positive"]) for at in (0, 1)] == [
            Fraction(3, 4),
            Fraction(1, 5),
        ]


def test_nothing_holds_while_the_file_speaks_against_a_guess(forest, tmp_path):
    def verdict(model, variables, **options):
        return fairverify.exact(
            model, population_file(tmp_path, variables), max_gap=1, min_ratio=0, **options
        ).verdict

    misspelt = exact_tree(tmp_path, ("job_a", 0.5, ("job_B", 0.5, 1, 0), 0))
    with pytest.raises(fairverify.InputError, match="it may stand for 'b'"):
        verdict(misspelt, JOBS, sensitive="sex")
    listed = {**JOBS, "job": {"values": ["a", "b", "B"], "counts": [1, 1, 0]}}
    assert verdict(misspelt, listed, sensitive="sex", as_is="job", positive=1) == "holds"

    scaled = {"g": {"values": [0, 1], "counts": [1, 1]}, **{n: {"uniform": [0, 4]} for n in "bcd"}}
    scaled["a"] = {"normal": {"mean": 5000, "sd": 100}}
    assert verdict(forest, scaled, sensitive="g") == "undecided"
    assert verdict(forest, scaled, sensitive="g", as_is="a") == "holds"

    tree = exact_tree(tmp_path, ("job_a", 0.5, 0, 1))
    contrary = {**JOBS, "y": [{"when": "job == 'a'", "value": 0}, {"value": 1}]}
    assert verdict(tree, contrary, sensitive="sex", label="y") == "undecided"
    assert (
        verdict(tree, contrary, sensitive="sex", label="y", positive=1, label_positive=1) == "holds"
    )
    with pytest.raises(fairverify.InputError, match="--strict allows no guess"):
        verdict(tree, JOBS, sensitive="sex", strict=True)
