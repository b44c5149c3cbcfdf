"""What a model of either access makes of each row of the table."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fairverify._binding.dataset import Dataset
from fairverify._ir.arrays import Bools, Floats
from fairverify._models.prediction.rows import favoured


@dataclass(frozen=True, eq=False)
class Decisions:
    # Whether each row is favoured or, for a model that decides at random, its chance of it.
    chance: Bools | Floats
    # What --threshold would cut, in the model's own float type. None where it gives no score.
    score: NDArray[Any] | None
    # Scores speak for the second class, which need not be the favourable one.
    lower_is_better: bool


def row_decisions(dataset: Dataset) -> Decisions:
    problem = dataset.problem
    chance = favoured(problem.model, problem.cells) if problem.chances is None else problem.chances
    return Decisions(chance, dataset.scores(), not problem.model.favourable)
