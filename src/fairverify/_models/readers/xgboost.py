"""XGBoost, from its own JSON or UBJSON dump."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Scoring, SoftVote, Sum
from fairverify._models.readers.cuts import (
    Scores,
    Threshold,
    exp,
    in_float32,
    last_column,
    least_passing,
    refuse_with_softmax,
    sigmoid,
)
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import HELD_AS_FLOAT32
from fairverify._models.readers.reading import Matrix, Reading, ReadOptions
from fairverify._models.readers.stated import xgboost_rounds
from fairverify._models.readers.stored import decode_ubjson, numbers, whole_numbers
from fairverify._models.readers.trees import (
    RawTree,
    by_class,
    check_size,
    in_node_order,
    malformed,
    two_classes,
)
from fairverify._models.readers.xgboost_trees import BoosterInputs, read_inputs, read_trees

_NEWEST_MAJOR_VERSION = 3
_F32 = np.float32


def _sigmoid(margin: Scores) -> Scores:
    return sigmoid(np.maximum(margin, _F32(-88.7)))


_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_PLAIN = (
    "binary:logitraw reg:squarederror reg:linear reg:squaredlogerror reg:pseudohubererror "
    "reg:absoluteerror reg:quantileerror rank:pairwise rank:ndcg rank:map"
)
# What each objective's `predict` makes of the float32 margin.
_OUTPUTS: dict[str, Callable[[Scores], Scores]] = {
    **dict.fromkeys(_LOGISTIC, _sigmoid),
    **dict.fromkeys(_LOGARITHMIC, exp),
    **dict.fromkeys(_PLAIN.split(), lambda margin: margin),
    "binary:hinge": lambda margin: (margin > 0).astype(_F32),
}
# Over two classes: the second's output, given how far its margin is ahead of the first's.
_SOFTMAX: dict[str, Callable[[Scores], Scores]] = {
    "multi:softmax": _OUTPUTS["binary:hinge"],
    "multi:softprob": _sigmoid,
}


def read_ubjson(content: bytes, options: ReadOptions) -> Reading:
    return read_document(decode_ubjson(content), options)


def read_document(document: dict[str, Any], options: ReadOptions) -> Reading:
    inputs, draft = _read_bare(document, options, _wrapper(document["learner"]))
    return draft.reading(inputs)


def read_booster(booster: Any, options: ReadOptions) -> Reading:
    document = _dump(booster)
    # A `Booster` ignores what the scikit-learn class saved with it.
    inputs, draft = _read_bare(document, options, {})
    rounds, _ = xgboost_rounds(booster, "all", options)
    missing = math.nan if options.missing is None else options.missing
    threshold = _threshold(document["learner"], options)

    def decide(rows: Any) -> Bools:
        scores = booster.inplace_predict(rows, (0, rounds), missing=missing)
        return _second_wins(last_column(scores), threshold)

    labels = tuple(booster.feature_names) if booster.feature_names else None
    return draft.live_reading(inputs, labels, booster, decide, options)


def read_estimator(
    estimator: Any, matrix: Matrix, threshold: Threshold | None, *, options: ReadOptions
) -> Draft:
    document = _dump(estimator.get_booster())
    _check_supported(document)
    missing = math.nan if estimator.missing is None else float(estimator.missing)
    inputs = read_inputs(document, matrix, missing, options)
    draft = _draft(document["learner"], inputs, threshold, replace(options, rounds="best"))
    is_bare = all(feature.steps in ((), (HELD_AS_FLOAT32,)) for feature in matrix.features)
    if (
        is_bare
        and math.isnan(missing)
        and not (document["learner"]["feature_names"] or matrix.sparse)
    ):
        note = "The input is taken to be dense. If it is a sparse matrix, pass --missing 0."
        draft = replace(draft, notes=[*draft.notes, note], forgot_missing=options.missing is None)
    return draft


def _dump(booster: Any) -> Any:
    return decode_ubjson(bytes(booster.save_raw("ubj")))


def _read_bare(
    document: dict[str, Any], options: ReadOptions, wrapper: dict[str, Any]
) -> tuple[tuple[str, ...], Draft]:
    _check_supported(document)
    learner = document["learner"]
    count = int(learner["learner_model_param"]["num_feature"])
    names = options.input_names(learner.get("feature_names"), count)
    marker = wrapper.get("missing") if options.missing is None else options.missing
    missing = math.nan if marker is None else float(marker)
    matrix = Matrix.of_inputs(names, options, frame=True)
    inputs = read_inputs(document, matrix, missing, options)
    usual = "best" if wrapper else "all"
    draft = _draft(learner, inputs, _threshold(learner, options), options, usual)
    classes = two_classes(wrapper.get("classes_", draft.classes))
    draft = replace(draft, classes=classes, stores_classes="classes_" in wrapper)
    if options.missing is None and not math.isnan(missing):
        note = f"The value {missing:g} is read as missing, as the model file says."
        draft = replace(draft, notes=[*draft.notes, note])
    elif options.missing is None and not options.is_sparse:
        note = (
            "XGBoost does not save `missing=`, so only empty values are read as missing. If the "
            "model is given another marker, or sparse data with 0 as the marker, pass --missing."
        )
        draft = replace(draft, notes=[*draft.notes, note], forgot_missing=True)
    return names, draft


def _wrapper(learner: dict[str, Any]) -> Any:
    """What the scikit-learn class that saved the model added to it."""
    return json.loads(learner["attributes"].get("scikit_learn", "{}"))


def _threshold(learner: dict[str, Any], options: ReadOptions) -> Threshold | None:
    objective = learner["objective"]["name"]
    classifies = objective in _LOGISTIC or objective.startswith(("binary:", "multi:"))
    kind = _wrapper(learner).get("_estimator_type", "classifier" if classifies else None)
    return Threshold.asked(options, on_score=kind != "classifier")


def _check_supported(document: dict[str, Any]) -> None:
    version, learner = whole_numbers(document, "version").tolist(), document["learner"]
    if not 1 <= version[0] <= _NEWEST_MAJOR_VERSION:
        raise Unreadable(f"XGBoost format version {'.'.join(map(str, version))} is not supported.")
    sizes, objective = learner["learner_model_param"], learner["objective"]["name"]
    if max(int(sizes["num_class"]), 1) != 1 + (objective in _SOFTMAX):
        raise Unreadable(f"The model is multiclass ({objective}).")
    if int(sizes.get("num_target", 1)) != 1:
        raise Unreadable("The model predicts several outputs.")
    if objective not in _OUTPUTS | _SOFTMAX:
        raise Unreadable(f"XGBoost's objective {objective} is not supported.")
    if (name := learner["gradient_booster"]["name"]) not in ("gbtree", "dart"):
        raise Unreadable(f"XGBoost's {name} booster has no trees.")


def _draft(
    learner: dict[str, Any],
    inputs: BoosterInputs,
    threshold: Threshold | None,
    options: ReadOptions,
    usual_rounds: str = "best",
) -> Draft:
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    model = booster.get("gbtree", booster)["model"]
    stored = model["trees"]
    check_size(len(stored), sum(len(tree["left_children"]) for tree in stored))
    if len(stored) != int(model["gbtree_model_param"]["num_trees"]):
        malformed("the number of trees is not the one stated")
    ends, best = _rounds(learner, model)
    rounds, assumed = options.served_rounds(best, len(ends) - 1, usual_rounds)
    count, notes = ends[rounds], []
    trees = read_trees(stored[:count], inputs.sets) if count else []
    holder = next((part for part in (booster, model) if "weight_drop" in part), None)
    if not holder and booster["name"] == "dart":
        malformed("the DART weights are absent")
    # Since XGBoost 3.1 the text is a bracketed list.
    bases = np.array(learner["learner_model_param"]["base_score"].strip("[]").split(","), _F32)
    scoring: Scoring
    if objective in _SOFTMAX:
        refuse_with_softmax(threshold)
        if holder:
            raise Unreadable("XGBoost's DART with a softmax is not supported.")
        trees = by_class(trees, whole_numbers(model, "tree_info")[:count].tolist(), bases)
        scoring = SoftVote(_cutoff(_SOFTMAX[objective], None), "float32")
    else:
        base = _base_margin(objective, _F32(bases.item()))
        if holder:
            weights = numbers(holder, "weight_drop")
            if len(weights) != len(stored):
                malformed("the DART weights do not match the trees")
            trees = _weighted(trees, weights, base if holder is booster else 0.0)
        scoring = Sum(base, _cutoff(_OUTPUTS[objective], threshold), "float32")
    if objective == "binary:logitraw":
        notes.append("With binary:logitraw, XGBoost compares the margin itself with the threshold.")
    features = inputs.sets.features(members_left=False)
    return Draft(
        features,
        trees,
        scoring,
        "XGBoost",
        notes=[*notes, *inputs.notes],
        category_typed=inputs.category_typed,
        guesses=[*inputs.guesses, *assumed],
        trained_weights=_trained_rows(stored[0], trees[0], objective, bases[0]) if trees else None,
    )


def _trained_rows(stored: Any, tree: RawTree, objective: str, base: float) -> Floats | None:
    """In the first round every row has the same hessian, so a node's sum counts its rows."""
    if "sum_hessian" not in stored:
        return None
    hessian = base * (1 - base) if objective in _LOGISTIC and 0 < base < 1 else 1
    return in_node_order(tree, numbers(stored, "sum_hessian") / hessian)


def _rounds(learner: dict[str, Any], model: dict[str, Any]) -> tuple[list[int], int | None]:
    """How many trees there are before each round and after the last, and which round is best."""
    stored = len(model["trees"])
    if "best_iteration" not in learner["attributes"]:
        return [0, stored], None
    rounds = int(learner["attributes"]["best_iteration"]) + 1
    if "iteration_indptr" in model:
        ends = whole_numbers(model, "iteration_indptr").tolist()
    else:
        # Before XGBoost 1.6 only the tree limit shows how many trees a round has.
        limit = int(learner["attributes"].get("best_ntree_limit", rounds))
        per_round = int(model["gbtree_model_param"].get("num_parallel_tree", limit // rounds))
        ends = list(range(0, stored + 1, per_round))
    if not 0 < rounds < len(ends) or not 0 < ends[rounds] <= stored == ends[-1]:
        malformed(f"its best iteration, {rounds - 1}, is not among those stored")
    return ends, rounds - 1


def _base_margin(objective: str, score: np.float32) -> float:
    if objective in _LOGISTIC and 0 <= score <= 1:
        return -in_float32("logf", _F32(1) / np.clip(score, _F32(1e-6), _F32(1 - 1e-6)) - _F32(1))
    base = in_float32("logf", score) if objective in _LOGARITHMIC else float(score)
    if objective in _LOGISTIC or not math.isfinite(base):
        malformed(f"its base score is {score}")
    return base


def _weighted(trees: Sequence[RawTree], weights: Floats, base: float) -> list[RawTree]:
    """DART's leaves. The older `dart` booster adds the base to each and takes it off again."""
    offset = _F32(base)
    return [
        replace(tree, value=((tree.value.astype(_F32) + offset - offset) * weight).astype(float))
        for tree, weight in zip(trees, weights.astype(_F32), strict=False)
    ]


def _cutoff(output: Callable[[Scores], Scores], threshold: Threshold | None) -> float:
    def scores(total: Floats) -> Scores:
        return output(total.astype(_F32))

    if threshold:
        cutoff = threshold.cutoff(scores)
    else:
        cutoff = least_passing(lambda total: _second_wins(scores(total), None))
    with np.errstate(over="ignore"):
        return float(_F32(cutoff))


def _second_wins(scores: Scores, threshold: Threshold | None) -> Bools:
    return threshold.second_wins(scores) if threshold else scores > 0.5
