"""Simplifies the buffers in which reverse mode collects cotangents, where one block has all their uses.

Before                                 After
    %b = buffer 0                          %t = 0 + %g
    write %b, %g, add                      %y = view %t, [i0 + 1]
    write %b, 0, [0]
    %y = read %b, [i0 + 1]
    write %b, 0, [i0 + 1]
"""

from __future__ import annotations

from collections import defaultdict

from plait.ir import maps, primitives
from plait.ir.builder import uniform
from plait.ir.graph import Block, Op, Value

_MOST_ACCESSES = 24  # each pair of them needs a proof


def _accesses(program: Block) -> dict[Value, list[Op]]:
    """In order, for each buffer that starts uniform and is only read and written, in its own block."""
    found, others = defaultdict[Value, list[Op]](list), set[Value]()

    def visit(block: Block) -> None:
        own = {op.output for op in block.ops if op.name == "buffer" and op.inputs and uniform(op.inputs[0])}
        for op in block.ops:
            if op.name in ("read", "write") and op.inputs[0] in own:
                found[op.inputs[0]].append(op)
            else:
                others.update(x for x in op.inputs if x.is_buffer)
            for inner in op.blocks:
                visit(inner)
        others.update(block.results)

    visit(program)
    return {x: ops for x, ops in found.items() if x not in others and len(ops) <= _MOST_ACCESSES}


def _is_seen(write: Op, later: list[Op]) -> bool:
    return any(x.name == "read" and not maps.disjoint(x.map, write.map) for x in later)


def find_stores(program: Block) -> tuple[set[Op], set[Op]]:
    """The writes that no read sees; and those that are all that happens to a buffer, and add to all of it."""
    unseen, sole = set[Op](), set[Op]()
    for buffer, ops in _accesses(program).items():
        if ops[0].name != "write" or ops[0].attrs["combine"] != "add":
            continue
        unseen.update(x for k, x in enumerate(ops) if x.name == "write" and not _is_seen(x, ops[k + 1 :]))
        is_alone = all(x.name == "read" or x in unseen for x in ops[1:])
        if is_alone and not primitives.lookups(ops[0]) and ops[0].map.inverse(buffer.shape):
            sole.add(ops[0])
    return unseen, sole - unseen
