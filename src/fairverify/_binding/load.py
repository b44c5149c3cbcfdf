"""From a table and options, with a model or a column in its place, to a `Dataset`."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import is_among, refuse_guesses
from fairverify._binding.bind import bind, open_pairing, stated_options
from fairverify._binding.comparison import compare_with_predict
from fairverify._binding.dataset import Certified, ColumnRef, Dataset
from fairverify._binding.declared.problem import declared, file_options, other_questions
from fairverify._binding.guess.inputs import find_sources
from fairverify._binding.guess.outcome import as_class
from fairverify._binding.pairing import Pairing, Roles, require_sensitive
from fairverify._binding.scan import Scan
from fairverify._errors import Disagreement, InputError, Unreadable, listing
from fairverify._files import file_name, is_population_file
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.variables import Numeric, Value
from fairverify._models.readers.called import opaque_object
from fairverify._models.readers.load import library_model, open_model, read_model
from fairverify._models.readers.reading import OpaqueModel, Reading, numbered_inputs
from fairverify._options import Options
from fairverify._options.shared import LIMITS
from fairverify._sources.names import plain
from fairverify._sources.population.file import PopulationFile
from fairverify._sources.population.reading import read_population
from fairverify._sources.tables.opening import AnyInputs, reusable
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling, as_value

if TYPE_CHECKING:
    from fairverify._binding.called import Caller

# Squares of scores are added up in floats.
_LARGEST_SCORE = 1e100
_FIRST_VALUES = 200


def load(
    model: object,
    data: object,
    options: Options,
    *,
    needs_groups: bool = True,
    certified: Certified | None = None,
    may_call: bool = False,
    rebuilds: bool = False,
    rowless: bool = False,
    declares: bool = False,
) -> Dataset:
    """Bind a model to a source. With `may_call`, one that cannot be read is called on the rows.

    `rebuilds` keeps all its inputs in memory, so that it can be asked about other rows too.
    `rowless` takes a population file or None for a table, and gives stand-in rows. `declares`
    takes a population file, and gives its exact problem too.
    """
    if needs_groups:
        require_sensitive(options)
    data = reusable(data)
    again = partial(load, model, data, needs_groups=needs_groups, certified=certified)
    again = partial(again, may_call=may_call, rebuilds=rebuilds, rowless=rowless, declares=declares)
    # The parts of a review share a model that was read. One that is called keeps state, as a
    # random one does, so each part calls its own.
    shared = options.loads
    key = "" if shared is None else _binding_key(options)
    earlier = cast(Dataset | None, shared.get(key) if shared else None)
    # A command that needs only the rows' decisions calls an additive model, in a review too.
    if earlier and not (earlier.reading.terms and options.decisions.model is not None):
        dataset = earlier
    elif data is None and rowless:
        dataset = _without_table(model, options)
    elif is_population_file(data) and (rowless or declares):
        file = read_population(data, options.reading.na)
        pairing = open_pairing(file, file_options(file, options, for_rates=declares), certified)
        foreign = [*other_questions(file, pairing.roles, pairing.options)] if declares else []
        refuse_guesses([] if certified else foreign, strict=False)
        dataset = _opened(model, pairing, may_call=may_call, rebuilds=True)
        dataset.findings.guesses += foreign
        dataset = declared(dataset, pairing.roles.requests, options) if declares else dataset
    else:
        pairing = open_pairing(data, options, certified)
        dataset = _opened(model, pairing, may_call=may_call, rebuilds=rebuilds)
        if shared is not None and not dataset.called:
            shared[key] = dataset
    return _named(dataset, model, data, options, again)


def _binding_key(options: Options) -> str:
    """Spell out the options that a load depends on. It does not look at the limits."""
    asked = {name: value for name, value in vars(options.question).items() if name not in LIMITS}
    return repr((asked, options.reading, options.is_other_reading))


def load_black_box(model: object, data: object, options: Options) -> Dataset:
    """Bind any model as one to call. It is not asked yet, so its classes stand for any two."""
    require_sensitive(options)
    pairing = open_pairing(data := reusable(data), options)
    dataset = _caller(open_model(model, pairing.read, reads_objects=False), pairing).black_box()
    return _named(dataset, model, data, options, partial(load_black_box, model, data))


def _without_table(model: object, options: Options) -> Dataset:
    """Bind a model to rows that are made from itself, and so can speak against nothing."""
    try:
        reading = read_model(model, stated_options(options, numbered_inputs))
    except Unreadable as error:
        raise Unreadable(f"{error} To call such a model, give a table too.") from error
    table, stated = AnyInputs(reading.model.variables), options.reading
    for name in {*stated.one_hot, *(n for n in options.question.sensitive if not table.find(n))}:
        members = [table.require(column, "one-hot") for column in stated.one_hot.get(name, ())]
        table.make_one_hot(members or table.under(name))
    unrelated = [name for name in table.columns if not is_among(name, list(stated.same_as))]
    settled = ("*", "threshold") if "threshold" in stated.as_is else ("*",)
    stated = replace(stated, as_is=settled, no_one_hot=("*",), unrelated=tuple(unrelated))
    return _with_trees(model, reading, open_pairing(table, replace(options, reading=stated)))


def _opened(model: object, pairing: Pairing, *, may_call: bool, rebuilds: bool) -> Dataset:
    """Open a model, and bind it by its trees or by calling it."""
    try:
        opened = (open_model if may_call else read_model)(model, pairing.read)
    except Unreadable as error:
        advice = "`exact`, `audit`, `individual` and `probe` call such a model instead."
        if may_call:
            raise
        raise Unreadable(f"{error} This command needs its trees. {advice}") from error
    if isinstance(reading := opened, Reading):
        try:
            return _with_trees(model, reading, pairing)
        except Disagreement as error:
            if not may_call:
                raise
            pairing.findings.warnings.append(f"{error} The model was called instead.")
        opened = opaque_object(reading.estimator, pairing.read)
        opened.reason = "FairVerify's reading of it DIFFERS from its own predict: see the warning."
        opened.sha256 = reading.sha256
    if isinstance(table := pairing.roles.table, PopulationFile):
        pairing = replace(pairing, roles=replace(pairing.roles, table=table.only_likely()))
    return _caller(opened, pairing).dataset(rebuilds=rebuilds)


def _with_trees(model: object, reading: Reading, pairing: Pairing) -> Dataset:
    """Bind a model that was read, and compare that with the live estimator if there is one."""
    roles, live = pairing.roles, model if reading.estimator is None else reading.estimator
    sources = find_sources([variable.name for variable in reading.model.variables], roles)
    # Among inputs that were taken by position, text is a sign of the wrong column.
    if reading.model.splits and not pairing.findings.by_position:
        roles.table.stand_ins.update(_stand_ins(reading.model, sources, roles))

    def scores() -> NDArray[Any] | None:
        """Call for them, since trees keep only what decides. A file's library may be absent."""
        with suppress(InputError):
            return _caller(library_model(live, pairing.read), pairing).scores()
        return None

    dataset = replace(bind(replace(pairing, reading=reading, sources=sources)), scores=scores)
    if reading.estimator is None:
        return dataset
    if not any(term.positions for term in reading.terms):
        return replace(dataset, reading_check=compare_with_predict(dataset))
    from fairverify._binding.called import vet_linear

    return replace(dataset, reading_check=vet_linear(dataset, pairing))


def _caller(model: OpaqueModel | Reading, pairing: Pairing) -> "Caller":
    # Imported here so that a model that is read does not pay for pandas.
    from fairverify._binding.called import Caller

    return Caller(model, pairing)


def _stand_ins(model: Model, sources: Mapping[str, ColumnRef], roles: Roles) -> dict[str, float]:
    """Give each numeric input that nothing depends on a value that the model accepts."""
    used = {sources[model.variables[index].name].column for index in model.tested}
    used.update(request.column for request in roles.requests if request.column)
    return {
        column: math.nan if variable.takes_missing else 1.0
        for variable in model.variables
        if isinstance(variable, Numeric) and (column := sources[variable.name].column) not in used
    }


def _named(
    dataset: Dataset,
    model: object,
    data: object,
    options: Options,
    again: Callable[[Options], Dataset],
) -> Dataset:
    """Add the names of its files, and give it findings of its own that a command may add to."""
    findings = dataset.findings.copy()
    findings.notes += options.notes
    model_name = file_name(model)
    table_name = file_name(data)
    return replace(
        dataset, model_name=model_name, table_name=table_name, findings=findings, again=again
    )


def load_recorded(data: object, options: Options) -> Dataset:
    """Load it. Its `scores` are the numbers as written, and its `chances` the good decisions."""
    pairing = open_pairing(data := reusable(data), options)
    table, column, source = pairing.roles.table, pairing.roles.recorded, options.decisions
    assert column is not None
    classes: tuple[Value, Value] = (0, 1)
    if source.decisions is None:
        kind = "amount" if source.scores is None else "score"
        # Controls are read in the same pass, since parsing the table is most of the work.
        controls = filter(None, map(table.find, options.audit.control))
        floats = [column, *(name for name in controls if _holds_numbers(table, name))]
        scanned = pairing.roles.scan(floats=floats)
        dtype = "float32" if column in table.float32_columns else "float64"
        scores = values = scanned.floats[column].astype(dtype, copy=False)
    else:
        kind, scanned, scores = "decision", pairing.roles.scan(also=[column]), None
        values, classes = _read_decisions(scanned, column, pairing)
    refuse_gaps(table, column, kind, values, pairing.roles.selected)

    model = RecordedModel(f"the {kind}s in the column {column!r}", classes, (), column=column)
    merits = -values if options.question.lower_is_better else values
    dataset = bind(replace(pairing, reading=Reading(model, ()), decided=merits, scanned=scanned))
    # The column stands as a variable, by which messages can name it.
    model = replace(model, variables=(Numeric(column, ()),))
    problem = replace(dataset.problem, model=model, chances=(values == 1) & (scores is None))
    dataset = replace(
        dataset, problem=problem, threshold=None, scores=lambda: scores, numbers=scanned.floats
    )
    return _named(dataset, None, data, options, partial(load_recorded, data))


def _read_decisions(
    scanned: Scan, column: str, pairing: Pairing
) -> tuple[Floats, tuple[Value, Value]]:
    """Give each row 1 for a good decision, 0 for another or NaN, and name the two kinds."""
    coded, spelling = scanned.coded[column], scanned.table.spelling
    stated, selected = pairing.options.question.positive, pairing.roles.selected
    keys = [_key(value, spelling) for value in coded.values]
    codes = range(len(keys)) if selected is None else np.unique(coded.codes[selected]).tolist()
    held = {keys[code]: str(coded.values[code]) for code in codes if keys[code] is not None}
    wanted = {_key(value, Spelling()): value for value in stated or [1]}
    # A column of nothing but refusals is a result. Otherwise each favourable decision must occur.
    is_all_refused = len(held) < 2 and (stated or set(held) <= {0})
    absent = [value for key, value in wanted.items() if key not in keys and not is_all_refused]
    if absent or (not stated and len(held) > 2):
        lacking = f"--positive {absent[0]!r} never occurs. " if stated else ""
        raise InputError(
            f"{lacking}The decision column {column!r} holds {listing(held.values())}. Name the "
            "favourable decision with --positive or, if these are scores, use --scores."
        )
    others = [value for key, value in held.items() if key not in wanted]
    if len(others) > 1:
        pairing.findings.warnings += [f"The decisions {listing(others)} all count as unfavourable."]
    bad = as_class(others[0], spelling) if len(others) == 1 else int(0 in wanted)
    good = as_class(" or ".join(sorted(map(str, wanted.values()))), Spelling())
    of_value = np.array([np.nan if key is None else key in wanted for key in keys], np.float64)
    return of_value[coded.codes], (bad, good)


def _key(value: Value | None, spelling: Spelling) -> Value | None:
    """Give the same key for `Yes` and `yes`, and for `1`, `1.0` and `True`. None if missing."""
    if value is None or not spelling.is_answer(value):
        return None
    return plain(key) if isinstance(key := as_class(value, spelling), str) else key


def _holds_numbers(table: Table, column: str) -> bool:
    """Whether most of its first values are numbers, so that text among them is a mistake."""
    first = np.asarray(table.head().stored(column)[:_FIRST_VALUES]).tolist()
    numbers = [table.spelling.number(as_value(cell)) for cell in first]
    return numbers.count(None) < sum(number == number for number in numbers if number is not None)


def refuse_gaps(
    table: Table, column: str, kind: str, values: Floats, selected: Bools | None
) -> None:
    """Stop at a row without a value. Leaving it out could hide those turned away unscored."""
    is_given = np.abs(values, dtype=np.float64) <= _LARGEST_SCORE
    lacking = ~is_given if selected is None else selected & ~is_given
    if lacking.any():
        row = int(lacking.argmax())
        found = "has no value" if np.isnan(values[row]) else f"holds {values[row]}"
        needed = kind if kind == "decision" else "number of ordinary size"
        raise InputError(
            f"{table.place(row)}: the {kind} column {column!r} {found}. Every row needs a {needed}."
            " Fill it in, or leave such rows out with --given."
        )
