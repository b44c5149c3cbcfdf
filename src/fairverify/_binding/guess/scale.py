"""Whether the table's numbers are on the scale that the model was trained on.

Training puts cuts between values that it saw. So cuts that part none of a column's values show
another unit or coding, or else rows from a narrow part of the training range.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import doubted
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Numbers
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.variables import Numeric
from fairverify._models.readers.pipelines import library_of, unwrapped
from fairverify._models.readers.reading import Reading

# Fewer rows or values can miss a column's cuts by chance.
_ROWS_TO_REFUSE, _VALUES_TO_REFUSE, _ROWS_TO_DOUBT = 20, 5, 8
# With so many different values, a column shows most of its range.
_VALUES_OF_A_MEASURE = 50
_CROWDED = 0.02
# Libraries set zero and missing values apart with cuts that say nothing of a scale.
_NEAR_ZERO, _NEAR_INFINITY = 1e-30, 1e30


@dataclass(frozen=True)
class _Fit:
    """How one input's cuts lie among the table's values."""

    description: str
    # Whether any cut parts the values.
    is_used: bool
    # How many times larger the values are than the cuts, or the reverse.
    factor: float
    is_doubtful: bool
    is_refuted: bool
    # Whether no cut parts the values, nor lies just beside them as a limit of 18 years may.
    is_blind: bool
    # Whether it looks like a narrow part of the training range, in the same whole units.
    may_be_a_part: bool


def vet_scales(pairing: Pairing) -> Iterator[Assumption]:
    """Doubt or refute the scale of the columns whose values do not fit their cuts."""
    reading, rows, numbers = pairing.reading, pairing.scan.size, pairing.numbers
    if rows < _ROWS_TO_DOUBT:
        return
    flags = {each.name for each in pairing.measures if _is_a_cut_flag(each, numbers[each.name])}
    fits = odd = {
        pairing.sources[variable.name].column: fit
        for variable in pairing.measures
        if variable.name not in flags and (fit := _fit(variable, numbers[variable.name], reading))
    }
    if flags or any(fit.is_used and not fit.is_doubtful for fit in fits.values()):
        # Beside a column that fits, a near miss is put down to who is in the table.
        odd = {
            name: fit
            for name, fit in odd.items()
            if not fit.may_be_a_part and (rows >= _ROWS_TO_REFUSE or fit.factor >= 10)
        }
    blind = [name for name, fit in odd.items() if fit.is_blind]
    is_mostly_blind = 2 * len(blind) >= len(fits) + len(flags)
    refuted = [name for name, fit in odd.items() if fit.is_refuted]
    doubtful = [name for name, fit in odd.items() if fit.is_doubtful]
    names = list(dict.fromkeys([*refuted, *doubtful, *(blind if is_mostly_blind else ())]))
    if not names:
        return
    also = f", and {listing(names[1:], 5)} fit its cuts no better" if names[1:] else ""
    order = "name the columns in order with --features, or " if pairing.findings.by_position else ""
    advice = (
        f"The table does not seem to be on the model's scale: {names[0]!r} "
        f"{fits[names[0]].description}{also}. If the model was trained on other or rescaled "
        f"columns, {order}give the whole pipeline or the table as the model gets it"
    )
    what = f"The table holds {listing(names)} on the model's scale."
    is_refuted = rows >= _ROWS_TO_REFUSE and (bool(refuted) or (is_mostly_blind and len(blind) > 1))
    yield replace(doubted("inputs", what, advice, *names), is_refuted=is_refuted)


def _is_a_cut_flag(variable: Numeric, numbers: Numbers) -> bool:
    """Whether a column has 0 and 1, and all cuts lie between. That is common, and quick to see."""
    is_flag = numbers.ones is not None and numbers.ends.min() < numbers.ends.max()
    return is_flag and bool(variable.cuts) and 0 < variable.cuts[0] <= variable.cuts[-1] < 1


def _fit(variable: Numeric, numbers: Numbers, reading: Reading) -> _Fit | None:
    """Set an input's cuts beside its values. None where either can show nothing."""
    cuts = _learnt_cuts(variable, reading)
    values = np.append(numbers.sample, numbers.ends)
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2 or not len(cuts):
        return None
    # A pair of cuts around one number singles out a marker, wherever the other values lie.
    paired = np.diff(cuts) <= 1e-6 * np.abs(cuts[1:]) + _NEAR_ZERO
    lone = cuts[~np.r_[paired, False] & ~np.r_[False, paired] & (np.abs(cuts) < _NEAR_INFINITY)]
    # XGBoost tells missing values from the rest with a cut at or under 0, or past the greatest.
    are_ends = len(lone) <= 2 and ((lone <= min(distinct[0], 0)) | (lone >= distinct[-1])).all()
    if not len(lone) or (are_ends and (paired.any() or np.isnan(values).any())):
        return None
    kind = f"{reading.model.description} {type(reading.estimator).__name__}"
    return _measured(lone, distinct, rows, is_drawn="extra" in kind.lower())


def _measured(cuts: Floats, values: Floats, rows: Ints, *, is_drawn: bool) -> _Fit:
    """Weigh the signs in some cuts, and in the distinct values with their rows, both in order.

    Extra trees draw their cuts, so some lie anywhere between two whole numbers.
    """
    low, high, count = values[0], values[-1], len(cuts)
    is_varied = len(values) >= _VALUES_TO_REFUSE
    is_measure = len(values) >= _VALUES_OF_A_MEASURE
    used = len(set(np.searchsorted(values, cuts, "right").tolist()) - {0, len(values)})
    gaps = np.maximum(low - cuts, cuts - high)
    outside = np.count_nonzero(gaps > 0)
    sizes = np.abs(cuts)
    amounts = np.abs(values[values != 0])
    factor = 1.0
    if sizes.max() >= _NEAR_ZERO:
        factor = max(np.median(amounts) / sizes.max(), np.median(sizes) / amounts.max())
    # Between whole numbers, a learnt cut lies on one or midway. Strays do not.
    is_count = _are_whole(values).all()
    strays = cuts[~_are_whole(2 * cuts) & is_count]

    # Centring gives negative cuts, which no amount or count can have had.
    has_other_sign = low >= 0 and np.count_nonzero(cuts < -_NEAR_ZERO) >= max(2, count / 4)
    is_centred = 2 * len(strays) > count and strays[0] < 0 <= low
    # The model cuts a count, and the table has a few fractions far short of it.
    are_fractions = 4 * len(values) <= rows.sum() and _are_whole(10 * values).mean() < 0.5
    was_whole = are_fractions and (cuts > high + 0.5).mean() >= 0.5 and _are_whole(2 * cuts).all()
    # The chance that cuts at random stray only among the least counts.
    crowding = 1
    is_low = 2 * rows[1:][values[1:] <= cuts[-1]].sum() <= rows[1:].sum()
    if is_low and low >= 0 and len(values) > 2 and len(strays) > 1 and used < count:
        crowding = min(abs(cuts[-1]) / high, 1) ** min(len(strays), 8)

    is_doubtful = is_centred or was_whole or (crowding < _CROWDED and not is_drawn)
    is_doubtful |= is_measure and outside >= max(3, count / 2)
    if not used:
        is_doubtful |= 4 * gaps.min() >= high - low
    # Any cut between a flag's two values means the same.
    elif outside or high - low != 1 or not is_count:
        is_idle = 2 * used <= count or (len(strays) > 0 and not is_drawn)
        is_doubtful |= has_other_sign or (is_idle and factor >= 10)
    least_factor = 3 if not used and (count >= 3 or is_measure) else 10
    is_far = (2 if len(strays) > 1 else 3) * used <= count and factor >= least_factor
    is_clear = is_far or was_whole or crowding < _CROWDED**2 or (is_centred and cuts[-1] < high / 2)
    is_alike = is_count and not len(strays) and factor < 3
    ends = " to ".join(dict.fromkeys(f"{cut:.4g}" for cut in cuts[[0, -1]]))
    return _Fit(
        f"runs from {low:g} to {high:g}, but the model cuts it at {ends}",
        is_used=used > 0,
        factor=factor,
        is_doubtful=bool(is_doubtful),
        is_refuted=bool((is_measure and has_other_sign) or (is_varied and is_clear)),
        is_blind=not used and bool(is_doubtful or 4 * gaps.min() > sizes[gaps.argmin()]),
        may_be_a_part=bool(is_alike and is_varied and cuts[0] > 0),
    )


def _learnt_cuts(variable: Numeric, reading: Reading) -> Floats:
    """Leave out LightGBM's cut at zero, which it always makes and a scaler moves to the mean."""
    cuts = np.array(variable.cuts)
    if reading.live is None or library_of(unwrapped(reading.estimator).classifier) != "lightgbm":
        return cuts
    feature = reading.features[variable.name][0]
    below, above = (np.sign(feature.apply(ends)) for ends in (cuts, np.nextafter(cuts, np.inf)))
    learnt: Floats = cuts[(below == above) | (np.abs(cuts) <= _NEAR_ZERO)]
    return learnt


def _are_whole(numbers: Floats) -> Bools:
    return np.abs(numbers - np.rint(numbers)) <= 1e-4 + 1e-6 * np.abs(numbers)
