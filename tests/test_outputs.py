"""No output costs the user a file."""

import stat

import numpy as np
import pandas as pd
import pytest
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


def test_a_mitigated_table_replaces_only_itself(table, tmp_path):
    words = ["mitigate", table, "--method=augmentation", "--sensitive=sex", "--out"]
    (other := tmp_path / "test.csv").write_bytes(table.read_bytes())
    assert run(*words, other).code == 2
    assert other.read_bytes() == table.read_bytes()
    assert [run(*words, other, "--force").code, run(*words, other).code] == [0, 0]
