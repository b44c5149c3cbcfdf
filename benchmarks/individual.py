"""Verdicts of `individual` on others' boosters: python -m benchmarks.individual FOLDER [PART ...]

FOLDER holds `ensense/` and `adult/`, with their answers. The parts are `ensense`, `adult`,
`command` and `large`. `--release PYTHON` names an interpreter that has an earlier FairVerify.
Times are CPU seconds over all cores, with reading and without compiling, unless stated. A time-out
counts as the time that it used.
"""

import argparse
import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xgboost

import fairverify
from benchmarks.pair_program import solve_with_highs
from benchmarks.trees import show
from fairverify._engines.pairs import driver

IN_RELEASE = """import fairverify, json, sys, time
model, table, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
start = time.process_time()
print(fairverify.individual(model, table, **options).verdict, time.process_time() - start)"""


class Bench:
    def __init__(self, arguments, scratch):
        self.folder, self.release, self.limit = arguments.folder, arguments.release, arguments.limit
        self.scratch, self.table = scratch, scratch / "adult.csv"
        pd.read_csv(self.folder / "adult/adult_coded.csv.gz").head(1000).to_csv(
            self.table, index=False
        )
        self.cases = json.loads((self.folder / "adult/cases.json").read_text())
        for case in self.cases[1:3]:
            self.answer(self.model("adult", case["model"]), self.table, **question_of(case))

    def model(self, source, name):
        if not (path := self.scratch / f"{name}.json").exists():
            path.write_bytes(
                gzip.decompress((self.folder / source / f"{name}.json.gz").read_bytes())
            )
        return path

    def answer(self, *inputs, **options):
        start = cpu_seconds()
        result = fairverify.individual(*inputs, **options)
        return result, cpu_seconds() - start

    def ensense(self):
        questions, times, searches = pd.read_csv(self.folder / "ensense/answers.csv"), [], []
        find_pair, agreed = driver.find_pair, 0

        def timed(*arguments):
            start = cpu_seconds()
            found = find_pair(*arguments)
            searches.append(cpu_seconds() - start)
            return found

        for name, feature, margin, answer in questions.itertuples(index=False):
            booster = booster_of(path := self.model("ensense", name))
            sensitive = booster.feature_names[feature] if booster.feature_names else f"x{feature}"
            # The question changes one feature, however alike the name of another is.
            others = [each for each in booster.feature_names or () if each != sensitive]
            asked = {"sensitive": sensitive, "unrelated": others, "margin": margin}
            with mock.patch.object(driver, "find_pair", timed):
                result, seconds = self.answer(path, **asked, no_missing=True)
            for witness in result.witnesses:
                low, high = raw_scores(booster, witness)
                assert low <= -margin < high - 2 * margin
            agreed += result.verdict == {"flip": "violated", "none": "holds"}[answer]
            times.append(seconds)
        show("ensense: answers agreed", f"{agreed:,}", f"{len(times):,}", agreed == len(times))
        figure = f"{max(times):.2f} s; median {np.median(times):.2f} s; {sum(times):.0f} s in all"
        show("ensense: the slowest question", figure, "2 s", max(times) <= 2)
        show("ensense: the search itself", f"{sum(searches):.0f} s", "120 s", sum(searches) <= 120)

    def adult(self):
        totals = {"FairVerify": 0.0, "HiGHS": 0.0, "release": 0.0}
        for number, case in enumerate(self.cases, 1):
            path, options = self.model("adult", case["model"]), question_of(case)
            result, seconds = self.answer(path, self.table, **options)
            assert result.verdict == case["answer"]
            found = {"FairVerify": (result.verdict, seconds)}
            found["HiGHS"] = solve_with_highs(path, case, self.limit)
            if self.release:
                # A tolerance of 1 spares it the share, so that only its verdict is timed.
                asked = json.dumps({**options, "tolerance": 1, "time_limit": self.limit})
                words = run_python(self.release, "-c", IN_RELEASE, path, self.table, asked).split()
                found["release"] = words[0], float(words[1])
            for name, (verdict, spent) in found.items():
                assert verdict in (case["answer"], "undecided")
                totals[name] += min(spent, self.limit)
            figure = "; ".join(f"{name} {v} in {spent:.2f} s" for name, (v, spent) in found.items())
            show(f"adult: case {number}", figure, "2 s", seconds <= 2)
        for name, mark in (("HiGHS", 10), ("release", 50)):
            if ratio := totals[name] / totals["FairVerify"]:
                show(f"adult: in all, against {name}", f"{ratio:.0f}x", f"{mark}x", ratio >= mark)

    def command(self):
        case = self.cases[5]
        words = ["-m", "fairverify", "individual", self.model("adult", case["model"]), self.table]
        words += ["--sensitive=sex", *(f"--assume={text}" for text in case["assume"])]
        for name, mark in (("from a cold cache", 20), ("once compiled", 3)):
            start, cpu = time.perf_counter(), cpu_seconds()
            printed = run_python(
                sys.executable, *words, NUMBA_CACHE_DIR=str(self.scratch / "cache")
            )
            seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu
            assert printed.startswith("HOLDS")
            figure = f"{seconds:.1f} s by the clock, {cpu:.1f} s of CPU"
            show(f"a 500-tree proof, {name}", figure, f"{mark} s", seconds <= mark)

    def large(self):
        for trees in (2000, 50):
            path = write_random_booster(self.scratch / "large.json", trees)
            for margin in (0, 0.5, 2, 8, 32):
                result, seconds = self.answer(
                    path, sensitive="x0", margin=margin, time_limit=self.limit
                )
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
                figure = f"{result.verdict} in {seconds:.1f} s; {peak:.1f} GB so far"
                if margin:
                    print(f"  margin {margin}: {figure}")
                else:
                    is_met = result.verdict == "violated" and seconds <= 10 and peak <= 2
                    show(f"{trees:,} trees of depth 8, 200 columns", figure, "10 s, 2 GB", is_met)
                if result.verdict == "holds":
                    break


def cpu_seconds():
    return sum(os.times()[:4])


def question_of(case):
    return {"sensitive": case["sensitive"], "assume": case["assume"]}


@cache
def booster_of(path):
    return xgboost.Booster({"nthread": 1}, model_file=path)


def raw_scores(booster, witness):
    rows = np.array([[*witness.a.values()], [*witness.b.values()]], float)
    return booster.inplace_predict(rows, predict_type="margin", validate_features=False).tolist()


def run_python(python, *words, **environment):
    command, environment = [python, *map(str, words)], {**os.environ, **environment}
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, check=False
    ).stdout


def write_random_booster(path, trees, columns=200, depth=8):
    """Full trees with random tests and leaves, which is quicker than training and no easier."""
    rng, inner, size = np.random.default_rng(0), 2**depth - 1, 2 ** (depth + 1) - 1
    rows = xgboost.DMatrix(np.eye(2, columns), [0, 1])
    settings = {"objective": "binary:logistic", "base_score": 0.5, "nthread": 1}
    document = json.loads(xgboost.train(settings, rows, trees).save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["tree_param"]["num_nodes"] = str(size)
        tree |= {key: [1] * size for key in ("base_weights", "loss_changes", "sum_hessian")}
        tree["split_type"], tree["default_left"] = [0] * size, rng.integers(2, size=size).tolist()
        for first, side in enumerate(("left_children", "right_children"), 1):
            tree[side] = [*range(first, size, 2), *[-1] * (size - inner)]
        tree["parents"] = [2**31 - 1, *((node - 1) // 2 for node in range(1, size))]
        tree["split_indices"] = rng.integers(columns, size=size).tolist()
        cuts, leaves = rng.integers(1, 256, inner) / 256, rng.normal(0, 0.05, size - inner)
        tree["split_conditions"] = [*cuts.tolist(), *leaves.round(6).tolist()]
    path.write_text(json.dumps(document))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["ensense", "adult", "command", "large"])
    parser.add_argument("--release")
    parser.add_argument(
        "--limit", type=float, default=20, help="Seconds for each peer and large model."
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        for part in arguments.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
