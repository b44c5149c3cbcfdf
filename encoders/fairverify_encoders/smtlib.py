"""SMT-LIB: for each path, whether any valid input takes it, with the expected answer."""

import math
from collections.abc import Iterator, Sequence

from fairverify._ir import smt
from fairverify._ir.model import LEAF, Model, Tree
from fairverify._ir.variables import (
    Box,
    Categorical,
    Numeric,
    Variable,
    all_cells,
    describe,
    value_text,
)
from fairverify_encoders.process import Encoded, comment

_LEGEND = "One query per path, left first. The :status before each is the expected answer."
_MOST_RANGE_ENDS = 16


def encode(model: Model, group: Box, feasible: Iterator[bool], heading: Sequence[str]) -> Encoded:
    """`feasible` says for each path, tree by tree and left first, if the group can take it."""
    lines = [*(comment(";", note) for note in (*heading, _LEGEND)), "", "(set-logic ALL)"]
    for index in sorted({*model.tested, *group}):
        variable = model.variables[index]
        lines += [comment(";", f"x{index} is {_meaning(variable)}")]
        lines += [smt.declaration(index, variable)]
    lines += ["", "; The group", *(_assertion(model, *each) for each in group.items())]
    for number, tree in enumerate(model.trees, 1):
        lines += ["", f"; {'Rule' if model.kind == 'rules' else 'Tree'} {number}"]
        lines += _queries(model, tree, group, feasible)
    return Encoded("\n".join([*lines, ""]), "(check-sat)")


def _meaning(variable: Variable) -> str:
    if not isinstance(variable, Categorical):
        return variable.name
    names = [*map(value_text, variable.categories), "(unseen)", "(missing)"]
    codes = [f"{cell} = {name}" for cell, name in enumerate(names) if variable.domain >> cell & 1]
    return f"{variable.name}: {', '.join(codes)}"


def _queries(model: Model, tree: Tree, group: Box, feasible: Iterator[bool]) -> Iterator[str]:
    """A walk that asserts each test on the way down, so the solver finds the contradictions."""
    pending: list[str | tuple[int, Box]] = [(0, group)]
    while pending:
        step = pending.pop()
        if isinstance(step, str):
            yield step
            continue
        node, box = step
        if tree.split[node] == LEAF:
            yield f"; Leaf {node}{_outcome(model, tree, node)}"
            yield f"(set-info :status {'sat' if next(feasible) else 'unsat'})\n(check-sat)"
            continue
        split = model.splits[tree.split[node]]
        index = split.variable
        variable = model.variables[split.variable]
        others = all_cells(variable) & ~split.left
        for child, cells in ((tree.right[node], others), (tree.left[node], split.left)):
            narrowed = box.get(index, cells) & cells
            test = _assertion(model, index, narrowed if _needs_path(variable, cells) else cells)
            pending += ["(pop 1)", (child, {**box, index: narrowed}), f"(push 1)\n{test}"]


def _outcome(model: Model, tree: Tree, leaf: int) -> str:
    if model.kind == "tree":
        return ": favourable" if model.favours([tree.value[[leaf]]])[0] else ": unfavourable"
    return ": the rule votes" if model.kind == "rules" and tree.value[leaf, 0] else ""


def _needs_path(variable: Variable, cells: int) -> bool:
    """Whether a test must be intersected beforehand with the tests above it."""
    if not isinstance(variable, Numeric):
        return False
    # A test of a linear term's binary digits is short only within its path's range.
    is_scattered = (cells ^ cells >> 1).bit_count() > _MOST_RANGE_ENDS
    # No real number stands for a cell that is cut off at infinity.
    return is_scattered or any(map(math.isinf, variable.cuts[:1] + variable.cuts[-1:]))


def _assertion(model: Model, index: int, cells: int) -> str:
    variable = model.variables[index]
    note = comment(";", describe(variable, cells))
    return f"(assert {smt.within(index, variable, cells)})  {note}"
