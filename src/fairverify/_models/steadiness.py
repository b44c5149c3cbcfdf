"""Whether a called model's answers belong to the rows that they are taken for."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._models.predictor import Predictor

ROWS_CHECKED, _MOST_DECISIONS = 1_000, 20


def vet_steadiness(
    predictor: Predictor,
    frame: Any,
    whole: Callable[[], Any] | None = None,
    most: int = ROWS_CHECKED,
) -> str | None:
    """Refuse a model whose decisions depend on chance or on the other rows.

    Given the `whole` table, one that only needs all of it at once is let through, with the reason.
    """
    spread = np.unique(np.linspace(0, len(frame) - 1, most).astype(int))
    # In a table that is sorted already, a model that sorts its rows would look sound.
    rows = frame.iloc[np.random.default_rng(0).permutation(spread)]
    flaw: str | None = "fails on some of the rows alone"
    with suppress(InputError) if whole else nullcontext():
        flaw = None if _decides_alone(predictor, rows) else "looks at the other rows of a batch"
    rows = whole() if flaw and whole else rows
    if flaw:
        _refuse_disorder(predictor, rows)
    if flaw and not whole:
        raise unsteady(flaw)
    if predictor.score_name == "score":
        _refuse_labels(predictor, rows)
    return flaw


def unsteady(flaw: str) -> InputError:
    return InputError(
        f"The model gave one row of the table two different decisions, so it {flaw}. Make it "
        "decide each row on its own, in order, and fix any seed."
    )


def _answers(predictor: Predictor, rows: Any) -> Ints:
    if predictor.model.chances is None:
        return predictor.decide(rows)
    return np.rint(predictor.chances(rows) * 2**20).astype(np.int64)


def _decides_alone(predictor: Predictor, rows: Any) -> bool:
    """Whether the rows that got one decision keep it among themselves."""
    decisions = _answers(predictor, rows)
    return all(
        (_answers(predictor, rows.iloc[decisions == decision].iloc[::-1]) == decision).all()
        for decision in np.unique(decisions)[:_MOST_DECISIONS]
    )


def _refuse_disorder(predictor: Predictor, rows: Any) -> None:
    """A rule such as "the top third" gives each row its decision in any order, but for ties."""
    decisions = _answers(predictor, rows)
    order = np.random.default_rng(1).permutation(len(rows))
    if any((_answers(predictor, rows) != decisions).any() for _ in range(3)):
        raise unsteady("is random")
    with suppress(InputError):
        # A function may ignore its rows, and return decisions that were made for this very table.
        if (_answers(predictor, rows.iloc[order * 0].set_axis(rows.index)) == decisions).all():
            return
    changed = (_answers(predictor, rows.iloc[order]) != decisions[order]).mean()
    if changed > (decisions != decisions[order]).mean() / 4:
        raise unsteady(
            "returns its rows in another order, as after a merge, or goes by their order"
        )


def _refuse_labels(predictor: Predictor, rows: Any) -> None:
    """A cut-off that is meant for a score would be applied to a decision that is already made."""
    values, cut = np.unique(predictor.scores(rows)), predictor.threshold
    assert cut is not None
    if (values * 1.0 % 1 == 0).all() and (0 < cut < 1 or (cut != 1 and {*values} <= {0, 1})):
        raise InputError(
            f"The model returns {listing(values.tolist())}, which look like class labels, so "
            f"--threshold {cut:g} has no score to cut. Make it return its score or probability, "
            "or leave out --threshold."
        )
