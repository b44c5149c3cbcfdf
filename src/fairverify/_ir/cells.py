"""Sets of a variable's cells, as the bits of an integer."""

from collections.abc import Iterator, Mapping

import numpy as np

from fairverify._ir.arrays import Bools

CellSet = int
# The cells allowed for each variable, by its index. A variable that is absent is free.
Box = Mapping[int, CellSet]


def cell_set(flags: Bools) -> CellSet:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def cell_flags(cells: CellSet, size: int) -> Bools:
    packed = np.frombuffer(cells.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def overlap(first: Box, second: Box) -> dict[int, CellSet]:
    return {**first, **{index: first.get(index, cells) & cells for index, cells in second.items()}}


def runs(cells: CellSet) -> Iterator[tuple[int, int]]:
    """Each stretch of adjacent cells, as its first cell and the one after its last."""
    while cells:
        lowest = cells & -cells
        carried = cells + lowest
        yield lowest.bit_length() - 1, (carried & -carried).bit_length() - 1
        cells &= carried


def members(cells: CellSet) -> list[int]:
    return [cell for start, stop in runs(cells) for cell in range(start, stop)]
