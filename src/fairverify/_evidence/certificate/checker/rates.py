"""The table's rows, counted again slice by slice, and a slice's rate under each population."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from fairverify._evidence.certificate.checker.claims import Span, require
from fairverify._evidence.certificate.checker.decisions import as_bytes, favours, flags, start
from fairverify._evidence.certificate.checker.parts import Box, Parts
from fairverify._evidence.certificate.format import FAVOURABLE, OPEN, UNFAVOURABLE
from fairverify._ir.arrays import BigInts, Bools, Ints
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import UNKNOWN, Attribute, Problem


@dataclass
class Slice:
    codes: tuple[int, ...]
    rate: str
    # Their positions in the table, their total weight, and how many people they are.
    rows: Ints
    weight: int
    size: int


def count_slices(problem: Problem, attributes: Sequence[Attribute]) -> list[Slice]:
    """Group by group, and within a group rate by rate."""
    sizes = [len(attribute.values) for attribute in attributes]
    known = np.flatnonzero(np.all([each.codes != UNKNOWN for each in attributes], axis=0))
    group_of = np.ravel_multi_index([each.codes[known] for each in attributes], sizes)
    ends = np.bincount(group_of, minlength=math.prod(sizes)).cumsum()
    by_group = np.split(known[group_of.argsort(kind="stable")], ends[:-1])
    slices = []
    for codes, rows in zip(itertools.product(*map(range, sizes)), by_group, strict=True):
        by_rate = {"positive": rows}
        if problem.labels is not None:
            by_rate["true_positive"] = rows[problem.labels[rows] == 1]
            by_rate["false_positive"] = rows[problem.labels[rows] == 0]
        for rate, members in by_rate.items():
            weight = _weight(problem, members)
            size = weight if problem.is_counted else len(members)
            slices.append(Slice(codes, rate, members, weight, size))
    return slices


def _weight(problem: Problem, rows: Ints) -> int:
    return len(rows) if problem.weights is None else sum(problem.weights[rows].tolist())


def weight_by(problem: Problem, rows: Ints, keys: Ints, size: int) -> BigInts:
    """The weight of the rows that have each key."""
    if problem.weights is None:
        return np.bincount(keys, minlength=size).astype(object)
    weights = np.zeros(size, object)
    np.add.at(weights, keys, problem.weights[rows].astype(object))
    return weights


def pooled_counts(
    problem: Problem, slices: Sequence[Slice], variable: int, unpooled: BigInts
) -> BigInts:
    """A variable's counts over the groups that agree on the attributes which it encodes."""
    read = [place for place, each in enumerate(problem.attributes) if variable in each.boxes[0]]
    keys = [(each.rate, *(each.codes[place] for place in read)) for each in slices]
    sums: dict[object, Any] = defaultdict(int)
    for key, counts in zip(keys, unpooled, strict=True):
        sums[key] = sums[key] + counts
    pooled = np.zeros_like(unpooled)
    for index, (key, each) in enumerate(zip(keys, slices, strict=True)):
        allowed = -1
        for place in read:
            allowed &= problem.attributes[place].boxes[each.codes[place]][variable]
        if allowed > 0 and allowed.bit_count() == 1:
            pooled[index, allowed.bit_length() - 1] = 1
        else:
            pooled[index] = sums[key]
    return pooled


def observed(problem: Problem, part: Slice, favoured: Bools) -> Span:
    if not part.weight:
        return None
    share = Fraction(_weight(problem, part.rows[favoured[part.rows]]), part.weight)
    return share, share


def independent(counts: Sequence[BigInts], parts: Parts) -> list[Span]:
    """For every slice at once. `counts` has each variable's weights by slice and cell."""
    before = [_running_totals(own) for own in counts]
    weight = cache(lambda variable, cells: _weight_in(before[variable], cells))
    weights = _by_mark(
        parts, lambda box: math.prod(map(weight, range(len(box)), map(as_bytes, box)))
    )
    totals = math.prod(own[:, -1] for own in before)
    by_slice = np.broadcast_arrays(totals, *(np.asarray(each, object) for each in weights))
    return [_span(*own) for own in zip(*by_slice, strict=True)]


@dataclass
class Tables:
    """How a slice is drawn: each variable from one row of its counts, by its parent's state."""

    # For each variable, weights by state and cell. A root has one state.
    counts: list[BigInts]
    parents: Sequence[int | None]
    # For each variable that has a parent, the state of each of the parent's cells.
    states: Mapping[int, Ints]
    # Parents come first.
    order: Sequence[int]


def independent_tables(counts: Sequence[BigInts]) -> Tables:
    return Tables([own[None] for own in counts], [None] * len(counts), {}, range(len(counts)))


def network_tables(
    problem: Problem, counts: Sequence[BigInts], rows: Ints, structure: Any, apart: Collection[int]
) -> Tables:
    """`counts` serve the roots and `rows` the other variables. Those in `apart` stand alone."""
    parents = structure["parents"]
    require(len(parents) == len(structure["states"]) == len(counts), "a network omits a variable")
    tables, states = [own[None] for own in counts], {}
    for variable, parent in enumerate(parents):
        if parent is None:
            continue
        require(not {variable, parent} & {*apart}, "a pooled network links a sensitive variable")
        require(0 <= parent < len(parents), "a network names no variable")
        named, size = structure["states"][variable], len(counts[variable])
        require(len(named) == len(counts[parent]), "a network omits a cell")
        distinct, states[variable] = np.unique(named, return_inverse=True)
        keys = states[variable][problem.cells[parent][rows]] * size + problem.cells[variable][rows]
        tables[variable] = weight_by(problem, rows, keys, len(distinct) * size).reshape(-1, size)
        require(all(tables[variable].sum(axis=1)), "a network has a state with no rows")

    children = _children(parents)
    order = list(children[None])
    for variable in order:
        order += children[variable]
    require(len(order) == len(parents), "a network has a cycle")
    return Tables(tables, parents, states, order)


def _children(parents: Sequence[int | None]) -> dict[int | None, list[int]]:
    children = defaultdict(list)
    for variable, parent in enumerate(parents):
        children[parent].append(variable)
    return children


def network(drawn: Tables, parts: Parts) -> Span:
    children, states, order = _children(drawn.parents), drawn.states, drawn.order
    # Whole numbers over one denominator for each variable.
    totals = [own.sum(axis=1, keepdims=True) for own in drawn.counts]
    tables = [
        own * (math.lcm(*by.flat) // by) for own, by in zip(drawn.counts, totals, strict=True)
    ]
    sent: list[BigInts] = []

    @cache
    def message(variable: int, cells: bytes, *received: int) -> int:
        """The place in `sent` of the box's weight from this variable down, for each state."""
        inside = flags(cells, tables[variable].shape[1]).nonzero()[0]
        below = np.ones(len(inside), object)
        for child, index in zip(children[variable], received, strict=True):
            below *= sent[index][states[child][inside]]
        sent.append(tables[variable][:, inside].dot(below))
        return len(sent) - 1

    def weight_of(box: Box) -> int:
        index: dict[int, int] = {}
        for variable in reversed(order):
            cells = as_bytes(box[variable])
            index[variable] = message(variable, cells, *map(index.get, children[variable]))
        return int(math.prod(sent[index[root]][0] for root in children[None]))

    whole = tuple((1 << own.shape[1]) - 1 for own in tables)
    return _span(weight_of(whole), *_by_mark(parts, weight_of))


def per_split(counts: Sequence[BigInts], model: Model) -> Span:
    """Every test is a fresh coin, so the trees' values are independent and can be convolved."""
    require(model.kind != "ensemble", "per-split is not defined for an ensemble")
    before = [_running_totals(own) for own in counts]
    coins = [
        Fraction(_weight_in(before[each.variable], as_bytes(each.left)), before[each.variable][-1])
        for each in model.splits
    ]
    totals, denominator = {0: 1}, 1
    for tree in model.trees:
        left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        outcomes: dict[int, Fraction] = defaultdict(Fraction)
        pending = [(0, Fraction(1))]
        while pending:
            node, chance = pending.pop()
            if tests[node] == LEAF:
                outcomes[int(tree.value[node, 0])] += chance
            elif chance:
                coin = coins[tests[node]]
                pending += [(left[node], chance * coin), (right[node], chance * (1 - coin))]
        scale = math.lcm(*(chance.denominator for chance in outcomes.values()))
        combined: dict[int, int] = defaultdict(int)
        for votes, chance in outcomes.items():
            factor = int(chance * scale)
            for total, weight in totals.items() if factor else ():
                combined[total + votes] += weight * factor
        totals, denominator = combined, denominator * scale
    winning = favours(model, start(model) + np.array([*totals], np.float64)[:, None])
    share = Fraction(sum(itertools.compress(totals.values(), winning)), denominator)
    return share, share


def _running_totals(counts: BigInts) -> BigInts:
    """The weight before each cell, and then that of them all."""
    return np.insert(counts, 0, 0, axis=-1).cumsum(axis=-1)


def _weight_in(before: BigInts, cells: bytes) -> Any:
    """Each stretch of the cells adds the weight before its end, less that before its start."""
    inside = flags(cells, before.shape[-1])
    edges = np.diff(inside, prepend=False).nonzero()[0]
    return (before[..., edges[1::2]] - before[..., edges[::2]]).sum(axis=-1)


def _by_mark(parts: Parts, weight_of: Callable[[Box], Any]) -> list[Any]:
    weights = {FAVOURABLE: 0, UNFAVOURABLE: 0, OPEN: 0}
    for box, mark in parts:
        weights[mark] += weight_of(box)
    return [*weights.values()]


def _span(total: int, favourable: int, unfavourable: int, undecided: int) -> Span:
    adds_up = favourable + unfavourable + undecided == total
    require(adds_up, "the parts' probabilities do not add up to 1")
    return (Fraction(favourable, total), 1 - Fraction(unfavourable, total)) if total else None
