"""Follows a graph's inputs through its preprocessing operators."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import Unreadable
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


def read_inputs(
    declared: list[Any], options: ReadOptions
) -> tuple[tuple[str, ...], dict[str, Tensor]]:
    """Name the raw columns: after the graph's inputs where each is one column, or by position."""
    shapes = [[dim.dim_value for dim in item.type.tensor_type.shape.dim][1:] for item in declared]
    widths = [math.prod(shape) for shape in shapes]
    if any(len(shape) > 1 for shape in shapes) or min(widths, default=0) < 1:
        raise Unreadable("An input of the graph has no fixed number of columns.")
    are_named = len(declared) > 1 and max(widths) == 1
    stored = original_names([item.name for item in declared], options) if are_named else None
    names = options.input_names(stored, sum(widths))
    remaining, tensors = iter(names), {}
    for item, shape, width in zip(declared, shapes, widths, strict=True):
        element = item.type.tensor_type.elem_type
        if element not in (FLOAT, DOUBLE, INT32, INT64, STRING, BOOL):
            raise Unreadable(f"The input {item.name!r} has element type {element}, not supported.")
        features = np.array([Feature(next(remaining)) for _ in range(width)], object)
        tensor = Tensor(features.reshape(shape), element)
        tensors[item.name] = tensor.then(_CASTS.get(element, REFUSE_MISSING))
    return names, tensors


def original_names(stored: list[str], options: ReadOptions) -> list[str]:
    """Undo skl2onnx's rewriting of `hours-per-week` as `hours_per_week`, where one column fits."""
    rewritten = defaultdict(list)
    for column in options.source.columns:
        if column not in stored:
            rewritten[re.sub(r"^(?=\d)|[^\w+]", "_", column)].append(column)
    return [
        rewritten[name][0] if len(rewritten[name]) == 1 and not options.has_column(name) else name
        for name in stored
    ]


def evaluate(node: Node) -> Tensor | NDArray[Any]:
    if node.operator == "LabelEncoder" and not isinstance(node.inputs[0], Tensor):
        return _constant_text(node)
    if node.operator not in _OPERATORS:
        raise node.refuse()
    if not isinstance(node.inputs[0], Tensor):
        raise node.refuse(" on a constant")
    output = _OPERATORS[node.operator](node, node.inputs[0])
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
    axis = _row_axis(node, node.attributes.get("axis", 0))
    return Tensor(np.array(tensor.features.take(node.inputs[1], axis), object), tensor.element)


def _extract(node: Node, tensor: Tensor) -> Tensor:
    return Tensor(tensor.features.take(node.inputs[1].reshape(-1), -1), tensor.element)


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


def _computed(node: Node, tensor: Tensor, *operations: tuple[np.ufunc, Any]) -> Tensor:
    """Apply operations with constants, rounding to the tensor's type after each."""
    if tensor.element not in _CASTS or isinstance(operations[0][1], Tensor):
        raise node.refuse(" on whole numbers, or on two columns,")
    dtype = np.float32 if tensor.element == FLOAT else np.float64

    def step(ufunc: np.ufunc, operand: Any) -> Step:
        if not math.isfinite(operand) or (operand == 0 and ufunc in (np.multiply, np.divide)):
            raise node.refuse(f" with the constant {operand}")
        return Step(lambda values: ufunc(values.astype(dtype), operand).astype(np.float64))

    for ufunc, operands in operations:
        spread = np.broadcast_to(np.asarray(operands, dtype), (1, *tensor.features.shape))
        tensor = tensor.each([step(ufunc, operand) for operand in spread.flat])
    return tensor


def _arithmetic(node: Node, tensor: Tensor) -> Tensor:
    return _computed(node, tensor, (_ARITHMETIC[node.operator], node.inputs[1]))


def _scale(node: Node, tensor: Tensor) -> Tensor:
    if tensor.element in (INT32, INT64):
        tensor = tensor.then(TO_FLOAT32, FLOAT)
    offset, scale = node.attributes["offset"], node.attributes["scale"]
    scaled = _computed(node, tensor, (np.subtract, offset), (np.multiply, scale))
    return scaled.then(TO_FLOAT32, FLOAT)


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
    keys = node.attributes.get("keys_strings") or node.attributes.get("keys_int64s")
    if keys is None or len(set(keys)) < len(keys):
        raise node.refuse(" with keys other than distinct text or whole numbers")
    if "values_int64s" in node.attributes:
        kind, element, default = "int64", INT64, -1
    elif "values_floats" in node.attributes:
        kind, element, default = "float", FLOAT, 0
    else:
        raise node.refuse(" with values other than numbers")
    codes = dict(zip(keys, node.attributes[f"values_{kind}s"], strict=True))
    unseen = node.attributes.get(f"default_{kind}", default)
    return tensor.then(lookup(codes, unseen=unseen, missing=None), element)


def _constant_text(node: Node) -> NDArray[Any]:
    """skl2onnx writes an imputer's text as the label of a constant number."""
    if not {"keys_int64s", "values_strings"} <= node.attributes.keys():
        raise node.refuse(" on a constant")
    texts = dict(
        zip(node.attributes["keys_int64s"], node.attributes["values_strings"], strict=True)
    )
    return np.array([texts[key] for key in node.inputs[0].reshape(-1).tolist()], object)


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
    "ArrayFeatureExtractor": _extract,
    "Cast": _cast,
    "Scaler": _scale,
    "Imputer": _impute,
    "OneHotEncoder": _one_hot,
    "LabelEncoder": _label_encode,
    "Where": _fill_text,
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
}
