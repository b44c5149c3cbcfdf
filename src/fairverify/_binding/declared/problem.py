"""From a model that is bound to a file's stand-in rows to the exact problem on its variables."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from fairverify._binding.dataset import Dataset
from fairverify._binding.declared.axes import Axes
from fairverify._binding.declared.question import missing_texts
from fairverify._binding.given import among
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.variables import moved
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.cells import Box, CellSet, cell_set, members
from fairverify._ir.conditions import Formula, as_decimal, named_columns
from fairverify._ir.declared import Axis, Cut, DeclaredProblem, DeclaredSlice, Points
from fairverify._ir.model import CalledModel, Model
from fairverify._ir.problem import UNKNOWN, Attribute, Group, Rate, count_groups
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._options import Options
from fairverify._sources.conditions import read_condition
from fairverify._sources.population.file import FileScope, PopulationFile
from fairverify._sources.tables.table import Batch

if TYPE_CHECKING:
    from fairverify._binding.called import Caller

# A float32, or the point midway between two, has no more significant bits.
_FLOAT32_BITS = 25
_ALWAYS_MISSING = ((True, Points((None,), (Fraction(1),))),)


@dataclass(frozen=True)
class Partition:
    """How a model's input, an attribute or the label divides one of the file's variables."""

    column: str
    # Where the parts meet. Otherwise `parts` has that of each listed value, and of a missing one.
    cuts: Sequence[Cut] = ()
    parts: Sequence[int] = ()
    # Listed numbers that are in no part, though they lie between the cuts.
    unknown: Sequence[Fraction] = ()
    # Whether a called model gets the number itself.
    is_raw: bool = False

    @property
    def all_cuts(self) -> list[Cut]:
        return [*self.cuts, *itertools.product(self.unknown, (False, True))]

    def on(self, axis: Axis) -> tuple[int, ...]:
        """The part of each of the axis's cells."""
        if self.parts or self.is_raw:
            # Nobody is in the axis's cell above its last value.
            return (*self.parts[:-1], *self.parts[:1], *self.parts[-1:])
        lost = {*map(axis.cell_of, self.unknown)}
        return tuple(UNKNOWN if c in lost else p for c, p in enumerate(axis.cells_among(self.cuts)))


def declared(dataset: Dataset, requests: Sequence[SensitiveSpec], options: Options) -> Dataset:
    """Adds the exact problem to a dataset of a population file's stand-in rows."""
    file, findings, given = dataset.table, dataset.findings, options.question.given
    assert isinstance(file, PopulationFile)
    findings.guesses += missing_texts(file, dataset.problem.model, dataset.schema.sources)
    if dataset.called:
        model, inputs = _called_inputs(dataset.problem.model, dataset.called, file, options)
    else:
        model, inputs = _read_inputs(dataset, file)
    if merged := [each.column for each in inputs if each.column in file.record.merged]:
        findings.notes.append(f"In {file.name}, close values of {listing(merged)} are merged.")
    condition = read_condition(given, FileScope(file), "--given")
    exact = _problem(dataset, file, requests, model, inputs, condition)
    # Other readings are tried on the stand-in rows, so those are held to the condition too.
    problem, meets = replace(dataset.problem, given=given), file.head().meet(condition)
    problem = among(problem, given, meets) if given and meets.any() else problem
    return replace(dataset, problem=problem, declared=exact)


def _problem(
    dataset: Dataset,
    file: PopulationFile,
    requests: Sequence[SensitiveSpec],
    model: Model,
    inputs: Sequence[Partition],
    given: Formula,
) -> DeclaredProblem:
    problem = dataset.problem
    count_groups({partition.name: len(partition.values) for partition in problem.attributes})
    groups = [
        _groups(*partition, file) for partition in zip(requests, problem.attributes, strict=True)
    ]
    cuts: dict[int, list[Cut]] = {index: [] for index in named_columns(given)}
    for partition in (*inputs, *groups):
        cuts.setdefault(file.index_of[partition.column], []).extend(partition.all_cuts)
    record = file.record
    hidden = file.index_of[file.require(record.label or "", "label")] if record.hide_label else None
    hidden = None if hidden in cuts else hidden
    label = {} if dataset.label is None else {file.index_of[dataset.label]: list[Cut]()}
    axes = Axes(file.variables, label | cuts, given)

    def placed(partition: Partition, *, is_input: bool = False) -> tuple[int, tuple[int, ...]]:
        index = file.index_of[partition.column]
        parts = partition.on(axes[index]) if is_input or not partition.parts else partition.parts
        return axes.place[index], tuple(parts)

    rates: dict[Rate, Box] = {"positive": {}}
    if dataset.label is not None and problem.labels is not None:
        axis, labels = placed(_listed(dataset.label, problem.labels, UNKNOWN, file))
        rates["true_positive"] = {axis: _cells(labels, 1)}
        rates["false_positive"] = {axis: _cells(labels, 0)}
    unlabelled = axes.axes
    if hidden is not None and hidden in axes.place:
        blank = replace(axes[hidden], cases=_ALWAYS_MISSING)
        unlabelled = tuple(blank if axis is axes[hidden] else axis for axis in axes.axes)
    read = tuple(placed(partition, is_input=True) for partition in inputs)
    slices = tuple(_slices(problem.attributes, [*map(placed, groups)], read, rates))
    refused = tuple(_refused(model, inputs, read, file))
    return DeclaredProblem(model, axes.axes, unlabelled, axes.test(given), read, slices, refused)


def _listed(column: str, by_row: Ints, otherwise: int, file: PopulationFile) -> Partition:
    """Each listed value goes where its stand-in rows went."""
    parts = np.full(len(file[column].points), otherwise)
    parts[file.head().coded(column).codes] = by_row
    return Partition(column, parts=parts.tolist())


def _cells(parts: Sequence[int], part: int) -> CellSet:
    """The cells of an axis that are in one part, but for that of a missing value."""
    return cell_set(np.array(parts[:-1]) == part)


def _groups(request: SensitiveSpec, attribute: Attribute, file: PopulationFile) -> Partition:
    column = request.column or file.require(request.name, "sensitive")
    if not (written := file[column]).is_continuous:
        return _listed(column, attribute.codes, UNKNOWN, file)
    if not request.edges:
        raise InputError(
            f"{column!r} is continuous, so its groups are bands, as in --sensitive {column}:25,62."
        )
    is_own = request.edges == file.own_edges(column)
    edges = written.edges if is_own else map(as_decimal, request.edges)
    lost = file.head().cells(column)[attribute.codes == UNKNOWN]
    unknown = [*itertools.compress(written.levels, np.isin(written.points, lost))]
    return Partition(column, [(edge, False) for edge in edges], unknown=unknown)


def _slices(
    attributes: Sequence[Attribute],
    groups: Sequence[tuple[int, Sequence[int]]],
    inputs: Sequence[tuple[int, Sequence[int]]],
    rates: dict[Rate, Box],
) -> Iterator[DeclaredSlice]:
    """Every combination of values, the last attribute varying fastest."""
    cells = [
        [(axis, _cells(parts, code)) for code in range(len(attribute.values))]
        for attribute, (axis, parts) in zip(attributes, groups, strict=True)
    ]
    for codes in itertools.product(*(range(len(each.values)) for each in attributes)):
        box = dict(own[code] for own, code in zip(cells, codes, strict=True))
        values = {a.name: a.values[code] for a, code in zip(attributes, codes, strict=True)}
        in_model = {
            variable: sum({1 << parts[cell] for cell in members(box[axis])})
            for variable, (axis, parts) in enumerate(inputs)
            if axis in box and parts
        }
        group = Group(codes, values, in_model)
        for rate, label in rates.items():
            both = {axis: own & box.get(axis, own) for axis, own in label.items()}
            yield DeclaredSlice(group, rate, {**box, **both})


def _refused(
    model: Model,
    inputs: Sequence[Partition],
    placed: Sequence[tuple[int, Sequence[int]]],
    file: PopulationFile,
) -> Iterator[tuple[Box, str]]:
    for variable, partition, (axis, parts) in zip(model.variables, inputs, placed, strict=True):
        written, start = file[partition.column], f"In {file.name}, {partition.column!r} can be"
        if written.may_be_missing and not variable.takes_missing:
            yield {axis: 1 << len(parts) - 1}, f"{start} missing, which the model refuses."
        if isinstance(variable, Categorical) and not variable.takes_unseen:
            values, unseen = list(written.levels.values()), _cells(partition.parts, variable.unseen)
            message = (
                f"{start} {listing(values[cell] for cell in members(unseen))}, which the model has "
                f"never seen and refuses. It knows {listing(variable.categories)}."
            )
            yield from [({axis: unseen}, message)] if unseen else []


def _called_inputs(
    outline: Model, caller: "Caller", file: PopulationFile, options: Options
) -> tuple[Model, list[Partition]]:
    """A model with one variable for each of the file's that it gets, and no cuts in its numbers."""
    # Imported here so that a model that is read does not pay for pandas.
    from fairverify._binding.called_cells import cell_caller

    names = list(dict.fromkeys(source.column for source in caller.sources.values()))
    variables, inputs = list[Variable](), list[Partition]()
    for name in names:
        levels, is_raw = tuple(file[name].levels.values()), file.is_continuous(name)
        variables.append(Numeric(name, (), True) if is_raw else Categorical(name, levels, True))
        parts = () if is_raw else (*range(len(levels)), len(levels) + 1)
        inputs.append(Partition(name, parts=parts, is_raw=is_raw))

    def frame(cells: CellColumns) -> Any:
        columns = {
            name: file.column(
                name, own.view(np.float64) if each.is_raw else own.clip(0, len(each.parts) - 1)
            )
            for name, own, each in zip(names, cells, inputs, strict=True)
        }
        return caller.frames.of(Batch(file, 0, len(cells[0]), columns))

    predictor, seed = caller.predictor, options.budget.seed
    second, classes = cell_caller(frame, len(caller.sources), predictor, seed), predictor.pair()

    def call(cells: CellColumns) -> Bools:
        found = second(cells)
        if predictor.pair() != classes and not options.question.positive:
            raise InputError(
                f"The model gives the classes {listing(predictor.classes)}. Name the favourable "
                "one with --positive."
            )
        return found

    assert isinstance(outline, CalledModel)
    return replace(outline, variables=tuple(variables), call=call), inputs


def _read_inputs(dataset: Dataset, file: PopulationFile) -> tuple[Model, list[Partition]]:
    """The model with its dummies in the order of the file, and how it divides each variable."""
    model, sources = dataset.problem.model, dataset.schema.sources
    variables, inputs = list[Variable](), list[Partition]()
    moves: dict[int, tuple[int, Ints | None]] = {}
    for index, (variable, cells) in enumerate(
        zip(model.variables, dataset.problem.cells, strict=True)
    ):
        dummies = variable.indicators if isinstance(variable, Categorical) else ()
        written = file[sources[next(filter(None, dummies), variable.name)].column]
        if any(each.column == written.name for each in inputs):
            raise InputError(
                f"The model reads {written.name!r} through several inputs. Declare each of them."
            )
        if isinstance(variable, Numeric):
            inputs.append(Partition(written.name, _cuts(variable, written.name, file, dataset)))
        elif written.is_continuous:
            raise InputError(
                f"The model reads categories from {written.name!r}, which is continuous in "
                f"{file.name}. Give it 'values' among {listing(variable.categories)}."
            )
        else:
            inputs.append(_listed(written.name, cells, variable.missing, file))
        if dummies and isinstance(variable, Categorical):
            old = [*inputs[-1].parts[:-1], variable.unseen, inputs[-1].parts[-1]]
            levels, indicators = (
                tuple(written.levels.values()),
                tuple(dummies[cell] for cell in old),
            )
            variable = Categorical(written.name, levels, written.may_be_missing, False, indicators)
            inputs[-1] = Partition(written.name, parts=[*range(len(levels)), variable.missing])
            moves[index] = index, np.array(old)
        variables.append(variable)
    return moved(model, variables, moves), inputs


def _cuts(variable: Numeric, column: str, file: PopulationFile, dataset: Dataset) -> list[Cut]:
    if (written := file[column]).is_text:
        raise InputError(
            f"The model reads a number from {written.name!r}, which holds "
            f"{listing(written.levels.values(), 3)}. List the numbers that the model gets."
        )
    if (decimals := dataset.reading.decimals) is None:
        with np.errstate(over="ignore"):
            floats = written.points[:-1].astype("f4" if column in file.float32_columns else "f8")
        return list(_real_cuts(variable.cuts, list(written.levels), floats.tolist()))
    return [(decimals.get((variable.name, cut), as_decimal(cut)), True) for cut in variable.cuts]


def _real_cuts(
    cuts: Sequence[float], points: Sequence[Fraction], floats: Sequence[float]
) -> Iterator[Cut]:
    """Where the model parts the real numbers, which is somewhere from each cut to the next float.

    A cast to float32 does so midway between two float32s. Listed values reach the model as floats,
    so they fall on the side of those.
    """
    for low in cuts:
        high = math.nextafter(low, math.inf)
        if not math.isfinite(low):
            cut = as_decimal(low), True
        elif _is_short(high) and not _is_short(low):
            cut = Fraction(high), False
        else:
            cut = Fraction(low), True
        below = bisect_right(floats, low)
        cut = max(cut, (points[below - 1], True)) if below else cut
        yield min(cut, (points[below], False)) if below < len(points) else cut


def _is_short(value: float) -> bool:
    return math.ldexp(math.frexp(value)[0], _FLOAT32_BITS).is_integer() and math.isfinite(value)
