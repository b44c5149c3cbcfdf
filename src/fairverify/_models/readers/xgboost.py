"""XGBoost, from its own JSON or UBJSON dump."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, Unreadable
from fairverify._ir.model import LEAF, ONE_TREE, Scoring, SoftVote, Sum
from fairverify._models.readers.draft import Draft, Scores, Threshold, exp, in_float32, sigmoid
from fairverify._models.readers.features import (
    REFUSE_INFINITE,
    TO_FLOAT32,
    Feature,
    Level,
    Step,
    as_level,
    lookup,
    substitute,
)
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.trees import (
    RawTree,
    by_class,
    check_kinds,
    check_size,
    decode_ubjson,
    malformed,
    numbers,
    two_classes,
    whole_numbers,
)

Document = dict[str, Any]
_NEWEST_MAJOR_VERSION, _TREES_FOR_SPLITS = 3, 300
_F32 = np.float32
_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_SOFTMAX = ("multi:softmax", "multi:softprob")
_PLAIN = (
    "binary:logitraw reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror "
    "reg:absoluteerror reg:quantileerror rank:pairwise rank:ndcg rank:map"
)
# What each objective's `predict` makes of the float32 margin. Under a softmax of two classes, that
# is the second's output, given how far its margin is ahead of the first's.
_OUTPUTS: dict[str, Callable[[Scores], Scores]] = {
    **dict.fromkeys([*_LOGISTIC, "multi:softprob"], lambda x: sigmoid(np.maximum(x, _F32(-88.7)))),
    **dict.fromkeys(["binary:hinge", "multi:softmax"], lambda margin: (margin > 0).astype(_F32)),
    **dict.fromkeys(_LOGARITHMIC, exp),
    **dict.fromkeys(_PLAIN.split(), lambda margin: margin),
}
# XGBoost gives no category to a negative number, although truncating -0.5 would give 0.
_NEGATIVE_TO_NO_CODE = Step(lambda values: np.where(values < 0, -1.0, values))
# Earlier versions count a name's characters where they should count its bytes.
_STORES_UNICODE = [3, 4]
# XGBoost's numbers for the types of whole-number categories.
_INDEX_TYPES = dict(enumerate((f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")), 9))
_LIKELY_CODES = range(-1, 1 << 16)


@dataclass(frozen=True)
class Serving:
    """How a booster is served, as far as it, its file or the options say."""

    # The number that stands for a missing value. None where nothing says.
    missing: float | None
    # Which rounds decide after early stopping, unless `--rounds` says.
    rounds: str
    # Empty for a model of scores or several outputs, and a range where no labels are stored.
    classes: Sequence[Any] = ()
    objective: str = ""


def serving_of(model: Any, options: ReadOptions, *, is_file: bool = False) -> Serving:
    """How a `Booster` or one of the scikit-learn classes is served."""
    if not hasattr(model, "get_booster"):
        learner = json.loads(model.save_config())["learner"]
        return _serving({**learner, "attributes": model.attributes()}, options, is_file)
    missing = math.nan if model.missing is None else model.missing
    # It keeps its marker, but not whether it was fed a sparse matrix, which has no names.
    is_known = options.missing is not None or model.get_booster().feature_names
    return Serving(missing if is_known or not math.isnan(missing) else None, "best")


def _serving(learner: Document, options: ReadOptions, is_file: bool) -> Serving:
    saved = json.loads(learner["attributes"].get("scikit_learn", "{}"))
    objective = learner["objective"]["name"]
    sizes = learner["learner_model_param"]
    classifies = objective in _LOGISTIC or objective.startswith(("binary:", "multi:"))
    kind = saved.get("_estimator_type", "classifier" if classifies else None)
    # A `Booster` object ignores what the scikit-learn class saved with it.
    saved = saved if is_file else {}
    has_classes = kind == "classifier" and int(sizes.get("num_target", 1)) == 1
    classes = saved.get("classes_", range(max(int(sizes["num_class"]), 2))) if has_classes else ()
    missing = saved.get("missing") if options.missing is None else options.missing
    return Serving(missing, "best" if saved else "all", classes, objective)


def dump(model: Any) -> Any:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    return decode_ubjson(bytes(booster.save_raw("ubj")))


def read_ubjson(content: bytes, options: ReadOptions) -> Reading:
    return read_document(decode_ubjson(content), options)


def read_document(document: Document, options: ReadOptions) -> Reading:
    learner = _supported(document)
    serving = _serving(learner, options, True)
    count = learner["learner_model_param"]["num_feature"]
    inputs = options.input_names(learner.get("feature_names"), int(count))
    threshold = Threshold.asked(options, on_score=not serving.classes)
    draft = Draft(options, inputs, options.matrix(inputs), threshold)
    draft.classes = two_classes(serving.classes or (0, 1))
    draft.stores_classes = isinstance(serving.classes, list)
    if options.missing is None and serving.missing is not None and not math.isnan(serving.missing):
        draft.notes.append(f"The value {serving.missing:g} is read as missing, as the file says.")
    return _read(document, draft, serving)


def read_object(model: Any, draft: Draft) -> Reading:
    _supported(document := dump(model))
    return _read(document, draft, serving_of(model, draft.options))


def read_splits(model: Any, inputs: tuple[str, ...], options: ReadOptions) -> Reading:
    """The first trees of any booster, of which only the splits mean anything."""
    document = dump(model)
    draft = Draft(options, inputs, options.matrix(inputs))
    if not (stored := trees_part(document).get("trees", [])[:_TREES_FOR_SPLITS]):
        raise Unreadable("The booster has no trees.")
    _read_inputs(document, draft, None)
    return draft.of_trees("XGBoost", draft.matrix.features, raw_trees(stored), ONE_TREE)


def _supported(document: Document) -> Any:
    """The learner, if it is of a kind that is read."""
    version = whole_numbers(document, "version").tolist()
    learner = document["learner"]
    if not 1 <= version[0] <= _NEWEST_MAJOR_VERSION:
        raise Unreadable(f"XGBoost format version {'.'.join(map(str, version))} is not supported.")
    sizes = learner["learner_model_param"]
    objective = learner["objective"]["name"]
    if max(int(sizes["num_class"]), 1) != 1 + (objective in _SOFTMAX):
        raise Unreadable(f"The model is multiclass ({objective}).")
    if int(sizes.get("num_target", 1)) != 1:
        raise Unreadable("The model predicts several outputs.")
    if objective not in _OUTPUTS:
        raise Unreadable(f"XGBoost's objective {objective} is not supported.")
    if (name := learner["gradient_booster"]["name"]) not in ("gbtree", "dart"):
        raise Unreadable(f"XGBoost's {name} booster has no trees.")
    return learner


def _read(document: Document, draft: Draft, serving: Serving) -> Reading:
    learner, model = document["learner"], trees_part(document)
    booster = learner["gradient_booster"]
    objective = learner["objective"]["name"]
    stored = model["trees"]
    if not 0 < len(stored) == int(model["gbtree_model_param"]["num_trees"]):
        malformed("it has no trees, or not as many as it states")
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in stored):
        raise Unreadable("XGBoost's vector leaves are not supported.")
    _read_inputs(document, draft, serving.missing)
    trees = raw_trees(stored[: _served(learner, model, draft, serving.rounds)])
    # Since XGBoost 3.1 the text is a bracketed list.
    bases = np.array(learner["learner_model_param"]["base_score"].strip("[]").split(","), _F32)
    if objective in _LOGISTIC and trees[0].counts is not None and 0 < bases[0] < 1:
        trees[0].counts /= bases[0] * (1 - bases[0])
    with np.errstate(over="ignore"):
        cutoff = float(_F32(draft.cutoff(lambda total: _OUTPUTS[objective](total.astype(_F32)))))
    is_dart = booster["name"] == "dart" or "weight_drop" in model
    scoring: Scoring
    if objective in _SOFTMAX:
        draft.refuse_softmax_threshold()
        if is_dart:
            raise Unreadable("XGBoost's DART with a softmax is not supported.")
        trees = by_class(trees, whole_numbers(model, "tree_info")[: len(trees)].tolist(), bases)
        scoring = SoftVote(cutoff, "float32")
    else:
        scoring = Sum(_base_margin(objective, _F32(bases.item())), cutoff, "float32")
        # The older `dart` booster adds the base to each leaf, and takes it off again.
        offset = _F32(scoring.base if "weight_drop" in booster else 0)
        weights = numbers(model | booster, "weight_drop").astype(_F32) if is_dart else ()
        if is_dart and len(weights) != len(stored):
            malformed("the DART weights do not match the trees")
        for tree, weight in zip(trees, weights, strict=False):
            tree.value = (tree.value.astype(_F32) + offset - offset) * weight
    if objective == "binary:logitraw":
        draft.notes.append("With binary:logitraw, the margin itself is held against the threshold.")
    return draft.of_trees("XGBoost", draft.matrix.features, trees, scoring)


def _read_inputs(document: Document, draft: Draft, missing: float | None) -> None:
    """Extend the draft's columns by XGBoost's categories, cast and missing values."""
    options, is_sparse = draft.options, draft.matrix.sparse
    if options.is_sparse and not options.array.data.all():
        raise InputError(
            "The sparse table stores some zeros, which XGBoost reads as numbers, and leaves others "
            "out, which it reads as absent. Give a dense array with NaN for each entry left out."
        )
    is_raw = all(feature.is_raw for feature in draft.matrix.features)
    draft.forgot_missing = missing is None and is_raw and not is_sparse
    draft.sets_go_left = False
    is_categorical = encode_categories(document, draft)
    steps = [TO_FLOAT32, REFUSE_INFINITE]
    if missing is not None and not math.isnan(missing):
        steps.append(substitute(float(_F32(missing)), math.nan))
    if is_sparse:
        steps.insert(0, substitute(0.0, math.nan))
        draft.notes.append("XGBoost is given a sparse matrix, and reads its zeros as missing.")
    if draft.forgot_missing:
        draft.notes.append(
            "XGBoost does not save `missing=`, so only empty values are read as missing. If the "
            "model is given another marker, or sparse data with 0 as the marker, pass --missing."
        )
    features = [
        feature.then(_NEGATIVE_TO_NO_CODE) if is_categorical[index] else feature
        for index, feature in enumerate(draft.matrix.then(*steps).features)
    ]
    draft.matrix = draft.matrix.becomes(features, _F32)


def _served(learner: Document, model: Document, draft: Draft, usual: str) -> int:
    """How many of the stored trees decide."""
    stored, attributes = len(model["trees"]), learner["attributes"]
    if "best_iteration" not in attributes:
        return stored
    best = int(attributes["best_iteration"])
    if "iteration_indptr" in model:
        ends = whole_numbers(model, "iteration_indptr").tolist()
    else:
        # Before XGBoost 1.6 only the tree limit shows how many trees a round has.
        per_round = int(attributes.get("best_ntree_limit", best + 1)) // (best + 1)
        per_round = int(model["gbtree_model_param"].get("num_parallel_tree", per_round))
        ends = list(range(0, stored + 1, per_round))
    if not 0 <= best < len(ends) - 1 or not 0 < ends[best + 1] <= stored == ends[-1]:
        malformed(f"its best iteration, {best}, is not among those stored")
    rounds, assumed = draft.options.served_rounds(best, len(ends) - 1, usual)
    draft.guesses += assumed
    return int(ends[rounds])


def _base_margin(objective: str, score: np.float32) -> float:
    if objective in _LOGISTIC and 0 <= score <= 1:
        return -in_float32("logf", _F32(1) / np.clip(score, _F32(1e-6), _F32(1 - 1e-6)) - _F32(1))
    base = in_float32("logf", score) if objective in _LOGARITHMIC else float(score)
    if objective in _LOGISTIC or not math.isfinite(base):
        malformed(f"its base score is {score}")
    return base


def raw_trees(stored: Sequence[Document]) -> list[RawTree]:
    check_size(len(stored), sum(len(tree["left_children"]) for tree in stored))
    with np.errstate(over="ignore"):
        trees = [*map(_tree, stored)]
    if len(stored[0].get("sum_hessian", ())) == len(trees[0].left):
        # In the first round every row has the same hessian, so a node's sum counts its rows.
        trees[0].counts = numbers(stored[0], "sum_hessian")
    return trees


def _tree(stored: Document) -> RawTree:
    left, right, feature, default_left = (
        whole_numbers(stored, key)
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    # A leaf of several values keeps their position in place of its right child.
    right[left == LEAF] = LEAF
    # A leaf's condition is its value.
    conditions = numbers(stored, "split_conditions").astype(_F32).astype(np.float64)
    threshold = np.nextafter(conditions, -math.inf)
    tree = RawTree(left, right, feature, threshold, default_left != 0, conditions[:, None])
    # Files from before native categories list no kinds.
    if np.count_nonzero(stored.get("split_type", ())):
        kinds = whole_numbers(stored, "split_type") * (left != LEAF)
        check_kinds(kinds.tolist(), (0, 1))
        members = _members(stored)
        tree.sets = {node: members[node] for node in np.flatnonzero(kinds).tolist()}
    return tree


def _members(tree: Document) -> dict[int, list[int]]:
    """For each categorical node, the codes that go right."""
    codes, nodes, starts, sizes = (
        whole_numbers(tree, f"categories{part}").tolist()
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    if min(codes + sizes, default=0) < 0 or [*starts, len(codes)] != [0, *accumulate(sizes)]:
        malformed("its category sets are damaged")
    spans = zip(nodes, starts, sizes, strict=True)
    return {node: codes[start : start + size] for node, start, size in spans}


def trees_part(document: dict[str, Any]) -> Any:
    """The part of a dump that holds the trees and their categories."""
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def encode_categories(document: dict[str, Any], draft: Draft) -> list[bool]:
    """Turn the draft's named categories into codes, and tell which columns are categorical.

    XGBoost stores their names whole, cut short, or not at all.
    """
    features, learner = list(draft.matrix.features), document["learner"]
    encodings = trees_part(document).get("cats", {}).get("enc") or [{"values": ()}] * len(features)
    is_categorical = [kind == "c" for kind in learner.get("feature_types") or "q" * len(features)]
    if not len(encodings) == len(is_categorical) == len(features):
        malformed("its feature types or categories do not match its features")
    trusts_bytes = whole_numbers(document, "version").tolist() >= _STORES_UNICODE
    for index, (feature, encoding) in enumerate(zip(features, encodings, strict=True)):
        column = feature.column
        names = _given_names(column, draft.options) if is_categorical[index] else []
        if len(encoding["values"]):
            names = _stored_names(encoding, column, trusts_bytes, draft.options)
        elif is_categorical[index] and not names and feature.role != "lookup":
            names = _unstored_names(feature, draft, from_frame=bool(learner.get("feature_names")))
        if len(set(names)) < len(names):
            malformed(f"a category of {column!r} is listed twice")
        if names:
            codes = {name: code for code, name in enumerate(names)}
            features[index] = feature.then(lookup(codes, unseen=None, missing=math.nan))
            draft.category_typed[column] = _INDEX_TYPES.get(encoding.get("type"))
    draft.matrix = replace(draft.matrix, features=tuple(features))
    return is_categorical


def _given_names(column: str, options: ReadOptions) -> Sequence[Level]:
    """The names from `--categories`. Those are text, but a column of numbers needs numbers."""
    given = options.categories.get(column, ())
    if not given or not all(re.fullmatch(r"-?(0|[1-9]\d*)", name) for name in given):
        return given
    series = options.own_column(column)
    is_text = series is None or any(isinstance(value, str) for value in series.unique())
    return given if is_text else [int(name) for name in given]


def _unstored_names(feature: Feature, draft: Draft, *, from_frame: bool) -> list[Level]:
    """The categories that the table shows, or none if it holds the codes themselves.

    A frame's categories were numbered from 0 in training, so its values are their own codes only
    if they run from 0 without a gap. An array always held the codes.
    """
    column, options = feature.column, draft.options
    series: Any = options.own_column(column) if feature.is_raw else None
    names, settle = [], f"--categories {column}=A,B,C"
    if from_frame and hasattr(series, "cat"):
        # `predict` takes the frame's own codes.
        names = [as_level(name) for name in series.cat.categories]
    elif series is not None:
        codes = range(series.nunique()) if from_frame else _LIKELY_CODES
        share = options.share_among(column, codes)
        if share is not None and (share < 1 if from_frame else share == 0):
            raise InputError(
                f"The model stores no category names for {column!r}, and the table's values there "
                f"are not the codes 0, 1, 2... List the categories in training order, as in "
                f"{settle}. If the values are codes, list those from 0 up."
            )
    taken = "the table's categories in their order" if names else "its category codes"
    what = f"The model stores no names for {column!r}, whose values are read as {taken}"
    if from_frame:
        draft.guesses.append(Assumption("inputs", what, settle))
    else:
        draft.notes.append(f"{what}. To name them, pass --categories.")
    return names


def _stored_names(
    encoding: dict[str, Any], column: str, trusts_bytes: bool, options: ReadOptions
) -> Sequence[Level]:
    values = whole_numbers(encoding, "values")
    if "offsets" not in encoding:
        if encoding["type"] not in _INDEX_TYPES:
            raise Unreadable(f"The categories of {column!r} are neither text nor whole numbers.")
        return list(values.astype(_INDEX_TYPES[encoding["type"]]).tolist())
    text = values.astype(np.uint8).tobytes()
    offsets = whole_numbers(encoding, "offsets").tolist()
    if offsets[:1] != [0] or offsets[-1] != len(text) or offsets != sorted(offsets):
        malformed(f"the category names of {column!r} are damaged")
    if trusts_bytes or text.isascii():
        return [text[start:stop].decode() for start, stop in pairwise(offsets)]
    given = [*map(str, options.categories.get(column) or options.own_categories(column) or ())]
    if [0, *accumulate(map(len, given))] == offsets and "".join(given).encode().startswith(text):
        return given
    raise InputError(
        f"XGBoost before 3.4 cuts short category names that are not ASCII, as in {column!r}. "
        + ("The categories given do not match what is left. " if given else "")
        + f"List its {len(offsets) - 1} categories in training order with --categories, or train "
        "the model again with a newer XGBoost."
    )
