"""CatBoost with numeric features, from its own JSON dump."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import LEAF, Scoring, SoftVote, Sum
from fairverify._models.readers.cuts import Threshold, least_passing, refuse_with_softmax, sigmoid
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import TO_FLOAT32
from fairverify._models.readers.reading import Matrix, Reading, ReadOptions
from fairverify._models.readers.stored import numbers
from fairverify._models.readers.trees import (
    RawTree,
    check_size,
    in_node_order,
    malformed,
    two_classes,
)

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
# Their `predict` goes through an approximate exponential of CatBoost's own.
_LOGARITHMIC = ("Poisson", "Tweedie")
_MISSING_LEFT = {"AsIs": True, "AsFalse": True, "AsTrue": False}
_CONVERT = (
    "import sys, catboost; "
    "catboost.CatBoost().load_model(sys.argv[1]).save_model(sys.argv[2], format='json')"
)
_CONVERT_SECONDS = 600


def read_document(document: dict[str, Any], options: ReadOptions) -> Reading:
    columns = _columns(document)
    inputs = options.input_names([column.get("feature_id", "") for column in columns], len(columns))
    matrix = Matrix.of_inputs(inputs, options, frame=True)
    info = document["model_info"]
    threshold = Threshold.asked(options, on_score=_loss(info) not in _CLASSIFYING)
    names = info.get("class_params", {}).get("class_names")
    draft = _draft(document, matrix, threshold)
    best = json.loads(info.get("training", "{}")).get("metrics", {}).get("best_iteration")
    rounds, assumed = options.served_rounds(best, len(draft.trees), "all")
    draft = replace(draft, trees=draft.trees[:rounds], stores_classes=bool(names), guesses=assumed)
    return replace(draft, classes=two_classes(names or (0, 1))).reading(inputs)


def read_binary(content: bytes, options: ReadOptions) -> Reading:
    return read_document(_converted(content), options)


def _converted(content: bytes) -> Any:
    """A .cbm file as JSON, made in a process of its own so that damage cannot crash this one."""
    advice = "Save the model with save_model(path, format='json')."
    if find_spec("catboost") is None:
        raise InputError(f"Reading a .cbm file needs the catboost package. {advice}")
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "model.cbm"), Path(folder, "model.json")
        source.write_bytes(content)
        command = [sys.executable, "-P", "-c", _CONVERT, str(source), str(target)]
        try:
            subprocess.run(command, capture_output=True, check=True, timeout=_CONVERT_SECONDS)
        except subprocess.SubprocessError as error:
            raise InputError(
                f"CatBoost cannot convert it, so it may be damaged. {advice}"
            ) from error
        return json.loads(target.read_bytes())


def read_estimator(estimator: Any, matrix: Matrix, threshold: Threshold | None) -> Draft:
    for kind in ("cat", "text", "embedding"):
        if getattr(estimator, f"get_{kind}_feature_indices")():
            raise _not_numeric("categorical" if kind == "cat" else kind)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        estimator.save_model(str(path), format="json")
        document = json.loads(path.read_bytes())
    return _draft(document, matrix, threshold)


def _not_numeric(kind: str) -> Unreadable:
    return Unreadable(f"CatBoost's {kind} features are not supported.")


def _columns(document: dict[str, Any]) -> list[dict[str, Any]]:
    for key, listed in document["features_info"].items():
        if key != "float_features" and listed:
            raise _not_numeric("categorical" if "cat" in key or "ctr" in key else key.split("_")[0])
    columns: list[dict[str, Any]] = document["features_info"]["float_features"]
    for index, column in enumerate(columns):
        if not column["feature_index"] == column["flat_feature_index"] == index:
            malformed("its features are out of order")
    return columns


def _draft(document: dict[str, Any], matrix: Matrix, threshold: Threshold | None) -> Draft:
    info = document["model_info"]
    scale, biases = document["scale_and_bias"]
    is_softmax = _loss(info) == "MultiClass" and (scale, biases) == (1, [0, 0])
    if (width := len(biases)) > 1 and not is_softmax:
        raise Unreadable(f"The model is multiclass, or has several outputs ({_loss(info)}).")
    if _loss(info) in _LOGARITHMIC:
        raise Unreadable(f"CatBoost's objective {_loss(info)} is not supported.")
    missing_left = np.array(
        [
            _MISSING_LEFT[column["nan_value_treatment"]] or not column["has_nans"]
            for column in _columns(document)
        ]
    )
    if "oblivious_trees" in document:
        stored = document["oblivious_trees"]
        check_size(len(stored), sum(2 * len(tree["leaf_values"]) // width for tree in stored))
        trees = [_symmetric_tree(tree, missing_left, width) for tree in stored]
    else:
        trees = [_nested_tree(tree, missing_left, width) for tree in document["trees"]]
    features = matrix.then(TO_FLOAT32).features
    if is_softmax:
        refuse_with_softmax(threshold)
        scoring: Scoring = SoftVote(lead=math.ulp(0.0))
    else:
        scoring = Sum(0.0, _cutoff(info, scale, biases[0], threshold), unit=1 / scale)
    draft = Draft(features, trees, scoring, "CatBoost", takes_infinite=True)
    first: Any = next(iter(document.get("oblivious_trees", ())), {})
    if "leaf_weights" not in first:
        return draft
    rows = numbers(first, "leaf_weights")
    return replace(draft, trained_weights=in_node_order(trees[0], np.pad(rows, (len(rows) - 1, 0))))


def _cutoff(info: dict[str, Any], scale: float, bias: float, threshold: Threshold | None) -> float:
    if not (0 < scale < math.inf and math.isfinite(bias)):
        raise Unreadable(f"A CatBoost scale of {scale} with a bias of {bias} is not supported.")
    if threshold and threshold.response == "predict":
        return threshold.cutoff(lambda total: scale * total + bias)
    if threshold:
        return threshold.cutoff(lambda total: sigmoid(scale * total + bias))
    border = _logit(float(info.get("binclass_probability_threshold", 0.5)))
    return least_passing(lambda total: scale * total + bias > border)


def _loss(info: dict[str, Any]) -> str:
    return str(info["params"]["loss_function"]["type"])


def _logit(probability: float) -> float:
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return -math.log(1 / probability - 1)


def _test(split: dict[str, Any], feature_count: int) -> tuple[int, float]:
    if split["split_type"] != "FloatFeature":
        raise Unreadable(
            f"A tree has a split of kind {split['split_type']!r}, which is not supported."
        )
    feature, border = split["float_feature_index"], split["border"]
    if (
        type(feature) is not int
        or not 0 <= feature < feature_count
        or type(border) not in (int, float)
    ):
        malformed("a split's feature or border is out of range")
    with np.errstate(over="ignore"):
        return feature, float(np.float32(border))


def _symmetric_tree(tree: dict[str, Any], missing_left: Bools, width: int) -> RawTree:
    """Every level has one test. The last split is the highest bit of a leaf's number."""
    tests = [_test(split, len(missing_left)) for split in reversed(tree["splits"] or [])]
    values = numbers(tree, "leaf_values").reshape(-1, width)
    if len(values) != 2 ** len(tests):
        malformed("its leaves do not match its depth")
    widths = 2 ** np.arange(len(tests) + 1)
    feature, threshold = (np.repeat(part, widths) for part in zip(*tests, (0, 0.0), strict=True))
    nodes = np.arange(len(feature))
    left, right = (np.where(nodes < len(values) - 1, 2 * nodes + side, LEAF) for side in (1, 2))
    value: Floats = np.concatenate([np.zeros((len(values) - 1, width)), values])
    return RawTree(left, right, feature, threshold, missing_left[feature], value)


def _nested_tree(root: dict[str, Any], missing_left: Bools, width: int) -> RawTree:
    nodes, rows, no_value = [root], [], [0.0] * width if width > 1 else 0.0
    for node in nodes:
        if "split" in node:
            rows.append(
                (len(nodes), len(nodes) + 1, *_test(node["split"], len(missing_left)), no_value)
            )
            nodes += (node["left"], node["right"])
        else:
            rows.append((LEAF, LEAF, 0, 0.0, node["value"]))
    left, right, feature, threshold, values = map(np.array, zip(*rows, strict=True))
    value = numbers({"value": values.ravel()}, "value").reshape(len(rows), width)
    return RawTree(left, right, feature, threshold, missing_left[feature], value)
