"""Signs that a called model gets the wrong columns. It has no cuts to hold them against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairverify._assumptions import Assumption
from fairverify._binding.called_frames import InputFrames
from fairverify._binding.decider import Decider
from fairverify._binding.guess import is_among
from fairverify._binding.guess.called_scale import STUCK, open_numbers, vet_response, vet_scalers
from fairverify._binding.schema import ColumnRef, ReadingNotes
from fairverify._errors import listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._models.readers.called import OpaqueModel

_ROWS_FOR_SAMENESS, _ROWS_FOR_GAPS = 20, 1_000


def attribute_guess(columns: Sequence[str]) -> Assumption:
    what = f"The model's predict gets {listing(columns)} as its sensitive_features."
    return Assumption("inputs", what, "--sensitive-features")


@dataclass(frozen=True)
class CalledChecks:
    model: OpaqueModel
    sources: Mapping[str, ColumnRef]
    # The columns that `--as-is` names.
    settled: Sequence[str]
    findings: ReadingNotes

    def _open_numbers(self, frame: Any) -> dict[str, str]:
        columns = {name: each.column for name, each in self.sources.items() if each.level is None}
        return open_numbers(frame, columns, self.settled)

    def vet_scales(self, frame: Any) -> None:
        hint = " Or see --features." if self.findings.by_position else ""
        self.findings.guesses += vet_scalers(self.model, frame, self._open_numbers(frame), hint)

    def vet_gaps(self, frame: Any) -> None:
        """An imputer or an encoder would fill an empty input without a word."""
        first = frame.iloc[:_ROWS_FOR_GAPS]
        named = [name for name in self.model.inputs or () if first[name].isna().all()]
        if empty := [name for name in named if frame[name].isna().all()]:
            self.findings.warnings.append(
                f"The model gets no value of {listing(empty)} in the first {len(frame):,} rows. "
                "Check that the table is complete."
            )

    def vet_padding(self, frames: InputFrames) -> None:
        """pandas keeps the space after a separator by default, so it may have been learnt."""
        texts = frames.unmatched_texts() if frames.table.spelling.padded else []
        if texts := [name for name in texts if not is_among(name, self.settled)]:
            doubt = (
                f"The file has a space before each value. The model gets {listing(texts, 3)} "
                "without it, and does not say how it learnt them. Pass --as-is '*' if that is "
                "right, or else read the file with pandas and pass the frame."
            )
            what = "The model learnt its texts without a space in front."
            self.findings.guesses.append(Assumption("inputs", what, "--as-is '*'", doubt))

    def vet_answers(self, decider: Decider, second: Bools | Floats, rows: Any) -> None:
        """`second` has the whole table's answers, and `rows` is a frame of some of its rows."""
        has_doubt = second.min() == second.max() and self._vet_sameness(decider, len(second))
        if not has_doubt and not 1 - STUCK < second.mean() < STUCK:
            self.findings.guesses += vet_response(decider, rows, self._open_numbers(rows))

    def _vet_sameness(self, decider: Decider, rows: int) -> bool:
        """Whether it adds a doubt. With no cuts, this may be the only sign of wrong columns."""
        same = "The model gives every row the same outcome."
        findings, model = self.findings, self.model
        # A function, a baseline or a chosen threshold may well be meant to treat everyone alike.
        is_trained = model.classes and model.inputs and "Dummy" not in model.description
        is_odd = is_trained and decider.threshold is None and rows >= _ROWS_FOR_SAMENESS
        is_settled = any(is_among(each.column, self.settled) for each in self.sources.values())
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
