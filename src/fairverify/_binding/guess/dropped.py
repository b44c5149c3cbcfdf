"""One-hot blocks that may have a dropped level, all zeros, which no row of the table shows."""

from collections.abc import Sequence
from dataclasses import replace

from fairverify._binding.blocks import DROPPED_LEVEL
from fairverify._errors import InputError, suggestion
from fairverify._ir.variables import Categorical, Variable
from fairverify._sources.names import folded


def lacks_zeros(variable: Variable) -> bool:
    """Whether the model reads it as dummies, and each of its values sets one."""
    if not isinstance(variable, Categorical) or not variable.indicators:
        return False
    is_zero_if_missing = variable.takes_missing and variable.indicators[-1] is None
    return None not in variable.indicators[: variable.unseen] and not is_zero_if_missing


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
        and lacks_zeros(variable)
        else variable
        for variable in variables
    ]
