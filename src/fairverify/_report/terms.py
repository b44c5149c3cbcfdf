"""Metrics, their rates and their limits, in words for a reader who is not an engineer."""

from collections.abc import Iterable

from sympy import Rational

from fairverify._metrics.definitions import RATIOS, measures_of
from fairverify._report.text import limit_text

_AMONG = "is the share selected among those whose true outcome is"
_DEFINITIONS = {
    "true_positive": f"The true positive rate {_AMONG} good.",
    "false_positive": f"The false positive rate {_AMONG} bad.",
    "accuracy": "The accuracy is the share of decisions that match the true outcome.",
    "precision": "The precision is the share of the selected whose true outcome is good.",
}


def definitions(metrics: Iterable[str]) -> list[str]:
    return [_DEFINITIONS[name] for name in measures_of(metrics) if name in _DEFINITIONS]


def limit_phrase(metric: str, limit: Rational) -> str:
    return f"{'at least' if metric in RATIOS else 'at most'} {limit_text(limit)}"
