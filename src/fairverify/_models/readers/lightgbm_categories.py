"""Which column each of LightGBM's pandas category lists belongs to.

LightGBM stores the lists in column order, but not their columns: `predict` finds those from the
types in the frame. Its categorical features are only a hint, since by default they leave out
ordered categories, and the user can name any.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import Feature, as_level, lookup
from fairverify._models.readers.reading import ReadOptions

Names = list[Any]
# For each list, the features that it could belong to.
Candidates = list[list[int]]


@dataclass(frozen=True)
class Dump:
    """A LightGBM model as it is stored."""

    header: Mapping[str, Any]
    names: Sequence[str]
    # For each feature, the values seen in training: "[low:high]", codes such as "0:2", or "none".
    ranges: Sequence[str]
    trees: Sequence[dict[str, Any]]
    # The categories of each `category` column, and the features that were declared categorical.
    lists: Sequence[Names]
    declared: Sequence[int] = ()

    @property
    def objective(self) -> list[str]:
        """Its name, and then its settings."""
        return str(self.header.get("objective", "custom")).split()


def seen_values(text: str) -> list[float]:
    return [] if text == "none" else [*map(float, text.strip("[]").split(":"))]


def encode_categories(stored: Dump, draft: Draft) -> None:
    """Turn the draft's named categories into codes, and note which other columns hold codes."""
    features = list(draft.matrix.features)
    coded = [index for index, text in enumerate(stored.ranges) if text != "none" and text[0] != "["]
    owners = _owners(stored, draft, sorted({*coded, *stored.declared})) if stored.lists else []
    uses, known = Counter(feature.column for feature in features), {}
    for index in sorted(set(coded) - set(owners)):
        feature = features[index]
        codes = [int(code) for code in seen_values(stored.ranges[index]) if code >= 0]
        is_plain = uses[feature.column] == 1 and feature.role != "lookup"
        if is_plain and feature.apply(np.array(codes, float)).tolist() == codes:
            known[feature.column] = codes
    for index, names in zip(owners, stored.lists, strict=True):
        code_of = {as_level(name): code for code, name in enumerate(names)}
        features[index] = features[index].then(lookup(code_of, unseen=math.nan, missing=math.nan))
        draft.category_typed[features[index].column] = None
    draft.matrix = replace(draft.matrix, features=tuple(features))
    draft.known_codes = known


def _owners(stored: Dump, draft: Draft, categorical: list[int]) -> list[int]:
    """The feature of each list, by what the model allows and then by what the table shows."""
    features, options = draft.matrix.features, draft.options
    seen = [*map(seen_values, stored.ranges)]
    allowed = _in_order([_allowed(names, features, seen, options) for names in stored.lists])
    if not all(allowed):
        raise _ambiguous(stored.lists[0], "no columns fit them")
    if all(len(indices) == 1 for indices in allowed):
        return [index for (index,) in allowed]
    typed = [
        index
        for index, feature in enumerate(features)
        if feature.is_raw and options.own_categories(feature.column) is not None
    ]
    if _is_among(typed, allowed):
        return typed

    best = []
    for names, indices in zip(stored.lists, allowed, strict=True):
        support = {at: _support(names, features[at], seen[at], options) for at in indices}
        most = max(support.values())
        best.append([index for index in indices if support[index] == most])
    fitting = _in_order(best) if all(_in_order(best)) else allowed
    is_usual = _is_among(categorical, fitting)
    chosen = categorical if is_usual else [indices[0] for indices in fitting]
    is_certain = is_usual
    for names, owner, indices in zip(stored.lists, chosen, fitting, strict=True):
        # A list of 0, 1, 2... changes no value, so it does not matter which column has it.
        if is_usual and names == list(range(len(names))):
            continue
        for rival in (features[index] for index in indices if index != owner):
            is_certain = False
            if not is_usual or _share(names, rival, options):
                raise _ambiguous(names, f"{features[owner].column!r} and {rival.column!r} fit one")
    if not is_certain:
        columns = listing(features[index].column for index in chosen)
        what = f"LightGBM does not store which columns had categories: taken to be {columns}"
        draft.guesses.append(Assumption("inputs", what, "--categories"))
    return chosen


def _allowed(
    names: Names, features: Sequence[Feature], seen: Sequence[list[float]], options: ReadOptions
) -> list[int]:
    """The features that held only this list's codes in training, and that the user allows."""
    spellings = [*map(str, names)], [*map(value_text, names)]
    named = [column for column, given in options.categories.items() if list(given) in spellings]
    return [
        index
        for index, feature in enumerate(features)
        # Once the user names a list's columns, or a column's list, those go with nothing else.
        if feature.column in named or not (named or feature.column in options.categories)
        if all(code.is_integer() and -1 <= code < len(names) for code in seen[index])
    ]


def _support(names: Names, feature: Feature, seen: list[float], options: ReadOptions) -> float:
    """Whether the table looks more like training with this list (1) or without it (-1)."""
    if _share(names, feature, options) == 0:
        return -math.inf
    low, high = (max(int(end(seen)), 0) for end in (min, max)) if seen else (0, len(names) - 1)
    plain = range(low, high + 1) if seen else [name for name in names if not isinstance(name, str)]
    as_codes = _share(names[low : high + 1], feature, options) or 0
    return float(np.sign(as_codes - (_share(plain, feature, options) or 0)))


def _share(values: Sequence[Any], feature: Feature, options: ReadOptions) -> float | None:
    return options.share_among(feature.column, values) if feature.is_raw else None


def _in_order(candidates: Candidates) -> Candidates:
    """Keep the features that leave room for the earlier and the later lists."""
    kept, least, most = [], -1, math.inf
    for indices in candidates:
        kept.append([index for index in indices if index > least])
        least = min(kept[-1], default=least)
    for indices in reversed(kept):
        indices[:] = [index for index in indices if index < most]
        most = max(indices, default=most)
    return kept


def _is_among(chosen: list[int], candidates: Candidates) -> bool:
    return len(chosen) == len(candidates) and all(map(list.__contains__, candidates, chosen))


def _ambiguous(names: Names, reason: str) -> InputError:
    example = ",".join(map(str, names[:12])) + (",..." if len(names) > 12 else "")
    return InputError(
        "LightGBM does not store which columns its lists of categories belong to, and that is "
        f"ambiguous: {reason}. Name each `category` column with its categories in order, as in "
        f"--categories COLUMN={example}"
    )
