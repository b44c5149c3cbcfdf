"""Proved rates of scorecards, logistic models and EBMs, against their marks.

Run as `python -m benchmarks.additive [ROW ...]`. Each model is verified under `independent` for two
sex groups with a label, so six rates, with the mark's width as the tolerance. Times are those of
`fairverify.exact` on a fitted model, with reading; CPU seconds are in brackets.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fairverify
from benchmarks.credit import applicants
from tests.support.data import adult, german


def table(name: str) -> tuple[pd.DataFrame, str]:
    """The rows, whose label is `good`, and the sensitive column."""
    if name == "adult":
        frame = adult().copy()
        return frame.assign(good=(frame.pop("income") == ">50K").astype(int)), "sex"
    if name == "german":
        frame = german().copy()
        is_good, is_female = frame.pop("credit") == 1, frame["personal"].isin(["A92", "A95"])
        return frame.assign(good=is_good.astype(int), female=is_female), "female"
    return applicants(40, fair=False).head(20_000).rename(columns={"repaid": "good"}), "sex"


def logistic(inputs: pd.DataFrame) -> Any:
    texts = list(inputs.select_dtypes(exclude="number"))
    steps = make_column_transformer((OneHotEncoder(), texts), remainder=StandardScaler())
    return make_pipeline(steps, LogisticRegression(max_iter=1_000))


def scorecard(inputs: pd.DataFrame) -> Any:
    from optbinning import BinningProcess, Scorecard

    texts = list(inputs.select_dtypes(exclude="number"))
    binning = BinningProcess(list(inputs), categorical_variables=texts)
    return Scorecard(binning, LogisticRegression(max_iter=1_000))


def ebm(inputs: pd.DataFrame, pairs: int = 0) -> Any:
    from interpret.glassbox import ExplainableBoostingClassifier

    quick = {"outer_bags": 1, "learning_rate": 0.05, "max_rounds": 400, "smoothing_rounds": 20}
    return ExplainableBoostingClassifier(interactions=pairs, n_jobs=1, **quick)


# The table, the model, the width and the seconds.
ROWS: dict[str, tuple[str, Callable[[pd.DataFrame], Any], float, float]] = {
    **{
        f"{name}-{model.__name__}": (name, model, 2e-4, 1)
        for name in ("adult", "german")
        for model in (scorecard, logistic, ebm)
    },
    "continuous-logistic": ("continuous", logistic, 5e-4, 5),
    "adult-pairs": ("adult", partial(ebm, pairs=10), 1e-3, 20),
}


def measure(row: str) -> bool:
    name, new_model, width, mark = ROWS[row]
    frame, sensitive = table(name)
    inputs = frame.drop(columns=["good", "female"], errors="ignore")
    model = new_model(inputs).fit(inputs, frame["good"])
    question = {"sensitive": sensitive, "label": "good", "positive": 1, "population": "independent"}
    fairverify.exact(model, frame, **question, time_limit=0)
    started, cpu = time.perf_counter(), time.process_time()
    report = fairverify.exact(model, frame, **question, tolerance=width, time_limit=120)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    groups = report.populations["independent"].groups
    widest = max(float(r.upper - r.lower) for group in groups for r in group.rates.values())
    is_met = widest <= width and seconds <= mark
    print(
        f"{row:<20} width {widest:.1e} in {seconds:5.2f} s ({cpu:5.2f} s); "
        f"mark {width:.0e} in {mark} s: {'met' if is_met else 'MISSED'}"
    )
    return is_met


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(not all([*map(measure, sys.argv[1:] or ROWS)]))
