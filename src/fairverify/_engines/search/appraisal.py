"""One box on its own: whether it is decided, and else where to cut it."""

from fairverify._engines.search.box import Region, reset
from fairverify._engines.search.choice import Census, choose_cut, take_census
from fairverify._engines.search.forest import NONE, Forest
from fairverify._engines.search.points import favours
from fairverify._engines.search.residual import Scratch, restrict, summarise
from fairverify._jit import Array, as_int, entry_point


@entry_point
def appraise(
    forest: Forest, weights: Array, region: Region, scratch: Scratch, census: Census, nodes: Array
) -> tuple[int, int]:
    """A variable and its cut, or NONE and whether the box is favourable.

    The box holds the slots that have weight.
    """
    reset(forest.first_slot, weights, region)
    count, settled = restrict(forest, region.before, scratch, forest.nodes, as_int(NONE), nodes)
    _, low, high, mean = summarise(nodes[:count], len(forest.scores), scratch)
    settled += forest.constant
    if low + settled >= forest.accept or high + settled <= forest.reject:
        return NONE, int(low + settled >= forest.accept)
    if count == 0:
        return NONE, int(favours(forest, region.heaviest))
    take_census(nodes[:count], len(forest.scores), scratch, mean + settled < forest.accept, census)
    return choose_cut(census, weights, region, forest.varied)
