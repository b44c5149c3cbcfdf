"""One stretch of a depth-first pass over the boxes of one distribution.

The tree of boxes is a fixed function of the model and the distribution. A pass opens the boxes
whose undecided mass reaches its threshold, and reports only what it adds to the pass before: it
takes back what a box was credited with when it opens that box, and credits the parts instead.
"""

import numpy as np

from fairverify._engines.search.box import box_mass, draw, narrow, reduced, reset, widen
from fairverify._engines.search.choice import choose_cut, take_census
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.grid import MAX_NODES, decide_points, sum_along_axes, write_terms
from fairverify._engines.search.grid_layout import index_classes, lay_out, likely_points
from fairverify._engines.search.grid_mass import grid_mass
from fairverify._engines.search.jit import Array, Record, entry_point, kernel
from fairverify._engines.search.measure import TINY, Measure
from fairverify._engines.search.points import happens
from fairverify._engines.search.residual import restrict, share_beyond, summarise
from fairverify._engines.search.workspace import Workspace

# Masses are added up as whole numbers of 1 / ONE.
ONE = 2**61
FINISHED = -1

LEDGER = np.dtype(
    # The orders. The stretch starts at the box that the path leads to after `depth` cuts, and
    # stays inside the one that it leads to after `floor`.
    [(name, np.int64) for name in ("depth", "floor", "budget", "seed")]
    + [(name, np.float64) for name in ("threshold", "previous", "slack", "sample_rate")]
    # The change in the mass where the event surely happens, where it surely does not, and where it
    # happens in boxes that are closed.
    + [(name, np.int64) for name in ("yes", "no", "closed_yes")]
    # Work is counted in about the time that one node takes.
    + [(name, np.int64) for name in ("work", "samples", "hits")]
    + [(name, np.float64) for name in ("open_mass", "largest_open", "until_sample")]
)


@entry_point
def descend(
    forest: Forest, measure: Measure, space: Workspace, ledgers: Array, residues: Array, stop: Array
) -> None:
    """Go on until the budget is spent, and leave in `depth` where to resume, or FINISHED.

    `residues` gains the event's mass in closed boxes, per channel. Once `stop[0]` is set, the
    results are meaningless.
    """
    ledger, levels, path = ledgers[0], space.levels, space.path
    np.random.seed(ledger.seed)
    ledger.until_sample = -np.log(1 - np.random.random())
    reset(forest.first_slot, measure.weights, space.region)
    depth, resume = np.int64(0), ledger.depth
    while not stop[0]:
        _enter(forest, measure, space, ledger, depth)
        if _visit(forest, measure, space, ledger, residues, stop, depth, depth < resume):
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
        if depth == ledger.floor:
            ledger.depth = FINISHED
            return
        path[depth - 1] = 1
        if ledger.work > ledger.budget:
            ledger.depth = depth
            return


@kernel
def _enter(forest: Forest, measure: Measure, space: Workspace, ledger: Record, depth: int) -> None:
    """Narrow the box to the side that the path names, and find its residual and its mass."""
    level, region = space.levels[depth], space.region
    source, changed = forest.nodes, np.int64(NONE)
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
        first = np.int64(0)
        level.mass = box_mass(forest.first_slot, measure, region, first, space.layout.dimension_of)
        ledger.work += measure.tables.shape[1] // 16


@kernel
def _visit(
    forest: Forest,
    measure: Measure,
    space: Workspace,
    ledger: Record,
    residues: Array,
    stop: Array,
    depth: int,
    retracing: bool,
) -> bool:
    """Close the box, leave it open or choose its cut. Returns whether it is cut."""
    level, region, census = space.levels[depth], space.region, space.census
    nodes, leaves = space.stack[level.start : level.stop], len(forest.scores)
    new = space.levels[depth - 1].fresh != 0 if depth else ledger.previous == np.inf
    if level.mass == 0:
        return False
    low, high, mean, spread = summarise(nodes, leaves, space.scratch.summary)
    low, high, mean = low + level.settled, high + level.settled, mean + level.settled
    if low >= forest.accept or high <= forest.reject:
        if new:
            event = low >= forest.accept and forest.varied == NONE
            _close(forest, measure, space, ledger, residues, level.mass, event)
        return False

    yes = no = 0.0
    if measure.independent:
        yes = share_beyond(mean - forest.accept + 1, high - forest.accept + 1, spread)
        no = share_beyond(forest.reject + 1 - mean, forest.reject + 1 - low, spread)
        if forest.varied != NONE:
            # Wherever the variants differ, at least one of them is in the minority.
            minority = 1 - max(yes, no) + ledger.slack
            yes, no = 0.0, max(1 - region.cells[forest.varied] * minority, 0.0)
    undecided = max(level.mass * (1 - yes - no), TINY)
    if census.knobs[7]:
        undecided *= (100 / (len(nodes) + 100)) ** census.knobs[7]
    if undecided < ledger.threshold:
        if new:
            ledger.yes += _credit(level.mass, yes, ledger.slack)
            ledger.no += _credit(level.mass, no, ledger.slack)
        ledger.largest_open = max(ledger.largest_open, undecided)
        _sample(forest, measure, space, ledger, stop, level.mass)
        return False
    level.fresh = new or undecided < ledger.previous
    if level.fresh and not new and not retracing:
        ledger.yes -= _credit(level.mass, yes, ledger.slack)
        ledger.no -= _credit(level.mass, no, ledger.slack)

    take_census(nodes, leaves, space.scratch, census)
    ledger.work += len(nodes)
    level.variable, level.cut = choose_cut(census, measure.weights, region, forest.varied)
    unvaried = forest.varied != NONE and census.variables[forest.varied].tests == 0
    if level.variable == NONE or unvaried:
        if level.fresh:
            event = not unvaried and happens(forest, _heaviest_point(region.heaviest, region.point))
            _close(forest, measure, space, ledger, residues, level.mass, event)
            ledger.work += 2 * len(forest.roots)
        return False
    if (
        measure.independent
        and len(nodes) <= MAX_NODES
        and likely_points(census, region) <= census.knobs[4] + census.knobs[5] * len(nodes)
        and lay_out(forest, region, census, space.layout)
    ):
        if level.fresh:
            _close_grid(forest, measure, space, ledger, residues, stop, level)
        return False
    level.total = region.total[level.variable]
    return True


@kernel
def _credit(mass: float, share: float, slack: float) -> int:
    """A share of a box's mass, rounded down by more than floats can have added to either."""
    return int(mass * max(share - slack, 0.0) * ONE)


@kernel
def _heaviest_point(heaviest: Array, point: Array) -> Array:
    for variable in range(len(point)):
        point[variable] = heaviest[variable]
    return point


@kernel
def _close(
    forest: Forest,
    measure: Measure,
    space: Workspace,
    ledger: Record,
    residues: Array,
    mass: float,
    event: bool,
) -> None:
    credit = _credit(mass, 1.0, ledger.slack)
    if not event:
        ledger.no += credit
        return
    ledger.yes += credit
    ledger.closed_yes += credit
    for channel in range(1, len(residues)):
        own = box_mass(forest.first_slot, measure, space.region, channel, space.layout.dimension_of)
        residues[channel] = reduced(residues[channel] + own, measure.moduli[channel])
        ledger.work += measure.tables.shape[1] // 8


@kernel
def _close_grid(
    forest: Forest,
    measure: Measure,
    space: Workspace,
    ledger: Record,
    residues: Array,
    stop: Array,
    level: Record,
) -> None:
    layout, grid, region, slots = space.layout, space.grid, space.region, forest.first_slot
    nodes = space.stack[level.start : level.stop]
    index_classes(slots, region.left_at, space.census, layout)
    write_terms(forest.scores, nodes, level.settled, space.census, layout, grid)
    sum_along_axes(layout, grid)
    ties = decide_points(forest, region, layout, grid, stop)
    ledger.work += 6 * len(nodes) + 3 * layout.shape[3] + 4 * ties * len(forest.roots) + 400
    for channel in range(len(residues)):
        own = grid_mass(
            slots, measure, channel, region.left_at, layout, grid.outcomes, space.scales
        )
        if channel == 0:
            ledger.yes += _credit(level.mass, own, ledger.slack)
            ledger.closed_yes += _credit(level.mass, own, ledger.slack)
            ledger.no += _credit(level.mass, 1 - own, ledger.slack)
            if own == 0:
                break
        else:
            own *= box_mass(slots, measure, region, channel, layout.dimension_of)
            residues[channel] = reduced(residues[channel] + own, measure.moduli[channel])
            ledger.work += measure.tables.shape[1] // 8 + layout.shape[3]
    for index in range(layout.shape[0]):
        layout.dimension_of[layout.dimensions[index].variable] = NONE


@kernel
def _sample(
    forest: Forest, measure: Measure, space: Workspace, ledger: Record, stop: Array, mass: float
) -> None:
    """Points fall on the open boxes as a Poisson process, so each is an independent draw."""
    ledger.open_mass += mass
    ledger.until_sample -= mass * ledger.sample_rate
    if ledger.until_sample < 0:
        box_mass(forest.first_slot, measure, space.region, np.int64(0), space.layout.dimension_of)
    while ledger.until_sample < 0 and not stop[0]:
        draw(forest.first_slot, measure, space.region)
        ledger.samples += 1
        ledger.hits += happens(forest, space.region.point)
        ledger.until_sample -= np.log(1 - np.random.random())
