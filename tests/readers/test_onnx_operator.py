"""Hand-made `TreeEnsembleClassifier` nodes: each is refused, or decides as ONNX Runtime does."""

import itertools

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper

from fairverify._errors import InputError
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from tests.support.differential import second_class

VALUES = [-1.5, 0, 0.5, 1, 1.5, 2, 3, 4, np.nan]
ROWS = pd.DataFrame(itertools.product(VALUES, repeat=2), columns=["x0", "x1"], dtype=np.float32)
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GT", "GTE", "EQ", "NEQ")]
# From a leaf's weight to its weights by class.
SCORES = {
    "first": lambda weight: {0: weight},
    "second": lambda weight: {1: weight},
    "mirrored": lambda weight: {0: -weight, 1: weight},
    "shares": lambda weight: {0: 0.5 - weight, 1: weight},
}


def ensemble(rng, scores, signed, **attributes):
    """Two trees, each of two tests and three leaves."""
    weights = [
        (tree, leaf, index, float(weight))
        for tree, leaf in itertools.product((0, 1), (2, 3, 4))
        for index, weight in SCORES[scores](rng.integers(-4 * signed, 5) / 8).items()
    ]
    keys = ("class_treeids", "class_nodeids", "class_ids", "class_weights")
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["rows"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        nodes_treeids=[0] * 5 + [1] * 5,
        nodes_nodeids=[0, 1, 2, 3, 4] * 2,
        nodes_featureids=rng.integers(2, size=10).tolist(),
        nodes_modes=[str(rng.choice(MODES)) if at % 5 < 2 else "LEAF" for at in range(10)],
        nodes_values=rng.choice([1.0, 2.0, 3.0], 10).tolist(),
        nodes_truenodeids=[2, 3, 0, 0, 0] * 2,
        nodes_falsenodeids=[1, 4, 0, 0, 0] * 2,
        nodes_missing_value_tracks_true=rng.integers(2, size=10).tolist(),
        **dict(zip(keys, zip(*weights, strict=True), strict=True)),
        **attributes,
    )
    typed = helper.make_tensor_value_info
    label = TensorProto.STRING if "classlabels_strings" in attributes else TensorProto.INT64
    inputs = [typed("rows", TensorProto.FLOAT, [None, 2])]
    outputs = [typed("label", label, [None]), typed("scores", TensorProto.FLOAT, None)]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "trees", inputs, outputs)
    return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()


@pytest.mark.parametrize("scores", SCORES)
def test_scores_base_values_transforms_and_labels(scores, tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / "model.onnx", 0
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    for signed, bases, transform, labels in itertools.product(
        (False, True),
        (None, [0.0], [0.25], [0.0, 0.0], [0.25, 0.25], [-0.25, 0.25]),
        ("NONE", "LOGISTIC", "SOFTMAX"),
        ([0, 1], [1, 0], [3, 7], ["yes", "no"]),
    ):
        kind = "strings" if "no" in labels else "int64s"
        attributes = {"base_values": bases, f"classlabels_{kind}": labels}
        path.write_bytes(ensemble(rng, scores, signed, post_transform=transform, **attributes))
        try:
            model = read_model(path, ReadOptions()).model
            at_threshold = read_model(path, ReadOptions(threshold=0.4)).model
        except InputError:
            continue
        session = onnxruntime.InferenceSession(path, settings)
        expected, shares = session.run(None, {"rows": ROWS.to_numpy()})
        ours = np.array(model.classes)[second_class(model, ROWS).astype(int)]
        case = (signed, bases, transform, labels)
        assert ours.tolist() == expected.tolist(), case
        assert (second_class(at_threshold, ROWS) == (shares[:, 1] >= 0.4)).all(), case
        read += 1
    assert read or scores == "shares"
