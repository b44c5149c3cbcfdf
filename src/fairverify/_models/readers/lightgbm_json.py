"""LightGBM's `dump_model` JSON, rewritten as the text that `save_model` gives."""

import json
import math
from collections import defaultdict
from typing import Any

# A field of our own: the dump lists each category set's codes, where the text has bitsets.
LISTED_SETS = "cat_lists"
_HEADER = ("version", "num_class", "num_tree_per_iteration", "max_feature_idx", "objective")
_MISSING_TYPES = {"None": 0, "Zero": 1, "NaN": 2}
_IS_SET = {"<=": False, "==": True}
# JSON has no infinity, so the dump writes this for it.
_INFINITE = 1e300


def as_text(document: dict[str, Any]) -> str:
    names, trees = document["feature_names"], document["tree_info"]
    ranges = [_range(document.get("feature_infos", {}).get(name)) for name in names]
    header = {key: [document[key]] for key in _HEADER if key in document}
    header |= {"feature_names": names, "feature_infos": ranges, "tree_sizes": [0] * len(trees)}
    if document["average_output"]:
        header["average_output"] = []
    blocks = [header, *(_fields(tree["tree_structure"]) for tree in trees)]
    body = "\nTree=\n".join(
        "\n".join(f"{key}={' '.join(map(str, values))}" for key, values in block.items())
        for block in blocks
    )
    categories = json.dumps(document.get("pandas_categorical"))
    return f"{body}\nend of trees\n\nend of parameters\n\npandas_categorical:{categories}"


def _range(info: dict[str, Any] | None) -> str:
    if info is None:
        return "none"
    return ":".join(map(str, info["values"])) or f"[{info['min_value']}:{info['max_value']}]"


def _fields(root: dict[str, Any]) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = defaultdict(list)
    inner = []

    def number(node: dict[str, Any]) -> int:
        if "left_child" in node:
            inner.append(node)
            return len(inner) - 1
        if "leaf_coeff" in node:
            fields["is_linear"] = [1]
        fields["leaf_value"].append(node["leaf_value"])
        return -len(fields["leaf_value"])

    number(root)
    for node in inner:
        threshold, is_set = node["threshold"], _IS_SET[node["decision_type"]]
        if is_set:
            fields[LISTED_SETS].append(threshold)
            threshold = len(fields[LISTED_SETS]) - 1
        kind = is_set | node["default_left"] << 1 | _MISSING_TYPES[node["missing_type"]] << 2
        fields["decision_type"].append(kind)
        fields["threshold"].append(
            threshold * math.inf if abs(threshold) >= _INFINITE else threshold
        )
        fields["split_feature"].append(node["split_feature"])
        for side in ("left_child", "right_child"):
            fields[side].append(number(node[side]))
    return {**fields, "num_leaves": [len(fields["leaf_value"])]}
