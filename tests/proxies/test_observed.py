"""`proxies` on the rows: against a reference, for called models, and with group shares."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fairverify

INPUTS = ["debt", "merit", "noise"]


def borrowers(rows=900, seed=0):
    """Debt rises from group a to c. Merit goes with debt, but is spread alike in all groups."""
    rng = np.random.default_rng(seed)
    group, luck = rng.integers(0, 3, rows), rng.integers(0, 3, rows)
    columns = {
        "g": np.array(list("abc"))[group],
        "debt": luck + rng.binomial(2, (group + 1) / 4),
        "merit": np.where(rng.random(rows) < 0.6, 2 - luck, rng.integers(0, 3, rows)),
        "noise": rng.integers(0, 2, rows),
    }
    return pd.DataFrame(columns)


def rule(frame):
    return (frame["merit"] - frame["debt"] + frame["noise"] >= 0).astype(int)


def fitted(kind):
    frame = borrowers(3000)
    if kind == "function":
        return rule
    model = (
        DecisionTreeClassifier() if kind == "tree" else GradientBoostingClassifier(n_estimators=60)
    )
    return model.fit(frame[INPUTS], rule(frame))


def part_by_predict(predict, frame, column, weights):
    """Give each person of the two groups every value of the column, at everybody's frequencies."""
    shares = frame[column].value_counts(normalize=True)
    after = sum(share * predict(frame.assign(**{column: v})[INPUTS]) for v, share in shares.items())
    lost = predict(frame[INPUTS]) - after
    return np.average(lost, weights=weights[0]) - np.average(lost, weights=weights[1])


@pytest.mark.parametrize("kind", ["tree", "ensemble", "function"])
def test_parts_against_a_reference_equal_predict(kind):
    frame, model = borrowers(), fitted(kind)
    predict = getattr(model, "predict", model)
    options = {"features": INPUTS} if kind == "function" else {}
    found = fairverify.proxies(model, frame, sensitive="g", reference="b", **options)
    gap = found.to_dict()["gap"]
    groups = gap["most_favoured"]["group"], gap["least_favoured"]["group"]
    assert (gap["population"], groups) == ("observed", ({"g": "b"}, {"g": "c"}))
    members = [frame["g"] == group for group in "bc"]
    rates = [Fraction(int(predict(frame[INPUTS])[rows].sum()), int(rows.sum())) for rows in members]
    assert Fraction(gap["total"]["lower"]) == Fraction(gap["total"]["upper"]) == rates[0] - rates[1]
    assert found.proxies[0].variable == "debt"
    for proxy in found.proxies:
        truth = part_by_predict(predict, frame, proxy.variable, members)
        assert proxy.part.sampled.lower <= truth <= proxy.part.sampled.upper
        assert proxy.part.estimate == pytest.approx(truth, abs=0.01)
        assert proxy.low < truth < proxy.high


def test_a_reference_that_does_worst_is_set_against_the_best():
    gap = fairverify.proxies(fitted("tree"), borrowers(), sensitive="g", reference="c").gap
    assert (gap.most_favoured.group, gap.least_favoured.group) == ({"g": "a"}, {"g": "c"})


def test_direct_use_on_the_rows():
    frame = borrowers()

    def biased(rows):
        return rule(rows) & ((rows["g"] != "c") | (rows["noise"] == 1))

    gap = fairverify.proxies(biased, frame, sensitive="g", reference="a").gap
    truth = biased(frame.assign(g="a")).mean() - biased(frame.assign(g="c")).mean()
    assert gap.direct.sampled.lower <= truth <= gap.direct.sampled.upper
    assert gap.direct.estimate == pytest.approx(truth, abs=0.01)


def test_group_shares_weigh_each_row():
    frame = borrowers()
    chance = frame.pop("g").map({"a": 0.9, "b": 0.5, "c": 0.2})
    table = frame.assign(p=chance, q=1 - chance)
    found = fairverify.proxies(fitted("tree"), table, group_shares="g=p,q", reference="p")
    assert {proxy.variable for proxy in found.proxies} == set(INPUTS)
    truth = part_by_predict(rule, frame, "debt", [chance, 1 - chance])
    assert found.proxies[0].part.estimate == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize("population", ["observed", "independent"])
def test_a_columns_interval_covers_its_part_among_all_people(population):
    tree, options = fitted("tree"), {"sensitive": "g", "reference": "a", "population": population}
    truths = fairverify.proxies(tree, borrowers(200_000), **options).proxies
    truth, covered, widths = {proxy.variable: proxy.part.best for proxy in truths}, [], []
    for seed in range(1, 16):
        for proxy in fairverify.proxies(
            tree, borrowers(seed=seed), precision=0.1, **options
        ).proxies:
            covered.append(bool(proxy.low <= truth[proxy.variable] <= proxy.high))
            widths.append(proxy.high - proxy.low)
    assert np.mean(covered) >= 0.9
    assert max(widths) < 0.2


@pytest.mark.parametrize("sensitive", [None, "g"])
def test_given_equals_the_smaller_table(sensitive):
    frame, tree = borrowers(), fitted("tree")
    given = fairverify.proxies(tree, frame, sensitive=sensitive, given="merit > 0").to_dict()
    smaller = fairverify.proxies(tree, frame.query("merit > 0"), sensitive=sensitive).to_dict()
    assert all(given[key] == smaller[key] for key in ("gap", "proxies", "values"))


@pytest.mark.parametrize("sensitive", [None, "g"])
def test_nobody_is_named(sensitive, tmp_path):
    frame = borrowers()
    frame["customer_id"] = 9_876_540_000 + 7 * (frame.index // 12)
    frame["email"] = [f"person{row}@example.org" for row in frame.index]
    frame["remark"] = ["Jane Doe appealed", *[""] * 899]
    page = tmp_path / "page.html"
    found = fairverify.proxies(fitted("tree"), frame, sensitive=sensitive, html=page)
    written = json.dumps([found.to_dict()[key] for key in ("proxies", "values")]) + page.read_text()
    assert not any(secret in written for secret in ("987654", "example.org", "Jane"))


def test_a_share_of_the_best_scores_is_explained_as_an_audit_cuts_it():
    frame, model = borrowers(), fitted("ensemble")
    for cut in (
        {"top": 0.3, "higher_is_better": True},
        {"threshold": 0.2, "lower_is_better": True},
    ):
        options = {"sensitive": "g", "reference": "a", **cut}
        groups = fairverify.audit(frame, model=model, **options).to_dict()["views"][0]["groups"]
        rates = {g["group"]["g"]: Fraction(g["rates"]["positive"]["lower"]) for g in groups}
        gap = fairverify.proxies(model, frame, precision=0.5, **options).gap
        for side in (gap.most_favoured, gap.least_favoured):
            assert side.observed == rates[side.group["g"]]


def test_a_linear_models_parts_hold_brute_force():
    frame = borrowers()
    model = LogisticRegression().fit(frame[INPUTS], rule(frame))
    found = fairverify.proxies(model, frame.query("g != 'b'"), sensitive="g", time_limit=600)
    grid = pd.MultiIndex.from_product([range(5), range(3), range(2)], names=INPUTS).to_frame()

    def rate(group):
        rows = {
            name: frame[frame["g"].isin(["a", "c"] if name == "debt" else [group])]
            for name in INPUTS
        }
        shares = [grid[name].map(rows[name][name].value_counts(normalize=True)) for name in INPUTS]
        return np.prod(shares, axis=0) @ model.predict(grid)

    part = float(found.gap.total.best) - (rate("a") - rate("c"))
    assert (found.proxies[0].variable, float(found.proxies[0].carries)) == (
        "debt",
        pytest.approx(part),
    )
