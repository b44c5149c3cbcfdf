"""All that is assumed in pairing a model with a table, and the evidence against it.

Names may suggest a guess. Only the table's values and the model's cuts bear one out.
"""

import re
import shlex
from collections.abc import Sequence

from fairverify._assumptions import Assumption, Topic
from fairverify._errors import InputError
from fairverify._ir.variables import Value
from fairverify._sources.names import folded

_MOST_LISTED = 10


def refuse_guesses(guesses: Sequence[Assumption], *, strict: bool) -> None:
    """Stop at a guess that the table refutes or, with `strict`, at any."""
    if refuted := next((guess for guess in guesses if guess.is_refuted), None):
        # One --as-is settles all of a column's doubts, so none may hide behind the refusal.
        others = [g.doubt for g in guesses if g is not refuted and g.doubt and refuted.columns]
        raise InputError("\n  Also: ".join([str(refuted.doubt), *others[:_MOST_LISTED]]))
    if strict and (guesses := [guess for guess in guesses if not guess.is_quiet]):
        lines = [f"{guess.what} Settle it with {guess.settle_with}." for guess in guesses]
        more = [f"And {len(lines) - _MOST_LISTED:,} more."] if len(lines) > _MOST_LISTED else []
        raise InputError("\n  ".join(["--strict allows no guess.", *lines[:_MOST_LISTED], *more]))


def doubted(topic: Topic, what: str, advice: str, *columns: str) -> Assumption:
    """Make an assumption that is in doubt until the table is mended or `--as-is` accepts it."""
    settle = as_is(columns)
    doubt = f"{advice}, or pass {settle} if the table is meant as it is."
    return Assumption(topic, what, settle, doubt, columns=columns)


def as_is(columns: Sequence[str]) -> str:
    """Write the option for just these columns, unless they are too many to type."""
    named = ["*"] if len(columns) > _MOST_LISTED else columns
    return " ".join(f"--as-is {shlex.quote(column)}" for column in named)


def is_among(name: str, given: Sequence[str]) -> bool:
    """Whether an option such as `--as-is` names it."""
    return "*" in given or folded(name) in map(folded, given)


def plain(value: Value) -> str:
    """Drop what typing changes. Signs such as `+`, `-` and `<` mean something, and stay."""
    text = folded(str(value)).strip("_.,;:!'\"")
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|_", "", text) or str(value)
