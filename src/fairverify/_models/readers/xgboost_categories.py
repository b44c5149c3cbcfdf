"""The names of XGBoost's native categories, which it stores whole, cut short, or not at all."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, Unreadable
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import Feature, Level, as_level, lookup
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.stored import whole_numbers
from fairverify._models.readers.trees import malformed

# Earlier versions count a name's characters where they should count its bytes.
_STORES_UNICODE = [3, 4]
# XGBoost's numbers for the types of whole-number categories.
_INDEX_TYPES = dict(enumerate((f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")), 9))
_LIKELY_CODES = range(-1, 1 << 16)


def trees_part(document: dict[str, Any]) -> Any:
    """The part of a dump that holds the trees and their categories."""
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def encode_categories(document: dict[str, Any], draft: Draft) -> list[bool]:
    """Turn the draft's named categories into codes, and tell which columns are categorical."""
    features, learner = list(draft.matrix.features), document["learner"]
    encodings = trees_part(document).get("cats", {}).get("enc") or [{"values": ()}] * len(features)
    is_categorical = [kind == "c" for kind in learner.get("feature_types") or "q" * len(features)]
    if not len(encodings) == len(is_categorical) == len(features):
        malformed("its feature types or categories do not match its features")
    trusts_bytes = whole_numbers(document, "version").tolist() >= _STORES_UNICODE
    for index, (feature, encoding) in enumerate(zip(features, encodings, strict=True)):
        column = feature.column
        names = _given_names(column, draft.options) if is_categorical[index] else []
        if len(encoding["values"]):
            names = _stored_names(encoding, column, trusts_bytes, draft.options)
        elif is_categorical[index] and not names and feature.role != "lookup":
            names = _unstored_names(feature, draft, from_frame=bool(learner.get("feature_names")))
        if len(set(names)) < len(names):
            malformed(f"a category of {column!r} is listed twice")
        if names:
            codes = {name: code for code, name in enumerate(names)}
            features[index] = feature.then(lookup(codes, unseen=None, missing=math.nan))
            draft.category_typed[column] = _INDEX_TYPES.get(encoding.get("type"))
    draft.matrix = replace(draft.matrix, features=tuple(features))
    return is_categorical


def _given_names(column: str, options: ReadOptions) -> Sequence[Level]:
    """The names from `--categories`. Those are text, but a column of numbers needs numbers."""
    given = options.categories.get(column, ())
    if not given or not all(re.fullmatch(r"-?(0|[1-9]\d*)", name) for name in given):
        return given
    series = options.own_column(column)
    is_text = series is None or any(isinstance(value, str) for value in series.unique())
    return given if is_text else [int(name) for name in given]


def _unstored_names(feature: Feature, draft: Draft, *, from_frame: bool) -> list[Level]:
    """The categories that the table shows, or none if it holds the codes themselves.

    A frame's categories were numbered from 0 in training, so its values are their own codes only
    if they run from 0 without a gap. An array always held the codes.
    """
    column, options = feature.column, draft.options
    series: Any = options.own_column(column) if feature.is_raw else None
    names, settle = [], f"--categories {column}=A,B,C"
    if from_frame and hasattr(series, "cat"):
        # `predict` takes the frame's own codes.
        names = [as_level(name) for name in series.cat.categories]
    elif series is not None:
        codes = range(series.nunique()) if from_frame else _LIKELY_CODES
        share = options.share_among(column, codes)
        if share is not None and (share < 1 if from_frame else share == 0):
            raise InputError(
                f"The model stores no category names for {column!r}, and the table's values there "
                f"are not the codes 0, 1, 2... List the categories in training order, as in "
                f"{settle}. If the values are codes, list those from 0 up."
            )
    taken = "the table's categories in their order" if names else "its category codes"
    what = f"The model stores no names for {column!r}, whose values are read as {taken}"
    if from_frame:
        draft.guesses.append(Assumption("inputs", what, settle))
    else:
        draft.notes.append(f"{what}. To name them, pass --categories.")
    return names


def _stored_names(
    encoding: dict[str, Any], column: str, trusts_bytes: bool, options: ReadOptions
) -> Sequence[Level]:
    values = whole_numbers(encoding, "values")
    if "offsets" not in encoding:
        if encoding["type"] not in _INDEX_TYPES:
            raise Unreadable(f"The categories of {column!r} are neither text nor whole numbers.")
        return list(values.astype(_INDEX_TYPES[encoding["type"]]).tolist())
    text = values.astype(np.uint8).tobytes()
    offsets = whole_numbers(encoding, "offsets").tolist()
    if offsets[:1] != [0] or offsets[-1] != len(text) or offsets != sorted(offsets):
        malformed(f"the category names of {column!r} are damaged")
    if trusts_bytes or text.isascii():
        return [text[start:stop].decode() for start, stop in pairwise(offsets)]
    given = [*map(str, options.categories.get(column) or options.own_categories(column) or ())]
    if [0, *accumulate(map(len, given))] == offsets and "".join(given).encode().startswith(text):
        return given
    raise InputError(
        f"XGBoost before 3.4 cuts short category names that are not ASCII, as in {column!r}. "
        + ("The categories given do not match what is left. " if given else "")
        + f"List its {len(offsets) - 1} categories in training order with --categories, or train "
        "the model again with a newer XGBoost."
    )
