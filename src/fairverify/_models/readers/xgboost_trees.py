"""XGBoost's inputs and nodes: casts, missing values and native categories."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Ints
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Value
from fairverify._models.readers.features import (
    HELD_AS_FLOAT32,
    REFUSE_INFINITE,
    TO_FLOAT32,
    Feature,
    Step,
    as_level,
    lookup,
    substitute,
)
from fairverify._models.readers.reading import Matrix, ReadOptions
from fairverify._models.readers.stored import numbers, whole_numbers
from fairverify._models.readers.trees import SET_THRESHOLD, CategorySets, RawTree, malformed, parted

# Earlier versions count a name's characters where they should count its bytes.
_STORES_UNICODE = [3, 4]
# XGBoost's numbers for the types of whole-number categories.
_INDEX_TYPES = dict(enumerate((f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")), 9))
_LIKELY_CODES = range(-1, 1 << 16)
# XGBoost gives no category to a negative number, although truncating -0.5 would give 0.
_NEGATIVE_TO_NO_CODE = Step(lambda values: np.where(values < 0, -1.0, values))


@dataclass(frozen=True)
class BoosterInputs:
    sets: CategorySets
    category_typed: Mapping[str, str | None]
    notes: list[str]
    guesses: list[Assumption]


def read_inputs(
    document: dict[str, Any], matrix: Matrix, missing: float, options: ReadOptions
) -> BoosterInputs:
    learner, given = document["learner"], options.categories
    booster = learner["gradient_booster"]
    encodings = booster.get("gbtree", booster)["model"].get("cats", {}).get("enc", [])
    types = learner.get("feature_types", [])
    if not {len(encodings), len(types)} <= {0, len(matrix.features)}:
        malformed("its feature types or categories do not match its features")
    trusts_bytes = whole_numbers(document, "version").tolist() >= _STORES_UNICODE

    if options.is_sparse and not options.array.data.all():
        raise InputError(
            "The sparse table stores some zeros, which XGBoost reads as numbers, and leaves others "
            "out, which it reads as absent. Give a dense array with NaN for each entry left out."
        )
    steps = [substitute(0.0, math.nan)] if matrix.sparse else []
    steps += [TO_FLOAT32, REFUSE_INFINITE]
    if not math.isnan(missing):
        steps.append(substitute(float(np.float32(missing)), math.nan))
    features, notes, guesses = [], [], []
    named: dict[str, str | None] = {}
    for index, feature in enumerate(matrix.features):
        column, is_categorical = feature.column, bool(types) and types[index] == "c"
        names = _given_names(column, options) if is_categorical else []
        if encodings and len(encodings[index]["values"]):
            listed = given.get(column) or options.own_categories(column)
            names = _names(encodings[index], column, trusts_bytes, listed and [*map(str, listed)])
        elif is_categorical and not names and feature.role != "lookup":
            from_frame = bool(learner.get("feature_names"))
            names = _unstored_names(feature, options, from_frame=from_frame)
            taken = "the table's categories in their order" if names else "its category codes"
            what = f"The model stores no names for {column!r}, whose values are read as {taken}"
            if from_frame:
                guesses.append(Assumption("inputs", what, f"--categories {column}=A,B,C"))
            else:
                notes.append(f"{what}. To name them, pass --categories.")
        if names:
            codes = {name: code for code, name in enumerate(names)}
            if len(codes) < len(names):
                malformed(f"a category of {column!r} is listed twice")
            feature = feature.then(lookup(codes, unseen=None, missing=math.nan))
            named[column] = _INDEX_TYPES.get(encodings[index].get("type")) if encodings else None
        features.append(feature.then(*steps, *([_NEGATIVE_TO_NO_CODE] if is_categorical else [])))

    if matrix.sparse:
        whose = "table" if options.is_sparse else "pipeline's output"
        notes.append(f"The {whose} is sparse, so XGBoost reads its zeros as missing.")
    return BoosterInputs(CategorySets(features), named, notes, guesses)


def _given_names(column: str, options: ReadOptions) -> Sequence[Value]:
    """Options are text, but a column of numbers has numbers for categories."""
    given = options.categories.get(column, ())
    if not given or not all(re.fullmatch(r"-?(0|[1-9]\d*)", name) for name in given):
        return given
    series = options.own_column(column)
    is_text = series is None or any(isinstance(value, str) for value in series.unique())
    return given if is_text else [int(name) for name in given]


def _unstored_names(feature: Feature, options: ReadOptions, *, from_frame: bool) -> list[Value]:
    """The categories that the table shows, or none if it holds the codes themselves.

    A frame's categories were numbered from 0 in training, so its values are their own codes only
    if they run from 0 without a gap. An array always held the codes.
    """
    column = feature.column
    series = options.own_column(column) if feature.steps in ((), (HELD_AS_FLOAT32,)) else None
    if series is None:
        return []
    if from_frame and (listed := options.own_categories(column)) is not None:
        # `predict` takes the frame's own codes.
        return [level for name in listed if (level := as_level(name)) is not None]
    share = options.share_among(column, range(series.nunique()) if from_frame else _LIKELY_CODES)
    if share is not None and (share < 1 if from_frame else share == 0):
        raise InputError(
            f"The model stores no category names for {column!r}, and the table's values there are "
            "not the codes 0, 1, 2... List the categories in training order, as in "
            f"--categories {column}=A,B,C. If the values are codes, list those from 0 up."
        )
    return []


def _names(
    encoding: dict[str, Any], column: str, trusts_bytes: bool, given: Sequence[str] | None
) -> Sequence[Value]:
    values = whole_numbers(encoding, "values")
    if "offsets" not in encoding:
        if encoding["type"] not in _INDEX_TYPES:
            raise Unreadable(f"The categories of {column!r} are neither text nor whole numbers.")
        return list(values.astype(_INDEX_TYPES[encoding["type"]]).tolist())
    text, offsets = values.astype(np.uint8).tobytes(), whole_numbers(encoding, "offsets").tolist()
    if offsets[:1] != [0] or offsets[-1] != len(text) or offsets != sorted(offsets):
        malformed(f"the category names of {column!r} are damaged")
    if trusts_bytes or text.isascii():
        return [text[start:stop].decode() for start, stop in pairwise(offsets)]
    fits = given is not None and [0, *accumulate(map(len, given))] == offsets
    if given is not None and fits and "".join(given).encode().startswith(text):
        return given
    raise InputError(
        f"XGBoost before 3.4 cuts short category names that are not ASCII, as in {column!r}. "
        + ("The categories given do not match what is left. " if given else "")
        + f"List its {len(offsets) - 1} categories in training order with --categories, or train "
        "the model again with a newer XGBoost."
    )


def read_trees(trees: Sequence[dict[str, Any]], sets: CategorySets) -> list[RawTree]:
    """All at once, since a model can have 100,000 stumps."""
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in trees):
        raise Unreadable("XGBoost's vector leaves are not supported.")
    sizes = [int(tree["tree_param"]["num_nodes"]) for tree in trees]

    def joined(read: Callable[[Any, str], Any], key: str) -> Any:
        arrays = [read(tree, key) for tree in trees]
        if [*map(len, arrays)] != sizes:
            malformed("its arrays differ in length")
        return np.concatenate(arrays)

    left, right, feature, default_left = (
        joined(whole_numbers, key)
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    # A leaf's condition is its value.
    with np.errstate(over="ignore"):
        conditions = joined(numbers, "split_conditions").astype(np.float32).astype(np.float64)
    kinds, inner = joined(_kinds, "split_type"), left != LEAF
    if unknown := set(kinds[inner].tolist()) - {0, 1}:
        raise Unreadable(f"A tree has a split of kind {min(unknown)}, which is not supported.")
    sets.check_own(feature[inner])
    threshold = np.nextafter(conditions, -math.inf)
    categorical = np.flatnonzero(inner & (kinds == 1)).tolist()
    starts = [0, *accumulate(sizes)]
    for tree, nodes in groupby(categorical, lambda node: bisect_right(starts, node) - 1):
        members = _members(trees[tree])
        for node in nodes:
            feature[node] = sets.feature_for(int(feature[node]), members[node - starts[tree]])
            threshold[node] = SET_THRESHOLD
    values = conditions[:, None]
    return parted(RawTree(left, right, feature, threshold, default_left != 0, values), sizes)


def _kinds(tree: dict[str, Any], key: str) -> Ints:
    """Files from before native categories list none."""
    return whole_numbers(tree, key) if key in tree else np.zeros(len(tree["left_children"]), int)


def _members(tree: dict[str, Any]) -> dict[int, list[int]]:
    """For each categorical node, the codes that go right."""
    codes, nodes, starts, sizes = (
        whole_numbers(tree, f"categories{part}").tolist()
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    if min(codes + sizes, default=0) < 0 or [*starts, len(codes)] != [0, *accumulate(sizes)]:
        malformed("its category sets are damaged")
    spans = zip(nodes, starts, sizes, strict=True)
    return {node: codes[start : start + size] for node, start, size in spans}
