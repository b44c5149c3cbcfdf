"""A threshold on a model's probability, folded into a cut-off on its summed leaves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairverify._ir.arrays import Bools, Floats
from fairverify._readers.floats import least_passing
from fairverify._readers.reading import ReadOptions

# In the library's own float type, since numpy compares a threshold in that type.
Scores = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Threshold:
    """The class at index `positive` wins when its score is at least `value`."""

    value: float
    positive: int = 1
    response: Literal["predict_proba", "decision_function"] = "predict_proba"

    @classmethod
    def asked(cls, options: ReadOptions) -> "Threshold | None":
        return None if options.threshold is None else cls(float(options.threshold))

    def second_wins(self, scores: Scores) -> Bools:
        """Decide from the scores of the positive class."""
        reached = scores >= self.value
        return reached if self.positive else ~reached

    def cutoff(self, probability: Callable[[Floats], Scores]) -> float:
        """The least sum that wins, given the second class's probability for a sum."""

        def scores(total: Floats) -> Scores:
            if self.response == "decision_function":
                return total if self.positive else -total
            return probability(total) if self.positive else 1 - probability(total)

        return least_passing(lambda total: self.second_wins(scores(total)))


def exp(values: Scores) -> Floats:
    """The C library's exponential, which native predictors call; numpy's can differ by an ulp."""
    return np.array([math.exp(x) if x < 709.78 else math.inf for x in values.tolist()])


def sigmoid(values: Floats) -> Floats:
    return 1 / (1 + exp(-values))
