"""A table that holds its own scores, amounts or decisions, in place of a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from fairverify._binding.bind import bind, named, open_pairing
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess import plain
from fairverify._binding.guess.outcome import as_class
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import RecordedModel
from fairverify._ir.variables import Numeric, Value
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling, as_value

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100
_FIRST_VALUES = 200


def load_recorded(data: object, options: Options) -> Dataset:
    """Load it. Its `scores` are the numbers as written, and its `chances` the good decisions."""
    pairing = open_pairing(data := reusable(data), options)
    table, column, source = pairing.roles.table, pairing.roles.recorded, options.decisions
    assert column is not None
    classes: tuple[Value, Value] = (0, 1)
    if source.decisions is None:
        kind = "amount" if source.scores is None else "score"
        # Controls are read in the same pass, since parsing the table is most of the work.
        controls = filter(None, map(table.find, options.audit.control))
        floats = [column, *(name for name in controls if _holds_numbers(table, name))]
        scanned = pairing.roles.scan(floats=floats)
        dtype = "float32" if column in table.float32_columns else "float64"
        scores = values = scanned.floats[column].astype(dtype, copy=False)
    else:
        kind, scanned, scores = "decision", pairing.roles.scan(also=[column]), None
        values, classes = _read_decisions(scanned, column, pairing)
    refuse_gaps(table, column, kind, values, pairing.roles.selected)

    model = RecordedModel(f"the {kind}s in the column {column!r}", classes, (), column=column)
    merits = -values if options.question.lower_is_better else values
    dataset = bind(replace(pairing, reading=Reading(model, ()), decided=merits, scanned=scanned))
    # The column stands as a variable, by which messages can name it.
    model = replace(model, variables=(Numeric(column, ()),))
    problem = replace(dataset.problem, model=model, chances=(values == 1) & (scores is None))
    dataset = replace(
        dataset, problem=problem, threshold=None, scores=lambda: scores, numbers=scanned.floats
    )
    return named(dataset, None, data, options, partial(load_recorded, data))


def _read_decisions(
    scanned: Scan, column: str, pairing: Pairing
) -> tuple[Floats, tuple[Value, Value]]:
    """Give each row 1 for a good decision, 0 for another or NaN, and name the two kinds."""
    coded, spelling = scanned.coded[column], scanned.table.spelling
    stated, selected = pairing.options.question.positive, pairing.roles.selected
    keys = [_key(value, spelling) for value in coded.values]
    codes = range(len(keys)) if selected is None else np.unique(coded.codes[selected]).tolist()
    held = {keys[code]: str(coded.values[code]) for code in codes if keys[code] is not None}
    wanted = {_key(value, Spelling()): value for value in stated or [1]}
    # A column of nothing but refusals is a result. Otherwise each favourable decision must occur.
    is_all_refused = len(held) < 2 and (stated or set(held) <= {0})
    absent = [value for key, value in wanted.items() if key not in keys and not is_all_refused]
    if absent or (not stated and len(held) > 2):
        lacking = f"--positive {absent[0]!r} never occurs. " if stated else ""
        raise InputError(
            f"{lacking}The decision column {column!r} holds {listing(held.values())}. Name the "
            "favourable decision with --positive or, if these are scores, use --scores."
        )
    others = [value for key, value in held.items() if key not in wanted]
    if len(others) > 1:
        pairing.findings.warnings += [f"The decisions {listing(others)} all count as unfavourable."]
    bad = as_class(others[0], spelling) if len(others) == 1 else int(0 in wanted)
    good = as_class(" or ".join(sorted(map(str, wanted.values()))), Spelling())
    of_value = np.array([np.nan if key is None else key in wanted for key in keys], np.float64)
    return of_value[coded.codes], (bad, good)


def _key(value: Value | None, spelling: Spelling) -> Value | None:
    """Give the same key for `Yes` and `yes`, and for `1`, `1.0` and `True`. None if missing."""
    if value is None or not spelling.is_answer(value):
        return None
    return plain(key) if isinstance(key := as_class(value, spelling), str) else key


def _holds_numbers(table: Table, column: str) -> bool:
    """Whether most of its first values are numbers, so that text among them is a mistake."""
    first = np.asarray(table.head().stored(column)[:_FIRST_VALUES]).tolist()
    numbers = [table.spelling.number(as_value(cell)) for cell in first]
    return numbers.count(None) < sum(number == number for number in numbers if number is not None)


def refuse_gaps(
    table: Table, column: str, kind: str, values: Floats, selected: Bools | None
) -> None:
    """Stop at a row without a value. Leaving it out could hide those turned away unscored."""
    is_given = np.abs(values, dtype=np.float64) <= _LARGEST_SCORE
    lacking = ~is_given if selected is None else selected & ~is_given
    if lacking.any():
        row = int(lacking.argmax())
        found = "has no value" if np.isnan(values[row]) else f"holds {values[row]}"
        needed = kind if kind == "decision" else "number of ordinary size"
        raise InputError(
            f"{table.place(row)}: the {kind} column {column!r} {found}. Every row needs a {needed}."
            " Fill it in, or leave such rows out with --given."
        )
