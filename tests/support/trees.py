"""Small trees written by hand or drawn at random, and brute force to judge them by."""

import itertools
import json
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

INPUTS = ["sex", "job", "age", "score"]
LABEL_OF_RATE = {"positive": None, "true_positive": 1, "false_positive": 0}


def json_tree(folder, spec, names=(), classes=(0, 1), file="tree.json"):
    """Write a tree given as `(feature, threshold, left, right)`, with 0 or 1 at each leaf."""
    arrays = {
        key: [] for key in ("children_left", "children_right", "feature", "threshold", "value")
    }
    names = list(names)
    pending = [(spec, None, None)]
    while pending:
        node, parent, side = pending.pop()
        index = len(arrays["feature"])
        if side:
            arrays[side][parent] = index
        row = [-1, -1, -2, -2.0, [1 - node, node]] if isinstance(node, int) else None
        if row is None:
            names += [] if node[0] in names else [node[0]]
            row = [-1, -1, names.index(node[0]), node[1], [1, 1]]
            pending += [(node[3], index, "children_right"), (node[2], index, "children_left")]
        for array, value in zip(arrays.values(), row, strict=True):
            array.append(value)
    path = folder / file
    path.write_text(json.dumps({"feature_names": names, "classes": list(classes), **arrays}))
    return path


def random_table(seed, rows=40, missing=False):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], rows),
            "job": rng.choice(["a", "b", "c"], rows),
            "age": rng.choice([18, 25, 40, 62, 70], rows),
            "score": rng.choice([-1.5, 0.0, 0.1, 0.3, *[np.nan] * missing], rows),
            "region": rng.choice(["north", "south"], rows),
            "weight": rng.choice([0, 0.1, 1, 2.5], rows),
            "y": rng.integers(0, 2, rows),
        }
    )
    table.loc[:1, ["y", "weight"]] = [[0, 1], [1, 1]]
    return table


def random_pipeline(seed, missing=False, classifier=None):
    rng = np.random.default_rng(seed)
    encoders = [
        OneHotEncoder(sparse_output=False),
        OneHotEncoder(drop="first", sparse_output=False),
    ]
    scalers = [StandardScaler(), MinMaxScaler(), make_pipeline(SimpleImputer(), StandardScaler())]
    steps = make_column_transformer(
        ([*encoders, OrdinalEncoder()][rng.integers(3)], ["sex", "job"]),
        ([*scalers, "passthrough"][rng.integers(4)], ["age", "score"]),
    )
    if classifier is None:
        classifier = DecisionTreeClassifier(max_depth=int(rng.integers(1, 8)), random_state=0)
    training = random_table(seed + 1, 120, missing)
    return make_pipeline(steps, classifier).fit(training[INPUTS], training["y"])


def slice_of(table, group, rate):
    chosen = np.ones(len(table), bool)
    for name, value in group.items():
        chosen &= table[name] == value
    return table[chosen if rate == "positive" else chosen & (table["y"] == LABEL_OF_RATE[rate])]


def weights_of(rows, weighted):
    return [Fraction(str(w)) for w in rows["weight"]] if weighted else [Fraction(1)] * len(rows)


def frequencies(rows, column, weighted=False):
    counts = Counter()
    for value, weight in zip(rows[column], weights_of(rows, weighted), strict=True):
        counts[math.nan if value != value else value] += weight
    return {value: count / counts.total() for value, count in counts.items() if count}


def over_grid(model, marginals):
    """The probability of class 1 when each column is drawn on its own, by calling predict."""
    if not all(marginals.values()):
        return None
    points = list(itertools.product(*(marginal.items() for marginal in marginals.values())))
    grid = pd.DataFrame([[value for value, _ in point] for point in points], columns=[*marginals])
    chances = (math.prod(chance for _, chance in point) for point in points)
    return sum(itertools.compress(chances, model.predict(grid) == 1), Fraction(0))


def exact_value(bound):
    """A bound as a Fraction, which must be exact."""
    if bound is None:
        return None
    assert bound.lower == bound.upper
    return Fraction(int(bound.lower.p), int(bound.lower.q))


def rates_of(report, population="observed", rate="positive"):
    """Each group's rate, by its values joined with commas."""
    groups = report.populations[population].groups
    return {",".join(group.group.values()): exact_value(group.rates[rate]) for group in groups}
