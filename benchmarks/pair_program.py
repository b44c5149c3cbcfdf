"""A question of `benchmarks.individual` as a plain mixed-integer program, after Kantchelian et al.

There is a 0/1 variable for each threshold, and a variable for each leaf on each side. HiGHS solves
it, through SciPy. Inputs are whole numbers, none is missing, and rounding is ignored.
"""

import json
import math
import re
import time
from collections import defaultdict
from itertools import pairwise

import numpy as np
from scipy import optimize, sparse


def solve_with_highs(path, case, limit):
    """The verdict, and the solver's own CPU seconds, without reading or building."""
    learner = json.loads(path.read_text())["learner"]
    names, chance = (
        learner["feature_names"],
        float(learner["learner_model_param"]["base_score"].strip("[]")),
    )
    protected, numbers = names.index(case["sensitive"]), defaultdict(lambda: len(numbers))
    rows, scores = [], (defaultdict(float), defaultdict(float))
    for number, tree in enumerate(learner["gradient_booster"]["model"]["trees"]):
        tests = zip(tree["split_indices"], tree["left_children"], strict=True)
        is_doubled = any(feature == protected and child >= 0 for feature, child in tests)

        def leaves_under(node, side, number=number, tree=tree):
            value, feature = tree["split_conditions"][node], tree["split_indices"][node]
            if tree["left_children"][node] < 0:
                return {numbers["leaf", number, side, node]: value}
            left, right = (
                leaves_under(tree[f"{way}_children"][node], side) for way in ("left", "right")
            )
            below = numbers["below", feature, side * (feature == protected), math.ceil(value)]
            rows.append(({**dict.fromkeys(left, 1), below: -1}, -np.inf, 0))
            rows.append(({**dict.fromkeys(right, 1), below: 1}, -np.inf, 1))
            return left | right

        for side in range(1 + is_doubled):
            rows.append((dict.fromkeys(leaves := leaves_under(0, side), 1), 1, 1))
            for score in [scores[side]] if is_doubled else scores:
                score.update(leaves)
    cuts = sorted(key for key in numbers if key[0] == "below")
    rows += [
        ({numbers[a]: 1, numbers[b]: -1}, -np.inf, 0) for a, b in pairwise(cuts) if a[:3] == b[:3]
    ]
    for text in case["assume"]:
        low, name, high = re.fullmatch(r"(\d+) <= `(.+)` <= (\d+)", text).groups()
        for key in (key for key in cuts if names[key[1]] == name):
            rows.append(({numbers[key]: 1}, int(key[3] > int(high)), int(key[3] > int(low))))
    cutoff = -math.log(chance / (1 - chance))
    gap = {key: scores[1][key] - scores[0][key] for key in {*scores[0], *scores[1]}}
    # The gap lets shared leaves cancel, and its floor keeps two equal scores out of the tolerance.
    rows += [(scores[0], -np.inf, cutoff), (scores[1], cutoff, np.inf), (gap, 1e-4, np.inf)]
    entries = [(at, *term) for at, (terms, _, _) in enumerate(rows) for term in terms.items()]
    at, columns, weights = zip(*entries, strict=True)
    _, lows, highs = zip(*rows, strict=True)
    start = time.process_time()
    found = optimize.milp(
        np.zeros(len(numbers)),
        integrality=[key[0] == "below" for key in numbers],
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(
            sparse.csr_array((weights, (at, columns))), lows, highs
        ),
        options={"time_limit": limit},
    )
    return {0: "violated", 2: "holds"}.get(found.status, "undecided"), time.process_time() - start
