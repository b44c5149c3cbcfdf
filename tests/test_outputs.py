"""No output costs the user a file."""

import json
import stat
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.cli import run

# Each command, the option that names its output, and a name for that.
OUTPUTS = [
    ("exact", "html", "out"),
    ("exact", "junit", "out"),
    ("exact", "certificate", "out"),
    ("audit", "xlsx", "out"),
    ("probe", "witnesses", "out"),
    ("population", "out", "out.toml"),
]


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"sex": rng.integers(0, 2, 200), "x": rng.integers(0, 9, 200)})
    rows.assign(y=(rows.x + 3 * rows.sex > 5) * 1).to_csv(path := tmp_path / "t.csv", index=False)
    return path


@pytest.fixture
def write(table):
    rows = pd.read_csv(table)
    model = DecisionTreeClassifier().fit(rows[["sex", "x"]], rows["y"])

    def call(command, option, path, **options):
        inputs = [table] if command in ("audit", "population") else [model, table]
        options |= {"audit": {"model": model}, "probe": {"budget": 20}}.get(command, {})
        getattr(fairverify, command)(*inputs, sensitive="sex", **{option: path}, **options)

    return call


@pytest.mark.parametrize(("command", "option", "name"), OUTPUTS)
def test_only_an_empty_file_or_its_own_kind_is_replaced(write, tmp_path, command, option, name):
    (path := tmp_path / name).write_text("mine")
    with pytest.raises(fairverify.InputError, match="--force"):
        write(command, option, path)
    assert path.read_text() == "mine"
    write(command, option, path, force=True)
    path.chmod(0o600)
    write(command, option, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text("")
    write(command, option, path)
    assert path.stat().st_size


def test_an_output_of_another_kind_stays(write, tmp_path):
    write("exact", "certificate", path := tmp_path / "out")
    with pytest.raises(fairverify.InputError, match="--force"):
        write("exact", "html", path)


def test_an_edited_population_file_stays(write, tmp_path):
    write("population", "out", path := tmp_path / "people.toml")
    path.write_text(path.read_text() + "# A what-if.\n")
    with pytest.raises(fairverify.InputError, match="--force"):
        write("population", "out", path)


@pytest.mark.parametrize("way", ["new/../t.csv", "link", "hard"])
def test_nothing_replaces_an_input(write, table, tmp_path, way):
    (tmp_path / "link").symlink_to(table)
    (tmp_path / "hard").hardlink_to(table)
    before = table.read_bytes()
    with pytest.raises(fairverify.InputError, match="also an input"):
        write("exact", "html", f"{tmp_path}/{way}", force=True)
    assert table.read_bytes() == before


def test_a_folder_is_refused_before_another_output_is_written(write, tmp_path):
    with pytest.raises(fairverify.InputError, match="is a folder"):
        write("exact", "junit", tmp_path, html=tmp_path / "page.html", force=True)
    assert not (tmp_path / "page.html").exists()


def test_the_junit_file_of_a_users_own_tests_stays(write, tmp_path):
    text = '<testsuites><testsuite><testcase classname="fairverify_gate" name="a"/>'
    (path := tmp_path / "junit.xml").write_text(text)
    with pytest.raises(fairverify.InputError, match="--force"):
        write("exact", "junit", path)


def test_a_repaired_model_does_not_replace_a_population_file(write, tmp_path):
    write("population", "out", path := tmp_path / "people.toml")
    with pytest.raises(fairverify.InputError, match="--force"):
        write("repair", "out", path.rename(tmp_path / "people.txt"), label="y")


def test_a_rule_list_written_by_hand_stays(table, tmp_path):
    rows, path = pd.read_csv(table), tmp_path / "rules.json"
    forest = RandomForestClassifier(3, random_state=0).fit(rows[["sex", "x"]], rows["y"])
    explain = partial(fairverify.explain, forest, table, out=path, particles=2, generations=1)
    explain()
    rules = explain().model
    del rules["about"]
    path.write_text(json.dumps(rules))
    with pytest.raises(fairverify.InputError, match="--force"):
        explain()


def test_a_page_names_no_folder(write, tmp_path):
    write("probe", "witnesses", tmp_path / "pairs.csv", html=(page := tmp_path / "page.html"))
    text = page.read_text(encoding="utf-8")
    assert "--witnesses pairs.csv" in text
    assert str(tmp_path) not in text


def test_a_mitigated_table_replaces_only_itself(table, tmp_path):
    words = ["mitigate", table, "--method=augmentation", "--sensitive=sex", "--out"]
    (other := tmp_path / "test.csv").write_bytes(table.read_bytes())
    assert run(*words, other).code == 2
    assert other.read_bytes() == table.read_bytes()
    assert [run(*words, other, "--force").code, run(*words, other).code] == [0, 0]
