"""Asks the live estimator itself, and proves that the reading decides as it does."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fairverify._errors import Disagreement, InputError
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.cells import CellSet
from fairverify._ir.model import LEAF, Model, Split, Sum, Tree
from fairverify._ir.variables import Categorical, IntervalText, Numeric, Variable
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.features import (
    HELD_AS_FLOAT32,
    Feature,
    Values,
    is_missing,
    raw_levels,
    refused,
)
from fairverify._models.readers.reading import Live, Reading
from fairverify._models.readers.stored import described

_MOST_NODES = 300
# Above this many nodes, walking the trees costs more than the library's `predict`.
_LARGE_MODEL = 30_000
# Tests followed over all paths, so that very deep trees stay quick.
_MOST_STEPS = 50_000
_MIXED_ROWS = 5_000


@dataclass(frozen=True)
class ReadingCheck:
    """How many table rows and made-up probes the estimator and the reading agreed on."""

    rows: int
    probes: int
    # Why `predict` could not be given the user's own values, if it could not.
    objection: str | None = None


def live_second_class(
    reading: Reading, inputs: Mapping[str, Values], given: Mapping[str, Any] = {}
) -> Bools:
    """Whether the live estimator gives each row the second class.

    `inputs` has a column for each variable of `reading.model`: float64 for a numeric one, and
    objects with NaN for missing for a categorical one. `given` has series to give in their place.
    """
    if not len(next(iter(inputs.values()))):
        return np.zeros(0, np.bool_)
    # Imported here so that a model without a live estimator does not pay for pandas.
    from joblib import parallel_config

    from fairverify._models.frames import as_categories, frame_of
    from fairverify._models.predictor import Predictor

    live, count, columns = _live(reading), len(next(iter(inputs.values()))), {}
    for name in reading.inputs:
        features = live.features.get(name, ())
        if name in given:
            columns[name] = given[name]
        else:
            values = _column(inputs.get(name), features, count)
            columns[name] = _shortened(values, live.short_types.get(name))
        if name in live.category_typed:
            known = raw_levels(features)
            columns[name] = as_categories(columns[name], known, live.category_typed[name])
    labels = dict(zip(reading.inputs, live.labels or reading.inputs, strict=True))
    takes_array = live.labels is None or live.sparse
    model = OpaqueModel(
        "", live.decide, reading.inputs, (), takes_array, notes=reading.release_notes
    )
    predictor = Predictor(model, labels=labels, sparse=live.sparse)
    # However many the rows are, a forest's trees must be added in order.
    with np.errstate(all="ignore"), parallel_config(backend="sequential"):
        return predictor.ask(live.decide, frame_of(columns))[:, 0]


def prove_reading(
    reading: Reading,
    inputs: Mapping[str, Values],
    second: Bools,
    given: Mapping[str, Any] | None = None,
) -> ReadingCheck:
    """Stop unless the estimator agrees with `second` on the rows, and with the IR on probes.

    `given` has, by input, a pandas series of the user's own values in the same rows. The estimator
    gets those, so that a misreading of the table cannot confirm itself.
    """
    if not len(second):
        return ReadingCheck(0, 0)
    model = replace(reading.model, favourable=1)
    try:
        theirs, objection = live_second_class(reading, inputs, given or {}), None
    except InputError as error:
        theirs, objection = live_second_class(reading, inputs), described(error.__cause__ or error)
    _compare(model, inputs, second, theirs, is_probe=False)

    is_large = sum(len(tree.left) for tree in model.trees) > _LARGE_MODEL
    nodes = max(4, min(_MOST_NODES, 2_000 // len(model.trees))) if is_large else _MOST_NODES
    made = _accepted(reading, _representable(reading, _probes(model, inputs, nodes)))
    cells = [cells_of(variable, made[variable.name]) for variable in model.variables]
    if len(cells[0]):
        ours = favoured_rows(model, cells)
        _compare(model, made, ours, live_second_class(reading, made), is_probe=True)
    return ReadingCheck(len(second), len(cells[0]), objection)


def _live(reading: Reading) -> Live:
    if reading.live is None:
        raise ValueError("This reading has no live estimator.")
    return reading.live


def _column(values: Values | None, features: Sequence[Feature], count: int) -> Values:
    levels = raw_levels(features)
    if values is None:
        values = np.repeat(_filler(features), count)
    if features and features[0].steps[:1] == (HELD_AS_FLOAT32,):
        with np.errstate(over="ignore"):
            return values.astype(np.float32)
    if trained := {level: level.interval for level in levels if isinstance(level, IntervalText)}:
        values = np.fromiter((trained.get(value, value) for value in values), object)
    if values.dtype == object and None in levels:
        values = values.copy()
        values[is_missing(values)] = None
    return values


def _shortened(values: Values, dtype: str | None) -> Values:
    """The numbers in the type that the table holds them in, if it can hold these."""
    if dtype is None or values.dtype == object:
        return values
    with np.errstate(all="ignore"):
        short = values.astype(dtype)
    return short if np.array_equal(short, values, equal_nan=True) else values


def _representable(reading: Reading, rows: dict[str, Values]) -> dict[str, Values]:
    """The rows with each number moved to one that its column's type can hold."""
    moved = dict(rows)
    for name, dtype in _live(reading).short_types.items():
        if name not in rows or (values := rows[name]).dtype == object:
            continue
        if dtype == "float16":
            largest = np.finfo(np.float16).max
            moved[name] = values.clip(-largest, largest).astype(dtype).astype(np.float64)
        else:
            # Rounding both ways in turn reaches the whole numbers on either side of the cuts.
            whole = np.where(np.arange(len(values)) % 2, np.ceil(values), np.floor(values))
            low, high = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
            moved[name] = np.nan_to_num(whole).clip(low, high)
    return moved


def _filler(features: Sequence[Feature]) -> Values:
    """One value that the pipeline accepts for an input that no tree depends on."""
    encoded = [feature for feature in features if feature.role == "lookup"]
    return np.array(raw_levels(encoded)[:1], object) if raw_levels(encoded) else np.ones(1)


def _accepted(reading: Reading, rows: dict[str, Values]) -> dict[str, Values]:
    """The rows without the numbers, such as those that overflow, which the library refuses."""
    features = _live(reading).features
    keep = np.ones(len(next(iter(rows.values()))), np.bool_)
    for variable in reading.model.variables:
        if isinstance(variable, Numeric):
            values = rows[variable.name]
            keep &= ~refused(features[variable.name], values)
            keep &= variable.takes_infinite | ~np.isinf(values)
    return {name: values[keep] for name, values in rows.items()}


def _compare(
    model: Model, rows: Mapping[str, Values], ours: Bools, theirs: Bools, *, is_probe: bool
) -> None:
    differing = np.flatnonzero(ours != theirs)
    if not differing.size:
        return
    row = int(differing[0])
    names = [model.variables[index].name for index in model.tested]
    shown = ", ".join(f"{name}={rows[name][row : row + 1].item()!r}" for name in names[:30])
    which = "a probe" if is_probe else f"row {row + 1:,} of those checked"
    raise Disagreement(
        f"The model as read differs from its own predict on {len(differing):,} of {len(ours):,} "
        f"{'probes' if is_probe else 'rows'}, so nothing was verified. On {which} ({shown}"
        f"{', ...' if len(names) > 30 else ''}), predict gives {model.classes[int(theirs[row])]!r} "
        f"and the reading {model.classes[int(ours[row])]!r}. Check that the table has the column "
        "types and the missing-value marker (None or NaN) used in training; if so, report this."
    )


def _probes(model: Model, rows: Mapping[str, Values], nodes: int) -> dict[str, Values]:
    """Seeded rows either side of that many nodes' tests, each a least change to one of `rows`."""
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
