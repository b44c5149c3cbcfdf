"""Every column of the table as a few named values, whether or not the model reads it.

A number's cells will not do here: they are as fine or as coarse as the model happens to cut them.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from fairverify._analyses.proxies.findings import Band, Disparity, Use
from fairverify._binding import bins
from fairverify._binding.bins import Binned, head_counts, of_levels
from fairverify._binding.people import People
from fairverify._ir.arrays import Ints
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.variables import Numeric, value_text
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Question
from fairverify._report.text import counted
from fairverify._sources.tables.table import Table

# A column with more values than this is banded, or has its rare values joined.
_FEW_VALUES = 10
_MOST_VALUES, _FEWEST_PEOPLE = 100, 10


@dataclass(frozen=True, eq=False)
class ProxyColumn:
    name: str
    codes: Ints
    # For each code, a condition such as `relationship = Husband`. None stands for all rare values.
    conditions: tuple[str | None, ...]
    use: Use
    # Its index among the model's variables, if the model tests it.
    variable: int | None
    # What `--sensitive` takes to make groups of these values.
    request: str


def read_columns(people: People, notes: list[str], least: int | None = None) -> list[ProxyColumn]:
    """Read all but the label, the weight and the attributes. `notes` gains what is skipped.

    With `least`, every value with that many people is kept apart, however many there are.
    """
    dataset = people.dataset
    heads = head_counts(people)
    problem = dataset.problem
    sources = dataset.sources
    sensitive = {index for attribute in problem.attributes for index in attribute.variables}
    found: list[tuple[Binned, int | None]] = []
    inputs: dict[str, int] = {}
    for index, variable in enumerate(problem.model.variables):
        if index in sensitive:
            continue
        if isinstance(variable, Numeric):
            inputs[sources[variable.name].column] = index
        else:
            levels = [*map(value_text, variable.categories), "(unseen)", None]
            cells = problem.cells[index][people.rows]
            found.append((of_levels(variable.name, cells, levels, 1, heads), index))
    taken = {dataset.label, dataset.weight, *dataset.table.unnamed}
    taken.update(bins.attribute_columns(dataset))
    taken.update(source.column for source in sources.values())
    taken.update(column for block in dataset.blocks for column in block.columns)
    taken.update(column for shares in people.shares for column in shares.values)
    names = [*inputs, *(name for name in dataset.table.columns if name not in taken)]
    others = bins.from_columns(people, names, notes, partial(bins.binned, people, _FEW_VALUES, 1))
    found += [(column, inputs.get(column.name)) for column in others]
    tested = set(problem.model.tested)
    columns = []
    for column, place in found:
        codes, conditions, request = column.codes, *_conditions(column, dataset.table)
        if column.is_identifier:
            codes = np.zeros_like(codes)
            conditions = []
        elif not column.bins:
            sizes = np.sort(np.bincount(codes, heads))[::-1]
            cut_off = max([_FEWEST_PEOPLE, *sizes[_MOST_VALUES : _MOST_VALUES + 1] + 1])
            fewest = cut_off * (len(sizes) > _FEW_VALUES) if least is None else least
            joined = of_levels(column.name, codes, [*conditions, None], fewest, heads)
            codes = joined.codes
            conditions = [*joined.names]
        use: Use = "absent" if place is None else "tested" if place in tested else "ignored"
        read = place if use == "tested" else None
        columns.append(ProxyColumn(column.name, codes, (*conditions, None), use, read, request))
    return columns


def _conditions(column: Binned, table: Table) -> tuple[list[str | None], str]:
    """Name each code, and say what `--sensitive` takes to make groups of them."""
    name = request = column.name
    named = [f"{name} is not missing"] * column.bins
    if column.values:
        written = {table.spelling.number(value): value for value in table.head_values(name)}
        named = [f"{name} = {value_text(written.get(v) or v)}" for v in column.values]
    elif edges := [value_text(_round_between(*border)) for border in column.borders]:
        between = [f"{low} <= {name} < {high}" for low, high in pairwise(edges)]
        named = [f"{name} < {edges[0]}", *between, f"{name} >= {edges[-1]}"]
        request = f"{name}:{','.join(edges)}"
    others = {None: f"{name} is missing", "(unseen)": f"{name} is unseen"}
    return [*named, *(others.get(level, f"{name} = {level}") for level in column.names)], request


def _round_between(low: float, high: float) -> float:
    """Find a short number above `low` and up to `high`."""
    for digits in range(17):
        if high < 2**53 and low < (edge := round(high, digits)) <= high:
            return edge
    return high


def scan(people: People, everyone: Grouping, asked: Question, notes: list[str]) -> list[Disparity]:
    """Find each column's most and least favoured value, and put the widest gaps first."""
    least = SMALL_GROUP if asked.min_group_size is None else asked.min_group_size
    least = max(least, math.ceil(asked.min_share * people.size))
    notes.append(f"Values with under {counted(least, 'row')} are left out (--min-group-size).")
    found = []
    for column in read_columns(people, notes, least):
        size = len(column.conditions)
        codes = 2 * column.codes.astype(np.intp) + people.favoured
        weights = everyone.counts(codes, 2 * size).reshape(size, 2)
        rows = np.bincount(column.codes, head_counts(people), size).astype(int).tolist()
        bands = [
            Band(condition, count, ratio(yes, no + yes))
            for condition, count, (no, yes) in zip(column.conditions, rows, weights, strict=True)
            if condition and no + yes and count >= least
        ]
        if len(bands) > 1:
            lowest, *_, highest = sorted(bands, key=lambda band: band.rate)
            gap = Bound.exactly(highest.rate - lowest.rate)
            share = Bound.exactly(lowest.rate / highest.rate) if highest.rate else None
            named = column.name, column.use, column.request
            found.append(Disparity(*named, gap, share, highest, lowest))
    return sorted(found, key=lambda disparity: (-disparity.gap.lower, disparity.variable))
