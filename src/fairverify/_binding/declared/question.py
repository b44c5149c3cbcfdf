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
from fairverify._ir.variables import Categorical, Variable
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._sources.population.file import FileVariable, PopulationFile
from fairverify._sources.tables.values import Spelling

_IS_MARKER = Spelling(untyped=True).is_missing
_REMEDY = "Write it again with `fairverify population`, or delete its line `sensitive = ...`."
_NUMBER = r"-?[\d.]+(?:e[+-]?\d+)?"


def file_options(file: PopulationFile, options: Options, *, for_rates: bool) -> Options:
    """Adds what the file records, and rules out one-hot blocks. Rates need no copies."""
    question, reading = options.question, replace(options.reading, one_hot={}, no_one_hot=("*",))
    needing_rows = {
        "--weight": question.weight is not None,
        "--count": question.count is not None,
        "--population": set(options.population.population) - {DECLARED},
        "--pooled": options.population.pooled,
        "--envelope": options.export.envelope,
    }
    for flag in filter(needing_rows.get, needing_rows):
        raise InputError(
            f"{flag} needs a table. A population file has no rows, and says itself how people are "
            "drawn. Leave it out, and edit the file or write another."
        )
    options = options.asking(unknown=question.unknown or tuple(file.record.unknown))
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
    # A condition picks among people whose columns the file has already made independent. So does
    # a code for unknown within a band.
    new = [f"--given {text!r}" for text in question.given if text not in record.given]
    if any(request.edges for request in roles.requests):
        codes = (text for text in question.unknown if re.fullmatch(f"(.*=)? *{_NUMBER}", text))
        new += [f"--unknown {text}" for text in codes if text not in record.unknown]
    if record.counted and new:
        what = f"{file.name} was not counted for {' and '.join(new)}."
        yield Assumption("groups", what, "another file", f"{what} It could hide a gap. {_REMEDY}")


def _keeps_apart(file: PopulationFile, request: SensitiveSpec) -> bool:
    """Whether the groups that are asked for are those of the file, or unions of them."""
    for text in file.record.sensitive or ():
        name, _, edges = (text, "", "") if file.find(text) else text.rpartition(":")
        if (column := file.find(name)) is None:
            continue
        # The variable that `population` adds for the bands has the longest such name.
        parents = (file.columns[parent] for parent in file[column].parents)
        added = filter(re.compile(f"{re.escape(column)}(_band)+").fullmatch, parents)
        bands = max(added, default=None) if file.record.counted else None
        if bands and not edges:
            # The first release recorded the edges only in the names of the bands.
            edges = ",".join(re.findall(_NUMBER, " ".join(map(str, file.head_values(bands)))))
        is_union = request.edges and {*map(value_text, request.edges)} <= {*edges.split(",")}
        if request.column == bands or (request.column == column and (is_union or not edges)):
            return request.column is not None
    return False


def written_as(
    variable: Variable, file: PopulationFile, sources: Mapping[str, ColumnRef]
) -> FileVariable:
    """Finds the file's variable behind one of the model's, which may be a block of dummies."""
    dummies = variable.indicators if isinstance(variable, Categorical) else ()
    return file[sources[next(filter(None, dummies), variable.name)].column]


def missing_texts(
    file: PopulationFile, model: Model, sources: Mapping[str, ColumnRef]
) -> Iterator[Assumption]:
    """Doubts a text such as NA that only one of the file and the model takes as missing."""
    for variable in (v for v in model.variables if isinstance(v, Categorical)):
        written, dummies = written_as(variable, file, sources), variable.indicators
        known = compress(variable.categories, dummies) if dummies else variable.categories
        listed, learnt = (
            {*filter(_IS_MARKER, written.levels.values())},
            {*filter(_IS_MARKER, known)},
        )
        takes_missing = dummies[-1] if dummies else variable.takes_missing
        if written.may_be_missing and (texts := sorted(learnt - listed)):
            what = f"The missing values of {written.name!r} are not the category {listing(texts)}."
            advice = "If they are, write that in place of nan. If not, list it with weight 0."
        elif takes_missing and (texts := sorted(listed - learnt)):
            what = f"{listing(texts)} of {written.name!r} is a text, not a missing value."
            advice = "If it means missing, write nan in its place. If not, give it another name."
        else:
            continue
        yield Assumption("inputs", what, "editing the file", f"{what} {advice}")
