"""Files of each container, the allow-list, and the limits."""

import copy
import hashlib
import json
import pickle
import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from sklearn import (
    calibration,
    ensemble,
    feature_selection,
    linear_model,
    model_selection,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
)
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fairverify._errors import InputError
from fairverify._limits import MAX_COLUMNS, MAX_DEPTH, MAX_NESTING, MAX_TREES
from fairverify._models.readers.load import open_model, read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._sources.names import Source
from tests.support.differential import assert_reads, second_class
from tests.support.models import FAMILIES, NUMBERS, TEXTS, fitted_bare, fitted_pipeline, people
from tests.support.releases import TunedThresholdClassifierCV

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]


def as_skops(estimator, folder):
    skops.io.dump(estimator, folder / "model")
    return folder / "model"


def chain(depth):
    """A JSON tree in which `x <= n` leads to class `n % 2`, for every n below the depth."""
    inner = range(0, 2 * depth, 2)

    def interleaved(at_inner, at_leaves, last):
        return [item for pair in zip(at_inner, at_leaves, strict=False) for item in pair] + [last]

    leaves = [-1] * depth
    return {
        "feature_names": ["x"],
        "classes": [0, 1],
        "children_left": interleaved([node + 1 for node in inner], leaves, -1),
        "children_right": interleaved([node + 2 for node in inner], leaves, -1),
        "feature": interleaved([0] * depth, leaves, -1),
        "threshold": interleaved(range(depth), leaves, -1),
        "value": interleaved([[1, 1]] * depth, [[1, 0], [0, 1]] * depth, [1, 0]),
    }


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"catboost"}))
def test_skops_files(family, tmp_path):
    pipeline = fitted_pipeline(family)
    path = as_skops(pipeline, tmp_path)
    reading = assert_reads(pipeline, FRAME, path)
    assert reading.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "classifier",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=3, categorical_features=[0]),
        ensemble.GradientBoostingClassifier(n_estimators=3, loss="exponential"),
        model_selection.GridSearchCV(
            FAMILIES["tree"](), {"max_depth": [3]}, scoring="f1", cv=model_selection.KFold(2)
        ),
        model_selection.RandomizedSearchCV(FAMILIES["tree"](), {"max_depth": [3]}, n_iter=1, cv=2),
        "tuned",
        make_pipeline(feature_selection.SelectKBest(k=5), FAMILIES["tree"]()),
    ],
)
def test_skops_files_with_helper_objects(classifier, tmp_path):
    if classifier == "tuned":
        classifier = TunedThresholdClassifierCV(FAMILIES["tree"](), cv=2)
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), TEXTS),
        (StandardScaler(), make_column_selector("age|hours")),
        (FunctionTransformer(), ["gain"]),
    )
    pipeline = make_pipeline(columns, classifier).fit(FRAME, LABEL)
    assert_reads(pipeline, FRAME, as_skops(pipeline, tmp_path))


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.SGDClassifier(loss="log_loss"),
        linear_model.SGDClassifier(),
        neural_network.MLPClassifier(3, max_iter=3),
        neural_network.MLPClassifier(3, max_iter=3, solver="sgd"),
        svm.SVC(),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(),
        calibration.CalibratedClassifierCV(FAMILIES["tree"](), cv=2),
        ensemble.VotingClassifier([("tree", FAMILIES["tree"]()), ("svm", svm.LinearSVC())]),
    ],
)
def test_any_scikit_learn_estimator_loads(estimator, tmp_path):
    path = as_skops(estimator.fit(ROWS, LABEL), tmp_path)
    loaded = open_model(path, ReadOptions(), reads_objects=False)
    np.testing.assert_array_equal(loaded.predict(ROWS), estimator.predict(ROWS))


def test_a_type_off_the_allow_list_is_refused(tmp_path):
    estimator = copy.deepcopy(fitted_bare("tree"))
    estimator.extra_ = Fraction
    with pytest.raises(InputError, match=r"fractions\.Fraction.*allow-list"):
        read_model(as_skops(estimator, tmp_path), ReadOptions(trust_pickle=True))


@pytest.mark.parametrize("compress", [None, 0, 3, "gzip", "bz2", "xz", "lzma"])
def test_pickles_need_trust(compress, tmp_path):
    estimator, path = fitted_bare("tree"), tmp_path / "model.json"
    if compress is None:
        path.write_bytes(pickle.dumps(estimator))
    else:
        joblib.dump(estimator, path, compress=compress)
    with pytest.raises(InputError, match=r"model\.json.*--trust-pickle"):
        read_model(path, ReadOptions())
    assert_reads(estimator, ROWS, path, trust_pickle=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"age,sex\n30,F\n", "not a model in a known format"),
        (b'{"a": 1}', "not a model in a known format"),
        (b'{"learner": ', "not valid JSON"),
        (b'{"a":' * 100_000, "damaged"),
        (b"{i\x01a" + b"[" * 100_000, "nested more deeply"),
        (b"{i\x01a[$d#L\x7f\xff\xff\xff\xff\xff\xff\xff", "cut short"),
        (b"{i\x01a[$Z#L\x7f\xff\xff\xff\xff\xff\xff\xff", "not of numbers"),
        (b"binf\0\0", "old binary"),
        (b"PK\x03\x04", "skops"),
        (pickle.dumps([1, 2]), "list is not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused_naming_the_file(content, message, tmp_path):
    (tmp_path / "odd").write_bytes(content)
    with pytest.raises(InputError, match=f"odd.*{message}"):
        read_model(tmp_path / "odd", ReadOptions(trust_pickle=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tree_5000_deep(encoding, tmp_path):
    (tmp_path / "deep").write_text(json.dumps(chain(5000)), encoding)
    model = read_model(tmp_path / "deep", ReadOptions()).model
    rows = pd.DataFrame({"x": [0, 1, 2500, 4998.5, 4999, 6000]})
    assert second_class(model, rows).tolist() == [False, True, False, True, True, False]


def test_a_json_tree_imports_no_model_library(tmp_path):
    (tmp_path / "tree").write_text(json.dumps(chain(2)))
    script = (
        "import sys; from fairverify._models.readers.load import ReadOptions, read_model;"
        "read_model(sys.argv[1], ReadOptions());"
        "print({'sklearn', 'skops', 'pandas', 'scipy', 'joblib', 'onnx'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "tree"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"


def test_limits():
    nested = fitted_bare("tree")
    for _ in range(MAX_NESTING + 1):
        nested = make_pipeline(nested)
    forest = copy.copy(fitted_bare("forest"))
    forest.estimators_ = forest.estimators_[:1] * (MAX_TREES + 1)
    wide = chain(1) | {"feature_names": [f"c{n}" for n in range(MAX_COLUMNS + 1)]}
    cases = {
        MAX_NESTING: nested,
        MAX_TREES: forest,
        MAX_COLUMNS: wide,
        MAX_DEPTH: chain(MAX_DEPTH + 1),
    }
    for limit, source in cases.items():
        with pytest.raises(InputError, match=f"limit.* {limit:,}"):
            read_model(source, ReadOptions())


def test_placeholder_names_are_kept_only_if_the_table_has_them():
    estimator = FAMILIES["xgboost"]().fit(ROWS.set_axis(["f0", "f1", "f2"], axis=1), LABEL)
    assert read_model(estimator, ReadOptions()).inputs == ("x0", "x1", "x2")
    options = ReadOptions(source=Source())
    options.source.columns = ("f0", "f1", "f2")
    assert read_model(estimator, options).inputs == ("f0", "f1", "f2")


def test_a_model_from_another_scikit_learn_version_is_noted(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.6.0")
        path = as_skops(fitted_bare("tree"), tmp_path)
    assert "scikit-learn 1.6.0" in read_model(path, ReadOptions()).model.notes[0]


def test_trees_that_hold_counts_are_refused():
    forest = copy.deepcopy(fitted_bare("forest"))
    forest.estimators_[0].tree_.value[:] *= 40
    with pytest.raises(InputError, match="class counts"):
        read_model(forest, ReadOptions())


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 3), ("bz2", 3), ("xz", 3)], ids=str)
@pytest.mark.parametrize("module", ["sklearn.tree._classes", "sklearn.ensemble._gb_losses"])
def test_a_file_of_another_release_names_both(compress, module, tmp_path, monkeypatch):
    """Classes and whole modules come and go between releases."""
    gone = type("Gone", (), {"__module__": module})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, SimpleNamespace(Gone=gone))
        patch.setattr("sklearn.base.__version__", "1.4.9")
        model = linear_model.LogisticRegression(class_weight=gone())
        joblib.dump(model, tmp_path / "model", compress=compress)
    with pytest.raises(InputError, match=rf"1\.4\.9, and {sklearn.__version__} is.*==1\.4\.9"):
        read_model(tmp_path / "model", ReadOptions(trust_pickle=True))


def test_a_dict_around_the_model_names_its_key(tmp_path):
    joblib.dump({"cut": 0.3, "clf": fitted_bare("tree")}, tmp_path / "model")
    with pytest.raises(InputError, match=r"dict of 'cut', 'clf'.*bundle\['clf'\]"):
        read_model(tmp_path / "model", ReadOptions(trust_pickle=True))
