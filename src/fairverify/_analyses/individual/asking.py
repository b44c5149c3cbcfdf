"""From options to a PairQuestion, and what a verdict on it covers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fairverify._analyses.individual.question import PairQuestion
from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import SensitiveSpec, parse_request
from fairverify._binding.guess import is_among
from fairverify._binding.guess.dropped import with_dropped_levels
from fairverify._binding.guess.lookalikes import refuse_detached
from fairverify._binding.space import InputSpace, fit_space
from fairverify._binding.variants import CellSettings, cell_settings, group_cuts, own_column
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.arrays import Bools
from fairverify._ir.conditions import All, Among, Not, holds, linked_columns, named_columns
from fairverify._ir.describe import value_text
from fairverify._ir.model import CalledModel
from fairverify._ir.variables import Categorical, Numeric
from fairverify._ir.variants import KEPT, UNKNOWN_GROUP
from fairverify._options import Options, flag
from fairverify._report.text import counted
from fairverify._sources.conditions import read_condition
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling

# Scalers and float32 leave a cut this near to the whole number at which it was made.
_HAIR = 1e-3
_DISTANCE = re.compile(r"(\d{1,99}(\.\d{0,99})?|\.\d{1,99})(e[+-]?\d{1,2})?|\d{1,99}/[1-9]\d{0,99}")


def ask(dataset: Dataset, options: Options) -> PairQuestion:
    dropped = options.individual.dropped_level
    space = InputSpace(dataset, with_dropped_levels(dataset.problem.model.variables, dropped))
    bound = dataset.problem.attributes
    requests = _requests(space, options)
    mains = [own_column(*each, space) for each in zip(bound, requests, strict=True)]
    assumption = read_condition(_assumed(options), space, "--assume")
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
    for index, column in enumerate(space.columns):
        is_stated = column.is_flag or is_among(column.name, options.reading.as_is)
        if not is_stated and _cuts_show_fractions(dataset, column.name):
            space.restate(index, whole=False)
        if options.individual.no_missing and column.has_gaps:
            assumption = All((*assumption.parts, Not(Among(index, (), or_missing=True))))
        elif options.individual.no_missing:
            space.restate(index, takes_missing=False)
    refuse_detached(space, named_columns(assumption) - sensitive)
    fit_space(space, assumption, kept=sensitive)
    linked = linked_columns(assumption)
    for main, request in zip(mains, requests, strict=True):
        space.cut(main, group_cuts(space.columns[main], request, is_linked=main in linked))
    model = space.model()
    attributes = tuple(
        cell_settings(*each, space, model) for each in zip(bound, requests, mains, strict=True)
    )
    allowed = tuple(_side(attributes, space, options, option) for option in ("refused", "accepted"))
    margin, jobs = options.individual.margin, options.budget.jobs
    if margin and model.kind not in ("ensemble", "rules"):
        raise InputError(
            "--margin is about the raw score of an ensemble that is read, and of this "
            f"{model.description} only the decisions are known. Leave it out."
        )
    question = PairQuestion(model, space, attributes, assumption, similar, allowed, margin, jobs)
    _refuse_loose_ties(question, named_columns(assumption))
    return question


def _assumed(options: Options) -> list[str]:
    return [*options.question.given, *options.individual.assume]


def _cuts_show_fractions(dataset: Dataset, name: str) -> bool:
    """Whether the model cuts a column twice between two whole numbers, as none of those would."""
    model = dataset.reading.model
    # Extra trees cut at random, also between 0 and 1.
    if "extra" in model.description.lower() or not model.trees:
        return False
    found = [v.cuts for v in model.variables if v.name == name and isinstance(v, Numeric)]
    cuts = np.array([cut for cuts in found for cut in cuts if _HAIR < cut % 1 < 1 - _HAIR])
    return bool(((np.diff(np.floor(cuts)) == 0) & (np.diff(cuts) > _HAIR)).any())


def settings_of_option(options: Options, option: str) -> list[str]:
    """An option given as `NAME=VALUE` texts or as a mapping."""
    if isinstance(given := getattr(options.individual, option), Mapping):
        return [f"{name}={value_text(value)}" for name, value in given.items()]
    return list(given)


def _requests(space: InputSpace, options: Options) -> list[SensitiveSpec]:
    declared = list(options.reading.one_hot)
    return [parse_request(text, space.table, declared) for text in options.question.sensitive]


def _similar(
    space: InputSpace, options: Options, sensitive: set[int]
) -> dict[int, Fraction | None]:
    similar: dict[int, Fraction | None] = {}
    for text in settings_of_option(options, "similar"):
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
) -> tuple[Bools, ...]:
    """For each attribute, the settings that one side of a one-way question allows."""
    chosen: dict[int, list[int]] = {}
    starts = "|".join(re.escape(attribute.name) for attribute in attributes)
    for text in settings_of_option(options, option):
        for part in re.split(f", *(?=(?:{starts})=)", text):
            index, group = _group(attributes, space, part, flag(option))
            chosen.setdefault(index, []).append(group)
    return tuple(
        np.isin(attribute.groups, chosen[index])
        if index in chosen
        else np.ones(len(attribute.groups), np.bool_)
        for index, attribute in enumerate(attributes)
    )


def _group(
    attributes: Sequence[CellSettings], space: InputSpace, text: str, option: str
) -> tuple[int, int]:
    """The attribute and group meant by `sex=Female`, `age<25`, or a value that only one has."""
    readings = [(index, text) for index in range(len(attributes))]
    for index, attribute in enumerate(attributes):
        if folded(text[: len(attribute.name)]) == folded(attribute.name):
            rest = text[len(attribute.name) :].strip()
            if rest.startswith(("=", "<", ">")):
                readings.append((index, rest.removeprefix("=").strip()))
    found = {
        (index, group)
        for index, value in readings
        if (group := _group_named(attributes[index], space, value)) is not None
    }
    if len(found) != 1:
        known = [f"{attribute.name}={name}" for attribute in attributes for name in attribute.names]
        hint = suggestion(text, known)
        if not any(each.is_banded for each in attributes) and re.search(r"\w *[<>]=? *\d", text):
            hint = "A range is a group only among bands, as in --sensitive age:25,62."
        raise InputError(f"{option} {text!r} does not name one group. {hint}")
    return found.pop()


def _group_named(attribute: CellSettings, space: InputSpace, value: str) -> int | None:
    """A group that is a range of numbers also goes by any number in it."""
    column, number = space.columns[attribute.columns[0]], Spelling().number(value)
    if number is None or attribute.is_banded or not column.is_continuous:
        return Spelling().match([value], attribute.names)[0]
    groups = attribute.groups[attribute.cells[:, 0] == column.cells_of(np.array([number]))]
    return int(groups[0]) if len(groups) and groups[0] != KEPT else None


@dataclass(frozen=True)
class Scope:
    """What was asked, and what the inputs ranged over."""

    assume: list[str]
    similar: list[str]
    refused: list[str]
    accepted: list[str]
    # By attribute: the groups compared, and how many trees test it.
    groups: dict[str, list[str]]
    trees_reading: dict[str, int]
    # By column: the values that it takes.
    domains: dict[str, str]
    rows_outside_assumptions: int
    # The attributes for which only a move to another band counts.
    banded: list[str]
    margin: float
    no_missing: bool
    # The one-hot blocks for which a proof leaves out the input of all zeros.
    zeros_not_covered: list[str]


def scope_of(question: PairQuestion, options: Options) -> Scope:
    attributes, outside = question.attributes, ~holds(question.assumption, question.table)
    return Scope(
        _assumed(options),
        settings_of_option(options, "similar"),
        settings_of_option(options, "refused"),
        settings_of_option(options, "accepted"),
        groups={attribute.name: list(attribute.names) for attribute in attributes},
        trees_reading={each.name: _readers(question, each) for each in attributes},
        domains={column.name: _domain(question, at) for at, column in enumerate(question.columns)},
        rows_outside_assumptions=int(outside.sum()) if question.space.table.has_rows else 0,
        banded=[attribute.name for attribute in attributes if attribute.is_banded],
        margin=float(question.margin),
        no_missing=options.individual.no_missing,
        zeros_not_covered=[],
    )


def _readers(question: PairQuestion, attribute: CellSettings) -> int:
    """A called model counts as one tree, which reads all that it is given."""
    if (dataset := question.space.dataset).called:
        return int(min(attribute.columns) < len(dataset.problem.model.variables))
    reads = np.array([*(s.variable in attribute.columns for s in question.model.splits), False])
    return sum(bool(reads[tree.split].any()) for tree in question.model.trees)


def scope_notes(question: PairQuestion, scope: Scope) -> list[str]:
    notes = []
    if unread := [name for name, trees in scope.trees_reading.items() if not trees]:
        notes.append(
            f"The model never reads {' or '.join(unread)} (fairness through unawareness). That "
            "says nothing about proxies: see `fairverify exact` and `fairverify proxies`."
        )
    for attribute in question.attributes:
        name = attribute.name
        others = sorted({question.columns[index].name for index in attribute.columns[1:]} - {name})
        if others:
            notes.append(f"Read as restating {name}, and changed with it: {listing(others)}.")
    if outside := scope.rows_outside_assumptions:
        notes.append(
            f"The assumptions rule out {counted(outside, 'row')} of the table. They stay in the "
            "population, and count as not treated differently."
        )
    if not question.space.table.has_rows:
        notes.append("No rows show whether another input restates an attribute; --same-as says so.")
    if question.similar and question.space.table.has_rows:
        notes.append("The row count, the share and the regions change only sensitive attributes.")
    kept = [t.name for t in question.attributes if KEPT in t.groups and t.name not in unread]
    if kept and not isinstance(question.model, CalledModel):
        notes.append(
            f"A missing {' or '.join(kept)} is not compared with any group: the table has none, "
            "and the model does not test for one."
        )
    return notes


def _domain(question: PairQuestion, index: int) -> str:
    variable = question.columns[index].variable
    attribute = next((each for each in question.attributes if each.columns[0] == index), None)
    if attribute and attribute.is_coded:
        values = counted(len(attribute.names), "code")
    elif isinstance(variable, Categorical):
        values = counted(len(variable.categories), "known category", "known categories")
    elif question.columns[index].is_flag:
        values = "0 or 1"
    else:
        values = "any whole number" if variable.whole else "any number"
    is_kept = attribute is not None and KEPT in attribute.groups
    return f"{values}, or missing" if variable.takes_missing and not is_kept else values


def _refuse_loose_ties(question: PairQuestion, assumed: Collection[int]) -> None:
    """Rows show which cells of `age_scaled` go with a band of `age`, but not with each age."""
    for place, attribute in enumerate(question.attributes):
        is_narrowed = not all(side[place].all() for side in question.allowed)
        if not (is_narrowed or attribute.columns[0] in assumed):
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
