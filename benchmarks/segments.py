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
from sklearn.ensemble import HistGradientBoostingClassifier

import fairverify
from benchmarks.commands import timed
from tests.support.data import adult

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
start = time.perf_counter()
found = ps.DFS(ps.BitSetRepresentation).execute(task).to_descriptions()
print(json.dumps([time.perf_counter() - start, found[0][0]]))
"""


def against_peer(python: str) -> None:
    """Errors of a booster on Adult at depth 4. The peer is handed its bins, and ours are timed."""
    table = adult()
    table["income"] = (table["income"] == ">50K").astype(int)
    inputs = pd.get_dummies(table.drop(columns="income"))
    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    table["decided"] = model.fit(inputs, table["income"]).predict(inputs)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        found = fairverify.segments(table, decisions="decided", positive=1, label="income", depth=4)
        seconds.append(time.perf_counter() - start)
    codes = table.drop(columns=["income", "decided"])
    numbers = list(codes.select_dtypes("number"))
    for name in numbers:
        ends = np.unique(np.quantile(codes[name], np.arange(1, 8) / 8, method="higher"))
        codes[name] = ends.searchsorted(codes[name])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "codes.csv"
        codes.assign(wrong=table["decided"] != table["income"]).to_csv(path, index=False)
        theirs, score = json.loads(subprocess.check_output([python, "-c", PEER, path, *numbers]))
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
    import polars as pl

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


def trials(runs: int) -> None:
    """Adult's columns with shuffled groups, and decisions that are drawn at known rates."""
    table, rng = adult().drop(columns=["income", "sex"]), np.random.default_rng(0)
    places = {
        "two conditions": (table["occupation"] == "Sales") & (table["age"] <= 25),
        "three conditions": table["workclass"].eq("Private")
        & table["age"].between(29, 41)
        & table["education"].eq("Bachelors")
        & table["age"].gt(33),
    }
    cases = {f"on the limit, rate {rate}": (rate, 0.8, False) for rate in (0.05, 0.5, 0.95)}
    for name, inside in places.items():
        cases |= {
            f"{inside.sum():,} rows of {name} at 0.5, the rest at {rest}": (0.6, rest, inside)
            for rest in (0.8, 1)
        }
    for name, (rate, rest, inside) in cases.items():
        count = 0
        for _ in range(runs):
            is_woman = rng.random(len(table)) < 0.5
            chance = rate * np.where(is_woman, np.where(inside, 0.5, rest), 1)
            drawn = table.assign(woman=is_woman, hired=rng.random(len(table)) < chance)
            found = fairverify.segments(drawn, decisions="hired", positive=True, sensitive="woman")
            is_found = any(segment.significant for segment in found.segments)
            count += found.verdict == "violated" if inside is False else is_found
        print(f"{name}: {'violated' if inside is False else 'found'} in {count} of {runs}")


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
