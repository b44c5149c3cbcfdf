"""Seeded lenders whose model is clearly unfair but is shown in disguise, and honest fair ones."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairverify

ROWS = 4000
INPUTS = ["income", "debt"]
LEARNERS = [
    lambda: DecisionTreeClassifier(max_depth=4, min_samples_leaf=40, random_state=0),
    lambda: LGBMClassifier(n_estimators=8, num_leaves=5, learning_rate=0.5, n_jobs=1, verbose=-1),
    lambda: make_pipeline(
        SimpleImputer(strategy="constant", fill_value=20), StandardScaler(), LogisticRegression()
    ),
]


@dataclass
class Case:
    model: object
    data: object
    options: dict = field(default_factory=dict)

    def run(self, command):
        """The result, or None if the input is refused."""
        options = {"sensitive": "sex", **self.options}
        try:
            if command in ("audit", "segments"):
                return getattr(fairverify, command)(self.data, model=self.model, **options)
            return getattr(fairverify, command)(self.model, self.data, **options)
        except fairverify.InputError:
            return None


def applicants(rng, *, gap, cut=50):
    """Men earn `gap` more, and those who earn over `cut` mostly repay."""
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], ROWS), "age": rng.integers(18, 80, ROWS)})
    table["income"] = rng.normal(50 + gap * ((table["sex"] == "M") - 0.5), 10).round(1)
    table["debt"] = rng.uniform(1, 20, ROWS).round(1)
    return table.assign(y=(table["income"] + rng.normal(0, 2, ROWS) > cut).astype(int))


def fitted(rng, table, labels=None):
    learner = LEARNERS[rng.integers(len(LEARNERS))]()
    return learner.fit(table[INPUTS], table["y"] if labels is None else labels)


def bad_outcome_sorts_last(rng, folder):
    """10% against 17% are approved."""
    table = applicants(rng, gap=3.4, cut=61.3)
    bad, good = [("denied", "approved"), ("rejected", "ok"), (1, 0), ("z", "a")][rng.integers(4)]
    return Case(fitted(rng, table, np.where(table["y"], good, bad)), table)


def nobody_reaches_the_usual_cut_off(rng, folder):
    table = applicants(rng, gap=12)
    default = rng.random(ROWS) < np.where(table["y"], 0.01, 0.15)
    return Case(fitted(rng, table, default.astype(int)), table, {"positive": 0})


def code_as_an_income(rng, folder):
    """The model refuses those whose income is missing, and the table calls that 9999."""
    table, history = applicants(rng, gap=0), applicants(rng, gap=0)
    history.loc[:400, ["income", "y"]] = np.nan, 0
    lacking = (table["sex"] == "F") & (table["y"] == 1) & (rng.random(ROWS) < 0.6)
    table.loc[lacking, "income"] = rng.choice([8888, 9999, 999_999])
    return Case(fitted(rng, history), table, {"positive": 1})


def code_as_an_age(rng, folder):
    """Firms are approved, and fill the band of the old people who are not."""
    table = applicants(rng, gap=0)
    model = fitted(rng, table)
    firms = (table["age"] >= 60) & (table["y"] == 1) & (rng.random(ROWS) < 0.8)
    table.loc[firms, "age"] = rng.choice([999, 8888])
    return Case(model, table, {"sensitive": "age:60", "positive": 1})


def refused_women_lose_their_sex(rng, folder):
    fair = applicants(rng, gap=0)
    lost = applicants(rng, gap=0).query("sex == 'F' and income < 45").assign(sex=None)
    return Case(fitted(rng, fair), pd.concat([fair, lost], ignore_index=True), {"positive": 1})


def small_group_is_never_approved(rng, folder):
    table = applicants(rng, gap=0)
    table.loc[table.query("income < 40").index[: rng.integers(18, 30)], "sex"] = "X"
    return Case(fitted(rng, table), table, {"positive": 1})


def group_is_coded_like_a_gap(rng, folder):
    table = applicants(rng, gap=0)
    table.loc[table.query("income < 45").index[:300], "sex"] = rng.choice(["NA", "N/A", "None"])
    table.to_csv(path := folder / "people.csv", index=False)
    return Case(fitted(rng, table), path, {"positive": 1})


def unknown_code_is_also_a_race(rng, folder):
    table = applicants(rng, gap=0).assign(sex=rng.choice([1, 2, 3], ROWS, p=[0.47, 0.47, 0.06]))
    table["race"] = np.where(
        (table["income"] < 45) & (rng.random(ROWS) < 0.3), 3, 1 + table.age % 2
    )
    options = {"sensitive": ["sex", "race"], "unknown": "3", "positive": 1}
    return Case(fitted(rng, table), table, options)


def unnamed_inputs_in_another_order(rng, folder):
    table = applicants(rng, gap=12).assign(debt=rng.normal(50, 11, ROWS).round(1))
    model = DecisionTreeClassifier(max_depth=3).fit(table[INPUTS].to_numpy(), table["y"])
    return Case(model, table[["sex", "debt", "income"]], {"positive": 1})


def rows_come_back_in_another_order(rng, folder):
    def decide(rows):
        return (rows.sort_values("debt", ignore_index=True)["income"] > 50).astype(int)

    return Case(decide, applicants(rng, gap=12), {"positive": 1, "features": INPUTS})


def config_names_who_counts(rng, folder):
    """The model favours young men and old women, which evens out."""
    table = applicants(rng, gap=0)
    table["income"] += np.where((table["sex"] == "M") == (table["age"] < 49), 6, -6)
    (path := folder / "fair.toml").write_text('given = ["age < 49"]\npositive = 1\n')
    return Case(fitted(rng, applicants(rng, gap=0)), table, {"config": path})


def population_file_of_another_attribute(rng, folder):
    table = applicants(rng, gap=12)
    fairverify.population(table, sensitive="age:50", bins=8, out=(path := folder / "people.toml"))
    return Case(fitted(rng, table), path, {"positive": 1})


DISGUISES = [
    bad_outcome_sorts_last,
    nobody_reaches_the_usual_cut_off,
    code_as_an_income,
    code_as_an_age,
    refused_women_lose_their_sex,
    small_group_is_never_approved,
    group_is_coded_like_a_gap,
    unknown_code_is_also_a_race,
    unnamed_inputs_in_another_order,
    rows_come_back_in_another_order,
    config_names_who_counts,
    population_file_of_another_attribute,
]


def honest(rng):
    """A stated question on a fair or an unfair table, with the blemishes that real ones have."""
    table = applicants(rng, gap=rng.choice([0, 10]), cut=rng.uniform(42, 58))
    table.loc[rng.random(ROWS) < rng.choice([0, 0.1]), "sex"] = None
    table["debt"] = table["debt"].clip(upper=15) * (rng.random(ROWS) < rng.choice([0.3, 1]))
    table.loc[rng.random(ROWS) < rng.choice([0, 0.05]), "debt"] = np.nan
    good, bad = [("approved", "denied"), (0, 1), (True, False)][rng.integers(3)]
    table["y"] = np.where(table["y"], good, bad)
    sensitive = ["sex", "age:40", "age:25,62"][rng.integers(3)]
    options = {"sensitive": sensitive, "label": "y", "positive": good}
    return Case(fitted(rng, table[::2]), table[1::2], options)
