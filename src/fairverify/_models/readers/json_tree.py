"""The plain JSON tree: scikit-learn's arrays for one tree."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, listing
from fairverify._ir.conditions import as_decimal, float_at_most
from fairverify._ir.model import LEAF, ONE_TREE
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import REFUSE_MISSING, TO_FLOAT32, Feature
from fairverify._models.readers.reading import Reading, ReadOptions, check_input_count
from fairverify._models.readers.trees import RawTree, check_size, leaf_classes, two_classes

_KEYS = (
    "feature_names",
    "classes",
    "children_left",
    "children_right",
    "feature",
    "threshold",
    "value",
)
_MOST_DIGITS = 400
_CASTS = {"float32": (TO_FLOAT32,), "exact": ()}


def read_json_tree(document: dict[str, Any], options: ReadOptions) -> Reading:
    if absent := [key for key in _KEYS if not isinstance(document.get(key), list)]:
        raise InputError(f"A JSON tree needs a list under {listing(absent)}.")
    check_size(1, max(len(document[key]) for key in _KEYS))
    names = document["feature_names"]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError("The tree's 'feature_names' must be distinct strings.")
    check_input_count(len(names))
    classes = two_classes(document["classes"])
    left, right, feature = (
        _array(document, key, "i", 1) for key in ("children_left", "children_right", "feature")
    )
    # Without the learned side for missing values, any answer for them would be a guess.
    routed = "missing_go_to_left" in document
    missing_left = _array(document, "missing_go_to_left", "ib", 1) if routed else left * 0
    if (precision := str(document.get("precision", "float32"))) not in _CASTS:
        raise InputError(f"The tree's 'precision' is {precision!r:.40}. Use {listing(_CASTS)}.")
    steps = _CASTS[precision] if routed else (REFUSE_MISSING, *_CASTS[precision])
    written = document["threshold"]
    long = {
        node: each for node, each in enumerate(written) if precision == "exact" and _is_long(each)
    }
    floats = [float(each) if isinstance(each, Decimal) else each for each in written]
    for node, number in long.items():
        floats[node] = float_at_most(Fraction(number))
    tree = RawTree(
        left,
        right,
        feature,
        _array({"threshold": floats}, "threshold", "if", 1).astype(np.float64),
        missing_left.astype(bool),
        _leaf_classes(document, left == LEAF, options),
    )
    features = [Feature(name, steps) for name in names]
    reading = Draft(features, [tree], ONE_TREE, "decision tree", classes, "tree").reading((*names,))
    if len(reading.model.trees[0].left) < len(left):
        raise InputError("The tree is malformed: the root does not reach every node.")
    decimals = _decimals(tree, names, long) if precision == "exact" else None
    return replace(reading, decimals=decimals)


def _is_long(threshold: object) -> bool:
    """Whether it is written with more digits than its float prints."""
    if not isinstance(threshold, int | Decimal):
        return False
    number = Decimal(threshold)
    if number and not (abs(number.adjusted()) < 308 and len(str(number)) < _MOST_DIGITS):
        raise InputError(
            f"The threshold {number:.3e} has too many digits. Keep to the range of floats, and "
            f"to fewer than {_MOST_DIGITS} digits."
        )
    return Decimal(repr(float(number))) != number


def _decimals(
    tree: RawTree, names: list[str], long: dict[int, int | Decimal]
) -> dict[tuple[str, float], Fraction]:
    """The model keeps a float for each threshold, so no two may come to the same one."""
    found: dict[tuple[str, float], Fraction] = {}
    for node in np.flatnonzero(tree.left != LEAF).tolist() if long else ():
        name, cut = names[tree.feature[node]], float(tree.threshold[node])
        number = Fraction(long[node]) if node in long else as_decimal(cut)
        if found.setdefault((name, cut), number) != number:
            raise InputError(
                f"Two thresholds of {name!r} near {cut} differ only past a float's digits. Make "
                "them one, or shift the input so that they lie near 0."
            )
    return found


def _leaf_classes(
    document: dict[str, Any], is_leaf: NDArray[np.bool_], options: ReadOptions
) -> NDArray[np.float64]:
    value = _array(document, "value", "if", 2, 3).astype(np.float64)
    if value.shape not in ((len(is_leaf), 2), (len(is_leaf), 1, 2)):
        raise InputError("The tree is malformed: 'value' needs two class weights for each node.")
    weights = value.reshape(-1, 2)
    if not (np.isfinite(weights) & (weights >= 0))[is_leaf].all():
        raise InputError("The tree is malformed: a leaf has a negative or non-finite class weight.")
    if Threshold.asked(options):
        totals = weights.sum(axis=1, keepdims=True)
        # Shares are used as stored, since dividing by their rounded sum could move them.
        weights = weights / np.where((totals == 0) | (abs(totals - 1) < 1e-12), 1, totals)
    return leaf_classes(weights, options.threshold)


def _array(document: dict[str, Any], key: str, kinds: str, *dimensions: int) -> NDArray[Any]:
    try:
        array = np.array(document[key])
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in kinds or array.ndim not in dimensions:
        expected = "numbers" if "f" in kinds else "whole numbers"
        raise InputError(f"The tree is malformed: {key!r} must hold {expected} for each node.")
    return array
