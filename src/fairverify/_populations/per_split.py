"""The `per-split` population: the paper's reading, in which every test is a fresh coin."""

from functools import cached_property

from fairverify._ir.arrays import BigInts, Bools
from fairverify._ir.model import Split
from fairverify._populations.base import Population
from fairverify._populations.marginals import Marginals


class PerSplit(Population):
    name = "per-split"
    meaning = "each test a fresh coin with its frequency, as in the paper"

    @cached_property
    def marginals(self) -> Marginals:
        return Marginals(self.tally, pooled=self.pooled)

    @property
    def defined(self) -> Bools:
        return self.marginals.defined

    @property
    def total(self) -> BigInts:
        """The denominator of every coin, in each slice."""
        return self.marginals.total

    def left_count(self, split: Split) -> BigInts:
        """The numerator of the probability of going left, in each slice."""
        return self.marginals.count(split.variable, split.left)
