"""Signs that a called model gets the wrong columns. It has no cuts to hold them against."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import as_is, is_among
from fairverify._binding.guess.codes import missing_inputs
from fairverify._binding.guess.signs import far_off_values
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Numeric
from fairverify._models.frames import InputFrames
from fairverify._models.predictor import Predictor
from fairverify._options import Options

_ROWS_FOR_GAPS = 1_000
# In spreads of training: how far off a median must be, or how many times narrower a column.
_FAR, _NARROW, _ROWS_FOR_SPREAD = 6, 200, 100
_LEAST_ROWS, _MOST_ROWS = 20, 300
# The share of rows with one answer at which a model is stuck, and that a rescaling must then move.
_STUCK, _MOVED = 0.9, 0.2
# The least spread of a column that may have been standardised, or put in logarithms or thousands.
_WIDE, _VERY_WIDE = 5, 100
_ROWS_TRIED, _COLUMNS_TRIED = 500, 50
_TYPED = "a Parquet file or a frame"
_GIVE_PIPELINE = "If it was trained on another scale, give the whole pipeline"


@dataclass(frozen=True)
class CalledChecks:
    predictor: Predictor
    frames: InputFrames
    options: Options
    findings: ReadingNotes

    def settle_types(self) -> None:
        """Settle what a file leaves open about its columns' types by trying the model on them."""
        frames, predictor, model = self.frames, self.predictor, self.predictor.model
        numbers, unordered = frames.spelt_as_numbers(), frames.without_order()
        if not (numbers or unordered) or model.takes_array or model.is_reading:
            return
        batch = frames.sample(_ROWS_TRIED)
        trial = _Trial(predictor, frames.of(batch))
        for name in unordered[:_COLUMNS_TRIED]:
            column = trial.rows[name].cat
            if trial.differs(name, column.set_categories(np.roll(column.categories, 1))):
                why = f"The order of the categories of {name!r} matters to the model."
                why += " They were sorted. Give a pandas frame"
                self._doubt(f"The categories of {name!r} are in sorted order.", why, [name])

        whole = [name for name in numbers if (trial.rows[name].dropna() * 1.0 % 1 == 0).all()]
        texts = {name: frames.texts(name, batch) for name in whole}
        padded = {name for name in whole if any(map(_has_leading_zero, texts[name]))}
        # A function is written for what pandas reads, where an estimator has learnt its own types.
        tried = [name for name in whole if model.inputs or model.classes or name in padded]
        tried.sort(key=lambda name: (name not in padded, trial.rows[name].nunique() <= 2))
        # Most models make numbers of such texts themselves, which one call shows.
        if not tried or trial.agrees({name: texts[name] for name in tried}):
            return
        for name in tried[:_COLUMNS_TRIED]:
            if not trial.heeds(name):
                # An encoder that learnt texts takes every number for the same unknown value.
                on_text = _Trial(predictor, trial.rows.assign(**{name: texts[name]}))
                if on_text.heeds(name):
                    frames.keep_as_text(name)
                    what = f"The model learnt {name!r} as text, since it ignores numbers there."
                    self.findings.guesses.append(Assumption("inputs", what, _TYPED))
                    trial = on_text
            elif name in padded and trial.differs(name, texts[name]):
                why = f"{name!r} has leading zeros that matter to the model. It got plain numbers."
                what = f"The model learnt {name!r} without leading zeros."
                self._doubt(what, f"{why} Give {_TYPED}", [name])

    def vet_inputs(self, frame: Any) -> None:
        self._vet_scalers(frame)
        # pandas keeps the space after a separator by default, so it may have been learnt.
        texts = self.frames.unmatched_texts() if self.frames.table.spelling.padded else []
        why = (
            f"The file has a space before each value. The model gets {listing(texts, 3)} without "
            "it, and does not say how it learnt them. Read the file with pandas and pass the frame"
        )
        self._doubt("The model learnt its texts without a space in front.", why, texts)
        # An imputer or an encoder would fill an empty input without a word.
        first = frame.iloc[:_ROWS_FOR_GAPS]
        named = [name for name in self.predictor.model.inputs or () if first[name].isna().all()]
        if empty := [name for name in named if frame[name].isna().all()]:
            self.findings.warnings.append(
                f"The model gets no value of {listing(empty)} in the first {len(frame):,} rows. "
                "Check that the table is complete."
            )

    def vet_answers(self, second: Bools | Floats, rows: Any) -> None:
        """`second` has the whole table's answers, and `rows` is a frame of some of its rows."""
        numbers = rows[self._open_numbers(rows)].astype(np.float64)
        # Stand-in rows are few, and may well miss a rare outcome.
        is_same = second.min() == second.max() and self.frames.table.has_rows
        has_doubt = is_same and self._vet_sameness(len(second))
        if not has_doubt and not 1 - _STUCK < second.mean() < _STUCK:
            step = len(rows) // _MOST_ROWS + 1
            self._vet_response(rows.iloc[::step], numbers.iloc[::step])
        if self.predictor.model.forgot_missing:
            self._vet_marker(rows, numbers)
        columns = self.frames.columns
        samples = {Numeric(name, ()): (columns[name], numbers[name].to_numpy()) for name in numbers}
        self.findings.guesses += missing_inputs(samples, self.options)

    def _unsettled(self, names: Iterable[str]) -> list[str]:
        settled = self.options.reading.as_is
        return [name for name in names if not is_among(self.frames.columns[name], settled)]

    def _open_numbers(self, frame: Any) -> list[str]:
        return self._unsettled(
            name for name in self.frames.plain if frame[name].dtype.kind in "iuf"
        )

    def _doubt(self, what: str, remedy: str, names: Iterable[str]) -> None:
        """Doubt these inputs, unless `--as-is` names them."""
        if columns := [self.frames.columns[name] for name in self._unsettled(names)]:
            doubt = f"{remedy}, or pass {as_is(columns)} if the model does get these values."
            self.findings.guesses.append(Assumption("inputs", what, as_is(columns), doubt))

    def _vet_scalers(self, frame: Any) -> None:
        """A column in other units, or another column altogether, lies far from a scaler's own."""
        scales = self.predictor.model.scales
        hint = " or name the columns with --features" if self.findings.by_position else ""
        for name in filter(scales.__contains__, self._open_numbers(frame)):
            (middle, spread), values = scales[name], frame[name].dropna()
            is_narrow = len(values) >= _ROWS_FOR_SPREAD and 0 < values.std() * _NARROW < spread
            if len(values) and (is_narrow or abs(values.median() - middle) > _FAR * spread):
                column = self.frames.columns[name]
                why = (
                    f"{column!r} runs from {values.min():g} to {values.max():g}, but in training "
                    f"this input was about {middle:.3g}, give or take {spread:.3g}. Give it in the "
                    f"units of training{hint}"
                )
                self._doubt(f"{column!r} is on the scale of training.", why, [name])

    def _vet_response(self, rows: Any, numbers: Any) -> None:
        """A model of rescaled columns gives raw rows one answer, and tells them apart once shrunk.

        A model of the raw columns can hardly tell shrunk values from their median.
        """
        predictor = self.predictor
        if not predictor.model.classes or numbers.empty or len(rows) < _LEAST_ROWS:
            return
        for how, shrunk in _rescalings(numbers) if _is_stuck(predictor, rows) else ():
            if not shrunk.empty and _moved(predictor, rows, shrunk, shrunk.median()) >= _MOVED:
                columns = listing(self.frames.columns[name] for name in shrunk)
                why = f"The model gives nearly everyone the same answer, but not with {columns}"
                what = f"The model gets {columns} on the scale of training."
                self._doubt(what, f"{why} {how}. {_GIVE_PIPELINE}", shrunk)
                return

    def _vet_marker(self, rows: Any, numbers: Any) -> None:
        """XGBoost does not save `missing=`, so a far-off number may have been its marker."""
        for marker in {code for name in numbers for code in far_off_values(numbers[name].values)}:
            if _moved(self.predictor, rows, numbers, numbers.mask(numbers == marker)):
                text = value_text(marker)
                doubt = (
                    f"{text} may have meant a missing value in training. The model does not say, "
                    f"and decisions depend on it. Pass --missing {text}, or else --missing nan."
                )
                what = f"{text} is a number."
                self.findings.guesses.append(Assumption("inputs", what, "--missing", doubt))

    def _vet_sameness(self, rows: int) -> bool:
        """Whether it adds a doubt. With no cuts, this may be the only sign of wrong columns."""
        same = "The model gives every row the same outcome."
        findings, model, names = self.findings, self.predictor.model, [*self.frames.columns]
        # A function, a baseline or a chosen threshold may well be meant to treat everyone alike.
        is_trained = model.classes and model.inputs and not model.is_baseline
        is_odd = is_trained and self.predictor.threshold is None and rows >= _LEAST_ROWS
        if findings.by_position:
            doubt = f"{same} Its columns may be out of order: name them with --features."
            what = "The table's columns are in the order of training."
            findings.guesses.append(Assumption("inputs", what, "--features", doubt))
        elif is_odd and self._unsettled(names) == names:
            self._doubt("The table is on the scale of training.", f"{same} {_GIVE_PIPELINE}", names)
        else:
            findings.warnings.append(f"{same} Check that the table is as it was in training.")
            return False
        return True


def _is_stuck(predictor: Predictor, rows: Any) -> bool:
    """Where an outcome is merely rare, its probability still varies."""
    with suppress(InputError):
        has_shares = predictor.score_name == "probability"
        answers = predictor.scores(rows).round(6) if has_shares else predictor.decide(rows)
        return bool(np.unique(answers, return_counts=True)[1].max() >= _STUCK * len(rows))
    return False


def _rescalings(numbers: Any) -> Iterator[tuple[str, Any]]:
    spreads = numbers.std()
    wide, amounts = numbers.loc[:, spreads > _WIDE], numbers.loc[:, spreads > _VERY_WIDE]
    yield "standardised", (wide - wide.mean()) / wide.std()
    yield "scaled from 0 to 1", (wide - wide.min()) / (wide.max() - wide.min())
    yield "in logarithms", np.log1p(amounts.clip(lower=0))
    yield "in thousands", amounts / 1000


def _moved(predictor: Predictor, rows: Any, one: Any, other: Any) -> float:
    """The share of decisions that differ between two settings of some columns."""
    with suppress(InputError):
        first, second = (predictor.decide(rows.assign(**values)) for values in (one, other))
        return float((first != second).mean())
    return 0


class _Trial:
    """Some rows, and the model's finest answers for them. A call that fails shows nothing."""

    def __init__(self, predictor: Predictor, rows: Any) -> None:
        self._predictor, self.rows, self._answers = predictor, rows, predictor.finest(rows)

    def agrees(self, columns: Mapping[str, Any]) -> bool | None:
        before = self._answers
        other = None if before is None else self._predictor.finest(self.rows.assign(**columns))
        if before is None or other is None or before.shape != other.shape:
            return None
        if before.dtype.kind == other.dtype.kind == "f":
            return bool(np.allclose(before, other, equal_nan=True))
        return bool((before.astype(str) == other.astype(str)).all())

    def differs(self, name: str, values: Any) -> bool:
        return self.agrees({name: values}) is False

    def heeds(self, name: str) -> bool:
        order = np.random.default_rng(0).permutation(len(self.rows))
        return self.differs(name, self.rows[name].take(order).set_axis(self.rows.index))


def _has_leading_zero(text: object) -> bool:
    return isinstance(text, str) and text[:1] == "0" and text[1:2].isdigit()
