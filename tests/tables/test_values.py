import math
import random

import numpy as np
import polars as pl
import pytest

from fairverify._sources.tables.values import Spelling, text_floats

TEXT = Spelling(untyped=True)


@pytest.mark.parametrize(
    ("decimal", "text", "number"),
    [
        (".", " -1.5e3 ", -1500),
        (".", "\u22122", -2),
        (".", "TRUE", 1),
        (".", "1,234,567.5", 1234567.5),
        (".", "1'234", 1234),
        (".", "1,5", None),
        (".", "0,123", None),
        (".", "1,234 567", None),
        (".", "1_000", None),
        (".", "12%", None),
        (",", "1.234,5", 1234.5),
        (",", "1.5", None),
        ("", "1,5", 1.5),
        ("", "0.125", 0.125),
        ("", "1.234.567", 1234567),
        ("", "1.234", None),
    ],
)
def test_numbers(decimal, text, number):
    assert Spelling(True, decimal).number(text) == number


def test_only_untyped_tables_spell_missing_values():
    assert math.isnan(TEXT.number("NA"))
    assert Spelling().number("NA") is None
    assert TEXT.match(["NA", "?", "None"], ["?", "NA", "None"]) == [1, 0, 2]


@pytest.mark.parametrize("value", [True, 1, 1.0, "True", "TRUE", "true", "1", "1.0"])
@pytest.mark.parametrize(
    "known", [[False, True], [0, 1], ["0", "1"], ["False", "True"], ["x", "1.0"]]
)
def test_every_spelling_of_one_matches(value, known):
    assert TEXT.match([value], known) == [1]


def test_nothing_ambiguous_or_textual_is_folded():
    assert TEXT.match(["1", "1.0", "true"], ["1", "1.0"]) == [0, 1, None]
    assert TEXT.match(["male", "Male ", "007", "1.10"], ["Male", "7", "1.1"]) == [None] * 4
    assert TEXT.match([7, None, math.nan], ["007", "nan"]) == [None] * 3


@pytest.mark.parametrize("decimal", [".", ",", ""])
@pytest.mark.parametrize("dressed", [False, True])
def test_whole_columns_convert_as_single_values_do(decimal, dressed):
    rng = random.Random(0)
    pieces = ["1", "0", "25", "234", "000", ".", ",", ".", ",", " ", "'", "-", "+", "e", "inf"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(20_000)]
    floats = text_floats(pl.Series(texts), decimal, dressed=dressed)
    converted = np.flatnonzero(~np.isnan(floats))
    assert len(converted) > 2_000
    spelling = Spelling(True, decimal)
    assert [texts[at] for at in converted if spelling.number(texts[at]) != floats[at]] == []
