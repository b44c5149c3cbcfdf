"""What a proof assumes that the table cannot bear out, each with its other reading."""

import re
from collections.abc import Iterator

import numpy as np

from fairverify._analyses.individual.question import PairQuestion, texts_of
from fairverify._assumptions import Alternative, Assumption, as_is, is_among
from fairverify._binding.columns import Column
from fairverify._binding.guess.ties import is_named_after, marks_groups, share_a_name
from fairverify._binding.space import lacks_zeros
from fairverify._errors import listing
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Numeric
from fairverify._sources.names import words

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


def blocks_without_zeros(question: PairQuestion) -> dict[str, str]:
    """Name the tested one-hot blocks that are never all zeros, each also as `--as-is` knows it."""
    blocks, table = {}, question.space.table
    for block in filter(lacks_zeros, (question.model.variables[i] for i in question.model.tested)):
        name = block.name.removesuffix("_*")
        is_known = table.find(name) or table.under(name)
        blocks[block.name] = name if is_known else next(filter(None, block.indicators))
    return blocks


def assume_complete(question: PairQuestion, blocks: dict[str, str]) -> Assumption:
    """Assume that these blocks have no dropped level."""
    changes = {"dropped_level": (*question.options.individual.dropped_level, *blocks)}
    other = Alternative("an input can have none set, as after drop_first=True", changes)
    what = f"Every input has one dummy set in {listing([*blocks])}."
    settle = (
        f"{as_is([*blocks.values()])} if every level has a dummy, or else --dropped-level BLOCK"
    )
    return Assumption("inputs", what, settle, alternatives=(other,))


def unproven_ties(question: PairQuestion) -> Iterator[Assumption]:
    """Doubt the inputs that a pair holds fixed, or moves with an attribute, on too few rows."""
    problem, stated = question.space.dataset.problem, question.options.reading
    for moved, attribute in zip(question.attributes, problem.attributes, strict=True):
        is_read = moved.columns[0] in problem.model.tested
        for index in problem.model.tested:
            column = question.columns[index]
            if is_among(name := column.name, [attribute.name, *stated.unrelated, *stated.same_as]):
                continue
            if index not in question.varying and _may_restate(column, attribute, is_read=is_read):
                similar = (*texts_of(question.options, "similar"), f"{name}=any")
                verb, changes = "does not restate", {"similar": similar}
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
