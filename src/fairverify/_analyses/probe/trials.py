"""Tests inputs with every sensitive value, and keeps the pairs that are decided differently.

Inputs drawn uniformly are THEMIS's method, and estimate its causal and group scores.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from sympy import Rational

from fairverify._analyses.probe.space import Points, Space
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.bound import fraction_text, ratio
from fairverify._metrics.results import Interval, binomial_interval
from fairverify._models.predictor import Predictor
from fairverify._progress import Advance

Origin = Literal["seed", "directed", "undirected", "random"]
CONFIDENCE = 0.95
_LARGEST_NUMBERED, _DONORS = 2**62, 8
# Bounds the memory of one call to the model.
_BATCH_ROWS, _BATCH_CELLS = 20_000, 10_000_000


@dataclass(frozen=True, eq=False)
class Find:
    """Two points that differ only in their variant, with the codes of their classes."""

    a: Ints
    b: Ints
    decisions: tuple[int, int]
    origin: Origin


class Trials:
    def __init__(
        self, space: Space, box: Predictor, budget: int, advance: Advance, clock: Clock
    ) -> None:
        self.clock = clock
        self.space, self._box, self._budget, self._advance = space, box, budget, advance
        width = len(space.inputs)
        self.batch_rows = min(_BATCH_ROWS, _BATCH_CELLS // width)
        self._claimed: set[bytes] = set()
        self.tested: Counter[Origin] = Counter()
        self.finds: list[Find] = []

    @property
    def remaining(self) -> int:
        return self._budget - len(self._claimed) if self.clock.left else 0

    @property
    def batch_size(self) -> int:
        """How many inputs fill one call, with all their variants."""
        return max(1, self.batch_rows // len(self.space.settings))

    def claim(self, point: Ints) -> bool:
        """Take one test from the budget, unless the same non-sensitive values had one already."""
        key = point[:-1].tobytes()
        is_new = key not in self._claimed
        self._claimed.add(key)
        return is_new

    def decide(self, points: Points) -> Ints:
        starts = range(0, len(points), self.batch_rows)
        batches = (self.space.frame(points[at : at + self.batch_rows]) for at in starts)
        return np.concatenate([np.zeros(0, np.int32), *map(self._box.decide, batches)])

    def test(self, points: Points, origins: list[Origin]) -> tuple[Ints, Bools]:
        """For claimed points: the decision under each variant, and which are discriminatory."""
        count = len(self.space.settings)
        copies = np.repeat(points, count, axis=0)
        copies[:, -1] = np.tile(np.arange(count), len(points))
        decisions = self.decide(copies).reshape(len(points), count)
        # If two values of one band disagree, any other band disagrees with one of them.
        hits = (decisions != decisions[:, :1]).any(axis=1) & (len(self.space.groups) > 1)
        self.finds += (self._pair(points[i], decisions[i], origins[i]) for i in hits.nonzero()[0])
        self.tested.update(origins)
        self._advance(self.tested.total(), f"{len(self.finds):,} found")
        return decisions, hits

    def confirmed(self, finds: Sequence[Find]) -> list[Find]:
        """The finds that the model decides the same way again, each side in a call of its own."""
        if not finds:
            return []
        first = self.decide(np.array([find.a for find in finds]))
        second = self.decide(np.array([find.b for find in finds]))
        again = zip(first.tolist(), second.tolist(), strict=True)
        return [find for find, pair in zip(finds, again, strict=True) if find.decisions == pair]

    def made_up(self, find: Find, chance: Generator) -> Find:
        """A find that is nobody: each value in turn gives way to another row's, or a near one."""
        pair, rows = np.array([find.a, find.b]), self.space.rows
        for index, axis in enumerate(self.space.axes):
            nearby = (pair[0, index] + np.array([-1, 1])).clip(0, axis.size - 1)
            codes = np.append(chance.choice(rows[:, index], _DONORS), [*nearby, pair[0, index]])
            pairs = np.repeat(pair[None], len(codes), axis=0)
            pairs[:, :, index] = codes[:, None]
            decisions = self.decide(np.concatenate(pairs)).reshape(-1, 2)
            pair = pairs[(decisions == find.decisions).all(axis=1).argmax()]
        return replace(find, a=pair[0], b=pair[1])

    def _pair(self, point: Ints, decisions: Ints, origin: Origin) -> Find:
        """The point's own variant if it can be, and the nearest of another group that disagrees."""
        group, settings, first = self.space.group, self.space.settings, int(point[-1])
        differs = decisions != decisions[first]
        if not (differs & (group != group[first])).any():
            first = int(differs.argmax())
        others = np.flatnonzero((decisions != decisions[first]) & (group != group[first]))
        gaps = np.abs(settings[others] - settings[first])
        second = others[np.lexsort((gaps.sum(axis=1), (gaps > 0).sum(axis=1)))[0]]
        a, b = (np.append(point[:-1], variant) for variant in (first, second))
        return Find(a, b, (int(decisions[first]), int(decisions[second])), origin)


@dataclass(frozen=True)
class Score:
    """A share among the inputs tried, and an interval for that among all valid inputs."""

    estimate: Rational
    interval: Interval

    def to_dict(self) -> dict[str, Any]:
        return {"estimate": fraction_text(self.estimate), "interval": asdict(self.interval)}


def sample_uniformly(trials: Trials, chance: Generator) -> Counter[tuple[int, int]]:
    """Spend the budget, and count the decisions by group and class."""
    space = trials.space
    members = [np.flatnonzero(space.group == group) for group in range(len(space.groups))]
    tally: Counter[tuple[int, int]] = Counter()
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
    """Without replacement where the inputs can be numbered. Among more, repeats are too rare."""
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


def share(hits: int, trials: int, confidence: float = CONFIDENCE) -> Score:
    return Score(ratio(hits, trials), binomial_interval(hits, trials, confidence))


def group_score(favoured: Sequence[int], trials: int) -> Score:
    """The largest favourable rate minus the smallest, from intervals that all hold together."""
    level = 1 - (1 - CONFIDENCE) / len(favoured)
    most, least = (share(count, trials, level) for count in (max(favoured), min(favoured)))
    lower = max(0.0, round(most.interval.lower - least.interval.upper, 6))
    upper = round(most.interval.upper - least.interval.lower, 6)
    return Score(most.estimate - least.estimate, Interval(lower, upper, CONFIDENCE, "binomial"))
