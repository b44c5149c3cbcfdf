"""Binds a model, or a column in its place, to a source: its inputs, groups and outcome."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

from fairverify._binding.blocks import Block, named_blocks
from fairverify._binding.dataset import Dataset
from fairverify._binding.given import among, rows_meeting
from fairverify._binding.groups import bind_attribute, report_unknown, with_unknown
from fairverify._binding.guess import refuse_guesses
from fairverify._binding.guess.blocks import other_blocks
from fairverify._binding.guess.codes import lost_to_gaps, unknown_groups
from fairverify._binding.guess.fit import vet_inputs
from fairverify._binding.guess.inputs import inputs_by_position, refuse_shifted_inputs
from fairverify._binding.guess.outcome import settle_outcome
from fairverify._binding.guess.spellings import vet_groups
from fairverify._binding.guess.ties import tie_copies
from fairverify._binding.outcomes import favourable_label, read_weights
from fairverify._binding.roles import (
    open_roles,
)
from fairverify._binding.scan import Scan, Visitor, scan
from fairverify._binding.schema import Certified, ColumnRef, FoundBlock, ReadingNotes, Schema
from fairverify._binding.variables import BoundVariable, bind_variables, with_cuts
from fairverify._errors import InputError
from fairverify._files import file_name
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.problem import Attribute, Problem
from fairverify._ir.variables import Numeric, Variable
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options


class Binding:
    """A source that is open under a question, and what has been noticed so far."""

    def __init__(self, data: object, options: Options) -> None:
        self.roles, self.options = open_roles(data, options), options
        self._start()

    def afresh(self, options: Options) -> Self:
        """The same source, with nothing noticed yet."""
        other = copy(self)
        other.options = options
        other._start()
        return other

    def _start(self) -> None:
        roles, options = self.roles, self.options
        self.findings = findings = ReadingNotes(has_rows=roles.table.has_rows)
        # A model that turns out to be unreadable asks twice.
        by_position = cache(lambda count: inputs_by_position(count, roles, options, findings))
        self.read = replace(stated_options(options, by_position), source=roles.table)
        vars(self).pop("selected", None)

    def scan(
        self,
        variables: Sequence[Variable] = (),
        sources: Mapping[str, ColumnRef] = {},
        visitor: Visitor | None = None,
        also: Sequence[str] = (),
    ) -> Scan:
        """One pass over the columns that have a role or feed these variables, and any `also`."""
        roles = self.roles
        numbers = [(r.column, r.bands) for r in roles.requests if r.column and r.edges]
        coded = [*also, *(r.column for r in roles.requests if r.column and not r.edges)]
        coded += [column for column in (roles.label, roles.weight) if column is not None]
        coded += [column for block in roles.blocks.values() for column in block]
        for variable in variables:
            source = sources[variable.name]
            if isinstance(variable, Numeric) and source.level is None:
                numbers.append((source.column, variable))
            else:
                coded.append(source.column)
        scanned = scan(roles.table, numbers, coded, visitor)
        # Pooling draws from a band that has no rows, so whole numbers must not rule that band out.
        fractional = {r.column for r in roles.requests if not r.bands_hold_whole_numbers}
        read = {
            key: replace(each, whole=False) if key[0] in fractional else each
            for key, each in scanned.numbers.items()
        }
        return replace(scanned, numbers=read)

    def groups(
        self,
        scanned: Scan,
        blocks: Mapping[str, Block] | None = None,
        bound: Sequence[BoundVariable] = (),
    ) -> list[Attribute]:
        """The sensitive attributes, and where the `bound` variables read them."""
        roles, options, findings = self.roles, self.options, self.findings
        blocks = blocks or named_blocks(roles.blocks, scanned)
        attributes = [bind_attribute(r, blocks, bound, scanned, findings) for r in roles.requests]
        unknown = options.question.unknown
        attributes = with_unknown(attributes, roles.requests, roles.table, unknown, findings)
        report_unknown(attributes, findings)
        vet_groups(attributes, roles, options.reading.as_is, findings)
        for attribute, request in zip(attributes, roles.requests, strict=True):
            findings.guesses += unknown_groups(attribute, request, scanned, options)
        return attributes

    @cached_property
    def selected(self) -> Bools | None:
        """The rows that meet `--given`. A population file applies that to its people later."""
        given, table = self.options.question.given, self.roles.table
        return rows_meeting(given, table, self.findings) if given and table.has_rows else None

    def weighed(self, problem: Problem, scanned: Scan) -> Problem:
        """With the rows' weights, and with those that fail `--given` in no group."""
        question = self.options.question
        if self.roles.weight is not None:
            weights = read_weights(self.roles.weight, scanned, self.options)
            problem = replace(problem, weights=weights, is_counted=question.count is not None)
        if self.selected is None:
            return problem
        self.findings.guesses += lost_to_gaps(problem, self.findings.unmet, self.options)
        return among(problem, question.given, self.selected)

    def bind(
        self,
        reading: Reading,
        sources: Mapping[str, ColumnRef],
        certified: Certified | None = None,
        decided: Bools | Floats | None = None,
        scanned: Scan | None = None,
    ) -> tuple[Problem, Schema]:
        """Pairs a model with the rows in one pass, and tests each assumption against them.

        For a called model, `decided` has each row's chance of the second class, and `scanned` is
        the pass in which that was found.
        """
        roles, options, findings, model = self.roles, self.options, self.findings, reading.model
        if roles.table.has_rows:
            cuts = {ColumnRef(r.column): r.bands.cuts for r in roles.requests if r.column}
            model = with_cuts(model, {name: cuts.get(sources[name], ()) for name in sources})
        scanned = scanned or self.scan(model.variables, sources)
        named = named_blocks(roles.blocks, scanned)
        guessed = other_blocks(scanned, roles, options.reading.no_one_hot, findings)
        blocks, underscored = [*named.values(), *guessed], reading.spaces_as_underscores
        model, bound = bind_variables(
            model, sources, blocks, scanned, findings, underscored=underscored
        )
        cells = [each.cells for each in bound]
        refuse_shifted_inputs(Problem(model, cells), roles, findings.by_position)
        vet_inputs(reading, sources, model, bound, scanned, roles.table, options, findings)
        if not roles.table.has_rows:
            # A what-if may well leave the range of the training rows.
            findings.unseen.clear()
            findings.guesses = [replace(guess, is_refuted=False) for guess in findings.guesses]

        attributes = self.groups(scanned, named, bound)
        attributes, ties = tie_copies(
            attributes, roles, model, bound, scanned, options.reading, certified, findings
        )

        def second_class() -> Bools:
            if decided is not None:
                return decided[scanned.sampled] > 0.5
            return favoured(model, [column[scanned.sampled] for column in cells])

        favourable, labels = settle_outcome(
            reading, second_class, roles.label, scanned, options, certified, findings
        )
        model = replace(model, favourable=favourable)
        problem = self.weighed(Problem(model, cells, tuple(attributes), labels), scanned)
        origins = [each.origin for each in bound if isinstance(each.origin, Block)]
        found = tuple(FoundBlock(b.name, b.columns, b.has_dropped_level) for b in origins)
        return problem, Schema(sources, found, ties)

    def dataset(
        self, reading: Reading, problem: Problem, schema: Schema, *, refuses: bool = True
    ) -> Dataset:
        """Completes the findings, and `refuses` an assumption that is refuted or not allowed."""
        roles, options, findings = self.roles, self.options, self.findings
        findings.notes[:0] = [*reading.model.notes, *roles.table.notes]
        if refuses:
            refuse_guesses(findings.guesses, strict=options.reading.strict)
        if options.is_other_reading:
            findings.drop_alternatives()
        good = roles.label and favourable_label(problem.model, options.question.label_positive)
        outcome = roles.label, good, roles.weight, self.read.threshold
        return Dataset(problem, reading, roles.table, schema, findings, self.read, *outcome)


def named(
    dataset: Dataset,
    model: object,
    data: object,
    options: Options,
    again: Callable[[Options], Dataset],
) -> Dataset:
    """With the names of its files, and with findings of its own that a command may add to."""
    findings = dataset.findings
    # A model that is called is never shared, and goes on adding to its findings.
    if not dataset.called:
        findings = ReadingNotes(**{name: copy(own) for name, own in vars(findings).items()})
    findings.notes += options.notes
    model_name, table_name = file_name(model), file_name(data)
    return replace(
        dataset, model_name=model_name, table_name=table_name, findings=findings, again=again
    )


def stated_options(options: Options, otherwise: Callable[[int], Sequence[str]]) -> ReadOptions:
    """`otherwise` names the inputs of a model that has no names, if --features does not."""
    given, threshold = options.reading, options.question.threshold

    def name_inputs(count: int) -> Sequence[str]:
        if not given.features:
            return otherwise(count)
        if not count == len(given.features) == len(set(given.features)):
            raise InputError(f"--features needs {count} distinct names for this model.")
        return given.features

    return ReadOptions(
        trust_pickle=given.trust_pickle,
        trust_type=given.trust_type,
        threshold=None if threshold is None else float(threshold),
        missing=given.missing,
        rounds=given.rounds,
        reads_additive=options.decisions.model is None,
        categories=given.categories,
        name_inputs=name_inputs,
    )
