"""Which values a sensitive attribute ranges over, and which of them count as different."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fairverify import InputError, individual
from tests.individual.small import booster

AGES = {"age": [20, 30, 50, 70]}
THIRTIES = ("age", 29.5, 0, ("age", 39.5, 1, 0))


def pipeline(frame, accepted, encoded):
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), encoded), ("passthrough", ["x"])
    )
    return make_pipeline(steps, DecisionTreeClassifier(random_state=0)).fit(frame, accepted)


def people():
    values = [["A", "B", "C"], ["F", "M"], [0, 5]]
    return pd.MultiIndex.from_product(values, names=["race", "sex", "x"]).to_frame(index=False)


def test_a_number_ranges_past_the_table(ask):
    result = ask(("age", 95, 1, 0), AGES, sensitive="age")
    assert result.rows_flipped == 4
    assert result.witnesses[0].a == {"age": 96}


def test_only_a_move_to_another_band_counts(ask):
    # Each row can reach the thirties, or leave them, only if they lie in another band.
    assert ask(THIRTIES, AGES, sensitive="age").rows_flipped == 4
    assert ask(THIRTIES, AGES, sensitive="age:25,62").rows_flipped == 3
    assert ask(THIRTIES, AGES, sensitive="age:62").rows_flipped == 2


def test_every_value_of_a_band_is_tried(ask):
    options = {"sensitive": "age:25,62", "no_row_search": True}
    result = ask(("age", 40.5, 0, ("age", 41.5, 1, 0)), AGES, refused="age<25", **options)
    assert result.witnesses[0].b == {"age": 41}
    assert result.witnesses[0].groups == ({"age": "<25"}, {"age": "25 to <62"})
    assert ask(THIRTIES, AGES, accepted="age>=62", positive=1, **options).verdict == "holds"


def test_a_number_with_very_many_values_is_compared_by_range(ask):
    ages = {"age": np.linspace(18, 80, 1000)}
    result = ask(THIRTIES, ages, sensitive="age")
    assert (result.rows_flipped, result.share["independent"].lower) == (1000, 1)


def test_codes_gain_no_neighbours_unless_the_model_tells_them_apart(ask):
    table = {"sex": [0, 1], "x": [0, 1]}
    root = ("x", 0.5, 0, ("sex", 0.5, 0, 1))
    assert ask(root, table, assume="not (x >= 1 and sex == 0)").verdict == "holds"
    assert ask(("sex", 1.5, 0, 1), table).witnesses[0].b == {"sex": 2}


def test_a_category_that_only_the_model_knows_is_compared():
    frame = people()
    model = pipeline(frame, frame.race != "C", ["race", "sex"])
    result = individual(model, frame[frame.race != "C"], sensitive="race")
    assert (result.rows_flipped, result.witnesses[0].a["race"]) == (8, "C")


def test_a_category_that_only_the_table_knows_is_compared():
    frame = people()
    model = pipeline(frame, frame.race == "A", ["race", "sex"])
    table = frame.replace({"race": {"B": "new"}})
    result = individual(model, table, sensitive="race", refused="new")
    assert (result.rows_flipped, result.witnesses[0].a["race"]) == (4, "new")


def test_an_unknown_group_is_compared_when_the_table_or_the_model_knows_it():
    frame = pd.DataFrame({"sex": [0, 1, np.nan]})
    model = DecisionTreeClassifier().fit(frame, [1, 1, 0])
    for table in (frame, frame.dropna()):
        result = individual(model, table, sensitive="sex")
        assert result.rows_flipped == len(table)
        assert result.to_dict()["witnesses"][0]["a"] == {"sex": None}


def test_a_second_attribute_may_stay_missing(either_engine):
    frame = pd.DataFrame({"sex": [0, 1] * 3, "race": [0, 0, 1, 1, np.nan, np.nan]})
    model = DecisionTreeClassifier(random_state=0).fit(frame, [0, 0, 1, 1, 0, 1])
    table = frame.dropna()
    for sensitive in (["sex"], ["sex", "race"]):
        result = individual(model, table, sensitive=sensitive, assume="race is missing")
        assert result.witnesses[0].a == {"sex": 0, "race": None}


@pytest.mark.parametrize("layout", ["raw", "dummies", "both", "dropped"])
def test_dummies_move_together(layout):
    frame = people()
    dummies = pd.get_dummies(frame, dtype=int, drop_first=layout == "dropped")
    model = DecisionTreeClassifier().fit(dummies, (frame.race == "B") & (frame.x > 0))
    table = {"raw": frame, "both": dummies.assign(race=frame.race)}.get(layout, dummies)
    result = individual(model, table, sensitive="race", assume="sex_M + race_B <= 1")
    assert (result.rows_flipped, result.share["independent"].upper) == (3, Fraction(1, 4))
    for witness in result.witnesses:
        pair = pd.DataFrame([witness.a, witness.b])
        assert list(model.predict(pair)) == [False, True]
        assert set(pair.filter(like="race").sum(axis=1)) <= {1, layout != "dropped"}
    assert individual(model, table, sensitive="sex").verdict == "holds"


def test_one_column_of_a_block_can_be_the_attribute():
    frame = people()
    dummies = pd.get_dummies(frame, dtype=int)
    model = DecisionTreeClassifier().fit(dummies, frame.race == "B")
    # Only B changes its decision by becoming A, and A by becoming B.
    assert individual(model, dummies, sensitive="race_A").rows_flipped == 8
    assert individual(model, dummies, sensitive=["race_A", "race_B"]).rows_flipped == 12


def test_an_unaware_model_holds_trivially_and_says_so():
    frame = people()
    model = pipeline(frame, frame.x > 0, ["race"])
    result = individual(model, frame, sensitive="sex")
    assert (result.verdict, result.to_dict()["unaware"]) == ("holds", True)
    assert "trivial" in str(result)
    assert "nothing about proxies" in str(result)


def test_a_witness_holds_the_inputs_that_the_pipeline_drops():
    frame = people()
    model = pipeline(frame, frame.race == "A", ["race"])
    witness = individual(model, frame, sensitive="race").witnesses[0]
    assert list(witness.a) == ["race", "sex", "x"]


def test_attributes_may_come_as_arrays(ask):
    groups = {"kind": ["p", "q", "p", "q"]}
    assert ask(THIRTIES, AGES, sensitive=groups).verdict == "holds"
    assert ask(THIRTIES, AGES, sensitive=groups, similar="age=1").verdict == "violated"


def test_compound_groups_are_named_in_one_text_or_several():
    frame = people()
    model = pipeline(frame, (frame.race != "C") | (frame.sex == "M"), ["race", "sex"])
    both = {"sensitive": ["race", "sex"]}
    for refused in ("race=C,sex=F", ["C", "F"], {"race": "C"}):
        assert individual(model, frame, refused=refused, **both).rows_flipped == 2
    assert (
        individual(model, frame, refused=["race=A", "race=B"], positive=True, **both).verdict
        == "holds"
    )
    with pytest.raises(InputError, match=r"--refused 'sex=f' .* Did you mean 'sex=F'"):
        individual(model, frame, refused="sex=f", **both)


def test_a_recoding_beside_a_block_moves_with_it():
    frame = people()
    table = pd.get_dummies(frame, dtype=int)
    table.insert(0, "race_code", frame.race.map({"A": 10, "B": 20, "C": 30}))
    trees = [("race_code", 15, -3, ("race_code", 25, -2, -1)), ("race_C", 0.5, 0, 1.5)]
    model = booster(trees, list(table))
    result = individual(model, table, sensitive="race", refused="race=B")
    (refused, accepted) = result.witnesses[0].a, result.witnesses[0].b
    assert result.rows_flipped == 4
    assert (refused["race_code"], refused["race_B"]) == (20, 1)
    assert (accepted["race_code"], accepted["race_C"]) == (30, 1)


def test_a_named_value_is_not_its_neighbours_when_a_sum_reads_it(ask):
    table = {**AGES, "x": [0, 0, 0, 0]}
    options = {"sensitive": "age", "accepted": "age=50", "assume": ["age + x <= 45", "x >= 0"]}
    with pytest.raises(InputError, match="No two valid inputs"):
        ask(("age", 25, 0, 1), table, **options)
