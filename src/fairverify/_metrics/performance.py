"""Several models measured on the same people, and paired intervals for how two of them differ.

To first order, a figure's error is a sum with one term for each row. Two models' terms are
subtracted row by row, so rows that they decide alike add nothing to the error of a difference.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy import sparse

from fairverify._assumptions import Answer
from fairverify._binding.cuts import Scores
from fairverify._binding.groups import CERTAIN
from fairverify._binding.people import People
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.problem import RATES, Rate
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.confidence import Finding, Interval, Judgement, judge
from fairverify._metrics.definitions import METRICS, RATIOS, Policy
from fairverify._metrics.grouping import Grouping, RateView
from fairverify._options import Options
from fairverify._populations.tally import Tally

# A ratio within so many standard errors of the least may truly be the least.
_RIVAL_ERRORS = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """Labelled people, in the groups that all attributes make together.

    A slice is one rate of one compared group, under one of the estimates that group shares allow.
    """

    people: People
    options: Options
    policy: Policy
    slices: Sequence[tuple[str, Rate, int]]
    reference: int | None

    @classmethod
    def of(cls, people: People, options: Options, policy: Policy, most_groups: int) -> "Panel":
        if len(people.shares) > 1:
            raise InputError("This command takes --group-shares for one attribute only.")
        grouping = Grouping(people.problem, *people.shares)
        (view,) = Comparisons(people, options, policy, [grouping]).views
        assert isinstance(view, RateView)
        if len(view.compared) > most_groups:
            raise InputError(
                f"There are {len(view.compared):,} groups to compare, and the limit is "
                f"{most_groups}. Band numbers, use fewer attributes, or raise --min-group-size."
            )
        if people.references and view.named not in view.compared:
            raise InputError(
                f"--reference must name one group by {listing(grouping.attributes)}, with enough "
                "rows to be compared. Give a value for each, or lower --min-group-size."
            )
        slices, least = [], max(policy.min_group_size, 1)
        for rate in dict.fromkeys(r for m in (RATIO, *policy.deciding) for r in METRICS[m].rates):
            samples = [(group, view.samples[view.main][group]) for group in view.compared]
            groups = [g for g, sample in samples if rate in sample and sample[rate].rows >= least]
            if len(groups) < 2:
                raise InputError(
                    f"The {rate.replace('_', ' ')} rates of groups are compared, but fewer than "
                    f"two groups by {grouping.title} have {least:,} or more rows for that. Give a "
                    "larger table, or lower --min-group-size."
                )
            slices += [(estimate, rate, group) for estimate in view.samples for group in groups]
        return cls(people, options, policy, slices, view.named)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.people.problem, *self.people.shares)

    @cached_property
    def everyone(self) -> Tally:
        """Counts all rows, those with the good label, and those with the bad one."""
        return Tally(replace(self.people.problem, attributes=()))

    @cached_property
    def weights(self) -> Floats:
        """Each row's share of the weight."""
        weights: Floats = self.grouping.weights / self.grouping.weights.sum()
        return weights

    @property
    def labels(self) -> Ints:
        assert self.people.problem.labels is not None
        return self.people.problem.labels

    @property
    def compared(self) -> list[int]:
        return sorted({group for *_, group in self.slices})

    def view(self, favoured: Bools) -> RateView:
        """Count the slices alone. Which of them are large enough was settled on the whole table."""
        people, chosen = self.people.deciding(favoured), self.options.question.estimate
        view, slices = RateView.of(self.grouping, people, None, chosen), {*self.slices}
        samples = {
            estimate: [
                {rate: sample[rate] for rate in sample if (estimate, rate, group) in slices}
                for group, sample in enumerate(groups)
            ]
            for estimate, groups in view.samples.items()
        }
        return replace(view, samples=samples, compared=self.compared, named=self.reference)

    def judgement(self, favoured: Bools, confidence: float) -> Judgement:
        return judge([self.view(favoured)], replace(self.policy, min_group_size=0), confidence)

    def answer(self, confidence: float) -> Answer:
        """Judge the people's own decisions."""
        judgement = self.judgement(self.people.favoured, confidence)
        values = {name: _worst(f, name in RATIOS) for name, f in judgement.findings[0].items()}
        details = (f"{name} is {float(v):.3f}" for name, v in values.items() if v is not None)
        return Answer(judgement.verdict, ", ".join(details))

    def left_out(self) -> list[tuple[Mapping[str, str], Rate]]:
        """List the groups, each with a rate, that have rows but too few to be compared."""
        weights = self.grouping.counts(np.zeros(len(self.labels), np.uint8), 1)
        compared = {(rate, group) for _, rate, group in self.slices}
        return [
            (name, rate)
            for rate in dict.fromkeys(rate for _, rate, _ in self.slices)
            for group, name in enumerate(self.grouping.names)
            if weights[group, RATES.index(rate), 0] and (rate, group) not in compared
        ]

    @cached_property
    def averages(self) -> Any:
        """A sparse matrix by slice and row, which turns decisions into the slices' rates."""
        problem, labels = self.people.problem, self.labels
        known = np.flatnonzero(~self.grouping.is_unknown)
        parts = self.people.shares[0].parts[:, known] if self.people.shares else CERTAIN
        chances = np.broadcast_to(parts, np.broadcast(parts, known[None]).shape) / CERTAIN
        groups = problem.row_groups[known].astype(np.int32) * len(chances)
        places = (groups + np.arange(len(chances))[:, None]).ravel(), np.tile(known, len(chances))
        shape = len(self.grouping.names), problem.size
        members, blocks = sparse.csr_matrix((chances.ravel(), places), shape), []
        for (estimate, rate), slices in itertools.groupby(self.slices, lambda key: key[:2]):
            among = True if rate == "positive" else labels == (rate == "true_positive")
            weighed = members @ sparse.diags(self.weights * among)
            if estimate == "regression":
                scale = sparse.csr_matrix(np.linalg.pinv((weighed @ members.T).toarray()))
            else:
                scale = sparse.diags(1 / np.maximum(weighed @ np.ones(shape[1]), 1e-300)).tocsr()
            blocks.append(scale[[group for *_, group in slices]] @ weighed)
        return sparse.vstack(blocks, format="csr")

    def pairs(self, metric: str) -> Ints:
        """List the slices that a metric compares: each one, and the one that it must not trail."""
        base = self.reference if metric == RATIO else None
        pairs = [
            (one, other)
            for (one, first), (other, second) in itertools.permutations(enumerate(self.slices), 2)
            if first[:2] == second[:2] and first[1] in METRICS[metric].rates
            if base in (None, second[2])
        ]
        return np.array(pairs).T


@dataclass(frozen=True)
class Performance:
    # The share that is approved, and the share of bad outcomes among those of them with a label.
    selected: Fraction
    bad_rate: Fraction | None
    accuracy: Fraction | None
    auc: float | None
    # Under group shares, each is the worse of its estimates.
    metrics: Mapping[str, Fraction | None]


@dataclass(frozen=True)
class Difference:
    """One model's figures less another's. Each is None if either model leaves it undefined."""

    ratio_change: Interval | None = None
    bad_rate_change: Interval | None = None
    auc_change: Interval | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """One model's decisions for a panel and, if it has any, its scores."""

    panel: Panel
    favoured: Bools
    scores: Scores | None = None

    @cached_property
    def performance(self) -> Performance:
        everyone, good, bad = self.panel.everyone.count(self.favoured.view(np.uint8), 2).tolist()
        (findings,) = self.panel.judgement(self.favoured, 0).findings
        return Performance(
            Fraction(everyone[1], sum(everyone)),
            _share(bad[1], good[1] + bad[1]),
            _share(good[1] + bad[0], sum(good + bad)),
            self.auc[0] if self.auc else None,
            {name: _worst(finding, name in RATIOS) for name, finding in findings.items()},
        )

    @cached_property
    def auc(self) -> tuple[float, Floats] | None:
        """The value, and each row's term in its error (DeLong)."""
        if self.scores is None:
            return None
        order, ordered = self.scores.order, self.scores.ordered
        ranks = np.cumsum(np.pad(ordered[1:] != ordered[:-1], (1, 0)))
        labels, weights = self.panel.labels[order], self.panel.weights[order]
        good, bad = (np.bincount(ranks, weights * (labels == label)) for label in (1, 0))
        if not (good.any() and bad.any()):
            return None
        beaten, beating = (np.cumsum(bad) - bad / 2) / bad.sum(), np.cumsum(good) - good / 2
        value, terms = float(good @ beaten / good.sum()), np.empty(len(order))
        if_good, if_bad = (beaten - value) / good.sum(), 1 - beating / good.sum() - value
        by_label = np.where(labels == 1, if_good[ranks], (if_bad / bad.sum())[ranks])
        terms[order] = weights * by_label * (labels >= 0)
        return value, terms

    def against(self, other: "Trial", tail: float) -> Difference:
        """Each end of each interval is wrong with a chance of about `tail`."""
        auc = None
        if self.auc and other.auc:
            variance = self._variance(self.auc[1] - other.auc[1])
            auc = _interval(self.auc[0] - other.auc[0], variance, tail)
        return Difference(self.ratio_over(other, tail), self.bad_rate_over(other, 1, tail), auc)

    def bad_rate_over(self, other: "Trial", factor: Fraction | int, tail: float) -> Interval | None:
        """This bad rate, less a multiple of the other's."""
        new, old = self.performance.bad_rate, other.performance.bad_rate
        if new is None or old is None:
            return None
        terms, shares = self._bad_rate_terms(new)
        variance = self._variance(terms - float(factor) * other._bad_rate_terms(old)[0])
        variance += 2 * self._unseen(other) * (shares / self.panel.grouping.heads).max() ** 2
        return _interval(float(new - factor * old), variance, tail)

    def _bad_rate_terms(self, rate: Fraction) -> tuple[Floats, Floats]:
        shares = self.panel.weights * (self.favoured & (self.panel.labels >= 0))
        shares /= shares.sum()
        return shares * ((self.panel.labels == 0) - float(rate)), shares

    def _variance(self, terms: Floats) -> float:
        return float(terms @ (terms / self.panel.grouping.heads))

    def _unseen(self, other: "Trial") -> bool:
        """Whether to allow for one more person whom only one of the two approves, either way."""
        return not np.array_equal(self.favoured, other.favoured)

    def ratio_over(self, other: "Trial", tail: float) -> Interval | None:
        """Any pair of groups may truly have the least ratio, so each end allows for them all."""
        panel, size = self.panel, len(self.panel.slices)
        averages, heads = panel.averages, panel.grouping.heads
        rates = np.concatenate([averages @ trial.favoured for trial in (self, other)])
        terms = sparse.vstack([averages, averages], format="csr")
        decisions = np.concatenate([trial.favoured[averages.indices] for trial in (self, other)])
        terms.data /= np.sqrt(heads[terms.indices])
        heaviest = np.tile(abs(averages @ sparse.diags(1 / heads)).max(axis=1).toarray()[:, 0], 2)
        terms.data *= decisions - np.repeat(rates, np.diff(terms.indptr))
        covariance = (terms @ terms.T).toarray() + np.diag(heaviest**2 * self._unseen(other))
        sides = [_ratios(panel.pairs(RATIO) + start, rates) for start in (0, size)]
        if not all(len(values) for values, _ in sides):
            return None

        def variances(slopes: Floats) -> Floats:
            found: Floats = np.maximum(((slopes @ covariance) * slopes).sum(axis=1), 0)
            return found

        def least_lead(values: Floats, slopes: Floats, bases: Floats, base_slopes: Floats) -> float:
            least, errors = bases.argmin(), variances(base_slopes)
            rivals = bases - bases[least] <= _RIVAL_ERRORS * np.sqrt(errors + errors[least])
            margins = np.sqrt(variances(slopes - base_slopes[least])) * _z(tail / rivals.sum())
            return float((values - bases[least] - margins).min())

        new, old = sides
        return Interval(
            float(new[0].min() - old[0].min()), least_lead(*new, *old), 0 - least_lead(*old, *new)
        )


def _ratios(pairs: Ints, rates: Floats) -> tuple[Floats, Floats]:
    """The ratios that are defined, and how each changes with each rate."""
    one, other = pairs[:, rates[pairs[1]] > 0]
    values, unit = rates[one] / rates[other], np.eye(len(rates))
    return values, (unit[one] - values[:, None] * unit[other]) / rates[other, None]


def _z(tail: float) -> float:
    return -NormalDist().inv_cdf(tail) if tail else 0


def _interval(value: float, variance: float, tail: float) -> Interval:
    margin = _z(tail) * float(variance) ** 0.5
    return Interval(value, value - margin, value + margin)


def _share(part: int, whole: int) -> Fraction | None:
    return Fraction(part, whole) if whole else None


def _worst(finding: Finding, is_ratio: bool) -> Fraction | None:
    bounds = [estimate.value for estimate in finding.estimates or [finding]]
    ends = [bound.lower if is_ratio else bound.upper for bound in bounds if bound]
    worst = (min if is_ratio else max)(ends) if len(ends) == len(bounds) else None
    return None if worst is None else Fraction(int(worst.p), int(worst.q))
