import bz2
import codecs
import csv
import gzip
import hashlib
import io
import lzma
import random
import sys

import pytest

from fairverify._errors import InputError
from fairverify._sources.tables.file import local_file
from tests.support.table_cells import column, numbers, opened

CLEAN = "age,city,pay,sex\n39,Zürich,1250.5,Male\n50,Köln,,Female\n28,Bern,0.125,Female\n"
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())


def numbered(start, label="{}"):
    rows = [f"{label.format(at)},{line}\n" for at, line in enumerate(BODY.splitlines(), 1)]
    return f"{start}{HEADER}\n" + "".join(rows)


# Each saved form, and what its note must say.
SAVED = {
    "clean": (CLEAN, None),
    "tabs": (CLEAN.replace(",", "\t"), None),
    "bars": (CLEAN.replace(",", "|"), None),
    "semicolons": (CLEAN.replace(",", ";"), None),
    "decimal commas": (EUROPEAN, "decimal comma"),
    "quoted decimal commas": (QUOTED.replace(".", ","), "decimal comma"),
    "declared separator": ("sep=;\r\n" + EUROPEAN, "decimal comma"),
    "thousands": (CLEAN.replace("1250.5", '"1,250.5"'), "thousands"),
    "european thousands": (EUROPEAN.replace("1250", "1.250"), "thousands"),
    "french thousands": (EUROPEAN.replace("1250", "1\u202f250"), "decimal comma"),
    "quoted": (QUOTED, None),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "doubled cr": (CLEAN.replace("\n", "\r\r\n"), "Empty rows"),
    "no last line end": (CLEAN.rstrip(), None),
    "dos end of file": (CLEAN + "\x1a", None),
    "bom": (codecs.BOM_UTF8 + QUOTED.encode(), None),
    "utf-16": (CLEAN.encode("utf-16"), None),
    "utf-16 without a mark": (CLEAN.encode("utf-16-be"), None),
    "utf-32": (CLEAN.encode("utf-32"), None),
    "windows": (CLEAN.encode("cp1252"), "cp1252"),
    "gzip": (gzip.compress(CLEAN.encode("utf-16")), None),
    "bzip2": (bz2.compress(CLEAN.encode()), None),
    "xz": (lzma.compress(CLEAN.encode()), None),
    "spaces": (CLEAN.replace(",", ", "), "Spaces"),
    "spaces before quotes": (QUOTED.replace(",", ", "), "Spaces"),
    "spaces except before quotes": (CLEAN.replace(",", ", ").replace(" Bern", '"Bern"'), "Spaces"),
    "code fence": (f"```csv\n{CLEAN}```\n", "line 2"),
    "title": ("Applicants, spring\n\n" + CLEAN, "line 3"),
    "title with the width of a row": ("Applicants;;;\n;;;\n" + EUROPEAN, "line 3"),
    "comments": ("# one\n# two\n# three\n# four\n# five\n" + CLEAN, "line 6"),
    "empty rows": (CLEAN.replace("\n50", "\n\n,,,\n \n50") + "\n", "4, from line 3"),
    "saved index": (numbered(","), None),
    "r row names": (numbered("", '"{}"'), "row number"),
    "separator after each row": (HEADER + "\n" + BODY.replace("\n", ",\n"), None),
    "separator after the header": (HEADER + ",\n" + BODY, None),
    "empty columns": (CLEAN.replace("\n", ",,,,,,\n"), None),
    "repeated header": (CLEAN.replace("\n50", f"\n{HEADER}\n50"), "Repeats of the header"),
    "total": (CLEAN + "Total,,1250.625,\n\n", "'Total 1250.625'"),
    "remarks": (CLEAN + "\nMade on Monday\nFor internal use\n", "'Made on Monday'"),
}


@pytest.mark.parametrize("expected", [(), ("SEX",)])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_reads_as_the_clean_file(read, form, expected):
    content, note = SAVED[form]
    table = read(content, expected=expected)
    assert [name for name in table.columns if name not in table.unnamed] == HEADER.split(",")
    assert numbers(table, "age") == [39, 50, 28]
    assert numbers(table, "pay") == [1250.5, None, 0.125]
    assert column(table, "city") == ["Zürich", "Köln", "Bern"]
    assert column(table, "sex") == ["Male", "Female", "Female"]
    assert note in " ".join(table.notes) if note else not table.notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER + "\n\n", "no rows"),
        (CLEAN + "41,Ba", "Line 5 .* 2 fields, but the header has 4.* cut short"),
        (CLEAN.replace("Köln", "Köln, Nord"), "Line 3 .* 5 fields.* quotes"),
        (CLEAN.replace("Köln", '"Köln'), "Line 3 .* quote that is not closed"),
        (CLEAN.replace("Köln", '"Kö"ln'), "Line 3 .* quote"),
        (CLEAN.replace("Köln", "K\0ln"), "Line 3 .* binary"),
        (CLEAN.encode().replace(b"Bern", b"B\xe9rn"), "Line 2 .* UTF-8, but other .*--encoding"),
        (CLEAN.encode("utf-16")[:-1], "not valid .* text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        ("1,2.5\n3,4\n", "Line 1 .* where the column names should be"),
        (",".join(f"c{at}" for at in range(50_001)) + "\n", "limit is 50,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("ask", [numbers, column])
@pytest.mark.parametrize(
    ("value", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_stops_until_the_mark_is_given(read, ask, value, point, comma):
    text = f"a;b\n1;7\n\n2;{value}\n"
    with pytest.raises(InputError, match=f"Line 4 .* 'b' holds '{value}'.*--decimal"):
        ask(read(text), "b")
    assert numbers(read(text), "a") == [1, 2]
    assert numbers(read(text, decimal="."), "b") == [7, point]
    assert numbers(read(text, decimal=","), "b") == [7, comma]


def test_another_column_settles_the_decimal_mark_unless_it_is_text(read):
    assert numbers(read("a;b\n0,5;1,234\n"), "b") == [1.234]
    assert numbers(read("a;b\n0.5;1,234\n"), "b") == [1234]
    with pytest.raises(InputError, match="could be"):
        numbers(read("version;b\n0.5;1,234\nbeta;1\n"), "b")


def test_a_number_with_the_other_mark_is_not_misread(read):
    with pytest.raises(InputError, match=r"Line 3 .* '2\.5'.*--decimal \."):
        numbers(read("a;b\n1;1,5\n2;2.5\n", decimal=","), "b")


def test_rows_that_only_look_like_totals_are_kept(read):
    assert column(read("loss,n\nTotal,1\nPartial,2\nTotal,3\n"), "n") == ["1", "2", "3"]
    assert column(read("firm,sex\nShell,f\nTotal,m\n"), "firm") == ["Shell", "Total"]


def test_expected_names_find_the_header_but_never_a_row_of_values(read):
    assert read("Who,Where,Money,Who\n" + CLEAN, expected=["sex"]).columns[0] == "age"
    assert read(CLEAN, expected=["Male"]).columns[0] == "age"
    assert read("a,b\nx,Male\ny,Male\n", expected=["Male"]).columns == ("a", "b")


def test_cells_keep_their_text(read):
    table = read('x^,b\nx^1,NA\n007,?\n"a ""b""\nc",None\n5\'10", x\n')
    assert column(table, "x^") == ["x^1", "007", 'a "b"\nc', "5'10\""]
    assert column(table, "b") == ["NA", "?", "None", " x"]
    assert table.place(3).startswith("Line 6 ")


def test_spaces_after_separators_match_a_model_trained_either_way(read):
    spelling = read(CLEAN.replace(",", ", ")).spelling
    assert spelling.match(["Male"], [" Female", " Male"]) == [1]
    assert spelling.match(["Male"], ["Male", "Female"]) == [0]
    assert read(CLEAN).spelling.match(["Male"], [" Male"]) == [None]


def test_a_repeated_name_is_never_used_alone(read):
    table = read("a,b,a,\n1,2,3,4\n")
    assert table.columns == ("a", "b", "a.1", "Unnamed: 3")
    assert numbers(table, "b") == [2]
    assert next(table.batches(["a", "a.1"])).numbers("a.1") == [3]
    with pytest.raises(InputError, match="2 columns named 'a'"):
        numbers(table, "a")


def test_whole_numbers_beyond_floats_stay_apart_as_categories(read):
    table = read(f"id,b\n{2**53},1\n{2**53 + 1},1\n")
    assert table.spelling.match(column(table, "id"), [2**53 + 1, 2**53]) == [1, 0]
    assert numbers(table, "id") == [2**53, 2**53]
    assert "2^53" in table.notes[0]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["мужчина", "женщина", "высшее образование", "не работает"]),
        ("cp932", ["男性です", "女性です", "東京都の会社員", "わからない"]),
    ],
)
def test_other_alphabets_need_their_encoding(read, encoding, words):
    text = "a,b\n" + "".join(f"1,{word}\n" for word in words * 10)
    with pytest.raises(InputError, match=r"Line 2 .*--encoding"):
        read(text.encode(encoding))
    assert column(read(text.encode(encoding), encoding=encoding), "b") == words * 10


def test_options_override_what_the_file_suggests(read):
    table = read("a b\nŁódź 1\n".encode("cp1250"), separator="space", encoding="cp1250")
    assert column(table, "a") == ["Łódź"]


@pytest.mark.parametrize(
    "option",
    [
        {"separator": ";;"},
        {"decimal": "x"},
        {"encoding": "rot13"},
        {"encoding": "x"},
        {"sheet": "a"},
    ],
)
def test_a_bad_option_is_refused(read, option):
    with pytest.raises(InputError):
        read(CLEAN, **option)


def test_standard_input_can_be_read_again(monkeypatch, small_blocks):
    content = gzip.compress((CLEAN + BODY * 50).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    table = opened("-")
    assert numbers(table, "age") == numbers(table, "age") == [39, 50, 28] * 51
    assert table.sha256() == hashlib.sha256(content).hexdigest()
    assert table.original is None


def test_a_path_is_only_a_path(tmp_path):
    (tmp_path / "a1.csv").write_text("a,b\n1,1\n")
    (tmp_path / "a[1].csv").write_text("a,b\n2,2\n")
    assert numbers(opened(tmp_path / "a[1].csv"), "a") == [2]
    with pytest.raises(InputError, match="Check the path"):
        opened(tmp_path / "*.csv")
    with pytest.raises(InputError, match="not a local file"):
        opened((tmp_path / "a1.csv").as_uri())
    with pytest.raises(InputError, match="folder"):
        opened(tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_streaming_returns_what_the_csv_module_wrote(read, small_blocks, seed):
    rng = random.Random(seed)
    pieces = rng.sample(["a", "é", "日", ",", '"', "\n", "\r\n", "x y", ";", "7"], 5)
    rows = [
        [str(at), *("".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(2))]
        for at in range(300)
    ]
    file, lines = io.StringIO(newline=""), []
    writer = csv.writer(file, lineterminator=rng.choice(["\n", "\r\n"]), quoting=seed % 2)
    writer.writerow(["n", "a", "b"])
    for row in rows:
        file.write("\n" * (rng.random() < 0.02))
        lines.append(file.getvalue().count("\n") + 1)
        writer.writerow(row)
    file.write("Total,,\n")
    table = read(file.getvalue().encode(rng.choice(["utf-8", "utf-16"])))
    assert table.head().size < 300
    for at, name in enumerate(table.columns):
        assert [cell or "" for cell in column(table, name)] == [row[at] for row in rows]
    assert [table.place(row).split()[1] for row in range(300)] == [f"{n:,}" for n in lines]
    assert sum(batch.size for batch in table.batches([])) == 300


def test_faults_and_encodings_far_down_a_file(read, small_blocks):
    start = "a,b\n" + "1,x\n" * 1000
    table = read((start + "2,é\n").encode("cp1252"))
    assert column(table, "b")[-1] == "é"
    assert "cp1252" in table.notes[0]
    with pytest.raises(InputError, match=r"Line 2,004 .* is UTF-8, but other lines are not"):
        column(read((start + "2,é\n").encode("cp1252") + (start + "2,é\n").encode()), "b")
    with pytest.raises(InputError, match=r"Line 1,002 .* 'oops', where a number"):
        numbers(read(start + "oops,x\n"), "a")
    with pytest.raises(InputError, match=r"Line 1,002 .* 3 fields"):
        numbers(read(start + "1,x,y\n"), "a")
    with pytest.raises(InputError, match=r"Line 1,002 .* quote"):
        numbers(read(start + '1,"x\n' + start), "a")


def test_the_hash_is_the_whole_files_before_during_and_after_a_pass(tmp_path, small_blocks):
    content = codecs.BOM_UTF8 + (CLEAN + BODY * 50).encode()
    (path := tmp_path / "people.csv").write_bytes(content)
    source, expected = local_file(path), hashlib.sha256(content).hexdigest()
    assert {source.sha256() for _ in source.blocks(64)} == {source.sha256()} == {expected}
    table = opened(path)
    assert numbers(table, "age") == [39, 50, 28] * 51
    assert table.sha256() == expected
