"""How many people a flip affects in the `independent` population.

Its members fall into *strata*, by their sensitive settings and what the assumptions read. Every
other column is independent of the stratum. A member flips if the model refuses them as some kind of
variant among their `lows`, and accepts them as one among their `highs`. The highs are their own
kind and those that they may move to. So are the lows, but in a one-way question only their own.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import compress

import numpy as np

from fairverify._analyses.individual.flips import Moves, Variants
from fairverify._analyses.individual.question import PairQuestion
from fairverify._binding.space import distinct_rows
from fairverify._clock import Clock
from fairverify._engines.probabilities import proved_bounds
from fairverify._engines.query import Disagrees, Probabilities, Query
from fairverify._engines.sampling.rounds import Aim, sample_bounds
from fairverify._ir.arrays import BigInts, Bools, CellColumns, Ints
from fairverify._ir.bound import ANY_RATE, Bound, ratio
from fairverify._ir.conditions import linked_columns, named_columns
from fairverify._ir.distributions import Product
from fairverify._ir.model import LEAF, Model, SoftVote, Split, Tree
from fairverify._ir.variables import Box, Numeric, cell_flags, cell_set
from fairverify._models.prediction.rows import favoured, nanoseconds_a_row

_MOST_POINTS, _MOST_MOVES, _MOST_SEARCHES, _REMEMBERED = 1_000_000, 200_000_000, 200, 20_000
# Where no proof is tried: the share of those limits that applies, and one draw's most nanoseconds.
_SLIGHT_EFFORT, _QUICK_DRAW = 0.03, 50_000
# Shares are often a few in a thousand.
_AIM = Aim(width=Fraction(1, 1000), seconds=0.05)
# Of the time left for an ensemble's share, where draws may follow.
_FOR_THE_SEARCH = 0.8
# The outcome of a node that has both below it.
_MIXED = 2


@dataclass(frozen=True)
class SampledShare:
    """A bound on the `independent` share, which is wrong with a chance of at most `risk`."""

    bound: Bound
    draws: int
    risk: float


@dataclass(frozen=True, eq=False)
class _Strata:
    # By stratum and kind.
    lows: Bools
    highs: Bools
    # The model's other columns that the assumptions read, and each stratum's cell in them.
    cells: dict[int, Ints]
    weights: BigInts


class Share:
    """What is known so far. It stays true if `measure` is cut short."""

    def __init__(self, question: PairQuestion) -> None:
        self._question, self.proved = question, ANY_RATE
        self.sampled: SampledShare | None = None

    def measure(self, variants: Variants, clock: Clock, *, is_thorough: bool) -> None:
        """Walk a tree, or search an ensemble if `is_thorough`, and then draw people."""
        question = self._question
        model, budget = question.model, question.options.budget
        strata = _stratify(question, variants, 1 if is_thorough else _SLIGHT_EFFORT, clock)
        if strata is None:
            return
        if len(model.trees) == 1:
            self._walk(strata, variants.boxes, clock)
            return
        if model.trees and is_thorough:
            search_clock = clock.part(_FOR_THE_SEARCH) if budget.risk else clock
            with suppress(TimeoutError):
                self._search(strata, variants.boxes, search_clock)
        if is_thorough or len(variants.boxes) * nanoseconds_a_row(model) <= _QUICK_DRAW:
            event = _Flips(model, variants.boxes, strata)
            people = Product((*question.independent.counts, tuple(strata.weights)))
            query = Query(event, [people], budget).within(clock.left)
            found = sample_bounds(query, Probabilities([self.proved]), _AIM)
            if found.sampled and (bound := found.sampled[0]):
                self.sampled = SampledShare(bound, found.draws, float(budget.risk))

    def _walk(self, strata: _Strata, kinds: Sequence[Box], clock: Clock) -> None:
        """Find a single tree's share exactly, in one walk that follows every kind at once."""
        question, tree = self._question, _SteeredTree(self._question, kinds)
        support = [cell_set(np.array(counts) > 0) for counts in question.independent.counts]

        @lru_cache(_REMEMBERED)
        def weigh(ended: tuple[int, ...], allowed: tuple[int, ...]) -> tuple[int, int, int]:
            """Weigh the strata in these cells: all, those sure to flip, and those that may."""
            inside = np.ones(len(strata.weights), np.bool_)
            for (index, by_stratum), cells in zip(strata.cells.items(), allowed, strict=True):
                inside &= cell_flags(cells, question.columns[index].variable.size)[by_stratum]
            refused, accepted = (cell_flags(bits, len(kinds)) for bits in ended)
            sure = inside & (strata.lows @ refused) & (strata.highs @ accepted)
            possible = inside & (strata.lows @ ~accepted) & (strata.highs @ ~refused)
            return tuple(strata.weights[chosen].sum() for chosen in (inside, sure, possible))

        whole = question.total ** len(question.others)
        total = whole * strata.weights.sum()
        lower, upper = 0, total
        # A box with its weight in the free columns, and how far the kinds have come in it.
        pending = [(support, whole, [(0, (1 << len(kinds)) - 1)], (0, 0))]
        try:
            while pending:
                clock.check()
                box, mass, places, ended = pending.pop()
                places, ended = tree.descend(box, places, ended)
                inside, sure, possible = weigh(ended, tuple(box[index] for index in strata.cells))
                if sure == possible:
                    lower = lower + mass * sure
                    upper = upper - mass * (inside - sure)
                    continue
                split = tree.splits[places[0][0]]
                index, cells = split.variable, box[split.variable]
                for part in (cells & split.left, cells & ~split.left):
                    share = mass
                    if index not in strata.cells:
                        share //= question.weight_within(index, cells)
                        share *= question.weight_within(index, part)
                    pending.append(([*box[:index], part, *box[index + 1 :]], share, places, ended))
        finally:
            self.proved = Bound(ratio(lower, total), ratio(upper, total))

    def _search(self, strata: _Strata, kinds: Sequence[Box], clock: Clock) -> None:
        """Bound an ensemble's share by a weighted sum of searches for disagreement among kinds."""
        # Strata that differ in one column only can share a search.
        apart = sorted(strata.cells.values(), key=lambda cells: len(np.unique(cells)))[:-1]
        parts = defaultdict(list)
        for stratum in np.flatnonzero(strata.highs.sum(axis=1) > 1).tolist():
            roles = strata.lows[stratum].tobytes(), strata.highs[stratum].tobytes()
            parts[*roles, *(cells[stratum] for cells in apart)].append(stratum)
        if len(parts) > _MOST_SEARCHES:
            return
        total = strata.weights.sum()
        weighed = [(ratio(strata.weights[part].sum(), total), part) for part in parts.values()]
        lower = ratio(0, 1)
        rest = upper = sum((weight for weight, _ in weighed), lower)
        self.proved = Bound(lower, upper)
        # The lightest go first, so that time they leave over goes to those that matter most.
        for position, (weight, part) in enumerate(sorted(weighed)):
            clock.check()
            if not position:
                # A search with no time only loads the kernels, or compiles them after an install.
                with clock.paused():
                    self._bound(strata, part, kinds, Clock(0.0, clock))
            found = self._bound(strata, part, kinds, clock.part(float(weight / rest)))
            lower += weight * found.lower
            upper -= weight * (1 - found.upper)
            rest -= weight
            self.proved = Bound(lower, upper)

    def _bound(self, strata: _Strata, part: list[int], kinds: Sequence[Box], clock: Clock) -> Bound:
        """Bound the chance of a flip among strata that are compared across the same kinds."""
        question, counts = self._question, list(self._question.independent.counts)
        for index, cells in strata.cells.items():
            weights = np.zeros(len(counts[index]), object)
            np.add.at(weights, cells[part], strata.weights[part])
            counts[index] = tuple(weights)

        def disagreement(model: Model, boxes: list[Box], clock: Clock) -> Bound:
            budget = replace(question.options.budget, time_limit=clock.left)
            found = proved_bounds(Query(Disagrees(model, boxes), [Product(tuple(counts))], budget))
            if found.stop == "interrupted":
                clock.interrupt()
            return found.bounds[0]

        highs = list(compress(kinds, strata.highs[part[0]]))
        if not question.is_one_way:
            return disagreement(question.model, highs, clock)
        # P(some kind is accepted) - P(the own kind is). Each is a disagreement with a refusal.
        model, switch = _with_veto(question.model), len(counts)
        counts.append((1, 1, 0))
        itself = kinds[strata.lows[part[0]].argmax()]
        unmoved, *free = ({**box, switch: 2} for box in (itself, *highs))
        veto = {**itself, switch: 1}
        anyone = disagreement(model, [veto, *free], clock.part(0.5))
        return (anyone - disagreement(model, [veto, unmoved], clock)) & ANY_RATE


def _stratify(
    question: PairQuestion, variants: Variants, effort: float, clock: Clock
) -> _Strata | None:
    """Give None if the columns involved have too many combinations for an effort up to 1."""
    # The columns of a unit are drawn together.
    units: list[Sequence[int]] = [attribute.columns for attribute in question.attributes]
    if sum(map(len, units)) > len(question.sensitive):
        units = [question.sensitive]
    assumed = sorted(named_columns(question.assumption) - set(question.sensitive))
    units += [[index] for index in assumed]
    draws = [distinct_rows([_codes(question, index) for index in unit]) for unit in units]
    shape = [len(rows) for rows, _ in draws]
    if math.prod(shape) > effort * min(_MOST_POINTS, _MOST_MOVES // len(variants.settings)):
        return None

    weights = np.ones(math.prod(shape), object)
    points = [np.broadcast_to(values[0], len(weights)) for values in question.table]
    picks = np.indices(shape).reshape(len(shape), -1)
    for unit, (rows, codes), pick in zip(units, draws, picks, strict=True):
        weights *= question.count(codes, len(rows))[pick]
        for index in unit:
            points[index] = question.table[index][rows[pick]]
    moves = Moves(question, points)
    highs = np.zeros((len(weights), len(variants.kinds)), np.bool_)
    kind_of = np.zeros([len(attribute.groups) for attribute in question.attributes], np.int32)
    for kind, members in enumerate(variants.kinds):
        for variant in variants.settings[members]:
            clock.check()
            kind_of[*variant] = kind
            highs[:, kind] |= moves.allowed(variant)
    own_kind = kind_of[*moves.settings]
    highs[np.arange(len(weights)), own_kind] = True

    cells = {index: moves.cells[index] for index in assumed if index in question.others}
    roles = [own_kind * question.is_one_way, *np.packbits(highs, axis=1).T]
    first, stratum = distinct_rows([*roles, *cells.values()])
    merged = np.zeros(len(first), object)
    np.add.at(merged, stratum, weights)
    first = first[merged > 0]
    is_own = own_kind[first, None] == np.arange(len(variants.kinds))
    lows = is_own if question.is_one_way else highs[first]
    return _Strata(lows, highs[first], {i: c[first] for i, c in cells.items()}, merged[merged > 0])


def _codes(question: PairQuestion, index: int) -> Ints:
    """Number a column's rows by what matters of them: their cell or, in a sum, their value."""
    column = question.columns[index]
    is_linked = index in linked_columns(question.assumption)
    return column.held.searchsorted(column.values) if is_linked else column.cells


class _SteeredTree:
    """A single tree, down which sets of kinds go together. A set is the bits of an integer."""

    def __init__(self, question: PairQuestion, kinds: Sequence[Box]) -> None:
        model, (tree,) = question.model, question.model.trees
        self._children = np.column_stack([tree.left, tree.right]).tolist()
        self._outcomes = model.favours([tree.value]).astype(int).tolist()
        inner = np.flatnonzero(tree.split != LEAF).tolist()
        for node in reversed(inner):
            left, right = (self._outcomes[child] for child in self._children[node])
            self._outcomes[node] = left if left == right else _MIXED
        self.splits = {node: model.splits[tree.split[node]] for node in inner}
        self._kinds_left = {
            node: sum(bool(box[split.variable] & split.left) << k for k, box in enumerate(kinds))
            for node, split in self.splits.items()
            if split.variable in question.sensitive
        }

    def descend(
        self, box: list[int], places: list[tuple[int, int]], before: tuple[int, int]
    ) -> tuple[list[tuple[int, int]], tuple[int, int]]:
        """Follow the tests that the box settles, from nodes with the kinds that are at them.

        Gives those that wait at an open test, and the kinds that are refused and accepted so far.
        """
        moving, waiting, ended = places[::-1], [], list(before)
        while moving:
            node, kinds = moving.pop()
            left, right = self._children[node]
            if self._outcomes[node] != _MIXED:
                ended[self._outcomes[node]] |= kinds
            elif (sent := self._kinds_left.get(node)) is not None:
                moving += [p for p in ((right, kinds & ~sent), (left, kinds & sent)) if p[1]]
            else:
                cells = box[(split := self.splits[node]).variable]
                if cells & split.left in (0, cells):
                    moving.append((left if cells & split.left else right, kinds))
                else:
                    waiting.append((node, kinds))
        return waiting, (ended[0], ended[1])


def _with_veto(model: Model) -> Model:
    """Make the model refuse everyone in the first cell of one more variable."""
    reach = sum(np.abs(tree.value[tree.split == LEAF]).max() for tree in model.trees)
    if isinstance(model.scoring, SoftVote):
        veto = np.roll([4 * reach + 1, 0.0], 1 - model.favourable).astype(model.scoring.precision)
    else:
        size = 2 * (reach + abs(model.scoring.base) + abs(model.scoring.cutoff)) or 1.0
        veto = np.array([-size if model.favourable else size]).astype(model.scoring.precision)
    first = model.trees[0]
    left, right = (np.where(side == LEAF, LEAF, side + 2) for side in (first.left, first.right))
    guarded = Tree(
        np.insert(left, 0, [1, LEAF]),
        np.insert(right, 0, [2, LEAF]),
        np.insert(first.split, 0, [len(model.splits), LEAF]),
        np.vstack([np.zeros_like(veto), veto, first.value]),
    )
    return replace(
        model,
        variables=(*model.variables, Numeric("veto", (0.0,))),
        splits=(*model.splits, Split(len(model.variables), 1)),
        trees=(guarded, *model.trees[1:]),
    )


@dataclass(frozen=True, eq=False)
class _Flips(Disagrees):
    """A drawn person flips. One more column, the last, holds their stratum."""

    strata: _Strata

    @property
    def reads(self) -> list[int]:
        return [*self.model.tested, len(self.model.variables)]

    def inputs(self, cells: CellColumns) -> Iterator[CellColumns]:
        *person, stratum = cells
        for variable, by_stratum in self.strata.cells.items():
            person[variable] = by_stratum[stratum]
        return super().inputs(person)

    def happens(self, cells: CellColumns, jobs: int | None = None) -> Bools:
        accepted = np.column_stack([favoured(self.model, row, jobs) for row in self.inputs(cells)])
        lows, highs = self.strata.lows[cells[-1]], self.strata.highs[cells[-1]]
        return np.asarray((lows & ~accepted).any(axis=1) & (highs & accepted).any(axis=1))
