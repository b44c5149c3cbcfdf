"""What a reader is told: the user's options, and what it may ask about the table or file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from fairverify._binding.guess.inputs import inputs_by_position
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options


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


def read_options_of(roles: Roles, options: Options, findings: ReadingNotes) -> ReadOptions:
    # A model that turns out to be unreadable asks twice.
    @cache
    def by_position(count: int) -> Sequence[str]:
        return inputs_by_position(count, roles, options, findings)

    return replace(stated_options(options, by_position), source=roles.table)
