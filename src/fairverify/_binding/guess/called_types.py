"""What a file leaves open about a column's type, settled by trying the called model on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import as_is, is_among
from fairverify._binding.schema import ReadingNotes
from fairverify._models.frames import InputFrames
from fairverify._models.predictor import Predictor

_ROWS_TRIED, _COLUMNS_TRIED = 500, 50
_TYPED = "a Parquet file or a frame"


def settle_types(
    frames: InputFrames, predictor: Predictor, settled: Sequence[str], findings: ReadingNotes
) -> None:
    """`settled` names the columns about which the user wants no doubt."""
    numbers, unordered = frames.spelt_as_numbers(), frames.without_order()
    if not (numbers or unordered) or predictor.model.takes_array or predictor.model.is_reading:
        return
    batch = frames.sample(_ROWS_TRIED)
    trial = _Trial(predictor, frames.of(batch))

    def doubt(name: str, what: str, why: str, otherwise: str) -> None:
        if not is_among(column := frames.columns[name], settled):
            why = f"{why} Pass {as_is([column])} if that is right, or else give {otherwise}."
            findings.guesses.append(Assumption("inputs", what, as_is([column]), why))

    for name in unordered[:_COLUMNS_TRIED]:
        own = trial.rows[name].cat
        if trial.differs(name, own.set_categories(np.roll(own.categories, 1))):
            why = f"The order of the categories of {name!r} matters to the model. They were sorted."
            doubt(name, f"The categories of {name!r} are in sorted order.", why, "a pandas frame")

    whole = [name for name in numbers if _are_whole(trial.rows[name])]
    texts = {name: frames.texts(name, batch) for name in whole}
    padded = {name for name in whole if any(map(_has_leading_zero, texts[name]))}
    # A function is written for what pandas reads, where an estimator has learnt its own types.
    is_trained = predictor.model.inputs or predictor.model.classes
    tried = [name for name in whole if is_trained or name in padded]
    tried.sort(key=lambda name: (name not in padded, trial.rows[name].nunique() <= 2))
    # Most models make numbers of such texts themselves, which one call shows.
    if not tried or trial.agrees({name: texts[name] for name in tried}):
        return
    for name in tried[:_COLUMNS_TRIED]:
        if not trial.heeds(name):
            # An encoder that learnt texts takes every number for the same unknown value.
            if (on_text := _Trial(predictor, trial.rows.assign(**{name: texts[name]}))).heeds(name):
                frames.keep_as_text(name)
                what = f"The model learnt {name!r} as text, since it ignores numbers there."
                findings.guesses.append(Assumption("inputs", what, _TYPED))
                trial = on_text
        elif name in padded and trial.differs(name, texts[name]):
            why = f"{name!r} has leading zeros that matter to the model. It got plain numbers."
            doubt(name, f"The model learnt {name!r} without leading zeros.", why, _TYPED)


class _Trial:
    """Some rows, and the model's finest answers for them. A call that fails shows nothing."""

    def __init__(self, predictor: Predictor, rows: Any) -> None:
        self._predictor, self.rows, self._answers = predictor, rows, predictor.finest(rows)

    def agrees(self, columns: Mapping[str, Any]) -> bool | None:
        own = self._answers
        other = None if own is None else self._predictor.finest(self.rows.assign(**columns))
        if own is None or other is None or own.shape != other.shape:
            return None
        if own.dtype.kind == other.dtype.kind == "f":
            return bool(np.allclose(own, other, equal_nan=True))
        return bool((own.astype(str) == other.astype(str)).all())

    def differs(self, name: str, values: Any) -> bool:
        return self.agrees({name: values}) is False

    def heeds(self, name: str) -> bool:
        order = np.random.default_rng(0).permutation(len(self.rows))
        return self.differs(name, self.rows[name].take(order).set_axis(self.rows.index))


def _are_whole(values: Any) -> bool:
    return bool((values.dropna().astype(float) % 1 == 0).all())


def _has_leading_zero(text: object) -> bool:
    return isinstance(text, str) and text[:1] == "0" and text[1:2].isdigit()
