"""Signs that a called model gets the wrong columns. It has no cuts to hold them against."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption, doubted
from fairverify._binding.dataset import Caution, Finding, Note
from fairverify._binding.guess.inputs import unknown_values
from fairverify._binding.guess.numbers import far_off_values, missing_inputs, vet_markers
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan
from fairverify._binding.variables import of_column
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.variables import Categorical, Numeric, value_text
from fairverify._models.frames import InputFrames, listed_categories
from fairverify._models.predictor import Predictor
from fairverify._models.readers.pipelines import descends, final_step
from fairverify._models.readers.xgboost import read_splits

# In spreads of training: how far off a median must be, or how many times narrower a column.
_FAR, _NARROW, _ROWS_FOR_SPREAD = 6, 200, 100
_LEAST_ROWS, _MOST_ROWS = 20, 300
# The share of rows with one answer at which a model is stuck, and that a rescaling must then move.
_STUCK, _MOVED = 0.9, 0.2
# The least spread of a column that may have been standardised, or put in logarithms or thousands.
_WIDE, _VERY_WIDE = 5, 100
_ROWS_TRIED, _COLUMNS_TRIED = 500, 50
_TYPED = "a Parquet file or a frame"
_SAME = "The model gives every row the same outcome."
_GIVE_PIPELINE = "If it was trained on another scale, give the whole pipeline"


@dataclass(frozen=True)
class CalledChecks:
    predictor: Predictor
    frames: InputFrames
    pairing: Pairing

    def settle_types(self) -> Iterator[Finding]:
        """Settle what a file leaves open about its columns' types by trying the model on them."""
        frames = self.frames
        model = self.predictor.model
        head = self.frames.table.head()
        if model.takes_array or model.source is None:
            return
        unlisted = {name: c for name, c in frames.plain.items() if not frames.known.get(name)}
        numbers = [name for name in unlisted if frames.number_types.get(name)]
        # polars holds, and reads, categories without their order.
        unordered = [
            name
            for name, column in unlisted.items()
            if name not in frames.known and str(head.stored(column).dtype).startswith("Categorical")
        ]
        if not (numbers or unordered):
            return
        batch = frames.sample(_ROWS_TRIED)
        trial = _Trial(self.predictor, frames.of(batch))
        for name in unordered[:_COLUMNS_TRIED]:
            column = trial.rows[name].cat
            if trial.differs(name, column.set_categories(np.roll(column.categories, 1))):
                what = f"The categories of {name!r} were sorted."
                yield from self._doubt(what, f"{what} That matters. Give a pandas frame", [name])

        whole = [name for name in numbers if (trial.rows[name].dropna() * 1.0 % 1 == 0).all()]
        texts = {name: frames.texts(name, batch.coded(unlisted[name])) for name in whole}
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
                on_text = _Trial(self.predictor, trial.rows.assign(**{name: texts[name]}))
                if on_text.heeds(name):
                    frames.number_types[name], trial = None, on_text
                    what = f"The model learnt {name!r} as text, since it ignores numbers there."
                    yield Assumption("inputs", what, _TYPED)
            elif name in padded and trial.differs(name, texts[name]):
                what = f"The model gets {name!r} without its leading zeros."
                yield from self._doubt(what, f"{what} They matter. Give {_TYPED}", [name])

    def vet_inputs(self, frame: Any) -> Iterator[Finding]:
        """Hold the first batch against what the model knows of its inputs."""
        frames, model = self.frames, self.predictor.model
        # A column in other units, or another column altogether, lies far from a scaler's own.
        hint = " or name the columns with --features" if self.pairing.findings.by_position else ""
        for name in filter(model.scales.__contains__, self._open_numbers(frame)):
            (middle, spread), values = model.scales[name], frame[name].dropna()
            is_narrow = len(values) >= _ROWS_FOR_SPREAD and 0 < values.std() * _NARROW < spread
            if len(values) and (is_narrow or abs(values.median() - middle) > _FAR * spread):
                column = frames.columns[name]
                why = (
                    f"{column!r} runs from {values.min():g} to {values.max():g}, but in training "
                    f"this input was about {middle:.3g}, give or take {spread:.3g}. Give it in the "
                    f"units of training{hint}"
                )
                yield from self._doubt(f"{column!r} is on the scale of training.", why, [name])
        # pandas keeps the space after a separator by default, so it may have been learnt.
        if frames.table.spelling.padded:
            texts = [name for name, kind in frames.number_types.items() if kind is None]
            why = (
                f"The file has a space before each value. The model gets {listing(texts, 3)} "
                "without it, and does not say how it learnt them. Pass a frame that pandas read"
            )
            yield from self._doubt("The model learnt its texts without that space.", why, texts)
        # An imputer or an encoder would fill an empty input without a word.
        if empty := [name for name in model.inputs or () if not frame[name].count()]:
            yield Caution(
                f"The model gets no value of {listing(empty)} in the first {len(frame):,} rows. "
                "Check that the table is complete."
            )

    @cached_property
    def known_categories(self) -> dict[str, Categorical]:
        """The columns whose categories the model lists."""
        return {
            column: Categorical(name, (*listed,), takes_missing=True, takes_unseen=True)
            for name, column in self.frames.plain.items()
            if (listed := listed_categories(self.frames.known.get(name, ())))
        }

    def vet_categories(self, scan: Scan) -> Iterator[Finding]:
        for column, variable in self.known_categories.items():
            bound = of_column(variable, column, scan)
            is_settled = self.pairing.is_settled(column)
            yield from unknown_values(bound, scan, may_doubt=not is_settled)

    def vet_answers(self, second: Bools | Floats, rows: Any) -> Iterator[Finding]:
        """`second` has the whole table's answers, and `rows` is a frame of some of its rows."""
        predictor, columns = self.predictor, self.frames.columns
        if predictor.threshold is not None and predictor.score_name == "decision_function":
            yield Caution(
                "The model has no probabilities, so --threshold cuts its decision_function."
            )
        if predictor.model.chances:
            yield Note("The model decides at random, by each row's chance.")
        numbers = rows[self._open_numbers(rows)].astype(np.float64)
        # Stand-in rows are few, and may well miss a rare outcome.
        is_same = second.min() == second.max() and self.frames.table.has_rows
        doubts = self._vet_sameness(len(second)) if is_same else []
        if is_same and not doubts:
            yield Caution(f"{_SAME} Check that the table is as it was in training.")
        if not doubts and not 1 - _STUCK < second.mean() < _STUCK:
            step = len(rows) // _MOST_ROWS + 1
            doubts = self._vet_response(rows.iloc[::step], numbers.iloc[::step])
        yield from doubts
        yield from self._vet_markers(rows)
        samples = {Numeric(name, ()): (columns[name], numbers[name].to_numpy()) for name in numbers}
        yield from missing_inputs(samples, self.pairing.options)

    def _unsettled(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.pairing.is_settled(self.frames.columns[name])]

    def _open_numbers(self, frame: Any) -> list[str]:
        return self._unsettled(n for n in self.frames.plain if frame[n].dtype.kind in "iuf")

    def _doubt(self, what: str, advice: str, names: Iterable[str]) -> list[Assumption]:
        """Doubt these inputs, unless `--as-is` names them."""
        columns = [self.frames.columns[name] for name in self._unsettled(names)]
        return [doubted("inputs", what, advice, *columns)] if columns else []

    def _vet_sameness(self, rows: int) -> list[Assumption]:
        """With no cuts, one outcome for everyone may be the only sign of wrong columns."""
        model, names = self.predictor.model, [*self.frames.columns]
        if self.pairing.findings.by_position:
            doubt = f"{_SAME} Its columns may be out of order: name them with --features."
            what = "The table's columns are in the order of training."
            return [Assumption("inputs", what, "--features", doubt)]
        # A function, a baseline or a chosen threshold may well be meant to treat everyone alike.
        is_baseline = descends(final_step(model.source), "sklearn.DummyClassifier")
        is_odd = model.classes and model.inputs and self.predictor.threshold is None
        if is_baseline or not is_odd or rows < _LEAST_ROWS or self._unsettled(names) != names:
            return []
        return self._doubt("The table is as in training.", f"{_SAME} {_GIVE_PIPELINE}", names)

    def _vet_response(self, rows: Any, numbers: Any) -> list[Assumption]:
        """A model of rescaled columns gives raw rows one answer, and tells them apart once shrunk.

        A model of the raw columns can hardly tell shrunk values from their median.
        """
        may_show = self.predictor.model.classes and not numbers.empty and len(rows) >= _LEAST_ROWS
        for how, shrunk in _rescalings(numbers) if may_show and self._is_stuck(rows) else ():
            if not shrunk.empty and self._moved(rows, shrunk, shrunk.median()) >= _MOVED:
                columns = listing(self.frames.columns[name] for name in shrunk)
                why = f"The model gives nearly everyone the same answer, but not with {columns}"
                what = f"The model gets {columns} on the scale of training."
                return self._doubt(what, f"{why} {how}. {_GIVE_PIPELINE}", shrunk)
        return []

    def _vet_markers(self, rows: Any) -> Iterator[Assumption]:
        """XGBoost's splits show a missing marker or sparse training, even if it is not read."""
        model, options = self.predictor.model, self.predictor.options
        if model.without_marker is None or model.inputs is None:
            return
        numbers = rows.select_dtypes(["number", "bool"]).astype(np.float64)

        def matters(marker: float) -> bool:
            return self._moved(rows, numbers, numbers.mask(numbers == marker)) > 0

        far_off = (code for name in numbers for code in far_off_values(numbers[name].values))
        # Asking first spares most models a second pass over the table.
        if not (markers := [*filter(matters, {0.0, *far_off})]):
            return
        try:
            splits = replace(read_splits(model.without_marker, model.inputs, options), live=model)
            for guess in vet_markers(replace(self.pairing, reading=splits), matters):
                yield replace(guess, is_refuted=False)
        except InputError:
            # No split shows that these were numbers. Only a live estimator knows its marker.
            for text in () if hasattr(model.source, "missing") else map(value_text, markers):
                doubt = f"{text} may have meant a missing value in training, and decisions depend "
                doubt += f"on it. Pass --missing {text} if it did, or else --missing nan."
                yield Assumption("inputs", f"{text} is a number.", "--missing", doubt)

    def _is_stuck(self, rows: Any) -> bool:
        """Where an outcome is merely rare, its probability still varies."""
        predictor = self.predictor
        with suppress(InputError):
            has_shares = predictor.score_name == "probability"
            answers = predictor.scores(rows).round(6) if has_shares else predictor.decide(rows)
            return bool(np.unique(answers, return_counts=True)[1].max() >= _STUCK * len(rows))
        return False

    def _moved(self, rows: Any, one: Any, other: Any) -> float:
        """The share of decisions that differ between two settings of some columns."""
        with suppress(InputError):
            first, second = (self.predictor.decide(rows.assign(**each)) for each in (one, other))
            return float((first != second).mean())
        return 0


def _rescalings(numbers: Any) -> Iterator[tuple[str, Any]]:
    spreads = numbers.std()
    wide = numbers.loc[:, spreads > _WIDE]
    amounts = numbers.loc[:, spreads > _VERY_WIDE]
    yield "standardised", (wide - wide.mean()) / wide.std()
    yield "scaled from 0 to 1", (wide - wide.min()) / (wide.max() - wide.min())
    yield "in logarithms", np.log1p(amounts.clip(lower=0))
    yield "in thousands", amounts / 1000


class _Trial:
    """Some rows, and the answers that would best show a change in them."""

    def __init__(self, predictor: Predictor, rows: Any) -> None:
        self._predictor = predictor
        self.rows = rows
        self._answers = None
        model = predictor.model
        finest = model.chances or model.probabilities or model.margins or model.predict
        with suppress(InputError):
            self._answers = predictor.ask(finest, rows)

    def agrees(self, columns: Mapping[str, Any]) -> bool | None:
        """Whether the answers stay with these columns changed. None where a call fails."""
        before = self._answers
        if before is None:
            return None
        other = _Trial(self._predictor, self.rows.assign(**columns))._answers
        if other is None or before.shape != other.shape:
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
