"""Ten million rows through a 100-tree XGBoost model, against polars and XGBoost's own predict.

Run as `python -m benchmarks.large_table [ROWS]`. Each side is a whole process on the same CSV file,
and both must select the same share of each group. The file takes about 110 bytes a row.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from importlib.resources import files
from pathlib import Path

ROWS = 10_000_000
WARM_UP_ROWS = 200_000
MOST_BYTES, MOST_RATIO = 2e9, 1.5


def prepare(folder: Path, rows: int) -> None:
    """Fit the model, and draw Adult rows again with a new `fnlwgt`, so that few are alike."""
    import numpy as np
    import polars as pl
    from xgboost import XGBClassifier

    adult = pl.read_csv((files("fairverify") / "_data" / "adult.csv.gz").read_bytes())
    inputs = adult.drop("income").to_pandas()
    texts = inputs.select_dtypes(exclude="number").columns
    inputs[texts] = inputs[texts].astype("category")
    model = XGBClassifier(n_estimators=100, enable_categorical=True, random_state=0)
    model.fit(inputs, (adult["income"] == ">50K").to_numpy()).save_model(folder / "model.json")
    categories = {name: list(inputs[name].cat.categories) for name in texts}
    (folder / "categories.json").write_text(json.dumps(categories))

    rng = np.random.default_rng(0)
    for name, count in (("warm-up.csv", WARM_UP_ROWS), ("table.csv", rows)):
        with (folder / name).open("wb") as file:
            for start in range(0, count, 500_000):
                drawn = adult[rng.integers(adult.height, size=min(500_000, count - start))]
                shifts = pl.Series(rng.integers(10_000, size=drawn.height))
                drawn = drawn.with_columns(pl.col("fnlwgt") + shifts)
                drawn.write_csv(file, include_header=not start)


def predict(folder: Path) -> None:
    """The quickest plain way: categories coded while parsing, and no copy into a DMatrix."""
    import polars as pl
    from xgboost import Booster

    categories = json.loads((folder / "categories.json").read_text())
    booster = Booster(model_file=folder / "model.json")
    types = {name: pl.Enum(values) for name, values in categories.items()}
    table = pl.read_csv(folder / "table.csv", schema_overrides=types)
    inputs = table.select(pl.col(booster.feature_names).to_physical().cast(pl.Float32))
    chosen = booster.inplace_predict(inputs.to_numpy(order="c"), validate_features=False) > 0.5
    groups = {sex: chosen[(table["sex"] == sex).to_numpy()] for sex in categories["sex"]}
    print(json.dumps({sex: f"{rows.sum()}/{len(rows)}" for sex, rows in groups.items()}))


def run(*arguments: object) -> tuple[float, int, str]:
    """A Python process's seconds, peak memory in bytes, and output."""
    started = time.perf_counter()
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"Failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - started, peak, output


def verify(folder: Path, table: str) -> tuple[float, int, str]:
    return run(
        *("fairverify", "exact", folder / "model.json", folder / table, "--json"),
        *("--sensitive", "sex", "--label", "income", "--label-positive", ">50K"),
        *("--population", "observed"),
    )


def main(rows: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        run(__spec__.name, "prepare", folder, rows)
        # The first run after installing compiles the kernel.
        verify(folder, "warm-up.csv")
        their_time, their_peak, counted = run(__spec__.name, "predict", folder)
        our_time, our_peak, report = verify(folder, "table.csv")
    groups = json.loads(report)["populations"]["observed"]["groups"]
    ours = {each["group"]["sex"]: Fraction(each["rates"]["positive"]["lower"]) for each in groups}
    theirs = {sex: Fraction(rate) for sex, rate in json.loads(counted).items()}
    ratio = our_time / their_time
    marks = {
        f"Time ratio {ratio:.2f}, at most {MOST_RATIO}": ratio <= MOST_RATIO,
        f"Memory {our_peak / 1e9:.2f} GB, under {MOST_BYTES / 1e9:.0f}": our_peak < MOST_BYTES,
        "The same rates": ours == theirs,
    }
    print(f"{f'{rows:,} rows':<28}{'seconds':>8}{'peak GB':>9}")
    print(f"{'polars and XGBoost':<28}{their_time:>8.1f}{their_peak / 1e9:>9.2f}")
    print(f"{'fairverify exact':<28}{our_time:>8.1f}{our_peak / 1e9:>9.2f}")
    for mark, met in marks.items():
        print(f"{mark:<38}{'met' if met else 'MISSED':>7}")
    return 0 if all(marks.values()) else 1


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", folder, rows]:
            prepare(Path(folder), int(rows))
        case ["predict", folder]:
            predict(Path(folder))
        case arguments:
            sys.exit(main(int(arguments[0]) if arguments else ROWS))
