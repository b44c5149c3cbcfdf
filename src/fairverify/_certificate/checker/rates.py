"""One slice's rate under each population."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

from fairverify._certificate.checker.claims import Span, require
from fairverify._certificate.checker.parts import Box, nodes, second_wins
from fairverify._certificate.checker.slices import Rows
from fairverify._certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.model import Model

# For each variable, the weight of each cell.
Counts = Sequence[list[int]]
Parts = Sequence[tuple[Box, str]]


def observed(rows: Rows, favoured: Callable[[tuple[int, ...]], bool]) -> Span:
    if not rows.total():
        return None
    share = Fraction(sum(weight for row, weight in rows.items() if favoured(row)), rows.total())
    return share, share


def independent(counts: Counts, parts: Parts) -> Span:
    weight = cache(lambda variable, cells: _weight(counts[variable], cells))
    total = math.prod(map(sum, counts))
    return _span(parts, lambda box: math.prod(map(weight, range(len(box)), box)), total)


def network(
    counts: Counts, rows: Rows, structure: Any, apart: Collection[int], parts: Parts
) -> Span:
    """`counts` serve the roots and `rows` the other variables. Those in `apart` stand alone."""
    parents, states = structure["parents"], structure["states"]
    require(len(parents) == len(states) == len(counts), "a network omits a variable")
    children: dict[int | None, list[int]] = defaultdict(list)
    tables = []
    for variable, parent in enumerate(parents):
        children[parent].append(variable)
        by_state = {0: counts[variable]}
        if parent is not None:
            require(
                not {variable, parent} & {*apart}, "a pooled network links a sensitive variable"
            )
            require(0 <= parent < len(parents), "a network names no variable")
            by_state = {state: [0] * len(counts[variable]) for state in states[variable]}
            for row, weight in rows.items():
                by_state[states[variable][row[parent]]][row[variable]] += weight
        # Whole numbers over one denominator for the variable.
        scale = math.lcm(*map(sum, by_state.values()))
        require(scale, "a network has a state with no rows")
        tables.append({s: [n * (scale // sum(row)) for n in row] for s, row in by_state.items()})

    order = list(children[None])
    for variable in order:
        order += children[variable]
    require(len(order) == len(parents), "a network has a cycle")

    sent: list[dict[int, int]] = []

    @cache
    def message(variable: int, cells: int, *received: int) -> int:
        """The place in `sent` of the box's weight from this variable down, for each state."""
        below = [cells >> cell & 1 for cell in range(len(counts[variable]))]
        for child, index in zip(children[variable], received, strict=True):
            below = [n and n * sent[index][s] for n, s in zip(below, states[child], strict=True)]
        sent.append({s: sum(map(int.__mul__, row, below)) for s, row in tables[variable].items()})
        return len(sent) - 1

    def weight_of(box: Sequence[int]) -> int:
        index: dict[int, int] = {}
        for variable in reversed(order):
            index[variable] = message(variable, box[variable], *map(index.get, children[variable]))
        return math.prod(sent[index[root]][0] for root in children[None])

    return _span(parts, weight_of, weight_of([-1] * len(parents)))


def per_split(counts: Counts, model: Model) -> Span:
    """Every test is a fresh coin, so the trees' values are independent and can be convolved."""
    require(model.kind != "ensemble", "per-split is not defined for an ensemble")
    totals, denominator = {0: 1}, 1
    for tree in model.trees:
        every = nodes(model, tree)
        outcomes: dict[int, Fraction] = defaultdict(Fraction)
        pending = [(0, Fraction(1))]
        while pending:
            node, chance = pending.pop()
            split, left, right, value = every[node]
            if not split:
                outcomes[int(value[0])] += chance
            elif chance:
                own = counts[split.variable]
                coin = Fraction(_weight(own, split.left), sum(own))
                pending += [(left, chance * coin), (right, chance * (1 - coin))]
        scale = math.lcm(*(chance.denominator for chance in outcomes.values()))
        combined: dict[int, int] = defaultdict(int)
        for votes, chance in outcomes.items():
            factor = int(chance * scale)
            for total, weight in totals.items() if factor else ():
                combined[total + votes] += weight * factor
        totals, denominator = combined, denominator * scale
    wins = sum(
        w for total, w in totals.items() if second_wins(model, [[total]]) == model.favourable
    )
    return Fraction(wins, denominator), Fraction(wins, denominator)


def _weight(counts: list[int], cells: int) -> int:
    return sum(count for cell, count in enumerate(counts) if count and cells >> cell & 1)


def _span(parts: Parts, weight_of: Callable[[Box], int], total: int) -> Span:
    weights = {FAVOURABLE: 0, UNFAVOURABLE: 0, OPEN: 0}
    for box, mark in parts:
        weights[mark] += weight_of(box)
    require(sum(weights.values()) == total, "the parts' probabilities do not add up to 1")
    return Fraction(weights[FAVOURABLE], total), 1 - Fraction(weights[UNFAVOURABLE], total)
