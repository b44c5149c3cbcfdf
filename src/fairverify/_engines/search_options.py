"""What the ensemble search is steered by and what it returns, importable without its kernels."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from fairverify._ir.bound import Bound

# Given the bounds so far, those whose narrowing can still matter. Empty once the verdict is known.
Steer = Callable[[Sequence[Bound]], Collection[int]]
# "stalled" and "skipped" leave the question to draws.
Stop = Literal[
    "closed",
    "tolerance",
    "decided",
    "stalled",
    "skipped",
    "time-limit",
    "interrupted",
    "size-limit",
]

# Of the time limit. The rest is for draws, but those that decide nothing get at most these seconds.
MOST_TIME, BRIEF_SECONDS = 0.75, 0.5
# Without a tolerance, work on a known verdict goes on until its bounds are this close.
ENOUGH = Fraction(1, 1000)


@dataclass(frozen=True)
class Searched:
    bounds: tuple[Bound, ...]
    stop: Stop
    grids: Sequence[int] = ()
