"""What a reader is told: the user's options, and what it may ask about the table or file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from fairverify._binding.guess.inputs import inputs_by_position
from fairverify._binding.roles import Roles
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options
from fairverify._sources.tables.series import own_array, own_series

_ROWS_TRIED = 2_000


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
        categories=given.categories,
        name_inputs=name_inputs,
    )


def read_options_of(roles: Roles, options: Options, findings: ReadingNotes) -> ReadOptions:
    # A model that turns out to be unreadable asks twice.
    @cache
    def by_position(count: int) -> Sequence[str]:
        return inputs_by_position(count, roles, findings)

    find = roles.table.find_input

    @cache
    def own_column(name: str, most: int | None = None) -> object:
        column = find(name)
        return None if column is None else own_series(roles.table, column, most)

    return replace(
        stated_options(options, by_position),
        has_column=lambda name: roles.table.find(name) is not None,
        is_float32=lambda name: find(name) in roles.table.float32_columns,
        short_type=lambda name: roles.table.short_types.get(find(name) or ""),
        share_among=lambda name, known: roles.table.share_among(find(name), known),
        own_column=own_column,
        first_rows=partial(own_column, most=_ROWS_TRIED),
        array=own_array(roles.table),
        columns=roles.table.columns,
    )
