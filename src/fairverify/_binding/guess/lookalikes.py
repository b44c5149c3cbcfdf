"""Columns that may be one thing in two forms, where a pair of inputs would not treat them so."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from fairverify._binding.guess import is_among
from fairverify._binding.guess.recodings import share_a_name
from fairverify._binding.space import InputSpace
from fairverify._binding.variants import CellSettings
from fairverify._errors import InputError
from fairverify._ir.arrays import Ints
from fairverify._ir.problem import Attribute, Problem
from fairverify._ir.variables import Categorical
from fairverify._sources.names import prefixes

# With fewer rows for each value, one column settles another by chance.
_LEAST_ROWS_EACH = 10


def named_alike(inputs: Iterable[str], problem: Problem, unrelated: Sequence[str]) -> list[str]:
    """Those of the inputs that are named like a sensitive attribute."""
    return [
        name
        for name in inputs
        if not is_among(name, unrelated)
        and any(share_a_name(name, attribute.name) for attribute in problem.attributes)
    ]


def tied_on_few_rows(space: InputSpace, settings: Sequence[CellSettings]) -> list[str]:
    """The model's inputs that move with an attribute, though they may match it only by chance."""
    problem = space.dataset.problem
    return [
        space.columns[index].name
        for own, attribute in zip(settings, problem.attributes, strict=True)
        for index in own.columns[1:]
        if index in problem.model.tested
        and space.columns[index].name != own.name
        and not _is_telling(attribute, problem.cells[index])
    ]


def _is_telling(attribute: Attribute, cells: Ints) -> bool:
    values = max(len(attribute.values), int(np.count_nonzero(np.bincount(cells))))
    return len(cells) >= _LEAST_ROWS_EACH * values


def refuse_detached(space: InputSpace, assumed: Collection[int]) -> None:
    """An assumption on a column of text would not bind a dummy of it that the model reads."""
    model = space.dataset.problem.model
    for text in (
        space.columns[index] for index in sorted(assumed) if index >= len(model.variables)
    ):
        levels = text.variable.categories if isinstance(text.variable, Categorical) else ()
        for dummy in (space.columns[index] for index in model.tested):
            for prefix, level in prefixes(dummy.name):
                if (
                    prefix == text.name
                    and level in levels
                    and np.array_equal(dummy.values, text.cells == levels.index(level))
                ):
                    raise InputError(
                        f"--assume names {text.name!r}, but the model reads its dummy instead. "
                        f"Write the assumption on that, as in `{dummy.name}` >= 1."
                    )
