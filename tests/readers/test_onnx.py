"""ONNX exports against ONNX Runtime."""

import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from fairverify._errors import InputError
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_same
from tests.support.models import FAMILIES, NUMBERS, TEXTS, fitted_pipeline, people
from tests.support.releases import skip_before

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]
ARRAY = ROWS.to_numpy(np.float32)
TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def to_onnx(estimator, sample):
    reason = "skl2onnx does not import with this scikit-learn"
    converter = pytest.importorskip("skl2onnx", reason=reason, exc_type=ImportError)
    return converter.to_onnx(estimator, sample)


def export(family, path, rows=ARRAY, **fitting):
    if family.startswith("extra"):
        skip_before(1, 6)
    estimator = FAMILIES[family]().fit(rows, LABEL, **fitting)
    if family == "catboost":
        estimator.save_model(str(path), format="onnx")
    elif family in ("xgboost", "lightgbm"):
        types = [("X", FloatTensorType([None, rows.shape[1]]))]
        onnx.save(getattr(onnxmltools, f"convert_{family}")(estimator, initial_types=types), path)
    else:
        onnx.save(to_onnx(estimator, rows[:1]), path)
    return path


def assert_runs_alike(path, frame):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def run(rows):
        inputs = session.get_inputs()
        parts = [rows] if len(inputs) == 1 else [rows[[item.name]] for item in inputs]
        feed = {
            i.name: p.to_numpy(TYPES.get(i.type, object))
            for i, p in zip(inputs, parts, strict=True)
        }
        labels, shares = session.run(None, feed)
        return labels, np.array([share[1] for share in shares], np.float32)

    def read(threshold):
        return read_model(
            path, ReadOptions(threshold=threshold, name_inputs=lambda n: list(frame))
        ).model

    assert_same(read(None), frame, lambda rows: run(rows)[0] == 1)
    shares = np.unique(run(frame)[1])
    for share in shares[[len(shares) // 3, len(shares) * 2 // 3]].tolist():
        assert_same(read(share), frame, lambda rows, share=share: run(rows)[1] >= share)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"bagging", "adaboost"}))
def test_bare_exports(family, tmp_path):
    missing = family != "gradient_boosting"
    rows = people(missing=missing)[0][NUMBERS]
    assert_runs_alike(export(family, tmp_path / "m.onnx", rows.to_numpy(np.float32)), rows)


def test_lightgbm_categories_become_equalities(tmp_path):
    rows = ROWS.assign(job=FRAME.job.map("abcdef".index).clip(0, 2).astype(float))
    path = export(
        "lightgbm", tmp_path / "m.onnx", rows.to_numpy(np.float32), categorical_feature=[3]
    )
    assert b"BRANCH_EQ" in path.read_bytes()
    assert_runs_alike(path, rows)


def test_a_pipeline(tmp_path):
    sample = FRAME[:1].astype(dict.fromkeys(NUMBERS, "float32") | dict.fromkeys(TEXTS, object))
    onnx.save(to_onnx(fitted_pipeline("forest"), sample), tmp_path / "m.onnx")
    assert_runs_alike(tmp_path / "m.onnx", FRAME)


@pytest.mark.parametrize("encoder", [pre.OrdinalEncoder(), pre.OneHotEncoder(drop="first")])
def test_other_preprocessing(encoder, tmp_path):
    columns = make_column_transformer(
        (encoder, TEXTS), (pre.MinMaxScaler(), ["age", "hours"]), (pre.RobustScaler(), ["gain"])
    )
    pipeline = make_pipeline(columns, FAMILIES["tree"]()).fit(FRAME, LABEL)
    sample = FRAME[:1].astype(dict.fromkeys(NUMBERS, "float32") | dict.fromkeys(TEXTS, object))
    onnx.save(to_onnx(pipeline, sample), tmp_path / "m.onnx")
    assert_runs_alike(tmp_path / "m.onnx", FRAME)


@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
@pytest.mark.parametrize("marker", ["?", ""])
def test_an_imputer_of_text(strategy, marker, tmp_path):
    frame = FRAME.astype(dict.fromkeys(TEXTS, object)).replace({"job": {"b": marker}})
    imputer = SimpleImputer(missing_values=marker, strategy=strategy)
    texts = make_pipeline(imputer, pre.OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((texts, TEXTS), ("passthrough", NUMBERS))
    pipeline = make_pipeline(columns, FAMILIES["forest"]()).fit(frame, LABEL)
    sample = frame[:1].astype(dict.fromkeys(NUMBERS, "float32"))
    onnx.save(to_onnx(pipeline, sample), tmp_path / "m.onnx")
    assert_runs_alike(tmp_path / "m.onnx", frame)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(pre.Normalizer(), FAMILIES["tree"]()), "Normalizer"),
        (DecisionTreeRegressor(max_depth=2), "TreeEnsembleRegressor"),
        (FAMILIES["adaboost"](), "exactly one"),
    ],
)
def test_refusals_by_name(estimator, message, tmp_path):
    onnx.save(to_onnx(estimator.fit(ARRAY, LABEL), ARRAY[:1]), tmp_path / "m.onnx")
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "m.onnx", ReadOptions())
