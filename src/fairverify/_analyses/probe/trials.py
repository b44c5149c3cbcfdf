"""Tests inputs with every sensitive value, and keeps the pairs that are decided differently."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fairverify._analyses.probe.result import Witness
from fairverify._analyses.probe.space import Points, Space
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Ints
from fairverify._models.frames import plain_rows
from fairverify._models.predictor import Predictor
from fairverify._options import ProbeSettings
from fairverify._progress import Advance

_LARGEST_NUMBERED, _DONORS = 2**62, 8
# Bounds the memory of one call to the model.
_BATCH_ROWS, _BATCH_CELLS = 20_000, 10_000_000


class Find(NamedTuple):
    """Two points that differ only in their variant, with the codes of their classes."""

    pair: Points
    decisions: Ints
    origin: str


class Trials:
    def __init__(
        self, space: Space, model: Predictor, settings: ProbeSettings, advance: Advance
    ) -> None:
        self.space, self._model, self.settings, self._advance = space, model, settings, advance
        self.clock = Clock(settings.time_limit)
        self.batch_rows = min(_BATCH_ROWS, _BATCH_CELLS // len(space.inputs))
        # How many inputs fill one call, with all their variants.
        self.batch_size = max(1, self.batch_rows // len(space.settings))
        self._claimed: set[bytes] = set()
        # By the search that made them.
        self.tested: Counter[str] = Counter()
        self.finds: list[Find] = []

    @property
    def remaining(self) -> int:
        return self.settings.budget - len(self._claimed) if self.clock.left else 0

    def claim(self, point: Ints) -> bool:
        """Take one test from the budget, unless the same non-sensitive values had one already."""
        key = point[:-1].tobytes()
        is_new = key not in self._claimed
        self._claimed.add(key)
        return is_new

    def decide(self, points: Points) -> Ints:
        starts = range(0, len(points), self.batch_rows)
        batches = (self.space.frame(points[start : start + self.batch_rows]) for start in starts)
        return np.concatenate([np.zeros(0, np.int32), *map(self._model.decide, batches)])

    def test(self, points: Points, origins: list[str]) -> tuple[Ints, Bools]:
        """Decide claimed points under each variant, and tell which are discriminatory."""
        count = len(self.space.settings)
        copies = np.repeat(points, count, axis=0)
        copies[:, -1] = np.tile(np.arange(count), len(points))
        decisions = self.decide(copies).reshape(len(points), count)
        # If two values of one band disagree, any other band disagrees with one of them.
        hits = (decisions != decisions[:, :1]).any(axis=1) & (len(self.space.groups) > 1)
        for hit in np.flatnonzero(hits):
            variants = self._disagreeing(points[hit, -1], decisions[hit])
            self.finds.append(
                Find(copies[hit * count + variants], decisions[hit, variants], origins[hit])
            )
        self.tested.update(origins)
        self._advance(self.tested.total(), f"{len(self.finds):,} found")
        return decisions, hits

    def _disagreeing(self, first: int, decisions: Ints) -> Ints:
        """Pair a variant, if it can be, with the nearest of another group that disagrees."""
        group, settings = self.space.group, self.space.settings
        differs = decisions != decisions[first]
        if not (differs & (group != group[first])).any():
            first = int(differs.argmax())
        others = np.flatnonzero((decisions != decisions[first]) & (group != group[first]))
        gaps = np.abs(settings[others] - settings[first])
        return np.array([first, others[np.lexsort((gaps.sum(axis=1), (gaps > 0).sum(axis=1)))[0]]])

    def witnesses(self, finds: Sequence[Find]) -> tuple[Witness, ...]:
        """Keep the finds that are decided the same way again, each side in a call of its own."""
        if not finds:
            return ()
        space = self.space
        sides = np.stack([find.pair for find in finds], axis=1)
        again = np.column_stack([*map(self.decide, sides)])
        first, second = (plain_rows(space.frame(points)) for points in sides)
        witnesses = []
        for find, decisions, a, b in zip(finds, again, first, second, strict=True):
            if (find.decisions == decisions).all():
                classes = tuple(self._model.outcomes[code] for code in decisions)
                groups = tuple(space.groups[group] for group in space.group[find.pair[:, -1]])
                witnesses.append(Witness(a, b, classes, groups, find.origin))
        return tuple(witnesses)

    def made_up(self, find: Find, chance: Generator) -> Find:
        """Make a find that is nobody: each value gives way to another row's, or to a near one."""
        pair, rows = find.pair, self.space.rows
        for index, axis in enumerate(self.space.axes):
            nearby = (pair[0, index] + np.array([-1, 1])).clip(0, axis.size - 1)
            codes = np.append(chance.choice(rows[:, index], _DONORS), [*nearby, pair[0, index]])
            pairs = np.repeat(pair[None], len(codes), axis=0)
            pairs[:, :, index] = codes[:, None]
            decisions = self.decide(np.concatenate(pairs)).reshape(-1, 2)
            pair = pairs[(decisions == find.decisions).all(axis=1).argmax()]
        return find._replace(pair=pair)


def sample_uniformly(trials: Trials, chance: Generator) -> Counter[tuple[int, int]]:
    """Spend the budget by THEMIS's method, and count the decisions by group and class."""
    space = trials.space
    tally = Counter[tuple[int, int]]()
    members = [np.flatnonzero(space.group == group) for group in range(len(space.groups))]
    for drawn in uniform_points(space, trials.remaining, trials.batch_size, chance):
        points = drawn[[trials.remaining > 0 and trials.claim(point) for point in drawn]]
        decisions, _ = trials.test(points, ["random"] * len(points))
        for group, variants in enumerate(members):
            # One value of a band for each input keeps the count binomial.
            picked = decisions[np.arange(len(points)), chance.choice(variants, len(points))]
            tally.update({(group, code): int(n) for code, n in enumerate(np.bincount(picked))})
        if not trials.remaining:
            break
    return tally


def uniform_points(space: Space, count: int, batch: int, chance: Generator) -> Iterator[Points]:
    """Draw without replacement where inputs can be numbered. Among more, repeats are too rare."""
    sizes = space.sizes
    while space.size > _LARGEST_NUMBERED:
        yield chance.integers(sizes, size=(min(batch, count), len(sizes)))
    numbers = chance.choice(space.size, min(count, space.size), replace=False)
    for start in range(0, len(numbers), batch):
        rest, codes = numbers[start : start + batch], []
        for size in sizes[:-1]:
            rest, code = np.divmod(rest, size)
            codes.append(code)
        yield np.column_stack([*codes, chance.integers(sizes[-1], size=len(rest))])
