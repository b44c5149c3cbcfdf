"""A table that holds its own scores or decisions, in place of a model."""

from dataclasses import replace

import numpy as np

from fairverify._binding.blocks import named_blocks
from fairverify._binding.dataset import Dataset, Inputs
from fairverify._binding.given import among, rows_meeting
from fairverify._binding.guess import refuse_guesses
from fairverify._binding.guess.recorded import read_decisions, read_labels
from fairverify._binding.load import bind_groups
from fairverify._binding.outcomes import favourable_label, read_weights
from fairverify._binding.roles import open_roles, require_label, scan_roles
from fairverify._binding.scan import Visitor
from fairverify._binding.schema import ReadingNotes, Schema
from fairverify._errors import InputError
from fairverify._files import file_name
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import ONE_TREE, Model
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Numeric
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Table

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100


def load_recorded(data: object, options: Options) -> tuple[Dataset, Floats]:
    """With each row's score as it is written, or else 1 for a favourable decision and 0."""
    require_label(options.question.label, options)
    data = reusable(data)
    notes, roles = ReadingNotes(notes=[*options.notes]), open_roles(data, options)
    table, column, given = roles.table, roles.recorded, options.question.given
    assert column is not None
    selected = rows_meeting(given, roles.table, notes) if given else None
    kind = "decision" if options.decisions.scores is None else "score"
    model = Model("column", f"the {kind}s in the column {column!r}", (0, 1), (), (), (), ONE_TREE)
    if kind == "score":
        pieces: list[Floats] = []
        visitor = Visitor([column], [], lambda batch, _: pieces.append(batch.numbers(column)))
        scanned = scan_roles((), {}, roles, visitor)
        values = np.concatenate(pieces)
        pieces.clear()
    else:
        scanned = scan_roles((), {}, roles, Visitor([column], [column], lambda *_: None))
        values, classes = read_decisions(scanned, column, selected, options, notes)
        model = replace(model, classes=classes)
    _refuse_gaps(table, column, kind, values, selected)

    blocks = named_blocks(roles.blocks, scanned)
    attributes = tuple(bind_groups(roles, blocks, [], scanned, options, notes))
    labels = label_positive = None
    if roles.label is not None:
        labels = read_labels(roles.label, column, values, model, scanned, options, notes)
        label_positive = favourable_label(model, options.question.label_positive)
    weights = None if roles.weight is None else read_weights(roles.weight, scanned)
    notes.notes[:0] = table.notes
    refuse_guesses(notes.guesses, strict=options.reading.strict)
    if options.is_other_reading:
        notes.drop_alternatives()

    # A problem takes its size from its cells, so the column stands as a variable of one cell.
    model = replace(model, variables=(Numeric(column, ()),))
    problem = Problem(model, [np.zeros(len(values), np.int8)], attributes, labels, weights)
    if selected is not None:
        problem = among(problem, given, selected)
    is_chosen = kind == "score" or bool(options.question.positive)
    dataset = Dataset(
        problem=problem,
        reading=Reading(model, ()),
        model_name=None,
        table_name=file_name(data),
        table=table,
        schema=Schema({}, (), {}, is_chosen),
        inputs=Inputs(model, {}, problem, table),
        label=roles.label,
        label_positive=label_positive,
        weight=roles.weight,
        threshold=None,
        findings=notes,
        scores=lambda: None,
        read_options=ReadOptions(),
        again=lambda other: load_recorded(data, other)[0],
    )
    return dataset, values


def _refuse_gaps(
    table: Table, column: str, kind: str, values: Floats, selected: Bools | None
) -> None:
    """Leaving such rows out unasked could hide those who were turned away unscored."""
    lacking = ~(np.abs(values) <= _LARGEST_SCORE) & (True if selected is None else selected)
    if lacking.any():
        row = int(lacking.argmax())
        found = "has no value" if np.isnan(values[row]) else f"holds {values[row]}"
        needed = "number of ordinary size" if kind == "score" else kind
        raise InputError(
            f"{table.place(row)}: the {kind} column {column!r} {found}. Every row needs a {needed}."
            " Fill it in, or leave such rows out with --given."
        )
