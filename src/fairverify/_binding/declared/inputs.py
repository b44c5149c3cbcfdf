"""Which variable of a population file feeds each input of a model, and where the model cuts it."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from fairverify._binding.declared.variables import FileVariable, Variables
from fairverify._binding.guess.declared import (
    category_cells,
    dummy_levels,
    find_sources,
    undeclared,
    vet_file_numbers,
    vet_file_scales,
)
from fairverify._binding.schema import ReadingNotes
from fairverify._binding.variables import dummy_cells, moved
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Ints
from fairverify._ir.conditions import as_decimal
from fairverify._ir.declared import Axis, Cut
from fairverify._ir.model import Model
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.readers.reading import Reading
from fairverify._options import ReadingOptions

# A float32, or the point midway between two, has no more significant bits.
_FLOAT32_BITS = 25


@dataclass(frozen=True)
class Input:
    """A variable of the bound model."""

    index: int
    # Where a number's cells meet, or else the cell of each listed value and of a missing one.
    cuts: Sequence[Cut] = ()
    cells: Sequence[int] = ()
    # Whether a called model gets the number itself.
    is_raw: bool = False

    def cells_on(self, axis: Axis) -> tuple[int, ...]:
        if self.is_raw:
            return ()
        if not self.cells:
            return axis.cells_among(self.cuts)
        # Nobody is in the axis's cell above its last value.
        return (*self.cells[:-1], self.cells[0], self.cells[-1])


def bind_inputs(
    reading: Reading, variables: Variables, options: ReadingOptions, notes: ReadingNotes
) -> tuple[Model, list[Input]]:
    """The model with one variable for each of the file's that it reads."""
    model = reading.model
    sources = find_sources([variable.name for variable in model.variables], variables, notes)
    readers = defaultdict(list)
    for at, source in enumerate(sources):
        readers[source.index].append(at)
    merged, inputs = list[Variable](), list[Input]()
    moves: dict[int, tuple[int, Ints | None]] = {}
    for index, own in readers.items():
        written = variables[index]
        direct = {
            at: _direct(model.variables[at], variables, index, reading, notes)
            for at in own
            if sources[at].level is None
        }
        if len(own) == len(direct) == 1:
            moves[own[0]] = len(merged), None
            merged.append(_whole(model.variables[own[0]], written))
            inputs.append(direct[own[0]])
            continue
        if direct:
            raise InputError(
                f"The model reads {written.name!r} through several inputs: "
                f"{listing(model.variables[at].name for at in own)}. Declare each as a variable."
            )
        dummies = {sources[at].level or "": model.variables[at].name for at in own}
        # Libraries set missing values apart with cuts a little outside 0 to 1, or near infinity.
        for each in (model.variables[at] for at in own):
            if isinstance(each, Numeric) and any(2 < abs(cut - 0.5) < 1e30 for cut in each.cuts):
                raise undeclared([each.name], variables)
        *listed, for_missing = dummy_levels(dummies, variables, index, notes)
        variable = Categorical(
            written.name,
            tuple(written.levels.values()),
            takes_missing=written.may_be_missing,
            indicators=(*listed, None, for_missing),
        )
        moves |= {at: (len(merged), dummy_cells(model.variables[at], variable)) for at in own}
        merged.append(variable)
        inputs.append(Input(index, cells=(*range(variable.unseen), variable.missing)))
    model = moved(model, merged, moves)
    if reading.decimals is None:
        notes.guesses += vet_file_scales(
            model, [each.index for each in inputs], variables, options.as_is
        )
    if options.missing is None:
        notes.guesses += vet_file_numbers(reading, sources, variables, options.as_is)
    return model, inputs


def _whole(variable: Variable, written: FileVariable) -> Variable:
    is_whole = not written.is_continuous and all(p.denominator == 1 for p in written.levels)
    return replace(variable, whole=is_whole) if isinstance(variable, Numeric) else variable


def _direct(
    variable: Variable, variables: Variables, index: int, reading: Reading, notes: ReadingNotes
) -> Input:
    written = variables[index]
    place, values = f"{written.name!r} in {variables.file!r}", list(written.levels.values())
    if isinstance(variable, Numeric):
        if written.is_text:
            raise InputError(
                f"The model reads a number from {place}, which holds {listing(values, 3)}. "
                "List the numbers that the model gets."
            )
        if (decimals := reading.decimals) is not None:
            cuts = (decimals.get((variable.name, cut), as_decimal(cut)) for cut in variable.cuts)
            return Input(index, [(cut, True) for cut in cuts])
        return Input(index, list(_real_cuts(variable.cuts, list(written.levels))))
    return Input(
        index, cells=(*category_cells(variable, variables, index, notes), variable.missing)
    )


def _real_cuts(cuts: Sequence[float], points: Sequence[Fraction]) -> Iterator[Cut]:
    """Where the model parts the real numbers, which is somewhere from each cut to the next float.

    A cast to float32 does so midway between two float32s. Listed values reach the model as floats,
    so they fall on the side of those.
    """
    floats = [*map(float, points)]
    for low in cuts:
        high = math.nextafter(low, math.inf)
        if not math.isfinite(low):
            cut = as_decimal(low), True
        elif _is_short(high) and not _is_short(low):
            cut = Fraction(high), False
        else:
            cut = Fraction(low), True
        below = bisect_right(floats, low)
        cut = max(cut, (points[below - 1], True)) if below else cut
        yield min(cut, (points[below], False)) if below < len(points) else cut


def _is_short(value: float) -> bool:
    return math.ldexp(math.frexp(value)[0], _FLOAT32_BITS).is_integer() and math.isfinite(value)
