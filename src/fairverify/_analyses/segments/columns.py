"""The columns that are searched, and their conditions in the language of `--given`."""

import numpy as np

from fairverify._binding.bins import Binned, attribute_columns, read_binned
from fairverify._binding.people import People
from fairverify._engines.segments.axes import Span
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import RecordedModel
from fairverify._options import Options
from fairverify._sources.conditions import quoted, quoted_name

# A column restates another if each gives the other away for this share of the rows.
_RESTATES = 0.999


def searched_columns(
    people: People, options: Options, least: int, notes: list[str]
) -> list[Binned]:
    """Read the columns of `--by`, or else all that can describe a segment."""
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
    columns = read_binned(people, names, options.segments.bins, least, notes)
    roles = [attribute.codes for attribute in problem.attributes] + [people.favoured.view(np.int8)]
    roles += [] if problem.labels is None else [problem.labels]
    skipped: dict[str, list[Binned]] = {}
    for column in columns:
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
    return kept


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
    name = quoted_name(column.name)
    first, last = span
    if first >= column.bins:
        level = column.names[first - column.bins]
        return f"{name} is missing" if level is None else f"{name} == " + quoted("'", level)
    if first == last and column.values:
        return f"{name} == {value_text(column.values[first])}"
    above = _cut(*column.borders[first - 1]) if first else None
    up_to = _cut(*column.borders[last]) if last < len(column.borders) else None
    if above and up_to:
        return f"{above} < {name} <= {up_to}"
    return (
        f"{name} > {above}"
        if above
        else f"{name} <= {up_to}"
        if up_to
        else f"{name} is not missing"
    )


def _cut(below: float, above: float) -> str:
    """Write the shortest number from `below` to just under `above`."""
    rounded = (float(f"{x:.{digits}g}") for digits in range(1, 18) for x in (below, above))
    return value_text(next(cut for cut in rounded if below <= cut < above) + 0.0)
