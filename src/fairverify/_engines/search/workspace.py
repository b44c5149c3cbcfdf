"""The memory of one thread, whose size depends on the model alone, and the ledger of its task."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region, new_region
from fairverify._engines.search.choice import OpenTests, new_open_tests
from fairverify._engines.search.forest import NODE, Forest
from fairverify._engines.search.grid import Grid, new_grid
from fairverify._engines.search.grid_layout import Layout, new_layout
from fairverify._engines.search.residual import Scratch, new_scratch
from fairverify._jit import Array, Record, as_int, kernel

# Room for the residuals of the boxes around the current one. Those that do not fit are rebuilt.
STACK_NODES = 2**21

# One box on the way down from the whole space.
LEVEL = np.dtype(
    # Its residual's place in the stack, and the deepest level so far whose residual stays there.
    [(name, np.int64) for name in ("start", "stop", "kept")]
    # How it is cut.
    + [("variable", np.int64), ("cut", np.int64), ("total", np.float64)]
    + [("settled", np.float64), ("mass", np.float64)]
    # Whether this pass is the first to cut it.
    + [("fresh", np.int64)]
)


class Workspace(NamedTuple):
    # One ledger, and per channel the event's weight in the boxes closed so far.
    ledgers: Array
    residues: Array
    # Once its one entry is set, kernels return at once with meaningless results.
    stop: Array
    stack: Array
    levels: Array
    # Per level: 0 while in its first side, and 1 in its second.
    path: Array
    region: Region
    scratch: Scratch
    open_tests: OpenTests
    layout: Layout
    grid: Grid


def new_workspace(forest: Forest, stop: Array) -> Workspace:
    # Every cut takes at least one cell away.
    deepest = int(forest.first_slot[-1]) + 1
    return Workspace(
        ledgers=np.zeros(1, LEDGER),
        residues=np.zeros(1),
        stop=stop,
        stack=np.zeros(max(STACK_NODES, 3 * len(forest.nodes)), NODE),
        levels=np.zeros(deepest, LEVEL),
        path=np.zeros(deepest, np.uint8),
        region=new_region(forest),
        scratch=new_scratch(forest),
        open_tests=new_open_tests(forest),
        layout=new_layout(forest),
        grid=new_grid(),
    )


# Masses are added up as whole numbers of 1 / ONE, so their order does not matter.
ONE = 2**61
FINISHED = -1

LEDGER = np.dtype(
    # The orders. The stretch starts at the box that the path leads to after `depth` cuts, and
    # stays inside the one that it leads to after `floor`.
    [(name, np.int64) for name in ("depth", "floor", "budget")]
    + [(name, np.float64) for name in ("threshold", "previous", "slack")]
    # The change in the mass where the event surely happens, and where it surely does not.
    + [(name, np.int64) for name in ("yes", "no")]
    # The mass of the boxes that this pass leaves open, and of those that the last one left open.
    + [(name, np.int64) for name in ("open_mass", "inherited")]
    # Work is counted in about the time that one node takes.
    + [("work", np.int64), ("top_priority", np.float64)]
)


@kernel
def credit(ledger: Record, mass: float, yes: float, no: float, sign: int) -> None:
    """Add shares of a box's mass, or take them back. `slack` outweighs every rounding error."""
    ledger.yes += sign * int(mass * max(yes - ledger.slack, 0.0) * ONE)
    ledger.no += sign * int(mass * max(no - ledger.slack, 0.0) * ONE)


@kernel
def credit_closed(ledger: Record, mass: float, yes: float) -> None:
    credit(ledger, mass, yes, 1 - yes, as_int(1))
