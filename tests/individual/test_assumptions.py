from fractions import Fraction

import pytest

from fairverify import InputError

# Sex decides where a and b are both at least 1.
BOTH = ("a", 0.5, 0, ("b", 0.5, 0, ("sex", 0.5, 0, 1)))
TABLE = {
    "sex": [0, 1, 0, 1],
    "a": [0, 1, 1, 0],
    "b": [1, 0, 1, 0],
    "per week": [10, 20, 30, 40],
    "job": ["clerk", 'say "hi"', "clerk", None],
    "old job": ["clerk", "cook", "cook", "cook"],
}
REALS = {"sex": [0, 1], "a": [0.25, 0.1], "b": [0.5, 0.2]}


@pytest.mark.parametrize(
    ("text", "verdict", "rows"),
    [
        ("a + b <= 1", "holds", 0),
        ("a + b < 3", "violated", 1),
        ("a + b > 2", "violated", 0),
        ("(a + b) / 2 < 1", "holds", 0),
        ("-a >= b - 1.5", "holds", 0),
        ("2 * a = 1 + b * 1", "violated", 1),
        ("a - a + b <= 0", "holds", 0),
        ("0 <= a < 1", "holds", 0),
        ("a in [0] or b not in {1, 2,} and b < 3", "holds", 0),
        ("not a >= 1 or not b >= 1", "holds", 0),
        ("not (a == True and sex == False) and a <= 1", "holds", 0),
        ("a <= 0 or `per week` > 30", "violated", 0),
        ("`per week` <= 9 and a * 10 <= `per week`", "holds", 0),
        ("a < 1 or job == 'say \"hi\"'", "violated", 0),
        ('job != "clerk" and (a < 1 or job == "clerk")', "holds", 0),
        ("job is missing", "violated", 0),
        ("job is not missing and job != `old job`", "violated", 1),
        ("job == `old job` and (a < 1 or `old job` == 'cook')", "holds", 0),
    ],
)
def test_an_assumption_narrows_the_inputs_and_the_rows(ask, text, verdict, rows):
    result = ask(BOTH, TABLE, assume=text)
    assert (result.verdict, result.rows_flipped) == (verdict, rows)
    assert result.share["observed"].upper == Fraction(rows, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 1 and a < 2", "No valid input satisfies"),
        ("2 * a + 2 * b == 1", "No valid input satisfies"),
        ("1 > 2", "No valid input satisfies"),
        ("sex == 1", "No two valid inputs that differ in 'sex'"),
        ("a <", "ends too soon"),
        ("", "ends too soon"),
        ("a < 1 && b < 1", "cannot be read: see '&& b < 1'"),
        ("__import__('os').getcwd()", "cannot be read"),
        ("a * b < 1", "not linear"),
        ("1 / a < 1", "not linear"),
        ("a / 0 < 1", "divides by zero"),
        ("a", "a value stands where a condition must"),
        ("(a < 1) + 1 < 2", "a condition stands where a value must"),
        ("per < 1", "Did you mean `per week`, in backticks"),
        ("job == clerk", "Text goes in quotes"),
        ("job == 'Clerk'", "no category 'Clerk'. Did you mean 'clerk'"),
        ("job < 3", "'job' holds categories"),
        ("'a' < 3", "goes in backticks"),
        ("a < 1e999", "Rescale"),
        ("not " * 5000 + "a < 1", "nests over 50 deep"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_assumption_is_an_error_and_never_a_proof(ask, text, message):
    with pytest.raises(InputError, match=message):
        ask(BOTH, TABLE, assume=text)


def test_unsatisfiable_assumptions_are_an_error_even_if_the_model_is_unaware(ask):
    with pytest.raises(InputError, match="No valid input"):
        ask(("a", 0.5, 0, 1), TABLE, assume=["a > 0", "a < 0"])


def test_numbers_are_the_decimals_that_they_print_as(ask):
    everyone = ("a", 9, ("b", 9, ("sex", 0.5, 0, 1), 0), 0)
    for text in ("a + b <= 0.3", "a + b == 0.3", "a == 0.1", "a <= 0.1 and b >= 0.2"):
        assert ask(everyone, REALS, assume=text).rows_flipped == 1
    assert ask(everyone, REALS, assume="a + b < 0.3").rows_flipped == 0


@pytest.mark.parametrize("total", ["3 * a + 7 * b == 10", "3 * a == 7 * b", "a + 3 * b < 2.001"])
def test_solver_reals_become_floats_that_satisfy_the_assumption_exactly(ask, total):
    (witness,) = ask(BOTH, REALS, assume=total).witnesses
    a, b = (Fraction(repr(witness.a[name])) for name in "ab")
    assert min(a, b) > 0.5
    assert eval(total.replace("2.001", "Fraction('2.001')"))


def test_inputs_that_only_real_numbers_reach_are_undecided(ask):
    result = ask(BOTH, REALS, assume="3 * a + b == 5 and 3 * a - b == 3 or a < 0")
    assert (result.verdict, result.witnesses) == ("undecided", ())


def test_the_independent_share_draws_an_unread_column_too(ask):
    # P(a >= 1) = P(b >= 1) = 1/2, and with a = 1 the assumption needs 3 of the 4 weekly values.
    result = ask(BOTH, TABLE, assume="`per week` >= 20 * a")
    assert result.share["independent"].lower == result.share["independent"].upper == Fraction(3, 16)
