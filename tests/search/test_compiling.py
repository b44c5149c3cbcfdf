"""The compiler switched off, which takes a process of its own, and its cache damaged."""

import json
import os
import subprocess
import sys
from types import FunctionType

import numba
import pytest

from fairverify._jit import entry_point
from tests.support.cli import run
from tests.support.data import DATA

FILES = [DATA / "formats" / "inputs" / name for name in ("boosted.txt", "people.csv")]
# Even this small model is predicted by the kernels, if there are any.
SCRIPT = """
from fairverify._models.prediction import rows
from fairverify._cli.app import main
rows._LOAD_COST = 0
main()
"""


def exact(population, **environment):
    flags = ["--sensitive=sex", f"--population={population}", "--json"]
    command = [sys.executable, "-c", SCRIPT, "exact", *FILES, *flags]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.stdout:
        expected = run("exact", *FILES, *flags)
        assert (done.returncode, json.loads(done.stdout)) == (expected.code, expected.json)
    return done


def test_without_the_compiler_rows_are_counted_and_the_search_names_the_variable():
    assert exact("observed", NUMBA_DISABLE_JIT="1").stdout
    refused = exact("independent", NUMBA_DISABLE_JIT="1")
    assert (refused.returncode, "NUMBA_DISABLE_JIT" in refused.stderr) == (2, True)


def doubled(number):
    return 2 * number


def compiled_anew():
    """As a new process would have it."""
    return entry_point(FunctionType(doubled.__code__, globals()))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cache_that_was_cut_short_is_rebuilt(tmp_path, monkeypatch, suffix, kept):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compiled_anew()(1) == 2
    (stored,) = tmp_path.rglob(f"*.{suffix}")
    stored.write_bytes(stored.read_bytes()[: int(stored.stat().st_size * kept)])
    for hits in (0, 1):
        kernel = compiled_anew()
        assert (kernel(21), kernel.__wrapped__.stats.cache_hits.total()) == (42, hits)
