"""`fairverify repair`: search, confirm, write, and read back."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._analyses.repair import record
from fairverify._analyses.repair.confirm import Examiner, Walks, split
from fairverify._analyses.repair.forest import ScoredNodes
from fairverify._analyses.repair.goal import Goal
from fairverify._analyses.repair.influence import influences
from fairverify._analyses.repair.monotone import monotone_order
from fairverify._analyses.repair.path import Candidate, Fit, RepairPath
from fairverify._analyses.repair.result import Confirmation, Repair, Saved
from fairverify._analyses.repair.sample import RowSample
from fairverify._analyses.repair.vetting import goal_of, policy_of, vet_attribute_use
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load
from fairverify._binding.schema import ReadingNotes
from fairverify._clock import Clock
from fairverify._errors import InputError, Unreadable, listing
from fairverify._files import file_name, write_whole
from fairverify._ir.arrays import Bools
from fairverify._ir.problem import UNKNOWN, Problem
from fairverify._limits import MAX_REPAIRED_ROWS_TIMES_TREES
from fairverify._metrics.confidence import more_rows
from fairverify._models.prediction.rows import favoured
from fairverify._models.writers.writer import SUPPORTED, Writer, Written, open_writer
from fairverify._options import Options
from fairverify._report.subject import Subject

# Within this share of the scores' spread, rounding may decide a row either way.
_NEAR_TIE = 1e-4
_MOST_WRITES = 3


def run(model: object, data: object, options: Options) -> Repair:
    policy = policy_of(options)
    try:
        dataset = load(model, data, options)
    except Unreadable as error:
        raise InputError(f"{error.__cause__ or error} {SUPPORTED}") from error
    writer = open_writer(model, dataset.reading, dataset.read_options, options.repair.out)
    subject = vet_attribute_use(dataset, Subject.of(dataset), options)
    problem, confidence = dataset.problem, float(options.question.confidence)
    forest = ScoredNodes(problem.model, writer.editable, writer.cutoff)
    whole, reached = _whole_table(problem, forest, options.budget.jobs)
    goal = goal_of(problem, whole, options)
    choosing, held = whole, None
    if confidence:
        choosing, held = split(whole, float(options.repair.held_out), options.budget.seed)
    if not choosing.labelled_weight or (held and not held.labelled_weight):
        raise InputError("Too few rows have a label to choose and confirm by. Give a larger table.")
    order = monotone_order(forest, infers=not options.repair.no_monotone)
    path = RepairPath(forest, order, goal, whole, reached, choosing)
    clock = Clock(options.repair.time_limit)
    candidates = path.candidates(clock)

    examiner = Examiner(problem, (held or whole).rows, goal, policy, confidence)
    walks = held and Walks(examiner, whole, choosing, [each.favoured for each in candidates])
    passed = (
        [candidates[at] for at in walks.confirmed()] if walks else _best_first(candidates, path)
    )
    passed = [each for each in passed if goal.allows(whole, each.favoured)]
    chosen, written = _first_verified(passed, dataset, writer, path, examiner)

    recorder = record.Recorder(problem, goal, whole, held)
    shown = chosen or _nearest(candidates, goal, held or whole)
    growth = walks.growth(candidates.index(shown)) if walks and not chosen else None
    result = Repair(
        subject.settled("holds" if chosen else "undecided"),
        None,
        recorder.point(whole.favoured, whole.margins),
        recorder.point(shown.favoured, shown.margins),
        recorder.frontier(candidates, shown),
        recorder.cutoffs(),
        recorder.changes(shown.favoured),
        influences(forest, whole, reached, shown.scores, recorder.names),
        path.settled(chosen, clock).gap if chosen else None,
        Confirmation(
            confidence,
            len(choosing.rows),
            np.zeros(0, np.int64) if held is None else held.rows,
            examiner.judgement(shown.favoured).findings[0],
            len(candidates),
            more_rows(problem.size, growth + 1) if growth else None,
        ),
        goal,
        recorder.left_out(),
        tuple(problem.model.variables[at].name for at in order.variables),
        subject,
        None,
    )
    result = replace(result, _subject=_with_remarks(result, dataset, writer, recorder, shown))
    if result.verdict != "holds" or written is None:
        return result
    if options.repair.out:
        write_whole(options.repair.out, written.content)
    digest = hashlib.sha256(written.content).hexdigest()
    saved = Saved(file_name(options.repair.out), digest, written.reading.estimator is not None)
    return replace(result, model=written.model, _saved=saved)


def _whole_table(problem: Problem, forest: ScoredNodes, jobs: int | None) -> tuple[RowSample, Any]:
    """Every row, and the leaves that each reaches."""
    model, groups = problem.model, len(problem.groups)
    if (size := problem.size * len(model.trees)) > MAX_REPAIRED_ROWS_TIMES_TREES:
        raise InputError(
            f"Rows times trees come to {size:,}, and the limit for a repair is "
            f"{MAX_REPAIRED_ROWS_TIMES_TREES:,}. Give a random sample of the table."
        )
    if not math.isfinite(forest.cutoff):
        raise InputError("At this threshold no leaf value can change a decision. Choose another.")
    assert problem.labels is not None
    own = problem.row_groups.astype(np.int64)
    kinds = 3 * np.where(own == UNKNOWN, groups, own) + problem.labels + 1
    reached, decisions = forest.reached(problem.cells), favoured(model, problem.cells, jobs)
    rows, margins = np.arange(problem.size), forest.margins(reached, forest.scores)
    whole = RowSample(rows, kinds, groups, problem.weights, margins, decisions)
    if not _agree(whole.margins, decisions):
        raise InputError(f"This model's decisions do not follow from its leaves alone. {SUPPORTED}")
    return whole, reached


def _agree(margins: Any, decisions: Bools) -> bool:
    differing = np.abs(margins[(margins > 0) != decisions])
    return bool((differing <= _NEAR_TIE * (1 + np.abs(margins).max())).all())


def _best_first(candidates: Sequence[Candidate], path: RepairPath) -> list[Candidate]:
    """Those that meet the limit on the table. An ensemble that already does is left as it is."""
    whole = path.whole
    meeting = [each for each in candidates if path.goal.is_met(whole, each.favoured)]

    def merit(candidate: Candidate) -> Fraction:
        if candidate is path.original and path.forest.model.kind != "tree":
            return Fraction(2)
        return whole.accuracy(whole.tally(candidate.favoured)) or Fraction(0)

    ranked = sorted(meeting, key=merit, reverse=True)
    # The first search was for the best of all, so what it left open bounds them all.
    proved = next((each for each in candidates if each.gap is not None), None)
    if proved is None or proved.gap is None or not path.is_at_limits(proved):
        return [replace(each, gap=None) for each in ranked]
    return [replace(each, gap=merit(proved) + proved.gap - merit(each)) for each in ranked]


def _first_verified(
    passed: Sequence[Candidate],
    dataset: Dataset,
    writer: Writer,
    path: RepairPath,
    examiner: Examiner,
) -> tuple[Candidate, Written] | tuple[None, None]:
    """The first whose saved form passes too, with the decisions that this really makes."""
    problem = dataset.problem
    for candidate in passed[:_MOST_WRITES]:
        written = writer.write(path.forest.sign * candidate.scores)
        read = written.reading.model
        trees = tuple(
            replace(old, value=new.value)
            for old, new in zip(problem.model.trees, read.trees, strict=True)
        )
        repaired = replace(problem, model=replace(problem.model, trees=trees, scoring=read.scoring))
        if written.reading.estimator is not None:
            inputs = replace(dataset.inputs, problem=repaired)
            compare_with_predict(written.reading, inputs, ReadingNotes())
        decisions = favoured(repaired.model, problem.cells)
        if not _agree(candidate.margins, decisions):
            raise RuntimeError("The saved model does not decide as the repair that was chosen.")
        gap = candidate.gap if np.array_equal(decisions, candidate.favoured) else None
        is_allowed = path.goal.allows(path.whole, decisions)
        if is_allowed and examiner.judgement(decisions).verdict == "holds":
            # The search's rounding parts tied scores, which would show in the AUC.
            fit = Fit(candidate.scores, path.forest.margins(path.reached, candidate.scores))
            return Candidate(fit, fit, 0, decisions, gap=gap, demands=candidate.demands), written
    return None, None


def _nearest(candidates: Sequence[Candidate], goal: Goal, sample: RowSample) -> Candidate:
    return min(
        candidates,
        key=lambda each: goal.shortfall(sample, sample.tally(each.favoured[sample.rows])),
    )


def _with_remarks(
    result: Repair, dataset: Dataset, writer: Writer, recorder: record.Recorder, shown: Candidate
) -> Subject:
    subject = result._subject
    notes, warnings = list(subject.notes), list(subject.warnings)
    if result.after:
        warnings += recorder.drawbacks(result.before, result.after)
    is_guessed = result.verdict == "holds" and not dataset.schema.is_outcome_chosen
    if is_guessed and (unmet := recorder.unmet_if_reversed(shown.favoured)):
        warnings.append(subject.direction_warning(unmet))
    if result._monotone and writer.editable.monotone is None:
        notes.append(
            "XGBoost does not save monotone constraints, so the repair keeps every order that all "
            f"of the model's splits on an input have: in {listing(result._monotone)}. If the model "
            "has no constraints, --no-monotone frees them."
        )
    elif result._monotone:
        notes.append(f"The monotone constraints on {listing(result._monotone)} are kept.")
    if dataset.threshold is not None:
        notes.append(f"The repair holds only at the same --threshold {dataset.threshold}.")
    if result._confirmation.confidence:
        notes.append(
            "The confirmation takes the rows to be a random sample that the model was not trained "
            "on. Running it again with other options until it passes makes it worthless."
        )
    return replace(subject, notes=tuple(notes), warnings=tuple(warnings))
