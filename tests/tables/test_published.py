"""Tables in the forms that publishers ship: no header, markers, descriptions, repeats and ARFF."""

import random

import pandas as pd
import polars as pl
import pytest

from fairverify._errors import InputError
from tests.support.table_cells import column, numbers, opened

NAMES = ["age", "job", "pay", "sex"]
ROWS = "39,clerk,1250.5,Male\n50,nurse,?,Female\n28,clerk,0.125,Female\n41,nurse,7,Male\n"
HEADER = ",".join(NAMES) + "\n"
DESCRIPTIONS = "Age in years,Kind of work,Monthly pay,Sex of applicant\n"
ARFF = """% People
@RELATION 'some people'
@attribute age integer
@attribute 'job' {clerk, 'nurse', 'cook, chief'}
@ATTRIBUTE pay\tREAL
@attribute sex string

@data
% A comment
"""
ARFF_ROWS = ROWS.replace("nurse", "'nurse'").replace(",Male", ', "Male"')
BARE = {"columns": NAMES}

# Each form, its options, and what a note must say.
PUBLISHED = {
    "no header": (ROWS, BARE, None),
    "padded": (ROWS.replace(",", ", ") + "\n", BARE, "Spaces after"),
    "junk first line": ("|1x3 Cross validator\n" + ROWS.replace(",", ", "), BARE, "Cross valid"),
    "padded title": ("People,,,\n,,,\n" + ROWS, BARE, "People"),
    "spaces": (ROWS.replace(",", " "), {**BARE, "separator": "space"}, None),
    "spaces, unasked": (ROWS.replace(",", " "), BARE, None),
    "aligned": ("  " + ROWS.replace(",", "   ").replace("\n", " \r\n  "), BARE, None),
    "separator at the end": (ROWS.replace("\n", ",\n"), BARE, None),
    "header despite the names": (HEADER + ROWS, BARE, None),
    "descriptions": (HEADER + DESCRIPTIONS + ROWS, {}, "Line 2 .* Kind of work"),
    "units too": (HEADER + DESCRIPTIONS + "years,,euros,\n" + ROWS, {}, "Line 3 .* euros"),
    "signs for units": (HEADER + "-,,$,\n" + ROWS, {}, "Line 2"),
    "codes above": ("X1,X2,X3,X4\n" + HEADER + ROWS, {"expected": ["sex"]}, "X1 X2"),
    "arff": (ARFF + ARFF_ROWS, {}, None),
    "arff from Windows": ((ARFF + ARFF_ROWS).replace("\n", "\r\n").encode("utf-16"), {}, None),
}


def assert_people(table):
    assert list(table.columns)[:4] == NAMES
    assert column(table, "job") == ["clerk", "nurse", "clerk", "nurse"]
    assert column(table, "sex") == ["Male", "Female", "Female", "Male"]
    assert numbers(table, "age") == [39, 50, 28, 41]
    assert numbers(table, "pay") == [1250.5, None, 0.125, 7]


@pytest.mark.parametrize("form", PUBLISHED)
def test_each_form_gives_the_same_people(read, form):
    content, options, note = PUBLISHED[form]
    table = read(content, na=["?"], **options)
    assert_people(table)
    assert note is None or pd.Series(table.notes).str.contains(note).any()


@pytest.mark.parametrize("separator", [",", "  "])
def test_a_long_file_without_a_header_keeps_every_row(read, small_blocks, separator):
    table = read(ROWS.replace(",", separator) * 200, columns=NAMES, na=["?"])
    assert numbers(table, "pay") == [1250.5, None, 0.125, 7] * 200


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ROWS, {"expected": ["sex"]}, "Line 1 .* holds values.* name its 4 columns with --columns"),
        (ROWS, {"columns": NAMES[:3]}, "Line 1 .* 4 fields, but --columns names 3.* one name per"),
        (ROWS, {"columns": [*NAMES, "x"]}, "Line 1 .* 4 fields, but --columns names 5"),
        (ROWS + "1,2\n3,4,5,6\n", BARE, "Line 5 .* has 2 fields, but --columns names 4"),
        (HEADER + ROWS, {}, r"Line 3 .* 'pay' holds '\?'.* --na"),
        (ARFF + ROWS.replace("nurse", "pilot"), {}, "not valid ARFF.*pilot.* line 11"),
        (ARFF + "1,clerk\n", {}, "not valid ARFF.* line 10"),
        (ARFF, {}, "no rows"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        numbers(read(content, **options), "pay")


def test_a_first_case_full_of_markers_is_not_a_description(read):
    table = read(HEADER + "Exempt,clerk,Exempt,Male\n" + ROWS, na=["Exempt"])
    assert column(table, "sex")[:2] == ["Male", "Male"]


def test_questions_above_answers_that_are_all_text(read):
    table = read("q1,q2,q3\nYour job?,Your sex?,Happy?\n" + "clerk,M,yes\nnurse,F,no\n" * 5)
    assert column(table, "q2") == ["M", "F"] * 5


def test_no_case_of_a_table_of_categories_is_taken_for_a_description(read):
    chance = random.Random(0)
    for _ in range(150):
        levels = [f"v{at}" for at in range(chance.randint(2, 6))]
        weights = [chance.random() ** 3 for _ in levels]
        rows = [chance.choices(levels, weights, k=3) for _ in range(chance.randint(2, 60))]
        table = read("a,b,c\n" + "".join(",".join(row) + "\n" for row in rows), expected=["a"])
        assert column(table, "a") == [row[0] for row in rows]


def test_the_first_case_of_a_sorted_table_is_kept(read):
    assert column(read("a,b,c\n" + "F,own,no\n" + "F,own,yes\n" * 9), "c")[0] == "no"


def test_numbers_as_names_do_not_make_a_header_of_the_first_row(read):
    assert column(read("1,2,1\n2,2,3\n", columns=["1", "2", "3"]), "3") == ["1", "3"]


def test_the_encoding_of_an_arff_file_is_noted_once(read):
    table = read((ARFF + "{0 39.5, 3 Male}\n% Müller, José\n").encode("cp1252"))
    assert ["cp1252" in note for note in table.notes] == [True]


def test_sparse_arff_rows_hold_zero_or_the_first_category(read):
    table = read(ARFF + "{0 39.5, 3 Male}\n{1 'cook, chief', 2 ?, 3 Female}\n")
    assert column(table, "job") == ["clerk", "cook, chief"]
    assert numbers(table, "age") == [39.5, 0]
    assert numbers(table, "pay") == [0, None]


@pytest.mark.parametrize("rows", [2, 400])
def test_a_repeated_name_stands_for_its_columns_only_while_they_agree(read, small_blocks, rows):
    text = "a,b,a\n" + "1,x,1\n" * rows
    assert column(read(text), "a") == ["1"] * rows
    differing = read(text + "2,y,3\n")
    assert column(differing, "b")[-1] == "y"
    with pytest.raises(InputError, match=f"Line {rows + 2} .* 2 columns named 'a' differ"):
        column(differing, "a")


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, lambda d: pd.DataFrame(d).to_records()]
)
def test_markers_mean_missing_in_every_container(make):
    given = {"pay": ["7", "Exempt", "8.5"], "debt": [1.0, 2.0, -999.0], "job": ["a", " ?", "007"]}
    data = make(given)
    table = opened(data, na=["Exempt", "?", "-999"])
    assert numbers(table, "pay") == [7, None, 8.5]
    assert numbers(table, "debt") == [1, 2, None]
    assert column(table, "job") == ["a", None, "007"]
    assert column(opened(data), "pay") == given["pay"]


def test_a_marker_for_one_column_spares_the_others(read):
    frame = pd.DataFrame({"Age": [0, 30], "hired": [0, 1]})
    options = {"na": ["age=0"]}
    tables = [
        read(frame.to_csv(index=False), **options),
        read(frame.to_parquet(), **options),
        opened(frame.to_numpy(), columns=list(frame), **options),
        *(opened(each, **options) for each in (frame, pl.from_pandas(frame), dict(frame))),
    ]
    for table in tables:
        assert (numbers(table, "Age"), numbers(table, "hired")) == ([None, 30], [0, 1])
