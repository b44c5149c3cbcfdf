"""An audit of prices with ten controls, against statsmodels with robust errors.

Run as `python -m benchmarks.amounts [ROWS]`. Each side is a whole process on the same CSV file,
and both must find the same adjusted differences. The mark is 5 s for a million rows, and half of
statsmodels' time.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.audit import measured

CONTROLS = [f"x{index}" for index in range(10)]
RACES = ["Asian", "Black", "Hispanic", "Native", "White"]


def write_table(path: Path, rows: int) -> None:
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    race = rng.choice(5, rows, p=[0.08, 0.15, 0.15, 0.02, 0.6])
    controls = rng.normal(0.2 * (race == 1), 1, (len(CONTROLS), rows)).round(3)
    rate = 4 + 0.1 * controls.sum(axis=0) + 0.1 * (race == 1) + rng.lognormal(-1, 0.8, rows)
    columns = {"race": pl.Series(RACES)[race], "rate": rate.round(3)}
    pl.DataFrame(columns | dict(zip(CONTROLS, controls, strict=True))).write_csv(path)


def fit(path: Path) -> None:
    """The adjusted differences alone, through the array interface, which is the quicker one."""
    import pandas as pd
    from statsmodels.regression.linear_model import OLS

    table = pd.read_csv(path)
    groups = pd.get_dummies(table["race"], dtype=float)[RACES[:-1]]
    found = OLS(table["rate"], groups.join(table[CONTROLS]).assign(one=1.0)).fit(cov_type="HC1")
    found.conf_int()
    print(json.dumps(found.params[RACES[:-1]].tolist()))


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "prices.csv"
        subprocess.run([sys.executable, "-m", __spec__.name, "write", path, str(rows)], check=True)
        flags = "--amounts rate --lower-is-better --sensitive race --reference White --json"
        flags += "".join(f" --control {name}" for name in CONTROLS)
        report = measured("FairVerify", rows, "fairverify", "audit", path, *flags.split())
        theirs = measured("statsmodels", rows, __spec__.name, "fit", path)
    ours = [group["amount"]["adjusted"]["value"] for group in report["views"][0]["groups"]]
    assert all(abs(a - b) < 1e-9 for a, b in zip(ours[:-1], theirs, strict=True))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, rows]:
            write_table(Path(path), int(rows))
        case ["fit", path]:
            fit(Path(path))
        case sizes:
            main(int(sizes[0]) if sizes else 1_000_000)
