"""The groups and the label, among a population file's variables."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._binding.declared.axes import Axes
from fairverify._binding.declared.variables import Variables
from fairverify._binding.groups import band_edges, band_names
from fairverify._binding.guess import is_among
from fairverify._binding.guess.spellings import twin_groups, vet_labels
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.cells import Box, CellSet, members
from fairverify._ir.conditions import as_decimal
from fairverify._ir.declared import Axis, Bins, Cut, DeclaredSlice
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._ir.problem import Group, Rate
from fairverify._ir.variables import Value
from fairverify._limits import MAX_GROUPS
from fairverify._sources.tables.values import Spelling


@dataclass(frozen=True)
class FileAttribute:
    name: str
    index: int
    values: tuple[str, ...]
    # Between one value's cells and the next's.
    cuts: tuple[Cut, ...]

    def cells(self, axis: Axis) -> list[CellSet]:
        ends = [0, *map(axis.below, self.cuts), axis.whole >> 1]
        return [high & ~low for low, high in itertools.pairwise(ends)]


def read_sensitive(
    texts: Sequence[str], variables: Variables, as_is: Sequence[str], notes: ReadingNotes
) -> list[FileAttribute]:
    attributes = [_attribute(text, variables) for text in texts]
    if len({each.index for each in attributes}) < len(attributes):
        raise InputError("--sensitive names one variable twice. Give it once.")
    if (count := math.prod(len(each.values) for each in attributes)) > MAX_GROUPS:
        raise InputError(
            f"Too many groups: {listing(texts)} gives {count:,}, and the limit is {MAX_GROUPS:,}. "
            "Band numbers, as in --sensitive age:25,62, or use fewer attributes."
        )
    for each in attributes:
        if variables[each.index].may_be_missing:
            notes.warnings.append(f"{each.name!r} can be missing; those people are in no group.")
        if variables[each.index].is_text and not is_among(each.name, as_is):
            notes.guesses += twin_groups(each.name, each.values)
    return attributes


def _attribute(text: str, variables: Variables) -> FileAttribute:
    name, colon, bands = text.rpartition(":")
    if not colon or variables.index(text) is not None:
        name, colon = text, ""
    written = variables[index := variables.needed(name, "sensitive")]
    if colon and written.is_text:
        raise InputError(f"{name!r} holds text, so it cannot be banded. Leave out the ':'.")
    if colon:
        edges = [*map(as_decimal, band_edges(text, bands))]
    elif written.is_continuous:
        own = {law.edges[1:-1] if isinstance(law, Bins) else () for _, law in written.cases}
        if len(own) > 1 or not (edges := [*own.pop()]):
            raise InputError(
                f"{name!r} is continuous, so its groups are bands, as in --sensitive {name}:25,62."
            )
    elif written.levels:
        cuts = tuple((point, True) for point in written.levels)
        return FileAttribute(
            name, index, tuple(map(value_text, written.levels.values())), cuts[:-1]
        )
    else:
        raise InputError(f"The sensitive variable {name!r} is always missing.")
    names = band_names([*map(float, edges)])
    return FileAttribute(name, index, names, tuple((edge, False) for edge in edges))


def label_cells(
    variables: Variables,
    index: int,
    positive: Sequence[Value],
    model: Model,
    as_is: Sequence[str],
    notes: ReadingNotes,
) -> dict[Rate, CellSet]:
    """The label's cells for each rate but the positive one."""
    written = variables[index]
    name, values = written.name, list(written.levels.values())
    if written.is_continuous or not values:
        raise InputError(f"The label {name!r} must list its outcomes, as in values = [0, 1].")
    if not positive:
        classes = Spelling().match(values, model.classes)
        if None in classes:
            raise InputError(
                f"The label {name!r} holds {listing(values)}, but the model's classes are "
                f"{listing(model.classes)}. Name the favourable label with --label-positive."
            )
        good = sum(1 << cell for cell, at in enumerate(classes) if at == model.favourable)
    elif None in (cells := Spelling().match(positive, values)):
        raise InputError(
            f"--label-positive {positive[cells.index(None)]!r} is not among the values of "
            f"{name!r}: {listing(values)}."
        )
    else:
        good = sum(1 << cell for cell in range(len(values)) if cell in cells)
    if good and not is_among(name, as_is):
        labels, no_rows = [good >> cell & 1 for cell in range(len(values))], np.zeros(0, np.intp)
        notes.guesses += vet_labels(name, values, labels, no_rows, no_rows > 0)
    if len(values) - good.bit_count() > 1:
        others = [value for cell, value in enumerate(values) if not good >> cell & 1]
        notes.warnings.append(f"The labels {listing(others)} all count as unfavourable.")
    return {"true_positive": good, "false_positive": (1 << len(values)) - 1 & ~good}


def slices_of(
    attributes: Sequence[FileAttribute],
    axes: Axes,
    inputs: Sequence[tuple[int, Sequence[int]]],
    labels: dict[Rate, Box],
) -> tuple[DeclaredSlice, ...]:
    """Every combination of values, the last attribute varying fastest."""
    places = [axes.place[each.index] for each in attributes]
    cells = [each.cells(axes[each.index]) for each in attributes]
    slices = []
    for codes in itertools.product(*(range(len(each.values)) for each in attributes)):
        box = {place: own[code] for place, own, code in zip(places, cells, codes, strict=True)}
        values = {a.name: a.values[code] for a, code in zip(attributes, codes, strict=True)}
        in_model = {
            variable: sum({1 << own[cell] for cell in members(box[axis])})
            for variable, (axis, own) in enumerate(inputs)
            if axis in box and own
        }
        group = Group(codes, values, in_model)
        slices.append(DeclaredSlice(group, "positive", box))
        for rate, label in labels.items():
            both = {axis: own & box.get(axis, own) for axis, own in label.items()}
            slices.append(DeclaredSlice(group, rate, {**box, **both}))
    return tuple(slices)
