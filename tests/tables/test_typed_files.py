import hashlib
import io
import sys
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from fairverify._errors import InputError
from tests.support.table_cells import column, numbers, opened


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
    return file.getvalue()


def test_parquet_is_streamed_from_the_path_as_written(tmp_path, monkeypatch):
    monkeypatch.setattr("fairverify._sources.tables.lazy.BATCH_ROWS", 7)
    path = tmp_path / "sex=Male" / "a[1].data"
    path.parent.mkdir()
    frame = pl.DataFrame({"^a.*$": range(50), "ab": pl.Series([0.5] * 50, dtype=pl.Float32)})
    with path.open("wb") as file:
        frame.write_parquet(file, row_group_size=10)
    table = opened(path)
    assert table.columns == ("^a.*$", "ab")
    assert table.float32_columns == {"ab"}
    assert table.head().size == 7
    assert numbers(table, "^a.*$") == list(range(50))
    assert table.original is None


def test_parquet_from_pandas_marks_its_index_and_keeps_text(read):
    frame = pd.DataFrame({"g": pd.Categorical(["NA", None, "b"])}, index=[5, 1, 2])
    table = read(frame.to_parquet())
    assert column(table, "g") == ["NA", None, "b"]
    assert not table.spelling.is_missing("NA")
    assert table.unnamed == {"__index_level_0__"}


def test_parquet_that_aborts_polars_is_refused_quietly(read, capfd):
    file = io.BytesIO()
    pl.DataFrame({"a": [1, None] * 30}).write_parquet(file, compression="uncompressed")
    # In Thrift's compact form, a data page's header gives its 60 values as 0x78, and -60 is 0x77.
    assert b"\x2c\x15\x78" in file.getvalue()
    with pytest.raises(InputError, match="damaged"):
        read(file.getvalue().replace(b"\x2c\x15\x78", b"\x2c\x15\x77"))
    assert not capfd.readouterr().err


def test_a_sheet_keeps_digits_codes_and_row_numbers(read):
    rows = [
        [],
        ["Applicants\nin spring"],
        ["x", "zip", "ok"],
        [0.1234567890123456, "007", True],
        [],
        [1e-12, "NA", False],
        [39, 12, None],
        ["Total", 19],
    ]
    table = read(workbook(people=rows))
    assert numbers(table, "x") == [0.1234567890123456, 1e-12, 39]
    assert column(table, "zip") == ["007", "NA", "12"]
    assert column(table, "ok") == ["True", "False", None]
    assert table.place(1).startswith("Row 6 of sheet 'people'")
    assert len(table.notes) == 3


def test_a_sheet_is_chosen_only_when_there_is_no_doubt(read):
    first, second = [["a", "b"], [1, 1]], [["a", "b"], [2, 2]]
    assert numbers(read(workbook(empty=[], data=second)), "a") == [2]
    explained = workbook(notes=[["About"], ["Made up"]], data=second)
    assert numbers(read(explained, expected=["b"]), "a") == [2]
    both = workbook(train=first, test=second)
    assert numbers(read(both, sheet="test"), "a") == numbers(read(both, sheet="2"), "a") == [2]
    with pytest.raises(InputError, match=r"'train', 'test'.*--sheet"):
        read(both, expected=["b"])
    with pytest.raises(InputError, match="Did you mean 'test'"):
        read(both, sheet="tset")
    with pytest.raises(InputError, match="no rows"):
        read(workbook(empty=[]))


def test_error_cells_are_reported(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 1, 2])
        sheet.write_column(0, 1, ["b", 3])
        sheet.write_formula(2, 1, "=1/0", None, "#DIV/0!")
    table = read(file.getvalue())
    assert numbers(table, "b") == [3, None]
    assert "errors" in table.notes[0]


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"fairverify\[excel\]"):
        read(workbook(data=[["a"], [1]]))


def test_a_zip_archive_is_not_taken_for_a_workbook(read):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("people.csv", "a,b\n1,2\n")
    with pytest.raises(InputError, match="Unpack it"):
        read(file.getvalue())


def test_a_stray_cell_in_the_far_corner_is_refused(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 1])
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        read(file.getvalue())


def test_a_merged_cell_holds_its_value_in_every_row_that_it_spans(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D3", "Applicants in spring")
        sheet.write_row("B4", ["sex", "race", "hired"])
        sheet.merge_range("B5:B7", "F")
        sheet.merge_range("C5:C6", "A")
        sheet.write_column("C7", ["B", "A"])
        sheet.write("B8", "M")
        sheet.merge_range("B9:C10", "Declined")
        sheet.write_column("D5", [1, 0, 0, 1, 1, 0, 3])
        sheet.merge_range("B11:C11", "Total")
        sheet.merge_range("F20:G30", "")
    table = read(file.getvalue())
    assert column(table, "sex") == ["F", "F", "F", "M", "Declined", "Declined"]
    assert column(table, "race") == ["A", "A", "B", "A", "Declined", "Declined"]
    assert numbers(table, "hired") == [1, 0, 0, 1, 1, 0]


def write_statistics(kind, frame, path):
    if kind.startswith("stata"):
        labels = {"sex": {1: "Female", 2: "Male"}}
        return frame.to_stata(path, write_index=False, version=int(kind[5:]), value_labels=labels)
    library = pytest.importorskip("pyreadstat")
    if kind == "xport":
        return library.write_xport(frame.assign(sex=["Female", "Male", "Male"]), str(path))
    labels = {"sex": {1.0: "Female", 2.0: "Male"}}
    return library.write_sav(
        frame, str(path), variable_value_labels=labels, compress=kind == "zsav"
    )


@pytest.mark.parametrize("kind", ["stata114", "stata117", "stata118", "sav", "zsav", "xport"])
def test_a_statistics_package_file(read, tmp_path, kind):
    frame = pd.DataFrame({"sex": [1, 2, 2], "pay": [0, None, -9], "land": ["NA", "", "PE"]})
    write_statistics(kind, frame, path := tmp_path / "people")
    table = opened(path, na=["-9"])
    assert column(table, "sex") == ["Female", "Male", "Male"]
    assert numbers(table, "pay") == [0, None, None]
    assert [table.spelling.is_missing(each) for each in column(table, "land")] == [0, 1, 0]
    assert table.original is None
    assert table.sha256() == hashlib.sha256(path.read_bytes()).hexdigest()
    with pytest.raises(InputError, match="damaged"):
        read(path.read_bytes()[:100])
