"""Damaged model files give a clean error or the right answer."""

import copy
import io
import json
import random
import zipfile

import numpy as np
import pytest
import skops.io

from fairverify._errors import InputError
from fairverify._models.readers.load import open_model, read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.trees import RawTree, all_checked
from tests.support.differential import second_class
from tests.support.models import FAMILIES, NUMBERS, TEXTS, fitted_bare, people

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FRAME, LABEL = people()
TYPED = FRAME.astype(dict.fromkeys(TEXTS, "category"))
ODD_VALUES = [None, "text", [], {}, [[1]], True, -1, -7, 0, 1.5, 10**6, 10**30, 1e300, float("nan")]


def json_tree():
    tree = fitted_bare("tree").tree_
    keys = ("children_left", "children_right", "feature", "threshold", "value")
    arrays = {key: getattr(tree, key).tolist() for key in keys}
    return json.dumps({"feature_names": NUMBERS, "classes": [0, 1], **arrays}).encode()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    path = tmp_path_factory.mktemp("catboost") / "model.json"
    fitted_bare("catboost").save_model(str(path), format="json")
    catboost = json.loads(path.read_text())
    catboost["model_info"] = {"params": {"loss_function": {"type": "Logloss"}}}
    xgboost = FAMILIES["xgboost"]().set_params(enable_categorical=True, n_estimators=2)
    booster = xgboost.fit(TYPED, LABEL).get_booster()
    lightgbm = FAMILIES["lightgbm"]().set_params(min_data_per_group=5, cat_smooth=1)
    small = FAMILIES["catboost"]().set_params(iterations=2, depth=2).fit(FRAME[NUMBERS], LABEL)
    small.save_model(str(path), format="onnx")
    return {
        "tree": json_tree(),
        "xgboost": bytes(booster.save_raw("json")),
        "catboost": json.dumps(catboost).encode(),
        "ubjson": bytes(booster.save_raw("ubj")),
        "lightgbm": lightgbm.fit(TYPED, LABEL).booster_.model_to_string().encode(),
        "onnx": path.read_bytes(),
        "skops": skops.io.dumps(fitted_bare("tree")),
    }


def decisions(content, folder):
    """What the file's model decides for the table, or None if it is refused."""
    (folder / "model").write_bytes(content)
    try:
        model = read_model(folder / "model", ReadOptions(name_inputs=lambda n: NUMBERS[:n])).model
    except InputError:
        return None
    if not all(variable.name in FRAME for variable in model.variables):
        return "renamed"
    try:
        return second_class(model, FRAME).tolist()
    except ValueError:
        return "retyped"


every_format = pytest.mark.parametrize(
    "name", ["tree", "xgboost", "catboost", "ubjson", "lightgbm", "onnx", "skops"]
)


@every_format
def test_a_file_cut_short(name, files, tmp_path):
    content = files[name]
    right = decisions(content, tmp_path)
    assert 0 < sum(right) < len(right)
    for length in [*random.Random(0).sample(range(len(content)), 40), len(content) - 1]:
        assert decisions(content[:length], tmp_path) in (None, right)


@every_format
def test_changed_bytes(name, files, tmp_path):
    """A changed digit can leave a valid model, so here the mark is that nothing else is raised."""
    chance, outcomes = random.Random(1), []
    for _ in range(150):
        content = bytearray(files[name])
        content[chance.randrange(len(content))] = chance.choice(b"\x00\xff\x7f-09 \n")
        outcomes.append(decisions(bytes(content), tmp_path))
    assert None in outcomes


@pytest.mark.parametrize("name", ["tree", "xgboost", "catboost"])
def test_fields_of_the_wrong_type_or_range(name, files, tmp_path):
    chance, outcomes = random.Random(2), []
    for _ in range(300):
        holder = document = json.loads(files[name])
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (
                isinstance(holder[key], dict | list) and holder[key] and chance.random() < 0.93
            ):
                break
            holder = holder[key]
        holder[key] = chance.choice(ODD_VALUES)
        outcomes.append(decisions(json.dumps(document).encode(), tmp_path))
    assert outcomes.count(None) > 30


@pytest.mark.parametrize("child", [0, 10**6, -9999])
def test_cycles_and_indices_out_of_range(child, files, tmp_path):
    tree, xgboost = json.loads(files["tree"]), json.loads(files["xgboost"])
    tree["children_left"][1] = child
    xgboost["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = child
    head, _, tail = files["lightgbm"].decode().partition("left_child=")
    lightgbm = f"{head}left_child={child} {tail.partition(' ')[2]}"
    for text in (json.dumps(tree), json.dumps(xgboost), lightgbm):
        (tmp_path / "model").write_text(text)
        with pytest.raises(InputError, match="malformed"):
            read_model(tmp_path / "model", ReadOptions())


@pytest.mark.parametrize("family", ["tree", "forest", "gradient_boosting", "histogram_boosting"])
@pytest.mark.parametrize(("field", "value"), [("left", 0), ("left", 10**6), ("feature", 3)])
def test_node_arrays_are_checked_before_native_code_runs(family, field, value, tmp_path):
    estimator = copy.deepcopy(fitted_bare(family))
    if family == "histogram_boosting":
        estimator._predictors[1][0].nodes[field.replace("feature", "feature_idx")][0] = value
    else:
        tree = np.ravel(getattr(estimator, "estimators_", [estimator]))[-1].tree_
        getattr(tree, field.replace("left", "children_left"))[0] = value
    path = tmp_path / "model"
    skops.io.dump(estimator, path)
    with pytest.raises(InputError, match="malformed"):
        open_model(path, ReadOptions(), reads_objects=False)
    with pytest.raises(InputError, match="malformed"):
        read_model(estimator, ReadOptions())


@pytest.mark.parametrize("count", ["100000000", "3", "0", "-1"])
def test_a_node_count_that_is_not_the_stored_nodes(count, tmp_path):
    estimator = fitted_bare("tree")
    source = zipfile.ZipFile(io.BytesIO(skops.io.dumps(estimator)))
    schema = json.loads(source.read("schema.json"))
    state = schema["content"]["content"]["tree_"]["content"]["content"]
    state["node_count"] |= {"content": count, "__id__": 1}
    with zipfile.ZipFile(tmp_path / "model", "w") as target:
        for name in source.namelist():
            target.writestr(
                name, json.dumps(schema) if name == "schema.json" else source.read(name)
            )
    right = (estimator.predict(FRAME[NUMBERS]) == 1).tolist()
    assert decisions((tmp_path / "model").read_bytes(), tmp_path) in (None, right)


@pytest.mark.parametrize(
    ("start", "node"),
    [
        ('{"children_left": [', "-1, "),
        ('{"learner": {"trees": [', '{"left_children": [1, -1, -1]}, '),
        ('{"features_info": {}, "oblivious_trees": [', '{"leaf_values": [1, 2]}, '),
        ('{"tree_info": [', '{"left_child": '),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_too_many_nodes_are_refused_before_parsing(start, node, encoding, tmp_path, monkeypatch):
    """The text is cut short, so that parsing it would give another error."""
    monkeypatch.setattr("fairverify._models.readers.trees.MAX_NODES", 1000)
    (tmp_path / "model.json").write_text(start + node * 1001, encoding)
    with pytest.raises(InputError, match="nodes; the limit is 1,000"):
        read_model(tmp_path / "model.json", ReadOptions())


def numbered(left, right):
    """Each node's value is its number as stored."""
    places = np.arange(len(left))
    return RawTree(np.array(left), np.array(right), 0 * places, places, places < 0, places[:, None])


STUMP = numbered([1, -1, -1], [2, -1, -1])


def test_trees_that_are_checked_together_are_numbered_apart():
    with_unused = numbered([3, -1, -1, -1], [2, -1, -1, -1])
    child_first = numbered([4, -1, -1, -1, 1], [3, -1, -1, -1, 2])
    trees = all_checked([with_unused, child_first, numbered([-1], [-1]), STUMP], 1)
    assert [(t.value[:, 0].tolist(), t.left.tolist(), t.right.tolist()) for t in trees] == [
        ([0, 2, 3], [2, -1, -1], [1, -1, -1]),
        ([0, 4, 3, 1, 2], [1, 3, -1, -1, -1], [2, 4, -1, -1, -1]),
        ([0], [-1], [-1]),
        ([0, 1, 2], [1, -1, -1], [2, -1, -1]),
    ]


@pytest.mark.parametrize(
    ("child", "fault"),
    [(3, "node 0 has right child 3, outside 0 to 2"), (1, "node 1 is reached twice")],
)
def test_a_fault_is_named_within_its_own_tree(child, fault):
    with pytest.raises(InputError, match=fault):
        all_checked([STUMP, numbered([1, -1, -1], [child, -1, -1]), STUMP], 1)
