"""An input that is worked out from the attributes counts as reading them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify

rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": rng.uniform(18, 75, 3000).round(1),
        "sex": rng.choice(["F", "M"], 3000),
        "race": rng.choice(["a", "b", "c"], 3000),
        "income": rng.normal(size=3000),
    }
)
MISCODED = rng.random(3000) < 0.01
WORKED_OUT = {
    "another cut": (["age:40"], PEOPLE.age >= 60),
    "a miscoded cut": (["age:40"], (PEOPLE.age >= 60) ^ MISCODED),
    "a band": (["age:40"], PEOPLE.age.between(30, 50)),
    "a curve": (["age:40"], (PEOPLE.age - 42) ** 2 / 400),
    "an intersection": (["sex", "race"], (PEOPLE.sex == "F") ^ (PEOPLE.race == "a")),
    "older women": (["age:40", "sex"], (PEOPLE.sex == "F") & (PEOPLE.age > 55)),
}


def asked(column, sensitive):
    table = PEOPLE.assign(x7=column.astype(float))
    table["y"] = (table.income - 2 * table.x7 > -0.5).astype(int)
    model = DecisionTreeClassifier(max_depth=4).fit(table[["income", "x7"]], table.y)
    return (model, table), {"sensitive": sensitive, "positive": 1}


@pytest.mark.parametrize("name", WORKED_OUT)
def test_it_is_refused_until_it_is_settled(name):
    sensitive, column = WORKED_OUT[name]
    inputs, options = asked(column, sensitive)
    with pytest.raises(fairverify.InputError, match=r"x7.*disparate treatment"):
        fairverify.repair(*inputs, label="y", **options)
    assert fairverify.individual(*inputs, **options).verdict == "undecided"
    assert fairverify.individual(*inputs, unrelated="x7", **options).verdict == "holds"


@pytest.mark.parametrize("sensitive", [["age:40"], ["sex", "race", "age:30,50"]])
def test_an_input_that_only_goes_with_age_is_not(sensitive):
    noise = np.random.default_rng(1).normal(size=3000)
    inputs, options = asked((PEOPLE.age - 45) / 30 + noise * 0.7, sensitive)
    inputs = inputs[0], inputs[1].sort_values("x7")
    assert fairverify.individual(*inputs, **options).verdict == "holds"
