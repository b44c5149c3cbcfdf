"""Turns features and raw trees into the IR, tracing each threshold back to raw values."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats
from fairverify._ir.cells import cell_set
from fairverify._ir.model import LEAF, Kind, Model, Scoring, Split, Tree
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._limits import MAX_NODES, MAX_TREES
from fairverify._readers.features import Feature, Values
from fairverify._readers.floats import last_alike
from fairverify._readers.raw_tree import RawTree, checked

# Equal to no category, so every lookup treats it as unseen.
_UNSEEN = object()


def assemble(
    features: Sequence[Feature],
    trees: Sequence[RawTree],
    scoring: Scoring,
    *,
    kind: Kind,
    description: str,
    classes: tuple[Value, Value],
    takes_infinite: bool = False,
    notes: Sequence[str] = (),
) -> Model:
    """Build a model with one variable per raw column that a feature reads."""
    _check_size(features, trees)
    trees = [checked(tree, len(features)) for tree in trees]
    nodes = np.concatenate(
        [np.column_stack([tree.feature, tree.threshold, tree.missing_left]) for tree in trees]
    )
    inner = nodes[:, 0] != LEAF
    tests, test_of_node = np.unique(nodes[inner], axis=0, return_inverse=True)
    starts = np.searchsorted(tests[:, 0], np.arange(len(features) + 1))
    tests_of = [tests[start:stop, 1:] for start, stop in pairwise(starts)]

    by_column: dict[str, list[int]] = defaultdict(list)
    for index, feature in enumerate(features):
        by_column[feature.column].append(index)

    variables: list[Variable] = []
    splits: dict[Split, int] = {}
    split_of_test = np.zeros(len(tests), np.int32)
    for column, indices in by_column.items():
        thresholds = [(features[index], tests_of[index][:, 0]) for index in indices]
        variable, samples = _variable(column, thresholds, takes_infinite)
        for index in indices:
            if not len(tests_of[index]):
                continue
            compared = features[index].apply(samples).astype(np.float64)
            missing = np.isnan(compared)
            for test, (threshold, missing_left) in enumerate(tests_of[index], starts[index]):
                left = (compared <= threshold) | (missing & bool(missing_left))
                split = Split(len(variables), cell_set(left))
                split_of_test[test] = splits.setdefault(split, len(splits))
        variables.append(variable)

    split_of_node = np.full(len(nodes), LEAF, np.int32)
    split_of_node[inner] = split_of_test[test_of_node.reshape(-1)]
    per_tree = np.split(split_of_node, np.cumsum([len(tree.left) for tree in trees])[:-1])
    built = tuple(
        Tree(tree.left, tree.right, split, tree.value.astype(np.float64))
        for tree, split in zip(trees, per_tree, strict=True)
    )
    return Model(
        kind, description, classes, tuple(variables), tuple(splits), built, scoring, 1, tuple(notes)
    )


def _check_size(features: Sequence[Feature], trees: Sequence[RawTree]) -> None:
    if not features or not trees:
        raise InputError("The model has no features or no trees. Fit it and export it again.")
    if len(trees) > MAX_TREES:
        raise InputError(f"The model has {len(trees):,} trees; the limit is {MAX_TREES:,}.")
    if (nodes := sum(len(tree.left) for tree in trees)) > MAX_NODES:
        raise InputError(f"The model has {nodes:,} nodes; the limit is {MAX_NODES:,}.")


def _variable(
    column: str, thresholds: list[tuple[Feature, Floats]], takes_infinite: bool
) -> tuple[Variable, Values]:
    """The variable for a column, and one raw value from each of its cells."""
    features = [feature for feature, _ in thresholds]
    if all(feature.reads_categories for feature in features):
        categories = tuple(dict.fromkeys(level for f in features for level in _raw_levels(f)))
        samples = np.array([*categories, _UNSEEN, math.nan], object)
        takes_unseen, takes_missing = _accepted(features, samples[-2:])
        return Categorical(column, categories, takes_missing, takes_unseen), samples

    if any(isinstance(level, str) for feature in features for level in _raw_levels(feature)):
        raise InputError(
            f"The model reads {column!r} both as text and as a number, which is not supported."
        )
    cuts = {cut for feature, at in thresholds if len(at) for cut in _raw_cuts(feature, at).tolist()}
    (takes_missing,) = _accepted(features, np.array([math.nan]))
    numeric = Numeric(column, tuple(sorted(cuts)), takes_missing, takes_infinite)
    return numeric, numeric.representatives()


def _accepted(features: list[Feature], samples: Values) -> list[bool]:
    refused = np.any([feature.refused(samples) for feature in features], axis=0)
    return [not flag for flag in refused]


def _raw_levels(feature: Feature) -> list[Value]:
    """The raw values that the feature singles out before anything turns them into numbers."""
    levels: list[Value] = []
    for step in feature.steps:
        if step.role != "number":
            levels[:0] = step.levels
        if step.role != "replace":
            break
    return levels


def _raw_cuts(feature: Feature, thresholds: Floats) -> Floats:
    """Raw cut points between which the feature stays on one side of every threshold."""
    cuts: Floats = np.empty(0)
    for done, step in enumerate(feature.steps):
        levels = np.array(step.levels, np.float64)
        breaks = np.concatenate([step.breaks, levels, np.nextafter(levels, -math.inf)])
        if breaks.size:
            cuts = _with_crossings(Feature(feature.column, feature.steps[:done]), cuts, breaks)
    return _with_crossings(feature, cuts, thresholds)


def _with_crossings(feature: Feature, cuts: Floats, targets: Floats) -> Floats:
    """Add the points where the feature, monotone between `cuts`, crosses a target."""
    lows = np.concatenate([[-math.inf], np.nextafter(cuts, math.inf)])
    highs = np.concatenate([cuts, [math.inf]])
    at_low, at_high = (feature.apply(ends)[:, None] <= targets for ends in (lows, highs))
    piece, target = np.nonzero(at_low != at_high)
    crossed = targets[target]
    found = last_alike(lambda raw: feature.apply(raw) <= crossed, lows[piece], highs[piece])
    return np.union1d(cuts, found)
