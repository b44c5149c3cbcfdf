"""A known population in which a column goes with sex, for testing repairs."""

from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd

INPUTS = ["income", "trade", "debt"]
_LEVELS = 8


def population():
    """Every kind of person, with its share, and its chance of repaying."""
    levels = range(_LEVELS)
    kinds = pd.DataFrame(product("FM", levels, levels, levels), columns=["sex", *INPUTS])
    side = np.where(kinds.sex == "M", 1, -1)
    weight = np.exp(side * (0.12 * (kinds.income - 3.5) + 0.35 * (kinds.trade - 3.5)))
    score = 0.8 * (kinds.income - 3.5) - 0.5 * (kinds.debt - 3.5) + 0.2 * (kinds.trade - 3.5)
    return kinds.assign(share=weight / weight.sum(), chance=1 / (1 + np.exp(-score)))


def applicants(rows, seed=0):
    rng, kinds = np.random.default_rng(seed), population()
    drawn = kinds.iloc[rng.choice(len(kinds), rows, p=kinds.share)].reset_index(drop=True)
    table = drawn[INPUTS].astype(float).assign(sex=drawn.sex)
    return table.assign(repaid=(rng.random(rows) < drawn.chance).astype(int))


def true_ratio(model):
    kinds = population()
    approved = kinds.share * model.predict(kinds[INPUTS].astype(float))
    rates = approved.groupby(kinds.sex).sum() / kinds.share.groupby(kinds.sex).sum()
    return rates.min() / rates.max()


def figures(approved, groups, labels, weights=None):
    """Accuracy, the share approved and the four metrics, by their definitions."""
    approved, groups, labels = map(np.asarray, (approved, groups, labels))
    weights = np.ones(len(labels), int) if weights is None else np.asarray(weights)

    def share(hits, among=slice(None)):
        return Fraction(int(weights[among] @ hits[among]), int(weights[among].sum()))

    def rates(among):
        slices = ((groups == each) & among for each in np.unique(groups))
        return [share(approved, rows) for rows in slices if rows.any()]

    positive, true, false = rates(True), rates(labels == 1), rates(labels == 0)
    return {
        "accuracy": share(approved == labels),
        "selected": share(approved),
        "bad_rate": share(labels == 0, approved == 1) if approved.any() else None,
        "disparate_impact": min(positive) / max(positive) if any(positive) else None,
        "statistical_parity": max(positive) - min(positive),
        "equal_opportunity": max(true) - min(true),
        "equalized_odds": max(max(true) - min(true), max(false) - min(false)),
    }


def assert_reports(point, expected):
    shared = point.keys() & expected.keys()
    assert len(shared) >= 3
    assert {key: Fraction(point[key]) for key in shared} == {key: expected[key] for key in shared}


NOISY_INPUTS = ["income", "debt", "hours"]


def noisy(rows, seed):
    """People whose labels are nearly fair. A model that has learnt them by heart is not."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(["F", "M"], rows)
    income = rng.normal(50 + 14 * (sex == "M"), 10)
    columns = {"income": income, "debt": rng.uniform(0, 20, rows), "hours": rng.normal(38, 6, rows)}
    is_good = rng.random(rows) < 1 / (1 + np.exp((57 - income) / 60))
    return pd.DataFrame(columns).assign(sex=sex, y=is_good.astype(int))


def borrowers(rows, seed):
    """Loans with risk scores. The champion leans on an area that says nothing of the risk."""
    rng = np.random.default_rng(seed)
    is_black = rng.random(rows) < 0.25
    income, area = rng.normal(-0.2 * is_black), rng.normal(1.5 * is_black)
    bad = rng.random(rows) < 1 / (1 + np.exp(1.5 + 1.5 * income))
    scores = {"champion": 0.3 * area - income, "fairer": -income, "worse": area - income}
    scores |= {name: scores["champion"] + rng.normal(size=rows) for name in ("noisy", "twin")}
    race = np.where(is_black, "Black", "White")
    return pd.DataFrame(scores).assign(race=race, income=income, bad=bad.astype(int))
