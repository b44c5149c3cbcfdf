"""Cases for `export`, `envelope` and `crosscheck`, and their manifests in plain fractions."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd

import fairverify
from tests.support.data import JUSTICIA
from tests.support.trees import json_tree

CUTS = {"age": [20, 30, 50, 65], "score": [-1, 0.05, 0.2]}
CATEGORIES = {"sex": ["F", "M"], "job": ["a", "b", "c"]}


def loan(folder):
    """The paper's Figure 2, with a table in which its two tests hold for 633 and 458 in 1,000."""
    row = np.arange(2000) // 2
    table = pd.DataFrame(
        {"sex": np.arange(2000) % 2, "edu": (row >= 633) * 1.0, "income": (row >= 458) * 1.0}
    )
    table.to_csv(folder / "loan.csv", index=False)
    spec = ("sex", 0.5, ("income", 0.62, 1, 0), ("edu", 0.39, 1, 0))
    return json_tree(folder, spec), folder / "loan.csv"


def justicia_case(path):
    """The recorded results, the model, the table and the options of one case."""
    case = json.loads(path.read_text())
    root = path.parents[1]
    options = {"sensitive": list(case["sensitive"]), "label": case["label"]}
    return case, root / case["tree"], root / case["table"], options


def adult_case(name):
    return justicia_case(JUSTICIA / "results" / f"adult_{name}.json")[1:]


def rule_list(rules, columns, otherwise=0):
    """`rules` are `(votes, conditions)`, with votes for class 1 above 0 and for class 0 below."""
    listed = [
        {"signature": [int(votes < 0), int(votes >= 0)], "weight": abs(votes), "if": conditions}
        for votes, conditions in rules
    ]
    head = {"format": "fairverify-rules", "version": 1, "classes": [0, 1], "otherwise": otherwise}
    return {**head, "columns": columns, "rules": listed}


def random_rules(seed, scale=1):
    """A rule list over the columns of `random_table`."""
    rng = np.random.default_rng(seed)

    def condition():
        column = str(rng.choice([*CUTS, *CATEGORIES]))
        if column in CUTS:
            side = str(rng.choice(["above", "at_most"]))
            return {"column": column, side: float(rng.choice(CUTS[column]))}
        return {"column": column, "in": [str(rng.choice(CATEGORIES[column]))]}

    rules = [
        (
            int(rng.integers(-4, 5)) * scale + int(rng.integers(2)),
            [condition() for _ in range(rng.integers(1, 4))],
        )
        for _ in range(rng.integers(1, 8))
    ]
    columns = [{"name": name} for name in CUTS]
    columns += [{"name": name, "categories": values} for name, values in CATEGORIES.items()]
    return rule_list(rules, columns, otherwise=int(rng.integers(2)))


def exported(folder, model, table, format, **options):
    """Export to a subfolder, and return each manifest entry with its `path` and `range`."""
    out = folder / format
    fairverify.export(model, table, format=format, out=out, **options)
    models = json.loads((out / "manifest.json").read_text())["models"]
    return [
        {**each, "path": out / each["file"], "range": tuple(map(Fraction, ends(each)))}
        for each in models
    ]


def ends(bound):
    return bound["lower"], bound["upper"]


def exact_rates(model, table, population, **options):
    """What `exact` reports, by group values and rate, without the slices that have no rate."""
    report = fairverify.exact(model, table, population=population, tolerance=0, **options)
    rates = {}
    for group in report.to_dict()["populations"][population]["groups"]:
        for rate, bound in group["rates"].items():
            if bound is not None:
                assert bound["lower"] == bound["upper"]
                rates[tuple(group["group"].values()), rate] = Fraction(bound["lower"])
    return rates
