"""`--pat` against a stand-in program. PAT itself is never run."""

import sys
import time
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.exports import exported, loan

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")
ROOT = str(Path(__file__).parents[2])


def install(folder, name, habit, skipped=1):
    folder.mkdir(exist_ok=True)
    (folder / "habit").write_text(habit)
    (folder / name).write_text(
        f"#!{sys.executable}\nimport pathlib, sys\nsys.path.insert(0, {ROOT!r})\n"
        "from tests.pat.stand_in import main\n"
        f"main(pathlib.Path({str(folder)!r}), sys.argv[{skipped}:])\n"
    )
    (folder / name).chmod(0o755)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the stand-in through relative paths, and makes sure that the models are unharmed."""
    monkeypatch.chdir(tmp_path)
    entries = exported(tmp_path, *loan(tmp_path), "pcsp", sensitive="sex")
    before = [entry["path"].read_bytes() for entry in entries]

    def check(habit, *flags):
        install(tmp_path / "my pat", "console", habit)
        outcome = run("crosscheck", "pcsp", "--pat", "my pat/console", *flags)
        assert [entry["path"].read_bytes() for entry in entries] == before
        return outcome

    return check


@pytest.mark.parametrize(("habit", "code"), [("good", 0), ("wipe", 0), ("wrong", 1), ("fault", 3)])
def test_outputs_are_compared_and_kept(check, habit, code):
    assert check(habit).code == code
    assert run("crosscheck", "pcsp").code == code


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("Parsing Error: line 3", "Parsing Error: line 3"),
        ("Error occurred: no file", "Error occurred: no file"),
        ("Invalid arguments.", "Invalid arguments."),
        ("silent", "wrote no output"),
        ("crash", "Stack overflow"),
    ],
)
def test_a_failed_run_does_not_fall_back_on_older_outputs(check, habit, message):
    assert check("good").code == 0
    outcome = check(habit)
    assert outcome.code == 2
    assert message in outcome.err


def test_only_an_earlier_output_is_replaced_unless_forced(tmp_path, check):
    first, second = (tmp_path / "pcsp" / f"group{number}_positive.out" for number in (1, 2))
    second.write_text("My notes on this model.")
    outcome = check("good")
    assert (outcome.code, second.name in outcome.err, "--force" in outcome.err) == (2, True, True)
    assert (first.exists(), second.read_text()) == (False, "My notes on this model.")
    assert check("wrong", "--force").code == 1
    assert check("good").code == 0


def test_an_output_does_not_go_through_a_link(tmp_path, check):
    (notes := tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "pcsp" / "group1_positive.out").symlink_to(notes)
    assert (check("good", "--force").code, notes.read_text()) == (2, "mine")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_hang_is_undecided_and_leaves_no_process(tmp_path, check):
    assert check("good").code == 0
    hang = tmp_path / "hang"
    hang.write_text(f"#!/bin/sh\nsleep 30 &\necho $! > '{tmp_path}/child'\nwait\n")
    hang.chmod(0o755)
    outcome = run("crosscheck", "pcsp", "--pat", hang, "--time-limit", "1", "--json")
    assert (outcome.code, outcome.json["verdict"]) == (3, "undecided")
    assert "--time-limit" in outcome.json["models"][0]["reason"]
    child, deadline = int((tmp_path / "child").read_text()), time.monotonic() + 5
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_exe_runs_under_mono(tmp_path, monkeypatch):
    exported(tmp_path, *loan(tmp_path), "pcsp", sensitive="sex", envelope=True)
    (tmp_path / "PAT3.Console.exe").write_bytes(b"MZ")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    command = ("crosscheck", tmp_path / "pcsp", "--pat", tmp_path / "PAT3.Console.exe")
    assert "needs mono" in run(*command).err
    install(tmp_path / "bin", "mono", "good", skipped=2)
    assert run(*command).code == 0


@pytest.mark.parametrize(("pat", "message"), [("absent", "no program"), ("loan.csv", "Cannot run")])
def test_a_path_that_is_no_program(check, pat, message):
    outcome = run("crosscheck", "pcsp", "--pat", pat)
    assert outcome.code == 2
    assert message in outcome.err
