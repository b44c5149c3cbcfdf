"""Whether the table's numbers mean what they did in training: their scale, and codes among them.

Training puts cuts between values that it saw. So cuts that part none of a column's values show
another unit or coding, or else rows from a narrow part of the training range. A far-off number may
mean "not known". XGBoost may have been told so of -999 or 0, and its files forget that.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairverify._assumptions import Alternative, Assumption, Topic, as_is, doubted
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Numbers
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF
from fairverify._ir.variables import Numeric, value_text
from fairverify._ir.walk import leaves_reached
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.pipelines import library_of, unwrapped
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.conditions import quoted_name

# Fewer rows or values can miss a column's cuts by chance.
_ROWS_TO_REFUSE, _VALUES_TO_REFUSE, _ROWS_TO_DOUBT = 20, 5, 8
# With so many different values, a column shows most of its range.
_VALUES_OF_A_MEASURE = 50
_CROWDED = 0.02
# Libraries set zero and missing values apart with cuts that say nothing of a scale.
_NEAR_ZERO, _NEAR_INFINITY = 1e-30, 1e30
_LEAST_ROWS, _ROWS_TO_REFUSE_ZERO = 3, 200
_CLEAR_MISFIT = 0.1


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


def far_off_values(values: Floats, most: int = 3, others: int = 4) -> list[float]:
    """Find repeated numbers that stand apart at the ends of a column, such as 8888 or -1.

    Codes come in families, such as -7, -8 and -9. One has at `most` so many, beside some `others`.
    """
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    found: list[float] = []
    for ordered, counts in ((distinct, rows), (distinct[::-1], rows[::-1])):
        for size in range(min(most, len(distinct) - others), 0, -1):
            codes, rest = ordered[:size], ordered[size:]
            is_repeated = (counts[:size] >= _LEAST_ROWS).all() and all(map(_is_typed, codes))
            if is_repeated and _stand_apart(codes, rest):
                # Where most rows hold 0, it is an amount.
                found += [float(code) for code in codes if code or 2 * counts[0] < rows.sum()]
                break
    return found


def _stand_apart(codes: Floats, rest: Floats) -> bool:
    """Whether they are the only negative numbers, or far from the rest, nearest first."""
    if codes.max() < 0 <= rest[0] and (len(codes) == 1 or codes.max() + 1 < rest[0]):
        return True
    gap = abs(rest[0] - codes[-1])
    steps = np.abs(np.diff(rest))
    return bool(4 * gap >= steps.sum() and gap >= 3 * np.median(steps))


def _is_typed(number: float) -> bool:
    """Whether it is short as a code is. The zero of a standardised column has many digits."""
    short = f"{number:.6g}"
    return float(number).is_integer() or number in (float(short), float(np.float32(short)))


def vet_input_codes(pairing: Pairing) -> Iterator[Assumption]:
    """Try a far-off number in an input, such as 8888, as a missing value."""
    samples = {
        variable: (pairing.sources[variable.name].column, numbers.sample)
        for variable in pairing.measures
        if (numbers := pairing.numbers[variable.name]).ones is None
    }
    return missing_inputs(samples, pairing.options)


def missing_inputs(
    samples: Mapping[Numeric, tuple[str, Floats]], options: Options
) -> Iterator[Assumption]:
    """Do so for these inputs, each with its column and some of its values."""
    for variable, (column, values) in samples.items():
        far_off = far_off_values(values)
        codes = [
            code
            for code in far_off
            # Leaving most rows out is no other reading of the same table.
            if variable.takes_missing or 2 * (values == code).sum() < len(values)
            if not _has_own_cell(variable, code, np.setdiff1d(values[np.isfinite(values)], far_off))
        ]
        if not codes:
            continue
        texts = [*map(value_text, codes)]
        option = "given"
        stated = [f"{quoted_name(column)} not in ({', '.join(texts)})"]
        if variable.takes_missing:
            option, stated = "na", [f"{column}={text}" for text in texts]
        what = f"The model gets {', '.join(texts)} in {column!r} as a number."
        yield replace(not_a_code(what, column, option, stated, options), is_suspect=max(codes) < 0)


def _has_own_cell(variable: Numeric, code: float, others: Floats) -> bool:
    """Whether a cut parts a number from the nearest other, so that training saw it as a number."""
    own, nearest = variable.cells_of(np.array([code, others[np.abs(others - code).argmin()]]))
    return bool(own != nearest) and not variable.pointwise


def not_a_code(
    what: str, column: str, option: str, added: Sequence[str], options: Options
) -> Assumption:
    """Assume that a value is what it seems. In the other reading, `added` joins an option."""
    flags = " ".join(f"--{option} {shlex.quote(value)}" for value in added)
    given = getattr(options.reading if option == "na" else options.question, option)
    other = Alternative(f"it means that {column!r} is not known", {option: (*given, *added)})
    topic: Topic = "groups" if option == "unknown" else "inputs"
    settle = f"{flags}, or {as_is([column])}"
    return Assumption(topic, what, settle, alternatives=(other,), is_suspect=True, is_quiet=True)


@dataclass(frozen=True)
class _Input:
    """A tested number: the left side of each split on it, and some of the table's values."""

    variable: Numeric
    sides: Sequence[int]
    values: Floats
    # The least and the greatest values in the whole table.
    ends: Floats

    def routes(self, *numbers: float) -> set[tuple[int, ...]]:
        """The ways in which its splits send these numbers, and then a missing value."""
        cells = [*self.variable.cells_of(np.array(numbers)).tolist(), self.variable.missing]
        return {tuple(side >> cell & 1 for cell in cells) for side in self.sides}

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.values[np.isfinite(self.values)])

    @cached_property
    def outer_routes(self) -> set[tuple[int, ...]]:
        # Far enough out that a cut in a tail which these rows lack does not count.
        return self.routes(self.distinct[0], 1.5 * np.nanmax(np.abs(self.ends)))

    @property
    def sets_gaps_apart(self) -> bool:
        return bool(self.outer_routes & {(1, 1, 0), (0, 0, 1)})

    def shows_a_number(self, marker: float) -> bool:
        """Whether a split parts it from its neighbour, and sends missing values the other way."""
        return any(
            own not in (other, gap)
            for values in (self.distinct, self.distinct[::-1])
            if values[0] == marker
            for own, other, gap in self.routes(marker, values[1])
        )


def vet_markers(
    pairing: Pairing, matters: Callable[[float], bool] | None = None
) -> Iterator[Assumption]:
    """Doubt or refute a number that looks like a marker, if decisions depend on whether it is.

    `matters` says whether they do, for a model whose trees do not give its decisions.
    """
    reading, model = pairing.reading, pairing.reading.model
    if not reading.forgot_missing or pairing.options.reading.missing is not None:
        return
    cells, inputs = _sampled(pairing)

    def without(marker: float) -> list[Ints]:
        blanked = list(cells)
        for index, each in inputs.items():
            blanked[index] = np.where(each.values == marker, each.variable.missing, cells[index])
        return blanked

    def changes_decisions(marker: float) -> bool:
        return bool((favoured(model, cells) != favoured(model, without(marker))).any())

    suspects = _suspects(list(inputs.values()))
    if _fills_better(reading, without(0), cells):
        suspects.setdefault(0, [e.variable.name for e in inputs.values() if 0 in e.distinct])
    for marker, names in suspects.items():
        # A live XGBoost estimator knows its marker, but not whether it was fed a sparse matrix.
        is_known = marker and hasattr(reading.estimator, "missing")
        if is_known or not (matters or changes_decisions)(marker):
            continue
        text, how = value_text(marker), "" if marker else " (as in a sparse matrix)"
        settle = f"--missing {text} or --missing nan"
        doubt = (
            f"In {listing(dict.fromkeys(names), 3)}, {text} may have meant a missing value in "
            f"training{how}. The model does not say, and decisions depend on it. Pass --missing "
            f"{text} if it did, or --missing nan if it is an ordinary number."
        )
        # In a few rows, any cut in a long tail looks like one that sets missing values apart.
        has_no_tail = any(set(e.distinct) == {0, 1} and e.sets_gaps_apart for e in inputs.values())
        is_clear = marker != 0 or has_no_tail or len(cells[0]) >= _ROWS_TO_REFUSE_ZERO
        what = f"{text} is a number, and no missing marker."
        yield Assumption("inputs", what, settle, doubt, is_refuted=is_clear)
        return


def _sampled(pairing: Pairing) -> tuple[list[Ints], dict[int, _Input]]:
    """Give each input's cells in the sampled rows, and by index those that may have had a marker.

    These are the inputs as the model was read, since each dummy can be missing on its own.
    """
    reading, sides, found = pairing.reading, defaultdict(list), {}
    for split in reading.model.splits:
        sides[split.variable].append(split.left)
    for bound in pairing.variables:
        found[bound.variable.name] = rows = bound.cells[pairing.scan.sampled]
        found |= {name: 1 * (rows == cell) for cell, name in enumerate(bound.dummies) if name}
    cells = [found[variable.name] for variable in reading.model.variables]
    inputs = {}
    for index, variable in enumerate(reading.model.variables):
        if isinstance(variable, Numeric):
            read, name = pairing.numbers.get(variable.name), variable.name
            values = read.sample if read else cells[index].astype(np.float64)
            cells[index] = variable.cells_of(values)
            is_settled = pairing.is_settled(pairing.sources[name].column)
            is_open = index in sides and not is_settled and name not in reading.known_codes
            if variable.takes_missing and is_open:
                inputs[index] = _Input(
                    variable, sides[index], values, read.ends if read else values
                )
    return cells, inputs


def _fills_better(reading: Reading, blanked: Sequence[Ints], given: Sequence[Ints]) -> bool:
    """Whether the blanked rows fill the first tree's leaves much more as training did."""
    model, weights, rows = reading.model, reading.trained_weights, len(given[0])
    if weights is None or rows < _ROWS_TO_REFUSE_ZERO:
        return False
    tree = model.trees[0]
    if not (trained := np.where(tree.split == LEAF, weights, 0)).any():
        return False
    new, old = (
        np.bincount(leaves_reached(model, tree, cells), minlength=len(trained)) / rows
        for cells in (blanked, given)
    )
    shares = trained / trained.sum()
    # Class weights move the shares too, but a leaf that only zeros reach shows them to be numbers.
    if (shares[(new == 0) & (old > 0)] * rows > _LEAST_ROWS).any():
        return False
    near, far = (np.abs(own - shares).sum() / 2 for own in (new, old))
    return bool(far > max(2 * near, near + _CLEAR_MISFIT))


def _suspects(inputs: Sequence[_Input]) -> dict[float, list[str]]:
    """Find each number that looks like a marker and that no split shows to have been a number."""
    suspects: dict[float, list[str]] = defaultdict(list)
    lacks_gaps = not any(np.isnan(each.values).any() for each in inputs)
    varied = [each for each in inputs if len(each.distinct) > 1]
    for each in varied:
        # XGBoost sends missing values right unless it has seen some.
        may_be_sparse = lacks_gaps and 0 in each.distinct
        if may_be_sparse and (each.sets_gaps_apart or (1, 0, 1) in each.outer_routes):
            suspects[0].append(each.variable.name)
        for marker in far_off_values(each.values, most=1, others=3):
            suspects[marker].append(each.variable.name)
    return {
        marker: names
        for marker, names in suspects.items()
        if not any(each.shows_a_number(marker) for each in varied)
    }
