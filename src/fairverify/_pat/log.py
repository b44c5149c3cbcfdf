"""PAT's output, from the console or pasted from its window."""

import codecs
import re
from dataclasses import dataclass
from fractions import Fraction

_ANSWER = re.compile(r"The Assertion \((?P<assertion>.*)\) is (?P<tail>.*)", re.IGNORECASE)
_START = re.compile(r"\*+START\*+")
_END = re.compile(r"\*+END\*+")
_FAULT = re.compile(r"Parsing Error: |Error occurred: |Invalid arguments\.")
_NUMBER = r"(\d{1,3}(?:[.,]\d{1,20})?(?:e[-+]?\d{1,3})?)"
_INTERVAL = re.compile(rf"valid with probability \[{_NUMBER}, {_NUMBER}\];", re.ASCII)
_ONE_END = re.compile(rf"valid with (min|max) probability {_NUMBER};", re.ASCII)
# PAT puts 0 and 1 into words, but not in every mode.
_WORDS = {
    ("prob", "not valid."): 0,
    ("prob", "valid."): 1,
    ("pmin", "valid."): 1,
    ("pmax", "not valid."): 0,
}


@dataclass(frozen=True)
class Answer:
    # The assertion without its `with ...`, and what follows that word, if anything.
    claim: str
    mode: str | None
    # Each is None unless PAT gave it as a probability.
    least: Fraction | None
    greatest: Fraction | None
    # PAT's own words.
    said: str
    # The file named by the banner above it, where one log covers several.
    model: str | None


def decoded(content: bytes) -> str:
    """PowerShell's redirection writes UTF-16."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def read_answers(text: str) -> list[Answer]:
    answers, model, previous = [], None, ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if _START.fullmatch(line):
            model = re.split(r"[\\/]", previous.strip("*"))[-1]
        elif _END.fullmatch(line):
            model = None
        elif match := _ANSWER.fullmatch(line):
            claim, mode = split_assertion(match["assertion"])
            ends = _ends(mode, " ".join(match["tail"].lower().split()))
            answers.append(Answer(claim, mode, *ends, match["tail"], model))
        previous = line
    return answers


def split_assertion(assertion: str) -> tuple[str, str | None]:
    words = assertion.split()
    if words[-2:-1] == ["with"]:
        return " ".join(words[:-2]), words[-1]
    return " ".join(words), None


def fault(text: str) -> str | None:
    """The line in which PAT reports an error. Its exit code is 0 all the same."""
    return next((line for line in map(str.strip, text.splitlines()) if _FAULT.match(line)), None)


def _ends(mode: str | None, tail: str) -> tuple[Fraction | None, Fraction | None]:
    if (mode, tail) in _WORDS:
        low = high = Fraction(_WORDS[str(mode), tail])
    elif mode == "prob" and (match := _INTERVAL.fullmatch(tail)):
        low, high = map(_number, match.groups())
    elif (match := _ONE_END.fullmatch(tail)) and mode == f"p{match[1]}":
        low = high = _number(match[2])
    else:
        return None, None
    return None if mode == "pmax" else low, None if mode == "pmin" else high


def _number(text: str) -> Fraction:
    return Fraction(text.replace(",", "."))
