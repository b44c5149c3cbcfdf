"""The exceptions that FairVerify raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class FairVerifyError(Exception):
    """The root of every error that FairVerify raises on purpose."""


class InputError(FairVerifyError, ValueError):
    """A model, table or option cannot be used. The message names the cause and the next step."""


class Inapplicable(InputError):
    """A command does not suit a model or a question. The message quotes no cell of the table."""


class NeedsThreshold(InputError):
    """A model gives scores and no classes, and no cut-off was given."""


class Unreadable(InputError):
    """A model that may be sound, with a step that cannot be read as trees. It can still be called.

    The message names that step, since reports quote it as the reason why nothing is proved.
    """


class Disagreement(Unreadable):
    """A model was read, but the reading differs from its own `predict`."""


def described(error: BaseException) -> str:
    """Another library's error, on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote a few values for a message, and count the rest."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the names."""
    by_folded = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from {listing(by_folded.values(), 15)}."


def printable(text: str) -> str:
    """Text with control and direction characters spelt out, so it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
