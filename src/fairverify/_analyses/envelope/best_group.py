"""Branch and bound over groups, with Algorithm 4 as the bound on a partly chosen group.

In a large tree that tests the attributes everywhere, that bound excludes little. The search then
starts again with sharp bounds, from a table that adds each leaf to its whole block of groups.

A *choice* is an option or FREE for each factor. An *objective* is one outcome's probability under a
tree or a rule list. It gives one choice's `exact` value, and quick `estimates` for a `batch` of
them, none below its exact value by more than `slack`. Its `parts` are sets of factors whose effects
add up, so each can be searched alone, weightiest first.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import groupby

import numpy as np
from gmpy2 import mpq
from scipy.sparse import csr_array
from sympy.utilities.iterables import connected_components

from fairverify._analyses.envelope.pool import Coins, SensitiveTest
from fairverify._clock import Clock
from fairverify._engines.votes import reaching
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.bound import as_mpq
from fairverify._ir.model import Model, Tree, chains, winning_total

# In place of an option: the factor's tests may each go whichever way is best.
FREE = -1
_VALUES_AT_ONCE, _SMALLEST_BATCH, _LARGEST_BATCH = 2**17, 16, 4096
_MOST_TOTALS, _TOTALS_AT_ONCE, _MOST_REMEMBERED = 2**17, 2**18, 10_000
# Some groups: a range of options for each factor.
_Block = dict[int, slice]


@dataclass
class _Side:
    """A subtree down to its next sensitive tests: `settled` plus each of them times its weight."""

    settled: mpq = field(default_factory=mpq)
    tests: list["_Test"] = field(default_factory=list)


@dataclass(eq=False)
class _Test:
    coin: SensitiveTest
    weight: mpq
    left: _Side = field(default_factory=_Side)
    right: _Side = field(default_factory=_Side)


class TreeObjective:
    def __init__(self, tree: Tree, coins: Coins, counted: Bools) -> None:
        """`counted` marks the leaves that have the outcome."""
        self._root = _reduced(tree, coins, counted)
        self.parts = _parts(self._root)
        # From the top down, the sides that have as many sensitive tests above them.
        self._levels = [_Level([self._root])]
        while tests := self._levels[-1].tests:
            self._levels.append(_Level([*(t.left for t in tests), *(t.right for t in tests)]))
        count = sum(len(level.tests) for level in self._levels)
        self.batch = min(max(_VALUES_AT_ONCE // (count + 1), _SMALLEST_BATCH), _LARGEST_BATCH)
        # All values are convex combinations within [0, 1], and a test adds under 8 roundings.
        self.slack = (count + 2) * 2.0**-50

    def estimates(self, choices: Ints) -> Floats:
        by_factor = np.ascontiguousarray(choices.T)
        values = np.zeros((0, len(choices)))
        for level in reversed(self._levels):
            values = level.values(values, by_factor)
        return values.ravel()

    def exact(self, choice: Sequence[int]) -> mpq:
        reached, values = list(self._root.tests), dict[_Test, mpq]()
        for test in reached:
            option = choice[test.coin.factor]
            for side, never in ((test.left, 0), (test.right, 1)):
                if side.tests and (option == FREE or test.coin.left[option] != never):
                    reached += side.tests

        def total(side: _Side) -> mpq:
            return sum((test.weight * values[test] for test in side.tests), side.settled)

        for test in reversed(reached):
            if (option := choice[test.coin.factor]) == FREE:
                values[test] = max(total(test.left), total(test.right))
            elif (coin := test.coin.left[option]) in (0, 1):
                values[test] = total(test.left if coin else test.right)
            else:
                values[test] = coin * total(test.left) + (1 - coin) * total(test.right)
        return total(self._root)

    def table(self, choice: Sequence[int], axes: Mapping[int, int], clock: Clock) -> Floats:
        """Gives estimates for all options of some factors, which are given with their sizes."""
        table = np.zeros(tuple(axes.values()))
        pending = [(self._root, 1.0, {factor: slice(0, size) for factor, size in axes.items()})]
        while pending:
            clock.check()
            side, share, block = pending.pop()
            if side.settled:
                table[tuple(block.values())] += share * float(side.settled)
            for test in side.tests:
                for coin, part in _blocks(test.coin, block, choice[test.coin.factor]):
                    sides = (test.left, test.weight * coin), (test.right, test.weight * (1 - coin))
                    pending += [(below, share * float(p), part) for below, p in sides if p]
        return table


def _blocks(coin: SensitiveTest, block: _Block, option: int) -> Iterator[tuple[mpq, _Block]]:
    """Cuts a block where the coin changes. `option` counts if the block has no such axis."""
    if coin.factor not in block:
        yield coin.left[option], block
        return
    start = block[coin.factor].start
    for chance, run in groupby(coin.left[block[coin.factor]]):
        stop = start + len(list(run))
        yield chance, {**block, coin.factor: slice(start, stop)}
        start = stop


def _reduced(tree: Tree, coins: Coins, counted: Bools) -> _Side:
    left, right = tree.left.tolist(), tree.right.tolist()
    # The outcome's probability at each node that has no sensitive test at or below it.
    settled = {node: mpq(flag) for node, flag in enumerate(counted.tolist()) if node not in coins}
    for node, coin in reversed(coins.items()):
        if not isinstance(coin, SensitiveTest) and left[node] in settled and right[node] in settled:
            settled[node] = coin * settled[left[node]] + (1 - coin) * settled[right[node]]
    pending = [(0, root := _Side(), mpq(1))]
    while pending:
        node, side, weight = pending.pop()
        if node in settled:
            side.settled += weight * settled[node]
        elif isinstance(coin := coins[node], SensitiveTest):
            side.tests.append(test := _Test(coin, weight))
            pending += [(right[node], test.right, mpq(1)), (left[node], test.left, mpq(1))]
        else:
            sides = ((right[node], 1 - coin), (left[node], coin))
            pending += [(child, side, weight * share) for child, share in sides if share]
    return root


def _parts(root: _Side) -> list[list[int]]:
    """Factors interact only if some path tests both."""
    links, reach = set(), defaultdict[int, float](float)
    pending = [(float(test.weight), test, test.coin.factor) for test in root.tests]
    for share, test, above in pending:
        factor = test.coin.factor
        links.add((above, factor))
        reach[factor] += share
        for below in (*test.left.tests, *test.right.tests):
            pending.append((share * float(below.weight) / 2, below, factor))
    parts = connected_components((sorted(reach), sorted(links)))
    return [sorted(part, key=lambda factor: (-reach[factor], factor)) for part in parts]


class _Level:
    """Some sides and their next tests in floats, for many choices at once."""

    def __init__(self, sides: Sequence[_Side]) -> None:
        self.tests = tests = [test for side in sides for test in side.tests]
        self._settled = np.array([[float(side.settled)] for side in sides])
        weights = np.array([float(test.weight) for test in tests])
        starts = np.cumsum([0, *(len(side.tests) for side in sides)])
        self._weights = csr_array(
            (weights, np.arange(len(tests)), starts), (len(sides), len(tests))
        )
        self._factors = np.array([test.coin.factor for test in tests], np.intp)
        # Each test's coins follow a NaN, which FREE then indexes.
        self._coins = np.array([float(c) for test in tests for c in (np.nan, *test.coin.left)])
        self._starts = np.flatnonzero(np.isnan(self._coins))[:, None] + 1

    def values(self, below: Floats, by_factor: Ints) -> Floats:
        """`below` holds the values of the tests' left sides, and then of their right ones.

        It is overwritten, since fresh arrays of this size cost more than the arithmetic.
        """
        lead, right = np.split(below, 2)
        lead -= right
        mixed = self._coins.take(self._starts + by_factor[self._factors])
        mixed *= lead
        # fmin passes over NaN, and a mixture is never above its better side.
        np.fmin(mixed, np.maximum(lead, 0, out=lead), out=mixed)
        mixed += right
        values: Floats = self._weights @ mixed
        values += self._settled
        return values


@dataclass(frozen=True)
class _Rule:
    votes: int
    # The probability that its other tests pass.
    chance: mpq
    tests: Sequence[SensitiveTest]

    def fires(self, choice: Sequence[int]) -> mpq:
        coins = ((*test.left, int(self.votes > 0))[choice[test.factor]] for test in self.tests)
        return math.prod(coins, start=self.chance)

    def helps(self, choices: Ints) -> Floats:
        """Gives the chance of its better result, in floats: firing, or not if it votes against."""
        fires = np.full(len(choices), float(self.chance))
        for test in self.tests:
            fires *= np.array([*map(float, test.left), self.votes > 0])[choices[:, test.factor]]
        return fires if self.votes > 0 else 1 - fires


class RuleObjective:
    """It only grows when a rule for the outcome fires more often, or one against it less often.

    So a free test's best side is known at once. It stands after the options, where FREE indexes it.
    """

    def __init__(self, model: Model, coins: Sequence[Coins], *, second: bool) -> None:
        """The outcome is the model's second class, or else its first."""
        target = winning_total(model) if second else 1 - winning_total(model)
        rules = []
        for chain, by_node in zip(chains(model), coins, strict=True):
            tests = [coin for coin in by_node.values() if isinstance(coin, SensitiveTest)]
            others = (coin for coin in by_node.values() if not isinstance(coin, SensitiveTest))
            if chain.votes and (chance := math.prod(others, start=mpq(1))):
                rules.append(_Rule(chain.votes if second else -chain.votes, chance, tests))
        self._rules, self._varying = rules, [rule for rule in rules if rule.tests]
        self._reaching = lru_cache(_MOST_REMEMBERED)(lambda firing: reaching(firing, target))
        # Estimates round large votes up to this unit, which can only raise them.
        self._unit = sum(abs(rule.votes) for rule in rules) // _MOST_TOTALS + 1

        # By the varying rules' total: the chance that the others make up the rest.
        (fixed,) = self._totals([r for r in rules if not r.tests], np.zeros((1, 0), np.intp))
        lacking = self._units(max(target - sum(min(rule.votes, 0) for rule in rules), 0))
        varying = np.arange(sum(self._units(rule.votes) for rule in self._varying) + 1)
        at_least: Floats = np.append(fixed[::-1].cumsum()[::-1], 0)
        self._enough = at_least.take(lacking - varying, mode="clip")

        weight: Counter[int] = Counter()
        for rule in self._varying:
            weight.update({test.factor: int(abs(rule.votes) * rule.chance) for test in rule.tests})
        self.parts = [[factor for factor, _ in weight.most_common()]]
        self.batch = min(max(_TOTALS_AT_ONCE // len(varying), 2), _LARGEST_BATCH)
        self.slack = (sum(len(rule.tests) + 2 for rule in rules) + 2 * _MOST_TOTALS) * 2.0**-50

    def estimates(self, choices: Ints) -> Floats:
        return self._totals(self._varying, choices) @ self._enough

    def exact(self, choice: Sequence[int]) -> mpq:
        return as_mpq(self._reaching(tuple((r.votes, r.fires(choice)) for r in self._rules)))

    def _units(self, votes: int) -> int:
        return -(-abs(votes) // self._unit)

    def _totals(self, rules: Sequence[_Rule], choices: Ints) -> Floats:
        """Gives each choice's distribution of the units that the rules add to their worst case."""
        totals = np.zeros((len(choices), sum(self._units(rule.votes) for rule in rules) + 1))
        totals[:, 0], used = 1, 1
        for rule in rules:
            units = self._units(rule.votes)
            moved = totals[:, :used] * rule.helps(choices)[:, None]
            totals[:, :used] -= moved
            totals[:, units : units + used] += moved
            used += units
        return totals


Objective = TreeObjective | RuleObjective


_BATCHES_BEFORE_TABLE = 40
_LARGEST_TABLE = 2**23


class BestGroup:
    """Finds the option of each factor that gives an objective its greatest value."""

    def __init__(self, objective: Objective, sizes: Sequence[int], clock: Clock) -> None:
        """`sizes` counts each factor's options."""
        self._objective, self._clock = objective, clock
        self.choice = [0] * len(sizes)
        self.value = objective.exact(self.choice)
        # False if time ran out before every other group was excluded.
        self.proved = True
        for part in objective.parts:
            try:
                self._search({factor: sizes[factor] for factor in part if sizes[factor] > 1})
            except TimeoutError:
                self.proved = False

    def _search(self, sizes: Mapping[int, int]) -> None:
        """Chooses these factors in order, depth first, a batch at a time so that numpy can work."""
        objective, factors, batches = self._objective, list(sizes), 0
        estimate: Callable[[Ints], Floats] = objective.estimates
        root: Ints = np.array([self.choice], np.int32)
        root[:, factors] = FREE
        pending = [(0, root, estimate(root))] if factors else []
        may_tabulate = math.prod(sizes.values()) <= _LARGEST_TABLE
        # The first descent always ends, so that even no time at all gives a good group.
        self._has_dived = False
        while pending:
            is_slow = self._has_dived and batches > _BATCHES_BEFORE_TABLE
            if is_slow and may_tabulate and isinstance(objective, TreeObjective):
                table = objective.table(self.choice, sizes, self._clock)
                estimate, may_tabulate = _peaks(table, factors), False
                pending = [(0, root, estimate(root))]
            depth, choices, estimates = pending.pop()
            if not len(hopeful := self._hopeful(choices, estimates, depth == len(factors))):
                self._has_dived = True
                continue
            self._check_time()
            size, *later = [*sizes.values(), 1][depth:]
            children = np.repeat(hopeful, size, axis=0)
            children[:, factors[depth]] = np.tile(np.arange(size), len(hopeful))
            chunks = np.split(children, range(objective.batch, len(children), objective.batch))
            estimates = np.concatenate([*map(estimate, chunks)])
            batches += len(chunks)
            # Each batch falls in promise, and the best one is taken first.
            order = np.argsort(-estimates, kind="stable")
            step = objective.batch // later[0] or 1
            for rows in reversed(np.split(order, range(step, len(order), step))):
                pending.append((depth + 1, children[rows], estimates[rows]))

    def _hopeful(self, choices: Ints, estimates: Floats, is_whole: bool) -> Ints:
        """Keeps the choices that could beat the best group. A whole one that does replaces it."""
        slack = 2 * self._objective.slack
        kept = (estimates > float(self.value) + slack) & (not is_whole)
        # Floats cannot tell a tie from a narrow win, so those are settled exactly.
        for row in np.flatnonzero(~kept):
            if estimates[row] < float(self.value) - slack:
                break
            self._check_time()
            value = self._objective.exact(choice := choices[row].tolist())
            if is_whole and value > self.value:
                self.value, self.choice = value, choice
            kept[row] = value > self.value
            self._has_dived |= is_whole
        return choices[kept]

    def _check_time(self) -> None:
        if self._has_dived:
            self._clock.check()


def _peaks(table: Floats, factors: Sequence[int]) -> Callable[[Ints], Floats]:
    """Estimates a choice of the first factors by the best that the others can make of it."""
    peaks = [table]
    for _ in factors:
        peaks.insert(0, reduce(np.maximum, np.moveaxis(peaks[0], -1, 0)))

    def estimates(choices: Ints) -> Floats:
        chosen = [choices[:, factor] for factor in factors if choices[0, factor] != FREE]
        return np.atleast_1d(peaks[len(chosen)][tuple(chosen)])

    return estimates
