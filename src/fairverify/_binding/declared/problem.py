"""Asks a question of a population file: whether it can answer, and the exact problem if so.

A model is first bound to the file's stand-in rows, under `file_options`. `declared` then restates
that on the file's variables.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.dataset import ColumnRef, Dataset
from fairverify._binding.declared.axes import Axes
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.pairing import Roles, among
from fairverify._binding.variables import moved
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.conditions import as_decimal, named_columns
from fairverify._ir.declared import Axis, Cut, DeclaredProblem, DeclaredSlice, Points
from fairverify._ir.model import CalledModel, Model
from fairverify._ir.problem import UNKNOWN, Attribute, Group, Rate, count_groups
from fairverify._ir.variables import (
    Box,
    Categorical,
    CellSet,
    Numeric,
    Variable,
    cell_set,
    members,
    value_text,
)
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._sources.conditions import read_condition
from fairverify._sources.population.file import FileScope, FileVariable, PopulationFile
from fairverify._sources.tables.table import Batch
from fairverify._sources.tables.values import Spelling

_IS_MARKER = Spelling(untyped=True).is_missing
_REMEDY = "Write it again with `fairverify population`, or delete its line `sensitive = ...`."
_NUMBER = r"-?[\d.]+(?:e[+-]?\d+)?"


def file_options(file: PopulationFile, options: Options, *, for_rates: bool) -> Options:
    """Adds what the file records, and rules out one-hot blocks. Rates need no copies."""
    question, reading = options.question, replace(options.reading, one_hot={}, no_one_hot=("*",))
    needing_rows = {
        "--weight": question.weight is not None,
        "--count": question.count is not None,
        "--population": set(options.population.population) - {DECLARED},
        "--pooled": options.population.pooled,
        "--envelope": options.export.envelope,
    }
    for flag in filter(needing_rows.get, needing_rows):
        raise InputError(
            f"{flag} needs a table. A population file has no rows, and says itself how people are "
            "drawn. Leave it out, and edit the file or write another."
        )
    options = options.asking(unknown=question.unknown or tuple(file.record.unknown))
    if isinstance(question.sensitive, Mapping) or not isinstance(question.label, str | None):
        raise InputError("With a population file, name the attributes and the label as variables.")
    if not for_rates:
        return replace(options.asking(label=None, label_positive=()), reading=reading)
    label = question.label or file.record.label
    if label is not None and file[file.require(label, "label")].is_continuous:
        raise InputError(f"The label {label!r} must list its outcomes, as in values = [0, 1].")
    reading = replace(reading, same_as={}, unrelated=file.columns)
    return replace(options.asking(label=label), reading=reading)


def other_questions(file: PopulationFile, roles: Roles, options: Options) -> Iterator[Assumption]:
    """A file keeps only the links that its own question needed, so another may miss a gap."""
    record, question = file.record, options.question
    if record.sensitive is None:
        return
    foreign = [
        f"--sensitive {text}"
        for text, request in zip(question.sensitive, roles.requests, strict=True)
        if not _keeps_apart(file, request)
    ]
    if record.counted and roles.label and roles.label != file.find(record.label or ""):
        foreign.append(f"--label {roles.label}")
    elif record.counted and roles.label and len(values := [*file[roles.label].levels.values()]) > 2:
        asked, made = (Spelling().match(q.label_positive, values) for q in (question, record))
        if set(asked) != set(made):
            foreign.append(f"another --label-positive than {listing(record.label_positive)}")
    if foreign:
        what = f"{file.name} was not made for {' and '.join(foreign)}, and could hide a gap."
        yield Assumption("groups", what, "another file", f"{what} {_REMEDY}", is_refuted=True)
    # A condition picks among people whose columns the file has already made independent. So does
    # a code for unknown within a band.
    new = [f"--given {text!r}" for text in question.given if text not in record.given]
    if any(request.edges for request in roles.requests):
        codes = (text for text in question.unknown if re.fullmatch(f"(.*=)? *{_NUMBER}", text))
        new += [f"--unknown {text}" for text in codes if text not in record.unknown]
    if record.counted and new:
        what = f"{file.name} was not counted for {' and '.join(new)}."
        yield Assumption("groups", what, "another file", f"{what} It could hide a gap. {_REMEDY}")


def _keeps_apart(file: PopulationFile, request: SensitiveSpec) -> bool:
    """Whether the groups that are asked for are those of the file, or unions of them."""
    for text in file.record.sensitive or ():
        name, _, edges = (text, "", "") if file.find(text) else text.rpartition(":")
        if (column := file.find(name)) is None:
            continue
        # The variable that `population` adds for the bands has the longest such name.
        parents = (file.columns[parent] for parent in file[column].parents)
        added = filter(re.compile(f"{re.escape(column)}(_band)+").fullmatch, parents)
        bands = max(added, default=None) if file.record.counted else None
        if bands and not edges:
            # The first release recorded the edges only in the names of the bands.
            edges = ",".join(re.findall(_NUMBER, " ".join(map(str, file.head_values(bands)))))
        is_union = request.edges and {*map(value_text, request.edges)} <= {*edges.split(",")}
        if request.column == bands or (request.column == column and (is_union or not edges)):
            return request.column is not None
    return False


def written_as(
    variable: Variable, file: PopulationFile, sources: Mapping[str, ColumnRef]
) -> FileVariable:
    """Finds the file's variable behind one of the model's, which may be a block of dummies."""
    dummies = variable.indicators if isinstance(variable, Categorical) else ()
    return file[sources[next(filter(None, dummies), variable.name)].column]


def missing_texts(
    file: PopulationFile, model: Model, sources: Mapping[str, ColumnRef]
) -> Iterator[Assumption]:
    """Doubts a text such as NA that only one of the file and the model takes as missing."""
    for variable in (v for v in model.variables if isinstance(v, Categorical)):
        written, dummies = written_as(variable, file, sources), variable.indicators
        known = compress(variable.categories, dummies) if dummies else variable.categories
        listed, learnt = (
            {*filter(_IS_MARKER, written.levels.values())},
            {*filter(_IS_MARKER, known)},
        )
        takes_missing = dummies[-1] if dummies else variable.takes_missing
        if written.may_be_missing and (texts := sorted(learnt - listed)):
            what = f"The missing values of {written.name!r} are not the category {listing(texts)}."
            advice = "If they are, write that in place of nan. If not, list it with weight 0."
        elif takes_missing and (texts := sorted(listed - learnt)):
            what = f"{listing(texts)} of {written.name!r} is a text, not a missing value."
            advice = "If it means missing, write nan in its place. If not, give it another name."
        else:
            continue
        yield Assumption("inputs", what, "editing the file", f"{what} {advice}")


if TYPE_CHECKING:
    from fairverify._binding.called import Caller

# A float32, or the point midway between two, has no more significant bits.
_FLOAT32_BITS = 25
_ALWAYS_MISSING = ((True, Points((None,), (Fraction(1),))),)


class Partition(NamedTuple):
    """How a model's input, an attribute or the label divides one of the file's variables."""

    column: str
    # The part of each listed value, and of a missing one. Empty if a called model gets the number.
    parts: Sequence[int] | None = None
    # Otherwise: where the parts meet, and the listed numbers between that are in no part.
    cuts: Sequence[Cut] = ()
    unknown: Sequence[Fraction] = ()

    def on(self, axis: Axis) -> tuple[int, ...]:
        """The part of each of the axis's cells."""
        if self.parts is not None:
            # Nobody is in the axis's cell above its last value.
            return (*self.parts[:-1], *self.parts[:1], *self.parts[-1:])
        lost = {*map(axis.cell_of, self.unknown)}
        return tuple(UNKNOWN if c in lost else p for c, p in enumerate(axis.cells_among(self.cuts)))

    def cells(self, axis: Axis, count: int) -> list[CellSet]:
        """The axis's cells in each of the first parts. That of a missing value is in none."""
        parts = np.array((self.parts or self.on(axis))[:-1])
        return [cell_set(parts == part) for part in range(count)]


# An axis, and the part of each of its cells.
_Placed = tuple[int, tuple[int, ...]]


def declared(dataset: Dataset, requests: Sequence[SensitiveSpec], options: Options) -> Dataset:
    """Adds the exact problem to a dataset of a population file's stand-in rows."""
    file, problem, texts = dataset.table, dataset.problem, options.question.given
    assert isinstance(file, PopulationFile)
    dataset.findings.guesses += missing_texts(file, problem.model, dataset.sources)
    if dataset.called:
        model, inputs = _called_inputs(problem.model, dataset.called, file, options)
    else:
        model, inputs = _read_inputs(dataset, file)
    if merged := [part.column for part in inputs if part.column in file.record.merged]:
        dataset.findings.notes.append(f"In {file.name}, values of {listing(merged)} are merged.")
    given = read_condition(texts, FileScope(file), "--given")
    count_groups({attribute.name: len(attribute.values) for attribute in problem.attributes})
    groups = [_groups(*pair, file) for pair in zip(requests, problem.attributes, strict=True)]

    cuts = defaultdict[int, list[Cut]](list, {index: [] for index in named_columns(given)})
    for column, _, between, unknown in (*inputs, *groups):
        cuts[file.index_of[column]] += [*between, *itertools.product(unknown, (False, True))]
    label = {} if dataset.label is None else {file.index_of[dataset.label]: list[Cut]()}
    axes = Axes(file.variables, label | cuts, given)
    unlabelled = axes.axes
    if file.record.hide_label:
        hidden = file.index_of[file.require(file.record.label or "", "label")]
        if hidden in axes.place and hidden not in cuts:
            blank = replace(axes[hidden], cases=_ALWAYS_MISSING)
            unlabelled = tuple(blank if axis is axes[hidden] else axis for axis in axes.axes)

    def placed(partition: Partition) -> _Placed:
        index = file.index_of[partition.column]
        return axes.place[index], partition.on(axes[index])

    def boxes(partition: Partition, count: int) -> list[Box]:
        index = file.index_of[partition.column]
        return [{axes.place[index]: cells} for cells in partition.cells(axes[index], count)]

    rates: dict[Rate, Box] = {"positive": {}}
    if dataset.label is not None and problem.labels is not None:
        labels = _listed(dataset.label, problem.labels, UNKNOWN, file)
        bad, good = boxes(labels, 2)
        rates |= {"true_positive": good, "false_positive": bad}
    read = tuple(map(placed, inputs))
    by_value = [boxes(p, len(a.values)) for p, a in zip(groups, problem.attributes, strict=True)]
    slices = tuple(_slices(problem.attributes, by_value, read, rates))
    refused = tuple(_refused(model, inputs, read, file))
    exact = DeclaredProblem(model, axes.axes, unlabelled, axes.test(given), read, slices, refused)

    # Other readings are tried on the stand-in rows, so those are held to the condition too.
    problem = replace(problem, given=texts)
    if texts and (meets := file.head().meet(given)).any():
        problem = among(problem, texts, meets)
    return replace(dataset, problem=problem, declared=exact)


def _listed(column: str, by_row: Ints, otherwise: int, file: PopulationFile) -> Partition:
    """Each listed value goes where its stand-in rows went."""
    parts = np.full(len(file[column].points), otherwise)
    parts[file.head().coded(column).codes] = by_row
    return Partition(column, parts.tolist())


def _groups(request: SensitiveSpec, attribute: Attribute, file: PopulationFile) -> Partition:
    """Divides a variable into the groups of one attribute."""
    column = request.column or file.require(request.name, "sensitive")
    if not (written := file[column]).is_continuous:
        return _listed(column, attribute.codes, UNKNOWN, file)
    if not request.edges:
        raise InputError(
            f"{column!r} is continuous, so its groups are bands, as in --sensitive {column}:25,62."
        )
    are_its_bins = request.edges == file.own_edges(column)
    edges = written.edges if are_its_bins else map(as_decimal, request.edges)
    lost = file.head().cells(column)[attribute.codes == UNKNOWN]
    unknown = [*itertools.compress(written.levels, np.isin(written.points, lost))]
    return Partition(column, None, [(edge, False) for edge in edges], unknown)


def _slices(
    attributes: Sequence[Attribute],
    by_value: Sequence[Sequence[Box]],
    inputs: Sequence[_Placed],
    rates: dict[Rate, Box],
) -> Iterator[DeclaredSlice]:
    """Every combination of values, the last attribute varying fastest."""
    for codes in itertools.product(*(range(len(boxes)) for boxes in by_value)):
        box: dict[int, CellSet] = {}
        for boxes, code in zip(by_value, codes, strict=True):
            box |= boxes[code]
        values = {a.name: a.values[code] for a, code in zip(attributes, codes, strict=True)}
        in_model = {
            variable: sum({1 << parts[cell] for cell in members(box[axis])})
            for variable, (axis, parts) in enumerate(inputs)
            if axis in box and parts
        }
        group = Group(codes, values, in_model)
        for rate, label in rates.items():
            both = {axis: label[axis] & box.get(axis, -1) for axis in label}
            yield DeclaredSlice(group, rate, box | both)


def _refused(
    model: Model, inputs: Sequence[Partition], placed: Sequence[_Placed], file: PopulationFile
) -> Iterator[tuple[Box, str]]:
    """The cells on which the model fails, each with the message in case anyone is there."""
    for variable, partition, (axis, parts) in zip(model.variables, inputs, placed, strict=True):
        written, start = file[partition.column], f"In {file.name}, {partition.column!r} can be"
        if written.may_be_missing and not variable.takes_missing:
            yield {axis: 1 << len(parts) - 1}, f"{start} missing, which the model refuses."
        if isinstance(variable, Numeric) or variable.takes_unseen:
            continue
        if (is_unseen := np.array(parts[:-2]) == variable.unseen).any():
            unseen = listing(itertools.compress(written.levels.values(), is_unseen))
            known = f"It knows only {listing(variable.categories)}."
            yield {axis: cell_set(is_unseen)}, f"{start} {unseen}, which the model refuses. {known}"


def _called_inputs(
    outline: Model, caller: "Caller", file: PopulationFile, options: Options
) -> tuple[Model, list[Partition]]:
    """A model with one variable for each of the file's that it gets, and no cuts in its numbers."""
    # Imported here so that a model that is read does not pay for pandas.
    from fairverify._binding.called import cell_caller

    variables, inputs = list[Variable](), list[Partition]()
    for name in dict.fromkeys(source.column for source in caller.sources.values()):
        levels, is_raw = tuple(file[name].levels.values()), file.is_continuous(name)
        variables.append(Numeric(name, (), True) if is_raw else Categorical(name, levels, True))
        inputs.append(Partition(name, () if is_raw else (*range(len(levels)), len(levels) + 1)))

    def frame(cells: CellColumns) -> Any:
        columns = {
            name: file.column(name, drawn.clip(0, len(parts) - 1) if parts else drawn.view(float))
            for (name, parts, *_), drawn in zip(inputs, cells, strict=True)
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
    model = dataset.problem.model
    variables, inputs = list[Variable](), list[Partition]()
    moves: dict[int, tuple[int, Ints | None]] = {}
    for index, variable in enumerate(model.variables):
        written = written_as(variable, file, dataset.sources)
        name, levels = written.name, tuple(written.levels.values())
        if any(partition.column == name for partition in inputs):
            raise InputError(f"The model reads {name!r} through several inputs. Declare each.")
        is_misfit = written.is_text if isinstance(variable, Numeric) else written.is_continuous
        if is_misfit:
            wanted = "numbers" if isinstance(variable, Numeric) else listing(variable.categories)
            raise InputError(f"The model reads {wanted} from {name!r}. List those as its 'values'.")
        if isinstance(variable, Numeric):
            partition = Partition(name, cuts=_cuts(variable, name, file, dataset))
        else:
            partition = _listed(name, dataset.problem.cells[index], variable.missing, file)
        if isinstance(variable, Categorical) and variable.indicators and partition.parts:
            old = [*partition.parts[:-1], variable.unseen, partition.parts[-1]]
            indicators = tuple(variable.indicators[cell] for cell in old)
            variable = Categorical(name, levels, written.may_be_missing, False, indicators)
            partition = Partition(name, [*range(len(levels)), variable.missing])
            moves[index] = index, np.array(old)
        variables.append(variable)
        inputs.append(partition)
    return moved(model, variables, moves), inputs


def _cuts(variable: Numeric, column: str, file: PopulationFile, dataset: Dataset) -> list[Cut]:
    """Where the model parts the real numbers, which is somewhere from each cut to the next float.

    A cast to float32 does so midway between two float32s. Listed values reach the model as floats,
    so they fall on the side of those.
    """
    if (decimals := dataset.reading.decimals) is not None:
        return [(decimals.get((variable.name, c), as_decimal(c)), True) for c in variable.cuts]
    points, cuts = list(file[column].levels), []
    with np.errstate(over="ignore"):
        floats = file[column].points[:-1].astype("f4" if column in file.float32_columns else "f8")
    counts = floats.astype(float).searchsorted(variable.cuts, "right").tolist()
    for low, below in zip(variable.cuts, counts, strict=True):
        high = math.nextafter(low, math.inf)
        if not math.isfinite(low):
            cut = as_decimal(low), True
        elif _is_short(high) and not _is_short(low):
            cut = Fraction(high), False
        else:
            cut = Fraction(low), True
        cut = max(cut, (points[below - 1], True)) if below else cut
        cuts.append(min(cut, (points[below], False)) if below < len(points) else cut)
    return cuts


def _is_short(value: float) -> bool:
    return math.ldexp(math.frexp(value)[0], _FLOAT32_BITS).is_integer() and math.isfinite(value)
