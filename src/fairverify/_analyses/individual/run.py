"""One run of `individual`: the real rows, the verdict, the witnesses, and then the share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from fairverify._analyses.individual.asking import ask, scope_notes, scope_of
from fairverify._analyses.individual.flips import Flips
from fairverify._analyses.individual.nearing import approach, made_up, nearest_row, typical_row
from fairverify._analyses.individual.proof import Finding, decide
from fairverify._analyses.individual.question import Basis, Pair
from fairverify._analyses.individual.regions import Regions, hotspots
from fairverify._analyses.individual.result import IndividualResult
from fairverify._analyses.individual.shares import Share, is_asked_for
from fairverify._analyses.individual.witness import Witness, witness_of
from fairverify._assumptions import FOR_PAIRS, Alternative, Answer, Topic, earn
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.dropped import lacks_zeros
from fairverify._binding.guess.lookalikes import named_alike, tied_on_few_rows
from fairverify._clock import Clock
from fairverify._errors import InputError, listing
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
        self.notes, self.warnings = scope_notes(question, self.scope), list[str]()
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
        if is_proved:
            self._try_zeros()
            self._warn_of_lookalikes()
        else:
            self._try_rows(self.clock)
        # Which outcome is the good one matters only to a question that has a direction.
        topics: tuple[Topic, ...] = (*FOR_PAIRS, "outcome") if question.is_one_way else FOR_PAIRS
        earned = earn(self.verdict, self.dataset.findings.about(topics), self._answer)
        witnesses, shareable = self._witnesses()
        is_counted = rows is not None and (rows.is_complete or is_proved)
        if not is_proved:
            self._measure()
        basis: Basis = self.finding.basis
        if self.clock.interrupted and self.verdict == "undecided":
            basis = "interrupted"
        flipped = ratio(rows.weight if rows else 0, question.total)
        observed = Bound(flipped, flipped if is_counted or is_proved else ratio(1, 1))
        subject = Subject.of(self.dataset, pairs=True).after(earned)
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
            replace(subject, warnings=(*self.warnings, *subject.warnings)),
            tuple(self.notes),
            earned.verdict != self.verdict,
        )

    def _answer(self, other: Alternative) -> Answer | None:
        """The verdict on another reading. A proof covers any values that the table may hold."""
        if self.verdict == "undecided" or other.changes.keys() <= {"na", "unknown"}:
            return None
        options = self.options.stating(other.changes)
        dataset = self.dataset.again(options.asking(given=()))
        return Answer(_decided(dataset, options, self.clock).verdict)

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

    def _try_zeros(self) -> None:
        """Extend a proof to the levels that one-hot blocks may have dropped, or say that it omits
        them. All zeros is no valid input for a block that dropped none, so the verdict stands."""
        variables = [self.question.model.variables[index] for index in self.question.model.tested]
        blocks = [variable.name for variable in variables if lacks_zeros(variable)]
        if not blocks or self.finding.basis == "unaware":
            return
        answer = Finding("unknown")
        with self._stage("Trying one-hot blocks with no dummy set"), suppress(InputError):
            self.clock.check()
            wider = ask(self.dataset, self.options, blocks)
            answer = decide(wider, self.options.budget.seed, self.clock.part(0.5))
        if answer.is_proof:
            return
        self.scope = replace(self.scope, zeros_not_covered=blocks)
        outcome = "nothing was proved" if answer.pair is None else "the model does discriminate"
        self.warnings.append(
            f"The proof sets one dummy in each of the blocks {listing(blocks)}, as every row does. "
            f"Where one may be all 0, {outcome}. If a block has a dropped level that the table "
            "lacks, name the block with --dropped-level."
        )

    def _warn_of_lookalikes(self) -> None:
        question, unrelated = self.question, self.options.reading.unrelated
        fixed = [question.columns[at].name for at in question.others if at not in question.similar]
        if names := named_alike(fixed, self.dataset.problem, unrelated):
            self.warnings.append(
                f"The proof holds {listing(names)} fixed. By its name, that may be a sensitive "
                "attribute in another form, though not by its values. If it is, use --same-as."
            )
        if names := tied_on_few_rows(question.space, question.attributes):
            self.warnings.append(
                f"The proof takes {listing(names)} to restate a sensitive attribute, and covers "
                "only values that go together in the table. So few rows can match by chance: if "
                "it is something else, give a larger table."
            )
