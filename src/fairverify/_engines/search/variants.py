"""The probability that changing the sensitive variables alone changes the class."""

from collections.abc import Sequence
from dataclasses import replace

from fairverify._engines.search.driver import search
from fairverify._engines.search_options import Searched, SearchOptions
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.cells import Box
from fairverify._ir.distributions import Product
from fairverify._ir.model import Model, Split
from fairverify._ir.variables import Categorical


def bound_disagreement(
    model: Model, variants: Sequence[Box], distribution: Product, options: SearchOptions
) -> Searched:
    """Each variant fixes the same variables to one cell each; `distribution` draws the others."""
    sensitive = set(variants[0]) if variants else set()
    tests = [split for split in model.splits if split.variable in sensitive]
    by_answers = {
        tuple(bool(variant[test.variable] & test.left) for test in tests): variant
        for variant in variants
    }
    distinct = list(by_answers.values())
    if len(distinct) < 2:
        return Searched((Bound.exactly(ratio(0, 1)),), (None,), "closed")

    # One new variable picks the variant, and answers every test on the sensitive ones. Its cells
    # include the two that every categorical variable has beyond its categories.
    varied = len(model.variables)
    picker = Categorical("variant", tuple(range(len(distinct) - 2)))

    def redirected(split: Split) -> Split:
        if split.variable not in sensitive:
            return split
        sides = (bool(variant[split.variable] & split.left) for variant in distinct)
        return Split(varied, sum(left << cell for cell, left in enumerate(sides)))

    splits = tuple(map(redirected, model.splits))
    joined = replace(model, variables=(*model.variables, picker), splits=splits)
    uniform = Product((*distribution.counts, (1,) * len(distinct)))
    return search(joined, [uniform], options, None, varied)
