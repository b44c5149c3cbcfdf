"""Saved outputs against the loan example, whose rates are 0.458 and 0.633."""

import json

import pytest

from tests.support.cli import run
from tests.support.exports import exported, loan
from tests.support.trees import json_tree


def answer(entry, tail, mode=" with prob"):
    return f"The Assertion ({entry['assertion'].removesuffix(' with prob')}{mode}) is {tail}\n"


def point(value):
    return f"Valid with Probability [{value}, {value}];"


def save(entry, text):
    entry["path"].with_suffix(".out").write_text(text)


@pytest.fixture
def entries(tmp_path):
    entries = exported(tmp_path, *loan(tmp_path), "pcsp", sensitive="sex")
    for entry, value in zip(entries, ("0.458", "0.633"), strict=True):
        save(entry, answer(entry, point(value)))
    return entries


@pytest.fixture
def check(tmp_path):
    return lambda *flags: run("crosscheck", tmp_path / "pcsp", *flags)


@pytest.mark.parametrize(
    ("tail", "code", "verdict", "difference"),
    [
        (point("0.633"), 0, "agrees", "0"),
        (point("0.63301"), 0, "agrees", "1/100000"),
        (point("0.63298"), 1, "disagrees", "1/50000"),
        ("Valid with Probability [0.633, 0.7];", 1, "disagrees", "67/1000"),
        ("VALID.", 1, "disagrees", "367/1000"),
        ("NOT valid.", 1, "disagrees", "633/1000"),
        ("NEITHER PROVED NOR DISPROVED.", 3, "undecided", None),
        ("Valid with Probability [0.633, 0.6", 3, "undecided", None),
    ],
)
def test_verdicts(entries, check, tail, code, verdict, difference):
    save(entries[1], answer(entries[1], tail))
    outcome = check("--json")
    assert (outcome.code, outcome.json["verdict"]) == (code, verdict)
    first, second = outcome.json["models"]
    assert (first["verdict"], first["pat"]["lower"]) == ("agrees", "229/500")
    assert (second["verdict"], second["difference"]) == (verdict, difference)
    assert check().out.startswith(verdict.upper())


def test_every_answer_in_a_file_must_agree(entries, check):
    save(entries[1], answer(entries[1], point("0.5")) + answer(entries[1], point("0.633")))
    assert check().code == 1


def test_one_log_for_several_models(entries, check):
    log = "".join(
        f"*****\r\n*C:\\models\\{entry['file']}\r\n***START***\r\n"
        f"{entry['path'].with_suffix('.out').read_text()}***END***\r\n"
        for entry in entries
    )
    for entry in entries:
        save(entry, log)
    assert check().code == 0


@pytest.mark.parametrize(
    ("tails", "code"),
    [
        ({"prob": "Probability [0.458, 0.633]"}, 0),
        ({"prob": "Probability [0.633, 0.633]"}, 1),
        ({"pmin": "Min Probability 0.458", "pmax": "Max Probability 0.633"}, 0),
        ({"pmin": "Min Probability 0.633", "pmax": "Max Probability 0.458"}, 1),
        ({"prob": "Probability [0.458, 0.633]", "pmax": "Max Probability 0.7"}, 1),
        ({"pmin": "Min Probability 0.458"}, 3),
    ],
)
def test_an_envelope_needs_both_ends(tmp_path, check, tails, code):
    (entry,) = exported(tmp_path, *loan(tmp_path), "pcsp", sensitive="sex", envelope=True)
    lines = [answer(entry, f"Valid with {tail};", f" with {mode}") for mode, tail in tails.items()]
    save(entry, "".join(lines))
    assert check().code == code


def test_no_output_is_never_agreement(entries, check):
    texts = {
        "is empty": " \r\n",
        "holds no answer": "PAT finished successfully.",
        "Parsing Error: x": "Parsing Error: x",
        "does not answer": answer(entries[1], "VALID.", mode=""),
        "another model": answer(entries[0], point("0.633")),
    }
    for message, text in texts.items():
        save(entries[1], text)
        outcome = check("--json")
        assert (outcome.code, outcome.out) == (2, "")
        assert message in outcome.err
    entries[1]["path"].with_suffix(".out").unlink()
    assert check().code == 2
    assert "group2_positive.out" in check().err


def test_an_older_output_does_not_count_for_another_model_of_the_same_value(
    tmp_path, entries, check
):
    model, table = loan(tmp_path)
    exported(tmp_path, model, table, "pcsp", sensitive="sex")
    assert check().code == 0
    other = json_tree(
        tmp_path, ("sex", 0.5, ("income", 0.7, 1, 0), ("edu", 0.2, ("sex", 2, 1, 0), 0))
    )
    again = exported(tmp_path, other, table, "pcsp", sensitive="sex")
    assert [each["range"] for each in again] == [each["range"] for each in entries]
    assert check().code == 2
    assert "another model or export" in check().err


def test_a_model_may_change_only_its_line_ends(entries, check):
    path = entries[0]["path"]
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert check().code == 0
    path.write_bytes(path.read_bytes().replace(b"229 :", b"228 :"))
    assert check().code == 2
    assert "changed since the export" in check().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(schema=2), "version 2"),
        (lambda manifest: manifest.update(models=[]), "lists no models"),
        (lambda manifest: manifest.update(models=[3]), "damaged"),
        (lambda manifest: manifest.update(format="prism"), "--format pcsp"),
        (lambda manifest: manifest.pop("kind"), "holds no manifest.json of an export"),
        (lambda manifest: manifest["models"][0].pop("lower"), "'lower' is absent"),
        (lambda manifest: manifest["models"][0].update(upper="1/0"), "not a fraction"),
        (lambda manifest: manifest["models"][0].update(file="../a.pcsp"), "plain file name"),
    ],
)
def test_damaged_manifests(tmp_path, entries, check, change, message):
    path = tmp_path / "pcsp" / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    assert check().code == 2
    assert message in check().err


def test_a_folder_without_an_export(check):
    assert check().code == 2
    assert "holds no manifest.json" in check().err
