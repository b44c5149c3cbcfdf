"""The paper's Algorithm 2: each rule fires on its own coins, and the votes are convolved."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import gmpy2
from gmpy2 import mpq, mpz
from sympy import Rational

from fairverify._errors import InputError
from fairverify._ir.bound import ratio
from fairverify._ir.model import chains, winning_total
from fairverify._ir.problem import Problem
from fairverify._populations.base import PerSplit
from fairverify._progress import progress

# The size of one distribution, of which a few copies are held at a time.
_MOST_BITS = 2**31
_BITS_PER_ENTRY = 1_000
_ROW_BITS = 2**18


class _Coin(NamedTuple):
    """A rule that adds `votes` with probability `fires / total`."""

    votes: int
    fires: mpz
    total: mpz


def vote_rates(problem: Problem, population: PerSplit) -> list[Rational | None]:
    """For each slice, the probability that the votes give the favourable class."""
    model = problem.model
    counts = [population.left_count(split) for split in model.splits]
    rules = chains(model)
    rates: list[Rational | None] = []
    with progress("Adding up votes", len(population.total)) as advance:
        for index, total in enumerate(population.total):
            advance(index)
            if not total:
                rates.append(None)
                continue
            coins = [mpq(count[index], total) for count in counts]
            firing = [(r.votes, math.prod((coins[s] for s in r.splits), start=1)) for r in rules]
            second = reaching(firing, winning_total(model))
            rates.append(second if model.favourable else 1 - second)
    return rates


def reaching(rules: Iterable[tuple[int, mpq]], target: int) -> Rational:
    """The probability that independent `(votes, probability)` rules add up to at least `target`."""
    coins = []
    for votes, probability in rules:
        if probability == 1:
            target -= votes
        elif probability and votes:
            coins.append(_Coin(votes, probability.numerator, probability.denominator))
    unit = math.gcd(*(coin.votes for coin in coins)) or 1
    target = -(-target // unit)
    gains = [coin._replace(votes=coin.votes // unit) for coin in coins if coin.votes > 0]
    losses = [coin._replace(votes=-coin.votes // unit) for coin in coins if coin.votes < 0]

    # The sides are convolved apart, and each only as far as the other can still answer it.
    lost = _distribution(losses, below=sum(coin.votes for coin in gains) - target + 1)
    gained = _distribution(gains, below=lost[-1][0] + target if lost else 0)
    enough = math.prod(coin.total for coin in gains)
    numerator, passed = mpz(0), 0
    for loss, weight in lost:
        while passed < len(gained) and gained[passed][0] < loss + target:
            enough -= gained[passed][1]
            passed += 1
        numerator += weight * enough
    return ratio(numerator, math.prod(coin.total for coin in coins))


def _distribution(coins: Sequence[_Coin], below: int) -> list[tuple[int, mpz]]:
    """Each possible sum under a limit, rising, with its numerator over the product of totals."""
    if below <= 0:
        return []
    width = mpz(math.prod(coin.total for coin in coins)).bit_length()
    below = min(below, sum(coin.votes for coin in coins) + 1)
    if below.bit_length() < len(coins) and below * width <= _MOST_BITS:
        return _packed(sorted(coins), below, width)
    return _sparse(sorted(coins, reverse=True), below, width)


def _packed(coins: Sequence[_Coin], below: int, width: int) -> list[tuple[int, mpz]]:
    """Numerators lie side by side in long integers, so that GMP works on many at once.

    Sum `s` is in row `s % count`, at place `s // count`. Each row is small enough for the cache.
    """
    count = min(below, below * width // _ROW_BITS + 1)
    places = -(-below // count)
    rows = [mpz(1), *[mpz(0)] * (count - 1)]
    for votes, fires, total in coins:
        before, misses = rows, total - fires
        rows = [row * misses for row in before]
        for number, row in enumerate(before):
            shift, target = divmod(number + votes, count)
            if row and shift < places:
                kept = gmpy2.f_mod_2exp(row, (places - shift) * width)
                rows[target] += kept * fires << shift * width
    found = (
        (place * count + number, weight)
        for number, row in enumerate(rows)
        for place, weight in enumerate(gmpy2.unpack(row, width))
    )
    return sorted((votes, weight) for votes, weight in found if weight and votes < below)


def _sparse(coins: Sequence[_Coin], below: int, width: int) -> list[tuple[int, mpz]]:
    weights = {0: mpz(1)}
    for votes, fires, total in coins:
        fired = {
            so_far + votes: w * fires for so_far, w in weights.items() if so_far + votes < below
        }
        weights = {so_far: weight * (total - fires) for so_far, weight in weights.items()}
        for so_far, weight in fired.items():
            weights[so_far] = weights.get(so_far, 0) + weight
        if len(weights) * (width + _BITS_PER_ENTRY) > _MOST_BITS:
            raise InputError(
                "The rules' votes have too many possible totals for the per-split population. Use "
                "fewer rules (`fairverify explain --max-rules`), or --population independent."
            )
    return sorted(weights.items())
