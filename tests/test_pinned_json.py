"""Each command's JSON on small inputs keeps every key and value that a release printed."""

import json

import pandas as pd
import pytest
import skops.io
from sklearn.ensemble import RandomForestClassifier

from tests.support.cli import run
from tests.support.data import DATA, assert_contains

FORMATS = DATA / "formats"
# An argument may name a stored input, or a place in the test's own folder.
COMMANDS = {
    "audit": "audit {table} --model {tree} --positive 1 --sensitive sex --sensitive age:30 "
    "--label y --min-group-size 5",
    "exact-tree": "exact {tree} {table} --sensitive sex --sensitive age:30 --label y --paths",
    "exact-pooled": "exact {tree} {table} --sensitive sex --population network --pooled",
    "exact-ensemble": "exact {boosted} {table} --sensitive sex --label y --tolerance 0",
    "exact-declared": "exact {tree} {population} --sensitive sex --positive 1 --label-positive 1",
    "population": "population {table} --sensitive sex --features job --out {out}.toml",
    "individual-tree": "individual {tree} {table} --sensitive sex --witnesses 3",
    "individual-ensemble": "individual {boosted} {table} --sensitive age:30 --witnesses 3",
    "proxies-tree": "proxies {tree} {table} --sensitive sex",
    "proxies-ensemble": "proxies {boosted} {table} --sensitive sex --tolerance 0",
    "proxies-scan": "proxies {tree} {table}",
    "probe": "probe {tree} {table} --sensitive sex --budget 40 --method random",
    "envelope": "envelope {tree} {table} --sensitive sex --sensitive age:30 --label y",
    "export": "export {tree} {table} --sensitive sex --format prism --out {out}",
    "crosscheck": "crosscheck {answered}",
    "check": "check {certificate} {tree} {table}",
    "explain": "explain {forest} {table} --theta 0 --phi 0 --psi 0.1 --k 2 --out {out}",
    "mitigate": "mitigate {table} --sensitive sex --method augmentation --out {out}",
}


def write_forest(path):
    people = pd.read_csv(FORMATS / "inputs" / "people.csv")
    forest = RandomForestClassifier(2, max_depth=1, max_features=None, bootstrap=False)
    skops.io.dump(forest.fit(people[["age", "score"]], people["age"] > 40), path)


def write_answered(folder):
    folder.mkdir()
    for path in (FORMATS / "export-v1").iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    for entry in json.loads((folder / "manifest.json").read_text())["models"]:
        answer = f"The Assertion ({entry['assertion']}) is Valid with Probability [0.5, 0.5];\n"
        (folder / entry["file"]).with_suffix(".out").write_text(answer)


def printed(name, folder):
    places = {
        "tree": FORMATS / "inputs" / "tree.json",
        "boosted": FORMATS / "inputs" / "boosted.txt",
        "table": FORMATS / "inputs" / "people.csv",
        "population": FORMATS / "population-v1.toml",
        "certificate": FORMATS / "certificate-v1.json",
        "forest": folder / "forest.skops",
        "answered": folder / "answered",
        "out": folder / "out",
    }
    write_forest(places["forest"])
    write_answered(places["answered"])
    outcome = run(*(word.format(**places) for word in COMMANDS[name].split()), "--json")
    document = json.loads(outcome.out.replace(json.dumps(str(folder))[1:-1], "."))
    if name == "audit":
        # Sentences may be reworded, and the last digits of an interval depend on scipy's release.
        document = json.loads(outcome.out, parse_float=lambda text: round(float(text), 8))
        del document["reasons"], document["method"]
    if name == "explain":
        # A skops file holds object ids, so its digest differs on every run.
        del document["model"]["sha256"]
    return {"exit": outcome.code, "json": document}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_what_it_did_when_released(name, tmp_path):
    pinned = json.loads((DATA / "pinned" / f"{name}.json").read_text())
    assert_contains(printed(name, tmp_path), pinned)
