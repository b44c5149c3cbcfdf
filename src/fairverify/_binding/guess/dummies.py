"""Inputs that are taken for dummies of a raw column, though no value of it has their name.

The name may have been cleaned, since boosters refuse characters such as `<` and `[`. Otherwise the
input is a rare level, or something that the user computed and the table lacks.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Value
from fairverify._sources.names import folded, skeleton, words
from fairverify._sources.source import grouped
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

# What people fill gaps with, and what they lump rare values into.
_FILLER = re.compile(r"(is|was)?(missing(value)?|unk(nown)?|none|null|nan?|empty|blank)")
_BUCKET = re.compile(r"others?|rare|misc|infrequent")
# Among many levels, one often starts with another.
_FEW_LEVELS = 5
# Cleaning may spell these out, as in `lt45k` for `<45k`.
_SYMBOL = re.compile(r"[<>=+%&]")


def restored_levels(
    column: str, dummies: Mapping[str, str], values: Iterable[Value | None], notes: ReadingNotes
) -> dict[str, str]:
    """Pair the levels that match no value with the values that match no level.

    `dummies` has the input of each such level. The result has the value for each that was cleaned.
    """
    texts = {str(value) for value in values if value is not None}
    restored: dict[str, str] = {}
    for key in (_blanked, _letters):
        levels = grouped(key, sorted(dummies.keys() - restored.keys()))
        for shared, own in grouped(key, sorted(texts.difference(restored.values()))).items():
            fitting = [level for level in levels[shared] if any(_may_give(t, level) for t in own)]
            if shared and fitting:
                if len(own) + len(levels[shared]) > 2:
                    raise _unclear(column, [dummies[level] for level in fitting], own)
                restored[fitting[0]] = own[0]
    for text in sorted(filter(_SYMBOL.search, texts.difference(restored.values()))):
        left = (level for level in dummies if level not in restored and not _marks(level))
        if near := [dummies[level] for level in left if skeleton(text) in skeleton(level)]:
            raise _unclear(column, near, [text])
    if restored:
        pairs = ", ".join(f"{dummies[level]!r} for {text!r}" for level, text in restored.items())
        what = f"The dummies of {column!r} have cleaned names: {pairs}."
        notes.guesses.append(Assumption("inputs", what, "adding the dummies to the table"))
    return restored


def _blanked(text: str) -> str:
    """This keeps `<=50K` and `>50K` apart, where each character was replaced by one."""
    return re.sub(r"\W", "_", folded(text))


def _letters(text: str) -> str:
    """Empty for a number, which has no letters: -1 is not 1, and 1.5 is not 15."""
    return "" if re.fullmatch(r"-?[\d.]+", text) else skeleton(text)


def _may_give(text: str, level: str) -> bool:
    """Cleaning takes marks away and may lower the case. Anything else is another value."""
    is_same_case = re.sub(r"[\W_]", "", text) == re.sub(r"[\W_]", "", level)
    return _marks(level) <= _marks(text) and (is_same_case or level.islower())


def _marks(text: str) -> set[str]:
    return set(re.findall(r"[^\w\s]", text))


def _unclear(column: str, inputs: list[str], values: list[str]) -> InputError:
    return InputError(
        f"The model's input {listing(inputs)} looks like a dummy of {column!r} with a cleaned "
        f"name, but it is not clear whether it stands for {listing(values)}. Add the dummies to "
        "the table, under the model's names."
    )


def vet_unset_dummies(
    variable: Categorical,
    cells: Ints,
    tested: Collection[str],
    table: Table,
    findings: ReadingNotes,
) -> None:
    """Refuse where the table suggests that such an input is not 0, and else warn."""
    occurs = (np.bincount(cells, minlength=variable.size) > 0).tolist()
    # The last two cells are those of unseen and missing values.
    levels = [*map(value_text, variable.categories), "", "missing"]
    found = list(zip(levels, variable.indicators, occurs, strict=True))
    matched = [level for level, name, has_rows in found if has_rows and name]
    spare = [level for level, name, has_rows in found if has_rows and not name]
    unset = {name: level for level, name, has_rows in found if name in tested and not has_rows}
    for name, level in unset.items():
        if doubt := _stands_for(level, spare) or _combines(level, matched, table):
            raise InputError(
                f"The model needs the feature {name!r}, missing from {table.name}. No value of "
                f"{variable.name!r} sets it as a dummy, yet {doubt}. Add the column, or give the "
                "table as the model gets it."
            )
    if unset:
        findings.warnings.append(
            f"The model tests {listing(unset)}, which {table.name} lacks. Each is taken for a "
            f"level of {variable.name!r} that no row has, and so for 0. If it is anything else, "
            "add it as a column."
        )


def _stands_for(level: str, spare: Sequence[str]) -> str | None:
    """`spare` are the table's values that have no dummy."""
    bare = skeleton(level)
    # Cleaning a name takes signs away, so `A-` is no cleaned `A`, and 15 is no cleaned 1.5.
    is_clean = re.fullmatch(r"[\w\s]+", level) and Spelling().number(level) is None
    for value in spare:
        if _FILLER.fullmatch(bare) and _FILLER.fullmatch(skeleton(value) or "empty"):
            return "it may stand for the missing values, which have no dummy"
        if folded(value) == folded(level) or (is_clean and skeleton(value) == bare):
            return f"it may stand for {value!r}, which has no dummy"
    if _BUCKET.fullmatch(bare) and len(spare) > 1:
        return f"it may stand for {listing(spare)}, which have no dummy"
    return None


def _combines(level: str, matched: Sequence[str], table: Table) -> str | None:
    """`matched` are the table's values that have a dummy."""
    first, *rest = words(level) or [""]
    for value in matched if rest and len(matched) <= _FEW_LEVELS else ():
        if first.isalpha() and first in (skeleton(value), skeleton(value)[:1]):
            return f"it may combine {value!r} with something else"
    if (rest and first == "x") or folded(level) in map(folded, table.columns):
        return "it may be an interaction with another column"
    return None
