"""Cells for columns of categories, whether the model encodes them itself or takes dummies."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fairverify._binding.scan import Scan
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Value
from fairverify._sources.names import folded, skeleton
from fairverify._sources.source import grouped
from fairverify._sources.tables.values import Spelling

# What pandas and polars append to the dummy for missing values.
_MISSING_LEVELS = ("nan", "null", "<NA>")
# Cleaning a name may spell these out, as in `lt45k` for `<45k`.
_SYMBOL = re.compile(r"[<>=+%&]")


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
    unset = {level: levels[level] for level in set(known).difference(matched)}
    if restored := _restored_levels(column, unset, spare.values()):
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


def _restored_levels(column: str, unset: Mapping[str, str], spare: Iterable[str]) -> dict[str, str]:
    """Give the value for each level whose name was cleaned, as boosters refuse `<` and `[`.

    `unset` has the inputs of the levels that match no value, and `spare` the values left over.
    """

    def unclear(levels: list[str], texts: list[str]) -> InputError:
        return InputError(
            f"The model's input {listing(map(unset.get, levels))} looks like a dummy of {column!r} "
            f"with a cleaned name, but it is not clear whether it stands for {listing(texts)}. Add "
            "the dummies to the table, under the model's names."
        )

    restored: dict[str, str] = {}
    left = set(spare)
    for key in (_blanked, _letters):
        levels = grouped(key, sorted(unset.keys() - restored.keys()))
        for shared, texts in grouped(key, sorted(left)).items():
            fitting = [each for each in levels[shared] if any(_may_give(t, each) for t in texts)]
            if shared and fitting:
                if len(texts) + len(levels[shared]) > 2:
                    raise unclear(fitting, texts)
                restored[fitting[0]] = texts[0]
                left.remove(texts[0])
    unmarked = sorted(level for level in unset if level not in restored and not _marks(level))
    for text in sorted(filter(_SYMBOL.search, left)):
        if near := [level for level in unmarked if skeleton(text) in skeleton(level)]:
            raise unclear(near, [text])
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
    return _marks(level) <= _marks(text) and (is_same_case or level.islower())


def _marks(text: str) -> set[str]:
    return set(re.findall(r"[^\w\s]", text))
