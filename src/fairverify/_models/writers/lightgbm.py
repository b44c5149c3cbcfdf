"""LightGBM, through its own text dump."""

import re
from collections.abc import Sequence
from typing import Any

from fairverify._ir.arrays import Floats
from fairverify._models.readers.lightgbm import parsed, raw_tree
from fairverify._models.writers.editable import Editable
from fairverify._outputs import MARK

_END = "end of trees\n"


def edit(model: Any) -> Editable:
    """`model` is a `Booster`, an `LGBMClassifier`, or a file's content as a `bytearray`."""
    stored = parsed(_text(model))
    trees = [raw_tree(fields, len(stored.names)) for fields in stored.trees]
    for tree in trees:
        # The reader has a second copy of each feature.
        tree.feature %= len(stored.names)
    monotone = [*map(int, stored.header.get("monotone_constraints", "").split())]
    logistic = re.fullmatch(r"binary sigmoid:(\S+)|cross_entropy", " ".join(stored.objective))
    log_odds = float(logistic[1] or 1) if logistic else 0
    log_odds /= len(trees) if "average_output" in stored.header else 1
    return Editable(trees, _store, monotone, log_odds=log_odds)


def encode(model: Any) -> bytes:
    """Make the file. LightGBM skips a line that it does not know."""
    return re.sub(r"\n(note=.*\n)?", f"\nnote={MARK}\n", _text(model), count=1).encode()


def _text(model: Any) -> str:
    if isinstance(model, bytearray):
        return model.decode("utf-8-sig").replace("\r\n", "\n")
    return str(getattr(model, "booster_", model).model_to_string())


def _store(model: Any, values: Sequence[Floats]) -> None:
    body, _, tail = _text(model).partition(f"\n{_END}")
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
