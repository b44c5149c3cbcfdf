"""The same three rates by fairlearn, as the peer in `benchmarks.trees`."""

import sys

import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate


def fairlearn_rates(model, table):
    bands = pd.cut(table["age"], [0, 36, 54, 72, 200], right=False).astype(str)
    return MetricFrame(
        metrics={
            "positive": selection_rate,
            "true": true_positive_rate,
            "false": false_positive_rate,
        },
        y_true=(table["income"] == ">50K").to_numpy(int),
        y_pred=(model.predict(table.drop(columns="income")) == ">50K").astype(int),
        sensitive_features=table[["race", "sex"]].assign(age=bands),
    ).by_group


if __name__ == "__main__":
    import skops.io

    model = skops.io.load(sys.argv[1], trusted=["sklearn.tree._tree.Tree", "numpy.dtype"])
    print(fairlearn_rates(model, pd.read_csv(sys.argv[2])))
