"""Compares a reading with a library's own decisions, on rows made without the reader's probes."""

import math
import warnings

import numpy as np
import pandas as pd

from fairverify._binding.comparison import cells_of, prove_reading
from fairverify._ir.variables import Numeric
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._sources.names import Source


def inputs_of(model, frame):
    columns = {}
    for variable in model.variables:
        column = frame[variable.name]
        if isinstance(variable, Numeric):
            columns[variable.name] = column.to_numpy(np.float64)
        else:
            columns[variable.name] = column.astype(object).mask(column.isna(), math.nan).to_numpy()
    return columns


def second_class(model, frame):
    """What the IR decides for a frame's rows."""
    inputs = inputs_of(model, frame)
    return favoured_rows(model, [cells_of(v, inputs[v.name]) for v in model.variables])


def edge_rows(model, frame, repeats=6, unseen=True):
    """The frame, and copies of its rows with one column at a cut, next to one, or special."""
    rng = np.random.default_rng(1)
    parts = [frame]
    for variable in model.variables:
        column = frame[variable.name]
        if isinstance(variable, Numeric):
            cuts = np.array([cut for cut in variable.cuts if abs(cut) < 1e30])
            narrow = cuts.astype(np.float32)
            near = [
                np.nextafter(c, c.dtype.type(to)) for c in (cuts, narrow) for to in (-1e38, 1e38)
            ]
            values = [*np.concatenate([cuts, narrow, *near]), 0.0, -0.0, 1e-40, -1e-36, -0.5, -7.0]
            values += [math.inf, -math.inf] * variable.takes_infinite
        else:
            is_text = any(isinstance(value, str) for value in variable.categories)
            values = list(variable.categories)
            values += ["new" if is_text else 977] * (variable.takes_unseen and unseen)
        values += [math.nan] * variable.takes_missing
        part = frame.iloc[rng.integers(len(frame), size=len(values) * repeats)].copy()
        kind = column.dtype if column.dtype in (np.float32, object) else None
        if column.dtype == "category":
            kind = pd.CategoricalDtype(pd.Index([v for v in values if v == v]).unique())
        part[variable.name] = pd.Series(values * repeats, index=part.index, dtype=kind)
        parts.append(part)
    rows = pd.concat(parts, ignore_index=True)
    return rows.astype(dict.fromkeys(frame.select_dtypes("category"), "category"))


def assert_same(model, frame, decide, **edges):
    """`decide` gives the library's second-class flags for a frame."""
    rows = edge_rows(model, frame, **edges)
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(decide(rows)).reshape(-1)
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(second_class(model, rows), expected)


def assert_reads(estimator, frame, source=None, array=False, **options):
    """The reading equals `predict`, or `predict_proba` at a threshold, and proves itself."""
    columns = Source()
    columns.columns, columns.float32_columns = tuple(frame), set(frame.select_dtypes("float32"))
    settings = ReadOptions(name_inputs=lambda count: list(frame), source=columns, **options)
    reading = read_model(estimator if source is None else source, settings)

    def decide(rows):
        rows = rows.to_numpy() if array else rows
        if settings.threshold is None:
            return estimator.predict(rows) == getattr(estimator, "classes_", (0, 1))[1]
        return estimator.predict_proba(rows)[:, 1] >= settings.threshold

    model = reading.model
    assert_same(model, frame, decide)
    if reading.estimator is not None:
        check = prove_reading(reading, inputs_of(model, frame), second_class(model, frame))
        assert check.rows == len(frame)
        assert check.probes > 0
    return reading


def assert_reads_at_ties(estimator, frame, source=None, array=False, **options):
    """Thresholds at probabilities that occur, and just above, show any rounding difference."""
    with warnings.catch_warnings(action="ignore"):
        shares = np.unique(estimator.predict_proba(frame.to_numpy() if array else frame)[:, 1])
    for share in shares[[len(shares) // 3, (len(shares) - 1) * 2 // 3]]:
        for threshold in (share, np.nextafter(share, share.dtype.type(1))):
            if shares[0] < threshold <= shares[-1]:
                assert_reads(estimator, frame, source, array, threshold=float(threshold), **options)
