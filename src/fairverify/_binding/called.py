"""A model that is only called, paired with a table: its inputs there, and its decisions.

So that rows can be put together anew, each value of the table has a cell of its own. A row of cells
becomes a row of inputs by copying each value from a row that has it, which keeps every type.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.bind import bind
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.dataset import Dataset, ReadingCheck, ReadingNotes
from fairverify._binding.guess.called import CalledChecks
from fairverify._binding.guess.inputs import find_sources
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan, Visitor, rows_text, scan
from fairverify._binding.variables import dummy_variable, value_cells
from fairverify._clock import progress
from fairverify._errors import Disagreement, InputError, listing
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import CalledModel
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._models.frames import (
    InputFrames,
    Row,
    columns_of,
    frame_of,
    listed_categories,
    plain_rows,
)
from fairverify._models.prediction.rows import favoured
from fairverify._models.predictor import ROWS_CHECKED, Predictor, unsteady, vet_steadiness
from fairverify._models.readers.called import opaque_object
from fairverify._models.readers.pipelines import inner_inputs
from fairverify._models.readers.reading import OpaqueModel, Reading, checked_inputs
from fairverify._sources.tables.table import BATCH_ROWS, Batch, Coded
from fairverify._sources.tables.values import EXACT_WHOLE, Spelling, as_value

_ROWS_TRIED, _ROWS_A_CALL = 500, 1 << 16
# Bounds the memory of one call to a model of many inputs.
_BATCH_CELLS = 1 << 23


class Caller:
    """Calls a model, or the reading of a file, on the rows of an open source."""

    # From cells to a frame of the model's inputs. Only a `dataset` that `rebuilds` sets it.
    _rebuild: Callable[[CellColumns], Any]

    def __init__(self, model: OpaqueModel | Reading, pairing: Pairing) -> None:
        self._pairing = pairing
        self._reading = model if isinstance(model, Reading) else None
        self.model = through_reading(model) if isinstance(model, Reading) else model
        guesses = pairing.findings.guesses
        self._attributes = self._attribute_columns()
        # A model that does not say what it takes, and refuses the first choice, gets the next.
        if not (self._connect() or self.model.inputs or pairing.options.reading.features):
            inner = tuple(filter(pairing.read.has_column, inner_inputs(self.model.source)))
            if inner:
                what = f"The model's inputs are those of a model inside it: {listing(inner)}."
                guesses.append(Assumption("inputs", what, "--features"))
                self.model.inputs = inner
                self._connect()
        guesses += self.model.guesses
        if self.predictor.threshold is not None and self.predictor.score_name is None:
            raise InputError(
                "--threshold needs a score, but the model has no predict_proba or "
                "decision_function that its decisions follow. Leave it out."
            )
        self.predictor.good_classes()
        self._checks = CalledChecks(self.predictor, self.frames, self._pairing)
        pairing.findings.add(self._checks.settle_types())
        # Why it must be given the whole table in one call, if it must.
        self._flaw: str | None = None

    def dataset(self, *, rebuilds: bool) -> Dataset:
        """Call the model on every row. With `rebuilds`, it can be asked about other rows too."""
        # Rates on the rows need no variables, but binding vets the dummies.
        needed = self.sources if rebuilds else self.frames.dummies
        variables = fine_variables(self.frames, needed)
        # Bands may yet cut the variables of `rebuilds`, so binding reads those itself.
        second, scanned = self.decisions(() if rebuilds else variables, rebuilds=rebuilds)
        classes, options = self.predictor.pair(), self._pairing.options
        if self.predictor.is_multiclass:
            labels = options.question.label_positive or (*self.predictor.good_classes(),)
            options = options.asking(positive=classes[1:], label_positive=labels)
        pairing = replace(self._pairing, options=options, decided=second)
        pairing = pairing if rebuilds else replace(pairing, scanned=scanned)
        dataset = self._bound(pairing, classes, variables)
        model = dataset.problem.model
        if rebuilds and isinstance(model, CalledModel):
            self._rebuild = frame_builder(dataset.problem, self.frames)
            asked = len(self.sources), self.predictor, options.budget.seed
            model = replace(model, call=cell_caller(self._rebuild, *asked))
        first: Any = np.logical_not(second) if second.dtype == np.bool_ else 1 - second
        chances = second if model.favourable else first
        return replace(dataset, problem=replace(dataset.problem, model=model, chances=chances))

    def black_box(self) -> Dataset:
        """Bind the model without asking it about the rows. Its classes stand for any two."""
        pairing = self._pairing
        checks = self._checks
        asking = self._pairing.options.asking
        pairing.findings.add(checks.vet_inputs(self.frames.whole))
        if known := checks.known_categories:
            pairing.findings.add(checks.vet_categories(scan(self.frames.table, [], known)))
        pairing = replace(pairing, roles=replace(pairing.roles, label=None))
        if self._reading:
            # A file's cuts may speak against the table, though its trees will only be called.
            options = asking(positive=self._reading.model.classes[1:])
            found = bind(replace(pairing, options=options, reading=self._reading)).findings
            pairing.findings.add(guess for guess in found.about(["inputs"]) if guess.doubt)
        variables = fine_variables(self.frames, self.sources)
        return self._bound(replace(pairing, options=asking(positive=(1,))), (0, 1), variables)

    def decisions(
        self, variables: tuple[Variable, ...] = (), *, rebuilds: bool = False
    ) -> tuple[Bools | Floats, Scan]:
        """Whether each row gets the second class or, where that is random, its chance of it.

        The model is called during one pass over the table, which also reads the `variables`.
        """
        predictor = self.predictor
        checks = self._checks
        findings = self._pairing.findings
        ask = predictor.chances if self.model.chances else predictor.decide
        parts, spread_out = list[NDArray[Any]](), []

        def visit(batch: Batch, coded: Mapping[str, Coded]) -> None:
            frame = self.frames.of(batch, coded)
            if not batch.start:
                whole = None if rebuilds else lambda: self.frames.whole
                self._flaw = vet_steadiness(predictor, frame, whole)
                findings.add(checks.vet_inputs(frame))
                spread_out.append(frame.iloc[:: len(frame) // ROWS_CHECKED + 1].copy())
            for piece in () if self._flaw else _pieces(frame):
                parts.append(ask(piece))
                advance(rows := sum(map(len, parts)), f"{rows:,} rows")

        with progress("Calling the model", None) as advance:
            visitor = Visitor(self.frames.needed, [*checks.known_categories], visit)
            scanned = self._pairing.roles.scan(variables, self.sources, visitor)
            answers: Any = ask(self.frames.whole) if self._flaw else np.concatenate(parts)
        findings.add(checks.vet_categories(scanned))
        second = answers if self.model.chances else predictor.is_second(answers)
        if self._flaw:
            findings.warnings.append(
                f"The model {self._flaw}, so it was given the whole table at once. In other "
                "batches, it may decide otherwise."
            )
        findings.add(checks.vet_answers(second, *spread_out))
        return second, scanned

    def scores(self) -> NDArray[Any] | None:
        """Call the model again for each row's score, which is higher for the second class."""
        pieces = (piece for frame in self.frames.batches() for piece in _pieces(frame))
        if self.predictor.score_name:
            # Where the decisions came without them, scores that cannot be had are no error.
            with progress("Asking for scores", None), suppress(InputError):
                frames = [self.frames.whole] if self._flaw else pieces
                return np.concatenate([*map(self.predictor.scores, frames)])
        return None

    def replayed(self, pair: CellColumns) -> list[Row]:
        """Two rows as the model gets them. Asked about these alone, it must tell them apart."""
        frame = self._rebuild(pair)
        first, second = self.predictor.decide(frame)
        if first == second:
            raise unsteady("is random, or looks at the other rows of a batch")
        return plain_rows(frame)

    def _connect(self) -> bool:
        """Find the model's inputs in the table, and tell whether it takes them."""
        model = self.model
        roles = self._pairing.roles
        options = self._pairing.options
        labels: dict[str, Any] = self._unnamed_inputs() if model.inputs is None else {}
        labels.update(zip(model.inputs or (), model.labels or model.inputs or (), strict=True))
        self.sources = find_sources([*dict.fromkeys([*labels, *self._attributes])], roles)
        self._pairing = replace(self._pairing, sources=self.sources)
        columns = {name: source.column for name, source in self.sources.items()}
        types = model.categories, model.category_typed
        self.frames = InputFrames(roles.table, columns, self._dummies(), *types)
        question = options.question.positive, self._attributes, self.frames.misfit
        self.predictor = Predictor(model, self._pairing.read, labels, *question)
        if self._reading:
            return True
        rows = self.frames.of(self.frames.sample(_ROWS_TRIED))
        is_taken = self.predictor.takes(rows)
        if model.takes_array and not is_taken:
            # A step of the user's own may count its columns and not keep their names.
            model.takes_array = False
            model.takes_array = not self.predictor.takes(rows)
        return is_taken

    def _unnamed_inputs(self) -> dict[str, Any]:
        """The columns for a model that names none, each with its label in the user's own frame."""
        roles, table = self._pairing.roles, self._pairing.roles.table
        beside = [name for name in roles.added if name not in roles.hidden]
        spare = {roles.label, roles.weight, *beside, *table.unnamed}
        listed = self._pairing.options.reading.features
        listed = listed or tuple(name for name in table.columns if name not in spare)
        own = table.original.columns if isinstance(table.original, pd.DataFrame) else ()
        labels = dict(zip(table.columns, own, strict=False))
        return {name: labels.get(name, name) for name in checked_inputs(listed)}

    def _attribute_columns(self) -> list[str]:
        """The columns for a model that takes each row's group."""
        roles = self._pairing.roles
        named = self._pairing.options.reading.sensitive_features
        if not self.model.takes_attribute:
            return []
        if named:
            return [roles.table.require(name, "--sensitive-features") for name in named]
        if not (columns := [request.column for request in roles.requests if request.column]):
            raise InputError("The model takes each row's group. Name it with --sensitive-features.")
        what = f"The model's predict gets {listing(columns)} as its sensitive_features."
        self._pairing.findings.guesses.append(Assumption("inputs", what, "--sensitive-features"))
        return columns

    def _dummies(self) -> dict[str, set[Value | None]]:
        """Those that the model needs and the table lacks, with the values at which each is 1."""
        levels: dict[str, dict[str, str]] = defaultdict(dict)
        for name, source in self.sources.items():
            if source.level is not None:
                levels[source.column][source.level] = name
        ones = {name: set[Value | None]() for names in levels.values() for name in names.values()}
        if levels:
            scanned = scan(self._pairing.roles.table, [], levels)
        for column, names in levels.items():
            variable, cells = dummy_variable(column, names, scanned, underscored=True)
            for value, cell in zip(scanned.coded[column].values, cells, strict=True):
                if dummy := variable.indicators[cell]:
                    ones[dummy].add(value)
        return ones

    def _bound(
        self, pairing: Pairing, classes: tuple[Value, Value], variables: tuple[Variable, ...]
    ) -> Dataset:
        """Bind an outline of the model, which has no trees, like any other."""
        outline = Reading(
            CalledModel(self.model.description, classes, variables, notes=self.model.notes),
            tuple(variable.name for variable in variables),
            sha256=self.model.sha256,
            spaces_as_underscores=True,
            stores_classes=self.predictor.threshold is None or bool(self.model.classes),
        )
        dataset = bind(replace(pairing, reading=outline))
        return replace(dataset, scores=self.scores, called=self)


def vet_linear(dataset: Dataset, pairing: Pairing) -> ReadingCheck:
    """Compare a linear model with its `predict`, and call it on every row too.

    It has no cuts to check the scale by, and its library may round any near-tie either way.
    """
    check = compare_with_predict(dataset, ROWS_CHECKED)
    findings, problem = dataset.findings, dataset.problem
    found = ReadingNotes(by_position=findings.by_position)
    apart = replace(pairing, options=pairing.options.asking(positive=()), findings=found)
    second, _ = Caller(opaque_object(dataset.reading.estimator, pairing.read), apart).decisions()
    if differing := (second != favoured(replace(problem.model, favourable=1), problem.cells)).sum():
        raise Disagreement(
            f"The model as read differs from its own predict on {rows_text(differing)}."
        )
    findings.warnings += [warning for warning in found.warnings if warning not in findings.warnings]
    known = {guess.what for guess in findings.guesses}
    contested = (guess for guess in found.guesses if guess.doubt or guess.alternatives)
    findings.guesses += [guess for guess in contested if guess.what not in known]
    return replace(check, rows=problem.size) if dataset.table.has_rows else check


def _pieces(frame: Any) -> Iterator[Any]:
    return (frame.iloc[at : at + _ROWS_A_CALL] for at in range(0, len(frame), _ROWS_A_CALL))


def fine_variables(frames: InputFrames, names: Iterable[str]) -> tuple[Variable, ...]:
    """They accept everything: whether the model does shows when it is called."""
    known, columns = frames.known, frames.columns
    cuts = {
        name: (0.0,) if name in frames.dummies else _cuts(frames.whole[name], name in known)
        for name in names
    }
    listed = [columns[name] for name, points in cuts.items() if points is None]
    coded = scan(frames.table, [], listed).coded if listed else {}
    variables: list[Variable] = []
    for name, points in cuts.items():
        if points is None:
            values = coded[columns[name]].values
            spelling = frames.table.spelling
            categories = _categories(values, spelling, [*listed_categories(known.get(name, ()))])
            variables.append(Categorical(name, categories, takes_missing=True, takes_unseen=True))
        else:
            variables.append(Numeric(name, points, takes_missing=True, takes_infinite=True))
    return tuple(variables)


def _cuts(series: Any, is_encoded: bool) -> tuple[float, ...] | None:
    """One between each two of its values. None for a column of categories."""
    numbers = series.dropna().infer_objects()
    if numbers.dtype.kind not in "biuf" or numbers.dtype == "category":
        return None
    distinct = np.unique(numbers.to_numpy(np.float64))
    if numbers.dtype.kind in "iu" and (np.abs(distinct) >= EXACT_WHOLE).any():
        return None
    # Columns of 0 and 1 stay numbers, since only those are gathered into one-hot blocks.
    if is_encoded and not np.isin(distinct, (0, 1)).all():
        return None
    return tuple(distinct[:-1].tolist())


def _categories(
    values: Sequence[Value | None], spelling: Spelling, known: Sequence[Value]
) -> tuple[Value, ...]:
    """The table's values. In a file without types, those that the model knows take its spelling."""
    if not spelling.untyped:
        return tuple(value for value in values if value is not None)
    categories = (
        value if place is None else known[place]
        for value, place in zip(values, spelling.match(values, known), strict=True)
        if place is not None or not spelling.is_missing(value)
    )
    return tuple(each for each in dict.fromkeys(categories) if each is not None)


def inputs_of(variable: Variable) -> list[str]:
    indicators = variable.indicators if isinstance(variable, Categorical) else ()
    return [name for name in indicators if name is not None] or [variable.name]


def frame_builder(problem: Problem, frames: InputFrames) -> Callable[[CellColumns], Any]:
    """Make the function from cells of the bound variables to a frame of the model's inputs."""
    columns, variables = columns_of(frames.whole), problem.model.variables
    # For each variable and cell, the first row that has it, or -1.
    donors = [np.full(variable.size, -1) for variable in variables]
    for donor, cells in zip(donors, problem.cells, strict=True):
        held, first = np.unique(cells, return_index=True)
        donor[held] = first

    def frame(cells: CellColumns) -> Any:
        taken: dict[str, Any] = {}
        for variable, donor, column in zip(variables, donors, cells, strict=False):
            rows = donor.take(column)
            if (rows < 0).any():
                raise InputError(
                    f"A called model gets only values that the table holds, and a group has none "
                    f"in {variable.name!r}. Choose bands that all have rows."
                )
            taken |= {name: columns[name].take(rows) for name in inputs_of(variable)}
        return frame_of({name: taken[name] for name in columns})

    return frame


def cell_caller(
    frame: Callable[[CellColumns], Any], width: int, predictor: Predictor, seed: int
) -> Callable[[CellColumns], Bools]:
    """Make a value for `CalledModel.call`. It draws the decisions of a model that is random."""
    step = max(min(BATCH_ROWS, _BATCH_CELLS // width), 1)
    # A stream of its own, so that these draws are independent of those that made the cells.
    coins = np.random.default_rng([seed, *b"decisions"])

    def call(cells: CellColumns) -> Bools:
        second = np.zeros(len(cells[0]), np.bool_)
        for start in range(0, len(second), step):
            rows = frame([column[start : start + step] for column in cells])
            second[start : start + step] = (
                coins.random(len(rows)) < predictor.chances(rows)
                if predictor.model.chances
                else predictor.is_second(predictor.decide(rows))
            )
        return second

    return call


def through_reading(reading: Reading) -> OpaqueModel:
    """A file's trees as a model to call, which needs no library."""
    model = reading.model

    def cells(variable: Variable, series: Any) -> Ints:
        if isinstance(variable, Numeric):
            found = variable.cells_of(series.to_numpy(np.float64, na_value=math.nan))
        else:
            codes, distinct = series.factorize(use_na_sentinel=False)
            found = np.array(value_cells(variable, [*map(as_value, distinct)], Spelling()))[codes]
        if any(not variable.domain >> cell & 1 for cell in np.unique(found).tolist()):
            raise ValueError(f"{variable.name!r} holds a missing or unknown value that it refuses")
        return found

    def predict(frame: Any) -> Any:
        second = favoured(model, [cells(each, frame[each.name]) for each in model.variables])
        return np.array(model.classes, object)[(second == bool(model.favourable)).astype(np.intp)]

    return OpaqueModel(
        model.description,
        predict,
        tuple(variable.name for variable in model.variables),
        classes=model.classes,
        categories={v.name: v.categories for v in model.variables if isinstance(v, Categorical)},
        guesses=reading.guesses,
        sha256=reading.sha256,
        notes=model.notes,
    )
