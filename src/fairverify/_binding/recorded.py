"""A table that holds its own scores, amounts or decisions, in place of a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from fairverify._binding.blocks import named_blocks
from fairverify._binding.dataset import Dataset, Inputs
from fairverify._binding.given import among, rows_meeting
from fairverify._binding.guess import refuse_guesses
from fairverify._binding.guess.recorded import read_decisions, read_labels, vet_direction
from fairverify._binding.load import bind_groups
from fairverify._binding.outcomes import favourable_label, read_weights
from fairverify._binding.roles import open_roles, require_label, scan_roles
from fairverify._binding.scan import Visitor
from fairverify._binding.schema import ReadingNotes, Schema
from fairverify._errors import InputError
from fairverify._files import file_name
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import RecordedModel
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Numeric
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Batch, Table
from fairverify._sources.tables.values import as_value

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100
_FIRST_VALUES = 200


def load_recorded(data: object, options: Options) -> Dataset:
    """Its `scores` are the column's numbers as written, and its `chances` the good decisions."""
    require_label(options.question.label, options)
    data = reusable(data)
    notes, roles = ReadingNotes(notes=[*options.notes]), open_roles(data, options)
    table, column, given = roles.table, roles.recorded, options.question.given
    assert column is not None
    selected = rows_meeting(given, roles.table, notes) if given else None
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

        scanned = scan_roles((), {}, roles, Visitor(wanted, [], visit))
        numbers = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
        values = numbers[column]
        if column in table.float32_columns:
            values = values.astype(np.float32)
    else:
        scanned = scan_roles((), {}, roles, Visitor([column], [column], lambda *_: None))
        values, classes = read_decisions(scanned, column, selected, options, notes)
        model = replace(model, classes=classes)
    refuse_gaps(table, column, kind, values, selected)

    blocks = named_blocks(roles.blocks, scanned)
    attributes = tuple(bind_groups(roles, blocks, [], scanned, options, notes))
    oriented = -values if options.question.lower_is_better else values
    labels = label_positive = None
    if roles.label is not None:
        labels = read_labels(roles.label, oriented, model, scanned, options, notes)
        label_positive = favourable_label(model, options.question.label_positive)
    weights = None if roles.weight is None else read_weights(roles.weight, scanned, options)

    # The column stands as a variable, by which messages can name it.
    model = replace(model, variables=(Numeric(column, ()),))
    favoured = values == 1 if kind == "decision" else np.zeros(len(values), np.bool_)
    is_counted = options.question.count is not None
    problem = Problem(model, [], attributes, labels, weights, (), None, favoured, is_counted)
    if selected is not None:
        problem = among(problem, given, selected)
    vet_direction(problem, oriented, roles.label, options, notes)
    notes.notes[:0] = table.notes
    refuse_guesses(notes.guesses, strict=options.reading.strict)
    if options.is_other_reading:
        notes.drop_alternatives()
    return Dataset(
        problem=problem,
        reading=Reading(model, ()),
        model_name=None,
        table_name=file_name(data),
        table=table,
        schema=Schema({}, (), {}, True),
        inputs=Inputs(model, {}, problem, table),
        label=roles.label,
        label_positive=label_positive,
        weight=roles.weight,
        threshold=None,
        findings=notes,
        scores=lambda: None if kind == "decision" else values,
        read_options=ReadOptions(),
        again=partial(load_recorded, data),
        numbers=numbers,
    )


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
