"""Turns updates of shifted windows of one buffer, as in the gradient of a stencil, into one pass.

Before                                 After
    write %b, %x, [i0 + 1], add            %s = where(i0 >= 1, read(%b) + %x[i0 - 1], read(%b))
    write %b, %y, [i0], add                write %b, where(i0 < n - 1, %s + %y[i0], %s)

Indices are clamped, so every load is in range. The schedule peels off the edges, where the clamps matter.
"""

from __future__ import annotations

from plait.ir import maps, sizes
from plait.ir.graph import Block, Op, Value
from plait.ir.machine import Planning
from plait.ir.maps import IndexMap
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code


def _is_update(op: Op, planning: Planning) -> bool:
    """Whether it adds to all of its buffer but for narrow edges."""
    if op.name != "write" or op.attrs["combine"] not in ("add", "subtract") or len(op.inputs) > 2:
        return False
    whole = op.inputs[0].shape
    if not maps.is_interior(op.map, whole) or not all(sizes.at_most(1, n) for n in op.map.shape):
        return False
    return sizes.at_most(whole[-1], 2 * op.map.shape[-1]) and planning.repays_edges(whole)


def _runs(block: Block, planning: Planning) -> list[list[Op]]:
    """Updates of one buffer between which nothing looks at it."""
    runs: list[list[Op]] = []
    current: dict[Value, list[Op]] = {}
    for op in block.ops:
        runs += [run for inner in op.blocks for run in _runs(inner, planning)]
        is_update = _is_update(op, planning)
        for buffer in list(current):
            touches = any(x.is_buffer and x.regions & buffer.regions for x in op.inputs)
            if (
                op.blocks
                or op.name in ("check", "call")
                or (touches and not (is_update and op.inputs[0] is buffer))
            ):
                del current[buffer]
        if is_update:
            if op.inputs[0] not in current:
                runs.append(current.setdefault(op.inputs[0], []))
            current[op.inputs[0]].append(op)
    return runs


class _Gatherer(Rewriter):
    def __init__(self, runs: list[list[Op]]) -> None:
        super().__init__()
        self.run_of = {op: run for run in runs for op in run}
        self.untouched: dict[Value, tuple[Block, Op]] = {}

    def rewrite(self, op: Op) -> None:
        if op not in self.run_of:
            self.copy(op)
            for buffer in op.inputs:
                self.untouched.pop(buffer, None)
            if op.name == "buffer" and op.inputs:
                self.untouched[op.output] = (self.builder.block, self.builder.block.ops[-1])
        elif op is self.run_of[op][-1]:
            self.gather(self.run_of[op])

    def gather(self, run: list[Op]) -> None:
        b, buffer = self.builder, self.value(run[0].inputs[0])
        home, creation = self.untouched.pop(run[0].inputs[0], (None, None))
        total = creation.inputs.pop() if creation and home is b.block else b.read(buffer)
        for op in run:
            window, inside, indices = self.map(op.map), b.constant(True), list[sizes.Size]()
            for axis, start, extent in zip(maps.AXES, window.at([0] * len(window.shape)), window.shape):
                index = axis.size - start
                clamped = sizes.maximum(index, 0)
                if start + extent != buffer.shape[len(indices)]:
                    clamped = sizes.minimum(clamped, extent - 1)
                if clamped != index:
                    same = b.apply(
                        "equal", *(b.index(IndexMap(buffer.shape, (x,))) for x in (index, clamped))
                    )
                    inside = b.apply("bitwise_and", inside, same)
                indices.append(clamped)
            shifted = b.view(
                self.value(op.inputs[1]), map=IndexMap(buffer.shape, tuple(indices), injective=False)
            )
            total = b.apply("where", inside, b.apply(op.attrs["combine"], total, shifted), total)
        b.write(buffer, total)


def gather_updates(program: Block, planning: Planning) -> Block:
    runs = [run for run in _runs(program, planning) if len(run) > 1]
    return remove_dead_code(_Gatherer(runs).program(program)) if runs else program
