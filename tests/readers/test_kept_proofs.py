"""Everyday variations that are still read as trees, and not merely called."""

import itertools
import json
import pickle
import re
from fractions import Fraction

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from imblearn.ensemble import BalancedRandomForestClassifier, RUSBoostClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

import fairverify
from fairverify._binding.comparison import prove_reading
from fairverify._errors import InputError, Unreadable
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.readers.test_scores import files_of
from tests.readers.test_tables_as_evidence import assert_decides
from tests.support.differential import (
    assert_reads,
    assert_reads_at_ties,
    assert_same,
    inputs_of,
    second_class,
)
from tests.support.models import FAMILIES, NUMBERS, people, preprocessing

pytestmark = pytest.mark.filterwarnings("ignore")
FRAME, LABEL = people()
ROWS = FRAME[NUMBERS]


def test_samplers_act_only_in_training():
    steps = RandomUnderSampler(random_state=0), preprocessing(), SMOTE(random_state=0)
    pipeline = make_sampling_pipeline(*steps, FAMILIES["xgboost"]())
    search = GridSearchCV(pipeline, {"smote__k_neighbors": [3]}, cv=2)
    assert_reads(search.fit(FRAME, LABEL), FRAME)


@pytest.mark.parametrize("family", [BalancedRandomForestClassifier, RUSBoostClassifier])
def test_ensembles_that_sample_for_each_tree(family):
    estimator = family(n_estimators=5, random_state=0).fit(ROWS, LABEL)
    assert_reads(estimator, ROWS)
    assert_reads_at_ties(estimator, ROWS)


@pytest.mark.parametrize(
    "steps",
    [
        [OneHotEncoder(handle_unknown="ignore"), FAMILIES["tree"]()],
        [OrdinalEncoder(), FAMILIES["lightgbm"]()],
        [TargetEncoder(), FAMILIES["forest"]()],
        [FAMILIES["histogram_boosting"]().set_params(categorical_features="from_dtype")],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
@pytest.mark.parametrize("saved", [False, True])
def test_interval_categories(steps, saved, tmp_path):
    bands = {"age": pd.cut(FRAME.age, [20, 30, 50, 70]), "hours": pd.qcut(FRAME.hours, 4)}
    frame = pd.DataFrame(bands)
    estimator = make_pipeline(*steps).fit(frame, LABEL)
    table = frame.assign(sex=FRAME.sex)
    if saved:
        table.to_csv(table := tmp_path / "rows.csv", index=False)
    loaded = assert_decides(estimator, table, estimator.predict(frame))
    band = pickle.loads(pickle.dumps(loaded.problem.model)).variables[0].categories[0]
    assert band.interval == pd.Interval(20, 30)
    check = loaded.reading_check
    assert check.probes
    assert check.objection is None


def test_an_unknown_step_is_named_though_it_shows_no_sign_of_fitting():
    class Doubled(BaseEstimator):
        def fit(self, rows, labels):
            return self

        def transform(self, rows):
            return np.asarray(rows) * 2

    with pytest.raises(Unreadable, match="step Doubled"):
        read_model(make_pipeline(Doubled(), FAMILIES["tree"]()).fit(ROWS, LABEL), ReadOptions())


def softmax(name):
    if name in ("SymmetricTree", "Depthwise"):
        return FAMILIES["catboost"]().set_params(loss_function="MultiClass", grow_policy=name)
    family = "lightgbm" if name == "multiclass" else "xgboost"
    return FAMILIES[family]().set_params(objective=name, num_class=2, colsample_bytree=0.7)


@pytest.mark.parametrize(
    "objective", ["multi:softmax", "multi:softprob", "multiclass", "SymmetricTree", "Depthwise"]
)
def test_softmax_over_two_classes(objective, tmp_path):
    estimator = softmax(objective).fit(ROWS, LABEL)
    sources = [estimator, *files_of(estimator, tmp_path)]
    for source in sources:
        reading = read_model(source, ReadOptions())
        model = reading.model
        assert_same(model, ROWS, lambda r: estimator.predict(r).reshape(len(r), -1)[:, -1] == 1)
        if reading.live:
            assert prove_reading(reading, inputs_of(model, ROWS), second_class(model, ROWS)).probes
        with pytest.raises(InputError, match="softmax"):
            read_model(source, ReadOptions(threshold=0.3))


@pytest.mark.parametrize("objective", ["multi:softmax", "multi:softprob", "multiclass"])
def test_every_engine_settles_softmax_ties_as_the_library_does(objective, tmp_path):
    """Leaves are replaced by sums that are equal but for rounding."""
    grid = pd.DataFrame(itertools.product([0.0, 1.0], *[[0.0, 1.0, 2.0]] * 3), columns=[*"sabc"])
    rng, rows = np.random.default_rng(0), pd.concat([grid] * 10)
    estimator = softmax(objective).fit(rows, np.tile(rng.integers(2, size=len(grid)), 10))
    if objective == "multiclass":

        def redrawn(match):
            return "leaf_value=" + " ".join(rng.choice(["0.01", "0.02"], len(match[1].split())))

        text = re.sub(r"leaf_value=(.*)", redrawn, estimator.booster_.model_to_string())
        (path := tmp_path / "model.txt").write_text(text)
        # The stated sizes are no longer right, and the library does without them.
        booster = lightgbm.Booster(model_str=re.sub(r"tree_sizes=.*\n", "", text))
        favoured = booster.predict(grid).argmax(axis=1)
    else:
        document = json.loads(estimator.get_booster().save_raw("json"))
        document["learner"]["learner_model_param"]["base_score"] = "0.5"
        for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
            for leaf in np.flatnonzero(np.array(tree["left_children"]) < 0):
                tree["split_conditions"][leaf] = rng.choice([0.01, 0.02])
        (path := tmp_path / "model.json").write_text(json.dumps(document))
        outputs = xgboost.Booster(model_file=path).inplace_predict(grid)
        favoured = outputs.reshape(len(grid), -1)[:, -1] > 0.5

    # On a full grid every population is the same.
    grid.to_csv(table := tmp_path / "grid.csv", index=False)
    options = {"sensitive": "s", "tolerance": 0, "risk": 0, "positive": 1}
    expected = [Fraction(int(half.sum()), len(half)) for half in np.split(favoured, 2)]
    for certificate in (None, tmp_path / "certificate.json"):
        report = fairverify.exact(path, table, certificate=certificate, **options)
        for population in report.populations.values():
            rates = [group.rates["positive"] for group in population.groups]
            assert [rate.lower for rate in rates] == [rate.upper for rate in rates] == expected
    assert fairverify.check(certificate, path, table).exit_code == 0
