"""Keeps identifiers, and values that only a few people have, out of a population file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fairverify._analyses.population.columns import Listed
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Value
from fairverify._sources.names import words

_ID_WORDS = {
    *("id", "uid", "uuid", "ssn", "nin", "passport", "iban", "account", "number", "no", "key"),
    *("name", "surname", "firstname", "lastname", "email", "phone", "mobile", "address", "dob"),
}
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

    def holders(self, column: Listed) -> Floats:
        """How many people have each of a column's values."""
        return np.bincount(column.codes, self.people, len(column.values) + 1)[:-1].astype(float)

    def only_held(self, column: Listed) -> Listed:
        """Without the values that none of them has, which a condition could else name."""
        is_held = self.holders(column) > 0
        places = np.maximum(is_held.cumsum() - 1, 0)
        return column.recoded(list(compress(column.values, is_held.tolist())), places)

    def is_identifier(self, column: Listed) -> bool:
        """By its name or its form, since a person may have many rows."""
        if len(column.values) < _FEWEST_IDS:
            return False
        first, last = column.values[0], column.values[-1]
        if not _ID_WORDS.isdisjoint(words(column.name)[-1:]):
            return True
        if isinstance(first, str) or isinstance(last, str):
            return "@" in str(first) or 2 * len(column.values) > self.people.sum()
        are_long = len(str(int(first))) == len(str(int(last))) >= _SHORTEST_ID
        return are_long and all(float(value).is_integer() for value in column.values)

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

    def with_common_numbers(self, column: Listed, most: int | None, bands: Ints) -> Listed | None:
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
        band_of[column.codes[self.people > 0]] = bands[self.people > 0]
        numbers, values, places = np.array(column.values), list[Value](), np.zeros_like(band_of[1:])
        for band in np.split(np.arange(len(holders)), np.flatnonzero(np.diff(band_of[:-1])) + 1):
            for run in self._runs(band, holders[band].cumsum(), size):
                places[run] = len(values)
                values.append(self._stand_in(numbers[run], holders[run]))
        return column.recoded(values, places)

    def _runs(self, codes: Ints, so_far: Floats, size: float) -> Iterator[Ints]:
        start = 0
        while start < len(codes):
            stop = int(so_far.searchsorted((so_far[start - 1] if start else 0) + size)) + 1
            if stop >= len(codes) or so_far[-1] - so_far[stop - 1] < self.least:
                stop = len(codes)
            yield codes[start:stop]
            start = stop

    def _stand_in(self, numbers: Floats, holders: Floats) -> Value:
        """A run's median if enough people have it, or else a round number near its mean."""
        middle = holders.cumsum().searchsorted(holders.sum() / 2)
        value: Value = numbers[middle].item()
        if holders[middle] >= self.least or numbers.dtype == np.bool_:
            return value
        low, high, mean = numbers[0], numbers[-1], float(numbers @ holders / holders.sum())
        coarsest = -math.ceil(math.log10(high - low))
        rounded = (round(mean, digits) for digits in range(coarsest, coarsest + 3))
        return next((each for each in rounded if low <= each <= high), mean)
