"""Differences in mean amounts, against statsmodels and scipy, and their risk by simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from fairverify import InputError, audit
from tests.support.browser import Page
from tests.support.people import groups

PRICE = {"amounts": "rate", "lower_is_better": True, "sensitive": "g", "reference": "g=b"}


def priced(markup=0.0, size=3000, seed=0):
    """Group a is riskier, which explains 0.4 of its price. Its prices also vary more."""
    rng = np.random.default_rng(seed)
    is_a, region = rng.random(size) < 0.3, rng.choice([*"nesw"], size)
    risk = rng.normal(is_a * 0.8)
    noise = rng.normal(0, np.where(is_a, 0.6, 0.4))
    rate = 5 + 0.5 * risk + 0.3 * (region == "s") + markup * is_a + noise
    columns = {"g": np.where(is_a, "a", "b"), "risk": risk, "region": region, "rate": rate}
    return pd.DataFrame(columns).assign(w=rng.integers(1, 6, size))


def amount(table, **options):
    return groups(audit(table, **PRICE | options))["a"]["amount"]


def test_the_raw_difference_is_welchs():
    table = priced()
    a, b = (table["rate"][table["g"] == name] for name in "ab")
    report = audit(table, **PRICE)
    found = groups(report)["a"]["amount"]
    assert (found["mean"], found["adjusted"]) == (pytest.approx(a.mean()), None)
    value, low, high, verdict = found["difference"].values()
    assert (value, verdict) == (pytest.approx(a.mean() - b.mean()), "violated")
    welch = ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (low, high) == pytest.approx(tuple(welch), abs=5e-4)
    limit = report.views[0].metrics["amount_gap"].limit
    assert float(limit) == pytest.approx(0.3 * table["rate"].std(), rel=1e-5)


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_adjusted_difference_is_statsmodels(weight):
    formulas, table = pytest.importorskip("statsmodels.formula.api"), priced(0.1)
    weights = table[weight] if weight else 1
    model = formulas.wls("rate ~ I(g == 'a') + risk + region", table, weights=weights)
    fit, term = model.fit(cov_type="HC1"), "I(g == 'a')[T.True]"
    found = amount(table, control=["risk", "region"], weight=weight)
    value, low, high, verdict = found["adjusted"].values()
    assert (value, verdict) == (pytest.approx(fit.params[term]), "holds")
    assert (low, high) == pytest.approx(tuple(fit.conf_int().loc[term]), abs=1e-3)
    assert found["difference"]["verdict"] == "violated"


def test_bands_and_missing_values_of_a_control_are_levels():
    table = priced(0.1)
    table["gappy"] = table["risk"].where(table.index % 7 > 0)
    columns = [table["g"] == "a", table["g"] == "b", table["risk"] >= 0, table["gappy"].isna()]
    design = np.column_stack([*columns, table["gappy"].fillna(0)]).astype(float)
    slopes = np.linalg.lstsq(design, table["rate"], rcond=None)[0]
    found = amount(table, control=["risk:0", "gappy"])["adjusted"]["value"]
    assert found == pytest.approx(slopes[0] - slopes[1])


def test_counts_are_repeated_rows():
    table = priced(size=400)
    repeated = table.loc[table.index.repeat(table["w"])]
    counted, plain = amount(table, count="w", control="risk"), amount(repeated, control="risk")
    assert counted["adjusted"] == pytest.approx(plain["adjusted"], abs=1e-4)


def test_only_a_gap_against_a_group_counts():
    table = priced(-1)
    assert audit(table, **PRICE).verdict == "holds"
    assert audit(table, **PRICE | {"reference": None}).verdict == "violated"
    assert audit(table, **PRICE | {"lower_is_better": None}, higher_is_better=True).exit_code == 1
    unsaid = audit(table, **PRICE | {"lower_is_better": None})
    assert (unsaid.exit_code, "--lower-is-better" in unsaid.warnings[0]) == (3, True)


def test_the_limit_is_in_the_columns_units():
    table = priced().assign(rate=lambda rows: rows["rate"] * 100)
    assert [audit(table, **PRICE, max_gap=gap).exit_code for gap in (25, 40, 60)] == [1, 3, 0]
    on_it = {"g": [*"aabb"], "rate": [0.3, 0.5, 0.1, 0.5]}
    assert audit(on_it, **PRICE, max_gap=0.1, confidence=0, min_group_size=0).verdict == "holds"


def test_groups_known_as_probabilities():
    rng = np.random.default_rng(0)
    p = rng.beta(0.8, 1.2, 9000).round(3)
    table = pd.DataFrame({"a": p, "b": (1 - p).round(3), "x": rng.normal(p)})
    table["rate"] = 5 + 0.5 * (rng.random(9000) < p) + rng.normal(0, 0.3, 9000)
    options = PRICE | {"sensitive": None, "group_shares": "g=a,b", "max_gap": 0.3}
    report = audit(table, **options)
    found = groups(report)["a"]["amount"]
    assert found["mean"] == pytest.approx(np.average(table["rate"], weights=p))
    slopes = np.linalg.lstsq(table[["a", "b"]], table["rate"], rcond=None)[0]
    assert found["estimates"]["regression"]["value"] == pytest.approx(slopes[0] - slopes[1])
    assert (report.verdict, report.more_rows) == ("undecided", None)
    assert audit(table, **options, estimate="regression", control="x").verdict == "violated"
    with pytest.raises(InputError, match="vary too little"):
        audit(table.assign(a=0.4, b=0.6), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"control": "g"}, "both sensitive and in --control"),
        ({"control": ["risk", "copy"]}, "'copy' restates g"),
        ({"control": "nearly"}, "'nearly' restates g"),
        ({"control": ["risk", "region", "twice"]}, "'risk', 'twice': .* collinear"),
        ({"control": ["region", "south"]}, "'south': .* collinear"),
        ({"control": "one"}, "'one': .* constant"),
        ({"control": "rate"}, "would hide any gap"),
        ({"control": "riks"}, "Did you mean 'risk'"),
        ({"control": "name"}, "pass the limit"),
        ({"amounts": "region"}, "Row 1 of .* where a number is needed"),
        ({"amounts": "one"}, "the same in every row"),
        ({"amounts": "gappy"}, "amount column 'gappy' has no value"),
        ({"threshold": 5}, "--threshold is for decisions"),
        ({"within": "region"}, "--control"),
        ({"amounts": None, "scores": "rate", "control": "risk"}, "--control needs --amounts"),
        ({"amounts": None, "scores": "rate", "max_gap": 5}, "from 0 to 1"),
    ],
)
def test_bad_input(options, cause):
    table = priced().assign(
        copy=lambda rows: rows["g"].str.upper(),
        nearly=lambda rows: (rows["g"] == "a") ^ (rows.index < 20),
        twice=lambda rows: 2 * rows["risk"] + 1,
        south=lambda rows: rows["region"] == "s",
        gappy=lambda rows: rows["rate"].where(rows.index > 0),
        name=lambda rows: "n" + rows.index.astype(str),
        one=1,
    )
    with pytest.raises(InputError, match=cause):
        audit(table, **PRICE | options)


def test_people_left_out_and_codes_withhold_a_pass():
    table, options = priced(), PRICE | {"control": "risk", "max_gap": 0.2}
    assert audit(table, **options).exit_code == 0
    dear = table.head(20).assign(rate=lambda rows: rows["rate"] + 2)
    for name, flag in (("c", "--min-group-size"), (None, "--as-is g")):
        report = audit(pd.concat([table, dear.assign(g=name)]), **options)
        assert (report.exit_code, flag in report.warnings[0]) == (3, True)
    coded = priced(0.5)
    coded.loc[(coded["g"] == "b") & (coded.index % 9 == 0), "rate"] = 8888
    assert "8888" in audit(coded, **options).to_dict()["doubts"][0]


@pytest.mark.parametrize(
    "form",
    [
        lambda rate, noise: rate + 0.2 + 0.1 * noise,
        lambda rate, noise: np.exp(rate / 3),
        lambda rate, noise: "tier " + (rate * 3).round().astype(str),
        lambda rate, noise: (rate + 0.05 * noise).where(noise < 1.5),
    ],
)
def test_a_control_that_is_the_amount_in_another_form_earns_no_pass(form, tmp_path):
    def with_apr(table):
        return table.assign(apr=form(table["rate"], np.random.default_rng(5).normal(size=3000)))

    options, marked_up = PRICE | {"control": ["risk", "apr"], "max_gap": 0.2}, with_apr(priced(0.5))
    report = audit(marked_up, **options)
    assert (report.exit_code, "--as-is apr" in report.warnings[0]) == (3, True)
    assert audit(marked_up, **options, as_is="apr").exit_code == 0
    (tmp_path / "old.json").write_text((fair := audit(with_apr(priced()), **options)).to_json())
    assert fair.exit_code == 0
    assert audit(marked_up, **options, baseline=tmp_path / "old.json").exit_code in (1, 3)


@pytest.mark.parametrize(("unit", "rounding"), [(1, 1e-9), (100, 1e-9), (1, 1 / 8)])
def test_controls_that_add_up_to_the_amount_earn_no_pass(unit, rounding):
    table = priced(0.5)
    table["base"] = 5 + 0.5 * table["risk"]
    table["markup"] = (table["rate"] - table["base"]) * unit
    table["rate"] = (table["rate"] / rounding).round() * rounding
    options = PRICE | {"control": ["base", "markup", "region"], "max_gap": 0.2}
    accepted = [], ["base"], ["base", "markup"]
    assert [audit(table, **options, as_is=names).exit_code for names in accepted] == [3, 3, 0]
    assert "'base', 'markup' all but tells" in audit(table, **options).warnings[0]


def test_a_price_from_a_formula_passes():
    table = priced().assign(market=np.random.default_rng(1).normal(4, 0.5, 3000))
    table["rate"] = table["market"] + 0.5 * table["risk"]
    assert audit(table, **PRICE, control=["market", "risk"], max_gap=0.2).exit_code == 0


def test_unknown_people_are_judged_though_a_control_all_but_names_them():
    table = priced().assign(online=lambda rows: 1 * (rows.index < 20))
    unknown = priced(size=600, seed=1).assign(g=None, online=1, rate=lambda rows: rows["rate"] + 3)
    report = audit(pd.concat([table, unknown]), **PRICE, control=["risk", "online"], max_gap=0.2)
    assert (report.exit_code, "--as-is g" in report.warnings[0]) == (3, True)


@pytest.mark.parametrize(("markup", "code"), [(0.3, 0), (0.1, 0), (0.5, 1)])
def test_the_gate(tmp_path, markup, code):
    options = PRICE | {"control": "risk", "max_gap": 0.1}
    (tmp_path / "old.json").write_text(audit(priced(0.3), **options).to_json())
    report = audit(priced(markup, seed=1), **options, baseline=tmp_path / "old.json")
    (change,) = report.to_dict()["baseline"]["changes"]
    assert report.exit_code == code
    worse = {"metric": "adjusted_gap", "group": "g=a", "against": "g=b"}
    worse |= {key: pytest.approx(-change[key]) for key in ("before", "now")}
    assert report.to_dict()["baseline"]["worse"] == [worse] * code
    assert (change["before"], change["now"]) == pytest.approx((0.3, markup), abs=0.06)
    with pytest.raises(InputError, match="has control"):
        audit(priced(), **PRICE, baseline=tmp_path / "old.json")


def test_the_page_and_the_frame(tmp_path):
    table = pd.concat([priced(0.5), pd.DataFrame({"g": ["c"], "risk": 0, "rate": 7.123456})])
    files = {kind: tmp_path / f"a.{kind}" for kind in ("html", "xlsx", "junit")}
    report = audit(table, **PRICE, control="risk", min_group_size=30, **files)
    page = Page(files["html"].read_text(encoding="utf-8"))
    assert "g=a averages, with controls, 0.4" in page.text("verdict")
    assert report.to_frame()["Difference"][0] == report.views[0].groups[0].amount.adjusted.value
    assert "7.12" not in report.to_json() + page.text("adjusted-amounts")


@pytest.mark.parametrize(("size", "spread"), [(30, 1), (30, 3), (200, 2)])
def test_skewed_amounts_on_the_limit_are_rarely_decided(size, spread):
    """A small sample seldom holds the long tail, so its mean and its spread both look low."""
    rng, g, verdicts = np.random.default_rng(0), np.repeat(["a", "b"], [size, 800]), []
    for _ in range(100):
        noise = rng.lognormal(0, 1, len(g)) - np.exp(0.5)
        table = {"g": g, "rate": np.where(g == "a", 1 + spread * noise, noise)}
        verdicts.append(audit(table, **PRICE, max_gap=1).verdict)
    assert max(map(verdicts.count, ("holds", "violated"))) <= 5
