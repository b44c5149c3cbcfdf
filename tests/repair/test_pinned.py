"""`repair --json` keeps every key and value that a release printed, but for its sentences."""

import json

from tests.support.cli import run
from tests.support.data import DATA, assert_contains

INPUTS = DATA / "formats" / "inputs"
FLAGS = (
    "--sensitive sex --label y --positive 1 --confidence 0 --min-ratio 0.9 --keep-selected 1 "
    "--allow-disparate-treatment --json"
)


def printed(folder):
    files = INPUTS / "tree.json", INPUTS / "people.csv", "--out", folder / "out.json"
    outcome = run("repair", *files, *FLAGS.split())
    # The last digits of a float depend on the order of a sum.
    document = json.loads(outcome.out, parse_float=lambda text: round(float(text), 9))
    # The file has since gained a note of who wrote it.
    del document["reasons"], document["written"]["sha256"]
    return {"exit": outcome.code, "json": document}


def test_repair_prints_what_it_did_when_released(tmp_path):
    assert_contains(printed(tmp_path), json.loads((DATA / "pinned" / "repair.json").read_text()))
