"""Any column of the table as a few bins and levels, whether or not a model reads it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from fairverify._binding.columns import Column, table_columns
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.groups import names_a_key
from fairverify._binding.people import People
from fairverify._engines.segments.axes import Axis
from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints, narrow
from fairverify._ir.variables import Categorical
from fairverify._models.prediction.rows import cores
from fairverify._sources.tables.table import Table

Made = TypeVar("Made")

# The most values that are held as floats at once.
_VALUES_A_PASS = 50_000_000
_FEWEST_IDENTIFIERS, _SHORTEST_ACCOUNT, _NEARLY_ALL = 50, 7, 0.95


@dataclass(frozen=True, eq=False)
class Binned(Axis):
    """A number's bins, or a category's levels. The last code is for rare levels, if any are."""

    name: str
    # The names of the single levels. None is missing.
    names: tuple[str | None, ...]
    # For each border between bins, the greatest value below it and the least above.
    borders: tuple[tuple[float, float], ...] = ()
    # Each bin's value, if none holds more than one.
    values: tuple[float, ...] = ()
    is_identifier: bool = False
    # Where the numbers are only places in this list.
    dates: tuple[str, ...] = ()


def attribute_columns(dataset: Dataset) -> set[str]:
    """Find the columns that hold a sensitive attribute, in either encoding, or restate it."""
    table, problem, found = dataset.table, dataset.problem, set[str]()
    for attribute in problem.attributes:
        levels = table.under(attribute.name)
        found.update(column for column in levels if levels[column] in attribute.values)
        variables = [problem.model.variables[index].name for index in attribute.variables]
        found.update(filter(None, map(table.find, [attribute.name, *variables])))
    return found


def from_columns(
    people: People, names: Sequence[str], notes: list[str], make: Callable[[Column], Made]
) -> list[Made]:
    """Make something of these people's values in each column, a few columns at a time."""
    table = people.dataset.table
    size = people.dataset.problem.size
    found = list[Made]()
    step, rows = max(_VALUES_A_PASS // size, 1), people.rows
    with ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(names), step):
            columns = _readable(table, names[start : start + step], notes)
            kept = (c if len(rows) == size else replace(c, values=c.values[rows]) for c in columns)
            found += pool.map(make, kept)
    return found


def binned(people: People, bins: int, least: int, column: Column) -> Binned:
    """Bin a number, or list a category's levels. Those of under `least` people are joined."""
    if not isinstance(column.variable, Categorical):
        return _of_numbers(column, bins, people.dataset.table, head_counts(people))
    levels = [*map(str, column.variable.categories), None]
    codes = np.nan_to_num(column.values, nan=len(levels) - 1).astype(np.intp)
    return of_levels(column.name, codes, levels, least, head_counts(people))


def head_counts(people: People) -> Floats | None:
    """Give the people that each row stands for, or None where it is one each."""
    problem = people.problem
    is_counted = problem.is_counted and problem.weights is not None
    return np.asarray(problem.weights, np.float64) if is_counted else None


def _readable(table: Table, names: Sequence[str], notes: list[str]) -> Iterator[Column]:
    """Skip the columns that cannot be read. Nothing has checked those that no model reads."""
    try:
        yield from table_columns(table, names)
    except InputError as error:
        if len(names) == 1:
            notes.append(f"The column {names[0]!r} was skipped. {error}")
        else:
            for name in names:
                yield from _readable(table, [name], notes)


def of_levels(
    name: str, codes: Ints, levels: Sequence[str | None], least: int, heads: Floats | None
) -> Binned:
    people = np.bincount(codes, heads, len(levels))
    is_named = people >= max(least, 1)
    count = int(is_named.sum())
    recoded = narrow(np.where(is_named, is_named.cumsum() - 1, count), count + 1).take(codes)
    names = tuple(itertools.compress(levels, is_named))
    is_identifier = _identifies(name, int(np.count_nonzero(people)), people.sum(), has_form=True)
    size = int(recoded.max()) + 1
    return Binned(recoded, 0, count, size, name, names, is_identifier=is_identifier)


def _of_numbers(column: Column, bins: int, table: Table, heads: Floats | None) -> Binned:
    """Bin at each quantile, so that a value that fills several, such as a gain of 0, ends a bin."""
    values = column.values
    is_missing = np.isnan(values)
    is_finite = np.isfinite(values)
    distinct, people = np.unique(values[is_finite], return_counts=True)
    if heads is not None:
        people = np.bincount(distinct.searchsorted(values[is_finite]), heads[is_finite])
    # The first distinct value of each bin but the lowest.
    above = np.arange(1, len(distinct))
    if len(distinct) > bins:
        ends = people.cumsum().searchsorted(np.arange(1, bins) * people.sum() // bins, "right")
        above = np.unique(np.minimum(ends + 1, len(distinct) - 1))
    count = len(above) + (not is_missing.all())
    names = (None,) * bool(is_missing.any())
    codes = np.zeros(len(values), np.min_scalar_type(count))
    for start in distinct[above]:
        codes += values >= start
    codes[is_missing], is_float32 = count, column.name in table.float32_columns

    def printed(numbers: Floats) -> list[float]:
        own = replace(column, values=numbers)
        return [*map(float, (own.as_printed() if is_float32 else own).values)]

    borders = tuple(zip(printed(distinct[above - 1]), printed(distinct[above]), strict=True))
    are_single = len(distinct) <= bins and (is_finite | is_missing).all()
    has_form = column.whole and len(distinct) > 0 and _look_like_keys(distinct)
    is_key = column.whole and _identifies(column.name, len(distinct), people.sum(), has_form)
    singles = tuple(printed(distinct)) if are_single else ()
    axis = codes, count, len(names), count + len(names)
    return Binned(*axis, column.name, names, borders, singles, is_key)


def _look_like_keys(ordered: Floats) -> bool:
    """Whether whole numbers run in sequence, or are all of one great length."""
    shortest, longest = (len(str(int(end))) for end in ordered[[0, -1]])
    return bool(np.ptp(ordered) < 2 * len(ordered)) or shortest == longest >= _SHORTEST_ACCOUNT


def _identifies(name: str, distinct: int, people: float, has_form: bool) -> bool:
    """Whether it is a key. Amounts can all differ too, so it needs a key's form or name."""
    is_named = names_a_key(name) and distinct * 50 >= people
    is_unique = has_form and distinct >= _NEARLY_ALL * people
    return distinct >= _FEWEST_IDENTIFIERS and bool(is_named or is_unique)
