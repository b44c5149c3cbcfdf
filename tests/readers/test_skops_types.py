import subprocess
import sys

import skops.io
from sklearn.utils import all_estimators

from fairverify._models.readers.serialized import estimators_among
from tests.support.trees import random_pipeline, random_table


def test_the_estimators_are_those_that_skops_trusts():
    every = {f"{kind.__module__}.{kind.__name__}" for _, kind in all_estimators()}
    assert estimators_among(every) == every
    others = ["sklearn.tree._classes.BaseDecisionTree", "sklearn.base.BaseEstimator", "os.system"]
    for name in [*others, "sklearn.pipeline.clone", "sklearn.tree.Pipeline"]:
        assert estimators_among([name]) == set()
    assert estimators_among(["sklearn.pipeline.Pipeline", "x.Y"]) == {"sklearn.pipeline.Pipeline"}


def test_the_program_reads_a_pipeline_without_importing_all_of_scikit_learn(tmp_path):
    skops.io.dump(random_pipeline(0), tmp_path / "tree.skops")
    random_table(0, 50).to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["exact", "tree.skops", "rows.csv", "--sensitive=sex"]
    command = [sys.executable, "-v", "-m", "fairverify", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith(("HOLDS", "VIOLATED"))
    assert "import 'sklearn.tree'" in done.stderr
    assert "import 'sklearn.gaussian_process'" not in done.stderr
