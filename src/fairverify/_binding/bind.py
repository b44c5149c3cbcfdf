"""Binds a model, or a column in its place, to a source: its inputs, groups and outcome."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fairverify._assumptions import refuse_guesses
from fairverify._binding.dataset import Certified, Dataset, Finding, FoundBlock, ReadingNotes
from fairverify._binding.guess import groups, inputs, numbers
from fairverify._binding.guess.outcome import favourable_label, settle_outcome, vet_threshold
from fairverify._binding.guess.ties import tie_copies
from fairverify._binding.pairing import Pairing, among, open_roles
from fairverify._binding.scan import Scan, read_weights
from fairverify._binding.variables import Block
from fairverify._errors import InputError
from fairverify._ir.problem import UNKNOWN, Attribute, Problem
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options

# Each yields what it assumes or notices, in the order in which reports list that.
CHECKS: tuple[Callable[[Pairing], Iterable[Finding]], ...] = (
    inputs.vet_order,
    inputs.vet_names,
    inputs.vet_dummies,
    inputs.vet_categories,
    numbers.vet_markers,
    numbers.vet_scales,
    numbers.vet_input_codes,
    groups.vet_unknown,
    groups.vet_spellings,
    groups.vet_group_codes,
    groups.vet_given,
)


def open_pairing(data: object, options: Options, certified: Certified | None = None) -> Pairing:
    """Open a source under a question, ready for a model to be read."""
    roles = open_roles(data, options)
    findings = ReadingNotes()

    def by_position(count: int) -> list[str]:
        findings.by_position = inputs.inputs_by_position(count, roles)
        return findings.by_position

    read = replace(stated_options(options, by_position), source=roles.table)
    return Pairing(roles, options, read, findings, certified=certified)


def read_groups(pairing: Pairing, scanned: Scan) -> list[Attribute]:
    """Read the sensitive attributes for a command that has no model, and add to the findings."""
    pairing = replace(pairing, scanned=scanned)
    _check(pairing, pairing.findings)
    return [group.attribute for group in pairing.groups]


def bind(pairing: Pairing) -> Dataset:
    """Test each assumption against the rows, and stop at one that is refuted or not allowed.

    The dataset's findings start with those of the pairing, which is left as it is.
    """
    roles, options, reading = pairing.roles, pairing.options, pairing.reading
    findings = pairing.findings.copy()
    findings.guesses += reading.guesses
    _check(pairing, findings)
    attributes = tie_copies(pairing, findings)
    favourable, labels = settle_outcome(pairing, findings)
    findings.add(vet_threshold(pairing, favourable))

    model = replace(pairing.model, favourable=favourable)
    problem = Problem(
        model,
        [each.cells for each in pairing.variables],
        tuple(attributes),
        labels,
        read_weights(roles.weight, pairing.scan, options.question),
        is_counted=options.question.count is not None,
    )
    if roles.selection:
        problem = among(problem, roles.given, roles.selection.rows)

    findings.notes[:0] = [*model.notes, *roles.table.notes]
    # A model that is both read and called is checked twice.
    findings.guesses = list({(each.what, each.doubt): each for each in findings.guesses}.values())
    if pairing.certified is None:
        refuse_guesses(findings.guesses, strict=options.reading.strict)
    if options.is_other_reading:
        findings.guesses = [replace(guess, alternatives=()) for guess in findings.guesses]
    ties = {}
    for tied, group in zip(attributes, pairing.groups, strict=True):
        copies = (index for index in tied.variables if index not in group.attribute.variables)
        ties[tied.name] = tuple(model.variables[index].name for index in copies)
    sources = {each.name: pairing.sources[each.name] for each in reading.model.variables}
    blocks = (each.origin for each in pairing.variables if isinstance(each.origin, Block))
    found = tuple(FoundBlock(each.name, each.columns, each.has_dropped_level) for each in blocks)
    good = roles.label and favourable_label(model, options.question.label_positive)
    stated = roles.label, good, roles.weight, pairing.read.threshold
    return Dataset(problem, reading, roles.table, sources, found, ties, findings, *stated)


def _check(pairing: Pairing, findings: ReadingNotes) -> None:
    """Add what every check finds, and which rows have no group."""
    for check in CHECKS:
        findings.add(check(pairing))
    if not pairing.roles.table.has_rows:
        # A what-if may well leave the range of the training rows.
        findings.unseen.clear()
        findings.guesses = [replace(guess, is_refuted=False) for guess in findings.guesses]
    for group in pairing.groups:
        findings.empty[group.attribute.name] = group.empty
        findings.blanks[group.attribute.name] = group.attribute.codes == UNKNOWN


def stated_options(options: Options, otherwise: Callable[[int], Sequence[str]]) -> ReadOptions:
    """Say how to read a model. `otherwise` names its inputs, if nothing else does."""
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
