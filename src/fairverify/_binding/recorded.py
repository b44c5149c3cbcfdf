"""A table that holds its own scores, amounts or decisions, in place of a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from fairverify._binding.bind import Binding, named
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.recorded import read_decisions, read_labels, vet_direction
from fairverify._binding.scan import Visitor
from fairverify._binding.schema import Schema
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import RecordedModel
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Numeric
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Batch, Table
from fairverify._sources.tables.values import as_value

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100
_FIRST_VALUES = 200


def load_recorded(data: object, options: Options) -> Dataset:
    """Its `scores` are the column's numbers as written, and its `chances` the good decisions."""
    binding = Binding(data := reusable(data), options)
    roles, notes, selected = binding.roles, binding.findings, binding.selected
    table, column = roles.table, roles.recorded
    assert column is not None
    source, kind = options.decisions, "decision"
    if source.decisions is None:
        kind = "amount" if source.scores is None else "score"
    model = RecordedModel(f"the {kind}s in the column {column!r}", (0, 1), (), column=column)
    numbers = {}
    if kind != "decision":
        # Controls are read in the same pass, since parsing the table is most of the work.
        controls = filter(None, map(table.find, options.audit.control))
        wanted = [column, *(name for name in controls if _holds_numbers(table, name))]
        pieces: dict[str, list[Floats]] = {name: [] for name in wanted}

        def visit(batch: Batch, _: object) -> None:
            for name, parts in pieces.items():
                parts.append(batch.numbers(name))

        scanned = binding.scan(visitor=Visitor(wanted, [], visit))
        numbers = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
        values = numbers[column]
        if column in table.float32_columns:
            values = values.astype(np.float32)
    else:
        scanned = binding.scan(also=[column])
        values, classes = read_decisions(scanned, column, selected, options, notes)
        model = replace(model, classes=classes)
    refuse_gaps(table, column, kind, values, selected)

    attributes = tuple(binding.groups(scanned))
    oriented = -values if options.question.lower_is_better else values
    label = roles.label
    labels = read_labels(label, oriented, model, scanned, options, notes) if label else None
    # The column stands as a variable, by which messages can name it.
    model = replace(model, variables=(Numeric(column, ()),))
    favoured = values == 1 if kind == "decision" else np.zeros(len(values), np.bool_)
    problem = binding.weighed(Problem(model, [], attributes, labels, chances=favoured), scanned)
    vet_direction(problem, oriented, label, options, notes)
    dataset = binding.dataset(Reading(model, ()), problem, Schema({}, (), {}))
    scores = None if kind == "decision" else values
    dataset = replace(dataset, threshold=None, scores=lambda: scores, numbers=numbers)
    return named(dataset, None, data, options, partial(load_recorded, data))


def _holds_numbers(table: Table, column: str) -> bool:
    """Whether most of its first values are numbers, so that text among them is a mistake."""
    first = np.asarray(table.head().stored(column)[:_FIRST_VALUES]).tolist()
    numbers = [table.spelling.number(as_value(cell)) for cell in first]
    return numbers.count(None) < sum(number == number for number in numbers if number is not None)


def refuse_gaps(
    table: Table, column: str, kind: str, values: Floats, selected: Bools | None
) -> None:
    """Leaving such rows out unasked could hide those who were turned away unscored."""
    lacking = ~(np.abs(values, dtype=np.float64) <= _LARGEST_SCORE) & (
        True if selected is None else selected
    )
    if lacking.any():
        row = int(lacking.argmax())
        found = "has no value" if np.isnan(values[row]) else f"holds {values[row]}"
        needed = kind if kind == "decision" else "number of ordinary size"
        raise InputError(
            f"{table.place(row)}: the {kind} column {column!r} {found}. Every row needs a {needed}."
            " Fill it in, or leave such rows out with --given."
        )
