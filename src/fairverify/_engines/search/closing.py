"""What a descent does with a box that it does not cut: close it whole, or sample it."""

import numpy as np

from fairverify._engines.search.box import box_mass, draw, reduced
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.grid import decide_points, sum_along_axes, write_terms
from fairverify._engines.search.grid_layout import index_classes
from fairverify._engines.search.grid_mass import grid_mass
from fairverify._engines.search.ledger import credit_closed
from fairverify._engines.search.measure import Measure
from fairverify._engines.search.points import happens, residual_score
from fairverify._engines.search.workspace import Workspace
from fairverify._jit import Array, Record, as_int, kernel


@kernel
def close_box(
    forest: Forest, measure: Measure, space: Workspace, level: Record, event: bool
) -> None:
    """Close a box in which the event happens everywhere or nowhere."""
    ledger, skipped = space.ledgers[0], space.layout.dimension_of
    credit_closed(ledger, level.mass, np.float64(event))
    for channel in range(1, len(measure.moduli) if event else 0):
        weight = box_mass(forest.first_slot, measure, space.region, channel, skipped)
        space.residues[channel] = reduced(space.residues[channel] + weight, measure.moduli[channel])
        ledger.work += measure.tables.shape[1] // 8


@kernel
def close_grid(forest: Forest, measure: Measure, space: Workspace, level: Record) -> None:
    """Close a box that `lay_out` has accepted."""
    layout, grid, region, ledger = space.layout, space.grid, space.region, space.ledgers[0]
    nodes, slots = space.stack[level.start : level.stop], forest.first_slot
    index_classes(slots, region.left_at, space.census, layout)
    write_terms(forest.scores, nodes, level.settled, space.census, layout, grid)
    sum_along_axes(layout, grid)
    ties = decide_points(forest, region, layout, grid, space.stop)
    ledger.work += 10 * len(nodes) + 2 * layout.shape[3] + 4 * ties * len(forest.roots) + 400
    for channel in range(len(measure.moduli)):
        own = grid_mass(
            slots, measure, channel, region.left_at, layout, grid.outcomes, space.scales
        )
        if channel == 0:
            credit_closed(ledger, level.mass, own)
        elif own:
            own *= box_mass(slots, measure, region, channel, layout.dimension_of)
            space.residues[channel] = reduced(
                space.residues[channel] + own, measure.moduli[channel]
            )
            ledger.work += measure.tables.shape[1] // 8 + layout.shape[3]
    for index in range(layout.shape[0]):
        layout.dimension_of[layout.dimensions[index].variable] = NONE


@kernel
def sample_box(
    forest: Forest, measure: Measure, space: Workspace, level: Record, roots: Array
) -> None:
    """Points fall on the open boxes as a Poisson process, so each is an independent draw."""
    ledger, region, nodes = space.ledgers[0], space.region, space.stack[level.start : level.stop]
    ledger.until_sample -= level.mass * ledger.sample_rate
    if ledger.until_sample < 0:
        box_mass(forest.first_slot, measure, region, as_int(0), space.layout.dimension_of)
    while ledger.until_sample < 0 and not space.stop[0]:
        draw(forest.first_slot, measure, region)
        score = level.settled + residual_score(forest, nodes, roots, region.point)
        if forest.varied != NONE or forest.reject < score < forest.accept:
            ledger.hits += happens(forest, region.point)
        else:
            ledger.hits += score >= forest.accept
        ledger.samples += 1
        ledger.until_sample -= np.log(1 - np.random.random())
