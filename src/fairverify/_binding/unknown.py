"""`--unknown`: values of a sensitive column that stand for no group."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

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
    if not texts:
        return attributes
    keys = {_key(text): text for text in texts}
    found: set[str | float] = set()
    result = []
    for attribute, request in zip(attributes, roles.requests, strict=True):
        numbers = [key for key in keys if isinstance(key, float)]
        if request.column and request.edges and numbers:
            # A code such as 999 would otherwise fall in a band.
            (values,) = read_numbers(roles.table, [request.column]).values()
            found.update(number for number in numbers if (values == number).any())
            codes = np.where(np.isin(values, numbers), UNKNOWN, attribute.codes)
            result.append(replace(attribute, codes=codes))
        else:
            found.update(map(_key, attribute.values))
            kept = [at for at, value in enumerate(attribute.values) if _key(value) not in keys]
            result.append(_keeping(attribute, kept))
        if (result[-1].codes == UNKNOWN).all():
            raise InputError(f"With --unknown {listing(texts)}, no {attribute.name!r} is known.")
    is_missing = roles.table.spelling.is_missing
    if absent := [text for key, text in keys.items() if key not in found and not is_missing(text)]:
        notes.warnings.append(f"--unknown {listing(absent)} occurs in no sensitive column.")
    return result


def _key(text: str) -> str | float:
    number = Spelling().number(text)
    return folded(text) if number is None or number != number else number


def _keeping(attribute: Attribute, kept: Sequence[int]) -> Attribute:
    # The last place is for the rows that were unknown already.
    new_codes = np.full(len(attribute.values) + 1, UNKNOWN, attribute.codes.dtype)
    new_codes[kept] = np.arange(len(kept))
    values = tuple(attribute.values[at] for at in kept)
    boxes = tuple(attribute.boxes[at] for at in kept)
    return Attribute(attribute.name, values, boxes, new_codes[attribute.codes])
