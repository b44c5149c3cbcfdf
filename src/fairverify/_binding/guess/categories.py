"""Values that the model does not know, and dummies that no value sets."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import doubted
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan
from fairverify._binding.schema import Caution, Finding, Note, UnseenValue
from fairverify._binding.variables import BoundVariable, marks
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._sources.names import folded, skeleton, words
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

# What people fill gaps with, and what they lump rare values into.
_FILLER = re.compile(r"(is|was)?(missing(value)?|unk(nown)?|none|null|nan?|empty|blank)")
_BUCKET = re.compile(r"others?|rare|misc|infrequent")
# Cleaning a name may spell these out, as in `lt45k` for `<45k`.
_SYMBOL = re.compile(r"[<>=+%&]")
# Among many levels, one often starts with another.
_FEW_LEVELS = 5
_MOST_UNSEEN_LISTED = 20


def vet_categories(pairing: Pairing) -> Iterator[Finding]:
    """Report each variable's missing and unknown values."""
    tested = set(pairing.model.tested)
    for index, bound in enumerate(pairing.variables):
        may_doubt = index in tested and not pairing.is_settled(bound.names[0])
        yield from unknown_values(bound, pairing.scan, may_doubt=may_doubt)


def unknown_values(bound: BoundVariable, scan: Scan, *, may_doubt: bool) -> Iterator[Finding]:
    """Report one variable's. A model that knows none of the values treats everyone alike."""
    variable, column, dummies = bound.variable, bound.names[0], bound.dummies
    if gaps := np.count_nonzero(bound.cells == variable.missing):
        rule = "the model's own rule for that applies"
        if dummies:
            rule = f"there {dummies[-1]!r} is 1" if dummies[-1] else "there all its dummies are 0"
        yield Note(f"{column!r} is missing in {scan.rows_text(int(gaps))}; {rule}.")
    if not isinstance(variable, Categorical) or not (unseen := _unseen(variable, bound, scan)):
        return
    if not (dummies or variable.takes_unseen) and scan.table.has_rows:
        raise InputError(
            f"{scan.table.place(int((bound.cells == variable.unseen).argmax()))}: column "
            f"{column!r} holds {_described(unseen[:1])}, which the model has never seen and "
            f"refuses. It knows {listing(variable.categories)}. Correct or remove such rows."
        )
    # Reports are handed on, and a value that only one row has may be that person's name.
    named = [value for value in unseen if value.rows > 1 or value.resembles]
    named.sort(key=lambda value: (not value.resembles, -value.rows, value.value))
    is_misspelt = any(value.resembles for value in unseen)
    rows = [value.rows for value in unseen]
    if dummies and len(unseen) == 1 and not is_misspelt:
        which = f"{column!r} = {named[0].value!r}" if named else f"One value of {column!r}"
        yield Note(f"{which} has no dummy, so it is read as the dropped level.")
        return
    effect = "it has no dummy for them, so all are 0" if dummies else "it treats them as unknown"
    yield Caution(
        f"{column!r} has values that the model has never seen, in {scan.rows_text(sum(rows))}; "
        f"{effect}{': ' if named else ''}{_described(named)}."
    )
    yield from named[:_MOST_UNSEEN_LISTED]
    unknown = sum(rows)
    if dummies:
        # One value without a dummy is the dropped level, and a model may use only some dummies.
        is_each_set = set(filter(None, dummies[:-1])) <= {dummies[c] for c in bound.value_cells}
        unknown = 0 if is_each_set else unknown - max(rows)
    if may_doubt and (is_misspelt or 4 * unknown > scan.size):
        what = f"The model gets the values of {column!r} that it does not know as they are."
        sign = f"{column!r} seems to name its categories otherwise than the model does."
        yield doubted("inputs", what, f"{sign} Spell them as in training", column)


def _unseen(variable: Categorical, bound: BoundVariable, scan: Scan) -> list[UnseenValue]:
    """List the values of a column that are no category of the model, or have no dummy."""
    # Without dummies, the model knows every category.
    is_known = [*map(bool, bound.dummies[: variable.unseen])] or [True] * variable.unseen
    is_known += [False, True]
    if not (codes := [code for code, cell in enumerate(bound.value_cells) if not is_known[cell]]):
        return []
    column = bound.names[0]
    known = map(value_text, compress(variable.categories, is_known))
    coded, similar = scan.coded[column], {folded(text): text for text in known}
    counts = np.bincount(coded.codes).tolist()
    texts = {code: value_text(v) for code in codes if (v := coded.values[code]) is not None}
    return [UnseenValue(column, t, counts[c], similar.get(folded(t))) for c, t in texts.items()]


def _described(unseen: list[UnseenValue]) -> str:
    parts = [
        repr(value.value) + (f" (did you mean {value.resembles!r}?)" if value.resembles else "")
        for value in unseen[:5]
    ]
    return ", ".join(parts) + (f" and {len(unseen) - 5:,} more" if len(unseen) > 5 else "")


def vet_dummies(pairing: Pairing) -> Iterator[Finding]:
    """Check the inputs that the table lacks, and that are taken for dummies of a raw column.

    One that no row sets is a rare level, or else something that the user computed.
    """
    read, table = pairing.reading.model, pairing.roles.table
    inputs = {variable.name: variable for variable in read.variables}
    tested = {read.variables[index].name for index in read.tested}
    for bound in pairing.variables:
        if not (isinstance(bound.variable, Categorical) and bound.dummies and bound.value_cells):
            continue
        # The last two cells are those of unseen and missing values.
        levels = [*map(value_text, bound.variable.categories), "", "missing"]
        column, held = bound.names[0], sorted(set(bound.value_cells))
        present = [cell for cell in held if cell != bound.variable.missing]
        matched = [levels[cell] for cell in present if bound.dummies[cell]]
        spare = [levels[cell] for cell in held if not bound.dummies[cell]]
        level_of = {name: level for name, level in zip(bound.dummies, levels, strict=True) if name}
        named = {name: level for name, level in level_of.items() if name != bound.dummies[-1]}
        unset = tested.intersection(level_of).difference(bound.dummies[cell] for cell in held)
        for name, level in level_of.items():
            reason = "the model reads it as a number" if _is_a_number(inputs[name]) else None
            # One value beside one dummy may be the dropped level. Gaps show nothing either way.
            if name in named and not matched and (len(present) > 1 or len(named) > 1):
                reason = f"none of its values ({listing(spare, 4)}) matches"
            elif name in unset:
                reason = reason or _stands_for(level, spare) or _combines(level, matched, table)
            if reason:
                raise InputError(
                    f"The model needs the feature {name!r}, missing from {table.name}. It is named "
                    f"like a dummy of {column!r}, but {reason}. Add the column, or give the table "
                    "as the model gets it."
                )
        if unset:
            yield Caution(
                f"The model tests {listing(sorted(unset))}, which {table.name} lacks. Each is "
                f"taken for a level of {column!r} that no row has, and so for 0. If it is anything "
                "else, add it as a column."
            )
        if cleaned := [name for name in named if pairing.sources[name].level != named[name]]:
            pairs = ", ".join(f"{name!r} for {named[name]!r}" for name in cleaned)
            what = f"The dummies of {column!r} have cleaned names: {pairs}."
            yield Assumption("inputs", what, "adding the dummies to the table")


def _is_a_number(dummy: Variable) -> bool:
    """Whether the model cuts it far from 0 and 1, as it may an absent `age_2` at 900."""
    # Libraries set missing values apart with cuts a little outside 0 to 1, or near infinity.
    return isinstance(dummy, Numeric) and any(2 < abs(cut - 0.5) < 1e30 for cut in dummy.cuts)


def _stands_for(level: str, spare: Sequence[str]) -> str | None:
    """Say which of the `spare` values, which have no dummy, a level may stand for."""
    bare = skeleton(level)
    for value in spare:
        if _FILLER.fullmatch(bare) and _FILLER.fullmatch(skeleton(value) or "empty"):
            return "it may stand for the missing values, which have no dummy"
        # Cleaning a name takes marks away, so `A-` is no cleaned `A`. Nor is 15 a cleaned 1.5.
        is_cleaned = bare and skeleton(value) == bare and marks(level) <= marks(value)
        is_spelt_out = _SYMBOL.search(value) and not marks(level) and skeleton(value) in bare
        is_text = Spelling().number(level) is None
        if folded(value) == folded(level) or (is_cleaned and is_text) or is_spelt_out:
            return f"it may stand for {value!r}, which has no dummy, under a cleaned name"
    if _BUCKET.fullmatch(bare) and len(spare) > 1:
        return f"it may stand for {listing(spare)}, which have no dummy"
    return None


def _combines(level: str, matched: Sequence[str], table: Table) -> str | None:
    """Say why a level may be an interaction. `matched` are the values that have a dummy."""
    first, *rest = words(level) or [""]
    for value in matched if rest and len(matched) <= _FEW_LEVELS else ():
        if first.isalpha() and first in (skeleton(value), skeleton(value)[:1]):
            return f"it may combine {value!r} with something else"
    if (rest and first == "x") or folded(level) in map(folded, table.columns):
        return "it may be an interaction with another column"
    return None
