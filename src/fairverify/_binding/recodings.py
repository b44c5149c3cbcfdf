"""Model inputs that are a sensitive attribute in another form, such as `sex_code` beside `sex`."""

import re

import numpy as np

from fairverify._binding.names import folded
from fairverify._ir.arrays import Ints
from fairverify._ir.problem import UNKNOWN, Problem


def share_a_name(first: str, second: str) -> bool:
    """Whether all the words of one name are in the other."""
    one, other = (set(re.findall(r"[^\W_]+", folded(name))) for name in (first, second))
    return bool(one and other) and (one <= other or other <= one)


def are_recodings(codes: Ints, cells: Ints) -> bool:
    """Whether a row's group settles its cell, or its cell its group, and both vary."""
    known = codes != UNKNOWN
    codes, cells = codes[known], cells[known]
    if codes.min() == codes.max() or cells.min() == cells.max():
        return False
    return _settles(codes, cells) or _settles(cells, codes)


def _settles(cause: Ints, effect: Ints) -> bool:
    one_effect = np.zeros(int(cause.max()) + 1, effect.dtype)
    one_effect[cause] = effect
    return bool((one_effect.take(cause) == effect).all())


def pooling_warnings(problem: Problem) -> list[str]:
    """Where pooling treats an attribute under another name as an ordinary column."""
    sensitive = {index for attribute in problem.attributes for index in attribute.variables}
    return [
        f"The model's input {problem.model.variables[index].name!r} looks like a recoding of "
        f"{attribute.name!r}, but it is pooled like any other, so its use does not show as a gap. "
        "If it is the same attribute, name it with --sensitive instead."
        for attribute in problem.attributes
        for index in problem.model.tested
        if index not in sensitive and are_recodings(attribute.codes, problem.cells[index])
    ]


def pooling_notes(problem: Problem) -> list[str]:
    tested = set(problem.model.tested)
    return [
        f"The model never tests {attribute.name!r}, so pooled rates cannot differ by it."
        for attribute in problem.attributes
        if tested.isdisjoint(attribute.variables)
    ]
