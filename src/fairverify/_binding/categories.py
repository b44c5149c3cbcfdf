"""Cells for columns of categories, whether the model encodes them itself or takes dummies."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairverify._binding.guess.dummies import restored_levels
from fairverify._binding.scan import Scan, refuse_missing
from fairverify._binding.schema import ReadingNotes, UnseenValue
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints, narrow
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Value
from fairverify._sources.names import folded
from fairverify._sources.tables.table import Coded
from fairverify._sources.tables.values import Spelling

# What pandas and polars append to the dummy for missing values.
MISSING_LEVELS = ("nan", "null", "<NA>")
_MOST_UNSEEN_LISTED = 20


def value_cells(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[int]:
    """The cell of each distinct value. A known category stays one even if it looks missing."""
    return [
        cell
        if cell is not None
        else (variable.missing if spelling.is_missing(value) else variable.unseen)
        for value, cell in zip(values, spelling.match(values, variable.categories), strict=True)
    ]


def as_categories(
    variable: Categorical, values: Sequence[Value | None], spelling: Spelling
) -> list[Any]:
    """Each value as the model gets it: its category, NaN if missing, or else itself."""
    has_numbers = not any(isinstance(category, str) for category in variable.categories)
    unseen = [
        number if has_numbers and (number := spelling.number(value)) is not None else value
        for value in values
    ]
    known = dict(enumerate(variable.categories)) | {variable.missing: math.nan}
    return list(map(known.get, value_cells(variable, values, spelling), unseen))


def category_cells(variable: Categorical, column: str, scan: Scan, findings: ReadingNotes) -> Ints:
    """Each row's cell, for a column that the model encodes itself."""
    coded, table = scan.coded[column], scan.table
    of_value = value_cells(variable, coded.values, table.spelling)
    cells = narrow(np.array(of_value), variable.size).take(coded.codes)
    if variable.missing in of_value:
        missing = cells == variable.missing
        if not variable.takes_missing and table.has_rows:
            raise refuse_missing(table, int(missing.argmax()), column)
        note_missing(column, int(missing.sum()), findings)
    codes = [code for code, cell in enumerate(of_value) if cell == variable.unseen]
    if unseen := _unseen(column, codes, variable.categories, scan):
        if not variable.takes_unseen and table.has_rows:
            raise InputError(
                f"{table.place(int((coded.codes == codes[0]).argmax()))}: column {column!r} holds "
                f"{_described(unseen[:1])}, which the model has never seen and refuses. "
                f"It knows {listing(variable.categories)}. Correct or remove such rows."
            )
        _report(column, unseen, "it treats them as unknown", findings)
    return cells


def note_missing(column: str, count: int, findings: ReadingNotes) -> None:
    findings.notes.append(
        f"{column!r} is missing in {findings.rows(count)}; the model's own rule for that applies."
    )


def dummy_variable(
    column: str, levels: Mapping[str, str], scan: Scan, findings: ReadingNotes, *, underscored: bool
) -> tuple[Categorical, Ints]:
    """A raw column as one variable, and the cell of each of its distinct values.

    `levels` has the model's input for each level.
    """
    coded, spelling = scan.coded[column], scan.table.spelling
    for_missing = next((levels[level] for level in MISSING_LEVELS if level in levels), None)
    known = [level for level in levels if levels[level] != for_missing]
    if for_missing and any(levels.get(str(v)) == for_missing for v in _present(coded, spelling)):
        # The text "nan", as `astype(str)` leaves it, is a level like any other.
        for_missing, known = None, list(levels)
    matched = match_levels(coded.values, known, spelling, underscored=underscored)
    spare = [value for value, at in zip(coded.values, matched, strict=True) if at is None]
    spare = [value for value in spare if not spelling.is_missing(value)]
    unmatched = {level: levels[level] for at, level in enumerate(known) if at not in matched}
    if restored := restored_levels(column, unmatched, spare, findings):
        levels = {restored.get(level, level): name for level, name in levels.items()}
        return dummy_variable(column, levels, scan, findings, underscored=underscored)
    others = [
        code
        for code, value in enumerate(coded.values)
        if matched[code] is None and not spelling.is_missing(value)
    ]
    unseen = _unseen(column, others, known, scan)
    if known and matched.count(None) == len(matched) and (len(others) > 1 or len(known) > 1):
        raise InputError(
            f"The model needs the feature {listing(levels.values())}, missing from "
            f"{scan.table.name}. The names look like dummies of {column!r}, but none of its values "
            f"({listing(coded.values, 4)}) matches. Add the columns that the model expects."
        )
    if len(unseen) == 1 and not unseen[0].resembles:
        which = f"{column!r} = {unseen[0].value!r}"
        which = which if _may_be_named(unseen[0]) else f"One value of {column!r}"
        findings.notes.append(f"{which} has no dummy, so it is read as the dropped level.")
    elif unseen:
        _report(column, unseen, "it has no dummy for them, so all are 0", findings)

    categories = (*known, *dict.fromkeys(value.value for value in unseen))
    cell_of = {category: cell for cell, category in enumerate(categories)}
    for code, value in zip(others, unseen, strict=True):
        matched[code] = cell_of[value.value]
    indicators = (*(levels.get(category) for category in known), *[None] * len(categories))
    variable = Categorical(
        column,
        categories,
        takes_missing=for_missing is not None or None in matched,
        indicators=(*indicators[: len(categories)], None, for_missing),
    )
    of_value = [variable.missing if cell is None else cell for cell in matched]
    cells = narrow(np.array(of_value), variable.size)
    if None in matched:
        rows = findings.rows(int((cells.take(coded.codes) == variable.missing).sum()))
        effect = f"{for_missing!r} is 1" if for_missing else "all its dummies are 0"
        findings.notes.append(f"{column!r} is missing in {rows}; there {effect}.")
    return variable, cells


def _present(coded: Coded, spelling: Spelling) -> list[Value | None]:
    return [value for value in coded.values if not spelling.is_missing(value)]


def match_levels(
    values: Sequence[Value | None], levels: list[str], spelling: Spelling, *, underscored: bool
) -> list[int | None]:
    """Levels are parts of names, so numbers in them are text and spaces may have been replaced."""
    numbers = [Spelling().number(level) for level in levels]
    as_numbers = [level if n is None else n for level, n in zip(levels, numbers, strict=True)]
    attempts = [spelling.match(values, levels)]
    if len(set(as_numbers)) == len(levels):
        attempts.append(spelling.match(values, as_numbers))
    if underscored:
        joined = [value.replace(" ", "_") if isinstance(value, str) else value for value in values]
        attempts.append(spelling.match(joined, levels))
    return [
        next((cell for cell in cells if cell is not None), None)
        for cells in zip(*attempts, strict=True)
    ]


def _unseen(column: str, codes: list[int], known: Sequence[Value], scan: Scan) -> list[UnseenValue]:
    if not codes:
        return []
    coded = scan.coded[column]
    counts = np.bincount(coded.codes, minlength=len(coded.values))
    similar = {folded(value_text(category)): value_text(category) for category in known}
    texts = [value_text("" if (value := coded.values[code]) is None else value) for code in codes]
    return [
        UnseenValue(column, text, int(counts[code]), similar.get(folded(text)))
        for code, text in zip(codes, texts, strict=True)
    ]


def _report(column: str, unseen: list[UnseenValue], effect: str, findings: ReadingNotes) -> None:
    named = filter(_may_be_named, unseen)
    ranked = sorted(named, key=lambda value: (not value.resembles, -value.rows, value.value))
    which = f": {_described(ranked)}" if ranked else ""
    findings.unseen += ranked[:_MOST_UNSEEN_LISTED]
    findings.warnings.append(
        f"{column!r} has values that the model has never seen, in "
        f"{findings.rows(sum(value.rows for value in unseen))}; {effect}{which}."
    )


def _may_be_named(value: UnseenValue) -> bool:
    """Reports are handed on, and a value that only one row has may be that person's name."""
    return value.rows > 1 or value.resembles is not None


def _described(unseen: list[UnseenValue]) -> str:
    parts = [
        repr(value.value) + (f" (did you mean {value.resembles!r}?)" if value.resembles else "")
        for value in unseen[:5]
    ]
    return ", ".join(parts) + (f" and {len(unseen) - 5:,} more" if len(unseen) > 5 else "")
