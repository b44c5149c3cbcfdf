"""The one builder that every format's reader fills in, and that makes the IR.

It finds raw cut points behind thresholds, and cut-offs on scores, by exact search over the floats.
"""

import ctypes
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError, NeedsThreshold, Unreadable
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import LEAF, Kind, Model, Scoring, Split, Tree
from fairverify._ir.variables import Categorical, CellSet, Numeric, Value, Variable, cell_set
from fairverify._models.readers.features import (
    Feature,
    Matrix,
    Samples,
    Step,
    Values,
    by_column,
    raw_levels,
    refused,
)
from fairverify._models.readers.reading import Reading, ReadOptions, Remarks
from fairverify._models.readers.trees import RawTree, all_checked, check_size, malformed

# Equal to no category, so every lookup treats it as unseen.
_UNSEEN = object()
Steps = tuple[Step, ...]
# In the library's own float type, since numpy compares a threshold in that type.
Scores = NDArray[np.floating[Any]]
_MAGNITUDE = np.int64(2**63 - 1)
_C_LIBRARY = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)


@dataclass(frozen=True)
class Threshold:
    """The class at index `positive` wins when its score is at least `value`."""

    value: float
    positive: int = 1
    # The method that gives the score: `predict_proba`, `decision_function` or `predict`.
    response: str = "predict_proba"

    @classmethod
    def asked(cls, options: ReadOptions, *, on_score: bool = False) -> "Threshold | None":
        """`on_score` is for a model whose `predict` gives numbers, and no classes."""
        value = options.threshold
        if value is None and on_score:
            raise NeedsThreshold(
                "It is a regression, ranking or custom model, which gives scores and no classes. "
                "Give --threshold X to count a score of at least X as class 1."
            )
        if value is None:
            return None
        if not (on_score or 0 <= value <= 1):
            raise InputError(f"--threshold must be a probability from 0 to 1 here, not {value:g}.")
        return cls(float(value), 1, "predict" if on_score else "predict_proba")

    def second_wins(self, scores: Scores) -> Bools:
        """Decide from the scores of the positive class."""
        reached = scores >= self.value
        return reached if self.positive else ~reached

    def cutoff(self, probability: Callable[[Floats], Scores]) -> float:
        """The least sum that wins, given the score or second class's probability for a sum."""

        def scores(total: Floats) -> Scores:
            if self.response == "decision_function":
                return total if self.positive else -total
            return probability(total) if self.positive else 1 - probability(total)

        return least_passing(lambda total: self.second_wins(scores(total)))


@dataclass(frozen=True, eq=False)
class Column:
    """A raw column as a variable, with one raw value from each of its cells."""

    variable: Variable
    values: Values


@dataclass(frozen=True, eq=False)
class _Tests:
    """One feature's distinct tests in order of threshold, numbered from `first`."""

    feature: Feature
    first: int
    thresholds: Floats
    missing_left: Bools


@dataclass(eq=False)
class Draft(Remarks):
    """What a classifier is given, and what its reader has found so far."""

    options: ReadOptions
    inputs: tuple[str, ...]
    # The classifier's own columns, as features of the inputs.
    matrix: Matrix = field(default_factory=Matrix)
    threshold: Threshold | None = None
    classes: tuple[Value, Value] = (0, 1)
    kind: Kind = "ensemble"
    takes_infinite: bool = False
    # Whether the codes in a node's set go left, or else right.
    sets_go_left: bool = True
    # Whether a number is rounded towards zero before it is looked for in a set.
    truncates_codes: bool = True
    notes: list[str] = field(default_factory=list)

    def cutoff(self, probability: Callable[[Floats], Scores]) -> float:
        """The least sum whose probability reaches the threshold or, without one, is above 0.5."""
        if self.threshold:
            return self.threshold.cutoff(probability)
        return least_passing(lambda total: probability(total) > 0.5)

    def refuse_softmax_threshold(self) -> None:
        """Its rounded probability can fall as the score rises, so no one cut-off stands for it."""
        if self.threshold:
            raise Unreadable("A threshold on a softmax is not supported.")

    def of_trees(
        self, name: str, features: Sequence[Feature], stored: Sequence[RawTree], scoring: Scoring
    ) -> Reading:
        """Trace trees over features back to one variable for each raw column."""
        if not features or not stored:
            raise InputError("The model has no features or no trees. Fit it and export it again.")
        check_size(len(stored), sum(len(tree.left) for tree in stored))
        if any(tree.sets for tree in stored):
            features = [*features, *_set_features(features, stored, self)]
        trees = all_checked(stored, len(features))
        if stored[0].counts is not None:
            counted = replace(stored[0], value=np.asarray(stored[0].counts, np.float64))
            self.trained_weights = all_checked([counted], len(features))[0].value

        tests_of, test_of_node = _distinct_tests(features, trees)
        read = by_column([*features, *self.matrix.unused])
        cuts = _numeric_cuts(tests_of)
        columns = [traced_column(read[key], cuts.get(key), self.takes_infinite) for key in tests_of]
        splits: dict[Split, int] = {}
        # The extra last entry serves the leaves, whose test is -1.
        split_of_test = np.full(test_of_node.max() + 2, LEAF, np.int32)
        for index, column in enumerate(columns):
            for test, left in _left_cells(tests_of[column.variable.name], Samples(column.values)):
                split_of_test[test] = splits.setdefault(Split(index, left), len(splits))
        ends = np.cumsum([len(tree.left) for tree in trees])
        built = [
            Tree(tree.left, tree.right, split, tree.value.astype(np.float64))
            for tree, split in zip(trees, np.split(split_of_test[test_of_node], ends), strict=False)
        ]
        return self.finished(name, features, columns, splits, built, scoring)

    def finished(
        self,
        description: str,
        features: Sequence[Feature],
        columns: Iterable[Column],
        splits: Iterable[Split],
        trees: Iterable[Tree],
        scoring: Scoring,
    ) -> Reading:
        """The reading, given the parts of the IR."""
        variables = []
        for column in columns:
            variables.append(column.variable)
            if column.values[-1] is None:
                name = column.variable.name
                self.notes.append(f"A missing {name!r} is read as None, as it was in training.")
        parts = tuple(variables), tuple(splits), tuple(trees), scoring
        model = Model(self.kind, description, self.classes, *parts, notes=tuple(self.notes))
        remarks = {remark.name: getattr(self, remark.name) for remark in fields(Remarks)}
        read = by_column([*features, *self.matrix.unused])
        return Reading(model, self.inputs, read, self.options, **remarks)


def _set_features(
    features: Sequence[Feature], trees: Sequence[RawTree], draft: Draft
) -> list[Feature]:
    """Make each distinct set of codes a further feature, and point its nodes at that."""
    numbers: dict[tuple[int, tuple[int, ...]], int] = {}
    codes: dict[int, set[int]] = defaultdict(set)
    for tree in trees:
        tested = tree.feature[tree.left != LEAF]
        if ((tested < 0) | (tested >= len(features))).any():
            malformed("a node's feature is out of range")
        for node, members in tree.sets.items():
            index = int(tree.feature[node])
            codes[index].update(members)
            number = numbers.setdefault((index, tuple(members)), len(features) + len(numbers))
            tree.feature[node], tree.threshold[node] = number, 0.5
    coded = {index: features[index].then(_code(codes[index], draft)) for index in codes}
    return [coded[index].then(_side(members, draft.sets_go_left)) for index, members in numbers]


def _code(codes: set[int], draft: Draft) -> Step:
    """The step from a number to its code, which marks where these codes begin and end."""
    if not draft.truncates_codes:
        return Step(np.asarray, levels=tuple(codes))
    ends = {math.nextafter(code + side, -math.inf) for code in codes for side in (0, 1)}
    return Step(np.trunc, breaks=(-1.0, *ends))


def _side(members: tuple[int, ...], go_left: bool) -> Step:
    """0 for the codes that go left, and 1 for the others."""
    # The closing infinity gives every value, NaN too, a place to be compared at.
    ordered = np.array([*sorted(members), math.inf, math.nan])

    def side(codes: Floats) -> Floats:
        is_member = (ordered[ordered.searchsorted(codes)] == codes) & (codes != math.inf)
        return np.where(np.isnan(codes), math.nan, is_member != go_left)

    return Step(side)


def _distinct_tests(
    features: Sequence[Feature], trees: list[RawTree]
) -> tuple[dict[str, list[_Tests]], Ints]:
    """The tests of each column's features, and every node's test number, which is -1 at a leaf."""
    feature = np.concatenate([tree.feature for tree in trees])
    threshold = np.concatenate([tree.threshold for tree in trees], dtype=np.float64)
    missing_left = np.concatenate([tree.missing_left for tree in trees])
    inner = np.flatnonzero(feature != LEAF)
    limits, rank = np.unique(threshold[inner], return_inverse=True)
    keys = (feature[inner].astype(np.int64) * len(limits) + rank) * 2 + missing_left[inner]
    test_of_node = np.full(len(feature), -1, np.int32)
    distinct, test_of_node[inner] = np.unique(keys, return_inverse=True)
    # For each test, one of its nodes.
    firsts = np.empty(len(distinct), np.intp)
    firsts[test_of_node[inner]] = inner
    starts = np.searchsorted(feature[firsts], np.arange(len(features) + 1)).tolist()
    tests_of = defaultdict(list)
    for tested, (start, stop) in zip(features, pairwise(starts), strict=True):
        chosen = firsts[start:stop]
        tests = _Tests(tested, start, threshold[chosen], missing_left[chosen])
        tests_of[tested.column].append(tests)
    return tests_of, test_of_node


def _numeric_cuts(tests_of: dict[str, list[_Tests]]) -> dict[str, set[float]]:
    """The cut points of every column that the model reads as a number."""
    cuts = {
        column: set[float]()
        for column, listed in tests_of.items()
        if is_numeric([tests.feature for tests in listed])
    }
    traced = [tests for column in cuts for tests in tests_of[column] if len(tests.thresholds)]
    found = raw_cuts([tests.feature for tests in traced], [tests.thresholds for tests in traced])
    for tests, points in zip(traced, found, strict=True):
        cuts[tests.feature.column].update(points.tolist())
    return cuts


def is_numeric(features: Sequence[Feature]) -> bool:
    """Whether the features, all of one column, read it as a number."""
    roles = {feature.role for feature in features}
    if roles <= {"lookup", "flag"}:
        return "lookup" not in roles and not _has_text(features)
    if _has_text([feature for feature in features if feature.role == "lookup"]):
        raise Unreadable(f"The model reads {features[0].column!r} both as text and as a number.")
    return True


def _has_text(features: Sequence[Feature]) -> bool:
    return any(isinstance(level, str) for level in raw_levels(features))


def traced_column(
    features: Sequence[Feature], cuts: Iterable[float] | None, takes_infinite: bool
) -> Column:
    """The column that the features read. Without `cuts` it holds categories."""
    name = features[0].column
    if cuts is not None:
        no_missing, *no_infinity = refused(features, np.array([math.nan, -math.inf, math.inf]))
        takes_infinite = takes_infinite and not any(no_infinity)
        variable = Numeric(name, tuple(sorted(cuts)), not no_missing, takes_infinite)
        return Column(variable, variable.representatives())
    features = [feature for feature in features if feature.role != "number"]
    levels = raw_levels(features)
    categories = tuple(level for level in levels if level is not None)
    values = np.array([*categories, _UNSEEN, None if None in levels else math.nan], object)
    no_unseen, no_missing = refused(features, values[-2:])
    return Column(Categorical(name, categories, not no_missing, not no_unseen), values)


def _left_cells(listed: Sequence[_Tests], samples: Samples) -> Iterator[tuple[int, CellSet]]:
    """Each test of one column, with the cells that it sends left."""
    for tests in (tests for tests in listed if len(tests.thresholds)):
        compared = np.asarray(samples.through(tests.feature), np.float64)
        missing = cell_set(np.isnan(compared))
        present, last = compared[:-1], compared[-1].item()
        # A forest can cut one column into 100,000 cells, too many to compare for every test.
        is_rising = (present[:-1] <= present[1:]).all()
        counts = present.searchsorted(tests.thresholds, "right").tolist()
        routes = zip(tests.thresholds.tolist(), counts, tests.missing_left.tolist(), strict=True)
        for test, (threshold, count, missing_left) in enumerate(routes, tests.first):
            if is_rising:
                left = (1 << count) - 1 | (last <= threshold) << len(present)
            else:
                left = cell_set(compared <= threshold)
            yield test, left | missing if missing_left else left


def raw_cuts(features: Sequence[Feature], thresholds: Sequence[Floats]) -> list[Floats]:
    """For each feature, the raw values after which it changes sides of a threshold or turns NaN.

    Each feature's thresholds are sorted.
    """
    # Bisection costs the same for one threshold as for thousands, so equal chains share it.
    sharing: dict[Steps, list[int]] = defaultdict(list)
    for index, feature in enumerate(features):
        sharing[feature.steps].append(index)
    known: dict[Steps, Floats] = {(): np.empty(0)}
    cuts: list[Floats] = [np.empty(0)] * len(features)
    for steps, indices in sharing.items():
        targets = np.unique(np.concatenate([thresholds[index] for index in indices]))
        candidates = _with_crossings(steps, _monotone_pieces(steps, known), targets)
        chain = Feature("", steps)
        before, after = chain.apply(candidates), chain.apply(np.nextafter(candidates, math.inf))
        turns_missing = np.isnan(before) != np.isnan(after)
        for index in indices:
            sides = thresholds[index].searchsorted
            cuts[index] = candidates[turns_missing | (sides(before) != sides(after))]
    return cuts


def _monotone_pieces(steps: Steps, known: dict[Steps, Floats]) -> Floats:
    """Raw cut points between which the steps are monotone, constant or all NaN."""
    if steps not in known:
        cuts = _monotone_pieces(steps[:-1], known)
        last = steps[-1]
        levels = np.array([x for x in last.levels if isinstance(x, int | float)], np.float64)
        breaks = np.concatenate([last.breaks, levels, np.nextafter(levels, -math.inf)])
        known[steps] = _with_crossings(steps[:-1], cuts, np.sort(breaks)) if breaks.size else cuts
    return known[steps]


def _with_crossings(steps: Steps, cuts: Floats, targets: Floats) -> Floats:
    """Add the points where the steps, monotone between `cuts`, cross one of the sorted targets."""
    chain = Feature("", steps)
    lows = np.concatenate([[-math.inf], np.nextafter(cuts, math.inf)])
    highs = np.concatenate([cuts, [math.inf]])
    at_low, at_high = (targets.searchsorted(chain.apply(ends)) for ends in (lows, highs))
    counts = np.abs(at_high - at_low)
    if not counts.any():
        return cuts
    piece = np.repeat(np.arange(len(counts)), counts)
    within = np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece]
    crossed = targets[np.minimum(at_low, at_high)[piece] + within]
    found = last_alike(lambda raw: chain.apply(raw) <= crossed, lows[piece], highs[piece])
    return np.union1d(cuts, found)


def exp(values: Scores) -> Scores:
    """The C library's exponential, which native predictors call; numpy's can differ by an ulp."""
    if values.dtype == np.float32:
        return np.array([in_float32("expf", x) for x in values.tolist()], np.float32)
    return np.array([math.exp(x) if x < 709.78 else math.inf for x in values.tolist()])


def in_float32(name: str, value: SupportsFloat) -> float:
    """A float32 function of the C library. It does not always round as its float64 twin would."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, _C_LIBRARY))
    return float(function(float(value)))


def sigmoid(values: Scores) -> Scores:
    return 1 / (1 + exp(-values))


def last_alike(test: Callable[[Floats], Bools], low: Floats, high: Floats) -> Floats:
    """For each pair of ends, the largest float that `test` treats as it treats `low`.

    The test must change exactly once between `low` and `high`.
    """
    first = test(low)
    below, above = _ranks(low), _ranks(high)
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        alike = test(_floats(middle)) == first
        below, above = np.where(alike, middle, below), np.where(alike, above, middle)
    return _floats(below)


def least_passing(test: Callable[[Floats], Bools]) -> float:
    """The smallest float that passes a test which fails below it and passes above it."""
    low, high = np.array([-math.inf]), np.array([math.inf])
    with np.errstate(all="ignore"):
        if test(low)[0]:
            return -math.inf
        if not test(high)[0]:
            return math.inf
        return math.nextafter(last_alike(test, low, high)[0], math.inf)


def _ranks(values: Floats) -> NDArray[np.int64]:
    """Integers in the floats' order, with neighbours one apart and both zeros at 0."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & _MAGNITUDE), bits)


def _floats(ranks: NDArray[np.int64]) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
