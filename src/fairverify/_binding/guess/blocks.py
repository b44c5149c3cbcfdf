"""One-hot blocks that nobody named."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._binding.blocks import Block, block_of, first_clash
from fairverify._binding.roles import Roles
from fairverify._binding.scan import Scan
from fairverify._binding.schema import ReadingNotes
from fairverify._ir.arrays import Bools
from fairverify._sources.names import folded, prefixes


def other_blocks(
    scan: Scan, roles: Roles, kept_apart: Collection[str], notes: ReadingNotes
) -> list[Block]:
    """Those among the model's 0/1 inputs."""
    taken = {column for block in roles.blocks.values() for column in block}
    banded = {(request.column, request.bands) for request in roles.requests if request.edges}
    flags = {
        key[0]: each.ones
        for key, each in scan.numbers.items()
        if each.ones is not None and key[0] not in taken and key not in banded
    }
    # A sensitive dummy that the model does not read still fixes its siblings, which it may.
    for column in (r.column for r in roles.requests if r.column and not r.edges):
        coded = scan.coded[column]
        numbers = [roles.table.spelling.number(value) for value in coded.values]
        if column not in taken and set(numbers) <= {0, 1}:
            flags[column] = np.array(numbers, np.bool_).take(coded.codes)
    for name in kept_apart:
        if name != "*" and not roles.table.under(name):
            roles.table.require(name, "--no-one-hot")
    return find_blocks(flags, kept_apart, notes)


def find_blocks(
    flags: Mapping[str, Bools], kept_apart: Collection[str], notes: ReadingNotes
) -> list[Block]:
    """Blocks among 0/1 columns: those with a common prefix, the shortest that is exclusive."""
    if "*" in kept_apart:
        return []
    apart = {folded(name) for name in kept_apart}
    splits = {
        column: prefixes(column)
        for column in flags
        if apart.isdisjoint([folded(column), *(folded(start) for start, _ in prefixes(column))])
    }
    blocks, clashing = [], []
    pending = [(0, list(splits))]
    while pending:
        depth, columns = pending.pop()
        alike = defaultdict(list)
        for column in columns:
            if depth < len(splits[column]):
                alike[splits[column][depth][0]].append(column)
        for prefix, members in alike.items():
            if len(members) < 2:
                continue
            own = {column: flags[column] for column in members}
            deeper = {splits[c][depth + 1][0] if depth + 1 < len(splits[c]) else c for c in members}
            if len(deeper) == 1:
                # All share a longer prefix, which is the better name.
                pending.append((depth + 1, members))
            elif first_clash(own) is None:
                levels = {column: splits[column][depth][1] for column in members}
                blocks.append(block_of(prefix, levels, own, None))
            else:
                clashing.append((prefix, members))
                pending.append((depth + 1, members))
    merged = {column for block in blocks for column in block.columns}
    notes.notes += [
        f"The 0/1 columns under {prefix!r} are not exclusive, so each is its own variable. "
        "Use --one-hot if some of them form a block."
        for prefix, members in clashing
        if len(set(members) - merged) > 1
    ]
    notes.guesses += [
        Assumption(
            "inputs",
            f"The 0/1 columns under {block.name!r} are one variable.",
            f"--one-hot {block.name} or --no-one-hot {block.name}",
        )
        for block in blocks
    ]
    return blocks
