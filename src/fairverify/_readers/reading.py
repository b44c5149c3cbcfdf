"""What every reader is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fairverify._ir.model import Model


def numbered_inputs(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


@dataclass(frozen=True)
class ReadOptions:
    trust_pickle: bool = False
    # Predict the second class when its probability is at least this.
    threshold: float | None = None
    # The number that stands for a missing value, for formats that do not store it.
    missing: float | None = None
    # Names the inputs of a model that stores only how many it has.
    name_inputs: Callable[[int], Sequence[str]] = numbered_inputs
    # Whether the table holds a column as float32, in which scalers then compute.
    is_float32: Callable[[str], bool] = lambda column: False


@dataclass(frozen=True)
class Reading:
    model: Model
    # The estimator's input columns in order, including any that it drops unread.
    inputs: tuple[str, ...]
    # The live estimator, where one is at hand to compare with.
    estimator: Any = None
    # Of the model file, if it came from one.
    sha256: str | None = None
