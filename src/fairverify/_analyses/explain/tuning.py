"""Chooses theta, phi, psi and k for the most agreement with the forest, under a cap on rules."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from fairverify._analyses.explain.forest import Leaves, Parameters, Rule, Test
from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.cells import cell_flags
from fairverify._ir.model import Model
from fairverify._options import Options
from fairverify._progress import progress

_TYPES = {"theta": float, "phi": float, "psi": float, "k": int}
_LEAST_PSI = 0.1
# Parameters are rounded before use, so that those printed give the same rules again.
_DECIMALS = 4
_FIRST_INERTIA, _INERTIA_FALL, _PULL, _TOP_SPEED = 0.9, 0.5, 1.6, 0.1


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
    own_best, own_fitness = places.copy(), np.full(particles, -np.inf)
    best, best_fitness = places[0], -np.inf
    for generation in range(generations + 1):
        scores = np.array([fitness(place) for place in places])
        better = scores > own_fitness
        own_best[better], own_fitness[better] = places[better], scores[better]
        if scores.max() > best_fitness:
            best, best_fitness = places[scores.argmax()], float(scores.max())
        yield best, best_fitness

        inertia = _FIRST_INERTIA - _INERTIA_FALL * generation / max(generations, 1)
        own_pull, swarm_pull = _PULL * chance.random((2, *places.shape))
        speeds = inertia * speeds + own_pull * (own_best - places) + swarm_pull * (best - places)
        speeds = speeds.clip(-_TOP_SPEED, _TOP_SPEED)
        places = (places + speeds).clip(0, 1)
