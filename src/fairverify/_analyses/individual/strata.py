"""The `independent` population over the whole table, sorted by where its members may move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._analyses.individual.flips import Moves
from fairverify._analyses.individual.question import PairQuestion
from fairverify._clock import Clock
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.conditions import linked_columns, named_columns
from fairverify._ir.variants import VariantClasses

_MOST_POINTS, _MOST_MOVES = 1_000_000, 200_000_000


@dataclass(frozen=True, eq=False)
class MemberStrata:
    """The population's members, by their sensitive settings and what the assumptions read.

    Every other column is independent of the stratum.
    """

    # The model's other columns that the assumptions read, and each stratum's cell in them.
    cells: dict[int, Ints]
    kind: Ints
    # By stratum and kind: whether its members may be compared with that kind.
    partners: Bools
    weights: BigInts
    total: int


def stratify(
    question: PairQuestion, kinds: VariantClasses, effort: float, clock: Clock
) -> MemberStrata | None:
    """None if the columns involved have too many combinations of values for an effort up to 1."""
    assumed = sorted(named_columns(question.assumption) - set(question.sensitive))
    units: list[Sequence[int]] = [attribute.columns for attribute in question.attributes]
    if sum(map(len, units)) > len(question.sensitive):
        units = [question.sensitive]
    units += [[index] for index in assumed]
    draws = [_distinct(question, unit) for unit in units]
    shape = [len(rows) for rows, _ in draws]
    if math.prod(shape) > effort * min(_MOST_POINTS, _MOST_MOVES // len(kinds.variants)):
        return None

    weights = np.ones(math.prod(shape), object)
    points = [np.broadcast_to(values[0], len(weights)) for values in question.table]
    picks = np.indices(shape).reshape(len(shape), -1)
    for unit, (rows, counts), pick in zip(units, draws, picks, strict=True):
        weights *= counts[pick]
        for index in unit:
            points[index] = question.table[index][rows[pick]]
    moves = Moves(question, points)
    partners = np.zeros((len(weights), len(kinds.members)), np.bool_)
    kind_of = np.zeros([len(attribute.groups) for attribute in question.attributes], np.int32)
    for kind, members in enumerate(kinds.members):
        for variant in map(kinds.variants.__getitem__, members):
            clock.check()
            kind_of[variant] = kind
            partners[:, kind] |= moves.to(variant)[0]

    point_kinds = kind_of[tuple(moves.settings)]
    cells = {index: moves.cells[index] for index in assumed if index in question.model.tested}
    first, stratum = _alike([point_kinds, *cells.values(), *np.packbits(partners, axis=1).T])
    merged = np.zeros(len(first), object)
    np.add.at(merged, stratum, weights)
    cells = {index: column[first] for index, column in cells.items()}
    return MemberStrata(
        cells, point_kinds[first], partners[first], merged, question.total ** len(units)
    )


def _distinct(question: PairQuestion, unit: Sequence[int]) -> tuple[Ints, BigInts]:
    """One row for each combination that matters in some columns, and the weight of each."""
    linked = linked_columns(question.assumption)
    first, codes = _alike(
        [
            np.unique(question.table[index], return_inverse=True)[1]
            if index in linked
            else question.columns[index].cells
            for index in unit
        ]
    )
    return first, question.count(codes, len(first))


def _alike(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first row with each combination of codes, and each row's combination."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        joined = codes * (int(column.max()) + 1) + column
        _, first, codes = np.unique(joined, return_index=True, return_inverse=True)
    return first, codes
