"""The `TreeEnsembleClassifier` operator, and the graph around it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fairverify._errors import Unreadable, listing
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF, Sum
from fairverify._models.readers import onnx_graph
from fairverify._models.readers.cuts import Threshold, exp, least_passing
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import TO_FLOAT32
from fairverify._models.readers.onnx_graph import DOUBLE, STRING, Node, Tensor
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.stored import numbers, whole_numbers
from fairverify._models.readers.trees import (
    RawTree,
    check_kinds,
    check_size,
    malformed,
    two_classes,
)

Fields = dict[str, Any]
# The second class's score, by tree and node.
Weights = dict[tuple[int, int], float]
_ENSEMBLE = "TreeEnsembleClassifier"
_MODELS = ("Classifier", "Regressor", "TreeEnsemble")
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
# These only repackage the ensemble's outputs.
_AFTERWARDS = ("Identity", "Cast", "ZipMap")
_MODES = ("LEAF", *(f"BRANCH_{test}" for test in ("LEQ", "LT", "GT", "GTE", "EQ", "NEQ")))
_NOTE = (
    "The graph is read as ONNX Runtime evaluates it on one thread. It may decide some rows "
    "differently from the model that it was exported from."
)


def read_onnx(content: bytes, options: ReadOptions) -> Reading:
    graph = onnx_graph.parsed(content)
    from onnx.numpy_helper import to_array

    models = [node.op_type for node in graph.node if node.op_type.endswith(_MODELS)]
    if models != [_ENSEMBLE]:
        raise Unreadable(
            f"The ONNX graph needs exactly one {_ENSEMBLE}, but has [{listing(models)}]."
        )
    values: dict[str, Any] = {item.name: to_array(item) for item in graph.initializer}
    inputs, tensors = onnx_graph.read_inputs(
        [i for i in graph.input if i.name not in values], options
    )
    values.update(tensors)
    for stored in graph.node:
        attributes = {item.name: _attribute(item) for item in stored.attribute}
        node = Node(stored.op_type, [values[name] for name in stored.input], attributes)
        if stored.domain not in _DOMAINS:
            raise node.refuse(f" of {stored.domain}")
        # All that comes from the trees is None.
        output: Any = None
        if node.operator == _ENSEMBLE:
            ensemble = node
        elif node.operator == "Constant":
            output = attributes["value"]
        elif all(value is not None for value in node.inputs):
            output = onnx_graph.evaluate(node)
        elif node.operator not in _AFTERWARDS:
            raise node.refuse(" after the trees")
        values.update(dict.fromkeys(stored.output, output))
    return _read(
        ensemble, Draft(options, inputs, takes_infinite=True, truncates_codes=False, notes=[_NOTE])
    )


def _attribute(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.TENSOR:
        return onnx.numpy_helper.to_array(value)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def _read(node: Node, draft: Draft) -> Reading:
    fields = {key.removesuffix("_as_tensor"): value for key, value in node.attributes.items()}
    tensor = node.inputs[0]
    if not isinstance(tensor, Tensor) or tensor.element == STRING or tensor.features.ndim != 1:
        raise node.refuse(" on anything but rows of numbers")
    draft.classes = two_classes(fields.get("classlabels_strings") or fields["classlabels_int64s"])
    has_two_scores = len(set(fields["class_ids"])) > 1
    if has_two_scores and not fields.get("classlabels_strings") and draft.classes != (0, 1):
        draft.notes.append(
            f"The graph lists the classes {listing(draft.classes)}, but ONNX Runtime gives them as "
            "0 and 1, and so does this report."
        )
        draft.classes = (0, 1)
    dtype: Any = "float64" if tensor.element == DOUBLE else "float32"
    features = (tensor if tensor.element == DOUBLE else tensor.then(TO_FLOAT32)).features.tolist()
    trees = list(_trees(fields, _leaf_weights(node, fields, dtype), dtype))
    scoring = Sum(0.0, _cutoff(node, fields, dtype, Threshold.asked(draft.options)), dtype)
    return draft.of_trees("ONNX tree ensemble", features, trees, scoring)


def _leaf_weights(node: Node, fields: Fields, dtype: str) -> Weights:
    """The second class's scores, where the runtimes agree on them."""
    trees, nodes, ids = (
        whole_numbers(fields, f"class_{key}").tolist() for key in ("treeids", "nodeids", "ids")
    )
    weights = numbers(fields, "class_weights").astype(dtype).tolist()
    by_class: dict[int, Weights] = defaultdict(dict)
    for tree, leaf, index, weight in zip(trees, nodes, ids, weights, strict=True):
        by_class[index][tree, leaf] = weight
    if sum(map(len, by_class.values())) != len(weights) or not set(by_class) <= {0, 1}:
        raise node.refuse(" with repeated or unknown class weights")
    if set(by_class) == {0} or (set(by_class) == {1} and not np.any(fields.get("base_values", 0))):
        return by_class[ids[0]]
    # Runtimes agree on two scores only where one is the other's negative.
    mirrored = {leaf: -weight for leaf, weight in by_class[0].items()} == by_class[1]
    if not mirrored or np.any(fields.get("base_values", 0)):
        raise node.refuse(" with separate scores for the two classes")
    return by_class[1]


def _cutoff(node: Node, fields: Fields, dtype: str, threshold: Threshold | None) -> float:
    """The least sum of leaves that gives the second class."""
    bases = numbers(fields, "base_values") if "base_values" in fields else np.zeros(0)
    # Given two, even zeros, ONNX Runtime puts the first class's score in the second's place, and
    # its probabilities no longer go with its labels.
    is_plain = not (bases.any() or threshold or whole_numbers(fields, "class_ids").any())
    if not np.isfinite(bases).all() or (len(bases) > 1 and not is_plain):
        raise node.refuse(" with these base values")
    base = bases.sum().astype(dtype)
    transform = fields.get("post_transform", "NONE")
    # ONNX Runtime takes the score for a probability if no weight is negative.
    is_share = bool((numbers(fields, "class_weights") >= 0).all())
    if transform != ("NONE" if is_share else "LOGISTIC"):
        signs = "no" if is_share else "some"
        raise node.refuse(f" with the transform {transform} and {signs} negative weights")

    def probability(total: Floats) -> Any:
        score = (total.astype(dtype) + base).astype(np.float32)
        larger = 1 / (1 + exp(-np.abs(score)))
        return score if is_share else np.where(score < 0, 1 - larger, larger)

    if threshold:
        return threshold.cutoff(probability)
    return least_passing(lambda total: total.astype(dtype) + base > (0.5 if is_share else 0))


def _trees(fields: Fields, weights: Weights, dtype: str) -> Iterator[RawTree]:
    """The trees in stored order. A test of equality is a set of one code."""
    tree_ids, ids, feature, if_true, if_false = (
        whole_numbers(fields, f"nodes_{key}")
        for key in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    modes = np.array(fields["nodes_modes"])
    limit = numbers(fields, "nodes_values")
    limit = limit.astype(dtype).astype(np.float64)
    missing_true = np.asarray(fields.get("nodes_missing_value_tracks_true", [0] * len(ids))) == 1
    if any(
        len(fields[key]) != len(ids)
        for key in fields.keys() - {"nodes_hitrates"}
        if key.startswith("nodes_")
    ):
        malformed("its arrays differ in length")
    check_kinds(modes.tolist(), _MODES)
    inner = modes != "LEAF"
    is_equality = np.isin(modes, ["BRANCH_EQ", "BRANCH_NEQ"])
    if not np.isfinite(limit[is_equality]).all():
        raise Unreadable("A tree tests for a number that is not finite.")
    missing_true |= modes == "BRANCH_NEQ"
    strict = np.isin(modes, ["BRANCH_LT", "BRANCH_GTE"])
    limit = np.where(strict, np.nextafter(limit, -math.inf), limit)
    true_left = np.isin(modes, ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_EQ"])
    sides = np.where(true_left, if_true, if_false), np.where(true_left, if_false, if_true)

    starts = np.flatnonzero(np.diff(tree_ids)) + 1
    check_size(len(starts) + 1, len(ids))
    if len(np.unique(tree_ids)) != len(starts) + 1:
        malformed("a tree's nodes are not stored together")
    for nodes in np.split(np.arange(len(ids)), starts):
        position = {node: index for index, node in enumerate(ids[nodes].tolist())}
        if len(position) < len(nodes):
            malformed("two nodes have the same number")
        children = [[position.get(n, len(nodes)) for n in side[nodes].tolist()] for side in sides]
        left, right = np.where(inner[nodes], children, LEAF)
        tree = int(tree_ids[nodes[0]])
        value = np.array([[weights.get((tree, node), 0.0)] for node in position])
        missing_left = missing_true[nodes] == true_left[nodes]
        sets = {at: [limit[nodes[at]]] for at in np.flatnonzero(is_equality[nodes]).tolist()}
        yield RawTree(left, right, feature[nodes], limit[nodes], missing_left, value, sets)
