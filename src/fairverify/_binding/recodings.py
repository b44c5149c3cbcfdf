"""Model inputs that are a sensitive attribute in another form, such as `sex_code` beside `sex`."""

import re
from collections.abc import Sequence

import numpy as np

from fairverify._binding.names import folded
from fairverify._ir.arrays import Ints
from fairverify._ir.problem import UNKNOWN, Problem

# Words that say how a column is written, rather than what it measures.
_FORM_WORDS = re.compile(
    r"band|bin(ary|ned)?|bucket|cat(egory)?|coded?|enc(oded)?|flag|group|id|idx|index|int|is|label"
    r"|le|name|num(eric)?|ohe|onehot|dummy|ord(inal)?|range|raw|scaled|str|text|x\d+"
)


def share_a_name(first: str, second: str) -> bool:
    """Whether all the words of one name are in the other."""
    one, other = set(_words(first)), set(_words(second))
    return bool(one and other) and (one <= other or other <= one)


def restates(column: str, cells: Ints, attribute: str, values: Sequence[str], codes: Ints) -> bool:
    """Whether a model input is the attribute in another form, by both its name and its rows.

    `age_band`, `sex_Male` and `is_male` can be. `car_age` cannot, since rows can agree by chance.
    """
    own, wanted = _subject(column), _subject(attribute)
    # Values that seldom repeat settle any column.
    is_level = own[:-1] == wanted and len(codes) >= 2 * (int(codes.max()) + 1)
    is_named = bool(wanted) and (own == wanted or is_level)
    is_named = is_named or (
        "".join(own).isalpha()
        and any(own in (level, wanted + level) for level in map(_words, values) if level)
    )
    return is_named and are_recodings(codes, cells)


def _subject(name: str) -> list[str]:
    """The words of a name that say what it measures."""
    # scikit-learn writes `step__sex_Male`, and patsy `C(sex)[T.Male]`.
    name = re.sub(r"^C\(|\[T\.", " ", name.rpartition("__")[2] or name)
    return [word for word in _words(name) if not _FORM_WORDS.fullmatch(word)]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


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
