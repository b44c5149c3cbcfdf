"""Which of a column's own decisions is the good one, and whether the labels point the same way."""

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.guess import as_is, is_among
from fairverify._binding.guess.outcome import CLEAR, agreement
from fairverify._binding.guess.signs import sounds_bad
from fairverify._binding.guess.spellings import plain, vet_labels
from fairverify._binding.outcomes import row_labels, value_labels
from fairverify._binding.scan import Scan
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Value
from fairverify._options import Options
from fairverify._sources.tables.values import Spelling

# More groups than this are not each held against the label.
_MOST_GROUPS, _SAMPLED_ROWS = 50, 50_000


def read_decisions(
    scanned: Scan, column: str, selected: Bools | None, options: Options, notes: ReadingNotes
) -> tuple[Floats, tuple[Value, Value]]:
    """Give each row 1 for a good decision, 0 for another or NaN, and name the two kinds."""
    coded, spelling = scanned.coded[column], scanned.table.spelling
    stated = options.question.positive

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
        notes.warnings.append(f"The decisions {listing(others)} all count as unfavourable.")
    of_value = np.array([np.nan if k is None else k in wanted for k in keys], np.float64)
    bad = others[0] if len(others) == 1 else int(0 in wanted)
    good = " or ".join(sorted(map(str, wanted.values())))
    # Labels are matched against the classes, so a number must not stay text.
    first, second = (
        text if isinstance(number, str) else int(number) if number.is_integer() else number
        for text, number in ((bad, key(bad)), (good, key(good, Spelling())))
    )
    return of_value[coded.codes], (first, second)


def read_labels(
    label: str, oriented: Floats, model: Model, scanned: Scan, options: Options, notes: ReadingNotes
) -> Ints:
    """`oriented` has each row's score or decision, with higher as better."""
    coded, rows = scanned.coded[label], scanned.sampled
    of_value = value_labels(label, options.question.label_positive, model, scanned, notes)
    if not is_among(label, options.reading.as_is):
        favoured = _upper_half(oriented[rows])
        notes.guesses += vet_labels(label, coded.values, of_value, coded.codes[rows], favoured)
    return row_labels(of_value, coded.codes, notes)


def vet_direction(
    problem: Problem, oriented: Floats, label: str | None, options: Options, notes: ReadingNotes
) -> None:
    """Note what is unsaid about the good end of a column and its label, and any sign against it."""
    question, column = options.question, problem.model.variables[0].name
    has_decisions = options.decisions.decisions is not None
    settle = "--positive" if has_decisions else "--higher-is-better or --lower-is-better"
    is_stated = bool(question.positive or question.lower_is_better or question.higher_is_better)
    is_settled = is_among(column, options.reading.as_is)
    rows = np.flatnonzero(np.isfinite(oriented))[:: problem.size // _SAMPLED_ROWS + 1]

    def agrees(rows: Ints) -> float:
        labels = problem.labels
        return 0 if labels is None else agreement(_upper_half(oriented[rows]), labels[rows])

    def unsaid(what: str, settle: str, other: Alternative, *, is_suspect: bool) -> None:
        assumed = Assumption("outcome", what, settle, alternatives=(other,), is_suspect=is_suspect)
        notes.guesses.append(assumed)

    evidence, (bad, good) = agrees(rows), problem.model.classes
    # Labels that clearly go the same way settle the one by the other.
    is_linked, is_against = evidence >= CLEAR, evidence <= -CLEAR
    is_shown = (is_linked and question.label_positive) or (is_settled and not has_decisions)
    if not (is_stated or is_shown):
        labels = {"label_positive": (0,)} if is_linked else {}
        what = f"A high {column!r} is good."
        other = Alternative("a low one is", {"lower_is_better": True, **labels})
        if has_decisions:
            what = "The favourable decision is 1."
            other = Alternative("it is the other", {"positive": (bad,)})
        # An amount is as likely to be a price as a wage.
        signs = (
            is_against,
            sounds_bad(column),
            sounds_bad(label or ""),
            options.decisions.amounts is not None,
        )
        unsaid(what, settle, other, is_suspect=any(signs))
    if label and not (question.label_positive or is_linked):
        other = Alternative("it is the other", {"label_positive": (bad,)})
        is_suspect = is_against or sounds_bad(label)
        unsaid(
            f"The favourable label is {good!r}.", "--label-positive", other, is_suspect=is_suspect
        )

    against = ["the table"] if is_against else []
    for attribute in problem.attributes if label and not has_decisions and not against else ():
        codes, values = attribute.codes[rows], attribute.values[:_MOST_GROUPS]
        found = (v for code, v in enumerate(values) if agrees(rows[codes == code]) <= -CLEAR)
        against += [f"{attribute.name}={value}" for value in found]
    if against and not is_settled:
        sign = (
            f"In {against[0]}, {column!r} runs against {label!r}: those whom it favours more often "
            "have an unfavourable label. One of the two seems upside down."
        )
        what = f"{column!r} and {label!r} are both read the right way up."
        doubt = f"{sign} Check {settle}, and --label-positive, or else pass {as_is([column])}."
        if is_stated and (question.label_positive or not is_against):
            notes.warnings.append(sign)
        else:
            notes.guesses.append(Assumption("outcome", what, settle, doubt))


def _upper_half(values: Floats) -> Bools:
    """The rows above the median or, where most share the best value, those that have it."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values), np.bool_)
    middle = np.median(known)
    upper: Bools = values > middle if known.max() > middle else values == middle
    return upper
