"""Which of the model's classes is the good one, and whether the labels point the same way."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.guess.signs import sounds_bad, sounds_good
from fairverify._binding.guess.spellings import vet_labels
from fairverify._binding.outcomes import row_labels, value_labels
from fairverify._binding.scan import Scan
from fairverify._binding.schema import Certified, ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._models.readers.reading import Reading
from fairverify._options import Options, Question
from fairverify._sources.tables.values import Spelling

# Standard errors. Unrelated labels reach this about once in a thousand tables.
CLEAR = 3.2


def settle_outcome(
    reading: Reading,
    second_class: Callable[[], Bools],
    label: str | None,
    scan: Scan,
    options: Options,
    certified: Certified | None,
    notes: ReadingNotes,
) -> tuple[int, Ints | None]:
    """Give the index of the good class, and each row's label.

    `second_class` says which of `scan.sampled` the model gives its second class.
    """
    question, model = options.question, reading.model
    has_direction = question.lower_is_better or question.higher_is_better
    is_chosen = is_stated = bool(question.positive) or has_direction
    may_infer = not is_chosen and (certified is None or certified.infers_class)
    if question.only_positive is not None:
        model = replace(model, favourable=stated_class(reading, question.only_positive))
    elif has_direction:
        # Scores speak for the second class.
        model = replace(model, favourable=int(question.higher_is_better))
    elif may_infer:
        model = replace(model, favourable=usual_class(model))
    labels, evidence = None, 0.0
    if label is not None:
        coded, second = scan.coded[label], second_class()
        of_value = value_labels(label, question.label_positive, model, scan, notes)
        labels = row_labels(of_value, coded.codes, notes)
        evidence = agreement(second, labels[scan.sampled])
        has_rows = scan.table.has_rows
        evidence = evidence if has_rows or abs(evidence) >= CLEAR else 0
        if may_infer and question.label_positive:
            (named,) = Spelling().match(question.label_positive[:1], model.classes)
            named = named if reading.stores_classes else None
            # 0 and 1 name anything, so they need the rows to overturn the usual class.
            is_word = Spelling().number(question.label_positive[0]) is None
            shown = named if is_word or named == model.favourable else None
            shown = int(evidence > 0) if abs(evidence) >= CLEAR else shown
            # Stand-in rows may raise a doubt, but settle nothing.
            shown = shown if has_rows else named
            is_chosen, is_stated = shown is not None, named is not None and named == shown
            model = model if shown is None else replace(model, favourable=shown)
        if not is_among(label, options.reading.as_is):
            favoured = second == bool(model.favourable)
            codes = coded.codes[scan.sampled]
            notes.guesses += vet_labels(label, coded.values, of_value, codes, favoured)
    agrees = evidence if model.favourable else -evidence
    if question.positive or has_direction:
        _vet_label(model, question, label, agrees, notes)
    else:
        assumed = _assumed_class(model, question, label, agrees, is_chosen=is_chosen)
        notes.guesses += [assumed] if assumed.doubt or not is_stated else []
    return model.favourable, labels


def stated_class(reading: Reading, positive: Value) -> int:
    model, stores_classes = reading.model, reading.stores_classes
    (index,) = Spelling().match([positive], model.classes)
    if index is None:
        hint = "" if stores_classes else " It stores no labels: give --label and --label-positive."
        raise InputError(
            f"--positive {positive!r} is not one of the model's classes, "
            f"{listing(model.classes)}.{hint}"
        )
    return index


def usual_class(model: Model) -> int:
    """The greater of two numbers or truth values. Of two texts, the one listed second."""
    first, second = (Spelling().number(each) for each in model.classes)
    return int(first is None or second is None or not first > second)


def agreement(second: Bools, labels: Ints) -> float:
    """By how many standard errors the second class goes with the favourable label."""
    known = labels != UNKNOWN
    decided, true = second[known].astype(np.float64), labels[known].astype(np.float64)
    if len(true) < 2 or not (spread := decided.std() * true.std()):
        return 0
    return float(
        ((decided * true).mean() - decided.mean() * true.mean()) / spread * len(true) ** 0.5
    )


def _assumed_class(
    model: Model, question: Question, label: str | None, agrees: float, *, is_chosen: bool
) -> Assumption:
    """`agrees` is the agreement of the favourable class with the favourable label."""
    good, other = model.classes[model.favourable], model.classes[1 - model.favourable]
    # With a stated label, only a table too small to tell gets here with any sign against it.
    is_contrary = agrees < 0 if question.label_positive else agrees <= -CLEAR
    doubt = (
        f"{_against(good, label)} One of the two seems upside down. Name the good class with "
        "--positive, and the good label with --label-positive."
    )
    opposite = Alternative(f"{other!r} is the good outcome", {"positive": (other,)})
    # A class such as 1 or "yes" means whatever the label is named after.
    is_bare = Spelling().number(good) is not None or str(good).lower() in ("y", "yes")
    return Assumption(
        "outcome",
        f"The favourable class is {good!r}.",
        "--positive",
        doubt if is_contrary else None,
        alternatives=() if is_chosen else (opposite,),
        is_suspect=sounds_bad(label or "") if is_bare else sounds_bad(good) or sounds_good(other),
    )


def _vet_label(
    model: Model, question: Question, label: str | None, agrees: float, notes: ReadingNotes
) -> None:
    """Holds the labels against a class that was stated."""
    good, other = model.classes[model.favourable], model.classes[1 - model.favourable]
    against = _against(good, label)
    if not question.label_positive and agrees <= -CLEAR:
        doubt = f"{against} The label seems upside down. Name the good one with --label-positive."
        what = f"The favourable label is {good!r}, like the class."
        notes.guesses.append(Assumption("outcome", what, "--label-positive", doubt))
    elif question.label_positive and agrees < 0:
        is_other = Spelling().match(question.label_positive[:1], [other]) == [0]
        if is_other or agrees <= -CLEAR:
            notes.warnings.append(f"{against} Check --positive and --label-positive.")


def _against(good: Value, label: str | None) -> str:
    return f"The model gives class {good!r} mostly to rows whose {label!r} is unfavourable."
