"""An ensemble or a rule list as a single tree, where its partition closes."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from fairverify._engines.probabilities import is_searchable
from fairverify._engines.query import Favoured, Query
from fairverify._errors import InputError
from fairverify._ir.cells import members
from fairverify._ir.distributions import Product
from fairverify._ir.model import Model
from fairverify._ir.problem import Problem
from fairverify._options import Budget

MAX_LEAVES = 100_000


def as_one_tree(problem: Problem, options: Budget) -> Model:
    """A tree that decides as the model does, on every input that any population can draw."""
    model = problem.model
    return model if model.is_tree else closed_tree(model, support(problem), options)


def closed_tree(model: Model, cells: Product, options: Budget) -> Model:
    """A tree that decides as the model does, on the cells that have weight."""
    if model.is_tree:
        return model
    if not is_searchable(model):
        raise InputError(
            f"This {model.description} is linear in a column of too many values to become one "
            "tree. Bin that column, or get proved bounds from `fairverify exact`."
        )
    # Imported here so that a single tree does not pay for numba.
    from fairverify._engines.search import partition_space

    exact = replace(options, tolerance=Fraction(0), precision=None)
    searched = partition_space(Query(Favoured(model), [cells], exact), MAX_LEAVES)
    if searched.stop == "interrupted":
        raise KeyboardInterrupt
    if searched.stop != "closed":
        limit, remedy = f"{MAX_LEAVES:,} leaves", "Use a smaller model"
        if searched.stop == "time-limit":
            limit, remedy = f"{options.time_limit:g} seconds", "Raise --time-limit"
        other = (
            "use --population per-split" if model.kind == "rules" else "run `fairverify explain`"
        )
        raise InputError(
            f"This {model.description} does not close into one tree within {limit}. {remedy}, "
            f"{other}, or get certified bounds from `fairverify exact`."
        )
    assert searched.partition
    return searched.partition.as_tree(model)


def support(problem: Problem) -> Product:
    """Weight on each cell that a row has, or that a group without rows could fix."""
    pairs = zip(problem.cells, problem.model.variables, strict=True)
    counts = [np.bincount(cells, minlength=variable.size) for cells, variable in pairs]
    for attribute in problem.attributes:
        for variable in attribute.variables:
            for cells in {box[variable] for box in attribute.boxes}:
                counts[variable][members(cells)] += 1
    return Product(tuple(tuple(each.tolist()) for each in counts))
