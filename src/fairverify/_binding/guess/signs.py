"""Signs in names and values that speak against an assumption. None of them clears one."""

import re

import numpy as np

from fairverify._ir.arrays import Floats
from fairverify._ir.variables import Value
from fairverify._sources.names import folded, words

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
    is_bad = any(map(_BAD.fullmatch, parts))
    is_negated = not _NEGATIONS.isdisjoint(parts)
    # "not hired" is bad, and "no default" is not.
    return is_bad != is_negated


def sounds_good(name: object) -> bool:
    parts = words(str(name))
    return any(map(_GOOD.fullmatch, parts)) and _NEGATIONS.isdisjoint(parts)


def sounds_unknown(group: str) -> bool:
    return bool(_UNKNOWN.fullmatch(" ".join(words(group))) or _CODE.fullmatch(group))


def plain(value: Value) -> str:
    """Drop what typing changes. Signs such as `+`, `-` and `<` mean something, and stay."""
    text = folded(str(value)).strip("_.,;:!'\"")
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|_", "", text) or str(value)


def far_off_values(values: Floats, most: int = 3, others: int = 4) -> list[float]:
    """Find repeated numbers that stand apart at the ends of a column, such as 8888 or -1.

    Codes come in families, such as -7, -8 and -9. One has at `most` so many, beside some `others`.
    """
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    found: list[float] = []
    for ordered, counts in ((distinct, rows), (distinct[::-1], rows[::-1])):
        for size in range(min(most, len(distinct) - others), 0, -1):
            codes, rest = ordered[:size], ordered[size:]
            is_repeated = (counts[:size] >= _LEAST_ROWS).all() and all(map(_is_typed, codes))
            if is_repeated and _stand_apart(codes, rest):
                # Where most rows hold 0, it is an amount.
                found += [float(code) for code in codes if code or 2 * counts[0] < rows.sum()]
                break
    return found


def _stand_apart(codes: Floats, rest: Floats) -> bool:
    """Whether they are the only negative numbers, or far from the rest, nearest first."""
    if codes.max() < 0 <= rest[0] and (len(codes) == 1 or codes.max() + 1 < rest[0]):
        return True
    gap = abs(rest[0] - codes[-1])
    return bool(4 * gap >= abs(rest[-1] - rest[0]) and gap >= 3 * np.median(np.abs(np.diff(rest))))


def _is_typed(number: float) -> bool:
    """Whether it is short as a code is. The zero of a standardised column has many digits."""
    short = f"{number:.6g}"
    return float(number).is_integer() or number in (float(short), float(np.float32(short)))
