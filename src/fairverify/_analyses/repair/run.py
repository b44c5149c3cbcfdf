"""`fairverify repair`: search, confirm, write, and read back."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairverify._analyses.repair.confirm import Walks, part_of, places, split
from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._analyses.repair.goal import Goal
from fairverify._analyses.repair.monotone import monotone_order
from fairverify._analyses.repair.path import Candidate, Fit, RepairPath
from fairverify._analyses.repair.record import Recorder, influences
from fairverify._analyses.repair.result import Confirmation, Repair, Saved
from fairverify._analyses.repair.vetting import attribute_warnings, panel_of, vet_options
from fairverify._assumptions import FOR_RATES, Alternative, Answer, Earned, earn
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.cuts import Scores
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load
from fairverify._binding.memorised import training_rows
from fairverify._binding.people import People, people_of
from fairverify._binding.schema import ReadingNotes
from fairverify._clock import Clock
from fairverify._errors import InputError, Unreadable, listing
from fairverify._files import file_name, write_whole
from fairverify._ir.arrays import Bools, Floats
from fairverify._metrics import readings
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import more_rows
from fairverify._metrics.performance import Panel
from fairverify._models.writers.writer import SUPPORTED, Written, open_writer
from fairverify._options import Options
from fairverify._report.panels import Groups, subject_of
from fairverify._report.subject import Subject
from fairverify._report.text import counted

# Within this share of the scores' spread, rounding may decide a row either way.
_NEAR_TIE = 1e-4
_MOST_WRITES, _SECONDS_FOR_A_TREE = 3, 20


def run(model: object, data: object, options: Options) -> Repair:
    vet_options(options)
    try:
        dataset = load(model, data, options, needs_groups=not options.question.group_shares)
    except Unreadable as error:
        raise InputError(f"{error.__cause__ or error} {SUPPORTED}") from error
    return _Search(model, dataset, options).result()


class _Search:
    def __init__(self, model: object, dataset: Dataset, options: Options) -> None:
        self.dataset, self.options, settings = dataset, options, options.repair
        usual = _SECONDS_FOR_A_TREE if dataset.problem.model.kind == "tree" else math.inf
        self.clock = Clock(usual if settings.time_limit is None else settings.time_limit)
        self.writer = open_writer(model, dataset.reading, dataset.read_options, settings.out)
        self.warnings = attribute_warnings(dataset, options)
        self.whole = whole = panel_of(people_of(dataset, options, scored=False), options)
        self.goal, choosing = Goal(whole), whole
        self.held: Panel | None = None
        if self.goal.confidence:
            parts = split(whole, float(settings.held_out), options.budget.seed)
            choosing, self.held = (replace(whole, people=part_of(whole.people, p)) for p in parts)
            self._held_counts = parts[1]
        if not all((part.labels >= 0) @ part.weights for part in (choosing, self.held or whole)):
            raise InputError("Too few rows have a label to choose and confirm by. Give more.")
        forest = ScoredNodes(dataset.problem.model, self.writer.editable, self.writer.cutoff)
        if not math.isfinite(forest.cutoff):
            raise InputError("At this threshold no leaf can change a decision. Choose another.")
        reached = forest.reached([cells[whole.people.rows] for cells in dataset.problem.cells])
        order = monotone_order(forest, infers=not settings.no_monotone)
        self.path = RepairPath(forest, order, self.goal, reached, choosing)
        if not _agree(self.path.original.first.margins, whole.people.favoured):
            raise InputError(f"This model's decisions do not follow from its leaves. {SUPPORTED}")

    def result(self) -> Repair:
        path, goal, held, tested = self.path, self.goal, self.held, self.held or self.whole
        candidates, rows = path.candidates(self.clock), places(tested, self.whole)
        walks = held and Walks(goal, path.choosing, held, [c.favoured for c in candidates])
        passed = (
            [candidates[at] for at in walks.confirmed()] if walks else path.best_first(candidates)
        )
        allowed = [candidate for candidate in candidates if goal.allows(candidate.favoured)]
        verified = self._first_verified([c for c in passed if goal.allows(c.favoured)])
        chosen, written, people = verified or (None, None, None)
        shown = chosen or min(
            allowed or candidates, key=lambda c: goal.shortfall(tested.averages @ c.favoured[rows])
        )
        fit, recorder = path.fit_of(shown), Recorder(path, held)
        growth = walks.growth(candidates.index(shown)) if walks and not chosen else None
        earned = self._earned(people, fit.margins) if people else Earned("undecided")
        saved = None
        if written and earned.verdict == "holds":
            if out := self.options.repair.out:
                write_whole(out, written.content)
            digest = hashlib.sha256(written.content).hexdigest() if out else None
            saved = Saved(file_name(out), digest, written.reading.estimator is not None)
        confirmation = Confirmation(
            goal.confidence,
            path.choosing.people.size,
            held.people.size if held else 0,
            tested.judgement(shown.favoured[rows], goal.confidence).findings[0],
            len(candidates),
            more_rows(self.whole.people.size, growth + 1) if growth else None,
            self.clock.ran_out,
        )
        return Repair(
            earned.verdict,
            written.model if written and saved else None,
            recorder.before,
            recorder.frontier(candidates, shown),
            held.people.rows if held else np.zeros(0, np.int64),
            recorder.point(shown.favoured, fit.margins),
            recorder.difference(shown.favoured, fit.margins),
            recorder.cutoffs(),
            recorder.changes(shown.favoured),
            influences(path.forest, self.whole, path.reached, fit.scores),
            path.gap_of(chosen, self.clock) if chosen else None,
            confirmation,
            goal.limits,
            goal.within,
            Groups.of(self.whole),
            self._ordered(),
            self._subject().after(earned),
            saved,
        )

    def _first_verified(
        self, passed: Sequence[Candidate]
    ) -> tuple[Candidate, Written, People] | None:
        """The first whose saved form passes too, with the decisions that this really makes."""
        forest, tested = self.path.forest, self.held or self.whole
        for candidate in passed[:_MOST_WRITES]:
            fit = self.path.fit_of(candidate)
            written = self.writer.write(forest.sign * fit.scores)
            repaired = _with_leaves(self.dataset, written)
            if written.reading.estimator is not None:
                loaded = replace(repaired, reading=written.reading, findings=ReadingNotes())
                compare_with_predict(loaded)
            people = people_of(repaired, self.options, scored=False)
            if not _agree(fit.margins, decisions := people.favoured):
                raise RuntimeError("The saved model does not decide as the repair that was chosen.")
            judged = tested.judgement(decisions[places(tested, self.whole)], self.goal.confidence)
            if judged.verdict == "holds" and self.goal.allows(decisions):
                # The search's rounding parts tied scores, which would show in the AUC.
                fit = Fit(fit.scores, forest.margins(self.path.reached, fit.scores))
                exact = replace(candidate, first=fit, second=fit, favoured=decisions)
                if not np.array_equal(decisions, candidate.favoured):
                    exact = replace(exact, gap=None, demands=None)
                return exact, written, people
        return None

    def _earned(self, people: People, margins: Floats) -> Earned:
        """Ask whether the written model would also pass under each other reading."""
        options, policy = self.options, self.whole.policy

        def answer(people: People, confidence: float = self.goal.confidence) -> Answer:
            panel = panel_of(people, options)
            if self.held and confidence:
                panel = replace(panel, people=part_of(people, self._held_counts))
            return panel.answer(confidence)

        def ask(other: Alternative) -> Answer | None:
            # The written file has only the rounds that were repaired.
            if "rounds" in other.changes:
                return None
            return answer(readings.under(other, people, options))

        found = Comparisons(people, options, policy, [self.whole.grouping])
        # Whether the cut-off divides anyone is asked of the original, and the others of the repair.
        uncut = replace(self.whole.people, scores=Scores(margins))
        assumptions = [
            *self.dataset.findings.about(FOR_RATES),
            *readings.about_cut_off(Comparisons(uncut, options, policy, found.groupings)),
            *readings.about_rows(found, answer),
            *readings.either_way_up(found, readings.about_left_out),
        ]
        if self.held:
            assumptions += training_rows(people, lambda other: answer(other, 0))
        return earn("holds", assumptions, ask)

    def _ordered(self) -> tuple[str, ...]:
        variables = self.dataset.problem.model.variables
        return tuple(variables[index].name for index in self.path.order.variables)

    def _subject(self) -> Subject:
        dataset, notes = self.dataset, []
        if (ordered := self._ordered()) and self.writer.editable.monotone is None:
            notes.append(
                f"The repair keeps the order that the model's terms or splits have in "
                f"{listing(ordered)}. If that is no constraint, --no-monotone frees it."
            )
        elif ordered:
            notes.append(f"The monotone constraints on {listing(ordered)} are kept.")
        if dataset.threshold is not None:
            notes.append(f"The repair holds only at the same --threshold {dataset.threshold}.")
        if dataset.problem.excluded:
            notes.append(
                f"Every figure is about the rows that meet --given. The model may change for the "
                f"other {counted(dataset.problem.excluded, 'row')} too."
            )
        if self.held:
            notes.append(
                "The confirmation takes the rows to be a random sample. Running it again with "
                "other options until it passes makes it worthless."
            )
        return subject_of(self.whole, notes, self.warnings)


def _with_leaves(dataset: Dataset, written: Written) -> Dataset:
    return replace(
        dataset,
        problem=replace(dataset.problem, model=written.put_into(dataset.problem.model)),
        again=lambda options: _with_leaves(dataset.again(options), written),
    )


def _agree(margins: Floats, decisions: Bools) -> bool:
    differing = np.abs(margins[(margins > 0) != decisions])
    return bool((differing <= _NEAR_TIE * (1 + np.abs(margins).max())).all())
