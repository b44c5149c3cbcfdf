"""The numbers behind Figures 5 and 6: compound groups."""

import math

import pandas as pd

import fairverify
from paper_repro.datasets import Dataset
from paper_repro.measures import measure
from paper_repro.models import fit_forest, fit_tree
from paper_repro.sizes import Sizes

ATTRIBUTE_SETS = ("race", "race+sex", "race+age", "race+sex+age")


def group_rates(data: Dataset, sizes: Sizes) -> pd.DataFrame:
    """A tree's positive rate by age and sex."""
    tree = fit_tree(data.train, sizes.tree_depth)
    populations = ("per-split", "observed")
    report = fairverify.exact(tree, data.test, sensitive=["age", "sex"], population=populations)
    entries = []
    for results in zip(*(report.populations[name].groups for name in populations), strict=True):
        group, rates = results[0].group, [each.rates["positive"] for each in results]
        per_split, observed = (float(rate.lower) if rate else math.nan for rate in rates)
        entries.append(
            {
                "dataset": data.name,
                "age_band": int(group["age"]),
                "ages": "{} to {}".format(*data.ages[int(group["age"])]),
                "sex": group["sex"],
                "rows": results[0].rows,
                "per_split": per_split,
                "observed": observed,
            }
        )
    return pd.DataFrame(entries)


def metrics_by_attributes(data: Dataset, sizes: Sizes) -> pd.DataFrame:
    """The metrics as attributes are added. Each model gets a random 80% of the training rows."""
    entries = []
    for seed in range(sizes.repeats):
        train = data.train.sample(frac=0.8, random_state=seed)
        tree, (_, rules) = fit_tree(train, sizes.tree_depth, seed), fit_forest(train, sizes, seed)
        for kind, model in (("tree", tree), ("forest", rules)):
            for attributes in ATTRIBUTE_SETS:
                names = attributes.split("+")
                groups = math.prod(map(data.values, names))
                keys = {"model": kind, "seed": seed, "sensitive": attributes, "groups": groups}
                entries.append(keys | measure(model, data.test, names))
    return pd.DataFrame(entries)
