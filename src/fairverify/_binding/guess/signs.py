"""Signs in names and values that speak against an assumption. None of them clears one."""

import re

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._sources.names import words

_BAD = re.compile(
    r"default\w*|den(y|ied|ial)\w*|reject\w*|declin\w*|refus\w*|risk\w*|fraud\w*|churn\w*|bad|"
    r"(re)?(arrest|offend|convict)\w*|recid\w*|delinq\w*|fail\w*|charged?off|bankrupt\w*|pd|"
    r"arrears|overdue|fired|terminated|attrition|adverse|flagged|ineligible|unqualified"
)
_GOOD = re.compile(r"approv\w*|accept\w*|hired?|admit\w*|grant\w*|good|pass(ed)?|(re)?paid|low")
_NEGATIONS = {"no", "not", "non", "never"}
_UNKNOWN = re.compile(
    r"unknown|unk|n ?a|missing|undisclosed|unspecified|unreported|undeclared|unstated|declined?|"
    r"refused|withheld|.*\b(not|no) (\w+ )?(known|provided|available|applicable|reported|stated|"
    r"given|specified|disclosed|recorded|answer\w*|response|say|data)\b.*|decline\w* to .*"
)
_CODE = re.compile(r"-\d+|9{2,}|[78]{3,}|\?+|\.|-{2,}")
_LEAST_ROWS = 3
# From this share with one outcome up, the groups' rates say little about any other cut-off.
NEARLY_EVERYONE = 0.95


def sounds_bad(name: object) -> bool:
    """Whether a class, a label or a score is named like a bad outcome."""
    parts = words(str(name))
    is_bad, is_negated = any(map(_BAD.fullmatch, parts)), not _NEGATIONS.isdisjoint(parts)
    # "not hired" is bad, and "no default" is not.
    return is_bad != is_negated


def sounds_good(name: object) -> bool:
    parts = words(str(name))
    return any(map(_GOOD.fullmatch, parts)) and _NEGATIONS.isdisjoint(parts)


def sounds_unknown(group: str) -> bool:
    return bool(_UNKNOWN.fullmatch(" ".join(words(group))) or _CODE.fullmatch(group))


def far_off_values(values: Floats) -> list[float]:
    """Finds repeated numbers that stand apart at the ends of a column, such as 8888 or -1."""
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    found: list[float] = []
    for ordered, counts in ((distinct, rows), (distinct[::-1], rows[::-1])):
        # Codes come in small families, such as 7777, 8888 and 9999, or -7, -8 and -9.
        for size in (3, 2, 1):
            codes, rest = ordered[:size], ordered[size:]
            is_repeated = (counts[:size] >= _LEAST_ROWS).all() and all(map(is_typed, codes))
            if len(rest) > 3 and is_repeated and _stand_apart(codes, rest):
                # Where most rows hold 0, it is an amount.
                found += [float(code) for code in codes if code or 2 * counts[0] < rows.sum()]
                break
    return found


def _stand_apart(codes: Floats, rest: Floats) -> bool:
    if codes.max() < 0 <= rest[0] and (len(codes) == 1 or codes.max() + 1 < rest[0]):
        return True
    return is_far(codes[-1], rest)


def is_far(number: float, rest: Floats) -> bool:
    """Whether a number lies well apart from the others, which are in order from the nearest."""
    steps, gap = np.abs(np.diff(rest)), abs(rest[0] - number)
    return len(steps) > 1 and bool(gap >= max(steps.sum() / 4, 3 * np.median(steps)))


def is_typed(number: float) -> bool:
    """Someone chose a code, where the zero of a standardised column has many digits."""
    short = f"{number:.6g}"
    return float(number).is_integer() or number in (float(short), float(np.float32(short)))
