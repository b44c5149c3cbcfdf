"""The `per-split` population: the paper's reading, in which every test is a fresh coin."""

from fairverify._ir.arrays import BigInts
from fairverify._ir.model import Split
from fairverify._populations.base import Population


class PerSplit(Population):
    name = "per-split"
    meaning = "each test a fresh coin with its frequency, as in the paper"

    @property
    def total(self) -> BigInts:
        """The denominator of every coin, in each slice."""
        return self.marginals.total

    def left_count(self, split: Split) -> BigInts:
        """The numerator of the probability of going left, in each slice."""
        return self.marginals.count(split.variable, split.left)
