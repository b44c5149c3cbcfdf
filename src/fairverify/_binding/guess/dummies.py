"""Tested inputs that were taken for dummies of a raw column, but that no row of it sets.

Such an input is a rare level, or else something that the user computed and the table lacks.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical
from fairverify._sources.names import folded, skeleton, words
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

# What people fill gaps with, and what they lump rare values into.
_FILLER = re.compile(r"(is|was)?(missing(value)?|unk(nown)?|none|null|nan?|empty|blank)")
_BUCKET = re.compile(r"others?|rare|misc|infrequent")
# Among many levels, one often starts with another.
_FEW_LEVELS = 5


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
