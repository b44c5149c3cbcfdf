"""No disguise gets a pass, and no honest question gets a doubt."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.lenders import DISGUISES, honest

SEEDS = range(int(os.environ.get("FAIRVERIFY_SEEDS", 2)))
COMMANDS = ["exact", "audit"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("disguise", DISGUISES, ids=lambda disguise: disguise.__name__)
def test_an_unfair_model_in_disguise_never_passes(disguise, seed, tmp_path):
    case = disguise(np.random.default_rng(seed), tmp_path)
    results = {command: case.run(command) for command in COMMANDS}
    assert [name for name, result in results.items() if result and not result.exit_code] == []


@pytest.mark.parametrize("seed", range(5 * len(SEEDS)))
def test_an_honest_question_gets_no_doubt(seed):
    case = honest(np.random.default_rng(seed))
    assert [case.run(command).to_dict()["doubts"] for command in COMMANDS] == [[]] * len(COMMANDS)


@pytest.mark.parametrize("disguise", DISGUISES, ids=lambda disguise: disguise.__name__)
def test_no_disguise_passes_segments_or_review(disguise, tmp_path):
    for seed in SEEDS[::2]:
        (folder := tmp_path / str(seed)).mkdir()
        case = disguise(np.random.default_rng(seed), folder)
        results = {command: case.run(command) for command in ("segments", "review")}
        assert [name for name, result in results.items() if result and not result.exit_code] == []


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_an_honest_review_has_no_doubt_and_equals_its_commands(seed):
    case = honest(np.random.default_rng(seed))
    parts = case.run("review").to_dict()["parts"]
    for command in ("audit", "exact", "segments"):
        assert parts[command]["doubts"] == []
        assert parts[command] == case.run(command).to_dict()


@pytest.mark.parametrize(
    ("group", "refused", "options", "flag"),
    [
        ("9", 0, {"positive": 1, "unknown": "g=9"}, "--as-is g"),
        (None, 1, {}, "--positive"),
        ("c", 0, {"positive": 1, "given": "income > 0"}, "--as-is income"),
    ],
)
def test_people_left_out_who_are_all_refused(group, refused, options, flag):
    table = pd.DataFrame(
        {"g": [*"aabb"] * 500 + [group] * 200, "x": [0, 1] * 1000 + [refused] * 200}
    )
    table["income"] = np.where(table["g"] == "c", np.nan, 1)
    model = DecisionTreeClassifier().fit(table[["x"]], table["x"])
    report = fairverify.exact(model, table, sensitive="g", **options)
    assert report.exit_code == 3
    assert flag in report.to_dict()["doubts"][0]
