"""Which column each of LightGBM's pandas category lists belongs to.

LightGBM stores the lists in column order, but not their columns: `predict` finds those from the
types in the frame. Its categorical features are only a hint, since by default they leave out
ordered categories, and the user can name any.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import as_level, lookup

Names = list[Any]
# Whether the list at one index could belong to the feature at another.
Fits = Callable[[int, int], bool]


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
    owners = _Evidence(stored, draft).owners(sorted({*coded, *stored.declared}))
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
    draft.matrix, draft.known_codes = replace(draft.matrix, features=tuple(features)), known


class _Evidence:
    """What the model, the options and the table say about each list and each feature."""

    def __init__(self, stored: Dump, draft: Draft) -> None:
        self._lists, self._seen = stored.lists, [*map(seen_values, stored.ranges)]
        self._draft, self._features = draft, draft.matrix.features
        self._options = draft.options

    def owners(self, categorical: list[int]) -> list[int]:
        """The feature of each list. Any assumption goes to the draft."""
        lists, features = range(len(self._lists)), self._features
        ends = self._extremes(self._model_allows)
        if ends and ends[0] == ends[1]:
            return ends[0]
        typed = [
            index
            for index, feature in enumerate(features)
            if feature.is_raw and self._options.own_categories(feature.column) is not None
        ]
        if len(typed) == len(lists) and all(map(self._model_allows, lists, typed)):
            return typed
        best = [self._best_supported(number) for number in lists]
        fits: Fits
        for fits in (lambda n, index: index in best[n], self._table_allows, self._model_allows):
            if ends := self._extremes(fits):
                break
        else:
            raise self._ambiguous(0, "no columns fit them")
        is_usual = len(categorical) == len(lists) and all(map(fits, lists, categorical))
        chosen, has_rival = categorical if is_usual else ends[0], False
        for number, names in enumerate(self._lists):
            # A list of 0, 1, 2... changes no value, so it does not matter which column has it.
            if is_usual and names == list(range(len(names))):
                continue
            places = range(ends[0][number], ends[1][number] + 1)
            for rival in (at for at in places if at != chosen[number] and fits(number, at)):
                has_rival = True
                if not is_usual or self._share(names, rival):
                    both = listing(features[index].column for index in (chosen[number], rival))
                    raise self._ambiguous(number, f"{both} both fit one list")
        if has_rival or not is_usual:
            columns = listing(features[index].column for index in chosen)
            what = "LightGBM does not store which columns had the `category` type: taken to be"
            self._draft.guesses.append(Assumption("inputs", f"{what} {columns}", "--categories"))
        return chosen

    def _model_allows(self, number: int, index: int) -> bool:
        names, column = self._lists[number], self._features[index].column
        spellings = [*map(str, names)], [*map(value_text, names)]
        stated = self._options.categories
        # Once the user names a list's columns, or a column's list, those go with nothing else.
        named = [key for key, given in stated.items() if list(given) in spellings]
        if (named or column in stated) and column not in named:
            return False
        return all(code.is_integer() and -1 <= code < len(names) for code in self._seen[index])

    def _table_allows(self, number: int, index: int) -> bool:
        return self._model_allows(number, index) and self._share(self._lists[number], index) != 0

    def _best_supported(self, number: int) -> set[int]:
        """The features at which this list makes the table look most like training."""
        names, support = self._lists[number], {}
        for index in (at for at in range(len(self._seen)) if self._table_allows(number, at)):
            seen = [max(int(code), 0) for code in self._seen[index]]
            low, high = (min(seen), max(seen)) if seen else (0, len(names) - 1)
            plain = range(low, high + 1) if seen else [n for n in names if not isinstance(n, str)]
            as_codes = self._share(names[low : high + 1], index) or 0
            support[index] = np.sign(as_codes - (self._share(plain, index) or 0))
        most = max(support.values(), default=0)
        return {index for index in support if support[index] == most}

    def _share(self, values: Sequence[Any], index: int) -> float | None:
        feature = self._features[index]
        return self._options.share_among(feature.column, values) if feature.is_raw else None

    def _extremes(self, fits: Fits) -> list[list[int]]:
        """The earliest and the latest features that the lists could belong to, if any fit."""
        ends = []
        for step in (1, -1):
            remaining = iter(range(len(self._seen))[::step])
            numbers = range(len(self._lists))[::step]
            found = [next((at for at in remaining if fits(n, at)), -1) for n in numbers]
            ends.append(found[::step])
        return [] if -1 in ends[0] else ends

    def _ambiguous(self, number: int, reason: str) -> InputError:
        names = self._lists[number]
        example = ",".join(map(str, names[:12])) + (",..." if len(names) > 12 else "")
        return InputError(
            "LightGBM does not store which columns its pandas categories belong to, and that is "
            f"ambiguous: {reason}. Name each `category` column with its categories in order, as "
            f"in --categories COLUMN={example}"
        )
