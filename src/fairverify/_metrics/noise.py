"""Whether a violation that `exact` found could be an accident of which rows the table holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairverify._ir.bound import Bound
from fairverify._metrics.confidence import View, judge
from fairverify._metrics.definitions import Policy
from fairverify._metrics.grouping import Grouping
from fairverify._metrics.proportions import Proportion, Sample
from fairverify._metrics.results import GroupResult, PopulationResult
from fairverify._populations.tally import Tally

CONFIDENCE = 0.95


def is_within_noise(violated: Sequence[PopulationResult], tally: Tally, policy: Policy) -> bool:
    """Whether each population's rates, had they been counted on these rows, would show nothing."""
    everyone = np.ones(tally.problem.size, np.bool_)
    sizes = [sample for (sample,) in Grouping(tally.problem).samples(everyone)]
    deciding = replace(policy, reported=policy.deciding)
    # The observed rates come last, and usually differ the most.
    for result in reversed(violated):
        groups = (result.sampled or result).groups
        reference = next((at for at, g in enumerate(groups) if policy.is_reference(g.group)), None)
        view = View([_sample(*each) for each in zip(groups, sizes, strict=True)], reference)
        if judge([view], deciding, CONFIDENCE).verdict == "violated":
            return False
    return True


def _sample(group: GroupResult, sizes: Sample) -> Sample:
    values = {
        name: bound.lower if bound.is_exact else (bound.lower + bound.upper) / 2
        for name, bound in {**group.rates, **group.derived}.items()
        if bound and name in sizes
    }
    # Precision is about only those who are selected.
    shares = {name: float(values["positive"]) if name == "precision" else 1 for name in values}
    return {
        name: Proportion(Bound.exactly(value), sizes[name].rows, sizes[name].size * shares[name], 0)
        for name, value in values.items()
        if shares[name]
    }
