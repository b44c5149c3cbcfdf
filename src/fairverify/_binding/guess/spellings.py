"""Groups and labels that may not be what they seem: two spellings of one value, or a measure."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ReadingNotes, rows_text
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Value
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling

_MANY_GROUPS, _VERY_MANY_GROUPS = 20, 100
_LEAST_ROWS = 10


def plain(value: Value) -> str:
    """Text without what typing changes. Signs such as `+`, `-` and `<` mean something, and stay."""
    text = folded(str(value)).strip("_.,;:!'\"")
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|_", "", text) or str(value)


def vet_groups(
    attributes: Sequence[Attribute], roles: Roles, as_is: Sequence[str], notes: ReadingNotes
) -> None:
    for attribute, request in zip(attributes, roles.requests, strict=True):
        if request.column and not request.edges and not is_among(request.column, as_is):
            _vet_spellings(request.column, attribute.values, attribute.codes, notes)


def twin_groups(column: str, values: Sequence[str]) -> list[Assumption]:
    first: dict[str, str] = {}
    for value in values:
        if (twin := first.setdefault(plain(value), value)) != value:
            doubt = (
                f"{column!r} has both {twin!r} and {value!r}; they are separate groups. Spell "
                f"them alike if they are one, or else pass --as-is {column}."
            )
            what = f"{twin!r} and {value!r} are different groups of {column!r}."
            return [Assumption("groups", what, f"--as-is {column}", doubt)]
    return []


def _vet_spellings(column: str, values: Sequence[str], codes: Ints, notes: ReadingNotes) -> None:
    notes.guesses += (twins := twin_groups(column, values))
    if twins or len(values) > _VERY_MANY_GROUPS:
        return
    rows = dict(zip(values, np.bincount(codes[codes >= 0], minlength=len(values)), strict=True))
    for letter in (value for value in values if len(value) == 1 and value.isalpha()):
        full = [each for each in values if len(each) > 2 and folded(each[0]) == folded(letter)]
        if len(full) == 1:
            notes.warnings.append(
                f"{column!r} has {letter!r} as a group of its own. It may be short for {full[0]!r}."
            )
    words = [value for value in values if len(value) > 3 and not re.search(r"\d", value)]
    for value in (word for word in words if rows[word] < _LEAST_ROWS):
        common = [w for w in words if rows[w] > 20 * rows[value] and abs(len(w) - len(value)) < 2]
        for twin in get_close_matches(value, common, 1, 0.75):
            notes.warnings.append(
                f"{column!r} has {value!r} in {notes.rows(rows[value])}, as a group of its own. "
                f"It may be a misspelt {twin!r}."
            )


def refuse_measures(
    attributes: Sequence[Attribute], as_is: Sequence[str], flag: str = "--sensitive"
) -> None:
    """Each value of an age in days or an income would be a group of about one person."""
    for attribute in attributes:
        if not is_among(attribute.name, as_is):
            _refuse_measure(attribute, flag)


def _refuse_measure(attribute: Attribute, flag: str) -> None:
    count, rows = len(attribute.values), int(np.count_nonzero(attribute.codes != UNKNOWN))
    if count <= _MANY_GROUPS:
        return
    numbers = [Spelling().number(value) for value in attribute.values]
    if None in numbers:
        return
    signs = [count > _VERY_MANY_GROUPS, rows < 3 * count, any(n % 1 for n in filter(None, numbers))]
    span = np.ptp(np.array(numbers, np.float64))
    if sum(signs) > 1 or (4 * rows < 5 * count and span > 10 * count):
        edges = np.quantile(np.array(numbers, np.float64), [1 / 3, 2 / 3], method="nearest")
        low, high = (value_text(float(f"{edge:.3g}")) for edge in edges)
        raise InputError(
            f"{attribute.name!r} has {count:,} different numbers in {rows_text(rows)}, and each "
            f"would be a group. Compare bands, as in {flag} {attribute.name}:"
            f"{low},{high}, or pass --as-is {attribute.name} if they are codes."
        )


def vet_labels(
    column: str,
    values: Sequence[Value | None],
    labels: Sequence[int | None],
    codes: Ints,
    favoured: Bools,
) -> list[Assumption]:
    """Where several values count as unfavourable, one may be another spelling of the favourable.

    `labels` has each value's label. `codes` and `favoured` are by row, for some of the rows.
    """
    good, bad = ([at for at, label in enumerate(labels) if label == own] for own in (1, 0))
    if len(bad) < 2:
        return []
    rows = np.bincount(codes, minlength=len(values))
    shares = np.bincount(codes, favoured, len(values)) / np.maximum(rows, 1)
    wanted, high = values[good[0]], shares[good].max()
    low = min((shares[at] for at in bad if rows[at] >= _LEAST_ROWS), default=high)
    twins = [values[at] for at in bad if plain(values[at] or "") == plain(wanted or "")]
    alike = [
        values[at]
        for at in bad
        if rows[at] >= _LEAST_ROWS and 4 * (high - shares[at]) < high - low and high - low > 0.2
    ]
    if not (suspects := twins or alike):
        return []
    doubt = (
        f"The label {listing(suspects)} in {column!r} counts as unfavourable, but "
        f"{'is spelt almost as' if twins else 'the model treats its rows like those of'} "
        f"{wanted!r}. Spell them alike if they are one, or else pass --as-is {column}."
    )
    what = f"The label {listing(suspects)} is unfavourable."
    return [Assumption("outcome", what, f"--as-is {column}", doubt, is_refuted=bool(twins))]
