"""What the user did not state, and the one routine by which a verdict is earned in spite of it."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fairverify._errors import InputError
from fairverify._sources.names import folded
from fairverify._verdict import Verdict

Topic = Literal["inputs", "outcome", "groups", "ties"]
# The assumptions that each kind of question rests on. A group's own rows hold its copies of an
# attribute, tied or not. Whether a decision changes does not turn on which is the good one.
FOR_RATES: tuple[Topic, ...] = ("inputs", "outcome", "groups")
FOR_POOLED_RATES: tuple[Topic, ...] = (*FOR_RATES, "ties")
FOR_PAIRS: tuple[Topic, ...] = ("inputs", "ties")
_MOST_LISTED = 10


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    # The figure behind it, as in "disparate_impact is 0.556".
    detail: str = ""


@dataclass(frozen=True)
class Alternative:
    """Another reading of something that was not stated."""

    # It completes "If ...", as in "class 0 is the good outcome".
    when: str
    # The options that state it, for `Options.stating`.
    changes: Mapping[str, Any] = field(default_factory=dict)
    # Answers in the command's place, where no option states it or the counts are at hand.
    answer: Callable[[], Answer | None] | None = None
    # Whether only a violation under it withholds a pass, as where few people are concerned.
    needs_violation: bool = False

    def overturns(self, verdict: Verdict, answer: Answer) -> bool:
        is_enough = answer.verdict == "violated" or not self.needs_violation
        return is_enough and answer.verdict != verdict


@dataclass(frozen=True)
class Assumption:
    """Something that neither the model nor the user stated."""

    topic: Topic
    what: str
    settle_with: str
    # Why no other reading can be tried, or what in the table speaks against this one, and what to
    # do. While there is a doubt, nothing holds.
    doubt: str | None = None
    # Whether that is so strong that no result would mean anything.
    is_refuted: bool = False
    # The columns for which `--as-is` settles it, and with it their other doubts.
    columns: tuple[str, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    # Whether a sign, such as a class named "denied", puts a violation in question too.
    is_suspect: bool = False
    # Whether it goes unmentioned, even by --strict, unless another reading overturns the verdict.
    is_quiet: bool = False
    # Whether it changes two things at once, and so is tried only where one alone changed nothing.
    is_combined: bool = False


@dataclass(frozen=True)
class Earned:
    verdict: Verdict
    # Why a verdict was withheld, or what could settle one that is undecided.
    doubts: tuple[str, ...] = ()


Ask = Callable[[Alternative], Answer | None]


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


def earn(
    verdict: Verdict, assumptions: Iterable[Assumption], ask: Ask, passing: str = "holds"
) -> Earned:
    """Keeps a verdict only if no other reading overturns it.

    `ask` answers the same question under another reading, or gives None where that reading cannot
    change it. A pass faces every reading, and a violation those of the suspect assumptions.
    `passing` is the command's word for `holds`.
    """
    standing: list[str] = []
    contested: list[str] = []
    for assumption in assumptions:
        if assumption.doubt:
            standing.append(assumption.doubt)
        elif assumption.is_combined and (contested or standing or verdict != "holds"):
            continue
        elif verdict != "violated" or assumption.is_suspect:
            contested += _contest(verdict, assumption, ask, {"holds": passing})
    is_withheld = contested or (standing and verdict == "holds")
    return Earned("undecided" if is_withheld else verdict, (*contested, *standing))


def _contest(
    verdict: Verdict, assumption: Assumption, ask: Ask, words: Mapping[str, str]
) -> list[str]:
    """Gives both results and the option, for the first reading under which the verdict differs."""
    for other in assumption.alternatives:
        try:
            answer = other.answer() if other.answer else ask(other)
        except InputError as error:
            answer = Answer("undecided", str(error).rstrip("."))
        if answer is None or not other.overturns(verdict, answer):
            continue
        detail = f" ({answer.detail})" if answer.detail else ""
        stated, changed = (words.get(word, word) for word in (verdict, answer.verdict))
        return [
            f"{assumption.what} On that reading the verdict is '{stated}'. If {other.when}, it is "
            f"'{changed}'{detail}. Settle it with {assumption.settle_with}."
        ]
    return []
