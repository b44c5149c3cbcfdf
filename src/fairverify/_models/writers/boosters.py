"""LightGBM through its own text dump, and XGBoost through its JSON or UBJSON one."""

import json
import re
import struct
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from fairverify._files import MARK
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF
from fairverify._models.readers.lightgbm import parsed, raw_tree
from fairverify._models.readers.xgboost import dump, raw_trees, trees_part
from fairverify._models.writers.editable import Editable

_END = "end of trees\n"
Document = dict[str, Any]
_MARKERS = {"i1": b"i", "u1": b"U", "i2": b"I", "i4": b"l", "i8": b"L", "f4": b"d", "f8": b"D"}


def edit_lightgbm(model: Any) -> Editable:
    """`model` is a `Booster`, an `LGBMClassifier`, or a file's content as a `bytearray`."""
    stored = parsed(_dumped(model))
    trees = [raw_tree(fields, len(stored.names)) for fields in stored.trees]
    for tree in trees:
        # The reader has a second copy of each feature.
        tree.feature %= len(stored.names)
    monotone = [*map(int, stored.header.get("monotone_constraints", "").split())]
    logistic = re.fullmatch(r"binary sigmoid:(\S+)|cross_entropy", " ".join(stored.objective))
    log_odds = float(logistic[1] or 1) if logistic else 0
    log_odds /= len(trees) if "average_output" in stored.header else 1
    return Editable(trees, _store_lightgbm, monotone, log_odds=log_odds)


def encode_text(model: Any) -> bytes:
    """Make LightGBM's file. It skips a line that it does not know."""
    return re.sub(r"\n(note=.*\n)?", f"\nnote={MARK}\n", _dumped(model), count=1).encode()


def _dumped(model: Any) -> str:
    if isinstance(model, bytearray):
        return model.decode("utf-8-sig").replace("\r\n", "\n")
    return str(getattr(model, "booster_", model).model_to_string())


def _store_lightgbm(model: Any, values: Sequence[Floats]) -> None:
    body, _, tail = _dumped(model).partition(f"\n{_END}")
    header, *blocks = re.split(r"(?m)^(?=Tree=)", f"{body}\n")
    # A tree's leaves follow its inner nodes.
    leaves = (value[len(value) // 2 :].tolist() for value in values)
    blocks = [_with_line(old, "leaf_value", new) for old, new in zip(blocks, leaves, strict=True)]
    # LightGBM finds each tree by these lengths.
    header = _with_line(header, "tree_sizes", [len(block.encode()) for block in blocks])
    text = "".join([header, *blocks, _END, tail])
    if isinstance(model, bytearray):
        model[:] = text.encode()
    else:
        getattr(model, "booster_", model).model_from_string(text)


def _with_line(block: str, key: str, numbers: Sequence[float]) -> str:
    return re.sub(rf"(?m)^{key}=.*", f"{key}={' '.join(map(repr, numbers))}", block, count=1)


def edit_xgboost(model: Any, used: int) -> Editable:
    """`model` is a `Booster`, an `XGBClassifier` or a parsed file, in which `used` trees decide.

    After early stopping, more are stored.
    """
    document = model
    monotone = None
    if not isinstance(model, dict):
        document = dump(model)
        # Only a model that was trained in this process, or pickled, still knows its constraints.
        stated = re.search(r'"monotone_constraints":"([^"]*1[^"]*)"', _booster(model).save_config())
        monotone = [int(sign) for sign in re.findall(r"-?\d", stated[1])] if stated else None
    learner = document["learner"]
    part = trees_part(document)
    weights = learner["gradient_booster"].get("weight_drop", part.get("weight_drop", [1.0] * used))
    log_odds = float(learner["objective"]["name"].endswith(":logistic"))
    trees = raw_trees(part["trees"][:used])
    scale = np.array(weights[:used])
    return Editable(trees, _store_xgboost, monotone, scale=scale, log_odds=log_odds)


def _store_xgboost(model: Any, values: Sequence[Floats]) -> None:
    # The arrays of a dump are read-only.
    document = model if isinstance(model, dict) else deepcopy(dump(model))
    _end_after(document, len(values))
    document["learner"]["attributes"]["note"] = MARK
    for tree, value in zip(trees_part(document)["trees"], values, strict=True):
        # A leaf's condition is its value, and other tools read its base weight.
        for leaf in np.flatnonzero(np.equal(tree["left_children"], LEAF)).tolist():
            new = float(np.float32(value[leaf]))
            tree["split_conditions"][leaf] = tree["base_weights"][leaf] = new
    if document is not model:
        _booster(model).load_model(bytearray(encode_ubjson(document)))


def _end_after(document: Document, used: int) -> None:
    """Make the last tree that decides both the last and the best.

    `Booster` predicts with every round, and `XGBClassifier` only up to the best one.
    """
    model = trees_part(document)
    attributes = document["learner"]["attributes"]
    if "best_iteration" not in attributes:
        return
    # A binary model has as many trees in each round. Before XGBoost 1.6 only a limit shows it.
    limit = int(attributes.get("best_ntree_limit", 0)) // (int(attributes["best_iteration"]) + 1)
    rounds = used // int(model["gbtree_model_param"].get("num_parallel_tree", limit or 1))
    for holder in (model, document["learner"]["gradient_booster"]):
        for key in holder.keys() & {"trees", "tree_info", "weight_drop"}:
            holder[key] = holder[key][:used]
    if "iteration_indptr" in model:
        model["iteration_indptr"] = model["iteration_indptr"][: rounds + 1]
    model["gbtree_model_param"]["num_trees"] = str(used)
    attributes["best_iteration"] = str(rounds - 1)
    if "best_ntree_limit" in attributes:
        attributes["best_ntree_limit"] = str(used)


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def encode_json(document: Document) -> bytes:
    # XGBoost does not decode `\\u` escapes.
    return json.dumps(
        document, separators=(",", ":"), ensure_ascii=False, default=lambda array: array.tolist()
    ).encode()


def encode_ubjson(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{%b}" % b"".join(_sized(key) + encode_ubjson(each) for key, each in value.items())
    if isinstance(value, np.ndarray):
        content = value.astype(value.dtype.newbyteorder(">")).tobytes()
        return b"[$%b#%b%b" % (_MARKERS[value.dtype.str[1:]], encode_ubjson(len(value)), content)
    if isinstance(value, list):
        return b"[#" + encode_ubjson(len(value)) + b"".join(map(encode_ubjson, value))
    if isinstance(value, str):
        return b"S" + _sized(value)
    if value is None or isinstance(value, bool):
        return {None: b"Z", True: b"T", False: b"F"}[value]
    if isinstance(value, int):
        return b"L" + struct.pack(">q", value)
    return b"d" + struct.pack(">f", value)


def _sized(text: str) -> bytes:
    return encode_ubjson(len(text.encode())) + text.encode()
