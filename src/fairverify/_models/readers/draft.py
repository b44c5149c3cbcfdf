"""What a format's reader finds, and how it becomes the IR."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.cells import CellSet, cell_set
from fairverify._ir.model import LEAF, Kind, Model, Scoring, Split, Tree
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._models.readers.cuts import raw_cuts
from fairverify._models.readers.features import (
    Feature,
    Samples,
    Values,
    by_column,
    raw_levels,
    refused,
)
from fairverify._models.readers.reading import Live, Reading, ReadOptions, Remarks
from fairverify._models.readers.trees import RawTree, all_checked, check_size


@dataclass(frozen=True, eq=False)
class Draft(Remarks):
    """Trees over features, not yet traced back to raw columns."""

    features: Sequence[Feature]
    trees: Sequence[RawTree]
    scoring: Scoring
    description: str
    classes: tuple[Value, Value] = (0, 1)
    kind: Kind = "ensemble"
    takes_infinite: bool = False
    notes: Sequence[str] = ()
    # As in `Live`.
    category_typed: Mapping[str, str | None] = field(default_factory=dict)

    def reading(self, inputs: tuple[str, ...], unused: Sequence[Feature] = ()) -> Reading:
        """`unused` features are computed and then dropped, so they can only make it refuse."""
        return self.reading_of(_assembled(self, by_column(unused)), inputs)

    def reading_of(self, model: Model, inputs: tuple[str, ...]) -> Reading:
        remarks = {remark.name: getattr(self, remark.name) for remark in fields(Remarks)}
        return Reading(model, inputs, **remarks)

    def live_reading(
        self,
        inputs: tuple[str, ...],
        labels: tuple[str, ...] | None,
        estimator: Any,
        decide: Callable[[Any], Bools],
        options: ReadOptions,
        unused: Sequence[Feature] = (),
        typed: Collection[str] = (),
    ) -> Reading:
        """`typed` are the inputs whose type in the table can change a decision."""
        features = by_column([*self.features, *unused])
        labels = labels or (inputs if self.category_typed else None)
        types = {name: kind for name in typed if (kind := options.short_type(name))}
        live = Live(decide, features, labels, self.category_typed, types, options.is_sparse)
        return replace(self.reading(inputs, unused), estimator=estimator, live=live)


# Equal to no category, so every lookup treats it as unseen.
_UNSEEN = object()
_INFINITIES = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class _Tests:
    """One feature's distinct tests in order of threshold, numbered from `first`."""

    feature: Feature
    first: int
    thresholds: Floats
    missing_left: Bools


@dataclass(frozen=True, eq=False)
class Column:
    """A raw column as a variable, with one raw value from each of its cells."""

    variable: Variable
    values: Values

    @property
    def notes(self) -> list[str]:
        note = f"A missing {self.variable.name!r} is read as None, as it was in training."
        return [note] if self.values[-1] is None else []


def _assembled(draft: Draft, unused: Mapping[str, list[Feature]]) -> Model:
    """Build a model with one variable for each raw column that a feature reads."""
    if not draft.features or not draft.trees:
        raise InputError("The model has no features or no trees. Fit it and export it again.")
    check_size(len(draft.trees), sum(len(tree.left) for tree in draft.trees))
    trees = all_checked(draft.trees, len(draft.features))
    all_tests, test_of_node = _distinct_tests(draft.features, trees)
    tests_of: dict[str, list[_Tests]] = defaultdict(list)
    for tests in all_tests:
        tests_of[tests.feature.column].append(tests)
    cuts = _numeric_cuts(tests_of)

    variables: list[Variable] = []
    # Python hashes runs of set bits to only 61 values, so each key also holds their number.
    splits: dict[tuple[int, CellSet, int], int] = {}
    # The extra last entry serves the leaves, whose test is -1.
    split_of_test = np.full(test_of_node.max() + 2, LEAF, np.int32)
    notes = list(draft.notes)
    for name, tests_here in tests_of.items():
        features = [tests.feature for tests in tests_here] + unused.get(name, [])
        column = traced_column(features, cuts.get(name), draft.takes_infinite)
        samples = Samples(column.values)
        for tests in tests_here:
            if len(tests.thresholds):
                for test, left in enumerate(_left_cells(tests, samples), tests.first):
                    key = (len(variables), left, left.bit_count())
                    split_of_test[test] = splits.setdefault(key, len(splits))
        variables.append(column.variable)
        notes += column.notes

    ends = np.cumsum([len(tree.left) for tree in trees])
    built = tuple(
        Tree(tree.left, tree.right, split, tree.value.astype(np.float64))
        for tree, split in zip(trees, np.split(split_of_test[test_of_node], ends[:-1]), strict=True)
    )
    listed = tuple(Split(variable, left) for variable, left, _ in splits)
    parts = tuple(variables), listed, built, draft.scoring
    return Model(draft.kind, draft.description, draft.classes, *parts, notes=tuple(notes))


def _distinct_tests(features: Sequence[Feature], trees: list[RawTree]) -> tuple[list[_Tests], Ints]:
    """Each feature's tests, and every node's test number, which is -1 at a leaf."""
    feature = np.concatenate([tree.feature for tree in trees])
    threshold = np.concatenate([tree.threshold for tree in trees], dtype=np.float64)
    missing_left = np.concatenate([tree.missing_left for tree in trees]).astype(np.bool_)
    inner = np.flatnonzero(feature != LEAF)
    nodes = inner[np.lexsort((missing_left[inner], threshold[inner], feature[inner]))]
    is_new = np.ones(len(nodes), np.bool_)
    is_new[1:] = np.any(
        [key[nodes[1:]] != key[nodes[:-1]] for key in (feature, threshold, missing_left)], axis=0
    )
    test_of_node = np.full(len(feature), -1, np.int32)
    test_of_node[nodes] = np.cumsum(is_new) - 1
    firsts = nodes[is_new]
    threshold, missing_left = threshold[firsts], missing_left[firsts]
    starts = np.searchsorted(feature[firsts], np.arange(len(features) + 1)).tolist()
    tests = [
        _Tests(tested, start, threshold[start:stop], missing_left[start:stop])
        for tested, (start, stop) in zip(features, pairwise(starts), strict=True)
    ]
    return tests, test_of_node


def _numeric_cuts(tests_of: dict[str, list[_Tests]]) -> dict[str, set[float]]:
    """The cut points of every column that the model reads as a number."""
    cuts: dict[str, set[float]] = {
        column: set()
        for column, tests_here in tests_of.items()
        if is_numeric([tests.feature for tests in tests_here])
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
        no_missing, *no_infinity = refused(features, np.array([math.nan, *_INFINITIES])).tolist()
        takes_infinite = takes_infinite and not any(no_infinity)
        variable = Numeric(name, tuple(sorted(cuts)), not no_missing, takes_infinite)
        return Column(variable, variable.representatives())
    features = [feature for feature in features if feature.role != "number"]
    levels = raw_levels(features)
    categories = tuple(level for level in levels if level is not None)
    values = np.array([*categories, _UNSEEN, None if None in levels else math.nan], object)
    no_unseen, no_missing = refused(features, values[-2:]).tolist()
    return Column(Categorical(name, categories, not no_missing, not no_unseen), values)


def _left_cells(tests: _Tests, samples: Samples) -> Iterator[CellSet]:
    compared = np.asarray(samples.through(tests.feature), np.float64)
    missing = cell_set(np.isnan(compared))
    present, last = compared[:-1], compared[-1].item()
    rising = len(tests.thresholds) > 2 and bool((present[:-1] <= present[1:]).all())
    # A forest can cut one column into 100,000 cells, too many to compare for every test.
    counts = present.searchsorted(tests.thresholds, "right").tolist() if rising else []
    routes = zip(tests.thresholds.tolist(), tests.missing_left.tolist(), strict=True)
    for test, (threshold, missing_left) in enumerate(routes):
        if rising:
            left = (1 << counts[test]) - 1 | (last <= threshold) << len(present)
        else:
            left = cell_set(compared <= threshold)
        yield left | missing if missing_left else left
