"""Users' names go into comments only, where nothing that they hold can end the line."""

from functools import lru_cache

from fairverify._ir.describe import describe
from fairverify._ir.model import Model

LEGEND = "The comment beside a step is its test. The first branch is taken where that holds."


def comment(mark: str, text: str) -> str:
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return f"{mark} {text}".rstrip()


# One model is printed once per group and rate.
@lru_cache(maxsize=1)
def conditions(model: Model) -> list[str]:
    """For each split, what holds on its left side."""
    return [describe(model.variables[split.variable], split.left) for split in model.splits]
