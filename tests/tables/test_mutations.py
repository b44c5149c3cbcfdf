"""Damaged files give an `InputError` or the right cells, and nothing else."""

import csv
import gzip
import io
import os
import random

import polars as pl
import pytest

from fairverify._errors import InputError
from tests.support.table_cells import column

ROUNDS = int(os.environ.get("FAIRVERIFY_MUTATIONS", 250))
FRAME = pl.DataFrame(
    {
        "age": [20 + at for at in range(60)],
        "job": ["clerk", 'a "b", c', "café"] * 20,
        "sex": ["Male", "Female"] * 30,
    }
)
TEXT = FRAME.write_csv().encode()


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def mutate(data, rng, keep=0):
    """One cut, change, insertion, deletion or repeat after the first `keep` bytes."""
    at = rng.randrange(keep, len(data))
    stop = at + rng.choice([1, 1, 4, 30])
    byte = bytes([rng.choice([*b'",;\n\r \0\xff', rng.randrange(256)])])
    return rng.choice(
        [
            data[:at],
            data[:at] + byte + data[at + 1 :],
            data[:at] + byte + data[at + 1 :],
            data[:at] + byte + data[at:],
            data[:at] + data[stop:],
            data[:stop] + data[at:],
        ]
    )


def rows_or_refusal(read, data, **options):
    try:
        table = read(data, expected=["sex"], **options)
        return list(zip(*(column(table, name) for name in table.columns), strict=True))
    except InputError:
        return None


@pytest.mark.parametrize("streamed", [False, True])
def test_damaged_text_is_read_as_the_csv_module_reads_it(read, request, streamed):
    if streamed:
        request.getfixturevalue("small_blocks")
    rng, accepted = random.Random(streamed), 0
    for _ in range(ROUNDS):
        data = mutate(TEXT, rng, keep=TEXT.index(b"\n") + 1)
        if (rows := rows_or_refusal(read, data, encoding="utf-8")) is not None:
            text = io.StringIO(data.decode().removesuffix("\x1a"), newline="")
            expected = [row for row in csv.reader(text, strict=True) if "".join(row).strip()]
            assert [[cell or "" for cell in row] for row in rows] == expected[1:], data
            accepted += 1
    assert 0 < accepted < ROUNDS


@pytest.mark.parametrize(
    "data", [gzip.compress(TEXT, mtime=0), saved(FRAME.write_excel)], ids=["gzip", "xlsx"]
)
def test_a_file_with_a_checksum_is_right_or_refused(read, data):
    rng, clean = random.Random(2), [tuple(map(str, row)) for row in FRAME.rows()]
    assert rows_or_refusal(read, data) == clean
    for _ in range(ROUNDS):
        assert rows_or_refusal(read, mutate(data, rng)) in (None, clean)


@pytest.mark.parametrize(
    ("data", "rounds"),
    [
        (TEXT[:90], ROUNDS),
        (TEXT[:90].decode().encode("utf-16"), ROUNDS),
        # Each of these starts a process.
        (saved(FRAME.write_parquet), ROUNDS // 12),
    ],
    ids=["short", "utf-16", "parquet"],
)
def test_other_damage_raises_nothing_but_input_errors(read, data, rounds):
    rng = random.Random(3)
    refusals = [rows_or_refusal(read, mutate(data, rng)) for _ in range(rounds)].count(None)
    assert 0 < refusals < rounds
