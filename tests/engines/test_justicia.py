"""Regression against the numbers that Justicia recorded for the same trees and tables."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import fairverify
from fairverify._binding.load import load
from fairverify._engines.paths import Paths
from fairverify._ir.variables import Numeric, all_cells
from fairverify._options import Options
from fairverify._populations.base import PerSplit
from fairverify._populations.tally import Tally
from tests.support.data import JUSTICIA, shared
from tests.support.trees import exact_value

SLICES = {"positive": "all", "true_positive": "y1", "false_positive": "y0"}
ENCODINGS = {"Enum": True, "Enum-correlation": False}
ELSEWHERE = [
    f"{data}_d{depth}_{attributes}"
    for data, choices in (("bank", "age marital age+marital"), ("compas", "race sex race+sex"))
    for depth in (3, 8)
    for attributes in choices.split()
]
CASES = sorted(path.stem for path in (JUSTICIA / "results").glob("*.json")) + ELSEWHERE


class RoundedCoins:
    """Justicia's coins: three decimals, never 0 or 1, and one half for an empty group."""

    def __init__(self, population, variable):
        self.frequencies = population.marginals[variable]
        self.whole = all_cells(population.problem.model.variables[variable])
        self.fixed = [each.group.box.get(variable) for each in population.tally.slices]
        self.lefts = {s.left for s in population.problem.model.splits if s.variable == variable}

    def count(self, cells):
        if cells == self.whole:
            return np.full(len(self.fixed), 1000, object)
        if cells not in self.lefts:
            return 1000 - self.count(self.whole & ~cells)
        pairs = zip(self.frequencies.count(cells), self.frequencies.below[-1], strict=True)
        coins = [min(max(round(n / total * 1000), 1), 999) if total else 500 for n, total in pairs]
        for index, fixed in enumerate(self.fixed):
            if fixed is not None:
                coins[index] = 1000 * bool(fixed & cells)
        return np.array(coins, object)


def with_rounded_coins(problem, pooled):
    population = PerSplit(Tally(problem), pooled=pooled)
    population.marginals = [RoundedCoins(population, v) for v in range(len(problem.cells))]
    population.defined = np.ones(len(population.tally.slices), bool)
    return population


def recorded(name):
    folder = shared("justicia") if name in ELSEWHERE else JUSTICIA
    case = json.loads((folder / "results" / f"{name}.json").read_text())
    options = {"sensitive": list(case["sensitive"]), "label": "target"}
    return case, folder / case["tree"], folder / case["table"], options


def key(group):
    return "&".join(sorted(f"{name}_{value}" for name, value in group.items()))


def compared_in_float64(loaded, tree):
    """Justicia skips scikit-learn's float32 cast, so bare thresholds choose the cells."""
    document, inputs = json.loads(tree.read_text()), loaded.inputs()
    cells = list(loaded.problem.cells)
    for index, variable in enumerate(loaded.problem.model.variables):
        if isinstance(variable, Numeric):
            feature = document["feature_names"].index(variable.name)
            nodes = zip(document["feature"], document["threshold"], strict=True)
            thresholds = sorted({threshold for at, threshold in nodes if at == feature})
            # The cell of a value that float32 holds exactly, just above each threshold passed.
            single = np.array([-1e30, *thresholds], np.float32)
            above = np.where(single > [-1e30, *thresholds], single, np.nextafter(single, np.inf))
            passed = np.searchsorted(thresholds, inputs[variable.name])
            cells[index] = variable.cells_of(above.astype(float))[passed]
    return replace(loaded.problem, cells=cells)


def test_every_case_is_listed():
    assert len(CASES) == 29


@pytest.mark.parametrize("name", CASES)
def test_matches_once_the_rounding_is_imitated(name):
    case, tree, table, options = recorded(name)
    problem = compared_in_float64(load(tree, table, Options.of(options)), tree)
    paths, compared = Paths(problem.model), 0
    for encoding, pooled in ENCODINGS.items():
        rates, _ = paths.per_split_rates(with_rounded_coins(problem, pooled))
        for (group, rate), ours in zip(product(problem.groups, problem.rates), rates, strict=True):
            if theirs := case["justicia"].get(SLICES[rate], {}).get(encoding):
                assert float(ours) == pytest.approx(theirs["groups"][key(group.values)], abs=1e-6)
                compared += 1
    slices = case["justicia"].values()
    assert (
        compared
        == sum(len(each[e]["groups"]) for each in slices for e in ENCODINGS if e in each)
        > 0
    )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_public_result_is_within_the_rounding(name, encoding):
    case, tree, table, options = recorded(name)
    depth = int(name.split("_")[1][1:])
    report = fairverify.exact(
        tree, table, population="per-split", pooled=ENCODINGS[encoding], **options
    )
    for group in report.populations["per-split"].groups:
        for rate, bound in group.rates.items():
            theirs = case["justicia"].get(SLICES[rate], {}).get(encoding)
            if theirs and not (
                ENCODINGS[encoding] or case["group_rows"][SLICES[rate]][key(group.group)]
            ):
                assert bound is None
            elif theirs:
                expected = theirs["groups"][key(group.group)]
                assert float(exact_value(bound)) == pytest.approx(expected, abs=0.001 * depth)
