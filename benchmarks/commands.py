"""Every command, as a whole process, on a small and on a production-size input, slowest first.

Run as `python -m benchmarks.commands [small|production] [COMMAND ...]`. The kernels are compiled
by an untimed pass over the small input. A command that is missing here stops the run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from fairverify._api import COMMANDS

# Rows, columns, the booster's trees and the single tree's depth.
SIZES = {"small": (2_000, 9, 20, 5), "production": (100_000, 40, 300, 12)}
ASKED = "--sensitive sex --positive 1"
LABELLED = f"{ASKED} --label repaid"
SCORED = "--sensitive sex --label repaid --label-positive 1 --higher-is-better --threshold 0.5"
# A line may use a file that an earlier one wrote.
LINES = [
    "demo",
    f"audit scored.csv --scores score {SCORED}",
    f"audit table.csv --model booster.txt {LABELLED} --html page.html",
    "audit scored.csv --amounts score --sensitive sex --higher-is-better --control x0",
    f"exact tree.skops table.csv {LABELLED}",
    f"exact logistic.skops table.csv {LABELLED}",
    f"exact booster.txt table.csv {LABELLED}",
    f"exact booster.txt table.csv {ASKED} --certificate proof.json",
    "check proof.json booster.txt table.csv",
    f"individual booster.txt table.csv {ASKED}",
    f"probe booster.txt table.csv {ASKED}",
    f"segments table.csv --model booster.txt {ASKED}",
    "segments table.csv --model booster.txt --positive 1 --label repaid",
    f"proxies tree.skops table.csv {LABELLED}",
    f"proxies logistic.skops table.csv {LABELLED}",
    f"proxies booster.txt table.csv {LABELLED}",
    f"proxies booster.txt table.csv {LABELLED} --reference M",
    "proxies booster.txt table.csv --label repaid",
    f"repair blind.txt table.csv {LABELLED} --min-ratio 0.97 --out repaired.txt",
    f"compare scored.csv --scores score --scores rival {SCORED}",
    f"review blind.txt table.csv {LABELLED} --html review.html",
    f"envelope tree.skops table.csv {LABELLED}",
    "population table.csv --sensitive sex --bins 10 --out people.toml",
    f"export tree.skops table.csv {ASKED} --format pcsp --out pcsp",
    "crosscheck pcsp",
    "explain forest.skops table.csv --label repaid --out rules.json",
    "mitigate table.csv --sensitive sex --label repaid --method recalibration --out evened.csv",
]


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu: float
    megabytes: float
    code: int
    printed: str

    def __str__(self) -> str:
        times = f"{self.seconds:6.1f} s {self.cpu:6.1f} s of CPU"
        return f"{times} {self.megabytes:5.0f} MB, exit {self.code}"


def timed(arguments: list[str], folder: Path | None = None) -> Timing:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out:
        command = [sys.executable, "-m", "fairverify", *arguments]
        process = subprocess.Popen(command, stdout=out, stderr=out, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = code = os.waitstatus_to_exitcode(status)
        seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        out.seek(0)
        return Timing(seconds, cpu, usage.ru_maxrss / 1024, code, out.read())


def write_inputs(folder: Path, size: str) -> None:
    import skops.io
    from lightgbm import LGBMClassifier
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    from benchmarks.credit import applicants

    rows, columns, trees, depth = SIZES[size]
    table = applicants(columns - 1, fair=False, rows=rows)
    table.to_csv(folder / "table.csv", index=False)
    blind, repaid = table.drop(columns=["sex", "repaid"]), table["repaid"]
    seeing = blind.assign(sex_M=table["sex"].eq("M").astype(int))
    scores = {}
    for name, column, inputs in (("booster", "score", seeing), ("blind", "rival", blind)):
        booster = LGBMClassifier(n_estimators=trees, verbose=-1).fit(inputs, repaid)
        booster.booster_.save_model(folder / f"{name}.txt")
        scores[column] = booster.predict_proba(inputs)[:, 1].round(6)
    table.assign(**scores).to_csv(folder / "scored.csv", index=False)
    models = {
        "tree": DecisionTreeClassifier(max_depth=depth, random_state=0),
        "forest": RandomForestClassifier(trees // 6, max_depth=depth // 2, random_state=0),
        "logistic": LogisticRegression(max_iter=1000),
    }
    for name, model in models.items():
        skops.io.dump(model.fit(seeing, repaid), folder / f"{name}.skops")


def answer_as_pat(folder: Path) -> None:
    """Only the reading of PAT's answers is timed, so any answers will do."""
    for entry in json.loads((folder / "manifest.json").read_text())["models"]:
        answer = f"The Assertion ({entry['assertion']}) is Valid with Probability [0.5, 0.5];\n"
        (folder / entry["file"]).with_suffix(".out").write_text(answer)


def timings(size: str, lines: list[str]) -> list[tuple[Timing, str]]:
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", __spec__.name, "write", name, size], check=True)
        found = []
        for line in lines:
            if line.startswith("crosscheck"):
                answer_as_pat(Path(name) / "pcsp")
            found.append((timed(line.split(), Path(name)), line))
        return found


def main(words: list[str]) -> None:
    assert COMMANDS.keys() <= {line.split()[0] for line in LINES}, "A command has no line."
    names = {*words} - SIZES.keys() or COMMANDS
    lines = [line for line in LINES if line.split()[0] in names]
    timings("small", lines)
    failures = []
    for size in [size for size in SIZES if size in words] or SIZES:
        print("{}: {:,} rows, {} columns, {} trees, depth {}".format(size, *SIZES[size]))
        for timing, line in sorted(timings(size, lines), key=lambda pair: -pair[0].seconds):
            print(f"{timing}  {line}", flush=True)
            if timing.code not in (0, 1, 3):
                failures.append(f"{size}: {line}\n{timing.printed}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, size]:
            write_inputs(Path(folder), size)
        case words:
            main(words)
