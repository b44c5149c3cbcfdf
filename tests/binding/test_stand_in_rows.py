"""A model bound to no table, or to a population file, for questions about single inputs."""

import pytest

from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._options import Options
from tests.support.trees import json_tree

FILE = """version = 1
[variables]
age = { uniform = [18, 90] }
senior = [{ when = "age >= 60", value = 1 }, { value = 0 }]
kids = { values = [0, 1, 12], counts = [1e9, 1e9, 1] }
"""


def bound(model, data, **options):
    return load(model, data, Options.of(options), rowless=True)


def test_without_a_table_every_cell_occurs_and_nothing_is_in_doubt(tmp_path):
    tree = ("x", 0.25, ("x", 0.125, 0, 1), ("g_a", 0.5, ("g_b", 0.5, 0, 1), ("y", -999, 0, 1)))
    dataset = bound(json_tree(tmp_path, tree), None, sensitive=["g", "x"], positive=1, strict=True)
    problem = dataset.problem
    assert problem.attributes[0].values == ("a", "b", "(other)")
    for variable, cells in zip(problem.model.variables, problem.cells, strict=True):
        assert not getattr(variable, "whole", False)
        assert len(set(cells)) == {"x": 3, "g": 3, "y": 2}[variable.name]
    assert not dataset.table.has_rows


def test_a_model_that_is_only_called_needs_a_table():
    with pytest.raises(InputError, match="give a table"):
        bound(lambda rows: rows.x > 0, None, sensitive="x")


def test_a_file_shows_what_restates_the_attribute_and_its_rarest_value(tmp_path):
    (file := tmp_path / "people.toml").write_text(FILE)
    tree = json_tree(tmp_path, ("senior", 0.5, ("kids", 5, 1, 0), ("age", 70, 1, 0)))
    dataset = bound(tree, file, sensitive="age:40", positive=1)
    assert "'senior'" in " ".join(dataset.findings.doubts(["ties"]))
    model = dataset.problem.model
    assert {each.name: each.whole for each in model.variables} == {"senior": 1, "kids": 1, "age": 0}
    assert 12 in dataset.table.head().numbers("kids")
