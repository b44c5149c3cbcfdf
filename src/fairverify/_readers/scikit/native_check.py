"""Checks every tree inside a loaded object, since native code follows its indices blindly."""

from typing import Any

import numpy as np

from fairverify._readers.raw_tree import checked, malformed
from fairverify._readers.scikit.nodes import plain_histogram_tree, plain_tree, stored_nodes


def check_native_trees(loaded: Any) -> None:
    seen: set[int] = set()
    # Each object comes with the width of the input that its nearest owner checks for.
    pending: list[tuple[Any, int]] = [(loaded, 0)]
    while pending:
        item, width = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        is_scikit = type(item).__module__.startswith("sklearn.")
        if is_scikit and type(item).__name__ == "Tree":
            _check_tree(item, width)
        elif is_scikit and type(item).__name__ == "TreePredictor":
            _check_predictor(item, width)
        elif (is_scikit or hasattr(type(item), "get_params")) and not isinstance(item, dict):
            state = getattr(item, "__dict__", {})
            width = state.get("n_features_in_", width)
            _check_owner(state, width)
            pending += ((part, width) for part in state.values())
        else:
            pending += ((part, width) for part in _contents(item))


def _check_owner(state: dict[str, Any], width: int) -> None:
    # Gradient boosting hands its own input straight to its trees' native code.
    members = state.get("estimators_")
    if isinstance(members, np.ndarray) and any(m.n_features_in_ != width for m in members.flat):
        malformed("it expects other inputs than its ensemble does")
    # A neighbour index is easier to build again than to check.
    if (index := state.get("_tree")) is not None and "effective_metric_" in state:
        settings = {"metric": state["effective_metric_"], **state["effective_metric_params_"]}
        state["_tree"] = type(index)(state["_fit_X"], state["leaf_size"], **settings)


def _contents(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, np.ndarray):
        return list(item.flat) if item.dtype == object else []
    return list(item) if isinstance(item, list | tuple) else []


def _check_tree(tree: Any, width: int) -> None:
    nodes, _ = stored_nodes(tree)
    checked(plain_tree(nodes, np.zeros((len(nodes), 1))), width)


def _check_predictor(predictor: Any, width: int) -> None:
    nodes = predictor.nodes
    checked(plain_histogram_tree(nodes), width)
    sets = nodes["bitset_idx"][(nodes["is_categorical"] != 0) & (nodes["is_leaf"] == 0)]
    if (sets >= len(predictor.raw_left_cat_bitsets)).any():
        malformed("a node names a category set that is not stored")
