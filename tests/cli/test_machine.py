"""Trouble with the machine gets one plain line and exit 2."""

import errno
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.cli import run
from tests.support.trees import json_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


@pytest.fixture
def unfair(tmp_path):
    (tmp_path / "t.csv").write_text("sex,x\nF,0\nF,0\nM,1\nM,1\n")
    model = json_tree(tmp_path, ("x", 0.5, 0, 1))
    return "exact", str(model), str(tmp_path / "t.csv"), "--sensitive", "sex"


def shell(script, *arguments, **streams):
    """`"$@"` in the script is the program with its arguments."""
    words = ["sh", "-c", script, "sh", sys.executable, "-m", "fairverify", *arguments]
    done = subprocess.run(words, stderr=subprocess.PIPE, text=True, timeout=120, **streams)
    return done.returncode, done.stderr


FULL = "Error: Cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize("flags", [[], ["--json"], ["--help"]])
def test_a_full_disk_on_standard_output(unfair, flags):
    assert shell('"$@" >/dev/full', *unfair, *flags) == (2, FULL)


def test_a_closed_standard_output():
    message = "Error: Cannot write to standard output: it is closed.\n"
    assert shell('"$@" >&-', "--version") == (2, message)


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_an_error_that_cannot_be_shown(redirection):
    assert shell(f'"$@" {redirection}', "exact") == (2, "")


def test_a_reader_that_leaves_early_changes_no_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    assert shell('"$@"', "--help", stdout=writer) == (0, "")
    os.close(writer)


def test_a_full_disk_under_an_output_file(unfair):
    outcome = run(*unfair, "--junit", "/dev/full")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert "No space left" in outcome.err


@pytest.mark.parametrize(
    "fault",
    [
        MemoryError,
        lambda *_, **__: np.empty(2**60, np.int8),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)),
    ],
)
def test_each_form_of_too_little_memory(unfair, monkeypatch, fault):
    monkeypatch.setattr("fairverify._api.exact.load", Mock(side_effect=fault))
    outcome = run(*unfair)
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert outcome.err.startswith("Error: Too little memory")
