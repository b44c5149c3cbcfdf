import pandas as pd
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import fairverify
from tests.support.cli import run
from tests.support.models import people


def table(**options):
    frame, label = people(**options)
    return frame.assign(y=label, row=range(len(frame))).set_axis(range(1000, 600, -1))


def test_recalibration_gives_each_group_the_overall_share_at_its_own_size():
    before = table()
    untouched = before.copy()
    after = fairverify.mitigate(before, method="recalibration", sensitive="sex", label="y")
    assert before.equals(untouched)
    assert after.equals(before.iloc[after.row].reset_index(drop=True))
    for sex, size in before.sex.value_counts().items():
        own = after[after.sex == sex]
        assert (len(own), own.y.sum()) == (size, round(size * before.y.mean()))
    copies = before.row.map(after.row.value_counts()).fillna(0).groupby([before.sex, before.y])
    assert (copies.max() - copies.min() == 1).all()


def test_recalibration_is_seeded():
    first, again, other = (
        fairverify.mitigate(table(), method="recalibration", sensitive="sex", label="y", seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_what_cannot_be_recalibrated_is_kept_and_named():
    frame = pd.DataFrame({"g": [*"aaaabbc", None, "a"], "y": [1, 1, 1, 0, 0, 0, 0, 1, None]})
    with pytest.warns(UserWarning, match="unknown in 1 row|only one label: 'g=b', 'g=c'") as caught:
        after = fairverify.mitigate(frame, method="recalibration", sensitive="g", label="y")
    assert len(caught) == 2
    assert after.y[:4].tolist() == [1, 1, 0, 0]
    assert after[4:].equals(frame[4:])


def test_augmentation_puts_every_row_in_every_group_once():
    before = table().astype({"sex": "category"})
    after = fairverify.mitigate(before, method="augmentation", sensitive=["sex", "age:30,50"])
    assert after[:400].equals(before.reset_index(drop=True))
    band = pd.cut(after.age, [0, 30, 50, 99], right=False)
    assert after.groupby(["row", "sex", band]).size().tolist() == [1] * 2400
    source = before.iloc[after.row].reset_index(drop=True)
    assert after.drop(columns=["sex", "age"]).equals(source.drop(columns=["sex", "age"]))
    same_band = band == pd.cut(source.age, [0, 30, 50, 99], right=False)
    assert after.age[same_band].equals(source.age[same_band])


def test_dummies_beside_a_raw_column_change_with_it():
    before = {"sex": ["F", "M"], "sex_M": [0, 1], "sex_ratio": [5, 6]}
    after = fairverify.mitigate(before, method="augmentation", sensitive="sex")
    assert after.to_numpy().tolist() == [["F", 0, 5], ["M", 1, 6], ["F", 0, 6], ["M", 1, 5]]


def test_a_tree_trained_on_an_augmented_block_makes_no_direct_use_of_it():
    before = pd.get_dummies(table().drop(columns="row"))
    after = fairverify.mitigate(before, method="augmentation", sensitive="job")
    assert len(after) == 6 * 400
    assert (after.filter(like="job_").sum(axis=1) == 1).all()

    def gap(rows):
        tree = DecisionTreeClassifier(max_depth=3).fit(rows.drop(columns="y"), rows.y)
        report = fairverify.exact(
            tree, before, sensitive="job", population="independent", pooled=True
        )
        return report.populations["independent"].metrics["statistical_parity"].value.upper

    assert gap(after) == 0 < gap(before)


def test_files_and_polars_frames_give_the_same_rows(tmp_path):
    before = table(missing=True)
    before.to_csv(tmp_path / "rows.csv", index=False)
    expected, *others = (
        fairverify.mitigate(data, method="recalibration", sensitive="sex", label="y")
        for data in (before, tmp_path / "rows.csv", pl.from_pandas(before))
    )
    for other in others:
        pd.testing.assert_frame_equal(other, expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "augment"}, "Did you mean 'augmentation'"),
        ({"label": None}, "needs the true outcomes"),
        ({"label": "job"}, "must hold two values"),
        ({"label": "sex"}, "both the label and"),
        ({"sensitive": "gender"}, "'gender' is not in"),
        ({"sensitive": []}, "at least one"),
        ({"method": "augmentation", "sensitive": ["row", "gain", "hours"]}, "the limit is"),
    ],
)
def test_bad_requests_are_refused(options, message):
    defaults = {"method": "recalibration", "sensitive": "sex", "label": "y"}
    with pytest.raises(fairverify.InputError, match=message):
        fairverify.mitigate(table(), **defaults | options)


def test_the_command_writes_the_values_that_it_read(tmp_path):
    data, out = tmp_path / "rows.csv", tmp_path / "more.csv"
    data.write_text("sex;zip;kids;pay;id;y\nF;007;2;1,5;9007199254740993;true\nM;120;;2;1;false\n")
    command = ("mitigate", data, "--method", "augmentation", "--sensitive", "sex", "--out")
    assert run(*command, out, "--json").json["rows"] == 4
    assert out.read_text().splitlines() == [
        "sex,zip,kids,pay,id,y",
        "F,007,2,1.5,9007199254740993,true",
        "M,120,,2,1,false",
        "F,120,,2,1,false",
        "M,007,2,1.5,9007199254740993,true",
    ]
    assert run(*command, data).code == 2


def test_the_command_keeps_signed_codes_and_writes_only_csv(tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("sex,phone\nF,+4412\nM,+4413\n")
    command = ("mitigate", data, "--method", "augmentation", "--sensitive", "sex", "--out")
    assert run(*command, tmp_path / "more.csv").code == 0
    assert (tmp_path / "more.csv").read_text().splitlines()[1:3] == ["F,+4412", "M,+4413"]
    for name in ("more.parquet", "more.xlsx", "more.csv.gz"):
        assert "written as CSV" in run(*command, tmp_path / name).err
        assert not (tmp_path / name).exists()


@pytest.mark.parametrize(("column", "block"), [("sex_M", "sex"), ("job_a", "job")])
def test_one_dummy_of_a_block_is_not_changed_alone(column, block):
    before = pd.get_dummies(table())
    with pytest.raises(fairverify.InputError, match=f"Use --sensitive {block},"):
        fairverify.mitigate(before, method="augmentation", sensitive=column)
    assert len(fairverify.mitigate(before, method="recalibration", sensitive=column, label="y"))


def test_a_flag_with_unrelated_namesakes_is_changed_alone():
    before = {"is_female": [1, 0], "is_old": [1, 0], "is_from": ["here", "there"]}
    after = fairverify.mitigate(before, method="augmentation", sensitive="is_female")
    assert after.to_numpy().tolist()[2:] == [[0, 1, "here"], [1, 0, "there"]]


def test_the_command_keeps_returns_and_formulas_and_warns_of_the_latter(tmp_path):
    data, out = tmp_path / "rows.csv", tmp_path / "more.csv"
    data.write_bytes(b'sex,note,sum,debt\nF,"a\rb",=1+1,-5\nM,c,2,?\n')
    ran = run("mitigate", data, "--method", "augmentation", "--sensitive", "sex", "--out", out)
    assert pd.read_csv(out).to_numpy().tolist()[::3] == [[s, "a\rb", "=1+1", "-5"] for s in "FM"]
    assert "'=1+1' as a formula, in column 'sum'." in ran.out
    assert len(fairverify.mitigate(out, method="augmentation", sensitive="sex")) == 8


def test_every_cell_is_written_as_it_was_read(tmp_path):
    rows = [
        ",sex,code,lot,pay,share,land,job",
        '0,F,1.1,12E3,"1,200",0.50,NA,?',
        "1,M,1.10,7,1.0e3,0.12345678901234567890123,N/A,clerk",
        "2,X,2,8,NULL,1.0,PE,-9",
    ]
    (data := tmp_path / "rows.csv").write_text("\n".join(rows))
    options = {"method": "augmentation", "sensitive": "sex", "na": ["?", "-9"], "unknown": "X"}
    with pytest.warns(UserWarning, match="unknown in 1 row"):
        frame = fairverify.mitigate(data, out=tmp_path / "more.csv", **options)
    copies = [rows[2].replace("M", "F"), rows[1].replace("F", "M")]
    assert (tmp_path / "more.csv").read_text().splitlines() == rows + copies
    assert frame.loc[:1, ["code", "lot", "pay"]].to_numpy().tolist() == [
        ["1.1", "12E3", 1200],
        ["1.10", "7", 1000],
    ]


@pytest.mark.parametrize("save", ["to_parquet", "to_stata"])
def test_a_typed_file_keeps_its_numbers(tmp_path, save):
    frame = pd.DataFrame({"sex": ["F", "M"], "pay": pd.Series([0.7, None], dtype="float32")})
    getattr(frame, save)(data := tmp_path / "rows")
    out = tmp_path / "more.csv"
    after = fairverify.mitigate(data, method="augmentation", sensitive="sex", out=out)
    assert after["pay"].dtype == "float32"
    assert pd.read_csv(out, dtype=str)["pay"].dropna().tolist() == ["0.7", "0.7"]
