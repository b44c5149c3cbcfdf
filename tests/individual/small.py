"""Models written out by hand, so that the right answer can be read off them."""

import json

import numpy as np
import xgboost


def tree_file(folder, root, names):
    """A JSON tree from nested `(name, threshold, at most, above)`, with 0 or 1 at the leaves."""
    arrays = _arrays(root, names)
    value = [[1 - leaf, leaf] for leaf in arrays.pop("value")]
    path = folder / "tree.json"
    path.write_text(
        json.dumps({"feature_names": names, "classes": [0, 1], "value": value, **arrays})
    )
    return path


def booster(roots, names):
    """An XGBoost model of such trees, with `<` for the tests and 0 as the margin to exceed."""
    rows = xgboost.DMatrix(np.eye(2, len(names)), [0, 1], feature_names=names)
    settings = {"objective": "binary:logistic", "base_score": 0.5, "nthread": 1}
    document = json.loads(xgboost.train(settings, rows, len(roots)).save_raw("json"))
    stored = document["learner"]["gradient_booster"]["model"]["trees"]
    for tree, root in zip(stored, roots, strict=True):
        arrays = _arrays(root, names)
        left, right = arrays["children_left"], arrays["children_right"]
        size = len(left)
        parents = {child: at for side in (left, right) for at, child in enumerate(side)}
        tree["tree_param"]["num_nodes"] = str(size)
        tree |= {key: [0] * size for key in ("default_left", "split_type")}
        tree |= {key: [1.0] * size for key in ("base_weights", "loss_changes", "sum_hessian")}
        tree |= {"left_children": left, "right_children": right}
        tree["parents"] = [parents.get(node, 2**31 - 1) for node in range(size)]
        tree["split_indices"] = [max(feature, 0) for feature in arrays["feature"]]
        tree["split_conditions"] = [
            float(arrays["value" if child < 0 else "threshold"][at])
            for at, child in enumerate(left)
        ]
    model = xgboost.XGBClassifier(n_jobs=1)
    model.load_model(bytearray(json.dumps(document).encode()))
    return model


def _arrays(root, names):
    nodes, rows = [root], []
    for node in nodes:
        if isinstance(node, tuple):
            name, threshold, *children = node
            rows.append((len(nodes), len(nodes) + 1, names.index(name), threshold, 0))
            nodes += children
        else:
            rows.append((-1, -1, -2, -2.0, node))
    keys = ("children_left", "children_right", "feature", "threshold", "value")
    return dict(zip(keys, map(list, zip(*rows, strict=True)), strict=True))
