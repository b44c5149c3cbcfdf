"""Asks the live estimator itself, and proves that the reading decides as it does."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._errors import Disagreement, InputError
from fairverify._ir.arrays import Bools
from fairverify._ir.model import Model
from fairverify._ir.variables import IntervalText, Numeric
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.features import (
    HELD_AS_FLOAT32,
    Feature,
    Values,
    is_missing,
    raw_levels,
    refused,
)
from fairverify._models.readers.probes import cells_of, probes
from fairverify._models.readers.reading import Live, Reading
from fairverify._models.readers.stored import described, release_advice

_MOST_NODES = 300
# Above this many nodes, walking the trees costs more than the library's `predict`.
_LARGE_MODEL = 30_000


@dataclass(frozen=True)
class ReadingCheck:
    """How many table rows and made-up probes the estimator and the reading agreed on."""

    rows: int
    probes: int
    # Why `predict` could not be given the user's own values, if it could not.
    objection: str | None = None


def live_second_class(reading: Reading, inputs: Mapping[str, Values]) -> Bools:
    """Whether the live estimator gives each row the second class.

    `inputs` has a column for each variable of `reading.model`: float64 for a numeric one, and
    objects with NaN for missing for a categorical one.
    """
    if not len(next(iter(inputs.values()))):
        return np.zeros(0, np.bool_)
    rows = _container(reading, inputs, {})
    try:
        return _decide(_live(reading), rows)
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"The model's own predict fails on these rows ({described(error)}). "
            "Check that the table holds the values and types that the model was trained on."
            + release_advice(reading.model.notes)
        ) from error


def prove_reading(
    reading: Reading,
    inputs: Mapping[str, Values],
    second: Bools,
    own: Mapping[str, Any] | None = None,
) -> ReadingCheck:
    """Stop unless the estimator agrees with `second` on the rows, and with the IR on probes.

    `own` has, by input, a pandas series of the user's own values in the same rows. The estimator
    gets those, so that a misreading of the table cannot confirm itself.
    """
    if not len(second):
        return ReadingCheck(0, 0)
    model = replace(reading.model, favourable=1)
    try:
        theirs, objection = _decide(_live(reading), _container(reading, inputs, own or {})), None
    except Exception as error:
        theirs, objection = live_second_class(reading, inputs), described(error)
    _compare(model, inputs, second, theirs, is_probe=False)

    is_large = sum(len(tree.left) for tree in model.trees) > _LARGE_MODEL
    nodes = max(4, min(_MOST_NODES, 2_000 // len(model.trees))) if is_large else _MOST_NODES
    made = _accepted(reading, _representable(reading, probes(model, inputs, nodes)))
    cells = [cells_of(variable, made[variable.name]) for variable in model.variables]
    if len(cells[0]):
        ours = favoured_rows(model, cells)
        _compare(model, made, ours, live_second_class(reading, made), is_probe=True)
    return ReadingCheck(len(second), len(cells[0]), objection)


def _live(reading: Reading) -> Live:
    if reading.live is None:
        raise ValueError("This reading has no live estimator.")
    return reading.live


def _decide(live: Live, rows: Any) -> Bools:
    from joblib import parallel_config

    # Threads would add a forest's trees in any order, so ties could differ from run to run.
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        parallel_config(backend="sequential"),
    ):
        return live.decide(rows)


def _container(reading: Reading, inputs: Mapping[str, Values], own: Mapping[str, Any]) -> Any:
    """The frame, array or sparse matrix that the estimator expects."""
    live, count = _live(reading), len(next(iter(inputs.values())))
    columns = {
        name: own[name]
        if name in own
        else _shortened(
            _column(inputs.get(name), live.features.get(name, ()), count),
            live.short_types.get(name),
        )
        for name in reading.inputs
    }
    if live.sparse:
        from scipy.sparse import csr_matrix

        stacked = np.column_stack(list(columns.values()))
        return csr_matrix(stacked, dtype=np.float32 if stacked.dtype == np.float32 else np.float64)
    if live.labels is None:
        return np.column_stack(list(columns.values()))

    import pandas as pd

    series = {}
    for label, (name, column) in zip(live.labels, columns.items(), strict=True):
        series[label] = pd.Series(column, dtype=column.dtype)
        if name in live.category_typed and column.dtype != "category":
            present = series[label].dropna().tolist()
            categories = list(dict.fromkeys([*raw_levels(live.features[name]), *present]))
            index = pd.Index(categories, live.category_typed[name])
            series[label] = pd.Series(pd.Categorical(column, categories=index))
    return pd.DataFrame(series)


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
