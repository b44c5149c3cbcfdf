"""`envelope` over 20 binary attributes, a million groups, on trees that test all of them.

Run as `python -m benchmarks.envelope`. The labels are mostly noise, so the trees use the attributes
everywhere and the outer bounds are loose. Times are for all three rates, with the table in memory.
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

import fairverify

ATTRIBUTES = [f"a{index}" for index in range(20)]
ROWS, DEPTHS, MOST_SECONDS = 20_000, (8, 12, 16, None), 10


def main() -> int:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 2, (ROWS, len(ATTRIBUTES))), columns=ATTRIBUTES)
    table[["x", "z"]] = rng.integers(0, 8, (ROWS, 2))
    outcome = (np.sin(2 * table["x"]) * np.cos(table["z"]) + rng.normal(size=ROWS) > 0).astype(int)
    options = {"sensitive": ATTRIBUTES, "label": outcome}
    fairverify.envelope(DecisionTreeClassifier(max_depth=2).fit(table, outcome), table, **options)

    print(f"{'depth':>5}{'leaves':>8}{'tested':>8}{'outer':>14}{'attained':>14}{'seconds':>9}")
    all_met = True
    for depth in DEPTHS:
        tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(table, outcome)
        started = time.perf_counter()
        result = fairverify.envelope(tree, table, time_limit=120, **options)
        seconds = time.perf_counter() - started
        span = result.rates["positive"]
        ranges = ((span.outer.lower, span.outer.upper), (span.min.rate, span.max.rate))
        met = seconds <= MOST_SECONDS and not result.exit_code
        all_met &= met
        print(
            f"{tree.get_depth():>5}{tree.get_n_leaves():>8}{len(result.to_dict()['tested']):>8}"
            + "".join(f"{f'{float(low):.2f} to {float(high):.2f}':>14}" for low, high in ranges)
            + f"{seconds:>9.2f}  within {MOST_SECONDS} s: {'met' if met else 'MISSED'}"
        )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
