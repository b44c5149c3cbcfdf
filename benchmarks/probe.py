"""How many discriminatory inputs `symbolic` finds against `random`, for the same number of tests.

Run as `python -m benchmarks.probe`; `--help` lists the options that pick a part.
"""

import argparse
import statistics
import time
import warnings
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairverify

MARK, AIM = 3.72, 10
MODELS = ("network", "forest", "logistic")
ATTRIBUTES = ("sex", "race", "age")
RUNS = {"random": {"method": "random"}, "symbolic": {}, "undirected": {"directed": False}}
LINE = "{:<7}{:<9}{:<5}{:>7}{:>9}{:>11}{:>7}{:>8}  {:<12}{:>7}{:>9}{:>11}{:>7}"


@dataclass
class Total:
    found: int = 0
    tested: int = 0
    calls: int = 0
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.found / self.tested


def adult() -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(str(files("fairverify") / "_data" / "adult.csv.gz"))
    # A census weight is no fact about a person, and would give each find a million near copies.
    return table.drop(columns=["fnlwgt", "income"]), table["income"]


def german() -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(Path(__file__).parents[1] / "tests" / "data" / "german.csv.gz")
    # The source codes sex together with marital status.
    table["sex"] = table.pop("personal").isin(["A92", "A95"]).map({True: "female", False: "male"})
    return table.drop(columns="credit"), table["credit"]


DATA = {"adult": adult, "german": german}


def fitted(name: str, table: pd.DataFrame, labels: pd.Series):
    epochs = 10 if len(table) > 10_000 else 100
    model = {
        "network": make_pipeline(
            StandardScaler(), MLPClassifier((64, 32, 16), max_iter=epochs, random_state=0)
        ),
        "forest": RandomForestClassifier(50, max_depth=10, random_state=0),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    }[name]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(pd.get_dummies(table), labels)


def measured(model, table: pd.DataFrame, attribute: str, budget: int, seeds: int) -> list[Total]:
    totals = [Total() for _ in RUNS]
    for total, options in zip(totals, RUNS.values(), strict=True):
        for seed in range(seeds):
            start = time.process_time()
            result = fairverify.probe(
                model, table, sensitive=attribute, budget=budget, seed=seed, **options
            )
            total.seconds += (time.process_time() - start) / seeds
            total.found += result.discriminatory
            total.tested += result.generated
            total.calls += result.model_calls
    return totals


def ratio(symbolic: Total, random: Total) -> float:
    return (
        symbolic.rate / random.rate if random.found else float("inf" if symbolic.found else "nan")
    )


def standing(symbolic: Total, random: Total) -> str:
    if ratio(symbolic, random) >= MARK:
        return f"met, {AIM}x too" if ratio(symbolic, random) >= AIM else "met"
    return "impossible" if random.rate * MARK > 1 else "MISSED"


def show(case: tuple[str, str, str], totals: list[Total]) -> None:
    random, symbolic, _ = totals
    ceiling = f"{1 / random.rate:.1f}x" if random.found else "-"
    cells = (
        *(f"{1000 * total.rate:.0f}" for total in totals),
        f"{ratio(symbolic, random):.1f}x",
        ceiling,
        standing(symbolic, random),
        *(f"{1000 * total.found / total.calls:.1f}" for total in totals),
        f"{symbolic.seconds:.1f}",
    )
    print(LINE.format(*case, *cells), flush=True)


def summarize(cases: list[list[Total]]) -> None:
    pooled = [
        Total(*(sum(getattr(t, name) for t in column) for name in ("found", "tested", "calls")))
        for column in zip(*cases, strict=True)
    ]
    pooled[1].seconds = statistics.mean(symbolic.seconds for _, symbolic, _ in cases)
    show(("all", "", ""), pooled)
    standings = [standing(symbolic, random) for random, symbolic, _ in cases]
    ratios = [ratio(symbolic, random) for random, symbolic, _ in cases]
    print(
        f"\n{MARK}x is met in {sum(s.startswith('met') for s in standings)} of {len(cases)} cases "
        f"({AIM}x in {sum(each >= AIM for each in ratios)}) and missed in "
        f"{standings.count('MISSED')}. In {standings.count('impossible')} it is impossible: random "
        f"already hits over 1 in {MARK}.\nMedian ratio: {statistics.median(ratios):.1f}x. "
        "`undirected` is symbolic with directed search off; `ceiling` is the ratio if all hit."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("data", tuple(DATA)), ("model", MODELS), ("attribute", ATTRIBUTES)):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=int, default=1000)
    chosen = parser.parse_args()

    print(f"{'Finds per 1,000 tests':>48}{'Finds per 1,000 model calls':>56}")
    print(
        LINE.format("data", "model", "for", *RUNS, "ratio", "ceiling", f"{MARK}x", *RUNS, "CPU s")
    )
    cases = []
    for data in chosen.data:
        table, labels = DATA[data]()
        for name in chosen.model:
            model = fitted(name, table, labels)
            for attribute in (each for each in chosen.attribute if each in table):
                cases.append(measured(model, table, attribute, chosen.budget, chosen.seeds))
                show((data, name, attribute), cases[-1])
    if cases:
        summarize(cases)


if __name__ == "__main__":
    main()
