"""The frequencies of `--pooled`, held attribute by attribute, and the coins that they give.

A *factor* is the attributes that must be chosen together because they share a variable, and is
usually just one. A group is one option of each factor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from gmpy2 import mpq
from sympy.utilities.iterables import connected_components

from fairverify._errors import InputError, listing
from fairverify._ir.distributions import RunningCount
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.problem import Attribute
from fairverify._ir.variables import Box, CellSet, all_cells, overlap
from fairverify._limits import MAX_GROUPS
from fairverify._populations.tally import Pooling

# The code of a value, for each of a factor's attributes by its position.
Option = dict[int, int]
# By tested variable. For a sensitive one: its factor, and its frequencies under each option.
Frequencies = dict[int, RunningCount | tuple[int, list[RunningCount]]]


@dataclass(frozen=True)
class SensitiveTest:
    """A test on a sensitive attribute. Its coin is 0 or 1 unless it cuts through a band."""

    factor: int
    left: tuple[mpq, ...]


# By inner node, parents first: the probability of going left, for everybody or for each option.
Coins = dict[int, "mpq | SensitiveTest"]


class Pool:
    """Everything that one rate depends on."""

    def __init__(self, pooling: Pooling, rate: int) -> None:
        problem, tested = pooling.problem, set(pooling.problem.model.tested)
        # By factor, those that have a rate. Of those that the model treats alike, the first.
        self.options: list[list[Option]] = []
        sensitive = {index for attribute in problem.attributes for index in attribute.variables}
        self.frequencies: Frequencies = {
            index: pooling.frequencies(index, {}, {})[rate] for index in tested - sensitive
        }
        for factor, options in enumerate(_factors(problem.attributes)):
            distinct: dict[tuple[RunningCount, ...], Option] = {}
            read = sorted(tested.intersection(*(box for _, box in options[:1])))
            for option, box in options:
                drawn = {index: pooling.frequencies(index, option, box)[rate] for index in box}
                if all(counts.below[-1] for counts in drawn.values()):
                    distinct.setdefault(tuple(drawn[index] for index in read), option)
            self.options.append(list(distinct.values()))
            for index, *by_option in zip(read, *distinct, strict=True):
                self.frequencies[index] = factor, by_option
        has_rows = pooling.tally.weight[rate] or len(sensitive) == len(problem.model.variables)
        self.is_defined = has_rows and all(self.options)


def tree_coins(model: Model, tree: Tree, frequencies: Frequencies, *, given_path: bool) -> Coins:
    """With `given_path`, each coin is conditional on the tests above it, as under `independent`."""

    @cache
    def coin_of(variable: int, cells: CellSet, given: CellSet) -> "mpq | SensitiveTest":
        if isinstance(drawn := frequencies[variable], RunningCount):
            return _chance(drawn, cells, given)
        factor, options = drawn
        return SensitiveTest(factor, tuple(_chance(each, cells, given) for each in options))

    left, right, splits = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    coins: Coins = {}
    pending: list[tuple[int, Box]] = [(0, {})]
    while pending:
        node, box = pending.pop()
        # In a diagram, all paths to a node give it the same coin.
        if splits[node] == LEAF or node in coins:
            continue
        split = model.splits[splits[node]]
        cells = box.get(split.variable, all_cells(model.variables[split.variable]))
        coin = coins[node] = coin_of(split.variable, split.left, cells)
        for child, side, never in ((right[node], ~split.left, 1), (left[node], split.left, 0)):
            if not given_path:
                pending.append((child, box))
            elif isinstance(coin, SensitiveTest) or coin != never:
                pending.append((child, {**box, split.variable: cells & side}))
    return dict(sorted(coins.items()))


def _chance(frequencies: RunningCount, cells: CellSet, given: CellSet) -> mpq:
    # Where `given` has no weight, this option never gets here, so any coin will do.
    return mpq(frequencies.count(cells & given), frequencies.count(given) or 1)


def _factors(attributes: Sequence[Attribute]) -> Iterator[list[tuple[Option, Box]]]:
    """Gives each factor's combinations of values that do not contradict, with their cells."""
    first: dict[int, int] = {}
    links = [
        (first.setdefault(variable, position), position)
        for position, attribute in enumerate(attributes)
        for variable in attribute.variables
    ]
    for linked in sorted(map(sorted, connected_components((range(len(attributes)), links)))):
        options: list[tuple[Option, Box]] = [({}, {})]
        for position in linked:
            boxes = attributes[position].boxes
            if len(options) > 1 and len(options) * len(boxes) > MAX_GROUPS * 10:
                raise InputError(
                    f"The attributes {listing(attributes[p].name for p in linked)} describe the "
                    "same model input and have too many combinations. Name only one of them."
                )
            options = [
                ({**option, position: code}, both)
                for option, box in options
                for code, allowed in enumerate(boxes)
                if all((both := overlap(box, allowed)).values())
            ]
        yield options
