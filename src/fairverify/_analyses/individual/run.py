"""One run of `individual`: the real rows, the verdict, the witnesses, and then the share.

A proof must also hold under the other reading of whatever the table cannot bear out.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from fairverify._analyses.individual.flips import FlipRegion, Flips, Regions, hotspots
from fairverify._analyses.individual.proof import Finding, decide
from fairverify._analyses.individual.question import Pair, PairQuestion, ask, texts_of
from fairverify._analyses.individual.result import IndividualResult, Scope
from fairverify._analyses.individual.shares import Share
from fairverify._analyses.individual.witness import (
    Witness,
    approach,
    made_up,
    nearest_row,
    witness_of,
)
from fairverify._assumptions import (
    FOR_PAIRS,
    Alternative,
    Answer,
    Assumption,
    Earned,
    Topic,
    as_is,
    earn,
    is_among,
)
from fairverify._binding.columns import Column
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.ties import is_named_after, marks_groups, share_a_name
from fairverify._binding.load import load
from fairverify._binding.space import lacks_zeros
from fairverify._clock import Clock, progress
from fairverify._errors import listing
from fairverify._ir.bound import Bound, ratio
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import Numeric
from fairverify._models.prediction.rows import node_count, pack
from fairverify._options import Options
from fairverify._report.subject import Subject
from fairverify._sources.names import words
from fairverify._verdict import Verdict

_ROW_SEEDS, _MANY_TREES = 40, 30
# Unless the share is asked for: the most seconds for the rows and for the share, and the largest
# ensemble for which regions are grown and a share is proved.
_SECONDS_FOR_ROWS, _SECONDS_FOR_SHARE, _FEW_NODES = 3, 1.5, 3_000
_SECONDS_FOR_NEARING = 1
_WIDE_SHARE = (
    "The independent share is not exact. --precision or --tolerance gives it and the rows the rest "
    "of the time limit, but under --margin it is not measured."
)
# With fewer rows for each value, one column settles another by chance.
_LEAST_ROWS_EACH = 10
# For each protected ground: the words for it, and for its groups.
_GROUNDS = (
    r"sex|gender|(fe)?males?|(wo)?m[ae]n|boy|girl|mrs?",
    r"race|racial|ethnic\w*|minority|black|(non)?white|asian|hispanic|latin[aox]|caucasian|african",
    r"aged?|birth(day|date|year)?|born|[dy]ob|senior|elderly|old(er)?|young(er)?|youth",
    r"marital|(un)?married|single|divorced|widow\w*|spouse",
    r"nationality|citizenship|foreign\w*|(im)?migrant|native",
    r"religio\w+|faith|muslim|christian|jewish|hindu|catholic",
    r"disab\w+|handicap\w*",
)
_FILLERS = r"is|of|years?|date|status|code|group|flag|\d+"


def run(model: object, data: object, options: Options) -> IndividualResult:
    clock = Clock(options.budget.time_limit)
    # Here `--given` binds both inputs of a pair, and takes nobody out of a group.
    dataset = load(
        model, data, options.asking(given=()), may_call=True, rebuilds=True, rowless=True
    )
    return _decided(dataset, options, clock).result()


def _decided(dataset: Dataset, options: Options, clock: Clock) -> "Run":
    attempt, reading = Run(dataset, options, clock), dataset.reading
    attempt.decide()
    names = {attempt.question.columns[a.columns[0]].name for a in attempt.question.attributes}
    if attempt.verdict != "holds" or names.isdisjoint(reading.known_codes):
        return attempt
    # Rare codes are not among the known ones, so a proof must cover every other number too.
    return _decided(replace(dataset, reading=replace(reading, known_codes={})), options, clock)


class Run:
    """One reading of the question. `decide` finds its verdict, and `result` all the rest."""

    def __init__(self, dataset: Dataset, options: Options, clock: Clock) -> None:
        self.dataset, self.options, self.clock = dataset, options, clock
        question = self.question = ask(dataset, options)
        if len(question.model.trees) >= _MANY_TREES:
            # It is asked about a few rows many times, which `favoured` cannot foresee.
            with clock.paused():
                for model in question.models:
                    pack(model)
                question.outcomes(question.cells_of(question.row(0)[:, None]))
        budget = options.budget
        self.wants_share = budget.precision is not None or budget.tolerance not in (None, 1)
        self.wants_share |= not budget.risk
        seconds = clock.left if self.wants_share else _SECONDS_FOR_ROWS
        self.rows = Flips.of(question, seconds) if dataset.table.has_rows else None
        self.share, self.regions = Share(question), list[FlipRegion]()
        # Witnesses, each with the row that it is, if it is one.
        self.found: list[tuple[Pair, int | None]] = []
        self.finding = Finding("time-limit")

    @property
    def verdict(self) -> Verdict:
        if self.found:
            return "violated"
        return "holds" if self.finding.is_proof else "undecided"

    def decide(self) -> None:
        if called := self.dataset.called:
            called.predictor.refuse_chances()
        if called or not self.options.individual.no_row_search:
            self._try_rows(self.clock if called else self.clock.part(0.5))
        if self.found or (called and self.rows and not self.rows.is_complete):
            return
        with self._stage("Searching all inputs"):
            self.finding = Finding("called") if called else decide(self.question, self.clock)
            if self.finding.pair is not None:
                self.found = [(self.finding.pair, None)]

    def result(self) -> IndividualResult:
        question, rows, is_proved = self.question, self.rows, self.verdict == "holds"
        if not is_proved:
            self._try_rows(self.clock)
        earned, zeros_not_covered = self._earned()
        witnesses, shareable = self._witnesses()
        if not is_proved:
            self._measure()
        counted = rows if rows and (rows.is_complete or is_proved) else None
        weight = question.count(rows.flipped.view(np.uint8), 2)[1] if rows else 0
        flipped = ratio(weight, question.total)
        observed = Bound(flipped, flipped if counted or is_proved else ratio(1, 1))
        is_interrupted = self.clock.interrupted and self.verdict == "undecided"
        scope = Scope.of(question, zeros_not_covered)
        subject = Subject.of(self.dataset, pairs=True).after(earned)
        notes = [*scope.notes(question), *subject.notes]
        if self.found and self.dataset.table.has_rows and not self.share.proved.is_exact:
            notes.append(_WIDE_SHARE)
        return IndividualResult(
            earned.verdict,
            "interrupted" if is_interrupted else self.finding.basis,
            int(counted.flipped.sum()) if counted else None,
            list(counted.by_group()) if counted else [],
            witnesses,
            {"independent": observed if is_proved else self.share.proved, "observed": observed},
            self.share.sampled,
            self.regions,
            hotspots(question, counted.flipped) if counted else [],
            scope,
            shareable,
            replace(subject, notes=tuple(notes)),
            earned.verdict != self.verdict,
        )

    def _earned(self) -> tuple[Earned, list[str]]:
        """Try the other readings. Also lists the blocks whose zeros a proof does not cover."""
        question, findings = self.question, self.dataset.findings
        # Which outcome is the good one matters only to a question that has a direction.
        topics: tuple[Topic, ...] = (*FOR_PAIRS, "outcome") if question.is_one_way else FOR_PAIRS
        assumptions = findings.about(topics)
        if self.verdict != "holds" or findings.doubts(topics):
            return earn(self.verdict, assumptions, self._answer), []
        blocks, as_is = blocks_without_zeros(question), self.options.reading.as_is
        if unstated := {name: key for name, key in blocks.items() if not is_among(key, as_is)}:
            assumptions.append(assume_complete(question, unstated))
        earned = earn("holds", [*assumptions, *unproven_ties(question)], self._answer)
        return earned, [name for name in blocks if earned.doubts or name not in unstated]

    def _answer(self, other: Alternative) -> Answer | None:
        """Decide under another reading. A proof covers any values that the table may hold."""
        if self.verdict == "undecided" or other.changes.keys() <= {"na", "unknown"}:
            return None
        dataset, options = self.dataset, self.options
        with self._stage("Trying another reading"):
            if other.changes.keys() <= {"similar", "dropped_level"}:
                asked = replace(options.individual, **other.changes, no_row_search=True)
                options = replace(options, individual=asked)
            else:
                options = options.stating(other.changes)
                dataset = dataset.again(options.asking(given=()))
            return Answer(_decided(dataset, options, self.clock).verdict)
        return Answer("undecided")

    @contextmanager
    def _stage(self, description: str) -> Iterator[None]:
        """Run a stage that a time-out or Ctrl-C ends with what it has."""
        try:
            with suppress(TimeoutError), progress(description, None):
                yield
        except KeyboardInterrupt:
            self.clock.interrupt()

    def _try_rows(self, clock: Clock) -> None:
        if (rows := self.rows) is None:
            return
        with self._stage("Trying the table's rows"):
            clock.check()
            rows.search(clock)
        if not self.found and (spread := rows.spread(self.options.individual.witnesses)):
            self.found = [(rows.pair(row), row) for row in spread]
            self.finding = Finding("rows")

    def _witnesses(self) -> tuple[tuple[Witness, ...], tuple[Witness, ...]]:
        """Make those for the terminal, which are or lie near real rows, and those for files."""
        question, has_rows = self.question, self.dataset.table.has_rows
        clock = self.clock.part(0.5).at_most(_SECONDS_FOR_NEARING)
        real, invented = [], []
        for pair, own_row in self.found if has_rows else ():
            row = nearest_row(question, pair) if own_row is None else own_row
            aim, near = question.row(row), pair
            with self._stage("Moving witnesses nearer to real rows"):
                near = pair if self.dataset.called else approach(question, pair, aim, clock)
            real.append(witness_of(question, near, aim, row))
        if has_rows and "witnesses" in self.options.given:
            return tuple(real), tuple(real)
        with self._stage("Making up a witness that is nobody"):
            invented = [made_up(question, pair, clock) for pair, _ in self.found[:1]]
        return tuple(real or invented), tuple(invented)

    def _measure(self) -> None:
        """Find the regions and the `independent` share."""
        rows, model, options = self.rows, self.question.model, self.options
        # Draws call a model on people who are not in the table, so they wait to be asked for.
        is_waiting = self.dataset.called and options.budget.precision is None
        if rows is None or options.individual.margin or is_waiting:
            return
        clock = self.clock if self.wants_share else self.clock.at_most(_SECONDS_FOR_SHARE)
        is_thorough = self.wants_share or len(model.trees) == 1 or node_count(model) <= _FEW_NODES
        with self._stage("Measuring the share"):
            clock.check()
            if model.trees and is_thorough and not model.pointwise:
                seeds = [*map(rows.pair, rows.spread(_ROW_SEEDS)), *(p for p, _ in self.found)]
                self.regions = Regions(self.question, clock.part(0.5)).around(seeds)
            self.share.measure(rows.variants, clock, is_thorough=is_thorough)


def blocks_without_zeros(question: PairQuestion) -> dict[str, str]:
    """Name the tested one-hot blocks that are never all zeros, each also as `--as-is` knows it."""
    blocks, table = {}, question.space.table
    for block in filter(lacks_zeros, (question.model.variables[i] for i in question.model.tested)):
        name = block.name.removesuffix("_*")
        is_known = table.find(name) or table.under(name)
        blocks[block.name] = name if is_known else next(filter(None, block.indicators))
    return blocks


def assume_complete(question: PairQuestion, blocks: dict[str, str]) -> Assumption:
    """Assume that these blocks have no dropped level."""
    changes = {"dropped_level": (*question.options.individual.dropped_level, *blocks)}
    other = Alternative("an input can have none set, as after drop_first=True", changes)
    what = f"Every input has one dummy set in {listing([*blocks])}."
    settle = (
        f"{as_is([*blocks.values()])} if every level has a dummy, or else --dropped-level BLOCK"
    )
    return Assumption("inputs", what, settle, alternatives=(other,))


def unproven_ties(question: PairQuestion) -> Iterator[Assumption]:
    """Doubt the inputs that a pair holds fixed, or moves with an attribute, on too few rows."""
    problem, stated = question.space.dataset.problem, question.options.reading
    for moved, attribute in zip(question.attributes, problem.attributes, strict=True):
        is_read = moved.columns[0] in problem.model.tested
        for index in problem.model.tested:
            column = question.columns[index]
            if is_among(name := column.name, [attribute.name, *stated.unrelated, *stated.same_as]):
                continue
            if index not in question.varying and _may_restate(column, attribute, is_read=is_read):
                similar = (*texts_of(question.options, "similar"), f"{name}=any")
                verb, changes = "does not restate", {"similar": similar}
                other = Alternative(f"it changes with {attribute.name!r}", changes)
            elif index in moved.columns[1:] and not _is_telling(attribute, column):
                verb, changes = "restates", {"unrelated": (*stated.unrelated, name)}
                other = Alternative("the few rows match by chance", changes)
            else:
                continue
            what = f"The input {name!r} {verb} {attribute.name!r}."
            settle = f"--same-as {name}={attribute.name} or --unrelated {name}"
            yield Assumption("ties", what, settle, alternatives=(other,))


def _may_restate(column: Column, attribute: Attribute, *, is_read: bool) -> bool:
    """Whether there is a sign that it does, and no rows show that it does not."""
    name, variable = column.name, column.variable
    is_recoding = is_named_after(name, attribute.name, attribute.values, len(attribute.codes))
    grounds = [g for g in _GROUNDS if _words_like(g, attribute.name) and _words_like(g, name)]
    # `is_male` says nothing but sex. `male_cosigner` may say more.
    is_synonym = any(_words_like(f"{g}|{_FILLERS}", name) == len(words(name)) for g in grounds)
    is_named = is_recoding or bool(grounds) or share_a_name(name, attribute.name)
    if column.is_stand_in:
        # With no rows, a name that only holds the attribute's, as `car_age`, needs a second sign.
        if isinstance(variable, Numeric) and all(-1 < cut <= 1 for cut in variable.cuts):
            return is_named or _are_dummies(name, attribute.name)
        return (is_recoding or is_synonym) if is_read else is_named
    if len(column.held) < 2:
        return is_named or not np.ptp(attribute.codes[attribute.codes != UNKNOWN])
    is_sign = is_synonym or _is_telling(attribute, column)
    return is_sign and marks_groups(column.cells, attribute.codes, 1)


def _words_like(pattern: str, name: str) -> int:
    return sum(bool(re.fullmatch(pattern, word)) for word in words(name))


def _are_dummies(name: str, other: str) -> bool:
    """Whether they are named as `sex_Female` and `sex_Male` are."""
    stem, _, level = other.rpartition("_")
    return stem not in ("", "is", "has") and level.isalpha() and name.startswith(f"{stem}_")


def _is_telling(attribute: Attribute, column: Column) -> bool:
    values = max(len(attribute.values), int(np.count_nonzero(np.bincount(column.cells))))
    return len(column.cells) >= _LEAST_ROWS_EACH * values
