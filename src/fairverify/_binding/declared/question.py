"""Which questions a population file can answer, and the options under which it is bound."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

from fairverify._assumptions import Assumption
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ColumnRef
from fairverify._errors import InputError, listing
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._ir.variables import Categorical
from fairverify._options import Options, flag
from fairverify._options.shared import DECLARED
from fairverify._sources.population.file import PopulationFile
from fairverify._sources.tables.values import Spelling

_NO_ROWS = "has no rows to weigh. Leave it out, or pass it to `fairverify population`"
_NOT_FOR_FILES = {
    "weight": _NO_ROWS,
    "count": _NO_ROWS,
    "population": "is itself the one population. Leave it out",
    "pooled": (
        "says itself how the variables depend on the groups. Leave it out, and give each input "
        "one distribution for all groups"
    ),
    "envelope": "has no rows whose frequencies could vary. Leave it out",
}
_IS_MARKER = Spelling(untyped=True).is_missing
_REMEDY = "Write it again with `fairverify population`, or delete its line `sensitive = ...`."
_NUMBER = r"-?[\d.]+(?:e[+-]?\d+)?"


def file_options(file: PopulationFile, options: Options, *, for_rates: bool) -> Options:
    """With the file's own label, and no one-hot blocks. Rates need no copies of an attribute."""
    question, reading = options.question, replace(options.reading, one_hot={}, no_one_hot=("*",))
    is_given = {
        "weight": question.weight is not None,
        "count": question.count is not None,
        "population": set(options.population.population) - {DECLARED},
        "pooled": options.population.pooled,
        "envelope": options.export.envelope,
    }
    for name in filter(is_given.get, _NOT_FOR_FILES):
        raise InputError(f"{flag(name)} needs a table. A population file {_NOT_FOR_FILES[name]}.")
    if isinstance(question.sensitive, Mapping) or not isinstance(question.label, str | None):
        raise InputError("With a population file, name the attributes and the label as variables.")
    if not for_rates:
        return replace(options.asking(label=None, label_positive=()), reading=reading)
    label = question.label or file.record.label
    if label is not None and file[file.require(label, "label")].is_continuous:
        raise InputError(f"The label {label!r} must list its outcomes, as in values = [0, 1].")
    reading = replace(reading, same_as={}, unrelated=file.columns)
    return replace(options.asking(label=label), reading=reading)


def other_questions(file: PopulationFile, roles: Roles, options: Options) -> Iterator[Assumption]:
    """A file keeps only the links that its own question needed, so another may miss a gap."""
    record, question = file.record, options.question
    if record.sensitive is None:
        return
    foreign = [
        f"--sensitive {text}"
        for text, request in zip(question.sensitive, roles.requests, strict=True)
        if not _keeps_apart(file, request)
    ]
    if record.counted and roles.label and roles.label != file.find(record.label or ""):
        foreign.append(f"--label {roles.label}")
    elif record.counted and roles.label and len(values := [*file[roles.label].levels.values()]) > 2:
        asked, made = (Spelling().match(q.label_positive, values) for q in (question, record))
        if set(asked) != set(made):
            foreign.append(f"another --label-positive than {listing(record.label_positive)}")
    if foreign:
        what = f"{file.name} was not made for {' and '.join(foreign)}, and could hide a gap."
        yield Assumption("groups", what, "another file", f"{what} {_REMEDY}", is_refuted=True)
    # A condition picks among people whose columns the file has already made independent.
    if record.counted and (new := [text for text in question.given if text not in record.given]):
        what = f"{file.name} was not counted for --given {listing(new)}."
        yield Assumption("groups", what, "another file", f"{what} It could hide a gap. {_REMEDY}")


def _keeps_apart(file: PopulationFile, request: SensitiveSpec) -> bool:
    """Whether the groups that are asked for are those of the file, or unions of them."""
    for text in file.record.sensitive or ():
        name, _, edges = (text, "", "") if file.find(text) else text.rpartition(":")
        if (column := file.find(name)) is None:
            continue
        # The variable that `population` adds for the bands has the longest such name.
        parents = (file.columns[parent] for parent in file[column].parents)
        added = (each for each in parents if re.fullmatch(f"{re.escape(column)}(_band)+", each))
        bands = max(added, default=None) if file.record.counted else None
        if bands and not edges:
            # The first release recorded the edges only in the names of the bands.
            edges = ",".join(re.findall(_NUMBER, " ".join(map(str, file.head_values(bands)))))
        is_union = request.edges and {*map(value_text, request.edges)} <= {*edges.split(",")}
        if request.column == bands or (request.column == column and (is_union or not edges)):
            return request.column is not None
    return False


def missing_texts(
    file: PopulationFile, model: Model, sources: Mapping[str, ColumnRef]
) -> Iterator[Assumption]:
    """A text such as NA is a category to some models and missing to others. A table can serve
    both, but a file has made its choice."""
    for variable in model.variables:
        if not isinstance(variable, Categorical):
            continue
        dummies = variable.indicators
        name = sources[next(filter(None, dummies), variable.name)].column
        known = compress(variable.categories, dummies) if dummies else variable.categories
        listed, learnt = (
            {*filter(_IS_MARKER, each)} for each in (file[name].levels.values(), known)
        )
        if file[name].may_be_missing and (lacking := sorted(learnt - listed)):
            what = (
                f"The missing values of {name!r} are not the model's category {listing(lacking)}."
            )
            advice = "If they are, write that in place of nan. If not, list it with weight 0."
        elif (dummies[-1] if dummies else variable.takes_missing) and (
            new := sorted(listed - learnt)
        ):
            what = f"{listing(new)} of {name!r} is a text, not a missing value."
            advice = "If it means missing, write nan in its place. If not, give it another name."
        else:
            continue
        yield Assumption("inputs", what, "editing the file", f"{what} {advice}")
