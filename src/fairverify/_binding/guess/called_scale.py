"""Whether rows are on the scale of training, for a model that shows no cuts and is only called."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import as_is, is_among
from fairverify._errors import InputError, listing
from fairverify._models.predictor import Predictor
from fairverify._models.readers.called import OpaqueModel

# In spreads of training: how far off a median must be, or how many times narrower a column.
_FAR, _NARROW, _ROWS_FOR_SPREAD = 6, 200, 100
_LEAST_ROWS, _MOST_ROWS = 20, 300
# The share of rows with one answer at which a model is stuck, and that a rescaling must then move.
STUCK, _MOVED = 0.9, 0.2
# The least spread of a column that may have been standardised, or put in logarithms or thousands.
_WIDE, _VERY_WIDE = 5, 100


def open_numbers(frame: Any, columns: Mapping[str, str], settled: Sequence[str]) -> dict[str, str]:
    """Of the inputs, each with the user's name for it, the numbers that `--as-is` does not name."""
    return {
        name: column
        for name, column in columns.items()
        if frame[name].dtype.kind in "iuf" and not is_among(column, settled)
    }


def vet_scalers(
    model: OpaqueModel, frame: Any, numbers: Mapping[str, str], hint: str = ""
) -> Iterator[Assumption]:
    """A column in other units, or another column altogether, lies far from a scaler's own."""
    for name in filter(model.scales.__contains__, numbers):
        column, (middle, spread), values = numbers[name], model.scales[name], frame[name].dropna()
        is_narrow = len(values) >= _ROWS_FOR_SPREAD and 0 < values.std() * _NARROW < spread
        if len(values) and (is_narrow or abs(values.median() - middle) > _FAR * spread):
            doubt = (
                f"{column!r} runs from {values.min():g} to {values.max():g}, but in training "
                f"this input was about {middle:.3g}, give or take {spread:.3g}. Give it in the "
                f"units of training, or pass {as_is([column])} if the model gets it so.{hint}"
            )
            what = f"{column!r} is on the scale of training."
            yield Assumption("inputs", what, as_is([column]), doubt)


def vet_response(predictor: Predictor, frame: Any, numbers: Mapping[str, str]) -> list[Assumption]:
    """A model of rescaled columns gives raw rows one answer, and tells them apart once shrunk.

    A model of the raw columns can hardly tell shrunk values from their median.
    """
    if not predictor.model.classes or not numbers or len(frame) < _LEAST_ROWS:
        return []
    rows = frame.iloc[:: len(frame) // _MOST_ROWS + 1]
    if not _is_stuck(predictor, rows):
        return []
    for how, shrunk in _rescalings(rows[list(numbers)].astype(np.float64)):
        if not shrunk.empty and _moved(predictor, rows, shrunk) >= _MOVED:
            columns = [numbers[name] for name in shrunk.columns]
            doubt = (
                f"The model gives nearly everyone the same answer, but not with {listing(columns)} "
                f"{how}. If it was trained on another scale, give the whole pipeline, or the "
                f"values as the model gets them. If it does get these, pass {as_is(columns)}."
            )
            what = f"The model gets {listing(columns)} on the scale of training."
            return [Assumption("inputs", what, as_is(columns), doubt)]
    return []


def _is_stuck(predictor: Predictor, rows: Any) -> bool:
    """Where an outcome is merely rare, its probability still varies."""
    with suppress(InputError):
        has_shares = predictor.score_name == "probability"
        answers = predictor.scores(rows).round(6) if has_shares else predictor.decide(rows)
        return bool(np.unique(answers, return_counts=True)[1].max() >= STUCK * len(rows))
    return False


def _rescalings(numbers: Any) -> Iterator[tuple[str, Any]]:
    spreads = numbers.std()
    wide, amounts = numbers.loc[:, spreads > _WIDE], numbers.loc[:, spreads > _VERY_WIDE]
    yield "standardised", (wide - wide.mean()) / wide.std()
    yield "scaled from 0 to 1", (wide - wide.min()) / (wide.max() - wide.min())
    yield "in logarithms", np.log1p(amounts.clip(lower=0))
    yield "in thousands", amounts / 1000


def _moved(predictor: Predictor, rows: Any, shrunk: Any) -> float:
    """The share of decisions that these columns make, against holding them at their medians."""
    varied, held = rows.copy(), rows.copy()
    for name, values in shrunk.items():
        varied[name], held[name] = values.to_numpy(), values.median()
    with suppress(InputError):
        return float((predictor.decide(varied) != predictor.decide(held)).mean())
    return 0
