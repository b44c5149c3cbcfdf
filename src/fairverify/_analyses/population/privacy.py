"""Keeps identifiers, and values that only a few people have, out of a population file."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from fairverify._analyses.population.columns import Listed
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._populations.network import run_starts
from fairverify._sources.names import words

_ID_WORDS = {
    *("id", "uid", "uuid", "ssn", "nin", "passport", "iban", "account", "number", "no", "key"),
    *("name", "surname", "firstname", "lastname", "email", "phone", "mobile", "address", "dob"),
}
# An address for mail, or the like of `Ann Lee`, `A. Lee` and `Lee, Ann`.
_PERSONAL = re.compile(r".+@.+|[^\W\d_a-z][^\s\d]*( [^\s\d]+){0,2} [^\W\d_a-z][^\s\d]*")
_FEWEST_IDS, _SHORTEST_ID = 20, 7
# The share of a group whose texts may be replaced for being rare.
_MOST_REPLACED = 0.01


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
        if not _ID_WORDS.isdisjoint(words(column.name)[-1:]):
            return True
        if not column.is_text:
            are_long = len(str(int(values[0]))) == len(str(int(values[-1]))) >= _SHORTEST_ID
            return are_long and all(float(value).is_integer() for value in values)
        are_personal = 3 * sum(1 for text in values if _PERSONAL.fullmatch(text)) > 2 * len(values)
        are_many = 2 * len(values) > self.people.sum()
        return are_personal or are_many or any(_settles(column, a) for a in self.attributes)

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


def _settles(column: Listed, attribute: Ints) -> bool:
    """Whether the rows of each value all agree on an attribute that varies, as one person's do."""
    known = (attribute != UNKNOWN) & (column.codes < len(column.values))
    codes, groups = column.codes[known], attribute[known]
    group_of = np.zeros(len(column.values), groups.dtype)
    group_of[codes] = groups
    return bool((group_of[codes] == groups).all() and (groups != groups[:1]).any())
