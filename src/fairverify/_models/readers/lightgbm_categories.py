"""Which column each of LightGBM's pandas category lists belongs to.

LightGBM stores the lists in column order, but not their columns: `predict` finds those from the
types in the frame. Its categorical features are only a hint, since by default they leave out
ordered categories, and the user can name any.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._models.readers.features import HELD_AS_FLOAT32, Feature
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.trees import malformed

Names = list[Any]
# Whether a list could belong to the feature at an index.
Fits = Callable[[Names, int], bool]


@dataclass(frozen=True)
class _Evidence:
    # For each feature, the values seen in training: "[low:high]", codes such as "0:2", or "none".
    ranges: Sequence[str]
    features: Sequence[Feature]
    options: ReadOptions

    def model_allows(self, names: Names, index: int) -> bool:
        given = self.options.categories.get(self.features[index].column)
        if given is not None and not _are_same(given, names):
            return False
        # Once the user names columns for a list, no other column has that list.
        if given is None and any(_are_same(g, names) for g in self.options.categories.values()):
            return False
        return all(code.is_integer() and -1 <= code < len(names) for code in self._trained(index))

    def table_allows(self, names: Names, index: int) -> bool:
        return self.model_allows(names, index) and self.share(names, index) != 0

    def support(self, names: Names, index: int) -> int:
        """Whether the table looks more like training with this list (1) or without it (-1)."""
        trained = [max(int(code), 0) for code in self._trained(index)]
        low, high = (min(trained), max(trained)) if trained else (0, len(names) - 1)
        numbers = [name for name in names if not isinstance(name, str)]
        as_codes = self.share(names[low : high + 1], index) or 0
        as_they_are = self.share(range(low, high + 1) if trained else numbers, index) or 0
        return (as_codes > as_they_are) - (as_codes < as_they_are)

    def typed_columns(self) -> list[int]:
        """The features that have the `category` type in the table, as `predict` finds them."""
        raw = ((index, f.column) for index, f in enumerate(self.features) if _is_raw(f))
        return [index for index, column in raw if self.options.own_categories(column) is not None]

    def share(self, values: Sequence[Any], index: int) -> float | None:
        feature = self.features[index]
        return self.options.share_among(feature.column, values) if _is_raw(feature) else None

    def _trained(self, index: int) -> list[float]:
        texts = [] if self.ranges[index] == "none" else self.ranges[index].strip("[]").split(":")
        return [float(text) for text in texts]


def _is_raw(feature: Feature) -> bool:
    return feature.steps in ((), (HELD_AS_FLOAT32,))


def named_categories(
    feature_infos: str, tail: str, features: Sequence[Feature], options: ReadOptions
) -> tuple[dict[int, Names], list[Assumption]]:
    """Each list by its feature's index, and what was assumed."""
    lists = json.loads(tail.partition("\npandas_categorical:")[2] or "null") or []
    if not all(isinstance(names, list) for names in lists):
        malformed("its pandas categories are damaged")
    ranges = feature_infos.split()
    if lists and len(ranges) != len(features):
        malformed("its feature ranges do not match its features")
    stated = re.search(r"\[categorical_feature: ([\d,]+)\]", tail)
    categorical = {int(index) for index in stated[1].split(",")} if stated else set()
    categorical |= {at for at, text in enumerate(ranges) if text != "none" and text[0] != "["}
    chosen, guesses = _owners(lists, sorted(categorical), _Evidence(ranges, features, options))
    return dict(zip(chosen, lists, strict=True)), guesses


def known_codes(
    feature_infos: str, features: Sequence[Feature], named: Collection[int]
) -> dict[str, list[int]]:
    """For each column that goes unchanged into one categorical feature, its common codes."""
    uses, found = Counter(feature.column for feature in features), {}
    for index, (feature, text) in enumerate(zip(features, feature_infos.split(), strict=False)):
        if index in named or uses[feature.column] > 1 or not re.fullmatch(r"-?\d+(:-?\d+)*", text):
            continue
        codes = [code for code in map(int, text.split(":")) if code >= 0]
        if feature.role != "lookup" and feature.apply(np.array(codes, float)).tolist() == codes:
            found[feature.column] = codes
    return found


def _owners(
    lists: list[Names], categorical: list[int], evidence: _Evidence
) -> tuple[list[int], list[Assumption]]:
    everywhere = range(len(evidence.ranges))
    ends = _extremes(lists, everywhere, evidence.model_allows)
    if ends and ends[0] == ends[1]:
        return ends[0], []
    typed = evidence.typed_columns()
    if len(typed) == len(lists) and all(map(evidence.model_allows, lists, typed)):
        return typed, []
    best = {id(names): _best_supported(names, evidence) for names in lists}
    fits: Fits
    for fits in (
        lambda n, index: index in best[id(n)],
        evidence.table_allows,
        evidence.model_allows,
    ):
        if ends := _extremes(lists, everywhere, fits):
            break
    else:
        raise _ambiguous(lists, "no columns fit them")
    first, last = ends
    is_usual = len(categorical) == len(lists) and all(map(fits, lists, categorical))
    chosen = categorical if is_usual else first
    # A list of 0, 1, 2... changes no value, so it does not matter which column has it.
    rivals = [
        (names, index)
        for names, owner, low, high in zip(lists, chosen, first, last, strict=True)
        for index in range(low, high + 1)
        if index != owner
        and fits(names, index)
        and not (is_usual and names == list(range(len(names))))
    ]
    unsettled = [(n, index) for n, index in rivals if not is_usual or evidence.share(n, index)]
    if unsettled:
        names, index = unsettled[0]
        columns = [evidence.features[i].column for i in (chosen[lists.index(names)], index)]
        raise _ambiguous([names], f"here that is ambiguous: {listing(columns)} both fit one list")
    if is_usual and not rivals:
        return chosen, []
    owners = listing(evidence.features[index].column for index in chosen)
    what = f"LightGBM does not store which columns had the `category` type: taken to be {owners}"
    return chosen, [Assumption("inputs", what, "--categories")]


def _best_supported(names: Names, evidence: _Evidence) -> set[int]:
    allowed = [
        index for index in range(len(evidence.ranges)) if evidence.table_allows(names, index)
    ]
    support = {index: evidence.support(names, index) for index in allowed}
    most = max(support.values(), default=0)
    return {index for index in allowed if support[index] == most}


def _extremes(
    lists: list[Names], indices: Sequence[int], fits: Fits
) -> tuple[list[int], list[int]] | None:
    """The earliest and the latest features that the lists could belong to, in order."""

    def first_fit(step: int) -> list[int]:
        remaining = iter(indices[::step])
        found = (
            next((index for index in remaining if fits(n, index)), None) for n in lists[::step]
        )
        return [index for index in found if index is not None][::step]

    earliest = first_fit(1)
    return (earliest, first_fit(-1)) if len(earliest) == len(lists) else None


def _are_same(given: Sequence[str], names: Names) -> bool:
    return list(given) in ([str(name) for name in names], [value_text(name) for name in names])


def _ambiguous(lists: list[Names], reason: str) -> InputError:
    more = ",..." if len(lists[0]) > 12 else ""
    example = "COLUMN=" + ",".join(map(str, lists[0][:12])) + more
    return InputError(
        f"LightGBM does not store which columns its pandas categories belong to, and {reason}. "
        f"Name each `category` column with its categories in order, as in --categories {example}"
    )
