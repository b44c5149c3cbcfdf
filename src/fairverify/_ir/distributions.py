"""Distributions over cells, in whole numbers: what a population makes of one slice."""

from dataclasses import dataclass

# One whole-number weight per cell of a variable.
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Product:
    """Each variable is drawn on its own: cell `c` of `v` with `counts[v][c] / sum(counts[v])`."""

    counts: tuple[Counts, ...]


@dataclass(frozen=True)
class Network:
    """A forest-shaped Bayesian network: each variable is drawn given at most one other.

    Where its parent is in cell `p`, variable `v` is drawn from `tables[v][states[v][p]]`, so parent
    cells can share a row. A root has parent None, no states and one row. Every row has a positive
    sum, by which it is divided.
    """

    parents: tuple[int | None, ...]
    states: tuple[tuple[int, ...], ...]
    tables: tuple[tuple[Counts, ...], ...]
