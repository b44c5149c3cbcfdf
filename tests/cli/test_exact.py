"""The command as users and scripts meet it."""

import errno
import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import skops.io
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fairverify
from tests.support.cli import run
from tests.support.data import JUSTICIA
from tests.support.trees import json_tree

ADULT = (JUSTICIA / "trees" / "adult_d8.json", JUSTICIA / "tables" / "adult.csv.gz")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "t.csv").write_text("sex,age,x,y\nF,20,1,1\nF,30,0,0\nM,40,1,1\nM,50,0,0\n")
    return json_tree(tmp_path, ("x", 0.5, 0, 1)), tmp_path / "t.csv"


def loaded_modules(*arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    script += "from fairverify._cli.app import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0
    return set(done.stderr.split())


def test_help_imports_no_heavy_library():
    assert not loaded_modules("--help") & {"sklearn", "sympy", "z3", "numba", "numpy", "polars"}


@pytest.mark.parametrize("command", [[], ["exact"]])
def test_no_switch_seems_to_take_a_value(command):
    assert "bool" not in run(*command, "--help").out


def test_the_help_puts_every_command_in_a_group():
    shown = run("--help").out
    assert "Judge a model" in shown
    assert "Commands" not in shown


def test_a_json_tree_needs_neither_scikit_learn_nor_numba(files):
    assert not loaded_modules("exact", *files, "--sensitive", "sex") & {"sklearn", "numba"}


def test_the_json_contract_on_adult():
    arguments = ("exact", *ADULT, "--sensitive", "sex", "--label", "target", "--json")
    outcome = run(*arguments)
    assert (outcome.code, outcome.json["schema"], outcome.json["verdict"]) == (1, 1, "violated")
    assert list(outcome.json["populations"]) == ["independent", "observed"]
    female = outcome.json["populations"]["independent"]["groups"][0]
    assert (female["group"], female["rows"]) == ({"sex": "Female"}, 2146)
    assert list(female["rates"]) == ["positive", "true_positive", "false_positive"]
    assert outcome.out == run(*arguments).out
    assert outcome.json == fairverify.exact(*ADULT, sensitive=["sex"], label="target").to_dict()


@pytest.mark.parametrize(
    ("flags", "code", "word"),
    [
        (["--sensitive", "sex"], 0, "HOLDS (proved)"),
        (["--sensitive", "age:25"], 1, "VIOLATED (proved)"),
        (["--sensitive", "age:99"], 3, "UNDECIDED"),
    ],
)
def test_exit_codes(files, flags, code, word):
    outcome = run("exact", *files, *flags)
    assert (outcome.code, outcome.out.splitlines()[0]) == (code, word)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--sensitive"),
        ("--sensitive sexx", "Did you mean 'sex'?"),
        ("--sensitive sex --sensitive SEX", "twice"),
        ("--sensitive age:62,25", "rising"),
        ("--sensitive sex:1", "holds 'F'"),
        ("--sensitive sex --label why", "label column 'why'"),
        ("--sensitive sex --label age", "--label-positive"),
        ("--sensitive sex --label y --label-positive 7", "never occurs"),
        ("--sensitive sex --positive yes", "classes"),
        ("--sensitive sex --metric equal_opportunity", "--label"),
        ("--sensitive sex --metric parity", "Unknown --metric"),
        ("--sensitive sex --population observd", "Did you mean 'observed'?"),
        ("--sensitive sex --population observed --pooled", "does not apply"),
        ("--sensitive sex --max-gap 10", "from 0 to 1"),
        ("--sensitive sex --min-ratio nan", "from 0 to 1"),
        ("--sensitive sex --threshold 1e-999999999", "takes a number"),
        ("--sensitive sex --reference Z", "is not a group in the table"),
        ("--sensitive sex --jobs 0", "from 1 up"),
        ("--sensitive sex --max-gap 0.1 --max-gap=0.5", "--max-gap takes one value"),
        ("--sensitive sex --label y --label y", "--label takes one value"),
    ],
)
def test_bad_options(files, flags, cause):
    outcome = run("exact", *files, *flags.split(), "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("sex,z\nF,1\n", "feature 'x'"),
        ("sex,x\n", "no rows"),
        ("", "empty"),
        ("sex,x\nF,1\nM,\n", "'x' has no value"),
        ("sex,x\nF,1\nM,1e300\n", "too large"),
        ("sex,x\n,1\n,0\n", "is empty"),
        ("sex,x\n" + "".join(f"g{n},1\n" for n in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_tables(files, table, cause):
    files[1].write_text(table)
    outcome = run("exact", *files, "--sensitive", "sex")
    assert outcome.code == 2
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (DecisionTreeClassifier(), "fit"),
        (DecisionTreeClassifier().fit(np.eye(3), [0, 1, 2]), "multiclass"),
        (DecisionTreeRegressor().fit(np.eye(3), [0, 1, 2]), "regress"),
    ],
)
def test_bad_models(files, tmp_path, model, cause):
    skops.io.dump(model, tmp_path / "m.skops")
    outcome = run("exact", tmp_path / "m.skops", files[1], "--sensitive", "sex")
    assert outcome.code == 2
    assert cause in outcome.err


@pytest.mark.parametrize("child", [0, 99])
def test_a_cycle_or_a_child_out_of_range(files, child):
    files[0].write_text(
        json.dumps({**json.loads(files[0].read_text()), "children_right": [child, -1, -1]})
    )
    outcome = run("exact", *files, "--sensitive", "sex")
    assert outcome.code == 2
    assert "malformed" in outcome.err


def test_a_repeated_key_in_a_model_file(files):
    files[0].write_text('{"classes": [1, 0], ' + files[0].read_text()[1:])
    outcome = run("exact", *files, "--sensitive", "sex")
    assert outcome.code == 2
    assert "repeated" in outcome.err


@pytest.mark.parametrize("fault", [ZeroDivisionError, EOFError, BrokenPipeError(errno.EPIPE, "")])
def test_our_own_bug_is_exit_4(files, monkeypatch, fault):
    monkeypatch.setattr("fairverify._api.exact.load", Mock(side_effect=fault))
    assert run("exact", *files, "--sensitive", "sex").code == 4


def test_users_text_stays_text(files):
    files[1].write_text("[bold]g,x\n[red]a[/b] :smile:,1\n\x1b[2Jb,0\n")
    outcome = run("exact", *files, "--sensitive", "[bold]g", "--paths", "--reference", "\x1b[2Jb")
    assert outcome.code == 1
    assert "[red]a[/b] :smile:" in outcome.out
    assert "\x1b" not in outcome.out


def test_a_value_just_over_its_limit_does_not_print_as_the_limit(files):
    files[1].write_text("sex,x,w\nF,1,79999\nF,0,20001\nM,1,1\n")
    assert "0.79999 violated" in run("exact", *files, "--sensitive", "sex", "--weight", "w").out


def test_a_misspelt_keyword_is_an_error(files):
    with pytest.raises(fairverify.InputError, match="Did you mean 'max_gap'"):
        fairverify.exact(*files, sensitive="sex", maxgap=0.5)
