"""From a table and a question to each row's decision, score, label, weight and groups.

Strata and controls are the legitimate grounds for a difference between groups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from fairverify._binding.cuts import Cut, Scores, cut_by
from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import (
    Shares,
    named_group,
    named_references,
    parse_request,
    read_attribute,
    read_shares,
)
from fairverify._binding.guess.groups import refuse_measures
from fairverify._binding.load import load, load_recorded
from fairverify._binding.pairing import Roles
from fairverify._binding.variables import named_blocks
from fairverify._errors import InputError, NeedsThreshold
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import RecordedModel
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._ir.variables import value_text
from fairverify._models.prediction.rows import favoured
from fairverify._options import Options, flag
from fairverify._sources.names import folded
from fairverify._sources.tables.table import Table

_ON_SCORES = ("threshold", "top", "lower_is_better", "higher_is_better", "sweep")
_ON_DECISIONS = ("threshold", "top", "sweep", "within", "metric", "min_ratio", "law_144")


@dataclass(frozen=True, eq=False)
class Strata:
    """The combinations of the `--within` columns that occur."""

    columns: tuple[str, ...]
    names: tuple[dict[str, str], ...]
    codes: Ints


@dataclass(frozen=True, eq=False)
class Control:
    """A column's part in a regression: a slope on its numbers, and a level for each code over 0."""

    name: str
    numbers: Floats | None
    # Of its categories or bands. Beside numbers, 1 marks a missing one.
    codes: Ints | None

    def only(self, rows: Ints | slice) -> "Control":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Control(self.name, numbers, None if self.codes is None else self.codes[rows])


def read_strata(
    texts: Sequence[str], table: Table, problem: Problem, rows: Ints | slice, as_is: Sequence[str]
) -> Strata:
    """A missing value is a stratum of its own, so that nobody is dropped."""
    attributes = _attributes(texts, table, problem, "--within")
    refuse_measures(attributes, as_is, "--within")
    codes = np.zeros(problem.size, np.int64)
    for attribute in attributes:
        size = np.int64(len(attribute.values) + 1)
        joined = codes * size + attribute.codes[rows] % size
        _, firsts, codes = np.unique(joined, return_index=True, return_inverse=True)
    columns = tuple(attribute.name for attribute in attributes)
    values = [np.array([*a.values, "(missing)"])[a.codes[rows][firsts]] for a in attributes]
    names = (dict(zip(columns, row, strict=True)) for row in np.transpose(values).tolist())
    return Strata(columns, tuple(names), codes.astype(np.int32))


def read_controls(texts: Sequence[str], dataset: Dataset) -> list[Control]:
    """A missing value gets a level of its own, so that nobody is dropped."""
    table, problem = dataset.table, dataset.problem
    plain = {text: column for text in texts if (column := table.find(text)) in dataset.numbers}
    _refuse_clashes(list(plain), table, problem, "--control")
    coded = _attributes([text for text in texts if text not in plain], table, problem, "--control")
    controls = [Control(each.name, None, each.codes.astype(int) + 1) for each in coded]
    for name in filter(None, dict.fromkeys(plain.values())):
        values, gaps = dataset.numbers[name], None
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                place = table.place(int(np.isinf(values).argmax()))
                raise InputError(f"{place}: the control {name!r} is infinite. Correct it.")
            gaps = np.isnan(values).astype(int)
            values = np.nan_to_num(values)
        controls.append(Control(name, values, gaps))
    return controls


def _attributes(texts: Sequence[str], table: Table, problem: Problem, flag: str) -> list[Attribute]:
    """Read columns, bands and one-hot blocks as sensitive ones are read."""
    if not texts:
        return []
    requests = tuple(parse_request(text, table, (), flag) for text in dict.fromkeys(texts))
    _refuse_clashes([request.name for request in requests], table, problem, flag)
    levels = {each.name: table.under(each.name) for each in requests if each.column is None}
    scanned = Roles(table, requests, levels).scan()
    blocks = named_blocks(levels, scanned)
    return [read_attribute(request, blocks, scanned) for request in requests]


def _refuse_clashes(names: Sequence[str], table: Table, problem: Problem, flag: str) -> None:
    sensitive = {folded(attribute.name) for attribute in problem.attributes}
    for name in names:
        if folded(name) in sensitive:
            raise InputError(f"{name!r} cannot be both sensitive and in {flag}.")
        if isinstance(problem.model, RecordedModel) and table.find(name) == problem.model.column:
            raise InputError(
                f"{flag} {name} would hide any gap, since that is the column being audited. Name "
                "a legitimate ground for it instead."
            )


@dataclass(frozen=True, eq=False)
class People:
    """The rows that `--given` keeps. Each method gives another reading of them."""

    dataset: Dataset
    # Their places in the table.
    rows: Ints
    # Their groups, labels and weights.
    problem: Problem
    # Nobody, where the scores are amounts.
    favoured: Bools
    scores: Scores | None = None
    # None where the decisions were given, or the model made them.
    cut: Cut | None = None
    shares: tuple[Shares, ...] = ()
    strata: Strata | None = None
    # None unless the scores are amounts, which are compared without a cut-off.
    controls: tuple[Control, ...] | None = None
    # By attribute, the value that `--reference` names.
    references: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        """The number of people, who outnumber the rows under `--count`."""
        return self.problem.heads(np.ones(self.problem.size, np.bool_))

    @property
    def has_amounts(self) -> bool:
        return self.controls is not None

    @property
    def outcome(self) -> str:
        """The good outcome in words, as in "a score of at least 0.5"."""
        model, is_lower = self.problem.model, self.scores and self.scores.lower_is_better
        if self.has_amounts:
            return "a lower amount" if is_lower else "a higher amount"
        if self.cut is None:
            return f"the decision {value_text(model.classes[model.favourable])}"
        if self.cut.rule == "median":
            return f"a score {'below' if is_lower else 'above'} the median, {self.cut.at}"
        return f"a score of at {'most' if is_lower else 'least'} {self.cut.at}"

    def deciding(self, favoured: Bools) -> "People":
        return replace(self, favoured=favoured)

    def only(self, rows: Ints) -> "People":
        """Keep some of the rows, with the decisions that they have."""
        return replace(
            self,
            rows=self.rows[rows],
            problem=self.problem.only_rows(rows),
            favoured=self.favoured[rows],
            scores=self.scores and replace(self.scores, values=self.scores.values[rows]),
            shares=tuple(replace(each, parts=each.parts[:, rows]) for each in self.shares),
            strata=self.strata and replace(self.strata, codes=self.strata.codes[rows]),
            controls=self.controls and tuple(control.only(rows) for control in self.controls),
        )

    def recut(self) -> "People":
        """Decide by the same rule again, after a change to the scores or the rows."""
        if self.cut is None or self.scores is None:
            return self
        cut = cut_by(self.scores, self.cut.threshold, self.cut.top, self.problem.weights)
        return replace(self, cut=cut, favoured=cut.favoured)

    def turned(self) -> "People":
        """Take the other decision, or the other end of the scores, as the good one."""
        scores = self.scores and self.scores.turned()
        return replace(self, favoured=~self.favoured, scores=scores).recut()

    def relabelled(self) -> "People":
        """Take the other label as the good one."""
        if (labels := self.problem.labels) is None:
            return self
        turned = np.where(labels == UNKNOWN, labels, 1 - labels)
        return replace(self, problem=replace(self.problem, labels=turned))

    def grouped(self, attributes: Sequence[Attribute], shares: Sequence[Shares] = ()) -> "People":
        problem = replace(self.problem, attributes=tuple(attributes))
        return replace(self, problem=problem, shares=tuple(shares))


def read_people(data: object, options: Options) -> People:
    return people_of(load_decided(data, options), options)


def load_decided(data: object, options: Options) -> Dataset:
    """Load a table with its model, or with its own scores, amounts or decisions."""
    _check(options)
    if (model := options.decisions.model) is None:
        return load_recorded(data, options)

    def cut_at(threshold: Fraction | None) -> Dataset:
        asked = options.asking(threshold=threshold)
        return load(model, data, asked, needs_groups=False, may_call=True)

    try:
        return cut_at(options.question.threshold)
    except NeedsThreshold:
        if options.question.top is None and not options.audit.sweep:
            raise
    # A model that gives only scores is read with a threshold. Its guesses are tested on the
    # decisions that this makes, so it should be one that divides the rows.
    scores = cut_at(Fraction(0)).scores()
    return cut_at(Fraction(0 if scores is None else float(np.nanmedian(scores))))


def people_of(dataset: Dataset, options: Options, *, scored: bool = True) -> People:
    """Without `scored`, a model's library is not asked for its scores."""
    question, table, selected = options.question, dataset.table, dataset.problem.selected
    refuse_measures(dataset.problem.attributes, options.reading.as_is)
    kept = slice(None) if selected is None else np.flatnonzero(selected)
    problem = _merged(_restricted(dataset.problem, kept), question.merge)
    scores = _scores(dataset, kept, options) if scored else None
    cut = _cut(dataset, scores, problem, options)
    shares = tuple(read_shares(*each, table, kept) for each in question.group_shares.items())
    values = {attribute.name: _present(attribute) for attribute in problem.attributes}
    if clash := [each.name for each in shares if folded(each.name) in map(folded, values)]:
        raise InputError(f"--sensitive and --group-shares both name {clash[0]!r}. Give it once.")
    strata = controls = None
    if question.within:
        strata = read_strata(question.within, table, problem, kept, options.reading.as_is)
    if options.decisions.amounts is not None:
        controls = tuple(c.only(kept) for c in read_controls(options.audit.control, dataset))
    return People(
        # The model's own threshold decides nothing where its scores are cut here.
        replace(dataset, threshold=None) if cut else dataset,
        np.arange(dataset.problem.size)[kept],
        problem,
        cut.favoured if cut else _decisions(dataset, options.budget.seed)[kept],
        scores,
        cut,
        shares,
        strata,
        controls,
        named_references(question.reference, values | {s.name: list(s.values) for s in shares}),
    )


def _check(options: Options) -> None:
    question, source = options.question, options.decisions
    if sum(value is not None for value in vars(source).values()) != 1:
        raise InputError(
            "Give exactly one of --model FILE, --scores COLUMN, --decisions COLUMN and, for an "
            "audit, --amounts COLUMN."
        )
    if question.threshold is not None and question.top is not None:
        raise InputError("--threshold and --top each set the cut-off. Give one of them.")
    if question.top == 0:
        raise InputError("--top 0 selects nobody. Give a share above 0, such as 0.2.")
    for name in (name for name, value in options.given.items() if value is not False):
        if name in _ON_SCORES and source.decisions is not None:
            raise InputError(f"{flag(name)} needs scores, not decisions. Use --scores, or omit it.")
        if name in _ON_DECISIONS and source.amounts is not None:
            raise InputError(
                f"{flag(name)} is for decisions. --amounts compares means against --max-gap, and "
                "like with like by --control."
            )
    if options.audit.control and source.amounts is None:
        raise InputError("--control needs --amounts. For decisions, use --within.")
    if question.estimate and not question.group_shares:
        raise InputError("--estimate needs --group-shares.")
    if question.positive and source.model is None and source.decisions is None:
        raise InputError(
            "--positive names a decision, and numbers have none. Use --higher-is-better or "
            "--lower-is-better, and --label-positive for the good label."
        )


def _scores(dataset: Dataset, kept: Ints | slice, options: Options) -> Scores | None:
    question, model, values = options.question, dataset.problem.model, dataset.scores()
    # A model's scores speak for its second class, which need not be the favourable one.
    is_lower = (
        question.lower_is_better if isinstance(model, RecordedModel) else not model.favourable
    )
    if question.higher_is_better if is_lower else question.lower_is_better:
        raise InputError(
            f"--positive {question.positive[0]!r} makes {'low' if is_lower else 'high'} scores "
            "the favourable ones, against the direction that was given. Give only one of them."
        )
    if values is None or not np.isfinite(values[kept]).all():
        return None
    scores = Scores(values[kept] if values.dtype.kind == "f" else values[kept].astype(np.float64))
    return scores.turned() if is_lower else scores


def _cut(dataset: Dataset, scores: Scores | None, problem: Problem, options: Options) -> Cut | None:
    """None where the table or the model has made the decisions."""
    threshold, top = options.question.threshold, options.question.top
    # "At most X" is not the opposite of a model's "at least X".
    is_reversed = options.question.lower_is_better and threshold is not None
    is_stand_in = threshold is None and dataset.threshold is not None
    is_cut = options.decisions.scores is not None or top is not None or is_reversed or is_stand_in
    if scores is None and (is_cut or options.audit.sweep):
        raise InputError(
            "--top, --sweep and --lower-is-better need a score for each row, and this model gives "
            "only decisions here. Put its scores in the table, and use --scores."
        )
    return cut_by(scores, threshold, top, problem.weights) if scores and is_cut else None


def _decisions(dataset: Dataset, seed: int) -> Bools:
    """Draws each decision of a model that decides at random."""
    problem = dataset.problem
    chance = favoured(problem.model, problem.cells) if problem.chances is None else problem.chances
    if chance.dtype != np.bool_:
        chance = np.random.default_rng(seed).random(len(chance)) < chance
    return chance.astype(np.bool_)


def _restricted(problem: Problem, rows: Ints | slice) -> Problem:
    """With the weights in machine integers where they fit, which are far quicker to add up."""
    kept = problem.only_rows(rows)
    if (weights := kept.weights) is None:
        return kept
    if not weights.any():
        raise InputError("Every row that --given keeps weighs 0, so nobody is left to compare.")
    return replace(kept, weights=weights.astype(np.int64)) if weights.max() < 2**31 else kept


def _merged(problem: Problem, merges: Mapping[str, Sequence[str]]) -> Problem:
    if not merges:
        return problem
    values = {attribute.name: attribute.values for attribute in problem.attributes}
    names: dict[tuple[str, str], str] = {}
    for name, members in merges.items():
        groups = [named_group(member, values, "--merge") for member in members]
        if len({attribute for attribute, _ in groups}) != 1 or names.keys() & groups:
            raise InputError(
                "--merge takes a name and groups of one attribute, each in one merge only, as in "
                "Asian=Chinese,Indian."
            )
        names |= dict.fromkeys(groups, name)
    merged = (a.recoded([names.get((a.name, v), v) for v in a.values]) for a in problem.attributes)
    return replace(problem, attributes=tuple(merged))


def _present(attribute: Attribute) -> list[str]:
    rows = np.bincount(attribute.codes[attribute.codes >= 0], minlength=len(attribute.values))
    return [value for value, count in zip(attribute.values, rows, strict=True) if count]
