"""What is assumed in pairing a model with a population file, and what speaks against it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Assumption
from fairverify._binding.categories import MISSING_LEVELS, match_levels, value_cells
from fairverify._binding.declared.variables import QUANTILES, FileVariable, Variables
from fairverify._binding.guess import is_among
from fairverify._binding.guess.cleaned import restored_levels
from fairverify._binding.guess.markers import vet_markers
from fairverify._binding.guess.outcome import stated_class, usual_class
from fairverify._binding.guess.scale import vet_scales
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._ir.variables import Categorical, Numeric, Value
from fairverify._models.readers.reading import Reading
from fairverify._options import Question
from fairverify._sources.names import SEPARATORS, divided, folded
from fairverify._sources.tables.values import Spelling

if TYPE_CHECKING:
    from fairverify._ir.bound import Bound


@dataclass(frozen=True)
class VariableRef:
    """A variable of the file, or one level of it as a 0/1 dummy."""

    index: int
    level: str | None = None


def find_sources(
    names: Sequence[str], variables: Variables, notes: ReadingNotes
) -> list[VariableRef]:
    sources = []
    for name in names:
        index = variables.input_index(name)
        if index is not None and (own := variables[index].name) != name:
            index = None if own in names else index
            if index is not None and own.replace(" ", "_") != name:
                what = f"The input {name!r} is the variable {own!r}."
                notes.guesses.append(Assumption("inputs", what, "renaming the variable"))
        sources.append(_dummy(name, variables) if index is None else VariableRef(index))
    if absent := [name for name, source in zip(names, sources, strict=True) if source is None]:
        raise undeclared(absent, variables)
    return [source for source in sources if source]


def undeclared(names: Sequence[str], variables: Variables) -> InputError:
    return InputError(
        f"The model needs the input {listing(names)}, which {variables.file!r} does not declare. "
        f"Add it under [variables]. {suggestion(names[0], variables.names)}"
    )


def _dummy(name: str, variables: Variables) -> VariableRef | None:
    options = [
        VariableRef(index, level)
        for prefix, level in reversed(divided(name, SEPARATORS))
        if (index := variables.input_index(prefix)) is not None
        and not variables[index].is_continuous
    ]
    if len(options) > 1:
        # Of several variables, one that lists the level is preferred.
        for each in options:
            if 0 in _matches(variables[each.index], [each.level or ""]):
                return each
    return options[0] if options else None


def _matches(written: FileVariable, levels: list[str]) -> list[int | None]:
    """For each listed value, the place of its level."""
    return match_levels(list(written.levels.values()), levels, Spelling(), underscored=True)


def dummy_levels(
    levels: dict[str, str], variables: Variables, index: int, notes: ReadingNotes
) -> list[str | None]:
    """From the input of each level: the input that is 1 for each listed value, and for missing."""
    written, known = variables[index], list(levels)
    matched = _matches(written, known)
    values = [v for v, at in zip(written.levels.values(), matched, strict=True) if at is None]
    unmatched = {level: levels[level] for at, level in enumerate(known) if at not in matched}
    if restored := restored_levels(written.name, unmatched, values, notes):
        matched = _matches(written, [restored.get(level, level) for level in known])
    names = [None if at is None else levels[known[at]] for at in matched]
    spare = (levels[level] for level in MISSING_LEVELS if level in levels)
    names.append(next((name for name in spare if name not in names), None))
    texts = [level for level in known if levels[level] != names[-1]]
    _vet_markers(written, texts, notes, sets_apart=names[-1] is not None)
    unset = [name for name in levels.values() if name not in names]
    lacking = [v for v, name in zip(written.levels.values(), names, strict=False) if name is None]
    if not any(names) and len(lacking) + len(unset) > 2:
        raise undeclared(unset, variables)
    if unset:
        what = f"{listing(unset)} is always 0, as {written.name!r} has no such value."
        doubt = (
            f"{what} But the model has no input for its value {listing(lacking)}. Spell the values "
            "as the model does, or list the absent ones with weight 0."
        )
        notes.guesses.append(
            Assumption("inputs", what, "a value of weight 0", doubt if lacking else None)
        )
    elif lacking[1:]:
        notes.notes.append(
            f"The model has no input for {listing(lacking)} of {written.name!r}, so all of its "
            "dummies are 0 there."
        )
    return names


def category_cells(
    variable: Categorical, variables: Variables, index: int, notes: ReadingNotes
) -> list[int]:
    """The cell of each listed value."""
    written = variables[index]
    place, values = f"{written.name!r} in {variables.file!r}", list(written.levels.values())
    if written.is_continuous:
        raise InputError(
            f"The model reads categories from {place}, which is continuous. Give it 'values' "
            f"among {listing(variable.categories)}."
        )
    cells = value_cells(variable, values, Spelling())
    unseen = [value for value, cell in zip(values, cells, strict=True) if cell == variable.unseen]
    if unseen and variable.takes_unseen:
        notes.guesses.append(_unseen(written, unseen, variable.categories))
    _vet_markers(written, variable.categories, notes, sets_apart=variable.takes_missing)
    return cells


def _vet_markers(
    written: FileVariable, known: Sequence[Value], notes: ReadingNotes, *, sets_apart: bool
) -> None:
    """A text such as "NA" is a category to some models and missing to others, which a file that
    was written from a table cannot know. `sets_apart` is whether the model takes missing values.
    """
    is_marker, name = Spelling(untyped=True).is_missing, written.name
    own, its = ({*filter(is_marker, each)} for each in (written.levels.values(), known))
    if written.may_be_missing and (lacking := sorted(its - own)):
        what = f"The missing values of {name!r} are not the model's category {listing(lacking)}."
        advice = "If they are, write that in place of nan. If not, list it with weight 0."
    elif sets_apart and (new := sorted(own - its)):
        what = f"{listing(new)} of {name!r} is a text, not a missing value."
        advice = "If it means missing, write nan in its place. If not, give it another name."
    else:
        return
    notes.guesses.append(Assumption("inputs", what, "editing the file", f"{what} {advice}"))


def _unseen(written: FileVariable, unseen: Sequence[Value], known: Sequence[Value]) -> Assumption:
    """Where the file lacks some of the model's categories, these may be other spellings of them."""
    what = f"{listing(unseen)} of {written.name!r} is new to the model, which treats it as unknown."
    listed = {value_text(value) for value in written.levels.values()}
    absent = [each for each in map(value_text, known) if each not in listed]
    alike = {*map(folded, absent)} & {folded(value_text(value)) for value in unseen}
    doubt = (
        f"{what} It knows {listing(absent)}, which the file lacks. Spell the values as the model "
        "does, or list the absent ones with weight 0."
    )
    is_doubtful = alike or (absent and 2 * len(unseen) >= len(written.levels))
    return Assumption("inputs", what, "the model's own spelling", doubt if is_doubtful else None)


def vet_file_scales(
    model: Model, indices: Sequence[int], variables: Variables, as_is: Sequence[str]
) -> list[Assumption]:
    """`indices` has the file's variable for each of the model's.

    A what-if may well leave the training range, so nothing here is refused.
    """
    sample = {
        variable: variables[indices[at]].typical
        for at in model.tested
        if isinstance(variable := model.variables[at], Numeric)
        and not is_among(variable.name, as_is)
    }
    return [
        replace(guess, is_refuted=False, what=_of_file(guess.what), doubt=_of_file(guess.doubt))
        for guess in vet_scales(sample, QUANTILES)
    ]


def vet_file_numbers(
    reading: Reading, sources: Sequence[VariableRef], variables: Variables, as_is: Sequence[str]
) -> list[Assumption]:
    """A listed number such as -999 may have meant a missing value in training."""
    rng, settled = np.random.default_rng(0), set(reading.known_codes)
    samples: list[NDArray[Any]] = []
    for variable, source in zip(reading.model.variables, sources, strict=True):
        written = variables[source.index]
        if not isinstance(variable, Numeric):
            samples.append(rng.integers(max(len(variable.categories), 1), size=QUANTILES))
            continue
        values = written.quantiles if source.level is None else np.arange(QUANTILES) % 2.0
        samples.append(rng.permutation(values))
        if written.may_be_missing:
            samples[-1][0] = math.nan
        if is_among(written.name, as_is):
            settled.add(variable.name)
    # Inputs that are drawn apart do not fill the leaves as training did.
    guesses = vet_markers(replace(reading, trained_weights=None), samples, {}, settled)
    if reading.forgot_missing:
        return [replace(guess, is_refuted=False) for guess in guesses]
    doubt = "Write nan in its place if it meant a missing value in training."
    return [Assumption("inputs", g.what, "nan in its place", f"{g.what} {doubt}") for g in guesses]


def _of_file(text: str | None) -> str:
    return (text or "").replace("he table", "he population")


def favourable_class(reading: Reading, roles: Question, notes: ReadingNotes) -> tuple[int, bool]:
    """The index of the good class, and whether the user named it."""
    if roles.only_positive is not None:
        return stated_class(reading, roles.only_positive), True
    model = reading.model
    if roles.label_positive and reading.stores_classes:
        (named,) = Spelling().match(roles.label_positive[:1], model.classes)
        if named is not None:
            return named, True
    usual = usual_class(model)
    what = f"The favourable class is {model.classes[usual]!r}."
    notes.guesses.append(Assumption("outcome", what, "--positive"))
    return usual, False


def vet_direction(
    label: str, true_rates: Sequence["Bound | None"], false_rates: Sequence["Bound | None"]
) -> list[Assumption]:
    """A model that clearly favours the unfavourable label speaks against a guessed class."""
    pairs = zip(true_rates, false_rates, strict=True)
    contrary = [10 * (false.lower - true.upper) > 1 for true, false in pairs if true and false]
    if not (contrary and all(contrary)):
        return []
    doubt = (
        f"In every group, the model favours those whose {label!r} is unfavourable. One of the two "
        "seems upside down. Name the good class with --positive, and the good label with "
        "--label-positive."
    )
    what = "The favourable class goes with the favourable label."
    return [Assumption("outcome", what, "--positive", doubt)]
