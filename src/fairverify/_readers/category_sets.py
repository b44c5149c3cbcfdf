"""Splits on sets of category codes, rewritten as thresholds on further features."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fairverify._ir.arrays import Floats, Ints
from fairverify._readers.features import Feature, Step
from fairverify._readers.raw_tree import malformed

# Members are at most this, and other codes are above it.
SET_THRESHOLD = 0.5


class CategorySets:
    """Numbers each distinct set as a feature that comes after the model's own."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._own = list(features)
        self._sets: dict[tuple[int, tuple[int, ...]], int] = {}

    def feature_for(self, feature: int, members: Iterable[int]) -> int:
        if not 0 <= feature < len(self._own):
            malformed(f"a node has feature {feature}, outside 0 to {len(self._own) - 1}")
        key = (feature, tuple(members))
        return self._sets.setdefault(key, len(self._own) + len(self._sets))

    def check_own(self, features: Ints) -> None:
        """Stop a stored index from pointing past the model's own features, at a set."""
        if features.size and features.max() >= len(self._own):
            malformed(f"a node has feature {features.max()}, outside 0 to {len(self._own) - 1}")

    def features(self, *, members_left: bool = True) -> list[Feature]:
        """The model's own features and then the sets. A code is its value rounded towards zero."""
        codes: dict[int, set[int]] = defaultdict(set)
        for feature, members in self._sets:
            codes[feature].update(members)
        whole = {at: self._own[at].then(_truncation(used)) for at, used in codes.items()}
        sets = (whole[at].then(_membership(members, members_left)) for at, members in self._sets)
        return [*self._own, *sets]


def bitset_members(words: Ints) -> list[int]:
    """The positions of the set bits in 32-bit words, lowest first."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    members: list[int] = np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()
    return members


def _truncation(codes: set[int]) -> Step:
    ends = {math.nextafter(code + side, -math.inf) for code in codes for side in (0, 1)}
    return Step(np.trunc, breaks=(-1.0, *ends))


def _membership(members: tuple[int, ...], members_left: bool) -> Step:
    # The closing infinity gives every value, NaN too, a place to be compared at.
    ordered = np.array([*sorted(members), math.inf, math.nan])

    def side(codes: Floats) -> Floats:
        is_member = (ordered[ordered.searchsorted(codes)] == codes) & (codes != math.inf)
        return np.where(np.isnan(codes), math.nan, is_member != members_left)

    return Step(side)
