"""Every column of the table as a few named values, whether or not the model reads it.

A number's cells will not do here: they are as fine or as coarse as the model happens to cut them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.scan import Scan, scan
from fairverify._errors import InputError
from fairverify._ir.arrays import Ints, narrow
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Categorical, Numeric
from fairverify._sources.tables.table import Table

# A column with more values than this is banded, or has its rare values joined.
_FEW_VALUES = 10
_MOST_VALUES, _LEAST_VALUE_ROWS = 100, 10


@dataclass(frozen=True, eq=False)
class ProxyColumn:
    name: str
    codes: Ints
    # For each code, a condition such as `relationship = Husband`. None stands for all rare values.
    conditions: tuple[str | None, ...]
    # Its index among the model's variables, if it is one.
    variable: int | None
    # What `--sensitive` takes to make groups of these values.
    request: str
    is_banded: bool = False


def read_columns(
    dataset: Dataset, notes: list[str], least_rows: int | None = None
) -> list[ProxyColumn]:
    """All but the label, the weight and the sensitive attributes. `notes` gains what is skipped.

    With `least_rows`, every value with that many rows is kept apart, however many there are.
    """
    columns = _as_they_are(dataset, notes)
    return [each if each.is_banded else _tidied(each, least_rows) for each in columns]


def _as_they_are(dataset: Dataset, notes: list[str]) -> list[ProxyColumn]:
    problem, columns = dataset.problem, []
    sensitive = {index for attribute in problem.attributes for index in attribute.variables}
    raw: dict[str, int | None] = {}
    for index, variable in enumerate(problem.model.variables):
        if index in sensitive:
            continue
        if isinstance(variable, Numeric):
            raw[dataset.schema.sources[variable.name].column] = index
        else:
            columns.append(_of_cells(variable, index, problem.cells[index]))
    raw.update(dict.fromkeys(_outside_the_model(dataset)))
    try:
        return columns + _read(dataset.table, raw, banded=True)
    except InputError:
        # Nothing has checked the columns that the model does not read, so they can hold anything.
        for name, index_of_name in raw.items():
            try:
                columns += _read_alone(dataset.table, name, index_of_name)
            except InputError as error:
                notes.append(f"The column {name!r} was skipped. {error}")
        return columns


def _outside_the_model(dataset: Dataset) -> list[str]:
    table = dataset.table
    taken = {dataset.label, dataset.weight, *dataset.table.unnamed}
    taken.update(source.column for source in dataset.schema.sources.values())
    taken.update(column for block in dataset.schema.blocks for column in block.columns)
    for attribute in dataset.problem.attributes:
        if column := table.find(attribute.name):
            taken.add(column)
        else:
            levels = table.under(attribute.name)
            taken.update(column for column in levels if levels[column] in attribute.values)
    return [column for column in dataset.table.columns if column not in taken]


def _read_alone(table: Table, name: str, variable: int | None) -> list[ProxyColumn]:
    try:
        return _read(table, {name: variable}, banded=True)
    except InputError:
        return _read(table, {name: variable}, banded=False)


def _read(table: Table, variables: Mapping[str, int | None], *, banded: bool) -> list[ProxyColumn]:
    if not variables:
        return []
    edges = {name: _band_edges(table, name) if banded else () for name in variables}
    requests = {name: SensitiveSpec(name, name, edges[name]) for name in variables if edges[name]}
    numbers = [(name, request.bands) for name, request in requests.items()]
    scanned = scan(table, numbers, [name for name in variables if name not in requests])
    return [
        _of_bands(requests[name], index, scanned)
        if name in requests
        else _of_values(name, index, scanned)
        for name, index in variables.items()
    ]


def _band_edges(table: Table, name: str) -> tuple[float, ...]:
    """Near the deciles of a column of many numbers, and none for any other column."""
    try:
        numbers = table.head().numbers(name)
    except InputError:
        return ()
    numbers = np.sort(numbers[np.isfinite(numbers)])
    distinct = np.unique(numbers)
    if len(distinct) <= _FEW_VALUES:
        return ()
    deciles = numbers[np.arange(1, _FEW_VALUES) * len(numbers) // _FEW_VALUES]
    # A value that fills several tenths, such as a gain of 0, must still end its band.
    above = np.minimum(distinct.searchsorted(deciles, side="right"), len(distinct) - 1)
    return tuple(_round_between(*distinct[at - 1 : at + 1].tolist()) for at in np.unique(above))


def _round_between(low: float, high: float) -> float:
    """A short number above `low` and up to `high`."""
    for digits in range(17):
        if high < 2**53 and low < (edge := round(high, digits)) <= high:
            return edge
    return high


def _of_bands(request: SensitiveSpec, variable: int | None, scanned: Scan) -> ProxyColumn:
    name, edges = request.name, [value_text(edge) for edge in request.edges]
    between = [f"{low} <= {name} < {high}" for low, high in pairwise(edges)]
    conditions = (f"{name} < {edges[0]}", *between, f"{name} >= {edges[-1]}", f"{name} is missing")
    codes = scanned.numbers[name, request.bands].cells
    return ProxyColumn(
        name, codes, conditions, variable, f"{name}:{','.join(edges)}", is_banded=True
    )


def _of_values(name: str, variable: int | None, scanned: Scan) -> ProxyColumn:
    coded, spelling = scanned.coded[name], scanned.table.spelling
    conditions = [
        f"{name} is missing"
        if value is None or not spelling.is_answer(value)
        else f"{name} = {value_text(value)}"
        for value in coded.values
    ]
    return ProxyColumn(name, coded.codes, tuple(conditions), variable, name)


def _of_cells(variable: Categorical, index: int, cells: Ints) -> ProxyColumn:
    name = variable.name
    conditions = [f"{name} = {value_text(category)}" for category in variable.categories]
    return ProxyColumn(
        name, cells, (*conditions, f"{name} is unseen", f"{name} is missing"), index, name
    )


def _tidied(column: ProxyColumn, least_rows: int | None) -> ProxyColumn:
    """Sorted, with rare values joined, since an identifier would otherwise reveal everything."""
    codes, conditions = column.codes, [each or "" for each in column.conditions]
    rows: dict[str, int] = {}
    counts = np.bincount(codes, minlength=len(conditions)).tolist()
    for condition, count in zip(conditions, counts, strict=True):
        rows[condition] = rows.get(condition, 0) + count
    common = sorted((each for each in rows if rows[each]), key=lambda each: (-rows[each], each))
    if least_rows is not None:
        common = [each for each in common if rows[each] >= least_rows]
    elif len(common) > _FEW_VALUES:
        common = [each for each in common[:_MOST_VALUES] if rows[each] >= _LEAST_VALUE_ROWS]
    place = {condition: at for at, condition in enumerate(sorted(common))}
    recoded = narrow(np.array([place.get(each, len(place)) for each in conditions]), len(place) + 1)
    return replace(column, codes=recoded.take(codes), conditions=(*place, None))
