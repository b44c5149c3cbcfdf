"""Typed access to the fields of a parsed model file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints


def whole_numbers(fields: Any, key: str) -> Ints:
    return _array(fields, key, "biu", "whole numbers").astype(np.int64)


def numbers(fields: Any, key: str) -> Floats:
    return _array(fields, key, "iuf", "numbers").astype(np.float64)


def _array(fields: Any, key: str, kinds: str, expected: str) -> NDArray[Any]:
    try:
        array = np.asarray(fields[key])
    except (KeyError, ValueError):
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise InputError(f"The model is malformed: {key!r} must list {expected}. Export it again.")
    return array
