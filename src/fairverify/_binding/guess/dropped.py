"""One-hot blocks that may have a dropped level, all zeros, which no row of the table shows."""

from collections.abc import Sequence
from dataclasses import replace

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.blocks import DROPPED_LEVEL
from fairverify._binding.guess import as_is, is_among
from fairverify._errors import InputError, listing, suggestion
from fairverify._ir.model import Model
from fairverify._ir.variables import Categorical, Variable
from fairverify._options import Options
from fairverify._sources.names import folded
from fairverify._sources.tables.table import Table


def _lacks_zeros(variable: Categorical) -> bool:
    """Whether the model reads it as dummies, and each of its values sets one."""
    if not variable.indicators:
        return False
    is_zero_if_missing = variable.takes_missing and variable.indicators[-1] is None
    return None not in variable.indicators[: variable.unseen] and not is_zero_if_missing


def blocks_without_zeros(model: Model) -> list[Categorical]:
    """The blocks that the model tests, and in which an input of all zeros is not valid."""
    tested = (model.variables[index] for index in model.tested)
    return [each for each in tested if isinstance(each, Categorical) and _lacks_zeros(each)]


def is_stated(block: Categorical, table: Table, options: Options) -> bool:
    return is_among(_column_of(block, table), options.reading.as_is)


def assume_complete(blocks: Sequence[Categorical], table: Table, options: Options) -> Assumption:
    """That these blocks have no dropped level."""
    names = [block.name for block in blocks]
    other = Alternative(
        "an input can have none set, as after drop_first=True",
        {"dropped_level": (*options.individual.dropped_level, *names)},
    )
    what = f"Every input has one dummy set in {listing(names)}."
    stated = as_is([_column_of(block, table) for block in blocks])
    settle = f"{stated} if every level has a dummy, or else --dropped-level BLOCK"
    return Assumption("inputs", what, settle, alternatives=(other,))


def _column_of(block: Categorical, table: Table) -> str:
    """The name by which `--as-is` knows a block."""
    name = block.name.removesuffix("_*")
    return name if table.find(name) or table.under(name) else next(filter(None, block.indicators))


def with_dropped_levels(variables: Sequence[Variable], names: Sequence[str]) -> list[Variable]:
    """The variables, with a level of all zeros in each named block that has none."""
    blocks = [v.name for v in variables if isinstance(v, Categorical) and v.indicators]
    for name in names:
        if folded(name) not in map(folded, blocks):
            hint = suggestion(name, blocks) if blocks else "The model reads none, so leave it out."
            raise InputError(f"--dropped-level {name!r} is not a one-hot block. {hint}")
    wanted = set(map(folded, names))
    return [
        replace(
            variable,
            categories=(*variable.categories, DROPPED_LEVEL),
            indicators=(*variable.indicators[:-1], None, variable.indicators[-1]),
        )
        if isinstance(variable, Categorical)
        and folded(variable.name) in wanted
        and _lacks_zeros(variable)
        else variable
        for variable in variables
    ]
