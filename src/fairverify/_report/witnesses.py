"""Shows two inputs that get different decisions."""

from collections.abc import Mapping

from fairverify._ir.variables import Value, cell_text
from fairverify._report.document import Facts, Shown


def witness_facts(
    title: str, sides: Mapping[str, Mapping[str, Value | None]], shown: Shown
) -> Facts:
    """`sides` has the two inputs by their decisions. What they share is listed once."""
    a, b = sides.values()
    differing = [name for name in a if a[name] != b[name]]
    lines = [(decision, row, differing) for decision, row in sides.items()]
    lines.append(("both", a, [name for name in a if name not in differing]))
    items = [
        (label, ", ".join(f"{name}={cell_text(row[name])}" for name in names))
        for label, row, names in lines
        if names
    ]
    return Facts(items, title=title, shown=shown)
