import datetime
import hashlib
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fairverify._errors import InputError
from fairverify._sources.tables.opening import ExtendedTable
from tests.support.table_cells import column, numbers, opened

DATA = {"g": ["a", "a", "b", None], "x": [1.5, None, 3.0, 1.5], "n": [4, 5, 6, 4]}


def sha256(data):
    return hashlib.sha256(data).digest()


# Certificates store this digest, so its recipe is spelt out apart from the code.
TEXTS = {"g": ["'a", "'a", "'b", ""], "x": ["1.5", "", "3", "1.5"], "n": ["4", "5", "6", "4"]}
BY_COLUMN = [
    [name, sha256(b"".join(sha256(text.encode()) for text in texts)).hex()]
    for name, texts in TEXTS.items()
]
DIGEST = sha256(json.dumps(BY_COLUMN).encode()).hex()
PAIRS = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
CONTAINERS = {
    "lists": lambda: DATA,
    "pandas": lambda: pd.DataFrame(DATA, index=[9, 3, 3, 0]),
    "objects": lambda: pd.DataFrame(DATA).astype(object),
    "nullable": lambda: pd.DataFrame(DATA).convert_dtypes(),
    "arrow": lambda: pd.DataFrame(DATA).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda: pd.DataFrame(DATA).astype("category"),
    "unused category": lambda: {**DATA, "g": pd.Categorical(DATA["g"], ["z", "b", "a"])},
    "sparse": lambda: pd.DataFrame(DATA).astype({"x": "Sparse[float]", "n": "Sparse[int]"}),
    "polars": lambda: pl.DataFrame(DATA),
    "enum": lambda: pl.DataFrame(DATA).cast({"g": pl.Enum(["z", "b", "a"]), "n": pl.Int128}),
    "decimal": lambda: pl.DataFrame(DATA).cast({"x": pl.Decimal(5, 2), "g": pl.Categorical}),
    "lazy": lambda: pl.LazyFrame(DATA),
    "array": lambda: pd.DataFrame(DATA).to_numpy(),
    "records": lambda: pd.DataFrame(DATA).to_records(index=False),
    "masked": lambda: {**DATA, "x": np.ma.masked_equal([1.5, 0, 3, 1.5], 0)},
}


@pytest.fixture(params=[3, 100])
def batch_rows(request, monkeypatch):
    for module in ("opening", "lazy"):
        monkeypatch.setattr(f"fairverify._sources.tables.{module}.BATCH_ROWS", request.param)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_gives_the_same_table(kind, batch_rows):
    table = opened(CONTAINERS[kind](), columns=list(DATA))
    assert {name: column(table, name) for name in table.columns} == DATA
    assert {name: numbers(table, name) for name in "xn"} == {name: DATA[name] for name in "xn"}
    assert set(table.head().coded("g").values) <= set(DATA["g"])
    assert table.sha256() == DIGEST


def test_the_digest_follows_names_values_and_order():
    tables = [{"a": [1, 2]}, {"b": [1, 2]}, {"a": [2, 1]}, {"a": ["1", "2"]}, {"a": [1, None]}]
    assert len({opened(table).sha256() for table in tables}) == len(tables)


def test_mixed_objects_become_plain_values():
    cells = [
        np.int8(2),
        "2",
        b"x",
        Decimal("2.5"),
        pd.NA,
        np.nan,
        pd.NaT,
        datetime.date(2020, 1, 2),
    ]
    table = opened(pd.DataFrame({0: pd.Series(cells, dtype=object)}))
    assert column(table, "0") == [2, "2", "x", 2.5, None, None, None, "2020-01-02"]
    with pytest.raises(InputError, match="Row 3 of the table: column '0' holds 'x'"):
        numbers(table, "0")


@pytest.mark.parametrize(
    "values",
    [
        np.array([-128, 127, 0], np.int8),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([2**53 + 1, 2**53, -(2**63)]),
        np.array([0.1, np.inf, -np.inf], np.float32),
        np.array([True, False]),
        np.array(["b", "a", "b"]),
    ],
    ids=str,
)
def test_coding_loses_nothing(values):
    for frame in (dict, pd.DataFrame, pl.DataFrame):
        cells = column(opened(frame({"a": values})), "a")
        assert [(cell, type(cell)) for cell in cells] == [(v, type(v)) for v in values.tolist()]


def test_an_array_keeps_its_precision_and_its_type():
    array = np.array([[0.1, 2], [3, 4]], np.float32)
    table = opened(array)
    assert table.columns == ("x0", "x1")
    assert table.float32_columns == {"x0", "x1"}
    assert numbers(table, "x0") == [float(np.float32(0.1)), 3]
    assert table.array is array


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({}, "no columns"),
        (pd.DataFrame({"a": []}), "no rows"),
        (pl.LazyFrame({"a": []}), "no rows"),
        (pl.LazyFrame({"a": [1]}).select("b"), "cannot be collected"),
        ({"a": [1], "b": [1, 2]}, "'b' has 2 values"),
        ({"a": 1}, "one value per row"),
        (np.zeros(3), "shape"),
        (None, "NoneType"),
        ({"a": [[1], [2]]}, "nested"),
        (pl.DataFrame({"a": [[1], [2]]}), "nested"),
        ({"a": [10**400]}, "where a number is needed"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        numbers(opened(source), "a")


def test_extra_columns_go_by_position(batch_rows):
    table = ExtendedTable(opened(DATA), {"y": pd.Series([0, 1, 1, 0], index=[3, 2, 1, 0])}, ())
    assert table.columns == ("g", "x", "n", "y")
    assert column(table, "y") == [0, 1, 1, 0]
    assert numbers(table, "n") == DATA["n"]


def indexed(index):
    return pd.Series([0, 1, 1, 0], index=index)


@pytest.mark.parametrize("wrap", [lambda series: series, pd.DataFrame], ids=["series", "frame"])
@pytest.mark.parametrize(
    ("own", "other", "cause"),
    [
        (None, [3, 1, 2, 0], "another order"),
        ([3, 1, 2, 0], None, "another order"),
        (list("abcd"), list("badc"), "another order"),
        ([7, 7, 8, 9], [9, 7, 7, 8], "another order"),
        (
            PAIRS,
            PAIRS[::-1],
            "order",
        ),
        ([9, 2, 7, 4], [5, 9, 1, 2], "only some"),
    ],
)
def test_indexes_that_contradict_position_are_refused(own, other, cause, wrap):
    message = rf"'y'.*{cause}.*\.loc\[table\.index\].*\.to_numpy\(\)"
    first, second = indexed(own), wrap(indexed(other))
    for table in (pd.DataFrame(DATA, index=own), {"a": first}):
        with pytest.raises(InputError, match=message):
            ExtendedTable(opened(table), {"y": second}, ())
    with pytest.raises(InputError, match=message):
        opened({"a": first, "y": second})
    with pytest.raises(InputError, match=message):
        ExtendedTable(opened(pl.DataFrame(DATA)), {"w": first, "y": second}, ())


@pytest.mark.parametrize(
    ("own", "y"),
    [
        ([9, 2, 7, 0], indexed([9, 2, 7, 0])),
        ([9, 2, 7, 0], indexed(None)),
        (None, indexed([9, 2, 7, 0])),
        (list("abcd"), indexed([9, 2, 7, 0])),
        (PAIRS, indexed([9, 2, 7, 0])),
        ([3, 1, 2, 0], pl.Series([0, 1, 1, 0])),
        ([3, 1, 2, 0], pl.DataFrame({"any": [0, 1, 1, 0]})),
    ],
)
def test_indexes_that_leave_position_alone_are_accepted(own, y):
    table = ExtendedTable(opened(pd.DataFrame(DATA, index=own)), {"y": y}, ())
    assert column(table, "y") == [0, 1, 1, 0]


@pytest.mark.parametrize("length", [0, 2, 3, 5])
def test_extra_columns_need_one_value_per_row(batch_rows, length):
    with pytest.raises(InputError, match=f"'y' has {length} values, but the table has 4 rows"):
        column(ExtendedTable(opened(DATA), {"y": [1] * length}, ()), "y")


def test_pandas_is_not_imported_unasked_and_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import numpy as np
from tests.support.table_cells import opened
head = opened({"a": ["x", None, float("nan")], "d": np.zeros(3, "M8[ns]")}).head()
assert head.coded("a").values == ["x", None] and head.coded("d").values[0].startswith("1970")
assert not {"pandas", "polars"} & set(sys.modules)
import pandas as pd
assert set(opened(pd.DataFrame({"a": ["x", None]})).head().coded("a").values) == {"x", None}
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
