"""LightGBM, through its own text dump."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF
from fairverify._models.writers.editable import Editable, NativeTree
from fairverify._outputs import MARK

_END = "end of trees\n"


def edit_text(text: str) -> Editable:
    body, _, tail = text.replace("\r\n", "\n").partition(f"\n{_END}")
    header, *blocks = re.split(r"(?m)^(?=Tree=)", f"{body}\n")

    def with_values(values: Sequence[Floats]) -> str:
        new = [
            _with_line(block, "leaf_value", value[len(value) // 2 :].tolist())
            for block, value in zip(blocks, values, strict=True)
        ]
        # LightGBM finds each tree by these lengths.
        top = _with_line(header, "tree_sizes", [len(block.encode()) for block in new])
        return "".join([top, *new, _END, tail])

    monotone = [int(word) for word in _line(header, "monotone_constraints")]
    logistic = re.search(r"(?m)^objective=(?:binary sigmoid:(\S+)|cross_entropy)$", header)
    log_odds = float(logistic[1] or 1) if logistic else 0
    log_odds /= len(blocks) if "\naverage_output" in header else 1
    return Editable([_native(block) for block in blocks], with_values, monotone, log_odds=log_odds)


def edit_live(model: Any) -> Editable:
    """A `Booster` or an `LGBMClassifier`."""
    dumped = edit_text(_booster(model).model_to_string())

    def with_values(values: Sequence[Floats]) -> Any:
        copy = deepcopy(model)
        _booster(copy).model_from_string(dumped.with_values(values))
        return copy

    return replace(dumped, with_values=with_values)


def encode(model: Any) -> bytes:
    """The file for a text or a live model. LightGBM skips a line that it does not know."""
    text = model if isinstance(model, str) else _booster(model).model_to_string()
    return re.sub(r"\n(note=.*\n)?", f"\nnote={MARK}\n", text, count=1).encode()


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _native(block: str) -> NativeTree:
    """The inner nodes, and then the leaves."""
    values = np.array(_line(block, "leaf_value"), np.float64)
    inner, at_leaves = len(values) - 1, np.full(len(values), LEAF)
    left, right, feature = (
        np.array(_line(block, key), np.int64)
        for key in ("left_child", "right_child", "split_feature")
    )
    left, right = (np.where(side < 0, inner + ~side, side) for side in (left, right))
    left, right, feature = (np.concatenate([each, at_leaves]) for each in (left, right, feature))
    return NativeTree(left, right, feature, np.concatenate([np.zeros(inner), values]))


def _line(block: str, key: str) -> list[str]:
    found = re.search(rf"(?m)^{key}=(.*)", block)
    return found[1].split() if found else []


def _with_line(block: str, key: str, numbers: Sequence[float]) -> str:
    return re.sub(rf"(?m)^{key}=.*", f"{key}={' '.join(map(repr, numbers))}", block, count=1)
