"""Seeded rows that reach a model's nodes and sit on either side of their tests."""

import math
import random
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fairverify._ir.arrays import Ints
from fairverify._ir.cells import CellSet
from fairverify._ir.model import LEAF, Model, Split, Sum, Tree
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.readers.features import Values, is_missing

# Tests followed over all paths, so that very deep trees stay quick.
_MOST_STEPS = 50_000
_MIXED_ROWS = 5_000


def probes(model: Model, rows: Mapping[str, Values], nodes: int) -> dict[str, Values]:
    """Rows for up to that many nodes, each made from one of `rows` with the fewest changes."""
    chance = random.Random(0)
    variables = model.variables
    starts = [chance.randrange(len(rows[variables[0].name])) for _ in range(nodes)]
    start_cells = [cells_of(v, rows[v.name][starts]).tolist() for v in variables]
    made: list[tuple[int, dict[int, Any]]] = []
    for turn, (split, box) in enumerate(_chosen_nodes(model, nodes, chance)):
        moved = {
            index: _value(variables[index], _some_cell(cells, chance))
            for index, cells in box.items()
            if not cells >> start_cells[index][turn] & 1
        }
        values = _around(variables[split.variable], split.left, chance)
        made += ((starts[turn], {**moved, split.variable: value}) for value in values)
    columns = [rows[variable.name][[start for start, _ in made]] for variable in variables]
    for row, (_, changes) in enumerate(made):
        for index, value in changes.items():
            columns[index][row] = value
    if isinstance(model.scoring, Sum) and model.scoring.slack:
        # Near-ties that are common enough to matter turn up among the rows' values, mixed anew.
        draw = partial(np.random.default_rng(0).choice, size=_MIXED_ROWS)
        columns = [
            np.append(c, draw(rows[v.name])) for v, c in zip(variables, columns, strict=True)
        ]
    return {variable.name: column for variable, column in zip(variables, columns, strict=True)}


def cells_of(variable: Variable, values: Values) -> Ints:
    if isinstance(variable, Numeric):
        return variable.cells_of(values)
    position = {category: cell for cell, category in enumerate(variable.categories)}
    unseen = variable.unseen
    cells = np.array([position.get(value, unseen) for value in values.tolist()], np.int32)
    return np.where(is_missing(values), variable.missing, cells)


def _chosen_nodes(
    model: Model, count: int, chance: random.Random
) -> Iterator[tuple[Split, dict[int, CellSet]]]:
    """Some nodes that a row can reach, each with its test and the box of its path."""
    inner = [np.flatnonzero(tree.split != LEAF) for tree in model.trees]
    ends = np.cumsum([len(nodes) for nodes in inner])
    parents: dict[int, Ints] = {}
    domains = [variable.domain for variable in model.variables]
    steps = 0
    for pick in chance.sample(range(ends[-1]), min(count, ends[-1])):
        index = int(ends.searchsorted(pick, "right"))
        tree, node = model.trees[index], int(inner[index][pick - ends[index]])
        if index not in parents:
            parents[index] = _parents(tree, inner[index])
        tested = model.splits[tree.split[node]]
        box: dict[int, CellSet] = {}
        while node:
            parent = int(parents[index][node])
            split = model.splits[tree.split[parent]]
            side = split.left if tree.left[parent] == node else ~split.left
            box[split.variable] = box.get(split.variable, domains[split.variable]) & side
            node, steps = parent, steps + 1
        if all(box.values()):
            yield tested, box
        if steps > _MOST_STEPS:
            return


def _parents(tree: Tree, inner: Ints) -> Ints:
    parents = np.zeros(len(tree.left), np.int32)
    parents[tree.left[inner]] = parents[tree.right[inner]] = inner
    return parents


def _around(variable: Variable, left: CellSet, chance: random.Random) -> list[Any]:
    """Values just either side of a test, and the special ones that libraries route apart."""
    values: list[Any] = [math.nan] if variable.takes_missing else []
    if isinstance(variable, Categorical):
        known = (1 << variable.unseen) - 1
        cells = [_some_cell(side, chance) for side in (known & left, known & ~left) if side]
        cells += [variable.unseen] if variable.takes_unseen else []
        return values + [_value(variable, cell) for cell in cells]
    if variable.pointwise:
        return [*values, chance.choice(variable.cuts or [math.nan])]
    if changes := (left ^ left >> 1) & ((1 << len(variable.cuts)) - 1):
        cut = variable.cuts[_some_cell(changes, chance)]
        values += [cut, math.nextafter(cut, math.inf)]
    return [*values, 0.0]


def _some_cell(cells: CellSet, chance: random.Random) -> int:
    skipped = chance.randrange(cells.bit_length())
    rest = cells >> skipped
    return skipped + (rest & -rest).bit_length() - 1


def _value(variable: Variable, cell: int) -> Any:
    if cell == variable.missing:
        return math.nan
    if isinstance(variable, Categorical):
        return variable.categories[cell] if cell < variable.unseen else unseen_value(variable)
    if cell < len(variable.cuts) or (variable.pointwise and variable.cuts):
        return variable.cuts[min(cell, len(variable.cuts) - 1)]
    return math.nextafter(variable.cuts[-1], math.inf) if variable.cuts else 0.0


def unseen_value(variable: Categorical) -> str | int:
    """A value of the categories' own kind that is none of them."""
    known = set(variable.categories)
    is_text = any(isinstance(category, str) for category in known)
    options = (f"unseen {n}" if is_text else n for n in range(len(known) + 1))
    return next(option for option in options if option not in known)
