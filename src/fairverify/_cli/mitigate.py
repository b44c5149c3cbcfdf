"""`fairverify mitigate`."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import fairverify
from fairverify._errors import InputError, printable
from fairverify._files import write_whole
from fairverify._options.kinds import OUT, Option
from fairverify._outputs import require_room

NEW_TABLE = Option(OUT, "FILE", "Where to write the new CSV table.", None, None, False)


def mitigate(data: str, *, out: str, force: bool | None, as_json: bool, **options: Any) -> None:
    from fairverify._sources.tables.writing import csv_text, formula_warning

    if Path(out).suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"The new table is written as CSV, so end --out in .csv, not {out!r}.")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        frame = fairverify.mitigate(data, **options)
    content = csv_text(frame)
    # A table has no room for a mark, so only the very same one counts as an earlier output.
    output = out, lambda path: path.read_bytes() == content.encode()
    require_room({"--out": output}, [data], force=bool(force))
    write_whole(out, content)
    remarks = [str(warning.message) for warning in caught]
    if formulas := formula_warning(frame):
        remarks.append(formulas)
    for remark in remarks:
        print(f"Warning: {printable(remark)}", file=sys.stderr)
    if as_json:
        summary = {
            "schema": 1,
            "method": options["method"],
            "rows": len(frame),
            "warnings": remarks,
        }
        print(json.dumps(summary, indent=2))
    else:
        print(
            f"Wrote {len(frame):,} rows to {printable(out)}. Retrain on them, and verify on rows "
            "that were not changed."
        )
