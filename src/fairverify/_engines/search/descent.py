"""One stretch of a depth-first pass over the boxes of one distribution.

The tree of boxes is a fixed function of the model and the distribution. A pass cuts the boxes
whose priority reaches its threshold, and reports only what it adds to the pass before: when it is
the first to cut a box, it takes back what that box was credited with, and credits the parts.
"""

from typing import Any, NamedTuple

import numpy as np

from fairverify._engines.search.box import (
    OpenTests,
    Region,
    Scratch,
    box_mass,
    choose_cut,
    happens,
    list_open_tests,
    narrow,
    reduced,
    reset,
    restrict,
    share_short_of,
    suits_grid,
    summarise,
    widen,
)
from fairverify._engines.search.forest import NODE, NONE, TINY, Forest, Measure, zeros
from fairverify._engines.search.grid import (
    MAX_NODES,
    Grid,
    Layout,
    decide_points,
    grid_mass,
    index_classes,
    lay_out,
    sum_along_axes,
    write_terms,
)
from fairverify._jit import Array, Record, as_int, entry_point, inlined, kernel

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


class Workspace(NamedTuple):
    """The memory of one thread, whose size depends on the model alone."""

    # One ledger, and per channel the event's weight in the boxes closed so far.
    ledgers: Array = zeros(LEDGER, 1)
    residues: Array = zeros(np.float64, 1)
    # Once its one entry is set, kernels return at once with meaningless results.
    stop: Array = zeros(np.bool_, 1)
    stack: Array = zeros(NODE, "stack")
    levels: Array = zeros(LEVEL, "levels")
    # Per level: 0 while in its first side, and 1 in its second.
    path: Array = zeros(np.uint8, "levels")
    region: Region = Region()
    scratch: Scratch = Scratch()
    open_tests: OpenTests = OpenTests()
    layout: Layout = Layout()
    grid: Grid = Grid()


def new_workspace(forest: Forest) -> Workspace:
    leaves, nodes, slots = len(forest.scores), len(forest.nodes), int(forest.first_slot[-1])
    sizes = {"slots": slots, "variables": len(forest.categorical), "references": leaves + nodes}
    # Lists are written one entry past their end, to spare a branch. Every cut takes a cell away.
    tests = int(forest.nodes["test"].max(initial=0)) + 1
    sizes |= {"tests": tests + 1, "nodes": nodes + 1, "trees": len(forest.roots) + 1}
    sizes |= {"levels": slots + 1, "stack": max(STACK_NODES, 3 * nodes)}

    def allocated(part: Any) -> Any:
        return part(sizes) if callable(part) else part._make(map(allocated, part))

    space: Workspace = allocated(Workspace())
    for name in ("mean", "low", "high"):
        space.scratch.summary[name][:leaves] = forest.scores
    space.scratch.renamed[:] = np.arange(leaves + nodes)
    space.layout.dimension_of[:] = NONE
    return space


@kernel
def credit(ledger: Record, mass: float, yes: float, no: float, sign: int) -> None:
    """Add shares of a box's mass, or take them back. `slack` outweighs every rounding error."""
    ledger.yes += sign * int(mass * max(yes - ledger.slack, 0.0) * ONE)
    ledger.no += sign * int(mass * max(no - ledger.slack, 0.0) * ONE)


@entry_point
def descend(forest: Forest, measure: Measure, space: Workspace) -> None:
    """Go on until the budget is spent, and leave in `depth` where to resume, or FINISHED."""
    ledger, levels, path = space.ledgers[0], space.levels, space.path
    reset(forest.first_slot, measure.weights, space.region)
    depth, resume = as_int(0), ledger.depth
    while not space.stop[0]:
        _enter(forest, measure, space, depth)
        if _visit(forest, measure, space, depth, depth < resume):
            if depth >= resume:
                path[depth] = 0
            depth += 1
            if depth == resume:
                # Retracing the path must not take up most of the stretch.
                ledger.budget = max(ledger.budget, 16 * ledger.work)
                ledger.work = 0
            continue
        resume = 0
        while depth > ledger.floor and path[depth - 1]:
            depth -= 1
            widen(forest.first_slot, measure.weights, space.region, levels[depth].variable, depth)
        if depth <= ledger.floor:
            ledger.depth = FINISHED
            return
        path[depth - 1] = 1
        if ledger.work > ledger.budget:
            ledger.depth = depth
            return


@kernel
def _enter(forest: Forest, measure: Measure, space: Workspace, depth: int) -> None:
    """Narrow the box to the side that the path names, and find its residual and its mass."""
    level, region, ledger = space.levels[depth], space.region, space.ledgers[0]
    source, changed = forest.nodes, as_int(NONE)
    level.start, level.kept, level.settled, level.mass = 0, 0, forest.constant, 1.0
    if depth:
        parent = space.levels[depth - 1]
        side = space.path[depth - 1] != 0
        narrow(forest, measure.weights, region, parent.variable, parent.cut, side, depth - 1)
        level.mass = max(parent.mass * region.total[parent.variable] / parent.total, TINY)
        around = space.levels[parent.kept]
        source = space.stack[around.start : around.stop]
        changed = parent.variable if parent.kept == depth - 1 else changed
        level.start, level.kept, level.settled = around.stop, parent.kept, around.settled
    target = space.stack[level.start :]
    count, settled = restrict(forest, region.before, space.scratch, source, changed, target)
    level.stop = level.start + count
    level.settled += settled
    if level.stop + count <= len(space.stack):
        level.kept = depth
    ledger.work += len(source) + 30
    if not measure.independent:
        skipped = space.layout.dimension_of
        level.mass = box_mass(forest.first_slot, measure, region, as_int(0), skipped)
        ledger.work += measure.tables.shape[1] // 16


@inlined
def _visit(forest: Forest, measure: Measure, space: Workspace, depth: int, retracing: bool) -> bool:
    """Close the box, leave it open or choose its cut. Returns whether it is cut."""
    level, ledger = space.levels[depth], space.ledgers[0]
    nodes = space.stack[level.start : level.stop]
    new = space.levels[depth - 1].fresh != 0 if depth else ledger.previous == np.inf
    roots, low, high, mean = summarise(nodes, len(forest.scores), space.scratch)
    low, high, mean = low + level.settled, high + level.settled, mean + level.settled
    accepted = low >= forest.accept
    if accepted or high <= forest.reject or level.mass == 0:
        if new:
            _close_box(forest, measure, space, level, accepted and forest.varied == NONE)
        return False

    yes = no = 0.0
    if measure.independent:
        yes, no = _sure_shares(forest, space, roots, mean)
    # The mass that the box leaves undecided, for the work that a cut takes.
    priority = max(level.mass * (1 - yes - no) / (1 + len(nodes) / 200), TINY)
    inherited = not new and not retracing and priority < ledger.previous
    ledger.inherited += int(level.mass * ONE) * inherited
    if priority < ledger.threshold:
        credit(ledger, level.mass, yes, no, as_int(new))
        ledger.open_mass += int(level.mass * ONE)
        ledger.top_priority = max(ledger.top_priority, priority)
        return False
    credit(ledger, level.mass, yes, no, -as_int(inherited))
    level.fresh = new or priority < ledger.previous
    list_open_tests(
        nodes, len(forest.scores), space.scratch, mean < forest.accept, space.open_tests
    )
    ledger.work += len(nodes)
    return _open_up(forest, measure, space, level)


@kernel
def _sure_shares(
    forest: Forest, space: Workspace, roots: Array, mean: float
) -> tuple[float, float]:
    """Shares of the box in which the event surely happens, and surely does not."""
    upwards = mean < forest.accept - 1
    gap = forest.reject + 1 - mean if upwards else mean - (forest.accept - 1)
    share = share_short_of(gap, upwards, roots, space.scratch.summary, space.scratch.spreads)
    if forest.varied != NONE:
        # Wherever the variants differ, at least one of them is on the far side.
        far = 1 - share + space.ledgers[0].slack
        return 0.0, max(1 - space.region.cells[forest.varied] * far, 0.0)
    return (0.0, share) if upwards else (share, 0.0)


@inlined
def _open_up(forest: Forest, measure: Measure, space: Workspace, level: Record) -> bool:
    """Close a single point or a small grid, or else choose a cut. Returns whether it is cut."""
    region, open_tests = space.region, space.open_tests
    nodes = space.stack[level.start : level.stop]
    level.variable, level.cut = choose_cut(open_tests, measure.weights, region, forest.varied)
    unvaried = forest.varied != NONE and open_tests.variables[forest.varied].tests == 0
    if level.variable == NONE or unvaried:
        if level.fresh:
            for variable in range(len(region.point)):
                region.point[variable] = region.heaviest[variable]
            event = not unvaried and happens(forest, region.point)
            _close_box(forest, measure, space, level, event)
            space.ledgers[0].work += 4 * len(forest.roots)
        return False
    may_fit = measure.independent and len(nodes) <= MAX_NODES
    is_small = may_fit and suits_grid(open_tests, region, len(nodes))
    if is_small and lay_out(forest, region, open_tests, space.layout):
        if level.fresh:
            _close_grid(forest, measure, space, level)
        return False
    level.total = region.total[level.variable]
    return True


@kernel
def _close_box(
    forest: Forest, measure: Measure, space: Workspace, level: Record, event: bool
) -> None:
    """Close a box in which the event happens everywhere or nowhere."""
    ledger, skipped = space.ledgers[0], space.layout.dimension_of
    credit(ledger, level.mass, np.float64(event), 1 - np.float64(event), as_int(1))
    for channel in range(1, len(measure.moduli) if event else 0):
        weight = box_mass(forest.first_slot, measure, space.region, channel, skipped)
        space.residues[channel] = reduced(space.residues[channel] + weight, measure.moduli[channel])
        ledger.work += measure.tables.shape[1] // 8


@inlined
def _close_grid(forest: Forest, measure: Measure, space: Workspace, level: Record) -> None:
    """Close a box that `lay_out` has accepted."""
    layout, grid, region, ledger = space.layout, space.grid, space.region, space.ledgers[0]
    nodes, slots = space.stack[level.start : level.stop], forest.first_slot
    index_classes(slots, region.left_at, space.open_tests, layout)
    write_terms(forest.scores, nodes, level.settled, space.open_tests, layout, grid)
    sum_along_axes(layout, grid)
    ties = decide_points(forest, region, layout, grid, space.stop)
    ledger.work += 10 * len(nodes) + 2 * layout.shape[3] + 4 * ties * len(forest.roots) + 400
    for channel in range(len(measure.moduli)):
        weight = grid_mass(slots, measure, channel, region.left_at, layout, grid)
        if channel == 0:
            credit(ledger, level.mass, weight, 1 - weight, as_int(1))
        elif weight:
            weight *= box_mass(slots, measure, region, channel, layout.dimension_of)
            modulus = measure.moduli[channel]
            space.residues[channel] = reduced(space.residues[channel] + weight, modulus)
            ledger.work += measure.tables.shape[1] // 8 + layout.shape[3]
    for index in range(layout.shape[0]):
        layout.dimension_of[layout.dimensions[index].variable] = NONE
