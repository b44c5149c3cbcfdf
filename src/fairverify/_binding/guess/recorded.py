"""Which of a column's own decisions is the good one, and whether the labels point the same way."""

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.guess.outcome import CLEAR, agreement
from fairverify._binding.guess.spellings import plain, vet_labels
from fairverify._binding.outcomes import row_labels, value_labels
from fairverify._binding.scan import Scan
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.variables import Value
from fairverify._options import Options
from fairverify._sources.tables.values import Spelling


def read_decisions(
    scanned: Scan, column: str, selected: Bools | None, options: Options, notes: ReadingNotes
) -> tuple[Floats, tuple[Value, Value]]:
    coded, spelling, stated = (
        scanned.coded[column],
        scanned.table.spelling,
        options.question.only_positive,
    )
    positive = 1 if stated is None else stated

    def key(value: Value, spelling: Spelling = spelling) -> float | str:
        """The same for `Yes` and `yes`, and for `1`, `1.0` and `True`."""
        number = spelling.number(value)
        return plain(value) if number is None or number != number else number

    keys = [
        key(each) if each is not None and spelling.is_answer(each) else None
        for each in coded.values
    ]
    held = range(len(keys)) if selected is None else np.unique(coded.codes[selected]).tolist()
    distinct = {keys[at]: coded.values[at] for at in held if keys[at] is not None}
    wanted = key(positive, Spelling())
    others = [value for own, value in distinct.items() if own != wanted and value is not None]
    # A column of nothing but refusals is a result. Otherwise the favourable decision must occur.
    is_all_refused = len(distinct) < 2 and (stated is not None or set(distinct) <= {0})
    if (wanted not in distinct and not is_all_refused) or (stated is None and len(distinct) > 2):
        lacking = "" if stated is None else f"--positive {stated!r} never occurs. "
        raise InputError(
            f"{lacking}The decision column {column!r} holds {listing(distinct.values())}. Name the "
            "favourable decision with --positive or, if these are scores, use --scores."
        )
    if stated is None:
        notes.guesses.append(Assumption("outcome", "The favourable decision is 1.", "--positive"))
    if len(others) > 1:
        notes.warnings.append(f"The decisions {listing(others)} all count as unfavourable.")
    of_value = np.array([np.nan if own is None else own == wanted for own in keys], np.float64)
    # Labels are matched against the classes, so a number must not stay text.
    other = others[0] if len(others) == 1 else int(wanted == 0)
    first, second = (
        own if isinstance(number, str) else int(number) if number.is_integer() else number
        for own, number in ((other, key(other)), (positive, wanted))
    )
    return of_value[coded.codes], (first, second)


def read_labels(
    label: str,
    column: str,
    values: Floats,
    model: Model,
    scanned: Scan,
    options: Options,
    notes: ReadingNotes,
) -> Ints:
    """The labels, with a doubt if they run against the scores or decisions."""
    roles, as_is, coded = options.question, options.reading.as_is, scanned.coded[label]
    of_value = value_labels(label, roles.label_positive, model, scanned, notes)
    labels = row_labels(of_value, coded.codes, notes)
    rows = scanned.sampled[np.isfinite(values[scanned.sampled])]
    if not len(rows):
        return labels
    own = -values[rows] if options.question.lower_is_better else values[rows]
    favoured = own > 0 if options.decisions.scores is None else own > np.median(own)
    if options.decisions.scores is not None and not favoured.any():
        # Most rows share the best score.
        favoured = own == own.max()
    if not is_among(label, as_is):
        notes.guesses += vet_labels(label, coded.values, of_value, coded.codes[rows], favoured)
    if agreement(favoured, labels[rows]) > -CLEAR or is_among(column, as_is):
        return labels
    option = "--positive" if options.decisions.scores is None else "--lower-is-better"
    doubt = (
        f"Those whom {column!r} favours more often have an unfavourable {label!r}. One of the two "
        f"seems upside down. Check {option} and --label-positive, or else pass --as-is {column}."
    )
    if roles.label_positive and (roles.positive or options.question.lower_is_better):
        notes.warnings.append(doubt)
    else:
        what = f"{column!r} and {label!r} are both read the right way up."
        notes.guesses.append(Assumption("outcome", what, f"{option} and --label-positive", doubt))
    return labels
