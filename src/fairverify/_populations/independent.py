"""The `independent` population: a box's probability is a product over its variables."""

from collections.abc import Sequence

import numpy as np
from sympy import Rational

from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.bound import ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Product
from fairverify._populations.base import BoxPopulation

_PRODUCTS_AT_ONCE = 50_000


class Independent(BoxPopulation):
    name = "independent"
    meaning = "each column drawn on its own from its frequencies"

    def probability(self, boxes: Sequence[Box], reach: Bools) -> list[Rational | None]:
        total = self.marginals.total
        width = max([1, *map(len, boxes)])
        # Row 0 of `counts` is the factor 1, which pads every box to one denominator.
        constraints: dict[tuple[int, int], int] = {}
        factors = np.zeros((len(boxes), width), np.intp)
        for row, box in zip(factors, boxes, strict=True):
            row[: len(box)] = [constraints.setdefault(c, len(constraints) + 1) for c in box.items()]
        counts = np.array([total, *(self.marginals.count(*c) for c in constraints)], object)
        sums = _sums_of_products(counts, factors, reach)
        return [
            ratio(numerator, base**width) if base else None
            for numerator, base in zip(sums, total, strict=True)
        ]

    def factors(self, box: Box) -> list[list[Rational] | None]:
        counts = [self.marginals.count(*constraint) for constraint in box.items()]
        return [
            [ratio(count[index], total) for count in counts] if total else None
            for index, total in enumerate(self.marginals.total)
        ]

    def distribution(self, slice_index: int) -> Product:
        return self.marginals.product(slice_index)


def _sums_of_products(counts: BigInts, factors: Ints, reach: Bools) -> BigInts:
    """For slice `s`, the sum over reached boxes `b` of the product of `counts[factors[b], s]`."""
    # As many factors as fit are multiplied in machine integers before Python's take over.
    fitting = 62 // max(int(counts[0].max()).bit_length(), 1)
    table = counts.astype(np.int64) if fitting else counts
    stride = max(fitting, 1)
    sums = np.zeros(counts.shape[1], object)
    step = max(_PRODUCTS_AT_ONCE // len(sums), 1)
    for start in range(0, len(factors), step):
        terms = table[factors[start : start + step]]
        boxes, slices = np.nonzero(reach[start : start + step] & terms.all(axis=1))
        products = np.ones(len(boxes), object)
        for first in range(0, factors.shape[1], stride):
            products *= terms[:, first : first + stride].prod(axis=1)[boxes, slices].astype(object)
        np.add.at(sums, slices, products)
    return sums
