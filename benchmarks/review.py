"""`review` of a 150-tree booster on 90,000 mortgages, as a whole process.

Run as `python -m benchmarks.review [HMDA_CSV]`. An untimed run compiles the kernels first.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from xgboost import XGBClassifier

from benchmarks.commands import timed

ROWS, MARK = 90_000, 30
INPUTS = ["term_360", "conforming", "amount", "ltv", "intro", "value", "income", "dti"]
LINE = (
    "review model.json loans.csv --sensitive race --reference White --label high_priced "
    "--positive 0 --threshold 0.2 --html review.html --xlsx review.xlsx"
)


def write_inputs(folder: Path, source: str) -> None:
    loans = pd.read_csv(source).sample(frac=1, random_state=0)
    training = loans[ROWS:]
    model = XGBClassifier(n_estimators=150, max_depth=4, learning_rate=0.1)
    model.fit(training[INPUTS], training["high_priced"]).save_model(folder / "model.json")
    loans[:ROWS].to_csv(folder / "loans.csv", index=False)


def main(source: str = "../shared/data/hmda.csv.gz") -> None:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name), source)
        timed(LINE.split(), Path(name))
        timing = timed(LINE.split(), Path(name))
    print(f"{timing.printed}\n{timing}; the mark is {MARK} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
