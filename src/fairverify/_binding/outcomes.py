"""True labels and row weights."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress

import numpy as np

from fairverify._binding.scan import Scan
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import BigInts, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._options import Options
from fairverify._sources.tables.values import Spelling


def favourable_label(model: Model, label_positive: Sequence[Value]) -> str:
    """Name the good labels, in text that is the same for `True`, `1` and `"1.0"`."""
    values = label_positive or [model.classes[model.favourable]]
    return " or ".join(value_text(_plain(value)) for value in values)


def _plain(value: Value) -> Value:
    number = Spelling().number(value)
    return value if number is None or math.isnan(number) else number


def value_labels(column: str, positives: Sequence[Value], model: Model, scan: Scan) -> Ints:
    """Give each distinct value 1 for the favourable outcome, 0 for another, or UNKNOWN."""
    values, spelling = scan.coded[column].values, scan.table.spelling
    for positive in positives:
        if set(spelling.match(values, [positive, _plain(positive)])) == {None}:
            raise InputError(
                f"--label-positive {positive!r} never occurs in {column!r}, which holds "
                f"{listing(values)}."
            )
    classes = np.array(spelling.match(values, model.classes), np.float64)
    is_class, is_missing = ~np.isnan(classes), np.array([*map(spelling.is_missing, values)])
    is_good = classes == model.favourable
    if positives:
        hits = spelling.match(values, [*positives, *map(_plain, positives)])
        is_good = np.array([hit is not None for hit in hits])
    elif strangers := listing(compress(values, ~is_class & ~is_missing)):
        known = "the outcomes" if isinstance(model, RecordedModel) else "the model's classes"
        raise InputError(
            f"The label column {column!r} holds {strangers}, but {known} are "
            f"{listing(model.classes)}. Name the favourable label with --label-positive."
        )
    if not (is_known := is_good | is_class | ~is_missing).any():
        raise InputError(f"The label column {column!r} is empty in {scan.table.name}.")
    return np.where(is_known, is_good, UNKNOWN).astype(np.int8)


def read_weights(column: str, scan: Scan, options: Options) -> BigInts:
    """Read each row's weight as the decimal that it prints as, scaled to a whole number."""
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
