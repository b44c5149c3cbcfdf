"""Numbers that XGBoost may have been told mean "missing", which its files forget: -999, or 0."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.guess.signs import is_far, is_typed
from fairverify._binding.scan import Numbers
from fairverify._errors import listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import LEAF, Model
from fairverify._ir.variables import Numeric
from fairverify._ir.walk import leaves_reached
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.reading import Reading

_LEAST_ROWS, _ROWS_TO_REFUSE_ZERO = 3, 200
_CLEAR_MISFIT = 0.1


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
        """A split that parts a true marker from its neighbour sends missing values with it."""
        return any(
            own not in (other, gap)
            for values in (self.distinct, self.distinct[::-1])
            if values[0] == marker
            for own, other, gap in self.routes(marker, values[1])
        )


def vet_markers(
    reading: Reading,
    samples: Sequence[NDArray[Any]],
    read: Mapping[str, Numbers],
    settled: Collection[str],
) -> list[Assumption]:
    """`samples` has each input in some rows: its numbers, or the cells of its categories."""
    model, sides = reading.model, defaultdict(list)
    for split in model.splits:
        sides[split.variable].append(split.left)
    cells, inputs = list(samples), {}
    for index, (variable, values) in enumerate(zip(model.variables, samples, strict=True)):
        if isinstance(variable, Numeric):
            cells[index] = variable.cells_of(values)
            if variable.takes_missing and index in sides and variable.name not in settled:
                ends = read[variable.name].ends if variable.name in read else values
                inputs[index] = _Input(variable, sides[index], values, ends)

    def without(marker: float) -> list[Ints]:
        blanked = list(cells)
        for index, each in inputs.items():
            blanked[index] = np.where(each.values == marker, each.variable.missing, cells[index])
        return blanked

    suspects = _suspects(list(inputs.values()))
    weights = reading.trained_weights
    if weights is not None and _fills_better(model, weights, without(0), cells):
        suspects.setdefault(0, [e.variable.name for e in inputs.values() if 0 in e.distinct])
    for marker, names in suspects.items():
        # A live XGBoost estimator knows its marker, but not whether it was fed a sparse matrix.
        if marker and hasattr(reading.estimator, "missing"):
            continue
        if (favoured(model, cells) != favoured(model, without(marker))).any():
            # In a few rows, any cut in a long tail looks like one that sets missing values apart.
            has_no_tail = any(
                set(e.distinct) == {0, 1} and e.sets_gaps_apart for e in inputs.values()
            )
            is_clear = marker != 0 or has_no_tail or len(cells[0]) >= _ROWS_TO_REFUSE_ZERO
            return [replace(_guess(value_text(marker), names), is_refuted=is_clear)]
    return []


def _fills_better(
    model: Model, weights: Floats, blanked: Sequence[Ints], given: Sequence[Ints]
) -> bool:
    """Whether the blanked rows fill the first tree's leaves much more as training did."""
    tree, rows = model.trees[0], len(given[0])
    trained = np.where(tree.split == LEAF, weights, 0)
    if rows < _ROWS_TO_REFUSE_ZERO or not trained.sum():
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
    """Each number that looks like a marker and that no split shows to have been a number."""
    suspects: dict[float, list[str]] = defaultdict(list)
    lacks_gaps = not any(np.isnan(each.values).any() for each in inputs)
    varied = [each for each in inputs if len(each.distinct) > 1]
    for each in varied:
        # XGBoost sends missing values right unless it has seen some.
        may_be_sparse = lacks_gaps and 0 in each.distinct
        if may_be_sparse and (each.sets_gaps_apart or (1, 0, 1) in each.outer_routes):
            suspects[0].append(each.variable.name)
        for values in (each.distinct, each.distinct[::-1]):
            marker, count = float(values[0]), np.count_nonzero(each.values == values[0])
            # Where most rows hold 0, it is an amount.
            if count < _LEAST_ROWS or (not marker and 2 * count >= len(each.values)):
                continue
            is_sole_negative = marker < 0 <= values[1] and len(values) > 3
            if (is_sole_negative or is_far(values[0], values[1:])) and is_typed(marker):
                suspects[marker].append(each.variable.name)
    return {
        marker: names
        for marker, names in suspects.items()
        if not any(each.shows_a_number(marker) for each in varied)
    }


def _guess(marker: str, names: Sequence[str]) -> Assumption:
    names = list(dict.fromkeys(names))
    plain, option = "--missing nan", f"--missing {marker}"
    how = " (as in a sparse matrix)" if marker == "0" else ""
    doubt = (
        f"In {listing(names, 3)}, {marker} may have meant a missing value in training{how}. The "
        f"model does not say, and decisions depend on it. Pass {option} if it did, or {plain} if "
        "it is an ordinary number."
    )
    what = f"{marker} is a number, and no missing marker."
    return Assumption("inputs", what, f"{option} or {plain}", doubt)
