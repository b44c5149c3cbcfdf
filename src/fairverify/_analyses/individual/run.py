"""One run of `individual`: the real rows, the verdict, the witnesses, and then the share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from fairverify._analyses.individual.asking import ask, scope_notes, scope_of, settings_of_option
from fairverify._analyses.individual.flips import Flips
from fairverify._analyses.individual.nearing import approach, made_up, nearest_row, typical_row
from fairverify._analyses.individual.proof import Finding, decide
from fairverify._analyses.individual.question import Basis, Pair
from fairverify._analyses.individual.regions import Regions, hotspots
from fairverify._analyses.individual.result import IndividualResult
from fairverify._analyses.individual.shares import Share, is_asked_for
from fairverify._analyses.individual.witness import Witness, witness_of
from fairverify._assumptions import FOR_PAIRS, Alternative, Answer, Earned, Topic, earn
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.dropped import assume_complete, blocks_without_zeros, is_stated
from fairverify._binding.guess.lookalikes import unproven_ties
from fairverify._clock import Clock
from fairverify._ir.bound import Bound, ratio
from fairverify._models.prediction.rows import pack
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._report.subject import Subject
from fairverify._verdict import Verdict

_ROW_SEEDS, _MANY_TREES = 40, 30
# Unless the share is asked for, the rows are tried only if that takes no more than these seconds.
_SECONDS_FOR_ROWS = 3
_SECONDS_FOR_NEARING = 1


def analyse(dataset: Dataset, options: Options, started: float | None = None) -> IndividualResult:
    """`options` holds those given to `load`. The time limit runs from `started`, or from now."""
    clock = Clock(options.budget.time_limit, started=started or time.monotonic())
    if dataset.problem.given:
        # Here a condition binds both inputs of a pair, and takes nobody out of a group.
        dataset = dataset.again(options.asking(given=()))
    return _decided(dataset, options, clock).result()


def _decided(dataset: Dataset, options: Options, clock: Clock) -> "Run":
    run, reading = Run(dataset, options, clock), dataset.reading
    run.decide()
    names = {run.question.columns[each.columns[0]].name for each in run.question.attributes}
    if run.verdict != "holds" or names.isdisjoint(reading.known_codes):
        return run
    # Rare codes are not among the known ones, so a proof must cover every other number too.
    return _decided(replace(dataset, reading=replace(reading, known_codes={})), options, clock)


class Run:
    def __init__(self, dataset: Dataset, options: Options, clock: Clock) -> None:
        self.dataset, self.options, self.clock = dataset, options, clock
        question = self.question = ask(dataset, options)
        if len(question.model.trees) >= _MANY_TREES:
            # It is asked about a few rows many times, which `favoured` cannot foresee.
            with clock.paused():
                for model in question.models:
                    pack(model)
                question.outcomes(question.cells_of(question.row(0)[:, None]))
        self.scope = scope_of(question, options)
        self.notes = scope_notes(question, self.scope)
        seconds = clock.left if is_asked_for(options.budget) else _SECONDS_FOR_ROWS
        self.rows = Flips.of(question, seconds) if dataset.table.has_rows else None
        self.share = Share(Regions(question))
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
            seed = self.options.budget.seed
            self.finding = Finding("called") if called else decide(self.question, seed, self.clock)
            if self.finding.pair is not None:
                self.found = [(self.finding.pair, None)]

    def result(self) -> IndividualResult:
        question, rows, is_proved = self.question, self.rows, self.verdict == "holds"
        if not is_proved:
            self._try_rows(self.clock)
        earned = self._earned()
        witnesses, shareable = self._witnesses()
        is_counted = rows is not None and (rows.is_complete or is_proved)
        if not is_proved:
            self._measure()
        basis: Basis = self.finding.basis
        if self.clock.interrupted and self.verdict == "undecided":
            basis = "interrupted"
        flipped = ratio(rows.weight if rows else 0, question.total)
        observed = Bound(flipped, flipped if is_counted or is_proved else ratio(1, 1))
        return IndividualResult(
            earned.verdict,
            int(rows.flipped.sum()) if rows and is_counted else None,
            witnesses,
            {"independent": observed if is_proved else self.share.proved, "observed": observed},
            self.share.sampled,
            basis,
            shareable,
            rows.by_group() if rows and is_counted else (),
            self.share.regions.largest,
            hotspots(question, rows.flipped) if rows and is_counted else (),
            self.scope,
            Subject.of(self.dataset, pairs=True).after(earned),
            tuple(self.notes),
            earned.verdict != self.verdict,
        )

    def _earned(self) -> Earned:
        question, findings = self.question, self.dataset.findings
        # Which outcome is the good one matters only to a question that has a direction.
        topics: tuple[Topic, ...] = (*FOR_PAIRS, "outcome") if question.is_one_way else FOR_PAIRS
        assumptions = findings.about(topics)
        if self.verdict != "holds" or findings.doubts(topics):
            return earn(self.verdict, assumptions, self._answer)
        table, options, space = self.dataset.table, self.options, question.space
        blocks = blocks_without_zeros(question.model)
        if unstated := [block for block in blocks if not is_stated(block, table, options)]:
            assumptions.append(assume_complete(unstated, table, options))
        fixed = set(question.others) - set(question.similar)
        similar = settings_of_option(options, "similar")
        assumptions += unproven_ties(space, question.attributes, fixed, similar, options.reading)
        earned = earn("holds", assumptions, self._answer)
        left_out = [block.name for block in blocks if earned.doubts or block not in unstated]
        self.scope = replace(self.scope, zeros_not_covered=left_out)
        return earned

    def _answer(self, other: Alternative) -> Answer | None:
        """The verdict on another reading. A proof covers any values that the table may hold."""
        if self.verdict == "undecided" or other.changes.keys() <= {"na", "unknown"}:
            return None
        dataset, options = self.dataset, self.options
        with self._stage("Trying another reading"):
            if other.changes.keys() <= vars(options.individual).keys():
                asked = replace(options.individual, **other.changes, no_row_search=True)
                options = replace(options, individual=asked)
            else:
                options = options.stating(other.changes)
                dataset = dataset.again(options.asking(given=()))
            return Answer(_decided(dataset, options, self.clock).verdict)
        return Answer("undecided")

    @contextmanager
    def _stage(self, description: str) -> Iterator[None]:
        """A stage that a time-out or Ctrl-C ends with what it has."""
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
            self.found, self.finding = [(rows.pair(row), row) for row in spread], Finding("rows")

    def _witnesses(self) -> tuple[tuple[Witness, ...], tuple[Witness, ...]]:
        """Those for the terminal, which are or lie near real rows, and those for files."""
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
        for pair, _ in self.found[:1]:
            typical = typical_row(question)
            with self._stage("Making up a witness that is nobody"):
                invented = [witness_of(question, made_up(question, pair, typical, clock), typical)]
        return tuple(real or invented), tuple(invented)

    def _measure(self) -> None:
        if self.rows is None or self.question.margin:
            if self.dataset.table.has_rows:
                self.notes.append(
                    "Under --margin the independent share is not measured."
                    if self.rows
                    else "The rows were not tried, since the sensitive attributes have so many "
                    "combinations of values. --precision asks for that, up to 100,000 of them."
                )
            return
        pairs = [*map(self.rows.pair, self.rows.spread(_ROW_SEEDS)), *(p for p, _ in self.found)]
        with self._stage("Measuring the share"):
            self.share.measure(self.rows, pairs, self.options.budget, self.clock)
        if self.found and not (self.share.proved.is_exact or self.dataset.called):
            self.notes.append(
                "The share is not exact: time ran out, or its columns have too many combinations."
                if is_asked_for(self.options.budget)
                else "The share got little time. --precision or --tolerance asks for more."
            )
