"""All of a question's views, counted and judged together at a confidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from sympy import Rational

from fairverify._assumptions import Answer
from fairverify._binding.people import People
from fairverify._errors import InputError
from fairverify._metrics.amounts import AmountView
from fairverify._metrics.confidence import Finding, Judgement, judge
from fairverify._metrics.definitions import (
    ADJUSTED_GAP,
    AMOUNT_GAP,
    RATIOS,
    Policy,
    chosen_metrics,
    usable_metrics,
)
from fairverify._metrics.grouping import Grouping, GroupView, RateView, groupings, mix_of
from fairverify._options import Options

# The metric that decides by default, and that is always reported.
RATIO = "reference_ratio"
_LEAST_GROUP = 30
# The default limit for amounts, in standard deviations.
_AMOUNT_LIMIT = 0.3


class Comparisons:
    """`policy` replaces the one that the options give, and `views` the groupings."""

    def __init__(
        self,
        people: People,
        options: Options,
        policy: Policy | None = None,
        views: Sequence[Grouping] = (),
    ) -> None:
        self.people, self.options = people, options
        self.policy = policy or sample_policy(people, options)
        self.confidence = float(options.question.confidence)
        self.groupings = views or groupings(people, options.question)
        by_share = math.ceil(options.question.min_share * people.size)
        self.least_rows = max(self.policy.min_group_size, by_share, 1)

    def again(self, people: People) -> "Comparisons":
        """Ask the same of another reading of the rows, for the deciding metrics alone."""
        policy = sample_policy(people, self.options) if people.has_amounts else self.policy
        is_alike = people.problem is self.people.problem and people.shares is self.people.shares
        deciding = replace(policy, reported=policy.deciding)
        return Comparisons(people, self.options, deciding, self.groupings if is_alike else ())

    @cached_property
    def views(self) -> list[GroupView]:
        people, views = self.people, list[GroupView]()
        mix = mix_of(people)
        for grouping in self.groupings:
            view: GroupView
            if people.has_amounts:
                view = AmountView.of(grouping, people, self.options, self.least_rows)
            else:
                view = RateView.of(grouping, people, mix, self.options.question.estimate)
            compared = [group for group, rows in enumerate(view.rows) if rows >= self.least_rows]
            named = {name: people.references.get(name) for name in grouping.attributes}
            index = next((i for i, name in enumerate(grouping.names) if name == named), None)
            views.append(replace(view, compared=compared, named=index))
        return views

    @cached_property
    def judgement(self) -> Judgement:
        return judge(self.views, self.policy, self.confidence)

    def deciding(self) -> Iterator[tuple[GroupView, str, Finding]]:
        for view, findings in zip(self.views, self.judgement.findings, strict=True):
            yield from ((view, name, findings[name]) for name in self.policy.deciding)

    @property
    def answer(self) -> Answer:
        """The verdict, with the worst of the figures behind it."""
        verdict = self.judgement.verdict
        figures = [
            (float(finding.value.lower), name, view.grouping.title)
            for view, name, finding in self.deciding()
            if finding.value and finding.verdict == verdict
        ]
        if not figures:
            return Answer(verdict, "nothing can be compared")
        value, name, title = min(figures, key=lambda f: f[0] if f[1] in RATIOS else -f[0])
        return Answer(verdict, f"{name} by {title} is {value:.3f}")


def sample_policy(people: People, options: Options) -> Policy:
    """Choose the metrics and limits for a sample. A limit that is given always decides."""
    question, given = options.question, options.given
    size = _LEAST_GROUP if question.min_group_size is None else question.min_group_size
    gap = options.audit.max_gap
    if people.has_amounts:
        names = (AMOUNT_GAP, ADJUSTED_GAP) if people.controls else (AMOUNT_GAP,)
        limit = Rational(_usual_gap(people) if gap is None else gap)
        return Policy(names, names[-1:], limit, Rational(question.min_ratio), size)
    if gap is not None and gap > 1:
        raise InputError(f"--max-gap takes a number from 0 to 1 for rates, not {given['max_gap']}.")
    labelled = people.problem.labels is not None
    deciding = chosen_metrics(options, [RATIO], labelled=labelled)
    reported = tuple(dict.fromkeys((*deciding, *usable_metrics(labelled))))
    limit = Rational(question.max_gap if gap is None else gap)
    return Policy(reported, deciding, limit, Rational(question.min_ratio), size)


def _usual_gap(people: People) -> Fraction:
    assert people.scores
    amounts, weights = people.scores.values.astype(np.float64), people.problem.weights
    shares = None if weights is None else (weights / weights.max()).astype(np.float64)
    variance = np.average((amounts - np.average(amounts, weights=shares)) ** 2, weights=shares)
    deviation = math.sqrt(variance * people.size / max(people.size - 1, 1))
    return Fraction(f"{_AMOUNT_LIMIT * deviation:.6g}")
