"""`fairverify repair`: search, confirm, write, and read back."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

import numpy as np

from fairverify._analyses.repair.forest import Candidate, ScoredNodes, monotone_order
from fairverify._analyses.repair.goal import Goal, Walks, panel_of, part_of
from fairverify._analyses.repair.refit import RefittedPath
from fairverify._analyses.repair.relabel import Relabelling
from fairverify._analyses.repair.result import Recorder, Repair
from fairverify._assumptions import FOR_RATES, Alternative, Answer, Earned, earn
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.cuts import Scores
from fairverify._binding.dataset import Dataset, ReadingNotes
from fairverify._binding.guess.groups import training_rows
from fairverify._binding.load import load
from fairverify._binding.people import People, people_of
from fairverify._clock import Clock
from fairverify._errors import Inapplicable, InputError, Unreadable, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Model
from fairverify._limits import MAX_REPAIRED_ROWS_TIMES_TREES
from fairverify._metrics import readings
from fairverify._metrics.comparisons import RATIO, Comparisons
from fairverify._metrics.confidence import more_rows
from fairverify._metrics.performance import Trial
from fairverify._models.writers.writer import SUPPORTED, Writer, Written
from fairverify._options import Options
from fairverify._report.panels import Groups, sample_subject

# The metrics that are met when every pair of groups is near enough in each of their rates.
_REPAIRABLE = (
    *("disparate_impact", RATIO),
    *("statistical_parity", "equal_opportunity", "equalized_odds"),
)
# Within this share of the scores' spread, rounding may decide a row either way.
_NEAR_TIE = 1e-4
_MOST_WRITES, _SECONDS_FOR_A_TREE = 3, 20


def run(model: object, data: object, options: Options) -> Repair:
    question, settings = options.question, options.repair
    if question.label is None:
        raise Inapplicable("A repair needs true outcomes to count bad ones. Add --label COLUMN.")
    if others := [name for name in question.metric if name not in _REPAIRABLE]:
        raise Inapplicable(f"Cannot repair for {listing(others)}. Choose {listing(_REPAIRABLE)}.")
    if not 0 < settings.held_out < 1:
        raise InputError("--held-out must be between 0 and 1. --confidence 0 holds none out.")
    try:
        dataset = load(model, data, options, needs_groups=not question.group_shares)
    except Unreadable as error:
        raise Inapplicable(f"{error.__cause__ or error} {SUPPORTED}") from error
    is_tree = dataset.problem.model.kind == "tree"
    usual = _SECONDS_FOR_A_TREE if is_tree else math.inf
    clock = Clock(usual if settings.time_limit is None else settings.time_limit)
    writer = Writer(model, dataset.reading, settings.out)
    warnings = _attribute_warnings(dataset, options)
    goal = Goal(people_of(dataset, options, scored=False), options)
    forest = _forest(goal.whole.people, writer)
    order = monotone_order(forest, infers=not settings.no_monotone)

    candidates = (Relabelling if is_tree else RefittedPath)(forest, order, goal).candidates(clock)
    walks = Walks(goal, [each.favoured for each in candidates]) if goal.confidence else None
    passed = [candidates[i] for i in walks.confirmed()] if walks else _best_first(candidates, goal)
    allowed = [candidate for candidate in candidates if goal.allows(candidate.favoured)]
    verified = _verified([each for each in passed if each in allowed], forest, goal, writer)
    earned = Earned("undecided")
    saved = None
    needed = None
    tested = goal.testing
    if verified:
        shown, written, people = verified
        earned = _earned(goal, people, shown.fit().margins)
        if earned.verdict == "holds":
            saved = written.save(settings.out)
    else:
        misses = {c: goal.shortfall(goal.rates(tested, c.favoured)) for c in allowed or candidates}
        shown = min(misses, key=misses.__getitem__)
        if walks and (growth := walks.growth(candidates.index(shown))):
            needed = more_rows(goal.whole.people.size, growth + 1)

    recorder = Recorder(forest, goal)
    fit = shown.fit()
    (findings,) = tested.judgement(shown.favoured[goal.places(tested)], goal.confidence).findings
    intervals = {n: {"low": f.low, "high": min(f.high, max(f.low, 1))} for n, f in findings.items()}
    monotone = [forest.model.variables[index].name for index in order.variables]
    can_be_freed = bool(monotone) and writer.editable.monotone is None
    notes = [*_notes(goal, monotone, can_be_freed=can_be_freed)]
    subject = sample_subject(goal.whole.people, [goal.whole.grouping], notes, warnings)
    return Repair(
        earned.verdict,
        written.model if saved else None,
        held_out_rows=tested.people.rows if walks else np.zeros(0, np.int64),
        confidence=goal.confidence,
        limits=goal.limits,
        keep_selected=goal.within,
        written=saved,
        before=recorder.before,
        gap=shown.gap() if verified else None,
        confirmation={
            "choosing_rows": goal.choosing.people.size,
            "held_out_rows": tested.people.size if walks else 0,
            "candidates": len(candidates),
            "metrics": intervals,
        },
        rows_needed=needed,
        frontier=recorder.frontier(candidates, shown),
        cutoff=recorder.cutoffs(),
        changed=recorder.changes(shown.favoured),
        influence=recorder.influences(fit.scores),
        monotone=monotone,
        _shown=recorder.point(shown.favoured, fit.margins),
        _difference=recorder.difference(shown.favoured, fit.margins),
        _ran_out_of_time=clock.ran_out,
        _can_be_freed=can_be_freed,
        _groups=Groups.of(goal.whole),
        _subject=subject.after(earned),
    )


def _attribute_warnings(dataset: Dataset, options: Options) -> list[str]:
    """Refuse a model that reads an attribute or may do so, unless the user has allowed that."""
    model = dataset.problem.model
    tested = set(model.tested)
    uses = [
        f"{attribute.name!r}{'' if names == [attribute.name] else f' through {listing(names)}'}"
        for attribute in dataset.problem.attributes
        if (names := [model.variables[at].name for at in attribute.variables if at in tested])
    ]
    read = {dataset.sources[v.name].column for v in dataset.reading.model.variables}
    uses += [
        f"the probabilities of {name!r}"
        for name, columns in options.question.group_shares.items()
        if read.intersection(map(dataset.table.find, columns))
    ]
    doubts = dataset.findings.doubts(["ties"])
    if not uses and not doubts:
        return []
    found = f"The model reads {' and '.join(uses)}." if uses else " ".join(doubts)
    if not options.repair.allow_disparate_treatment:
        # A doubt may quote a cell of the table.
        raise (Inapplicable if uses else InputError)(
            f"{found} Repairing a model that reads the attribute sets people's scores by their "
            "group, which is disparate treatment, and unlawful for many decisions. Train the model "
            "without it and repair that or, where such treatment is allowed, pass "
            "--allow-disparate-treatment."
        )
    return [f"{found} The repair may treat people differently by their group alone."]


def _forest(people: People, writer: Writer) -> ScoredNodes:
    problem = people.dataset.problem
    if (work := len(people.rows) * len(problem.model.trees)) > MAX_REPAIRED_ROWS_TIMES_TREES:
        raise Inapplicable(
            f"Rows times trees come to {work:,}, and the limit for a repair is "
            f"{MAX_REPAIRED_ROWS_TIMES_TREES:,}. Give a random sample of the table."
        )
    if not math.isfinite(writer.cutoff):
        raise InputError("At this threshold no leaf can change a decision. Choose another.")
    forest = ScoredNodes(problem.model, writer, [cells[people.rows] for cells in problem.cells])
    if not _agree(forest.original.margins, people.favoured):
        raise Inapplicable(f"This model's decisions do not follow from its leaves. {SUPPORTED}")
    return forest


def _best_first(candidates: Sequence[Candidate], goal: Goal) -> list[Candidate]:
    """Rank those that meet the limit on the table. An ensemble that already does comes first."""

    def merit(candidate: Candidate) -> Fraction | int:
        if candidate is candidates[0] and goal.whole.people.problem.model.kind != "tree":
            return 2
        found = Trial(goal.whole, candidate.favoured).performance
        return -(found.bad_rate or 0) if goal.keeps_share else found.accuracy or 0

    return sorted((c for c in candidates if goal.is_met(c.favoured)), key=merit, reverse=True)


def _verified(
    passed: Sequence[Candidate], forest: ScoredNodes, goal: Goal, writer: Writer
) -> tuple[Candidate, Written, People] | None:
    """Find the first whose saved form passes too, with the decisions that this really makes."""
    for candidate in passed[:_MOST_WRITES]:
        scores, margins = candidate.fit()
        written = writer.write(forest.sign * scores)
        repaired = _with_leaves(goal.whole.people.dataset, written.leaves)
        if written.reading.estimator is not None:
            loaded = replace(repaired, reading=written.reading, findings=ReadingNotes())
            compare_with_predict(loaded)
        people = people_of(repaired, goal.whole.options, scored=False)
        if not _agree(margins, decisions := people.favoured):
            raise RuntimeError("The saved model does not decide as the repair that was chosen.")
        judged = goal.testing.judgement(decisions[goal.places(goal.testing)], goal.confidence)
        if judged.verdict == "holds" and goal.allows(decisions):
            # The search's rounding parts tied scores, which would show in the AUC.
            exact = Candidate(decisions, cache(partial(forest.exact_fit, scores)))
            is_same = np.array_equal(decisions, candidate.favoured)
            return replace(exact, gap=candidate.gap) if is_same else exact, written, people
    return None


def _with_leaves(dataset: Dataset, leaves: Model) -> Dataset:
    """Give the new leaves to the original, as it is bound to a table under any reading."""
    model = dataset.problem.model
    if [len(tree.left) for tree in model.trees] != [len(tree.left) for tree in leaves.trees]:
        raise InputError("The repair was not made for that reading.")
    pairs = zip(model.trees, leaves.trees, strict=True)
    trees = tuple(replace(old, value=new.value) for old, new in pairs)
    problem = replace(dataset.problem, model=replace(model, trees=trees, scoring=leaves.scoring))
    return replace(dataset, problem=problem, again=lambda o: _with_leaves(dataset.again(o), leaves))


def _earned(goal: Goal, people: People, margins: Floats) -> Earned:
    """Ask whether the written model would also pass under each other reading."""
    whole = goal.whole
    options = goal.whole.options

    def answer(people: People, confidence: float = goal.confidence) -> Answer:
        panel = panel_of(people, options)
        return (part_of(panel, goal.held) if confidence else panel).answer(confidence)

    def ask(other: Alternative) -> Answer | None:
        # The written file has only the rounds that were repaired.
        return None if "rounds" in other.changes else answer(readings.under(other, people, options))

    found = Comparisons(people, options, whole.policy, [whole.grouping])
    # Whether the cut-off divides anyone is asked of the original, and the others of the repair.
    uncut = replace(whole.people, scores=Scores(margins))
    assumptions = [
        *whole.people.dataset.findings.about(FOR_RATES),
        *readings.about_cut_off(Comparisons(uncut, options, whole.policy, found.groupings)),
        *readings.about_rows(found, answer),
        *readings.either_way_up(found, readings.about_left_out),
        *(training_rows(people, lambda other: answer(other, 0)) if goal.confidence else ()),
    ]
    return earn("holds", assumptions, ask)


def _notes(goal: Goal, monotone: Sequence[str], *, can_be_freed: bool) -> Iterator[str]:
    dataset = goal.whole.people.dataset
    if monotone:
        freeing = " If that is no constraint, --no-monotone frees it." if can_be_freed else ""
        yield f"The repair keeps the order that the model has in {listing(monotone)}.{freeing}"
    if dataset.threshold is not None:
        yield f"The repair holds only at the same --threshold {dataset.threshold}."
    if dataset.problem.excluded:
        yield "Every figure is about the rows that meet --given. The model changes for others too."
    if goal.confidence:
        yield (
            "The confirmation takes the rows to be a random sample. Running it again with other "
            "options until it passes makes it worthless."
        )


def _agree(margins: Floats, decisions: Bools) -> bool:
    differing = np.abs(margins[(margins > 0) != decisions])
    return bool((differing <= _NEAR_TIE * (1 + np.abs(margins).max())).all())
