"""An ensemble's decision as a sum of integers, with its library's rounding accounted for."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF, Model, SoftVote, Sum

_UNIT_ROUNDOFF = {"float32": Fraction(1, 2**24), "float64": Fraction(1, 2**53)}
_SAFE_TOTAL = {"float32": 1e38, "float64": 1e299}


@dataclass(frozen=True, eq=False)
class Margin:
    """Add one leaf's score per tree. The outcome is favourable if the total is at least `accept`,
    and unfavourable if it is at most `reject`. In between only `Model.favours` can tell.
    """

    scores: tuple[Ints, ...]
    accept: int
    reject: int


def integer_margin(model: Model, bits: int = 48) -> Margin:
    """Scale the leaves so that every total, `accept` and `reject` stay below `2**bits` in size."""
    values = [np.where(tree.split[:, None] == LEAF, tree.value, 0.0) for tree in model.trees]
    _refuse_overflow(model, values)
    peaks = [Fraction(np.abs(value).max()) for value in values]
    exponent = bits - 3 - math.frexp(float(sum(peaks)))[1]
    scaled = [np.ldexp(value, exponent) for value in values]
    rounded = [np.rint(value).astype(np.int64) for value in scaled]
    # Half a unit for every tree and column whose leaves are not whole after scaling.
    lost = Fraction(sum(int((value != np.rint(value)).any(axis=0).sum()) for value in scaled), 2)
    scale = Fraction(2) ** exponent

    if isinstance(model.scoring, SoftVote):
        scores = [value[:, 1] - value[:, 0] for value in rounded]
        # Two sums are rounded, and then each is divided.
        drift = _summation_error(Sum(0.0, 0.0), values, peaks)
        doubt = 2 * (drift + sum(peaks) * _UNIT_ROUNDOFF["float64"] * 2) * scale + lost
        accept = math.floor(doubt) + 1
        reject = math.floor(-2 * drift * scale - lost)
    else:
        scores = [value[:, 0] for value in rounded]
        doubt = _summation_error(model.scoring, values, peaks) * scale + lost
        cutoff = min(max(model.scoring.cutoff, -1e300), 1e300)
        target = (Fraction(cutoff) - Fraction(model.scoring.base)) * scale
        accept, reject = math.ceil(target + doubt), math.ceil(target - doubt) - 1

    # A cut-off that no total reaches may move nearer without changing any decision.
    reach = 2 ** (bits - 1)
    accept, reject = (min(max(limit, -reach), reach) for limit in (accept, reject))
    if model.favourable:
        return Margin(tuple(scores), accept, reject)
    return Margin(tuple(-score for score in scores), -reject, -accept)


def _refuse_overflow(model: Model, values: list[Floats]) -> None:
    """Rounding errors have no bound once the library's sum can reach infinity."""
    scoring = model.scoring if isinstance(model.scoring, Sum) else Sum(0.0, 0.0)
    largest = abs(scoring.base) + sum(float(np.abs(value).max()) for value in values)
    if not largest < _SAFE_TOTAL[scoring.precision]:
        raise InputError(
            "The model's leaves are so large that their sum can overflow, so no bound can be "
            "certified. Use --population observed, or train the model again."
        )


def _summation_error(scoring: Sum, values: list[Floats], peaks: list[Fraction]) -> Fraction:
    """How far the library's running sum can be from the real one."""
    roundoff = _UNIT_ROUNDOFF[scoring.precision]
    largest = abs(Fraction(scoring.base))
    if _adds_exactly([np.array([scoring.base]), *values], largest + sum(peaks), roundoff):
        return Fraction(0)
    error = Fraction(0)
    for peak in peaks:
        largest += peak
        # Rounded up to a float, so that the fraction does not grow with every tree.
        error += Fraction(math.nextafter(float((largest + error) * roundoff), math.inf))
    return error


def _adds_exactly(values: list[Floats], largest: Fraction, roundoff: Fraction) -> bool:
    """Whether all terms lie on a grid so coarse that no partial sum needs rounding."""
    exponent = -math.frexp(float(largest * roundoff))[1]
    return all((np.ldexp(value, exponent) % 1 == 0).all() for value in values)
