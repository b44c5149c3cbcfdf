"""Small random models, and the answers to every question by trying every input on `predict`."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

SIZES = {"s": 2, "t": 4, "a": 4, "b": 3}
# One value past each end stands for all that lie further out.
WIDE = {name: [*range(-1, size + 1), math.nan] for name, size in SIZES.items()}


def table(rng, rows):
    """A table with every value of `s` and `t`."""
    frame = pd.DataFrame({name: rng.integers(0, size, rows) for name, size in SIZES.items()})
    frame.loc[:3, "s"], frame.loc[:3, "t"] = [0, 1, 0, 1], [0, 1, 2, 3]
    return frame.assign(w=rng.integers(1, 5, rows))


def estimator(family, rng):
    frame = table(rng, 150)[list(SIZES)]
    slopes = rng.normal(size=4) * [rng.choice([0, 0.5, 1]), rng.choice([0, 0.3]), 1, 1]
    score = frame.to_numpy() @ slopes + rng.normal(size=len(frame)) * rng.choice([0.05, 0.6])
    seed, depth, trees = (int(rng.integers(*span)) for span in ((0, 999), (2, 5), (2, 7)))
    if family == "tree":
        model = DecisionTreeClassifier(max_depth=depth + 1, random_state=seed)
    elif family == "forest":
        model = RandomForestClassifier(trees, max_depth=depth, random_state=seed)
    elif family == "hist":
        model = HistGradientBoostingClassifier(
            max_iter=trees, max_depth=depth, learning_rate=0.5, min_samples_leaf=3
        )
    else:
        from xgboost import XGBClassifier

        model = XGBClassifier(n_estimators=trees, max_depth=depth, n_jobs=1)
    return model.fit(frame, (score > np.median(score)).astype(int))


def question(rng):
    """Options whose assumptions are also Python."""
    options = {"sensitive": [["s"], ["s"], ["t"], ["t:2"], ["t:1,3"], ["s", "t"]][rng.integers(6)]}
    assumptions = [
        [],
        [],
        ["a != 1 and b >= 1"],
        ["not (a == 2 and s == 1)", "t in (0, 1, 3)"],
        ["0 <= a <= 3", "0 <= b <= 2", "a + b <= 2 or a - 2 * b == 3"],
        ["0 <= a <= 3 and 0 <= t <= 3", "2 * a - t > 1"],
    ]
    options["assume"] = assumptions[rng.integers(len(assumptions))]
    if rng.random() < 0.25:
        options["similar"] = {"a": 1}
    if rng.random() < 0.35:
        name, _, bands = options["sensitive"][0].partition(":")
        values = [f"<{bands[0]}", f">={bands[-1]}"] if bands else ["0", "1"]
        for side, value in zip(("refused", "accepted"), rng.permutation(values), strict=True):
            if rng.random() < 0.8:
                options[side] = {name: str(value)}
    options["positive"] = int(rng.random() >= 0.3)
    if rng.random() < 0.3:
        options["weight"] = "w"
    return options


class Brute:
    def __init__(self, model, frame, options):
        self.frame, self.options = frame, options
        self.bands = dict(text.partition(":")[::2] for text in options["sensitive"])
        grid = pd.DataFrame(itertools.product(*WIDE.values()), columns=list(WIDE))
        accepted = model.predict(grid) == options.get("positive", 1)
        self.accepted = dict(zip(itertools.product(*WIDE.values()), accepted, strict=True))
        rules = [compile(text, "assumption", "eval") for text in options["assume"]]
        self.admitted = {
            point
            for point in self.accepted
            if self.has_known_codes(point)
            and all(eval(rule, dict(zip(WIDE, point, strict=True))) for rule in rules)
        }

    def has_known_codes(self, point):
        values = dict(zip(WIDE, point, strict=True))
        coded = [name for name, edges in self.bands.items() if not edges]
        return not any(values[name] in (-1, SIZES[name]) for name in coded)

    def group(self, name, value):
        if math.isnan(value):
            return None
        if not (edges := self.bands[name]):
            return str(value)
        return (
            f"<{edges[0]}"
            if value < int(edges[0])
            else f">={edges[-1]}"
            if value >= int(edges[-1])
            else "middle"
        )

    def is_pair(self, refused, accepted):
        if not {refused, accepted} <= self.admitted:
            return False
        rows = [dict(zip(WIDE, point, strict=True)) for point in (refused, accepted)]
        groups = [{name: self.group(name, row[name]) for name in self.bands} for row in rows]
        return (
            groups[0] != groups[1]
            and all((groups[0][name] is None) == (groups[1][name] is None) for name in self.bands)
            and self.options.get("refused", {}).items() <= groups[0].items()
            and self.options.get("accepted", {}).items() <= groups[1].items()
        )

    def partners(self, point, *, similar):
        choices = []
        for name, value in zip(WIDE, point, strict=True):
            reach = self.options.get("similar", {}).get(name, 0) * similar
            near = [other for other in WIDE[name] if abs(other - value) <= reach] or [value]
            choices.append(WIDE[name] if name in self.bands else near)
        return itertools.product(*choices)

    def verdict(self):
        verdict = "no pairs"
        for low in self.admitted:
            for high in self.partners(low, similar=True):
                is_flip = self.accepted[high] and not self.accepted[low]
                if (is_flip or verdict == "no pairs") and self.is_pair(low, high):
                    if is_flip:
                        return "violated"
                    verdict = "holds"
        return verdict

    def flips(self, point):
        if self.accepted[point] and {"refused", "accepted"} & set(self.options):
            return False
        return any(
            self.accepted[other] != self.accepted[point] and self.is_pair(point, other)
            for other in self.partners(point, similar=False)
        )

    def shares(self):
        """The rows flipped, and the observed and independent shares."""
        frame = self.frame.assign(w=self.frame.w if "weight" in self.options else 1)
        flipped = [self.flips(tuple(row)) for row in frame[list(WIDE)].to_numpy().tolist()]
        total = int(frame.w.sum())
        counts = [frame.groupby(name).w.sum().to_dict() for name in WIDE]
        independent = sum(
            math.prod(own[value] for own, value in zip(counts, point, strict=True))
            for point in itertools.product(*counts)
            if self.flips(point)
        )
        observed = Fraction(int(frame.w[flipped].sum()), total)
        return sum(flipped), observed, Fraction(independent, total ** len(WIDE))
