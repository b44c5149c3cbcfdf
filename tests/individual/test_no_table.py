"""With no table, or a population file, inputs range over all that the model accepts."""

import pytest

from fairverify import InputError, individual
from tests.individual.small import booster
from tests.support.cli import run

TREES = [("x", 0.25, -1, ("x", 0.75, ("sex", 0.5, -0.5, 0.5), 1)), ("y", 3, 0, 0.125)]
FILE = """version = 1
[variables]
sex = { values = [0, 1], counts = [1, 1] }
y = { uniform = [0, 9] }
x = %s
"""


@pytest.fixture
def model(tmp_path):
    booster(TREES, ["sex", "x", "y"]).save_model(path := tmp_path / "model.json")
    return path


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 1),
        (["--assume", "x >= 0.75"], 0),
        (["--margin", "0.49"], 1),
        (["--margin", "0.5"], 0),
        (["--refused", "sex=1", "--positive", "1"], 0),
        (["--refused", "sex=0", "--positive", "1"], 1),
        (["--sensitive", "x", "--sensitive", "y", "--margin", "0.9", "--no-missing"], 1),
        (["--sensitive", "z"], 2),
        (["--assume", "x < 0 < x"], 2),
    ],
)
def test_exit_codes_without_a_table(model, flags, code):
    result = run("individual", model, "--sensitive", "sex", *flags, "--json")
    assert result.code == code
    if code < 2:
        assert (result.json["basis"], result.json["rows_flipped"]) == ("search", None)
        assert [witness["row"] for witness in result.json["witnesses"]] == [None] * code


def test_unnamed_inputs_go_by_their_place():
    model = booster(TREES, ["sex", "x", "y"]).get_booster()
    model.feature_names = None
    (witness,) = individual(model, sensitive="x0").witnesses
    assert witness.a["x0"] < 0.5 <= witness.b["x0"]
    assert 0.25 <= witness.a["x1"] < 0.75
    with pytest.raises(InputError, match="'x3'"):
        individual(model, sensitive="x3")


@pytest.mark.parametrize("sign", [1, -1])
def test_made_up_rows_do_not_say_which_values_of_a_copy_go_with_a_group(sign):
    # The trees cancel if `young` runs one way with `age`, and decide if it runs the other.
    trees = [("age", 40, -1, 1), ("young", 0.5, sign, -sign), ("x", 0, 0.1, 0.2)]
    model = booster(trees, ["age", "young", "x"])
    result = individual(model, sensitive="age:40", same_as={"young": "age"})
    assert result.verdict == "violated"
    assert {result.witnesses[0].a["young"], result.witnesses[0].b["young"]} <= {0, 1}


def test_a_made_up_witness_has_short_numbers():
    trees = [("x", 2, ("sex", 1, -1, 1), -1), ("x", 1, -9, 0)]
    (witness,) = individual(booster(trees, ["sex", "x"]), sensitive="sex").witnesses
    assert (witness.a, witness.b) == ({"sex": 0, "x": 1}, {"sex": 1, "x": 1})


@pytest.mark.parametrize("law", ["{ uniform = [0, 1] }", "{ values = [0, 1], counts = [1, 1] }"])
def test_a_population_file_gives_the_columns_and_no_rows(model, tmp_path, law):
    (file := tmp_path / "people.toml").write_text(FILE % law)
    result = individual(model, file, sensitive="sex")
    assert (result.verdict, result.rows_flipped) == ("violated", None)
    assert individual(model, file, sensitive="sex", assume="x >= 0.75").verdict == "holds"
