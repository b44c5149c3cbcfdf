"""XGBoost, through its own JSON or UBJSON dump."""

import json
import re
import struct
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF
from fairverify._models.readers.stored import decode_ubjson, numbers, whole_numbers
from fairverify._models.writers.editable import Editable, NativeTree
from fairverify._outputs import MARK

Document = dict[str, Any]
_MARKERS = {"i1": b"i", "u1": b"U", "i2": b"I", "i4": b"l", "i8": b"L", "f4": b"d", "f8": b"D"}


def edit_document(document: Document, used: int) -> Editable:
    """`used` counts the trees that decide. After early stopping, more are stored."""

    def with_values(values: Sequence[Floats]) -> Document:
        copy = deepcopy(document)
        _end_after(copy, used)
        copy["learner"]["attributes"]["note"] = MARK
        for tree, value in zip(_model(copy)["trees"], values, strict=True):
            new = value.astype(np.float32)
            # A leaf's condition is its value, and other tools read its base weight.
            for leaf in np.flatnonzero(whole_numbers(tree, "left_children") == LEAF).tolist():
                tree["split_conditions"][leaf] = tree["base_weights"][leaf] = float(new[leaf])
        return copy

    model, booster = _model(document), document["learner"]["gradient_booster"]
    weights = booster.get("weight_drop", model.get("weight_drop", [1.0] * used))
    trees = [_native(model["trees"][at], float(weights[at])) for at in range(used)]
    is_logistic = document["learner"]["objective"]["name"].endswith(":logistic")
    return Editable(trees, with_values, monotone=None, log_odds=float(is_logistic))


def _end_after(document: Document, used: int) -> None:
    """Make the last tree that decides both the last and the best.

    `Booster` predicts with every round, and `XGBClassifier` only up to the best one.
    """
    model, attributes = _model(document), document["learner"]["attributes"]
    if "best_iteration" not in attributes:
        return
    # A binary model has as many trees in each round.
    rounds = used // _trees_per_round(model, attributes)
    for holder in (model, document["learner"]["gradient_booster"]):
        for key in holder.keys() & {"trees", "tree_info", "weight_drop"}:
            holder[key] = holder[key][:used]
    if "iteration_indptr" in model:
        model["iteration_indptr"] = model["iteration_indptr"][: rounds + 1]
    model["gbtree_model_param"]["num_trees"] = str(used)
    attributes["best_iteration"] = str(rounds - 1)
    if "best_ntree_limit" in attributes:
        attributes["best_ntree_limit"] = str(used)


def _trees_per_round(model: Document, attributes: Document) -> int:
    # Before XGBoost 1.6 only the tree limit shows it.
    limit = int(attributes.get("best_ntree_limit", 0)) // (int(attributes["best_iteration"]) + 1)
    return int(model["gbtree_model_param"].get("num_parallel_tree", limit or 1))


def edit_live(model: Any, used: int) -> Editable:
    """A `Booster` or an `XGBClassifier`."""
    dumped = edit_document(decode_ubjson(bytes(_booster(model).save_raw("ubj"))), used)

    def with_values(values: Sequence[Floats]) -> Any:
        copy = deepcopy(model)
        _booster(copy).load_model(bytearray(encode_ubjson(dumped.with_values(values))))
        return copy

    # Only a model that was trained in this process, or pickled, still knows its constraints.
    stated = re.search(r'"monotone_constraints":"([^"]*1[^"]*)"', _booster(model).save_config())
    monotone = [int(sign) for sign in re.findall(r"-?\d", stated[1])] if stated else None
    return replace(dumped, with_values=with_values, monotone=monotone)


def saved_as(ending: str) -> Callable[[Any], bytes]:
    def saved(model: Any) -> bytes:
        # Only `save_model` records which scikit-learn class the trees belong to.
        with TemporaryDirectory() as folder:
            model.save_model(path := Path(folder, f"model{ending}"))
            return path.read_bytes()

    return saved


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _model(document: Document) -> Any:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _native(tree: Document, weight: float) -> NativeTree:
    left, right, feature = (
        whole_numbers(tree, key) for key in ("left_children", "right_children", "split_indices")
    )
    if "split_type" in tree:
        feature[whole_numbers(tree, "split_type") != 0] = LEAF
    value = numbers(tree, "split_conditions").astype(np.float32).astype(np.float64)
    return NativeTree(left, right, feature, value, weight)


def encode_json(document: Document) -> bytes:
    # XGBoost does not decode `\\u` escapes.
    return json.dumps(
        document, separators=(",", ":"), ensure_ascii=False, default=lambda array: array.tolist()
    ).encode()


def encode_ubjson(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{%b}" % b"".join(_text(key) + encode_ubjson(each) for key, each in value.items())
    if isinstance(value, np.ndarray):
        content = value.astype(value.dtype.newbyteorder(">")).tobytes()
        return b"[$%b#%b%b" % (_MARKERS[value.dtype.str[1:]], encode_ubjson(len(value)), content)
    if isinstance(value, list):
        return b"[#" + encode_ubjson(len(value)) + b"".join(map(encode_ubjson, value))
    if isinstance(value, str):
        return b"S" + _text(value)
    if value is None or isinstance(value, bool):
        return {None: b"Z", True: b"T", False: b"F"}[value]
    if isinstance(value, int):
        return b"L" + struct.pack(">q", value)
    return b"d" + struct.pack(">f", value)


def _text(text: str) -> bytes:
    return encode_ubjson(len(text.encode())) + text.encode()
