"""A model's own training rows are told from new ones by the counts that it stores."""

import pytest

from fairverify._assumptions import Answer
from fairverify._binding.guess.groups import training_rows
from fairverify._binding.load import load
from fairverify._binding.people import people_of
from fairverify._options import Options
from tests.support.lending import NOISY_INPUTS, noisy
from tests.support.models import FAMILIES

TRAINING, OTHERS = noisy(600, 0), noisy(600, 1)
DEEP = {
    "tree": {"max_depth": None},
    "forest": {"max_depth": None},
    "extra_trees": {"max_depth": None},
    "bagging": {"estimator__max_depth": None},
    "gradient_boosting": {"max_depth": 6},
    "histogram_boosting": {"min_samples_leaf": 5, "max_depth": None, "max_leaf_nodes": 40},
    "xgboost": {"max_depth": 7},
    "lightgbm": {"num_leaves": 40, "min_child_samples": 5},
    "catboost": {"depth": 6},
}


def is_noticed(model, table):
    options = Options.of({"sensitive": "sex", "positive": 1})
    people = people_of(load(model, table, options), options, scored=False)
    return bool(training_rows(people, lambda _: Answer("holds")))


@pytest.mark.parametrize("family", DEEP)
def test_training_rows_are_noticed_in_any_order_and_new_ones_are_not(family):
    model = FAMILIES[family]().set_params(**DEEP[family]).fit(TRAINING[NOISY_INPUTS], TRAINING.y)
    assert is_noticed(model, TRAINING[::-1])
    assert not any(is_noticed(model, table) for table in (OTHERS, OTHERS[:80], noisy(2000, 2)))


def test_they_are_noticed_in_part_and_among_other_rows():
    people = noisy(4000, 0)
    model = FAMILIES["forest"]().set_params(max_depth=None)
    model.fit(people[NOISY_INPUTS][:3000], people.y[:3000])
    assert is_noticed(model, people)
    assert is_noticed(model, people[:2000])
