"""A table that holds its own scores, amounts or decisions, in place of a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from fairverify._binding.bind import Binding, bind, named
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.signs import plain
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan, Visitor
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import RecordedModel
from fairverify._ir.variables import Numeric, Value
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.tables.opening import reusable
from fairverify._sources.tables.table import Batch, Table
from fairverify._sources.tables.values import Spelling, as_value

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100
_FIRST_VALUES = 200


def load_recorded(data: object, options: Options) -> Dataset:
    """Load it. Its `scores` are the numbers as written, and its `chances` the good decisions."""
    binding = Binding(data := reusable(data), options)
    table, column, source = binding.roles.table, binding.roles.recorded, options.decisions
    assert column is not None
    classes: tuple[Value, Value] = (0, 1)
    if source.decisions is None:
        kind = "amount" if source.scores is None else "score"
        scanned, numbers = _read_numbers(column, binding)
        is_narrow = column in table.float32_columns
        scores = values = numbers[column].astype("f4" if is_narrow else "f8", copy=False)
    else:
        kind, scanned, numbers, scores = "decision", binding.scan(also=[column]), {}, None
        values, classes = _read_decisions(scanned, column, binding)
    refuse_gaps(table, column, kind, values, binding.selected)

    model = RecordedModel(f"the {kind}s in the column {column!r}", classes, (), column=column)
    merits = -values if options.question.lower_is_better else values
    pairing = Pairing(binding.roles, options, Reading(model, ()), decided=merits, scanned=scanned)
    dataset = bind(pairing, binding)
    # The column stands as a variable, by which messages can name it.
    model = replace(model, variables=(Numeric(column, ()),))
    problem = replace(dataset.problem, model=model, chances=(values == 1) & (scores is None))
    dataset = replace(
        dataset, problem=problem, threshold=None, scores=lambda: scores, numbers=numbers
    )
    return named(dataset, None, data, options, partial(load_recorded, data))


def _read_numbers(column: str, binding: Binding) -> tuple[Scan, dict[str, Floats]]:
    """Read the column and the controls in the one pass, since parsing is most of the work."""
    table = binding.roles.table
    controls = filter(None, map(table.find, binding.options.audit.control))
    wanted = [column, *(name for name in controls if _holds_numbers(table, name))]
    pieces: dict[str, list[Floats]] = {name: [] for name in wanted}

    def visit(batch: Batch, _: object) -> None:
        for name, parts in pieces.items():
            parts.append(batch.numbers(name))

    scanned = binding.scan(visitor=Visitor(wanted, [], visit))
    return scanned, {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}


def _read_decisions(
    scanned: Scan, column: str, binding: Binding
) -> tuple[Floats, tuple[Value, Value]]:
    """Give each row 1 for a good decision, 0 for another or NaN, and name the two kinds."""
    coded, spelling = scanned.coded[column], scanned.table.spelling
    stated, selected = binding.options.question.positive, binding.selected

    def key(value: Value, spelling: Spelling = spelling) -> float | str:
        """The same for `Yes` and `yes`, and for `1`, `1.0` and `True`."""
        number = spelling.number(value)
        return plain(value) if number is None or number != number else number

    keys = [key(v) if v is not None and spelling.is_answer(v) else None for v in coded.values]
    held = range(len(keys)) if selected is None else np.unique(coded.codes[selected]).tolist()
    distinct = {keys[code]: coded.values[code] for code in held if keys[code] is not None}
    wanted = {key(value, Spelling()): value for value in stated or [1]}
    others = [v for known, v in distinct.items() if known not in wanted and v is not None]
    # A column of nothing but refusals is a result. Otherwise each favourable decision must occur.
    is_all_refused = len(distinct) < 2 and (stated or set(distinct) <= {0})
    absent = [value for known, value in wanted.items() if known not in keys and not is_all_refused]
    if absent or (not stated and len(distinct) > 2):
        lacking = f"--positive {absent[0]!r} never occurs. " if stated else ""
        raise InputError(
            f"{lacking}The decision column {column!r} holds {listing(distinct.values())}. Name the "
            "favourable decision with --positive or, if these are scores, use --scores."
        )
    if len(others) > 1:
        binding.findings.warnings += [f"The decisions {listing(others)} all count as unfavourable."]
    of_value = np.array([np.nan if k is None else k in wanted for k in keys], np.float64)
    bad = others[0] if len(others) == 1 else int(0 in wanted)
    good = " or ".join(sorted(map(str, wanted.values())))
    # Labels are matched against the classes, so a number must not stay text.
    first, second = (
        text if isinstance(number, str) else int(number) if number.is_integer() else number
        for text, number in ((bad, key(bad)), (good, key(good, Spelling())))
    )
    return of_value[coded.codes], (first, second)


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
