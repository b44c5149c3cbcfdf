"""A group of one person has that person's outcome and values, so no explanation is about it."""

import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.lending import INPUTS, applicants

ASKED = {"sensitive": "sex", "positive": 1}


@pytest.fixture(scope="module")
def table():
    table = applicants(6000)
    table.loc[table["income"].idxmax(), "sex"] = "Solo"
    return table


def fitted(inputs, table):
    return DecisionTreeClassifier(max_depth=5, random_state=0).fit(inputs, table["repaid"])


@pytest.mark.parametrize("population", ["independent", "observed"])
@pytest.mark.parametrize("groups", [["F", "M", "Solo"], ["F", "Solo"]])
def test_proxies(table, population, groups):
    rows = table[table["sex"].isin(groups)]
    found = fairverify.proxies(fitted(table[INPUTS], table), rows, **ASKED, population=population)
    assert "Solo" not in found.to_json() + str(found)
    assert found.exit_code == (0 if "M" in groups else 3)


def test_repair(table):
    found = fairverify.repair(fitted(table[INPUTS], table), table, **ASKED, label="repaid")
    assert [change["group"]["sex"] for change in found.to_dict()["changed"]] == ["F", "M"]


def test_individual(table):
    model = fitted(table[INPUTS].assign(sex_F=table["sex"] == "F"), table)
    flips = fairverify.individual(model, table, **ASKED).to_dict()["flips"]
    assert [each["group"]["sex"] for each in flips] == ["F", "M"]
