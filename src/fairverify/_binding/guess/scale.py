"""Whether the table's numbers are on the scale that the model was trained on.

Training puts cuts between values that it saw. So cuts that part none of a column's values show
another unit or coding, or else rows from a narrow part of the training range.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import doubted
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Numbers
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.variables import Numeric
from fairverify._models.readers.called_parts import library_of
from fairverify._models.readers.pipelines import unwrapped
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
    """One input's cuts, and the table's distinct values there with their rows, both in order."""

    cuts: Floats
    values: Floats
    rows: Ints
    # Extra trees draw their cuts, so some lie anywhere between two whole numbers.
    is_drawn: bool

    @cached_property
    def used(self) -> int:
        """How many different ways the cuts part the values."""
        below = np.searchsorted(self.values, self.cuts, "right")
        return len(set(below.tolist()) - {0, len(self.values)})

    @property
    def factor(self) -> float:
        """How many times larger the values are than the cuts, or the reverse."""
        cuts, values = np.abs(self.cuts), np.abs(self.values[self.values != 0])
        if cuts.max() < _NEAR_ZERO:
            return 1
        return float(max(np.median(values) / cuts.max(), np.median(cuts) / values.max()))

    @property
    def is_refuted(self) -> bool:
        used, count, strays = self.used, len(self.cuts), self._strays
        is_measure = len(self.values) >= _VALUES_OF_A_MEASURE
        if is_measure and self._has_other_sign:
            return True
        if len(self.values) < _VALUES_TO_REFUSE:
            return False
        if self._was_whole or self._crowding < _CROWDED**2:
            return True
        if self._is_centred and self.cuts[-1] < self.values[-1] / 2:
            return True
        least = 3 if not used and (count >= 3 or is_measure) else 10
        return (2 if len(strays) > 1 else 3) * used <= count and self.factor >= least

    @cached_property
    def is_doubtful(self) -> bool:
        cuts, low, high = self.cuts, self.values[0], self.values[-1]
        if self._is_centred or self._was_whole or (self._crowding < _CROWDED and not self.is_drawn):
            return True
        outside = np.count_nonzero((cuts < low) | (cuts > high))
        if len(self.values) >= _VALUES_OF_A_MEASURE and outside >= max(3, len(cuts) / 2):
            return True
        if not (used := self.used):
            return bool(4 * self._gaps.min() >= high - low)
        if self._has_other_sign:
            return True
        if high - low == 1 and not outside and _are_whole(self.values).all():
            # Any cut between a flag's two values means the same.
            return False
        is_stray = len(self._strays) > 0 and not self.is_drawn
        return (2 * used <= len(cuts) or is_stray) and self.factor >= 10

    @property
    def is_blind(self) -> bool:
        """Whether no cut parts the values, or lies just beside them as a limit of 18 years may."""
        nearest = abs(self.cuts[self._gaps.argmin()])
        return not self.used and (self.is_doubtful or 4 * self._gaps.min() > nearest)

    @property
    def may_be_a_part(self) -> bool:
        """Whether it looks like a narrow part of the training range, in the same whole units."""
        is_alike = _are_whole(self.values).all() and not len(self._strays) and self.factor < 3
        return bool(is_alike and self.cuts[0] > 0 and len(self.values) >= _VALUES_TO_REFUSE)

    @property
    def _gaps(self) -> Floats:
        gaps: Floats = np.maximum(self.values[0] - self.cuts, self.cuts - self.values[-1])
        return gaps

    @property
    def _has_other_sign(self) -> bool:
        """Centring gives negative cuts, which no amount or count can have had."""
        negative = np.count_nonzero(self.cuts < -_NEAR_ZERO)
        return bool(self.values[0] >= 0 and negative >= max(2, len(self.cuts) / 4))

    @cached_property
    def _strays(self) -> Floats:
        """Between whole numbers, a learnt cut lies on one or midway. These cuts do not."""
        return self.cuts[~_are_whole(2 * self.cuts) & _are_whole(self.values).all()]

    @property
    def _is_centred(self) -> bool:
        strays = self._strays
        return bool(2 * len(strays) > len(self.cuts) and strays[0] < 0 <= self.values[0])

    @cached_property
    def _crowding(self) -> float:
        """The chance that cuts at random, as in extra trees, stray only among the least counts."""
        top, above_least = self.cuts[-1], self.rows[1:]
        is_low = 2 * above_least[self.values[1:] <= top].sum() <= above_least.sum()
        if len(self.values) < 3 or len(self._strays) < 2 or self.used == len(self.cuts):
            return 1
        if self.values[0] < 0 or not is_low:
            return 1
        return float(min(abs(top) / self.values[-1], 1) ** min(len(self._strays), 8))

    @cached_property
    def _was_whole(self) -> bool:
        """Whether the model cuts a count, and the table has a few fractions far short of it."""
        is_stepped = 4 * len(self.values) <= self.rows.sum()
        are_fractions = _are_whole(10 * self.values).mean() < 0.5
        is_short = (self.cuts > self.values[-1] + 0.5).mean() >= 0.5
        return bool(is_stepped and are_fractions and is_short and _are_whole(2 * self.cuts).all())

    def __str__(self) -> str:
        ends = dict.fromkeys(f"{cut:.4g}" for cut in self.cuts[[0, -1]])
        where = f"at {next(iter(ends))}" if len(ends) == 1 else f"between {' and '.join(ends)}"
        return f"runs from {self.values[0]:g} to {self.values[-1]:g}, but the model cuts it {where}"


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
    if flags or any(fit.used and not fit.is_doubtful for fit in fits.values()):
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
    order = "name the columns in order with --features, or " if pairing.by_position else ""
    advice = (
        f"The table does not seem to be on the model's scale: {names[0]!r} {fits[names[0]]}{also}. "
        f"If the model was trained on other or rescaled columns, {order}give the whole pipeline "
        "or the table as the model gets it"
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
    cuts, values = _learnt_cuts(variable, reading), np.append(numbers.sample, numbers.ends)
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
    return _Fit(lone, distinct, rows, "extra" in kind.lower())


def _learnt_cuts(variable: Numeric, reading: Reading) -> Floats:
    """Leave out LightGBM's cut at zero, which it always makes and a scaler moves to the mean."""
    cuts = np.array(variable.cuts)
    if reading.live is None or library_of(unwrapped(reading.estimator).classifier) != "lightgbm":
        return cuts
    feature = reading.live.features[variable.name][0]
    below, above = (np.sign(feature.apply(ends)) for ends in (cuts, np.nextafter(cuts, np.inf)))
    learnt: Floats = cuts[(below == above) | (np.abs(cuts) <= _NEAR_ZERO)]
    return learnt


def _are_whole(numbers: Floats) -> Bools:
    return np.abs(numbers - np.rint(numbers)) <= 1e-4 + 1e-6 * np.abs(numbers)
