"""On random pipelines and tables, rates equal what the model's own predict gives."""

import itertools
from fractions import Fraction

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import fairverify
from tests.support.trees import (
    INPUTS,
    exact_value,
    frequencies,
    over_grid,
    random_pipeline,
    random_table,
    slice_of,
    weights_of,
)

seeds = st.integers(0, 10**6)
attributes = st.sampled_from([["sex"], ["region"], ["sex", "job"], ["region", "band"], ["band"]])


def case(seed, names, missing, rows):
    table = random_table(seed, rows, missing)
    bands = pd.cut(table["age"], [0, 25, 62, 99], right=False, labels=["<25", "25 to <62", ">=62"])
    sensitive = ["age:25,62" if name == "band" else name for name in names]
    return random_pipeline(seed, missing), table, table.assign(band=bands), sensitive


def each_rate(report, population, names):
    for result in report.populations[population].groups:
        for rate, bound in result.rates.items():
            yield dict(zip(names, result.group.values(), strict=True)), rate, exact_value(bound)


@settings(max_examples=25)
@given(seeds, attributes, st.booleans(), st.booleans(), st.integers(2, 60))
def test_independent_and_observed(seed, names, missing, weighted, rows):
    model, table, banded, sensitive = case(seed, names, missing, rows)
    weight = "weight" if weighted else None
    report = fairverify.exact(model, table, sensitive=sensitive, label="y", weight=weight)
    banded["predicted"] = model.predict(table[INPUTS])

    for group, rate, value in each_rate(report, "independent", names):
        members = slice_of(banded, group, rate)
        assert value == over_grid(model, {c: frequencies(members, c, weighted) for c in INPUTS})
    for group, rate, value in each_rate(report, "observed", names):
        members = slice_of(banded, group, rate)
        weights = weights_of(members, weighted)
        hits = sum(itertools.compress(weights, members["predicted"] == 1), Fraction(0))
        assert value == (hits / sum(weights) if sum(weights) else None)


@settings(max_examples=15)
@given(seeds, attributes, st.booleans())
def test_pooled(seed, names, weighted):
    model, table, banded, sensitive = case(seed, names, False, 150)
    report = fairverify.exact(
        model,
        table,
        sensitive=sensitive,
        label="y",
        weight="weight" if weighted else None,
        population="independent",
        pooled=True,
    )
    for group, rate, value in each_rate(report, "independent", names):
        everyone = slice_of(banded, {}, rate)
        marginals = {column: frequencies(everyone, column, weighted) for column in INPUTS}
        marginals |= {name: {group[name]: Fraction(1)} for name in names if name in INPUTS}
        if "band" in group:
            in_band = slice_of(banded, {"band": group["band"]}, rate)
            marginals["age"] = frequencies(in_band, "age", weighted)
        assert value == over_grid(model, marginals)


@settings(max_examples=10)
@given(seeds)
def test_the_other_class_has_the_complementary_rates(seed):
    model, table = random_pipeline(seed), random_table(seed)
    options = {"sensitive": "sex", "label": "y", "population": ["independent", "per-split"]}
    second, first = (fairverify.exact(model, table, positive=c, **options) for c in (1, 0))
    for name in second.populations:
        for one, other in zip(
            second.populations[name].groups, first.populations[name].groups, strict=True
        ):
            assert exact_value(one.rates["positive"]) == 1 - exact_value(other.rates["positive"])
            assert exact_value(one.rates["true_positive"]) == 1 - exact_value(
                other.rates["false_positive"]
            )
