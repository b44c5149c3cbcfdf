"""The least ratio, the share selected and the accuracy at each cut-off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.people import People
from fairverify._errors import InputError
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import ratio, rational
from fairverify._limits import MAX_GROUPS
from fairverify._metrics.views import Rates, RateView, highest, in_shared_strata
from fairverify._populations.tally import Tally

_MOST_STEPS, _FEWEST_STEPS = 200, 10
# Two steps that differ by one row would show that person's group and label.
_ROWS_A_STEP = 5


@dataclass(frozen=True)
class SweepStep:
    threshold: str
    # Of all rows, those of unknown group too.
    selected: Rational
    accuracy: Rational | None
    ratio: Rational | None = None


class Sweep:
    def __init__(self, people: People) -> None:
        problem, scores, strata = people.problem, people.scores, people.strata
        assert scores
        cuts = scores.steps(min(max(problem.size // _ROWS_A_STEP, _FEWEST_STEPS), _MOST_STEPS))
        self._size, self._rising = len(cuts), -1 if scores.lower_is_better else 1
        self._codes = bins = scores.bins(cuts)
        self._strata = len(strata.names) if strata else 1
        if strata:
            self._codes = strata.codes.astype(np.int32) * len(cuts) + bins
        chosen, *by_label = _reaching(Tally(replace(problem, attributes=())).count(bins, len(cuts)))
        accuracies: list[Rational | None] = [None] * len(cuts)
        if by_label and (labelled := by_label[0][0] + by_label[1][0]):
            good, bad = by_label
            accuracies = [ratio(right, labelled) for right in good + bad[0] - bad]
        thresholds = scores.round_thresholds(cuts)
        self._steps = [
            SweepStep(cut, ratio(selected, chosen[0]), accuracy)
            for cut, selected, accuracy in zip(thresholds, chosen, accuracies, strict=True)
        ]

    def of(self, view: RateView) -> list[SweepStep]:
        """In rising order of threshold."""
        grouping = view.grouping
        if self._strata > 1 and self._strata * len(grouping.names) > MAX_GROUPS:
            raise InputError(
                f"--sweep takes at most {MAX_GROUPS:,} pairs of a group and a stratum. Use fewer "
                "bands in --within."
            )
        counts = grouping.counts(self._codes, self._strata * self._size)[:, 0]
        chosen = _reaching(counts.reshape(-1, self._strata, self._size)).tolist()
        steps = []
        for index, step in enumerate(self._steps):
            rates: dict[int, Rates] = {
                group: [mpq(cell[index], cell[0]) if cell[0] else None for cell in chosen[group]]
                for group in view.compared
            }
            steps.append(replace(step, ratio=_least_ratio(rates, view.named, view.mix)))
        return steps[:: self._rising]


def _reaching(counts: BigInts) -> BigInts:
    """From the weight in each bin to that in it or a higher one."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def _least_ratio(rates: dict[int, Rates], named: int | None, mix: Sequence[mpq]) -> Rational | None:
    reference = highest(rates, mix) if named is None else named
    if len(rates) < 2 or reference not in rates:
        return None
    if len(mix) == 1:
        (base,), least = rates[reference], min(rate or 0 for (rate,) in rates.values())
        return rational(least / base) if base else None
    pairs = [in_shared_strata(group, rates[reference], mix) for group in rates.values()]
    ratios = [pair[0] / pair[1] for pair in pairs if pair and pair[1]]
    return rational(min(ratios)) if len(ratios) == len(pairs) else None
