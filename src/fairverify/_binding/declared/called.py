"""A model that is only called, fed with draws from a population file."""

from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._binding.called import Caller
from fairverify._binding.called_cells import cell_caller
from fairverify._binding.declared.problem import Partition
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.model import CalledModel, Model
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._options import Options
from fairverify._sources.population.file import PopulationFile
from fairverify._sources.tables.columns import ColumnBatch


def called_inputs(
    outline: Model, caller: Caller, file: PopulationFile, options: Options
) -> tuple[Model, list[Partition]]:
    """A model with one variable for each of the file's that it gets, and no cuts in its numbers."""
    names = list(dict.fromkeys(source.column for source in caller.sources.values()))
    variables, inputs = list[Variable](), list[Partition]()
    for name in names:
        levels, is_raw = tuple(file[name].levels.values()), file.is_continuous(name)
        variables.append(Numeric(name, (), True) if is_raw else Categorical(name, levels, True))
        parts = () if is_raw else (*range(len(levels)), len(levels) + 1)
        inputs.append(Partition(name, parts=parts, is_raw=is_raw))

    def frame(cells: CellColumns) -> Any:
        columns = {
            name: file.column(
                name, own.view(np.float64) if each.is_raw else own.clip(0, len(each.parts) - 1)
            )
            for name, own, each in zip(names, cells, inputs, strict=True)
        }
        return caller.frames.of(ColumnBatch(file, 0, len(cells[0]), columns))

    predictor, seed = caller.predictor, options.budget.seed
    second, classes = cell_caller(frame, len(caller.sources), predictor, seed), predictor.pair()

    def call(cells: CellColumns) -> Bools:
        found = second(cells)
        if predictor.pair() != classes and not options.question.positive:
            raise InputError(
                f"The model gives the classes {listing(predictor.classes)}. Name the favourable "
                "one with --positive."
            )
        return found

    assert isinstance(outline, CalledModel)
    return replace(outline, variables=tuple(variables), call=call), inputs
