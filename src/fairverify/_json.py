"""The JSON form of any result, made from its records' fields."""

import math
import os
from collections.abc import Mapping, Sized
from dataclasses import fields
from functools import cache
from typing import Any

from gmpy2 import mpq


def as_json(value: Any) -> Any:
    """Turn records into dicts, fractions into text, and floats that are not finite into None.

    A record gives its public fields, unless its method `__json__` gives something else to convert.
    """
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if hasattr(value, "denominator"):
        # Python's own integers refuse to print more than 4,300 digits.
        return str(mpq(int(value.numerator), int(value.denominator)))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return as_json(value.__json__() if hasattr(value, "__json__") else fields_of(value))


def fields_of(record: Any, *properties: str, without: str = "") -> dict[str, Any]:
    """Give a dataclass's public fields and these properties. `without` is names between spaces."""
    return {name: getattr(record, name) for name in _keys(record.__class__, properties, without)}


@cache
def _keys(kind: Any, properties: tuple[str, ...], without: str) -> list[str]:
    public = [field.name for field in fields(kind) if not field.name.startswith("_")]
    return [name for name in (*public, *properties) if name not in without.split()]


def present(**entries: Any) -> dict[str, Any]:
    """Keep the optional entries that apply: those that are neither None nor empty."""
    return {
        key: value
        for key, value in entries.items()
        if value is not None and (not isinstance(value, Sized) or len(value))
    }
