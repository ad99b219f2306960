"""Begins each halo exchange or large sum as soon as it can, and waits for it only when it must.

Before                                 After
    %g = matmul %a, %b                     %g = matmul %a, %b
    %t = all-reduce %g                     %transfer = begin all-reduce %g
    %u = %t * 0.1                          %h = matmul %c, %d
    %h = matmul %c, %d                     %t = finish %transfer
    write %w, %u                           %u = %t * 0.1
                                           write %w, %u

This works on a rank's own graph, so ranks may choose differently. But no beginning passes a call, a check or
a block, so all begin the same collectives in one order, and have begun the same ones when a check fails.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from plait.ir import primitives
from plait.ir.graph import OBJECT, Block, Op, Value
from plait.ir.primitives import Callee
from plait.mesh.collectives import Background, finish

_FINISH = Callee("", finish, has_effect=True)


def _is_background(op: Op) -> bool:
    return op.name == "call" and isinstance(op.attrs["callee"].run, Background)


def _is_work(op: Op) -> bool:
    """The rest is fused into whatever uses it."""
    return op.name in ("write", "loop", "if", "matmul", "reduce", "scan", "call", "buffer")


def _needs(op: Op) -> list[Value]:
    return [*op.uses(), *(x for block in op.blocks for x in block.free_values())]


def _begin_early(done: list[Op], collective: Op) -> None:
    """It takes along the reads and views that give its operands."""
    moved, needed, passed = [collective], set(collective.uses()), list[Op]()
    while done:
        op = done[-1]
        if not needed.isdisjoint(op.outputs):
            if op.name not in ("read", "view", "constant"):
                break
            needed.update(op.uses())
            moved.append(done.pop())
        elif op.name == "write":
            if any(x.is_buffer and x.regions & op.inputs[0].regions for x in needed):
                break
            passed.append(done.pop())
        elif primitives.traits(op).is_pure or op.name == "read":
            passed.append(done.pop())
        else:
            break
    done += [*reversed(moved), *reversed(passed)]


class _Order:
    def __init__(self) -> None:
        self.done: list[Op] = []
        self.held: dict[Op, None] = {}
        """In order: collectives that have not been waited for, and pure operations on their results."""

    def add(self, op: Op) -> None:
        if primitives.traits(op).is_pure and any(x.op in self.held for x in op.uses()):
            self.held[op] = None
            return
        if self.held:
            self.release(x.op for x in _needs(op))
        if _is_background(op):
            _begin_early(self.done, op)
            self.held[op] = None
        else:
            self.done.append(op)

    def release(self, wanted: Iterable[Op | None]) -> None:
        needed = set(wanted)
        for op in reversed(self.held):
            if op in needed:
                needed.update(x.op for x in op.uses())
        for op in [op for op in self.held if op in needed]:
            del self.held[op]
            if not _is_background(op):
                self.done.append(op)
            elif any(map(_is_work, self.done[self.done.index(op) + 1 :])):
                self.split(op)

    def split(self, op: Op) -> None:
        callee, transfer = op.attrs["callee"], Value(OBJECT)
        self.done.append(Op("call", [transfer], {"callee": _FINISH}, op.outputs, op.location))
        op.attrs = {"callee": replace(callee, run=replace(callee.run, is_overlapped=True))}
        op.set_outputs([transfer])


def overlap(block: Block) -> Block:
    """Changes the block in place."""
    order = _Order()
    for op in block.ops:
        for inner in op.blocks:
            overlap(inner)
        order.add(op)
    order.release(order.held)
    block.ops = order.done
    return block
