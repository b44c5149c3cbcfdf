"""How much of an open box surely lies on the same side of the cut-off as its mean score.

The mean of the top share r of a sum is at most the sum of the same for its terms, however they
depend on each other. With r = 1 / (1 + k**2), a tree's top share exceeds its mean by at most

- `up`, the distance from its mean to its highest leaf;
- `k * deviation`, by Cantelli's inequality;
- `k**2 * down`, by Markov's, where `down` is the distance to its lowest leaf.

If the least of these, added over the trees, stays short of the cut-off, at most r of the box
reaches it.
"""

import numpy as np

from fairverify._jit import Array, kernel

# In units of score, more than floats can lose from any sum of means or deviations of 30-bit scores.
_BLUR = 4.0
_ROUNDS = 2


@kernel
def share_short_of(
    gap: float, upwards: bool, roots: Array, summary: Array, spreads: Array
) -> float:
    """At least this share of the box has a total less than `gap` that way from the mean."""
    gap -= _BLUR
    if gap <= 0:
        return 0.0
    linear = square = _BLUR
    for tree in range(len(roots)):
        own = summary[roots[tree]]
        above, below, deviation = own.high - own.mean, own.mean - own.low, np.sqrt(own.variance)
        up, down = (above, below) if upwards else (below, above)
        spreads[tree, 0], spreads[tree, 1], spreads[tree, 2] = up, deviation, down
        linear, square = linear + deviation, square + down
    k = max(gap / linear, np.sqrt(gap / square))
    # Each round takes every tree's best bound at the present k, and solves for a larger one.
    for _ in range(_ROUNDS):
        room, linear, square = gap, _BLUR, _BLUR
        for tree in range(len(roots)):
            up, deviation, down = spreads[tree, 0], spreads[tree, 1], spreads[tree, 2]
            by_range = up < k * min(deviation, k * down)
            by_markov = (k * down < deviation) & (not by_range)
            room -= up * by_range
            linear += deviation * (1 - by_range - by_markov)
            square += down * by_markov
        if room > 0:
            k = 2 * room / (linear + np.sqrt(linear * linear + 4 * square * room))
    return float(k * k / (1 + k * k))
