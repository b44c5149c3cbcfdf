"""A table's columns as variables that can be shared: no identifiers, and no rare values."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from fairverify._binding.columns import table_columns
from fairverify._binding.pairing import Pairing
from fairverify._binding.variables import Block
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Numeric, Value, value_text
from fairverify._populations.network import run_starts
from fairverify._sources.names import SEPARATORS, words
from fairverify._sources.tables.columns import encode
from fairverify._sources.tables.table import Coded, Table
from fairverify._sources.tables.values import LEADING_ZERO

_ROWS_TRIED = 2_000
_ID_WORDS = {
    *("id", "uid", "uuid", "ssn", "nin", "passport", "iban", "account", "number", "no", "key"),
    *("name", "surname", "firstname", "lastname", "email", "phone", "mobile", "address", "dob"),
}
# Columns of these things hold no people, though `Sales Manager` and `San Diego` look like names,
# and a district or a language may keep to one group.
_CATEGORY_WORDS = {
    *("job", "title", "occupation", "profession", "position", "role", "industry", "sector"),
    *("employer", "department", "school", "education", "degree", "language", "religion", "race"),
    *("city", "town", "county", "state", "province", "region", "country", "district", "area"),
    *("neighborhood", "neighbourhood", "tract", "zip", "zipcode", "postcode", "postal", "branch"),
    *("type", "status", "category", "group", "product", "purpose", "ethnicity", "nationality"),
}
# As in `city_name` and `branch_id`, which are named for the word before.
_LABEL_WORDS = {"name", "id", "code", "no", "number"}
# An address for mail, or the like of `Ann Lee`, `A. Lee` and `Lee, Ann`.
_PERSONAL = re.compile(r".+@.+|[^\W\d_a-z][^\s\d]*( [^\s\d]+){0,2} [^\W\d_a-z][^\s\d]*")
_FEWEST_IDS, _SHORTEST_ID = 20, 7
# The share of a group whose texts may be replaced for being rare.
_MOST_REPLACED = 0.01


@dataclass(frozen=True, eq=False)
class Listed:
    name: str
    # In order.
    values: Sequence[Value]
    # Each row's place among them. A missing value comes after the last.
    codes: Ints
    # 0/1 columns that it settles and that their names do not tie to it, each with its value.
    dummies: Mapping[str, Value] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        return isinstance(next(iter(self.values), None), str)

    def recoded(self, values: Sequence[Value], places: Ints) -> "Listed":
        """With other values, given the place among them of each present one."""
        return replace(self, values=values, codes=np.append(places, len(values)).take(self.codes))


def read_measures(table: Table, names: Sequence[str]) -> dict[str, Listed]:
    """Reads as floats, which is far quicker, the columns that start with many different numbers."""
    starts = {name: encode(table.head().stored(name)[:_ROWS_TRIED], name)[1] for name in names}
    varied = [name for name in names if 4 * len(starts[name]) > _ROWS_TRIED]
    read = table_columns(table, [name for name in varied if not _are_codes(starts[name], table)])
    numeric = (column for column in read if isinstance(column.variable, Numeric))
    return {column.name: _of_numbers(column.name, column.values, table) for column in numeric}


def of_column(name: str, coded: Coded, groups: Sequence[str], pairing: Pairing) -> Listed:
    """Lists any other column. `groups` are values even if they look like missing ones."""
    table, spelling = pairing.roles.table, pairing.roles.table.spelling
    written = [v if spelling.is_answer(v) or v in groups else None for v in coded.values]
    present = [value for value in written if value is not None]
    strays = [value for value in present if spelling.number(value) is None]
    if 0 < 2 * len(strays) < len(present):
        pairing.findings.warnings.append(
            f"{name!r} is written as text, since it holds {listing(strays, 3)} among its "
            "numbers. Correct that, or name it with --na if it means missing."
        )
    is_text = strays or _are_codes(present, table)
    # Whole numbers stay whole, since a long one would be another category as a float.
    if is_text or {*map(type, present)} == {int}:
        kept: list[Any] = [value_text(v) if is_text and v is not None else v for v in written]
        places = {value: place for place, value in enumerate(sorted({*kept} - {None}))}
        codes = np.array([places.get(value, len(places)) for value in kept], np.int32)
        return Listed(name, list(places), codes.take(coded.codes))
    numbers = _of_numbers(name, np.array([*map(spelling.number, written)], np.float64), table)
    are_truths = all(str(value).strip().lower() in ("true", "false") for value in present)
    values = [*map(bool, numbers.values)] if are_truths else numbers.values
    return Listed(name, values, numbers.codes.astype(np.int32).take(coded.codes))


def _are_codes(values: Sequence[Value | None], table: Table) -> bool:
    texts = (value for value in values if isinstance(value, str))
    return any(not table.spelling.untyped or LEADING_ZERO.match(text) for text in texts)


def _of_numbers(name: str, numbers: Floats, table: Table) -> Listed:
    """A float32 is listed as it prints. The file records the type, which restores it."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    if np.isinf(distinct).any():
        raise InputError(
            f"{name!r} holds an infinite value, which a population file cannot. Replace it, or "
            "list the other columns with --features."
        )
    if name in table.float32_columns:
        distinct = distinct.astype(np.float32).astype(str).astype(np.float64)
    return Listed(name, distinct[~np.isnan(distinct)].tolist(), codes)


def of_block(block: Block, taken: Sequence[str]) -> Listed:
    listed = _added(block.name, "level", taken, block.levels, block.codes)
    dummies = dict(zip(block.columns, block.levels, strict=False))
    spelt = {listed.name + mark + level: level for mark in SEPARATORS for level in block.levels}
    return listed if dummies.items() <= spelt.items() else replace(listed, dummies=dummies)


def of_bands(bands: Attribute, column: Listed, taken: Sequence[str]) -> Listed:
    """Numbers that `--unknown` names are kept apart from the missing ones too."""
    is_named = (bands.codes == UNKNOWN) & (column.codes < len(column.values))
    codes = np.where(is_named, len(bands.values), bands.codes.astype(np.int32))
    return _added(column.name, "band", taken, (*bands.values, "unknown"), codes)


def _added(
    name: str, suffix: str, taken: Sequence[str], values: Sequence[str], codes: Ints
) -> Listed:
    """A variable that is no column, under a name that none has."""
    while name in taken:
        name += f"_{suffix}"
    return Listed(name, values, np.where(codes == UNKNOWN, len(values), codes))


@dataclass(frozen=True, eq=False)
class Crowd:
    """The people whom a file describes. Each value that it lists has at least `least` of them."""

    # By row: its group or UNKNOWN, and how many people it stands for, or 0 if it is left out.
    groups: Ints
    people: Floats
    least: int
    # For each attribute, its code by row.
    attributes: Sequence[Ints]

    def holders(self, column: Listed) -> Floats:
        """How many people have each of a column's values."""
        return np.bincount(column.codes, self.people, len(column.values) + 1)[:-1].astype(float)

    def only_held(self, column: Listed) -> Listed:
        """Drops the values that none of them has, which a condition could else name."""
        is_held = self.holders(column) > 0
        places = np.maximum(is_held.cumsum() - 1, 0)
        return column.recoded(list(compress(column.values, is_held.tolist())), places)

    def is_identifier(self, column: Listed) -> bool:
        """Goes by its name, its form and how it repeats, since a person may have many rows."""
        values: Sequence[Any] = column.values
        if len(values) < _FEWEST_IDS:
            return False
        if column.is_text and 2 * len(values) > self.people.sum():
            return True
        if _names_a_category(column.name):
            return False
        if not _ID_WORDS.isdisjoint(words(column.name)[-1:]):
            return True
        if not column.is_text:
            are_long = len(str(int(values[0]))) == len(str(int(values[-1]))) >= _SHORTEST_ID
            return are_long and all(float(value).is_integer() for value in values)
        are_personal = 3 * sum(1 for text in values if _PERSONAL.fullmatch(text)) > 2 * len(values)
        return are_personal or any(_settles(column, codes) for codes in self.attributes)

    def with_common_texts(self, column: Listed) -> Listed | None:
        """Counts each rare text as the commonest one. None if that would change a group much."""
        is_rare = (holders := self.holders(column)) < self.least
        if not is_rare.any():
            return column
        groups = np.maximum(self.groups, 0)
        replaced = np.bincount(groups, self.people * np.append(is_rare, 0)[column.codes])
        is_much = (replaced > _MOST_REPLACED * np.bincount(groups, self.people)).any()
        if is_much or holders.max() < self.least:
            return None
        places = np.where(is_rare, holders.argmax(), np.arange(len(holders)))
        return self.only_held(column.recoded(column.values, places))

    def with_common_numbers(
        self, column: Listed, most: int | None, bands: Ints | None
    ) -> Listed | None:
        """Merges neighbouring numbers into runs of enough people, and into about `most` runs.

        No run holds two of the rows' `bands`. None if too few people have a number at all.
        """
        holders = self.holders(column)
        size = max(self.least, holders.sum() / most if most and len(holders) > most else 0)
        if (holders >= size).all():
            return column
        if holders.sum() < self.least:
            return None
        band_of = np.zeros(len(holders) + 1, np.intp)
        if bands is not None:
            band_of[column.codes[self.people > 0]] = bands[self.people > 0]
        runs = []
        for band in np.split(np.arange(len(holders)), np.flatnonzero(np.diff(band_of[:-1])) + 1):
            runs += np.split(band, [*run_starts(holders[band], size, self.least)])
        numbers = np.array(column.values)
        values = [self._stand_in(numbers[run], holders[run]) for run in runs]
        return column.recoded(values, np.repeat(np.arange(len(runs)), [*map(len, runs)]))

    def _stand_in(self, numbers: Floats, holders: Floats) -> Value:
        """A run's median if enough people have it, or else a round number near its mean."""
        middle = holders.cumsum().searchsorted(holders.sum() / 2)
        value: Value = numbers[middle].item()
        if holders[middle] >= self.least or numbers.dtype == np.bool_ or len(numbers) == 1:
            return value
        low, high, mean = numbers[0], numbers[-1], float(numbers @ holders / holders.sum())
        coarsest = -math.ceil(math.log10(high - low))
        rounded = (round(mean, digits) for digits in range(coarsest, coarsest + 3))
        return next((number for number in rounded if low <= number <= high), mean)


def _names_a_category(name: str) -> bool:
    """True of `job_title` and `city_name`, but not of `branch_manager` or `account_title`."""
    nouns = [word for word in words(name) if word not in _LABEL_WORDS]
    return not _CATEGORY_WORDS.isdisjoint(nouns[-1:]) and _ID_WORDS.isdisjoint(nouns)


def _settles(column: Listed, attribute: Ints) -> bool:
    """Whether the rows of each value all agree on an attribute that varies, as one person's do."""
    known = (attribute != UNKNOWN) & (column.codes < len(column.values))
    codes, groups = column.codes[known], attribute[known]
    group_of = np.zeros(len(column.values), groups.dtype)
    group_of[codes] = groups
    return bool((group_of[codes] == groups).all() and (groups != groups[:1]).any())
