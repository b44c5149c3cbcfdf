import math

import pytest

from fairverify._ir.variables import Categorical, Numeric, describe

REAL = Numeric("x", (0.5, math.nextafter(25, 0)), takes_missing=True)
WHOLE = Numeric("n", (-1.5, 0.5, 1.5), whole=True)
CLOSED = Categorical("c", ("a", "b", "c", "d"))
OPEN = Categorical("c", ("a", "b"), takes_unseen=True, takes_missing=True)


@pytest.mark.parametrize(
    ("variable", "cells", "words"),
    [
        (REAL, 0b0001, "x <= 0.5"),
        (REAL, 0b0010, "0.5 < x < 25"),
        (REAL, 0b1100, "(x >= 25 or x is missing)"),
        (REAL, 0b0111, "x is not missing"),
        (WHOLE, 0b0001, "n <= -2"),
        (WHOLE, 0b0010, "-1 <= n <= 0"),
        (WHOLE, 0b0100, "n = 1"),
        (WHOLE, 0b11000, "n >= 2"),
        (CLOSED, 0b0011, "c in {a, b}"),
        (CLOSED, 0b0111, "c != d"),
        (CLOSED, 0b110000, "c has no possible value"),
        (OPEN, 0b0101, "c not in {b, (missing)}"),
    ],
)
def test_cells_in_words(variable, cells, words):
    assert describe(variable, cells) == words
