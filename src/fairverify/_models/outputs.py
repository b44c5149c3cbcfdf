"""A called model's output of several columns: which is the decision, and which class's score."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairverify._errors import InputError, listing
from fairverify._ir.variables import Value
from fairverify._models.readers.features import printed_as
from fairverify._models.readers.reading import Call, OpaqueModel
from fairverify._sources.tables.columns import is_a
from fairverify._sources.tables.values import Spelling, as_value

_WORD = re.compile(r"[^\W\d_]+|-?\d+(?:\.\d+)?|.")
_DECISION = re.compile(r"(y_?)?pred(ict(ed|ion)?)?s?|(\w+_)?(label|class|decision|outcome)", re.I)


def as_frame(returned: Any) -> Any:
    """Any table with named columns as a pandas frame. All else stays as it is."""
    if is_a(returned, "polars", "DataFrame"):
        returned = returned.to_dict(as_series=False)
    are_records = isinstance(returned, list) and returned and isinstance(returned[0], Mapping)
    return pd.DataFrame(returned) if are_records or isinstance(returned, Mapping) else returned


def in_order(classes: Collection[Value]) -> list[Value]:
    return sorted(classes, key=lambda label: (isinstance(label, str), label))


def pick_decision(
    model: OpaqueModel, returned: Any, inputs: Collection[str], positive: Sequence[Value]
) -> None:
    """Make the model give one column for its decision, given what it returned for some rows."""
    table = pd.DataFrame(returned).drop(columns=[*inputs], errors="ignore").infer_objects()
    named = [name for name in table if _DECISION.fullmatch(str(name))]
    scores = [name for name in table.select_dtypes("floating") if name not in named]
    if len(scores) > 1 and not np.allclose(table[scores].sum(axis=1), 1, atol=0.01):
        scores = []
    few = max(len(scores), 2)
    unnamed = [
        name for name in table.select_dtypes(exclude="floating") if table[name].nunique() <= few
    ]
    decisions, whole = named or unnamed, model.predict
    if len(decisions) != 1 and len(scores) < 2:
        raise InputError(
            f"The model returns the columns {listing(table.columns)}, and it is not clear which "
            "one decides. Wrap it in a function that returns that column."
        )
    if len(decisions) != 1:
        name_scores(model, whole, scores, positive)
        return
    decided, model.predict = table[decisions[0]], _columns(whole, decisions[0])
    seen = in_order({label for label in map(as_value, decided) if label is not None})
    if model.probabilities is None and len(scores) > 1:
        if None not in Spelling().match(seen, [*model.classes] or _classes_named(scores)):
            name_scores(model, whole, scores, positive)
    elif model.probabilities is None and len(scores) == 1 and len(seen) == 2:
        # One score may be that of either class, or of whichever was predicted.
        first, second = (table[scores[0]][decided == label] for label in seen)
        if first.max() <= second.min():
            model.probabilities, model.classes = _columns(whole, scores), seen


def name_scores(
    model: OpaqueModel, function: Call, names: Sequence[Any], positive: Sequence[Value]
) -> None:
    """Make these columns of `function` the model's probabilities, in its classes' order."""
    meant = _classes_named(names)
    # A threshold cuts the second class's score, and words have no order of their own.
    classes = model.classes or sorted(
        in_order(meant), key=lambda c: isinstance(c, str) and c in positive
    )
    places = Spelling().match([as_value(label) for label in classes], meant)
    if None in places and meant == [*range(len(classes))]:
        places = [*range(len(classes))]
    if None in places or len({*places}) != len(names):
        raise InputError(
            f"The model's probabilities are named {listing(names)}, which does not show their "
            f"classes among {listing(classes)}. Name the columns after the classes."
        )
    ordered = [names[place] for place in places if place is not None]
    model.probabilities, model.classes = _columns(function, ordered), classes


def _classes_named(names: Sequence[Any]) -> list[Value]:
    """The class in each name such as `p1`, `probability(1)` or `proba_good`."""
    words = [_WORD.findall(str(name).rstrip(")]")) for name in names]
    while all(len(parts) > 1 and parts[0] == words[0][0] for parts in words):
        words = [parts[1:] for parts in words]
    return [printed_as("".join(parts)) for parts in words]


def _columns(function: Call, names: Any) -> Call:
    return lambda rows, **more: pd.DataFrame(as_frame(function(rows, **more)))[names]
