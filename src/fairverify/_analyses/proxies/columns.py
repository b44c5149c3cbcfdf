"""Every column of the table as a few named values, which of them to measure, and what they reveal.

A number's cells will not do for the first: they are as fine or as coarse as the model happens to
cut them. Floats only choose among the values.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import gmpy2
import numpy as np
from sympy import Rational, S

from fairverify._analyses.proxies.figures import Change, Study, Survey
from fairverify._analyses.proxies.report import Band, Disparity, Use
from fairverify._binding import bins
from fairverify._binding.bins import Binned, head_counts, of_levels
from fairverify._binding.people import People
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.bound import Bound, ratio, rational
from fairverify._ir.variables import Numeric, cell_flags, describe, value_text
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.results import SMALL_GROUP
from fairverify._options import Question
from fairverify._report.text import counted
from fairverify._sources.tables.table import Table

# A column with more values than this is banded, or has its rare values joined.
_FEW_VALUES = 10
_MOST_VALUES, _FEWEST_PEOPLE = 100, 10
_VALUES_PER_COLUMN, _MOST_CUTS = 4, 256
# A value is not named if fewer people have it, in a column of few values and in one of many.
_FEWEST_AMONG_FEW, _FEWEST_AMONG_MANY, _MANY = 3, 10, 10
# A condition, each group's weight among the rows that meet it, and the change that measures it.
Value = tuple[str, BigInts, Change | None]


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


def untested_values(
    conditions: Sequence[str | None], counts: BigInts, people: Ints, pair: Sequence[int]
) -> list[Value]:
    """Choose those that tell the groups apart best."""
    named = people * [condition is not None for condition in conditions]
    ranked = _by_contrast(counts, counts.sum(axis=1), named, pair)
    return [(conditions[code] or "", counts[:, code], None) for code in ranked[: _how_many(ranked)]]


def tested_values(
    study: Study, index: int, counts: BigInts, people: Ints, pair: Sequence[int]
) -> Iterator[Value]:
    """Choose those of a variable that carry most, and those that tell the groups apart best.

    A number offers one cut. `counts` and `people` are by the variable's cells.
    """
    variable = study.model.variables[index]
    totals = counts.sum(axis=1)
    starts = np.arange(variable.size)
    stops = starts + 1
    if is_number := isinstance(variable, Numeric):
        cuts = starts[1 : variable.missing : len(starts) // _MOST_CUTS + 1]
        starts = np.concatenate([cuts * 0, cuts, [variable.missing]])
        stops = np.concatenate([cuts, cuts * 0 + variable.missing, [variable.size]])
    insides, sizes = (_sums(table, starts, stops) for table in (counts, people))
    if is_number:
        # A cut is named by its smaller side.
        sizes[:-1] *= insides.sum(axis=0)[:-1] <= totals.sum() // 2
    ranked = _by_contrast(insides, totals, sizes, pair)
    carried = np.zeros(len(starts))
    for sign, group, survey in zip((1, -1), study.pair, study.surveys.get(index, ()), strict=False):
        shares = group.shares[index]
        pooled = study.pooled[0].shares[index]
        carried += sign * _lost(shares, pooled, survey, starts, stops)
    carrying = sorted(ranked, key=lambda run: -abs(float(carried[run])))
    most = 1 if is_number else _how_many(ranked)
    for run in dict.fromkeys(carrying[:1] if most == 1 else carrying[:most] + ranked[:most]):
        cells = (1 << int(stops[run])) - (1 << int(starts[run]))
        change = Change(index, cell_flags(cells, variable.size), carried[run])
        yield describe(variable, cells), insides[:, run], change


def _how_many(values: Sequence[object]) -> int:
    """Of two values, either says all that the other does."""
    return 1 if len(values) == 2 else _VALUES_PER_COLUMN


def _by_contrast(insides: BigInts, totals: BigInts, people: Ints, pair: Sequence[int]) -> list[int]:
    """List the values that may be named, by how much their share differs between the pair."""
    contrast = sizes = insides.sum(axis=0)
    if pair:
        high, low = pair
        contrast = abs(insides[high] * totals[low] - insides[low] * totals[high])
    fewest = _FEWEST_AMONG_MANY if np.count_nonzero(people) > _MANY else _FEWEST_AMONG_FEW
    named = np.flatnonzero((people >= fewest) & (sizes > 0) & (sizes < totals.sum()))
    return sorted(named.tolist(), key=contrast.__getitem__, reverse=True)


def _sums(table: Any, starts: Ints, stops: Ints) -> Any:
    """Add up runs of cells, which lie along the last axis."""
    below = np.concatenate([table[..., :1] * 0, table.cumsum(axis=-1)], axis=-1)
    return below[..., stops] - below[..., starts]


def _lost(shares: Floats, pooled: Floats, survey: Survey, starts: Ints, stops: Ints) -> Floats:
    """Estimate how far a group's rate falls when each run of cells takes its pooled share."""
    cells = survey.cells.ravel()
    size = len(shares)
    least = 1e-12
    drawn = np.bincount(cells, minlength=size)
    gains = -np.bincount(cells, survey.losses.ravel(), size) / np.maximum(drawn, 1)
    # Means are over the cells that were drawn. Where the group has none, everybody's stand in.
    weights = np.stack([shares, pooled]) * (drawn > 0)
    table = np.stack([weights * gains, weights])
    inside = _sums(table, starts, stops)
    means = [
        np.where(weight[0] > least, *(gain / np.maximum(weight, least)))
        for gain, weight in (inside, table.sum(axis=-1, keepdims=True) - inside)
    ]
    lost: Floats = _sums(shares - pooled, starts, stops) * (means[0] - means[1])
    return lost


def revealed(counts: BigInts) -> Rational:
    """Compute Goodman and Kruskal's tau for `counts[group, value]`.

    Guess each row's group at random, in the right proportions. This is the share of wrong guesses
    that knowing the value avoids: 0 if it tells nothing, and 1 if it gives the group away.
    """
    by_group = counts.sum(axis=1)
    total = by_group.sum()
    blind = gmpy2.mpq((by_group**2).sum(), total or 1)
    if blind == total:
        return S.Zero
    pairs = zip((counts**2).sum(axis=0), counts.sum(axis=0), strict=True)
    informed = sum((gmpy2.mpq(squares, size) for squares, size in pairs if size), gmpy2.mpq())
    return rational((informed - blind) / (total - blind))
