"""Compiled draws from a product or a network: `cells_at`, with a table that guides the look-up."""

from collections.abc import Iterable

import numpy as np

from fairverify._ir.arrays import CellColumns, Floats, Ints
from fairverify._ir.distributions import Counts, Network, Product, running_shares
from fairverify._jit import entry_point

Lookups = dict[tuple[Counts, ...], tuple[Floats, Ints]]
_ROOT, _MOST_SHARED = -1, 2_000
_1 = np.uint64(1)


@entry_point
def _look_up(
    uniform: Floats, plan: Ints, states: Ints, tops: Floats, guides: Ints, cells: Ints
) -> None:
    """A guide names the first cell that a number in each equal stretch of [0, 1) can give."""
    for place in range(len(plan)):
        parent, size, stretches = (
            plan[place, 0],
            np.uint64(plan[place, 1]),
            np.uint64(plan[place, 2]),
        )
        state_of, top, guide = (
            states[plan[place, 3] :],
            tops[plan[place, 4] :],
            guides[plan[place, 5] :],
        )
        numbers, above, drawn = uniform[place], cells[parent], cells[place]
        for row in range(len(numbers)):
            state = np.uint64(0 if parent == _ROOT else state_of[above[row]])
            number, first = numbers[row], state * size
            cell = first + guide[state * stretches + np.uint32(number * stretches)]
            # One step is common, and costs less without a branch.
            cell += np.uint64(top[cell] <= number)
            while top[cell] <= number:
                cell += _1
            drawn[row] = cell - first


def _lookup(table: tuple[Counts, ...]) -> tuple[Floats, Ints]:
    shares = np.array([running_shares(counts) for counts in table])
    stretches = 2 << shares.shape[1].bit_length()
    starts = np.arange(stretches) / stretches
    return shares, np.array([row.searchsorted(starts, "right") for row in shares], np.uint32)


class Drawer:
    """Draws the wanted variables, and those that they depend on. The others stay in cell 0."""

    def __init__(
        self, distribution: Product | Network, wanted: Iterable[int], shared: Lookups
    ) -> None:
        """Distributions often have tables in common, whose look-ups are kept in `shared`."""
        network = distribution.as_network()
        self._count = len(network.parents)
        needed = {*wanted, *network.parents}
        order = [variable for variable in network.parents_first() if variable in needed]
        self._places = {variable: at for at, variable in enumerate(order)}
        none: Ints = np.zeros(0, np.uint32)
        plan, states, tops, guides = [], [none], [np.zeros(0)], [none]
        starts = np.zeros(3, np.int64)
        for variable in order:
            table = network.tables[variable]
            if (lookup := shared.get(table)) is None:
                if len(shared) > _MOST_SHARED:
                    shared.clear()
                lookup = shared[table] = _lookup(table)
            shares, guide = lookup
            parent, rows = network.parents[variable], np.array(network.states[variable], np.uint32)
            # The kernel checks no bounds.
            if parent is not None and (
                len(rows) != len(network.tables[parent][0]) or rows.max() >= len(shares)
            ):
                raise ValueError("A network's states do not fit its tables.")
            above = _ROOT if parent is None else self._places[parent]
            plan.append([above, shares.shape[1], guide.shape[1], *starts])
            states.append(rows)
            tops.append(shares.ravel())
            guides.append(guide.ravel())
            starts += len(rows), shares.size, guide.size
        self._tables = (
            np.array(plan, np.int64).reshape(-1, 6),
            np.concatenate(states),
            np.concatenate(tops),
            np.concatenate(guides),
        )

    def sample(self, n: int, rng: np.random.Generator) -> CellColumns:
        uniform = rng.random((len(self._places), n))
        cells = np.empty(uniform.shape, np.uint32)
        _look_up(uniform, *self._tables, cells)
        columns: list[Ints] = [np.zeros(n, np.uint32)] * self._count
        for variable, drawn in zip(self._places, cells, strict=True):
            columns[variable] = drawn
        return columns
