"""`fairverify probe` on files, and its outputs."""

import csv
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairverify
from fairverify._report.text import spreadsheet_text
from tests.support.cli import run
from tests.support.models import people

# Accepts hours above 40, and men from above 30.
TREE = {
    "feature_names": ["hours", "sex_M"],
    "classes": [0, 1],
    "children_left": [1, 2, -1, 4, -1, -1, -1],
    "children_right": [6, 3, -1, 5, -1, -1, -1],
    "feature": [0, 1, -2, 0, -2, -2, -2],
    "threshold": [40.5, 0.5, -2, 30.5, -2, -2, -2],
    "value": [[1, 1], [1, 1], [1, 0], [1, 1], [1, 0], [0, 1], [0, 1]],
}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "tree.json").write_text(json.dumps(TREE))
    (tmp_path / "table.csv").write_text("hours,sex\n1,F\n35,F\n50,M\n")
    return tmp_path / "tree.json", tmp_path / "table.csv"


def test_a_json_tree_gives_exactly_its_discriminatory_inputs(files):
    outcome = run("probe", *files, "--sensitive", "sex", "--method", "random", "--json")
    report = outcome.json
    assert (outcome.code, report["verdict"], report["schema"]) == (1, "violated", 1)
    assert (report["generated"], report["discriminatory"]) == (50, 10)
    assert sorted(w["a"]["hours"] for w in report["witnesses"]) == list(range(31, 41))
    assert all(w["decisions"][s] == w[s]["sex_M"] for w in report["witnesses"] for s in "ab")
    assert report["causal_score"]["estimate"] == report["group_score"]["estimate"] == "1/5"


def test_the_terminal_gives_the_verdict_first(files):
    outcome = run("probe", *files, "--sensitive", "sex", "--no-directed", "--no-undirected")
    assert outcome.out.splitlines()[:2] == [
        "VIOLATED (proved)",
        "  Changing only sex changes the decision for 1 of 3 inputs tried.",
    ]
    assert {"gets 0 sex_M=0", "gets 1 sex_M=1"} <= {
        " ".join(line.split()) for line in outcome.out.splitlines()
    }


def test_finding_nothing_is_undecided_even_after_trying_everything(files, tmp_path):
    files[1].write_text("hours,sex\n41,F\n50,M\n")
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("witness,side,decision,hours\n1,a,0,41\n")
    outcome = run("probe", *files, "--sensitive", "sex", "--method", "random", "--witnesses", pairs)
    assert (outcome.code, outcome.out.splitlines()[0]) == (3, "UNDECIDED")
    assert pd.read_csv(pairs).shape == (0, 5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["skops", "pickle", "xgboost"])
def test_saved_models_and_the_witness_file(kind, tmp_path):
    frame, _ = people()
    inputs, labels = pd.get_dummies(frame), (frame.hours + 10 * (frame.sex == "M") > 45).astype(int)
    path, table, pairs = tmp_path / "model.json", tmp_path / "table.csv", tmp_path / "pairs.csv"
    if kind == "xgboost":
        model = pytest.importorskip(kind).XGBClassifier(n_estimators=5, n_jobs=1)
        model.fit(inputs, labels).save_model(path)
    else:
        network = MLPClassifier((8,), max_iter=30, learning_rate_init=0.05, random_state=0)
        model = make_pipeline(StandardScaler(), network).fit(inputs, labels)
        path.write_bytes((pickle if kind == "pickle" else skops.io).dumps(model))
    frame.to_csv(table, index=False)
    arguments = ["probe", path, table, "--sensitive", "sex", "--budget", 50, "--witnesses", pairs]
    if kind == "pickle":
        assert "--trust-pickle" in run(*arguments).err
        arguments.append("--trust-pickle")

    outcome = run(*arguments, "--json")

    assert outcome.code == 1, outcome.err
    written = pd.read_csv(pairs)
    assert list(written.side) == ["a", "b"] * outcome.json["discriminatory"]
    assert list(model.predict(written[inputs.columns])) == list(written.decision)
    assert set(written.groupby("witness").decision.sum()) == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "symbolc"], "Did you mean 'symbolic'"),
        (["--budget", "0"], "--budget takes a whole number from 1 up"),
        (["--budget", "2000000"], "at most 1,000,000"),
        (["--seed", "-1"], "--seed takes a whole number"),
        (["--method", "random", "--no-directed"], "symbolic only"),
        (["--positive", "2"], "not one of the model's classes"),
        (["--sensitive", "race"], "'race' is not in"),
    ],
)
def test_bad_options(files, arguments, message):
    outcome = run("probe", *files, "--sensitive", "sex", *arguments)
    assert outcome.code == 2
    assert message in outcome.err


def test_an_input_is_not_overwritten(files):
    before = files[1].read_text()
    assert run("probe", *files, "--sensitive", "sex", "--witnesses", files[1]).code == 2
    assert files[1].read_text() == before


def test_users_text_stays_text():
    frame = pd.DataFrame({"=name": "[red]\x1b[2J", "side": -1, "sex": ["=1+1", "@M"]})
    result = fairverify.probe(lambda rows: rows.sex == "@M", frame, sensitive="sex")
    header, *rows = csv.reader(io.StringIO(result.to_csv()))
    assert header == ["_witness", "_side", "_decision", "'=name", "side", "sex"]
    assert {(row[4], row[5]) for row in rows} == {("-1", "'=1+1"), ("-1", "'@M")}
    assert "[red]\\x1b[2J" in str(result)
    assert {result.witnesses[0].a["sex"], result.witnesses[0].b["sex"]} == {"=1+1", "@M"}


def test_only_text_that_could_start_a_formula_is_changed():
    risky = ["=A1", "+1", "-x", "@a", "\t1", "\r1", " =1", "\uff1d1"]
    safe = ["a=1", "<=50K", 'a,"b"\nc', "a;=1", ""]
    (row,) = csv.reader(io.StringIO(spreadsheet_text([[*risky, *safe, -2.5, None]]), newline=""))
    assert row == [*(f"'{text}" for text in risky), *safe, "-2.5", ""]


def test_a_doubt_is_in_the_first_lines_and_the_json():
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=400)
    table = pd.DataFrame({"sex": sex, "c7": sex ^ (rng.random(400) < 0.02)})
    model = DecisionTreeClassifier().fit(table[["c7"]], table.c7)
    result = fairverify.probe(model, table, sensitive="sex", method="random")
    assert "--same-as c7=sex" in result.to_dict()["doubts"][0]
    assert "--same-as c7=sex" in str(result).splitlines()[2]


@pytest.mark.parametrize("method", ["symbolic", "random"])
def test_a_time_limit_ends_the_search(method):
    table = people()[0][["sex", "age"]]
    options = {"sensitive": "sex", "method": method, "time_limit": 0}
    result = fairverify.probe(lambda rows: rows.age > 40, table, **options)
    assert (result.verdict, result.generated) == ("undecided", 0)
    assert "time limit" in str(result)
