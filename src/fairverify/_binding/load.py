"""From a model, a table and options to a Problem. Every command starts here."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.blocks import Block, named_blocks
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.dataset import Dataset, Inputs
from fairverify._binding.declared.problem import declare, read_inputs
from fairverify._binding.declared.question import beyond_record, file_options, missing_texts
from fairverify._binding.given import among, rows_meeting
from fairverify._binding.groups import bind_attribute, report_unknown
from fairverify._binding.guess import is_among, refuse_guesses
from fairverify._binding.guess.blocks import other_blocks
from fairverify._binding.guess.codes import unknown_groups
from fairverify._binding.guess.fit import vet_inputs
from fairverify._binding.guess.inputs import find_sources, refuse_shifted_inputs
from fairverify._binding.guess.outcome import settle_outcome
from fairverify._binding.guess.spellings import vet_groups
from fairverify._binding.guess.ties import tie_copies
from fairverify._binding.outcomes import favourable_label, read_weights
from fairverify._binding.read_options import read_options_of, stated_options
from fairverify._binding.roles import (
    Roles,
    open_roles,
    require_label,
    require_sensitive,
    scan_roles,
)
from fairverify._binding.scan import Scan
from fairverify._binding.schema import Certified, ColumnRef, FoundBlock, ReadingNotes, Schema
from fairverify._binding.unknown import with_unknown
from fairverify._binding.variables import BoundVariable, bind_variables, with_cuts
from fairverify._errors import Disagreement, InputError, Unreadable, listing
from fairverify._files import file_name, is_population_file
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Model
from fairverify._ir.problem import Attribute, Problem
from fairverify._ir.variables import Numeric
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.called_native import opaque_object
from fairverify._models.readers.load import library_model, open_model, read_model
from fairverify._models.readers.reading import Reading, ReadOptions, numbered_inputs
from fairverify._options import Options
from fairverify._options.question import LIMITS
from fairverify._process import review_loads
from fairverify._sources.inputs import AnyInputs
from fairverify._sources.population.file import PopulationFile
from fairverify._sources.population.reading import read_population
from fairverify._sources.tables.opening import reusable

if TYPE_CHECKING:
    from fairverify._binding.called import Caller


def load(
    model: object,
    data: object,
    options: Options,
    *,
    needs_groups: bool = True,
    certified: Certified | None = None,
    may_call: bool = False,
    rebuilds: bool = False,
    rowless: bool = False,
    declares: bool = False,
) -> Dataset:
    """With `may_call`, a model that cannot be read is called on the rows, and not refused.

    `rebuilds` keeps all its inputs in memory, so that it can be asked about other rows too.
    `rowless` takes a population file or None for a table, and gives stand-in rows. `declares`
    takes a population file, and gives its exact problem too.
    """
    if needs_groups:
        require_sensitive(options)
    how = partial(load, needs_groups=needs_groups, may_call=may_call, rebuilds=rebuilds)
    how = partial(how, certified=certified, rowless=rowless, declares=declares)
    if data is None and rowless:
        return _without_table(model, options, how)
    # The parts of a review share a model that was read. One that is called keeps state, as a
    # random one does, so each part calls its own.
    shared = review_loads.get()
    key = "" if shared is None else _binding_key(options)
    if shared is None or key not in shared:
        pairing = _Pairing(
            model, data, options, how, takes_file=rowless or declares, declares=declares
        )
        dataset = _paired(pairing, certified, may_call=may_call, rebuilds=rebuilds)
        if shared is None or dataset.called or not dataset.table.has_rows:
            dataset.findings.notes += options.notes
            return dataset
        shared[key] = dataset
    findings = shared[key].findings
    copies = {name: copy(value) for name, value in vars(findings).items()}
    findings = replace(findings, **copies | {"notes": [*findings.notes, *options.notes]})
    return replace(cast(Dataset, shared[key]), findings=findings)


def _binding_key(options: Options) -> str:
    """Spell out the options that a load depends on. It does not look at the limits."""
    asked = {name: value for name, value in vars(options.question).items() if name not in LIMITS}
    return repr((asked, options.reading, options.is_other_reading))


def _paired(
    pairing: "_Pairing", certified: Certified | None, *, may_call: bool, rebuilds: bool
) -> Dataset:
    model = pairing.model
    opened = open_model(model, pairing.read) if may_call else _needed_trees(model, pairing.read)
    if isinstance(opened, OpaqueModel):
        return pairing.called(opened, rebuilds=rebuilds)
    try:
        return pairing.with_trees(opened, certified)
    except Disagreement as error:
        if not may_call:
            raise
        difference = str(error)
    pairing.afresh()
    opaque = opaque_object(opened.estimator, pairing.read)
    pairing.findings.warnings.append(f"{difference} The model was called instead.")
    reason = "FairVerify's reading of it DIFFERS from its own predict: see the warning."
    return pairing.called(replace(opaque, reason=reason, sha256=opened.sha256), rebuilds=rebuilds)


def load_black_box(model: object, data: object, options: Options) -> Dataset:
    """Any model as one to call. It has not been asked yet, so its classes stand for any two."""
    require_sensitive(options)
    pairing = _Pairing(model, data, options, load_black_box)
    dataset = pairing.black_box(open_model(model, pairing.read, reads_objects=False))
    dataset.findings.notes += options.notes
    return dataset


def _without_table(model: object, options: Options, loader: Callable[..., Dataset]) -> Dataset:
    """The rows are made from the model itself, so they can speak against nothing."""
    try:
        reading = read_model(model, stated_options(options, numbered_inputs))
    except Unreadable as error:
        raise Unreadable(f"{error} To call such a model, give a table too.") from error
    table, stated = AnyInputs(reading.model.variables), options.reading
    for name in {*stated.one_hot, *(n for n in options.question.sensitive if not table.find(n))}:
        table.make_one_hot(
            [table.require(n, "one-hot") for n in stated.one_hot.get(name, ())] or table.under(name)
        )
    unrelated = [name for name in table.columns if not is_among(name, list(stated.same_as))]
    stated = replace(stated, as_is=("*",), no_one_hot=("*",), unrelated=tuple(unrelated))
    pairing = _Pairing(model, table, replace(options, reading=stated), loader)
    pairing.findings.notes += options.notes
    return pairing.with_trees(reading, None)


def _needed_trees(model: object, read: ReadOptions) -> Reading:
    try:
        return read_model(model, read)
    except Unreadable as error:
        raise Unreadable(
            f"{error} This command needs its trees. `exact`, `audit`, `individual` and `probe` "
            "call such a model instead."
        ) from error


class _Pairing:
    """A table that is open, and what has been noticed so far."""

    def __init__(
        self,
        model: object,
        data: object,
        options: Options,
        loader: Callable[..., Dataset],
        *,
        takes_file: bool = False,
        declares: bool = False,
    ) -> None:
        self.model, self.data = model, reusable(data)
        self.again = partial(loader, model, None if isinstance(data, AnyInputs) else self.data)
        # The population file whose rates are wanted, if any.
        self.file: PopulationFile | None = None
        source = self.data
        if takes_file and is_population_file(data):
            source = read_population(data, options.reading.na)
            options = file_options(source, options, for_rates=declares)
            self.file = source if declares else None
        require_label(options.question.label, options)
        self.roles, self.options = open_roles(source, options), options
        self.afresh()

    def afresh(self) -> None:
        self.findings = ReadingNotes(has_rows=self.roles.table.has_rows)
        if self.file:
            self.findings.guesses += beyond_record(self.file, self.roles, self.options)
        self.read = read_options_of(self.roles, self.options, self.findings)

    def with_trees(self, reading: Reading, certified: Certified | None) -> Dataset:
        self.findings.guesses += reading.guesses
        names = [variable.name for variable in reading.model.variables]
        sources = find_sources(names, self.roles, self.findings)
        # Among inputs that were taken by position, text is a sign of the wrong column.
        if reading.model.splits and not self.findings.by_position:
            self.roles.table.stand_ins.update(_stand_ins(reading.model, sources, self.roles))
        bound = bind(reading, sources, self.roles, self.options, self.findings, certified)
        dataset = self._dataset(reading, *bound, lambda: self._scores(reading))
        if reading.estimator is None:
            return self._declared(dataset)
        check = compare_with_predict(reading, dataset.inputs, self.findings)
        if any(term.positions for term in reading.terms):
            from fairverify._binding.called import vet_linear

            vet_linear(dataset, self.roles, self.options)
        return self._declared(replace(dataset, reading_check=check))

    def called(self, model: OpaqueModel, *, rebuilds: bool) -> Dataset:
        if isinstance(self.roles.table, PopulationFile):
            self.roles, rebuilds = replace(self.roles, table=self.roles.table.only_likely()), True
        caller = self._caller(model)
        variables = caller.variables(rebuilds=rebuilds)
        # Bands may yet cut the variables of `rebuilds`, so binding reads those itself.
        scan_with = partial(scan_roles, () if rebuilds else variables, caller.sources, self.roles)
        second, scanned = caller.decisions(scan_with, rebuilds=rebuilds)
        reading = caller.outline(classes := caller.predictor.pair(), variables)
        if caller.predictor.is_multiclass:
            labels = self.options.question.label_positive or (*caller.predictor.good_classes(),)
            self.options = self.options.asking(positive=classes[1:], label_positive=labels)
        problem, schema = self._bind(reading, caller, second, None if rebuilds else scanned)
        problem = caller.answering(problem, second, rebuilds=rebuilds)
        dataset = self._dataset(reading, problem, schema, caller.scores)
        return self._declared(replace(dataset, called=caller))

    def _declared(self, dataset: Dataset) -> Dataset:
        """Adds the exact problem, where the rates of a population file are wanted."""
        if not (self.file and isinstance(file := dataset.table, PopulationFile)):
            return dataset
        model, given = dataset.problem.model, self.options.question.given
        self.findings.guesses += missing_texts(file, model, dataset.schema.sources)
        if dataset.called:
            from fairverify._binding.declared.called import called_inputs

            model, inputs = called_inputs(model, dataset.called, file, self.options)
        else:
            model, inputs = read_inputs(dataset, file)
        read = {each.column for each in inputs}
        if merged := [name for name in file.record.merged if name in read]:
            self.findings.notes.append(
                f"In {file.name}, close values of {listing(merged)} are merged."
            )
        declared = declare(dataset, file, self.roles.requests, model, inputs, given)
        problem = replace(dataset.problem, model=model, given=given)
        return replace(dataset, problem=problem, declared=declared)

    def black_box(self, model: Reading | OpaqueModel) -> Dataset:
        from fairverify._binding.called_cells import through_reading

        caller = self._caller(model if isinstance(model, OpaqueModel) else through_reading(model))
        caller.vet_inputs()
        reading = caller.outline((0, 1), caller.variables(rebuilds=True))
        self.roles = replace(self.roles, label=None)
        if isinstance(model, Reading):
            self.findings.guesses += self._misfits(model, caller.sources)
        self.options = self.options.asking(positive=(1,))
        bound = self._bind(reading, caller, None, None)
        return replace(self._dataset(reading, *bound, caller.scores), called=caller)

    def _misfits(self, reading: Reading, sources: Mapping[str, ColumnRef]) -> list[Assumption]:
        """What a file's cuts say against the table, though its trees will only be called."""
        own, stated = ReadingNotes(), self.options.asking(positive=reading.model.classes[1:])
        bind(reading, sources, self.roles, stated, own)
        misfits = [guess for guess in own.guesses if guess.doubt and guess.topic == "inputs"]
        return [guess for guess in misfits if guess not in self.findings.guesses]

    def _scores(self, reading: Reading) -> NDArray[Any] | None:
        """Trees keep only what decides, so the scores of a model that was read are called for."""
        self.afresh()
        source = self.model if reading.estimator is None else reading.estimator
        # A file's library may be absent, or take less than its reading does.
        with suppress(InputError):
            return self._caller(library_model(source, self.read)).scores()
        return None

    def _caller(self, model: OpaqueModel) -> "Caller":
        # Imported here so that a model that is read does not pay for pandas.
        from fairverify._binding.called import open_caller

        return open_caller(model, self.roles, self.options, self.read, self.findings)

    def _bind(
        self,
        reading: Reading,
        caller: "Caller",
        second: Bools | Floats | None,
        scanned: Scan | None,
    ) -> tuple[Problem, Schema]:
        sources = {each.name: caller.sources[each.name] for each in reading.model.variables}
        return bind(
            reading, sources, self.roles, self.options, self.findings, None, second, scanned
        )

    def _dataset(
        self,
        reading: Reading,
        problem: Problem,
        schema: Schema,
        scores: Callable[[], NDArray[Any] | None],
    ) -> Dataset:
        roles, label_positive = self.roles, self.options.question.label_positive
        if self.options.is_other_reading:
            self.findings.drop_alternatives()
        return Dataset(
            problem,
            reading,
            file_name(self.model),
            file_name(self.data),
            roles.table,
            schema,
            Inputs(reading.model, schema.sources, problem, roles.table),
            roles.label,
            None if roles.label is None else favourable_label(problem.model, label_positive),
            roles.weight,
            self.read.threshold,
            self.findings,
            scores,
            self.read,
            self.again,
        )


def bind(
    reading: Reading,
    sources: Mapping[str, ColumnRef],
    roles: Roles,
    options: Options,
    findings: ReadingNotes,
    certified: Certified | None = None,
    decided: Bools | Floats | None = None,
    scanned: Scan | None = None,
) -> tuple[Problem, Schema]:
    """Pair a model with the table in one pass, and test each guess against the rows.

    For a called model, `decided` has each row's chance of the second class, and `scanned` is the
    pass in which that was found.
    """
    band_cuts = {ColumnRef(r.column): r.bands.cuts for r in roles.requests if r.column and r.edges}
    model, has_rows = reading.model, roles.table.has_rows
    if has_rows:
        model = with_cuts(model, {name: band_cuts.get(sources[name], ()) for name in sources})
    scanned = scanned or scan_roles(model.variables, sources, roles)
    named = named_blocks(roles.blocks, scanned)
    blocks = [*named.values(), *other_blocks(scanned, roles, options.reading.no_one_hot, findings)]
    model, bound = bind_variables(
        model, sources, blocks, scanned, findings, underscored=reading.spaces_as_underscores
    )
    cells = [each.cells for each in bound]
    refuse_shifted_inputs(Problem(model, cells), roles, findings.by_position)
    vet_inputs(reading, sources, model, bound, scanned, roles.table, options, findings)
    if not has_rows:
        # A what-if may well leave the range of the training rows.
        findings.unseen.clear()
        findings.guesses = [
            replace(g, is_refuted=False) if g.topic == "inputs" else g for g in findings.guesses
        ]

    attributes = bind_groups(roles, named, bound, scanned, options, findings)
    attributes, ties = tie_copies(
        attributes, roles, model, bound, scanned, options.reading, certified, findings
    )

    def second_class() -> Bools:
        if decided is not None:
            return decided[scanned.sampled] > 0.5
        return favoured(model, [column[scanned.sampled] for column in cells])

    outcome = settle_outcome(
        reading, second_class, roles.label, scanned, options, certified, findings
    )
    weights = None if roles.weight is None else read_weights(roles.weight, scanned, options)
    findings.notes[:0] = [*reading.model.notes, *roles.table.notes]
    if certified is None:
        refuse_guesses(findings.guesses, strict=options.reading.strict)
    origins = [each.origin for each in bound if isinstance(each.origin, Block)]
    found = tuple(FoundBlock(each.name, each.columns, each.has_dropped_level) for each in origins)
    model = replace(model, favourable=outcome.favourable)
    problem = Problem(model, cells, tuple(attributes), outcome.labels, weights)
    problem = replace(problem, is_counted=options.question.count is not None)
    if has_rows and (given := options.question.given):
        problem = among(problem, given, rows_meeting(given, roles.table, findings))
    return problem, Schema(sources, found, ties, outcome.is_chosen)


def bind_groups(
    roles: Roles,
    blocks: Mapping[str, Block],
    bound: Sequence[BoundVariable],
    scanned: Scan,
    options: Options,
    findings: ReadingNotes,
) -> list[Attribute]:
    attributes = [bind_attribute(each, blocks, bound, scanned, findings) for each in roles.requests]
    attributes = with_unknown(attributes, roles, options.question.unknown, findings)
    report_unknown(attributes, findings)
    vet_groups(attributes, roles, options.reading.as_is, findings)
    for attribute, request in zip(attributes, roles.requests, strict=True):
        findings.guesses += unknown_groups(attribute, request, scanned, options)
    return attributes


def _stand_ins(model: Model, sources: Mapping[str, ColumnRef], roles: Roles) -> dict[str, float]:
    """For each numeric input that nothing depends on, a value that the model accepts."""
    used = {sources[model.variables[at].name].column for at in model.tested}
    used.update(request.column for request in roles.requests if request.column)
    return {
        column: math.nan if variable.takes_missing else 1.0
        for variable in model.variables
        if isinstance(variable, Numeric) and (column := sources[variable.name].column) not in used
    }
