"""What the gates of `exact` and `audit` share: opening a baseline, and words for the outcome."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairverify._errors import InputError, listing
from fairverify._files import StrPath, parse_json, read_bytes
from fairverify._report.document import Headline
from fairverify._verdict import Verdict

_MALFORMED = (ValueError, OverflowError, TypeError, LookupError, AttributeError, RecursionError)
GATE_WORDS: dict[Verdict, str] = {"holds": "passes", "violated": "fails", "undecided": "undecided"}


@contextmanager
def stored_report(path: StrPath, what: str, command: str) -> Iterator[Any]:
    """Open a baseline's JSON. Any failure in taking it apart shows that it is not `what`."""
    content, name = read_bytes(path, "baseline"), Path(path).name
    try:
        document: Any = parse_json(content)
        # A certificate holds its report.
        document = document.get("report", document)
        if (schema := document["schema"]) != 1:
            raise InputError(f"The baseline {name!r} has schema {schema!r}. Upgrade FairVerify.")
        yield document
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"The baseline {name!r} is not {what}. Make one with `fairverify {command} --json`."
        ) from error


def require_alike(
    name: str, before: Mapping[str, object], now: Mapping[str, object], optional: Sequence[str]
) -> None:
    """Refuse a baseline of another question. Either run may lack an `optional` setting."""
    for setting, was in before.items():
        if was != (has := now.get(setting)) and not (setting in optional and None in (was, has)):
            raise InputError(
                f"The baseline {name!r} has {setting} = {was!r}, but this run has {has!r}. "
                "Make a new baseline with the same options."
            )


def gate_headline(name: str, verdict: Verdict, basis: str, reasons: Sequence[str]) -> Headline:
    """Say how a result stands against the baseline of this name."""
    found = {
        "holds": f"Nothing is both over its limit and clearly worse than in {name}.",
        "violated": f"The result is clearly worse than in {name}.",
        "undecided": f"The result cannot be held against {name}.",
    }
    return Headline(GATE_WORDS[verdict], basis, reasons=[found[verdict], *reasons])


def lost_text(groups: Sequence[str]) -> str:
    return (
        f"The baseline compared {listing(groups)}, and this run does not. A metric may look better "
        "for that reason alone. Restore those rows, or make a new baseline."
    )
