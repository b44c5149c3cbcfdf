"""One model's answers from PAT against its exact value."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from sympy import Rational

from fairverify._errors import InputError
from fairverify._export.manifest import Entry
from fairverify._ir.bound import Bound, ratio
from fairverify._pat.log import Answer, fault, read_answers, split_assertion

# PAT prints five decimals of arithmetic that is about as precise as float32.
TOLERANCE = Rational(1, 100_000)

Agreement = Literal["agrees", "disagrees", "undecided"]


@dataclass(frozen=True)
class Comparison:
    model: Entry
    verdict: Agreement
    # PAT's least and greatest probability, and their larger distance from the exact ones.
    pat: Bound | None = None
    difference: Rational | None = None
    # Why the verdict is undecided.
    reason: str | None = None


def compare(entry: Entry, output: str, name: str) -> Comparison:
    """Every answer to the model's assertion must agree, and together they must give both ends."""
    answers = _answers_about(entry, output, name)
    exact = entry.value
    low = _farthest([answer.least for answer in answers], exact.lower)
    high = _farthest([answer.greatest for answer in answers], exact.upper)
    ends = ((low, exact.lower), (high, exact.upper))
    difference = max((abs(got - end) for got, end in ends if got is not None), default=None)
    pat = None if low is None or high is None else Bound(low, high)
    if difference is not None and difference > TOLERANCE:
        return Comparison(entry, "disagrees", pat, difference)
    if vague := [each for each in answers if each.least is None and each.greatest is None]:
        return Comparison(entry, "undecided", reason=f"PAT said {vague[0].said!r}")
    if pat is None:
        return Comparison(entry, "undecided", reason="PAT gave only one of pmin and pmax")
    return Comparison(entry, "agrees", pat, difference)


def _answers_about(entry: Entry, output: str, name: str) -> list[Answer]:
    claim, _ = split_assertion(entry.assertion)
    every = read_answers(output)
    # Without `with ...`, VALID means only that the goal can be reached.
    answers = [each for each in every if each.claim == claim and each.mode]
    if answers := [each for each in answers if each.model == entry.file] or answers:
        return answers
    if every:
        problem = f"does not answer {entry.assertion!r}, so it is from another model or export"
    elif reported := fault(output):
        problem = f"holds an error from PAT: {reported!r}"
    else:
        problem = "holds no answer from PAT" if output.strip() else "is empty"
    raise InputError(f"{name!r} {problem}. Run PAT on {entry.file!r} again, or pass --pat.")


def _farthest(values: list[Fraction | None], exact: Rational) -> Rational | None:
    given = [ratio(value.numerator, value.denominator) for value in values if value is not None]
    return max(given, key=lambda value: abs(value - exact), default=None)
