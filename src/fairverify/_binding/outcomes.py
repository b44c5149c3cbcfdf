"""True labels and row weights."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fairverify._binding.scan import Scan
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import BigInts, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._options import Options
from fairverify._sources.tables.values import Spelling


def favourable_label(model: Model, label_positive: Sequence[Value]) -> str:
    """Names the good labels, in text that is the same for `True`, `1` and `"1.0"`."""
    values = label_positive or [model.classes[model.favourable]]
    return " or ".join(value_text(_plain(value)) for value in values)


def _plain(value: Value) -> Value:
    number = Spelling().number(value)
    return value if number is None or math.isnan(number) else number


def value_labels(
    column: str, label_positive: Sequence[Value], model: Model, scan: Scan, findings: ReadingNotes
) -> list[int | None]:
    """For each distinct value: 1 for the favourable outcome, 0 for the other, None if unknown."""
    coded, spelling = scan.coded[column], scan.table.spelling
    classes = spelling.match(coded.values, model.classes)
    if not label_positive:
        labels = [None if at is None else int(at == model.favourable) for at in classes]
    else:
        labels = _against_values(column, label_positive, classes, scan, findings)
    strangers = [
        value
        for value, label in zip(coded.values, labels, strict=True)
        if label is None and not spelling.is_missing(value)
    ]
    if strangers:
        known = "the outcomes" if isinstance(model, RecordedModel) else "the model's classes"
        raise InputError(
            f"The label column {column!r} holds {listing(strangers)}, but {known} are "
            f"{listing(model.classes)}. Name the favourable label with --label-positive."
        )
    if labels.count(None) == len(labels):
        raise InputError(f"The label column {column!r} is empty in {scan.table.name}.")
    return labels


def row_labels(labels: Sequence[int | None], codes: Ints, findings: ReadingNotes) -> Ints:
    result = np.array([UNKNOWN if each is None else each for each in labels], np.int8).take(codes)
    if unknown := int((result == UNKNOWN).sum()):
        findings.warnings.append(
            f"The label is missing in {findings.rows(unknown)}, counted in the positive rate only."
        )
    return result


def _against_values(
    column: str,
    positives: Sequence[Value],
    classes: list[int | None],
    scan: Scan,
    findings: ReadingNotes,
) -> list[int | None]:
    values, spelling = scan.coded[column].values, scan.table.spelling
    for positive in positives:
        if set(spelling.match(values, [positive, _plain(positive)])) == {None}:
            raise InputError(
                f"--label-positive {positive!r} never occurs in {column!r}, which holds "
                f"{listing(values)}."
            )
    wanted = [*positives, *map(_plain, positives)]
    labels = [
        1 if hit is not None else None if known is None and spelling.is_missing(value) else 0
        for value, hit, known in zip(values, spelling.match(values, wanted), classes, strict=True)
    ]
    if labels.count(0) > 1:
        others = [value for value, label in zip(values, labels, strict=True) if label == 0]
        findings.warnings.append(f"The labels {listing(others)} all count as unfavourable.")
    return labels


def read_weights(column: str, scan: Scan, options: Options) -> BigInts:
    """Each row's weight, read as the decimal that it prints as and scaled to a whole number."""
    coded = scan.coded[column]
    printed = np.float32 if column in scan.table.float32_columns else float
    ratios = []
    for code, value in enumerate(coded.values):
        number = scan.table.spelling.number(value)
        if number is None or not 0 <= number < math.inf:
            found = "is empty" if value is None else f"holds {value!r}"
            raise InputError(
                f"{scan.table.place(int((coded.codes == code).argmax()))}: the weight column "
                f"{column!r} {found}. Weights must be finite numbers, and not negative."
            )
        ratios.append(Decimal(str(printed(number))).as_integer_ratio())
    if not any(numerator for numerator, _ in ratios):
        raise InputError(f"Every weight in {column!r} is 0, so nobody is left to compare.")
    scale = math.lcm(*{denominator for _, denominator in ratios})
    if scale > 1 and options.question.count is not None:
        raise InputError(f"--count takes whole numbers, and {column!r} has others. Use --weight.")
    whole = [numerator * (scale // denominator) for numerator, denominator in ratios]
    return np.array(whole, object).take(coded.codes)
