"""The question: is there a refused input and an accepted one that may be paired?"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from fairverify._assumptions import is_among
from fairverify._binding.columns import Column
from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import parse_request
from fairverify._binding.space import KEPT, UNKNOWN_GROUP, CellSettings, InputSpace, cell_settings
from fairverify._engines.pairs import ACCEPTED, REFUSED
from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.conditions import (
    All,
    Among,
    Not,
    Rows,
    as_decimal,
    holds,
    linked_columns,
    named_columns,
)
from fairverify._ir.distributions import Product
from fairverify._ir.model import Model, SoftVote, Sum
from fairverify._ir.variables import Categorical, CellSet, Numeric, value_text
from fairverify._models.prediction.rows import favoured
from fairverify._options import Options
from fairverify._populations.tally import Tally
from fairverify._sources.conditions import read_condition
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling

# A matrix by side and column.
Pair = Floats
# A library's sigmoid leaves its cut-off this near to 0, which is what users take it to be.
_ZERO = 1e-6
# Scalers and float32 leave a cut this near to the whole number at which it was made.
_HAIR = 1e-3
_DISTANCE = re.compile(r"(\d{1,99}(\.\d{0,99})?|\.\d{1,99})(e[+-]?\d{1,2})?|\d{1,99}/[1-9]\d{0,99}")


@dataclass(frozen=True, eq=False)
class PairQuestion:
    model: Model
    space: InputSpace
    attributes: tuple[CellSettings, ...]
    assumption: All
    # How far apart a pair may be in these columns. None is any distance.
    similar: Mapping[int, Fraction | None]
    # By side, attribute and setting: whether the input on that side may have the setting.
    allowed: Sequence[Sequence[Bools]]
    options: Options

    @cached_property
    def models(self) -> tuple[Model, Model]:
        """By side, the model with its cut-off moved out by the margin, and by any slack."""
        return _by_side(self.model, self.options.individual.margin, 2)

    @cached_property
    def possible(self) -> tuple[Model, Model]:
        """The same with the slack moving it in, for a library that adds in no fixed order."""
        return _by_side(self.model, self.options.individual.margin, -2)

    @cached_property
    def tally(self) -> Tally:
        """The whole table as one slice."""
        return Tally(replace(self.space.dataset.problem, attributes=(), labels=None))

    @cached_property
    def independent(self) -> Product:
        counts = (self.count(column.cells, column.variable.size) for column in self.columns)
        return Product(tuple(map(tuple, counts)))

    @property
    def total(self) -> int:
        return int(self.tally.weight[0])

    def count(self, codes: Ints, size: int) -> BigInts:
        """Weigh the rows with each code."""
        counts: BigInts = self.tally.count(codes, size)[0]
        return counts

    def weight_within(self, index: int, cells: CellSet) -> int:
        return int(self.independent.running[index].count(cells))

    @property
    def columns(self) -> list[Column]:
        return self.space.columns

    @cached_property
    def sensitive(self) -> list[int]:
        return sorted({index for attribute in self.attributes for index in attribute.columns})

    @property
    def most_variants(self) -> int:
        """A bound on the combinations of the attributes' settings, for which none are listed."""
        return math.prod(int((attribute.groups != KEPT).sum()) for attribute in self.attributes)

    @cached_property
    def others(self) -> list[int]:
        """The columns that the model tests, but for the sensitive ones."""
        return sorted(set(self.model.tested) - set(self.sensitive))

    @cached_property
    def varying(self) -> set[int]:
        return {*self.sensitive, *self.similar}

    @cached_property
    def is_one_way(self) -> bool:
        return not all(settings.all() for side in self.allowed for settings in side)

    @cached_property
    def table(self) -> list[Floats]:
        return [column.values for column in self.columns]

    def row(self, row: int) -> Floats:
        return np.array([values[row] for values in self.table])

    def cells_of(self, rows: Rows) -> list[Ints]:
        return [column.cells_of(values) for column, values in zip(self.columns, rows, strict=True)]

    def settings_of(self, cells: list[Ints]) -> list[Ints]:
        return [attribute.settings_of(cells) for attribute in self.attributes]

    def outcomes(self, cells: list[Ints]) -> Ints:
        """Give 1 for the accepted, -1 for the refused, and 0 for those within the margin."""
        (refusing, accepting), jobs = self.models, self.options.budget.jobs
        high = favoured(accepting, cells, jobs)
        low = high if refusing is accepting else favoured(refusing, cells, jobs)
        return np.where(high, 1, np.where(low, 0, -1))

    def pair_in(self, cells: Ints) -> Pair:
        """Pick values in these cells by side and column. Similar ones lie at the near ends."""
        pair = np.array([[*map(Column.tidy, self.columns, side)] for side in cells.tolist()])
        for index, distance in self.similar.items():
            if distance is not None and cells[REFUSED, index] != cells[ACCEPTED, index]:
                (first, last) = self.columns[index].ends
                low = cells[:, index].argmin()
                pair[low, index] = last[cells[low, index]]
                pair[1 - low, index] = first[cells[1 - low, index]]
        return pair

    def may_pair(self, refused: list[Ints], accepted: list[Ints]) -> Bools:
        """Whether inputs with these settings are in different groups, and in those asked about."""
        fits, differs = np.array(True), np.array(False)
        for index, attribute in enumerate(self.attributes):
            low, high = attribute.groups[refused[index]], attribute.groups[accepted[index]]
            fits = fits & (refused[index] >= 0) & (accepted[index] >= 0)
            fits = fits & self.allowed[REFUSED][index][refused[index]]
            fits = fits & self.allowed[ACCEPTED][index][accepted[index]]
            fits = fits & ((low == KEPT) == (high == KEPT))
            differs = differs | (low != high)
        return np.asarray(fits & differs)

    def are_witnesses(self, pairs: Floats) -> Bools:
        """Whether each pair is one that the question is about, and gets the two decisions."""
        rows = pairs.reshape(-1, len(self.columns)).T
        cells = self.cells_of(rows)
        valid = holds(self.assumption, rows) & (
            self.outcomes(cells) == np.tile([-1, 1], len(pairs))
        )
        for column, values, cell in zip(self.columns, rows, cells, strict=True):
            first, last = (end[cell] for end in column.ends)
            valid &= column.is_valid[cell] & ~(values < first) & ~(values > last)
            valid &= np.isnan(values) | (np.rint(values) == values) | (not column.whole)
        settings = np.array(self.settings_of(cells))
        fits = self.may_pair([*settings[:, REFUSED::2]], [*settings[:, ACCEPTED::2]])
        for index in set(range(len(self.columns))) - set(self.sensitive):
            if (distance := self.similar.get(index, Fraction())) is not None:
                fits &= _within(pairs[:, REFUSED, index], pairs[:, ACCEPTED, index], distance)
        fits &= valid[REFUSED::2] & valid[ACCEPTED::2]
        return fits

    def group_of(self, settings: list[Ints], row: int) -> dict[str, str]:
        """Name the group of one of the rows that have these settings."""
        pairs = zip(self.attributes, settings, strict=True)
        # KEPT is -1, and so picks the last name.
        return {a.name: (*a.names, UNKNOWN_GROUP)[a.groups[chosen[row]]] for a, chosen in pairs}


def _by_side(model: Model, margin: Fraction, slacks: int) -> tuple[Model, Model]:
    slack = slacks * model.scoring.slack if isinstance(model.scoring, Sum) else 0.0
    if not (margin or slack):
        return model, model
    return _moved(model, -margin, -slack), _moved(model, margin, slack)


def _moved(model: Model, margin: Fraction, slack: float) -> Model:
    """Make the model accept only raw scores more than `margin` to the good side of its cut-off.

    A forest's raw score is its mean share of the second class, and a softmax's that class's lead.
    """
    scoring, trees = model.scoring, model.trees
    if isinstance(scoring, SoftVote):
        is_forest = scoring.lead is None
        signs = np.array([[0.0 if is_forest else -1.0], [1.0]])
        trees = tuple(replace(tree, value=tree.value @ signs) for tree in trees)
        scoring = Sum(0.0, len(trees) / 2, unit=len(trees)) if is_forest else Sum(0.0, 0.0)
    centre = scoring.cutoff if abs(scoring.cutoff) > _ZERO else 0.0
    shift = float(margin * Fraction(scoring.unit))
    cutoff = math.nextafter(centre + shift, math.inf) if model.favourable else centre - shift
    outer = max if (margin > 0) == model.favourable else min
    cutoff = outer(cutoff, scoring.cutoff) if margin else scoring.cutoff
    cutoff += slack if model.favourable else -slack
    # Compiled layouts are kept by first tree, and each cut-off needs its own.
    trees = (replace(trees[0]), *trees[1:])
    return replace(model, trees=trees, scoring=replace(scoring, cutoff=cutoff))


def alike(first: Floats, second: Floats) -> Bools:
    """Compare values, with two missing ones equal."""
    same: Bools = (first == second) | (np.isnan(first) & np.isnan(second))
    return same


def _within(first: Floats, second: Floats, distance: Fraction) -> Bools:
    close = alike(first, second)
    if distance:
        for row in np.flatnonzero(~close & ~np.isnan(first) & ~np.isnan(second)):
            close[row] = abs(as_decimal(first[row]) - as_decimal(second[row])) <= distance
    return close


def ask(dataset: Dataset, options: Options) -> PairQuestion:
    """Make the question from the options, with each column cut as finely as it needs."""
    asked, bound = options.individual, dataset.problem.attributes
    space = InputSpace(dataset, asked.dropped_level)
    blocks = list(options.reading.one_hot)
    requests = [parse_request(text, space.table, blocks) for text in options.question.sensitive]
    mains = [space.main_column(*pair) for pair in zip(bound, requests, strict=True)]
    assumption = read_condition([*options.question.given, *asked.assume], space, "--assume")
    sensitive = {*mains, *(index for attribute in bound for index in attribute.variables)}
    similar = _similar(space, options, sensitive)
    # A witness must also hold the inputs that a pipeline takes and then drops.
    for name in dataset.reading.inputs:
        space.find(name)

    for index in sensitive.difference(mains):
        # A dummy that restates an attribute has no other values, unless the model tests for them.
        variable = space.columns[index].variable
        if isinstance(variable, Numeric) and all(0 <= cut < 1 for cut in variable.cuts):
            space.columns[index] = space.columns[index].as_flag()
    fractional = _cut_finely(dataset.reading.model)
    for index, column in enumerate(space.columns):
        is_stated = column.is_flag or is_among(column.name, options.reading.as_is)
        if column.name in fractional and not is_stated:
            space.restate(index, whole=False)
        if asked.no_missing and column.has_gaps:
            assumption = All((*assumption.parts, Not(Among(index, (), or_missing=True))))
        elif asked.no_missing:
            space.restate(index, takes_missing=False)
    space.fit(assumption, sensitive)
    linked = linked_columns(assumption)
    for main, request in zip(mains, requests, strict=True):
        space.cut_groups(main, request, is_linked=main in linked)
    model = space.model()
    if asked.margin and model.kind not in ("ensemble", "rules"):
        raise InputError(
            "--margin is about the raw score of an ensemble that is read, and of this "
            f"{model.description} only the decisions are known. Leave it out."
        )
    triples = zip(bound, requests, mains, strict=True)
    attributes = tuple(cell_settings(*triple, space, model) for triple in triples)
    allowed = [_side(attributes, space, options, side) for side in ("refused", "accepted")]
    question = PairQuestion(model, space, attributes, assumption, similar, allowed, options)
    _refuse_loose_ties(question)
    return question


def _cut_finely(model: Model) -> set[str]:
    """Find the inputs that are cut twice between two whole numbers, as no whole number would be."""
    # Extra trees cut at random, also between 0 and 1.
    if "extra" in model.description.lower() or not model.trees:
        return set()
    names = set()
    for variable in (v for v in model.variables if isinstance(v, Numeric)):
        cuts = np.array([cut for cut in variable.cuts if _HAIR < cut % 1 < 1 - _HAIR])
        if ((np.diff(np.floor(cuts)) == 0) & (np.diff(cuts) > _HAIR)).any():
            names.add(variable.name)
    return names


def texts_of(options: Options, option: str) -> list[str]:
    """List an option that was given as `NAME=VALUE` texts or as a mapping."""
    if isinstance(given := getattr(options.individual, option), Mapping):
        return [f"{name}={value_text(value)}" for name, value in given.items()]
    return list(given)


def _similar(
    space: InputSpace, options: Options, sensitive: set[int]
) -> dict[int, Fraction | None]:
    similar: dict[int, Fraction | None] = {}
    for text in texts_of(options, "similar"):
        name, _, distance = (part.strip() for part in text.rpartition("="))
        if not name or not (distance == "any" or _DISTANCE.fullmatch(distance)):
            raise InputError(
                f"--similar takes a column and a distance from 0 up, as in hours=2, not {text!r}."
            )
        index, cell = space.require(name, "--similar")
        variable = space.columns[index].variable
        if index in sensitive:
            raise InputError(
                f"{name!r} is sensitive, so it already differs. Drop it from --similar."
            )
        if index in similar:
            raise InputError(f"--similar names {variable.name!r} twice. Give it once.")
        if isinstance(variable, Categorical) and (cell is not None or distance != "any"):
            raise InputError(
                f"{variable.name!r} holds categories, which have no distance. To let it differ "
                f"freely, use --similar {variable.name}=any."
            )
        similar[index] = None if distance == "any" else Fraction(distance)
    return similar


def _side(
    attributes: Sequence[CellSettings], space: InputSpace, options: Options, option: str
) -> list[Bools]:
    """Mark for each attribute the settings that one side of a one-way question allows."""
    chosen: dict[CellSettings, list[int]] = {}
    starts = "|".join(re.escape(attribute.name) for attribute in attributes)
    for text in texts_of(options, option):
        for part in re.split(f", *(?=(?:{starts})=)", text):
            found = [(a, group) for a in attributes for group in _groups_meant(a, space, part)]
            if len(found) != 1:
                hint = suggestion(
                    part, [f"{a.name}={name}" for a in attributes for name in a.names]
                )
                if not any(a.is_banded for a in attributes) and re.search(r"\w *[<>]=? *\d", part):
                    hint = "A range is a group only among bands, as in --sensitive age:25,62."
                raise InputError(f"--{option} {part!r} does not name one group. {hint}")
            chosen.setdefault(found[0][0], []).append(found[0][1])
    return [np.isin(a.groups, chosen.get(a, a.groups)) for a in attributes]


def _groups_meant(attribute: CellSettings, space: InputSpace, text: str) -> set[int]:
    """Read `sex=Female`, `age<25` or a bare value. A range also goes by any number in it."""
    start, rest = text[: len(attribute.name)], text[len(attribute.name) :].strip()
    values, column = [text], space.columns[attribute.columns[0]]
    if folded(start) == folded(attribute.name) and rest.startswith(("=", "<", ">")):
        values.append(rest.removeprefix("=").strip())
    groups: set[int | None] = set()
    for value in values:
        number = Spelling().number(value)
        if number is None or attribute.is_banded or not column.is_continuous:
            groups.update(Spelling().match([value], attribute.names))
        else:
            is_inside = attribute.cells[:, 0] == column.cells_of(np.array([number]))
            groups.update(attribute.groups[is_inside][:1].tolist())
    return {group for group in groups if group is not None and group != KEPT}


def _refuse_loose_ties(question: PairQuestion) -> None:
    """Rows show which cells of `age_scaled` go with a band of `age`, but not with each age."""
    for place, attribute in enumerate(question.attributes):
        is_narrowed = not all(side[place].all() for side in question.allowed)
        if not (is_narrowed or attribute.columns[0] in named_columns(question.assumption)):
            continue
        named = [group for group, name in enumerate(attribute.names) if name != UNKNOWN_GROUP]
        settings = attribute.cells[np.isin(attribute.groups, named)]
        for position, index in enumerate(attribute.columns[1:], 1):
            pairs = np.unique(settings[:, [0, position]], axis=0)
            if index in question.model.tested and len(pairs) > len(np.unique(settings[:, 0])):
                name = question.columns[index].name
                raise InputError(
                    f"The model reads {attribute.name!r} as {name!r}, and the table does not show "
                    "exactly which values of the two go together. To use --assume, --refused or "
                    f"--accepted on it, make {name!r} the sensitive attribute."
                )
