"""Pipeline steps against scikit-learn's own predict."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

from fairverify._errors import InputError
from fairverify._ir.variables import Categorical, Numeric
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import assert_reads
from tests.support.models import FAMILIES, NUMBERS, TEXTS, people, preprocessing
from tests.support.releases import RELEASE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def tree():
    return DecisionTreeClassifier(max_depth=7, random_state=0)


def fitted(step, columns, frame, label):
    others = [name for name in NUMBERS if name not in columns]
    columns = make_column_transformer((step, columns), ("passthrough", others), sparse_threshold=0)
    return make_pipeline(columns, tree()).fit(frame, label)


def variable(reading, name):
    return next(variable for variable in reading.model.variables if variable.name == name)


WARN = "warn" if RELEASE >= (1, 6) else "infrequent_if_exist"
ENCODERS = [
    pre.OneHotEncoder(),
    pre.OneHotEncoder(drop="first", handle_unknown="ignore"),
    pre.OneHotEncoder(drop="if_binary", dtype=np.int8),
    pre.OneHotEncoder(min_frequency=25, handle_unknown="infrequent_if_exist"),
    pre.OneHotEncoder(min_frequency=25, handle_unknown="ignore", drop=["M", "d"]),
    pre.OneHotEncoder(max_categories=3, handle_unknown=WARN, drop="first"),
    pre.OneHotEncoder(categories=[["M", "F"], ["d", "b", "z"]], handle_unknown="ignore"),
    pre.OrdinalEncoder(),
    pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, min_frequency=25),
    pre.OrdinalEncoder(encoded_missing_value=-2, max_categories=4),
    pre.TargetEncoder(),
    make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder()),
    make_pipeline(SimpleImputer(strategy="constant", add_indicator=True), pre.OrdinalEncoder()),
    make_pipeline(pre.OrdinalEncoder(), SimpleImputer(), pre.StandardScaler()),
    make_pipeline(pre.OneHotEncoder(dtype=np.float32), pre.StandardScaler(with_mean=False)),
    make_pipeline(pre.OneHotEncoder(), SelectKBest(k=3)),
]


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_encoders(encoder, missing):
    frame, label = people(missing=missing)
    reading = assert_reads(fitted(encoder, TEXTS, frame, label), frame)
    assert isinstance(variable(reading, "job"), Categorical)


NUMBER_STEPS = [
    pre.StandardScaler(),
    pre.StandardScaler(with_mean=False),
    pre.RobustScaler(),
    pre.MinMaxScaler((-3, 7), clip=True),
    pre.MaxAbsScaler(),
    make_pipeline(SimpleImputer(add_indicator=True), pre.MinMaxScaler()),
    make_pipeline(SimpleImputer(strategy="constant"), SimpleImputer(missing_values=0.0)),
    make_pipeline(SimpleImputer(), pre.StandardScaler(), pre.Binarizer(threshold=0.1)),
    make_pipeline(SimpleImputer(), pre.KBinsDiscretizer(encode="ordinal", strategy="uniform")),
    make_pipeline(SimpleImputer(), pre.KBinsDiscretizer(strategy="uniform")),
    make_pipeline(pre.MinMaxScaler(clip=True), pre.FunctionTransformer(np.log1p)),
    make_union(pre.StandardScaler(), "passthrough", VarianceThreshold(10)),
]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("step", NUMBER_STEPS)
def test_steps_on_numbers(step, dtype):
    frame, label = people(missing=True)
    frame = frame.astype(dict.fromkeys(NUMBERS, dtype))
    assert_reads(fitted(step, NUMBERS, frame, label), frame)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_one_float32_column_among_others(output):
    frame, label = people()
    frame = frame[NUMBERS].astype({"hours": "float32"})
    first = make_column_transformer(("passthrough", ["hours"]), remainder="passthrough")
    second = make_column_transformer((pre.StandardScaler(), [0]), remainder="passthrough")
    pipeline = make_pipeline(first.set_output(transform=output), second, tree())
    assert_reads(pipeline.fit(frame, label), frame)


def test_numeric_and_boolean_categories():
    frame, label = people()
    frame = frame.assign(sex=frame.sex == "M", job=frame.job.map(ord))
    encoder = pre.OneHotEncoder(handle_unknown="ignore")
    reading = assert_reads(fitted(encoder, TEXTS, frame, label), frame)
    assert variable(reading, "sex").categories == (False, True)
    assert variable(reading, "job").categories == (97, 98, 99, 100, 101, 102)


def test_a_column_read_as_a_number_and_as_categories():
    frame, label = people()
    columns = make_column_transformer(
        (pre.OneHotEncoder(handle_unknown="ignore"), ["age"]), ("passthrough", NUMBERS)
    )
    reading = assert_reads(make_pipeline(columns, tree()).fit(frame, label), frame)
    assert isinstance(variable(reading, "age"), Numeric)


def test_question_mark_as_the_missing_marker():
    frame, label = people(missing=True)
    frame["job"] = frame.job.fillna("?")
    imputer = SimpleImputer(missing_values="?", strategy="most_frequent", add_indicator=True)
    pipeline = fitted(make_pipeline(imputer, pre.OneHotEncoder()), TEXTS, frame, label)
    job = variable(assert_reads(pipeline, frame), "job")
    assert "?" in job.categories
    assert not job.takes_missing


def test_an_imputer_drops_an_empty_column():
    frame, label = people()
    frame = frame[NUMBERS].assign(hours=np.nan)
    reading = assert_reads(make_pipeline(SimpleImputer(), tree()).fit(frame, label), frame)
    assert [variable.name for variable in reading.model.variables] == ["age", "gain"]
    assert reading.inputs == tuple(NUMBERS)


def test_nested_steps_selectors_and_dropped_columns():
    frame, label = people(missing=True)
    frame["note"] = "free text"
    inner = make_column_transformer((pre.RobustScaler(), slice(0, 2)), remainder="passthrough")
    outer = make_column_transformer(
        (make_pipeline("passthrough", inner), make_column_selector(dtype_include="number")),
        (pre.OrdinalEncoder(), TEXTS),
        (pre.OneHotEncoder(), []),
    )
    drop_sex = make_column_transformer(("drop", [3]), remainder="passthrough")
    pipeline = make_pipeline(make_pipeline(None, outer), make_pipeline(drop_sex, tree()))
    reading = assert_reads(pipeline.fit(frame, label), frame)
    assert {variable.name for variable in reading.model.variables} == {*NUMBERS, "job"}


def test_text_in_an_array():
    frame, label = people()
    columns = make_column_transformer((pre.OneHotEncoder(), [1, 3]), remainder=pre.StandardScaler())
    assert_reads(make_pipeline(columns, tree()).fit(frame.to_numpy(), label), frame, array=True)


@pytest.mark.parametrize("after", [pre.MaxAbsScaler(), SimpleImputer(strategy="constant")])
def test_stored_zeros_of_a_sparse_matrix_are_not_missing(after):
    frame, label = people(missing=True)
    columns = preprocessing(sparse=True).set_params(numbers="passthrough")
    assert_reads(make_pipeline(columns, after, FAMILIES["xgboost"]()).fit(frame, label), frame)


def with_none(frame):
    job = [None if value != value else value for value in frame.job]
    return frame.assign(job=pd.Series(job, dtype=object))


def test_none_as_the_missing_category():
    frame, label = people(missing=True)
    pipeline = fitted(pre.OneHotEncoder(), TEXTS, with_none(frame), label)
    predict = pipeline.predict

    class Converted:
        classes_ = pipeline.classes_

        def predict(self, rows):
            return predict(with_none(rows))

    reading = assert_reads(Converted(), frame, source=pipeline)
    assert variable(reading, "job").takes_missing
    assert "None" in reading.model.notes[0]


def test_none_and_nan_as_two_categories_are_refused():
    frame, label = people(missing=True)
    frame = with_none(frame)
    frame.loc[0, "job"] = np.nan
    with pytest.raises(InputError, match="None and NaN"):
        read_model(fitted(pre.OneHotEncoder(), TEXTS, frame, label), ReadOptions())


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (PCA(2), "PCA"),
        (pre.Normalizer(), "Normalizer"),
        (pre.FunctionTransformer(np.sin), "'sin'"),
        (preprocessing().set_params(text="drop", transformer_weights={"numbers": 2}), "weights"),
    ],
)
def test_other_steps_are_refused_by_name(step, name):
    frame, label = people()
    with pytest.raises(InputError, match=name):
        read_model(
            make_pipeline(step, tree()).fit(frame[NUMBERS + TEXTS * (name == "weights")], label),
            ReadOptions(),
        )
