"""The paper's Algorithm 2: each rule fires on its own coins, and the votes are convolved."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import gmpy2
from gmpy2 import mpq, mpz
from sympy import Rational

from fairverify._clock import progress
from fairverify._errors import InputError
from fairverify._ir.bound import as_mpq, ratio
from fairverify._ir.model import chains, winning_total
from fairverify._populations.base import PerSplit

# The size of one distribution, of which a few copies are held at a time.
_MOST_BITS = 2**31
_BITS_PER_ENTRY = 1_000
_ROW_BITS = 2**18
# A rule's votes, and the probability that it fires.
_Coin = tuple[int, mpq]


def vote_rates(population: PerSplit) -> list[Rational | None]:
    """Gives each slice's probability that the votes give the favourable class."""
    model, rules = population.problem.model, chains(population.problem.model)
    rates: list[Rational | None] = [None] * len(population.defined)
    with progress("Adding up votes", len(rates)) as advance:
        for index in population.defined.nonzero()[0].tolist():
            advance(index)
            running = population.products[index].running
            coins = [as_mpq(running[split.variable].chance(split.left)) for split in model.splits]
            firing = [(rule.votes, math.prod(coins[s] for s in rule.splits)) for rule in rules]
            second = reaching(firing, winning_total(model))
            rates[index] = second if model.favourable else 1 - second
    return rates


def reaching(rules: Sequence[_Coin], target: int) -> Rational:
    """Gives the probability that the votes of independent rules add up to at least `target`."""
    coins = [(votes, chance) for votes, chance in rules if votes and 0 < chance < 1]
    target -= sum(votes for votes, chance in rules if chance == 1)
    unit = math.gcd(*(votes for votes, _ in coins)) or 1
    target = -(-target // unit)
    gains = [(votes // unit, chance) for votes, chance in coins if votes > 0]
    losses = [(-votes // unit, chance) for votes, chance in coins if votes < 0]

    # The sides are convolved apart, and each only as far as the other can still answer it.
    lost = _distribution(losses, below=sum(votes for votes, _ in gains) - target + 1)
    gained = _distribution(gains, below=lost[-1][0] + target if lost else 0)
    enough, numerator, passed = _denominator(gains), mpz(0), 0
    for loss, weight in lost:
        while passed < len(gained) and gained[passed][0] < loss + target:
            enough -= gained[passed][1]
            passed += 1
        numerator += weight * enough
    return ratio(numerator, _denominator(coins))


def _denominator(coins: Iterable[_Coin]) -> mpz:
    return math.prod((chance.denominator for _, chance in coins), start=mpz(1))


def _distribution(coins: Sequence[_Coin], below: int) -> list[tuple[int, mpz]]:
    """Lists each possible sum under a limit, rising, with its numerator.

    Sum `s` is in row `s % count`, at place `s // count`. Where most sums occur, a row holds many
    numerators side by side, so that GMP works on them at once. It stays small enough for the cache.
    """
    if (below := min(below, sum(votes for votes, _ in coins) + 1)) <= 0:
        return []
    width = _denominator(coins).bit_length()
    is_dense = below.bit_length() < len(coins) and below * width <= _MOST_BITS
    count = min(below, below * width // _ROW_BITS + 1) if is_dense else below
    places, rows = -(-below // count), {0: mpz(1)}
    for votes, chance in sorted(coins, reverse=not is_dense):
        before, fires = rows, chance.numerator
        misses = chance.denominator - fires
        rows = defaultdict(mpz, {number: row * misses for number, row in before.items()})
        for number, row in before.items():
            shift, target = divmod(number + votes, count)
            if shift < places:
                kept = gmpy2.f_mod_2exp(row, (places - shift) * width)
                rows[target] += kept * fires << shift * width
        if not is_dense and len(rows) * (width + _BITS_PER_ENTRY) > _MOST_BITS:
            raise InputError(
                "The rules' votes have too many possible totals for the per-split population. Use "
                "fewer rules (`fairverify explain --max-rules`), or --population independent."
            )
    found = (
        (place * count + number, weight)
        for number, row in rows.items()
        for place, weight in enumerate(gmpy2.unpack(row, width))
    )
    return sorted((votes, weight) for votes, weight in found if weight and votes < below)
