import json
import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.stats import entropy
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

import fairverify
from tests.support.cli import run
from tests.support.models import NUMBERS, TEXTS, fitted_bare, fitted_pipeline, people
from tests.support.rule_lists import decisions, meets

SMALL = {"particles": 6, "generations": 4}
EVERY_LEAF = {"theta": 0, "phi": 0, "psi": 0.1, "k": 10_000}


def by_the_book(forest, rows, label, *, theta, phi, psi, k):
    """Each rule's signature, weight and rows, straight from scikit-learn's arrays."""
    groups, values = defaultdict(list), rows.to_numpy(np.float32)
    for member, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.setdiff1d(np.arange(len(rows)), bag)
        accuracy = member.score(values[unseen], label[unseen])
        tree = member.tree_
        bits, weight = entropy(tree.value[:, 0], base=2, axis=1), tree.weighted_n_node_samples
        pending = [(0, [])]
        while pending:
            node, tests = pending.pop()
            left, right = tree.children_left[node], tree.children_right[node]
            if left >= 0:
                after = (weight[left] * bits[left] + weight[right] * bits[right]) / weight[node]
                kept = bits[node] - after >= theta
                low = values[:, tree.feature[node]].astype(float) <= tree.threshold[node]
                pending += (right, tests + [~low] * int(kept)), (left, tests + [low] * int(kept))
            elif tests and (1 - bits[node]) * accuracy >= phi:
                signature = [math.ceil(share / psi) for share in tree.value[node, 0]]
                groups[*signature].append((signature, weight[node], np.all(tests, 0).tolist()))
    heaviest = (sorted(rules, key=lambda rule: -rule[1])[:k] for rules in groups.values())
    return sorted(rule for rules in heaviest for rule in rules if rule[0][0] != rule[0][1])


@pytest.mark.parametrize(
    "parameters",
    [
        {"theta": 0.05, "phi": 0.3, "psi": 0.81, "k": 7},
        {"theta": 0.2, "phi": 0.62, "psi": 0.53, "k": 30},
        {"theta": 0.001, "phi": 0.01, "psi": 0.31, "k": 3},
    ],
)
def test_the_rules_are_those_of_the_published_steps(parameters):
    (frame, label), forest = people(), fitted_bare("forest")
    found = fairverify.explain(forest, frame, label=label, **parameters)
    records = frame.to_dict("records")
    ours = [
        (rule["signature"], rule["weight"], [all(meets(c, r) for c in rule["if"]) for r in records])
        for rule in found.model["rules"]
    ]
    assert sorted(ours) == by_the_book(forest, frame[NUMBERS], label, **parameters)


@pytest.mark.parametrize("family", ["forest", "extra_trees", "bagging"])
def test_fidelity_is_what_the_stored_rules_achieve(family, tmp_path):
    (frame, label), forest = people(missing=True), fitted_pipeline(family, missing=True)
    found = fairverify.explain(forest, frame, label=label, out=tmp_path / "rules.json", **SMALL)
    stored = json.loads((tmp_path / "rules.json").read_text())
    assert stored == found.model
    agreeing = (decisions(stored, frame) == forest.predict(frame)).sum()
    summary = found.to_dict()
    assert (summary["held_out_rows"], summary["search"]["rows"]) == (120, 280)
    assert (
        120 * found.fidelity + 280 * type(found.fidelity)(summary["search"]["fidelity"]) == agreeing
    )
    assert found.fidelity > found.baseline


def one_tree_pipeline():
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), TEXTS),
        (KBinsDiscretizer(6, encode="onehot-dense", strategy="uniform"), ["age"]),
        remainder="passthrough",
    )
    return make_pipeline(steps, RandomForestClassifier(1, bootstrap=False, random_state=0))


def test_all_leaves_of_one_tree_decide_as_it_does_on_missing_and_unseen_values():
    frame, label = people(missing=True)
    # Uneven weights leave no tied leaf, which would give no rule.
    weights = np.random.default_rng(0).uniform(1, 2, len(frame)) / 1000
    forest = one_tree_pipeline().fit(frame, label, randomforestclassifier__sample_weight=weights)
    other, _ = people(seed=1, missing=True)
    other.loc[::9, "job"] = "never seen"
    rules = fairverify.explain(forest, other, **EVERY_LEAF)
    assert rules.fidelity == 1
    assert decisions(rules.model, other) == forest.predict(other).tolist()
    options = {"sensitive": ["sex", "age:40"], "population": ["observed", "independent"]}
    ours, theirs = (
        fairverify.exact(model, other, tolerance=0, jobs=1, **options).to_dict()["populations"]
        for model in (rules.model, forest)
    )
    for name in ours:
        assert [g["rates"] for g in ours[name]["groups"]] == [
            g["rates"] for g in theirs[name]["groups"]
        ]


@pytest.mark.parametrize("step", ["passthrough", StandardScaler()])
@pytest.mark.parametrize(("scale", "kind"), [(1, "float64"), (10, "float64"), (10, "float32")])
def test_a_new_value_on_a_cut_goes_the_way_that_the_forest_sends_it(step, scale, kind):
    # The table has only even numbers, so every odd one is within rounding noise of a cut.
    every = pd.DataFrame({"x": np.arange(-60, 61) / scale}, dtype=kind)
    even = every[::2]
    forest = make_pipeline(step, RandomForestClassifier(1, bootstrap=False, random_state=0))
    forest.fit(even, np.arange(len(even)) % 2)
    rules = fairverify.explain(forest, even, **EVERY_LEAF).model
    assert decisions(rules, every) == forest.predict(every).tolist()


def test_the_unit_of_the_sample_weights_does_not_matter():
    frame, label = people()
    weights = np.random.default_rng(0).integers(1, 9, len(frame))
    small, large = (
        ExtraTreesClassifier(3, max_depth=3, random_state=0).fit(frame[NUMBERS], label, scaled)
        for scaled in (weights * 2.0**-20, weights * 2.0**70)
    )
    rules = fairverify.explain(small, frame, **EVERY_LEAF).model["rules"]
    assert rules == fairverify.explain(large, frame, **EVERY_LEAF).model["rules"]
    assert 40 < max(rule["weight"] for rule in rules) < 400


def test_rules_refuse_the_values_that_their_forest_refuses():
    frame, label = people()
    encoder = make_column_transformer((OneHotEncoder(), TEXTS), remainder="passthrough")
    forest = make_pipeline(encoder, RandomForestClassifier(4, random_state=0)).fit(frame, label)
    rules = fairverify.explain(forest, frame, **SMALL).model
    with pytest.raises(fairverify.InputError, match="never seen"):
        fairverify.exact(rules, frame.replace({"job": {"a": "never seen"}}), sensitive="sex")


def test_rules_over_dummies_bind_to_the_encoded_and_the_raw_table():
    frame, label = people()
    encoded = pd.get_dummies(frame)
    forest = RandomForestClassifier(5, max_depth=4, random_state=0).fit(encoded, label)
    found = fairverify.explain(forest, frame, label=label, **SMALL)
    assert found.model == fairverify.explain(forest, encoded, label=label, **SMALL).model
    women = (frame.sex == "F").to_numpy()
    favoured = np.array(decisions(found.model, encoded))[women].sum()
    for table in (frame, encoded):
        report = fairverify.exact(found.model, table, sensitive="sex", population="observed")
        assert (
            report.populations["observed"].groups[0].rates["positive"].lower * women.sum()
            == favoured
        )
    bounds = {
        c.get("above", c.get("at_most"))
        for r in found.model["rules"]
        for c in r["if"]
        if "_" in c["column"]
    }
    assert bounds == {0.5}


@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(5, max_depth=4, random_state=0),
        RandomForestClassifier(5, class_weight="balanced_subsample", random_state=0),
        RandomForestClassifier(5, class_weight="balanced", max_samples=0.5, random_state=0),
        ExtraTreesClassifier(5, max_depth=4, bootstrap=True, random_state=0),
        BaggingClassifier(n_estimators=5, max_features=2, random_state=0),
    ],
)
def test_only_the_training_rows_in_their_order_give_out_of_bag_accuracy(forest):
    frame, label = people()
    forest.fit(frame[NUMBERS], label)

    def basis(rows, labels):
        found = fairverify.explain(forest, rows, label=labels, **EVERY_LEAF | {"k": 1})
        return found.to_dict()["search"]["tree_accuracy"]

    assert basis(frame, label) == "out-of-bag"
    assert basis(frame[::-1], label[::-1]) == "table"
    assert basis(*people(seed=1)) == "table"
    assert basis(frame[:399], label[:399]) == "table"
    assert basis(frame, None) == "agreement"


def test_the_held_out_rows_do_not_steer_the_search():
    (frame, label), forest = people(seed=2), fitted_bare("forest")
    held_out = np.random.default_rng(0).permutation(400) >= 280
    other, other_label = people(seed=3)
    other[~held_out], other_label[~held_out] = frame[~held_out], label[~held_out]
    first = fairverify.explain(forest, frame, label=label, **SMALL)
    second = fairverify.explain(forest, other, label=other_label, **SMALL)
    assert first.parameters == second.parameters
    assert first.to_dict()["search"] == second.to_dict()["search"]
    agrees = decisions(second.model, other) == forest.predict(other[NUMBERS])
    assert second.fidelity * 120 == agrees[held_out].sum()


def test_the_favourable_class_does_not_change_the_rules():
    (frame, label), forest = people(), fitted_bare("forest")
    first, second = (
        fairverify.explain(forest, frame, label=label, positive=each, **SMALL) for each in (0, 1)
    )
    assert first.model == second.model


def test_the_search_keeps_the_cap_and_the_fixed_parameters():
    (frame, label), forest = people(), fitted_bare("forest")
    found = fairverify.explain(forest, frame, label=label, max_rules=9, psi=0.5, **SMALL)
    assert 0 < len(found.model["rules"]) <= 9
    assert found.parameters["psi"] == 0.5
    assert fairverify.explain(forest, frame, label=label, **found.parameters).model == found.model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": 1, "phi": 1}, "leave no rule"),
        (EVERY_LEAF | {"max_rules": 5}, "over the cap of 5"),
        ({"psi": 0}, "--psi takes"),
        ({"theta": 2}, "--theta takes"),
        ({"k": 0}, "--k takes"),
        ({"max_rule": 3}, "max_rules"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(fairverify.InputError, match=message):
        fairverify.explain(fitted_bare("forest"), people()[0], **SMALL, **options)


@pytest.mark.parametrize(
    ("family", "name"), [("tree", "decision tree"), ("gradient_boosting", "gradient boosting")]
)
def test_other_models_are_refused_by_name(family, name):
    with pytest.raises(fairverify.InputError, match=f"not for this .*{name}"):
        fairverify.explain(fitted_bare(family), people()[0])


def test_too_few_rows_are_refused():
    with pytest.raises(fairverify.InputError, match="at least 10 rows"):
        fairverify.explain(fitted_bare("forest"), people()[0][:9])


def test_rules_no_better_than_a_constant_are_flagged():
    frame, _ = people()
    forest = fitted_bare("forest")
    found = fairverify.explain(forest, frame[forest.predict(frame[NUMBERS]) == 1], **SMALL)
    assert found.baseline == 1
    assert found.model["otherwise"] == 1
    assert "one constant answer" in found.warnings[-1]


def test_the_command_writes_a_model_for_the_others(tmp_path):
    frame, label = people()
    model, data, out = (tmp_path / name for name in ("forest.skops", "rows.csv", "rules.json"))
    skops.io.dump(fitted_pipeline("forest"), model)
    frame.assign(y=label).to_csv(data, index=False)
    command = ("explain", model, data, "--label", "y", "--particles", 6, "--generations", 4)
    shown, written = run(*command, "--out", out), out.read_bytes()
    assert shown.code == 0
    assert shown.out.startswith("FIDELITY 0.")
    summary = run(*command, "--out", out, "--json").json
    assert out.read_bytes() == written
    assert len(summary["rules"]) == len(json.loads(written)["rules"])
    assert summary["search"]["tree_accuracy"] == "out-of-bag"
    flags = ["--sensitive", "sex", "--positive", "1", "--population", "per-split"]
    verified = run("exact", out, data, *flags)
    assert verified.code in (0, 1)
    assert "describes the rules" in verified.out
    assert "also an input" in run(*command, "--out", data).err
