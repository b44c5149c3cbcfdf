"""Who is audited: each row's decision, score, groups and stratum."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from fairverify._analyses.audit.cuts import Cut, Scores, at_median, at_threshold, at_top
from fairverify._analyses.audit.grouping import Strata
from fairverify._analyses.audit.shares import Shares
from fairverify._binding.blocks import named_blocks
from fairverify._binding.columns import read_numbers
from fairverify._binding.dataset import Dataset
from fairverify._binding.decisions import row_decisions
from fairverify._binding.groups import bind_attribute, parse_request
from fairverify._binding.guess.spellings import refuse_measures
from fairverify._binding.load import load
from fairverify._binding.recorded import load_recorded
from fairverify._binding.roles import require_sensitive
from fairverify._binding.scan import scan
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, NeedsThreshold
from fairverify._ir.arrays import Bools
from fairverify._ir.problem import Attribute, Problem
from fairverify._options import Options
from fairverify._sources.names import folded
from fairverify._sources.tables.table import Table

Rows = Bools | slice
# The decisions are None where they are yet to be cut from the scores.
Decided = tuple[Dataset, Bools | None, Scores | None]


@dataclass(frozen=True, eq=False)
class People:
    dataset: Dataset
    # From here on, only the rows that `--given` keeps.
    problem: Problem
    favoured: Bools
    scores: Scores | None
    # None where the decisions were given, or the model made them.
    cut: Cut | None
    shares: tuple[Shares, ...]
    strata: Strata | None

    @cached_property
    def median(self) -> Cut | None:
        return at_median(self.scores, self.problem.weights) if self.scores else None


def read_people(data: object, options: Options) -> People:
    _check(options)
    own = options.question
    dataset, decided, scores = (_from_column if options.decisions.model is None else _from_model)(
        data, options
    )
    refuse_measures(dataset.problem.attributes, options.reading.as_is)
    rows: Rows = slice(None) if dataset.problem.selected is None else dataset.problem.selected
    problem = _restricted(dataset.problem, rows)
    scores, cut = scores and replace(scores, values=scores.values[rows]), None
    if decided is None:
        assert scores is not None
        cut = _cut(scores, problem, options)
        favoured = cut.favoured
    else:
        favoured = decided[rows]
    table = dataset.table
    shares = tuple(_shares(name, table, problem, rows, options) for name in own.group_shares)
    strata = _strata(table, problem, rows, options) if own.within else None
    return People(dataset, problem, favoured, scores, cut, shares, strata)


def _check(options: Options) -> None:
    own, given, threshold = options.question, options.decisions, options.question.threshold
    if sum(each is not None for each in (given.model, given.scores, given.decisions)) != 1:
        raise InputError(
            "Give exactly one of --model FILE, --scores COLUMN and --decisions COLUMN."
        )
    if not own.group_shares:
        require_sensitive(options)
    if threshold is not None and own.top is not None:
        raise InputError("--threshold and --top each set the cut-off. Give one of them.")
    if own.top == 0:
        raise InputError("--top 0 selects nobody. Give a share above 0, such as 0.2.")
    on_scores = {
        "--threshold": threshold is not None,
        "--top": own.top is not None,
        "--lower-is-better": own.lower_is_better,
        "--sweep": options.audit.sweep,
    }
    for flag, is_given in on_scores.items():
        if is_given and given.decisions is not None:
            raise InputError(f"{flag} needs scores, not decisions. Use --scores, or leave it out.")
    if given.scores is not None and options.question.positive:
        raise InputError(
            "--positive names a decision, and scores have none. Use --lower-is-better if low "
            "scores are the good ones, and --label-positive for the good label."
        )


def _from_column(data: object, options: Options) -> Decided:
    dataset, values = load_recorded(data, options)
    if options.decisions.scores is None:
        return dataset, values == 1, None
    if dataset.problem.model.variables[0].name in dataset.table.float32_columns:
        values = values.astype(np.float32)
    return dataset, None, Scores.of(values, lower_is_better=options.question.lower_is_better)


def _from_model(data: object, options: Options) -> Decided:
    own = options.question
    dataset = _load(data, options)
    if own.lower_is_better and dataset.problem.model.favourable:
        if options.question.positive:
            raise InputError(
                f"--positive {own.only_positive!r} makes high scores the favourable ones, and "
                "--lower-is-better low ones. Give only one of them."
            )
        dataset = _load(data, options.asking(positive=dataset.problem.model.classes[:1]))
    decisions = row_decisions(dataset)
    values, chance = decisions.score, decisions.chance
    # "At most X" is not the opposite of the model's "at least X", so it is cut here.
    is_cut_here = (
        own.top is not None
        or (own.lower_is_better and options.question.threshold is not None)
        or (options.question.threshold is None and dataset.threshold is not None)
    )
    scores = None
    if values is not None and np.isfinite(values).all():
        scores = Scores.of(values, lower_is_better=decisions.lower_is_better)
    elif is_cut_here or options.audit.sweep:
        raise InputError(
            "--top, --sweep and --lower-is-better need a score for each row, and this model gives "
            "only decisions here. Put its scores in the table, and use --scores."
        )
    if is_cut_here:
        return replace(dataset, threshold=None), None, scores
    if chance.dtype != np.bool_:
        seed = options.budget.seed
        notes = [note for note in dataset.findings.notes if "decides at random" not in note]
        drawn = f"The model decides at random, so each decision was drawn, with --seed {seed}."
        dataset.findings.notes[:] = [*notes, drawn]
        chance = np.random.default_rng(seed).random(len(chance)) < chance
    return dataset, chance.astype(np.bool_), scores


def _load(data: object, options: Options) -> Dataset:
    def at(threshold: Fraction | None) -> Dataset:
        own = options.asking(threshold=threshold)
        return load(options.decisions.model, data, own, needs_groups=False, may_call=True)

    try:
        return at(options.question.threshold)
    except NeedsThreshold:
        if options.question.top is None and not options.audit.sweep:
            raise
    # A model that gives only scores is read with a threshold. Its guesses are tested on the
    # decisions that this makes, so it should be one that divides the rows.
    scores = at(Fraction(0)).scores()
    return at(Fraction(0 if scores is None else float(np.nanmedian(scores))))


def _cut(scores: Scores, problem: Problem, options: Options) -> Cut:
    if (top := options.question.top) is not None:
        return at_top(scores, top, problem.weights)
    threshold = options.question.threshold
    if threshold is None:
        return at_median(scores, problem.weights)
    return at_threshold(scores, threshold)


def _restricted(problem: Problem, rows: Rows) -> Problem:
    """With the weights in machine integers where they fit, which are far quicker to add up."""
    kept = problem.only_rows(rows)
    if (weights := kept.weights) is None:
        return kept
    if not weights.any():
        raise InputError("Every row that --given keeps weighs 0, so nobody is left to compare.")
    return replace(kept, weights=weights.astype(np.int64)) if weights.max() < 2**31 else kept


def _shares(name: str, table: Table, problem: Problem, rows: Rows, options: Options) -> Shares:
    columns = [table.require(each, "probability") for each in options.question.group_shares[name]]
    if not name or len(set(columns)) < max(len(columns), 2):
        raise InputError(
            "--group-shares takes a name and a column for each group, as in race=p_white,p_black."
        )
    if folded(name) in (folded(each.name) for each in problem.attributes):
        raise InputError(f"--sensitive and --group-shares both name {name!r}. Give it once.")
    numbers = np.stack(list(read_numbers(table, columns).values()))
    left_out = np.ones(numbers.shape[1], np.bool_)
    left_out[rows] = False
    numbers[:, left_out] = np.nan
    shares = Shares.of(name, columns, numbers, table)
    return replace(shares, parts=shares.parts[:, rows])


def _strata(table: Table, problem: Problem, rows: Rows, options: Options) -> Strata:
    """A missing value is a stratum of its own, so that nobody is dropped."""
    attributes = _within(table, options)
    sensitive = {folded(each.name) for each in problem.attributes}
    recorded = problem.model.variables[0].name if problem.model.kind == "column" else None
    codes = np.zeros(problem.size, np.int64)
    for each in attributes:
        if folded(each.name) in sensitive:
            raise InputError(f"{each.name!r} cannot be both sensitive and in --within.")
        if recorded is not None and table.find(each.name) == recorded:
            raise InputError(
                f"--within {each.name} would hide any gap, since that column makes the decision. "
                "Name a legitimate ground for it instead."
            )
        own = codes * (len(each.values) + 1) + each.codes[rows] % np.int64(len(each.values) + 1)
        _, firsts, codes = np.unique(own, return_index=True, return_inverse=True)
    by_attribute = [
        [
            (each.name, value)
            for value in np.array([*each.values, "(missing)"])[each.codes[rows][firsts]].tolist()
        ]
        for each in attributes
    ]
    labels = tuple(map(dict, zip(*by_attribute, strict=True)))
    return Strata(tuple(each.name for each in attributes), labels, codes.astype(np.int32))


def _within(table: Table, options: Options) -> list[Attribute]:
    texts = dict.fromkeys(options.question.within)
    try:
        requests = [parse_request(text, table, ()) for text in texts]
        levels = {each.name: table.under(each.name) for each in requests if each.column is None}
        coded = [each.column for each in requests if each.column and not each.edges]
        scanned = scan(
            table,
            [(each.column, each.bands) for each in requests if each.column and each.edges],
            [*coded, *(column for own in levels.values() for column in own)],
        )
        blocks = named_blocks(levels, scanned)
        found = [bind_attribute(each, blocks, [], scanned, ReadingNotes()) for each in requests]
        refuse_measures(found, options.reading.as_is)
    except InputError as error:
        # They are read as sensitive attributes are, and the messages say so.
        text = (
            str(error).replace("--sensitive", "--within").replace("sensitive col", "--within col")
        )
        raise InputError(text) from error
    return found
