"""Decides when sums are made: small ones late, so that they share a message, and large ones at once.

Before                                 After
    %s = reduce %x, add                    %s = reduce %x, add
    %r = sqrt %s                           %m = reduce %y, maximum
    %m = reduce %y, maximum                %r = sqrt %s                (one all-reduce, of %s and %m)
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from plait.graph.partition.shares import Share, global_size, is_small
from plait.ir import primitives, sizes
from plait.ir.elementwise import ELEMENTWISE
from plait.ir.graph import Block, Op, Value

_MOST_MIXED_BYTES = 2**10  # each rank gets every rank's copy of such a message


@dataclass
class Sums:
    """What a pass of the partitioner found, as values of the global program."""

    pending: set[Value] = field(default_factory=set)
    small: set[Value] = field(default_factory=set)
    large: set[Value] = field(default_factory=set)
    """These and the small ones were all-reduced."""


def message(needed: Value, waiting: Mapping[Value, Share]) -> dict[Value, Share]:
    """The pending values that travel with the one that is needed."""
    first = waiting[needed]
    if not is_small(first):
        return {needed: first}
    batch = {
        old: x
        for old, x in waiting.items()
        if (old.dtype, x.combine) == (needed.dtype, first.combine) and is_small(x)
    }

    def weight(old: Value) -> int:
        is_fixed = all(isinstance(n, int) for n in old.shape)
        return global_size(waiting[old]) * old.dtype.itemsize if is_fixed else _MOST_MIXED_BYTES + 1

    room = _MOST_MIXED_BYTES - sum(map(weight, batch))
    for old, share in waiting.items():
        if old not in batch and weight(old) <= room:
            batch[old], room = share, room - weight(old)
    return batch


def _in_rounds(ops: Sequence[Op], small: set[Value]) -> list[Op]:
    """An operation's round is the number of all-reduces, one after another, that it waits for."""
    rounds: dict[Op | None, int] = {}
    lasts: dict[int, int] = {}
    for position, op in enumerate(ops):
        rounds[op] = max((rounds[x.op] + (x in small) for x in op.uses() if x.op in rounds), default=0)
        if op.output in small:
            lasts[rounds[op]] = position
    starts = list(itertools.accumulate((lasts[k] for k in range(len(lasts))), max, initial=0))
    keys = {op: (max(position, starts[rounds[op]]), rounds[op]) for position, op in enumerate(ops)}
    return sorted(ops, key=keys.__getitem__)


def put_off_uses(program: Block, sums: Sums) -> bool:
    """Moves what needs a small sum behind the other sums of its round. Says whether anything has moved."""
    has_moved = False
    for block in [program, *(inner for op in program.walk() for inner in op.blocks)]:
        runs = itertools.groupby(block.ops, lambda op: primitives.traits(op).is_pure or op.name == "read")
        ops = [op for is_free, run in runs for op in (_in_rounds([*run], sums.small) if is_free else run)]
        has_moved, block.ops = has_moved or ops != block.ops, ops
    return has_moved


def urgent(sums: Sums) -> set[Value]:
    """For each large sum, the earliest value at which it can be made for the same number of bytes."""
    found = set()
    for value in sums.large:
        while value.op and value.op.name in (*ELEMENTWISE, "view"):
            terms = [x for x in value.op.inputs if x in sums.pending]
            if len(terms) != 1 or sizes.product(terms[0].shape) != sizes.product(value.shape):
                break
            value = terms[0]
        found.add(value)
    return found
