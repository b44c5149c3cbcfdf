"""Columns and conditions, whether or not the model reads them."""

import numpy as np
import pandas as pd
import pytest

from fairverify import InputError
from fairverify._binding.columns import model_columns, table_columns
from fairverify._binding.load import load
from fairverify._binding.space import InputSpace, first_match
from fairverify._ir.conditions import holds
from fairverify._ir.variables import Categorical
from fairverify._options import Options
from fairverify._sources.conditions import read_condition
from tests.individual.small import tree_file

TABLE = pd.DataFrame(
    {
        "sex": ["F", "M", "F", "M"],
        "x": [1.5, 2.5, 7.0, 9.0],
        "age": [20, None, 40, 61],
        "town": ["b", "None", None, "a"],
        "mixed": ["1", "2", "3", "many"],
        "owner": [True, False, True, True],
    }
)


@pytest.fixture(params=["frame", "file"])
def dataset(request, tmp_path):
    TABLE.to_csv(path := tmp_path / "table.csv", index=False)
    data = TABLE if request.param == "frame" else path
    return load(tree_file(tmp_path, ("x", 5, 0, 1), ["x"]), data, Options.of({"sensitive": "sex"}))


def shown(column):
    return [column.shown(value) for value in column.values]


def test_a_model_input_has_its_raw_values_and_the_models_cells(dataset):
    (x,) = model_columns(dataset)
    assert (shown(x), x.cells.tolist()) == ([1.5, 2.5, 7.0, 9.0], [0, 0, 1, 1])
    assert x.with_cuts([2]).within(0b010).tolist() == [False, True, False, False]


def test_other_columns_are_typed_by_their_values(dataset):
    age, town, mixed, owner = table_columns(dataset.table, ["age", "town", "mixed", "owner"])
    assert (shown(age), age.whole, age.is_flag) == ([20, None, 40, 61], True, False)
    assert shown(town) == ["b", "None", None, "a"]
    assert mixed.variable == Categorical("mixed", ("1", "2", "3", "many"))
    assert (shown(owner), owner.is_flag) == ([1, 0, 1, 1], True)


@pytest.mark.parametrize(
    ("texts", "rows"),
    [
        (["age >= 40"], [2, 3]),
        (["age is missing or town == 'a'"], [1, 3]),
        (["sex == 'F'", "x + age > 30"], [2]),
        ([], [0, 1, 2, 3]),
    ],
)
def test_a_condition_picks_the_rows_that_meet_it(dataset, texts, rows):
    space = InputSpace(dataset)
    condition = read_condition(texts, space, "--where")
    space.fit(condition)
    assert np.flatnonzero(holds(condition, [c.values for c in space.columns])).tolist() == rows


@pytest.mark.parametrize("text", ["age >", "height > 2", "town == 'c'"])
def test_a_faulty_condition_names_its_flag(dataset, text):
    with pytest.raises(InputError, match="--where"):
        read_condition([text], InputSpace(dataset), "--where")


def test_rows_are_matched_on_any_number_of_columns():
    chance = np.random.default_rng(0)
    known = chance.integers(1000, size=(5, 40))[[0, 1, 1, 2, 3]]
    wanted = np.vstack([known[::-1], known[:2] + np.eye(2, 40, 38, int)])
    assert first_match(known.T, list(wanted.T)).tolist() == [4, 3, 1, 1, 0, -1, -1]
