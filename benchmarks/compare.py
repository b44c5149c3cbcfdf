"""`compare` on a million rows, and how often it errs on a known population.

Run as `python -m benchmarks.compare`, or with `size` or `error` to run only that.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import fairverify
from benchmarks.marks import report
from tests.support.lending import borrowers

ASKED = {"sensitive": "race", "label": "bad", "label_positive": 0, "lower_is_better": True}
FLAGS = "--sensitive race --label bad --label-positive 0 --lower-is-better --top 0.7"
DRAWS = 300


def size():
    table, rng = borrowers(1_000_000, 0), np.random.default_rng(1)
    scores = {f"pd{n}": (table.champion + rng.normal(0, 0.1 * n, len(table))) for n in range(10)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loans.csv")
        columns = {name: values.round(6).to_numpy() for name, values in scores.items()}
        pl.DataFrame(columns | {"race": list(table.race), "bad": table.bad.to_numpy()}).write_csv(
            path
        )
        named = [word for name in scores for word in ("--scores", name)]
        command = [sys.executable, "-m", "fairverify", "compare", path, *named, *FLAGS.split()]
        start = time.perf_counter()
        code = subprocess.run(command, capture_output=True, check=False).returncode
        seconds = time.perf_counter() - start
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu, peak = used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20
    yield (
        f"Ten score columns, a million rows: {seconds:.1f} s, {cpu:.1f} s of CPU, {peak:.2f} GB",
        code in (0, 1, 3) and seconds <= 10 and peak <= 1.5,
    )


def error():
    """Each challenger lies on one of the two limits, and well inside the other."""
    truth = borrowers(2_000_000, DRAWS)
    old, new = (
        truth.bad[truth[name] <= truth[name].quantile(0.7)].mean() for name in ("worse", "fairer")
    )
    truth["coarse"] = truth.fairer + 1.2 * np.random.default_rng(DRAWS + 1).normal(size=len(truth))
    coarse = truth.bad[truth.coarse <= truth.coarse.quantile(0.7)].mean()
    assert new < old < coarse
    limits = {
        "An equal ratio": (["noisy", "twin"], 5),
        "A bad rate on the limit": (["worse", "coarse"], round(coarse / old - 1, 4)),
    }
    for name, (scores, max_loss) in limits.items():
        for rows in (500, 5000):
            tables = (truth[draw * rows : (draw + 1) * rows] for draw in range(DRAWS))
            options = ASKED | {"scores": scores, "top": 0.7, "max_loss": max_loss}
            codes = [fairverify.compare(table, **options).exit_code for table in tables]
            yield (
                f"{name}, {rows:,} rows: of {DRAWS} draws, {codes.count(1)} found an alternative "
                f"and {codes.count(0)} found none",
                max(codes.count(0), codes.count(1)) <= DRAWS / 20,
            )


if __name__ == "__main__":
    report(size=size(), error=error())
