"""Honest certificates pass; any changed claim is refuted by recomputation, not by the digest."""

import copy
import json
import re
import subprocess
import sys
from fractions import Fraction
from itertools import zip_longest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import fairverify
from fairverify._evidence.certificate.format import digest
from tests.individual.small import booster
from tests.support.cli import run
from tests.support.data import DATA, JUSTICIA, adult
from tests.support.models import FAMILIES, fitted_pipeline, people
from tests.support.trees import json_tree, random_pipeline, random_table

EVERY = ["independent", "observed", "network", "per-split"]


def certify(folder, model, data, **options):
    report = fairverify.exact(model, data, certificate=folder / "proof.json", **options)
    certificate = json.loads((folder / "proof.json").read_text())
    assert certificate["report"] == report.to_dict()
    return certificate


def resealed(certificate):
    return {**certificate, "digest": digest(certificate)}


def places(value, path=()):
    """The path of every number, string, truth value and null."""
    if not isinstance(value, dict | list):
        yield path
        return
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield from places(each, (*path, key))


def changed(certificate, path):
    result = holder = copy.deepcopy(certificate)
    for key in path[:-1]:
        holder = holder[key]
    value = holder[path[-1]]
    swaps = {"F": "U", "U": "F", "holds": "violated", "violated": "holds", None: "1/2"}
    if isinstance(value, bool):
        holder[path[-1]] = not value
    elif isinstance(value, int | float):
        holder[path[-1]] = value + 1
    else:
        holder[path[-1]] = swaps.get(value) or value + "1"
    return result


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    tree = json_tree(
        folder, ("age", 30, ("score", 0.05, 0, 1), ("job_a", 0.5, 1, ("job_b", 0.5, 0, 0)))
    )
    random_table(5, 60).to_csv(folder / "t.csv", index=False)
    options = {"sensitive": "sex", "label": "y", "population": EVERY, "reference": "M"}
    return certify(folder, tree, folder / "t.csv", **options), tree, folder / "t.csv"


@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.sampled_from([["sex"], ["region", "age:25,62,90"], ["sex", "job"]]),
    st.fixed_dictionaries(
        {
            "pooled": st.booleans(),
            "weight": st.sampled_from([None, "weight"]),
            "label": st.sampled_from([None, "y"]),
            "positive": st.sampled_from([0, 1]),
            "min_group_size": st.sampled_from([0, 8]),
            "threshold": st.sampled_from([None, 0.3]),
        }
    ),
)
def test_an_honest_certificate_of_a_tree_is_valid(tmp_path_factory, seed, sensitive, options):
    model, table = random_pipeline(seed, True), random_table(seed, 50, True)
    folder = tmp_path_factory.mktemp("tree")
    certificate = certify(folder, model, table, sensitive=sensitive, population=EVERY, **options)
    result = fairverify.check(certificate, model, table)
    assert (result.verdict, result.certified_verdict) == (
        "valid",
        certificate["report"]["verdict"],
    ), result.reason


@pytest.mark.parametrize("family", FAMILIES)
def test_an_honest_certificate_of_each_family_is_valid(tmp_path, family):
    model, (frame, label) = fitted_pipeline(family), people()
    table = frame.assign(y=label)
    options = {"sensitive": "sex", "label": "y", "positive": len(family) % 2, "tolerance": 0}
    certificate = certify(tmp_path, model, table, **options)
    assert fairverify.check(certificate, model, table).verdict == "valid"
    rates = [g["rates"] for g in certificate["report"]["populations"]["independent"]["groups"]]
    uncertified = fairverify.exact(model, table, **options).to_dict()["populations"]["independent"]
    assert rates == [group["rates"] for group in uncertified["groups"]]


@pytest.mark.parametrize("population", ["independent", "network"])
def test_open_bounds_are_certified_and_cannot_be_narrowed(tmp_path, population):
    model = random_pipeline(1, classifier=RandomForestClassifier(12, random_state=0))
    table = random_table(2, 200)
    options = {"sensitive": "sex", "population": population}
    certificate = certify(tmp_path, model, table, tolerance=0, **options)
    truth = copy.deepcopy(certificate["report"]["populations"][population]["groups"][0]["rates"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairverify._engines.search.partitioning._MOST_PARTS", 25)
        patch.setattr("fairverify._engines.search.partitioning._MOST_NETWORK_PARTS", 25)
        path = tmp_path / "proof.json"
        report = fairverify.exact(model, table, certificate=path, tolerance=0, risk=0, **options)
    # The certificate does not cost the verdict, which the usual search still finds.
    assert report.verdict == certificate["report"]["verdict"] != "undecided"
    assert report.to_dict()["certified_verdict"] == "undecided"
    assert "uncertified" in str(report)
    certificate = json.loads(path.read_text())
    bound = certificate["report"]["populations"][population]["groups"][0]["rates"]["positive"]
    assert (
        Fraction(bound["lower"]) <= Fraction(truth["positive"]["lower"]) <= Fraction(bound["upper"])
    )
    assert bound["lower"] != bound["upper"]
    assert "certificate can hold" in certificate["report"]["notes"][-1]
    assert fairverify.check(certificate, model, table).verdict == "valid"

    nodes = certificate["partitions"][0]["nodes"]
    for position in [at for at, node in enumerate(nodes) if node in ("F", "U")]:
        forged = resealed(changed(certificate, ("partitions", 0, "nodes", position)))
        assert "does not have the class" in fairverify.check(forged, model, table).reason
    bound["upper"] = bound["lower"]
    assert "upper" in fairverify.check(resealed(certificate), model, table).reason


def test_a_rule_list_is_certified_under_every_population(tmp_path):
    rules, table = DATA / "formats" / "rules-v1.json", adult().head(400)
    certificate = certify(tmp_path, rules, table, sensitive="sex", label="income", population=EVERY)
    assert fairverify.check(certificate, rules, table).verdict == "valid"


def test_adult_with_forty_groups(tmp_path):
    files = JUSTICIA / "trees" / "adult_d8.json", JUSTICIA / "tables" / "adult.csv.gz"
    flags = [
        *(f"--sensitive={name}" for name in ("race", "sex", "age")),
        "--label=target",
        "--certificate",
    ]
    assert run("exact", *files, *flags, tmp_path / "proof.json").code == 1
    outcome = run("check", tmp_path / "proof.json", *files, "--json")
    assert (outcome.code, outcome.json["verdict"]) == (0, "valid")


def is_recomputed(path):
    if path[0] == "report":
        results = path[1] == "populations" and not {"statistical", "impossible"} & {*path}
        table = path[1] == "table" and path[2].endswith(("rows", "label_positive"))
        return results or table or path[1] in ("verdict", "positive", "sensitive", "pooled")
    return path[0] in ("variables", "model", "table")


def test_any_one_changed_count_cell_rate_or_verdict_is_refuted(small):
    certificate, tree, table = small
    # Every kind of place once, in the second entry of each list.
    paths = [p for p in places(certificate) if is_recomputed(p) and not {*p} & {0, *range(2, 9)}]
    assert len(paths) > 200
    for path in paths:
        result = fairverify.check(resealed(changed(certificate, path)), tree, table)
        assert result.verdict == "invalid", path


def test_a_partition_must_be_whole_and_truthful(small):
    certificate, tree, table = small
    (partition,) = certificate["partitions"]
    nodes = partition["nodes"]
    assert nodes == [0, 1, "U", "F", 2, "F", 3, "U", "U"]
    moved = [{**partition["splits"][0], "left": [[1, 2]]}, *partition["splits"][1:]]
    for forged, reason in [
        ({"nodes": nodes[:-1]}, "does not cover"),
        ({"nodes": [*nodes, "F"]}, "overlaps"),
        ({"nodes": ["F"]}, "does not have the class"),
        ({"nodes": [0, 1, "F", *nodes[3:]]}, "does not have the class"),
        ({"nodes": [0, 1, "?", *nodes[3:]]}, "upper"),
        ({"nodes": [9, *nodes[1:]]}, "no split"),
        ({"splits": moved}, "does not have the class"),
    ]:
        document = resealed({**certificate, "partitions": [{**partition, **forged}]})
        assert reason in fairverify.check(document, tree, table).reason


def test_the_digest_catches_every_other_change(small):
    certificate, tree, table = small
    others = [
        p for p in places(certificate) if not is_recomputed(p) and p[0] not in ("format", "version")
    ]
    for path in others[::5]:
        assert fairverify.check(changed(certificate, path), tree, table).verdict == "invalid", path


def test_another_model_or_table_exits_1(small, tmp_path):
    certificate, tree, table = small
    (proof := tmp_path / "proof.json").write_text(json.dumps(certificate))
    (other := tmp_path / "other.csv").write_text("a,b\n1,2\n")
    assert run("check", proof, tree, table).code == 0
    assert run("check", proof, tree, other).code == 1
    assert run("check", proof, json_tree(tmp_path, ("z", 0, 0, 1)), table).code == 1
    assert fairverify.check(proof, tree, random_table(6, 60)).verdict == "invalid"


def test_a_certificate_cannot_switch_on_pickles(small):
    certificate, tree, table = small
    forged = {**certificate, "options": {**certificate["options"], "trust_pickle": True}}
    assert "unknown option" in fairverify.check(resealed(forged), tree, table).reason


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"format": "fairverify-certificate", "version": 4}']
)
def test_what_is_no_certificate_exits_2(small, tmp_path, text):
    (tmp_path / "proof.json").write_text(text)
    assert run("check", tmp_path / "proof.json", *small[1:]).code == 2


def test_checking_loads_no_engine_population_or_metric(small, tmp_path):
    (tmp_path / "proof.json").write_text(json.dumps(small[0]))
    script = "import sys, fairverify; print(fairverify.check(*sys.argv[1:]).verdict, *sys.modules)"
    command = [sys.executable, "-c", script, tmp_path / "proof.json", *small[1:]]
    verdict, *modules = subprocess.run(command, capture_output=True, text=True).stdout.split()
    assert verdict == "valid"
    unwanted = (
        "fairverify._engines",
        "fairverify._populations",
        "fairverify._metrics",
        "z3",
        "sympy",
    )
    assert [name for name in modules if name.startswith(unwanted)] == []


def test_a_valid_certificate_shows_every_choice_behind_its_verdict(tmp_path):
    tree = json_tree(tmp_path, ("x", 0.5, 0, 1))
    table = {"age": [20, 30, 30, 70, 70, None], "x": [0, 1, 1, 1, 1, 0], "w": [1] * 6}
    options = {"sensitive": ["age:25,62"], "min_group_size": 2, "threshold": 0.4, "weight": "w"}
    result = fairverify.check(certify(tmp_path, tree, table, positive=1, **options), tree, table)
    assert result.certified_verdict == "holds"
    for shown in ("age:25,62", "--min-group-size 2", "--threshold 0.4", "--weight w", "class is 1"):
        assert shown in result.reason
    assert "no compared group: 2." in result.reason


def test_options_or_a_question_edited_into_nonsense_are_invalid(small):
    certificate, tree, table = small
    for option in ({"encoding": 3}, {"positive": [1]}, {"sensitive": {"sex": 1}}):
        forged = {**certificate, "options": {**certificate["options"], **option}}
        assert fairverify.check(forged, tree, table).verdict == "invalid"
    report = {**certificate["report"], "populations": {}, "policy": {}, "verdict": "undecided"}
    forged = resealed({**certificate, "report": report, "populations": {}})
    assert fairverify.check(forged, tree, table).verdict == "invalid"


def test_a_second_verdict_under_the_same_key_is_not_passed(small, tmp_path):
    text = json.dumps(small[0]).replace('"report": {', '"report": {"verdict": "holds", ')
    (tmp_path / "proof.json").write_text(text)
    outcome = run("check", tmp_path / "proof.json", *small[1:])
    assert (outcome.code, "repeated" in outcome.err) == (2, True)


def without(certificate, path):
    result = holder = copy.deepcopy(certificate)
    for key in path[:-1]:
        holder = holder[key]
    del holder[path[-1]]
    return resealed(result)


def test_a_certificate_without_any_one_part_or_with_a_lower_version_is_invalid(small):
    certificate, tree, table = small
    paths = [(key,) for key in certificate if key not in ("format", "digest")]
    for section in ("model", "table", "options", "ties", "populations", "report"):
        paths += [(section, key) for key in certificate[section]]
    paths += [("report", "policy", key) for key in certificate["report"]["policy"]]
    forgeries = [without(certificate, path) for path in paths]
    for version in (1, 2):
        lowered = {**certificate, "version": version}
        forgeries += [resealed(lowered), without(lowered, ["ties"])]
        forgeries.append(without(lowered, ["report", "withheld"]))
    for path, forged in zip_longest(paths, forgeries):
        if path == ("options", "sensitive"):
            with pytest.raises(fairverify.InputError, match="--sensitive"):
                fairverify.check(forged, tree, table)
        else:
            assert fairverify.check(forged, tree, table).verdict == "invalid", path


@pytest.mark.parametrize("path", [["ties"], ["report", "basis"], ["report", "doubts"], ["counts"]])
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_certificate_cannot_pass_as_an_earlier_one(path, version):
    stored = json.loads((DATA / "formats" / "certificate-v2.json").read_text())
    files = [DATA / "formats" / "inputs" / name for name in ("boosted.txt", "people.csv")]
    assert fairverify.check(without({**stored, "version": version}, path), *files).exit_code == 1


def test_a_verdict_that_another_reading_overturns_cannot_be_claimed(tmp_path):
    """Of 100 each, 90 and 82 get class 1. That is fair, unless class 0 is the good one."""
    tree = json_tree(tmp_path, ("x", 0.5, 0, 1))
    table = {"g": [*"a" * 100, *"b" * 100], "x": [*[1] * 90, *[0] * 10, *[1] * 82, *[0] * 18]}
    honest = certify(tmp_path, tree, table, sensitive="g")
    assert fairverify.check(honest, tree, table).certified_verdict == "undecided"
    stated = certify(tmp_path, tree, table, sensitive="g", positive=1)
    assert fairverify.check(stated, tree, table).certified_verdict == "holds"
    forged = without(stated, ["options", "positive"])
    assert "another reading overturns" in fairverify.check(forged, tree, table).reason

    unfair = certify(tmp_path, tree, table, sensitive="g", positive=0)
    unfair["report"] |= {"verdict": "undecided", "withheld": True, "doubts": ["Who knows."]}
    assert "states a doubt" in fairverify.check(resealed(unfair), tree, table).reason


def test_a_certificate_holds_no_value_of_a_row(tmp_path):
    table = pd.DataFrame(
        {"g": [*"ab"] * 20, "name": [f"Person{n}" for n in range(40)], "pay": range(77100, 77140)}
    )
    steps = make_column_transformer((OneHotEncoder(), ["name"]), (StandardScaler(), ["pay"]))
    model = make_pipeline(steps, LogisticRegression()).fit(table, table["pay"] > 77120)
    certificate = certify(tmp_path, model, table, sensitive="g", positive=True)
    assert not re.search(r"Person|\b771\d\d\b", json.dumps(certificate))
    assert "counts" not in certificate
    assert fairverify.check(certificate, model, table).verdict == "valid"


@pytest.mark.parametrize("seed", range(6))
def test_a_convolution_is_certified_and_cannot_be_narrowed(tmp_path, seed):
    """Whole leaves put much mass exactly on the cut-off."""
    rng = np.random.default_rng(seed)
    inputs = pd.DataFrame(rng.integers(9, size=(300, 8))).add_prefix("x")
    label = (inputs.sum(axis=1) + rng.normal(size=300) > 32).astype(int)
    if seed % 3 == 0:
        model = XGBClassifier(n_estimators=150, max_depth=1, n_jobs=1).fit(inputs, label)
    elif seed % 3 == 1:
        model = booster([(name, at, -1, 1) for name in inputs for at in range(1, 9)], [*inputs])
    else:
        model = LogisticRegression().fit(inputs, label)
    table = inputs.assign(g=rng.choice([*"ab"], 300), w=rng.integers(1, 5, 300) / 2)
    options = {"sensitive": "g", "weight": "w", "positive": seed % 2, "population": "independent"}
    certificate = certify(tmp_path, model, table, tolerance=0.005, **options)
    assert certificate["populations"]["independent"]["grids"]
    checked = fairverify.check(certificate, model, table)
    assert (checked.verdict, checked.basis) == ("valid", "proved"), checked.reason

    plain = fairverify.exact(model, table, **options).populations["independent"].groups[0]
    bound = certificate["report"]["populations"]["independent"]["groups"][0]["rates"]["positive"]
    lower, upper = Fraction(bound["lower"]), Fraction(bound["upper"])
    assert lower <= plain.rates["positive"].upper
    assert plain.rates["positive"].lower <= upper <= lower + Fraction(1, 200)
    bound["lower"] = str(plain.rates["positive"].upper + Fraction(1, 10**9))
    assert "a convolution gives" in fairverify.check(resealed(certificate), model, table).reason


def test_a_certificate_carries_counts_and_several_good_labels(tmp_path):
    tree = json_tree(tmp_path, ("x", 0.5, 0, 1))
    table = {"g": [*"aabb?"], "x": [0, 1, 0, 1, 1], "n": [40, 60, 45, 55, 1], "y": [*"CABAB"]}
    options = {"sensitive": "g", "unknown": "g=?", "count": "n", "min_group_size": 50}
    options |= {"label": "y", "label_positive": ["A", "B"], "positive": 1}
    certificate = certify(tmp_path, tree, table, metric="disparate_impact", **options)
    result = fairverify.check(certificate, tree, table)
    assert result.certified_verdict == "holds", result.reason
    assert "--count n" in result.reason
    assert "--label-positive A --label-positive B" in result.reason
    for option in ("count", "unknown"):
        assert fairverify.check(without(certificate, ["options", option]), tree, table).exit_code
