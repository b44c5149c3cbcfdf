"""Small random ensembles and distributions, and their rates by enumeration."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from fairverify._engines.query import Favoured, Query
from fairverify._ir.distributions import Network, Product
from fairverify._ir.model import LEAF, Model, SoftVote, Split, Sum, Tree
from fairverify._ir.variables import Categorical, Numeric
from fairverify._ir.walk import favoured_rows
from fairverify._options import Budget

EXACT = Budget(time_limit=120, tolerance=Fraction(0), jobs=1)


def asked(model, *arguments):
    """The query for a model's favourable class, with a record wherever an engine can keep one."""
    return Query(Favoured(model), *arguments, record=True)


def random_model(rng, sizes, trees=6, depth=4):
    """Leaves are mostly tenths, so that the library's rounding decides many near-ties."""
    variables = tuple(
        Categorical(f"v{at}", tuple(range(size - 2)))
        if rng.random() < 0.5
        else Numeric(f"v{at}", tuple(map(float, range(size - 2))))
        for at, size in enumerate(sizes)
    )
    scoring = [SoftVote(), Sum(0.1, 0.1), Sum(float(np.float32(0.3)), 0.2, "float32")][
        rng.integers(3)
    ]
    steps = rng.choice([2, 10, 10, 2**20])
    splits = {}

    def random_split():
        variable = int(rng.integers(len(sizes)))
        size, style = sizes[variable], rng.random()
        if isinstance(variables[variable], Numeric):
            left = (1 << int(rng.integers(1, size))) - 1 | int(style < 0.3) << size - 1
        elif style < 0.6:
            left = (1 << size) - 1 ^ 1 << int(rng.integers(size))
        else:
            left = sum(int(bit) << cell for cell, bit in enumerate(rng.integers(2, size=size)))
        return splits.setdefault(Split(variable, left), len(splits))

    def random_tree():
        depths, left, split = [0], [], []
        for level in depths:
            inner = level < depth and rng.random() < 0.85
            left.append(len(depths) if inner else LEAF)
            split.append(random_split() if inner else LEAF)
            depths += [level + 1] * 2 * inner
        shares = rng.integers(steps + 1, size=(len(left), 1)) / steps
        if isinstance(scoring, SoftVote):
            value = np.hstack([1 - shares, shares])
        else:
            value = (shares - 0.5).astype(scoring.precision).astype(np.float64)
        left = np.array(left)
        return Tree(left, np.where(left == LEAF, LEAF, left + 1), np.array(split), value)

    built = tuple(random_tree() for _ in range(trees))
    favourable = int(rng.integers(2))
    return Model("ensemble", "random", (0, 1), variables, tuple(splits), built, scoring, favourable)


def random_counts(rng, size, huge=False):
    counts = (rng.integers(1, 6, size) ** 3 * (rng.random(size) < 0.8)).tolist()
    counts[rng.integers(size)] += int(rng.choice([1, 500]))
    return tuple(count ** int(rng.integers(1, 14)) if huge else count for count in counts)


def random_product(rng, sizes, huge=False):
    return Product(tuple(random_counts(rng, size, huge) for size in sizes))


def random_network(rng, sizes, huge=False):
    order = rng.permutation(len(sizes)).tolist()
    parents = {
        variable: order[rng.integers(at)] if at and rng.random() < 0.85 else None
        for at, variable in enumerate(order)
    }
    states, tables = [], []
    for variable, size in enumerate(sizes):
        root = parents[variable] is None
        states.append(
            () if root else tuple(rng.integers(3, size=sizes[parents[variable]]).tolist())
        )
        tables.append(tuple(random_counts(rng, size, huge) for _ in range(1 if root else 3)))
    return Network(tuple(parents[at] for at in range(len(sizes))), tuple(states), tuple(tables))


def every_point(sizes):
    return list(np.indices(sizes, np.uint8).reshape(len(sizes), -1))


def mass_of(distribution, points, chosen):
    """The probability of the chosen ones among `every_point`, in Python's integers."""
    if isinstance(distribution, Product):
        weights = chosen.astype(object)
        for counts in reversed(distribution.counts):
            weights = weights.reshape(-1, len(counts)).dot(np.array(counts, object))
        return Fraction(int(weights[0]), math.prod(map(sum, distribution.counts)))
    numerators, denominator = np.ones(int(chosen.sum()), object), 1
    for variable, rows in enumerate(distribution.tables):
        parent, common = distribution.parents[variable], math.prod(map(sum, rows))
        table = np.array([[count * common // sum(row) for count in row] for row in rows], object)
        states = np.array(distribution.states[variable], int)
        state = 0 if parent is None else states[points[parent][chosen]]
        numerators, denominator = (
            numerators * table[state, points[variable][chosen]],
            denominator * common,
        )
    return Fraction(int(numerators.sum()), denominator)


def true_rates(model, distributions):
    points = every_point([variable.size for variable in model.variables])
    favoured = favoured_rows(model, points)
    return [mass_of(distribution, points, favoured) for distribution in distributions]


def ends(bound):
    return tuple(Fraction(int(end.p), int(end.q)) for end in (bound.lower, bound.upper))


@cache
def larger_problem(seed):
    """One that takes several passes and many cuts: a model, two distributions and their rates."""
    rng = np.random.default_rng(seed)
    sizes = [[2] * 19, [110, 90, 8, 6], [9, 8, 7, 6, 5, 4, 3, 3]][seed % 3]
    model = random_model(rng, sizes, trees=30, depth=5)
    flat = Product(tuple(tuple(rng.integers(1, 9, size).tolist()) for size in sizes))
    distributions = [flat, random_product(rng, sizes, huge=True)]
    return model, distributions, true_rates(model, distributions)


def hard_problem():
    """One that no search closes."""
    rng, sizes = np.random.default_rng(5), [10] * 40
    return random_model(rng, sizes, trees=60, depth=5), [Product(((1,) * 10,) * 40)]
