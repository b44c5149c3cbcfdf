"""LightGBM, from its own text dump."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import LEAF, Scoring, SoftVote, Sum
from fairverify._models.readers.cuts import (
    Scores,
    Threshold,
    exp,
    least_passing,
    refuse_with_softmax,
    sigmoid,
)
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import TO_FLOAT32, TO_FLOAT64, Step, as_level, lookup
from fairverify._models.readers.lightgbm_categories import known_codes, named_categories
from fairverify._models.readers.reading import Matrix, Reading, ReadOptions
from fairverify._models.readers.trees import (
    SET_THRESHOLD,
    CategorySets,
    RawTree,
    bitset_members,
    by_class,
    check_size,
    in_node_order,
    malformed,
)

Fields = dict[str, str]
_VERSIONS = ("v2", "v3", "v4")
_CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")
# The objectives that leave the raw score as it is.
_PLAIN = (
    *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    *("lambdarank", "rank_xendcg", "custom"),
)
# A node's `decision_type` holds these two flags, and above them its kind of missing value.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 1, 2
_EXACT_IN_FLOAT32 = 2**24
_TINY = float(np.float32(1e-35))
_TINY_TO_ZERO = Step(lambda values: np.where(np.abs(values) <= _TINY, 0.0, values))
_ZERO_TO_MISSING = Step(
    lambda values: np.where(np.abs(values) <= _TINY, math.nan, values),
    breaks=(math.nextafter(-_TINY, -math.inf), _TINY),
)
# A field of our own: the dump lists each category set's codes, where the text has bitsets.
_LISTED_SETS = "cat_lists"
_HEADER = ("version", "num_class", "num_tree_per_iteration", "max_feature_idx", "objective")
_MISSING_TYPES = {"None": 0, "Zero": 1, "NaN": 2}
_IS_SET = {"<=": False, "==": True}
# JSON has no infinity, so the dump writes this for it.
_INFINITE = 1e300


@dataclass(frozen=True)
class _Dump:
    header: Fields
    trees: list[Fields]
    # What follows the trees: importances, training parameters and pandas categories.
    tail: str

    @property
    def names(self) -> list[str]:
        return self.header["feature_names"].split(" ")

    @property
    def objective(self) -> list[str]:
        """Its name, and then its settings."""
        return self.header.get("objective", "custom").split()


def read_text(content: bytes, options: ReadOptions) -> Reading:
    text = content.decode("utf-8-sig")
    inputs, _, draft = _read_bare(text, with_whole_types(text, options))
    return draft.reading(inputs)


def read_document(document: dict[str, Any], options: ReadOptions) -> Reading:
    try:
        return read_text(_as_text(document).encode(), options)
    except Unreadable as why:
        raise InputError(
            f"{why} It can be called, but not from `dump_model`. Save it with `save_model`."
        ) from None


def read_booster(booster: Any, options: ReadOptions) -> Reading:
    text = booster.model_to_string()
    threshold = _threshold(_parsed(booster.model_to_string(1)), options)
    typed = with_whole_types(text, options)
    inputs, labels, draft = _read_bare(text, typed)

    def decide(rows: Any) -> Bools:
        shares: Floats = booster.predict(rows)
        if shares.ndim > 1:
            return shares[:, 1] > shares[:, 0]
        return threshold.second_wins(shares) if threshold else shares > 0.5

    short = inputs if typed.minds_whole_types else ()
    return draft.live_reading(inputs, labels, booster, decide, typed, (), short)


def read_estimator(
    estimator: Any, matrix: Matrix, threshold: Threshold | None, *, options: ReadOptions
) -> Draft:
    if estimator.get_params().get("pred_early_stop"):
        raise Unreadable("LightGBM's `pred_early_stop` is not supported.")
    return _draft(_parsed(estimator.booster_.model_to_string()), matrix, threshold, options)


def with_whole_types(text: str, options: ReadOptions) -> ReadOptions:
    """Options that know the table's integer types, if the model saw numbers that float32 rounds."""
    ranges = re.search(r"^feature_infos=(.*)", text, re.MULTILINE)
    ends = re.findall(r"[^][:\s]+", ranges[1].replace("none", "")) if ranges else []
    if all(abs(float(end)) < _EXACT_IN_FLOAT32 for end in ends):
        return options
    return replace(options, minds_whole_types=True)


def frame_labels(
    stored: Sequence[str], inputs: tuple[str, ...], options: ReadOptions
) -> tuple[str, ...] | None:
    """None where the model is given an array: the table is one, or it was trained on one."""
    has_no_names = all(name == f"Column_{at}" for at, name in enumerate(stored))
    return None if has_no_names or options.array is not None else inputs


def _read_bare(
    text: str, options: ReadOptions
) -> tuple[tuple[str, ...], tuple[str, ...] | None, Draft]:
    """The inputs, their labels in a frame, and the trees."""
    dump = _parsed(text)
    inputs = options.input_names(dump.names, int(dump.header["max_feature_idx"]) + 1)
    labels = frame_labels(dump.names, inputs, options)
    matrix = Matrix.of_inputs(inputs, options, frame=labels is not None)
    return inputs, labels, _draft(dump, matrix, _threshold(dump, options), options)


def _threshold(dump: _Dump, options: ReadOptions) -> Threshold | None:
    return Threshold.asked(options, on_score=dump.objective[0] not in _CLASSIFYING)


def _parsed(text: str) -> _Dump:
    body, _, tail = text.replace("\r\n", "\n").partition("\nend of trees\n")
    _, closed, last = tail.partition("\nend of parameters\n")
    if not closed or not (last.strip().startswith("pandas_categorical:") or not last.strip()):
        raise InputError("The LightGBM text is cut short. Save the model again.")
    leaves = [int(count) for count in re.findall(r"\nnum_leaves=(\d+)", body)]
    check_size(body.count("\nTree="), 2 * sum(leaves) - len(leaves))
    header, *trees = (
        {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}
        for block in body.split("\nTree=")
    )
    if (version := header.get("version")) not in _VERSIONS:
        raise Unreadable(f"LightGBM format version {version!r} is not supported.")
    if len(header["tree_sizes"].split()) != len(trees):
        malformed("the number of trees is not the one stated")
    return _Dump(header, trees, tail)


def _draft(dump: _Dump, matrix: Matrix, threshold: Threshold | None, options: ReadOptions) -> Draft:
    ranges = dump.header["feature_infos"]
    named, guesses = named_categories(ranges, dump.tail, matrix.features, options)
    notes = []
    if not (matrix.frame or named) and matrix.dtype.kind in "iu" and matrix.dtype.itemsize > 2:
        matrix = matrix.then(TO_FLOAT32)
        notes.append(
            "The model is given an array of whole numbers, which LightGBM rounds to float32. If "
            "it is served floats, give the table as floats."
        )
    features = []
    for index, feature in enumerate(matrix.features):
        if index in named:
            codes = {as_level(name): code for code, name in enumerate(named[index])}
            feature = feature.then(lookup(codes, unseen=math.nan, missing=math.nan))
        features.append(feature.then(TO_FLOAT64 if matrix.sparse else _TINY_TO_ZERO))
    # A second copy of each feature serves the nodes that treat zero as missing.
    sets = CategorySets([*features, *(feature.then(_ZERO_TO_MISSING) for feature in features)])
    trees = [_tree(fields, sets, len(features)) for fields in dump.trees]
    divisor = len(trees) if "average_output" in dump.header else 1
    scoring: Scoring
    if dump.objective == ["multiclass", "num_class:2"] and divisor == 1:
        refuse_with_softmax(threshold)
        trees = by_class(trees, [at % 2 for at in range(len(trees))], np.zeros(2))
        # The two probabilities differ once the exponential of the smaller score is below 1.
        scoring = SoftVote(least_passing(lambda lead: exp(-lead) < 1))
    else:
        output = _output(dump)
        cut = threshold or Threshold(math.nextafter(0.5, 1))
        scoring = Sum(0.0, cut.cutoff(lambda total: output(total / divisor)), unit=divisor)
    return Draft(
        sets.features(),
        trees,
        scoring,
        "LightGBM",
        takes_infinite=True,
        notes=notes,
        guesses=guesses,
        category_typed=dict.fromkeys(features[index].column for index in named),
        known_codes=known_codes(ranges, matrix.features, named),
        stores_classes=False,
        spaces_as_underscores=True,
        trained_weights=_trained_rows(dump.trees[0], trees[0]) if trees else None,
    )


def _trained_rows(fields: Fields, tree: RawTree) -> Floats | None:
    at_leaves = fields.get("leaf_count", "").split()
    counts = [0] * (len(at_leaves) - 1) + at_leaves
    return in_node_order(tree, counts) if len(counts) == len(tree.left) else None


def _output(dump: _Dump) -> Callable[[Floats], Scores]:
    """What `predict` makes of the raw score."""
    if int(dump.header["num_class"]) != 1 or int(dump.header["num_tree_per_iteration"]) != 1:
        raise Unreadable(f"The model is multiclass ({dump.objective[0]}).")
    match dump.objective:
        case ["binary", setting] if 0 < (slope := float(setting.removeprefix("sigmoid:"))) < 1e300:
            return lambda raw: sigmoid(slope * raw)
        case ["cross_entropy"]:
            return sigmoid
        case ["poisson" | "gamma" | "tweedie"]:
            return exp
        case [name] if name in _PLAIN:
            return lambda raw: raw
        case [name, "sqrt"] if name in _PLAIN:
            return lambda raw: np.sign(raw) * raw * raw
    raise Unreadable(f"LightGBM's objective {' '.join(dump.objective)!r} is not supported.")


def _tree(fields: Fields, sets: CategorySets, feature_count: int) -> RawTree:
    if fields.get("is_linear", "0") != "0":
        raise Unreadable("LightGBM's linear leaves (`linear_tree`) are not supported.")
    leaves = int(fields["num_leaves"])
    values = _numbers(fields, "leaf_value", leaves, np.float64)
    left, right, feature, kinds = (
        _numbers(fields, key, leaves - 1, np.int64)
        for key in ("left_child", "right_child", "split_feature", "decision_type")
    )
    threshold = _numbers(fields, "threshold", leaves - 1, np.float64)
    if ((feature < 0) | (feature >= feature_count) | (np.maximum(left, right) >= leaves - 1)).any():
        malformed("a node's feature or child is out of range")
    missing = kinds >> 2
    if unknown := set(kinds[(missing < 0) | (missing > _NAN_MISSING)].tolist()):
        raise Unreadable(f"A tree has a split of kind {min(unknown)}, which is not supported.")
    is_set = kinds & _CATEGORICAL != 0
    missing_left = np.where(missing == _NONE_MISSING, threshold >= 0, kinds & _DEFAULT_LEFT != 0)
    feature[~is_set & (missing == _ZERO_MISSING)] += feature_count
    if is_set.any():
        members: dict[float, list[int]] = dict(enumerate(_category_sets(fields)))
        for node in np.flatnonzero(is_set).tolist():
            feature[node] = sets.feature_for(int(feature[node]), members[threshold[node]])
        threshold[is_set] = SET_THRESHOLD

    def padded(inner: Any, at_leaves: float) -> Any:
        return np.concatenate([inner, np.full(leaves, at_leaves, inner.dtype)])

    # A negative child is a leaf. They are numbered after the inner nodes.
    left, right = (np.where(side < 0, leaves - 1 + ~side, side) for side in (left, right))
    return RawTree(
        left=padded(left, LEAF),
        right=padded(right, LEAF),
        feature=padded(feature, LEAF),
        threshold=padded(threshold, 0.0),
        missing_left=padded(missing_left & ~is_set, False),
        value=np.concatenate([np.zeros(leaves - 1), values])[:, None],
    )


def _category_sets(fields: Fields) -> list[list[int]]:
    """A node stores the position of its set as its threshold."""
    if _LISTED_SETS in fields:
        return [[*map(int, codes.split("||"))] for codes in fields[_LISTED_SETS].split()]
    ends = _numbers(fields, "cat_boundaries", int(fields["num_cat"]) + 1, np.int64)
    if ends[0] != 0 or (np.diff(ends) < 0).any():
        malformed("its category sets are damaged")
    words = _numbers(fields, "cat_threshold", int(ends[-1]), np.uint32)
    return [bitset_members(bitset) for bitset in np.split(words, ends[1:-1])]


def _numbers(fields: Fields, key: str, count: int, dtype: type) -> Any:
    texts = fields.get(key, "").split()
    if len(texts) != count:
        malformed(f"{key!r} has {len(texts)} entries where {count} are needed")
    return np.array(texts, dtype)


def _as_text(document: dict[str, Any]) -> str:
    """The JSON of `dump_model`, rewritten as the text that `save_model` gives."""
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
            fields[_LISTED_SETS].append(threshold)
            threshold = len(fields[_LISTED_SETS]) - 1
        kind = is_set | node["default_left"] << 1 | _MISSING_TYPES[node["missing_type"]] << 2
        fields["decision_type"].append(kind)
        fields["threshold"].append(
            threshold * math.inf if abs(threshold) >= _INFINITE else threshold
        )
        fields["split_feature"].append(node["split_feature"])
        for side in ("left_child", "right_child"):
            fields[side].append(number(node[side]))
    return {**fields, "num_leaves": [len(fields["leaf_value"])]}
