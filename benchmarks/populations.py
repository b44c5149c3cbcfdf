"""How near each population's disparate impact comes to the observed one.

Run as `python -m benchmarks.populations`. Bank Marketing and COMPAS cannot be redistributed: they
are read from ../shared/data, and skipped where it is absent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import fairverify

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
MODELLED = ("per-split", "independent", "network")
DEPTHS = range(3, 13)
MARK = 0.05


@dataclass(frozen=True)
class Case:
    name: str
    table: pd.DataFrame
    label: str
    favourable: object
    sensitive: str


def cases() -> Iterator[Case]:
    adult = pd.read_csv(str(files("fairverify") / "_data" / "adult.csv.gz"))
    yield Case("Adult", adult, "income", ">50K", "sex")
    german = pd.read_csv(ROOT / "tests" / "data" / "german.csv.gz")
    yield Case("German Credit", german, "credit", 1, "age:25")
    if not SHARED.exists():
        print(f"Bank Marketing and COMPAS are skipped: there is no {SHARED}.")
        return
    yield Case("Bank Marketing", pd.read_csv(SHARED / "bank.csv", sep=";"), "y", "yes", "age:25")
    compas = pd.read_csv(SHARED / "compas.csv")
    compas = compas[compas["race"].isin(["African-American", "Caucasian"])]
    compas = compas.drop(columns=["decile_score", "score_text", "is_recid"], errors="ignore")
    yield Case("COMPAS", compas.dropna(), "two_year_recid", 0, "race")


def ratios(case: Case, depth: int, seed: int = 0) -> dict[str, float]:
    """Each population's ratio on 30% of the rows, for a tree fitted to the others."""
    inputs = pd.get_dummies(case.table.drop(columns=case.label))
    fitted, held_out = train_test_split(case.table.index, test_size=0.3, random_state=seed)
    tree = DecisionTreeClassifier(max_depth=depth, random_state=seed)
    tree.fit(inputs.loc[fitted], case.table.loc[fitted, case.label] == case.favourable)
    report = fairverify.exact(
        tree, inputs.loc[held_out], sensitive=case.sensitive, population=[*MODELLED, "observed"]
    )
    values = {name: p.metrics["disparate_impact"].value for name, p in report.populations.items()}
    return {name: float(value.lower) for name, value in values.items() if value}


def main() -> None:
    print("Distance from the observed ratio over depths 3 to 12: mean (largest)")
    print(f"{'data':<16}{'by':<8}{'observed':<14}" + "".join(f"{name:<16}" for name in MODELLED))
    worst = {}
    for case in cases():
        found = pd.DataFrame([ratios(case, depth) for depth in DEPTHS])
        observed = found.pop("observed")
        distance = found.sub(observed, axis=0).abs()
        span = f"{observed.min():.2f} to {observed.max():.2f}"
        cells = [f"{distance[name].mean():.3f} ({distance[name].max():.3f})" for name in MODELLED]
        print(f"{case.name:<16}{case.sensitive:<8}{span:<14}" + "".join(f"{c:<16}" for c in cells))
        worst[case.name] = distance["network"].max()
    outcome = "met" if worst["Adult"] <= MARK else "MISSED"
    print(f"network within {MARK} of observed on Adult by sex: {worst['Adult']:.3f}, {outcome}")


if __name__ == "__main__":
    main()
