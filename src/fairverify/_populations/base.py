"""What every population offers to the engines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from sympy import Rational

from fairverify._ir.arrays import Bools
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Network, Product
from fairverify._populations.marginals import Marginals
from fairverify._populations.tally import Tally


class Population:
    """A way to draw the members of each slice."""

    name: ClassVar[str]
    # One line for reports.
    meaning: ClassVar[str]

    def __init__(self, tally: Tally, *, pooled: bool) -> None:
        self.tally, self.problem, self.pooled = tally, tally.problem, pooled

    @cached_property
    def marginals(self) -> Marginals:
        return Marginals(self.tally, pooled=self.pooled)

    @property
    def defined(self) -> Bools:
        """Which slices have anyone to draw."""
        return self.marginals.total.astype(bool)


class BoxPopulation(Population, ABC):
    """A true distribution over cells, which serves single trees and ensembles alike."""

    @abstractmethod
    def probability(self, boxes: Sequence[Box], reach: Bools) -> list[Rational | None]:
        """For each slice, the probability of the disjoint boxes that `reach[box, slice]` marks."""

    @abstractmethod
    def factors(self, box: Box) -> list[list[Rational] | None]:
        """For each slice, the box's probability as the factors of a product."""

    @abstractmethod
    def distribution(self, slice_index: int) -> Product | Network:
        """One defined slice, for the ensemble search."""
