"""CatBoost with numeric features, from its own JSON dump."""

import json
import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Bools
from fairverify._ir.model import LEAF, Scoring, SoftVote, Sum
from fairverify._models.readers.draft import Draft, Threshold, least_passing, sigmoid
from fairverify._models.readers.features import TO_FLOAT32
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.trees import (
    RawTree,
    check_kinds,
    check_size,
    malformed,
    numbers,
    two_classes,
)

Document = dict[str, Any]
_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
# Their `predict` goes through an approximate exponential of CatBoost's own.
LOGARITHMIC = ("Poisson", "Tweedie")
_MISSING_LEFT = {"AsIs": True, "AsFalse": True, "AsTrue": False}
_NOT_NUMERIC = "CatBoost's categorical, text and embedding features are not supported."
# Stands at a leaf in place of a split.
_NO_SPLIT = {"split_type": "FloatFeature", "float_feature_index": 0, "border": 0.0}
_CONVERT = (
    "import sys, catboost; "
    "catboost.CatBoost().load_model(sys.argv[1]).save_model(sys.argv[2], format='json')"
)
_CONVERT_SECONDS = 600


def read_document(document: Document, options: ReadOptions) -> Reading:
    columns, info = _columns(document), document["model_info"]
    inputs = options.input_names([column.get("feature_id", "") for column in columns], len(columns))
    loss = info["params"]["loss_function"]["type"]
    threshold = Threshold.asked(options, on_score=loss not in _CLASSIFYING)
    names = info.get("class_params", {}).get("class_names")
    draft = Draft(options, inputs, options.matrix(inputs), threshold, stores_classes=bool(names))
    draft.classes = two_classes(names or (0, 1))
    return _read(document, draft)


def read_binary(content: bytes, options: ReadOptions) -> Reading:
    """Convert a .cbm file in a process of its own, so that damage cannot crash this one."""
    advice = "Save the model with save_model(path, format='json')."
    if find_spec("catboost") is None:
        raise InputError(f"Reading a .cbm file needs the catboost package. {advice}")
    with TemporaryDirectory() as folder:
        source = Path(folder, "model.cbm")
        target = Path(folder, "model.json")
        source.write_bytes(content)
        command = [sys.executable, "-P", "-c", _CONVERT, str(source), str(target)]
        try:
            subprocess.run(command, capture_output=True, check=True, timeout=_CONVERT_SECONDS)
        except subprocess.SubprocessError as error:
            raise InputError(f"CatBoost cannot convert it: it may be damaged. {advice}") from error
        return read_document(json.loads(target.read_bytes()), options)


def read_object(model: Any, draft: Draft) -> Reading:
    if any(
        getattr(model, f"get_{kind}_feature_indices")() for kind in ("cat", "text", "embedding")
    ):
        raise Unreadable(_NOT_NUMERIC)
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        return _read(json.loads(path.read_bytes()), draft)


def _columns(document: Document) -> list[Document]:
    if any(listed for key, listed in document["features_info"].items() if key != "float_features"):
        raise Unreadable(_NOT_NUMERIC)
    columns: list[Document] = document["features_info"]["float_features"]
    for index, column in enumerate(columns):
        if not column["feature_index"] == column["flat_feature_index"] == index:
            malformed("its features are out of order")
    return columns


def _read(document: Document, draft: Draft) -> Reading:
    info = document["model_info"]
    (scale, biases) = document["scale_and_bias"]
    loss, width = info["params"]["loss_function"]["type"], len(biases)
    scoring: Scoring
    if loss == "MultiClass" and (scale, biases) == (1, [0, 0]):
        draft.refuse_softmax_threshold()
        scoring = SoftVote(lead=math.ulp(0.0))
    elif width > 1:
        raise Unreadable(f"The model is multiclass, or has several outputs ({loss}).")
    elif loss in LOGARITHMIC or not (0 < scale < math.inf and math.isfinite(biases[0])):
        raise Unreadable(f"CatBoost's {loss}, scaled by {scale} from {biases}, is not supported.")
    else:
        scoring = Sum(0.0, _cutoff(info, scale, biases[0], draft.threshold), unit=1 / scale)
    missing_left = np.array(
        [_MISSING_LEFT[c["nan_value_treatment"]] or not c["has_nans"] for c in _columns(document)]
    )
    is_symmetric = "oblivious_trees" in document
    stored = document["oblivious_trees" if is_symmetric else "trees"]
    check_size(len(stored), sum(2 * len(tree.get("leaf_values", ())) // width for tree in stored))
    best = json.loads(info.get("training", "{}")).get("metrics", {}).get("best_iteration")
    rounds, draft.guesses = draft.options.served_rounds(best, len(stored), "all")
    read = _symmetric_tree if is_symmetric else _nested_tree
    trees = [read(tree, missing_left, width) for tree in stored[:rounds]]
    if "leaf_weights" in stored[0]:
        rows = numbers(stored[0], "leaf_weights")
        trees[0].counts = np.pad(rows, (len(rows) - 1, 0))
    draft.takes_infinite = True
    return draft.of_trees("CatBoost", draft.matrix.then(TO_FLOAT32).features, trees, scoring)


def _cutoff(info: Document, scale: float, bias: float, threshold: Threshold | None) -> float:
    if threshold and threshold.response == "predict":
        return threshold.cutoff(lambda total: scale * total + bias)
    if threshold:
        return threshold.cutoff(lambda total: sigmoid(scale * total + bias))
    share = float(info.get("binclass_probability_threshold", 0.5))
    border = -math.log(1 / share - 1) if 0 < share < 1 else math.copysign(math.inf, share - 1)
    return least_passing(lambda total: scale * total + bias > border)


def _tests(splits: list[Document], feature_count: int) -> tuple[Any, Any]:
    """The feature and the border of each split."""
    check_kinds((split["split_type"] for split in splits), ["FloatFeature"])
    features = [split["float_feature_index"] for split in splits]
    if not all(type(index) is int and 0 <= index < feature_count for index in features):
        malformed("a split's feature is out of range")
    borders = numbers({"border": [split["border"] for split in splits]}, "border")
    with np.errstate(over="ignore"):
        return np.array(features), borders.astype(np.float32).astype(np.float64)


def _symmetric_tree(tree: Document, missing_left: Bools, width: int) -> RawTree:
    """Every level has one test. The last split is the highest bit of a leaf's number."""
    levels = [*reversed(tree["splits"] or []), _NO_SPLIT]
    values = numbers(tree, "leaf_values").reshape(-1, width)
    if len(values) != 2 ** (len(levels) - 1):
        malformed("its leaves do not match its depth")
    widths = 2 ** np.arange(len(levels))
    feature, threshold = (np.repeat(part, widths) for part in _tests(levels, len(missing_left)))
    nodes = np.arange(len(feature))
    left, right = (np.where(nodes < len(values) - 1, 2 * nodes + side, LEAF) for side in (1, 2))
    value = np.concatenate([np.zeros((len(values) - 1, width)), values])
    return RawTree(left, right, feature, threshold, missing_left[feature], value)


def _nested_tree(root: Document, missing_left: Bools, width: int) -> RawTree:
    nodes, children, values = [root], [], list[Any]()
    for node in nodes:
        is_inner = "split" in node
        children.append((len(nodes), len(nodes) + 1) if is_inner else (LEAF, LEAF))
        values += [0.0] * width if is_inner else np.ravel(node["value"]).tolist()
        nodes += (node["left"], node["right"]) if is_inner else ()
    feature, threshold = _tests([node.get("split", _NO_SPLIT) for node in nodes], len(missing_left))
    left, right = np.transpose(children)
    value = numbers({"value": values}, "value").reshape(len(nodes), width)
    return RawTree(left, right, feature, threshold, missing_left[feature], value)
