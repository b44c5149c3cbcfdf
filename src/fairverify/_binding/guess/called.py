"""Signs that a called model gets the wrong columns. It has no cuts to hold them against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.guess import is_among
from fairverify._binding.guess.called_scale import STUCK, open_numbers, vet_response, vet_scalers
from fairverify._binding.guess.codes import missing_inputs
from fairverify._binding.guess.signs import far_off_values
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Numeric
from fairverify._models.frames import InputFrames
from fairverify._models.predictor import Predictor
from fairverify._options import Options

_ROWS_FOR_SAMENESS, _ROWS_FOR_GAPS = 20, 1_000


def attribute_guess(columns: Sequence[str]) -> Assumption:
    what = f"The model's predict gets {listing(columns)} as its sensitive_features."
    return Assumption("inputs", what, "--sensitive-features")


@dataclass(frozen=True)
class CalledChecks:
    predictor: Predictor
    frames: InputFrames
    options: Options
    findings: ReadingNotes

    def _open_numbers(self, frame: Any) -> dict[str, str]:
        return open_numbers(frame, self.frames.plain, self.options.reading.as_is)

    def vet_inputs(self, frame: Any) -> None:
        findings, model = self.findings, self.predictor.model
        hint = " Or see --features." if findings.by_position else ""
        findings.guesses += vet_scalers(model, frame, self._open_numbers(frame), hint)
        self._vet_padding()
        # An imputer or an encoder would fill an empty input without a word.
        first = frame.iloc[:_ROWS_FOR_GAPS]
        named = [name for name in model.inputs or () if first[name].isna().all()]
        if empty := [name for name in named if frame[name].isna().all()]:
            findings.warnings.append(
                f"The model gets no value of {listing(empty)} in the first {len(frame):,} rows. "
                "Check that the table is complete."
            )

    def _vet_padding(self) -> None:
        """pandas keeps the space after a separator by default, so it may have been learnt."""
        texts = self.frames.unmatched_texts() if self.frames.table.spelling.padded else []
        if texts := [name for name in texts if not is_among(name, self.options.reading.as_is)]:
            doubt = (
                f"The file has a space before each value. The model gets {listing(texts, 3)} "
                "without it, and does not say how it learnt them. Pass --as-is '*' if that is "
                "right, or else read the file with pandas and pass the frame."
            )
            what = "The model learnt its texts without a space in front."
            self.findings.guesses.append(Assumption("inputs", what, "--as-is '*'", doubt))

    def vet_answers(self, second: Bools | Floats, rows: Any) -> None:
        """`second` has the whole table's answers, and `rows` is a frame of some of its rows."""
        numbers, guesses = self._open_numbers(rows), self.findings.guesses
        # Stand-in rows are few, and may well miss a rare outcome.
        is_same = second.min() == second.max() and self.frames.table.has_rows
        has_doubt = is_same and self._vet_sameness(len(second))
        if not has_doubt and not 1 - STUCK < second.mean() < STUCK:
            guesses += vet_response(self.predictor, rows, numbers)
        values = {name: rows[name].to_numpy(np.float64, na_value=np.nan) for name in numbers}
        if self.predictor.model.forgot_missing:
            guesses += self._forgotten_marker(rows, values)
        samples = {Numeric(name, ()): (numbers[name], values[name]) for name in numbers}
        guesses += missing_inputs(samples, self.options)

    def _forgotten_marker(self, rows: Any, values: Mapping[str, Floats]) -> list[Assumption]:
        """XGBoost does not save `missing=`, so a far-off number may have been its marker."""
        for marker in {code for column in values.values() for code in far_off_values(column)}:
            blanked = rows.assign(
                **{n: np.where(v == marker, np.nan, v) for n, v in values.items()}
            )
            if (self.predictor.decide(rows) != self.predictor.decide(blanked)).any():
                text = value_text(marker)
                doubt = (
                    f"{text} may have meant a missing value in training. The model does not say, "
                    f"and decisions depend on it. Pass --missing {text}, or else --missing nan."
                )
                return [Assumption("inputs", f"{text} is a number.", "--missing", doubt)]
        return []

    def _vet_sameness(self, rows: int) -> bool:
        """Whether it adds a doubt. With no cuts, this may be the only sign of wrong columns."""
        same = "The model gives every row the same outcome."
        findings, predictor, model = self.findings, self.predictor, self.predictor.model
        # A function, a baseline or a chosen threshold may well be meant to treat everyone alike.
        is_trained = model.classes and model.inputs and "Dummy" not in model.description
        is_odd = is_trained and predictor.threshold is None and rows >= _ROWS_FOR_SAMENESS
        is_settled = any(is_among(name, self.options.reading.as_is) for name in self.frames.needed)
        if findings.by_position:
            doubt = f"{same} Its columns may be out of order: name them with --features."
            what = "The table's columns are in the order of training."
            findings.guesses.append(Assumption("inputs", what, "--features", doubt))
        elif is_odd and not is_settled:
            doubt = (
                f"{same} If it was trained on rescaled columns, give the whole pipeline, or the "
                "table as the model gets it. If it does get these values, pass --as-is '*'."
            )
            what = "The table is on the scale of training."
            findings.guesses.append(Assumption("inputs", what, "--as-is '*'", doubt))
        else:
            findings.warnings.append(f"{same} Check that the table is as it was in training.")
            return False
        return True
