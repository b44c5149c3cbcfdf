"""Chooses rules among a forest's leaves.

A swarm tunes theta, phi, psi and k for the most agreement with the forest, under a cap on rules.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from fairverify._clock import progress
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import cell_flags
from fairverify._ir.walk import Nodes, leaves_reached
from fairverify._models.readers.pipelines import known_type, unwrapped
from fairverify._models.readers.reading import Reading
from fairverify._options import Options

_FORESTS = (
    "sklearn.RandomForestClassifier",
    "sklearn.ExtraTreesClassifier",
    "sklearn.BaggingClassifier",
)
_MOST_REPEATS = 10
# So that a share of exactly three times psi is not rounded up to four by a float's last bit.
_SLACK = 1e-9
# A split's index in the model, and whether the path goes left there.
Test = tuple[int, bool]
# `theta` is the least information gain of a test that is kept, `phi` the least quality of a leaf,
# `psi` the class share that one vote stands for, and `k` the most rules of each signature.
Parameters = Mapping[str, Any]
_TYPES = {"theta": float, "phi": float, "psi": float, "k": int}
_LEAST_PSI = 0.1
# Parameters are rounded before use, so that those printed give the same rules again.
_DECIMALS = 4
_FIRST_INERTIA, _INERTIA_FALL, _PULL, _TOP_SPEED = 0.9, 0.5, 1.6, 0.1


class Rule(NamedTuple):
    tests: frozenset[Test]
    # The votes for either class.
    signature: list[int]
    weight: int


def live_forest(reading: Reading) -> Any:
    """Find the forest at the end of any pipeline, or say what is there instead."""
    classifier = None if reading.estimator is None else unwrapped(reading.estimator).classifier
    if classifier is None or known_type(classifier, _FORESTS) is None:
        raise InputError(
            f"The explanation model is defined for scikit-learn's random forests, extra trees and "
            f"bagged trees, not for this {reading.model.description}. `fairverify exact` verifies "
            "it directly."
        )
    return classifier


class Leaves:
    """Every leaf as a candidate rule, heaviest first. Equal weights keep the order of the nodes."""

    def __init__(self, model: Model, members: Sequence[Any], accuracies: Sequence[float]) -> None:
        nodes = self._nodes = Nodes(model.trees)
        shares = np.concatenate([*map(_class_shares, members)])
        weight = np.concatenate([*map(_weights, members)])
        if len(shares) != nodes.size:
            raise InputError("A tree of the forest has nodes that its root does not reach.")
        # Forests are usually grown by Gini impurity, so the stored impurity will not do.
        entropy = entr(shares).sum(axis=1) / np.log(2)
        # By node, in bits: the gain of its test, and the largest above it. A root has none above.
        self._gain = np.zeros(nodes.size)
        best_gain = np.full(nodes.size, -1.0)
        for inner, left, right in nodes.levels:
            after = (weight[left] * entropy[left] + weight[right] * entropy[right]) / weight[inner]
            self._gain[inner] = np.maximum(entropy[inner] - after, 0)
            best_gain[left] = best_gain[right] = np.maximum(best_gain[inner], self._gain[inner])

        whole = np.maximum(np.rint(weight), 1).astype(np.int64)
        leaves = np.flatnonzero(nodes.is_leaf)
        leaves = self.nodes = leaves[np.argsort(-whole[leaves], kind="stable")]
        accuracy = np.repeat(accuracies, [len(tree.split) for tree in model.trees])
        self.quality = np.maximum(1 - entropy[leaves], 0) * accuracy[leaves]
        self.best_gain = best_gain[leaves]
        self._weight, self._shares = whole[leaves], shares[leaves]

    def ranked(self, parameters: Parameters) -> tuple[Ints, Ints]:
        """List the leaves that pass both filters, with their ranks by weight in their signature."""
        passing = (self.quality >= parameters["phi"]) & (self.best_gain >= parameters["theta"])
        kept = np.flatnonzero(passing)
        first, second = self._signatures(kept, parameters["psi"]).T
        # A signature with equal votes never changes a decision, so it gets no place in the list.
        codes = (first * (second.max(initial=0) + 1) + second)[first != second]
        narrow = codes.astype(np.min_scalar_type(codes.max(initial=0)))
        order = np.argsort(narrow, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(narrow[order], narrow[order])
        return kept[first != second][order], rank

    def rules(self, chosen: Ints, parameters: Parameters) -> list[Rule]:
        tests = (frozenset(self._tests(leaf, parameters["theta"])) for leaf in self.nodes[chosen])
        signatures = self._signatures(chosen, parameters["psi"]).tolist()
        return [*map(Rule, tests, signatures, self._weight[chosen].tolist())]

    def _signatures(self, chosen: Ints, psi: float) -> Ints:
        signatures: Ints = np.ceil(self._shares[chosen] / psi * (1 - _SLACK)).astype(np.int64)
        return signatures

    def _tests(self, node: int, theta: float) -> Iterator[Test]:
        """Give the tests on the way to a node that gain at least theta."""
        while (above := int(self._nodes.parent[node])) != node:
            if self._gain[above] >= theta:
                yield int(self._nodes.split[above]), bool(self._nodes.left[above] == node)
            node = above


def _class_shares(member: Any) -> Floats:
    """Give each node's share of either class. A bagged tree may have met only one of them."""
    shares = np.zeros((member.tree_.node_count, 2))
    stored = member.tree_.value[:, 0, :]
    shares[:, slice(None) if stored.shape[1] == 2 else member.classes_.astype(np.intp)] = stored
    return shares


def _weights(member: Any) -> Floats:
    """Count each node's rows, with bootstrap repeats and the weights used in training."""
    weight: Floats = member.tree_.weighted_n_node_samples
    if not (np.isfinite(weight) & (weight > 0)).all():
        raise InputError("A node of the forest has no positive weight. Export the model again.")
    rows = member.tree_.n_node_samples[0]
    if (weight == np.rint(weight)).all() and weight[0] <= _MOST_REPEATS * rows:
        return weight
    # Other weights have no natural unit. Small ones would vanish in rounding, and large ones make
    # the votes costly to convolve.
    scaled: Floats = weight * (rows / weight[0])
    return scaled


def tree_accuracies(
    forest: Any, model: Model, cells: CellColumns, truth: Ints, searched: Bools, *, labelled: bool
) -> tuple[list[float], str]:
    """Rate each tree against each row's class index or UNKNOWN, and name the basis of that.

    Rows held out from the search count only out of bag, where they are part of the forest's making.
    """
    known, on_table, out_of_bag = truth != UNKNOWN, [], []
    is_training = labelled and getattr(forest, "_n_samples", None) == len(truth)
    bags = forest.estimators_samples_ if is_training else []
    for index, (tree, member) in enumerate(zip(model.trees, forest.estimators_, strict=True)):
        reached = leaves_reached(model, tree, cells)
        right = _class_shares(member).argmax(axis=1)[reached] == truth
        on_table.append(_mean(right[searched & known]))
        if is_training:
            in_bag = np.bincount(bags[index], minlength=len(truth)) > 0
            # The tree recorded how many distinct rows of its sample ended in each leaf. Another
            # table, or the same one in another order, does not give those counts.
            counts = np.bincount(reached[in_bag], minlength=len(tree.left))
            matches = (counts == member.tree_.n_node_samples)[tree.split == LEAF].all()
            is_training = matches and (~in_bag & known).any()
            out_of_bag.append(_mean(right[~in_bag & known]))
    if is_training:
        return out_of_bag, "out-of-bag"
    return on_table, "table" if labelled else "agreement"


def _mean(flags: Bools) -> float:
    return int(flags.sum()) / max(len(flags), 1)


class Referee:
    """Counts the rows on which rules decide as the forest does."""

    def __init__(self, model: Model, cells: CellColumns, second: Bools) -> None:
        self._model, self._cells, self._second = model, cells, second
        self.rows = len(second)
        # The class for ties and for rows where no rule fires: the forest's commoner decision.
        self.otherwise = int(2 * second.sum() > self.rows)
        self._passing = lru_cache(maxsize=20_000)(self._packed_rows)

    def agreement(self, rules: Sequence[Rule]) -> int:
        leads: dict[frozenset[Test], int] = defaultdict(int)
        for tests, (first, second), weight in rules:
            leads[tests] += weight * (second - first)
        total = np.zeros(self.rows, np.int64)
        for tests, lead in leads.items():
            fires = np.unpackbits(reduce(np.bitwise_and, map(self._passing, tests)))
            total += fires[: self.rows] * np.int64(lead)
        return int(((total >= 1 - self.otherwise) == self._second).sum())

    def _packed_rows(self, test: Test) -> NDArray[np.uint8]:
        split = self._model.splits[test[0]]
        left = cell_flags(split.left, self._model.variables[split.variable].size)
        return np.packbits((left == test[1]).take(self._cells[split.variable]))


def tuned(
    leaves: Leaves, referee: Referee, options: Options, chance: np.random.Generator
) -> tuple[Parameters, list[Rule]]:
    """Find the best values for the parameters that were not given, and their rules."""
    settings = options.explain
    free = [name for name in _TYPES if getattr(settings, name) is None]
    fixed = {name: _TYPES[name](getattr(settings, name)) for name in _TYPES if name not in free}
    cap = settings.max_rules if free or "max_rules" in options.given else len(leaves.nodes)
    top_gain, top_quality = float(leaves.best_gain.max()), float(leaves.quality.max())
    if top_gain < 0:
        raise InputError("No tree of the forest has a test, so there are no rules to find.")

    def candidate(place: Floats) -> tuple[Parameters, Ints]:
        position = defaultdict(float, zip(free, place.tolist(), strict=True))
        parameters = {
            # Most tests gain little, so the small values of theta get most of the room.
            "theta": round(top_gain * position["theta"] ** 3, _DECIMALS),
            "phi": round(top_quality * position["phi"], _DECIMALS),
            "psi": round(_LEAST_PSI + (1 - _LEAST_PSI) * position["psi"], _DECIMALS),
            "k": round(cap ** position["k"]),
        } | fixed
        kept, rank = leaves.ranked(parameters)
        if "k" in free:
            sizes = np.cumsum(np.bincount(rank[rank < parameters["k"]]))
            parameters["k"] = max(int((sizes <= cap).sum()), 1)
        return parameters, kept[rank < parameters["k"]]

    def fitness(place: Floats) -> float:
        parameters, chosen = candidate(place)
        if not 0 < len(chosen) <= cap:
            # A list that is too long still shows the way to one that fits.
            return -len(chosen) or -math.inf
        # The second term is under one row, so it only prefers the shorter of two equal lists.
        return referee.agreement(leaves.rules(chosen, parameters)) - len(chosen) / (cap + 1)

    best = np.empty(0)
    if free:
        with progress("Tuning the rules", settings.generations) as advance:
            steps = swarm(fitness, len(free), settings.particles, settings.generations, chance)
            for generation, (place, score) in enumerate(steps):
                best = place
                advance(generation, f"agreement {max(score, 0) / referee.rows:.3f}")
    parameters, chosen = candidate(best)
    if len(chosen) > cap:
        raise InputError(
            f"These settings give {len(chosen):,} rules, over the cap of {cap:,}. Raise "
            f"--max-rules{'' if 'k' in free else ' or lower --k'}."
        )
    if not len(chosen):
        raise InputError(
            "These settings leave no rule. Lower --theta, --phi or --psi: in this forest the "
            f"largest gain is {top_gain:.4f} and the best leaf's quality is {top_quality:.4f}."
        )
    return parameters, leaves.rules(chosen, parameters)


def swarm(
    fitness: Callable[[Floats], float],
    dimensions: int,
    particles: int,
    generations: int,
    chance: np.random.Generator,
) -> Iterator[tuple[Floats, float]]:
    """Give the best place so far and its fitness, at the start and after each generation."""
    places = chance.random((particles, dimensions))
    speeds = chance.uniform(-_TOP_SPEED, _TOP_SPEED, places.shape)
    # The best place that each particle has seen.
    records = places.copy()
    record_fitness = np.full(particles, -np.inf)
    best, best_fitness = places[0], -np.inf
    for generation in range(generations + 1):
        scores = np.array([fitness(place) for place in places])
        better = scores > record_fitness
        records[better], record_fitness[better] = places[better], scores[better]
        if scores.max() > best_fitness:
            best, best_fitness = places[scores.argmax()], float(scores.max())
        yield best, best_fitness

        inertia = _FIRST_INERTIA - _INERTIA_FALL * generation / max(generations, 1)
        record_pull, swarm_pull = _PULL * chance.random((2, *places.shape))
        speeds = inertia * speeds + record_pull * (records - places) + swarm_pull * (best - places)
        speeds = speeds.clip(-_TOP_SPEED, _TOP_SPEED)
        places = (places + speeds).clip(0, 1)
