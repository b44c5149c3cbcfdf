"""From a model, a population file and options to a DeclaredProblem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fairverify._binding.declared.axes import Axes
from fairverify._binding.declared.file import PopulationFile, read_population
from fairverify._binding.declared.inputs import Input, bind_inputs
from fairverify._binding.declared.roles import label_cells, read_sensitive, slices_of
from fairverify._binding.declared.variables import Variables
from fairverify._binding.guess import refuse_guesses
from fairverify._binding.guess.declared import favourable_class
from fairverify._binding.outcomes import favourable_label
from fairverify._binding.read_options import stated_options
from fairverify._binding.roles import require_label, require_sensitive
from fairverify._binding.schema import RULES_NOTE, ReadingNotes
from fairverify._errors import Disagreement, InputError, listing
from fairverify._files import StrPath, file_name
from fairverify._ir.cells import Box, members
from fairverify._ir.conditions import named_columns
from fairverify._ir.declared import Cut, DeclaredProblem, Points
from fairverify._ir.problem import Rate
from fairverify._ir.variables import Numeric, Value
from fairverify._ir.walk import favoured_rows
from fairverify._models.readers.called import OpaqueModel
from fairverify._models.readers.called_native import opaque_object
from fairverify._models.readers.live import ReadingCheck, prove_reading
from fairverify._models.readers.load import open_model, read_model
from fairverify._models.readers.probes import cells_of
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options, flag
from fairverify._options.shared import DECLARED
from fairverify._sources.conditions import read_condition
from fairverify._sources.source import Source

_PROBES = 200
_NOT_FOR_FILES = {
    "weight": "has no rows to weigh. Leave it out, or pass it to `fairverify population`",
    "population": "is itself the one population. Leave it out",
    "pooled": (
        "says itself how the variables depend on the groups. Leave it out, and give each input "
        "one distribution for all groups"
    ),
    "envelope": "has no rows whose frequencies could vary. Leave it out",
}
_UNUSED = {
    "na": "In the file, a missing value is written nan",
    "same_as": "In the file, a variable restates another through its cases",
    "one_hot": "In the file, the input NAME_VALUE is one of the values of NAME",
}
_ALWAYS_MISSING = ((True, Points((None,), (Fraction(1),))),)


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a `Dataset` is to a table."""

    problem: DeclaredProblem
    file: PopulationFile
    model_name: str | None
    reading: Reading
    why_called: str | None
    threshold: float | None
    sensitive: tuple[str, ...]
    label: str | None
    label_positive: str | None
    given: tuple[str, ...]
    # Whether --positive or --label-positive said which outcome is the good one.
    is_outcome_chosen: bool
    findings: ReadingNotes
    reading_check: ReadingCheck | None
    # Cells on which the model fails, each with the message in case anyone is there.
    refused: Sequence[tuple[Box, str]]

    @property
    def table_name(self) -> str:
        return self.file.name


def load_declared(
    model: object, path: StrPath, options: Options, *, may_call: bool = False
) -> Declaration:
    roles, notes = options.question, ReadingNotes(notes=[*options.notes])
    texts, as_is = _checked_roles(options, notes), options.reading.as_is
    file = read_population(path)
    variables, label_name = file.variables, file.label if roles.label is None else roles.label
    require_label(label_name, options)
    attributes = read_sensitive(texts, variables, as_is, notes)
    meant = [variables.index(name) for name in file.sensitive or ()]
    if file.sensitive is not None and (new := [a.name for a in attributes if a.index not in meant]):
        notes.warnings.append(
            f"{file.name!r} was not made for comparing by {listing(new)}, so it may leave out how "
            "the other variables depend on that. Write it again with these attributes."
        )
    given = read_condition(roles.given, variables, "--given")
    label = None if label_name is None else variables.needed(label_name, "label")
    read_options, why_called = _read_options(variables, options), None
    opened, check = _opened(model, read_options, may_call=may_call)
    if isinstance(opened, OpaqueModel):
        # Imported here so that a model that is read does not pay for pandas.
        from fairverify._binding.declared.called import bind_called

        names = [each.name for each in attributes]
        reading, inputs = bind_called(opened, variables, label, names, options, notes)
        bound, why_called = reading.model, opened.reason
    else:
        reading = opened
        notes.guesses += reading.guesses
        bound, inputs = bind_inputs(reading, variables, options.reading, notes)
    if bound.kind == "rules":
        notes.notes.append(RULES_NOTE)
    notes.notes += bound.notes
    favourable, is_chosen = favourable_class(reading, roles, notes)
    bound = replace(bound, favourable=favourable)

    cuts: dict[int, list[Cut]] = {index: [] for index in named_columns(given)}
    for index, own in [(i.index, i.cuts) for i in inputs] + [(a.index, a.cuts) for a in attributes]:
        cuts.setdefault(index, []).extend(own)
    hidden = variables.index(file.label) if file.label and file.hides_label else None
    hidden = None if hidden in cuts else hidden
    axes = Axes(variables, cuts if label is None else {label: [], **cuts}, given)
    labels: dict[Rate, Box] = {}
    if label is not None:
        by_rate = label_cells(variables, label, roles.label_positive, bound, as_is, notes)
        labels = {rate: {axes.place[label]: cells} for rate, cells in by_rate.items()}
    unlabelled = axes.axes
    if hidden is not None and hidden in axes.place:
        blank = replace(axes[hidden], cases=_ALWAYS_MISSING)
        unlabelled = tuple(blank if axis is axes[hidden] else axis for axis in axes.axes)
    placed = tuple((axes.place[each.index], each.cells_on(axes[each.index])) for each in inputs)
    slices = slices_of(attributes, axes, placed, labels)
    problem = DeclaredProblem(bound, axes.axes, unlabelled, axes.test(given), placed, slices)
    refuse_guesses(notes.guesses, strict=options.reading.strict)
    return Declaration(
        problem,
        file,
        file_name(model),
        reading,
        why_called,
        read_options.threshold,
        tuple(each.name for each in attributes),
        None if label is None else variables[label].name,
        None if label is None else favourable_label(bound, roles.label_positive),
        roles.given,
        is_chosen,
        notes,
        check,
        _refused(problem, inputs, variables),
    )


def _opened(
    model: object, options: ReadOptions, *, may_call: bool
) -> tuple[Reading | OpaqueModel, ReadingCheck | None]:
    opened = (open_model if may_call else read_model)(model, options)
    if isinstance(opened, OpaqueModel) or opened.estimator is None:
        return opened, None
    try:
        return opened, _compare_with_predict(opened)
    except Disagreement as error:
        if not may_call:
            raise
        opaque = opaque_object(opened.estimator, options)
        return replace(opaque, reason=str(error), sha256=opened.sha256), None


def _checked_roles(options: Options, notes: ReadingNotes) -> Sequence[str]:
    roles = options.question
    is_given = {
        "weight": roles.row_weights is not None,
        "population": set(options.population.population) - {DECLARED},
        "pooled": options.population.pooled,
        "envelope": options.export.envelope,
    }
    for name, why in _NOT_FOR_FILES.items():
        if is_given[name]:
            raise InputError(f"{flag(name)} needs a table. A population file {why}.")
    # A config may well serve a table and the file that was written from it.
    for name, why in _UNUSED.items():
        if getattr(options.reading, name):
            notes.warnings.append(f"{flag(name)} is unused with a population file. {why}.")
    if isinstance(roles.sensitive, Mapping) or not isinstance(roles.label, str | None):
        raise InputError("With a population file, name the attributes and the label as variables.")
    require_sensitive(options)
    return roles.sensitive


def _read_options(variables: Variables, options: Options) -> ReadOptions:
    def refuse_unnamed(count: int) -> Sequence[str]:
        raise InputError(
            f"The model's {count} inputs have no names, and a population file has no columns "
            "to take them from. Name them in order with --features."
        )

    return replace(stated_options(options, refuse_unnamed), source=_Listed(variables))


class _Listed(Source):
    def __init__(self, variables: Variables) -> None:
        self._variables, self.columns = variables, tuple(variables.names)

    def head_values(self, column: str) -> Sequence[Value | None]:
        written = self._variables[self.columns.index(column)]
        return [] if written.is_continuous else [*written.levels.values()]


def _compare_with_predict(reading: Reading) -> ReadingCheck:
    """There are no rows, so it starts from values on both sides of the model's cuts."""
    model, rng, columns = replace(reading.model, favourable=1), np.random.default_rng(0), {}
    for variable in model.variables:
        if isinstance(variable, Numeric):
            values = variable.representatives()
            values = np.append(values[np.abs(values) < 1e30], 0.0)
        else:
            values = np.array(variable.categories, object)
        columns[variable.name] = rng.choice(values, _PROBES)
    cells = [cells_of(variable, columns[variable.name]) for variable in model.variables]
    check = prove_reading(reading, columns, favoured_rows(model, cells))
    return ReadingCheck(0, check.rows + check.probes)


def _refused(
    problem: DeclaredProblem, inputs: Sequence[Input], variables: Variables
) -> list[tuple[Box, str]]:
    found: list[tuple[Box, str]] = []
    model = problem.model
    for variable, own, (axis, cells) in zip(model.variables, inputs, problem.inputs, strict=True):
        written, missing = variables[own.index], problem.axes[axis].missing
        start = f"In {variables.file!r}, {written.name!r} can be"
        if written.may_be_missing and not variable.takes_missing:
            found.append(({axis: 1 << missing}, f"{start} missing, which the model refuses."))
        if not isinstance(variable, Numeric):
            values, domain = list(written.levels.values()), variable.domain
            unseen = sum(1 << at for at in range(len(values)) if not domain >> cells[at] & 1)
            message = (
                f"{start} {listing(values[at] for at in members(unseen))}, which the model has "
                f"never seen and refuses. It knows {listing(variable.categories)}."
            )
            found += [({axis: unseen}, message)] if unseen else []
    return found
