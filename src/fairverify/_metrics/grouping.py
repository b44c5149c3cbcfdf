"""One view: its groups, known or given as probabilities, their rates, and their reference."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from fairverify._binding.groups import CERTAIN, Shares
from fairverify._binding.people import People, Strata
from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.bound import ANY_RATE, Bound, as_mpq, rational
from fairverify._ir.problem import UNKNOWN, Problem, count_groups
from fairverify._limits import MAX_STRATA_BY_GROUPS
from fairverify._metrics.confidence import (
    MEASURES,
    Askable,
    MetricQuestion,
    Numbers,
    Proportion,
    Sample,
    View,
)
from fairverify._metrics.definitions import Policy, measures_of
from fairverify._options import Question
from fairverify._populations.tally import Tally
from fairverify._sources.names import folded

_WORST_CONDITION = 1e10
# For each measure, each stratum's weight among all the rows that the measure is about.
Mix = Mapping[str, BigInts]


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
    def _tallies(self) -> list[tuple[Tally, Any]]:
        """One for each value of the shares, with the probabilities by which it weighs the rows."""
        if self.shares is None:
            return [(Tally(self.problem), 1)]
        weights = np.int64(1) if self.problem.weights is None else self.problem.weights
        return [(self._weighed(row.astype(np.int64) * weights), row) for row in self.shares.parts]

    def _weighed(self, weights: Any) -> Tally:
        return Tally(replace(self.problem, weights=weights))

    def counts(self, codes: Ints, size: int, *, weighted: bool = True) -> BigInts:
        """Count by group, rate and code the weight of the rows, or else the people."""
        by_share = [tally.by_group(codes, size, weighted=weighted) for tally, _ in self._tallies]
        return np.concatenate(np.stack(by_share, axis=1))

    def samples(self, favoured: Bools, strata: Strata | None = None) -> list[list[Sample]]:
        """Measure each group in each stratum. Rows that weigh nothing are no evidence."""
        size = len(strata.names) if strata else 1
        if size * len(self.names) > MAX_STRATA_BY_GROUPS:
            raise InputError(
                f"{size:,} strata by {len(self.names):,} groups pass the limit of "
                f"{MAX_STRATA_BY_GROUPS:,}. Band numbers, as in --within income:30000,60000."
            )
        codes = strata.codes * 2 + favoured if strata else favoured.view(np.uint8)
        by_share = [self._sums(tally, parts, codes, 2 * size) for tally, parts in self._tallies]
        # By group, rate, stratum, decision and kind of sum.
        sums = np.stack(by_share, axis=1).reshape(len(self.names), -1, size, 2, 4)
        found: list[list[dict[str, Proportion]]] = [[{} for _ in range(size)] for _ in self.names]
        for name, measured in zip(MEASURES, _by_measure(sums), strict=False):
            for group, stratum in np.argwhere(measured[..., 1].sum(axis=2) > 0).tolist():
                people, weights, squares, heaviest = measured[group, stratum].T.tolist()
                rows = round(sum(people) / (CERTAIN if self.shares else 1))
                proportion = Proportion.weighted(rows, weights, squares, max(heaviest))
                found[group][stratum][name] = proportion
        return [list(cells) for cells in found]

    def _sums(self, tally: Tally, parts: Any, codes: Ints, size: int) -> BigInts:
        """Stack the people, their weights, the squares of those, and the greatest of them."""
        totals, weights = tally.by_group(codes, size), tally.problem.weights
        if weights is None:
            return np.stack([totals, totals, totals, np.ones_like(totals)], axis=-1)
        people, apiece = (weights > 0).astype(np.int64), weights
        if self.problem.is_counted:
            apiece = people * parts
            people = weights.astype(object) // np.maximum(apiece, 1)
        # Squares only set the width of intervals, so weights are rounded up to keep them short.
        shift = max(int(apiece.max()).bit_length() - 31, 0)
        short = (-(-apiece >> shift)).astype(np.int64)
        rows = self._weighed(people * parts).by_group(codes, size)
        squares = self._weighed(people * short * short).by_group(codes, size) << 2 * shift
        heaviest = self._weighed(short).heaviest(codes, size) << shift
        return np.stack([rows, totals, squares, heaviest], axis=-1)

    def regressed(self, favoured: Bools, strata: Strata | None = None) -> list[list[Sample]]:
        """Like `samples`, but by regression on the probabilities."""
        assert self.shares
        codes, size = (strata.codes, len(strata.names)) if strata else (0, 1)
        cells = self.problem.row_groups.astype(np.int64) * size + codes
        found: list[list[dict[str, Proportion]]] = [[{} for _ in range(size)] for _ in self.names]
        for name, among, hits in _outcomes(favoured, self.problem.labels):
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
    def counts_each_once(self) -> bool:
        return self.problem.is_counted or bool(self.weights.min() == 1)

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


def _by_measure(sums: BigInts) -> list[BigInts]:
    """Turn sums by rate and decision into those over each measure's misses and hits."""
    if sums.shape[1] == 1:
        return [sums[:, 0]]
    everyone, good, bad = sums.swapaxes(0, 1)
    accuracy = good + bad[:, :, ::-1]
    accuracy[..., -1] = np.maximum(good, bad[:, :, ::-1])[..., -1]
    return [everyone, good, bad, accuracy, np.stack([bad[:, :, 1], good[:, :, 1]], axis=2)]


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


@dataclass(frozen=True, eq=False)
class GroupView(Askable):
    """Groups go by their places in `grouping.names`."""

    grouping: Grouping
    # The people in each group. For one that is known only as probabilities, their sum.
    rows: Sequence[int]
    # Those that are large enough, and the one that `--reference` names.
    compared: Sequence[int]
    named: int | None

    @property
    @abstractmethod
    def reference(self) -> int | None:
        """The named group, or else the compared one that does best."""

    @property
    def reference_name(self) -> Mapping[str, str] | None:
        return None if self.reference is None else self.grouping.names[self.reference]

    @cached_property
    def is_compared(self) -> Bools:
        return np.isin(np.arange(len(self.rows)), self.compared)

    def left_out(self, policy: Policy) -> list[int]:
        """List the groups that have rows, though too few to take part in the verdict."""
        return np.flatnonzero(np.greater(self.rows, 0) & ~self.is_compared).tolist()


class Pairs(NamedTuple):
    """Each group's selection rate and the reference's, over the strata that hold both."""

    reference: int
    rates: Numbers
    bases: Numbers
    # Whether any stratum does.
    exist: Bools


@dataclass(frozen=True, eq=False)
class RateView(GroupView):
    # By estimate and group; and by estimate, group and stratum. The first estimate is the main one.
    samples: Mapping[str, Sequence[Sample]]
    cells: Mapping[str, Sequence[Sequence[Sample]]]
    # Each stratum's weight in the whole table.
    mix: BigInts

    @classmethod
    def of(cls, grouping: Grouping, people: People, mix: Mix | None, chosen: str) -> "RateView":
        """Count, with no group compared yet. `chosen` keeps one of the estimates of shares."""
        cells = {"weighted": grouping.samples(people.favoured, people.strata)}
        samples = {"weighted": [_combined(group, mix) for group in cells["weighted"]]}
        rows = [sample["positive"].rows if sample else 0 for sample in samples["weighted"]]
        if grouping.shares and chosen != "weighted":
            cells["regression"] = grouping.regressed(people.favoured, people.strata)
            pairs = zip(samples["weighted"], cells["regression"], strict=True)
            samples["regression"] = [_beside(counts, _combined(fit, mix)) for counts, fit in pairs]
            if chosen:
                del samples["weighted"]
        weights = mix["positive"] if mix else np.ones(1, object)
        return cls(grouping, rows, (), None, samples, cells, weights)

    @property
    def main(self) -> str:
        return next(iter(self.samples))

    @property
    def reference(self) -> int | None:
        return self.pairs[self.main].reference if self.compared else self.named

    def questions(self, name: str, policy: Policy) -> Sequence[MetricQuestion]:
        questions: list[MetricQuestion] = []
        for samples in self.samples.values():
            groups = [sample if self.is_compared[g] else {} for g, sample in enumerate(samples)]
            questions += View(groups, self.named).questions(name, policy)
        return questions

    def left_out(self, policy: Policy) -> list[int]:
        samples, needed = self.samples[self.main], measures_of(policy.deciding)
        thin = [
            group
            for group in self.compared
            for name in samples[group].keys() & needed
            if samples[group][name].rows < policy.min_group_size
        ]
        return sorted({*super().left_out(policy), *thin})

    @cached_property
    def pairs(self) -> dict[str, Pairs]:
        """By estimate."""
        found = {}
        for estimate, cells in self.cells.items():
            rates = [[as_mpq(c["positive"].value.lower) if c else 0 for c in row] for row in cells]
            has_rows = np.array(cells).astype(np.bool_)
            (found[estimate],) = self.paired(np.array([rates], object), has_rows)
        return found

    def paired(self, rates: Numbers, has_rows: Bools) -> Iterator[Pairs]:
        """Set rates, by cut-off, group and stratum, against the reference's at each cut-off."""
        has_rows = has_rows & self.is_compared[:, None]
        # The first of the highest. A stratum without rows adds nothing to a group's rate.
        best = np.where(has_rows.any(axis=1), rates @ self.mix, -1).argmax(axis=1)
        references = best if self.named is None else np.full_like(best, self.named)
        weights = self.mix * (has_rows & has_rows[references, None])
        totals = weights.sum(axis=2)
        bases = rates[np.arange(len(rates)), references, None]
        shares = mpq(1) / np.maximum(totals, 1)
        means = [(weights * side).sum(axis=2) * shares for side in (rates, bases)]
        return map(Pairs, references.tolist(), *means, totals > 0)


def mix_of(people: People) -> Mix | None:
    if (strata := people.strata) is None:
        return None
    everyone = Tally(replace(people.problem, attributes=(), labels=None))
    return {
        name: everyone.count(np.where(among, strata.codes + 1, 0), len(strata.names) + 1)[0, 1:]
        for name, among, _ in _outcomes(people.favoured, people.problem.labels)
    }


def _outcomes(favoured: Bools, labels: Ints | None) -> Iterator[tuple[str, Bools, Bools]]:
    """List each measure, with the rows that it is about and those that are hits."""
    yield "positive", np.ones_like(favoured), favoured
    if labels is not None:
        good, labelled = labels == 1, labels >= 0
        yield "true_positive", good, favoured
        yield "false_positive", labels == 0, favoured
        yield "accuracy", labelled, good == favoured
        yield "precision", labelled & favoured, good


def standardised(parts: Sequence[Proportion | None], mix: BigInts) -> Proportion | None:
    """Average the strata's rates by other weights. A stratum without rows leaves the mean open.

    The variance counts the spread between strata too, which allows for the mix being a sample's.
    """
    seen = [(weight, part) for weight, part in zip(mix, parts, strict=True) if part and weight]
    if not seen:
        return None
    covered, total = sum(weight for weight, _ in seen), sum(mix)
    known: Any = sum(weight * as_mpq(part.value.lower) for weight, part in seen)
    spread = variance = heaviest = 0.0
    for weight, part in seen:
        share, distance = weight / covered, float(part.value) - float(known / covered)
        spread += share**2 / part.size
        variance += share**2 * (part.variance + distance**2 / part.size)
        heaviest = max(heaviest, share * part.heaviest)
    value = Bound(rational(known / total), rational((known + total - covered) / total))
    rows = sum(part.rows for _, part in seen)
    return Proportion(value, rows, 1 / spread, variance, seen[0][1].is_regressed, heaviest)


def _combined(by_stratum: Sequence[Sample], mix: Mix | None) -> Sample:
    if mix is None:
        return by_stratum[0]
    found = {name: standardised([cell.get(name) for cell in by_stratum], mix[name]) for name in mix}
    return {name: proportion for name, proportion in found.items() if proportion}


def _beside(weighted: Sample, regression: Sample) -> Sample:
    """Give the regression's rates the same counts. One that it cannot give may be anything."""
    unknown = Proportion(ANY_RATE, 0, 1, 0, is_regressed=True)
    return {
        name: replace(regression.get(name, unknown), rows=counted.rows)
        for name, counted in weighted.items()
    }
