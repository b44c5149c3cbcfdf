"""Values that may mean "not known": far-off numbers, groups so named, and XGBoost's markers.

XGBoost may have been told that a number such as -999 or 0 is missing, and its files forget that.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairverify._assumptions import Alternative, Assumption, Topic
from fairverify._binding.guess import as_is
from fairverify._binding.guess.signs import far_off_values, sounds_unknown
from fairverify._binding.pairing import Pairing
from fairverify._errors import listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import LEAF
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Numeric
from fairverify._ir.walk import leaves_reached
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.conditions import quoted_name

_LEAST_ROWS, _ROWS_TO_REFUSE_ZERO = 3, 200
_CLEAR_MISFIT = 0.1


def vet_group_codes(pairing: Pairing) -> Iterator[Assumption]:
    """Try a group such as "Unknown", or an age such as 999, as no group."""
    for group in pairing.groups:
        attribute, request, scan = group.attribute, group.request, pairing.scan
        if request.column and request.edges:
            sample = scan.numbers[request.column, request.bands].sample
            far_off = far_off_values(sample[attribute.codes[scan.sampled] != UNKNOWN])
            codes, taken = [*map(value_text, far_off)], "a number like any other"
        else:
            codes, taken = [*filter(sounds_unknown, attribute.values)], "a group"
        # Two groups must be left to compare.
        is_enough = request.edges or len(attribute.values) - len(codes) > 1
        if codes and is_enough and not pairing.is_settled(name := attribute.name):
            what = f"In {name!r}, {'each of ' * (len(codes) > 1)}{listing(codes)} is taken as"
            stated = [f"{name}={code}" for code in codes]
            yield _not_a_code(f"{what} {taken}.", name, "unknown", stated, pairing.options)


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
        yield replace(_not_a_code(what, column, option, stated, options), is_suspect=max(codes) < 0)


def _has_own_cell(variable: Numeric, code: float, others: Floats) -> bool:
    """Whether a cut parts a number from the nearest other, so that training saw it as a number."""
    own, nearest = variable.cells_of(np.array([code, others[np.abs(others - code).argmin()]]))
    return bool(own != nearest) and not variable.pointwise


def _not_a_code(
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
