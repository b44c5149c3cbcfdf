"""Training the trees, the forests and their explanation models."""

from typing import Any

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import fairverify
from paper_repro.datasets import LABEL
from paper_repro.sizes import Sizes


def fit_tree(train: pd.DataFrame, depth: int, seed: int = 0) -> DecisionTreeClassifier:
    tree = DecisionTreeClassifier(max_depth=depth, random_state=seed)
    return tree.fit(train.drop(columns=LABEL), train[LABEL])


def fit_forest(
    train: pd.DataFrame, sizes: Sizes, seed: int = 0
) -> tuple[RandomForestClassifier, dict[str, Any]]:
    """A forest and its rule list, for which the test rows play no part."""
    forest = RandomForestClassifier(
        sizes.forest_trees, max_depth=sizes.forest_depth, random_state=seed
    )
    forest.fit(train.drop(columns=LABEL), train[LABEL])
    explanation = fairverify.explain(
        forest,
        train,
        label=LABEL,
        max_rules=sizes.max_rules,
        particles=sizes.particles,
        generations=sizes.generations,
        seed=seed,
    )
    return forest, explanation.model
