"""A model that is only called, fed with draws from a population file."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairverify._binding.declared.inputs import Input
from fairverify._binding.declared.variables import FileVariable, Variables
from fairverify._binding.guess.called import attribute_guess
from fairverify._binding.guess.called_scale import open_numbers, vet_response, vet_scalers
from fairverify._binding.guess.declared import category_cells, dummy_levels, find_sources
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import ONE_TREE, Model
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.frames import frame_of, listed_categories
from fairverify._models.predictor import Predictor
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.reading import Reading
from fairverify._models.steadiness import vet_steadiness
from fairverify._options import Options

_ROWS_CHECKED = 1_000
# From a variable's cells to a column of the frame.
_Column = Callable[[Ints], Any]


def bind_called(
    model: OpaqueModel,
    variables: Variables,
    label: int | None,
    sensitive: Sequence[str],
    options: Options,
    notes: ReadingNotes,
) -> tuple[Reading, list[Input]]:
    """A model without trees, with one variable for each of the file's that it gets."""
    others = [name for index, name in enumerate(variables.names) if index != label]
    names = list(model.inputs or options.reading.features or others)
    attributes = list(options.reading.sensitive_features or sensitive)
    if not model.takes_attribute:
        attributes = []
    elif not options.reading.sensitive_features:
        notes.guesses.append(attribute_guess(attributes))
    notes.guesses += model.guesses
    indices, columns = _columns(model, [*dict.fromkeys(names + attributes)], variables, notes)

    def frame(cells: CellColumns) -> Any:
        return frame_of({name: column(cells[at]) for name, (at, column) in columns.items()})

    given = options.question.threshold
    predictor = Predictor(
        model,
        None if given is None else float(given),
        options.question.positive,
        labels={name: name for name in names},
        attributes=attributes,
    )
    rng = np.random.default_rng([options.budget.seed, *b"decisions"])
    read = [variables[index] for index in indices]
    vet_steadiness(predictor, frame([_some(each, rng) for each in read]))
    classes = predictor.pair()
    shuffle = np.random.default_rng(0).permutation
    some = frame([_cells(each, shuffle(each.quantiles)) for each in read])
    own = {name: read[at].name for name, (at, _) in columns.items() if not read[at].is_text}
    numbers = open_numbers(some, own, options.reading.as_is)
    notes.guesses += [*vet_scalers(model, some, numbers)] or vet_response(predictor, some, numbers)

    def second(cells: CellColumns) -> Bools:
        found = predictor.second(frame(cells), rng)
        if predictor.pair() != classes and not options.question.positive:
            raise InputError(
                f"The model gives the classes {listing(predictor.classes)}. Name the favourable "
                "one with --positive."
            )
        return found

    outline = Model("called", model.description, classes, (), (), (), ONE_TREE, 1, model.notes)
    outline = replace(outline, variables=tuple(map(_variable, read)), call=second)
    inputs = [
        Input(index, is_raw=True)
        if each.is_continuous
        else Input(index, cells=(*range(len(each.levels)), len(each.levels) + 1))
        for index, each in zip(indices, read, strict=True)
    ]
    stores_classes = given is None or bool(model.classes)
    return Reading(outline, (), sha256=model.sha256, stores_classes=stores_classes), inputs


def _variable(written: FileVariable) -> Variable:
    if written.is_continuous:
        return Numeric(written.name, (), takes_missing=True)
    return Categorical(written.name, tuple(written.levels.values()), takes_missing=True)


def _some(written: FileVariable, rng: np.random.Generator) -> Ints:
    """Cells for a first call, which shows the model's classes and whether it is steady."""
    present = written.typical[~np.isnan(written.typical)]
    return _cells(written, rng.choice(present if len(present) else written.typical, _ROWS_CHECKED))


def _cells(written: FileVariable, numbers: Floats) -> Ints:
    if written.is_continuous:
        return numbers.view(np.int64)
    return np.searchsorted([*map(float, written.levels), math.inf], numbers)


def _columns(
    model: OpaqueModel, names: Sequence[str], variables: Variables, notes: ReadingNotes
) -> tuple[list[int], dict[str, tuple[int, _Column]]]:
    """The variables that are read, and for each input its place among them and its column."""
    sources = dict(zip(names, find_sources(names, variables, notes), strict=True))
    indices = list(dict.fromkeys(source.index for source in sources.values()))
    levels: dict[int, dict[str, str]] = defaultdict(dict)
    for name, source in sources.items():
        if source.level is not None:
            levels[source.index][source.level] = name
    ones = {index: dummy_levels(own, variables, index, notes) for index, own in levels.items()}
    columns: dict[str, tuple[int, _Column]] = {}
    for name, source in sources.items():
        column: _Column
        if source.level is None:
            column = _plain(model, name, variables, source.index, notes)
        else:
            *listed, missing = ones[source.index]
            column = np.array([each == name for each in (*listed, None, missing)], np.int64).take
        columns[name] = indices.index(source.index), column
    return indices, columns


def _plain(
    model: OpaqueModel, name: str, variables: Variables, index: int, notes: ReadingNotes
) -> _Column:
    written = variables[index]
    values: list[Any] = list(written.levels.values())
    if known := listed_categories(model.categories.get(name, ())):
        cells = category_cells(Categorical(name, (*known,), True, True), variables, index, notes)
        own = list(known.values())
        values = [own[at] if at < len(own) else v for v, at in zip(values, cells, strict=True)]
    elif written.is_continuous:
        return partial(np.ndarray.view, dtype=np.float64)
    last = math.nan if written.may_be_missing else values[0]
    column = pd.Series([*values, last, last], dtype=object if written.is_text else None)
    if name not in model.typed.categories:
        return lambda cells: column.to_numpy().take(cells)
    levels = list(dict.fromkeys([*model.typed.categories[name], *values]))
    typed = pd.Categorical(column, pd.Index(levels, model.typed.index_types.get(name)))
    return lambda cells: typed.take(cells)
