"""Which metrics decide the verdict, and at what limits."""

from dataclasses import dataclass
from fractions import Fraction

from sympy import Rational

from fairverify._errors import InputError
from fairverify._ir.bound import Bound
from fairverify._metrics.definitions import DEFAULT_METRICS, METRICS
from fairverify._options import VerdictOptions, choices_of, count_of, share_of
from fairverify._verdict import Verdict

_DEFAULT_MAX_GAP, _DEFAULT_MIN_RATIO = Fraction(1, 10), Fraction(4, 5)


@dataclass(frozen=True)
class Policy:
    # Every metric that the table allows, and those of them that decide.
    reported: tuple[str, ...]
    deciding: tuple[str, ...]
    max_gap: Rational
    min_ratio: Rational
    min_group_size: int

    @classmethod
    def of(cls, options: VerdictOptions, *, labelled: bool) -> "Policy":
        reported = [name for name in METRICS if labelled or METRICS[name].rates == ("positive",)]
        chosen = choices_of(options, "metric", METRICS)
        for name in chosen:
            if name not in reported:
                raise InputError(f"The metric {name!r} needs true outcomes. Add --label COLUMN.")
        max_gap, min_ratio = share_of(options, "max_gap"), share_of(options, "min_ratio")
        return cls(
            tuple(reported),
            tuple(name for name in reported if name in (chosen or DEFAULT_METRICS)),
            Rational(_DEFAULT_MAX_GAP if max_gap is None else max_gap),
            Rational(_DEFAULT_MIN_RATIO if min_ratio is None else min_ratio),
            count_of(options, "min_group_size", 0) or 0,
        )

    def limit(self, metric: str) -> Rational:
        return self.min_ratio if METRICS[metric].is_ratio else self.max_gap

    def judge(self, metric: str, value: Bound | None) -> Verdict:
        if value is None:
            return "undecided"
        if METRICS[metric].is_ratio:
            met, missed = value.lower >= self.min_ratio, value.upper < self.min_ratio
        else:
            met, missed = value.upper <= self.max_gap, value.lower > self.max_gap
        return "holds" if met else "violated" if missed else "undecided"
