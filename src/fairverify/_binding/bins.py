"""Any column of the table as a few bins and levels, and conditions on those for `--given`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from fairverify._binding.columns import Column, table_columns
from fairverify._binding.cuts import shortest
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.groups import names_a_key
from fairverify._binding.people import People
from fairverify._engines.segments.axes import Axis, Span
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints, narrow
from fairverify._ir.model import RecordedModel
from fairverify._ir.variables import Categorical, Numeric, value_text
from fairverify._models.prediction.rows import cores
from fairverify._options import Options
from fairverify._sources.conditions import as_dates, quoted, quoted_name
from fairverify._sources.tables.table import Table

Made = TypeVar("Made")
# The most values that are held as floats at once.
_VALUES_A_PASS = 50_000_000
_FEWEST_IDENTIFIERS, _SHORTEST_ACCOUNT, _NEARLY_ALL = 50, 7, 0.95
# A column restates another if each gives the other away for this share of the rows.
_RESTATES = 0.999
# A value that so many people share identifies nobody.
_CROWD = 30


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


def searched_columns(
    people: People, options: Options, least: int, notes: list[str]
) -> tuple[list[Binned], list[Binned]]:
    """Read the columns of `--by`, or else all that can describe a segment.

    The second list has the single values that the first hides, such as a branch's number in a bin.
    """
    dataset, problem, table = people.dataset, people.problem, people.dataset.table
    taken = {dataset.label, dataset.weight, *attribute_columns(dataset)}
    if isinstance(problem.model, RecordedModel):
        taken.add(problem.model.column)
    named = [*dict.fromkeys(table.require(name, "--by") for name in options.segments.by)]
    if clash := taken.intersection(named):
        raise InputError(
            f"--by names {listing(clash)}, which holds the groups, the outcome or the counts. Name "
            "columns that describe people."
        )
    names = named or [name for name in table.columns if name not in taken | table.unnamed]
    read = partial(_read, people, options.segments.bins, least)
    columns = from_columns(people, names, notes, read)
    roles = [attribute.codes for attribute in problem.attributes] + [people.favoured.view(np.int8)]
    roles += [] if problem.labels is None else [problem.labels]
    skipped: dict[str, list[Binned]] = {}
    for column, _ in columns:
        if not named and column.is_identifier:
            reason = "they identify people"
        elif not named and any(_restates(column, codes) for codes in roles):
            reason = "they restate an attribute, the label or the decision"
        else:
            reason = "" if column.spans else f"no value sets {least:,} people apart"
        skipped.setdefault(reason, []).append(column)
    kept = skipped.pop("", [])
    for reason, left_out in skipped.items():
        notes.append(f"Not searched, since {reason}: {listing(c.name for c in left_out)}.")
    if not kept:
        raise InputError(" ".join(["No column is left to make segments of.", *notes]))
    return kept, [singles for _, singles in columns if singles and singles.spans]


def _read(people: People, bins: int, least: int, column: Column) -> tuple[Binned, Binned | None]:
    variable, found = column.variable, binned(people, bins, least, column)
    if isinstance(variable, Categorical):
        dates = as_dates(variable.categories) if len(variable.categories) > bins else None
        if dates is not None and (dates[:-1] < dates[1:]).all():
            places = binned(people, bins, least, replace(column, variable=Numeric(column.name, ())))
            found = replace(places, dates=tuple(map(str, variable.categories)))
        elif not found.is_identifier:
            return found, None
        return found, binned(people, bins, max(least, _CROWD), column)
    return found, None if found.values else _whole_numbers(people, max(least, _CROWD), column)


def _whole_numbers(people: People, least: int, column: Column) -> Binned:
    """Make a level of each that enough people have. The last code is for all other rows."""
    is_whole = (column.values == np.rint(column.values)) & (abs(column.values) < 2**53)
    held = column.values[is_whole].astype(np.int64)
    # Most lie close together, and need no sorting.
    if len(held) and np.ptp(held) < len(held):
        numbers, places = np.arange(held.min(), held.max() + 1), held - held.min()
    else:
        numbers, places = np.unique(held, return_inverse=True)
    heads = head_counts(people)
    is_named = np.bincount(places, None if heads is None else heads[is_whole]) >= least
    count = int(is_named.sum())
    codes = np.full(len(is_whole), count, np.min_scalar_type(count))
    codes[is_whole] = np.where(is_named, is_named.cumsum() - 1, count).take(places)
    return Binned(
        codes, 0, count, count + 1, column.name, (), values=(*numbers[is_named].tolist(),)
    )


def _restates(column: Binned, codes: Ints) -> bool:
    size = int(codes.max()) + 2
    if not 2 <= column.bins + column.levels <= size:
        return False
    pairs = column.codes.astype(np.intp) * size + codes + 1
    table = np.bincount(pairs, minlength=column.size * size).reshape(-1, size)[:, 1:]
    matched = min(table.max(axis=axis, initial=0).sum() for axis in (0, 1))
    # Two columns that are both nearly constant match too, so the commonest pair does not count.
    return bool(matched - table.max(initial=0) > _RESTATES * (table.sum() - table.max(initial=0)))


def condition(column: Binned, span: Span) -> str:
    name, (first, last) = quoted_name(column.name), span
    if first == last < len(column.values):
        return f"{name} == {_number(column, column.values[first], column.values[first])}"
    if first >= column.bins:
        level = column.names[first - column.bins]
        return f"{name} is missing" if level is None else f"{name} == " + quoted("'", level)
    above = _number(column, *column.borders[first - 1]) if first else None
    if last == len(column.borders):
        return f"{name} > {above}" if above else f"{name} is not missing"
    up_to = f"{name} <= {_number(column, *column.borders[last])}"
    return f"{above} < {up_to}" if above else up_to


def _number(column: Binned, below: float, above: float) -> str:
    if column.dates:
        return quoted("'", column.dates[int(below)])
    return value_text(shortest(below, above))
