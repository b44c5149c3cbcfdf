"""ONNX: the `TreeEnsembleClassifier` operator, and the preprocessing operators before it."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Floats
from fairverify._ir.model import LEAF, Sum
from fairverify._limits import MAX_COLUMNS
from fairverify._models.readers.draft import Draft, Threshold, exp, least_passing
from fairverify._models.readers.features import (
    REFUSE_MISSING,
    TO_FLOAT32,
    TO_FLOAT64,
    Feature,
    Step,
    code_indicator,
    lookup,
    raw_levels,
    substitute,
)
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.readers.trees import (
    RawTree,
    check_kinds,
    check_size,
    malformed,
    numbers,
    two_classes,
    whole_numbers,
)
from fairverify._sources.names import grouped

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
# ONNX's numbers for element types.
FLOAT, INT32, INT64, STRING, BOOL, DOUBLE = 1, 6, 7, 8, 9, 11
_CASTS = {FLOAT: TO_FLOAT32, DOUBLE: TO_FLOAT64}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True)
class Tensor:
    """The features of one row, in the tensor's shape without its first axis."""

    features: NDArray[Any]
    element: int

    def each(self, steps: Iterable[Step], element: int | None = None) -> "Tensor":
        """Apply one step per feature."""
        made = [f.then(step) for f, step in zip(self.features.flat, steps, strict=False)]
        return Tensor(np.array(made, object).reshape(self.features.shape), element or self.element)

    def then(self, step: Step, element: int | None = None) -> "Tensor":
        return self.each([step] * self.features.size, element)


@dataclass(frozen=True)
class Node:
    operator: str
    # Tensors, and numpy arrays for constants.
    inputs: list[Any]
    attributes: dict[str, Any]

    def refuse(self, what: str = "") -> Unreadable:
        return Unreadable(f"The ONNX operator {self.operator}{what} is not supported.")


def read_onnx(content: bytes, options: ReadOptions) -> Reading:
    graph = parsed(content)
    from onnx.numpy_helper import to_array

    models = [node.op_type for node in graph.node if node.op_type.endswith(_MODELS)]
    if models != [_ENSEMBLE]:
        raise Unreadable(
            f"The ONNX graph needs exactly one {_ENSEMBLE}, but has [{listing(models)}]."
        )
    values: dict[str, Any] = {item.name: to_array(item) for item in graph.initializer}
    inputs, tensors = read_inputs([i for i in graph.input if i.name not in values], options)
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
            output = evaluate(node)
        elif node.operator not in _AFTERWARDS:
            raise node.refuse(" after the trees")
        values.update(dict.fromkeys(stored.output, output))
    return _read_ensemble(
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


def _read_ensemble(node: Node, draft: Draft) -> Reading:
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


def parsed(content: bytes) -> Any:
    """The graph in a file."""
    if find_spec("onnx") is None:
        raise InputError("Reading ONNX needs an extra: pip install 'fairverify[onnx]'.")
    import onnx

    try:
        graph = onnx.load_model_from_string(content).graph
    except Exception as error:
        raise InputError("It starts like an ONNX file, but is damaged. Export it again.") from error
    held = (item.t for node in graph.node for item in node.attribute)
    if any(tensor.data_location for tensor in (*graph.initializer, *held)):
        raise InputError("ONNX data in separate files is not supported. Export one file.")
    return graph


def class_labels(content: bytes) -> list[int | str]:
    """The classes that the graph in a file lists, if any."""
    for item in (item for node in parsed(content).node for item in node.attribute):
        if item.name.startswith("classlabels_"):
            return [*item.ints, *(text.decode() for text in item.strings)]
    return []


def input_names(shapes: Mapping[str, Sequence[Any]], options: ReadOptions) -> tuple[str, ...]:
    """Name the raw columns: after the graph's inputs where each is one column, or by position.

    `shapes` has the shape of one row of each input.
    """
    widths = [shape[0] if len(shape) == 1 else not shape for shape in shapes.values()]
    if not all(isinstance(width, int) and width > 0 for width in widths):
        raise Unreadable("An input of the graph has no fixed number of columns.")
    if not sum(widths) == len(widths) > 1:
        return options.input_names(None, sum(widths))
    # Undo skl2onnx's rewriting of `hours-per-week` as `hours_per_week`, where one column fits.
    others = (column for column in options.source.columns if column not in shapes)
    originals = grouped(lambda column: re.sub(r"^(?=\d)|[^\w+]", "_", column), others)
    names = [
        originals[name][0] if len(originals[name]) == 1 and not options.has_column(name) else name
        for name in shapes
    ]
    return options.input_names(names, len(names))


def read_inputs(
    declared: list[Any], options: ReadOptions
) -> tuple[tuple[str, ...], dict[str, Tensor]]:
    """The raw columns, and the tensor that each input of the graph makes of some."""
    types = {item.name: item.type.tensor_type for item in declared}
    shapes = {name: [dim.dim_value for dim in types[name].shape.dim][1:] for name in types}
    names = input_names(shapes, options)
    remaining, tensors = map(Feature, names), {}
    for name, shape in shapes.items():
        if (element := types[name].elem_type) not in (FLOAT, DOUBLE, INT32, INT64, STRING, BOOL):
            raise Unreadable(f"The input {name!r} has element type {element}, not supported.")
        features = np.fromiter(remaining, object, math.prod(shape)).reshape(shape)
        tensors[name] = Tensor(features, element).then(_CASTS.get(element, REFUSE_MISSING))
    return names, tensors


def evaluate(node: Node) -> Tensor | NDArray[Any]:
    """The output of an operator before the trees."""
    first, fields = node.inputs[0], node.attributes
    if node.operator not in _OPERATORS:
        raise node.refuse()
    if not isinstance(first, Tensor):
        if not {"keys_int64s", "values_strings"} <= fields.keys():
            raise node.refuse(" on a constant")
        # skl2onnx writes an imputer's text as the label of a constant number.
        texts = dict(zip(fields["keys_int64s"], fields["values_strings"], strict=True))
        return np.array([texts[key] for key in first.flat], object)
    output = _OPERATORS[node.operator](node, first)
    if output.features.size > 20 * MAX_COLUMNS:
        raise node.refuse(f" with over {20 * MAX_COLUMNS:,} columns")
    return output


def _row_axis(node: Node, axis: int) -> int:
    """An axis of the tensor, as an axis of one row."""
    if axis in (0, -1 - node.inputs[0].features.ndim):
        raise node.refuse(" across rows")
    return axis - 1 if axis > 0 else axis


def _concat(node: Node, first: Tensor) -> Tensor:
    axis = _row_axis(node, node.attributes["axis"])
    return Tensor(np.concatenate([part.features for part in node.inputs], axis), first.element)


def _reshape(node: Node, tensor: Tensor) -> Tensor:
    rows, *shape = node.inputs[1].tolist()
    if rows not in (-1, 0):
        raise node.refuse(" to a fixed number of rows")
    return Tensor(tensor.features.reshape(shape), tensor.element)


def _gather(node: Node, tensor: Tensor) -> Tensor:
    indices, axis = node.inputs[1].reshape(-1), -1
    if node.operator == "Gather":
        indices = node.inputs[1]
        axis = _row_axis(node, node.attributes.get("axis", 0))
    return Tensor(np.array(tensor.features.take(indices, axis), object), tensor.element)


def _cast(node: Node, tensor: Tensor) -> Tensor:
    target = node.attributes["to"]
    if target == tensor.element or (target == INT64 and tensor.element in (INT32, BOOL)):
        return Tensor(tensor.features, target)
    if target == BOOL and all(feature.role == "lookup" for feature in tensor.features.flat):
        return tensor.then(Step(lambda codes: (codes != 0).astype(np.float64)), BOOL)
    if tensor.element == STRING or target not in (*_CASTS, INT64):
        raise node.refuse(f" from element type {tensor.element} to {target}")
    if target == INT64:
        return tensor.then(REFUSE_MISSING).then(Step(np.trunc), INT64)
    return tensor.then(_CASTS[target], target)


def _computed(node: Node, tensor: Tensor, ufunc: np.ufunc, operands: Any) -> Tensor:
    """Apply an operation with constants, rounding to the tensor's type."""
    if tensor.element not in _CASTS or isinstance(operands, Tensor):
        raise node.refuse(" on whole numbers, or on two columns,")
    dtype = np.float32 if tensor.element == FLOAT else np.float64
    spread = np.broadcast_to(np.asarray(operands, dtype), (1, *tensor.features.shape))
    if not np.isfinite(spread).all() or (ufunc in (np.multiply, np.divide) and not spread.all()):
        raise node.refuse(" with a constant that is 0 or not finite")

    def step(operand: Any) -> Step:
        return Step(lambda values: ufunc(values.astype(dtype), operand).astype(np.float64))

    return tensor.each(map(step, spread.flat))


def _arithmetic(node: Node, tensor: Tensor) -> Tensor:
    return _computed(node, tensor, _ARITHMETIC[node.operator], node.inputs[1])


def _scale(node: Node, tensor: Tensor) -> Tensor:
    if tensor.element in (INT32, INT64):
        tensor = tensor.then(TO_FLOAT32, FLOAT)
    centred = _computed(node, tensor, np.subtract, node.attributes["offset"])
    return _computed(node, centred, np.multiply, node.attributes["scale"]).then(TO_FLOAT32, FLOAT)


def _impute(node: Node, tensor: Tensor) -> Tensor:
    kind = "float" if tensor.element == FLOAT else "int64"
    blank = node.attributes.get(f"replaced_value_{kind}", 0)
    fills = np.broadcast_to(node.attributes[f"imputed_value_{kind}s"], tensor.features.shape)
    return tensor.each([substitute(blank, fill) for fill in fills.reshape(-1).tolist()])


def _one_hot(node: Node, tensor: Tensor) -> Tensor:
    categories = node.attributes["cats_strings" if tensor.element == STRING else "cats_int64s"]
    if tensor.element in _CASTS:
        tensor = tensor.then(REFUSE_MISSING).then(Step(np.trunc))
    unseen = -1 if node.attributes.get("zeros", 1) else None
    codes = {category: code for code, category in enumerate(categories)}
    coded = tensor.then(lookup(codes, unseen=unseen, missing=None))
    flags = [coded.then(code_indicator(code)).features for code in range(len(categories))]
    return Tensor(np.stack(flags, -1), FLOAT)


def _label_encode(node: Node, tensor: Tensor) -> Tensor:
    fields = node.attributes
    keys = fields.get("keys_strings") or fields.get("keys_int64s")
    kind, element, unseen = (
        ("int64", INT64, -1) if "values_int64s" in fields else ("float", FLOAT, 0)
    )
    if not keys or len(set(keys)) < len(keys) or f"values_{kind}s" not in fields:
        raise node.refuse(" other than from distinct text or whole numbers to numbers")
    codes = dict(zip(keys, fields[f"values_{kind}s"], strict=True))
    unseen = fields.get(f"default_{kind}", unseen)
    return tensor.then(lookup(codes, unseen=unseen, missing=None), element)


def _fill_text(node: Node, condition: Tensor) -> Tensor:
    """`Where`, as an imputer of text: a constant in place of some categories of one column."""
    _, fill, tensor = node.inputs
    is_text = isinstance(tensor, Tensor) and tensor.element == STRING
    if not is_text or isinstance(fill, Tensor) or fill.size != 1 or tensor.features.size != 1:
        raise node.refuse(" other than as an imputer of text")
    (test,), (feature,) = condition.features.flat, tensor.features.flat
    rest = Feature(test.column, test.steps[len(feature.steps) :])
    levels = raw_levels([rest])
    *filled, fills_unseen = rest.apply(np.array([*levels, object()], object)).tolist()
    if feature.then(*rest.steps) != test or rest.role != "lookup" or fills_unseen:
        raise node.refuse(" other than as an imputer of text")
    fills = [substitute(level, fill.item()) for level in compress(levels, filled)]
    return Tensor(np.full(tensor.features.shape, feature.then(*fills), object), STRING)


_OPERATORS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "Identity": lambda node, tensor: tensor,
    "Concat": _concat,
    "Reshape": _reshape,
    "Gather": _gather,
    "ArrayFeatureExtractor": _gather,
    "Cast": _cast,
    "Scaler": _scale,
    "Imputer": _impute,
    "OneHotEncoder": _one_hot,
    "LabelEncoder": _label_encode,
    "Where": _fill_text,
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
}
