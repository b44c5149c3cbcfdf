"""Cells for columns of categories, whether the model encodes them itself or takes dummies."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fairverify._binding.scan import Scan
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Value
from fairverify._sources.names import folded, skeleton
from fairverify._sources.source import grouped
from fairverify._sources.tables.values import Spelling

# What pandas and polars append to the dummy for missing values.
_MISSING_LEVELS = ("nan", "null", "<NA>")


def value_cells(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[int]:
    """Give the cell of each distinct value. A known category stays one even if it looks missing."""
    return [
        cell
        if cell is not None
        else (variable.missing if spelling.is_missing(value) else variable.unseen)
        for value, cell in zip(values, spelling.match(values, variable.categories), strict=True)
    ]


def as_categories(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[Any]:
    """Give each value as the model gets it: its category, NaN if missing, or else itself."""
    has_numbers = not any(isinstance(category, str) for category in variable.categories)
    unseen = [
        number if has_numbers and (number := spelling.number(value)) is not None else value
        for value in values
    ]
    known = dict(enumerate(variable.categories)) | {variable.missing: math.nan}
    return list(map(known.get, value_cells(variable, values, spelling), unseen))


def dummy_variable(
    column: str, levels: Mapping[str, str], scan: Scan, *, underscored: bool
) -> tuple[Categorical, list[int]]:
    """Make one variable of a raw column, and give the cell of each of its distinct values.

    `levels` has the model's input for each level. Values that have none become further categories.
    """
    values, spelling = scan.coded[column].values, scan.table.spelling
    texts = [None if v is None or spelling.is_missing(v) else value_text(v) for v in values]
    # The text "nan", as `astype(str)` leaves it, is a level like any other.
    gap = next((level for level in _MISSING_LEVELS if level in levels and level not in texts), None)
    known = [level for level in levels if level != gap]
    matched = _matched_levels(values, known, spelling, underscored=underscored)
    spare = {texts[code]: str(values[code]) for code, level in enumerate(matched) if level is None}
    spare.pop(None, None)
    if restored := _restored_levels(set(known).difference(matched), set(spare.values())):
        levels = {restored.get(level, level): name for level, name in levels.items()}
        return dummy_variable(column, levels, scan, underscored=underscored)

    categories = tuple(dict.fromkeys([*known, *filter(None, spare)]))
    cell_of = {category: cell for cell, category in enumerate(categories)}
    names = [text if level is None else level for text, level in zip(texts, matched, strict=True)]
    indicators = (*map(levels.get, categories), None, gap and levels[gap])
    variable = Categorical(column, categories, bool(gap) or None in names, False, indicators)
    return variable, [variable.missing if name is None else cell_of[name] for name in names]


def _matched_levels(
    values: Sequence[Value | None], levels: list[str], spelling: Spelling, *, underscored: bool
) -> list[str | None]:
    """Give each value's level. In a name, a number is text and a space may have been replaced."""
    numbers = [Spelling().number(level) for level in levels]
    as_numbers = [level if n is None else n for level, n in zip(levels, numbers, strict=True)]
    attempts = [spelling.match(values, levels)]
    if len(set(as_numbers)) == len(levels):
        attempts.append(spelling.match(values, as_numbers))
    if underscored:
        joined = [value.replace(" ", "_") if isinstance(value, str) else value for value in values]
        attempts.append(spelling.match(joined, levels))
    return [
        next((levels[place] for place in places if place is not None), None)
        for places in zip(*attempts, strict=True)
    ]


def _restored_levels(unset: set[str], spare: set[str]) -> dict[str, str]:
    """Give the value for each level whose name was cleaned, as boosters refuse `<` and `[`.

    `unset` are the levels that match no value, and `spare` the values left over.
    """
    restored: dict[str, str] = {}
    for key in (_blanked, _letters):
        levels = grouped(key, unset - restored.keys())
        for shared, texts in grouped(key, spare.difference(restored.values())).items():
            is_clear = shared and len(texts) == len(levels[shared]) == 1
            if is_clear and _may_give(texts[0], levels[shared][0]):
                restored[levels[shared][0]] = texts[0]
    return restored


def _blanked(text: str) -> str:
    """Replace each mark by one underscore, which keeps `<=50K` and `>50K` apart."""
    return re.sub(r"\W", "_", folded(text))


def _letters(text: str) -> str:
    """Drop all marks. A number gives nothing, since -1 is not 1, and 1.5 is not 15."""
    return "" if re.fullmatch(r"-?[\d.]+", text) else skeleton(text)


def _may_give(text: str, level: str) -> bool:
    """Whether cleaning, which takes marks away and may lower the case, can give this level."""
    is_same_case = re.sub(r"[\W_]", "", text) == re.sub(r"[\W_]", "", level)
    return marks(level) <= marks(text) and (is_same_case or level.islower())


def marks(text: str) -> set[str]:
    return set(re.findall(r"[^\w\s]", text))
