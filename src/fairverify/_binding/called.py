"""A model that is only called, paired with a table: its inputs there, and its decisions."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.called_cells import cell_caller, fine_variables, frame_builder
from fairverify._binding.categories import dummy_variable
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess import is_among
from fairverify._binding.guess.called import CalledChecks
from fairverify._binding.guess.categories import unknown_values
from fairverify._binding.guess.inputs import find_sources
from fairverify._binding.roles import Roles
from fairverify._binding.scan import Scan, Visitor, scan
from fairverify._binding.schema import ReadingNotes, rows_text
from fairverify._binding.variables import of_column
from fairverify._errors import Disagreement, InputError, listing
from fairverify._ir.arrays import Bools, CellColumns, Floats
from fairverify._ir.model import CalledModel
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, Value, Variable
from fairverify._models.frames import InputFrames, Row, listed_categories, plain_rows
from fairverify._models.prediction.rows import favoured
from fairverify._models.predictor import Predictor
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.called_native import opaque_object
from fairverify._models.readers.live import ReadingCheck
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._models.steadiness import ROWS_CHECKED, unsteady, vet_steadiness
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._sources.tables.table import Batch, Coded

_ROWS_TRIED, _ROWS_A_CALL = 500, 1 << 16


class Caller:
    # From cells to a frame of the model's inputs. Only `answering` with `rebuilds` sets it.
    _rebuild: Callable[[CellColumns], Any]

    def __init__(
        self,
        model: OpaqueModel,
        roles: Roles,
        options: Options,
        read: ReadOptions,
        findings: ReadingNotes,
    ) -> None:
        self._table, self._options, self._findings = roles.table, options, findings
        inputs = model.inputs or _unnamed_inputs(roles, options, read)
        attributes = _attribute_columns(roles, options, findings) if model.takes_attribute else []
        self.sources = find_sources([*dict.fromkeys([*inputs, *attributes])], roles)
        findings.guesses += model.guesses
        columns = {name: source.column for name, source in self.sources.items()}
        types = model.categories, model.category_typed
        self.frames = InputFrames(roles.table, columns, self._dummies(), *types)
        given = partial(
            Predictor,
            labels={name: name if model.inputs else self.frames.label(name) for name in inputs},
            attributes=attributes,
            sparse=read.is_sparse,
            misfit=self.frames.misfit,
        )
        rows, positive = self.frames.of(self.frames.sample(_ROWS_TRIED)), options.question.positive
        trial, is_known = given(model), model.gives_arrays and not model.takes_array
        tried = model if is_known else trial.tried_on(rows, positive)
        if not tried and model.takes_array:
            # A step of the user's own may count its columns and not keep their names.
            tried = given(replace(model, takes_array=False)).tried_on(rows, positive)
        self.model, self.takes_rows = tried or model, tried is not None
        self.predictor = given(self.model, read.threshold, positive)
        self.predictor.calls = trial.calls
        self._checks = CalledChecks(self.predictor, self.frames, options, findings)
        self._checks.settle_types()
        # Why it must be given the whole table in one call, if it must.
        self._flaw: str | None = None

    def decisions(
        self, scan_with: Callable[[Visitor], Scan], *, rebuilds: bool
    ) -> tuple[Bools | Floats, Scan]:
        """Whether each row gets the second class or, where that is random, its chance of it.

        The model is called during the pass over the table that `scan_with` makes.
        """
        predictor, known, parts = self.predictor, self._known_categories(), list[NDArray[Any]]()
        ask = predictor.decide if self.model.chances is None else predictor.chances
        spread_out = []

        def visit(batch: Batch, coded: Mapping[str, Coded]) -> None:
            frame = self.frames.of(batch, coded)
            if not batch.start:
                whole = None if rebuilds else lambda: self.frames.whole
                self._flaw = vet_steadiness(predictor, frame, whole)
                self._checks.vet_inputs(frame)
                spread_out.append(frame.iloc[:: len(frame) // ROWS_CHECKED + 1].copy())
            for piece in () if self._flaw else _pieces(frame):
                parts.append(ask(piece))
                advance(rows := sum(map(len, parts)), f"{rows:,} rows")

        with progress("Calling the model", None) as advance:
            scanned = scan_with(Visitor(self.frames.needed, [*known], visit))
            answers: Any = ask(self.frames.whole) if self._flaw else np.concatenate(parts)
        self._vet_known(known, scanned)
        second = predictor.is_second(answers) if self.model.chances is None else answers
        self._remark()
        self._checks.vet_answers(second, *spread_out)
        return second, scanned

    def scores(self) -> NDArray[Any] | None:
        """Higher for the second class. It calls the model again."""
        if self.predictor.score_name is None:
            return None
        pieces = (piece for frame in self.frames.batches() for piece in _pieces(frame))
        # Where the decisions came without them, scores that cannot be had are no error.
        with progress("Asking for scores", None), suppress(InputError):
            frames = [self.frames.whole] if self._flaw else pieces
            return np.concatenate([*map(self.predictor.scores, frames)])
        return None

    def vet_inputs(self) -> None:
        """For commands that do not ask for the rows' `decisions`."""
        self._checks.vet_inputs(self.frames.whole)
        if known := self._known_categories():
            self._vet_known(known, scan(self._table, [], known))

    def variables(self, *, rebuilds: bool) -> tuple[Variable, ...]:
        """Rates on the rows need none, but binding vets the dummies."""
        return fine_variables(self.frames, self.sources if rebuilds else self.frames.dummies)

    def outline(self, classes: tuple[Value, Value], variables: tuple[Variable, ...]) -> Reading:
        """A model without trees, to be bound like any other."""
        model = CalledModel(self.model.description, classes, variables, notes=self.model.notes)
        return Reading(
            model,
            tuple(variable.name for variable in variables),
            sha256=self.model.sha256,
            spaces_as_underscores=True,
            stores_classes=self._options.question.threshold is None or bool(self.model.classes),
        )

    def answering(self, problem: Problem, second: Bools | Floats, *, rebuilds: bool) -> Problem:
        """The bound outline, with what the engines need in place of trees."""
        model = problem.model
        if rebuilds and isinstance(model, CalledModel):
            self._rebuild = frame_builder(problem, self.frames)
            call = cell_caller(
                self._rebuild, len(self.sources), self.predictor, self._options.budget.seed
            )
            model = replace(model, call=call)
        first: Any = np.logical_not(second) if second.dtype == np.bool_ else 1 - second
        return replace(problem, model=model, chances=second if model.favourable else first)

    def replayed(self, pair: CellColumns) -> list[Row]:
        """Two rows as the model gets them. Asked about these alone, it must tell them apart."""
        frame = self._rebuild(pair)
        first, second = self.predictor.decide(frame)
        if first == second:
            raise unsteady("is random, or looks at the other rows of a batch")
        return plain_rows(frame)

    def _dummies(self) -> dict[str, set[Value | None]]:
        """Those that the model needs and the table lacks, with the values at which each is 1."""
        levels: dict[str, dict[str, str]] = defaultdict(dict)
        for name, source in self.sources.items():
            if source.level is not None:
                levels[source.column][source.level] = name
        ones = {name: set[Value | None]() for names in levels.values() for name in names.values()}
        if levels:
            scanned = scan(self._table, [], levels)
        for column, names in levels.items():
            variable, cells = dummy_variable(column, names, scanned, underscored=True)
            for value, cell in zip(scanned.coded[column].values, cells, strict=True):
                if dummy := variable.indicators[cell]:
                    ones[dummy].add(value)
        return ones

    def _known_categories(self) -> dict[str, Categorical]:
        """The columns whose categories the model lists."""
        return {
            source.column: Categorical(name, (*listed,), takes_missing=True, takes_unseen=True)
            for name, source in self.sources.items()
            if source.level is None
            and (listed := listed_categories(self.model.categories.get(name, ())))
        }

    def _remark(self) -> None:
        predictor, warnings = self.predictor, self._findings.warnings
        if self._flaw:
            warnings.append(
                f"The model {self._flaw}, so it was given the whole table at once. In other "
                "batches, it may decide otherwise."
            )
        if predictor.threshold is not None and predictor.score_name == "decision_function":
            warnings.append(
                "The model gives no probabilities, so --threshold cuts its decision_function."
            )
        if self.model.chances is not None:
            self._findings.notes.append("The model decides at random, by each row's chance.")

    def _vet_known(self, known: dict[str, Categorical], scanned: Scan) -> None:
        for column, variable in known.items():
            may_doubt = not is_among(column, self._options.reading.as_is)
            bound = of_column(variable, column, scanned)
            self._findings.add(unknown_values(bound, scanned, may_doubt=may_doubt))


def open_caller(
    model: OpaqueModel, roles: Roles, options: Options, read: ReadOptions, findings: ReadingNotes
) -> Caller:
    """Where a model does not say what it takes and refuses the first choice, it gets the next."""
    inner = tuple(name for name in model.inner_inputs if read.has_column(name))
    may_guess = inner and not options.reading.features
    if may_guess and not Caller(model, roles, options, read, ReadingNotes()).takes_rows:
        what = f"The model's inputs are those of a model inside it: {listing(inner)}."
        findings.guesses.append(Assumption("inputs", what, "--features"))
        model = replace(model, inputs=inner)
    return Caller(model, roles, options, read, findings)


def vet_linear(dataset: Dataset, roles: Roles, options: Options) -> ReadingCheck:
    """Compare a linear model with its `predict`, and call it on every row too.

    It has no cuts to check the scale by, and its library may round any near-tie either way.
    """
    check = compare_with_predict(dataset, ROWS_CHECKED)
    read, findings, problem = dataset.read_options, dataset.findings, dataset.problem
    notes = ReadingNotes(by_position=findings.by_position)
    model = opaque_object(dataset.reading.estimator, read)
    caller = open_caller(model, roles, options.asking(positive=()), read, notes)
    second, _ = caller.decisions(partial(scan, roles.table, [], []), rebuilds=False)
    differing = second != favoured(replace(problem.model, favourable=1), problem.cells)
    if differing.any():
        raise Disagreement(
            f"The model as read differs from its own predict on {rows_text(differing.sum())}."
        )
    findings.warnings += [each for each in notes.warnings if each not in findings.warnings]
    known = {each.what for each in findings.guesses}
    contested = (each for each in notes.guesses if each.doubt or each.alternatives)
    findings.guesses += [each for each in contested if each.what not in known]
    return replace(check, rows=problem.size) if roles.table.has_rows else check


def _pieces(frame: Any) -> Iterator[Any]:
    return (frame.iloc[at : at + _ROWS_A_CALL] for at in range(0, len(frame), _ROWS_A_CALL))


def _unnamed_inputs(roles: Roles, options: Options, read: ReadOptions) -> tuple[str, ...]:
    table = roles.table
    beside = [name for name in roles.added if name not in roles.hidden]
    spare = {roles.label, roles.weight, *beside, *table.unnamed}
    listed = options.reading.features or [name for name in table.columns if name not in spare]
    return replace(read, name_inputs=lambda _: listed).input_names(None, len(listed))


def _attribute_columns(roles: Roles, options: Options, findings: ReadingNotes) -> list[str]:
    if named := options.reading.sensitive_features:
        return [roles.table.require(name, "--sensitive-features") for name in named]
    columns = [request.column for request in roles.requests if request.column]
    what = f"The model's predict gets {listing(columns)} as its sensitive_features."
    findings.guesses.append(Assumption("inputs", what, "--sensitive-features"))
    return columns
