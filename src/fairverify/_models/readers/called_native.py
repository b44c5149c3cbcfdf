"""Calls the libraries' own boosters and sessions, whose `predict` gives scores or is absent."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable
from fairverify._models.readers.called import Call, OpaqueModel, opaque_estimator
from fairverify._models.readers.called_parts import descends, library_of, typed_inputs
from fairverify._models.readers.onnx_graph import original_names
from fairverify._models.readers.reading import ReadOptions
from fairverify._models.readers.stated import as_stated, xgboost_rounds
from fairverify._models.readers.stored import described

_LABEL_TYPE = r"tensor\((u?int|string|bool)"
_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}


def opaque_object(source: Any, options: ReadOptions) -> OpaqueModel:
    if descends(source, "xgboost.Booster"):
        return _xgboost(source, options)
    source, assumed = as_stated(source, options)
    model = _opaque_as_it_is(source, options)
    return replace(model, guesses=[*model.guesses, *assumed])


def _opaque_as_it_is(source: Any, options: ReadOptions) -> OpaqueModel:
    if descends(source, "lightgbm.Booster"):
        return _lightgbm(source, options)
    if library_of(source) == "catboost" and type(source).__name__ == "CatBoost":
        return _catboost(source, options)
    if descends(source, "onnxruntime.InferenceSession"):
        return _onnx(source, options, ())
    if descends(source, "statsmodels.ResultsWrapper") and not hasattr(source.model, "formula"):
        return _statsmodels(source, options)
    return opaque_estimator(source, options)


def opaque_file(reader: str, content: bytes, options: ReadOptions, why: Unreadable) -> OpaqueModel:
    """A file that the module `reader` could not read, loaded by its own library."""
    if reader not in _LOADERS:
        raise why
    package, load = _LOADERS[reader]
    try:
        library = import_module(package)
    except ImportError as error:
        raise InputError(f"{why} To have the model called, install {package}.") from error
    if package != "xgboost":
        options.refuse_missing()
    try:
        return load(library, content, options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{why} Nor can it be called, since {package} does not load it ({described(error)})."
        ) from error


def _classifier(model: OpaqueModel, shares: Call, classes: Sequence[Any]) -> OpaqueModel:
    """It decides as the library's scikit-learn class does."""

    def predict(rows: Any) -> Any:
        found = shares(rows)
        chosen = found.argmax(axis=1) if found.ndim == 2 else (found > 0.5).astype(np.intp)
        return np.array(classes)[chosen]

    return replace(model, predict=predict, probabilities=shares, classes=classes)


def _xgboost(booster: Any, options: ReadOptions, *, from_file: bool = False) -> OpaqueModel:
    learner = json.loads(booster.save_config())["learner"]
    objective, count = learner["objective"]["name"], learner["learner_model_param"]["num_class"]
    wrapper = json.loads(booster.attr("scikit_learn") or "{}") if from_file else {}
    is_linear = learner["gradient_booster"]["name"] == "gblinear"
    usual = "best" if wrapper else "all"
    rounds, assumed = (0, []) if is_linear else xgboost_rounds(booster, usual, options)
    marker = wrapper.get("missing") if options.missing is None else options.missing

    def scores(rows: Any) -> Any:
        from scipy.special import softmax

        missing = math.nan if marker is None else marker
        matrix = import_module("xgboost").DMatrix(rows, missing=missing, enable_categorical=True)
        is_raw = objective == "multi:softmax"
        found = booster.predict(matrix, iteration_range=(0, rounds), output_margin=is_raw)
        return softmax(found, axis=1) if is_raw else found

    inputs = options.input_names(booster.feature_names, booster.num_features())
    categories, category_typed, guesses = typed_inputs([(booster, inputs)], options)
    model = OpaqueModel(
        f"XGBoost model ({objective})",
        scores,
        inputs,
        takes_array=not booster.feature_names,
        categories=categories,
        category_typed=category_typed,
        guesses=[*guesses, *assumed],
        forgot_missing=marker is None,
    )
    is_logistic = objective == "reg:logistic" and wrapper.get("_estimator_type") != "regressor"
    if is_logistic or objective.startswith(("binary:", "multi:")):
        return _classifier(model, scores, wrapper.get("classes_") or range(max(int(count), 2)))
    return model


def _lightgbm(booster: Any, options: ReadOptions) -> OpaqueModel:
    stored = booster.dump_model(num_iteration=1)
    objective = stored.get("objective", "custom").partition(" ")[0]
    model = replace(opaque_estimator(booster, options), description=f"LightGBM model ({objective})")
    if objective in ("binary", "cross_entropy", "multiclass", "multiclassova"):
        return _classifier(model, booster.predict, range(max(stored["num_class"], 2)))
    return model


def _catboost(booster: Any, options: ReadOptions) -> OpaqueModel:
    loss = booster.get_all_params().get("loss_function", "custom")
    model = replace(opaque_estimator(booster, options), description=f"CatBoost model ({loss})")
    if not model.classes and loss != "CrossEntropy":
        # CatBoostRegressor undoes the logarithm of these two.
        kind = "Exponent" if loss.startswith(("Poisson", "Tweedie")) else "RawFormulaVal"
        return replace(model, predict=lambda rows: booster.predict(rows, kind))
    return replace(
        model,
        predict=lambda rows: booster.predict(rows, "Class"),
        probabilities=lambda rows: booster.predict(rows, "Probability"),
        classes=model.classes or (0, 1),
    )


def _statsmodels(results: Any, options: ReadOptions) -> OpaqueModel:
    """Without a formula it takes its columns by position, and a constant among them."""
    names = [str(name) for name in results.model.data.xnames]
    constant = names.index("const") if "const" in names else None
    stored = [name for name in names if name != "const"]
    is_named = all(map(options.has_column, stored)) or stored[0] != "x1"

    def predict(rows: Any) -> Any:
        rows = rows.astype(np.float64)
        return results.predict(rows if constant is None else np.insert(rows, constant, 1, axis=1))

    inputs = options.input_names(stored if is_named else None, len(stored))
    return OpaqueModel(type(results.model).__name__, predict, inputs, takes_array=True)


def _onnx(session: Any, options: ReadOptions, classes: Sequence[Any]) -> OpaqueModel:
    declared = session.get_inputs()
    if any(len(item.shape) > 2 or not _are_fixed(item.shape[1:]) for item in declared):
        raise InputError("Every input of the graph needs a fixed number of columns.")
    widths = [math.prod(item.shape[1:]) for item in declared]
    are_named = len(declared) > 1 and max(widths) == 1
    stored = original_names([item.name for item in declared], options) if are_named else None
    # The label comes before the probabilities, in whatever order the graph has them.
    listed = sorted(session.get_outputs(), key=lambda item: not re.match(_LABEL_TYPE, item.type))
    outputs = [item.name for item in listed]
    # A graph that was traced on one row may take no more.
    is_single = any(item.shape[:1] == [1] for item in declared)

    def output(name: str, frame: Any) -> Any:
        fed, start = {}, 0
        for item, width in zip(declared, widths, strict=True):
            kind = item.type.removeprefix("tensor(").removesuffix(")")
            columns = frame.iloc[:, start : start + width]
            values = columns.to_numpy(_ONNX_TYPES.get(kind, kind))
            if kind.startswith(("int", "uint")) and (values != columns.to_numpy()).any():
                raise ValueError(f"the input {item.name!r} takes only whole numbers")
            fed[item.name], start = values.reshape(-1, *item.shape[1:]), start + width
        parts = [slice(at, at + 1) for at in range(len(frame))] if is_single else [slice(None)]
        found = [session.run([name], {key: fed[key][rows] for key in fed})[0] for rows in parts]
        # ZipMap gives a mapping from classes to probabilities for each row.
        return np.concatenate([_unzipped(each, classes) for each in found])

    return OpaqueModel(
        "ONNX graph",
        lambda frame: output(outputs[0], frame),
        options.input_names(stored, sum(widths)),
        classes=classes,
        probabilities=(lambda frame: output(outputs[1], frame)) if len(outputs) == 2 else None,
    )


def _are_fixed(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _unzipped(output: Any, classes: Sequence[Any]) -> Any:
    if not isinstance(output, list):
        return output
    return np.array([[row[key] for key in classes or sorted(row)] for row in output], np.float32)


def _xgboost_file(library: Any, content: bytes, options: ReadOptions) -> OpaqueModel:
    return _xgboost(library.Booster(model_file=bytearray(content)), options, from_file=True)


def _lightgbm_file(library: Any, content: bytes, options: ReadOptions) -> OpaqueModel:
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    return _lightgbm(library.Booster(model_str=text), options)


def _catboost_file(library: Any, content: bytes, options: ReadOptions) -> OpaqueModel:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        kind = "cbm" if content.startswith(b"CBM1") else "json"
        return opaque_object(library.CatBoost().load_model(str(path), kind), options)


def _onnx_file(library: Any, content: bytes, options: ReadOptions) -> OpaqueModel:
    import onnx

    graph = onnx.load_model_from_string(content).graph
    if any(tensor.external_data for tensor in graph.initializer):
        raise InputError("ONNX data in separate files is not supported. Export one file.")
    attributes = (item for node in graph.node for item in node.attribute)
    labels = next((item for item in attributes if item.name.startswith("classlabels_")), None)
    classes = [*labels.ints, *(text.decode() for text in labels.strings)] if labels else []
    settings = library.SessionOptions()
    # Threads would add the trees in another order.
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = library.InferenceSession(content, settings, ["CPUExecutionProvider"])
    return _onnx(session, options, classes)


_LOADERS: dict[str, tuple[str, Callable[[Any, bytes, ReadOptions], OpaqueModel]]] = {
    "xgboost": ("xgboost", _xgboost_file),
    "lightgbm": ("lightgbm", _lightgbm_file),
    "catboost": ("catboost", _catboost_file),
    "onnx_trees": ("onnxruntime", _onnx_file),
}
