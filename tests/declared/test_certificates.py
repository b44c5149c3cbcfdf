"""The checker derives a population file's masses on its own, and accepts only what holds them."""

import json
import random
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import fairverify
from fairverify._evidence.certificate.format import digest
from fairverify._populations.declared import masses
from tests.support import populations as support
from tests.support.populations import exact_tree, population_file

GROUPS = {"g": {"values": [0, 1], "weights": [0.5, 0.5]}}
STANDARD = {"normal": {"mean": 0, "variance": 1}}


def certified(model, file, **options):
    proof = file.with_name("proof.json")
    report = fairverify.exact(model, file, certificate=proof, **{"sensitive": "g", **options})
    return report, json.loads(proof.read_text())


def assert_valid(model, file, **options):
    report, proof = certified(model, file, **options)
    result = fairverify.check(proof, model, file)
    assert (result.verdict, result.certified_verdict) == ("valid", report.verdict), result.reason
    return result


@pytest.fixture(scope="module")
def forest():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(0, 4, (200, 3)), columns=[*"abc"])
    labels = rows.a + rows.b - rows.c > 2
    return RandomForestClassifier(3, max_depth=2, random_state=0).fit(rows, labels.astype(int))


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_are_confirmed(tmp_path, forest, seed):
    rng = random.Random(seed)
    variables = support.random_population(rng, 5, rational=seed % 4 == 0)
    names = list(variables)[:-1]
    model = forest if seed < 6 else exact_tree(tmp_path, support.random_tree(rng, names))
    assert_valid(
        model,
        population_file(tmp_path, variables),
        sensitive=["g", "b:1.5"][: 1 + seed % 2],
        label="y",
        reference="0,<1.5" if seed % 2 else "0",
        given=f"{support.random_condition(rng, names)} or g == 1",
        tolerance=0,
    )


@pytest.mark.parametrize("cuts", [(40, 41), (-300, -299), (1, 1 + 2**-50), (1e4, 1e300)])
def test_far_tails_are_confirmed(tmp_path, cuts):
    tree = exact_tree(tmp_path, ("x", cuts[0], 0, ("x", cuts[1], 1, 0)))
    assert_valid(tree, population_file(tmp_path, {**GROUPS, "x": STANDARD}))


def test_a_sampled_verdict_is_confirmed_by_fresh_draws(tmp_path, forest, monkeypatch):
    shifted = [{"when": "g == 0", "uniform": [0, 2]}, {"normal": {"mean": 3, "sd": 1}}]
    variables = {**GROUPS, "a": shifted, "b": {"max": ["a", 1]}, "c": {"uniform": [0, 4]}}
    monkeypatch.setattr("fairverify._populations.declared.population._MOST_ENTRIES", 0)
    result = assert_valid(forest, population_file(tmp_path, variables), given="b < 3.5")
    assert (result.certified_verdict, result.basis) == ("violated", "sampled")


def test_a_fault_in_the_provers_masses_shows(tmp_path, monkeypatch):
    tree = exact_tree(tmp_path, ("x", 1, 0, 1))
    file, tail = population_file(tmp_path, {**GROUPS, "x": STANDARD}), masses._below_normal
    nudge = Fraction(1, 10**17)
    monkeypatch.setattr(masses, "_below_normal", lambda law, at, bits: tail(law, at + nudge, bits))
    _, proof = certified(tree, file)
    assert "but recomputing gives 0.158655" in fairverify.check(proof, tree, file).reason


@pytest.mark.parametrize(
    "edit",
    [
        lambda proof, group: group["rates"]["positive"].update(lower="0"),
        lambda proof, group: group["shares"]["true_positive"].update(lower="1/3", upper="1/3"),
        lambda proof, group: group["derived"]["accuracy"].update(upper="1"),
        lambda proof, group: proof["report"].update(verdict="holds"),
        lambda proof, group: proof["report"].update(given=[]),
        lambda proof, group: proof["report"]["table"].update(rows=5000),
        lambda proof, group: proof["options"].update(given="x > 0"),
        lambda proof, group: proof["partitions"][0].update(nodes=["F"]),
    ],
)
def test_an_edited_claim_is_refuted(tmp_path, edit):
    x = [{"when": "g == 0", **STANDARD}, {"uniform": [0, 9]}]
    y = [{"when": "x > 0.5", "values": [0, 1], "counts": [1, 2]}, {"value": 0}]
    tree = exact_tree(tmp_path, ("x", 1, 0, 1))
    file = population_file(tmp_path, {**GROUPS, "x": x, "y": y})
    _, proof = certified(tree, file, label="y", given="x > -1")
    assert fairverify.check(proof, tree, file).certified_verdict == "violated"
    edit(proof, proof["report"]["populations"]["declared"]["groups"][0])
    proof["digest"] = digest(proof)
    assert fairverify.check(proof, tree, file).verdict == "invalid"


def test_another_file_is_refuted(tmp_path):
    tree = exact_tree(tmp_path, ("x", 1, 0, 1))
    _, proof = certified(tree, population_file(tmp_path, {**GROUPS, "x": STANDARD}))
    other = population_file(tmp_path, {**GROUPS, "x": {"uniform": [0, 2]}})
    assert "another population file" in fairverify.check(proof, tree, other).reason
