"""`--unknown`: values of a sensitive column that stand for no group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.columns import read_numbers
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling


def with_unknown(
    attributes: list[Attribute], roles: Roles, texts: Sequence[str], notes: ReadingNotes
) -> list[Attribute]:
    """Each text is `ATTRIBUTE=VALUE`, or a bare value that applies to every attribute."""
    result, names = [], [attribute.name for attribute in attributes]
    asked = {text: _parted(text, names) for text in texts}
    holders: dict[str, list[str]] = {text: [] for text in texts}
    is_missing = roles.table.spelling.is_missing
    for attribute, request in zip(attributes, roles.requests, strict=True):
        values = {t: value for t, (name, value) in asked.items() if name in (None, attribute.name)}
        if not any(map(is_missing, values.values())):
            notes.blanks[attribute.name] = attribute.codes == UNKNOWN
        keys, known = {text: _key(value) for text, value in values.items()}, attribute
        present = set(map(_key, attribute.values if keys else ()))
        if request.column and request.edges and keys:
            # A code such as 999 would otherwise fall in a band.
            (column,) = read_numbers(roles.table, [request.column]).values()
            numbers = [key for key in keys.values() if isinstance(key, float)]
            present = {number for number in numbers if (column == number).any()}
            known = replace(known, codes=np.where(np.isin(column, numbers), UNKNOWN, known.codes))
        elif keys:
            known = known.recoded([None if _key(v) in keys.values() else v for v in known.values])
        if keys and (known.codes == UNKNOWN).all():
            raise InputError(f"With --unknown {listing(keys)}, no {attribute.name!r} is known.")
        for text in (text for text, key in keys.items() if key in present):
            holders[text].append(attribute.name)
        result.append(known)
    if absent := [text for text in texts if not holders[text] and not is_missing(asked[text][1])]:
        notes.warnings.append(f"--unknown {listing(absent)} occurs in no sensitive column.")
    notes.guesses += [_in_several(t, found, texts) for t, found in holders.items() if found[1:]]
    return result


def _parted(text: str, names: Sequence[str]) -> tuple[str | None, str]:
    """The attribute that a text names, if any, and the value. Either may hold an `=` itself."""
    for place in (place for place, mark in enumerate(text) if mark == "="):
        for name in (name for name in names if folded(name) == folded(text[:place])):
            return name, text[place + 1 :].strip()
    return None, text


def _in_several(value: str, names: Sequence[str], texts: Sequence[str]) -> Assumption:
    """One attribute's code for unknown may be a real group of another."""
    others = [text for text in texts if text != value]
    alternatives = (
        Alternative(
            f"{name}={value} is a real group",
            {"unknown": (*others, *(f"{other}={value}" for other in names if other != name))},
        )
        for name in names
    )
    what = f"{value!r} is taken to mean unknown in each of {listing(names)}."
    return Assumption("groups", what, f"--unknown ATTRIBUTE={value}", alternatives=(*alternatives,))


def _key(text: str) -> str | float:
    number = Spelling().number(text)
    return folded(text) if number is None or number != number else number
