"""Metrics, their rates and their limits, in words for a reader who is not an engineer."""

from collections.abc import Iterable

from sympy import Rational

from fairverify._metrics.definitions import RATIOS, measures_of
from fairverify._report.text import limit_text

RATE_NAMES = {
    "positive": "selection rate",
    "true_positive": "true positive rate",
    "false_positive": "false positive rate",
    "accuracy": "accuracy",
    "precision": "precision",
}
_MEANINGS = {
    "true_positive": "the share selected among those whose true outcome is good",
    "false_positive": "the share selected among those whose true outcome is bad",
    "accuracy": "the share of decisions that match the true outcome",
    "precision": "the share of the selected whose true outcome is good",
}


def definitions(metrics: Iterable[str]) -> list[str]:
    measures = [name for name in measures_of(metrics) if name in _MEANINGS]
    return [f"The {RATE_NAMES[name]} is {_MEANINGS[name]}." for name in measures]


def limit_phrase(metric: str, limit: Rational) -> str:
    return f"{'at least' if metric in RATIOS else 'at most'} {limit_text(limit)}"
