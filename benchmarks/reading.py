"""Speed of reading models and of the live check: python -m benchmarks.reading"""

from functools import partial

from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.trees import pipeline, seconds, show
from fairverify._binding.comparison import prove_reading
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.data import JUSTICIA, adult
from tests.support.differential import inputs_of


def main():
    read = partial(read_model, options=ReadOptions())
    taken = seconds(partial(read, JUSTICIA / "trees" / "adult_d12.json"), repeats=21)
    show("Read adult_d12 from JSON", f"{taken * 1000:.1f} ms", "about 10 ms", taken < 0.012)

    table = adult()
    tree, rows = pipeline(table, max_depth=12), table.drop(columns="income")
    reading, sample = read(tree), rows.head(10_000)
    second = tree.predict(sample) == tree.classes_[1]
    taken = seconds(partial(prove_reading, reading, inputs_of(reading.model, sample), second))
    show("Live check, depth 12, 10,000 rows", f"{taken * 1000:.0f} ms", "100 ms", taken < 0.1)

    forest = make_pipeline(tree[0], RandomForestClassifier(random_state=0))
    taken = seconds(partial(read, forest.fit(rows, table["income"])), repeats=1)
    nodes = sum(member.tree_.node_count for member in forest[-1].estimators_)
    show(f"Read a forest of {nodes:,} nodes", f"{taken:.1f} s", "5 s", taken < 5)


if __name__ == "__main__":
    main()
