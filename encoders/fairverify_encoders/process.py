"""What the printers take: a model with a coin or a free choice at each test."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._errors import InputError
from fairverify._ir.model import LEAF, Model, winning_total
from fairverify._ir.variables import describe

INT32_MAX = 2**31 - 1
LEGEND = "The comment beside a step is its test. The first branch is taken where that holds."


def comment(mark: str, text: str) -> str:
    """Users' names go into comments only, where nothing that they hold can end the line."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return f"{mark} {text}".rstrip()


class Encoded(NamedTuple):
    text: str
    # What to ask the tool that reads the text.
    assertion: str
    # Whether some weights were rounded to fit the tool's integers.
    rescaled: bool = False


@dataclass(frozen=True, eq=False)
class Process:
    """A single tree or a rule list as a random process."""

    model: Model
    # For each tree, by inner node, parents first: the chance of going left. Anything but a
    # fraction is a free choice. A node that nobody reaches may be left out.
    coins: Sequence[Mapping[int, object]]
    is_envelope: bool = False

    def steps(self, index: int) -> Iterator[tuple[int, int, int, mpq | None, str]]:
        """Give a tree's inner nodes, each with its children, its coin and its test."""
        tree = self.model.trees[index]
        texts = _conditions(self.model)
        left, right, split = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        for node, coin in self.coins[index].items():
            chance = coin if isinstance(coin, mpq) else None
            yield node, left[node], right[node], chance, texts[split[node]]

    def outcomes(self) -> dict[int, bool]:
        """Tell for each leaf of a single tree whether it is favourable."""
        (tree,) = self.model.trees
        leaves = np.flatnonzero(tree.split == LEAF)
        favoured = self.model.favours([tree.value[leaves]])
        return dict(zip(leaves.tolist(), favoured.tolist(), strict=True))


# One model is printed once per group and rate.
@lru_cache(maxsize=1)
def _conditions(model: Model) -> list[str]:
    """Say for each split what holds on its left side."""
    return [describe(model.variables[split.variable], split.left) for split in model.splits]


class Votes:
    """A rule list as one counter of 32 bits. The outcome is favourable if it ends above 0."""

    def __init__(self, model: Model) -> None:
        sign = 1 if model.favourable else -1
        needed = winning_total(model)
        self.start = 1 - needed if model.favourable else needed
        # For each rule, what each of its leaves adds to the counter.
        self.added = [
            {int(n): sign * int(tree.value[n, 0]) for n in np.flatnonzero(tree.split == LEAF)}
            for tree in model.trees
        ]
        if not self._fits():
            low, high = self.span
            every = (vote for votes in self.added for vote in votes.values())
            factor = math.gcd(*every) or abs(self.start)
            self.start = -(-self.start // factor)
            self.added = [{n: vote // factor for n, vote in votes.items()} for votes in self.added]
            if not self._fits():
                raise InputError(
                    f"This format has 32-bit integers, and the votes add up to anything from "
                    f"{low:,} to {high:,}. Use smaller rule weights, or --population independent."
                )

    @property
    def span(self) -> tuple[int, int]:
        """Values that the counter never passes."""
        low, high = (sum(end(0, *votes.values()) for votes in self.added) for end in (min, max))
        return self.start + low, self.start + high

    def _fits(self) -> bool:
        every = [*self.span, *(vote for votes in self.added for vote in votes.values())]
        return max(map(abs, every)) <= INT32_MAX
