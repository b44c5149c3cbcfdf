import itertools
import math
import random
from collections import Counter
from fractions import Fraction

import pandas as pd
import pytest
from gmpy2 import mpq

import fairverify
from fairverify._engines import votes
from tests.support.rule_lists import decisions, meets, rule_list, winner


def by_plain_convolution(rules, target):
    totals = {0: Fraction(1)}
    for added, probability in rules:
        following = Counter()
        for total, weight in totals.items():
            following[total] += weight * (1 - probability)
            following[total + added] += weight * probability
        totals = following
    return sum(weight for total, weight in totals.items() if total >= target)


@pytest.mark.parametrize("row_bits", [1, 200, 2**18])
@pytest.mark.parametrize(("count", "largest"), [(3, 2), (24, 9), (9, 10**9)])
def test_the_convolution_is_exact(monkeypatch, row_bits, count, largest):
    monkeypatch.setattr(votes, "_ROW_BITS", row_bits)
    chance = random.Random(row_bits + count)
    for _ in range(25):
        unit, target = chance.choice([1, 2, 3]), chance.randint(-3, 3)
        rules = [
            (unit * chance.randint(-largest, largest), Fraction(chance.randint(0, 8), 8))
            for _ in range(chance.randint(0, count))
        ]
        found = votes.reaching([(added, mpq(p)) for added, p in rules], target)
        assert found == by_plain_convolution(rules, target)


def test_a_hundred_equal_rules_give_the_binomial_tail():
    expected = sum(Fraction(math.comb(100, n) * 2 ** (100 - n), 3**100) for n in range(40, 101))
    assert votes.reaching([(700, mpq(1, 3))] * 100, 39 * 700 + 1) == expected


def test_too_many_totals_are_refused(monkeypatch):
    monkeypatch.setattr(votes, "_MOST_BITS", 10**6)
    rules = [(sign * 2**power, mpq(1, 3)) for power in range(30) for sign in (1, -1)]
    with pytest.raises(fairverify.InputError, match="too many possible totals"):
        votes.reaching(rules, 1)


def random_case(seed):
    chance = random.Random(seed)
    frame = pd.DataFrame({name: chance.choices(range(4), k=40) for name in "ab"})
    frame["s"], frame["y"] = chance.choices([0, 1], k=40), chance.choices([0, 1], k=40)

    def condition(name):
        low = chance.randint(-1, 0 if name == "s" else 2)
        return {"column": name, "above": low, "at_most": low + chance.randint(1, 2)}

    rules = [
        (
            [condition(name) for name in chance.sample("abs", chance.randint(1, 3))],
            (chance.randint(0, 2), chance.randint(0, 2)),
            chance.randint(1, 3),
        )
        for _ in range(6)
    ]
    return rule_list(rules, "abs", chance.randint(0, 1)), frame


def second_by_coins(document, rows):
    records, rules = rows.to_dict("records"), document["rules"]
    firing = [
        math.prod(Fraction(sum(meets(c, row) for row in records), len(rows)) for c in rule["if"])
        for rule in rules
    ]
    return sum(
        math.prod(p if fires else 1 - p for p, fires in zip(firing, outcome, strict=True))
        for outcome in itertools.product([False, True], repeat=len(rules))
        if winner(document, list(itertools.compress(rules, outcome)))
    )


def second_by_product(document, rows):
    grid = pd.DataFrame(itertools.product(range(4), range(4), range(2)), columns=[*"abs"])
    return sum(
        math.prod(Fraction(int((rows[name] == row[name]).sum()), len(rows)) for name in "abs")
        for row in itertools.compress(grid.to_dict("records"), decisions(document, grid))
    )


def second_by_counting(document, rows):
    return Fraction(sum(decisions(document, rows)), len(rows))


@pytest.mark.parametrize("seed", range(12))
def test_every_population_matches_brute_force(seed):
    (document, frame), positive = random_case(seed), seed % 2
    oracles = {
        "per-split": second_by_coins,
        "independent": second_by_product,
        "observed": second_by_counting,
    }
    options = {"sensitive": "s", "label": "y", "positive": positive, "tolerance": 0, "jobs": 1}
    report = fairverify.exact(document, frame, population=list(oracles), **options)
    for name, oracle in oracles.items():
        for group in report.populations[name].groups:
            own = frame[frame.s == int(group.group["s"])]
            slices = (own, own[own.y == positive], own[own.y != positive])
            for bound, rows in zip(group.rates.values(), slices, strict=True):
                second = oracle(document, rows)
                assert bound.lower == bound.upper == (second if positive else 1 - second)
