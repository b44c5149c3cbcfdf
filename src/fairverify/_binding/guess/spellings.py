"""Groups that may not be what they seem: lost, spelt in two ways, or the values of a measure."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.blocks import DROPPED_LEVEL
from fairverify._binding.groups import unknown_value
from fairverify._binding.guess import doubted, is_among
from fairverify._binding.guess.signs import plain
from fairverify._binding.pairing import Pairing
from fairverify._binding.schema import Caution, Finding, Note, rows_text
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Categorical
from fairverify._sources.names import folded
from fairverify._sources.source import grouped
from fairverify._sources.tables.values import Spelling

_MANY_GROUPS, _VERY_MANY_GROUPS = 20, 100
_RARE_ROWS = 10
# A smaller group can lack a column's values by chance.
_LEAST_LOST = 30


def vet_unknown(pairing: Pairing) -> Iterator[Finding]:
    """Say who is in no group. One attribute's code for that may be a real group of another."""
    scan, texts = pairing.scan, pairing.options.question.unknown
    for group in pairing.groups:
        name = group.attribute.name
        if group.request.column is None and pairing.named_blocks[name].has_dropped_level:
            yield Note(f"Rows with no 1 in the block {name!r} form the group {DROPPED_LEVEL!r}.")
        if count := int(np.count_nonzero(group.attribute.codes == UNKNOWN)):
            rows = scan.rows_text(count)
            yield Caution(f"{name!r} is unknown in {rows}, left out of every group.")
    for text in texts:
        names = [group.attribute.name for group in pairing.groups if text in group.unknown]
        meant = (unknown_value(text, group.attribute.name) for group in pairing.groups)
        if not names and not any(map(scan.table.spelling.is_missing, meant)):
            yield Caution(f"--unknown {text!r} occurs in no sensitive column.")
        if len(names) > 1:
            others = tuple(_as_a_group(text, name, names, texts) for name in names)
            what = f"{text!r} is taken to mean unknown in each of {listing(names)}."
            yield Assumption("groups", what, f"--unknown ATTRIBUTE={text}", alternatives=others)


def _as_a_group(value: str, name: str, names: Sequence[str], texts: Sequence[str]) -> Alternative:
    """Read a bare value of `--unknown` as unknown in all of `names` but one."""
    kept = [text for text in texts if text != value]
    kept += [f"{other}={value}" for other in names if other != name]
    return Alternative(f"{name}={value} is a real group", {"unknown": tuple(kept)})


def vet_spellings(pairing: Pairing) -> Iterator[Finding]:
    """Doubt two groups that differ only in typing, and point out initials and rare near misses."""
    for group in pairing.groups:
        column, values = group.request.column, group.attribute.values
        if not column or group.request.edges or pairing.is_settled(column):
            continue
        if twins := next((same[:2] for same in grouped(plain, values).values() if same[1:]), None):
            both = " and ".join(map(repr, twins))
            advice = f"{column!r} has both {both} as groups. Spell them alike if they are one"
            yield doubted("groups", f"{both} are different groups of {column!r}.", advice, column)
        elif len(values) <= _VERY_MANY_GROUPS:
            for value, meant in _near_misses(group.attribute):
                yield Caution(f"{column!r} has {value!r} as a group. It may stand for {meant!r}.")


def _near_misses(attribute: Attribute) -> Iterator[tuple[str, str]]:
    """Pair each initial with the one group that has it, and rare words with a common one."""
    values = attribute.values
    for letter in (value for value in values if len(value) == 1 and value.isalpha()):
        full = [each for each in values if len(each) > 2 and folded(each[0]) == folded(letter)]
        if len(full) == 1:
            yield letter, full[0]
    rows = dict(zip(values, _rows_by_group(attribute), strict=True))
    words = [value for value in values if len(value) > 3 and not re.search(r"\d", value)]
    for rare in (word for word in words if rows[word] < _RARE_ROWS):
        common = [w for w in words if rows[w] > 20 * rows[rare] and abs(len(w) - len(rare)) < 2]
        yield from ((rare, word) for word in get_close_matches(rare, common, 1, 0.75))


def _rows_by_group(attribute: Attribute, rows: Bools | slice = slice(None)) -> Ints:
    codes = attribute.codes[rows]
    return np.bincount(codes[codes != UNKNOWN], minlength=len(attribute.values))


def vet_given(pairing: Pairing) -> Iterator[Finding]:
    """Report the rows that `--given` leaves out for a gap or a spelling, and not for a value."""
    if (selection := pairing.roles.selection) is None:
        return
    for column in selection.columns:
        name, gaps = column.name, np.isnan(column.values) & ~selection.rows
        if gaps.any():
            yield Caution(
                f"--given leaves out {rows_text(int(gaps.sum()))} in which {name!r} is missing. "
                "A missing value fails every comparison."
            )
            for group in () if pairing.is_settled(name) else pairing.groups:
                yield from _lost_groups(group.attribute, name, gaps)
        if isinstance(column.variable, Categorical):
            values = column.variable.categories
            kept = {column.shown(code) for code in np.unique(column.values[selection.rows])}
            spelt = {plain(value) for value in kept if value is not None}
            if lost := [value for value in values if value not in kept and plain(value) in spelt]:
                yield Caution(
                    f"--given leaves out {listing(lost)} of {name!r}, but keeps a value that is "
                    "spelt almost alike. Spell them alike if they are one."
                )


def _lost_groups(attribute: Attribute, column: str, gaps: Bools) -> Iterator[Assumption]:
    rows = _rows_by_group(attribute)
    for code in np.flatnonzero((rows >= _LEAST_LOST) & (_rows_by_group(attribute, gaps) == rows)):
        group = f"{attribute.name}={attribute.values[code]}"
        sign = f"Nobody in {group} has a value of {column!r}, so --given leaves them all out."
        yield doubted("groups", f"Those in {group} do not matter.", f"{sign} Fill it in", column)


def refuse_measures(
    attributes: Sequence[Attribute], as_is: Sequence[str], flag: str = "--sensitive"
) -> None:
    """Stop where each value, as of an age in days or an income, would be about one person."""
    for attribute in attributes:
        name, count = attribute.name, len(attribute.values)
        if count <= _MANY_GROUPS or is_among(name, as_is):
            continue
        numbers = np.array([Spelling().number(value) for value in attribute.values], np.float64)
        rows = int(np.count_nonzero(attribute.codes != UNKNOWN))
        signs = count > _VERY_MANY_GROUPS, rows < 3 * count, (np.rint(numbers) != numbers).any()
        is_spread = 4 * rows < 5 * count and np.ptp(numbers) > 10 * count
        if (sum(signs) > 1 or is_spread) and not np.isnan(numbers).any():
            edges = np.quantile(numbers, [1 / 3, 2 / 3], method="nearest")
            low, high = (value_text(float(f"{edge:.3g}")) for edge in edges)
            raise InputError(
                f"{name!r} has {count:,} different numbers in {rows_text(rows)}, and each would be "
                f"a group. Compare bands, as in {flag} {name}:{low},{high}, or pass --as-is {name} "
                "if they are codes."
            )
