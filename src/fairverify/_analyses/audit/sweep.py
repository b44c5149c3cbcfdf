"""The least ratio, the share selected and the accuracy at each cut-off."""

from dataclasses import dataclass, replace

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify._binding.people import People
from fairverify._ir.arrays import BigInts
from fairverify._ir.bound import ratio, rational
from fairverify._metrics.views import GroupView, RateView
from fairverify._populations.tally import Tally

_MOST_STEPS, _FEWEST_STEPS = 200, 10
# Two steps that differ by one row would show that person's group and label.
_ROWS_A_STEP = 5
# Of a step, a stratum and a group.
_MOST_RATES = 2_000_000


@dataclass(frozen=True)
class SweepStep:
    threshold: str
    # Of all rows, those of unknown group too.
    selected: Rational
    accuracy: Rational | None
    ratio: Rational | None = None


class Sweep:
    def __init__(self, people: People, most_groups: int) -> None:
        problem, scores, strata = people.problem, people.scores, people.strata
        assert scores
        self._strata = len(strata.names) if strata else 1
        room = min(problem.size // _ROWS_A_STEP, _MOST_RATES // (most_groups * self._strata))
        cuts = scores.steps(min(max(room, _FEWEST_STEPS), _MOST_STEPS))
        bins, self._rising = scores.bins(cuts), scores.sign
        self._codes = strata.codes * len(cuts) + bins if strata else bins
        chosen, *by_label = _reaching(Tally(replace(problem, attributes=())).count(bins, len(cuts)))
        accuracies: list[Rational | None] = [None] * len(cuts)
        if by_label and (labelled := by_label[0][0] + by_label[1][0]):
            good, bad = by_label
            accuracies = [ratio(right, labelled) for right in good + bad[0] - bad]
        steps = zip(scores.round_thresholds(cuts), chosen, accuracies, strict=True)
        self._steps = [SweepStep(cut, ratio(part, chosen[0]), right) for cut, part, right in steps]

    def of(self, view: GroupView) -> list[SweepStep]:
        """List the steps with this view's ratios, in rising order of threshold."""
        assert isinstance(view, RateView)
        counts = view.grouping.counts(self._codes, self._strata * len(self._steps))[:, 0]
        chosen = _reaching(counts.reshape(len(counts), self._strata, -1))
        has_rows, shares, steps = chosen[..., 0] > 0, mpq(1) / np.maximum(chosen[..., 0], 1), []
        for index, step in enumerate(self._steps):
            pairs = view.paired(chosen[..., index] * shares, has_rows)
            rates, bases = pairs.rates[view.is_compared], pairs.bases[view.is_compared]
            is_defined = len(bases) > 1 and all(bases)
            steps.append(replace(step, ratio=rational(min(rates / bases))) if is_defined else step)
        return steps[:: self._rising]


def _reaching(counts: BigInts) -> BigInts:
    """Turn the weight in each bin into that in it or a higher one."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]
