"""The columns that are searched, and their conditions in the language of `--given`."""

from dataclasses import replace
from functools import partial

import numpy as np

from fairverify._binding.bins import Binned, attribute_columns, binned, from_columns, head_counts
from fairverify._binding.columns import Column
from fairverify._binding.cuts import shortest
from fairverify._binding.people import People
from fairverify._engines.segments.axes import Span
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.model import RecordedModel
from fairverify._ir.variables import Categorical, Numeric, value_text
from fairverify._options import Options
from fairverify._sources.conditions import as_dates, quoted, quoted_name

# A column restates another if each gives the other away for this share of the rows.
_RESTATES = 0.999
# A value that so many people share identifies nobody.
_CROWD = 30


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
    columns = from_columns(
        people, names, notes, partial(_read, people, options.segments.bins, least)
    )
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
