"""The whole check of a certificate in today's form, from its partitions to its verdict.

A sampled verdict is confirmed with fresh draws, whose seed comes from the operating system.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fairverify._clock import progress
from fairverify._evidence.certificate.checker import judgement
from fairverify._evidence.certificate.checker.claims import Ends, Span, compare, read_ends, require
from fairverify._evidence.certificate.checker.declared import PopulationFile
from fairverify._evidence.certificate.checker.judgement import Entry
from fairverify._evidence.certificate.checker.model import BLOCK, Draw, checked_parts, favoured
from fairverify._evidence.certificate.checker.table import Table
from fairverify._evidence.certificate.format import variable_entry
from fairverify._ir.arrays import Bools, Ints
from fairverify._ir.model import Model

# A certificate cannot make its own check lenient.
_LAXEST_RISK = 1e-6
Quick = Callable[[Model, Sequence[Ints]], Bools]
_FEW_DRAWS, _ONE_IN = 2**17, 16
_SMALLEST_LOT, _GROWTH = 256, 1.25
# Whatever the verdict needs, each claimed bound meets a fresh one at most twice as wide, or this.
_WIDE = 0.04
# With a third of the claimed widths, or this many times the draws, an honest verdict has shown.
_NARROWEST, _MOST_TIMES, _SPARE_DRAWS = 1 / 3, 16, 2**20
# Bounds are multiples of 1 / _STEPS. One step more covers the rounding of chances and logarithms.
_STEPS = 10**9


class Confirmed(NamedTuple):
    parts: int
    # The fresh draws, and the most chance that they confirm a wrong verdict.
    draws: int
    risk: float


def verify(certificate: Any, source: Table | PopulationFile, quick: Quick) -> Confirmed:
    report = certificate["report"]
    model = source.model
    slices = source.slices
    policy, populations = report["policy"], report["populations"]
    require(populations and policy["metrics"], "it asks no question")
    require(populations.keys() == certificate["populations"].keys(), "a population is absent")
    compare(certificate["variables"], [*map(variable_entry, model.variables)], "variables")
    partitions = [checked_parts(partition, model) for partition in certificate["partitions"]]

    entries = {}
    confirmations = []
    for name, claimed in populations.items():
        if "reference" in policy:
            compare(policy["reference"], claimed["reference"]["group"], "policy.reference")
        judge = partial(judgement.population_entry, slices, policy=policy, claimed=claimed)
        proved = source.rates(name, partitions)
        drawn = None
        if sampled := _sampled(claimed, slices, proved):
            drawn = judge([sampled.get(index, span) for index, span in enumerate(proved)])
            fresh = FreshDraws(model, source.drawing(name), quick)
            confirmations.append(partial(confirm, fresh, judge, proved, sampled, claimed))
        entries[name] = judgement.with_draws(judge(proved), drawn)
        require(claimed["metrics"].keys() <= entries[name]["metrics"].keys(), "unknown metric")

    verdict = judgement.overall(entries.values())
    is_withheld = report["doubts"] and (verdict == "holds" or report["withheld"])
    expected = {
        "populations": entries,
        "verdict": "undecided" if is_withheld else verdict,
        "basis": judgement.basis(entries.values()),
        "sensitive": [*slices[0].group],
    }
    compare(report, expected | source.facts(policy), "report")
    parts = sum(len(boxes) for partition in partitions for boxes in partition.values())
    if not confirmations:
        return Confirmed(parts, 0, 0.0)
    require(0 < report["risk"] < 1, "it has sampled bounds, and no risk")
    risk = min(report["risk"], _LAXEST_RISK)
    count = sum(draw(risk / len(confirmations)) for draw in confirmations)
    return Confirmed(parts, count, risk)


def _sampled(
    claimed: Entry, slices: Sequence[judgement.Slice], proved: Sequence[Span]
) -> dict[int, Ends]:
    """Read the sampled bounds that are claimed for a population, by slice."""
    found = {}
    for index, (part, span) in enumerate(zip(slices, proved, strict=True)):
        if entry := claimed["groups"][part.place].get("sampled", {}).get(part.rate):
            low, high = found[index] = read_ends(entry)
            is_inside = span and span[0] <= low <= high <= span[1]
            require(is_inside, "a sampled bound leaves the proved one")
    require(bool(found) == bool(claimed.get("draws")), "its draws and sampled bounds disagree")
    return found


class FreshDraws:
    """Counts hits by slice. Once the draws are many, quicker code decides most of them.

    That is not trusted. If it erred on a share d of a slice, it would agree with the checker's on
    n draws with a chance under exp(-d n), and bounds are widened by the d that this leaves.
    """

    def __init__(self, model: Model, draw: Draw, quick: Quick) -> None:
        self._model, self._draw, self._quick = model, draw, quick
        self._rng = np.random.default_rng()
        self.counts, self._hits, self._compared, self._trusted = (Counter[int]() for _ in range(4))

    def add(self, owners: Sequence[int], lot: int) -> None:
        """Draw a lot for each of these slices. A slice's lots follow each other."""
        sizes = {index: lots * lot for index, lots in Counter(owners).items()}
        drawn = [self._draw(index, size, self._rng) for index, size in sizes.items()]
        self.counts.update(sizes)
        decisions = self._decide([*map(np.concatenate, zip(*drawn, strict=True))], sizes)
        for index, hits in zip(owners, decisions.reshape(-1, lot).sum(axis=1), strict=True):
            self._hits[index] += int(hits)

    def ends(self, index: int, surprise: float) -> Ends:
        """Enclose a slice's rate, except with probability 2 exp(-surprise)."""
        low, high = chance_span(self._hits[index], self.counts[index], surprise)
        doubt = self._trusted[index] and Fraction(math.ceil(surprise), self._compared[index])
        return low - doubt, high + doubt

    def _decide(self, cells: Sequence[Ints], sizes: Mapping[int, int]) -> Bools:
        if self.counts.total() <= _FEW_DRAWS:
            return favoured(self._model, cells)
        decisions = self._quick(self._model, cells)
        counts = self._trusted
        if any(self._compared[at] < max(counts[at] // _ONE_IN, BLOCK // 2) for at in sizes):
            is_same = np.array_equal(decisions, favoured(self._model, cells))
            require(is_same, "two ways of running the model disagree")
            counts = self._compared
        counts.update(sizes)
        return decisions


def confirm(
    fresh: FreshDraws,
    judge: Callable[[Sequence[Span]], Entry],
    proved: Sequence[Span],
    sampled: Mapping[int, Ends],
    claimed: Entry,
    risk: float,
) -> int:
    """Draw for the `sampled` slices until they give the `claimed` verdict. Returns how many.

    Each slice is looked at after fixed numbers of draws, and look j has 1 / (j (j + 1)) of its
    share of the risk. So the choice of what to draw next cannot add to the risk.
    """
    spans = list(proved)
    looks = Counter[int]()
    widths = {}
    verdict = claimed["verdict"]
    rests_on_draws = claimed["basis"] == "sampled" and verdict != "undecided"
    asked = {index: float(high - low) + 1 / _STEPS for index, (low, high) in sampled.items()}
    wanted = list(sampled)
    lot = max(BLOCK // len(sampled), _SMALLEST_LOT)
    with progress("Drawing afresh", None) as advance:
        while wanted:
            lots = [int(fresh.counts[index] * (_GROWTH - 1)) // lot or 1 for index in wanted]
            queue = np.repeat(wanted, lots).tolist()
            for first in range(0, len(queue), BLOCK // lot):
                fresh.add(queue[first : first + BLOCK // lot], lot)
                advance(0, f"{fresh.counts.total():,} draws")
            looks.update(wanted)
            for index in wanted:
                ways = 2 * len(sampled) * looks[index] * (looks[index] + 1)
                ends = fresh.ends(index, math.log(ways) - math.log(risk))
                require(_common(ends, sampled[index]), "fresh draws contradict a sampled rate")
                low, high = spans[index] = _common(ends, spans[index]) or ends
                widths[index] = float(high - low)

            wanted = [index for index in sampled if widths[index] > max(2 * asked[index], _WIDE)]
            if not wanted and rests_on_draws and (found := judge(spans)["verdict"]) != verdict:
                require(found == "undecided", f"fresh draws give {found!r}, not {verdict!r}")
                ratios = {index: widths[index] / asked[index] for index in sampled}
                most = max(ratios.values())
                total = fresh.counts.total()
                require(
                    most >= _NARROWEST and total <= _MOST_TIMES * claimed["draws"] + _SPARE_DRAWS,
                    f"{total:,} fresh draws do not confirm the verdict {verdict!r}",
                )
                wanted = [index for index in sampled if ratios[index] * _GROWTH > most]
    return fresh.counts.total()


def chance_span(hits: int, draws: int, surprise: float) -> Ends:
    """Enclose the chance of a hit, except with probability exp(-surprise).

    By Chernoff's bound, a share of hits this far to one side of p has probability at most
    exp(-draws * KL(share, p)).
    """

    def least(count: int) -> Fraction:
        def is_plausible(step: int) -> bool:
            sides = ((count, step), (draws - count, _STEPS - step))
            distance = sum(n * math.log(n * _STEPS / (draws * p)) for n, p in sides if n)
            return distance <= surprise + math.log(2)

        ruled_out = bisect_left(range(1, count * _STEPS // draws), True, key=is_plausible)
        return Fraction(max(ruled_out - 1, 0), _STEPS)

    return least(hits), 1 - least(draws - hits)


def _common(first: Span, second: Span) -> Span:
    span = first and second and (max(first[0], second[0]), min(first[1], second[1]))
    return span if span and span[0] <= span[1] else None
