import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import fairverify
from tests.individual.small import tree_file
from tests.support.cli import run
from tests.support.data import adult


@pytest.fixture
def files(tmp_path):
    (tmp_path / "people.csv").write_text("sex,hours,note\n0,10,[red]a\n1,50,\x1bb\n0,45,c\n")
    model = tree_file(tmp_path, ("hours", 40.5, 0, ("sex", 0.5, 0, 1)), ["sex", "hours"])
    return "individual", model, tmp_path / "people.csv", "--sensitive", "sex"


def test_json_has_the_contract_keys_and_the_same_bytes(files):
    files = (*files, "--witnesses", "1")
    result = run(*files, "--json")
    assert (result.code, result.json["verdict"], result.json["rows_flipped"]) == (1, "violated", 2)
    assert result.json["witnesses"][0]["a"] == {"sex": 0, "hours": 45}
    assert result.json["witnesses"][0]["b"] == {"sex": 1, "hours": 45}
    bound = {"lower": "2/3", "upper": "2/3"}
    assert result.json["share"] == {"independent": bound, "observed": bound}
    assert result.json["flips"] == [
        {"group": {"sex": "0"}, "rows": 2, "would_gain": 1, "would_lose": 0},
        {"group": {"sex": "1"}, "rows": 1, "would_gain": 0, "would_lose": 1},
    ]
    assert run(*files, "--json").out == result.out


@pytest.mark.parametrize(
    ("flags", "code", "start"),
    [
        ([], 1, "VIOLATED"),
        (["--no-row-search"], 1, "VIOLATED"),
        (["--assume", "hours <= 40"], 0, "HOLDS"),
        (["--refused", "sex=1"], 3, "UNDECIDED"),
        (["--refused", "sex=1", "--positive", "1"], 0, "HOLDS"),
        (["--given", "hours <= 40"], 0, "HOLDS"),
        (["--refused", "sex=1", "--positive", "1", "--similar", "hours=1"], 0, "HOLDS"),
        (["--refused", "sex=1", "--positive", "0"], 1, "VIOLATED"),
        (["--time-limit", "0"], 3, "UNDECIDED"),
        (["--assume", "hours < 0 < hours"], 2, ""),
    ],
)
def test_exit_codes(files, flags, code, start):
    result = run(*files, *flags)
    assert (result.code, result.out.partition("\n")[0].removesuffix(" (proved)")) == (code, start)


def test_text_from_the_table_stays_text(files):
    assert "note=\\x1bb" in run(*files, "--assume", "note != 'c'").out
    assert "note=[red]a" in run(*files, "--assume", "note == '[red]a'").out


def test_the_question_can_come_from_a_config_file(files, tmp_path):
    (tmp_path / "gate.toml").write_text('assume = ["hours <= 39"]\nsimilar = {hours = 0.5}\n')
    assert run(*files, "--config", tmp_path / "gate.toml").code == 0


def test_ctrl_c_while_reading_is_undecided(files, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("fairverify._analyses.individual.run.load", interrupt)
    result = run(*files, "--json")
    assert (result.code, result.json["verdict"]) == (3, "undecided")


def test_a_forest_on_adult_agrees_with_predict_proba():
    table = adult().head(3000)
    inputs = table[["age", "education-num", "hours-per-week"]].assign(sex=table.sex == "Male")
    model = RandomForestClassifier(10, max_depth=5, random_state=0).fit(inputs, table.income)

    def accepts(rows):
        return model.predict_proba(rows)[:, 1] >= 0.3

    result = fairverify.individual(model, inputs, sensitive="sex", threshold=0.3).to_dict()
    flipped = accepts(inputs) != accepts(inputs.assign(sex=~inputs.sex))
    assert result["rows_flipped"] == flipped.sum() > 0
    for witness in result["witnesses"]:
        assert list(accepts(pd.DataFrame([witness["a"], witness["b"]]))) == [False, True]

    def inside(rule):
        text = " and ".join(rule["when"]).replace(" = ", " == ").replace("-", "_")
        return inputs.rename(columns=lambda name: name.replace("-", "_")).eval(text)

    assert result["hotspots"]
    assert result["regions"]
    for rule in result["hotspots"]:
        assert (rule["rows"], rule["flipped"]) == (inside(rule).sum(), flipped[inside(rule)].sum())
    for rule in result["regions"]:
        assert rule["rows"] == inside(rule).sum() == flipped[inside(rule)].sum()
