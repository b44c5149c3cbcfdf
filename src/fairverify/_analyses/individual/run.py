"""One run of `individual`: the real rows, the verdict, the witnesses, and then the share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from fairverify._analyses.individual.doubts import (
    assume_complete,
    blocks_without_zeros,
    unproven_ties,
)
from fairverify._analyses.individual.flips import Flips
from fairverify._analyses.individual.proof import Finding, decide
from fairverify._analyses.individual.question import Pair, ask
from fairverify._analyses.individual.regions import FlipRegion, Regions, hotspots
from fairverify._analyses.individual.result import IndividualResult, Scope
from fairverify._analyses.individual.shares import Share
from fairverify._analyses.individual.witness import (
    Witness,
    approach,
    made_up,
    nearest_row,
    witness_of,
)
from fairverify._assumptions import FOR_PAIRS, Alternative, Answer, Earned, Topic, earn, is_among
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load
from fairverify._clock import Clock
from fairverify._ir.bound import Bound, ratio
from fairverify._models.prediction.rows import node_count, pack
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._report.subject import Subject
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
