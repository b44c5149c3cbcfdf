"""The memory of one thread. Its size depends on the model alone."""

from typing import NamedTuple

import numpy as np

from fairverify._engines.search.box import Region, new_region
from fairverify._engines.search.choice import Census, new_census
from fairverify._engines.search.forest import NODE, Forest
from fairverify._engines.search.grid import Grid, new_grid
from fairverify._engines.search.grid_layout import Layout, new_layout
from fairverify._engines.search.grid_mass import Scales, new_scales
from fairverify._engines.search.ledger import LEDGER
from fairverify._engines.search.residual import Scratch, new_scratch
from fairverify._jit import Array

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
    census: Census
    layout: Layout
    grid: Grid
    scales: Scales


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
        census=new_census(forest),
        layout=new_layout(forest),
        grid=new_grid(),
        scales=new_scales(),
    )
