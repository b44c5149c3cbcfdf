"""`segments` against pysubgroup, on a million rows, and on tables whose truth is known.

Run as `python -m benchmarks.segments peer PYTHON`, `... large [ROWS]` or `... trials [RUNS]`.
PYTHON is that of an environment with `pysubgroup==0.9.0` and numba, which needs an older numpy.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import fairverify
from benchmarks.commands import timed
from tests.support.data import adult

NUMBERS = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
PEER = """
import itertools, json, sys, time, pandas as pd, pysubgroup as ps
codes, numbers, selectors = pd.read_csv(sys.argv[1]), sys.argv[2:], []
for name in codes.columns.drop("wrong"):
    if name in numbers:
        ends = itertools.combinations(range(codes[name].max() + 2), 2)
        ends = [pair for pair in ends if pair != (0, codes[name].max() + 1)]
        selectors += [ps.IntervalSelector(name, *pair) for pair in ends]
    else:
        selectors += [ps.EqualitySelector(name, value) for value in codes[name].unique()]
task = ps.SubgroupDiscoveryTask(
    codes, ps.BinaryTarget("wrong", True), selectors, ps.StandardQF(0.5), 10, 4,
    constraints=[ps.MinSupportConstraint(30)],
)
start = time.process_time()
found = ps.DFS(ps.BitSetRepresentation).execute(task).to_descriptions()
print(json.dumps([time.process_time() - start, found[0][0]]))
"""


def binned(table: pd.DataFrame) -> pd.DataFrame:
    codes = table.apply(lambda column: column.factorize()[0])
    for name in NUMBERS:
        ends = np.unique(np.quantile(table[name], np.arange(1, 8) / 8, method="higher"))
        codes[name] = ends.searchsorted(table[name])
    return codes


def against_peer(python: str) -> None:
    """Errors of a booster on Adult at depth 4. The peer is handed its bins, and ours are timed.

    Times are CPU seconds, so our second core is no advantage.
    """
    table = adult().drop(columns=["fnlwgt", "education"])
    table["income"] = (table["income"] == ">50K").astype(int)
    inputs = pd.get_dummies(table.drop(columns="income"))
    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    table["decided"] = model.fit(inputs, table["income"]).predict(inputs)
    seconds = []
    for _ in range(6):
        start = time.process_time()
        found = fairverify.segments(table, decisions="decided", positive=1, label="income", depth=4)
        seconds.append(time.process_time() - start)
    codes = binned(table.drop(columns=["income", "decided"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "codes.csv"
        codes.assign(wrong=table["decided"] != table["income"]).to_csv(path, index=False)
        theirs, score = json.loads(subprocess.check_output([python, "-c", PEER, path, *NUMBERS]))
    ours, first = np.median(seconds[1:]), found.segments[0]
    print(f"FairVerify {ours:6.3f} s, {found.searched:,} segments, best {first.score:.9f}")
    print(f"pysubgroup {theirs:6.3f} s, best {score:.9f}: {theirs / ours:.0f} times as long")
    assert abs(score - first.score) < 1e-9


def write_large(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(rows, 40)).round(3)).add_prefix("x")
    is_woman = rng.random(rows) < 0.4
    is_hurt = is_woman & (table["x3"] > 2) & (table["x17"] < 0.7) & (table["x30"] > 1)
    table["sex"] = np.where(is_woman, "F", "M")
    table["approved"] = (rng.random(rows) < np.where(is_hurt, 0.25, 0.5)).astype(int)
    pl.DataFrame({name: table[name].to_numpy() for name in table}).write_csv(path)


def large(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.csv"
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", __spec__.name, "write", path, str(rows)], check=True)
        os.environ["NUMBA_CACHE_DIR"] = folder
        flags = f"segments {path} --decisions approved --positive 1 --sensitive sex --json"
        for name in ("cold", "warm"):
            run = timed(flags.split())
            report = json.loads(run.printed)
            print(
                f"{name} {run}, {report['searched']:,} segments: {report['segments'][0]['where']}"
            )


def drawn_segment(table: pd.DataFrame, conditions: int, rng: np.random.Generator) -> np.ndarray:
    """Levels, or ranges of eighths, that about 1,000 rows meet."""
    while True:
        inside = np.ones(len(table), bool)
        for name in rng.choice(table.columns, conditions, replace=False):
            codes = table[name].to_numpy()
            first, last = (
                np.sort(rng.choice(codes, 2)) if name in NUMBERS else [rng.choice(codes)] * 2
            )
            inside &= (first <= codes) & (codes <= last)
        if 950 <= inside.sum() <= 1050:
            return inside


def trials(runs: int) -> None:
    """Adult's columns with its sexes shuffled, and decisions that are drawn at known rates."""
    table, rng = adult().drop(columns=["income", "fnlwgt", "education"]), np.random.default_rng(0)
    women = table.pop("sex").eq("Female").to_numpy()
    codes = binned(table)
    cases = [(rate, 0.8, 0) for rate in (0.05, 0.5, 0.95)]
    cases += [(rate, rest, length) for rate in (0.5, 0.6) for rest in (0.8, 1) for length in (2, 3)]
    for rate, rest, conditions in cases:
        count = 0
        for _ in range(runs):
            is_woman = rng.permutation(women)
            inside = conditions and drawn_segment(codes, conditions, rng)
            chance = rate * np.where(is_woman, np.where(inside, 0.5, rest), 1)
            drawn = table.assign(woman=is_woman, hired=rng.random(len(table)) < chance)
            found = fairverify.segments(drawn, decisions="hired", positive=True, sensitive="woman")
            if conditions:
                count += found.segments[0].significant
            else:
                count += found.verdict == "violated"
        what = (
            f"0.5 under {conditions} conditions: found" if conditions else "none planted: violated"
        )
        print(f"men's rate {rate}, ratio {rest} elsewhere, {what} in {count} of {runs}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["peer", python]:
            against_peer(python)
        case ["write", path, rows]:
            write_large(Path(path), int(rows))
        case ["large", *rows]:
            large(int(rows[0]) if rows else 1_000_000)
        case ["trials", *runs]:
            trials(int(runs[0]) if runs else 200)
        case _:
            sys.exit(__doc__)
