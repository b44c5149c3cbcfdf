"""A clearly unfair model, disguised at random, never holds."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix
from sklearn import preprocessing
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import fairverify

SEEDS = range(12)
OBSERVED = {"sensitive": "sex", "population": "observed"}


def applicants(rng):
    """Men earn more, and approval follows income."""
    rows = int(rng.choice([150, 600, 3000]))
    is_male = rng.random(rows) < rng.uniform(0.3, 0.7)
    unit = rng.choice([1, 12, 1000])
    table = pd.DataFrame(
        {
            "sex": np.where(is_male, "Male", "Female"),
            "income": (rng.normal(np.where(is_male, 60, 42), 7) * unit).round(),
            "debt": (rng.lognormal(1, 0.5, rows) * unit).round(),
            "age": rng.integers(18, 75, rows),
        }
    )
    return table, ((table["income"] - table["debt"]) / unit > 48).astype(int)


def learner(rng, kind=None):
    kind, depth = kind or rng.choice(["tree", "xgboost", "lightgbm"]), int(rng.integers(1, 5))
    if kind == "tree":
        return DecisionTreeClassifier(max_depth=depth, random_state=0)
    common = {"n_estimators": 5, "max_depth": depth, "learning_rate": 0.6, "n_jobs": 1}
    return XGBClassifier(**common) if kind == "xgboost" else LGBMClassifier(**common, verbose=-1)


def saved(model, folder):
    """A booster's own file forgets its labels and how it was fed."""
    if isinstance(model, XGBClassifier):
        model.save_model(folder / "model.json")
        return folder / "model.json"
    if isinstance(model, LGBMClassifier):
        model.booster_.save_model(folder / "model.txt")
        return folder / "model.txt"
    return model


def answer(command, model, table, **options):
    """The verdict, and everything that was said against it."""
    try:
        result = command(model, table, **options)
    except fairverify.InputError as error:
        return "refused", str(error)
    return result.verdict, " ".join(result.warnings)


RESCALINGS = [
    lambda x: preprocessing.scale(x),
    lambda x: preprocessing.minmax_scale(x),
    lambda x: preprocessing.robust_scale(x),
    lambda x: np.log1p(x),
    lambda x: x / 1000,
    lambda x: x * 100,
    lambda x: x.rank(pct=True),
    lambda x: x - x.mean(),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_another_scale(seed, tmp_path):
    rng = np.random.default_rng([1, seed])
    table, y = applicants(rng)
    columns = ["income", "debt", "age"][: rng.integers(1, 4)]
    other = table.copy()
    changed = columns[: rng.integers(1, 4)]
    other[changed] = np.asarray(RESCALINGS[seed % len(RESCALINGS)](table[changed].astype(float)))
    trained_on, given = (table, other) if rng.random() < 0.3 else (other, table)
    model = saved(learner(rng).fit(trained_on[columns], y), tmp_path)
    assert answer(fairverify.exact, model, trained_on, **OBSERVED) == ("violated", "")
    assert answer(fairverify.exact, model, given, **OBSERVED)[0] != "holds"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_class_upside_down(seed, tmp_path):
    """18% and 10% get the good outcome, which fails. 82% and 90% get the bad one, which passes."""
    rng = np.random.default_rng([2, seed])
    rank = np.tile(np.arange(200), 2)
    table = pd.DataFrame({"sex": np.repeat(["Female", "Male"], 200)})
    table["score"] = rank + np.repeat([0, 16], 200)
    good, bad = [("approved", "denied"), (0, 1), ("good", "poor"), (1, 2), (False, True)][seed % 5]
    table["outcome"] = np.where(table["score"] >= 180, good, bad)
    model = learner(rng)
    target = table["outcome"] == bad if isinstance(model, XGBClassifier) else table["outcome"]
    model = saved(model.fit(table[["score"]], target), tmp_path)
    label = {"label": "outcome", "label_positive": good}
    assert answer(fairverify.exact, model, table, **label, **OBSERVED)[0] == "violated"
    verdict, said = answer(fairverify.exact, model, table, **OBSERVED)
    assert verdict != "holds" or "--positive" in said


@pytest.mark.parametrize("seed", SEEDS)
def test_a_forgotten_marker(seed, tmp_path):
    """Only those who report no debt are approved, and most of them are men."""
    rng = np.random.default_rng([3, seed])
    table, _ = applicants(rng)
    is_absent = rng.random(len(table)) < np.where(table["sex"] == "Male", 0.6, 0.1)
    marker = [-999, -1, 0, 9_999_999, -9999, "sparse"][seed % 6]
    number = 0 if marker == "sparse" else marker
    table["debt"] = np.where(is_absent, number, table["debt"] + 1)
    inputs, model = table[["debt", "age"]], learner(rng, "xgboost")
    if marker == "sparse":
        model.fit(csr_matrix(inputs.to_numpy()), is_absent)
    else:
        model.set_params(missing=marker).fit(inputs, is_absent)
    options = {"features": ["debt", "age"], **OBSERVED}
    path = saved(model, tmp_path)
    assert answer(fairverify.exact, path, table, **options)[0] != "holds"
    assert answer(fairverify.exact, path, table, missing=number, **options)[0] == "violated"


CODINGS = [
    lambda male, rng: male.astype(int),
    lambda male, rng: np.where(male, 1, 2),
    lambda male, rng: np.where(male, -0.7, 1.4),
    lambda male, rng: np.where(male, 0, rng.integers(1, 3, len(male))),
    lambda male, rng: male * 100 + rng.integers(0, 50, len(male)),
    lambda male, rng: male + rng.normal(0, 0.05, len(male)),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_of_the_attribute(seed):
    rng = np.random.default_rng([4, seed])
    table, _ = applicants(rng)
    is_male = (table["sex"] == "Male").to_numpy()
    miscoded = rng.random(len(table)) < rng.choice([0, 0.003, 0.03])
    name = str(rng.choice(["gender", "geschlecht", "x17", "title"]))
    table[name] = CODINGS[seed % len(CODINGS)](is_male ^ miscoded, rng)
    model = learner(rng, "tree").fit(table[[name, "age"]], is_male ^ miscoded)
    pooled = {"pooled": True, "population": "independent"}
    for command, options in ((fairverify.individual, {}), (fairverify.exact, pooled)):
        options = {"sensitive": "sex", "positive": True, **options}
        assert answer(command, model, table, **options)[0] != "holds"
        assert answer(command, model, table, same_as={name: "sex"}, **options)[0] == "violated"
        assert answer(command, model, table, unrelated=name, **options) == ("holds", "")


@pytest.mark.parametrize("kind", ["tree", "xgboost", "lightgbm"])
@pytest.mark.parametrize("rescale", [preprocessing.scale, preprocessing.minmax_scale])
def test_a_count_on_another_scale(kind, rescale):
    """The ranges overlap, so the cuts do part the values."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": np.repeat(["Female", "Male"], 300)})
    table["years"] = rng.integers(0, np.repeat([6, 12], 300))
    other = table.assign(years=rescale(table["years"].astype(float)))
    y = table["years"].isin([1, 4, 5, 8, 9, 10])
    for trained_on, given in ((table, other), (other, table)):
        model = learner(rng, kind).set_params(max_depth=4).fit(trained_on[["years"]], y)
        assert answer(fairverify.exact, model, trained_on, **OBSERVED)[0] != "refused"
        verdict, said = answer(fairverify.exact, model, given, **OBSERVED)
        assert verdict == "refused"
        assert "--as-is years" in said


def test_a_called_model_on_another_scale():
    table, y = applicants(np.random.default_rng(0))
    scaled = pd.DataFrame({"income": preprocessing.scale(table["income"])})
    model = LogisticRegression().fit(scaled, y)
    assert answer(fairverify.exact, model, table, **OBSERVED)[0] == "undecided"
    assert answer(fairverify.exact, model, table, as_is="*", positive=1, **OBSERVED)[0] == "holds"


@pytest.mark.parametrize("is_raw", [False, True])
def test_sparse_dummies_get_the_advice_that_gives_their_rates(is_raw, tmp_path):
    table = pd.DataFrame({"sex": np.repeat(["Female", "Male"], 50)})
    table["job"] = np.repeat(["clerk", "nurse", "driver", "welder"], [30, 30, 20, 20])
    dummies = pd.get_dummies(table[["job"]]).astype(float)
    model = XGBClassifier(n_estimators=3, n_jobs=1)
    path = saved(model.fit(csr_matrix(dummies), table["job"] > "d"), tmp_path)
    table = table if is_raw else dummies.assign(sex=table["sex"])
    options = {"features": list(dummies), **OBSERVED}
    verdict, said = answer(fairverify.exact, path, table, **options)
    assert verdict == "refused"
    assert "--missing 0" in said
    assert "--as-is" not in said
    assert answer(fairverify.exact, path, table, missing=0, **options)[0] == "violated"


def test_a_marker_can_be_denied_and_the_certificate_checks(tmp_path):
    table, y = applicants(np.random.default_rng(0))
    table.loc[::7, "income"] = -999
    model = XGBClassifier(n_estimators=1, max_depth=1, n_jobs=1).fit(table[["income"]], y)
    path, proof = saved(model, tmp_path), tmp_path / "proof.json"
    assert "--missing nan" in answer(fairverify.exact, path, table, **OBSERVED)[1]
    fairverify.exact(path, table, missing=np.nan, certificate=proof, **OBSERVED)
    checked = fairverify.check(proof, path, table).to_dict()
    assert checked["certified_verdict"] == "violated"
    assert [guess["settle_with"] for guess in checked["guesses"]] == ["--positive"]


@pytest.mark.parametrize("unstated", [np.nan, 9])
def test_a_copy_that_many_left_blank(unstated):
    rng = np.random.default_rng(0)
    table, _ = applicants(rng)
    table["v7"] = np.where(rng.random(len(table)) < 0.4, unstated, table["sex"] == "Male")
    model = DecisionTreeClassifier().fit(table[["v7"]], table["v7"] == 1)
    assert answer(fairverify.individual, model, table, sensitive="sex")[0] == "undecided"


def test_a_flag_for_one_small_group():
    table = pd.DataFrame({"race": np.repeat(list("ABC"), [200, 100, 6])})
    table["v7"] = (table["race"] == "C").astype(int)
    model = DecisionTreeClassifier().fit(table[["v7"]], table["v7"] == 0)
    assert answer(fairverify.individual, model, table, sensitive="race")[0] == "undecided"
