"""Calls an estimator, a function, a booster or a graph as its own library runs it."""

import inspect
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, listing
from fairverify._models.readers import catboost, lightgbm, onnx, pipelines, xgboost
from fairverify._models.readers.pipelines import descends, library_of, unwrapped
from fairverify._models.readers.reading import ATTRIBUTE, Call, OpaqueModel, ReadOptions, are_real

_LABEL_TYPE = r"tensor\((u?int|string|bool)"
_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}


def require_model(source: Any) -> None:
    """Refuse an object that can neither predict nor be called."""
    if isinstance(source, type) or not (hasattr(source, "predict") or callable(source)):
        raise InputError(
            f"A {type(source).__name__} is not a model. Give a fitted estimator, a model file, or "
            "a function from a pandas frame to decisions."
        )


def opaque_object(source: Any, options: ReadOptions) -> OpaqueModel:
    """An object as a model to call, with all that it tells about its inputs."""
    return pipelines.add_evidence(library_call(source, options), options)


def opaque_file(package: str, content: bytes, options: ReadOptions) -> OpaqueModel:
    """A file as a model to call, loaded by its own library."""
    library = import_module(package)
    if package == "xgboost":
        booster = library.Booster(model_file=bytearray(content))
        return pipelines.add_evidence(_xgboost(booster, options, is_file=True), options)
    if package == "lightgbm":
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
        return opaque_object(library.Booster(model_str=text), options)
    if package == "catboost":
        with TemporaryDirectory() as folder:
            (path := Path(folder, "model")).write_bytes(content)
            kind = "cbm" if content.startswith(b"CBM1") else "json"
            return opaque_object(library.CatBoost().load_model(str(path), kind), options)
    labels = onnx.class_labels(content)
    settings = library.SessionOptions()
    # Threads would add the trees in another order.
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return _onnx(
        library.InferenceSession(content, settings, ["CPUExecutionProvider"]), options, labels
    )


def library_call(source: Any, options: ReadOptions) -> OpaqueModel:
    """How to run an object, following `--missing` and `--rounds`."""
    if descends(source, "xgboost.Booster"):
        return _xgboost(source, options)
    source, assumed = _as_stated(source, options)
    if descends(source, "onnxruntime.InferenceSession"):
        return _onnx(source, options, ())
    if descends(source, "statsmodels.ResultsWrapper") and not hasattr(source.model, "formula"):
        return _statsmodels(source, options)
    model = _estimator(source, options)
    model.guesses = assumed
    if descends(source, "lightgbm.Booster"):
        stored = lightgbm.dump(source, 1)
        model.description = f"LightGBM model ({stored.objective[0]})"
        if stored.objective[0] in lightgbm.CLASSIFYING:
            _classify(model, source.predict, range(max(int(stored.header["num_class"]), 2)))
    elif library_of(source) == "catboost" and type(source).__name__ == "CatBoost":
        _adapt_catboost(model, source)
    return model


def _estimator(source: Any, options: ReadOptions) -> OpaqueModel:
    """Any object with `predict`, or a function."""
    require_model(source)
    first, final = pipelines.first_step(source), pipelines.final_step(source)
    name = f"{'' if final is source else 'pipeline ending in '}{type(final).__name__}"
    if not hasattr(source, "predict"):
        name = f"function {getattr(source, '__name__', name)}"
    predict = getattr(source, "predict", source)
    model = OpaqueModel(name, predict, source=source)
    if count := pipelines.stored_width(first):
        names = pipelines.stored_names(first)
        model.takes_array = _takes_array(library_of(first), names, options)
        is_made_up = model.takes_array and library_of(first) == "optbinning"
        model.inputs = options.input_names(None if is_made_up else names, count)
        model.labels = names
        if hasattr(first, "get_booster") and xgboost.serving_of(first, options).missing is None:
            model.without_marker = first
    # Native code need not have a signature.
    with suppress(TypeError, ValueError):
        signature = inspect.signature(getattr(final, "predict", final))
        model.takes_attribute = ATTRIBUTE in signature.parameters
    if hasattr(final, "_pmf_predict"):
        model.chances, model.classes = _chances(source, final), (0, 1)
    elif getattr(source, "classes_", None) is not None:
        model.classes = list(source.classes_)
    if any(map(np.ndim, model.classes)):
        raise InputError(
            "The model predicts several outputs. Wrap it in a function of one of them."
        )
    model.probabilities = getattr(source, "predict_proba", None)
    model.margins = getattr(source, "decision_function", None)
    for step, _ in pipelines.walk(source):
        # Over two classes, XGBoost's `predict` then gives a column of 0 and 1 for each.
        if getattr(step, "objective", None) == "multi:softprob" and len(model.classes) == 2:
            model.predict = lambda rows, **more: np.c_[predict(rows, **more)][:, -1]
        # Among more, such margins are those of pairs of classes.
        if getattr(step, "decision_function_shape", None) == "ovo" and len(model.classes) > 2:
            model.margins = None
    return model


def _takes_array(library: str, names: Sequence[str], options: ReadOptions) -> bool:
    """Whether a step was fitted on an array. Some libraries make up names for its columns."""
    if library == "lightgbm":
        return lightgbm.takes_array(names, options)
    if library == "optbinning":
        return bool(options.source.columns) and not any(map(options.has_column, names))
    return not names or (library == "catboost" and not are_real(names))


def _as_stated(estimator: Any, options: ReadOptions) -> tuple[Any, list[Assumption]]:
    """The estimator, or a copy whose own `predict` follows `--missing` and `--rounds`."""
    # XGBoost's own `Booster` is told its rounds in each call, by whoever holds it.
    steps = (step for step, _ in pipelines.walk(estimator) if not descends(step, "xgboost.Booster"))
    boosters = (getattr(step, "_Booster", step) for step in steps)
    stopped = {id(booster): found for booster in boosters if (found := _rounds(booster, options))}
    assumptions = [assumption for _, made in stopped.values() for assumption in made][:1]
    if options.missing is None and not (options.rounds and stopped):
        return estimator, assumptions
    copies: dict[int, Any] = {}
    copy = deepcopy(estimator, copies)
    for key, (rounds, _) in stopped.items():
        booster = copies[key]
        if library_of(booster) == "xgboost":
            booster.set_attr(best_iteration=str(rounds - 1))
        elif library_of(booster) == "lightgbm":
            booster.best_iteration = rounds
        elif rounds < booster.tree_count_:
            booster.shrink(rounds)
    if options.missing is not None:
        inside = unwrapped(copy)
        if inside.transformers or not hasattr(inside.classifier, "get_booster"):
            options.refuse_missing()
        inside.classifier.missing = options.missing
    return copy, assumptions


def _rounds(
    booster: Any, options: ReadOptions, usual: str = "best"
) -> tuple[int, list[Assumption]] | None:
    """How many rounds are served, and on what assumption. None for all but a booster of trees."""
    if descends(booster, "xgboost.Booster"):
        if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
            return None
        best = booster.attr("best_iteration")
        return options.served_rounds(best and int(best), booster.num_boosted_rounds(), usual)
    if descends(booster, "lightgbm.Booster"):
        return options.served_rounds(booster.best_iteration - 1, booster.current_iteration(), usual)
    if descends(booster, "catboost.CatBoost") and booster.is_fitted():
        return options.served_rounds(booster.get_best_iteration(), booster.tree_count_, "all")
    return None


def _classify(model: OpaqueModel, shares: Call, classes: Sequence[Any]) -> None:
    """Make a booster decide as its library's scikit-learn class does."""

    def predict(rows: Any) -> Any:
        found = shares(rows)
        return np.take(classes, found.argmax(axis=1) if found.ndim == 2 else found > 0.5)

    model.predict = predict
    model.probabilities = shares
    model.classes = classes


def _xgboost(booster: Any, options: ReadOptions, *, is_file: bool = False) -> OpaqueModel:
    """Its `predict` takes the rounds and the missing marker in each call."""
    from scipy.special import softmax
    from xgboost import DMatrix

    serving = xgboost.serving_of(booster, options, is_file=is_file)
    rounds, assumed = _rounds(booster, options, serving.rounds) or (0, [])
    missing = math.nan if serving.missing is None else serving.missing

    def output(rows: Any, is_raw: bool = False) -> Any:
        matrix = DMatrix(rows, missing=missing, enable_categorical=True)
        served = {"iteration_range": (0, rounds), "validate_features": False}
        found = booster.predict(matrix, output_margin=is_raw, **served)
        is_pair = serving.objective == "multi:softprob" and len(serving.classes) == 2
        return found[:, 1] if is_pair else found

    model = _estimator(booster, options)
    model.description = f"XGBoost model ({serving.objective})"
    model.predict = output
    model.guesses = assumed
    model.without_marker = booster if serving.missing is None else None
    if serving.classes:
        _classify(model, output, serving.classes)
    if serving.classes and serving.objective == "multi:softmax":
        model.predict = lambda rows: np.take(serving.classes, output(rows).astype(np.intp))
        model.probabilities = lambda rows: softmax(output(rows, True), axis=1)
    return model


def _adapt_catboost(model: OpaqueModel, booster: Any) -> None:
    """The plain `CatBoost` class must be told what to predict."""
    loss = booster.get_all_params().get("loss_function", "custom")
    model.description = f"CatBoost model ({loss})"
    # CatBoostRegressor undoes the logarithm of some.
    kind = "Exponent" if loss.startswith(catboost.LOGARITHMIC) else "RawFormulaVal"
    if model.classes or loss == "CrossEntropy":
        kind, model.classes = "Class", model.classes or (0, 1)
        model.probabilities = lambda rows: booster.predict(rows, "Probability")
    model.predict = lambda rows: booster.predict(rows, kind)


def _statsmodels(results: Any, options: ReadOptions) -> OpaqueModel:
    """Without a formula it takes its columns by position, and a constant among them."""
    names = [str(name) for name in results.model.data.xnames]
    constant = [index for index, name in enumerate(names) if name == "const"]
    stored = [name for name in names if name != "const"]
    is_named = all(map(options.has_column, stored)) or stored[0] != "x1"
    return OpaqueModel(
        type(results.model).__name__,
        lambda rows: results.predict(np.insert(rows.astype(np.float64), constant, 1, axis=1)),
        options.input_names(stored if is_named else None, len(stored)),
        takes_array=True,
        source=results,
    )


def _onnx(session: Any, options: ReadOptions, classes: Sequence[Any]) -> OpaqueModel:
    """Feed each input of the graph its columns, in order and in its own type."""
    declared = session.get_inputs()
    shapes = {item.name: item.shape[1:] for item in declared}
    inputs = onnx.input_names(shapes, options)
    # The label comes before the probabilities, in whatever order the graph has them.
    outputs = sorted(session.get_outputs(), key=lambda item: not re.match(_LABEL_TYPE, item.type))
    # A graph that was traced on one row may take no more.
    is_single = any(item.shape[:1] == [1] for item in declared)

    def output(name: str, frame: Any) -> Any:
        if is_single and len(frame) > 1:
            return np.concatenate([output(name, frame[at : at + 1]) for at in range(len(frame))])
        fed, start = {}, 0
        for item in declared:
            kind = item.type[len("tensor(") : -1]
            width = math.prod(item.shape[1:])
            columns = frame.iloc[:, start : start + width]
            values = columns.to_numpy(_ONNX_TYPES.get(kind, kind))
            if "int" in kind and (values != columns.to_numpy()).any():
                raise ValueError(f"the input {item.name!r} takes only whole numbers")
            fed[item.name] = values.reshape(-1, *item.shape[1:])
            start = start + width
        (found,) = session.run([name], fed)
        if not isinstance(found, list):
            return found
        # ZipMap gives a mapping from classes to probabilities for each row.
        return np.array([[row[key] for key in classes or sorted(row)] for row in found], np.float32)

    predict, *scores = (partial(output, item.name) for item in outputs)
    model = OpaqueModel("ONNX graph", predict, inputs, source=session, classes=classes)
    model.probabilities = scores[0] if len(scores) == 1 else None
    return model


def _chances(source: Any, final: Any) -> Call:
    """fairlearn's mitigators draw each decision from `_pmf_predict`."""
    is_mixture = library_of(final) == "fairlearn" and hasattr(final, "weights_")
    if is_mixture and not descends(final.constraints, "fairlearn.ClassificationMoment"):
        raise InputError(
            "The model draws one of several regressors at random. Wrap it in a function that "
            "returns decisions, with a fixed seed."
        )
    known = getattr(getattr(final, "interpolated_thresholder_", final), "interpolation_dict", None)

    def chances(rows: Any, **arguments: Any) -> Any:
        if known is not None:
            _refuse_strangers(arguments[ATTRIBUTE], list(known))
        if final is not source and len(source.steps) > 1:
            rows = source[:-1].transform(rows)
        return final._pmf_predict(rows, **arguments)

    return chances


def _refuse_strangers(attribute: Any, known: Sequence[Any]) -> None:
    """fairlearn silently refuses everyone whose group it has no threshold for."""
    from sklearn.utils import check_array

    # As fairlearn converts them, so that a truth value beside a number is 0 or 1.
    groups = check_array(attribute.drop_duplicates(), dtype=None, ensure_2d=False)
    if groups.ndim == 2:
        # It joins several columns into one text.
        escaped = np.char.replace(np.char.replace(groups.astype(str), "\\", "\\\\"), ",", "\\,")
        groups = np.array([",".join(row) for row in escaped])
    if strangers := [group for group in groups.tolist() if group not in known]:
        raise InputError(
            f"The model has thresholds for the groups {listing(map(str, known))}, but would be "
            f"given {listing(strangers)}. Name the columns that it was fitted with, in order, "
            "with --sensitive-features."
        )
