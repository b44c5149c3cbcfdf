"""Classes, and how one tree's leaves choose between them."""

from collections.abc import Iterable

import numpy as np

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats
from fairverify._ir.variables import Value


def two_classes(classes: Iterable[object]) -> tuple[Value, Value]:
    found = [label.item() if isinstance(label, np.generic) else label for label in classes]
    if len(found) > 2:
        raise InputError(
            f"The model is multiclass ({listing(found)}); only binary classifiers can be verified. "
            "Train it on the favourable class against the rest."
        )
    labels = [label for label in found if isinstance(label, Value) and label == label]
    if len(set(labels)) != 2:
        raise InputError(f"The model needs two distinct classes, but has [{listing(found)}].")
    return labels[0], labels[1]


def leaf_classes(shares: Floats, threshold: float | None) -> Floats:
    """Each node's class as an IR leaf value. Without a threshold, a tie goes to the first class."""
    second = shares[:, 1] > shares[:, 0] if threshold is None else shares[:, 1] >= threshold
    return second.astype(np.float64)[:, None]
