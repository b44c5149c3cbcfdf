"""Follows a graph's inputs through its preprocessing operators."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, Unreadable
from fairverify._limits import MAX_COLUMNS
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
from fairverify._models.readers.reading import ReadOptions
from fairverify._sources.source import grouped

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
