"""How large the models are. The paper gives no sizes, so these are ordinary ones."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Sizes:
    name: str
    tree_depth: int
    forest_trees: int
    forest_depth: int
    max_rules: int
    particles: int
    generations: int
    # The models of each kind behind Figure 6.
    repeats: int
    # The trees of Figure 7.
    timed_depths: tuple[int, ...]


FULL = Sizes(
    name="full",
    tree_depth=8,
    forest_trees=100,
    forest_depth=10,
    max_rules=100,
    particles=40,
    generations=30,
    repeats=5,
    timed_depths=(2, 4, 6, 8, 10, 12),
)
QUICK = Sizes(
    name="quick",
    tree_depth=6,
    forest_trees=30,
    forest_depth=8,
    max_rules=40,
    particles=20,
    generations=15,
    repeats=3,
    timed_depths=(2, 4, 6, 8),
)
