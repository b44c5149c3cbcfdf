"""The manifest, and what an export does to the folder that it is written to."""

import json
import shutil

import pandas as pd
import pytest

from tests.support.cli import run
from tests.support.data import DATA
from tests.support.exports import loan
from tests.support.trees import json_tree


@pytest.fixture
def export(tmp_path):
    model, table = loan(tmp_path)
    usual = {"--out": tmp_path / "out", "--format": "pcsp"}

    def export_with(*flags):
        others = [word for pair in usual.items() if pair[0] not in flags for word in pair]
        return run("export", model, table, *others, *flags)

    return export_with


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_json_is_the_manifest_and_the_bytes_repeat(tmp_path, export):
    printed = export("--sensitive", "sex", "--json")
    first = contents(tmp_path / "out")
    assert printed.code == 0
    assert printed.json == json.loads(first["manifest.json"])
    assert [(each["group"], each["rate"], each["lower"]) for each in printed.json["models"]] == [
        ({"sex": "0"}, "positive", "229/500"),
        ({"sex": "1"}, "positive", "633/1000"),
    ]
    assert "Wrote 2 PCSP# files" in export("--sensitive", "sex").out
    assert contents(tmp_path / "out") == first


def test_an_empty_slice_gets_no_file_and_is_listed(tmp_path):
    pd.DataFrame({"x": [0, 1, 0], "g": [*"aab"], "y": [0, 1, 0]}).to_csv(tmp_path / "t.csv")
    inputs = (json_tree(tmp_path, ("x", 0.5, 1, 0)), tmp_path / "t.csv", "--out", tmp_path / "o")
    flags = ("--sensitive", "g", "--label", "y", "--format", "prism", "--json")
    manifest = run("export", *inputs, *flags).json
    assert manifest["skipped"] == [{"group": {"g": "b"}, "rate": "true_positive"}]
    assert len(manifest["models"]) == len(list(tmp_path.glob("o/*.prism"))) == 5


def test_only_an_older_exports_own_models_are_removed(tmp_path, export):
    out = tmp_path / "out"
    export("--sensitive", "sex", "--sensitive", "edu")
    shutil.copy(out / "group3_positive.pcsp", out / "my_copy.pcsp")
    for name in ("notes.txt", "group3_positive.out", "group4_positive.pcsp"):
        with (out / name).open("a") as file:
            file.write("mine")
    before = contents(out)
    assert export("--sensitive", "sex").code == 0
    after = contents(out)
    assert before.keys() - after.keys() == {"group3_positive.pcsp"}
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {"manifest.json", "group1_positive.pcsp", "group2_positive.pcsp"}


@pytest.mark.parametrize("name", ["manifest.json", "group2_positive.pcsp"])
def test_a_users_file_in_the_way_stops_everything(tmp_path, export, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"models": []}')
    outcome = export("--sensitive", "sex")
    assert outcome.code == 2
    assert name in outcome.err
    assert contents(tmp_path / "out") == {name: b'{"models": []}'}
    assert export("--sensitive", "sex", "--force").code == 0
    assert contents(tmp_path / "out")[name] != b'{"models": []}'


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format", "pat"], "Unknown --format"),
        (["--population", "observed", "--population", "independent"], "one population"),
        (["--population", "observed", "--pooled"], "--pooled does not apply"),
        (["--population", "observed", "--envelope"], "per-split or independent"),
        (["--out", ""], "--out takes a path"),
        (["--out", __file__], "Not a directory"),
        (["--out", "x" * 300], "Cannot"),
    ],
)
def test_bad_options(tmp_path, export, flags, message):
    outcome = export("--sensitive", "sex", *flags)
    assert outcome.code == 2
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_stored_export_of_version_1_can_be_checked_and_replaced(tmp_path, export):
    out = shutil.copytree(DATA / "formats" / "export-v1", tmp_path / "out")
    models = json.loads((out / "manifest.json").read_text())["models"]
    for entry, value in zip(models, ("0.458", "0.633"), strict=True):
        answer = f"is Valid with Probability [{value}, {value}];"
        path = (out / entry["file"]).with_suffix(".out")
        path.write_text(f"The Assertion ({entry['assertion']}) {answer}")
    assert run("crosscheck", out).code == 0
    assert export("--sensitive", "sex").code == 0
