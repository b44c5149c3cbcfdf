"""The plain JSON tree: scikit-learn's arrays for one tree."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.conditions import as_decimal, float_at_most
from fairverify._ir.model import LEAF, ONE_TREE
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import REFUSE_MISSING, TO_FLOAT32, Feature
from fairverify._models.readers.reading import Reading, ReadOptions, checked_inputs
from fairverify._models.readers.trees import RawTree, malformed, numbers, two_classes, whole_numbers

_INDICES = ("children_left", "children_right", "feature")
_KEYS = ("feature_names", "classes", *_INDICES, "threshold", "value")
_MOST_DIGITS = 400
_CASTS = {"float32": (TO_FLOAT32,), "exact": ()}


def read_json_tree(document: dict[str, Any], options: ReadOptions) -> Reading:
    if absent := [key for key in _KEYS if not isinstance(document.get(key), list)]:
        raise InputError(f"A JSON tree needs a list under {listing(absent)}.")
    inputs = checked_inputs(document["feature_names"])
    precision = str(document.get("precision", "float32"))
    if precision not in _CASTS:
        raise InputError(f"The tree's 'precision' is {precision!r:.40}. Use {listing(_CASTS)}.")
    left, right, feature = (whole_numbers(document, key) for key in _INDICES)
    # Without the learned side for missing values, any answer for them would be a guess.
    is_routed = "missing_go_to_left" in document
    missing_left = whole_numbers(document, "missing_go_to_left") if is_routed else left * 0
    steps = _CASTS[precision] if is_routed else (REFUSE_MISSING, *_CASTS[precision])
    written = document["threshold"]
    long = {}
    floats = [float(number) if isinstance(number, Decimal) else number for number in written]
    for node, number in enumerate(written):
        if precision == "exact" and _is_long(number):
            long[node] = Fraction(number)
            floats[node] = float_at_most(long[node])
    thresholds = numbers({"threshold": floats}, "threshold")
    value = _leaf_classes(document["value"], left == LEAF, Threshold.asked(options))
    tree = RawTree(left, right, feature, thresholds, missing_left != 0, value)
    draft = Draft(options, inputs, classes=two_classes(document["classes"]), kind="tree")
    reading = draft.of_trees("decision tree", [Feature(n, steps) for n in inputs], [tree], ONE_TREE)
    if len(reading.model.trees[0].left) < len(left):
        malformed("the root does not reach every node")
    reading.decimals = _decimals(tree, inputs, long) if precision == "exact" else None
    return reading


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
    tree: RawTree, names: tuple[str, ...], long: dict[int, Fraction]
) -> dict[tuple[str, float], Fraction]:
    """The number as written for each input and cut. No two may come to the same float."""
    found: dict[tuple[str, float], Fraction] = {}
    for node in np.flatnonzero(tree.left != LEAF).tolist() if long else ():
        name, cut = names[tree.feature[node]], float(tree.threshold[node])
        number = long.get(node, as_decimal(cut))
        if found.setdefault((name, cut), number) != number:
            raise InputError(
                f"Two thresholds of {name!r} near {cut} differ only past a float's digits. Make "
                "them one, or shift the input so that they lie near 0."
            )
    return found


def _leaf_classes(stored: list[Any], is_leaf: Bools, threshold: Threshold | None) -> Floats:
    """Each node's class. Without a threshold, a tie goes to the first."""
    value = np.array(stored, object)
    if value.shape not in ((len(is_leaf), 2), (len(is_leaf), 1, 2)):
        malformed("'value' needs two class weights for each node")
    weights = numbers({"value": value.ravel().tolist()}, "value").reshape(-1, 2)
    if not (np.isfinite(weights) & (weights >= 0))[is_leaf].all():
        malformed("a leaf has a negative or non-finite class weight")
    if threshold is None:
        return (weights[:, 1:] > weights[:, :1]).astype(np.float64)
    totals = weights.sum(axis=1, keepdims=True)
    # Shares are used as stored, since dividing by their rounded sum could move them.
    shares = weights[:, 1:] / np.where((totals == 0) | (abs(totals - 1) < 1e-12), 1, totals)
    return threshold.second_wins(shares).astype(np.float64)
