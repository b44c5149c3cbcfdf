"""Which single values of a column to measure, and how much a column or value reveals.

Floats only choose the values.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import gmpy2
import numpy as np
from sympy import Rational, S

from fairverify._analyses.proxies.swaps import Change, Study, Survey
from fairverify._ir.arrays import BigInts, Floats, Ints
from fairverify._ir.bound import rational
from fairverify._ir.variables import Numeric, cell_flags, describe

_VALUES_PER_COLUMN, _MOST_CUTS = 4, 256
# A value is not named if fewer people have it, in a column of few values and in one of many.
_FEWEST_PEOPLE, _FEWEST_AMONG_MANY, _MANY = 3, 10, 10
# A condition, each group's weight among the rows that meet it, and the change that measures it.
Value = tuple[str, BigInts, Change | None]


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
    fewest = _FEWEST_AMONG_MANY if np.count_nonzero(people) > _MANY else _FEWEST_PEOPLE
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
