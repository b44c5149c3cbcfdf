"""Finds the model's own file in an MLflow folder. Nothing else there is loaded or run."""

import os
from pathlib import Path

from fairverify._errors import InputError
from fairverify._files import StrPath, read_bytes

# Each flavour that stores the library's own file, and the key that names it.
_FILE_KEYS = {
    "sklearn": "pickled_model",
    **dict.fromkeys(("xgboost", "lightgbm", "catboost", "onnx", "statsmodels"), "data"),
}
_MOST_BYTES = 1 << 20


def model_file(path: StrPath) -> StrPath:
    """The path itself, unless it is a folder."""
    if not Path(path).is_dir():
        return path
    import yaml

    start = f"Cannot use the MLflow model {os.fspath(path)!r}."
    content = read_bytes(Path(path, "MLmodel"), "MLflow model", _MOST_BYTES)
    try:
        flavours = yaml.safe_load(content)["flavors"]
        names = [flavours[name][key] for name, key in _FILE_KEYS.items() if name in flavours]
        is_wrapped = "python_model" in flavours.get("python_function", ())
        files = [Path(path, name) for name in names]
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise InputError(f"{start} Its MLmodel file is damaged. Log the model again.") from None
    if is_wrapped or not files:
        raise InputError(
            f"{start} It holds Python code of its own, or none of the flavours "
            f"{', '.join(_FILE_KEYS)}. In Python, pass mlflow.pyfunc.load_model(path) as the model."
        )
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise InputError(f"{start} It names a file outside its folder. Give that file itself.")
    return files[0]
