"""Compares the bound model with the estimator's own `predict`, on the user's own values."""

from dataclasses import replace
from typing import Any

from fairverify._binding.dataset import Inputs
from fairverify._binding.schema import ReadingNotes
from fairverify._ir.variables import Categorical
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.features import raw_levels
from fairverify._models.readers.live import ReadingCheck, prove_reading
from fairverify._models.readers.reading import Reading
from fairverify._sources.tables.columns import is_a

_MOST_ROWS_COMPARED = 50_000


def compare_with_predict(reading: Reading, inputs: Inputs, findings: ReadingNotes) -> ReadingCheck:
    """Stop unless the bound model decides the table's first rows as the estimator does."""
    rows = min(inputs.table.head().size, _MOST_ROWS_COMPARED)
    model, cells = inputs.problem.model, [column[:rows] for column in inputs.problem.cells]
    second = favoured(replace(model, favourable=1), cells)
    check = prove_reading(reading, inputs.head(rows), second, _own_values(reading, inputs, rows))
    if check.objection:
        findings.warnings.append(
            f"The model's own predict refuses the table's values as they are ({check.objection}), "
            "so it was compared only on the values as they were read. Check the columns' types."
        )
    return check


def _own_values(reading: Reading, inputs: Inputs, rows: int) -> dict[str, Any]:
    """A series for each input, but those that the table leaves to the model to type or to make."""
    from fairverify._models.frames import own_columns

    table, original = inputs.table, inputs.table.original(0)
    columns = {name: s.column for name, s in inputs.sources.items() if s.level is None}
    if reading.live and reading.live.labels is None:
        # Dropped columns share in the type of an array.
        unread = set(reading.inputs).intersection(table.columns) - inputs.sources.keys()
        columns |= {name: name for name in unread}
    if reading.live and not is_a(original, "pandas", "DataFrame"):
        # Text does not say whether `1` is a number, and only pandas tells None from NaN.
        for variable in reading.model.variables:
            levels = raw_levels(reading.live.features[variable.name])
            if isinstance(variable, Categorical) and (table.spelling.untyped or None in levels):
                columns.pop(variable.name, None)
    return dict(own_columns(table, columns, rows).items())
