"""One view's groups, whether each row's group is known or only its probabilities."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from fairverify._binding.grounds import Strata
from fairverify._binding.people import People
from fairverify._binding.shares import CERTAIN, Shares
from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import Bound, rational
from fairverify._ir.problem import UNKNOWN, Problem, count_groups
from fairverify._limits import MAX_STRATA_BY_GROUPS
from fairverify._metrics.proportions import Proportion, Sample, outcomes, samples_by_stratum
from fairverify._options import Question
from fairverify._populations.tally import Tally
from fairverify._sources.names import folded

_WORST_CONDITION = 1e10


class Grouping:
    """The groups of `problem`, each divided among the values of `shares` if there are any."""

    def __init__(self, problem: Problem, shares: Shares | None = None) -> None:
        self.problem, self.shares = problem, shares
        self.attributes = tuple(attribute.name for attribute in problem.attributes)
        self.names = [group.values for group in problem.groups]
        self.is_unknown = problem.row_groups == UNKNOWN
        if shares:
            self.attributes += (shares.name,)
            self.names = [{**name, shares.name: v} for name in self.names for v in shares.values]
            self.is_unknown |= ~shares.known
        self.title = " and ".join(self.attributes)

    @cached_property
    def _tallies(self) -> list[tuple[Tally, Ints | None]]:
        """One for each value of the shares, which weighs each row by its probability."""
        if self.shares is None:
            return [(Tally(self.problem), None)]
        weights = np.int64(1) if self.problem.weights is None else self.problem.weights
        return [
            (Tally(replace(self.problem, weights=parts.astype(np.int64) * weights)), parts)
            for parts in self.shares.parts
        ]

    def counts(self, codes: Ints, size: int, *, weighted: bool = True) -> BigInts:
        """By group, rate and code: the weight of the rows, or else the number of people."""
        by_share = [tally.by_group(codes, size, weighted=weighted) for tally, _ in self._tallies]
        return np.concatenate(np.stack(by_share, axis=1))

    def samples(self, favoured: Bools, strata: Strata | None = None) -> list[list[Sample]]:
        """By group and stratum."""
        codes, size = (strata.codes, len(strata.names)) if strata else (None, 1)
        if size * len(self.names) > MAX_STRATA_BY_GROUPS:
            raise InputError(
                f"{size:,} strata by {len(self.names):,} groups pass the limit of "
                f"{MAX_STRATA_BY_GROUPS:,}. Band numbers, as in --within income:30000,60000."
            )
        by_share = [samples_by_stratum(t, favoured, codes, size, by) for t, by in self._tallies]
        return [cells for group in zip(*by_share, strict=True) for cells in group]

    def regressed(self, favoured: Bools, strata: Strata | None = None) -> list[list[Sample]]:
        """Like `samples`, but by regression on the probabilities."""
        assert self.shares
        codes, size = (strata.codes, len(strata.names)) if strata else (0, 1)
        cells = self.problem.row_groups.astype(np.int64) * size + codes
        found: list[list[dict[str, Proportion]]] = [[{} for _ in range(size)] for _ in self.names]
        for name, among, hits in outcomes(favoured, self.problem.labels):
            counted = np.where(among & self.shares.known & (self.weights > 0), cells, UNKNOWN)
            for cell, rows in enumerate(_split(counted, len(self.problem.groups) * size)):
                first = cell // size * len(self.shares.values)
                columns = self.shares.parts[:, rows], hits[rows], self.weights[rows]
                for value, proportion in _regressed(*columns, self.heads[rows]):
                    found[first + value][cell % size][name] = proportion
        return [list(group) for group in found]

    def members(self, order: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Each group's rising places in an order of the rows, and what they weigh in it."""
        is_even = self.problem.weights is None
        for places in _split(self.problem.row_groups[order], len(self.problem.groups)):
            weights = np.ones(len(places)) if is_even else self.weights[order[places]]
            if self.shares is None:
                yield places, weights
            else:
                rows = order[places]
                yield from ((places, weights * part[rows] / CERTAIN) for part in self.shares.parts)

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight, as a share of the heaviest."""
        if (whole := self.problem.weights) is None:
            return np.broadcast_to(1.0, self.problem.size)
        scaled: Floats = (whole / whole.max()).astype(np.float64)
        return scaled

    @cached_property
    def heads(self) -> Floats:
        """The number of people that each row of some weight stands for."""
        if self.problem.weights is None or not self.problem.is_counted:
            return np.broadcast_to(1.0, self.problem.size)
        return np.maximum(self.problem.weights, 1).astype(np.float64)


def groupings(people: People, question: Question) -> list[Grouping]:
    """List the views: each attribute alone, and then the intersections that are asked for.

    Two sets of probabilities are never crossed, since nothing says how they go together.
    """
    known = {attribute.name: attribute for attribute in people.problem.attributes}
    estimated = {shares.name: shares for shares in people.shares}
    names = [*known, *estimated]
    crosses = [_crossed(text, names) for text in question.cross]
    if any(len(estimated.keys() & cross) > 1 for cross in crosses):
        raise InputError("--cross cannot join two attributes that are known as probabilities.")
    if not (crosses or question.no_cross):
        pairs = [pair for pair in itertools.combinations(names, 2) if pair[0] in known]
        crosses = [*pairs, *([(*known, name) for name in estimated] or [tuple(known)])]
    found = []
    for cross in dict.fromkeys([*((name,) for name in names), *filter(None, crosses)]):
        count_groups({name: len((known.get(name) or estimated[name]).values) for name in cross})
        attributes = tuple(known[name] for name in cross if name in known)
        problem = replace(people.problem, attributes=attributes)
        found.append(Grouping(problem, estimated.get(cross[-1])))
    return found


def _crossed(text: str, names: Sequence[str]) -> tuple[str, ...]:
    asked = {folded(part): part.strip() for part in text.split(",")}
    if stray := [part for key, part in asked.items() if key not in map(folded, names)]:
        raise InputError(f"--cross {stray[0]!r} is no attribute. {suggestion(stray[0], names)}")
    if len(asked) < 2:
        raise InputError("--cross takes two or more attributes, as in --cross sex,race.")
    return tuple(name for name in names if folded(name) in asked)


def _split(codes: Ints, size: int) -> Sequence[Ints]:
    """The places of each code from 0 up, in rising order."""
    by_code = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[by_code], np.arange(size, dtype=codes.dtype))
    # The first part holds the codes below 0.
    return np.split(by_code, starts)[1:]


def _regressed(
    parts: Ints, hits: Bools, weights: Floats, heads: Floats
) -> Iterator[tuple[int, Proportion]]:
    """Each value's rate, by least squares of the hits on the probabilities, with robust errors.

    There are none where the probabilities vary too little to tell the values apart.
    """
    present = np.flatnonzero(parts @ weights)
    chances = parts[present] / CERTAIN
    weighted = chances * weights
    gram = weighted @ chances.T
    scale = np.sqrt(np.diag(gram))
    if not len(present) or np.linalg.cond(gram / np.outer(scale, scale)) > _WORST_CONDITION:
        return
    influence = np.linalg.solve(gram, weighted)
    rates = influence @ hits
    squares = influence**2 / heads
    variances = squares @ (hits - rates @ chances) ** 2
    for value, rate, square, variance in zip(
        present.tolist(), rates, squares, variances, strict=True
    ):
        # With probabilities of only 0 and 1, this gives back the exact share.
        share = rational(Fraction(float(np.clip(rate, 0, 1))).limit_denominator(10**7))
        size = 1 / square.sum()
        yield value, Proportion(Bound.exactly(share), len(hits), size, variance, is_regressed=True)
