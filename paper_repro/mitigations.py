"""Table 2: trees and forests, as first trained and after each mitigation."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import fairverify
from paper_repro import published
from paper_repro.datasets import LABEL, Dataset
from paper_repro.measures import fidelity, measure, pooled_parity, prefixed
from paper_repro.models import fit_forest, fit_tree
from paper_repro.sizes import Sizes


def table2(data: Dataset, sizes: Sizes) -> pd.DataFrame:
    return pd.DataFrame(_rows(data, sizes))


def _rows(data: Dataset, sizes: Sizes) -> Iterator[dict[str, Any]]:
    original = _models(data.train, sizes)
    for (name, attribute, method), paper in published.TABLE2.items():
        if name != data.name:
            continue
        tree, forest, rules = (
            original
            if method == "original"
            else _models(_mitigated(data, attribute, method), sizes)
        )
        keys = {"dataset": name, "sensitive": attribute, "method": method}
        test, sensitive = data.test, [attribute]
        yield {
            **keys,
            "model": "tree",
            **measure(tree, test, sensitive),
            "pooled_sp": pooled_parity(tree, test, sensitive),
            **prefixed("paper", paper[:4]),
            **prefixed("observed", measure(tree, test, sensitive, "observed")),
        }
        # As in the paper, a forest's four metrics are those of its rules.
        yield {
            **keys,
            "model": "forest",
            **measure(rules, test, sensitive),
            "pooled_sp": pooled_parity(rules, test, sensitive),
            **prefixed("paper", paper[4:8]),
            **prefixed("observed", measure(forest, test, sensitive, "observed")),
            **prefixed("rules_observed", measure(rules, test, sensitive, "observed")),
            "rules": len(rules["rules"]),
            **fidelity(rules, forest, test, attribute),
            "paper_fidelity": paper[8],
        }


def _models(train: pd.DataFrame, sizes: Sizes) -> tuple[Any, Any, dict[str, Any]]:
    return fit_tree(train, sizes.tree_depth), *fit_forest(train, sizes)


def _mitigated(data: Dataset, attribute: str, method: Any) -> pd.DataFrame:
    return fairverify.mitigate(data.train, method=method, sensitive=attribute, label=LABEL)
