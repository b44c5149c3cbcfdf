"""Compares a reading with the estimator's own `predict`, on the user's rows and on probes."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._binding.dataset import Columns, Dataset, ReadingCheck
from fairverify._errors import Disagreement, InputError, described
from fairverify._ir.arrays import FLOAT32_MAX, Bools, Ints
from fairverify._ir.model import Model, Split, Sum
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, CellSet, IntervalText, Numeric, Variable
from fairverify._ir.walk import Nodes, favoured_rows
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.features import (
    HELD_AS_FLOAT32,
    Values,
    is_missing,
    raw_levels,
    refused,
)
from fairverify._models.readers.reading import Reading
from fairverify._sources.tables.columns import is_a

_MOST_ROWS_COMPARED = 50_000
# For each variable of a reading: float64 if numeric, and else objects with NaN for missing.
Rows = Mapping[str, Values]
_MOST_NODES = 300
# Above this many nodes, walking the trees costs more than the library's `predict`.
_LARGE_MODEL = 30_000
# Tests followed over all paths, so that very deep trees stay quick.
_MOST_STEPS = 50_000
_MIXED_ROWS = 5_000


def compare_with_predict(dataset: Dataset, most: int = _MOST_ROWS_COMPARED) -> ReadingCheck:
    """Stop unless the bound model decides the table's first rows as the estimator does."""
    table = dataset.table
    problem = dataset.problem
    reading = dataset.reading
    columns = dataset.inputs([table.head()])
    rows = np.arange(table.head().size) if table.has_rows else _accepted_rows(problem, columns)
    if not len(rows := rows[:most]):
        raise InputError(f"The model refuses some value of nearly everyone in {table.name}.")
    second = favoured(replace(problem.model, favourable=1), [c[rows] for c in problem.cells])
    series = _own_values(dataset, rows)
    check = prove_reading(reading, {name: columns[name][rows] for name in columns}, second, series)
    if check.objection:
        dataset.findings.warnings.append(
            f"The model's own predict refuses the table's values as they are ({check.objection}), "
            "so it was compared only on the values as they were read. Check the columns' types."
        )
    return check if table.has_rows else ReadingCheck(0, check.rows + check.probes)


def _own_values(dataset: Dataset, rows: Ints) -> dict[str, Any]:
    """A series for each input, but those that the table leaves to the model to type or to make."""
    from fairverify._models.frames import own_columns

    table = dataset.table
    reading = dataset.reading
    sources = dataset.sources
    columns = {name: s.column for name, s in sources.items() if s.level is None}
    if reading.live and reading.live.takes_array:
        # Dropped columns share in the type of an array.
        unread = set(reading.inputs).intersection(table.columns) - sources.keys()
        columns |= {name: name for name in unread}
    if not is_a(table.original, "pandas", "DataFrame"):
        # Text does not say whether `1` is a number, and only pandas tells None from NaN.
        for variable in reading.model.variables:
            levels = raw_levels(reading.features[variable.name])
            if isinstance(variable, Categorical) and (table.spelling.untyped or None in levels):
                columns.pop(variable.name, None)
    frame = own_columns(table, columns)
    return {name: frame[name].take(rows).reset_index(drop=True) for name in frame}


def _accepted_rows(problem: Problem, columns: Columns) -> Ints:
    """Stand-in rows may hold values that the model refuses, as long as nobody has them."""
    is_accepted = problem.rows_in(dict(enumerate(v.domain for v in problem.model.variables)))
    for values in columns.values():
        is_accepted &= values.dtype == object or ~(np.abs(values) > FLOAT32_MAX)
    return np.flatnonzero(is_accepted)


def prove_reading(
    reading: Reading, rows: Rows, second: Bools, given: Mapping[str, Any] | None = None
) -> ReadingCheck:
    """Stop unless the estimator agrees with `second` on the rows, and with the IR on probes.

    `given` has, by input, a pandas series of the user's own values in the same rows. The estimator
    gets those, so that a misreading of the table cannot confirm itself.
    """
    model = replace(reading.model, favourable=1)
    try:
        theirs, objection = live_second_class(reading, rows, given or {}), None
    except InputError as error:
        theirs = live_second_class(reading, rows)
        objection = described(error.__cause__ or error)
    _compare(model, rows, second, theirs, "row")
    probes = _accepted(reading, _probes(model, rows))
    cells = [cells_of(variable, probes[variable.name]) for variable in model.variables]
    if len(cells[0]):
        ours = favoured_rows(model, cells)
        _compare(model, probes, ours, live_second_class(reading, probes), "probe")
    return ReadingCheck(len(second), len(cells[0]), objection)


def live_second_class(reading: Reading, rows: Rows, given: Mapping[str, Any] = {}) -> Bools:
    """Whether the estimator gives each row the second class. `given` replaces some inputs."""
    # Imported here so that a model without a live estimator does not pay for pandas.
    from joblib import parallel_config

    from fairverify._models.frames import as_categories, frame_of
    from fairverify._models.predictor import Predictor

    live, columns = reading.live, {}
    assert live is not None
    for name in reading.inputs:
        columns[name] = given[name] if name in given else _column(reading, name, rows)
        if name in reading.category_typed:
            known = raw_levels(reading.features[name])
            columns[name] = as_categories(columns[name], known, reading.category_typed[name])
    labels = dict(zip(reading.inputs, live.labels or reading.inputs, strict=True))
    predictor = Predictor(live, reading.options, labels)
    # However many the rows are, a forest's trees must be added in order.
    with np.errstate(all="ignore"), parallel_config(backend="sequential"):
        return predictor.is_second(predictor.decide(frame_of(columns)))


def _column(reading: Reading, name: str, rows: Rows) -> Values:
    """An input in the type and with the missing marker that the estimator knows."""
    features = reading.features.get(name, ())
    levels, values = raw_levels(features), rows.get(name)
    if values is None:
        # No tree depends on it, so any value will do that the pipeline accepts.
        known = raw_levels(feature for feature in features if feature.role == "lookup")
        count = len(next(iter(rows.values())))
        values = np.repeat(np.array(known[:1], object) if known else 1.0, count)
    with np.errstate(all="ignore"):
        if features and features[0].steps[:1] == (HELD_AS_FLOAT32,):
            return values.astype(np.float32)
        if values.dtype != object:
            short = values.astype(reading.short_types.get(name))
            return short if np.array_equal(short, values, equal_nan=True) else values
    if trained := {level: level.interval for level in levels if isinstance(level, IntervalText)}:
        values = np.fromiter((trained.get(value, value) for value in values), object)
    return np.where(is_missing(values), np.array(None), values) if None in levels else values


def _accepted(reading: Reading, rows: dict[str, Values]) -> Rows:
    """Move numbers to those that their column's type can hold, and drop any that are refused."""
    keep = np.ones(len(next(iter(rows.values()))), np.bool_)
    for variable in (v for v in reading.model.variables if isinstance(v, Numeric)):
        values = rows[variable.name]
        dtype = reading.short_types.get(variable.name)
        if dtype == "float16":
            largest = np.finfo(np.float16).max
            values = values.clip(-largest, largest).astype(dtype).astype(np.float64)
        elif dtype:
            # Rounding both ways in turn reaches the whole numbers on either side of the cuts.
            whole = np.where(np.arange(len(values)) % 2, np.ceil(values), np.floor(values))
            low = max(np.iinfo(dtype).min, -(2**53))
            high = min(np.iinfo(dtype).max, 2**53)
            values = np.nan_to_num(whole).clip(low, high)
        rows[variable.name] = values
        keep &= ~refused(reading.features[variable.name], values)
        keep &= variable.takes_infinite | ~np.isinf(values)
    return {name: values[keep] for name, values in rows.items()}


def _compare(model: Model, rows: Rows, ours: Bools, theirs: Bools, noun: str) -> None:
    """Stop at the first row on which the reading and the estimator differ."""
    if differing := np.flatnonzero(ours != theirs).tolist():
        row = differing[0]
        names = [model.variables[index].name for index in model.tested[:30]]
        shown = ", ".join(f"{name}={rows[name].item(row)!r}" for name in names)
        raise Disagreement(
            f"The model as read differs from its own predict on {len(differing):,} of "
            f"{len(ours):,} {noun}s, so nothing was verified. On {noun} {row + 1:,} (with {shown}) "
            f"predict gives {model.classes[int(theirs[row])]!r}. Check that the table has the "
            "types and the missing-value marker (None or NaN) of training; if so, report this."
        )


def _probes(model: Model, rows: Rows) -> dict[str, Values]:
    """Seeded rows either side of some nodes' tests, each a least change to one of `rows`."""
    chance = random.Random(0)
    variables = model.variables
    nodes = Nodes(model.trees)
    count = _MOST_NODES
    if len(nodes.split) > _LARGE_MODEL:
        count = max(4, min(count, 2_000 // len(model.trees)))
    starts = [chance.randrange(len(rows[variables[0].name])) for _ in range(count)]
    start_cells = [cells_of(v, rows[v.name][starts]).tolist() for v in variables]
    made: list[tuple[int, dict[int, Any]]] = []
    for turn, (split, box) in enumerate(_chosen_nodes(model, nodes, count, chance)):
        moved = {
            index: _value(variables[index], _some_cell(cells, chance))
            for index, cells in box.items()
            if not cells >> start_cells[index][turn] & 1
        }
        values = _around(variables[split.variable], split.left, chance)
        made += ((starts[turn], {**moved, split.variable: value}) for value in values)
    probes = {v.name: rows[v.name][[start for start, _ in made]] for v in variables}
    for row, (_, changes) in enumerate(made):
        for index, value in changes.items():
            probes[variables[index].name][row] = value
    if isinstance(model.scoring, Sum) and model.scoring.slack:
        # Near-ties that are common enough to matter turn up among the rows' values, mixed anew.
        draw = np.random.default_rng(0).choice
        return {name: np.append(probes[name], draw(rows[name], _MIXED_ROWS)) for name in probes}
    return probes


def cells_of(variable: Variable, values: Values) -> Ints:
    if isinstance(variable, Numeric):
        return variable.cells_of(values)
    position = {category: cell for cell, category in enumerate(variable.categories)}
    unseen = variable.unseen
    cells = np.array([position.get(value, unseen) for value in values.tolist()], np.int32)
    return np.where(is_missing(values), variable.missing, cells)


def _chosen_nodes(
    model: Model, nodes: Nodes, count: int, chance: random.Random
) -> Iterator[tuple[Split, dict[int, CellSet]]]:
    """Some nodes that a row can reach, each with its test and the box of its path."""
    inner, steps = np.flatnonzero(~nodes.is_leaf), 0
    domains = [variable.domain for variable in model.variables]
    for node in inner[chance.sample(range(len(inner)), min(count, len(inner)))].tolist():
        tested, box = model.splits[nodes.split[node]], dict[int, CellSet]()
        while (parent := nodes.parent[node]) != node:
            split = model.splits[nodes.split[parent]]
            side = split.left if nodes.left[parent] == node else ~split.left
            box[split.variable] = box.get(split.variable, domains[split.variable]) & side
            node, steps = parent, steps + 1
        if all(box.values()):
            yield tested, box
        if steps > _MOST_STEPS:
            return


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
    """A raw value in that cell."""
    if cell == variable.missing:
        return math.nan
    if isinstance(variable, Categorical):
        if cell < variable.unseen:
            return variable.categories[cell]
        # A value of the categories' own kind that is none of them.
        known = set(variable.categories)
        is_text = any(isinstance(category, str) for category in known)
        return next(
            x
            for x in (f"unseen {n}" if is_text else n for n in itertools.count())
            if x not in known
        )
    if cell < len(variable.cuts) or (variable.pointwise and variable.cuts):
        return variable.cuts[min(cell, len(variable.cuts) - 1)]
    return math.nextafter(variable.cuts[-1], math.inf) if variable.cuts else 0.0
