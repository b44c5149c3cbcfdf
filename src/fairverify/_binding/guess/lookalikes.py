"""Columns that may be one thing in two forms, where a pair of inputs would not treat them so."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.columns import Column
from fairverify._binding.guess import is_among
from fairverify._binding.guess.recodings import is_named_after, marks_groups, share_a_name
from fairverify._binding.space import InputSpace
from fairverify._binding.variants import CellSettings
from fairverify._errors import InputError
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical, Numeric
from fairverify._options import ReadingOptions
from fairverify._sources.names import prefixes, words

# With fewer rows for each value, one column settles another by chance.
_LEAST_ROWS_EACH = 10
# For each protected ground: the words for it, and for its groups.
_GROUNDS = (
    r"sex|gender|(fe)?males?|(wo)?m[ae]n|boy|girl|mrs?",
    r"race|racial|ethnic\w*|minority|black|(non)?white|asian|hispanic|latin[aox]|caucasian|african",
    r"aged?|birth(day|date|year)?|born|[dy]ob|senior|elderly|old(er)?|young(er)?|youth",
    r"marital|(un)?married|single|divorced|widow\w*|spouse",
    r"nationality|citizenship|foreign\w*|(im)?migrant|native",
    r"religio\w+|faith|muslim|christian|jewish|hindu|catholic",
    r"disab\w+|handicap\w*",
)
_FILLERS = r"is|of|years?|date|status|code|group|flag|\d+"


def unproven_ties(
    space: InputSpace,
    settings: Sequence[CellSettings],
    fixed: Collection[int],
    similar: Sequence[str],
    stated: ReadingOptions,
) -> Iterator[Assumption]:
    """Which inputs a pair moves with an attribute and which it holds `fixed`, where the table is
    too small or too narrow to bear that out. `similar` is the option as it was given."""
    problem = space.dataset.problem
    for moved, attribute in zip(settings, problem.attributes, strict=True):
        is_read = moved.columns[0] in problem.model.tested
        for index in problem.model.tested:
            column = space.columns[index]
            if is_among(name := column.name, [attribute.name, *stated.unrelated, *stated.same_as]):
                continue
            if index in fixed and _may_restate(column, attribute, is_read=is_read):
                verb, changes = "does not restate", {"similar": (*similar, f"{name}=any")}
                other = Alternative(f"it changes with {attribute.name!r}", changes)
            elif index in moved.columns[1:] and not _is_telling(attribute, column):
                verb, changes = "restates", {"unrelated": (*stated.unrelated, name)}
                other = Alternative("the few rows match by chance", changes)
            else:
                continue
            what = f"The input {name!r} {verb} {attribute.name!r}."
            settle = f"--same-as {name}={attribute.name} or --unrelated {name}"
            yield Assumption("ties", what, settle, alternatives=(other,))


def _may_restate(column: Column, attribute: Attribute, *, is_read: bool) -> bool:
    """Whether there is a sign that it does, and no rows show that it does not."""
    name, variable = column.name, column.variable
    is_recoding = is_named_after(name, attribute.name, attribute.values, len(attribute.codes))
    is_named = is_recoding or share_a_name(name, attribute.name)
    for ground in _GROUNDS:
        # `is_male` says nothing but sex. `male_cosigner` may say more.
        if _words_like(ground, attribute.name) and _words_like(ground, name):
            is_named = True
            is_recoding |= _words_like(f"{ground}|{_FILLERS}", name) == len(words(name))
    if column.is_stand_in:
        # With no rows, a name that only holds the attribute's, as `car_age`, needs a second sign.
        if isinstance(variable, Numeric) and all(-1 < cut <= 1 for cut in variable.cuts):
            return is_named or _are_dummies(name, attribute.name)
        return is_recoding if is_read else is_named
    if len(column.held) < 2:
        return is_named or not np.ptp(attribute.codes[attribute.codes != UNKNOWN])
    return _is_telling(attribute, column) and marks_groups(column.cells, attribute.codes, 1)


def _words_like(pattern: str, name: str) -> int:
    return sum(bool(re.fullmatch(pattern, word)) for word in words(name))


def _are_dummies(name: str, other: str) -> bool:
    """Whether they are named as `sex_Female` and `sex_Male` are."""
    stem, _, level = other.rpartition("_")
    return stem not in ("", "is", "has") and level.isalpha() and name.startswith(f"{stem}_")


def _is_telling(attribute: Attribute, column: Column) -> bool:
    values = max(len(attribute.values), int(np.count_nonzero(np.bincount(column.cells))))
    return len(column.cells) >= _LEAST_ROWS_EACH * values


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
