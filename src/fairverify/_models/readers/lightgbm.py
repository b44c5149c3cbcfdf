"""LightGBM, from its own text or JSON dump."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF, Scoring, SoftVote, Sum
from fairverify._ir.variables import value_text
from fairverify._models.readers.draft import Draft, Scores, Threshold, exp, least_passing, sigmoid
from fairverify._models.readers.features import (
    TO_FLOAT32,
    TO_FLOAT64,
    Feature,
    Step,
    as_level,
    lookup,
)
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.trees import (
    RawTree,
    bitset_members,
    by_class,
    check_kinds,
    check_size,
    malformed,
)

CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")
# The objectives that leave the raw score as it is.
_PLAIN = (
    *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    *("lambdarank", "rank_xendcg", "custom"),
)
# A node's `decision_type` holds these two flags, and above them its kind of missing value.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_MISSING_KINDS = {"None": 0, "Zero": 4, "NaN": 8}
_EXACT_IN_FLOAT32 = 2**24
_TINY = float(np.float32(1e-35))
_TINY_TO_ZERO = Step(lambda values: np.where(np.abs(values) <= _TINY, 0.0, values))
_ZERO_TO_MISSING = Step(
    lambda values: np.where(np.abs(values) <= _TINY, math.nan, values),
    breaks=(math.nextafter(-_TINY, -math.inf), _TINY),
)
# JSON has no infinity, so the dump writes this for it.
_INFINITE = 1e300
Names = list[Any]
# For each category list, the features that it could belong to.
Candidates = list[list[int]]


@dataclass(frozen=True)
class Dump:
    """A LightGBM model as it is stored."""

    header: Mapping[str, Any]
    names: Sequence[str]
    # For each feature, the values seen in training: "[low:high]", codes such as "0:2", or "none".
    ranges: Sequence[str]
    trees: Sequence[dict[str, Any]]
    # The categories of each `category` column, and the features that were declared categorical.
    lists: Sequence[Names]
    declared: Sequence[int] = ()

    @property
    def objective(self) -> list[str]:
        """Its name, and then its settings."""
        return str(self.header.get("objective", "custom")).split()


def read_text(content: bytes, options: ReadOptions) -> Reading:
    return _read_file(parsed(content.decode("utf-8-sig")), options)


def read_document(document: dict[str, Any], options: ReadOptions) -> Reading:
    names, infos = document["feature_names"], document.get("feature_infos", {})
    trees = [_flattened(tree["tree_structure"]) for tree in document["tree_info"]]
    ranges = [_range(infos[name]) if name in infos else "none" for name in names]
    stored = Dump(document, names, ranges, trees, document.get("pandas_categorical") or [])
    try:
        return _read_file(stored, options)
    except Unreadable as why:
        raise InputError(
            f"{why} It can be called, but not from `dump_model`. Save it with `save_model`."
        ) from None


def read_object(model: Any, draft: Draft) -> Reading:
    if hasattr(model, "get_params") and model.get_params().get("pred_early_stop"):
        raise Unreadable("LightGBM's `pred_early_stop` is not supported.")
    return _read(dump(model), draft)


def dump(model: Any, rounds: int | None = None) -> Dump:
    return parsed(getattr(model, "booster_", model).model_to_string(rounds))


def with_whole_types(stored: Dump, options: ReadOptions) -> ReadOptions:
    """Options that know the table's integer types, if the model saw numbers that float32 rounds."""
    seen = (abs(value) for text in stored.ranges for value in seen_values(text))
    return replace(options, minds_whole_types=max(seen, default=0) >= _EXACT_IN_FLOAT32)


def takes_array(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether the model is given an array: the table is one, or it was trained on one."""
    has_no_names = all(name == f"Column_{position}" for position, name in enumerate(names))
    return has_no_names or options.array is not None


def parsed(text: str) -> Dump:
    body, _, tail = text.replace("\r\n", "\n").partition("\nend of trees\n")
    _, closed, last = tail.partition("\nend of parameters\n")
    key, _, categories = last.strip().partition(":")
    if not closed or key not in ("", "pandas_categorical"):
        raise InputError("The LightGBM text is cut short. Save the model again.")
    leaves = [int(count) for count in re.findall(r"\nnum_leaves=(\d+)", body)]
    check_size(body.count("\nTree="), 2 * sum(leaves) - len(leaves))
    header, *trees = (
        {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}
        for block in body.split("\nTree=")
    )
    names = header["feature_names"].split(" ")
    ranges = header["feature_infos"].split()
    if len(header["tree_sizes"].split()) != len(trees) or len(names) != len(ranges):
        malformed("its trees or features are not as many as it states")
    stated = re.search(r"\[categorical_feature: ([\d,]+)\]", tail)
    categorical = [*map(int, stated[1].split(","))] if stated else []
    return Dump(header, names, ranges, trees, json.loads(categories or "[]") or [], categorical)


def _read_file(stored: Dump, options: ReadOptions) -> Reading:
    options = with_whole_types(stored, options)
    inputs = options.input_names(stored.names, int(stored.header["max_feature_idx"]) + 1)
    matrix = options.matrix(inputs, frame=not takes_array(stored.names, options))
    threshold = Threshold.asked(options, on_score=stored.objective[0] not in CLASSIFYING)
    return _read(stored, Draft(options, inputs, matrix, threshold, stores_classes=False))


def _read(stored: Dump, draft: Draft) -> Reading:
    if (version := stored.header.get("version")) not in ("v2", "v3", "v4"):
        raise Unreadable(f"LightGBM format version {version!r} is not supported.")
    encode_categories(stored, draft)
    matrix = draft.matrix
    is_array = not (matrix.frame or draft.category_typed)
    if is_array and matrix.dtype.kind in "iu" and matrix.dtype.itemsize > 2:
        matrix = matrix.then(TO_FLOAT32)
        draft.notes.append(
            "The model is given an array of whole numbers, which LightGBM rounds to float32. If "
            "it is served floats, give the table as floats."
        )
    matrix = matrix.then(TO_FLOAT64 if matrix.sparse else _TINY_TO_ZERO)
    # A second copy of each feature serves the nodes that treat zero as missing.
    features = matrix.features + matrix.then(_ZERO_TO_MISSING).features
    trees = [raw_tree(fields, len(matrix.features)) for fields in stored.trees]
    divisor = 1 if stored.header.get("average_output", False) is False else len(trees)
    scoring: Scoring
    if stored.objective == ["multiclass", "num_class:2"] and divisor == 1:
        draft.refuse_softmax_threshold()
        trees = by_class(trees, [index % 2 for index in range(len(trees))], np.zeros(2))
        # The two probabilities differ once the exponential of the smaller score is below 1.
        scoring = SoftVote(least_passing(lambda lead: exp(-lead) < 1))
    else:
        output = _output(stored)
        scoring = Sum(0.0, draft.cutoff(lambda total: output(total / divisor)), unit=divisor)
    draft.takes_infinite = draft.spaces_as_underscores = True
    return draft.of_trees("LightGBM", features, trees, scoring)


def _output(stored: Dump) -> Callable[[Floats], Scores]:
    """What `predict` makes of the raw score."""
    if any(int(stored.header[key]) != 1 for key in ("num_class", "num_tree_per_iteration")):
        raise Unreadable(f"The model is multiclass ({stored.objective[0]}).")
    match stored.objective:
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
    raise Unreadable(f"LightGBM's objective {' '.join(stored.objective)!r} is not supported.")


def raw_tree(fields: dict[str, Any], feature_count: int) -> RawTree:
    """The leaves are numbered after the inner nodes."""
    if fields.get("is_linear", "0") != "0":
        raise Unreadable("LightGBM's linear leaves (`linear_tree`) are not supported.")
    leaves = int(fields["num_leaves"])
    inner = leaves - 1

    def nodes(key: str, at_leaves: float, dtype: type = np.int64) -> Any:
        return np.append(_numbers(fields, key, inner, dtype), np.full(leaves, at_leaves))

    value = np.append(np.zeros(inner), _numbers(fields, "leaf_value", leaves, np.float64))
    left, right = nodes("left_child", LEAF), nodes("right_child", LEAF)
    feature = nodes("split_feature", 0)
    if ((feature < 0) | (feature >= feature_count) | (np.maximum(left, right) >= inner)).any():
        malformed("a node's feature or child is out of range")
    for side in (left, right):
        # A negative child is a leaf.
        side[side < 0] = inner + ~side[side < 0]
        side[inner:] = LEAF
    kinds = nodes("decision_type", 0)
    threshold = nodes("threshold", 0.0, np.float64)
    missing = kinds & ~(_CATEGORICAL | _DEFAULT_LEFT)
    is_set = kinds & _CATEGORICAL != 0
    check_kinds(missing.tolist(), _MISSING_KINDS.values())
    missing_left = np.where(missing, kinds & _DEFAULT_LEFT != 0, threshold >= 0) & ~is_set
    feature[~is_set & (missing == _MISSING_KINDS["Zero"])] += feature_count
    tree = RawTree(left, right, feature, threshold, missing_left, value[:, None])
    if is_set.any():
        # A node stores the position of its set as its threshold.
        members = dict(enumerate(fields.get("sets") or _bitsets(fields)))
        tree.sets = {node: members[threshold[node]] for node in np.flatnonzero(is_set).tolist()}
    if len(counts := fields.get("leaf_count", "").split()) == leaves:
        tree.counts = [0] * inner + counts
    return tree


def _bitsets(fields: dict[str, Any]) -> list[list[int]]:
    ends = _numbers(fields, "cat_boundaries", int(fields["num_cat"]) + 1, np.int64)
    if ends[0] != 0 or (np.diff(ends) < 0).any():
        malformed("its category sets are damaged")
    words = _numbers(fields, "cat_threshold", int(ends[-1]), np.uint32)
    return [bitset_members(bitset) for bitset in np.split(words, ends[1:-1])]


def _numbers(fields: dict[str, Any], key: str, count: int, dtype: type) -> Any:
    stored = fields.get(key, "")
    listed = stored.split() if isinstance(stored, str) else stored
    if len(listed) != count:
        malformed(f"{key!r} has {len(listed)} entries where {count} are needed")
    return np.array(listed, dtype)


def _range(info: dict[str, Any]) -> str:
    return ":".join(map(str, info["values"])) or f"[{info['min_value']}:{info['max_value']}]"


def _flattened(root: dict[str, Any]) -> dict[str, Any]:
    """A nested tree of `dump_model`, as the lists that `save_model` writes."""
    fields: dict[str, Any] = defaultdict(list)
    inner = []

    def number(node: dict[str, Any]) -> int:
        if "left_child" in node:
            inner.append(node)
            return len(inner) - 1
        if "leaf_coeff" in node:
            fields["is_linear"] = "1"
        fields["leaf_value"].append(node["leaf_value"])
        return -len(fields["leaf_value"])

    number(root)
    for node in inner:
        limit = node["threshold"]
        is_set = ["<=", "=="].index(node["decision_type"])
        if is_set:
            fields["sets"].append([*map(int, str(limit).split("||"))])
            limit = len(fields["sets"]) - 1
        kind = is_set | node["default_left"] << 1 | _MISSING_KINDS[node["missing_type"]]
        fields["decision_type"].append(kind)
        fields["threshold"].append(limit * math.inf if abs(limit) >= _INFINITE else limit)
        fields["split_feature"].append(node["split_feature"])
        for side in ("left_child", "right_child"):
            fields[side].append(number(node[side]))
    return {**fields, "num_leaves": len(fields["leaf_value"])}


def seen_values(text: str) -> list[float]:
    return [] if text == "none" else [*map(float, text.strip("[]").split(":"))]


def encode_categories(stored: Dump, draft: Draft) -> None:
    """Turn the draft's named categories into codes, and note which other columns hold codes."""
    features = list(draft.matrix.features)
    coded = [index for index, text in enumerate(stored.ranges) if text != "none" and text[0] != "["]
    owners = _owners(stored, draft, sorted({*coded, *stored.declared})) if stored.lists else []
    uses, known = Counter(feature.column for feature in features), {}
    for index in sorted(set(coded) - set(owners)):
        feature = features[index]
        codes = [int(code) for code in seen_values(stored.ranges[index]) if code >= 0]
        is_plain = uses[feature.column] == 1 and feature.role != "lookup"
        if is_plain and feature.apply(np.array(codes, float)).tolist() == codes:
            known[feature.column] = codes
    for index, names in zip(owners, stored.lists, strict=True):
        code_of = {as_level(name): code for code, name in enumerate(names)}
        features[index] = features[index].then(lookup(code_of, unseen=math.nan, missing=math.nan))
        draft.category_typed[features[index].column] = None
    draft.matrix = replace(draft.matrix, features=tuple(features))
    draft.known_codes = known


def _owners(stored: Dump, draft: Draft, categorical: list[int]) -> list[int]:
    """The feature of each category list, by what the model allows and then what the table shows.

    LightGBM stores the lists in column order, but not their columns: `predict` finds those from the
    types in the frame. Its categorical features are only a hint, since by default they leave out
    ordered categories, and the user can name any.
    """
    features, options = draft.matrix.features, draft.options
    seen = [*map(seen_values, stored.ranges)]
    allowed = _in_order([_allowed(names, features, seen, options) for names in stored.lists])
    if not all(allowed):
        raise _ambiguous(stored.lists[0], "no columns fit them")
    if all(len(indices) == 1 for indices in allowed):
        return [index for (index,) in allowed]
    typed = [
        index
        for index, feature in enumerate(features)
        if feature.is_raw and options.own_categories(feature.column) is not None
    ]
    if _is_among(typed, allowed):
        return typed

    best = []
    for names, indices in zip(stored.lists, allowed, strict=True):
        support = {at: _support(names, features[at], seen[at], options) for at in indices}
        most = max(support.values())
        best.append([index for index in indices if support[index] == most])
    fitting = _in_order(best) if all(_in_order(best)) else allowed
    is_usual = _is_among(categorical, fitting)
    chosen = categorical if is_usual else [indices[0] for indices in fitting]
    is_certain = is_usual
    for names, owner, indices in zip(stored.lists, chosen, fitting, strict=True):
        # A list of 0, 1, 2... changes no value, so it does not matter which column has it.
        if is_usual and names == list(range(len(names))):
            continue
        for rival in (features[index] for index in indices if index != owner):
            is_certain = False
            if not is_usual or _share(names, rival, options):
                raise _ambiguous(names, f"{features[owner].column!r} and {rival.column!r} fit one")
    if not is_certain:
        columns = listing(features[index].column for index in chosen)
        what = f"LightGBM does not store which columns had categories: taken to be {columns}"
        draft.guesses.append(Assumption("inputs", what, "--categories"))
    return chosen


def _allowed(
    names: Names, features: Sequence[Feature], seen: Sequence[list[float]], options: ReadOptions
) -> list[int]:
    """The features that held only this list's codes in training, and that the user allows."""
    spellings = [*map(str, names)], [*map(value_text, names)]
    named = [column for column, given in options.categories.items() if list(given) in spellings]
    return [
        index
        for index, feature in enumerate(features)
        # Once the user names a list's columns, or a column's list, those go with nothing else.
        if feature.column in named or not (named or feature.column in options.categories)
        if all(code.is_integer() and -1 <= code < len(names) for code in seen[index])
    ]


def _support(names: Names, feature: Feature, seen: list[float], options: ReadOptions) -> float:
    """Whether the table looks more like training with this list (1) or without it (-1)."""
    if _share(names, feature, options) == 0:
        return -math.inf
    low, high = (max(int(end(seen)), 0) for end in (min, max)) if seen else (0, len(names) - 1)
    plain = range(low, high + 1) if seen else [name for name in names if not isinstance(name, str)]
    as_codes = _share(names[low : high + 1], feature, options) or 0
    return float(np.sign(as_codes - (_share(plain, feature, options) or 0)))


def _share(values: Sequence[Any], feature: Feature, options: ReadOptions) -> float | None:
    return options.share_among(feature.column, values) if feature.is_raw else None


def _in_order(candidates: Candidates) -> Candidates:
    """Keep the features that leave room for the earlier and the later lists."""
    kept, least, most = [], -1, math.inf
    for indices in candidates:
        kept.append([index for index in indices if index > least])
        least = min(kept[-1], default=least)
    for indices in reversed(kept):
        indices[:] = [index for index in indices if index < most]
        most = max(indices, default=most)
    return kept


def _is_among(chosen: list[int], candidates: Candidates) -> bool:
    return len(chosen) == len(candidates) and all(map(list.__contains__, candidates, chosen))


def _ambiguous(names: Names, reason: str) -> InputError:
    example = ",".join(map(str, names[:12])) + (",..." if len(names) > 12 else "")
    return InputError(
        "LightGBM does not store which columns its lists of categories belong to, and that is "
        f"ambiguous: {reason}. Name each `category` column with its categories in order, as in "
        f"--categories COLUMN={example}"
    )
