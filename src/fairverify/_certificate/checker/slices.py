"""The table's rows, sorted into slices and counted again."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fairverify._ir.problem import RATES, UNKNOWN, Attribute, Problem, Rate

# The weight of each distinct row of cells.
Rows = Counter[tuple[int, ...]]


@dataclass
class Slice:
    codes: tuple[int, ...]
    rate: str
    size: int = 0
    rows: Rows = field(default_factory=Counter)


def count_slices(problem: Problem, attributes: Sequence[Attribute]) -> list[Slice]:
    """Group by group, and within a group rate by rate."""
    groups = itertools.product(*(range(len(attribute.values)) for attribute in attributes))
    rates = RATES[:1] if problem.labels is None else RATES
    slices = {(codes, rate): Slice(codes, rate) for codes in groups for rate in rates}
    labels = [UNKNOWN] * problem.size if problem.labels is None else problem.labels.tolist()
    weights = [1] * problem.size if problem.weights is None else problem.weights.tolist()
    groups_of_rows = zip(*(attribute.codes.tolist() for attribute in attributes), strict=True)
    rows = zip(*(column.tolist() for column in problem.cells), strict=True)
    rates_of: dict[int, list[Rate]] = {
        UNKNOWN: ["positive"],
        1: ["positive", "true_positive"],
        0: ["positive", "false_positive"],
    }
    for codes, label, weight, row in zip(groups_of_rows, labels, weights, rows, strict=True):
        for rate in rates_of[label] if UNKNOWN not in codes else ():
            slices[codes, rate].size += 1
            slices[codes, rate].rows[row] += weight
    return list(slices.values())


def cell_counts(rows: Rows, variable: int, size: int) -> list[int]:
    counts = [0] * size
    for row, weight in rows.items():
        counts[row[variable]] += weight
    return counts


def pooled_counts(
    problem: Problem, slices: Sequence[Slice], variable: int, own: Sequence[list[int]]
) -> list[list[int]]:
    """A variable's counts over the groups that agree on the attributes which it encodes."""
    read = [at for at, each in enumerate(problem.attributes) if variable in each.boxes[0]]
    keys = [(each.rate, *(each.codes[at] for at in read)) for each in slices]
    sums: dict[object, list[int]] = defaultdict(lambda: [0] * len(own[0]))
    for key, counts in zip(keys, own, strict=True):
        sums[key] = list(map(int.__add__, sums[key], counts))
    pooled = []
    for key, each in zip(keys, slices, strict=True):
        allowed = -1
        for at in read:
            allowed &= problem.attributes[at].boxes[each.codes[at]][variable]
        fixed = allowed > 0 and allowed.bit_count() == 1
        pooled.append([allowed >> cell & 1 for cell in range(len(own[0]))] if fixed else sums[key])
    return pooled
