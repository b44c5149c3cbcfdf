"""The share of a single tree, exactly: one walk that follows every kind of variant at once."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._analyses.individual.strata import MemberStrata
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.model import LEAF
from fairverify._ir.variants import VariantClasses

# A node, and the kinds that are at it as the bits of an integer.
Place = tuple[int, int]
_REMEMBERED = 20_000
_MIXED = 2


class TreeShare:
    """`bounds` hold the share at every moment, and meet when `run` ends."""

    def __init__(self, question: PairQuestion, strata: MemberStrata, kinds: VariantClasses) -> None:
        self.question, self.strata = question, strata
        self.splits, (tree,) = question.model.splits, question.model.trees
        self.nodes = np.column_stack([tree.split, tree.left, tree.right]).tolist()
        self.outcomes = question.model.favours([tree.value]).astype(int).tolist()
        for node in np.flatnonzero(tree.split != LEAF)[::-1].tolist():
            left, right = (self.outcomes[child] for child in self.nodes[node][1:])
            self.outcomes[node] = left if left == right else _MIXED
        self.support = [cell_set(np.array(counts) > 0) for counts in question.independent.counts]
        self.kinds_left = {
            number: sum(bool(box[s.variable] & s.left) << k for k, box in enumerate(kinds.boxes))
            for number, s in enumerate(self.splits)
            if s.variable in question.sensitive
        }
        free = set(question.model.tested) - {*question.sensitive, *strata.cells}
        self._whole = question.total ** len(free)
        self._flipped, self._open = 0, self._whole * strata.total
        self._everyone = (1 << len(kinds.boxes)) - 1
        # Where everyone may be compared with every other kind, any disagreement flips them all.
        compared = strata.partners | (strata.kind[:, None] == np.arange(len(kinds.boxes)))
        self._is_unrestricted = compared.all() and not (strata.cells or question.is_one_way)
        self._status = lru_cache(_REMEMBERED)(self._status_of)
        self._weigh = lru_cache(_REMEMBERED)(self._weigh_strata)

    @property
    def bounds(self) -> tuple[Fraction, Fraction]:
        total = self._whole * self.strata.total
        return Fraction(self._flipped, total), Fraction(self._flipped + self._open, total)

    def run(self, clock: Clock) -> None:
        pending: list[tuple[dict[int, int], int, list[Place], tuple[int, int]]]
        pending, step = [({}, self._whole, [(0, self._everyone)], (0, 0))], 0
        while pending:
            if not (step := step + 1) % 256:
                clock.check()
            box, mass, places, before = pending.pop()
            places, ended = self._descend(box, places, before)
            cells = tuple(box.get(index, self.support[index]) for index in self.strata.cells)
            inside, sure, possible = self._weigh(ended, cells)
            if sure != possible:
                parts = self._divide(box, mass, places[0][0])
                pending += [(part, share, places, ended) for part, share in parts]
                continue
            self._flipped, self._open = self._flipped + mass * sure, self._open - mass * inside

    def _descend(
        self, box: dict[int, int], places: list[Place], before: tuple[int, int]
    ) -> tuple[list[Place], tuple[int, int]]:
        """Follow the tests that the box settles: who waits, and who is refused or accepted."""
        moving, waiting, ended = places[::-1], [], list(before)
        while moving:
            node, kinds = moving.pop()
            number, left, right = self.nodes[node]
            if self.outcomes[node] != _MIXED:
                ended[self.outcomes[node]] |= kinds
            elif (sent := self.kinds_left.get(number)) is not None:
                moving += [p for p in ((right, kinds & ~sent), (left, kinds & sent)) if p[1]]
            else:
                split = self.splits[number]
                cells = box.get(split.variable, self.support[split.variable])
                if cells & split.left in (0, cells):
                    moving.append((left if cells & split.left else right, kinds))
                else:
                    waiting.append((node, kinds))
        return waiting, (ended[0], ended[1])

    def _divide(
        self, box: dict[int, int], mass: int, node: int
    ) -> Iterator[tuple[dict[int, int], int]]:
        split = self.splits[self.nodes[node][0]]
        index, within = split.variable, self.question.weight_within
        cells = box.get(index, self.support[index])
        for part in (cells & split.left, cells & ~split.left):
            is_free = index not in self.strata.cells
            share = mass // within(index, cells) * within(index, part) if is_free else mass
            yield {**box, index: part}, share

    def _status_of(self, ended: tuple[int, int]) -> tuple[Bools, Bools]:
        """The strata that are sure to be treated differently, and those that still may be."""
        kind, partners = self.strata.kind, self.strata.partners
        refused, accepted = (cell_flags(kinds, partners.shape[1]) for kinds in ended)
        gains, may_gain = partners @ accepted, (partners @ ~refused) & ~accepted[kind]
        if self.question.is_one_way:
            return gains & refused[kind], may_gain
        loses, may_lose = partners @ refused, (partners @ ~accepted) & ~refused[kind]
        return gains & refused[kind] | loses & accepted[kind] | gains & loses, may_gain | may_lose

    def _inside(self, cells: tuple[int, ...]) -> Bools:
        inside = np.ones(len(self.strata.kind), np.bool_)
        for (index, by_stratum), allowed in zip(self.strata.cells.items(), cells, strict=True):
            inside &= cell_flags(allowed, self.question.columns[index].variable.size)[by_stratum]
        return inside

    def _weigh_strata(self, ended: tuple[int, int], cells: tuple[int, ...]) -> list[int]:
        if self._is_unrestricted:
            total, is_mixed = self.strata.total, all(ended)
            return [total, total * is_mixed, total * (is_mixed or self._everyone not in ended)]
        inside, (sure, possible) = self._inside(cells), self._status(ended)
        return [self.strata.weights[c].sum() for c in (inside, inside & sure, inside & possible)]
