"""Chooses the writer for a model, and the format of the file that it writes."""

import hashlib
import os
import pickle
import re
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np

from fairverify._errors import Inapplicable, InputError, described
from fairverify._files import MARK, StrPath, file_name, parse_json, read_bytes, write_whole
from fairverify._ir.arrays import Floats
from fairverify._ir.model import Model, SoftVote
from fairverify._models.readers.draft import Threshold
from fairverify._models.readers.load import model_file, read_model
from fairverify._models.readers.pipelines import descends, known_type, unwrapped
from fairverify._models.readers.reading import Reading
from fairverify._models.readers.serialized import import_skops, is_pickle
from fairverify._models.readers.trees import decode_ubjson
from fairverify._models.writers import additive, boosters, scikit
from fairverify._models.writers.editable import Editable

SUPPORTED = (
    "`repair` writes scikit-learn's decision trees, random forests, extra trees and both kinds of "
    "gradient boosting, XGBoost and LightGBM models saved with `save_model`, and the linear "
    "models, EBMs and scorecards that can be read."
)
_TREES = ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "GradientBoosting")
# The formats, each by the ending that names it best.
_ENDINGS = {".pickle": ".pkl", ".joblib": ".pkl"}
_ENDINGS |= {ending: ending for ending in (".skops", ".pkl", ".json", ".ubj", ".txt")}
# The libraries that have formats of their own.
_OWN_FORMATS = {"xgboost": [".json", ".ubj"], "lightgbm": [".txt"]}


@dataclass(frozen=True, eq=False)
class Written:
    # An object of the original's type. For a library's own file, what that library loads from the
    # new one or, if it is not installed, the content.
    model: Any
    content: bytes
    # Of that content. It has an estimator wherever the library is installed.
    reading: Reading
    # The original's trees with the new leaves.
    leaves: Model

    def save(self, out: StrPath | None) -> dict[str, Any]:
        """Write the file, if one is named, and describe it."""
        if out:
            write_whole(out, self.content)
        return {
            "name": file_name(out),
            "sha256": hashlib.sha256(self.content).hexdigest() if out else None,
            "is_checked_by_library": self.reading.estimator is not None,
        }


class Writer:
    """The ending of `out` names the format. Any other ending keeps the source's own."""

    def __init__(self, source: Any, reading: Reading, out: StrPath | None) -> None:
        self.reading = reading
        is_file = isinstance(source, str | os.PathLike)
        content = read_bytes(model_file(source), "model") if is_file else b""
        if isinstance(scoring := reading.model.scoring, SoftVote) and scoring.lead is not None:
            raise _refusal(f"{reading.model.description} model with a score for each class")
        # What is copied, and the part of that which holds the trees.
        if (estimator := reading.estimator) is None:
            self._whole = self._part = _opened(content, reading) if is_file else source
        else:
            self._whole = estimator
            self._part = _classifier(estimator)
        self.editable, self._library = _editable(self._part, reading)

        endings = _OWN_FORMATS.get(self._library, [])
        if estimator is None:
            endings = endings[::-1] if _is_ubjson(content) else endings or [".json"]
        else:
            # skops cannot save every model, and is slow. It is not needed where no file is kept.
            general = [".pkl", ".skops"] if is_pickle(content) or not out else [".skops", ".pkl"]
            native = endings if self._part is estimator else []
            is_booster = type(estimator).__name__ == "Booster" and not is_pickle(content)
            endings = native + general if is_booster else general + native
        asked = Path(out or "").suffix.lower()
        is_named = asked in _ENDINGS and not (is_file and asked == Path(source).suffix.lower())
        self._ending = _ENDINGS[asked] if is_named else endings[0]
        if self._ending not in endings:
            raise InputError(
                f"This model cannot be saved as a {asked} file. Give --out a name that ends in "
                f"{' or '.join(endings).replace('.pkl', '.joblib')}."
            )

    @property
    def cutoff(self) -> float:
        """The sum of `editable.scores` above which the second class wins."""
        model = self.reading.model
        if model.kind == "tree":
            estimator, options = self.reading.estimator, self.reading.options
            stored = None if estimator is None else unwrapped(estimator).threshold
            threshold = Threshold.asked(options, on_score=False) or stored or Threshold(0.5)
            return threshold.value if threshold.positive else 1 - threshold.value
        if isinstance(model.scoring, SoftVote):
            return len(model.trees) / 2
        # A forest that cuts the first class's share is read with other leaves than it stores.
        # A tree's last node is a leaf.
        lasts = np.cumsum([len(tree.split) for tree in model.trees]) - 1
        shift = sum(self.editable.scores[lasts] - [tree.value[-1, 0] for tree in model.trees])
        return float(model.scoring.cutoff - model.scoring.base + shift)

    def write(self, scores: Floats) -> Written:
        """Save the model with these scores, and load it again. Its splits must be the same."""
        copies: dict[int, Any] = {}
        model = deepcopy(self._whole, copies)
        old = self.reading.model
        self.editable.store(copies[id(self._part)], self.editable.values(scores))
        with TemporaryDirectory() as folder:
            path = Path(folder, f"repaired{self._ending}")
            try:
                _save(model, path)
            except Exception as error:
                raise InputError(
                    f"The model cannot be saved as a {self._ending} file ({described(error)}). "
                    "Give --out another ending, such as .skops or .joblib."
                ) from error
            content = path.read_bytes()
            reading = self._read_back(path)
        if self.reading.terms:
            # Its trees follow from its scores, and so may be others now.
            values = zip(old.trees, self.editable.values(scores), strict=True)
            trees = tuple(replace(tree, value=value[:, None]) for tree, value in values)
            return Written(model, content, reading, replace(old, trees=trees))
        if _shape(old) != _shape(reading.model):
            raise InputError(
                f"A {self._ending} file does not keep all that this model decides by, such as its "
                "marker for missing values. Give --out a name that ends in .skops or .joblib."
            )
        if self.reading.estimator is None and self._library:
            model = content if reading.estimator is None else reading.estimator
        return Written(model, content, reading, reading.model)

    def _read_back(self, path: Path) -> Reading:
        """Read our own copy of a model that is already loaded, by its library if that is here."""
        source = path
        types = ()
        if path.suffix == ".skops":
            types = import_skops().get_untrusted_types(file=path)
        elif path.suffix != ".pkl" and self._library and find_spec(self._library):
            source = import_module(self._library).Booster(model_file=str(path))
        options = replace(self.reading.options, trust_pickle=True, trust_type=types)
        try:
            return read_model(source, replace(options, name_inputs=lambda _: self.reading.inputs))
        except InputError as error:
            raise InputError(f"The repaired model cannot be read back. {error}") from error


def _opened(content: bytes, reading: Reading) -> Any:
    """Open a library's own file as something that can be changed in place."""
    if reading.model.description.startswith(("XGBoost", "decision tree")):
        return decode_ubjson(content) if _is_ubjson(content) else parse_json(content)
    return bytearray(content) if b"\nend of trees" in content else None


def _is_ubjson(content: bytes) -> bool:
    return bool(re.match(rb"{[iUIlL#]", content))


def _classifier(estimator: Any) -> Any:
    parts = unwrapped(estimator)
    cards = (step for step in parts.transformers if known_type(step, ["optbinning.Scorecard"]))
    return next(cards, parts.classifier)


def _editable(model: Any, reading: Reading) -> tuple[Editable, str]:
    """Choose the writer, and name its library if that has formats of its own."""
    description = reading.model.description
    is_document = isinstance(model, dict)
    is_xgboost = is_document and description.startswith("XGBoost")
    if is_xgboost or descends(model, "xgboost.Booster", "xgboost.XGBModel"):
        return boosters.edit_xgboost(model, len(reading.model.trees)), "xgboost"
    if isinstance(model, bytearray) or descends(model, "lightgbm.Booster", "lightgbm.LGBMModel"):
        return boosters.edit_lightgbm(model), "lightgbm"
    if is_document and description == "decision tree":
        return scikit.edit_json_tree(model), ""
    if descends(model, *(f"sklearn.{name}Classifier" for name in _TREES)):
        return scikit.edit_trees(model), ""
    if descends(model, "sklearn.HistGradientBoostingClassifier"):
        return scikit.edit_histogram_boosting(model), ""
    if reading.terms and hasattr(unwrapped(reading.estimator).classifier, "classes_"):
        return additive.edit(model, reading), ""
    raise _refusal(f"{description} model in this form")


def _save(model: Any, path: Path) -> None:
    """Write a model in the format that the path's ending names, with the mark of our outputs."""
    if path.suffix == ".skops":
        import_skops().dump(model, path)
        with ZipFile(path, "a") as archive:
            archive.comment = MARK.encode()
    elif path.suffix == ".pkl":
        # Nothing after a pickle's last opcode is read.
        path.write_bytes(pickle.dumps(model) + MARK.encode())
    elif path.suffix == ".txt":
        path.write_bytes(boosters.encode_text(model))
    elif isinstance(model, dict):
        encode = boosters.encode_json if path.suffix == ".json" else boosters.encode_ubjson
        path.write_bytes(encode(model))
    else:
        # Only `save_model` records which scikit-learn class the trees belong to.
        model.save_model(path)


def _refusal(what: str) -> InputError:
    return Inapplicable(f"Cannot repair this {what}. {SUPPORTED}")


def _shape(model: Model) -> tuple[Any, ...]:
    """Give all that a model decides by, but for its leaves' values."""
    nodes = [[tree.left.tolist(), tree.right.tolist(), tree.split.tolist()] for tree in model.trees]
    return model.variables, model.splits, nodes
