"""Compiled draws from a network: `Network.sample`, with a table that guides the look-up."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from fairverify._ir.arrays import CellColumns, Floats, Ints
from fairverify._ir.distributions import Counts, Network, running_shares
from fairverify._jit import Array, entry_point

_ROOT, _MOST_SHARED = -1, 512
# For one variable: its parent's place, its table's shape, and where its parts of the arrays start.
_STEP = np.dtype(
    [("parent", np.int64)]
    + [(name, np.uint64) for name in ("cells", "stretches", "states", "tops", "guides")]
)


@entry_point
def _look_up(
    uniform: Floats, cells: Ints, plan: Array, states: Ints, tops: Floats, guides: Ints
) -> None:
    for place in range(len(plan)):
        step = plan[place]
        parent, size, stretches = step.parent, step.cells, step.stretches
        state_of, top, guide = states[step.states :], tops[step.tops :], guides[step.guides :]
        numbers, above, drawn = uniform[place], cells[parent], cells[place]
        for row in range(len(numbers)):
            state = np.uint64(0 if parent == _ROOT else state_of[above[row]])
            number, first = numbers[row], state * size
            cell = first + guide[state * stretches + np.uint32(number * stretches)]
            # One step is common, and costs less without a branch.
            cell += np.uint64(top[cell] <= number)
            while top[cell] <= number:
                cell += np.uint64(1)
            drawn[row] = cell - first


@lru_cache(_MOST_SHARED)
def _guided(table: tuple[Counts, ...]) -> tuple[Floats, Ints]:
    """Gives each row's running shares, and the first cell in each equal stretch of [0, 1)."""
    shares = np.array([running_shares(counts) for counts in table])
    starts = np.linspace(0, 1, 2 << shares.shape[1].bit_length(), endpoint=False)
    return shares, np.array([row.searchsorted(starts, "right") for row in shares], np.uint32)


class Drawer:
    """Draws the wanted variables, and those that they depend on. The others stay in cell 0."""

    def __init__(self, network: Network, wanted: Iterable[int]) -> None:
        needed = {*wanted, *network.parents}
        self._count = len(network.parents)
        self._order = [variable for variable in network.parents_first() if variable in needed]
        places: dict[int | None, int] = {v: place for place, v in enumerate(self._order)}
        plan, starts = [], np.zeros(3, np.int64)
        parts: list[tuple[Array, ...]] = [
            (np.zeros(0, np.uint32), np.zeros(0), np.zeros(0, np.uint32))
        ]
        for variable in self._order:
            tops, guides = _guided(network.tables[variable])
            parent = places.get(network.parents[variable], _ROOT)
            plan.append((parent, tops.shape[1], guides.shape[1], *starts))
            states = np.array(network.states[variable], np.uint32)
            parts.append((states, tops.ravel(), guides.ravel()))
            starts += [*map(len, parts[-1])]
        self._tables = [np.array(plan, _STEP), *map(np.concatenate, zip(*parts, strict=True))]

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        uniform = rng.random((len(self._order), n))
        cells = np.empty(uniform.shape, np.uint32)
        _look_up(uniform, cells, *self._tables)
        drawn = dict(zip(self._order, cells, strict=True))
        unread = np.zeros(n, np.uint32)
        return [drawn.get(variable, unread) for variable in range(self._count)]
