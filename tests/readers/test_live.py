"""The live check stops on a wrong reading."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from fairverify._binding.comparison import live_second_class, prove_reading
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._ir.model import Split
from fairverify._ir.variables import Numeric
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options
from tests.support.differential import inputs_of, second_class
from tests.support.models import FAMILIES, fitted_pipeline, people

FRAME, LABEL = people()


def prove(reading, frame=FRAME, original=None):
    model = reading.model
    original = None if original is None else dict(original.items())
    return prove_reading(reading, inputs_of(model, frame), second_class(model, frame), original)


@pytest.fixture(scope="module")
def reading():
    return read_model(fitted_pipeline("tree"), ReadOptions())


def test_the_live_decision_is_the_estimators(reading):
    decided = live_second_class(reading, inputs_of(reading.model, FRAME))
    np.testing.assert_array_equal(decided, fitted_pipeline("tree").predict(FRAME))


def test_a_wrong_row_is_named(reading):
    second = second_class(reading.model, FRAME)
    second[6] ^= True
    with pytest.raises(InputError, match=rf"1 of 400 rows.*row 7 .*age={FRAME.age[6]}"):
        prove_reading(reading, inputs_of(reading.model, FRAME), second)


@pytest.mark.parametrize("direction", [-math.inf, math.inf])
def test_probes_find_cuts_that_are_one_float_off(reading, direction):
    variables = tuple(
        replace(v, cuts=tuple(math.nextafter(cut, direction) for cut in v.cuts))
        if isinstance(v, Numeric)
        else v
        for v in reading.model.variables
    )
    with pytest.raises(InputError, match="On probe"):
        prove(replace(reading, model=replace(reading.model, variables=variables)))


@pytest.mark.parametrize("cell", ["missing", "unseen"])
def test_probes_find_wrong_routes_for_values_that_the_table_lacks(reading, cell):
    def flipped(split):
        variable = reading.model.variables[split.variable]
        bit = 1 << getattr(variable, cell) if hasattr(variable, cell) else 0
        return Split(split.variable, split.left ^ bit)

    model = replace(reading.model, splits=tuple(map(flipped, reading.model.splits)))
    with pytest.raises(InputError, match="On probe"):
        prove(replace(reading, model=model))


@pytest.mark.parametrize("container", ["renamed", "polars", "mapping", "parquet"])
def test_predict_gets_the_users_own_values(container, tmp_path):
    """The reading takes 1 for the category "1", which the encoder takes for an unseen value."""
    frame = FRAME[["age", "sex"]].assign(grade=FRAME.age % 3)
    texts = frame[["grade"]].astype(str)
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), FAMILIES["tree"]())
    pipeline.fit(texts, frame.grade == 1)
    frame.to_parquet(tmp_path / "rows.parquet")
    table = {
        "renamed": frame.rename(columns=str.title),
        "polars": pl.DataFrame(frame.to_dict("list")),
        "mapping": frame.to_dict("list"),
        "parquet": tmp_path / "rows.parquet",
    }[container]
    try:
        said = " ".join(load(pipeline, table, Options.of({"sensitive": "sex"})).findings.warnings)
    except InputError as error:
        said = str(error)
    assert re.search("differs from its own predict|predict refuses the table's values", said)


def test_the_users_own_frame_is_preferred():
    """An encoder that knows NaN takes None for an unseen value, which only their frame shows."""
    frame, label = people(missing=True)
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]))
    pipeline = make_pipeline(columns, FAMILIES["tree"]()).fit(frame, frame.job.isna())
    reading = read_model(pipeline, ReadOptions())
    assert prove(reading, frame, frame).rows == len(label)
    job = pd.Series([None if value != value else value for value in frame.job], dtype=object)
    with pytest.raises(InputError, match="None or NaN"):
        prove(reading, frame, frame.assign(job=job))


def test_probes_avoid_numbers_that_the_library_refuses():
    columns = make_column_transformer(
        (OneHotEncoder(), ["age"]), (FunctionTransformer(np.log), ["age", "hours"])
    )
    reading = read_model(
        make_pipeline(columns, FAMILIES["tree"]()).fit(FRAME, LABEL), ReadOptions()
    )
    assert prove(reading).probes > 0
    with pytest.raises(InputError, match=r"fails when called.*unknown categories"):
        prove(reading, FRAME.assign(age=0.5))
