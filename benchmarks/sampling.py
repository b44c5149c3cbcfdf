"""Verdicts on production-size ensembles, and the speed of draws.

Run as `python -m benchmarks.sampling [ROW ...]`; `--help` names the rows. A verdict's time is that
of a whole process: sex groups with a label, and default options. Fitting the models takes longer
than measuring them, so `--keep` names a folder in which they stay.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType

from benchmarks.credit import files
from fairverify._binding.load import load
from fairverify._engines.query import Favoured, Query
from fairverify._engines.sampling.rounds import sample_bounds
from fairverify._options import Budget, Options
from fairverify._populations.base import Independent
from fairverify._populations.tally import Tally

# A measurement, and whether it meets its mark.
Line = tuple[str, bool]
_ROWS_PREDICTED = 20_000


class Run(NamedTuple):
    independent: dict
    seconds: float
    processor_seconds: float
    gigabytes: float


def verify(name: str, folder: Path, *flags: str, cold: bool = False) -> Run:
    command = [sys.executable, "-m", "fairverify", "exact", *files(name, folder), *flags]
    command += ["--sensitive", "sex", "--label", "repaid", "--json"]
    with tempfile.TemporaryDirectory() as empty:
        variables = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as process:
            report = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Run(report["populations"]["independent"], seconds, busy, usage.ru_maxrss / 2**20)


def decides(names: list[str], mark: float, folder: Path, *, cold: bool = False) -> Iterator[Line]:
    for name in names:
        if not cold:
            verify(name, folder, "--time-limit", "0.01")
        drawn, seconds, busy, memory = verify(name, folder, cold=cold)
        yield (
            f"{name}{', cold cache' * cold}: {drawn['verdict']} after {drawn['draws']:,} draws, "
            f"{seconds:.1f} s (mark {mark} s), {busy:.1f} s of processor, {memory:.2f} GB",
            drawn["verdict"] != "undecided" and seconds <= mark and memory <= 2,
        )


def speed(work: Callable[[], int]) -> float:
    """Rows for each second of processor time."""
    started = time.process_time()
    return work() / (time.process_time() - started)


def against_predict(folder: Path) -> Iterator[Line]:
    """One core each, on rows of independent columns. The others are not charged for drawing."""
    model, table = files("lightgbm-fair", folder)
    booster = lightgbm.Booster(model_file=model)
    values = pd.read_csv(table)[booster.feature_name()].to_numpy(np.float32)
    rows = np.random.default_rng(0).permuted(values, axis=0)[:_ROWS_PREDICTED]
    inputs = [("rows", FloatTensorType([None, rows.shape[1]]))]
    graph = convert_lightgbm(booster, initial_types=inputs, zipmap=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)

    problem = load(model, table, Options.of({"sensitive": "sex"})).problem
    question = Favoured(problem.model), Independent(Tally(problem), pooled=False).products
    sides = [
        lambda: (
            sample_bounds(
                Query(*question, Budget(time_limit=600, precision=Fraction(1, 100), jobs=1))
            ).draws
        ),
        lambda: len(booster.predict(rows, num_threads=1)),
        lambda: len(session.run(None, {"rows": rows})[0]),
    ]
    ours, native, onnx = np.median([[*map(speed, sides)] for _ in range(3)], axis=0)
    yield (
        f"Draws a second: {ours:,.0f}; predict {native:,.0f} ({ours / native:.0f}x, mark 20x); "
        f"ONNX Runtime {onnx:,.0f} ({ours / onnx:.0f}x)",
        ours >= 20 * native,
    )


def scales(folder: Path) -> Iterator[Line]:
    """The median of three pairs of whole processes, which make the same draws."""
    flags = "--precision", "0.003", "--time-limit", "600", "--jobs"
    run = partial(verify, "lightgbm-fair", folder, *flags)
    ratio = median(run("1").seconds / run("2").seconds for _ in range(3))
    yield f"Two cores against one, to width 0.003: {ratio:.2f}x (mark 1.8x)", ratio >= 1.8


LIGHTGBM = ["lightgbm-fair", "lightgbm-unfair"]
ROWS: dict[str, Callable[[Path], Iterator[Line]]] = {
    "lightgbm": partial(decides, LIGHTGBM, 10),
    "cold": partial(decides, LIGHTGBM, 20, cold=True),
    "xgboost-fair": partial(decides, ["xgboost-fair"], 60),
    "xgboost-unfair": partial(decides, ["xgboost-unfair"], 60),
    "forest": partial(decides, ["forest"], 20),
    "predict": against_predict,
    "cores": scales,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="an existing folder")
    given = parser.parse_args()
    if unknown := [name for name in given.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.rows or ROWS:
            for text, met in ROWS[name](given.keep or Path(scratch)):
                print(f"{text:<120}{'met' if met else 'MISSED'}", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
