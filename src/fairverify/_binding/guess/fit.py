"""Whether the table holds the model's inputs as the model got them in training."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.guess.codes import missing_inputs
from fairverify._binding.guess.markers import vet_markers
from fairverify._binding.guess.scale import vet_scales
from fairverify._binding.scan import Numbers, Scan
from fairverify._binding.schema import ColumnRef, ReadingNotes
from fairverify._binding.variables import BoundVariable
from fairverify._ir.model import CalledModel, Model
from fairverify._ir.variables import Categorical, Numeric
from fairverify._models.readers.called_parts import library_of
from fairverify._models.readers.pipelines import unwrapped
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.tables.table import Table


def vet_inputs(
    reading: Reading,
    sources: Mapping[str, ColumnRef],
    model: Model,
    bound: Sequence[BoundVariable],
    scan: Scan,
    table: Table,
    stated: Options,
    notes: ReadingNotes,
) -> None:
    """`model` is the bound one."""
    options = stated.reading
    for name in options.as_is:
        if name != "*" and not table.under(name):
            table.require(name, "--as-is")
    if isinstance(model, CalledModel):
        # It has no cuts of its own to hold the values against.
        dummies = (each for each in bound if getattr(each.variable, "indicators", ()))
        notes.guesses += vet_categories([*dummies], options.as_is, notes)
        return
    by_input = {(column, own.name): each for (column, own), each in scan.numbers.items()}
    read = {
        variable.name: numbers
        for variable in reading.model.variables
        if (numbers := by_input.get((sources[variable.name].column, variable.name)))
    }
    # The cuts of codes and of linear terms say nothing of training.
    uncut = {*reading.known_codes, *reading.model.pointwise}
    measures = {
        _with_learnt_cuts(variable, reading): read[variable.name]
        for variable in (reading.model.variables[index] for index in reading.model.tested)
        if isinstance(variable, Numeric) and variable.name not in uncut
        if (source := sources[variable.name]).level is None
        and not is_among(source.column, options.as_is)
    }
    ranges = {variable: np.r_[each.sample, each.ends] for variable, each in measures.items()}
    hint = " Or the columns are out of order: see --features." if notes.by_position else ""
    is_drawn = "extra" in f"{model.description} {type(reading.estimator).__name__}".lower()
    scales = vet_scales(ranges, len(bound[0].cells), hint, is_drawn=is_drawn)
    markers = []
    if reading.forgot_missing and options.missing is None:
        settled = [name for name in sources if is_among(sources[name].column, options.as_is)]
        samples = _samples(reading.model, read, bound, scan)
        markers = vet_markers(reading, samples, read, {*settled, *reading.known_codes})
    if any(guess.is_refuted for guess in scales):
        # A cut that only sets missing values apart lies beyond the values, as on another scale.
        also = "The model's cuts miss the table's range, so it may instead be on another scale."
        markers = [replace(g, doubt=f"{g.doubt} {also}", is_refuted=True) for g in markers]
    tested = {each: (sources[each.name].column, measures[each].sample) for each in measures}
    notes.guesses += [*markers, *scales, *missing_inputs(tested, stated)]
    notes.guesses += vet_categories([bound[at] for at in model.tested], options.as_is, notes)


def _with_learnt_cuts(variable: Numeric, reading: Reading) -> Numeric:
    """LightGBM cuts at zero wherever the values lie, and a scaler moves that cut to their mean."""
    if reading.live is None or library_of(unwrapped(reading.estimator).classifier) != "lightgbm":
        return variable
    feature, cuts = reading.live.features[variable.name][0], np.array(variable.cuts)
    below, above = (np.sign(feature.apply(ends)) for ends in (cuts, np.nextafter(cuts, np.inf)))
    is_moved_zero = (below != above) & (np.abs(cuts) > 1e-30)
    return replace(variable, cuts=tuple(cuts[~is_moved_zero].tolist()))


def _samples(
    model: Model, read: Mapping[str, Numbers], bound: Sequence[BoundVariable], scan: Scan
) -> list[NDArray[Any]]:
    """Each input in the sampled rows, with one-hot blocks undone: numbers, or else cells."""
    found: dict[str, NDArray[Any]] = {}
    for each in bound:
        found[each.variable.name] = cells = each.cells[scan.sampled]
        dummies = enumerate(getattr(each.variable, "indicators", ()))
        found |= {name: (cells == at).astype(np.float64) for at, name in dummies if name}
    return [read[v.name].sample if v.name in read else found[v.name] for v in model.variables]


def vet_categories(
    tested: Collection[BoundVariable], as_is: Sequence[str], notes: ReadingNotes
) -> Iterator[Assumption]:
    """Categories under other names all look unknown to the model, and it treats everyone alike."""
    misspelt = Counter[str]()
    for value in notes.unseen:
        misspelt[value.column] += value.rows if value.resembles else 0
    for each in tested:
        variable, column = each.variable, each.origin
        if not isinstance(variable, Categorical) or not isinstance(column, str):
            continue
        if variable.indicators:
            rows = np.bincount(each.cells, minlength=variable.size)[: variable.missing]
            # One value without a dummy is the dropped level, and a model may use only some dummies.
            has_dummy = np.array([name is not None for name in variable.indicators[:-1]])
            unknown = np.sort(rows[~has_dummy])[:-1].sum() if (rows[has_dummy] == 0).any() else 0
        else:
            unknown = np.count_nonzero(each.cells == variable.unseen)
        is_odd = misspelt[column] or 4 * unknown > len(each.cells)
        if is_odd and not is_among(column, as_is):
            doubt = (
                f"{column!r} seems to name its categories otherwise than the model does. Spell "
                f"them as in training, or pass --as-is {column} if the model does get them so."
            )
            what = f"The model gets the values of {column!r} that it does not know as they are."
            yield Assumption("inputs", what, f"--as-is {column}", doubt)
