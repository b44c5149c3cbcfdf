"""Names for the array types that cross module borders."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
# Python integers, for counts that weights can push past 64 bits.
BigInts = NDArray[np.object_]
# One array per variable, holding the cell of each row.
CellColumns = Sequence[Ints]

FLOAT32_MAX = float(np.finfo(np.float32).max)


def narrow(codes: Ints, size: int) -> Ints:
    """Store codes below `size` in the smallest type that holds them."""
    return codes.astype(np.min_scalar_type(max(size - 1, 0)), copy=False)


def rows_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Give each code that occurs, in order, with the rows that have it."""
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
